"""A table made ready to train on."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sweeper.combining.combiner import Combiner
from sweeper.combining.panel import Panel, read_panel
from sweeper.dataset import notes
from sweeper.dataset.breakdown import Breakdown, read_breakdown
from sweeper.dataset.checks import refuse_rows_too_alike, validate_word_features
from sweeper.dataset.confounding import ResidualConfounding
from sweeper.dataset.coverage import LogCoverage
from sweeper.dataset.encoding_rules import DEFAULT_ENCODING_RULES, EncodingRules
from sweeper.dataset.outcomes import Logged, feature_targets, logged_outcomes
from sweeper.dataset.overview import ModelOverview, Overview
from sweeper.dataset.shortlist import choose_shortlist, shortlist_size
from sweeper.dataset.table import SplitTable, folds_of, named_columns
from sweeper.dataset.units import count_distinct, find_repeats_across_splits
from sweeper.errors import BadInput, quoted
from sweeper.features.encoder import Encoder, Fitted
from sweeper.features.feature import FitOptions
from sweeper.features.image import Image
from sweeper.features.kinds import FeatureKind
from sweeper.features.length_prices import LengthPrices, fit_length_prices
from sweeper.features.ridge import Targets
from sweeper.sampling import evenly
from sweeper.splits import TEST, VALIDATION
from sweeper.table.answers import AnswerColumns
from sweeper.table.source import Columns, Source
from sweeper.threads import in_order
from trainers.arrays import Array
from trainers.data import FoldInputs, RouterData, Splits
from trainers.routers import ROUTER_KINDS

# The encoder is fitted on at most this many training rows, evenly spread.
FITTING_ROWS = 50_000
PROSPECT_ROWS = 4_000
UNSEEN = AnswerColumns(None, None, None, [], may_be_empty=True)


class Patch(NamedTuple):
    rows: Array
    columns: Array
    values: Array


@dataclass(frozen=True)
class Dataset:
    """The rows that a sweep uses, in the table's order. It holds no part of the table itself."""

    data: RouterData
    encoder: Encoder
    units: Array
    # [2, rows]: each row's key from its features alone, and from the predictor's outputs too.
    keys: Array
    # A digest of each column that the space file names.
    fingerprint: dict[str, str]
    overview: Overview
    # What the user should know about how the table was read.
    notes: list[str]
    # What may be a mistake in the table, or limits what the results mean.
    warnings: list[str]
    # Only for a partially observed log.
    coverage: LogCoverage | None
    # As in `EstimatedLog`.
    best_is_unknown: bool
    breakdown: Breakdown
    # The inputs that the exported router makes of the training rows, where they differ from those out of fold.
    as_shipped: Patch
    # As `Encoder.without_predictor` gives them.
    without_predictor: Array
    length_prices: LengthPrices | None
    # As in `Calls`.
    shortlist: tuple[int, ...] | None
    # Where answers are to be combined: every row's, until `with_combiner` has fitted the combiner on them.
    panel: Panel | None
    # The same on up to `PROSPECT_ROWS` validation rows, where the table has the answers. It shows what they could add.
    prospect_panel: Panel | None
    combiner: Combiner | None = None


