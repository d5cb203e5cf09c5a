"""Assigning columns to models, by their names and their values together."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sweeper.config.template import Unsure
from sweeper.config.yaml_file import dump
from sweeper.errors import listed, quoted
from sweeper.features.image import Image
from sweeper.features.kinds import FeatureKind
from sweeper.features.moment import Moment
from sweeper.features.numeric import Number, NumberList
from sweeper.features.textual import Category, Text
from sweeper.onboarding import grades, names
from sweeper.onboarding.labels import Labels, follows
from sweeper.onboarding.names import Claim
from sweeper.table.answers import Answers
from sweeper.table.cells import Column
from sweeper.table.labels import Spelling
from sweeper.table.source import Columns

# A column that matches a smaller fraction of the labels holds something other than predictions.
MIN_MATCH_FRACTION = 0.02
MODEL_KEYS = ("prediction", "scores", "confidence", "correct", "loss", "price")


@dataclass
class Candidate:
    """Something that may be a model.

    Attributes:
        name: Its name in the space file.
        claims: Its columns whose values fit the role that their names suggest.
        keys: Its keys in the space file, once `select_columns` has set them.
        is_sure: Whether the names say that it is a model. A lone difficulty_score has a model's values too.
    """

    name: str
    claims: list[Claim] = field(default_factory=list)
    keys: dict[str, str | Unsure] = field(default_factory=dict)
    is_sure: bool = False

    @property
    def roles(self) -> set[str]:
        return {claim.role for claim in self.claims}

    @property
    def words(self) -> set[str]:
        return {claim.word for claim in self.claims}

    @property
    def is_named_plainly(self) -> bool:
        return any(claim.is_plain for claim in self.claims)

    def get_columns(self, role: str) -> tuple[str, ...]:
        """Return the column that is selected for `role`, or each of the options for it."""
        value = self.keys.get(role)
        return value.options if isinstance(value, Unsure) else (value,) if value else ()


@dataclass(frozen=True)
class ModelSearch:
    """The candidates that can be graded, and for other columns, why their values do not fit their names."""

    candidates: list[Candidate]
    misfits: dict[str, str]

    @property
    def sure(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.is_sure]


def find_models(columns: Columns, kinds: Mapping[str, FeatureKind], labels: Labels | None) -> ModelSearch:
    """Find the models of a wide table by names such as small_correct or, failing that, by bare names.

    Args:
        columns: A sample of the table's rows.
        kinds: The kind of each column that may belong to a model.
        labels: The labels of the sampled rows, if the table has any.
    """
    claims, misfits = validate_claims(names.claims(list(kinds)), columns, kinds, labels)
    candidates = _group_claims(claims, columns, labels)
    if sum(candidate.is_sure for candidate in candidates) < 2:
        claimed = {claim.column for claim in claims} | misfits.keys()
        for name, kind in kinds.items():
            is_free = name not in claimed and kind in (Number, Category) and names.may_be_model(name)
            if is_free and (role := _infer_bare_role(columns[name], kind, labels)):
                claims.append(Claim(name, name.strip(), role, "name"))
        candidates = _group_claims(claims, columns, labels)
    return ModelSearch(candidates, misfits)


def validate_claims(
    claims: Iterable[Claim], columns: Columns, kinds: Mapping[str, FeatureKind], labels: Labels | None
) -> tuple[list[Claim], dict[str, str]]:
    """Return each column's first claim that its values fit, and why the other grades and predictions do not."""
    valid: dict[str, Claim] = {}
    misfits: dict[str, str] = {}
    for claim in claims:
        if claim.column in valid:
            continue
        column = columns[claim.column]
        kind = kinds[claim.column]
        if claim.word == "score" and kind is Number and not grades.is_binary(column):
            # Where something else says who was right, a model's score is its confidence.
            siblings = [other for other in valid.values() if other.model.casefold() == claim.model.casefold()]
            if any(other.is_plain and (labels or other.role == "correct") for other in siblings):
                if claim.is_qualified:  # As difficulty_score in a long table is, which is not the model's.
                    continue
                claim = replace(claim, role="confidence")
        if (misfit := _find_misfit(claim.role, column, kind, labels)) is None:
            valid[claim.column] = claim
        elif claim.role in ("correct", "prediction"):
            misfits.setdefault(claim.column, misfit)
    return list(valid.values()), {name: misfit for name, misfit in misfits.items() if name not in valid}


def get_graded_roles(labels: Labels | None) -> set[str]:
    """Return the roles from which a model's correctness follows, given the table's `labels`."""
    return {"correct", "prediction", "scores"} if labels else {"correct"}


def select_columns(model: Candidate, columns: Columns, labels: Labels | None, by_loss: bool) -> None:
    """Set `model.keys` from its claims. With `by_loss`, its loss column replaces its answers and grades."""
    excluded = {"prediction", "scores", "correct"} if by_loss else {"loss"}
    excluded |= {"prediction"} if "scores" in model.roles else set()
    has_answers = labels is not None and bool(model.roles & {"prediction", "scores"})
    for role in MODEL_KEYS:
        claims = [claim for claim in model.claims if claim.role == role and role not in excluded]
        if role == "correct" and has_answers and all(grades.is_call_status(c, columns[c.column]) for c in claims):
            continue
        if claims and role == "correct":
            model.keys[role] = grades.select_grade(claims, columns, labels)
        elif claims:
            model.keys[role] = _select_by_rank(claims, columns)
    if isinstance(model.keys.get("correct"), Unsure):
        # With these keys the file would run before the user has confirmed the grade.
        model.keys = {role: value for role, value in model.keys.items() if role not in ("prediction", "scores")}
    confidence = model.keys.get("confidence")
    if isinstance(confidence, str) and (doubt := _find_confidence_doubt(model, columns[confidence], columns)):
        model.keys["confidence"] = Unsure(confidence, f"{quoted(confidence)} {doubt}")


