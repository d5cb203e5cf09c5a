"""Choosing the point that keeps a goal on new rows, with the goal's confidence."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context
from functools import cached_property
from statistics import NormalDist

from sweeper.config.sections import Goal
from sweeper.errors import BadInput
from sweeper.routing.points import ROUNDING, Point


class Offer:
    """The points that one family offers at some confidence, as `points`, in the order of the budget that each needs.

    `best` is the best single model. No budget that affords it gets a router that may be far behind it. `units` is how
    many independent units the points were estimated on. Without a goal, the pick is at most `allowed_gap` behind
    `best`, and its expected loss is at most `required_loss`.
    """

    def __init__(
        self,
        points: Sequence[Point],
        best: Point,
        confidence: float,
        units: float,
        allowed_gap: float,
        required_loss: float | None = None,
    ) -> None:
        z = NormalDist().inv_cdf(confidence)
        self._best, self._z = best, z + (z**3 + z) / (4 * max(1, units - 1))  # Nearly Student's t.
        self._cheapest, self._allowed_gap = points[0], allowed_gap
        self._required_loss = math.inf if required_loss is None else required_loss
        self.points = self._within_reach(self._not_behind_best(points))

    def cost_bound(self, point: Point) -> float:
        """The cost that it stays within. A sample of skewed prices often lacks the dearest, so they get more room."""
        expected = point.expected
        return expected.cost + expected.cost_se * (self._z + max(0.0, expected.cost_skew) * self._z**2 / 2)

    def accuracy_bound(self, point: Point) -> float:
        """The accuracy that it reaches."""
        return point.expected.accuracy - self._z * point.expected.loss_se

    def matches_best(self, point: Point) -> bool:
        """Whether it is expected to do as well as the best single model, and is not far behind at worst."""
        gap = point.expected.loss - self._best.expected.loss
        return point == self._best or (gap <= ROUNDING and gap + self._z * point.expected.gap_se <= self._allowed_gap)

    def choose(self, goal: Goal) -> Point:
        """The point for `goal`. If none keeps it with enough confidence, the one that comes closest."""
        points = self.points
        if goal.budget is not None:
            cheapest, budget = self._cheapest.expected.cost, goal.budget * (1 + ROUNDING)
            if budget < cheapest:
                raise BadInput(f"budget: {goal.budget:g} is below the cheapest model's cost, {cheapest:g}.")
            return next((point for point in reversed(points) if self.cost_bound(point) <= budget), self._cheapest)
        if (error_price := goal.error_price) is not None:
            return min(points, key=lambda point: point.expected.loss + point.expected.cost / error_price)
        best_estimate = min(points, key=lambda point: point.expected.loss)
        return next((point for point in points if self.keeps(point, goal)), best_estimate)

    def keeps(self, point: Point, goal: Goal) -> bool:
        """Whether `point` keeps `goal` with enough confidence."""
        if goal.budget is not None:
            return self.cost_bound(point) <= goal.budget * (1 + ROUNDING)
        if goal.accuracy is not None:
            return self.accuracy_bound(point) >= goal.accuracy - ROUNDING
        if goal.error_cost is not None:
            return point.expected.loss + self._z * point.expected.loss_se <= goal.error_cost + ROUNDING
        return goal.error_price is not None or (self.matches_best(point) and point.expected.loss <= self._required_loss)

    def worth_of_cost(self, point: Point, goal: Goal) -> float:
        """How much loss a unit of cost is worth at `point`: what the next few points gain for it."""
        if goal.error_price is not None:
            return 1 / goal.error_price
        own = point.expected
        dearer = [other.expected for other in self.points if other.expected.cost > own.cost * (1 + 1e-6)]
        return max([0.0, *((own.loss - other.loss) / (other.cost - own.cost) for other in dearer)])

    def budget(self, point: Point) -> float:
        """A short number that, as a budget, gives exactly `point`."""
        own = self._bounds.get(point, point.expected.cost)
        following = next((bound for bound in self._bounds.values() if bound > own), math.inf)
        for digits in range(3, 12):
            budget = float(Context(digits, ROUND_CEILING).create_decimal(f"{own:.11g}"))
            if budget * (1 + ROUNDING) < following:
                return budget
        return own

    @cached_property
    def _bounds(self) -> dict[Point, float]:
        return {point: self.cost_bound(point) for point in self.points}

    def _not_behind_best(self, points: Sequence[Point]) -> list[Point]:
        """From the best model's own budget up, only those that match it. The model itself fills any gap."""
        best, needed = self._best, self.cost_bound(self._best)
        kept = [point for point in points if self.cost_bound(point) < needed or self.matches_best(point)]
        if needed < math.inf and not any(self.matches_best(p) and self.cost_bound(p) <= needed for p in kept):
            kept.insert(sum(point.expected.cost < best.expected.cost for point in kept), best)
        return kept

    def _within_reach(self, points: Sequence[Point]) -> list[Point]:
        """Those that some budget gives. A point is passed over if a better one needs no more."""
        kept: list[Point] = []
        for point in reversed(points):
            if not kept or self.cost_bound(point) < self.cost_bound(kept[-1]) * (1 - 10 * ROUNDING):
                kept.append(point)
        return kept[::-1]