def make_dataset(
    table: SplitTable,
    rules: EncodingRules = DEFAULT_ENCODING_RULES,
    shortlist: Sequence[int] | None = None,
    validate: bool = True,
) -> Dataset:
    """Fits the encoder on the training rows, and encodes every row with it.

    `rules` and `shortlist` are those of a sweep which has already begun. Without
    `validate`, features that a new sweep would reject are accepted, so that a stored run can be reported.
    """
    spec, used, fold = table.spec, np.flatnonzero(table.split >= 0), folds_of(table)
    split = _exclude_repeated_inputs(table, (TEST,) if fold is not None else (VALIDATION, TEST))
    splits = Splits.of(split[used], fold)
    logged = logged_outcomes(table, used, splits)
    fitting = _fitting_rows(splits.train, rules.samples_by_stride) if fold is None else splits.train
    known = Targets(feature_targets(logged, fitting, rules.estimates_prices), table.units[used[fitting]], fold)
    if not shortlist and (size := shortlist_size(spec)):
        own = logged.outcomes.of_rows(fitting)
        losses = Targets(own.loss / logged.yardstick.unit, known.units, None)
        shortlist = choose_shortlist(
            spec, size, fit_encoder(table, used[fitting], known, []).inputs, losses, own.price.mean(0)
        )
    seen = shortlist or range(1, len(spec.models) if spec.space.chains else 1)
    fitted = fit_encoder(table, used[fitting], known, seen, rules)
    encoder = fitted.encoder
    unused = set(table.kinds) - {feature.column for feature in encoder.features}
    encoded = _encode(encoder, table.source, used, set(named_columns(spec).values()) - unused)
    if validate:
        refuse_rows_too_alike(table, encoded.keys[1, splits.train])
        validate_word_features(table, fitted, logged.outcomes.loss[fitting])
    as_shipped = _out_of_fold(encoded.inputs, fitting, fitted)
    data = RouterData(
        encoded.inputs,
        fitted.needs,
        encoded.images,
        logged.outcomes,
        splits,
        _fold_inputs(fitted, fitting, len(used)),
        logged.yardstick,
    )

    warnings = table.warnings + [
        f"No router in space.router reads images, so {quoted(column)} is not used." for column in unused
    ]
    warnings += notes.list_split_warnings(table, split) + notes.list_outlier_warnings(logged.outliers, used)
    coverage, best_is_unknown = None, False
    if has_gaps := not logged.asked.all():
        from sweeper.dataset.doubly_robust import estimate_partial_log  # It needs torch, which is slow to import.

        confounding = _estimate_confounding(table, used, fitting, logged.asked[fitting], known, fitted)
        data, coverage, best_is_unknown = estimate_partial_log(table, logged, data, used, confounding)
        warnings += notes.list_coverage_warnings(spec.names, coverage, data.yardstick.allowed_gap)
    return Dataset(
        data=data,
        encoder=encoder,
        units=table.units[used],
        keys=encoded.keys,
        fingerprint=encoded.fingerprint,
        overview=_overview(table, logged, data.outcomes.price, used),
        notes=notes.on_split(table, used) + notes.on_shortlist(spec, shortlist),
        warnings=warnings,
        coverage=coverage,
        best_is_unknown=best_is_unknown,
        breakdown=read_breakdown(table, used, logged.outcomes.price if has_gaps else None),
        as_shipped=as_shipped,
        without_predictor=encoder.without_predictor(table.source.read(encoder.columns([0]), used[:1])),
        length_prices=fit_length_prices(
            encoder.features, table.source, used[fitting], logged.outcomes.price[fitting], logged.asked[fitting]
        ),
        shortlist=tuple(shortlist) if shortlist else None,
        panel=read_panel(table, used, used[fitting], data) if spec.space.combines else None,
        prospect_panel=None
        if has_gaps
        else _prospect_panel(table, used, evenly(splits.validation, PROSPECT_ROWS), data),
    )


def preview_overview(table: SplitTable) -> Overview:
    """Return the overview that `make_dataset` would give for `table`, without fitting features or importing torch.

    The one difference is in a partially observed log, where mean prices are as logged and not estimated.
    """
    _kinds_in_use(table)
    used = np.flatnonzero(table.split >= 0)
    logged = logged_outcomes(table, used, Splits.of(table.split[used], folds_of(table)))
    return _overview(table, logged, logged.outcomes.price, used)


