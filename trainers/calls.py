"""Which sets of experts a row can ask. Free of torch, so that a driver can plan without importing it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations


def subsets(experts: Sequence[int], most: int) -> list[frozenset[int]]:
    """Every set of up to `most` of `experts`, the smallest first."""
    return [frozenset(asked) for size in range(most + 1) for asked in combinations(experts, size)]


def combined_subsets(experts: int, shortlist: Sequence[int] | None, max_calls: int) -> list[frozenset[int]]:
    """The sets of answers that get a combiner, in the order in which their outcomes follow the models' own."""
    every = range(1, experts + 1)
    return list(dict.fromkeys(subsets(every, 1) + subsets(shortlist or every, max_calls)))


@dataclass(frozen=True)
class Calls:
    """The rules by which a router asks experts, and by which a row gets its answer."""

    experts: int
    max_calls: int = 1
    # Whether the predictor is asked, and paid, on every row.
    reads_predictor: bool = True
    # Whether a combiner gives the label from all the answers in hand. Otherwise one model's answer is given.
    combines: bool = False
    # The only experts that a chain may ask, where all would make too many states.
    shortlist: tuple[int, ...] | None = None

    @property
    def askable(self) -> Sequence[int]:
        return self.shortlist or range(1, self.experts + 1)

    @property
    def most(self) -> int:
        """How many experts a row can really ask."""
        return min(self.max_calls, len(self.askable))

    @property
    def depth(self) -> int:
        """How many answers a router may have in hand. After the last call, a combiner leaves it nothing to choose."""
        return self.most - 1 if self.combines or self.max_calls == 1 else self.most

    @cached_property
    def states(self) -> list[frozenset[int]]:
        """The sets of answers in hand that have a router."""
        return subsets(self.askable, self.depth)
