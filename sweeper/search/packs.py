"""What passes between the search and a worker."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sweeper.search.trial import Trial
from trainers.arrays import Array
from trainers.members import Member, PackShape, Progress


@dataclass(frozen=True)
class PackPlan:
    """All that a worker needs besides the rows. The same plan always gives the same result."""

    wave: int
    trials: Sequence[Trial]
    shape: PackShape
    members: Sequence[Member]
    # The epochs at which to measure. It stops at the last of them.
    rungs: Sequence[int]
    # For each trial, unless they have not begun.
    progress: Sequence[Progress]

    def part(self, own: slice) -> "PackPlan":
        return replace(self, trials=self.trials[own], members=self.members[own], progress=self.progress[own])


@dataclass
class PackResult:
    trials: list[Trial] = field(default_factory=list)
    # By number: the weights of the complete trials, and the progress of those that could train on.
    weights: dict[int, dict[str, Array]] = field(default_factory=dict)
    progress: dict[int, Progress] = field(default_factory=dict)
    # The addresses of the nodes that trained it, and what the user should know about how that went.
    nodes: set[str] = field(default_factory=set)
    notices: set[str] = field(default_factory=set)

    def take(self, other: "PackResult") -> None:
        self.trials += other.trials
        self.weights |= other.weights
        self.progress |= other.progress
        self.nodes |= other.nodes
        self.notices |= other.notices
