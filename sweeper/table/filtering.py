"""Selecting the lines of a table by `data.where`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from sweeper.errors import BadInput, hint, quoted
from sweeper.table import nested
from sweeper.table.labels import folded_label
from sweeper.table.notation import FLAGS, or_nothing
from sweeper.table.source import Source
from trainers.arrays import Array

type Scalar = str | bool | int | float | None

MAX_SUGGESTED_VALUES = 200


class FilteredSource(Source):
    """A view of the rows of `source` at which `mask` is true. Error messages use the row numbers of `source`."""

    def __init__(self, source: Source, mask: Array) -> None:
        super().__init__(source.name, pa.table([pa.nulls(0)] * len(source.names), source.names), int(mask.sum()))
        self._source = source
        self._mask = mask
        self._row_indices = np.flatnonzero(mask)
        self.copy_attributes(source)

    def class_names(self, column: str) -> list[str] | None:
        return self._source.class_names(column)

    def get_file_rows(self, rows: Array) -> Array:
        return self._source.get_file_rows(self._row_indices[rows])

    def table(self) -> pa.Table:
        return self._source.table().filter(self._mask)

    @cached_property
    def _fields(self) -> list[nested.Field]:
        return self._source._fields

    def _holds_json(self, keys: nested.Keys) -> bool:
        return self._source._holds_json(keys)

    def _parts(self, names: list[str]) -> Iterator[pa.Table]:
        start = 0
        for part in self._source._parts(names):
            mask = self._mask[start : start + part.num_rows]
            if mask.any() or (start == 0 and self.rows == 0):
                yield part.filter(mask)
            start += part.num_rows


def filter_rows(source: Source, mask: Array) -> Source:
    """Return the rows of `source` at which `mask` is true."""
    return source if mask.all() else FilteredSource(source, mask)


def match_where(
    sources: Sequence[Source], where: Mapping[str, Sequence[Scalar]], error_location: str
) -> tuple[list[Array], list[str]]:
    """Find the lines that satisfy every condition of `where`.

    Args:
        sources: The files of one table. A condition does not apply to a file that lacks its column.
        where: The accepted values, by column.
        error_location: The location of `data.where`, for error messages.

    Returns:
        A mask of the matching lines of each file, and a warning for each value that no line has.
    """
    masks = [np.ones(source.rows, bool) for source in sources]
    warnings = []
    for name, values in where.items():
        if not any(source.has(name) for source in sources):
            sources[0].find(name, error_location)
        matched_values: set[Scalar] = set()
        examples: dict[str, None] = {}
        for source, mask in zip(sources, masks, strict=True):
            for span, columns in source.batches([name]) if source.has(name) else ():
                texts, indices = columns[name].distinct()
                matches = [_match_value(texts, value, columns[name].is_text) for value in values]
                mask[span] &= np.logical_or.reduce(matches)[indices]
                matched_values.update(value for value, match in zip(values, matches, strict=True) if match.any())
                if len(examples) < MAX_SUGGESTED_VALUES:
                    examples |= dict.fromkeys(texts[:MAX_SUGGESTED_VALUES])
        for value in values:
            if value not in matched_values:
                message = f"no line has {quoted(value)} in the column {quoted(name)}. {hint(value, examples)}"
                if not matched_values:
                    raise BadInput(f"{error_location}: {message}")
                warnings.append(f"data.where: {message}")
    if where and not any(
        mask.any() for source, mask in zip(sources, masks, strict=True) if any(map(source.has, where))
    ):
        raise BadInput(f"{error_location}: no line satisfies all conditions together. Remove one, or add values.")
    return masks, warnings


def describe_selection(mask: Array) -> list[str]:
    """Return a warning that counts the lines which `data.where` excludes, if `mask` is false on any."""
    return [] if mask.all() else [f"data.where excludes {(~mask).sum():,} of {len(mask):,} lines."]


def _match_value(texts: Sequence[str], value: Scalar, is_text_column: bool) -> Array:
    """Return which of `texts` equal `value`, in any letter case. The string "1.10" does not equal the string "1.1"."""
    if value is None:
        return np.array([not or_nothing(text) for text in texts], bool)
    if isinstance(value, str) and is_text_column:
        return np.array([text.casefold() == value.strip().casefold() for text in texts], bool)
    expected = _canonicalize(str(value).strip())
    return np.array([_canonicalize(text) == expected for text in texts], bool)


def _canonicalize(text: str) -> str:
    word = folded_label(text)
    return FLAGS.get(word, word)
