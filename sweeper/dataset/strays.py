"""Answers that are no label, and labels that are no answer: signs that the two are written differently."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from sweeper.config.space import SpaceFile
from sweeper.errors import BadInput, listed, quoted
from sweeper.table.judging import Judged
from sweeper.table.labels import is_fixed_set
from sweeper.table.long_index import format_count
from sweeper.table.source import Source
from trainers.arrays import Array

# More than this share of a model's answers is many.
MANY = 0.05
UNLABELLED = ("-1", "-100", "-999", "?", "unknown", "unlabeled", "unlabelled")
# Terminal colour codes, HTML tags, HTML's non-breaking space, and invisible characters.
MARKUP = re.compile(r"\x1b\[[\d;]*m|</?\w+[^<>]*>|&nbsp;|[\x00-\x1f\u200b-\u200f\ufeff]")
ENCLOSING_CHARACTERS = " *_`\"'\u2018\u2019\u201c\u201d"


@dataclass(frozen=True)
class Strays:
    """A model's answers that lie outside a fixed set of labels."""

    share: float
    examples: Sequence[str]
    # What to add to each answer to make most of them right, if the model numbers the classes from another start.
    shift: int = 0

    @property
    def many(self) -> bool:
        return self.share > MANY or self.shift != 0

    def __str__(self) -> str:
        side = "low" if self.shift > 0 else "high"
        shifted = f", and its classes seem to be numbered 1 too {side}" if self.shift else ""
        return f"{self.share:.1%} of the answers, such as {listed(self.examples, 3)}, are no label{shifted}"


def find_strays(answers: Array, labels: Array, names: Sequence[str], in_set: Array | None) -> Strays | None:
    """`answers` and `labels` index `names`, and no answer is -1.

    `in_set` says which names are in the fixed set of labels. Without one, only a shift can be told.
    """
    answers, labels = answers[answers >= 0], labels[answers >= 0]
    numbers = np.array([float(name) if re.fullmatch(r"-?\d{1,15}", name) else np.nan for name in names])
    matches = {shift: int(np.sum(numbers[answers] + shift == numbers[labels])) for shift in (0, 1, -1)}
    shift = next((shift for shift in (1, -1) if matches[shift] > max(3 * matches[0] + 5, 0.2 * len(labels))), 0)
    if in_set is None and not shift:
        return None
    known = np.bincount(labels, minlength=len(names)) > 0 if in_set is None else in_set
    counts = np.bincount(answers, minlength=len(names)) * ~known
    if not counts.any():
        return None
    commonest = [names[index] for index in np.argsort(-counts, kind="stable")[:3] if counts[index]]
    return Strays(float(counts.sum() / len(answers)), commonest, shift)


def find_unlabelled(labels: Array, names: Sequence[str], answers: Sequence[Array], from_every_model: bool) -> Array:
    """Which rows bear a label that seems to mean "not labelled".

    That is one such as -1 which no model gets right more than now and then, or a common one that none ever gives.
    """
    rows = np.bincount(labels, minlength=len(names))
    found = np.max([np.bincount(labels[codes == labels], minlength=len(names)) for codes in answers], 0)
    given = np.sum([np.bincount(codes[codes >= 0], minlength=len(names)) for codes in answers], 0)
    marker = np.array([name in UNLABELLED for name in names]) & (found < 0.1 * rows)
    common = (rows > MANY * len(labels)) & (given == 0) & from_every_model & is_fixed_set(labels)
    return (marker | common)[labels]


def _mostly_fractions(names: Sequence[str], answers: Array, labels: Array, is_class: Array) -> bool:
    fraction = ~is_class & [bool(re.fullmatch(r"-?\d+\.\d+", name)) for name in names]
    return any(fraction[codes].sum() > len(codes) / 2 for codes in (answers[answers >= 0], labels))


