"""Intervals on the test rows for one router's mean, or for a weighted difference between several."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from sweeper.results.evaluator import Evaluator, Played
from sweeper.results.findings import Estimate
from sweeper.results.margins import estimate
from trainers.arrays import Array

# Each router's coefficient, and its outcomes on the test rows.
type Terms = Sequence[tuple[float, Played]]


def estimate_contrast(
    evaluator: Evaluator,
    terms: Terms,
    metric: Literal["loss", "right"] = "loss",
    cost_weight: float = 0.0,
    row_mask: Array | None = None,
) -> Estimate:
    """Estimate the mean of the weighted sum of `terms`.

    In a partially observed log, an unsupported cell may hold any outcome. The interval then spans all of them, and the
    residual confounding, in addition to the sampling error. Cells that cancel between the terms add nothing.

    Args:
        evaluator: Has the test rows that `terms` were measured on.
        terms: The routers to sum.
        metric: The per-row outcome to sum.
        cost_weight: How much of each router's cost is added to that outcome.
        row_mask: The subset of the test rows to use. By default, all.
    """
    subset = slice(None) if row_mask is None else row_mask
    values = sum(weight * (getattr(played, metric) + cost_weight * played.cost) for weight, played in terms)
    values = np.asarray(values)[subset]
    group_ids = evaluator.units("test")
    if row_mask is not None:
        group_ids = np.unique(group_ids[subset], return_inverse=True)[1]
    error_size = evaluator.yardstick.unit if metric == "loss" else 1.0
    if (coverage := evaluator.coverage) is None:
        return estimate(values, group_ids, error_size)

    rows = evaluator.rows("test")[subset]
    coefficients = np.zeros((len(rows), evaluator.models))
    for weight, played in terms:
        coefficients[np.arange(len(rows)), played.endings.column[subset]] += weight
    inverse_propensities = coverage.inverse_propensities[rows].astype(np.float64)
    is_unsupported = inverse_propensities == 0
    # An unsupported cell holds the worst outcome. This moves it to the middle of its range.
    to_midpoint = -coverage.max_loss / 2 if metric == "loss" else 0.5
    bias_bounds = coverage.loss_bias_bound if metric == "loss" else coverage.accuracy_bias_bound
    bias_bounds = bias_bounds * coverage.compute_bias_profile(rows)
    bias_bound = (np.abs(coefficients) * np.where(is_unsupported, abs(to_midpoint), bias_bounds)).sum(1).mean()
    values = values + to_midpoint * (coefficients * is_unsupported).sum(1)
    weight = _compute_dominant_weight(coefficients, inverse_propensities, coverage.is_called[rows])
    sampled = estimate(values, group_ids, error_size * weight)
    return Estimate(sampled.value, sampled.margin + float(bias_bound))


def _compute_dominant_weight(coefficients: Array, inverse_propensities: Array, is_called: Array) -> float:
    """Return the weight of the calls that make up most of the variance, whether or not the test rows include any."""
    weights = np.abs(coefficients) * inverse_propensities
    call_probabilities = np.maximum(is_called, 1 / inverse_propensities.clip(1))
    variances = weights**2 * call_probabilities
    return max(1.0, float(np.sqrt((variances * weights**2).sum() / max(variances.sum(), 1e-300))))
