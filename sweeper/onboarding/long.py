"""Inferring the layout of a long table: which columns identify the model and the row, and what repeated lines mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

import numpy as np

from sweeper.config.template import Unsure
from sweeper.errors import listed, quoted
from sweeper.onboarding import names
from sweeper.onboarding.lines import EMPTY, LineTable, combine_codes, count_combinations
from sweeper.table.notation import to_numpy
from sweeper.table.repeats import is_repetition_counter
from trainers.arrays import Array

MIN_ROWS = 10
# The most values of a column that is offered in `data.where`, or as a model column that is not named like one.
MAX_FILTER_VALUES = 8
MAX_UNNAMED_MODELS = 20
MIN_WORDS_IN_TEXT = 3


@dataclass
class LongLayout:
    """Which row and model each line of a long table is about.

    Attributes:
        lines: The table.
        model_column: The column that names the models, or None if the files do.
        model_names: The models, in order of first appearance.
        model_indices: For each line, an index into `model_names`, or `EMPTY`.
        row_columns: The columns that identify a row together.
        line_mask: The lines that are read: those of a model, and those of a file that describes the rows.
        where: The value of `data.where`, if some lines are not to be read.
        repeats: The value of `data.long.repeats`, if some row has several lines of one model.
        notes: What to tell the user about the layout.
        doubt: The condition under which the layout is right, if the table leaves that open.
    """

    lines: LineTable
    model_column: str | None
    model_names: list[str]
    model_indices: Array
    row_columns: list[str]
    line_mask: Array
    where: Unsure | None = None
    repeats: str | Unsure | None = None
    notes: list[str] = field(default_factory=list)
    doubt: str | None = None

    def compute_row_indices(self) -> Array:
        """Return each line's row, numbered from 0. It is arbitrary for a line outside `line_mask`."""
        row_indices = np.zeros(len(self.line_mask), np.int64)
        codes = [self.lines.encode_column(name)[self.line_mask] for name in self.row_columns]
        row_indices[self.line_mask] = combine_codes(*codes)
        return row_indices

    def has_shared_rows(self) -> bool:
        """Return whether many rows have several lines. In a production log, nearly every row has one."""
        row_indices = self.compute_row_indices()[self.model_indices != EMPTY]
        return count_combinations(row_indices) < 0.8 * len(row_indices)

    def get_data_keys(self) -> dict[str, object]:
        """Return `data.long`, and `data.where` if it is needed."""
        row = self.row_columns if len(self.row_columns) > 1 else self.row_columns[0]
        long = {"row": row, "model": self.model_column, "repeats": self.repeats}
        keys = {"long": {key: value for key, value in long.items() if value}, "where": self.where}
        return {key: value for key, value in keys.items() if value}


def find_named_model_column(lines: LineTable) -> str | None:
    """Return the column that is named like a long table's model column and has several values, if there is one."""
    for name in names.rank_model_columns(lines.column_names):
        if lines.count_values(name) < 2:
            continue
        codes = lines.encode_column(name)
        is_filled = codes != EMPTY
        # A failed call may lack the model's name. With one model in each file, the file's name is then more reliable.
        has_gaps = (lines.mask_lines_with(name) & ~is_filled).any()
        file_indices = lines.file_indices[is_filled]
        if not has_gaps or count_combinations(file_indices, codes[is_filled]) > count_combinations(file_indices):
            return name
    return None


def find_unnamed_model_column(lines: LineTable) -> str | None:
    """Return a column of a few words that occur once with each value of an id, as the models of a long table do."""
    row_names = [name for name in lines.column_names if _may_identify_rows(lines, name)]
    for name in lines.column_names:
        if not 2 <= lines.count_values(name) <= MAX_UNNAMED_MODELS or names.is_outcome_name(name):
            continue
        column = lines.read_column(name)
        if is_repetition_counter(column) or not column.parse_numbers()[1].all():
            continue
        codes = lines.encode_column(name)
        for row_name in row_names:
            is_shared = lines.count_values(row_name) <= len(codes) / 1.5
            if is_shared and count_combinations(lines.encode_column(row_name), codes) == len(codes):
                return name
    return None


