"""Propensities from classifiers' scores, by stratification.

A classifier ranks the rows well, but misjudges how small the small propensities are: it cannot tell a fixed rule
from one with some exploration. So the scores only order the rows. They are cut into strata by isotonic regression, and
a row's propensity is the observed call rate of its stratum.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression, nnls
from scipy.special import xlogy

from sweeper.sampling import evenly
from trainers.arrays import Array

TREE_COUNT = 48
MAX_FOREST_ROWS = 20_000
# Adjacent strata are merged unless the likelihood-ratio statistic for their call rates exceeds this.
MIN_LIKELIHOOD_RATIO = 8.0
# A stratum supports an estimate if it reaches any of these pairs of a call count and a call rate.
SUPPORT_THRESHOLDS = ((10, 0.0), (3, 0.01), (1, 0.5))


class Propensities(NamedTuple):
    """For one model, by row."""

    values: Array
    is_supported: Array


def calibrate_propensities(scores: Array, is_called: Array) -> Propensities:
    """Return each row's propensity, and whether its stratum has enough calls to estimate anything.

    Args:
        scores: An out-of-fold score for each row, which is higher where the model is more likely to be called.
        is_called: Whether the model was called on each row.
    """
    _, score_index, row_counts = np.unique(scores, return_inverse=True, return_counts=True)
    call_counts = np.bincount(score_index, is_called)
    starts = isotonic_regression(call_counts / row_counts, weights=row_counts).blocks[:-1]
    while True:
        stratum_rows = np.add.reduceat(row_counts, starts)
        stratum_calls = np.add.reduceat(call_counts, starts)
        ratios = _compute_likelihood_ratios(stratum_rows, stratum_calls)
        if not len(ratios) or ratios.min() > MIN_LIKELIHOOD_RATIO:
            break
        starts = np.delete(starts, ratios.argmin() + 1)
    rates = stratum_calls / stratum_rows
    is_supported = np.any([(stratum_calls >= calls) & (rates >= rate) for calls, rate in SUPPORT_THRESHOLDS], 0)
    stratum_index = np.searchsorted(starts, score_index, "right") - 1
    return Propensities(rates[stratum_index], is_supported[stratum_index])


def _compute_likelihood_ratios(row_counts: Array, call_counts: Array) -> Array:
    """Return the G statistic for a difference in call rate between each stratum and the next."""
    separate = _compute_log_likelihoods(row_counts, call_counts)
    merged = _compute_log_likelihoods(row_counts[:-1] + row_counts[1:], call_counts[:-1] + call_counts[1:])
    return 2 * (separate[:-1] + separate[1:] - merged)


def _compute_log_likelihoods(row_counts: Array, call_counts: Array) -> Array:
    rates = call_counts / row_counts
    return xlogy(call_counts, rates) + xlogy(row_counts - call_counts, 1 - rates)


def score_calls_by_forest(inputs: Array, is_called: Array, is_training: Array, seed: int) -> Array:
    """Return [rows, models]: a random forest's call rates, out of bag on the training rows.

    Trees find the thresholds and intervals of a hand-written rule, which a small network blurs.
    """
    from sklearn.ensemble import RandomForestRegressor  # It is slow to import.

    training_rows = evenly(np.flatnonzero(is_training), MAX_FOREST_ROWS)
    forest = RandomForestRegressor(TREE_COUNT, min_samples_leaf=5, max_features=0.5, oob_score=True, random_state=seed)
    forest.fit(inputs[training_rows], is_called[training_rows])
    scores = forest.predict(inputs)
    scores[training_rows] = forest.oob_prediction_
    return scores


def score_calls_by_group(group_ids: Array, is_called: Array) -> Array:
    """Return [rows, models]: how far the call rate on the other rows of each row's group exceeds the overall rate.

    A rule on a customer's id shows only here, since every other model is fitted without the row's own group.
    """
    _, group_index, group_sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    deviations = is_called - is_called.mean(0)
    group_sums = np.column_stack([np.bincount(group_index, column) for column in deviations.T])
    return (group_sums[group_index] - deviations) / group_sizes[group_index, None]


def stack_scores(scores: Array, is_called: Array) -> Array:
    """Return the non-negative combination of the columns of `scores` that best predicts one model's `is_called`."""
    centred = scores - scores.mean(0)
    return centred @ nnls(centred, is_called - is_called.mean())[0]
