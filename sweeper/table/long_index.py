"""The row and the model of each line of a long table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeper import limits
from sweeper.errors import BadInput, hint, listed, quoted
from sweeper.table.filtering import Scalar, describe_selection, filter_rows, match_where
from sweeper.table.long_files import LongFiles
from sweeper.table.notation import to_numpy
from sweeper.table.source import Source, joined
from trainers.arrays import Array

# The code of an empty cell, and the index of an absent line.
ABSENT = -1
# If a smaller fraction of the ids differ from another only in spelling, that is taken for chance.
MIN_RESPELLED_FRACTION = 0.01


class LongTableIndex:
    """The selected lines of a long table. Rows are numbered in the order in which they first appear.

    Args:
        files: The table's files.
        row_columns: The columns that identify a row together.
        model_column: The column that names each line's model. A file without it is named after its model.
        model_names: The configured models.
        where: As `data.where`.
        error_location: The location of the `data` section, for error messages.

    Attributes:
        row_indices: Each line's row.
        model_indices: Each line's index into `model_names`, or `ABSENT` for a line of another model.
        other_models: The number of lines of each model that is not configured.
        warnings: The lines and files that were ignored, other than those of `other_models`.
    """

    def __init__(
        self,
        files: LongFiles,
        row_columns: Sequence[str],
        model_column: str | None,
        model_names: Sequence[str],
        where: Mapping[str, Sequence[Scalar]],
        error_location: str,
    ) -> None:
        self.name = files.name
        self.files = files.sources
        self.row_columns = row_columns
        self.model_names = model_names
        self.error_location = f"{error_location}.long"
        line_count = sum(file.rows for file in self.files)
        limits.require(
            line_count, limits.ROWS, "lines", f"{self.error_location}: {self.name}", "Use a sample of the rows."
        )

        masks, where_warnings = match_where(self.files, where, f"{error_location}.where")
        self.warnings = [*(warning for file in self.files for warning in file.warnings), *where_warnings]
        matches_where = np.concatenate(masks)
        spellings, spelling_codes = self._encode_models(model_column, files.default_models)
        mask = matches_where & (spelling_codes != ABSENT)
        if not mask.any():
            raise BadInput(f"{self.name}, column {quoted(model_column)}: no line names its model.")
        if unnamed_count := int((matches_where & ~mask).sum()):
            self.warnings.append(
                f"Ignored {format_count(unnamed_count, 'line')} with no model in {quoted(model_column)}."
            )
        if files.ignored_paths:
            self.warnings.append(
                f"Ignored {format_count(len(files.ignored_paths), 'file')} with no records that have "
                f"{listed(row_columns)}: {listed(files.ignored_paths)}."
            )
        index_by_name = {_fold_model(name): index for index, name in enumerate(model_names)}
        spelling_indices = [index_by_name.get(_fold_model(spelling), ABSENT) for spelling in spellings]
        model_indices = np.array([*spelling_indices, ABSENT], np.int32)[spelling_codes]

        keys = [self._encode_row_column(column, mask & (model_indices != ABSENT)) for column in row_columns]
        has_row = np.logical_and.reduce([codes != ABSENT for _, codes in keys])
        row_codes = _combine_codes([codes for _, codes in keys])
        for column in where:
            # A condition on a column that only some files have excludes a row from the other files too.
            has_column = self.mask_lines_with(column)
            if not has_column.all():
                is_excluded = np.bincount(row_codes, has_column) > 0
                is_excluded &= np.bincount(row_codes, has_column & matches_where) == 0
                matches_where &= ~is_excluded[row_codes]
        mask &= matches_where
        self.warnings += describe_selection(matches_where)

        self.other_models = _count_by_model(spellings, spelling_codes[mask & (model_indices == ABSENT)])
        mask &= has_row
        if not mask.any():
            raise BadInput(f"{self.name}: no selected line has a value in {listed(row_columns)}.")
        self.model_indices = model_indices[mask]
        self.row_indices = _combine_codes([row_codes[mask]])
        self.row_count = int(self.row_indices.max()) + 1
        first_lines = self.select_lines(np.arange(len(self.row_indices)))
        self._ids = [values.take(codes[mask][first_lines]) for values, codes in keys]
        selected = [filter_rows(file, mask[span]) for file, span in self.iterate_files()]
        self.default_models = [model for model, file in zip(files.default_models, selected, strict=True) if file.rows]
        self.files = [file for file in selected if file.rows]

    @property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys(leaf for file in self.files for leaf in file.leaves))

    def iterate_files(self) -> Iterator[tuple[Source, slice]]:
        """Yield each file with the range of its lines."""
        start = 0
        for file in self.files:
            yield file, slice(start, start + file.rows)
            start += file.rows

    def mask_lines_with(self, column: str) -> Array:
        """Return which lines are in a file that has `column`."""
        return np.repeat([file.has(column) for file in self.files], [file.rows for file in self.files])

    def require_column(self, column: str, error_location: str = "") -> None:
        """Raise `BadInput` at `error_location`, which is `data.long` by default, if no file has `column`."""
        error_location = error_location or self.error_location
        if not any(file.has(column) for file in self.files):
            if len(self.files) == 1 or "." in column:
                self.files[0].find(column, error_location)
            remedy = hint(column, self.column_names)
            raise BadInput(f"{error_location}: no column {quoted(column)} in {self.name}. {remedy}")

    def read_column(self, column: str) -> pa.ChunkedArray:
        """Return the cell of `column` on every line. It is null in a file without that column."""
        self.require_column(column)
        parts = [file.read([column])[column].values if file.has(column) else pa.nulls(file.rows) for file in self.files]
        return joined([pa.table({column: part}) for part in parts], self.name)[column]

    def get_model_lines(self, model: str) -> Array:
        """Return the indices of the lines of the configured `model`."""
        return np.flatnonzero(self.model_indices == self.model_names.index(model)).astype(np.int32)

    def select_lines(self, line_indices: Array, last: bool = False) -> Array:
        """Return for each row the first of `line_indices` that belongs to it, or the `last`, or else `ABSENT`."""
        initial = ABSENT if last else len(self.row_indices)
        selected = np.full(self.row_count, initial, np.int32)
        (np.maximum if last else np.minimum).at(selected, self.row_indices[line_indices], line_indices.astype(np.int32))
        return np.where(selected == initial, ABSENT, selected)

    def describe_row(self, row_index: int) -> str:
        """Return a phrase such as `"task" is "sums" and "id" is "7"`."""
        pairs = zip(self.row_columns, self._ids, strict=True)
        return " and ".join(f"{quoted(column)} is {quoted(ids[row_index])}" for column, ids in pairs)

    def find_respelled_rows(self) -> tuple[int, int] | None:
        """Return two rows that seem to be one, since models write the ids with other letter case or leading zeros.

        The result is None if such ids are rare, or if one model has both spellings, which shows that they differ.
        """
        folded_ids = (pc.replace_substring_regex(pc.utf8_lower(ids), r"^0+(\d+)$", r"\1") for ids in self._ids)
        folded_rows = _combine_codes([to_numpy(ids.dictionary_encode().indices) for ids in folded_ids])
        spelling_counts = np.bincount(folded_rows)
        if (spelling_counts > 1).mean() < MIN_RESPELLED_FRACTION:
            return None
        for model in self.model_names:
            has_line = self.select_lines(self.get_model_lines(model)) != ABSENT
            if (np.bincount(folded_rows[has_line]) > 1).any():
                return None
        first_row, second_row, *_ = np.flatnonzero(folded_rows == spelling_counts.argmax()).tolist()
        return first_row, second_row

    def get_row_ids(self) -> pa.Array:
        """Return each row's id, as a struct if it has several columns. Integers keep their type, for joins."""
        first = self.files[0]
        typed_ids = []
        for column, ids in zip(self.row_columns, self._ids, strict=True):
            dtype = first.read([column], np.arange(1))[column].values.type
            is_integer = pa.types.is_integer(dtype) or not first.is_typed
            is_integer = is_integer and pc.all(pc.match_substring_regex(ids, r"^(0|-?[1-9]\d{0,17})$")).as_py()
            typed_ids.append(ids.cast(pa.int64()) if is_integer else ids)
        return typed_ids[0] if len(typed_ids) == 1 else pa.StructArray.from_arrays(typed_ids, self.row_columns)

    def _encode_models(self, column: str | None, default_models: Sequence[str]) -> tuple[list[str], Array]:
        """Return the distinct spellings of the models, and each line's index among them."""
        parts = [
            (pa.array([default], pa.large_string()), np.zeros(file.rows, np.int32))
            if column is None or (len(self.files) > 1 and not file.has(column))
            else _encode_cells(file, column, f"{self.error_location}.model")
            for file, default in zip(self.files, default_models, strict=True)
        ]
        spellings, codes = _merge_dictionaries(parts)
        return spellings.to_pylist(), codes

    def _encode_row_column(self, column: str, is_required: Array) -> tuple[pa.Array, Array]:
        """Return the distinct values of `column`, and each line's index. It may be empty unless `is_required`."""
        parts = []
        for file, span in self.iterate_files():
            values, codes = _encode_cells(file, column, f"{self.error_location}.row")
            if (is_invalid := to_numpy(pc.equal(values, ""))[codes] & is_required[span]).any():
                file.read([column])[column].refuse(is_invalid, "does not say which row the line is about.")
            if len(self.files) > 1 or file.reader_version > 1:  # One program writes 7.0 where another writes 7.
                values = pc.replace_substring_regex(values, r"^(-?\d+)\.0$", r"\1")
            parts.append((values, codes))
        return _merge_dictionaries(parts)


