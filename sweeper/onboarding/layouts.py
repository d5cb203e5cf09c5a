"""Deciding whether a table is wide or long, and saying why if it is neither."""

from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import NoReturn

from sweeper import limits
from sweeper.config.template import Unsure
from sweeper.errors import BadInput, listed, quoted
from sweeper.features.numeric import Number
from sweeper.features.textual import Category
from sweeper.onboarding import long, names
from sweeper.onboarding.labels import Labels
from sweeper.onboarding.lines import LineTable
from sweeper.onboarding.long_models import find_long_models
from sweeper.onboarding.models import Candidate, ModelSearch, find_models
from sweeper.onboarding.sample import Sample, list_named_columns, read_sample
from sweeper.table.formats.json_records import SingleObjectError
from sweeper.table.location import shown
from sweeper.table.source import PARQUET, Columns, CsvSource, Source, files_in, open_table


@dataclass
class Layout:
    """Where a table has its models and the columns that describe its rows.

    Attributes:
        rows: A sample of the table, with one line for each row.
        models: The models to list, in the table's order.
        label: The label column, if there is one.
        cells: For each model's name, a sample of its columns and the labels of the same cells.
        data: The keys under `data` that follow from the layout.
        notes: What to tell the user about the layout.
        closing_notes: What to tell the user about the columns that no model got.
        composite_key: The columns of `data.long.row`, if it has several. None of them is a group by itself.
        is_crowd: Whether the lines are the answers of people, such as workers.
    """

    rows: Sample
    models: list[Candidate]
    label: str | None
    cells: dict[str, tuple[Columns, Labels | None]]
    data: dict[str, object] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    closing_notes: list[str] = field(default_factory=list)
    composite_key: list[str] = field(default_factory=list)
    is_crowd: bool = False


def infer_layout(location: str) -> Layout:
    """Infer the layout of the table at `location`. Raise `BadInput`, with the cause, if it shows no two models."""
    paths = files_in(location)
    is_parquet = bool(paths) and all(path.partition("?")[0].lower().endswith(PARQUET) for path in paths)
    if paths and (not is_parquet or _has_file_for_each_model(paths)):
        return _infer_directory_layout(location, paths)
    source = open_table(location)
    _validate_records(source)
    lines = LineTable(source.name, [source])
    model_column = long.find_named_model_column(lines)
    found = long.infer_long_layout(lines, model_column) if model_column else None
    if found and _excludes_wide_layout(found):
        is_exact = found.where is None and found.repeats is None
        return _describe_long_table(found if is_exact else _infer_unnamed_layout(lines) or found)

    sample = read_sample(source, list_named_columns(source))
    label = sample.find_label()
    labels = Labels(sample.columns[label], source.class_names(label)) if label else None
    search = find_models(sample.columns, {name: kind for name, kind in sample.kinds.items() if name != label}, labels)
    if len(search.sure) < 2:
        if found := found or _infer_unnamed_layout(lines):
            return _describe_long_table(found)
        if model_column and _has_line_results(lines):
            _reject_without_row_column(lines, f"a line for each row and {quoted(model_column)}")
        _validate_wide_table(sample, search)
    models = search.sure if len(search.sure) >= 2 else search.candidates
    limits.require(len(models) - 1, limits.EXPERTS, "columns that may be experts", source.name, "Remove some.")
    layout = Layout(sample, models, label, {model.name: (sample.columns, labels) for model in models})
    if rejected := sorted(claim.column for model in search.candidates if model not in models for claim in model.claims):
        layout.closing_notes.append(f"Not taken for a model's grades, going by the name: {listed(rejected)}.")
    layout.closing_notes += [f"No model uses {quoted(name)}: it {reason}." for name, reason in search.misfits.items()]
    return layout


def _excludes_wide_layout(found: long.LongLayout) -> bool:
    """Return whether the table that fits `found` is long, even if names such as judge_correct suggest models."""
    lines = found.lines
    if _has_line_results(lines):
        return found.has_shared_rows() or _count_named_models(lines.column_names) < 2
    claims = [claim for claim in names.claims(lines.column_names) if claim.is_plain]
    if not found.has_shared_rows() or len({c.model for c in claims if names.sounds_like_model(c.model)}) >= 2:
        return False
    row_indices = found.compute_row_indices()
    return not all(lines.is_constant_within(claim.column, row_indices, found.line_mask) for claim in claims)


def _infer_unnamed_layout(lines: LineTable) -> long.LongLayout | None:
    """Return a layout to confirm, whose model column is suggested only by its values."""
    model_column = long.find_unnamed_model_column(lines)
    found = long.infer_long_layout(lines, model_column) if model_column else None
    return found and replace(found, doubt=f"if {quoted(model_column)} names the models")


def _has_file_for_each_model(paths: list[str]) -> bool:
    """Return whether the Parquet files at `paths` are the logs of one model each, and not parts of one table."""
    column_names = list_named_columns(open_table(paths[0]))
    is_partitioned = any("=" in part for part in PurePosixPath(paths[0].partition("?")[0]).parts[-3:-1])
    has_models = names.rank_model_columns(column_names) or _count_named_models(column_names) >= 2
    return len(paths) > 1 and not has_models and not is_partitioned and _may_be_line_results(paths)


def _may_be_line_results(paths: list[str]) -> bool:
    """Return whether the first files at `paths` have a column that is named like a result of an unnamed model."""
    column_names = [name for path in paths[:2] for name in list_named_columns(open_table(path))]
    claims = [names.parse_line_column(name) for name in column_names if not names.first_named([name], names.LABELS)]
    return any(claim and claim.role != "price" for claim in claims)


