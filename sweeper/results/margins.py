"""How far a mean over rows may be from the truth. `units` number each row's unit from 0."""

import numpy as np
from scipy.special import stdtrit

from sweeper.dataset.units import effective_count
from sweeper.results.findings import Estimate
from trainers.arrays import Array


def estimate(values: Array, units: Array, step: float = 1.0) -> Estimate:
    """The mean of `values` with its margin, which widens by Student's t where the units are few."""
    t = stdtrit(max(1, effective_count(units) - 1), 0.975)
    return Estimate(float(values.mean()), float(t * standard_error(values, units, step)))


def standard_error(values: Array, units: Array, step: float = 1.0) -> float:
    """That of the mean, from leaving out one unit at a time.

    A few units can agree by luck, so it allows for one more that differs from them by `step`, which for an accuracy
    is 1.
    """
    shifts = _shifts(values, units)
    return float(np.sqrt((shifts**2).sum() * (1 - 1 / len(shifts)) + (step / effective_count(units)) ** 2))


def skewness(values: Array, units: Array) -> float:
    """That of the mean."""
    shifts = _shifts(values, units)
    return float((shifts**3).sum() / (shifts**2).sum() ** 1.5) if np.ptp(values) and shifts.any() else 0.0


def _shifts(values: Array, units: Array) -> Array:
    """How far the mean falls when each unit is left out."""
    return np.bincount(units, values - values.mean()) / np.maximum(1, len(values) - np.bincount(units))