def format_count(count: int, noun: str) -> str:
    """Return a phrase such as "1 line" or "1,200 lines"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _fold_model(name: str) -> str:
    return name.strip().lower()


def _count_by_model(spellings: Sequence[str], spelling_codes: Array) -> dict[str, int]:
    """Return the number of `spelling_codes` of each model, under its first spelling, in descending order."""
    names: dict[str, str] = {}
    counts: dict[str, int] = {}
    for spelling, count in zip(spellings, np.bincount(spelling_codes).tolist(), strict=False):
        if count:
            name = names.setdefault(_fold_model(spelling), spelling)
            counts[name] = counts.get(name, 0) + count
    return dict(sorted(counts.items(), key=lambda item: -item[1]))


def _encode_cells(file: Source, column: str, error_location: str) -> tuple[pa.Array, Array]:
    """Return the distinct cells of `column` as trimmed text, and each line's index among them."""
    file.find(column, error_location)
    cells = file.read([column])[column]
    encoded = (cells.text() if pa.types.is_nested(cells.values.type) else cells.values).dictionary_encode("encode")
    return replace(cells, values=encoded.dictionary).text(), to_numpy(encoded.indices)


def _merge_dictionaries(parts: Sequence[tuple[pa.Array, Array]]) -> tuple[pa.Array, Array]:
    """Concatenate `parts`, each a dictionary and codes, under one dictionary. The empty string gets `ABSENT`."""
    values = pa.concat_arrays([dictionary for dictionary, _ in parts])
    merged = pc.if_else(pc.equal(values, ""), None, values).dictionary_encode()
    merged_codes = to_numpy(merged.indices.fill_null(ABSENT))
    starts = np.cumsum([0, *(len(dictionary) for dictionary, _ in parts)])
    return merged.dictionary, np.concatenate(
        [merged_codes[start:][codes] for start, (_, codes) in zip(starts, parts, strict=False)]
    )


def _combine_codes(columns: Sequence[Array]) -> Array:
    """Number the distinct combinations of the codes in `columns`, in the order in which they first appear."""
    combined = np.zeros(len(columns[0]), np.int32)
    for codes in columns:
        pairs = combined.astype(np.int64) * (int(codes.max()) + 2) + codes + 1
        combined = to_numpy(pa.array(pairs).dictionary_encode().indices)
    return combined
