"""What the models said, in the form that a combiner takes. Fitting and routing share it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.features.outputs import OutputFeatures
from sweeper.table.labels import Spelling
from sweeper.table.source import Columns
from trainers.arrays import Array

WHOLE_NUMBER = re.compile(r"-?\d{1,18}")
LEAST_LOG_CHANCE = -12.0
type LabelType = Literal["int64", "float", "double", "bool", "string"]


class Opinion(NamedTuple):
    """One model's, on some rows."""

    # The number of its class, or where answers are free text, a number that equal answers share. -1 is no answer.
    answer: Array
    # The rank of its confidence, from -1 to 1. It is 0 where there is none.
    sureness: Array
    # [rows, classes], if it has scores.
    log_chances: Array | None

    def of_rows(self, rows: Array) -> Opinion:
        return Opinion(
            self.answer[rows], self.sureness[rows], None if self.log_chances is None else self.log_chances[rows]
        )


@dataclass(frozen=True)
class OpinionReader:
    """Reads each model's columns. Its fields are stored as JSON."""

    outputs: Sequence[OutputFeatures]  # By model.
    spelling: Spelling
    # The fixed set of labels, as `spelling` writes them and as the table does. Both are empty for free text.
    classes: Sequence[str]
    shown: Sequence[str | None]
    label_type: LabelType

    def read(self, models: Sequence[int], columns: Columns, rows: int) -> list[Opinion]:
        """A model whose columns are absent counts as having given no answer."""
        numbering = {name: number for number, name in enumerate(self.classes)}
        return [self._opinion(self.outputs[model], columns, rows, numbering) for model in models]

    def class_labels(self, classes: Array) -> pa.Array:
        """Classes by their numbers, as the table writes them. -1 gives a null."""
        return pa.array(self.shown, pa.string()).cast(self.label_type).take(pa.array(classes, mask=classes < 0))

    def own_labels(self, model: int, columns: Columns, rows: int) -> pa.Array:
        """One model's answers as labels."""
        outputs = self.outputs[model]
        answers = outputs.answers(columns, self.spelling) if set(outputs.columns) <= set(columns) else None
        if self.classes or answers is None:
            return self.class_labels(self.read([model], columns, rows)[0].answer)
        names = pa.array([name or None for name in answers.names], pa.string())
        if self.label_type == "int64":
            whole = pc.match_substring_regex(names, f"^{WHOLE_NUMBER.pattern}$")
            return pc.if_else(whole, names, None).cast(pa.int64()).take(answers.index)
        spelled = names.take(answers.index)
        written = columns[outputs.prediction].text().cast(pa.string()) if outputs.prediction else spelled
        return pc.if_else(spelled.is_valid(), written, None)

    def _opinion(self, outputs: OutputFeatures, columns: Columns, rows: int, numbering: dict[str, int]) -> Opinion:
        answers = outputs.answers(columns, self.spelling) if set(outputs.columns) <= set(columns) else None
        if answers is None:
            return Opinion(
                np.full(rows, -1),
                np.zeros(rows),
                np.zeros((rows, len(self.classes))) if self._scored(outputs) else None,
            )
        answer, rank = answers.codes(numbering), outputs.confidence_rank(columns, answers)
        if self.classes:
            answer[answer >= len(self.classes)] = -1
        log_chances = None
        if answers.logits is not None and self._scored(outputs):
            from scipy.special import log_softmax  # SciPy is slow to import.

            log_chances = np.full((rows, len(self.classes)), LEAST_LOG_CHANCE, np.float32)
            log_chances[:, [numbering[name] for name in outputs.classes]] = log_softmax(answers.logits, 1)
            log_chances = log_chances.clip(LEAST_LOG_CHANCE)
        return Opinion(answer, np.zeros(rows) if rank is None else np.nan_to_num(2 * rank - 1), log_chances)

    def _scored(self, outputs: OutputFeatures) -> bool:
        return bool(outputs.scores and self.classes)
