"""Features that are written in words: a category, a text, or a chat's messages."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.features import keys
from sweeper.features.feature import FEW_VALUES, Block, Feature, FitOptions, InputStatistics, identifies_inputs
from sweeper.features.words import Words, as_words, find_words, find_words_by_regex
from sweeper.table import messages, notation
from sweeper.table.cells import Column
from sweeper.table.labels import folded_label, plain
from sweeper.table.notation import to_numpy
from trainers.arrays import Array

# In characters: the most that is read of a text, and the length of its ending.
LONGEST_TEXT, ENDING = 8_000, 400
# In bytes: a longer text is taken for no number.
LONGEST_RETYPED = 40
# Phrases of two words are queries, and not categories, if there are this many with at most so many rows each.
MANY_PHRASES, ROWS_PER_PHRASE = 100, 50
# A character of a script that is written without spaces: Thai, Lao, Burmese, Khmer, Japanese or Chinese.
UNSPACED = r"[\x{0e00}-\x{0eff}\x{1000}-\x{109f}\x{1780}-\x{17ff}\x{3040}-\x{30ff}\x{3400}-\x{9fff}]"


@dataclass(frozen=True)
class Text(Feature):
    kind = "text"
    is_whole_input = True
    # Whether a text is read without `tidied` and only from its start, with `find_words_by_regex`.
    is_verbatim: bool = False
    # Whether the texts are so long that their ends are weighed by themselves too.
    has_ending: bool = False

    @classmethod
    def recognises(cls, column: Column) -> bool:
        """Many different values that are long, or have several words."""
        text = column.text()
        distinct = len(text.unique())
        if distinct <= FEW_VALUES:
            return False
        start = pc.utf8_slice_codeunits(text, 0, 80)
        spaces, unspaced = (pc.mean(pc.count_substring_regex(start, sign)).as_py() for sign in (r"\s+", UNSPACED))
        mean_words = 1 + spaces + unspaced / 3
        long = pc.mean(pc.utf8_length(text)).as_py() > 40
        many = identifies_inputs(distinct, len(text)) or distinct >= max(MANY_PHRASES, len(text) / ROWS_PER_PHRASE)
        return bool(long or mean_words >= 2.5 or (mean_words >= 1.5 and many))

    @classmethod
    def fit(cls, name: str, training: Column, options: FitOptions) -> Self:
        lengths = to_numpy(pc.utf8_length(cls(name)._text(training)))
        return cls(
            name,
            options.reads_text_verbatim,
            not options.reads_text_verbatim and bool(np.mean(lengths > 2 * ENDING) > 0.25),
        )

    def blocks(self, column: Column) -> Iterator[Block]:
        yield Block(np.log1p(to_numpy(pc.utf8_length(self._text(column))), dtype=np.float64)[:, None])

    @property
    def has_words(self) -> bool:
        return True

    def words(self, column: Column) -> list[Words]:
        """A long text is read from both ends, since a question often follows a long preamble."""
        text = self._text(column)
        if self.is_verbatim:
            return [find_words_by_regex(pc.utf8_slice_codeunits(text, 0, LONGEST_TEXT))]
        if not self.has_ending:
            return [find_words(_both_ends(text))]
        # On few rows, most of the time goes to each call, so the endings follow the texts in the same one.
        rows, buckets = find_words(pa.concat_arrays([_both_ends(text), pc.utf8_slice_codeunits(text, -ENDING)]))
        whole, ending = rows < len(text), rows >= len(text)
        return [Words(rows[whole], buckets[whole]), Words(rows[ending] - len(text), buckets[ending])]

    def is_empty(self, column: Column) -> bool:
        return not pc.max(pc.binary_length(self._text(column))).as_py()

    def estimate_empty_fraction(self, statistics: InputStatistics) -> float:
        """Return Cantelli's bound on the probability that the logarithm of the length is 0."""
        variance = float(statistics.deviation[0] ** 2)
        return variance / (variance + float(statistics.mean[0]) ** 2) if statistics.mean[0] else 1.0

    def hashes(self, column: Column) -> Array:
        return keys.of_values(self._text(column).to_pylist())

    @classmethod
    def compared(cls, column: Column) -> list[str]:
        """Only the words, since a router sees neither case nor punctuation."""
        return [_words_only(text) for text in cls(column.name)._text(column).to_pylist()]

    def _text(self, column: Column) -> pa.Array:
        if self.is_verbatim:
            return column.lines()
        if Text not in column.derived:
            column.derived[Text] = tidied(replace(column, values=messages.as_text(column)).normalised().values)
        return column.derived[Text]


