"""One family's points for every budget, and the choice among families. Only validation rows are looked at."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from sweeper.dataset.units import effective_count
from sweeper.families.combining import drop_insignificant_combiners
from sweeper.families.family import Family, SweepContext
from sweeper.results import selection
from sweeper.results.evaluator import Evaluator
from sweeper.results.margins import skewness, standard_error
from sweeper.results.selection import Corner
from sweeper.routing.points import ROUNDING, Expected, Point
from sweeper.routing.policy import Policy, SingleModel
from trainers.arrays import Array

BUDGETS = 41
# Two neighbours are mixed in steps of this share of the dearer one's cost, but in no more than so many.
STEP, MOST_STEPS = 0.005, 256
# Errors are rare if the validation rows have at most this many of the typical size.
RARE_ERROR_COUNT = 20


@dataclass(frozen=True)
class Frontier:
    """One family's best. Each list has the cheapest first."""

    # The candidates that no mix of two others beats.
    corners: Sequence[Point]
    # What a goal can choose from: the corners, the family's own routers between them, and mixes of neighbours.
    points: Sequence[Point]


def singles(evaluator: Evaluator) -> list[Point]:
    """Each model alone. The best has the luck of being chosen among them taken out, and the others are no better."""
    policies = [SingleModel.of(model, evaluator.models) for model in range(evaluator.models)]
    corners = {corner.policy: corner for corner in selection.corners(evaluator, policies)}
    best, points = list(corners.values())[-1], []
    best_losses = evaluator.play(best.policy, "validation").loss
    for policy in policies:
        measure = evaluator.measure(policy, "validation")
        luck = corners[policy].luck if policy in corners else max(0.0, best.loss + ROUNDING - measure.loss)
        expected = _expected(evaluator, policy, best_losses, measure.loss + luck)
        points.append(Point.of(policy, expected._replace(accuracy=measure.accuracy - luck / evaluator.yardstick.unit)))
    return points


def budgets(alone: Sequence[Point]) -> Array:
    """The budgets that AIQ is the mean over: from the cheapest model's cost to the dearest's."""
    costs = [point.expected.cost for point in alone]
    return np.linspace(min(costs), max(costs), BUDGETS)


def of_family(context: SweepContext, family: Family) -> Frontier:
    evaluator, alone = context.evaluator, {point.first: point for point in context.singles}
    blind = _blind(context, any(context.combining) and family.combines)
    candidates = blind + context.workloads.held(family.candidates(context))
    guide = context.estimated_loss if family.is_guided else None
    corners = selection.corners(evaluator, candidates, guide)
    if context.compares_answers:  # The best plain routers are varied too, even where combining ones lead them.
        corners += selection.corners(evaluator, [policy for policy in candidates if not policy.combines], guide)
    varied = [own for corner in corners for own in _variations(context, family, corner.policy)]
    if context.compares_answers or not set(varied) <= set(candidates):
        candidates = drop_insignificant_combiners(context, list(dict.fromkeys(candidates + varied)))
        corners = selection.corners(evaluator, candidates, guide)
    # What the default goal must match.
    best_losses = min((evaluator.play(policy, "validation").loss for policy in _blind(context, False)), key=np.mean)
    costs, losses, accuracies = np.array([(corner.cost, corner.loss, corner.accuracy) for corner in corners]).T

    def point(policy: Policy) -> Point:
        """A router is expected to lie on the line through the corners, at the cost of the router that ships."""
        if policy in alone:
            return alone[policy]
        expected = _expected(evaluator, policy, best_losses, 0.0)
        loss, accuracy = (float(np.interp(expected.cost, costs, values)) for values in (losses, accuracies))
        return Point.of(policy, expected._replace(loss=loss, accuracy=accuracy))

    between = {dear.policy: _between(context, family, cheap, dear) for cheap, dear in pairwise(corners)}
    path = _rising([point(policy) for c in corners for policy in (*between.get(c.policy, ()), c.policy)])
    mixes = [mix for cheap, dear in pairwise(path) for mix in _mixes(context, cheap, dear)]
    # Of two routers that cost the same, only one is on the path, so a corner may be there as its twin.
    along = np.array([own.expected.cost for own in path])
    places = {0, len(path) - 1, *(int(np.abs(along - point(c.policy).expected.cost).argmin()) for c in corners)}
    return Frontier([path[place] for place in sorted(places)], sorted(path + mixes, key=lambda p: p.expected.cost))


def simplest_good(context: SweepContext, frontiers: Mapping[str, Frontier], families: Sequence[Family]) -> str:
    """The family to use. Each of `frontiers` in turn takes over if it leads over all budgets together."""
    over = budgets(context.singles)
    means = {name: _over_budgets(context.evaluator, frontier.points, over) for name, frontier in frontiers.items()}
    lead_needed = {family.name: family.lead_needed for family in families}
    chosen = next(iter(frontiers))
    for name, (loss, by_row) in means.items():
        noise = standard_error(by_row - means[chosen][1], context.evaluator.units("validation"), step=0)
        if means[chosen][0] - loss > lead_needed[name] * noise + ROUNDING:
            chosen = name
    return chosen


