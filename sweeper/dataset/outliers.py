"""Winsorizing isolated losses, such as those of a mistyped target, which would otherwise decide the sweep.

A huge loss that recurs for one model is that model's risk, and is kept. One that all models share on a row says nothing
about which to choose.
"""

from typing import NamedTuple

import numpy as np

from trainers.arrays import Array

# At most one row, and one more for each of this many training rows, can be an outlier.
ROWS_PER_OUTLIER = 200
# An outlier's loss is over this many times the largest loss of the other rows.
OUTLIER_RATIO = 10
# The models share a row's loss if the largest is at most this many times the smallest.
SHARED_LOSS_RATIO = 2


class LossOutliers(NamedTuple):
    """The indices of the rows whose losses were reduced, and the `cap` to which they were."""

    rows: Array
    cap: float


def winsorize_losses(loss: Array, rows: Array) -> LossOutliers:
    """Cap the outliers among some `rows` of `loss` [all rows, models] in place. An unobserved loss is NaN.

    At most one of the outliers is a row on which the models' losses differ much.
    """
    row_maxima = np.nan_to_num(loss[rows]).max(1)
    order = np.argsort(-row_maxima)[: 2 + len(rows) // ROWS_PER_OUTLIER]
    largest = row_maxima[order]
    candidates = loss[rows[order]]
    is_shared = (SHARED_LOSS_RATIO * candidates >= largest[:, None]).sum(1) >= (~np.isnan(candidates)).sum(1).clip(2)
    is_gap = (largest[:-1] > OUTLIER_RATIO * largest[1:]) & (largest[1:] > 0) & ((~is_shared).cumsum()[:-1] <= 1)
    outlier_count = int(np.flatnonzero(is_gap).max(initial=-1)) + 1
    outliers = LossOutliers(np.sort(rows[order[:outlier_count]]), float(largest[outlier_count]))
    loss[outliers.rows] = np.minimum(loss[outliers.rows], outliers.cap)
    return outliers
