"""The lines of one file or of a directory of files, before it is known which row and model each is about."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.onboarding.sample import list_named_columns
from sweeper.table import nested
from sweeper.table.cells import Column, is_image, is_list
from sweeper.table.messages import SPEAKER_KEYS
from sweeper.table.notation import to_numpy
from sweeper.table.source import Source, joined
from trainers.arrays import Array

# The items of a list of records are offered as columns if no list is longer than this.
MAX_LIST_ITEMS = 8
# Lists and images are compared on the lines of this many rows only. The dry run then compares them on all.
NESTED_SAMPLE_ROWS = 200
EMPTY = -1


class LineTable:
    """The concatenated lines of `files`. A column is read when it is first needed."""

    def __init__(self, name: str, files: Sequence[Source]) -> None:
        self.name = name
        self.files = files
        self.file_indices = np.repeat(np.arange(len(files), dtype=np.int32), [file.rows for file in files])
        self._columns: dict[str, Column] = {}
        self._codes: dict[str, Array] = {}

    @cached_property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys(name for file in self.files for name in list_named_columns(file)))

    @cached_property
    def item_names(self) -> list[str]:
        """The fields within short lists of records, such as choices.0.text."""
        found = (item for file in self.files for name in list_named_columns(file) for item in _list_items(file, name))
        return list(dict.fromkeys(found))

    def read_column(self, name: str) -> Column:
        """Return the cell of `name` on every line. It is empty in a file without that column."""
        if name not in self._columns:
            parts = [file.read([name])[name].values if file.has(name) else pa.nulls(file.rows) for file in self.files]
            if len({part.type for part in parts} - {pa.null()}) > 1 and any(_is_text(part) for part in parts):
                parts = [part if _is_text(part) else part.cast(pa.large_string()) for part in parts]
            values = joined([pa.table({name: part}) for part in parts], self.name)[name].combine_chunks()
            self._columns[name] = Column(self.name, name, values, np.arange(len(values)))
        return self._columns[name]

    def is_scalar(self, name: str) -> bool:
        value_type = self.read_column(name).values.type
        return not pa.types.is_nested(value_type) and not is_image(value_type)

    def encode_column(self, name: str) -> Array:
        """Return an integer for each line, equal where the scalar column `name` is, and `EMPTY` for an empty cell."""
        if name not in self._codes:
            column = self.read_column(name)
            values = column.values
            if column.is_text or pa.types.is_null(values.type):
                values = pc.if_else(pc.equal(column.text(), ""), None, column.text())
            self._codes[name] = to_numpy(values.dictionary_encode().indices.fill_null(EMPTY))
        return self._codes[name]

    def count_values(self, name: str) -> int:
        """Return the number of distinct values in `name`, which is 0 for a column of lists or images."""
        return int(self.encode_column(name).max()) + 1 if self.is_scalar(name) else 0

    def mask_lines_with(self, name: str) -> Array:
        """Return which lines are in a file that has the column `name`."""
        return np.array([file.has(name) for file in self.files])[self.file_indices]

    def is_constant_within(self, name: str, keys: Array, line_mask: Array) -> bool:
        """Return whether the lines in `line_mask` that share one of `keys` also share their value of `name`."""
        indices = np.flatnonzero(line_mask & self.mask_lines_with(name))
        if self.is_scalar(name):
            codes = self.encode_column(name)[indices]
        else:
            indices = indices[np.isin(keys[indices], np.unique(keys[indices])[:NESTED_SAMPLE_ROWS])]
            codes = np.array([hash(repr(cell)) for cell in self.read_column(name).values.take(indices).to_pylist()])
        code_by_key = np.zeros(keys.max() + 1, codes.dtype)
        code_by_key[keys[indices]] = codes
        return bool((code_by_key[keys[indices]] == codes).all())

    def take_first_lines(self, name: str, keys: Array, line_mask: Array) -> Column:
        """Return, for each of `keys` from 0 up, the cell of `name` on its first line in `line_mask`."""
        indices = np.flatnonzero(line_mask & self.mask_lines_with(name))
        present_keys, first = np.unique(keys[indices], return_index=True)
        first_lines = np.full(keys.max() + 1, EMPTY)
        first_lines[present_keys] = indices[first]
        column = self.read_column(name)
        values = column.values.take(pa.array(first_lines, mask=first_lines == EMPTY))
        return replace(column, values=values, rows=first_lines.clip(0))


def combine_codes(*codes: Array) -> Array:
    """Return an integer from 0 up for each line, equal where all of `codes` are, in order of first appearance."""
    combined = np.zeros(len(codes[0]), np.int64)
    for column_codes in codes:
        pairs = combined * (int(column_codes.max(initial=0)) + 2) + column_codes + 1
        combined = to_numpy(pa.array(pairs).dictionary_encode().indices).astype(np.int64)
    return combined


def count_combinations(*codes: Array) -> int:
    return int(combine_codes(*codes).max(initial=-1)) + 1


def _is_text(values: pa.Array) -> bool:
    return bool(pa.types.is_large_string(values.type))


def _list_items(file: Source, name: str) -> Iterator[str]:
    column = file.read([name], np.arange(min(file.rows, NESTED_SAMPLE_ROWS)))[name]
    value_type = column.values.type
    if not is_list(value_type) or not pa.types.is_struct(value_type.value_type):
        return
    if not set(SPEAKER_KEYS).isdisjoint(value_type.value_type.names):
        return  # A chat is read as one text.
    length = pc.max(pc.list_value_length(column.values)).as_py() or 0
    fields = [field for field in nested.walk(value_type.value_type) if not pa.types.is_nested(field.kind)]
    for index in range(length if length <= MAX_LIST_ITEMS else 0):
        yield from (f"{name}.{index}.{field.name}" for field in fields)