def _count_named_models(column_names: list[str]) -> int:
    return len({claim.model for claim in names.claims(column_names) if claim.is_plain})


def _has_line_results(lines: LineTable) -> bool:
    """Return whether a column says how a model did without naming the model, as correct and answer do."""
    label = names.first_named(lines.column_names, names.LABELS)
    return any(names.is_bare_result(name) and name != label for name in lines.column_names)


def _infer_directory_layout(location: str, paths: list[str]) -> Layout:
    name = PurePosixPath(shown(location)).name
    lines = LineTable(name, _open_files(location, paths))
    model_column = long.find_named_model_column(lines)
    if model_column is None and len(lines.files) == 1:
        raise BadInput(f"{name}: only {lines.files[0].name} has rows. Add a file for each model, or give it.")
    if model_column is None and _count_named_models(lines.column_names) >= 2 and not _has_line_results(lines):
        raise BadInput(
            f"{name}: its files name the models in their columns, so they seem to be parts of one table. "
            "Join them into one file, or save them as Parquet."
        )
    found = long.infer_long_layout(lines, model_column)
    if found is None:
        _reject_without_row_column(lines, "a line for each row and model")
    return _describe_long_table(found)


def _open_files(location: str, paths: list[str]) -> list[Source]:
    """Open the files at `paths` under their names within the directory `location`. Summaries are skipped."""
    root = location.partition("?")[0].rstrip("/") + "/"
    sources = []
    errors = []
    for path in paths:
        try:
            source = open_table(path)
            _validate_records(source)
        except SingleObjectError as error:
            errors.append(error)
            continue
        source.name = path.removeprefix(root).partition("?")[0]
        sources.append(source)
    if not sources:
        raise errors[0]
    return sources


def _describe_long_table(found: long.LongLayout) -> Layout:
    result = find_long_models(found)
    row_labels = Labels(result.rows.columns[result.label], None) if result.label else None
    cells = {
        model.name: (result.line_columns, result.line_labels)
        if model.name in found.model_names
        else (result.rows.columns, row_labels)
        for model in result.models
    }
    model_source = f"named in {quoted(found.model_column)}" if found.model_column else "named by its file"
    lead = (
        f"This {'may be' if found.doubt else 'is'} a long table of {result.rows.source.rows:,} rows: each line is "
        f"about the row in {listed(found.row_columns)} and the model {model_source}."
    )
    layout = Layout(result.rows, result.models, result.label, cells, found.get_data_keys(), [lead, *found.notes])
    layout.closing_notes = result.notes
    layout.composite_key = found.row_columns if len(found.row_columns) > 1 else []
    layout.is_crowd = names.is_person_name(found.model_column or "")
    if propensity := names.first_named(found.lines.column_names, names.PROPENSITIES):
        layout.data |= {"missing": "unasked", "propensity": propensity}
    elif result.has_missing_lines and layout.is_crowd:
        layout.data["missing"] = "unasked"
        layout.notes.append(f"A {quoted(found.model_column)} with no line for a row counts as not asked.")
    elif result.has_missing_lines:
        reason = "unasked if a model with no line was not asked, wrong if it gave no answer"
        layout.data["missing"] = Unsure("unasked", reason)
    if found.doubt:
        layout.data["long"] = Unsure(layout.data["long"], found.doubt)
        layout.notes.append(f"Confirm data.long and the models {found.doubt}.")
        for model in layout.models:
            model.is_sure = False
    return layout


def _validate_records(source: Source) -> None:
    """Raise `BadInput` if `source` has a single record, or is a CSV file without a header."""
    if source.rows == 1:
        raise SingleObjectError(f"{source.name}: holds one record, such as a summary. Give a file with one per row.")
    if isinstance(source, CsvSource):
        source.validate_header()


def _reject_without_row_column(lines: LineTable, description: str) -> NoReturn:
    raise BadInput(
        f"{lines.name}: seems to be a long table, with {description}. But none of {listed(lines.column_names)} is "
        f"filled on every line and tells {long.MIN_ROWS} or more rows apart. Add a column such as id."
    )


def _validate_wide_table(sample: Sample, search: ModelSearch) -> None:
    """Raise `BadInput` with the reason why there are no two models, unless there are two candidates to confirm."""
    name = sample.source.name
    label = sample.find_label()
    # Beside a column that names one model, pass@1 or score_match is that model's result too.
    has_model_column = bool(names.rank_model_columns(sample.kinds))
    results = [
        column
        for column, kind in sample.kinds.items()
        if kind in (Number, Category) and column != label
        if names.is_bare_result(column) or (has_model_column and names.parse_line_column(column))
    ]
    if len(search.sure) + len(search.misfits) >= 2 and search.misfits:
        causes = "; ".join(f"{quoted(column)} {reason}" for column, reason in list(search.misfits.items())[:3])
        raise BadInput(
            f"{name}: found {len(search.sure)} models, and a sweep needs two: {causes}. Rewrite those columns, "
            "or write the space file yourself: a model's loss column may be on any scale."
        )
    if results and not search.sure:
        raise BadInput(
            f"{name}: seems to be the log of one model, whose result is {quoted(results[0])}. Put each model's log in "
            "one folder, in a file named after the model, and give that folder."
        )
    if len(search.candidates) < 2:
        raise BadInput(
            f"{name}: found {len(search.sure)} models among {listed(sample.kinds)}, and a sweep needs two. Name each "
            "model's column MODEL_correct, or MODEL_prediction beside a column label."
        )
