"""The baseline of every verdict: assigning rows to models at random, within each model's `max_share`.

It is an expectation over the models' own outcomes. An exported router cannot always imitate it, since rows with equal
features go to the same model.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sweeper.results import curves
from trainers.arrays import Array


@dataclass(frozen=True)
class RandomAssignments:
    """The vertices of the best assignments' frontier, cheapest first.

    Attributes:
        fractions: [vertices, models], the fraction of the rows that each model gets.
        costs: Each vertex's expected cost per row.
        losses: Each vertex's expected loss per row.
    """

    fractions: Array
    costs: Array
    losses: Array

    @classmethod
    def from_model_means(cls, losses: Array, prices: Array, max_fractions: Array) -> Self:
        """Solve the linear program at every budget. Each argument has an entry per model.

        At any weight on cost, the solution fills the models in the order of loss + weight * price.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            crossings = (losses[:, None] - losses) / (prices - prices[:, None])
        edges = np.unique(np.append(0, crossings[np.isfinite(crossings) & (crossings > 0)]))
        cost_weights = np.append((edges[:-1] + edges[1:]) / 2, 2 * edges[-1] or 1.0)
        order = np.argsort(losses + cost_weights[:, None] * prices, axis=1, kind="stable")
        fractions = np.zeros(order.shape)
        np.put_along_axis(fractions, order, np.diff(max_fractions[order].cumsum(1).clip(max=1), prepend=0), 1)
        fractions = fractions[curves.hull(fractions @ prices, -fractions @ losses)]
        return cls(fractions, fractions @ prices, fractions @ losses)

    def interpolate_at_cost(self, cost: float) -> tuple[Array, float]:
        """Return the models' fractions at a mean `cost`, and the loss that one more unit of cost saves there."""
        mixture = curves.mix_at(self.costs.tolist(), cost)
        lower, upper = min(mixture), max(mixture)
        fractions = np.array(list(mixture.values())) @ self.fractions[list(mixture)]
        if lower == upper:
            return fractions, 0.0
        return fractions, float((self.losses[lower] - self.losses[upper]) / (self.costs[upper] - self.costs[lower]))
