"""The column of labels, and how other columns bear on it."""

from collections.abc import Sequence

import numpy as np

from sweeper.dataset import strays
from sweeper.errors import BadInput
from sweeper.table.answers import Answers
from sweeper.table.cells import Column
from sweeper.table.labels import is_fixed_set, learn_spelling
from trainers.arrays import Array


class Labels:
    """`codes` index `names`. `class_names` are those that the file gives to labels that are numbers."""

    def __init__(self, column: Column, class_names: Sequence[str] | None) -> None:
        # The labels as written, where some differ so little that only the user can say if they are one class.
        self.unclear: list[str] = []
        try:
            self._spelling = learn_spelling(column, None, class_names)
        except BadInput:
            self.unclear = sorted(filter(None, column.distinct()[0]))
            self._spelling = learn_spelling(column, self.unclear, class_names)
        self._numbering: dict[str, int] = {}
        self.codes = self._coded(column)
        self.names = list(self._numbering)

    @property
    def numbered(self) -> bool:
        return all(map(str.isdecimal, self.names))

    def matches(self, column: Column) -> Array:
        """1 where it gives the label, 0 where not, NaN where it is empty."""
        codes = self._coded(column)
        return np.where(codes < 0, np.nan, codes == self.codes)

    def matches_scores(self, column: Column) -> Array:
        """Like `matches`, for lists of scores in numerical or else alphabetical order."""
        scores = column.lists(empty_ok=True)
        classes = list(map(str, range(scores.shape[1]))) if self.numbered else sorted(self.names)
        right = np.array([*classes, ""])[scores.argmax(1).clip(max=len(classes))] == np.array(self.names)[self.codes]
        return np.where(np.isnan(scores).any(1), np.nan, right)

    def strays(self, column: Column) -> strays.Strays | None:
        """Its answers that lie outside the labels, if those are a fixed set."""
        codes, known = self._coded(column), self.codes >= 0
        fixed = is_fixed_set(self.codes[known])
        in_set = np.arange(len(self._numbering)) < len(self.names) if fixed else None
        return strays.find_strays(codes[known], self.codes[known], list(self._numbering), in_set)

    def beats_chance(self, right: Array) -> bool:
        """Whether a model that is this right does clearly better than one that guesses."""
        by_chance = ((np.bincount(self.codes[self.codes >= 0]) / len(self.codes)) ** 2).sum()
        return bool(np.nan_to_num(right).mean() > by_chance + 0.15 * (1 - by_chance))

    def predicted_by(self, column: Column) -> bool:
        """Whether its values are labels, and are right far more often than by chance, but not always."""
        codes, classes = self._coded(column), len(self.names)
        shares = [np.bincount(c[(c >= 0) & (c < classes)], minlength=classes) / len(c) for c in (codes, self.codes)]
        by_chance, agreement = shares[0] @ shares[1], np.mean(codes == self.codes)
        return bool(shares[0].sum() > 0.8 and by_chance + 0.15 * (1 - by_chance) < agreement < 1)

    def _coded(self, column: Column) -> Array:
        return Answers(*column.distinct(self._spelling)).codes(self._numbering)


def follows(numbers: Array, classes: Array, strength: float) -> bool:
    """Whether numbers rise or fall with one of two classes, as its probability would, by this correlation."""
    known = np.isfinite(numbers) & (classes >= 0)
    if len(np.unique(classes[known])) != 2 or np.ptp(numbers[known]) == 0:
        return False
    return bool(abs(np.corrcoef(numbers[known], classes[known])[0, 1]) > strength)
