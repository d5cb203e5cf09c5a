"""Many numbers, such as an embedding, as a few estimates. Given to a router directly, they would drown the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from sweeper.features.feature import FARTHEST, Block
from sweeper.features.ridge import FittedRidge, Targets, fit_ridge
from trainers.arrays import Array

# More numbers than this are wide.
MOST_DIRECT = 32
# Per feature, since each is standardised.
PENALTIES = (1.0, 10.0, 100.0, 1_000.0)
MOST_KEPT = 8
# The chance that a table of pure noise keeps any number.
FALSE_ALARM = 0.01


@dataclass(frozen=True)
class WideNumbers:
    """How the wide numbers are standardised, and which few of them a router still sees directly."""

    blocks: Array  # Their places among the blocks of the user's numbers.
    mean: Array
    scale: Array
    kept: Array

    def standardised(self, numbers: Sequence[Block]) -> Array:
        values = np.concatenate([numbers[place].values for place in self.blocks], 1, dtype=np.float32)
        values -= self.mean
        values /= self.scale
        return values.clip(-FARTHEST, FARTHEST, out=values)


def fit_wide(numbers: Sequence[Block], rows: Targets) -> tuple[WideNumbers, FittedRidge] | None:
    """Reduces each wide list among `numbers`, and the others too if they are wide together. None if nothing is."""
    widths = np.array([block.values.shape[1] for block in numbers], np.int64)
    wide = (widths > MOST_DIRECT) | (widths[widths <= MOST_DIRECT].sum() > MOST_DIRECT)
    if not wide.any():
        return None
    places = np.flatnonzero(wide)
    raw = np.concatenate([numbers[place].values for place in places.tolist()], 1, dtype=np.float32)
    mean, deviation = raw.mean(0, dtype=np.float64), raw.std(0, dtype=np.float64)
    scale = np.where(deviation > 1e-6 * np.abs(mean), deviation, np.inf)
    scaling = (places, mean.astype(np.float32), scale.astype(np.float32))
    values = WideNumbers(*scaling, np.empty(0)).standardised(numbers)
    fitted = fit_ridge(values, rows, [penalty * values.shape[1] for penalty in PENALTIES])
    return WideNumbers(*scaling, _telling(values, rows.targets - fitted.out_of_fold, rows.units)), fitted


def _telling(values: Array, residuals: Array, units: Array) -> Array:
    """The few numbers whose size or square says more than the estimates do, beyond any doubt."""
    one_per_unit = np.unique(units, return_index=True)[1]
    values, residuals = values[one_per_unit], residuals[one_per_unit].astype(np.float32)
    residuals -= residuals.mean(0)
    strength = np.zeros(values.shape[1])
    for shape in (values, np.abs(values)):
        shape = shape - shape.mean(0)
        noise = np.sqrt((shape**2).T @ residuals**2) + 1e-12
        strength = np.maximum(strength, np.abs(shape.T @ residuals / noise).max(1))
    tests = 4 * values.shape[1] * residuals.shape[1]
    strongest = np.argsort(-strength, kind="stable")[:MOST_KEPT]
    return np.sort(strongest[strength[strongest] > NormalDist().inv_cdf(1 - FALSE_ALARM / tests)])
