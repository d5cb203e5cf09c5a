"""How wrong each model was on each row, and what it charged."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeper import limits
from sweeper.config.sections import UNASKED, Model
from sweeper.config.space import SpaceFile
from sweeper.errors import BadInput, quoted
from sweeper.table.answers import AnswerColumns, Answers
from sweeper.table.cells import Column
from sweeper.table.error_costs import ErrorCosts
from sweeper.table.labels import Spelling, folded_label, is_fixed_set, learn_spelling
from sweeper.table.long import Repeats
from sweeper.table.source import Columns, Source
from trainers.arrays import Array


@dataclass(frozen=True)
class Judged:
    """Every row of the table. Models are numbered as in the space file, the predictor first."""

    # [rows, models]. NaN where the model was not asked, or has a `loss` column and gave no answer.
    loss: Array
    # By model with repeats, [rows]: the share of them that gave no answer, and so are not in `loss`.
    unscored: dict[int, Array]
    # [rows, models], from 0 to 1, and NaN where the model was not asked. None where only a loss is known.
    right: Array | None
    price: Array  # [rows, models], NaN only where the model gave no answer
    answered: Array  # [rows, models]
    asked: Array  # [rows, models], false only under `data.missing: unasked`
    kept: Array  # [rows], false where `data.missing: drop` leaves a row out
    # Labels and answers are indices into `answer_names`, and -1 where there is none.
    answer_names: list[str]
    labels: Array | None  # [rows]
    answers: dict[int, Array]  # [rows] for each model that is judged by its answers
    outputs: list[AnswerColumns]
    spelling: Spelling
    error_costs: ErrorCosts | None

    def grades(self, rows: Array | slice) -> Array:
        """How well each model did on some rows, from 0 to 1 and with no gaps. This serves only checks."""
        if self.right is None:
            grades = 1 - (self.loss[rows] / (np.nanquantile(self.loss[rows], 0.95) or 1)).clip(max=1)
        else:
            grades = self.right[rows]
        known = ~np.isnan(grades)
        return grades if known.all() else np.where(known, grades, np.nansum(grades, 0) / known.sum(0).clip(1))


class _Marks(NamedTuple):
    """One model's, on each row or line. The fields are those of `Judged`."""

    loss: Array
    right: Array
    price: Array
    answered: Array
    asked: Array
    kept: Array
    answers: Array


def judge(spec: SpaceFile, source: Source, file: str, repeats: Mapping[str, Repeats] | None = None) -> Judged:
    """Compares each model's answers with the labels, or takes its grades or its losses."""
    marker, each, repeats = _Marker(spec, source, file), [], repeats or {}
    for number in range(len(spec.models)):
        each.append(marker.marks(number, source, marker.labels))
    costs, unscored = marker.error_costs(), {}
    for number, model in enumerate(spec.models):
        each[number] = marker.costed(each[number], marker.labels, costs)
        # A router that reads an answer sees the first, so it must be judged by that one.
        if model.name in repeats and not spec.space.reads_answers:
            lines, rows = repeats[model.name]
            labels = None if marker.labels is None else marker.labels[rows]
            of_lines = marker.costed(marker.marks(number, lines, labels), labels, costs)
            each[number] = _averaged(each[number], of_lines, rows)
            failed, asked = (
                np.bincount(rows, of_lines.asked & own, source.rows) for own in (np.isnan(of_lines.loss), True)
            )
            unscored[number] = failed / asked.clip(1)

    def table(field: str) -> Array:
        return np.column_stack([getattr(marks, field) for marks in each])

    return Judged(
        loss=table("loss"),
        unscored=unscored,
        right=table("right") if marker.has_accuracy else None,
        price=table("price"),
        answered=table("answered"),
        asked=table("asked"),
        kept=np.logical_and.reduce([marks.kept for marks in each]),
        answer_names=list(marker.numbering),
        labels=marker.labels,
        answers={n: marks.answers for n, marks in enumerate(each) if marker.by_answers(spec.models[n])},
        outputs=marker.outputs,
        spelling=marker.spelling,
        error_costs=costs,
    )


