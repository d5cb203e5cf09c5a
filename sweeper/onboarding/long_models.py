"""The models of a long table, and the roles of the columns that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import pyarrow as pa

from sweeper import limits
from sweeper.config.template import Unsure
from sweeper.errors import BadInput, listed, quoted
from sweeper.features.numeric import Number
from sweeper.features.textual import Category
from sweeper.onboarding import grades, names
from sweeper.onboarding.labels import Labels
from sweeper.onboarding.lines import EMPTY, combine_codes
from sweeper.onboarding.long import LongLayout, name_files
from sweeper.onboarding.models import Candidate, find_models, get_graded_roles, select_columns, validate_claims
from sweeper.onboarding.names import Claim
from sweeper.onboarding.sample import SAMPLE_ROWS, Sample, infer_kinds, read_sample
from sweeper.sampling import evenly
from sweeper.table.source import Columns, Source
from trainers.arrays import Array

# A model with fewer answers, on under half of the rows, may have none among the training rows.
MIN_ANSWERS = 10
MAX_UNNAMED_GRADES = 4


@dataclass(frozen=True)
class LongModels:
    """What was found in a long table.

    Attributes:
        models: Those that have lines, and then those whose columns describe the row.
        rows: A sample of a table with the columns that are the same on all the lines of a row.
        label: The label column, if there is one.
        line_columns: A sample of the models' own columns, by line.
        line_labels: The labels of those lines.
        has_missing_lines: Whether some model has no line for some row.
        notes: What to tell the user.
    """

    models: list[Candidate]
    rows: Sample
    label: str | None
    line_columns: Columns
    line_labels: Labels | None
    has_missing_lines: bool
    notes: list[str]


def find_long_models(layout: LongLayout) -> LongModels:
    """Find the models of the long table with `layout`. Raise `BadInput` if it does not show how two of them did."""
    lines = layout.lines
    row_indices = layout.compute_row_indices()
    has_model = layout.model_indices != EMPTY
    reserved = (layout.model_column, names.first_named(lines.column_names, names.PROPENSITIES))
    column_names = [name for name in lines.column_names if name not in reserved]
    constant = [name for name in column_names if lines.is_constant_within(name, row_indices, layout.line_mask)]
    varying = [name for name in column_names if name not in constant]
    varying += [name for name in lines.item_names if not lines.is_constant_within(name, row_indices, has_model)]
    row_cells = {name: lines.take_first_lines(name, row_indices, layout.line_mask) for name in constant}
    row_table = Source(lines.name, pa.table({name: column.values for name, column in row_cells.items()}))
    rows = read_sample(row_table, constant)
    label = rows.find_label()

    # Where most rows have a single line, nothing can vary within a row, and only names tell a model's columns.
    has_shared_rows = layout.has_shared_rows()
    claims = [
        claim
        for name in (*varying, *constant)
        if name != label and name not in layout.row_columns and (claim := names.parse_line_column(name))
        if name in varying or not has_shared_rows or _may_be_shared(layout, claim)
        if claim.role == "correct" or not names.is_grader_name(name)
    ]
    own_names = dict.fromkeys([*varying, *(claim.column for claim in claims)])
    has_own_columns = np.logical_or.reduce([lines.mask_lines_with(name) for name in own_names], initial=False)
    line_indices = evenly(np.flatnonzero(has_model & (has_own_columns | (not own_names))), SAMPLE_ROWS)
    columns = {name: lines.read_column(name).take(line_indices) for name in own_names}
    class_names = next((file.class_names(label) for file in lines.files if label and file.has(label)), None)
    labels = Labels(row_cells[label].take(row_indices[line_indices]), class_names) if label else None
    shared = _assign_roles(layout, claims, columns, varying, labels)

    notes: list[str] = []
    row_labels = Labels(rows.columns[label], class_names) if label else None
    row_models = _find_row_models(rows, label, row_labels) if "loss" not in shared.keys else []
    row_models = [model for model in row_models if model.name.lower() not in map(str.lower, layout.model_names)]
    model_names, answer_counts = _select_models(layout, shared, row_indices, len(row_models), notes)
    models = [_copy_for_model(layout, shared, name) for name in model_names] + row_models
    if len(models) < 2:
        raise BadInput(f"{lines.name}: only {listed(model_names)} has results, and a sweep needs two models.")
    used = {name for role in shared.keys for name in shared.get_columns(role)}
    if unused := [name for name in varying if name not in used and name in column_names]:
        notes.append(f"Left out, since they differ between the lines of a row: {listed(unused)}.")
    token_counts = [name for name in column_names if "tokens" in name.lower() and lines.count_values(name) > 1]
    if token_counts and "price" not in shared.keys:
        notes.append(f"To pay by the token, write a price as {{COLUMN: RATE, ...}}, from {listed(token_counts, 4)}.")
    return LongModels(models, rows, label, columns, labels, bool(min(answer_counts) < row_table.rows), notes)


def _copy_for_model(layout: LongLayout, shared: Candidate, name: str) -> Candidate:
    """Return `shared` as the model `name`, less the optional columns that are empty on all of that model's lines."""
    is_own_line = layout.model_indices == layout.model_names.index(name)
    optional_roles = ("confidence", "price", *(["prediction"] if "correct" in shared.keys else []))
    keys = {
        role: column
        for role, column in shared.keys.items()
        if role not in optional_roles
        or isinstance(column, Unsure)
        or (layout.lines.encode_column(column)[is_own_line] != EMPTY).any()
    }
    return replace(shared, name=name, keys=keys)


