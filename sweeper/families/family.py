"""What a family of routers tells the rest of the project about itself."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from sweeper.config.sections import COMBINED
from sweeper.dataset.encoded import Dataset
from sweeper.results.evaluator import Evaluator
from sweeper.results.workloads import Workloads
from sweeper.routing.points import Point
from sweeper.routing.policy import Policy
from sweeper.search.space import SearchSpace
from sweeper.search.trial import Trial
from trainers.arrays import Array

# With workloads, each offset needs surcharges of its own.
OFFSETS, OFFSETS_WITH_WORKLOADS = 33, 9


@dataclass(frozen=True)
class SweepContext:
    """What a family may draw on. It must choose nothing by the test rows."""

    space: SearchSpace
    dataset: Dataset
    trials: Sequence[Trial]
    evaluator: Evaluator
    # Each model alone.
    singles: Sequence[Point]
    # [validation rows, answers of one call], from the encoded inputs. None if a router on those would see nothing.
    estimated_loss: Array | None
    workloads: Workloads

    @property
    def combining(self) -> list[bool]:
        """For each of `space.answer`, whether it combines."""
        return [answer == COMBINED for answer in self.space.spec.space.answer]

    @property
    def compares_answers(self) -> bool:
        """Whether `space.answer` lists both `expert` and `combined`."""
        return len(self.combining) > 1


class Family(ABC):
    """A way to route, which offers candidates for the frontier."""

    # Its key in summary.json, in MLflow and in `--baseline`.
    name: ClassVar[str]
    # What a table calls it, what a sentence calls it, and its rule in a line.
    title: ClassVar[str]
    phrase: ClassVar[str]
    rule: ClassVar[str]
    # By how many standard errors it must lead the simpler families to take over.
    lead_needed: ClassVar[float] = 0.0
    # Whether `SweepContext.estimated_loss` can judge its routers, as it cannot those that may know more than it does.
    is_guided: ClassVar[bool] = True
    # Whether it uses the combiner, if the sweep has one.
    combines: ClassVar[bool] = True

    def applies(self, context: SweepContext) -> bool:
        """Whether the table holds what it needs."""
        return True

    @abstractmethod
    def candidates(self, context: SweepContext) -> Sequence[Policy]:
        """Its routers. The single models are added to every family's, also as a combiner has them."""

    def variations(self, context: SweepContext, policy: Policy) -> Sequence[Policy]:
        """The routers that differ from one of its candidates only in how much they spend."""
        return context.evaluator.offsets(
            policy, OFFSETS_WITH_WORKLOADS if context.workloads.limited and policy.network else OFFSETS
        )
