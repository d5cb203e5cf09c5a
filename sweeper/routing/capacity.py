"""A hard cap on how many rows of one batch each model gets."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from sweeper.errors import SweepError
from sweeper.routing import workloads
from sweeper.routing.estimates import Estimates
from sweeper.routing.player import NOBODY, Batch, Moves, Player
from sweeper.routing.stored import StoredRouter
from trainers.arrays import Array

# Surcharges settle most rows. This many, whose choice is closest, go to the solver.
SOLVED_ROWS = 2_000
# The worth of a unit of cost rises by this factor, up to so many times, until the batch keeps its budget.
THRIFT, MOST_TRIES = 3.0, 8


def moves_within(
    stored: StoredRouter, player: Player, batches: Sequence[Batch], expected: Estimates, caps: Array
) -> Iterator[Moves]:
    """Each batch's. Rows follow the router as far as `caps` allow, and what is `expected` decides which must move."""
    preferred = [player.moves(batch) for batch in batches]
    routes = np.concatenate([moves.route for moves in preferred])
    merits, prices = expected.merits, np.nan_to_num(expected.prices)
    if player.detour.point.reads_predictor:
        prices[:, 1:] += prices[:, :1]
    if stored.shares:  # A row that must move goes to nobody whose share is used up, if the others have room.
        allowed = np.maximum(np.ceil(np.array(stored.shares) * len(routes)), np.bincount(routes, None, len(caps)))
        caps = tighter if (tighter := np.minimum(caps, allowed)).sum() >= len(routes) else caps
    worth_of_cost = stored.offer.worth_of_cost(stored.pick, stored.goal)
    routes = within_capacity(routes, merits, prices, caps, worth_of_cost, stored.goal.budget)
    ends = np.cumsum([len(moves.route) for moves in preferred])
    for route, moves in zip(np.split(routes, ends[:-1]), preferred, strict=True):
        yield Moves(route, np.where(route > 0, route, NOBODY)[:, None], moves.combined)


def within_capacity(
    routes: Array, merits: Array, prices: Array, caps: Array, worth_of_cost: float, budget: float | None
) -> Array:
    """`routes`, with rows moved off the models that are over their `caps`, at the least loss.

    `merits` and `prices` are estimates for each row and model. A row moves only to make room.
    """
    if (np.bincount(routes, minlength=len(caps)) <= caps).all():
        return routes
    every, step = np.arange(len(routes)), workloads.JITTER * (float(np.ptp(merits)) or 1) / 10
    most_cost = np.inf if budget is None else max(budget, float(prices[every, routes].mean()))
    for _ in range(MOST_TRIES):
        scores = merits - worth_of_cost * prices + step * np.random.default_rng(0).random(merits.shape)
        scores[every, routes] = np.maximum(scores[every, routes], scores[:, caps > 0].max(1) + step)
        assigned = assign(scores, caps, step)
        if prices[every, assigned].mean() <= most_cost * (1 + 1e-9):
            break
        worth_of_cost = max(THRIFT * worth_of_cost, 30 * step / prices.mean())
    return assigned


def assign(scores: Array, caps: Array, step: float) -> Array:
    """The model for each row that gives the most score in all within `caps`, which must leave room for every row."""
    charged = scores - (workloads.surcharges(scores, caps, step) if len(scores) > SOLVED_ROWS else 0)
    routes, (second, best) = charged.argmax(1), np.partition(charged, -2, 1)[:, -2:].T
    order = np.argsort(best - second, kind="stable")
    unsettled = np.zeros(len(scores), bool)
    unsettled[order[:SOLVED_ROWS]] = True
    for model in np.flatnonzero(np.isfinite(caps)):  # Any that are still over a cap go to the solver too.
        own = order[routes[order] == model]
        unsettled[own[: max(0, len(own) - int(caps[model]))]] = True
    room = caps - np.bincount(routes[~unsettled], minlength=len(caps))
    routes[unsettled] = _solved(scores[unsettled], room.clip(max=unsettled.sum()))
    return routes


def _solved(scores: Array, room: Array) -> Array:
    """A transportation problem. Every corner of one is whole, and the simplex method ends on a corner."""
    rows, models = scores.shape
    result = linprog(
        (scores.max(1, keepdims=True) - scores).ravel() / (np.ptp(scores) or 1),
        A_ub=sparse.kron(np.ones((1, rows)), sparse.eye(models)),
        b_ub=room,
        A_eq=sparse.kron(sparse.eye(rows), np.ones((1, models))),
        b_eq=np.ones(rows),
        method="highs-ds",
    )
    if not result.success:
        raise SweepError(f"The rows could not be assigned within capacity: {result.message}")
    return result.x.reshape(rows, models).argmax(1)