def infer_long_layout(lines: LineTable, model_column: str | None) -> LongLayout | None:
    """Return the layout of `lines`, or None if no column identifies the rows.

    Args:
        lines: A long table.
        model_column: The column that names each line's model, or None if each file is named after its model.
    """
    if model_column:
        spellings, spelling_indices = lines.read_column(model_column).distinct()
        line_mask = ~lines.mask_lines_with(model_column)
    else:
        spellings = name_files([file.name for file in lines.files])
        spelling_indices = lines.file_indices
        line_mask = np.ones(len(spelling_indices), bool)
    first_spellings: dict[str, str] = {}
    for spelling in filter(None, spellings):
        first_spellings.setdefault(spelling.lower(), spelling)
    index_by_name = {name: index for index, name in enumerate(first_spellings)}
    model_indices = np.array([index_by_name.get(spelling.lower(), EMPTY) for spelling in spellings])[spelling_indices]
    line_mask |= model_indices != EMPTY
    row_column = _find_row_column(lines, [name for name in lines.column_names if name != model_column], model_indices)
    if row_column is None:
        return None
    layout = LongLayout(lines, model_column, list(first_spellings.values()), model_indices, [row_column], line_mask)
    _explain_repeats(layout)
    _compare_inputs(layout)
    if model_column is None and not layout.has_shared_rows():
        layout.doubt = "if each file is the log of one model, although few rows are in two files"
    return layout


def _compare_inputs(layout: LongLayout) -> None:
    """Correct or doubt `layout` if the lines of its rows have different inputs, as when each file numbers its own."""
    lines = layout.lines
    row_indices = layout.compute_row_indices()
    texts = [name for name in lines.column_names if _is_input_text(lines, name)]
    if not texts or any(lines.is_constant_within(name, row_indices, layout.line_mask) for name in texts):
        return
    mismatch = f"{quoted(texts[0])} differs between the lines of one {listed(layout.row_columns)}"
    if text := _find_row_column(lines, texts, layout.model_indices):
        by_text = replace(layout, row_columns=[text])
        if by_text.has_shared_rows() and count_combinations(by_text.compute_row_indices()) <= row_indices.max() + 1:
            layout.row_columns = [text]
            layout.notes.append(f"{mismatch}, so the text identifies the row.")
            return
    layout.doubt = f"if the models were asked the same, although {mismatch}"


def name_files(relative_paths: Sequence[str]) -> list[str]:
    """Return a model's name for each of `relative_paths`: its stem or, where stems recur, its directory."""
    paths = [PurePosixPath(path.removesuffix(".gz")) for path in relative_paths]
    directories = [path.parent.parts for path in paths]
    # Stems that differ only in a date name the same file of different runs.
    stem_patterns = {re.sub(r"\d[\d_.:T-]{5,}", "", path.stem) for path in paths}
    if len(set(directories)) < 2 or len(stem_patterns) == len(paths):
        return [path.stem for path in paths]
    model_names = []
    common_parts = set.intersection(*map(set, filter(None, directories)))
    for path, parts in zip(paths, directories, strict=True):
        own_indices = [index for index, part in enumerate(parts) if part not in common_parts]
        model_names.append("/".join(parts[own_indices[0] : own_indices[-1] + 1]) if own_indices else path.stem)
    return model_names


def _is_input_text(lines: LineTable, name: str) -> bool:
    """Return whether `name` holds texts of several words that no model wrote."""
    column = lines.read_column(name)
    if not column.is_text or names.is_outcome_name(name) or lines.count_values(name) < MIN_ROWS:
        return False
    texts = column.values.drop_null()[:100].to_pylist()
    return bool(np.mean([len(text.split()) for text in texts]) >= MIN_WORDS_IN_TEXT)


def _may_identify_rows(lines: LineTable, name: str) -> bool:
    if lines.count_values(name) < MIN_ROWS:
        return False
    return names.is_row_key_name(name) or _is_input_text(lines, name)


def _find_row_column(lines: LineTable, column_names: Sequence[str], model_indices: Array) -> str | None:
    """Return the one of `column_names` that is shared among models, has the fewest repeats and has the best name."""
    has_model = model_indices != EMPTY
    models = model_indices[has_model]
    ranks = {}
    for name in column_names:
        if lines.count_values(name) < MIN_ROWS:
            continue
        codes = lines.encode_column(name)[has_model]
        if (codes == EMPTY).any():
            continue
        first_of_pair = np.unique(combine_codes(codes, models), return_index=True)[1]
        unique_fraction = len(first_of_pair) / len(codes)
        shared_fraction = float((np.bincount(codes[first_of_pair])[codes] > 1).mean())
        is_named = _may_identify_rows(lines, name)
        is_exact_key = unique_fraction == 1 and shared_fraction > 0.9 and not names.is_outcome_name(name)
        is_id = names.only_identifies(name)
        if (is_named or is_exact_key) and (unique_fraction > 0.3 or not names.is_owner_name(name)):
            is_shared = shared_fraction >= 0.5 and (unique_fraction > 0.9 or not names.is_owner_name(name))
            ranks[name] = (is_shared, round(unique_fraction, 1), is_id and shared_fraction > 0, is_id, is_named)
    return max(ranks, key=ranks.__getitem__, default=None)