def _check_label_spellings(spec: SpaceFile, source: Source, judged: Judged, declared: Collection[str]) -> list[str]:
    """Find labels that no model ever answers, and that seem to be another label with something added.

    Raise `BadInput` if only markup was added. Return a warning if words were added.
    """
    if judged.labels is None or spec.data.label is None or source.reader_version == 1:
        return []
    names = judged.answer_names
    is_answered = np.zeros(len(names), bool)
    for answers in judged.answers.values():
        is_answered[answers[answers >= 0]] = True
    label_indices = np.unique(judged.labels)
    answered_labels = {names[index] for index in label_indices[is_answered[label_indices]]}
    unanswered = [index for index in label_indices[~is_answered[label_indices]] if names[index] not in declared]
    for index in unanswered:
        if (text := judged.spelling(MARKUP.sub("", names[index]).strip(ENCLOSING_CHARACTERS))) in answered_labels:
            source.read([spec.data.label])[spec.data.label].refuse(
                judged.labels == index,
                f"is the label {quoted(text)} with markup around it, so no answer matches it. Remove the markup, or "
                "if it is a class of its own, list it in data.classes.",
            )
    if not is_fixed_set(judged.labels):
        return []
    prefixes = tuple(f"{label} " for label in answered_labels)
    extended = [index for index in unanswered if names[index].startswith(prefixes)]
    if not extended:
        return []
    return [
        f"No model ever answers {listed((names[index] for index in extended), 3)}, which is another label with text "
        f"added. Every model counts as wrong on its {format_count(int(np.isin(judged.labels, extended).sum()), 'row')}."
    ]


def check_answers(spec: SpaceFile, source: Source, judged: Judged, file: str) -> list[str]:
    """Refuses labels and answers that seem to be written differently. Returns notes on the few strays that pass."""
    labels, names, notes = judged.labels, judged.answer_names, []
    if labels is None or spec.data.label is None or not judged.answers:
        return []
    label_names = names[: labels.max() + 1]
    declared = {judged.spelling(name) for name in spec.data.classes or ()}
    in_set = np.array([number < len(label_names) or name in declared for number, name in enumerate(names)])
    for number, answers in judged.answers.items():
        model = spec.models[number]
        place = f"{source.name}, column {quoted(model.prediction or model.scores)}"
        if not model.loss and _mostly_fractions(
            names, answers, labels, in_set & (bool(declared) or is_fixed_set(labels))
        ):
            raise BadInput(
                f"{place}: the answers or the labels are numbers with decimals, which hardly ever match exactly. Give "
                f"{quoted(model.name)} a loss column, such as its squared error, or a correct column."
            )
        if judged.right is not None and not (judged.right[:, number] > 0).any() and judged.asked[:, number].any():
            said = [names[code] for code in dict.fromkeys(answers[:1000].tolist()) if code >= 0]
            raise BadInput(
                f"{place}: no answer of {quoted(model.name)} matches a label. It says {listed(said, 5)}; "
                f"the labels are {listed(label_names, 5)}. Write both the same way."
            )
        if model.prediction:
            found = find_strays(answers, labels, names, in_set if declared or is_fixed_set(labels) else None)
            if found and found.many and spec.data.stray_answers is None:
                raise BadInput(
                    f"{place}: {found}. The labels are {listed(label_names, 5)}. Write both the same way, or in "
                    f"{file}, set data.stray_answers: wrong to count those answers as wrong."
                )
            notes += [f"{model.name}: {found}. They count as wrong."] if found else []
    notes += _check_label_spellings(spec, source, judged, declared)
    from_every_model = len(judged.answers) == len(spec.models)
    unlabelled = find_unlabelled(labels, names, list(judged.answers.values()), from_every_model)
    unlabelled &= np.array([name not in declared for name in names])[labels]
    if unlabelled.any():
        source.read([spec.data.label])[spec.data.label].refuse(
            unlabelled,
            "is a label that no model ever answers, or hardly ever. If it means that the row has no label, remove such "
            "rows. If it is a class, list it in data.classes.",
        )
    return notes
