"""The geometry of accuracy against cost."""

import numpy as np

from sweeper.routing.points import ROUNDING
from trainers.arrays import Array


def staircase(costs: Array, accuracies: Array) -> list[int]:
    """The points that no other matches in accuracy at the same cost or less, cheapest first. Ties go to the first."""
    scale = np.abs(costs).max() or 1
    order = np.lexsort((-np.round(accuracies / ROUNDING), np.round(costs / scale / ROUNDING * 1e3)))
    best_before = np.maximum.accumulate(np.append(-np.inf, accuracies[order]))[:-1]
    return order[accuracies[order] > best_before + ROUNDING].tolist()


def hull(costs: Array, accuracies: Array) -> list[int]:
    """Those of the staircase that no mix of two others beats."""
    kept: list[int] = []
    for new in staircase(costs, accuracies):
        while len(kept) > 1:
            first, middle = kept[-2:]
            share = (costs[middle] - costs[first]) / (costs[new] - costs[first])
            if accuracies[middle] > accuracies[first] + share * (accuracies[new] - accuracies[first]) + ROUNDING:
                break
            kept.pop()
        kept.append(new)
    return kept


def mean_accuracy(costs: Array, accuracies: Array, lowest: float, highest: float) -> float:
    """Over budgets from `lowest` to `highest`, along straight lines between the points and level beyond them."""
    order = np.argsort(costs, kind="stable")
    budgets = np.unique(np.clip(np.append(costs, [lowest, highest]), lowest, highest))
    along = np.interp(budgets, costs[order], accuracies[order])
    return float(np.trapezoid(along, budgets) / (highest - lowest) if len(budgets) > 1 else along[0])


def mix_at(costs: list[float], budget: float) -> dict[int, float]:
    """The shares of two neighbours among rising `costs` that together spend `budget`, as near as they can."""
    position = float(np.interp(budget, costs, range(len(costs))))
    lower, share = int(position), position % 1
    return {lower: 1 - share, lower + 1: share} if share > ROUNDING else {lower: 1.0}


def falling(values: Array) -> Array:
    """The nearest values that never rise (isotonic regression)."""
    totals, index = np.append(0, np.cumsum(values)), np.arange(len(values))
    # The mean of each run, from a first place to a last.
    means = (totals[1:] - totals[:-1, None]) / np.maximum(1, index - index[:, None] + 1)
    return np.array([means[: place + 1, place:].max(1).min() for place in index])
