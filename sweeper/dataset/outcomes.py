"""What came of each model's answers, as routers are trained and measured on it."""

from typing import NamedTuple

import numpy as np

from sweeper.dataset.outliers import LossOutliers, winsorize_losses
from sweeper.dataset.table import SplitTable
from sweeper.errors import BadInput, quoted
from trainers.arrays import Array
from trainers.data import Outcomes, Splits
from trainers.measure import Yardstick

# A router matches a model only within this fraction of the best model's mean loss.
MAX_RELATIVE_GAP = 0.1
# For that, a model is taken to make at least this many typical errors per row.
MIN_ERROR_RATE = 1e-3


class Logged(NamedTuple):
    """The table's own outcomes on the rows in use. Where a model was not asked, they hold its mean."""

    outcomes: Outcomes
    asked: Array  # [rows, models]
    yardstick: Yardstick
    outliers: LossOutliers | None


def logged_outcomes(table: SplitTable, used: Array, splits: Splits) -> Logged:
    """Gaps are filled from the training rows among those `used`.

    A call that gave no answer has the worst loss of any, and if it has no price either, the model's mean price.
    """
    judged, spec, training = table.judged, table.spec, splits.train
    loss, price, asked = judged.loss[used], judged.price[used], judged.asked[used]
    if not (answered := (asked & ~np.isnan(loss))[training].any(0)).all():
        silent = spec.names[answered.argmin()]
        raise BadInput(
            f"{table.source.name}: no training row has an answer of {quoted(silent)}, so nothing can be "
            "learned about it. Add rows on which it was asked, or remove it from the space file."
        )
    right = np.zeros_like(loss) if judged.right is None else judged.right[used]
    yardstick = Yardstick()
    outliers = None
    # The costs in data.error_costs are stated, so none is an outlier. Test rows show any risk that capping hides.
    if spec.predictor.loss and table.source.reader_version > 1:
        outliers = winsorize_losses(loss, np.union1d(training, splits.validation))
    if spec.has_error_cost:
        known = loss[training][~np.isnan(loss[training])].astype(np.float64)
        unit = _typical(known)
        best_loss = max(np.nanmean(loss[training], 0, np.float64).min(), MIN_ERROR_RATE * unit)
        max_gap = float(f"{MAX_RELATIVE_GAP * best_loss:.3g}")
        yardstick = Yardstick(judged.right is not None, True, unit, float(known.max()) or 1.0, max_gap=max_gap)
        loss[np.isnan(loss) & asked] = yardstick.worst
        for number, share in judged.unscored.items():
            loss[:, number] += share[used] * (yardstick.worst - loss[:, number])
    for values in (loss, right, price):
        for model in np.flatnonzero(np.isnan(values).any(0)):
            empty = np.isnan(values[:, model])
            own = values[training, model][~empty[training]]
            values[empty, model] = own.mean() if len(own) else 0
    return Logged(Outcomes(loss, right, price), asked, yardstick, outliers)


def feature_targets(logged: Logged, rows: Array, includes_price: bool) -> Array:
    """What words and wide numbers estimate on some rows.

    That is how the predictor does, each expert's gain, how dear the row is, and who was asked.
    """
    outcomes, asked = logged.outcomes.of_rows(rows), logged.asked[rows]
    loss, means = outcomes.loss.astype(np.float64), outcomes.price.mean(0)
    targets = [1 - loss[:, :1], loss[:, :1] - loss[:, 1:]]
    if np.ptp(outcomes.price, axis=0).any() and includes_price:
        dearness = (outcomes.price[:, means > 0] / means[means > 0]).mean(1, keepdims=True)
        targets.append(np.log(dearness + 0.01))
    return np.concatenate([*targets, asked[:, ~asked.all(0)]], 1)


def _typical(losses: Array) -> float:
    """The size of the errors that make up most of the loss. If losses are 0 or 1, it is 1."""
    apart = np.abs(losses - np.quantile(losses, 0.5, method="lower"))
    return float(f"{(apart**2).sum() / apart.sum():.3g}") if apart.any() else 1.0