def _may_be_shared(layout: LongLayout, claim: Claim) -> bool:
    """Return whether a column on which all the models of each row agree may still be their own."""
    if claim.role == "price":
        return layout.lines.count_values(claim.column) == 1
    return not claim.is_qualified and claim.word not in ("answer", "label")


def _assign_roles(
    layout: LongLayout, claims: Sequence[Claim], columns: Columns, varying: Sequence[str], labels: Labels | None
) -> Candidate:
    """Return the keys that every model with lines gets. Where no name says how a model did, the values may."""
    kinds = infer_kinds(columns)
    readable = [claim for claim in claims if claim.column in kinds]
    # A score is a confidence if a column before it says who was right.
    readable.sort(key=lambda claim: claim.word == "score")
    valid, misfits = validate_claims(readable, columns, kinds, labels)
    has_grades = any(
        claim.role == "correct" and not grades.is_call_status(claim, columns[claim.column]) for claim in valid
    )
    if has_grades:  # Raw output adds nothing to a grade, and is empty wherever a call failed.
        valid = [claim for claim in valid if claim.role != "prediction" or _is_extracted_answer(claim)]
    model = Candidate("", valid, is_sure=True)
    claimed = {claim.column for claim in valid}
    unclaimed = [name for name in varying if name not in claimed and kinds.get(name) in (Number, Category)]
    if labels and not has_grades and not model.roles & {"prediction", "scores", "loss"}:
        answers = [name for name in varying if name in kinds and layout.lines.is_scalar(name) and name not in claimed]
        model.claims += [Claim(name, "", "prediction", "") for name in answers if labels.predicted_by(columns[name])]
    if not model.roles & {*get_graded_roles(labels), "loss"}:
        unnamed = [name for name in unclaimed if _may_be_unnamed_grade(name, columns)]
        model.claims += [Claim(name, "", "correct", "") for name in unnamed[:MAX_UNNAMED_GRADES]]
    by_loss = not model.roles & get_graded_roles(labels)
    if by_loss and "loss" not in model.roles:
        _reject_ungraded(layout, model, misfits, varying, has_labels=labels is not None)
    select_columns(model, columns, labels, by_loss)
    grade = model.keys.get("correct")
    if isinstance(grade, str) and grade not in varying and set(model.get_columns("prediction")) & set(varying):
        doubt = "is the same for models that answer differently. If it holds the true labels, set it as data.label"
        model.keys["correct"] = Unsure(grade, f"{quoted(grade)} {doubt}")
    return model


def _is_extracted_answer(claim: Claim) -> bool:
    return not claim.is_qualified and claim.word not in ("output", "response")


