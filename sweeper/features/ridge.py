"""Many weak features, such as words or an embedding, as a few strong ones.

A router has too few rows to learn from thousands of features without overfitting. So ridge regression first
estimates from them how each model will do, and the router sees those estimates. On the rows that the regression was
fitted to, a router sees estimates that were made without that row's fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sweeper.splits import INNER_FOLDS, deal
from trainers.arrays import Array

# Conjugate gradients stop once the residual is this share of what it was. More steps would only fit the noise.
TOLERANCE = 1e-2
MOST_STEPS = 200


@dataclass(frozen=True)
class Ridge:
    coefficients: Array  # [features, targets]
    intercepts: Array

    def __reduce__(self) -> tuple[type, tuple[Array, Array]]:
        """A pickle leaves the cache out."""
        return Ridge, (self.coefficients, self.intercepts)

    def estimate(self, matrix: Any) -> Array:
        return matrix @ (self._doubles if matrix.dtype == np.float64 else self.coefficients) + self.intercepts

    @cached_property
    def _doubles(self) -> Array:
        """Otherwise every product would convert them all anew."""
        return self.coefficients.astype(np.float64, copy=False)


class Targets(NamedTuple):
    """What is known of the rows that features are fitted on."""

    targets: Array  # [rows, targets]
    units: Array
    folds: Array | None  # Each row's fold, under cross-validation.


class FittedRidge(NamedTuple):
    ridge: Ridge
    # [rows, targets]: each row's estimates, made without its fold.
    out_of_fold: Array
    # [folds, rows, targets] under cross-validation: the same, with nothing taken from the rows that a fold holds out.
    within_folds: Array | None


def fit_ridge(matrix: Any, rows: Targets, penalties: Sequence[float]) -> FittedRidge:
    """Fits every target at the best of `penalties`. `matrix` is [rows, features], dense or sparse."""
    targets, folds = rows.targets, rows.folds
    inner = _inner_folds(rows)
    held = inner == inner[0]
    misses = [
        ((_solved(matrix, targets, ~held, p).estimate(matrix[held]) - targets[held]) ** 2).mean(0) for p in penalties
    ]
    best = np.array(penalties)[np.argmin(misses, 0)]
    solved: dict[bytes, Ridge] = {}

    def out_of_fold(known: Array, by: Array) -> Array:
        estimates = np.zeros_like(targets)
        for fold in np.unique(by[known]):
            held, others = known & (by == fold), known & (by != fold)
            if (key := np.packbits(others).tobytes()) not in solved:
                solved[key] = _solved(matrix, targets, others, best)
            # A fold's own mean is mirrored in the others', and would give its rows away.
            recentre = targets.mean(0) - targets[others].mean(0)
            estimates[held] = solved[key].estimate(matrix[held]) + recentre
        return estimates

    every = np.ones(len(targets), bool)
    whole = _solved(matrix, targets, every, best)
    if folds is None:
        return FittedRidge(_scaled(whole, targets.mean(0), 1.0), out_of_fold(every, inner), None)
    within = np.stack([out_of_fold(folds != fold, inner) for fold in range(folds.max() + 1)])
    outer = out_of_fold(every, folds)
    return FittedRidge(_scaled(whole, targets.mean(0), _narrowing(outer, within, folds)), outer, within)


def _narrowing(outer: Array, within: Array, folds: Array) -> Array:
    """What brings the spread of the whole regression's estimates down to that of the folds' estimates.

    Estimates spread further the more rows they are fitted on. But costs are measured on the folds' estimates, so
    the router that ships would defer another share of new rows. The growth is carried on from the inner folds to the
    outer ones.
    """
    inner_variance = np.mean([own[folds != fold].var(0) for fold, own in enumerate(within)], 0)
    steps = np.log(1 - 1 / len(within)) / np.log(1 - 1 / INNER_FOLDS)
    return np.sqrt((inner_variance + 1e-30) / (outer.var(0) + 1e-30)).clip(0.8, 1.1) ** steps


def _scaled(ridge: Ridge, centre: Array, factor: Array | float) -> Ridge:
    """`ridge` as it is stored, with its estimates `factor` times as far from `centre`."""
    coefficients = np.ascontiguousarray(ridge.coefficients * factor, np.float32)
    return Ridge(coefficients, centre + (ridge.intercepts - centre) * factor)


def _inner_folds(rows: Targets) -> Array:
    """They follow the sweep's own folds where they can, so that two folds share the fit that leaves out both."""
    if rows.folds is not None and rows.folds.max() + 1 >= INNER_FOLDS:
        return rows.folds % INNER_FOLDS
    dealt = deal(rows.units, [1] * INNER_FOLDS, seed=0 if rows.folds is None else 1)
    return dealt if len(np.unique(dealt)) > 2 else np.arange(len(dealt)) % INNER_FOLDS


def _solved(matrix: Any, targets: Array, rows: Array, penalties: Array | float) -> Ridge:
    """The regression on some rows, by conjugate gradients on the smaller side of the centred matrix."""
    some, mean_target = matrix[rows], targets[rows].mean(0)
    mean = np.asarray(some.mean(0)).ravel()
    centred = (targets[rows] - mean_target).astype(some.dtype)
    penalties = np.asarray(penalties, some.dtype)

    def times(weights: Array) -> Array:
        return some @ weights - mean @ weights

    def transposed_times(values: Array) -> Array:
        return some.T @ values - np.outer(mean, values.sum(0))

    if some.shape[1] > some.shape[0]:
        weights = transposed_times(_conjugate_gradients(lambda v: times(transposed_times(v)) + penalties * v, centred))
    else:
        weights = _conjugate_gradients(lambda w: transposed_times(times(w)) + penalties * w, transposed_times(centred))
    return Ridge(weights, mean_target - mean @ weights)


def _conjugate_gradients(apply: Any, wanted: Array) -> Array:
    """The x for which `apply(x)` is `wanted`, for all columns at once. scikit-learn would take them one by one."""
    solution, residual, direction = np.zeros_like(wanted), wanted.copy(), wanted.copy()
    size = np.einsum("ij,ij->j", residual, residual)
    enough = TOLERANCE**2 * size
    for _ in range(MOST_STEPS):
        going = size > enough
        if not going.any():
            break
        applied = apply(direction)
        step = np.divide(size, np.einsum("ij,ij->j", direction, applied), out=np.zeros_like(size), where=going)
        solution += step * direction
        residual -= step * applied
        before, size = size, np.einsum("ij,ij->j", residual, residual)
        direction = residual + np.divide(size, before, out=np.zeros_like(size), where=going) * direction
    return solution
