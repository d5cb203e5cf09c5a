"""How well one router did on some rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trainers.arrays import Array

# One percentage point of accuracy, as a fraction of a typical error.
ALLOWED_GAP = 0.01


@dataclass(frozen=True)
class Yardstick:
    """What a table's losses mean. Unless it `has_error_cost`, a loss is one less the accuracy."""

    has_accuracy: bool = True
    has_error_cost: bool = False
    # The loss of a typical error, and of the worst.
    unit: float = 1.0
    worst: float = 1.0
    # In a log with gaps: how many rows a logged answer typically stands for, over all models and by model.
    weight: float = 1.0
    weights: tuple[float, ...] = ()
    # An upper limit on `allowed_gap`, from the models' own mean losses.
    max_gap: float | None = None

    @property
    def allowed_gap(self) -> float:
        """The difference in mean loss up to which a router matches a model."""
        return ALLOWED_GAP * self.unit if self.max_gap is None else min(ALLOWED_GAP * self.unit, self.max_gap)

    def for_answers(self, models: Array) -> "Yardstick":
        """With the `weight` of rows that these models answer."""
        return replace(self, weight=float(np.take(self.weights, models).mean())) if self.weights else self

    @property
    def step(self) -> float:
        """By how much one more row might differ from all the others."""
        return self.unit * self.weight

    def named(self, accuracy: float, loss: float) -> dict[str, float]:
        """Those of the two that mean something, under the names that users see."""
        named = {"deferral_accuracy": min(1.0, max(0.0, accuracy))} if self.has_accuracy else {}
        return named | ({"error_cost": loss} if self.has_error_cost else {})


ACCURACY = Yardstick()


@dataclass(frozen=True)
class Measure:
    """Means over rows. `ratio` is the share that asks any expert, and `ratios` the share that asks each."""

    loss: float
    accuracy: float
    cost: float
    ratio: float
    ratios: tuple[float, ...]

    def deferral_loss(self, error_price: float) -> float:
        """The true deferral loss at real prices."""
        return self.loss + self.cost / error_price

    def named(self, experts: Sequence[str], yardstick: Yardstick) -> dict[str, float]:
        """The figures under the names that users see."""
        ratios = {f"deferral_ratio/{name}": ratio for name, ratio in zip(experts, self.ratios, strict=True)}
        return {**yardstick.named(self.accuracy, self.loss), "deferral_ratio": self.ratio, **ratios, "cost": self.cost}
