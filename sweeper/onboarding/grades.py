"""Selecting a model's grade column among the columns whose names suggest one."""

from collections.abc import Sequence

import numpy as np

from sweeper.config.template import Unsure
from sweeper.errors import listed, quoted
from sweeper.onboarding.labels import Labels
from sweeper.onboarding.names import Claim, may_measure_other_property
from sweeper.table.cells import GRADE_WORDS, Column
from sweeper.table.source import Columns

MAX_GRADE_WORDS = 6
# Words that also report whether a call completed, as a column's name or as its values.
STATUS_NAMES = ("status", "ok", "success")
STATUS_VALUES = {"success", "ok"}
FAILURE_VALUES = {"fail", "failed", "failure"}


def suggest_grade_words(column: Column) -> dict[str, int | None] | None:
    """Return a value of `data.grades` for the words in `column` that the sweep does not know.

    The most frequent abbreviation of a word for correct gets 1, that of a word for incorrect 0, and all others None.
    The result is empty if every cell is a grade, and None if the column does not seem to hold grades.
    """
    grades, is_unknown = column.parse_grades()
    if not is_unknown.any():
        return {} if np.isfinite(grades).any() else None
    words, word_indices = column.take(np.flatnonzero(is_unknown)).distinct()
    if len(words) > MAX_GRADE_WORDS or np.isfinite(grades[is_unknown]).any():
        return None
    counts = dict(zip(words, np.bincount(word_indices).tolist(), strict=True))
    suggestion: dict[str, int | None] = dict.fromkeys(sorted(words, key=lambda word: -counts[word]))
    for grade in (1, 0):
        known_words = [word for word, value in GRADE_WORDS.items() if value == grade]
        abbreviations = [word for word in suggestion if any(known.startswith(word.casefold()) for known in known_words)]
        if abbreviations:
            suggestion[abbreviations[0]] = grade
    unresolved_count = sum(counts[word] for word, grade in suggestion.items() if grade is None)
    graded_count = np.isfinite(grades).sum() + is_unknown.sum() - unresolved_count
    return suggestion if graded_count > unresolved_count else None


def is_binary(column: Column) -> bool:
    grades, is_unknown = column.parse_grades()
    return not is_unknown.any() and set(grades[~np.isnan(grades)].tolist()) == {0, 1}


def is_call_status(claim: Claim, column: Column) -> bool:
    """Return whether `column` may only report that a call completed. PASS and "correct" are always grades."""
    if claim.is_plain:
        return False
    values = set(column.distinct(str.casefold)[0]) if column.is_text else set()
    has_verdict = bool(values & (GRADE_WORDS.keys() - STATUS_VALUES - FAILURE_VALUES))
    return not has_verdict and (claim.word in STATUS_NAMES or bool(values & STATUS_VALUES))


def select_grade(claims: Sequence[Claim], columns: Columns, labels: Labels | None) -> str | Unsure:
    """Return the grade column of one model, or an `Unsure` where the table does not determine it.

    Args:
        claims: The model's columns whose names and values both fit a grade. There is at least one.
        columns: Their cells.
        labels: The labels of the same rows, if the table has any.
    """
    for is_preferred in (
        lambda claim: claim.is_plain and not claim.is_qualified,
        lambda claim: not any(part.isdecimal() for part in claim.column.split(".")[1:-1]),
        lambda claim: len(columns[claim.column].distinct()[0]) > 1,
        lambda claim: STATUS_VALUES.isdisjoint(columns[claim.column].distinct(str.casefold)[0]),
    ):
        claims = list(filter(is_preferred, claims)) or claims

    def get_rank(claim: Claim) -> tuple[bool, ...]:
        """The first option is the suggested one: binary grades precede partial credit, and known words unknown ones."""
        column = columns[claim.column]
        has_unknown_words = bool(column.parse_grades()[1].any())
        return _has_fractions(column), may_measure_other_property(claim), has_unknown_words, claim.is_qualified

    ordered = sorted(claims, key=get_rank)
    distinct: list[str] = []
    for claim in ordered:
        if not any(_have_equal_grades(columns[claim.column], columns[name]) for name in distinct):
            distinct.append(claim.column)
    if len(distinct) > 1:
        return Unsure(distinct[0], f"{listed(distinct)} disagree. Keep the one that is the grade", tuple(distinct[1:]))
    doubts = [_find_doubt(claim, columns[claim.column], labels) for claim in ordered]
    return Unsure(distinct[0], f"{quoted(distinct[0])} {doubts[0]}") if all(doubts) else distinct[0]


def _find_doubt(claim: Claim, column: Column, labels: Labels | None) -> str | None:
    """Return why the only candidate `column` may be no grade, as the rest of a sentence about it."""
    if is_call_status(claim, column):
        return "may only say whether the call went through. If so, the log has no grades: add a column of them"
    if not claim.word or may_measure_other_property(claim):
        return "has the values of a grade, but may measure something else. Use it only if 1 or true means correct"
    if claim.word == "score" and claim.is_qualified and _has_fractions(column):
        return "is a grade only if 1 is the best answer and 0 the worst"
    if claim.word in ("result", "grade", "verdict") and labels and labels.predicted_by(column):
        return "follows the label. If it holds answers, write it as prediction and set data.label"
    return None


def _has_fractions(column: Column) -> bool:
    return bool((column.parse_grades()[0] % 1 > 0).any())


def _have_equal_grades(first: Column, second: Column) -> bool:
    """Return whether two columns agree on all the rows where both have a grade, or are the same text."""
    differences = np.abs(first.parse_grades()[0] - second.parse_grades()[0])
    return first.text().equals(second.text()) or (np.isfinite(differences).any() and not (differences > 1e-9).any())
