"""The bias that remains where the choice of model depends on words or an embedding in ways that were not learned.

With thousands of weak features, a regression learns only part of the true propensity. The rest acts as an unobserved
confounder, which doubly robust estimates do not remove. Its variance is extrapolated from the learning curve: with n
rows, the explained variance is about total * n / (n + n0), so two values of n give the total. The unlearned part is
assumed to relate to the outcome as the learned part does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from sweeper.dataset.propensity import calibrate_propensities
from sweeper.splits import deal
from trainers.arrays import Array

# The extrapolation assumes that at least this fraction of the propensity's variance has been learned.
MIN_LEARNED_FRACTION = 0.15
# Calls depend on the features if row count * R² exceeds this, which is about three standard errors.
MIN_CHI_SQUARED = 9.0
# Scales the sampling error of the learning curve's slope to about a 95 % bound.
GROWTH_ERROR_FACTOR = 3.5
# The estimated bias is uncertain by at least this fraction of itself.
MIN_RELATIVE_BOUND = 0.25


class Bias(NamedTuple):
    """By model: how far an estimate is expected to lie above the truth, and how far `value` itself may be off."""

    value: Array
    bound: Array


@dataclass(frozen=True)
class ResidualConfounding:
    """What was learned about the calls on some training rows, and how much was not.

    Attributes:
        rows: The indices of those rows.
        is_called: [rows, models], whether each model was called.
        propensities: [rows, models], out of fold, from the words and embeddings alone.
        unlearned_variances: [models, 2], the variance of the true propensity around `propensities`, as estimated and
            at most.
    """

    rows: Array
    is_called: Array
    propensities: Array
    unlearned_variances: Array

    @classmethod
    def from_learning_curve(
        cls, rows: Array, is_called: Array, group_ids: Array, estimates: Array, refit: Callable[[Array], Array]
    ) -> Self:
        """Compare the fit on all `rows` with the fits on each half of them.

        Args:
            rows: The indices of the rows that the encoder was fitted on.
            is_called: [rows, models], whether each model was called.
            group_ids: Each row's independent group.
            estimates: [rows, columns], the encoder's out-of-fold regression estimates.
            refit: Returns `estimates` for the rows at some positions in `rows`, from an encoder fitted on those alone.
        """
        propensities, variance = _regress_calls(estimates, is_called)
        call_variance = is_called.var(0)
        chi_squared = len(rows) * variance / call_variance.clip(1e-12)
        if not (is_dependent := chi_squared > MIN_CHI_SQUARED).any():
            return cls(rows, is_called, propensities, np.zeros((len(variance), 2)))
        half = deal(group_ids, [1, 1], seed=2)
        halves = [np.flatnonzero(half == side) for side in (0, 1)]
        half_variance = np.mean([_regress_calls(refit(subset), is_called[subset])[1] for subset in halves], 0)
        growth = (variance / half_variance.clip(1e-12)).clip(1, 2)
        max_growth = growth * (1 + GROWTH_ERROR_FACTOR * np.sqrt((growth - 1) / chi_squared.clip(1)))
        learned_fractions = (2 - np.array([growth, max_growth])).clip(MIN_LEARNED_FRACTION)
        total_variances = np.minimum(variance / learned_fractions, call_variance)
        return cls(rows, is_called, propensities, ((total_variances - variance).clip(0) * is_dependent).T)

    def estimate_bias(self, outcomes: Array, outcome_range: float) -> Bias:
        """Estimate the bias of each model's doubly robust mean.

        Args:
            outcomes: [all rows, models], the logged outcomes.
            outcome_range: The difference between the worst and the best mean outcome.
        """
        bias = Bias(*np.zeros((2, len(self.unlearned_variances)), outcomes.dtype))
        for model in np.flatnonzero(self.unlearned_variances.any(1)):
            is_called = self.is_called[:, model]
            propensities = self.propensities[:, model]
            variances = self.unlearned_variances[model]
            # At 1 the calls follow a fixed rule, and the log shows nothing of how the uncalled rows differ.
            determinism = (variances / max(1e-12, is_called.var() - propensities.var())).clip(max=1)
            slope = 0.0
            if np.ptp(propensities[is_called]):
                slope = np.polyfit(propensities[is_called], outcomes[self.rows[is_called], model], 1)[0]
            # Selection into the called rows attenuates the slope.
            likely, largest = slope * determinism * (1 - is_called.mean()) / (1 - determinism).clip(0.5)
            uncalled_fraction = 1 - propensities[is_called].mean()
            bias.value[model] = likely
            bias.bound[model] = max(
                abs(largest - likely),
                abs(likely) * (determinism[0] + MIN_RELATIVE_BOUND),
                determinism[0] ** 2 * uncalled_fraction * outcome_range,
            )
        return bias


def _regress_calls(estimates: Array, is_called: Array) -> tuple[Array, Array]:
    """Return the calibrated linear regression of `is_called` on `estimates`, and by model the variance it explains."""
    centred = (estimates - estimates.mean(0)).astype(np.float64)
    scores = centred @ np.linalg.lstsq(centred, is_called - is_called.mean(0))[0]
    propensities = np.column_stack(
        [calibrate_propensities(*model).values for model in zip(scores.T, is_called.T, strict=True)]
    )
    by_chance = is_called.var(0) * centred.shape[1] / len(centred)
    return propensities, (propensities.var(0) - by_chance).clip(0)
