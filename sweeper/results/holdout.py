"""Measuring every stored operating point on the test rows, so that any later goal can be checked against them."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby

import numpy as np
from scipy.special import ndtri

from sweeper.dataset.units import effective_count
from sweeper.results.contrasts import estimate_contrast
from sweeper.results.evaluator import Evaluator
from sweeper.results.margins import estimate
from sweeper.routing.points import Point
from sweeper.routing.policy import Policy
from sweeper.routing.stored import SINGLES, StoredRouter
from trainers.arrays import Array


def find_overtaking_model(evaluator: Evaluator, router: StoredRouter) -> Point | None:
    """Return the single model that beats the validation rows' best on the test rows, allowing for their number."""
    outcomes = {single: evaluator.play_point(single, "test") for single in router.singles}
    challenger = min(outcomes, key=lambda single: outcomes[single].loss.mean())
    lead = estimate_contrast(evaluator, [(1, outcomes[router.best_single]), (-1, outcomes[challenger])])
    bonferroni_factor = ndtri(1 - 0.025 / len(outcomes)) / ndtri(0.975)
    return challenger if lead.value - bonferroni_factor * lead.margin > evaluator.yardstick.allowed_gap else None


def measure_holdout(evaluator: Evaluator, router: StoredRouter) -> dict[str, Array]:
    """Return the value of `StoredRouter.holdout` for the points of `router`."""
    best = evaluator.play_point(find_overtaking_model(evaluator, router) or router.best_single, "test")
    group_ids = evaluator.units("test")

    @cache
    def measure_policy(policy: Policy) -> Array:
        """Return [3, 2]: the value and the margin of the cost, the loss and the gap."""
        played = evaluator.play(policy, "test")
        loss = estimate_contrast(evaluator, [(1, played)])
        gap = estimate_contrast(evaluator, [(1, played), (-1, best)])
        return np.array([(own.value, own.margin) for own in (estimate(played.cost, group_ids, step=0), loss, gap)])

    def measure_mixtures(first: Policy, second: Policy, thresholds: Array) -> Array:
        """Return [thresholds, 3, 2] for the points that give `second` the rows whose key is below each threshold."""
        low, high = measure_policy(first), measure_policy(second)
        if first == second:
            return np.tile(low, (len(thresholds), 1, 1))
        keys = evaluator.keys("test")[int(first.reads_predictor)]
        order = np.argsort(keys)
        row_counts = np.searchsorted(keys[order], thresholds)
        fractions = row_counts[:, None] / len(keys)
        before, after = evaluator.play(first, "test"), evaluator.play(second, "test")
        changes = np.column_stack([after.cost - before.cost, *[after.loss - before.loss] * 2])
        # Where the keys are few, the rows that move are no fair sample.
        deviations = np.vstack([np.zeros(3), (changes - changes.mean(0))[order].cumsum(0)])[row_counts] / len(keys)
        differences = high[:, 0] - low[:, 0]
        between_sides = 4 * fractions * (1 - fractions) * differences**2 / effective_count(group_ids)
        margins = np.sqrt((1 - fractions) * low[:, 1] ** 2 + fractions * high[:, 1] ** 2 + between_sides)
        return np.stack([low[:, 0] + fractions * differences + deviations, margins], -1)

    def measure_points(points: Sequence[Point]) -> Array:
        runs = groupby(points, lambda point: (point.first, point.second))
        parts = [measure_mixtures(*sides, np.array([point.share for point in run])) for sides, run in runs]
        return np.concatenate(parts).reshape(len(points), -1)

    return {name: measure_points(points) for name, points in {SINGLES: router.singles, **router.points}.items()}