@dataclass(frozen=True)
class Chat(Text):
    """Text that comes as lists of messages, and so must be recognised before lists of numbers are."""

    @classmethod
    def recognises(cls, column: Column) -> bool:
        return messages.holds_messages(column)


@dataclass(frozen=True)
class Category(Feature):
    kind = "category"
    # The values, where they are few enough to get an indicator each.
    categories: tuple[str, ...] = ()
    # Whether a value is read without `tidied`, and keeps any full stop at its end.
    is_verbatim: bool = False

    @classmethod
    def recognises(cls, column: Column) -> bool:
        return True

    @classmethod
    def fit(cls, name: str, training: Column, options: FitOptions) -> Self:
        names = cls(name, (), options.reads_text_verbatim)._cells(training).distinct(folded_label)[0]
        return cls(name, tuple(sorted(names)) if len(names) <= FEW_VALUES else (), options.reads_text_verbatim)

    def blocks(self, column: Column) -> Iterator[Block]:
        if self.categories:
            names, index = self._cells(column).distinct(folded_label)
            yield Block((np.array(names, object)[:, None] == np.array(self.categories, object))[index], "indicators")

    @property
    def has_words(self) -> bool:
        return not self.categories

    def words(self, column: Column) -> list[Words]:
        names, index = self._cells(column).distinct(folded_label)
        return [Words(np.arange(len(index)), as_words(names).buckets[index])]

    def is_empty(self, column: Column) -> bool:
        return not any(self._cells(column).distinct(folded_label)[0])

    def estimate_empty_fraction(self, statistics: InputStatistics) -> float:
        return float(statistics.mean[self.categories.index("")]) if "" in self.categories else 0.0

    def hashes(self, column: Column) -> Array:
        names, index = self._cells(column).distinct(folded_label)
        return keys.of_values(names)[index]

    @classmethod
    def compared(cls, column: Column) -> list[str]:
        names, index = cls(column.name)._cells(column).distinct(folded_label)
        names = [name.rstrip("?!,;: ") for name in names]
        return [names[number] for number in index]

    @classmethod
    def summaries(cls, column: Column) -> list[Array]:
        return [column.distinct(folded_label)[1]]

    def _cells(self, column: Column) -> Column:
        text = column.lines() if self.is_verbatim else tidied(pc.utf8_rtrim(column.normalised().values, "."))
        return replace(column, values=text)


def tidied(text: pa.Array) -> pa.Array:
    """`text` with NA as an empty cell and 1.50 as 1.5, since pandas reads them so on the way to a served router."""
    retyped = to_numpy(pc.binary_length(text)) <= LONGEST_RETYPED
    if retyped.any():
        retyped &= to_numpy(pc.match_substring_regex(text, notation.RETYPED, ignore_case=True))
    if not retyped.any():
        return text
    cells = [notation.or_nothing(plain(cell)) for cell in text.filter(retyped).to_pylist()]
    return pc.replace_with_mask(text, retyped, pa.array(cells, text.type))


def _both_ends(text: pa.Array) -> pa.Array:
    long = to_numpy(pc.utf8_length(text)) > LONGEST_TEXT
    if not long.any():
        return text
    ends = pc.utf8_slice_codeunits(text, 0, LONGEST_TEXT // 2), pc.utf8_slice_codeunits(text, -LONGEST_TEXT // 2)
    return pc.if_else(long, pc.binary_join_element_wise(*ends, pa.scalar(" ", text.type)), text)


def _words_only(text: str) -> str:
    return " ".join(text.casefold().translate(_PUNCTUATION).split())


class _Punctuation(dict[int, int | None]):
    """A table for `str.translate` that drops apostrophes, and makes a space of all else that is no part of a word."""

    def __missing__(self, code: int) -> int | None:
        self[code] = code if re.match(r"\w", chr(code)) else None if chr(code) in "'\u2019" else ord(" ")
        return self[code]


_PUNCTUATION = _Punctuation()
