"""Rejecting a row that holds the means or the sums of the other rows, as a spreadsheet's last row often does."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.config.space import SpaceFile
from sweeper.errors import BadInput, listed, quoted
from sweeper.table.cells import Column, is_image
from sweeper.table.source import Source
from trainers.arrays import Array

SUMMARY_LABEL = re.compile(r"\W*(\w+ )?(average|avg|mean|total|sum|overall|accuracy)s?( \w+)?\W*", re.IGNORECASE)
MIN_ROW_COUNT = 20
TRAILING_ROW_COUNT = 5
MAX_INSPECTED_COLUMNS = 50
MAX_DECIMALS = 9
# In standard deviations. Fewer than one real grade in 1,000 is this close to the mean by chance.
EXACT_TOLERANCE = 1e-3
HALF_CREDIT = 0.5


def validate_no_summary_row(spec: SpaceFile, source: Source, is_selected: Array, ids: pa.Array | None = None) -> None:
    """Raise `BadInput` if the grades or losses of a row summarize those of the other rows.

    A real grade can equal the mean by chance, so a second sign is required: a fraction among integers, a label such
    as "Average", a cell that no other row leaves empty, features that are means too, or an exact match in two columns.

    Args:
        spec: The sweep's configuration, with the column names of `source`.
        source: The wide table, before `data.where` is applied.
        is_selected: The mask of the rows that `data.where` selects. The other rows are not checked.
        ids: The id of each row, if `source` was pivoted from a long table.
    """
    if source.reader_version == 1 or source.rows < MIN_ROW_COUNT:
        return
    names = list(dict.fromkeys(name for model in spec.models for name in (model.correct, model.loss) if name))
    columns = [column.parse_grades()[0] for column in source.read(list(filter(source.has, names))).values()]
    for row_index in _find_candidate_rows(columns):
        if is_selected[row_index] and _is_summary_row(spec, source, columns, row_index, ids):
            row = f"row {row_index + 1}" if ids is None else f"the row with the id {quoted(ids[row_index].as_py())}"
            values = [f"{column[row_index]:g}" for column in columns if np.isfinite(column[row_index])]
            raise BadInput(
                f"{source.name}, {row}: seems to be a summary row, whose results {listed(values, 5)} are the means or "
                "sums of the other rows. Delete it, or exclude it with data.where."
            )


def _find_candidate_rows(columns: Sequence[Array]) -> list[int]:
    """Return the first row, the trailing rows, and any row that has the only fraction in one of `columns`."""
    row_indices: set[int] = set()
    for column in columns:
        row_indices.update([0], range(len(column) - TRAILING_ROW_COUNT, len(column)))
        if len(fraction_indices := np.flatnonzero(_is_fraction(column))) == 1:
            row_indices.add(int(fraction_indices[0]))
    return sorted(row_indices)


def _is_summary_row(
    spec: SpaceFile, source: Source, columns: Sequence[Array], row_index: int, ids: pa.Array | None
) -> bool:
    """Return whether the row at `row_index` summarizes `columns`, by the rule of `validate_no_summary_row`."""
    if not any(_is_fraction(column[row_index]) or column[row_index] > 1 for column in columns):
        return False
    is_other = np.arange(source.rows) != row_index
    if row_index >= source.rows - TRAILING_ROW_COUNT:
        is_other[row_index:] = False  # Further statistics may follow the mean.
    pairs = [(float(column[row_index]), column[is_other & np.isfinite(column)]) for column in columns]
    pairs = [(value, others) for value, others in pairs if np.isfinite(value) and len(others)]
    lone_fractions = [value for value, others in pairs if _is_fraction(value) and not _is_fraction(others).any()]
    if not pairs or not all(_matches_statistic(value, others) for value, others in pairs):
        # The means are out of date if rows were edited after they were pasted.
        return bool(lone_fractions) and _has_summary_label(source, row_index, ids)
    exact_count = sum(
        _compute_deviation(value, others) < EXACT_TOLERANCE * others.std() and value not in others
        for value, others in pairs
    )
    return bool(
        any(value != HALF_CREDIT for value in lone_fractions)
        or exact_count >= 2
        or _has_summary_label(source, row_index, ids)
        or any(_is_only_empty_cell(column, row_index, is_other) for column in _read_scalar_columns(source))
        or _has_mean_features(source, spec.data.features, row_index, is_other)
    )


def _is_fraction(values: Array | float) -> Array:
    return np.asarray(np.isfinite(values) & (values != np.round(values)))


def _compute_deviation(value: float, others: Array) -> float:
    """Return the distance from `value` to the mean or the sum of `others`, whichever is closer."""
    return float(min(abs(value - others.mean()), abs(value - others.sum())))


def _matches_statistic(value: float, others: Array) -> bool:
    """Return whether `value` is the mean or the sum of `others`, rounded to the decimals that `value` has."""
    decimals = next((count for count in range(1, MAX_DECIMALS) if round(value, count) == value), MAX_DECIMALS)
    return _compute_deviation(value, others) <= 0.5 * 10.0**-decimals + 1e-6 * abs(value)


def _read_scalar_columns(source: Source) -> Iterator[Column]:
    """Yield the first columns of `source`, except for lists, images and columns with ambiguous names."""
    for name in source.leaves[:MAX_INSPECTED_COLUMNS]:
        with suppress(BadInput):
            dtype = source.read([name], np.arange(1))[name].values.type
            if not pa.types.is_nested(dtype) and not is_image(dtype):
                yield source.read([name])[name]


def _has_summary_label(source: Source, row_index: int, ids: pa.Array | None) -> bool:
    """Return whether the row's id, or a cell whose value no other row has, is a word such as "Average"."""
    if ids is not None and SUMMARY_LABEL.fullmatch(str(ids[row_index].as_py())):
        return True
    return any(
        SUMMARY_LABEL.fullmatch(texts[row_index].as_py()) and pc.equal(texts, texts[row_index]).true_count == 1
        for texts in (column.text() for column in _read_scalar_columns(source))
    )


def _is_only_empty_cell(column: Column, row_index: int, is_other: Array) -> bool:
    is_empty = pc.equal(column.text(), "").to_numpy(zero_copy_only=False)
    return bool(is_empty[row_index] and not is_empty[is_other].any())


def _has_mean_features(source: Source, features: Sequence[str], row_index: int, is_other: Array) -> bool:
    """Return whether each of `features` holds its mean or sum at `row_index`, and no other row has that value."""
    columns = [column for column in _read_scalar_columns(source) if column.name in features]
    for numbers, _ in (column.parse_numbers() for column in columns):
        value = float(numbers[row_index])
        others = numbers[is_other & np.isfinite(numbers)]
        if not len(others) or not _matches_statistic(value, others) or value in others:
            return False
    return bool(columns)