def within(points: Sequence[Point], budget: float) -> Point:
    """The dearest point whose expected cost is within `budget`, or else the cheapest."""
    return next((point for point in reversed(points) if point.expected.cost <= budget * (1 + ROUNDING)), points[0])


def _blind(context: SweepContext, with_combiner: bool) -> list[Policy]:
    """The routers that do not look at the row, which every family has among its candidates."""
    models, workloads = context.evaluator.models, context.workloads
    policies = []
    for combines in (False, True) if with_combiner else (False,):
        policies += workloads.held(SingleModel.of(model, models, combines) for model in range(models))
        policies += workloads.spreads(context.space.ladder, combines)
    return policies


def _variations(context: SweepContext, family: Family, policy: Policy) -> list[Policy]:
    free = replace(policy, surcharges=(), jitter=0.0)
    return [] if policy.is_blind else context.workloads.held(family.variations(context, free))


def _over_budgets(evaluator: Evaluator, points: Sequence[Point], over: Array) -> tuple[float, Array]:
    """The mean expected loss over budgets, and each validation row's mean loss."""
    chosen, weights = [within(points, budget) for budget in over], dict[Policy, float]()
    for point in chosen:
        weights[point.first] = weights.get(point.first, 0) + (1 - point.share) / len(chosen)
        weights[point.second] = weights.get(point.second, 0) + point.share / len(chosen)
    by_row = np.sum([weight * evaluator.play(policy, "validation").loss for policy, weight in weights.items()], 0)
    return float(np.mean([point.expected.loss for point in chosen])), by_row


def _expected(evaluator: Evaluator, policy: Policy, best_losses: Array, loss: float) -> Expected:
    """The policy's cost and standard errors, around the given `loss`."""
    units, played = evaluator.units("validation"), evaluator.play(policy, "validation")
    losses, yardstick = played.loss, evaluator.yardstick.for_answers(played.endings.answering)
    costs = evaluator.play(policy, "shipped").cost
    # A router that happens to defer no row here may still defer a new one.
    step = max(0.0, _dearest_route(evaluator, policy) - float(costs.mean()))
    gaps = losses - best_losses
    gap_can_vary = bool(gaps.any() or not policy.is_blind or policy.combines)
    loss_se = standard_error(losses, units, yardstick.step)
    gap_se = standard_error(gaps, units, yardstick.step * gap_can_vary)
    if yardstick.has_error_cost:
        # A count of rare errors is skewed. One more error per standard error approximates its Poisson bound.
        skew_allowance = yardstick.step / effective_count(units)
        min_loss_se, min_gap_se = _estimate_rare_error_noise(evaluator, played.endings.column, best_losses)
        loss_se = max(loss_se, min_loss_se) + skew_allowance
        gap_se = max(gap_se, min_gap_se) + skew_allowance * gap_can_vary
    return Expected(
        cost=float(f"{costs.mean() + _price_luck(evaluator, policy):.12g}"),
        loss=loss,
        accuracy=1 - loss,
        cost_se=standard_error(costs, units, step) if np.ptp(costs) or step > ROUNDING * costs[0] else 0.0,
        cost_skew=skewness(costs, units),
        loss_se=loss_se,
        gap_se=gap_se,
    )


def _estimate_rare_error_noise(evaluator: Evaluator, answer_columns: Array, best_losses: Array) -> tuple[float, float]:
    """Return lower limits on the standard errors of a policy's loss, and of its gap to `best_losses`.

    Where a few rows make up the loss, a policy can avoid them by chance, and its own losses then look precise. These
    are the standard errors of assigning its `answer_columns` to the rows at random. They fade as errors become common.
    """
    columns, counts = np.unique(answer_columns, return_counts=True)
    losses = evaluator.outcomes("validation").loss[:, columns].astype(np.float64)
    fractions = counts / len(answer_columns)
    mean_square = (losses**2).mean(0) @ fractions
    if not mean_square:
        return 0.0, 0.0
    group_count = effective_count(evaluator.units("validation"))
    error_count = group_count * (losses.mean(0) @ fractions) ** 2 / mean_square
    scale = min(1.0, RARE_ERROR_COUNT / max(error_count, 1.0)) / group_count
    gap_variance = (losses - best_losses[:, None]).var(0) @ fractions
    return math.sqrt(scale * losses.var(0) @ fractions), math.sqrt(scale * gap_variance)


def _dearest_route(evaluator: Evaluator, policy: Policy) -> float:
    """The most that a row of mean prices can cost."""
    prices = evaluator.outcomes("shipped").price.mean(0) * policy.usable
    if policy.reads_predictor:
        return float(prices[0] + np.sort(prices[1:])[-policy.max_calls :].sum())
    return float(np.sort(prices)[-policy.max_calls :].sum())


