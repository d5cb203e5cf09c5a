"""What a model said about each row."""

from dataclasses import dataclass

import numpy as np

from sweeper.table.labels import Spelling
from sweeper.table.source import Columns
from trainers.arrays import Array

SMALLEST_PROBABILITY = 1e-9


@dataclass(frozen=True)
class Answers:
    """Per row: the answer, as an index into `names`, and the logits behind it where there are any."""

    names: list[str]
    index: Array
    logits: Array | None = None

    def codes(self, numbering: dict[str, int]) -> Array:
        """Equal for equal answers among all that share `numbering`, and -1 for no answer."""
        known = [numbering.setdefault(name, len(numbering)) if name else -1 for name in self.names]
        return np.array(known, np.int64)[self.index]


@dataclass(frozen=True)
class AnswerColumns:
    """The columns that are filled once a model has been asked."""

    prediction: str | None
    scores: str | None
    confidence: str | None
    classes: list[str]  # The order of `scores`.
    may_be_empty: bool
    probabilities: bool = False  # Whether `scores` are probabilities, and not logits.

    @property
    def columns(self) -> list[str]:
        return [column for column in (self.prediction, self.scores, self.confidence) if column]

    def answers(self, columns: Columns, spelling: Spelling) -> Answers | None:
        """None for a model that has neither a prediction nor scores."""
        if self.prediction:
            answers, column = Answers(*columns[self.prediction].distinct(spelling)), columns[self.prediction]
        elif self.scores:
            column = columns[self.scores]
            logits = column.lists(len(self.classes), empty_ok=True).astype(np.float64)
            empty = ~np.isfinite(logits.max(1))
            logits[empty] = 0
            index = np.where(empty, len(self.classes), logits.argmax(1))
            if self.probabilities:
                logits = np.log(logits.clip(SMALLEST_PROBABILITY))
            answers = Answers([*self.classes, ""], index, logits.clip(logits.max(1, keepdims=True) - 60))
        else:
            return None
        if not self.may_be_empty:
            column.refuse(answers.codes({}) < 0, "is no answer, and the router needs one.")
        return answers