def _explain_repeats(layout: LongLayout) -> None:
    """Extend `layout` for the lines that share a row and a model, by what tells those lines apart."""
    lines = layout.lines
    has_model = layout.model_indices != EMPTY
    row_indices = layout.compute_row_indices()
    pairs = combine_codes(row_indices[has_model], layout.model_indices[has_model])
    pair_sizes = np.bincount(pairs)
    if pair_sizes.max() == 1:
        return
    others = [name for name in lines.column_names if name not in (layout.model_column, *layout.row_columns)]
    # The columns that tell apart nearly all the repeated lines, although they have few values.
    separators = [
        name
        for name in others
        if 2 <= lines.count_values(name) <= len(pairs) / MIN_ROWS
        and not names.is_outcome_name(name)
        and (lines.encode_column(name)[has_model] != EMPTY).all()
        and count_combinations(pairs, lines.encode_column(name)[has_model])
        >= len(pair_sizes) + 0.9 * (len(pairs) - len(pair_sizes))
    ]
    counters = {name for name in separators if is_repetition_counter(lines.read_column(name))}
    counters = {name for name in counters if not names.is_retry_name(name)}
    separators.sort(key=lambda name: (name not in counters, lines.count_values(name)))
    lead = f"{(pair_sizes > 1).sum():,} pairs of a row and a model have several lines"
    for separator in separators:
        if described := _find_row_descriptions(layout, separator, others):
            layout.notes.append(
                f"{quoted(layout.row_columns[0])} starts again for each {quoted(separator)}, with other "
                f"values of {listed(described, 3)}, so the two columns identify a row together."
            )
            layout.row_columns.insert(0, separator)
            _explain_repeats(layout)
            return
    if counters:
        layout.repeats = "mean"
        layout.notes.append(f"{lead}, one for each {quoted(separators[0])}. They are averaged.")
    elif separators and (pair_sizes > 1).mean() > 0.5 and not names.is_retry_name(separators[0]):
        separator = separators[0]
        values = [value for value in lines.read_column(separator).distinct()[0] if value]
        options = [{separator: value} for value in values[:MAX_FILTER_VALUES]]
        reason = f"keep one value, or add {quoted(separator)} to long.row if its values are different rows"
        layout.where = Unsure(options[0], reason, tuple(options[1:]))
        layout.notes.append(f"{lead}, one for each {quoted(separator)}: {listed(values)}. Choose one in data.where.")
    else:
        layout.repeats = Unsure("last", "last if a later line replaces an earlier one", ("mean", "first"))
        layout.notes.append(f"{lead}. Say in data.long.repeats which count.")


def _find_row_descriptions(layout: LongLayout, separator: str, column_names: Sequence[str]) -> list[str]:
    """Return the input columns that differ within a row of `layout`, but not once `separator` divides the rows.

    A column that only one value of `separator` fills, as in a log of several types of event, is not among them.
    """
    lines = layout.lines
    has_model = layout.model_indices != EMPTY
    row_indices = layout.compute_row_indices()
    separator_codes = combine_codes(lines.encode_column(separator))
    divided_indices = combine_codes(row_indices, separator_codes)

    def is_filled_under_several_values(name: str) -> bool:
        if lines.is_scalar(name):
            is_filled = lines.encode_column(name) != EMPTY
        else:
            is_filled = to_numpy(lines.read_column(name).values.is_valid())
        return count_combinations(separator_codes[has_model & is_filled]) > 1

    return [
        name
        for name in column_names
        if not names.is_outcome_name(name)
        and not lines.is_constant_within(name, row_indices, has_model)
        and not lines.is_constant_within(name, separator_codes, has_model)
        and lines.is_constant_within(name, divided_indices, has_model)
        and is_filled_under_several_values(name)
    ]
