"""A long table, which has a line for each row and model, as a table with one line per row.

The columns that describe a row keep their names. A model's own become MODEL_COLUMN, as in a wide table.
"""

import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.errors import BadInput, quoted
from sweeper.table.cells import Column
from sweeper.table.labels import folded_label, strip_period
from sweeper.table.long_index import ABSENT, LongTableIndex
from sweeper.table.nested import Keys
from sweeper.table.notation import or_nothing, to_numpy
from sweeper.table.source import Source, joined
from trainers.arrays import Array

# Curly quotes and dashes, as the ASCII characters that a word processor replaced.
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def wide_name(model: str, column: str) -> str:
    return f"{model}_{column}"


class PivotedColumn(NamedTuple):
    """Cells that were taken from a long table. `name` and `line_indices` locate them, for error messages."""

    cells: pa.ChunkedArray
    name: str
    line_indices: Array


class PivotedSource(Source):
    """A table of `row_count` rows whose `columns` were taken from the lines of `index`."""

    def __init__(self, index: LongTableIndex, columns: Mapping[str, PivotedColumn], row_count: int) -> None:
        super().__init__(index.name, pa.table({name: column.cells for name, column in columns.items()}), row_count)
        self._files = index.files
        self._columns = columns
        self.copy_attributes(index.files[0])

    def class_names(self, column: str) -> list[str] | None:
        return self._files[0].class_names(column) if self._files[0].has(column) else None

    def _column(self, keys: Keys, cells: pa.ChunkedArray, rows: Array) -> Column:
        origin = self._columns[keys[0]]
        line_indices = origin.line_indices[rows]
        if len(self._files) == 1:
            line_indices = self._files[0].get_file_rows(line_indices)
        return replace(super()._column(keys, cells, line_indices), name=origin.name)


class RowColumn(NamedTuple):
    """A column that must be constant within each row.

    Attributes:
        remedy: What the error message advises if it is not.
        line_mask: The lines to read it from. The other lines serve only rows that have none of these.
    """

    remedy: str
    line_mask: Array


class Repeats(NamedTuple):
    """All the lines of a model that has several for some row."""

    lines: Source
    rows: Array  # Each line's.


class Pivoted(NamedTuple):
    # For each row and model, it holds one line.
    source: Source
    # By model, the lines to average.
    repeats: dict[str, Repeats]
    # What the table calls each row.
    ids: pa.Array
    warnings: Sequence[str] = ()


def pivot_table(
    index: LongTableIndex,
    row_columns: Mapping[str, RowColumn],
    model_columns: Mapping[str, Collection[str]],
    repeats: str,
) -> Pivoted:
    """Return the wide form of a long table.

    Args:
        index: The table's lines.
        row_columns: The columns that describe a row.
        model_columns: Each model's own columns.
        repeats: "mean", "first" or "last".
    """
    wide = _read_row_columns(index, row_columns)
    cells = {name: index.read_column(name) for name in {name for names in model_columns.values() for name in names}}
    first_lines = index.select_lines(np.arange(len(index.row_indices)))

    def take_lines(model: str, line_indices: Array, reported_lines: Array) -> dict[str, PivotedColumn]:
        indices = pa.array(line_indices, mask=line_indices == ABSENT)
        return {
            wide_name(model, name): PivotedColumn(cells[name].take(indices), f"{name} of {model}", reported_lines)
            for name in model_columns[model]
        }

    averaged = {}
    for model in model_columns:
        line_indices = index.get_model_lines(model)
        selected = index.select_lines(line_indices, last=repeats == "last")
        columns = take_lines(model, selected, np.where(selected == ABSENT, first_lines, selected))
        if clash := set(columns) & set(wide):
            raise BadInput(f"{index.name}: {quoted(min(clash))} is needed as the name of a model's column. Rename it.")
        wide |= columns
        if repeats == "mean" and len(line_indices) > (selected != ABSENT).sum():
            source = PivotedSource(index, take_lines(model, line_indices, line_indices), len(line_indices))
            averaged[model] = Repeats(source, index.row_indices[line_indices])
    return Pivoted(PivotedSource(index, wide, index.row_count), averaged, index.get_row_ids())


