"""Features that are numbers already: one per row, or a list such as an embedding."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.features.feature import Block, Feature, FitOptions
from sweeper.table import notation
from sweeper.table.cells import Column, is_list
from trainers.arrays import Array


@dataclass(frozen=True)
class Number(Feature):
    kind = "number"
    decimal_comma: bool | None = None

    @classmethod
    def recognises(cls, column: Column) -> bool:
        """Nearly all cells will do, so that the stray ones are reported, and not taken for categories."""
        if is_list(column.values.type):
            return False
        numbers, unreadable = column.parse_numbers()
        is_number = np.isfinite(numbers)
        if column.reader_version > 1 and (is_word := find_boolean_words(column)).any():
            if not unreadable.any() and _is_boolean(column, numbers[is_number]):
                return True
            # Beside other values, F and N are letters, and no longer false.
            unreadable = unreadable | is_word
            is_number &= ~is_word
        return bool(unreadable.sum() <= 0.1 * is_number.sum())

    @classmethod
    def fit(cls, name: str, training: Column, options: FitOptions) -> Self:
        return cls(name, training.shows_decimal_comma())

    def blocks(self, column: Column) -> Iterator[Block]:
        yield Block(replace(column, decimal_comma=self.decimal_comma).numbers()[:, None], "shared")

    @classmethod
    def compared(cls, column: Column) -> Array:
        return column.parse_numbers()[0][:, None]

    @classmethod
    def summaries(cls, column: Column) -> list[Array]:
        return [_finite(column.parse_numbers()[0])]


@dataclass(frozen=True)
class NumberList(Feature):
    kind = "list"
    is_whole_input = True
    width: int

    @classmethod
    def recognises(cls, column: Column) -> bool:
        return is_list(column.values.type) or bool(notation.looks_like_list(column.text()).mean() > 0.5)

    @classmethod
    def fit(cls, name: str, training: Column, options: FitOptions) -> Self:
        return cls(name, training.lists().shape[1])

    def blocks(self, column: Column) -> Iterator[Block]:
        numbers = column.lists(self.width)
        column.refuse(np.logical_not(np.isfinite(numbers).all(1)), "holds a number that is not finite. Fill it in.")
        yield Block(numbers, "shared")

    @classmethod
    def compared(cls, column: Column) -> Array:
        return column.lists(empty_ok=True)

    @classmethod
    def summaries(cls, column: Column) -> list[Array]:
        """Where the largest number lies, and each number."""
        numbers = _finite(column.lists(empty_ok=True))
        return [numbers.argmax(1), *numbers.T] if numbers.size else []


def find_boolean_words(column: Column) -> Array:
    """Return which cells of `column` are text such as yes, false or F."""
    if not column.is_text:
        return np.zeros(len(column.rows), bool)
    text = pc.utf8_lower(column.text())
    return notation.to_numpy(pc.is_in(text, pa.array(notation.FLAGS, text.type)))


def _is_boolean(column: Column, numbers: Array) -> bool:
    """Return whether `column`, whose cells are read as `numbers`, is true and false however they are spelled."""
    words = {word for word in column.distinct(str.lower)[0] if notation.or_nothing(word)}
    if words <= {"t", "f", "y", "n"}:
        return words in ({"t", "f"}, {"y", "n"}, {"t", "f", "y", "n"})
    return bool(np.isin(numbers, (0, 1)).all())


def _finite(numbers: Array) -> Array:
    return np.nan_to_num(numbers, posinf=0, neginf=0)
