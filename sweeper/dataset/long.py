"""A space file's long table, as the wide table and the space file that would give the same."""

from collections.abc import Collection
from functools import partial

import numpy as np

from sweeper.config.sections import Long
from sweeper.config.space import SpaceFile
from sweeper.errors import BadInput, hint, listed, quoted
from sweeper.table.long import Pivoted, RowColumn, pivot_table, wide_name
from sweeper.table.long_files import open_long_files
from sweeper.table.long_index import ABSENT, LongTableIndex, format_count
from sweeper.table.repeats import describe_repeats, find_repeat_groups, validate_true_repeats
from sweeper.table.source import Source
from trainers.arrays import Array

MAX_LISTED_MODELS = 100
ROW_COLUMN_REMEDY = (
    "It describes a row, so it must be the same on all of them. If they are different rows, add a column that tells "
    "them apart to data.long.row, or select lines with data.where."
)


def read_long(
    spec: SpaceFile, long: Long, location: str | Source, file: str, reader_version: int
) -> tuple[SpaceFile, Pivoted]:
    """Return `spec` with the column names of the wide table, and that table. The arguments are as in `read_table`."""
    data = spec.data
    if len({name.strip().lower() for name in spec.names}) < len(spec.names):
        raise BadInput(f"{file}: in a long table, the models' names must differ by more than their letter case.")
    result_columns = [column for model in spec.models for column in model.columns().values()]
    files = open_long_files(
        location, long.row_columns, long.model, result_columns, spec.names, f"{file}, data.long", reader_version
    )
    used_columns: list[str | None] = [
        *long.row_columns,
        long.model,
        *result_columns,
        *data.where,
        *data.features,
        *data.by,
    ]
    used_columns += [data.label, data.split, data.group, data.time, data.propensity]
    for source in files.sources:
        source.validate_spellings(filter(None, used_columns))
    index = LongTableIndex(files, long.row_columns, long.model, spec.names, data.where, f"{file}, data")
    for name in data.types:
        index.require_column(name, f"{file}, data.types")

    model_columns = {
        model.name: [*model.columns().values(), *filter(None, [data.propensity])]
        for model in spec.models
        if len(index.get_model_lines(model.name))
    }
    split_column = data.split or index.files[0].split_column
    described = list(filter(None, [data.label, split_column, data.group, data.time, *data.features, *data.by]))
    all_lines = np.ones(len(index.row_indices), bool)
    used_lines = all_lines if reader_version == 1 else index.model_indices != ABSENT
    row_columns = dict.fromkeys(described, RowColumn(ROW_COLUMN_REMEDY, used_lines))
    for model in spec.models:
        if model.name not in model_columns:
            remedy = f"No line is about {quoted(model.name)}, so that model cannot use it."
            remedy += f" {hint(model.name, index.other_models or model_columns)}"
            row_columns |= dict.fromkeys(model.columns().values(), RowColumn(remedy, all_lines))
            graded_column = model.correct or model.loss or model.prediction or model.scores
            if reader_version > 1 and any(graded_column in columns for columns in model_columns.values()):
                raise BadInput(f"{index.name}, column {quoted(graded_column)}: holds each line's own result. {remedy}")

    # A file without results, such as one of labels, describes rows and is no model.
    ignored_models = dict(index.other_models)
    for (source, span), default_model in zip(index.iterate_files(), index.default_models, strict=True):
        has_results = any(source.has(column) for columns in model_columns.values() for column in columns)
        if not has_results and any(map(source.has, row_columns)) and not (long.model and source.has(long.model)):
            used_lines[span] = True
            ignored_models.pop(default_model, None)
    warnings = [*index.warnings, *_describe_ignored_models(ignored_models)]
    warnings += _check_repeats(spec, long, index, [*result_columns, *row_columns])
    pivoted = pivot_table(index, row_columns, model_columns, long.repeats or "mean")
    _validate_id_spellings(index)
    warnings += _check_absent_lines(spec, index, model_columns, file)
    models = [
        model.renamed(partial(wide_name, model.name)) if model.name in model_columns else model for model in spec.models
    ]
    wide_spec = spec.model_copy(update={"predictor": models[0], "experts": models[1:]})
    return wide_spec, pivoted._replace(warnings=warnings)