def _group_claims(claims: Sequence[Claim], columns: Columns, labels: Labels | None) -> list[Candidate]:
    models: dict[str, Candidate] = {}
    for claim in claims:
        models.setdefault(claim.model.casefold(), Candidate(claim.model)).claims.append(claim)
    candidates = [model for model in models.values() if model.roles & get_graded_roles(labels)]
    with_loss = [model for model in models.values() if "loss" in model.roles]
    by_loss = len(candidates) < 2 <= len(with_loss)
    candidates = with_loss if by_loss else candidates
    for model in candidates:
        select_columns(model, columns, labels, by_loss)
        model.is_sure = _is_sure(model, [other for other in candidates if other is not model])
    return candidates


def _select_by_rank(claims: Sequence[Claim], columns: Columns) -> str | Unsure:
    """Return the column with the best name among `claims` to one role, or an `Unsure` if several differ and tie."""
    claims = [claim for claim in claims if len(claims) == 1 or _is_informative(columns[claim.column])] or claims
    best_rank = min(claim.rank for claim in claims)
    distinct: list[str] = []
    for name in (claim.column for claim in claims if claim.rank == best_rank):
        if not any(columns[name].values.equals(columns[other].values) for other in distinct):
            distinct.append(name)
    if len(distinct) == 1:
        return distinct[0]
    reason = f"{listed(distinct)} differ. Keep one as the {claims[0].role}"
    if claims[0].role == "price":
        reason += f", or add them up with {dump(dict.fromkeys(distinct, 1))}"
    return Unsure(distinct[0], reason, tuple(distinct[1:]))


def _is_informative(column: Column) -> bool:
    return any(value not in (None, "", 0, "0", "0.0") for value in column.values.to_pylist())


def _is_sure(model: Candidate, others: Sequence[Candidate]) -> bool:
    """Several columns under one name, or answers, make a model. One column of grades needs more from its name.

    Real models are logged alike and named alike. So bert_score is none beside two MODEL_correct, and neither is
    grammar_correct beside two whose names are those of known models.
    """
    if len(model.claims) > 1 or "correct" not in model.roles:
        return True
    plain_others = [other for other in others if other.is_named_plainly]
    if names.sounds_like_model(model.name):
        return model.is_named_plainly or len(plain_others) < 2 or any(model.words & other.words for other in others)
    return model.is_named_plainly and sum(names.sounds_like_model(other.name) for other in plain_others) < 2


def _infer_bare_role(column: Column, kind: FeatureKind, labels: Labels | None) -> str | None:
    """Return the role of a `column` that may bear just a model's name."""
    if labels and labels.predicted_by(column):
        return "prediction"
    if names.is_bare_result(column.name) or _find_misfit("correct", column, kind, labels):
        return None
    is_plausible = len(column.distinct()[0]) > 1 and not names.is_telemetry_name(column.name)
    return "correct" if names.sounds_like_model(column.name) or is_plausible else None


def _find_misfit(role: str, column: Column, kind: FeatureKind, labels: Labels | None) -> str | None:
    """Return why the values of `column` cannot have `role`, as the rest of a sentence about it."""
    if kind in (NumberList, Image, Moment) or role == "scores":
        return None if (kind, role) == (NumberList, "scores") else f"holds values of the kind {kind.kind}"
    if role == "correct":
        return _find_grade_misfit(column, kind, labels)
    if role == "prediction":
        if labels is None:
            is_text = issubclass(kind, Text)
            return "holds answers, and there is no column of labels to judge them by" if is_text else None
        strays = labels.strays(column) if not issubclass(kind, Text) else None
        matches = labels.matches(column)
        if np.nansum(matches) > MIN_MATCH_FRACTION * np.isfinite(matches).sum() or (strays and strays.shift):
            return None
        return f"holds answers such as {listed(column.distinct()[0][:3])}, and the labels are {listed(labels.names, 3)}"
    if kind is not Number or (role in ("price", "loss") and (column.parse_numbers()[0] < 0).any()):
        return "holds something other than numbers from 0 up"
    return None


def _find_grade_misfit(column: Column, kind: FeatureKind, labels: Labels | None) -> str | None:
    if issubclass(kind, Text):
        return "holds free text, and grades must be true or false, or from 0 to 1"
    values, is_unknown = column.parse_grades()
    if grades.suggest_grade_words(column) is None:
        if not is_unknown.any():
            return "is empty"
        examples = listed(column.take(np.flatnonzero(is_unknown)).distinct()[0], 3)
        return f"holds {examples}, and grades must be true or false, from 0 to 1, or listed in data.grades"
    if not is_unknown.any() and not grades.is_binary(column) and labels and follows(values, labels.codes, 0.3):
        return "follows the label, as the chance of a class does and a grade does not"
    return None


def _find_confidence_doubt(model: Candidate, confidence: Column, columns: Columns) -> str | None:
    """Return why `confidence` may be something else, as the rest of a sentence about it."""
    values = confidence.parse_numbers()[0]
    for name in model.get_columns("prediction")[:1]:
        if follows(values, Answers(*columns[name].distinct(Spelling())).codes({}), 0.7):
            return "looks like the chance of one class. A confidence would be its distance from 0.5"
    for name in model.get_columns("correct")[:1]:
        correctness = columns[name].parse_grades()[0]
        when_right, when_wrong = (values[(correctness == grade) & np.isfinite(values)] for grade in (1, 0))
        if len(when_right) and len(when_wrong) and when_right.min() > when_wrong.max():
            return f"determines {quoted(name)}, so it seems to be the grader's score, which a router will not have"
    return None
