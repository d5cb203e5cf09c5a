"""From a table's columns to a router's inputs. Training and routing share it, so that they read a row alike."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sweeper.features import keys, kinds
from sweeper.features.feature import FARTHEST, Block, Feature, InputStatistics
from sweeper.features.image import Image
from sweeper.features.outputs import OutputFeatures
from sweeper.features.ridge import FittedRidge, Ridge, Targets, fit_ridge
from sweeper.features.wide import WideNumbers, fit_wide
from sweeper.features.words import BUCKETS, Vocabulary, Words
from sweeper.plain import (
    build_from_stored_fields,
    deserialize_with_class,
    from_plain,
    get_schema,
    get_stored_fields,
    serialize_with_class,
    to_plain,
    validate_keys,
)
from sweeper.schemas import ENCODER_KEYS
from sweeper.table.answers import AnswerColumns
from sweeper.table.cells import Column
from sweeper.table.labels import Spelling
from sweeper.table.source import Columns
from trainers.arrays import Array
from trainers.data import CONSTANT, LEADING_INPUTS, FoldInputs

INDICATOR_SCALE = 0.5
# However many numbers the user gives, together they weigh at most as much as this many. Otherwise they would drown
# the predictor's own outputs, which usually say more.
WEIGHT_OF_NUMBERS = 4
WORD_PENALTIES = (3.0, 10.0, 30.0, 100.0)
ESTIMATES = "estimates"

# By the name of the block.
type ColumnStatistics = dict[str, InputStatistics]


class Fitted(NamedTuple):
    encoder: Encoder
    # The inputs of the rows that it was fitted on, made so that none holds its own fold's outcomes.
    inputs: Array
    # For each input, the experts whose answers it is made from.
    needs: tuple[frozenset[int], ...]
    # What those rows' words say about each model, if any feature has words.
    word_estimates: Array | None
    # Under cross-validation, the inputs that each fold makes for itself, if any.
    fold_inputs: FoldInputs | None


@dataclass(frozen=True)
class Encoder:
    """Turns columns into a router's inputs."""

    features: Sequence[Feature]
    # The predictor's outputs, followed by the experts' if the router may be a chain.
    outputs: Sequence[OutputFeatures]
    spelling: Spelling
    # Words and wide numbers reach the router through a regression each.
    vocabulary: Vocabulary | None
    word_ridge: Ridge | None
    wide: WideNumbers | None
    wide_ridge: Ridge | None
    mean: Array
    scale: Array

    @classmethod
    def fit(
        cls,
        features: Sequence[Feature],
        models: Sequence[AnswerColumns],
        spelling: Spelling,
        training: Columns,
        rows: Targets,
        reduce_wide: bool = True,
    ) -> Fitted:
        """`training` may be any rows, and `rows` says what is known of them."""
        count = len(rows.targets)
        outputs = [OutputFeatures.fit(model, training, spelling) for model in models]
        encoder = cls(features, outputs, spelling, None, None, None, None, np.empty(0), np.empty(0))
        feature_blocks, ridges = encoder._feature_blocks(training), list[FittedRidge]()
        if parts := encoder._words(training):
            vocabulary = Vocabulary.fit(parts, count)
            ridges.append(fit_ridge(vocabulary.tf_idf(parts, count), rows, WORD_PENALTIES))
            encoder = replace(encoder, vocabulary=vocabulary, word_ridge=ridges[-1].ridge)
        if reduce_wide and (found := fit_wide(_numbers(feature_blocks), rows)):
            ridges.append(found[1])
            encoder = replace(encoder, wide=found[0], wide_ridge=found[1].ridge)
        blocks = encoder._blocks(training, count, encoder._narrowed(feature_blocks)[0], [r.out_of_fold for r in ridges])
        mean, scale = _scaling(blocks)
        encoder = replace(encoder, mean=mean, scale=scale)
        needs = tuple(block.needs for block in blocks for _ in range(block.values.shape[1]))
        word_estimates = ridges[0].out_of_fold if parts else None
        return Fitted(
            encoder, encoder._standardised(blocks, count), needs, word_estimates, encoder._by_fold(blocks, ridges)
        )

    @property
    def image(self) -> Image | None:
        return next((feature for feature in self.features if isinstance(feature, Image)), None)

    def columns(self, asked: Collection[int]) -> list[str]:
        """What `inputs` reads once the models in `asked` have answered."""
        own = [feature.column for feature in self.features if feature is not self.image]
        return own + [c for number, model in enumerate(self.outputs) if number in asked for c in model.columns]

    def inputs(self, columns: Columns, rows: int) -> Array:
        """float32 [rows, inputs]. A model whose columns are absent counts as having given no answer."""
        return self._standardised(self._make_blocks(columns, rows), rows)

    def get_statistics(self, columns: Columns) -> dict[str, ColumnStatistics]:
        """Return the training statistics of the inputs, by `Block.column`. Of blocks of one name, the first counts.

        The first row of the features in `columns` shows which inputs each column gives. Its values do not matter.
        """
        row = {name: columns[name].take(np.arange(1)) for name in self.columns([])}
        statistics: dict[str, ColumnStatistics] = {}
        deviation = np.where(np.isfinite(self.scale), self.scale, 0)
        start = 0
        for block in self._make_blocks(row, 1):
            span = slice(start, start + block.values.shape[1])
            by_name = statistics.setdefault(block.column, {})
            by_name.setdefault(block.name, InputStatistics(self.mean[span], deviation[span]))
            start = span.stop
        return statistics

    def estimate_empty_fraction(self, feature: Feature, columns: Columns, statistics: InputStatistics | None) -> float:
        """Return about the largest fraction of the training rows on which `feature` may have been empty.

        Args:
            feature: One of `features`.
            columns: Rows of all features, on which `feature` is empty.
            statistics: Those of its first block. Without one, the empty value is looked up as a word.
        """
        if statistics or not self.vocabulary:
            return feature.estimate_empty_fraction(statistics) if statistics else 1.0
        preceding = self.features[: self.features.index(feature)]
        part_index = len(replace(self, features=preceding)._words(columns))
        bucket = part_index * BUCKETS + feature.words(columns[feature.column])[0].buckets[0]
        return float(np.exp(1 - self.vocabulary.idf[self.vocabulary.buckets == bucket]).sum())

    def _make_blocks(self, columns: Columns, rows: int) -> list[Block]:
        absent = [model for model in self.outputs if not set(model.columns) <= set(columns)]
        if absent:
            nothing = Column("", "", pa.nulls(rows, pa.large_string()), np.arange(rows))
            columns = {name: nothing for model in absent for name in model.columns} | dict(columns)
            outputs = [replace(model, may_be_empty=True) if model in absent else model for model in self.outputs]
            return replace(self, outputs=outputs)._make_blocks(columns, rows)
        (own, wide), estimates = self._narrowed(self._feature_blocks(columns)), []
        if self.vocabulary and self.word_ridge:
            estimates.append(self.word_ridge.estimate(self.vocabulary.tf_idf(self._words(columns), rows)))
        if self.wide_ridge:
            estimates.append(self.wide_ridge.estimate(wide))
        return self._blocks(columns, rows, own, estimates)

    def without_predictor(self, row: Columns) -> Array:
        """The first inputs, which come from the predictor, as they are when it gives nothing. `row` is any one row."""
        predictor = self.outputs[0]
        blocks = list(predictor.blocks(row, predictor.answers(row, self.spelling)))
        width = 1 + sum(block.values.shape[1] for block in blocks)
        return self.inputs({name: row[name] for name in self.columns([])}, 1)[0, :width]

    def key_columns(self, with_predictor: bool) -> list[str]:
        """What `keys` reads."""
        return [feature.column for feature in self.features] + self.outputs[0].columns * with_predictor

    def keys(self, columns: Columns, rows: int) -> tuple[Array, Array]:
        """Each row's key from its features alone, and from the predictor's outputs too if `columns` holds them."""
        own, predictor = [feature.hashes(columns[feature.column]) for feature in self.features], self.outputs[0]
        outputs = predictor.hashes(columns, self.spelling) if set(predictor.columns) <= set(columns) else []
        return keys.combined(own, rows), keys.combined(own + outputs, rows)

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Its part for JSON, and its arrays."""
        described = {
            "features": [serialize_with_class(feature) for feature in self.features],
            "outputs": [to_plain(model) for model in self.outputs],
            "spelling": to_plain(self.spelling),
        }
        records = [
            ("words", self.vocabulary),
            ("words", self.word_ridge),
            ("wide", self.wide),
            ("wide", self.wide_ridge),
        ]
        arrays = {
            f"{prefix}.{key}": array
            for prefix, record in records
            if record
            for key, array in get_stored_fields(record).items()
        }
        return described, {"mean": self.mean, "scale": self.scale, **arrays}

    @classmethod
    def restore(cls, described: Mapping[str, Any], arrays: Mapping[str, Array]) -> Encoder:
        """Return the encoder whose `stored` gave `described` and `arrays`. Raise `ValueError` for an unknown key."""
        validate_keys("encoder", described, ENCODER_KEYS)
        unread_arrays = dict(arrays)

        def pop_record(record_type: Any, prefix: str) -> Any:
            stored_keys = [
                key for key in get_schema(record_type).field_names_by_key if f"{prefix}.{key}" in unread_arrays
            ]
            values = {key: unread_arrays.pop(f"{prefix}.{key}") for key in stored_keys}
            return build_from_stored_fields(record_type, values) if values else None

        encoder = cls(
            [deserialize_with_class(kinds.FEATURE_KINDS, feature) for feature in described["features"]],
            [from_plain(OutputFeatures, model) for model in described["outputs"]],
            from_plain(Spelling, described["spelling"]),
            pop_record(Vocabulary, "words"),
            pop_record(Ridge, "words"),
            pop_record(WideNumbers, "wide"),
            pop_record(Ridge, "wide"),
            unread_arrays.pop("mean"),
            unread_arrays.pop("scale"),
        )
        validate_keys("encoder", unread_arrays, ())
        return encoder

    def _words(self, columns: Columns) -> list[Words]:
        return [
            part for feature in self.features if feature.has_words for part in feature.words(columns[feature.column])
        ]

    def _feature_blocks(self, columns: Columns) -> list[Block]:
        """Those of the user's features."""
        features = (feature for feature in self.features if feature is not self.image)
        return [
            block._replace(column=feature.column)
            for feature in features
            for block in feature.blocks(columns[feature.column])
        ]

    def _narrowed(self, own: list[Block]) -> tuple[list[Block], Array | None]:
        """`own` with only the kept few of the wide numbers, and all of those, standardised."""
        if self.wide is None:
            return own, None
        numbers = _numbers(own)
        wide, gone = self.wide.standardised(numbers), {id(numbers[place]) for place in self.wide.blocks}
        return [*(block for block in own if id(block) not in gone), Block(wide[:, self.wide.kept], "shared")], wide

    def _blocks(self, columns: Columns, rows: int, own: list[Block], estimates: list[Array]) -> list[Block]:
        """The leading inputs, all else that is known before any call, and then what the experts' answers add."""
        blocks = list(self._unordered_blocks(columns, own, estimates))
        leading = {"constant": Block(np.ones((rows, 1))), "top_score": Block(np.zeros((rows, 1)))}
        leading |= {block.name: block for block in blocks if block.name in LEADING_INPUTS and not block.needs}
        others = [block for block in blocks if block.needs or block.name not in LEADING_INPUTS]
        return [leading[name] for name in LEADING_INPUTS if name in leading] + others

    def _unordered_blocks(self, columns: Columns, own: list[Block], estimates: list[Array]) -> Iterator[Block]:
        answers = [model.answers(columns, self.spelling) for model in self.outputs]

        def make_output_blocks(model: int) -> Iterator[Block]:
            outputs = self.outputs[model]
            for block in outputs.blocks(columns, answers[model]):
                yield block._replace(needs=frozenset({model} - {0}), column=outputs.columns[0])

        yield from make_output_blocks(0)
        yield from own
        if estimates:
            yield Block(np.concatenate(estimates, 1), name=ESTIMATES)
        for expert in range(1, len(self.outputs)):
            yield from make_output_blocks(expert)
        numbering: dict[str, int] = {}
        codes = {number: given.codes(numbering) for number, given in enumerate(answers) if given and len(answers) > 1}
        for one, other in combinations(codes, 2):
            agree = (codes[one] == codes[other]) & (codes[one] >= 0)
            yield Block(agree[:, None], "indicators", needs=frozenset({one, other} - {0}))

    def _standardised(self, blocks: Sequence[Block], rows: int) -> Array:
        inputs = np.empty((rows, len(self.mean)), np.float32)
        start = 0
        for block in blocks:
            span = slice(start, start + block.values.shape[1])
            inputs[:, span] = self._scaled(block.values, span)
            start = span.stop
        inputs[np.isnan(inputs)] = 0
        return inputs

    def _scaled(self, values: Array, span: slice) -> Array:
        return ((values - self.mean[span]) / self.scale[span]).clip(-FARTHEST, FARTHEST)

    def _by_fold(self, blocks: Sequence[Block], ridges: Sequence[FittedRidge]) -> FoldInputs | None:
        within = [ridge.within_folds for ridge in ridges if ridge.within_folds is not None]
        if not within:
            return None
        values, place = np.concatenate(within, 2), [block.name for block in blocks].index(ESTIMATES)
        first = sum(block.values.shape[1] for block in blocks[:place])
        return FoldInputs(first, self._scaled(values, slice(first, first + values.shape[2])).astype(np.float32))


def _numbers(own: Sequence[Block]) -> list[Block]:
    return [block for block in own if block.scaling == "shared"]


def _scaling(blocks: Sequence[Block]) -> tuple[Array, Array]:
    """What to subtract from each input, and what to divide it by."""
    sharing = sum(block.values.shape[1] for block in blocks if block.scaling == "shared")
    means, scales = [], []
    for block in blocks:
        values = np.ma.masked_invalid(block.values) if np.isnan(block.values).any() else block.values
        mean, deviation = (np.ma.filled(f(0, dtype=np.float64), 0) for f in (values.mean, values.std))
        scale = {
            "standard": deviation,
            "indicators": np.full_like(deviation, INDICATOR_SCALE),
            "shared": deviation * max(1, sharing / WEIGHT_OF_NUMBERS) ** 0.5,
        }[block.scaling]
        means.append(mean)
        # What never varied in training can teach nothing, so it stays 0 whatever comes later.
        scales.append(np.where(deviation > 1e-12 * np.abs(mean), scale, np.inf))
    mean, scale = np.concatenate(means), np.concatenate(scales)
    mean[CONSTANT], scale[CONSTANT] = 0, 1
    return mean, scale