def _describe_ignored_models(line_counts: dict[str, int]) -> list[str]:
    if not line_counts:
        return []
    return [
        f"Ignored {format_count(sum(line_counts.values()), 'line')} of {format_count(len(line_counts), 'model')} that "
        f"the space file does not list: {listed(line_counts, MAX_LISTED_MODELS)}."
    ]


def _check_repeats(spec: SpaceFile, long: Long, index: LongTableIndex, named_columns: Collection[str]) -> list[str]:
    """Return a warning about the repeated lines.

    Without `long.repeats`, raise `BadInput` if a column other than `named_columns` shows that they are not repeats.
    """
    groups = find_repeat_groups(index)
    if groups is None:
        return []
    if long.repeats in ("first", "last"):
        action = f"Only the {long.repeats} line of each is used."
    elif spec.space.reads_answers:
        action = "Only the first line of each is used, since a chain or a combiner must go by one answer."
    else:
        action = "They are averaged."
    if long.repeats is None:
        excluded_columns = [*long.row_columns, *named_columns, *filter(None, [long.model, spec.data.propensity])]
        if index.files[0].reader_version > 1 and (
            varying_names := validate_true_repeats(index, groups, excluded_columns)
        ):
            action += f" They also differ in {listed(varying_names, 5)}."
        action += " If a later line replaces an earlier one, as after a retry, set data.long.repeats: last."
    return [f"{describe_repeats(index, groups)} {action}"]


def _validate_id_spellings(index: LongTableIndex) -> None:
    """Raise `BadInput` if the models spell the ids of `index` differently, so that one row would count as several."""
    has_absent_lines = any(
        (index.select_lines(index.get_model_lines(name)) == ABSENT).any() for name in index.model_names
    )
    if index.files[0].reader_version > 1 and has_absent_lines and (rows := index.find_respelled_rows()):
        raise BadInput(
            f"{index.name}: some models have a line where {index.describe_row(rows[0])}, and others where "
            f"{index.describe_row(rows[1])}. Spell a row's id alike on all its lines, with the same letter case and "
            "leading zeros. If they are different rows, give them more distinct ids."
        )


def _check_absent_lines(spec: SpaceFile, index: LongTableIndex, model_names: Collection[str], file: str) -> list[str]:
    """Return a warning about each of `model_names` that lacks lines. Without `data.missing`, raise `BadInput`."""
    counts = {}
    for name in model_names:
        absent_rows = np.flatnonzero(index.select_lines(index.get_model_lines(name)) == ABSENT)
        if len(absent_rows) and spec.data.missing is None:
            row = index.describe_row(int(absent_rows[0]))
            raise BadInput(
                f"{index.name}: {quoted(name)} has no line where {row}. In {file}, "
                "set data.missing to unasked if it was not asked, to wrong if it gave no answer, or to drop."
            )
        counts[name] = len(absent_rows)
    if spec.data.missing not in ("wrong", "drop") or not any(counts.values()):
        return []
    phrases = [
        f"{quoted(name)} has no line for {format_count(count, 'row')}" for name, count in counts.items() if count
    ]
    action = "count as its errors" if spec.data.missing == "wrong" else "are left out for all models"
    return [f"{', '.join(phrases)}. Those rows {action}."]


def read_propensity(spec: SpaceFile, source: Source, asked: Array) -> Array | None:
    """[rows, models]: the chance that each was asked, where it was. It is 1 for a model that has no lines."""
    if spec.data.propensity is None:
        return None
    chances = np.ones(asked.shape, np.float32)
    for model, name in enumerate(wide_name(own, spec.data.propensity) for own in spec.names):
        if source.has(name):
            column = source.read([name])[name]
            given = column.numbers(empty_ok=True)
            column.refuse(asked[:, model] & ~((given > 0) & (given <= 1)), "is not a chance above 0 and up to 1.")
            chances[:, model] = np.where(asked[:, model], given, 1)
    return chances
