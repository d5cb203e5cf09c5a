"""Doubly robust estimates of every model's outcome on every row, from a log in which only some models were called.

For each row and model, the estimate is

    expected + called / propensity * (logged - expected)

where `expected` is a regression on the row's features. Its mean is right if either the regression or the propensity
is. Both are fitted out of fold, and no training or validation row's estimate depends on a test row. This assumes that
the choice of model depends on the features and the time alone, and not on what the models would have answered.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from sweeper.dataset.confounding import Bias, ResidualConfounding
from sweeper.dataset.coverage import MIN_UNSUPPORTED_FRACTION, LogCoverage
from sweeper.dataset.outcomes import Logged
from sweeper.dataset.propensity import calibrate_propensities, score_calls_by_forest, score_calls_by_group, stack_scores
from sweeper.dataset.table import SplitTable
from sweeper.splits import INNER_FOLDS, TEST, TRAIN, VALIDATION, deal, inner_folds
from trainers.arrays import Array
from trainers.correctness import Amounts, Chances, cross_fitted
from trainers.data import Outcomes, RouterData, Splits

# A model that answered under half of the training rows, and fewer than this, is not measured at all.
MIN_TRAINING_ANSWERS = 60

type ObjectiveFactory = Callable[[Array, Array], Chances]


class EstimatedLog(NamedTuple):
    """The rows with estimated outcomes, and the limits of those estimates."""

    data: RouterData
    coverage: LogCoverage
    # Whether a partly unsupported model does better on its supported rows than the best single model does on all.
    best_is_unknown: bool


class _NuisanceFitter:
    """Fits the propensities and the regressions for each split.

    Where the splits are random, they share one distribution, and one fit on the training rows serves all. Where the
    table or the time gives them, both the calls and the outcomes may shift. Each split then gets a fit that has seen
    its own rows and the earlier splits', with the split and the time as inputs.
    """

    def __init__(self, table: SplitTable, data: RouterData, used: Array) -> None:
        self._seed = table.spec.data.seed
        self._group_ids = table.units[used]
        self._split = table.split[used]
        self._split[data.splits.train] = TRAIN  # Cross-validation also trains on the validation rows.
        self._is_exchangeable = table.moments is None and table.given_split is None
        self._has_logged_propensities = table.propensity is not None
        # A group that is no feature may have been assigned to a model at random.
        self._features_give_groups = table.spec.data.group in (None, *table.spec.data.features)
        self._data = replace(data, fold_inputs=None)
        if not self._is_exchangeable:
            covariates = _make_shift_covariates(self._split, None if table.moments is None else table.moments[used])
            needs = data.needs + (frozenset[int](),) * covariates.shape[1]
            self._data = replace(self._data, inputs=np.hstack([data.inputs, covariates]), needs=needs)

    def predict_means(self, objective: Chances) -> Array:
        """Return [rows, models]: the out-of-fold estimates of `objective`'s means."""
        if self._is_exchangeable:
            folds = inner_folds(self._data.splits, self._data.splits.train, self._group_ids)
            return self._fit(objective, self._split == TRAIN, folds)
        means = np.empty(objective.truth.shape, np.float32)
        for is_in_split, is_seen in self._iterate_splits():
            folds = np.unique(deal(self._group_ids[is_seen], [1] * INNER_FOLDS, seed=0), return_inverse=True)[1]
            means[is_in_split] = self._fit(objective, is_seen, folds)[is_in_split]
        return means

    def estimate_propensities(self, is_called: Array) -> tuple[Array, Array]:
        """Return [rows, models] each: the propensities of `is_called`, and whether the log supports each cell."""
        network_scores = self.predict_means(Chances.of(is_called))
        propensities = np.ones(is_called.shape, np.float32)
        is_supported = np.ones(is_called.shape, bool)
        forest_scores = None
        for is_in_split, is_seen in self._iterate_splits():
            is_pooled = is_seen if self._is_exchangeable else is_in_split
            scores = [network_scores[is_pooled]]
            if not self._has_logged_propensities:
                if not self._is_exchangeable or forest_scores is None:
                    forest_scores = score_calls_by_forest(self._data.inputs, is_called, is_pooled, self._seed)
                scores.append(forest_scores[is_pooled])
                if self._features_give_groups:
                    scores.append(score_calls_by_group(self._group_ids[is_pooled], is_called[is_pooled]))
            for model, is_model_called in enumerate(is_called[is_pooled].T):
                stacked = stack_scores(np.column_stack([own[:, model] for own in scores]), is_model_called)
                calibrated = calibrate_propensities(stacked, is_model_called)
                propensities[is_in_split, model] = calibrated.values[is_in_split[is_pooled]]
                is_supported[is_in_split, model] = calibrated.is_supported[is_in_split[is_pooled]]
        return propensities, is_supported

    def _iterate_splits(self) -> Iterator[tuple[Array, Array]]:
        """Yield the mask of each split's rows, and the mask of those and the earlier splits' rows."""
        for split in (TRAIN, VALIDATION, TEST):
            if (self._split == split).any():
                yield self._split == split, self._split <= split

    def _fit(self, objective: Chances, is_training: Array, folds: Array) -> Array:
        splits = Splits.of(np.where(is_training, TRAIN, TEST), folds)
        return cross_fitted(replace(self._data, splits=splits), objective, self._seed)