def _fitting_rows(training: Array, by_stride: bool) -> Array:
    return training[:: -(-len(training) // FITTING_ROWS)] if by_stride else evenly(training, FITTING_ROWS)


def _out_of_fold(inputs: Array, fitting: Array, fitted: Fitted) -> Patch:
    """Gives the `fitting` rows their inputs out of fold. Returns what that replaces."""
    columns = np.flatnonzero((inputs[fitting] != fitted.inputs).any(0))
    replaced = Patch(fitting, columns, inputs[np.ix_(fitting, columns)])
    inputs[fitting] = fitted.inputs
    return replaced


def _fold_inputs(fitted: Fitted, fitting: Array, rows: int) -> FoldInputs | None:
    if (own := fitted.fold_inputs) is None:
        return None
    values = np.zeros((len(own.values), rows, own.values.shape[2]), np.float32)
    values[:, fitting] = own.values
    return FoldInputs(own.first, values)


def _exclude_repeated_inputs(table: SplitTable, parts: Sequence[int]) -> Array:
    """Return each row's split, with -1 for the rows of `parts` that repeat an input of an earlier split.

    With `data.time` they stay, since inputs that recur are then part of what to expect. So they do in a run whose
    stored trials were measured on them.
    """
    split = table.split.copy()
    is_repeat = find_repeats_across_splits(table.units, split)
    for part in () if table.spec.data.time or table.source.reader_version == 1 else parts:
        split[(split == part) & is_repeat] = -1
    return split


def _estimate_confounding(
    table: SplitTable, used: Array, fitting: Array, is_called: Array, known: Targets, fitted: Fitted
) -> ResidualConfounding | None:
    """Return None unless the propensities must be learned from words or wide numbers on the `fitting` rows."""

    def get_estimates(fit: Fitted) -> Array:
        """Without experts' answers, the regressions' estimates are the last inputs."""
        regression_count = bool(fit.encoder.word_ridge) + bool(fit.encoder.wide_ridge)
        return fit.inputs[:, fit.inputs.shape[1] - regression_count * known.targets.shape[1] :]

    def refit(subset: Array) -> Array:
        targets = Targets(known.targets[subset], known.units[subset], None)
        return get_estimates(fit_encoder(table, used[fitting[subset]], targets, []))

    if table.propensity is not None or not (estimates := get_estimates(fitted)).size:
        return None
    return ResidualConfounding.from_learning_curve(fitting, is_called, known.units, estimates, refit)


def _prospect_panel(table: SplitTable, used: Array, rows: Array, data: RouterData) -> Panel | None:
    """A sweep that does not read the experts' confidences must not stop for what those columns hold."""
    try:
        if not all(model.has_answers for model in table.spec.models):
            return None
        return read_panel(table, used[rows], used[rows], replace(data, outcomes=data.outcomes.of_rows(rows)))
    except BadInput:
        return None


def fit_encoder(
    table: SplitTable,
    rows: Array,
    known: Targets,
    experts: Collection[int],
    rules: EncodingRules = DEFAULT_ENCODING_RULES,
) -> Fitted:
    """Fits the features on any `rows` of the table, given in rising order. Routers see the answers of `experts`."""
    spec, judged, kinds = table.spec, table.judged, _kinds_in_use(table)
    models = [replace(judged.outputs[0], may_be_empty=spec.data.missing == "wrong" or bool(spec.data.no_answer))]
    models += [judged.outputs[j] if j in experts else UNSEEN for j in range(1, 1 + max(experts, default=0))]
    training = table.source.read({*kinds, *(column for model in models for column in model.columns)}, rows)
    is_verbatim = rules.reads_text_verbatim
    features = [
        kind.fit(name, training[name], FitOptions(bool(spec.data.time) or name in spec.data.trusted, is_verbatim))
        for name, kind in kinds.items()
    ]
    return Encoder.fit(features, models, judged.spelling, training, known, reduce_wide=rules.reduces_wide_numbers)


def _kinds_in_use(table: SplitTable) -> dict[str, FeatureKind]:
    """The features that some router of the space reads. Refuses a router that would have nothing to read."""
    spec = table.spec
    others = {name: kind for name, kind in table.kinds.items() if kind is not Image}
    images = len(table.kinds) - len(others)
    for router in spec.space.router:
        if ROUTER_KINDS[router].reads_images and images != 1:
            raise BadInput(
                f"{table.space_path}, space.router: "
                f"{router} needs one column of images in data.features, which has {images}."
            )
        # A plain crowd set may have no inputs. Its sweep still compares the workers and their mixtures.
        has_no_inputs = not others and not spec.predictor.outputs and spec.predictor.use_outputs
        if not ROUTER_KINDS[router].reads_images and has_no_inputs:
            raise BadInput(
                f"{table.space_path}, data.features: "
                "the router would see nothing. List the columns that describe a row, "
                "or give the predictor a prediction, scores or confidence column. "
                "To compare only the models and their mixes, set predictor.use_outputs: false."
            )
    return table.kinds if spec.space.reads_images else others


def _overview(table: SplitTable, logged: Logged, prices: Array, used: Array) -> Overview:
    """A model's accuracy and its error cost are over the rows that it was asked."""
    outcomes, asked, yardstick, _ = logged

    def means(values: Array, known: bool = True, where: Array | bool = True) -> list[Any]:
        return [float(f"{mean:.12g}") if known else None for mean in values.mean(0, np.float64, where=where)]

    figures = [means(outcomes.right, yardstick.has_accuracy, asked), means(table.judged.answered), means(prices)]
    models = map(ModelOverview, *figures, means(outcomes.loss, yardstick.has_error_cost, asked), strict=True)
    features = {name: kind.kind for name, kind in table.kinds.items()}
    return Overview(
        len(used), count_distinct(table.units[used]), dict(zip(table.spec.names, models, strict=True)), features
    )


class _Encoded(NamedTuple):
    inputs: Array
    images: Array | None
    keys: Array
    fingerprint: dict[str, str]


def _encode(encoder: Encoder, source: Source, used: Array, named: set[str]) -> _Encoded:
    """Encodes the `used` rows, and digests each `named` column. The table is never held whole."""
    keys = np.empty((2, len(used)))
    image = encoder.image
    inputs = np.empty((len(used), len(encoder.mean)), np.float32)
    images = np.empty((len(used), *image.reading.shape), np.uint8) if image else None
    digests = {name: hashlib.sha256() for name in sorted(named)}

    def encode(batch: tuple[slice, Columns]) -> Columns:
        rows, whole = batch
        span = slice(*np.searchsorted(used, [rows.start, rows.stop]))
        kept, columns = used[span] - rows.start, whole
        if len(kept) < rows.stop - rows.start:
            columns = {name: column.take(kept) for name, column in whole.items()}
        if len(kept):
            inputs[span] = encoder.inputs(columns, len(kept))
            keys[:, span] = encoder.keys(columns, len(kept))
            if image and images is not None:
                images[span] = image.pixels(columns[image.column])
        return whole

    for columns in in_order(encode, source.batches(named)):
        for name, column in columns.items():
            digests[name].update(column.content())
    return _Encoded(inputs, images, keys, {name: digest.hexdigest()[:16] for name, digest in digests.items()})
