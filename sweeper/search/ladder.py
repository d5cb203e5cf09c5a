"""The error prices that cover the frontier, from "never defer" to "accuracy at any price"."""

from collections.abc import Sequence

import numpy as np

from trainers.arrays import Array
from trainers.measure import Measure

STEPS = 8
# At the lowest step the cheapest call costs this share of an error; at the highest, the dearest costs this.
FIRST_BETA, LAST_BETA = 0.35, 0.005
PROHIBITIVE_BETA = 10
# Trials are also ranked at error prices between the steps, which keeps the frontier from having gaps.
PRICES_PER_STEP = 3


def error_prices(prices: Sequence[float], reads_predictor: bool, typical_error: float = 1.0) -> list[float]:
    """`prices` are the models' means. An unread predictor's price is saved on every row that is deferred."""
    extra = np.abs(np.array(prices[1:]) - (0 if reads_predictor else prices[0]))
    paid = extra[extra > 1e-9 * max(prices)]
    if not len(paid):
        return [(max(prices) or 1.0) / typical_error]
    # With an expert that costs nothing extra, the cheapest routers still have a choice, and need a step of their own.
    free = [paid.min() / PROHIBITIVE_BETA] if len(paid) < len(extra) else []
    steps = np.geomspace(paid.min() / FIRST_BETA, paid.max() / LAST_BETA, STEPS - len(free))
    return [float(f"{price / typical_error:.3g}") for price in [*free, *steps]]


def step_of(number: int, steps: int) -> int:
    """Visits every step in turn, in an order that spreads even a few trials over the ladder."""
    return (3 + 5 * number) % steps


def ladder_losses(measures: Sequence[Measure], error_prices: Sequence[float]) -> Array:
    """[measures, error prices]: the true deferral loss along the ladder."""
    losses, costs = np.array([(m.loss, m.cost) for m in measures]).reshape(-1, 2).T
    steps = np.arange(len(error_prices))
    between = np.linspace(0, steps[-1], PRICES_PER_STEP * steps[-1] + 1)
    return losses[:, None] + costs[:, None] / np.exp(np.interp(between, steps, np.log(error_prices)))


def best_places(losses: Array) -> Array:
    """Each row's best rank, from 0, at any error price of `ladder_losses`. A tie goes to the earlier row."""
    return losses.argsort(0, kind="stable").argsort(0).min(1)
