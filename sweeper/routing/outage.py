"""Where the rows of an unavailable model go: where they lose least, within the goal as far as can be.

Many ways round the outage are tried on the router's `Rehearsal`, and the goal chooses among them as it does among
points.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sweeper.routing import workloads
from sweeper.routing.points import ROUNDING, Expected, Point
from sweeper.routing.policy import CorrectnessEstimate, Policy, SingleModel, Spread
from sweeper.routing.stored import Rehearsal, StoredRouter
from trainers.arrays import Array

# The error prices that are tried, as multiples of the dearest model's cost.
ERROR_PRICES = np.geomspace(1e-3, 1e3, 49)
MIXED_SHARES = (np.arange(1, 50) / 50).tolist()
# A way that also moves rows which the outage does not touch is handicapped by this much loss and this factor of cost.
HANDICAP_LOSS, HANDICAP_COST = 0.02, 1.5
# In typical errors: a smaller budget's detour replaces the budget's own if its loss is lower by more than this.
MONOTONICITY_TOLERANCE = 0.002


class Detour(NamedTuple):
    """Rows follow `point`, and those that it gives to an unavailable model follow `instead`.

    What the point expects includes those rows.
    """

    point: Point
    instead: Policy | None = None


def find_detour(
    stored: StoredRouter, gone: Collection[int], columns: Collection[str], has_all_inputs: bool = False
) -> Detour:
    """Return the best way to route while the models in `gone` are unavailable.

    Args:
        stored: The router.
        gone: The indices of the unavailable models.
        columns: The columns that the pick reads. The result needs no others, unless `has_all_inputs`.
        has_all_inputs: Whether the rows hold all the encoder's columns, so that a smaller budget's router can be used.
    """
    pick, offer, goal = stored.pick, stored.offer, stored.goal
    if stored.rehearsal is None or not _uses_models(pick, gone):
        return Detour(_next_choices(stored, gone))
    has_inputs = set(stored.encoder.columns([0])) <= set(columns)
    trial_run = _TrialRun(stored, stored.rehearsal, gone, has_inputs)
    near, far = list(trial_run.around(pick)), list(trial_run.others())

    def badness(detour: Detour) -> tuple[bool, float]:
        expected = detour.point.expected
        loss, cost = expected.loss, expected.cost
        if all(detour is not other for other in near):
            loss, cost = loss + HANDICAP_LOSS * stored.yardstick.unit, cost * HANDICAP_COST
        if goal.error_price is not None:
            return False, loss + expected.cost / goal.error_price
        kept = offer.keeps(detour.point, goal)
        if goal.budget is not None:
            return not kept, loss if kept else cost
        return not kept, cost if kept else loss

    selected = min(near + far, key=badness)
    # Routers of formats 1 and 2, which have no `holdout`, keep the routes that they were exported with.
    if goal.budget is None or not stored.holdout:
        return selected
    if has_all_inputs and not has_inputs:
        trial_run = _TrialRun(stored, stored.rehearsal, gone, has_inputs=True)
        far = list(trial_run.others())
    return _enforce_monotonicity(stored, gone, trial_run, far, selected)


def _uses_models(point: Point, models: Collection[int]) -> bool:
    """Return whether `point` may call any of `models`."""
    is_routed_to = any(side.usable[model] for side in point.sides for model in models)
    return is_routed_to or (point.reads_predictor and 0 in models)


def _enforce_monotonicity(
    stored: StoredRouter, gone: Collection[int], trial_run: _TrialRun, far: list[Detour], selected: Detour
) -> Detour:
    """Return `selected`, or what a smaller budget would select if that has a lower loss by `MONOTONICITY_TOLERANCE`.

    The candidates depend on the budget, and those that leave unaffected rows alone are preferred. So the selection
    for one budget alone can be worse than that for a smaller one.

    Args:
        stored: The router, whose goal is a budget.
        gone: The indices of the unavailable models.
        trial_run: Evaluates the candidates.
        far: The candidates in which any row may move.
        selected: The selection for the budget itself.
    """
    offer = stored.offer
    budget = (stored.goal.budget or 0.0) * (1 + ROUNDING)
    tolerance = MONOTONICITY_TOLERANCE * stored.yardstick.unit
    handicap = HANDICAP_LOSS * stored.yardstick.unit

    def rank(detours: Iterable[Detour], penalty: float) -> list[_RankedDetour]:
        return [_RankedDetour(offer.cost_bound(one.point), one.point.expected.loss + penalty, one) for one in detours]

    best = selected
    best_loss = selected.point.expected.loss - tolerance if offer.keeps(selected.point, stored.goal) else np.inf
    far_front = _find_pareto_front(rank([*far, *trial_run.make_mixtures_below(budget, best_loss)], handicap))
    max_budget = budget
    previous_loss = -np.inf
    points = [point for point in offer.points if offer.cost_bound(point) <= budget] or [stored.pick]
    for point in reversed(points):
        if point.expected.loss > best_loss + tolerance:
            break  # An outage does not make a point better, and the remaining ones are worse still.
        if point.expected.loss < previous_loss + tolerance / 2 and point is not points[0]:
            continue
        min_budget = offer.cost_bound(point)
        near: Iterable[Detour] = ()
        if trial_run.supports(point):
            near = trial_run.around(point) if _uses_models(point, gone) else [Detour(point)]
        front = [one for one in _find_pareto_front(far_front + rank(near, 0.0)) if one.budget <= max_budget]
        # Each of these is selected for some budget from `min_budget` to `max_budget`.
        for _, _, detour in front[max(0, sum(one.budget <= min_budget for one in front) - 1) :]:
            if detour.point.expected.loss < best_loss:
                best = detour
                best_loss = detour.point.expected.loss
        max_budget = min_budget
        previous_loss = point.expected.loss
    return best


class _RankedDetour(NamedTuple):
    budget: float  # The smallest that it satisfies.
    penalized_loss: float
    detour: Detour


def _find_pareto_front(candidates: list[_RankedDetour]) -> list[_RankedDetour]:
    """Return the `candidates` that are better than all that need no larger budget, by rising budget."""
    front: list[_RankedDetour] = []
    for candidate in sorted(candidates, key=lambda candidate: candidate[:2]):
        if not front or candidate.penalized_loss < front[-1].penalized_loss:
            front.append(candidate)
    return front


def _next_choices(stored: StoredRouter, gone: Collection[int]) -> Point:
    """The pick, with each row taking its next choice. If there is none, the best model left answers."""
    best = min((one for one in stored.singles if one.model not in gone), key=lambda one: one.expected.loss).first

    def without(policy: Policy) -> Policy:
        kept = policy.without(gone)
        return kept if any(kept.usable) else replace(best, reads_predictor=policy.reads_predictor)

    return stored.pick._replace(first=without(stored.pick.first), second=without(stored.pick.second))


class _TrialRun:
    """The ways round one outage. `has_inputs` says whether the router has the columns that its networks take."""

    def __init__(self, stored: StoredRouter, rehearsal: Rehearsal, gone: Collection[int], has_inputs: bool) -> None:
        self._stored, self._rehearsal, self._gone, self._has_inputs = stored, rehearsal, list(gone), has_inputs
        self._every = np.arange(len(rehearsal.price))
        # A combiner has never been without the predictor's answer, so the experts then give their own.
        self._combines = 0 not in gone and any(side.combines for side in stored.pick.sides)
        self._merit = rehearsal.combined_merit if self._combines else rehearsal.merit
        self._stand_ins = dict(self._find_stand_ins())
        self._whole = {policy: self._for_every_row(policy) for policy in self._stand_ins}

    def around(self, point: Point) -> Iterator[Detour]:
        """`point`, with each way to serve the rows that it would give to an unavailable model."""
        routes = self._rehearsal.routes
        if any(side.max_calls > 1 for side in point.sides):
            yield from self._chain_around(point)
        elif not (point.reads_predictor and 0 in self._gone) and not self._stored.shares:
            # Otherwise it would choose blindly, or overload the experts that are left.
            second = self._rehearsal.keys[int(point.reads_predictor)] < point.share
            before = np.where(second, routes[point.second], routes[point.first])
            moved = np.flatnonzero(np.isin(before, self._gone))
            after = np.array([instead[moved] for instead in self._stand_ins.values()])
            reads = np.array([point.reads_predictor or policy.reads_predictor for policy in self._stand_ins])
            for policy, expected in zip(
                self._stand_ins, self._reroute(point, before, moved, after, reads), strict=True
            ):
                yield Detour(Point(point.first, point.second, point.share, expected), policy)

    def others(self) -> Iterator[Detour]:
        """Ways in which any row may move: the family's other routers, and each stand-in for every row."""
        stored = self._stored
        for point in stored.offer.points:
            if not point.share and self.supports(point):
                yield from self.around(point)
        yield from map(Detour, self._whole.values())
        if budget := stored.goal.budget:
            yield from self._mixes([budget])

    def supports(self, point: Point) -> bool:
        """Return whether `point` needs only what the rows hold: no image, and no answers unless the pick does."""
        stored = self._stored
        needs_inputs = bool(point.share) or point.first.reads_numbers
        if any(side.reads_images for side in point.sides) or (needs_inputs and not self._has_inputs):
            return False
        may_call_chain = not stored.holdout and not stored.combiner  # As in formats 1 and 2.
        return stored.needs_answers(stored.pick) or not stored.needs_answers(point) or may_call_chain

    def make_mixtures_below(self, budget: float, max_loss: float) -> Iterator[Detour]:
        """Yield the mixtures that `others` yields for any budget up to `budget`, if a side is below `max_loss`."""
        costs = [point.expected.cost for point in self._whole.values()]
        return self._mixes([cost for cost in costs if cost <= budget], max_loss)

    def _mixes(self, budgets: Iterable[float], max_loss: float = np.inf) -> Iterator[Detour]:
        if self._has_inputs and self._stored.encoder.key_columns(0 not in self._gone):
            for pair in dict.fromkeys(filter(None, map(self._select_pair, budgets))):
                if min(self._whole[policy].expected.loss for policy in pair) < max_loss:
                    yield from (Detour(self._for_every_row(*pair, share)) for share in MIXED_SHARES)

    def _select_pair(self, budget: float) -> tuple[Policy, Policy] | None:
        """Return the best stand-in within `budget`, and the one beyond it that adds most for its cost."""
        stand_ins = {policy: point.expected for policy, point in self._whole.items()}
        within = [policy for policy, own in stand_ins.items() if own.cost <= budget]
        if within and len(within) < len(stand_ins):
            cheap = min(within, key=lambda policy: stand_ins[policy].loss)
            base = stand_ins[cheap]
            slopes = {
                p: (own.loss - base.loss) / (own.cost - base.cost) for p, own in stand_ins.items() if p not in within
            }
            return cheap, min(slopes, key=slopes.__getitem__)
        return None

    def _for_every_row(self, first: Policy, second: Policy | None = None, share: float = 0.0) -> Point:
        """A stand-in, or a mix of two."""
        stored, second = self._stored, second or first
        needs_predictor = bool(share) and not stored.encoder.key_columns(with_predictor=False)
        reads = first.reads_predictor or second.reads_predictor or needs_predictor
        routes = np.where(self._rehearsal.keys[int(reads)] < share, self._stand_ins[second], self._stand_ins[first])
        known = (
            stored.singles[first.model] if isinstance(first, SingleModel) and not stored.shares else stored.reference
        )
        before = self._rehearsal.routes[known.first]
        [expected] = self._reroute(known, before, self._every, routes[None], np.array([reads]))
        return Point(replace(first, reads_predictor=reads), replace(second, reads_predictor=reads), share, expected)

    def _chain_around(self, point: Point) -> Iterator[Detour]:
        """Each row takes its next choice. That was rehearsed only for one expert at a time."""
        changes = [self._rehearsal.without.get(side) for side in point.sides]
        if len(self._gone) == 1 and self._gone != [0] and all(change is not None for change in changes):
            rows = np.array([change[self._gone[0]] for change in changes if change is not None])
            cost, cost_se, loss = np.array([1 - point.share, point.share])[: len(rows)] @ rows
            first, second = point.first.without(self._gone), point.second.without(self._gone)
            if np.isfinite(cost):
                yield Detour(Point(first, second, point.share, self._shifted(point, cost, cost_se, loss)))

    def _reroute(self, point: Point, before: Array, moved: Array, after: Array, reads: Array) -> list[Expected]:
        """Return what is expected of `point` in each of several variants, in which some rows go to other models.

        Args:
            point: The router.
            before: [rows], the model that `point` gives each row.
            moved: The indices of the rows that move.
            after: [variants, moved rows], the models that they go to.
            reads: bool [variants], whether the variant reads the predictor's outputs.
        """
        price = self._rehearsal.price
        row_count = len(before)
        pays_predictor = reads & (0 not in self._gone)
        costs_before = price[self._every, before] + point.reads_predictor * (before > 0) * price[:, 0]
        cells = moved * price.shape[1] + after
        added_costs = price.take(cells) - costs_before[moved]
        if pays_predictor.any():
            added_costs += pays_predictor[:, None] * (after > 0) * price[moved, 0]
        # A row that stays with its expert changes its cost only if the predictor is newly paid, or no longer.
        predictor_costs = np.delete((before > 0) * price[:, 0], moved)
        sign = pays_predictor.astype(int) - point.reads_predictor
        means = (added_costs.sum(1) + sign * predictor_costs.sum()) / row_count
        mean_squares = ((added_costs**2).sum(1) + sign**2 * (predictor_costs**2).sum()) / row_count
        errors = np.sqrt((mean_squares - means**2).clip(0) / min(row_count, self._stored.units))
        losses = (self._merit[moved, before[moved]] - self._merit.take(cells)).sum(1) / row_count
        changes = zip(means.tolist(), errors.tolist(), losses.tolist(), strict=True)
        return [self._shifted(point, *change) for change in changes]

    def _shifted(self, point: Point, cost: float, cost_se: float, loss: float) -> Expected:
        """A rehearsal holds only losses, so each typical error counts as one wrong answer."""
        return point.expected.shifted(cost, cost_se, loss, accuracy=-loss / self._stored.yardstick.unit)

    def _find_stand_ins(self) -> Iterator[tuple[Policy, Array]]:
        """The policies that may take the rows, with the model that each would give each row."""
        stored, rehearsal, singles = self._stored, self._rehearsal, self._stored.singles
        combines = self._combines
        left = [model for model in range(len(singles)) if model not in self._gone]
        usable, caps = tuple(model in left for model in range(len(singles))), stored.shares
        for model in left:
            if not caps or caps[model] == 1:
                yield SingleModel.of(model, len(singles), combines), np.full(len(self._every), model)
        template: Policy | None = stored.estimator(combines) if self._has_inputs else None
        merit, relative_price = rehearsal.blind if 0 in self._gone else (self._merit, rehearsal.relative_price)
        if template is None and caps:
            template = Spread(usable=usable, merits=(), combines=combines, reads_predictor=stored.pick.reads_predictor)
        if template is None:
            return
        prices = np.array([single.expected.cost for single in singles])
        if template.reads_predictor:  # Every row then pays for it anyway.
            prices[0] = 0
        tried = ERROR_PRICES[::4] if caps else ERROR_PRICES  # With shares, each needs surcharges of its own.
        for error_price in tried * (prices.max() or 1) / stored.yardstick.unit:
            if isinstance(template, CorrectnessEstimate):
                scores = merit - relative_price * prices / error_price
                policy: Policy = replace(template, usable=usable, penalties=tuple((prices / error_price).tolist()))
            else:
                scores = np.tile(merit.mean(0) - prices / error_price, (len(merit), 1))
                policy = replace(template, merits=tuple(scores[0].tolist()))  # type: ignore[call-arg]
            yield self._within_shares(policy, np.where(usable, scores, -np.inf))

    def _within_shares(self, policy: Policy, scores: Array) -> tuple[Policy, Array]:
        if shares := self._stored.shares:
            jitter = workloads.JITTER * self._stored.yardstick.unit
            keys = self._rehearsal.keys[int(policy.reads_predictor)]
            scores = scores + jitter * workloads.jitter(keys, len(shares))
            # If those who are left cannot take every row, each is overloaded in proportion to its share.
            room = self._stored.room_without(self._gone)
            caps = np.array(shares) * len(scores) * (1.02 / room if 0 < room < 1 else 1)
            charges = workloads.surcharges(scores, np.floor(caps), jitter)
            policy, scores = replace(policy, jitter=jitter, surcharges=tuple(charges.tolist())), scores - charges
        return policy, scores.argmax(1)
