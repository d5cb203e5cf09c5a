"""How figures are written, the same on the screen, in the report and by `sweep export`."""

from dataclasses import dataclass

import numpy as np

from sweeper.results.findings import Estimate, MeanAndDeviation
from trainers.measure import Yardstick

# It keeps a number and its unit on one line.
_GAP = "\u00a0"


def number(value: float, digits: int = 4) -> str:
    """With so many significant digits, and never an exponent."""
    return np.format_float_positional(value + 0.0, digits, fractional=False, trim="-")


def budget(value: float | None) -> str:
    """With all the digits that `--budget` needs."""
    return "" if value is None else number(value, 12)


def percent(share: float | None, digits: int = 1) -> str:
    return "" if share is None else f"{100 * min(1, max(0, share)):.{digits}f}{_GAP}%"


def rough_percent(share: float) -> str:
    """Whole, unless that would show a small share as none."""
    return f"{number(100 * share, 1)}{_GAP}%" if 0 < share < 0.01 else percent(share, 0)


def share_with_margin(share: Estimate) -> str:
    return f"{100 * share.value:.1f}{_GAP}±{_GAP}{100 * share.margin:.1f}{_GAP}%"


def with_margin(amount: Estimate) -> str:
    exact = amount.margin <= 1e-9 * abs(amount.value)
    return number(amount.value) + ("" if exact else f"{_GAP}±{_GAP}{number(amount.margin, 2)}")


@dataclass(frozen=True)
class Scale:
    """Writes what a sweep goes by: accuracy, or the cost of errors. A *merit* is one less the mean loss."""

    yardstick: Yardstick

    @property
    def name(self) -> str:
        return "error cost" if self.yardstick.has_error_cost else "accuracy"

    @property
    def unit(self) -> str:
        """Of a difference."""
        return "error cost" if self.yardstick.has_error_cost else "points"

    def plotted(self, merit: float) -> float:
        return 1 - merit if self.yardstick.has_error_cost else 100 * merit

    def value(self, merit: float, digits: int = 1) -> str:
        return number(1 - merit, 2 + digits) if self.yardstick.has_error_cost else percent(merit, digits)

    def size(self, gain: float) -> str:
        """Of a difference in merit, with no unit."""
        written = number(gain, 2) if self.yardstick.has_error_cost else f"{round(100 * gain, 1) + 0.0:.1f}"
        return written.replace("-", "−")

    def gain(self, gain: float) -> str:
        return f"{self.size(gain)} in error cost" if self.yardstick.has_error_cost else f"{self.size(gain)} points"

    def sized(self, gain: Estimate) -> str:
        return f"{self.size(gain.value)}{_GAP}±{_GAP}{self.size(gain.margin)}"

    def estimated(self, gain: Estimate) -> str:
        return f"{self.size(gain.value)}{_GAP}±{_GAP}{self.gain(gain.margin)}"

    def spread(self, merits: MeanAndDeviation) -> str:
        """A mean and a deviation."""
        if self.yardstick.has_error_cost:
            return f"{number(1 - merits.mean)} ± {number(merits.deviation, 2)}"
        return f"{100 * merits.mean:.2f} ± {100 * merits.deviation:.2f}{_GAP}%"

    def expected(self, loss: float, accuracy: float, cost: float) -> str:
        """What a router is expected to come to."""
        quality = (
            f"an error cost of {number(loss, 3)}"
            if self.yardstick.has_error_cost
            else f"an accuracy of {percent(accuracy)}"
        )
        return f"{quality} at a cost of {number(cost)} per row"