class _Marker:
    """Marks one model at a time, by the table's labels."""

    def __init__(self, spec: SpaceFile, source: Source, file: str) -> None:
        self._spec, self._file, data = spec, file, spec.data
        label = source.read([data.label])[data.label] if data.label else None
        by_loss = bool(spec.predictor.loss)
        if label is not None and by_loss and not (data.classes or is_fixed_set(label.distinct()[1])):
            label = None  # Such as a regression's targets, which no answer is meant to equal.
        class_names = source.class_names(label.name) if label else None
        self.spelling = learn_spelling(label, data.classes, class_names, source.reader_version)
        self.numbering: dict[str, int] = {}
        self.labels = None
        if label is not None and (data.error_costs or not all(model.correct for model in spec.models)):
            self.labels = Answers(*label.distinct(self.spelling)).codes(self.numbering)
            label.refuse(self.labels < 0, "is not a label. Fill it in, or if it is a class, list it in data.classes.")
        self.has_accuracy = not by_loss or (label is not None and all(model.has_answers for model in spec.models))
        self.outputs = [
            AnswerColumns(
                m.prediction,
                m.scores,
                m.confidence,
                _classes(spec, m, source, self.spelling, list(self.numbering), file),
                True,
            )
            for m in spec.models
        ]

    def by_answers(self, model: Model) -> bool:
        """Whether its answers are compared with the labels."""
        return self.has_accuracy and not model.correct

    def error_costs(self) -> ErrorCosts | None:
        """To be called once every answer has been seen."""
        data = self._spec.data
        known = [*self.numbering, *map(self.spelling, data.classes or ())]
        place = f"{self._file}, data.error_costs"
        return ErrorCosts.read(data.error_costs, self.spelling, known, place) if data.error_costs else None

    def costed(self, marks: _Marks, labels: Array | None, costs: ErrorCosts | None) -> _Marks:
        if costs is None or labels is None:
            return marks
        return marks._replace(loss=costs.of(labels, marks.answers, marks.loss, list(self.numbering)))

    def marks(self, number: int, source: Source, labels: Array | None) -> _Marks:
        model, data, rows = self._spec.models[number], self._spec.data, source.rows
        loss, right = np.full((2, rows), np.nan, np.float32)
        answered, asked, kept = np.ones((3, rows), bool)
        answers = np.full(rows, -1, np.int32)
        read = self._read_for(model)
        for span, given in source.batches(read):
            columns, declined = _without(given, data.no_answer)
            if graded := model.correct or model.loss:
                columns = {**columns, graded: _map_grades(columns[graded], data.grades)}
            gaps: list[tuple[Column, Array]] = []
            if {model.prediction, model.scores} & set(read) and (
                said := self.outputs[number].answers(columns, self.spelling)
            ):
                # Under a loss, answers such as a regression's are too many to number.
                answers[span] = said.codes(self.numbering if self.has_accuracy else {})
                gaps.append((columns[model.prediction or model.scores or ""], answers[span] < 0))
                if labels is not None and self.by_answers(model):
                    right[span] = answers[span] == labels[span]
            if model.correct:
                grades = columns[model.correct].grades()
                gaps.append((columns[model.correct], np.isnan(grades)))
                right[span] = np.nan_to_num(grades)
            loss[span] = 1 - (np.nan_to_num(grades) if model.correct else right[span])
            if model.loss:
                loss[span] = _amounts(columns[model.loss], "loss")
                gaps.append((columns[model.loss], np.isnan(loss[span])))
            answered[span] = ~np.logical_or.reduce([gap for _, gap in gaps])
            if data.missing == UNASKED:
                asked[span] = declined | ~np.logical_and.reduce([gap for _, gap in gaps])
            if model.confidence in read:
                confidences, unreadable = columns[model.confidence].parse_numbers()
                columns[model.confidence].refuse(unreadable, "is not a number.")
                gaps.append((columns[model.confidence], np.isnan(confidences)))
            for column, gap in gaps:
                if data.missing is None:
                    column.refuse(gap, f"is no answer. In {self._file}, set data.missing to wrong, drop or unasked.")
                kept[span] &= ~gap | (data.missing != "drop")
        loss[~asked] = right[~asked] = np.nan
        return _Marks(loss, right, _prices(model, source, answered), answered, asked, kept, answers)

    def _read_for(self, model: Model) -> list[str]:
        """The columns that judging reads. One that nothing uses may hold anything."""
        seen = model.use_outputs and (model is self._spec.predictor or self._spec.space.reads_answers)
        answers = [model.prediction, model.scores] if seen or self.by_answers(model) else []
        return [c for c in (*answers, model.correct, model.loss, model.confidence if seen else None) if c]


