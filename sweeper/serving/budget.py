"""Holding the mean cost of a request within a budget, by feedback.

The control variable is a *level*: an index into `WEIGHT_FACTORS`, which multiply the weight that the router gives to
cost. Each request brings a *cost curve*, the price of the model that it would get at each level. The running mean of
those curves predicts the spend at every level, so the controller solves for the level, with no gain to tune.
The *debt*, a cumulative sum of the true spend less the budget, corrects whatever that prediction gets wrong.

The controller is inactive until the debt exceeds what chance explains on traffic like the table's (a CUSUM test).
Input that the table's rows lacked is not chance, so a small debt suffices once its price alone breaks the budget.
"""

import math
from typing import NamedTuple

import numpy as np

from trainers.arrays import Array

WEIGHT_FACTORS = np.concatenate([[0], 2 ** (np.arange(-40, 57) / 4), [1e12]])
# The level at which cost has the router's own weight.
NEUTRAL_LEVEL = int(np.flatnonzero(WEIGHT_FACTORS == 1)[0])
# The mean cost curve follows about this many of the latest requests.
SMOOTHING_WINDOW = 64
DECAY = 1 - 1 / SMOOTHING_WINDOW
# The test's threshold, in standard deviations of the debt, and the most requests over which that deviation grows.
THRESHOLD_DEVIATIONS = 3.5
MAX_TEST_LENGTH = 5_000
# Bills vary even where the table's prices did not. As a fraction of the budget.
MIN_COST_DEVIATION = 0.25
# Debt is repaid with this time constant, in requests, but with at most this fraction of each request's budget.
REPAYMENT_LENGTH = 150
MAX_REPAYMENT_FRACTION = 0.5
# In budgets: the debt below which control may end, and the most that is carried over from an unreachable budget.
RELEASE_DEBT = 20
MAX_UNREACHABLE_DEBT = 100
MAX_RELEASE_WINDOW = 500
# In budgets: the least mean price of added input that counts as a known shift, and the threshold under such a shift.
MIN_ADDED_PRICE = 0.02
KNOWN_SHIFT_DEBT = 50


class SpendTarget(NamedTuple):
    """A budget per request, NaN if there is none, and the moments of a request's cost on traffic like the table's."""

    budget: float
    expected_cost: float
    cost_deviation: float
    cost_skewness: float


class Reservation(NamedTuple):
    """A call in flight, which the controller has charged at its estimated price `cost_curve[level]`."""

    cost_curve: Array
    min_price: float
    level: int
    budget: float
    sequence_number: int