def estimate_partial_log(
    table: SplitTable, logged: Logged, data: RouterData, used: Array, confounding: ResidualConfounding | None
) -> EstimatedLog:
    """Replace the outcomes of `data` by doubly robust estimates. An unsupported cell counts as the worst outcome.

    Args:
        table: The table that `data` was encoded from.
        logged: The table's own outcomes on the `used` rows.
        data: The inputs and the splits of those rows.
        used: The indices of the table's rows that the sweep uses.
        confounding: What the propensities miss, where they are estimated from words or embeddings.
    """
    known, is_called, yardstick, _ = logged
    training = data.splits.train
    fitter = _NuisanceFitter(table, data, used)
    propensities, is_supported = fitter.estimate_propensities(is_called)
    if table.propensity is not None:
        propensities = np.where(is_called, table.propensity[used], propensities)
        if is_called.sum(1).max() == 1:  # With one call per row, a propensity of 1 leaves 0 for every other model.
            is_supported &= is_called | ~(is_called & (propensities > 1 - 1e-6)).any(1, keepdims=True)
    is_measured = (is_called[training].mean(0) >= 0.5) | (is_called[training].sum(0) >= MIN_TRAINING_ANSWERS)
    is_supported &= is_measured
    inverse_propensities = np.where(is_supported, 1 / propensities.clip(1e-30), 0).astype(np.float32)
    uncalled_fractions = 1 - is_called[training].mean(0, np.float32)
    coverage = LogCoverage(
        is_called, inverse_propensities, is_measured, uncalled_fractions, 1.0, *np.zeros((2, data.models))
    )
    weights = coverage.weights
    profile = coverage.compute_bias_profile(slice(None))

    def estimate_outcomes(values: Array, make_objective: ObjectiveFactory, unit: Array | float = 1.0) -> Array:
        expected = unit * fitter.predict_means(make_objective(values / unit, is_called))
        return (expected + weights * (values - expected)).astype(values.dtype)

    def estimate_bias(values: Array, value_range: float) -> Bias:
        no_bias = Bias(*np.zeros((2, data.models), values.dtype))
        return confounding.estimate_bias(values, value_range) if confounding else no_bias

    right = known.right
    right_bias = loss_bias = estimate_bias(known.right, 1.0)
    if yardstick.has_accuracy:
        right = np.where(is_supported, estimate_outcomes(known.right, Chances.of) - right_bias.value * profile, 0)
    loss = 1 - right
    max_loss = 1.0
    if yardstick.has_error_cost:
        max_loss = min(yardstick.worst, float(known.loss[training].mean(0).max()) + 2 * yardstick.unit)
        loss_bias = estimate_bias(known.loss, max_loss)
        loss = estimate_outcomes(known.loss, Amounts.of, yardstick.unit) - loss_bias.value * profile
        loss = np.where(is_supported, loss, np.float32(max_loss))
    price = known.price
    if (price_varies := np.ptp(price, axis=0) > 0).any():
        mean_price = price[training].mean(0).clip(1e-300)
        price = np.where(price_varies, estimate_outcomes(price, Amounts.of, mean_price), price)

    training_weights = weights[training].astype(np.float64)
    typical_weights = ((training_weights**2).sum(0) / training_weights.sum(0).clip(1)).clip(1)
    yardstick = replace(yardstick, weight=float(typical_weights.mean()), weights=tuple(typical_weights.tolist()))
    coverage = replace(
        coverage, max_loss=max_loss, loss_bias_bound=loss_bias.bound, accuracy_bias_bound=right_bias.bound
    )
    return EstimatedLog(
        replace(data, outcomes=Outcomes(loss, right, price), yardstick=yardstick),
        coverage,
        _is_best_model_unknown(loss[training], is_supported[training]),
    )


def _make_shift_covariates(split: Array, moments: Array | None) -> Array:
    """Return inputs that tell a row's split, and with `moments` how late it lies within that split."""
    columns = []
    for is_in_split in (split == part for part in np.unique(split)):
        columns.append(2.0 * is_in_split)
        if moments is not None:
            columns.append(np.zeros(len(split)))
            columns[-1][is_in_split] = 6 * (rankdata(moments[is_in_split]) / is_in_split.sum() - 0.5)
    return np.column_stack(columns).astype(np.float32)


def _is_best_model_unknown(loss: Array, is_supported: Array) -> bool:
    is_partly_supported = is_supported.any(0) & (is_supported.mean(0) <= 1 - MIN_UNSUPPORTED_FRACTION)
    supported_loss = (loss * is_supported).sum(0) / is_supported.sum(0).clip(1)
    return bool((is_partly_supported & (supported_loss < loss.mean(0).min())).any())