def _may_be_unnamed_grade(name: str, columns: Columns) -> bool:
    values, is_unknown = columns[name].parse_grades()
    is_in_range = not is_unknown.any() and len(np.unique(values[np.isfinite(values)])) > 1
    return is_in_range and not names.is_telemetry_name(name) and not names.is_row_key_name(name)


def _reject_ungraded(
    layout: LongLayout, model: Candidate, misfits: dict[str, str], varying: Sequence[str], has_labels: bool
) -> NoReturn:
    """Raise `BadInput` with the reason why the table does not show which answers were right."""
    lines = layout.lines
    lead = f"{lines.name}: is a long table of the models {listed(layout.model_names, 5)}"
    answers = [claim.column for claim in model.claims if claim.role == "prediction"]
    for name in answers if not has_labels else ():
        for file in lines.files:
            is_label_file = names.first_named(name_files([file.name]), names.LABELS) is not None
            if file.has(name) and (is_label_file or (layout.model_column and not file.has(layout.model_column))):
                raise BadInput(
                    f"{lead}, but both their answers and the column of {file.name} are called {quoted(name)}. "
                    f'If {file.name} holds the true labels, rename its column to "gold".'
                )
    causes = [f"{quoted(name)} {misfit}" for name, misfit in list(misfits.items())[:3]]
    causes += [f"{quoted(name)} holds answers, and no column holds the true label" for name in answers[:1]]
    if lists := [name for name in varying if not lines.is_scalar(name)]:
        causes.append(f"if the results lie inside the lists of {listed(lists, 3)}, name an item as {lists[0]}.0")
    causes = causes or [f"its columns are {listed(lines.column_names)}"]
    raise BadInput(
        f"{lead}, but no column of grades was recognised: {'; '.join(causes)}. Add a column correct, or a column gold "
        "with the true labels, or write the space file yourself."
    )


def _find_row_models(rows: Sample, label: str | None, labels: Labels | None) -> list[Candidate]:
    """Return the models without lines of their own, such as a classifier whose net_correct is on every line."""
    kinds = {name: kind for name, kind in rows.kinds.items() if name != label}
    return [
        model
        for model in find_models(rows.columns, kinds, labels).sure
        if model.is_named_plainly and "loss" not in model.keys
        if names.sounds_like_model(model.name) or model.words & {"correct", "prediction", "pred", "logits"}
    ]


def _select_models(
    layout: LongLayout, shared: Candidate, row_indices: Array, other_model_count: int, notes: list[str]
) -> tuple[list[str], list[int]]:
    """Return the names of the models to list and their row counts, and append to `notes` why others are left out."""
    result = next(name for role in ("correct", "loss", "prediction", "scores") for name in shared.get_columns(role))
    has_result = (layout.model_indices != EMPTY) & layout.lines.mask_lines_with(result)
    models = layout.model_indices[has_result]
    first_of_pair = np.unique(combine_codes(row_indices[has_result], models), return_index=True)[1]
    row_counts = np.bincount(models[first_of_pair], minlength=len(layout.model_names)).tolist()
    counts = dict(zip(layout.model_names, row_counts, strict=True))
    if without := [name for name, count in counts.items() if not count]:
        notes.append(f"Not taken for models, since their files have no column {quoted(result)}: {listed(without)}.")
    ranked = sorted((name for name in counts if counts[name]), key=lambda name: -counts[name])
    max_count = limits.EXPERTS + 1 - other_model_count
    if len(ranked) > max_count:
        notes.append(
            f"The table has {len(ranked):,} models, more than a sweep takes: the limit is {limits.EXPERTS} experts and "
            f"a predictor. Left out those with the fewest answers: {listed(ranked[max_count:])}."
        )
    kept = ranked[:max_count]
    rare = [name for name in kept if counts[name] < min(MIN_ANSWERS, (row_indices.max() + 1) / 2)]
    if rare and len(kept) - len(rare) >= 2:
        notes.append(f"Left out for having too few answers, under {MIN_ANSWERS} each: {listed(rare)}.")
        kept = [name for name in kept if name not in rare]
    return [name for name in counts if name in kept], [counts[name] for name in kept]