def _without(columns: Columns, no_answer: list[str]) -> tuple[Columns, Array | bool]:
    """`columns` with the cells that say "no answer" emptied, and which rows had one."""
    if not no_answer:
        return columns, False
    words = pa.array([word.strip().lower() for word in no_answer], pa.large_string())
    emptied, declined = dict(columns), []
    for name, column in columns.items():
        if not pa.types.is_nested(column.values.type):
            declined.append(pc.is_in(pc.utf8_lower(column.text()), words))
            emptied[name] = replace(column, values=pc.if_else(declined[-1], None, column.values))
    return emptied, np.logical_or.reduce([own.to_numpy(zero_copy_only=False) for own in declined], initial=False)


def _map_grades(column: Column, grades: Mapping[str, float | None]) -> Column:
    """Return `column` with each value that is a key of `grades` replaced. An exact key wins over a folded one."""
    if not grades:
        return column
    folded_grades = {folded_label(word.strip()): grade for word, grade in grades.items()}
    texts, indices = column.distinct()
    values = [grades.get(text, folded_grades.get(folded_label(text), text)) for text in texts]
    cells = [None if value is None else str(value) for value in values]
    return replace(column, values=pa.array(cells, pa.large_string()).take(indices))


def _averaged(first: _Marks, lines: _Marks, rows: Array) -> _Marks:
    """The marks of each row's `first` line, with the means over all its `lines`."""

    def mean(values: Array) -> Array:
        known = lines.asked & ~np.isnan(values)
        sums, counts = (np.bincount(rows[known], weights, len(first.loss)) for weights in (values[known], None))
        with np.errstate(invalid="ignore"):
            return sums / counts

    def some(flags: Array) -> Array:
        return np.bincount(rows, flags, len(first.loss)) > 0

    has_lines = some(np.ones(len(rows)))
    loss, right, price = (
        np.where(some(lines.asked), mean(new), old).astype(old.dtype)
        for new, old in ((lines.loss, first.loss), (lines.right, first.right), (lines.price, first.price))
    )
    asked = np.where(has_lines, some(lines.asked), first.asked)
    return _Marks(loss, right, price, some(lines.answered), asked, first.kept & ~some(~lines.kept), first.answers)


def _amounts(column: Column, what: str, required: Array | bool = False) -> Array:
    """Numbers from 0 up, and NaN for an empty cell where none is `required`."""
    amounts = column.numbers(empty_ok=True)
    valid = ((amounts >= 0) & (amounts < np.finfo(np.float32).max)) | (np.isnan(amounts) & ~np.asarray(required))
    column.refuse(~valid, f"is not a {what}. Write a number from 0 up.")
    return amounts


def _prices(model: Model, source: Source, answered: Array) -> Array:
    if not model.rates:
        return np.full(source.rows, model.price or 0.0)
    columns = source.read(model.rates)
    return np.sum([rate * _amounts(columns[name], "price", answered) for name, rate in model.rates.items()], 0)


def _classes(
    spec: SpaceFile, model: Model, source: Source, spelling: Spelling, labels: list[str], file: str
) -> list[str]:
    """The class that each of the model's scores stands for."""
    if not model.scores:
        return []
    batches = (columns[model.scores] for _, columns in source.batches([model.scores]))
    width = next((width for column in batches if (width := column.lists(empty_ok=True).shape[1])), 0)
    place, column = f"{file}, data.classes", quoted(model.scores)
    if width < 2:
        raise BadInput(
            f"{source.name}, column {column}: scores are a list with one per class. One number is a confidence."
        )
    limits.require(width, limits.CLASSES, "classes", f"{source.name}, column {column}", "Give a prediction instead.")
    classes = [spelling(name) for name in spec.data.classes or map(str, range(width))]
    if len(set(classes)) != width or len(classes) != width:
        raise BadInput(
            f"{place}: lists {len(set(classes))} different classes, and {column} holds {width} scores per row."
        )
    if not model.correct and not model.loss and (unknown := sorted(set(labels) - set(classes))):
        rule = "is not listed" if spec.data.classes else f"is not among 0 to {width - 1}"
        raise BadInput(f"{place}: the label {quoted(unknown[0])} {rule}. List the classes in the order of {column}.")
    return classes
