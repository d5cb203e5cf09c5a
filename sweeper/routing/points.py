"""An operating point: one policy or a mix of two, with what it is expected to come to on new rows."""

import math
from collections.abc import Collection
from typing import NamedTuple

from sweeper.routing.policy import Policy, SingleModel

# Costs and losses are means of floats, so two that should be equal may differ by this share.
ROUNDING = 1e-9
# The names of the families that others refer to.
ALONE, MIX, TWO_STAGE, ORACLE = "alone", "mix", "two_stage", "oracle"


def simplest_of(families: Collection[str]) -> str:
    """The family of single models and their mixes, with no combiner."""
    return ALONE if ALONE in families else MIX


class Expected(NamedTuple):
    """Means per row, estimated on validation with the luck of having been chosen taken out.

    Each `se` is a standard error. A router of format 1 has none.
    """

    cost: float
    loss: float
    accuracy: float
    cost_se: float = 0.0
    cost_skew: float = 0.0  # The skewness of the estimate of `cost`.
    loss_se: float = 0.0
    gap_se: float = 0.0  # Of the difference between its loss and the best single model's.

    def shifted(self, cost: float = 0, cost_se: float = 0, loss: float = 0, accuracy: float = 0) -> Expected:
        """These, after a change that adds so much to each. The added cost is known to within `cost_se`."""
        changed = {"cost": self.cost + cost, "loss": self.loss + loss, "accuracy": self.accuracy + accuracy}
        return self._replace(**changed, cost_se=math.hypot(self.cost_se, cost_se))


class Point(NamedTuple):
    """Rows whose key is below `share` follow `second`, and all others `first`. Without a mix, the two are the same."""

    first: Policy
    second: Policy
    share: float
    expected: Expected

    @classmethod
    def of(cls, policy: Policy, expected: Expected) -> Point:
        return cls(policy, policy, 0.0, expected)

    @property
    def sides(self) -> tuple[Policy, ...]:
        return (self.first, self.second) if self.share else (self.first,)

    @property
    def main(self) -> Policy:
        """The router that gets most rows. A single model counts only if there is no router."""
        by_share = (self.second, self.first) if self.share > 0.5 else (self.first, self.second)
        return min(by_share, key=lambda side: side.is_blind)

    @property
    def model(self) -> int | None:
        """The model whose own answer every row gets, if there is one."""
        alone = not self.share and not self.first.combines
        return self.first.model if isinstance(self.first, SingleModel) and alone else None

    @property
    def reads_predictor(self) -> bool:
        """A mix takes its keys from the predictor's outputs too if this holds, and then both sides pay for them."""
        return self.first.reads_predictor
