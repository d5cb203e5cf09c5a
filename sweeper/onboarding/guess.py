"""Inferring a space file's `data` and models from a table.

Only what the names and the values both support is given as fact. All else is `Unsure`, and becomes a comment.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sweeper.config.template import Unsure
from sweeper.dataset.leaks import Secrets
from sweeper.dataset.table import SplitTable
from sweeper.errors import BadInput, listed, quoted
from sweeper.features.textual import Text
from sweeper.onboarding import grades, rows
from sweeper.onboarding.dry_run import Draft
from sweeper.onboarding.features import find_duplicates, find_exclusion_reason
from sweeper.onboarding.layouts import Layout, infer_layout
from sweeper.onboarding.models import Candidate
from sweeper.onboarding.sample import Sample, read_sample
from sweeper.table.labels import folded_label, is_fixed_set
from trainers.arrays import Array

MAX_SEPARATE_NOTES = 3
CHEAPEST_REASON = "it is the cheapest"
OUTPUT_KEYS = ("prediction", "scores", "confidence")
DATA_KEY_ORDER = ("long", "where", "label", "split", "group", "time")


def infer_draft(location: str, space_path: str) -> Draft:
    """Infer the space file at `space_path` for the table at `location`."""
    layout = infer_layout(location)
    draft = Draft(location, space_path, dict(layout.data), list(map(_build_entry, layout.models)), list(layout.notes))
    if layout.label and any(model.keys.keys().isdisjoint({"correct", "loss"}) for model in layout.models):
        draft.data["label"] = layout.label
    questions = _add_grade_words(draft, layout) + _add_label_questions(draft, layout)

    table = _read_outcomes(draft, layout)
    models, reason = _order_models(layout, table)
    draft.models = list(map(_build_entry, models))
    advice = "" if reason == CHEAPEST_REASON else " It should be cheapest."
    draft.notes.append(f"Guessed that {quoted(models[0].name)} is the predictor, since {reason}.{advice}")
    if table is not None and "missing" not in draft.data and not table.judged.answered.all():
        reason = "wrong if the model was asked and paid, unasked if not, drop to leave the row out"
        draft.data["missing"] = Unsure("wrong", reason)
    if isinstance(draft.data.get("missing"), Unsure):
        questions.append("Some answers are empty. Say what that means in data.missing: the sweep will not guess.")
    _add_row_keys(draft, layout, models, table)
    _allow_crowd_without_inputs(draft, layout, models[0])
    doubts = (value.why for model in models for value in model.keys.values() if isinstance(value, Unsure))
    draft.notes += [*layout.closing_notes, *(f"{doubt}." for doubt in dict.fromkeys(doubts)), *questions]
    draft.data = {key: draft.data[key] for key in (*DATA_KEY_ORDER, *draft.data) if key in draft.data}
    return draft


def _build_entry(model: Candidate) -> dict[str, object] | Unsure:
    entry: dict[str, object] = {"name": model.name, **model.keys}
    entry.setdefault("price", None)
    return entry if model.is_sure else Unsure(entry, "it may be no model")


def _read_outcomes(draft: Draft, layout: Layout) -> SplitTable | None:
    """Read the table as the sweep does, under the scenario in which the models do best. None if it cannot be read.

    Listing a long table's row columns in `data.by` puts them into the result's source, aligned with its outcomes.
    """
    row_columns = list(layout.rows.kinds) if "long" in draft.data else []
    probe = replace(draft, data={"missing": "wrong"} | draft.data | {"by": row_columns})
    tables = []
    for scenario in probe.list_scenarios():
        try:
            tables.append(probe.read_table(scenario))
        except BadInput:
            continue  # The final check meets the same error, and reports it.
    return max(tables, key=lambda table: table.judged.grades(slice(None)).mean(), default=None)


def _order_models(layout: Layout, table: SplitTable | None) -> tuple[list[Candidate], str]:
    """Return the models from the cheapest to the most expensive as far as the table tells, and why the first is."""
    if table is None:
        return layout.models, "it comes first"
    judged = table.judged
    indices = range(len(layout.models))
    if all(isinstance(model.keys.get("price"), str) for model in layout.models):
        prices = np.nansum(judged.price, 0) / np.isfinite(judged.price).sum(0).clip(1)
        if np.ptp(prices) > 1e-9 * prices.max():
            return [layout.models[index] for index in np.argsort(prices, kind="stable")], CHEAPEST_REASON
    accuracies = judged.grades(slice(None)).mean(0)
    asked_counts = judged.asked.sum(0)
    is_most_asked = asked_counts == asked_counts.max()

    def get_rank(index: int) -> tuple[bool, bool, float]:
        model = layout.models[index]
        columns, labels = layout.cells[model.name]
        strays = labels.strays(columns[name]) if labels and (name := _get_graded_prediction(model)) else None
        accuracy_in_label_set = accuracies[index] / max(1e-9, 1 - (strays.share if strays else 0))
        return not is_most_asked[index], "scores" not in model.keys, accuracy_in_label_set

    models = [layout.models[index] for index in sorted(indices, key=get_rank)]
    if is_most_asked.sum() == 1:
        return models, "it was asked most often"
    if "scores" in models[0].keys:
        return models, "it has scores"
    among = "" if is_most_asked.all() else " of those that were asked most often"
    return models, f"it is the least accurate{among}"


def _get_graded_prediction(model: Candidate) -> str | None:
    """Return the prediction column of `model`, if that is compared with the labels."""
    return next(iter(model.get_columns("prediction")), None) if "correct" not in model.keys else None


def _add_grade_words(draft: Draft, layout: Layout) -> list[str]:
    """Suggest `data.grades` for the words that the sweep does not know, and return a note on them."""
    words: dict[str, int | None] = {}
    for model in layout.models:
        for name in model.get_columns("correct"):
            words = (grades.suggest_grade_words(layout.cells[model.name][0][name]) or {}) | words
    if not words:
        return []
    draft.data["grades"] = Unsure(words, "each word's grade from 0 to 1, or null for no answer")
    return [f"The grades include {listed(words)}. Say in data.grades what each is worth."]


def _add_label_questions(draft: Draft, layout: Layout) -> list[str]:
    """Add the keys about labels that only the user can settle, and return the notes on them."""
    notes: list[str] = []
    labels = layout.cells[layout.models[0].name][1]
    if labels is None:
        return notes
    if labels.unclear:
        draft.data["classes"] = Unsure(labels.unclear, "keep both of two look-alike labels only if they differ")
        notes.append("Some labels differ only in how they are written. Say in data.classes which are classes.")
    if "label" in draft.data and "where" not in draft.data and (labelled := _list_present_labels(layout)):
        draft.data["where"] = Unsure({layout.label: labelled}, "leaves out the rows that have no label")
        notes.append(f"Some rows have no {quoted(layout.label)}. Fill it in, or leave them out with data.where.")
    score_checks = []
    for model in layout.models:
        columns, own_labels = layout.cells[model.name]
        if own_labels is None:
            continue
        name = _get_graded_prediction(model)
        if name and (strays := own_labels.strays(columns[name])) and strays.many:
            draft.data["stray_answers"] = Unsure("wrong", "counts answers that are no label as wrong")
            notes.append(f"{quoted(name)}: {strays}. Write them as the labels are written.")
        for name in model.get_columns("scores")[:1] if not labels.numbered and not labels.unclear else ():
            score_checks.append(own_labels.beats_chance(own_labels.matches_scores(columns[name])))
    if score_checks:
        classes = sorted(labels.names)
        is_sorted = all(score_checks)
        draft.data["classes"] = classes if is_sorted else Unsure(classes, "put them in the order of the scores")
        notes.append(f"The scores {'seem' if is_sorted else 'do not seem'} to be in the classes' alphabetical order.")
    return list(dict.fromkeys(notes))


def _list_present_labels(layout: Layout) -> list[str]:
    """Return the labels as written, if they are a fixed set and some rows have none."""
    spellings, indices = layout.rows.columns[str(layout.label)].distinct()
    return sorted(filter(None, spellings)) if "" in spellings and is_fixed_set(indices) else []


def _add_row_keys(draft: Draft, layout: Layout, models: list[Candidate], table: SplitTable | None) -> None:
    """Add the split, the group, the time and the features, with a note on each decision."""
    sample = layout.rows
    if table is not None and not draft.data.keys().isdisjoint({"long", "where"}):
        sample = read_sample(table.source, layout.rows.kinds)
    split = rows.find_split(sample.columns, sample.kinds)
    taken = {layout.label, split, *(name for model in models for key in model.keys for name in model.get_columns(key))}
    others = {name: kind for name, kind in sample.kinds.items() if name not in taken}
    ownerless = {name: kind for name, kind in others.items() if not _is_named_after_model(name, models)}
    group_kinds = {name: kind for name, kind in ownerless.items() if name not in layout.composite_key}
    group, group_ids = rows.find_group(sample.source, group_kinds, split)
    time = None if split else rows.find_time(sample.columns, ownerless)
    draft.data |= {key: value for key, value in {"split": split, "group": group, "time": time}.items() if value}
    guessed = {key: draft.data.get(key) for key in ("label", "split", "group", "time")}
    draft.notes += [f"Guessed that {quoted(name)} is the {key}." for key, name in guessed.items() if type(name) is str]

    secrets = _collect_secrets(layout, models, table, sample, group_ids[sample.row_indices])
    unreadable = [name for name in layout.rows.columns if name not in layout.rows.kinds]
    exclusions = {name: f"it holds {layout.rows.columns[name].values.type}" for name in unreadable}
    for name, kind in others.items():
        if name == time or (name == group and not issubclass(kind, Text)):
            exclusions[name] = "it serves to split the rows"
        elif reason := find_exclusion_reason(sample.source, sample.columns[name], kind, secrets):
            exclusions[name] = reason
    exclusions |= find_duplicates({name: sample.columns[name] for name in others if name not in exclusions})
    draft.notes += _describe_exclusions(exclusions)
    if features := [name for name in others if name not in exclusions]:
        draft.data["features"] = features
        draft.notes.append(f"Features: {listed(features)}. Remove any that is known only after an expert has answered.")


def _allow_crowd_without_inputs(draft: Draft, layout: Layout, predictor: Candidate) -> None:
    """Set `use_outputs: false` for the `predictor` of a crowd set that has nothing to route by, so that it runs."""
    entry = draft.models[0]
    has_inputs = "features" in draft.data or not predictor.keys.keys().isdisjoint(OUTPUT_KEYS)
    if layout.is_crowd and not has_inputs and isinstance(entry, dict):
        entry["use_outputs"] = False
        draft.notes.append("No column describes a row, so the sweep can only compare the models and their mixes.")


def _is_named_after_model(column: str, models: list[Candidate]) -> bool:
    return any(model.name in column for model in models)


def _collect_secrets(
    layout: Layout, models: list[Candidate], table: SplitTable | None, sample: Sample, group_ids: Array
) -> Secrets:
    """Return the outcomes on the rows of `sample`. Without a `table`, only a feature's name can reveal a leak."""
    correctness = np.zeros((len(sample.row_indices), len(models)))
    label_codes = None
    if table is not None:
        correctness = table.judged.grades(sample.row_indices)
    if layout.label:
        label_codes = sample.columns[layout.label].distinct(folded_label)[1]
    by_name = dict(zip((model.name for model in layout.models), correctness.T, strict=True))
    reads_predictor = any(isinstance(models[0].keys.get(key), str) for key in OUTPUT_KEYS)
    return Secrets.of({model.name: by_name[model.name] for model in models}, label_codes, reads_predictor, group_ids)


def _describe_exclusions(exclusions: Mapping[str, str]) -> list[str]:
    """Return a note on each column in `exclusions`. Many columns with one reason share a note."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in exclusions.items():
        by_reason.setdefault(reason, []).append(name)
    notes = []
    for reason, column_names in by_reason.items():
        if len(column_names) > MAX_SEPARATE_NOTES:
            notes.append(f"Left out each of {listed(column_names)}: {reason}.")
        else:
            notes += [f"Left out {quoted(name)}: {reason}." for name in column_names]
    return notes
