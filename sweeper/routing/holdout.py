"""What the test rows measured for each operating point. It can refute a promise, and it never chooses a point."""

from typing import NamedTuple

from sweeper.config.sections import Goal
from sweeper.routing.points import ROUNDING, Expected


class HoldoutMetrics(NamedTuple):
    """Means over the test rows, each with the half-width of its 95 % interval. The order of the fields is stored.

    `gap` is the point's loss minus that of the best single model, or of another that has overtaken it on these rows.
    """

    cost: float
    cost_margin: float
    loss: float
    loss_margin: float
    gap: float
    gap_margin: float

    def refutes_goal(self, goal: Goal, allowed_gap: float | None) -> bool:
        """Return whether the whole interval violates `goal`.

        Args:
            goal: The goal to check.
            allowed_gap: The largest `gap` that the default goal allows, or None if that goal has another reference.
        """
        if goal.budget is not None:
            return self.cost - self.cost_margin > goal.budget * (1 + ROUNDING)
        if goal.accuracy is not None:
            return 1 - self.loss + self.loss_margin < goal.accuracy - ROUNDING
        if goal.error_cost is not None:
            return self.loss - self.loss_margin > goal.error_cost + ROUNDING
        return goal.error_price is None and allowed_gap is not None and self.gap - self.gap_margin > allowed_gap

    def refutes_estimates(self, expected: Expected) -> bool:
        """Return whether the loss's or the cost's interval lies wholly above that of the validation estimate."""
        has_higher_loss = self.loss - self.loss_margin > expected.loss + 2 * expected.loss_se + ROUNDING
        return has_higher_loss or self.cost - self.cost_margin > (expected.cost + 2 * expected.cost_se) * (1 + 1e-6)
