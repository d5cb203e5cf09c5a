"""Where things go in the report's charts, and in which colour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sweeper.report.figures import Scale
from sweeper.results.findings import CurvePoint, Findings
from sweeper.routing.points import ORACLE

# The busiest experts take the Okabe-Ito colours, which colour-blind readers can tell apart. Families have none of them.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b5a800")
PREDICTOR, OTHERS = "#6f7a85", "#c3cad1"
LONGEST_LABEL, LETTER_WIDTH, LINE_HEIGHT = 22, 7, 14


@dataclass(frozen=True)
class Axis:
    """Maps values to pixels."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Sequence[float], start: float, end: float, margin: float) -> Axis:
        low, high = min(values), max(values)
        room = margin * (high - low or abs(high) or 1)
        return cls(low - room, high + room, start, end)

    def __call__(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self, spacing: float) -> list[float]:
        """Round values that lie at least `spacing` pixels apart."""
        rough = (self.high - self.low) * spacing / abs(self.end - self.start)
        step = next(s for multiple in (1, 2, 5, 10) if (s := multiple * 10 ** math.floor(math.log10(rough))) >= rough)
        return [index * step for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


class Label(NamedTuple):
    text: str
    x: float
    y: float

    @property
    def right(self) -> float:
        return self.x + LETTER_WIDTH * len(self.text)


@dataclass(frozen=True)
class Chart:
    """Merit against cost, at one size. A narrow screen gets a chart of its own, so that its text stays legible."""

    width: int
    height: int
    x: Axis
    y: Axis
    scale: Scale

    @classmethod
    def around(cls, points: Sequence[CurvePoint], scale: Scale, width: int, height: int) -> Chart:
        x = Axis.around([point.cost for point in points], 58, width - 12, 0.04)
        return cls(
            width, height, x, Axis.around([scale.plotted(p.merit) for p in points], height - 44, 10, 0.12), scale
        )

    def at(self, cost: float, merit: float) -> tuple[float, float]:
        return self.x(cost), self.y(self.scale.plotted(merit))

    def labels(self, findings: Findings) -> list[Label]:
        """The pick's, and those of as many models as fit without overlap. The best and the busiest come first."""
        busiest = sorted(zip(_use(findings), findings.models, strict=True), key=lambda pair: -pair[0])
        models = sorted((model for _, model in busiest), key=lambda model: model.model != findings.verdict.best_model)
        # A label keeps clear of the models' markers, as if each were a label of one letter.
        spots = [self.at(model.test.cost, 1 - model.test.loss) for model in models]
        markers, placed = [Label("x", x - LETTER_WIDTH / 2, y + 4) for x, y in spots], list[Label]()
        short = _short_names(findings.names)
        for text, point in [("the pick", findings.pick), *((short[model.model or ""], model) for model in models)]:
            (x, y), width = self.at(point.test.cost, 1 - point.test.loss), LETTER_WIDTH * len(text)
            left = min(max(x - width / 2, self.x.start + 2), self.x.end - width)
            tries = [Label(text, left, y + 19), Label(text, left, y - 11), Label(text, x + 12, y + 4)]
            inside = [own for own in tries if max(y, own.y) <= self.y.start - 2 and own.right <= self.x.end + 0.1]
            clear = [own for own in inside if not any(_overlap(own, other) for other in placed + markers)]
            placed += clear[:1] if placed else [Label(text, left, y - 14)]
        return placed


def _short_names(names: Sequence[str]) -> dict[str, str]:
    """Without the part before a slash, unless it takes that to tell them apart."""
    ends = [name.rpartition("/")[2] for name in names]
    kept = {name: end if end and ends.count(end) == 1 else name for name, end in zip(names, ends, strict=True)}
    return {name: own if len(own) <= LONGEST_LABEL else f"{own[: LONGEST_LABEL - 1]}…" for name, own in kept.items()}


def frontier_charts(findings: Findings) -> list[Chart]:
    shown = [point for family in findings.families if family.name != ORACLE for point in family.curve]
    shown += [CurvePoint(point.test.cost, 1 - point.test.loss) for point in [*findings.points, findings.models[0]]]
    # A model far below all the routers would squeeze them together, so it is left off.
    floor, costs = min(point.merit for point in shown), [model.test.cost for model in findings.models]
    shown += [CurvePoint(min(costs), floor), CurvePoint(max(costs), floor)]
    return [Chart.around(shown, Scale(findings.yardstick), *size) for size in ((880, 420), (350, 320))]


def trial_charts(findings: Findings) -> list[Chart]:
    tried = [CurvePoint(dot.cost, dot.merit) for dot in findings.effort.dots]
    return [Chart.around(tried, Scale(findings.yardstick), *size) for size in ((880, 300), (350, 260))]


def colours(findings: Findings) -> list[str]:
    """By model."""
    use = _use(findings)
    busiest = sorted(sorted(range(1, len(use)), key=lambda expert: -use[expert])[: len(COLOURS)])
    return [PREDICTOR] + [COLOURS[busiest.index(e)] if e in busiest else OTHERS for e in range(1, len(use))]


def _use(findings: Findings) -> list[float]:
    """By model: how much the frontier uses it. The pick counts most."""
    points = [*findings.points, *[findings.pick] * len(findings.points)]
    return [sum(point.shares[model].share for point in points) for model in range(len(findings.models))]


def _overlap(one: Label, other: Label) -> bool:
    left, right = sorted([one, other], key=lambda label: label.x)
    return abs(one.y - other.y) < LINE_HEIGHT and right.x < left.right + LETTER_WIDTH
