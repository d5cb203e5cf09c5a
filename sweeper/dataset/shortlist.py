"""Which experts a chain may ask, where all of them would make too many states."""

import math

import numpy as np
from scipy.special import logsumexp

from sweeper import limits
from sweeper.config.space import SpaceFile
from sweeper.features.ridge import Targets, fit_ridge
from sweeper.search.ladder import error_prices
from trainers.arrays import Array

# A shortlist makes about so many states. Each costs as much training as a router of one call.
STATES = 16
PENALTIES = (10.0, 100.0, 1_000.0)
# An expert that is about this much worse than the best is still worth having, for a second opinion.
NEARLY_AS_GOOD = 0.05


def shortlist_size(spec: SpaceFile) -> int | None:
    """None if a chain may ask every expert."""
    calls = max(spec.space.max_calls)

    def states(experts: int) -> int:
        return sum(math.comb(experts, size) for size in range(calls + 1))

    if calls == 1 or states(len(spec.experts)) <= limits.CHAIN_STATES:
        return None
    if states(in_use := len(spec.experts_in_use)) <= limits.CHAIN_STATES:
        return in_use
    quick = max(size for size in range(1, in_use) if states(size) <= STATES)
    allowed = max(size for size in range(1, in_use) if states(size) <= limits.CHAIN_STATES)
    return min(allowed, max(quick, calls))


def choose_shortlist(spec: SpaceFile, size: int, inputs: Array, losses: Targets, prices: Array) -> tuple[int, ...]:
    """The best expert, and then one by one whichever adds most over all error prices.

    It goes by ridge regression's estimates of each model's loss on rows that it has not seen. `prices` are means.
    """
    estimated = fit_ridge(inputs, losses, PENALTIES).out_of_fold
    ladder = np.array(error_prices(prices.tolist(), reads_predictor=True))
    costs = estimated + np.append(0, prices[1:]) / ladder[:, None, None]

    def expected_loss(experts: list[int]) -> float:
        return float(-logsumexp(-costs[..., [0, *experts]] / NEARLY_AS_GOOD, -1).mean())

    allowed = [spec.names.index(name) for name in spec.experts_in_use]
    chosen = [min(allowed, key=lambda expert: losses.targets[:, expert].mean())]
    while len(chosen) < min(size, len(allowed)):
        chosen.append(min((e for e in allowed if e not in chosen), key=lambda e: expected_loss([*chosen, e])))
    return tuple(sorted(chosen))