def _read_row_columns(index: LongTableIndex, row_columns: Mapping[str, RowColumn]) -> dict[str, PivotedColumn]:
    """Return each row's cell in each of `row_columns`. The lines are streamed twice, to save memory."""
    names_by_lines: dict[tuple[int, ...], list[str]] = {}
    for name, column in row_columns.items():
        index.require_column(name)
        key = (id(column.line_mask), *(file.has(name) for file in index.files))
        names_by_lines.setdefault(key, []).append(name)
    columns: dict[str, PivotedColumn] = {}
    for names in names_by_lines.values():
        mask = index.mask_lines_with(names[0])
        is_preferred = row_columns[names[0]].line_mask
        has_preferred_line = np.bincount(index.row_indices, mask & is_preferred) > 0
        mask &= is_preferred | ~has_preferred_line[index.row_indices]
        first_lines = index.select_lines(np.flatnonzero(mask))
        is_first = np.zeros(len(mask), bool)
        is_first[first_lines[first_lines != ABSENT]] = True
        table = joined([batch for _, batch in _iterate_lines(index, names, is_first)], index.name)
        positions = np.cumsum(is_first, dtype=np.int32) - 1
        table = table.take(pa.array(positions[first_lines], mask=first_lines == ABSENT))
        # Version 1 compared only a sample of the lines, so a run of that version may hold differences.
        if index.files[0].reader_version > 1:
            _validate_constant(index, table, mask & ~is_first, row_columns)
        columns |= {name: PivotedColumn(table[name], name, first_lines.clip(0)) for name in names}
    return {name: columns[name] for name in row_columns}


def _iterate_lines(index: LongTableIndex, names: Sequence[str], mask: Array) -> Iterator[tuple[Array, pa.Table]]:
    """Yield batches of the lines at which `mask` is true, as their indices and their cells in `names`."""
    for file, file_span in index.iterate_files():
        for span, columns in file.batches(names) if file.has(names[0]) else ():
            batch_mask = mask[file_span][span]
            batch = pa.table({name: column.values for name, column in columns.items()})
            yield file_span.start + span.start + np.flatnonzero(batch_mask), batch.filter(batch_mask)


def _validate_constant(
    index: LongTableIndex, expected: pa.Table, mask: Array, row_columns: Mapping[str, RowColumn]
) -> None:
    """Raise `BadInput` if a line at which `mask` is true differs from its row in `expected`."""
    for line_indices, batch in _iterate_lines(index, expected.column_names, mask):
        row_indices = index.row_indices[line_indices]
        actual = joined([expected.slice(0, 0), batch], index.name)
        for name in expected.column_names:
            expected_cells = expected[name].take(row_indices)
            if (position := _find_difference(actual[name], expected_cells)) is not None:
                values = [cells[position].as_py() for cells in (expected_cells, actual[name])]
                shown = " and ".join("an empty cell" if value in (None, "") else quoted(value) for value in values)
                raise BadInput(
                    f"{index.name}, column {quoted(name)}: differs between the lines whose "
                    f"{index.describe_row(row_indices[position])}, which have {shown}. {row_columns[name].remedy}"
                )


def _find_difference(actual: pa.ChunkedArray, expected: pa.ChunkedArray) -> int | None:
    """Return the first index at which two columns differ by more than how a value is spelled."""
    if actual.equals(expected):
        return None
    candidates = np.arange(len(actual))
    if not pa.types.is_nested(actual.type):
        is_different = pc.not_equal(actual, expected).fill_null(True)
        both_null = pc.and_(actual.is_null(nan_is_null=True), expected.is_null(nan_is_null=True))
        candidates = np.flatnonzero(to_numpy(pc.and_not(is_different, both_null).combine_chunks()))
    triples = zip(candidates, actual.take(candidates).to_pylist(), expected.take(candidates).to_pylist(), strict=True)
    return next((int(position) for position, one, other in triples if _normalize(one) != _normalize(other)), None)


def _normalize(value: object) -> str:
    return "" if value is None else _normalize_text(value) if isinstance(value, str) else repr(value)


@lru_cache(maxsize=1024)
def _normalize_text(text: str) -> str:
    """Return `text` without what varies between writers: letter case, spacing, typography and number notation."""
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).strip()
    return or_nothing(folded_label(strip_period(text)))
