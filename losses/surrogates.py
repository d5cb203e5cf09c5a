"""The surrogates of the paper's table 1, which are one family.

With p the softmax probability of an action, each is (1 - p^a) / a:

    a = -1      1/p - 1, the sum of exponentials      exp
    a -> 0      -log p                                log
    0 < a < 1   generalised cross-entropy, a = α      gce
    a = 1       1 - p                                 mae

So a pack mixes surrogates by holding a vector of exponents.
"""

import math

import torch
from torch import Tensor

SURROGATES = ("log", "exp", "gce", "mae")
EXACT_MARGIN = 30.0


def exponent(surrogate: str, gce_alpha: float) -> float:
    if surrogate not in SURROGATES:
        raise ValueError(f"surrogate must be one of {', '.join(SURROGATES)}, not {surrogate!r}")
    if surrogate == "gce" and not 0 < gce_alpha <= 1:
        raise ValueError(f"gce_alpha must be above 0 and at most 1, not {gce_alpha}")
    return {"log": 0.0, "exp": -1.0, "gce": gce_alpha, "mae": 1.0}[surrogate]


def surrogate_loss(log_p: Tensor, a: Tensor) -> Tensor:
    """ℓ_2 for each action, from log-probabilities [..., actions, rows]. Past the knee, exp is its tangent."""
    power = a * log_p
    capped = power.clamp(max=_knee(log_p))
    rise = capped.expm1() + capped.exp() * (power - capped)
    return torch.where(a == 0, -log_p, -rise / torch.where(a == 0, 1, a))


def surrogate_descent(log_p: Tensor, a: Tensor) -> Tensor:
    """-dℓ_2 / d log p, which is p^a for the whole family."""
    return (a * log_p).clamp(max=_knee(log_p)).exp()


def _knee(log_p: Tensor) -> float:
    """The value of -log p when every other action leads by `EXACT_MARGIN`."""
    return EXACT_MARGIN + math.log(max(1, log_p.shape[-2] - 1) + math.exp(-EXACT_MARGIN))
