"""Check that new rows are written as the training rows were, so that the router does not misread them."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sweeper.errors import listed, quoted
from sweeper.features import scales
from sweeper.features.encoder import ColumnStatistics
from sweeper.features.feature import Feature
from sweeper.features.numeric import Number
from sweeper.features.outputs import ANSWER_INDICATORS, OutputFeatures
from sweeper.routing.stored import StoredRouter
from sweeper.table.cells import Column
from sweeper.table.source import Columns, Source
from trainers.arrays import Array

# Input is rejected if rows like the training rows would look like it with less than this probability.
SIGNIFICANCE_LEVEL = 1e-3
LARGE_BATCH_ROWS = 100
# What a language model writes around a label. A leading full stop may be a decimal point, so it is kept.
ENCLOSING_CHARACTERS = " \t\n*_`\"'\u201c\u201d\u2018\u2019()[]"
CLOSING_CHARACTERS = ENCLOSING_CHARACTERS + ".!,;:\u3002"


class InputValidator:
    """Validates rows against what the `stored` router recorded of its training rows."""

    def __init__(self, stored: StoredRouter) -> None:
        self._stored = stored
        self._encoder = stored.encoder
        self._outputs = stored.combiner.reader.outputs if stored.combiner else stored.encoder.outputs
        self._classes = stored.combiner.reader.classes if stored.combiner else ()
        self._feature_columns = set(stored.encoder.columns([]))
        self._statistics: dict[str, ColumnStatistics] | None = None

    def validate_features(self, source: Source, column_names: Collection[str]) -> None:
        """Raise `BadInput` if a feature among `column_names` is empty throughout `source`, or on another scale."""
        if source.rows < 2 or not self._feature_columns or not self._feature_columns <= set(column_names):
            return
        sample = source.read(self._feature_columns, np.arange(min(source.rows, 1_000)))
        statistics = self._get_statistics(sample)
        for feature in self._encoder.features:
            blocks = statistics.get(feature.column, {})
            if isinstance(feature, Number) and blocks:
                scales.validate_numbers(sample[feature.column], blocks[""])
            if feature.column in sample and _is_empty_throughout(feature, sample[feature.column], source):
                empty_fraction = self._encoder.estimate_empty_fraction(feature, sample, blocks.get(""))
                # A batch may be filtered or sorted, so a feature that is often empty can be empty on all of it.
                max_fraction = 0.5 if source.rows >= LARGE_BATCH_ROWS else scales.MAX_UNEXPECTED_FRACTION
                if empty_fraction < max_fraction and empty_fraction**source.rows < SIGNIFICANCE_LEVEL:
                    sample[feature.column].fail(
                        f"is empty on all {source.rows:,} rows, unlike in training. The router goes by it: fill it in."
                    )

    def normalize_answers(self, columns: Columns) -> Columns:
        """Return `columns` with answers such as "Positive." replaced by the known answer that they enclose."""
        normalized = dict(columns)
        for outputs in self._outputs:
            column = columns.get(outputs.prediction or "")
            if column is None or not column.is_text:
                continue
            texts, indices = column.distinct()
            known_answers = self._get_known_answers(outputs)
            replacements = [self._strip_punctuation(text, known_answers) for text in texts]
            if replacements != texts and self._has_fixed_answers(outputs, columns):
                values = pa.array(replacements, pa.large_string()).take(indices)
                normalized[outputs.columns[0]] = replace(column, values=values)
        return normalized

    def validate_outputs(self, model: int, columns: Columns, row_indices: Array | None = None) -> None:
        """Raise `BadInput` if the outputs of `model` are written otherwise than in training.

        Args:
            model: The model's index.
            columns: A batch of rows. Nothing is checked unless it holds the features and the model's columns.
            row_indices: The rows on which the model was called. By default, all.
        """
        outputs = self._outputs[model]
        if not outputs.columns or not {*outputs.columns, *self._feature_columns} <= set(columns):
            return
        cells = [columns[name] if row_indices is None else columns[name].take(row_indices) for name in outputs.columns]
        statistics = self._get_statistics(columns).get(outputs.columns[0], {})
        if outputs.scores:
            scales.validate_scores(outputs, cells[0], statistics.get("top_score"))
        if outputs.prediction and self._has_fixed_answers(outputs, columns):
            self._validate_answers(model, cells[0])
        if outputs.confidence:
            scales.validate_confidence(outputs, cells[-1])

    def _validate_answers(self, model: int, column: Column) -> None:
        known_answers = self._get_known_answers(self._outputs[model])
        names, indices = column.distinct(self._encoder.spelling)
        is_unknown = np.array([bool(name) and name not in known_answers for name in names], bool)[indices]
        if not is_unknown.any():
            return
        if combiner := self._stored.combiner if self._classes else None:
            from scipy.special import bdtrc  # SciPy is slow to import.

            # The last row counts the answers that are no class. Its pseudocounts are below 1.
            counts = combiner.confusions.counts[model]
            training_fraction = counts[-1].sum() / counts.sum() if counts[-1].max() >= 1 else 0.0
            p_value = bdtrc(is_unknown.sum() - 1, len(indices), training_fraction)
            is_mismatch = p_value < SIGNIFICANCE_LEVEL and (
                is_unknown.mean() > 2 * training_fraction + scales.MAX_UNEXPECTED_FRACTION
            )
        else:
            # The classes are not stored, so a few unknown answers may be rare classes, unless their type differs too.
            known_types = {name.isdecimal() for name in known_answers}
            has_other_type = np.array([name.isdecimal() not in known_types for name in names], bool)[indices]
            is_evidence = len(indices) >= scales.MIN_EVIDENCE_ROWS or self._has_only_known_answers(model)
            is_suspect = is_unknown & (has_other_type | (len(indices) >= scales.MIN_EVIDENCE_ROWS))
            is_mismatch = is_evidence and is_suspect.mean() > 0.5
        if is_mismatch:
            column.refuse(
                is_unknown,
                f"is none of the answers that the router knows from {quoted(self._stored.models[model])}: "
                f"{listed(sorted(known_answers), 5)}. Write it as one of those.",
            )

    def _get_known_answers(self, outputs: OutputFeatures) -> set[str]:
        return {*outputs.common, *self._classes}

    def _strip_punctuation(self, text: str, known_answers: Collection[str]) -> str:
        spelling = self._encoder.spelling
        stripped = text.lstrip(ENCLOSING_CHARACTERS).rstrip(CLOSING_CHARACTERS)
        is_enclosed = stripped != text and spelling(text) not in known_answers and spelling(stripped) in known_answers
        return stripped if is_enclosed else text

    def _has_fixed_answers(self, outputs: OutputFeatures, columns: Columns) -> bool:
        """Return whether the model answers with a class, and not with free text."""
        if self._classes:
            return True
        if not outputs.common or not self._feature_columns <= set(columns):
            return False
        self._get_statistics(columns)
        return self._get_known_fraction(outputs) > 1 - scales.MAX_UNEXPECTED_FRACTION

    def _has_only_known_answers(self, model: int) -> bool:
        return self._get_known_fraction(self._outputs[model]) > 1 - 1e-6

    def _get_known_fraction(self, outputs: OutputFeatures) -> float:
        """Return the fraction of the training rows whose answer was empty or had an indicator."""
        indicators = (self._statistics or {}).get(outputs.columns[0], {}).get(ANSWER_INDICATORS)
        return float(indicators.mean.sum()) if indicators else 0.0

    def _get_statistics(self, columns: Columns) -> dict[str, ColumnStatistics]:
        if self._statistics is None:
            self._statistics = self._encoder.get_statistics(columns)
        return self._statistics


class ValidatedSource(Source):
    """The batches of `source`, with answers normalized and the predictor's outputs validated by `validator`."""

    def __init__(self, source: Source, validator: InputValidator) -> None:
        super().__init__(source.name, pa.table({}), source.rows)
        self._source = source
        self._validator = validator

    def has(self, column: str) -> bool:
        return self._source.has(column)

    def batches(self, columns: Collection[str]) -> Iterator[tuple[slice, Columns]]:
        for span, batch in self._source.batches(columns):
            if span.stop > span.start:
                batch = self._validator.normalize_answers(batch)
                self._validator.validate_outputs(0, batch)
            yield span, batch


def _is_empty_throughout(feature: Feature, sample: Column, source: Source) -> bool:
    """Return whether `feature` is empty on every row of `source`, whose first rows `sample` holds."""
    return feature.is_empty(sample.take(np.arange(1))) and all(
        feature.is_empty(batch[feature.column]) for _, batch in source.batches([feature.column])
    )
