"""Keeping each model within its share of the rows, by a surcharge on its score."""

import numpy as np

from sweeper.sampling import evenly
from trainers.arrays import Array

# Scores are jittered by up to this share of a typical error, so that experts who score alike can share the rows.
JITTER = 0.01
ROUNDS = 120
# Rough surcharges are found on this many rows, and each softness gets at most so many of Newton's steps.
ROUGH_ROWS, NEWTON_STEPS = 2_000, 4
# Stored routers rely on these, which must never change.
_STRETCH = 1_000_003 * np.sqrt(np.arange(2, 200) + 0.5)


def jitter(keys: Array, models: int) -> Array:
    """[rows, models], from 0 to 1. It depends only on each row's key."""
    return np.outer(keys, _STRETCH[:models]) % 1


def surcharges(scores: Array, caps: Array, step: float) -> Array:
    """What to take off each model's score so that it is the best on no more than its cap of rows.

    `scores` is [rows, models], and `step` is a difference in them that hardly matters. A smooth version of the
    problem gives nearly the answer. An auction finishes it: a model that too many rows still want raises its
    surcharge until enough of them go elsewhere. If the caps leave some rows nowhere to go, they are not kept.
    """
    if (np.bincount(scores.argmax(1), minlength=len(caps)) <= caps).all():
        return np.zeros(len(caps))
    charges, every = _nearly(scores, caps, step), np.arange(len(scores))
    for round_number in range(ROUNDS):
        chosen = (scores - charges).argmax(1)
        counts = np.bincount(chosen, minlength=len(caps))
        if not (over := counts > caps).any():
            break
        # Models that are all full must also rise together, or they would hand the same rows back and forth.
        full = over | (charges > 0)
        together = counts[full].sum() > caps[full].sum() and not full.all()
        for group in [full] if together else np.eye(len(caps), dtype=bool)[over]:
            wanted = scores[every[group[chosen]]] - charges
            leads = np.sort(wanted[:, group].max(1) - wanted[:, ~group].max(1, initial=-np.inf))
            if np.isfinite(lead := leads[-int(caps[group].sum()) - 1]):
                charges[group] += max(0.0, lead) + step * 1e-3 * 1.06**round_number
    return charges


def _nearly(scores: Array, caps: Array, step: float) -> Array:
    """The surcharges for rows that choose by a softmax, which is made ever harder. They may fall as well as rise."""
    behind = np.ascontiguousarray((scores - scores.max(1, keepdims=True)).T)
    rough, shares = np.ascontiguousarray(evenly(behind.T, ROUGH_ROWS).T), np.minimum(caps / len(scores), 1)
    charges, softness = np.zeros(len(caps)), max(step, -float(behind[np.isfinite(behind)].min())) / 2
    while (softness := softness / 2) > step / 100:
        some = rough if softness > step else behind
        for _ in range(NEWTON_STEPS):
            liking = (some - charges[:, None]) / softness
            chances = np.exp((liking - liking.max(0)).clip(-30).astype(np.float32))
            chances /= chances.sum(0)
            taken = chances.mean(1, dtype=np.float64)
            excess = np.where((charges > 0) | (taken > shares), taken - shares, 0)
            if np.abs(excess).max() < 1 / some.shape[1]:
                break
            # The last term keeps each move within a few times the softness.
            slopes = np.diag(taken) - chances @ chances.T / some.shape[1] + np.diag(np.abs(excess) / 3 + 1e-6)
            free = excess != 0
            charges[free] += softness * np.linalg.solve(slopes[np.ix_(free, free)], excess[free])
            charges = charges.clip(0)
    return charges
