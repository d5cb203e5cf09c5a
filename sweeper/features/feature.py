"""What a kind of feature tells the rest of the project about itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from sweeper.features import keys
from sweeper.features.words import Words
from sweeper.table.cells import Column
from trainers.arrays import Array

# Up to this many different values are always categories.
FEW_VALUES = 32
# No input lies further from its training mean than this many deviations.
FARTHEST = 8.0


class Block(NamedTuple):
    """Some of a router's inputs, before they are centred and scaled. NaN stands for the training mean."""

    values: Array  # [rows, inputs]
    # "standard" gives each input a deviation of 1. "indicators" scales all alike, however rare. "shared" is standard,
    # but all the inputs so marked share one weight, so that a wide embedding does not drown the rest.
    scaling: Literal["standard", "indicators", "shared"] = "standard"
    # One of `trainers.data.LEADING_INPUTS` if it is that input, or another name by which to find the block.
    name: str = ""
    # The experts whose answers it is made from.
    needs: frozenset[int] = frozenset()
    # The feature that it is made from, or the first column of the model.
    column: str = ""


class InputStatistics(NamedTuple):
    """The training mean and scale of each input of a block. The scale of a constant input is 0."""

    mean: Array
    deviation: Array


class FitOptions(NamedTuple):
    # Whether a trend in time will be put to the test on later rows, or is trusted.
    may_follow_trend: bool = False
    # Sets `is_verbatim` of a text or a category.
    reads_text_verbatim: bool = False


@dataclass(frozen=True)
class Feature(ABC):
    """One of the user's columns, and what the training rows showed about it. `sweeper.schemas` lists its fields."""

    column: str

    # As users see it.
    kind: ClassVar[str]
    # Whether one value is a whole input, as a text is, so that equal values are repeats whatever else differs.
    is_whole_input: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def recognises(cls, column: Column) -> bool:
        """Whether a column is of this kind, given that it is of none that comes earlier in `FEATURE_KINDS`."""

    @classmethod
    def fit(cls, name: str, training: Column, options: FitOptions) -> Self:
        return cls(name)

    def blocks(self, column: Column) -> Iterator[Block]:
        """The inputs that it gives a router directly."""
        yield from ()

    @property
    def has_words(self) -> bool:
        """Whether it reaches the router through `sweeper.features.words`."""
        return False

    def words(self, column: Column) -> list[Words]:
        """Where it `has_words`: those of each part that is weighed by itself."""
        return []

    def is_empty(self, column: Column) -> bool:
        """Return whether every cell of `column` is empty. A type that rejects an empty cell returns False."""
        return False

    def estimate_empty_fraction(self, statistics: InputStatistics) -> float:
        """Return an upper bound on the fraction of empty training cells, from the `statistics` of its first block."""
        return 1.0

    def hashes(self, column: Column) -> Array:
        """A hash of each row's value as it is read, from `sweeper.features.keys`."""
        return keys.of_numbers(np.concatenate([block.values for block in self.blocks(column)], 1))

    @classmethod
    def compared(cls, column: Column) -> Array | Sequence[str | bytes] | None:
        """What two rows must share to repeat one another: numbers [rows, n] or a value per row. None if nothing."""
        return None

    @classmethod
    def summaries(cls, column: Column) -> list[Array]:
        """Floats, or the integer codes of categories, one per row, in which a copied outcome would show."""
        return []


def identifies_inputs(distinct: int, rows: int) -> bool:
    """Whether short values are so many, and each so rare, that they name inputs and not kinds of input."""
    return distinct > FEW_VALUES and rows <= distinct * (20 if distinct >= 200 else 2)
