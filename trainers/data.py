"""The rows that routers train on and are measured on, as the arrays that travel to each node.

Model 0 is the predictor, and model j is expert j.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from trainers.arrays import Array
from trainers.measure import ACCURACY, Yardstick

# The inputs that networks and baselines pick out by their position. The encoder puts them first, in this order.
# `top_score` is 0 and `confidence_rank` is absent where the predictor has neither scores nor a confidence.
LEADING_INPUTS = ("constant", "top_score", "confidence_rank")
CONSTANT, TOP_SCORE, CONFIDENCE_RANK = range(len(LEADING_INPUTS))

type HeldOut = Literal["validation", "test"]


@dataclass(frozen=True)
class Outcomes:
    """What comes of giving each answer on each row.

    Every array is [rows, models]. Where answers are combined, `loss` and `right` have more columns: one for each of
    `trainers.calls.combined_subsets`. From a log with gaps they are estimates, which are right only on average, and on
    one row may lie outside their range.
    """

    loss: Array  # float32: what routers are measured by. They train on `RouterData.training_loss`
    right: Array  # float32, from 0 to 1: what accuracy is the mean of
    price: Array  # float64

    def of_rows(self, rows: Array) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})


class SplitSizes(NamedTuple):
    train: int
    validation: int
    test: int


class Fold(NamedTuple):
    """The rows that one network of each trial trains on, and those that it is validated on."""

    train: Array
    held_out: Array


@dataclass(frozen=True)
class Splits:
    """The rows of each split, as rising indices.

    Under cross-validation, `train` and `validation` are the same rows: each is held out by one fold, and trains the
    others. Otherwise there is one fold.
    """

    train: Array
    validation: Array
    test: Array
    folds: tuple[Fold, ...]

    @classmethod
    def of(cls, split: Array, fold: Array | None = None) -> Self:
        """From each row's split as 0, 1 or 2, and for cross-validation, the fold of each row that is not for test."""
        train, validation, test = (np.flatnonzero(split == part) for part in range(3))
        if fold is None:
            return cls(train, validation, test, (Fold(train, validation),))
        both = np.union1d(train, validation)
        return cls(both, both, test, tuple(Fold(both[fold != k], both[fold == k]) for k in range(fold.max() + 1)))

    @property
    def sizes(self) -> SplitSizes:
        return SplitSizes(len(self.train), len(self.validation), len(self.test))

    def rows(self, part: HeldOut) -> Array:
        return self.validation if part == "validation" else self.test


class FoldInputs(NamedTuple):
    """The inputs that are learned from outcomes, as each fold learns them from its own training rows."""

    first: int  # Their place among the inputs.
    values: Array  # float32 [folds, rows, inputs]. Only a fold's own training rows have values that mean anything.


@dataclass(frozen=True)
class RouterData:
    inputs: Array  # float32 [rows, inputs]
    needs: tuple[frozenset[int], ...]  # For each input, the experts whose answers it is made from.
    images: Array | None  # uint8 [rows, height, width, channels]
    outcomes: Outcomes
    splits: Splits
    fold_inputs: FoldInputs | None = None
    yardstick: Yardstick = ACCURACY
    # Shaped like `outcomes.loss`, with less noise. Routers learn from it if it is given. It measures nothing.
    smoothed_loss: Array | None = None

    @property
    def training_loss(self) -> Array:
        return self.outcomes.loss if self.smoothed_loss is None else self.smoothed_loss

    @property
    def models(self) -> int:
        return int(self.outcomes.price.shape[1])