class BudgetController:
    """Chooses the level for the requests of one budget.

    Attributes:
        is_active: Whether spend has run over the budget beyond chance, and has not yet returned.
        is_unreachable: Whether recent requests would exceed the budget even on their cheapest models.
        level: The level of the latest request.
    """

    def __init__(self, is_enabled: bool = True) -> None:
        """With `is_enabled` false, it monitors the spend but always gives `NEUTRAL_LEVEL`."""
        self.is_active = False
        self.is_unreachable = False
        self.level = NEUTRAL_LEVEL
        self._is_enabled = is_enabled
        self._debt = 0.0
        self._test_length = 0
        self._sequence_number = 0
        self._curve_sum = np.zeros(len(WEIGHT_FACTORS))
        self._min_price_sum = 0.0
        self._weight_sum = 0.0
        self._mean_added_price = 0.0
        self._dither = 0.0
        self._uncontrolled_cost = 0.0
        self._release_window = 1.0

    def reserve_call(self, cost_curve: Array, min_price: float, added_price: float, target: SpendTarget) -> Reservation:
        """Choose the level for a call, and charge its estimated price at once so that a burst is seen.

        Args:
            cost_curve: [levels], the price of the model that the call gets at each level.
            min_price: The price of the cheapest available model, which no level gives a call that is pinned to another.
            added_price: The part of the price at `NEUTRAL_LEVEL` that is for input besides the prompt.
            target: The call's budget.
        """
        self._sequence_number += 1
        self._curve_sum = DECAY * self._curve_sum + cost_curve
        self._min_price_sum = DECAY * self._min_price_sum + min_price
        self._weight_sum = DECAY * self._weight_sum + 1
        self._mean_added_price += (added_price - self._mean_added_price) / SMOOTHING_WINDOW
        mean_curve = self._curve_sum / self._weight_sum
        self._update_state(mean_curve, target)
        if not self._is_enabled:
            self.level = NEUTRAL_LEVEL
        elif self.is_active:
            repayment = min(self._debt / REPAYMENT_LENGTH, MAX_REPAYMENT_FRACTION * target.budget)
            self.level = self._solve_level(mean_curve, target.budget - repayment)
        else:
            # Levels below the neutral one only discount the input that the table lacked, while there is room for it.
            self.level = min(NEUTRAL_LEVEL, self._solve_level(mean_curve, target.budget))
        self._debt += cost_curve[self.level] - target.budget
        self._test_length += 1
        return Reservation(cost_curve, min_price, self.level, target.budget, self._sequence_number)

    def settle_call(self, reservation: Reservation, price: float, is_served: bool) -> None:
        """Replace the estimate in `reservation` by the call's true `price`.

        Args:
            reservation: From `reserve_call`.
            price: What the call is billed. It is 0 for one that was refused.
            is_served: Whether the caller got an answer. Only then does the call earn a request's budget.
        """
        weight = DECAY ** (self._sequence_number - reservation.sequence_number)
        estimate = reservation.cost_curve[reservation.level]
        self._debt += price - estimate
        if is_served:
            self._curve_sum += weight * (price - estimate)
            self._min_price_sum += weight * reservation.min_price * (price / estimate - 1 if estimate else 0)
        else:
            self._debt += reservation.budget
            self._test_length = max(0, self._test_length - 1)
            self._curve_sum += weight * (price - reservation.cost_curve)
            self._min_price_sum -= weight * reservation.min_price
            self._weight_sum = max(0.0, self._weight_sum - weight)

    def _update_state(self, mean_curve: Array, target: SpendTarget) -> None:
        budget = target.budget
        is_shift_known = self._mean_added_price > max(budget - target.expected_cost, MIN_ADDED_PRICE * budget)
        if self.is_active:
            self._debt = max(self._debt, -RELEASE_DEBT * budget)
            self._uncontrolled_cost += (mean_curve[NEUTRAL_LEVEL] - self._uncontrolled_cost) / self._release_window
            if self._debt <= RELEASE_DEBT * budget and self._uncontrolled_cost <= budget:
                self.is_active = False
                if not is_shift_known:  # Otherwise control soon resumes, and the remainders would accumulate.
                    self._debt = 0.0
        elif self._debt > min(self._compute_threshold(target), KNOWN_SHIFT_DEBT * budget if is_shift_known else np.inf):
            self.is_active = True
            # A shift that took many requests to detect takes many to rule out. Otherwise noise would end control.
            self._uncontrolled_cost = budget + self._debt / max(1, self._test_length)
            self._release_window = max(1, min(self._test_length / 2, MAX_RELEASE_WINDOW))
        if not self.is_active and self._debt <= 0:
            self._debt = 0.0
            self._test_length = 0
        self.is_unreachable = self.is_active and bool(self._min_price_sum > budget * self._weight_sum)
        if self.is_unreachable or (self.is_active and not self._is_enabled):
            self._debt = min(self._debt, MAX_UNREACHABLE_DEBT * budget)

    def _compute_threshold(self, target: SpendTarget) -> float:
        """Return the debt that chance explains: a normal quantile, plus room for a few rare expensive calls."""
        deviation = max(target.cost_deviation, MIN_COST_DEVIATION * target.budget)
        normal_quantile = THRESHOLD_DEVIATIONS * math.sqrt(min(self._test_length, MAX_TEST_LENGTH))
        return deviation * (normal_quantile + THRESHOLD_DEVIATIONS * (1 + max(0.0, target.cost_skewness)))

    def _solve_level(self, mean_curve: Array, allowance: float) -> int:
        """Return the lowest level whose mean cost is within `allowance`, or the highest if there is none.

        Where the curve has a step at `allowance`, successive requests alternate between the levels on either side.
        """
        is_affordable = mean_curve <= allowance
        level = int(is_affordable.argmax())
        if not is_affordable[level]:
            return len(mean_curve) - 1
        if level > 0:
            self._dither += (allowance - mean_curve[level]) / (mean_curve[level - 1] - mean_curve[level])
            if self._dither >= 1:
                self._dither -= 1
                return level - 1
        return level
