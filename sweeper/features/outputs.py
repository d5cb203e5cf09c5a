"""The inputs that a router makes of a model's answer and confidence."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sweeper.features import keys
from sweeper.features.feature import Block
from sweeper.table.answers import AnswerColumns, Answers
from sweeper.table.labels import Spelling
from sweeper.table.source import Columns
from trainers.arrays import Array

MOST_INDICATORS = 100
SORTED_PROBABILITIES = 3
ANSWER_INDICATORS = "answer_indicators"
QUANTILES = np.linspace(0, 1, 33)


@dataclass(frozen=True)
class OutputFeatures(AnswerColumns):
    """One model's columns, and what the training rows showed about them."""

    common: tuple[str, ...] = ()  # The answers that get an indicator.
    quantiles: tuple[float, ...] = ()  # Of its confidence.
    decimal_comma: bool | None = None  # In `confidence`.
    # Whether its predictions are amounts, as a regression's are. A router then sees their size.
    are_amounts: bool = False

    @classmethod
    def fit(cls, model: AnswerColumns, training: Columns, spelling: Spelling) -> Self:
        decimal_comma = bool(model.confidence and training[model.confidence].shows_decimal_comma())
        fitted = cls(**vars(model), decimal_comma=decimal_comma)
        if model.scores:
            scores = training[model.scores].lists(len(model.classes), empty_ok=True)
            scores = scores[~np.isnan(scores).any(1)]
            shares = (scores <= 1.001).all() or np.allclose(scores.sum(1), 100, atol=2)
            fitted = replace(fitted, probabilities=bool(shares and (scores >= 0).all()))
        answers = fitted.answers(training, spelling)
        if answers:
            counts = zip(np.bincount(answers.index, minlength=len(answers.names)), answers.names, strict=True)
            ranked = sorted((-count, name) for count, name in counts if name and count > 1)
            fitted = replace(fitted, common=tuple(name for _, name in ranked[:MOST_INDICATORS]))
        if answers and model.prediction and len(answers.names) > MOST_INDICATORS:
            numbers, unreadable = training[model.prediction].parse_numbers()
            if not unreadable.any() and np.mean(numbers % 1 > 0) > 0.5:
                fitted = replace(fitted, common=(), are_amounts=True)
        confidence = fitted._confidence(training, answers)
        if confidence is not None:
            known = confidence[np.isfinite(confidence)]
            fitted = replace(fitted, quantiles=tuple(np.quantile(known if len(known) else [0.0], QUANTILES).tolist()))
        return fitted

    def blocks(self, columns: Columns, answers: Answers | None) -> Iterator[Block]:
        confidence = self._confidence(columns, answers)
        if confidence is not None:
            top = confidence if answers is None or answers.logits is None else answers.logits.max(1)
            yield Block(top[:, None], name="top_score")
            yield Block(self._rank(confidence)[:, None], name="confidence_rank")
        if answers is not None:
            answer = answers.codes({name: number for number, name in enumerate(self.common)})
            indicators = answer[:, None] == np.arange(len(self.common))
            yield Block(np.column_stack([indicators, answer < 0]), "indicators", ANSWER_INDICATORS)
            if self.are_amounts and self.prediction:
                yield Block(columns[self.prediction].parse_numbers()[0][:, None])
            if answers.logits is not None:
                probabilities = _softmax(answers.logits)
                count = min(SORTED_PROBABILITIES, len(self.classes))
                highest = -np.sort(np.partition(-probabilities, count - 1, axis=1)[:, :count], axis=1)
                entropy = -(probabilities * np.log(probabilities)).sum(1)
                yield Block(np.column_stack([highest, entropy, np.log(highest[:, 0] / highest[:, 1])]))
                if len(self.classes) <= MOST_INDICATORS:
                    yield Block(probabilities, "indicators")

    def confidence_rank(self, columns: Columns, answers: Answers | None) -> Array | None:
        """From 0 to 1, among the training rows. NaN for an empty cell."""
        confidence = self._confidence(columns, answers)
        return None if confidence is None else self._rank(confidence)

    def hashes(self, columns: Columns, spelling: Spelling) -> list[Array]:
        """Hashes of each row's answer and confidence as they are read, from `sweeper.features.keys`."""
        answers = self.answers(columns, spelling)
        confidence = self._confidence(columns, answers)
        found = [] if answers is None else [keys.of_values(answers.names)[answers.index]]
        return (
            found
            if confidence is None
            else [*found, keys.of_numbers(confidence[:, None], spare_bits=0 if self.confidence else 6)]
        )

    def _rank(self, confidence: Array) -> Array:
        knots, first, repeats = np.unique(self.quantiles, return_index=True, return_counts=True)
        rank = np.interp(confidence, knots, (first + (repeats - 1) / 2) / (len(QUANTILES) - 1))
        return np.where(np.isnan(confidence), np.nan, rank)

    def _confidence(self, columns: Columns, answers: Answers | None) -> Array | None:
        if self.confidence:
            column = replace(columns[self.confidence], decimal_comma=self.decimal_comma)
            confidence = column.numbers(empty_ok=self.may_be_empty)
            return np.where(np.isfinite(confidence), confidence, np.nan)
        return None if answers is None or answers.logits is None else _softmax(answers.logits).max(1)


def _softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)
