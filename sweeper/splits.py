"""Which rows train, which choose, and which only measure."""

from collections.abc import Sequence

import numpy as np

from sweeper.table.cells import Column
from sweeper.table.labels import Spelling
from trainers.arrays import Array
from trainers.data import Splits

TRAIN, VALIDATION, TEST = range(3)
# For what must be fitted out of fold although the sweep has too few folds of its own.
INNER_FOLDS = 5
NAMES = ("train", "validation", "test")
SPELLINGS = (
    dict.fromkeys(("train", "training"), TRAIN)
    | dict.fromkeys(("validation", "val", "valid", "dev"), VALIDATION)
    | dict.fromkeys(("test", "testing"), TEST)
)


def read_split(column: Column) -> Array:
    words, index = column.distinct(Spelling(normalised=True, ignores_period=True))
    split = np.array([SPELLINGS.get(word, -1) for word in words])[index]
    column.refuse(split < 0, "is not train, validation or test.")
    return split


def refuse_straddling(column: Column, groups: Array, split: Array) -> None:
    _, first, index = np.unique(groups, return_index=True, return_inverse=True)
    column.refuse(split != split[first][index], "lies in two splits. Keep each group within one.")


def deal(groups: Array, shares: Sequence[float], seed: int) -> Array:
    """Deals whole groups at random into parts that hold about `shares` of the rows."""
    distinct, index = np.unique(groups, return_inverse=True)
    return _cut(index, np.random.default_rng(seed).permutation(len(distinct)), shares)


def deal_by_time(groups: Array, moments: Array, shares: Sequence[float]) -> Array:
    """Cuts the rows into parts, the earliest first. A group counts from its first row, and ties stay together."""
    first = np.full(groups.max() + 1, np.inf)
    np.minimum.at(first, groups, moments)
    distinct, index = np.unique(first[groups], return_inverse=True)
    return _cut(index, np.arange(len(distinct)), shares)


def inner_folds(splits: Splits, rows: Array, units: Array) -> Array:
    """A fold for each of some training `rows`: the sweep's own if it has several, and else one of five by unit."""
    if len(splits.folds) > 1:
        return np.argmax([np.isin(rows, fold.held_out) for fold in splits.folds], 0)
    return np.unique(deal(units[rows], [1] * INNER_FOLDS, seed=0), return_inverse=True)[1]


def _cut(index: Array, order: Array, shares: Sequence[float]) -> Array:
    """Each row's part, where `index` numbers blocks of rows that are laid out in `order`."""
    sizes = np.bincount(index)
    middle = np.empty(len(sizes))
    middle[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) / len(index)
    return np.searchsorted(np.cumsum(shares)[:-1] / np.sum(shares), middle)[index]


def complete(
    given: Array | None, groups: Array, fractions: Sequence[float], seed: int, moments: Array | None = None
) -> Array:
    """`given`, with any of validation and test that it lacks cut from its training rows: the latest, or at random."""
    split = np.zeros(len(groups), np.int64) if given is None else given.copy()
    parts = [TRAIN] + [part for part in (VALIDATION, TEST) if not (split == part).any()]
    train, shares = split == TRAIN, [fractions[part] for part in parts]
    if train.any():
        own = groups[train]
        dealt = deal(own, shares, seed) if moments is None else deal_by_time(own, moments[train], shares)
        split[train] = np.array(parts)[dealt]
    return split