def _price_luck(evaluator: Evaluator, policy: Policy) -> float:
    """The router that ships has learned which of these very rows are dear. The folds that held them out have not."""
    if not evaluator.data.prices_vary:
        return 0.0
    return max(
        0.0, float(evaluator.play(policy, "validation").cost.mean() - evaluator.play(policy, "shipped").cost.mean())
    )


def _between(context: SweepContext, family: Family, cheap: Corner, dear: Corner) -> list[Policy]:
    """The family's own routers between two corners, unless they are clearly worse than mixing the two.

    They look a little worse in any case, since the corners were chosen for looking good.
    """
    evaluator, best, least = context.evaluator, [], math.inf
    ends = [evaluator.play(corner.policy, "validation") for corner in (cheap, dear)]
    for path in dict.fromkeys(tuple(_variations(context, family, corner.policy)) for corner in (cheap, dear)):
        inside, shortfalls = [], []
        for policy in path:
            played = evaluator.play(policy, "validation")
            if 0 < (share := (played.cost.mean() - cheap.cost) / (dear.cost - cheap.cost)) < 1 - ROUNDING:
                inside.append(policy)
                shortfalls.append(played.loss - (1 - share) * ends[0].loss - share * ends[1].loss)
        if inside:
            shortfall = np.mean(shortfalls, 0)
            allowed = max(cheap.luck, dear.luck) + standard_error(shortfall, evaluator.units("validation"), step=0)
            if shortfall.mean() <= min(allowed, least):
                best, least = inside, shortfall.mean()
    return best


def _rising(points: Sequence[Point]) -> list[Point]:
    """Those that do better than all that cost no more, cheapest first."""
    kept: list[Point] = []
    for point in sorted(points, key=lambda point: (point.expected.cost, point.expected.loss, point.model is None)):
        if not kept or point.expected.loss < kept[-1].expected.loss - ROUNDING:
            kept.append(point)
    return kept


def _mixes(context: SweepContext, cheap: Point, dear: Point) -> Iterator[Point]:
    """The steps from one point to the next, each with the cost that its rows' keys really give."""
    evaluator, low, high = context.evaluator, cheap.expected, dear.expected
    encoder = context.dataset.encoder
    reads = cheap.reads_predictor or dear.reads_predictor or not encoder.key_columns(with_predictor=False)
    first, second = (replace(point.first, reads_predictor=reads) for point in (cheap, dear))
    keys = evaluator.keys("shipped")[int(reads)]
    base, other = (evaluator.play(side, "shipped").cost + _price_luck(evaluator, side) for side in (first, second))
    steps = min(MOST_STEPS, math.ceil((high.cost - low.cost) / (STEP * high.cost)))

    def by_step(changes: Array) -> Array:
        """What the rows' `changes` add to the mean, up to each step."""
        return np.bincount((keys * steps).astype(np.int64), changes, steps).cumsum() / len(keys)

    added = by_step(other - base)
    # Where the keys are few, a mix gets certain kinds of row and not a fair sample, so the bias is measured too.
    unfairness = np.zeros((2, steps))
    if few_keys := len(np.unique(keys[: 4 * MOST_STEPS])) <= min(MOST_STEPS, len(keys) // 4):
        before, after = (evaluator.play(side, "validation") for side in (first, second))
        unfairness = np.array(
            [by_step(gaps - gaps.mean()) for gaps in (after.loss - before.loss, after.right - before.right)]
        )
    count, reached = effective_count(evaluator.units("shipped")), low
    for step, cost in enumerate((base.mean() + added[:-1]).tolist(), 1):
        if reached.cost * (1 + ROUNDING) < cost < high.cost * (1 - ROUNDING):
            share = min(1, max(0, (cost - base.mean()) / (other.mean() - base.mean())))
            loss, accuracy = unfairness[:, step - 1].tolist()
            expected = _blend(low, high, share, count)._replace(cost=cost).shifted(loss=loss, accuracy=accuracy)
            mix = Point(first, second, step / steps, expected)
            overloads = (
                few_keys
                and context.workloads.limited
                and not context.workloads.allows(evaluator.play_point(mix, "shipped"))
            )
            if high.loss < expected.loss < reached.loss and not overloads:
                reached = expected
                yield mix


def _blend(low: Expected, high: Expected, share: float, units: float) -> Expected:
    """What comes of giving `share` of the rows to `high`, and the others to `low`."""

    def error(of_low: float, of_high: float, apart: float) -> float:
        return math.sqrt((1 - share) * of_low**2 + share * of_high**2 + share * (1 - share) * apart**2 / units)

    return Expected(*((1 - share) * a + share * b for a, b in zip(low, high, strict=True)))._replace(
        cost_se=error(low.cost_se, high.cost_se, high.cost - low.cost),
        loss_se=error(low.loss_se, high.loss_se, high.loss - low.loss),
        gap_se=error(low.gap_se, high.gap_se, high.loss - low.loss),
    )
