"""Choosing among many candidates on the validation rows, and how far that choice flatters the winners."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sweeper.dataset.units import effective_count
from sweeper.results import curves
from sweeper.results.evaluator import Evaluator
from sweeper.routing.policy import Policy, SingleModel
from sweeper.splits import deal
from trainers.arrays import Array

# The rows are dealt into this many parts. The choice is then made again and again with a fifth of those held out.
PARTS, ROUNDS, HELD_OUT_SETS = 20, 10, 5
# On this many units, the rows' own losses count as much as the estimates that guide the choice.
UNITS_TO_TRUST = 2_000
# Corners that the rows cannot tell apart keep this much of the differences that they were chosen by.
TIE_BREAK = 0.02


class Corner(NamedTuple):
    """A candidate that no mix of two others beats."""

    policy: Policy
    cost: float
    # Both have `luck` taken out, which is how much better the best of many looks than it is.
    loss: float
    accuracy: float
    luck: float


def corners(evaluator: Evaluator, candidates: Sequence[Policy], guide: Array | None = None) -> list[Corner]:
    """The best of `candidates` at each cost, cheapest first. A tie goes to the earlier one.

    On few rows, the candidate that looks best is mostly the luckiest. So the choice leans on `guide` [rows, answers],
    which is a smooth estimate of each answer's loss on each row. The corners' figures come from the rows alone.
    """
    units = evaluator.units("validation")
    part, every = deal(units, [1] * PARTS, seed=0), np.arange(len(units))
    trust = 1 / (1 + UNITS_TO_TRUST * evaluator.yardstick.weight / effective_count(units))
    sums = np.empty((4, len(candidates), PARTS))
    for number, policy in enumerate(candidates):
        played = evaluator.play(policy, "validation")
        judged = (
            played.loss if guide is None else trust * played.loss + (1 - trust) * guide[every, played.endings.column]
        )
        sums[:, number] = [
            np.bincount(part, v, PARTS) / len(part) for v in (judged, played.loss, played.cost, played.right)
        ]
    judged, losses, costs, accuracies = sums.sum(2)
    best = curves.hull(costs, -judged)
    single = np.array([isinstance(policy, SingleModel) and not policy.combines for policy in candidates])
    luck = np.zeros(len(best))
    for place, (index, rates) in enumerate(zip(best, _winning_rates(costs[best], judged[best]), strict=True)):
        rivals = np.ones(len(candidates), bool)
        if single[index]:  # It can be flattered only by the choice among single models, and the cheapest is no choice.
            rivals = single & (costs <= costs[index]) if place == 0 else single
        luck[place] = max(0.0, float(np.mean([_luck(sums[:3, rivals], rate) for rate in rates])))
    # A dearer corner is never expected to do worse. Where that levels two, a little of their difference is kept.
    as_chosen = judged[best] + luck.mean() * ~single[best]
    expected = (1 - TIE_BREAK) * curves.falling(losses[best] + luck) + TIE_BREAK * as_chosen
    figures = zip(
        costs[best],
        expected,
        accuracies[best] - (expected - losses[best]) / evaluator.yardstick.unit,
        luck,
        strict=True,
    )
    return [Corner(candidates[index], *map(float, own)) for index, own in zip(best, figures, strict=True)]


def _winning_rates(costs: Array, losses: Array) -> Array:
    """[corners, 3]: for each, three worths of a unit of cost, in loss, at which it is the best choice.

    They lie between the slopes on its two sides. The cheapest corner has no slope before it, and takes a steep one.
    """
    after = np.append(-np.diff(losses) / np.diff(costs), 0)
    before = np.append(4 * after[0], after[:-1])
    return after[:, None] + np.outer(before - after, [0.25, 0.5, 0.75])


def _luck(sums: Array, rate: float) -> float:
    """How much worse the winner does on rows that did not choose it, where a unit of cost is worth `rate` of loss."""
    judged, real = sums[:2] + rate * sums[2]  # Each [candidates, parts].
    winners = (judged @ ~_HELD_OUT).argmin(0)
    on_held_out = (real @ _HELD_OUT)[winners, np.arange(len(winners))].sum() / ROUNDS
    return float(on_held_out - real[judged.sum(1).argmin()].sum())


def _held_out_parts() -> Array:
    """[parts, trials]. Each round holds every part out once."""
    random = np.random.default_rng(0)
    sets = np.array([random.permutation(PARTS) % HELD_OUT_SETS for _ in range(ROUNDS)])
    return (sets[:, None] == np.arange(HELD_OUT_SETS)[:, None]).reshape(-1, PARTS).T


_HELD_OUT = _held_out_parts()
