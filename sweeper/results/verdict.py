"""Whether the pick is worth having, judged on test rows with their sampling error."""

from collections.abc import Mapping, Sequence

import numpy as np

from sweeper.results import curves, frontier
from sweeper.results.contrasts import estimate_contrast
from sweeper.results.evaluator import Evaluator
from sweeper.results.findings import Estimate, GainElsewhere, Verdict
from sweeper.results.frontier import Frontier
from sweeper.results.holdout import find_overtaking_model
from sweeper.results.margins import estimate
from sweeper.results.random_assignment import RandomAssignments
from sweeper.routing.points import ROUNDING, Point, simplest_of
from sweeper.routing.stored import StoredRouter
from trainers.arrays import Array

# A pick is said to match the best model only if it is at most this many allowed gaps behind it, with confidence.
MAX_GAPS_TO_MATCH = 2
# The standard normal quantile of 90 %.
VALIDATION_Z_SCORE = 1.28
# A model is uncertain if the log leaves its mean loss open by this many allowed gaps, apart from sampling error.
MIN_UNCERTAIN_GAPS = 4
# So is the best model, if small propensities widen its margin beyond this fraction of a typical error.
MAX_BEST_MARGIN = 0.2


def judge_pick(
    evaluator: Evaluator, router: StoredRouter, frontiers: Mapping[str, Frontier], max_fractions: Array
) -> Verdict:
    """Compare the pick with the best single model, and with each family at the pick's cost.

    Args:
        evaluator: Has every test row.
        router: Has the pick.
        frontiers: Each family's frontier.
        max_fractions: By model, the `max_share` that the space file states, or 1.
    """
    pick, best, yardstick = router.pick, router.best_single, evaluator.yardstick
    simplest = simplest_of(frontiers)
    baselines, uncertain_models = _make_baselines(evaluator, router, max_fractions)

    def estimate_lead_on_baselines(point: Point) -> Estimate:
        leads = (_estimate_lead_on_assignment(evaluator, point, router.singles, baseline) for baseline in baselines)
        return min(leads, key=lambda lead: lead.value - lead.margin)

    leads = {
        name: estimate_lead_on_baselines(pick) if name == simplest else _estimate_lead_on_family(evaluator, pick, rival)
        for name, rival in frontiers.items()
    }
    elsewhere = None
    offered = [point for point in frontiers[router.family].corners if point in router.offer.points]
    if not leads[simplest].is_a_gain(yardstick) and (other := _select_most_promising(offered, baselines[0])):
        lead = estimate_lead_on_baselines(other)
        elsewhere = GainElsewhere(router.offer.budget(other), lead) if lead.is_a_gain(yardstick) else None

    ours, theirs = evaluator.play_point(pick, "test"), evaluator.play_point(best, "test")
    contrasts = [(1, ours)], [(1, theirs)], [(1, ours), (-1, theirs)]
    accuracies = [estimate_contrast(evaluator, terms, "right") for terms in contrasts]
    losses = [estimate_contrast(evaluator, terms) for terms in contrasts]
    validation_gap = pick.expected.loss - best.expected.loss + VALIDATION_Z_SCORE * pick.expected.gap_se
    largest_gap = min(validation_gap, losses[2].value + losses[2].margin)
    is_gap_bounded = bool(largest_gap <= MAX_GAPS_TO_MATCH * yardstick.allowed_gap)
    nearest = np.flatnonzero(baselines[0].interpolate_at_cost(pick.expected.cost)[0] > ROUNDING).tolist()
    if (max_fractions[nearest] < 1).any():
        nearest = []
    elif not (router.goal.stated or router.shares or (is_gap_bounded and losses[2].value <= yardstick.allowed_gap)):
        nearest = [best.model or 0]  # The goal is to match it, and the mix at the pick's cost does not.
    overtaking = find_overtaking_model(evaluator, router)
    group_ids = evaluator.units("test")
    is_measured = evaluator.coverage.is_measured if evaluator.coverage else np.ones(evaluator.models, bool)
    if is_measured.sum() < 2:
        uncertain_models = np.flatnonzero(~is_measured).tolist()
    elif evaluator.coverage and not uncertain_models and losses[1].margin > MAX_BEST_MARGIN * yardstick.unit:
        uncertain_models = [best.model or 0]
    return Verdict(
        best_model=router.models[best.model or 0],
        accuracy=accuracies[0].as_share(),
        cost=estimate(ours.cost, group_ids, step=0),
        best_accuracy=accuracies[1].as_share(),
        best_cost=estimate(theirs.cost, group_ids, step=0),
        accuracy_difference=Estimate(0.0, 0.0) if pick == best else accuracies[2],
        cost_difference=estimate(ours.cost - theirs.cost, group_ids, step=0),
        leads=leads,
        nearest_models=[router.models[model] for model in sorted(nearest, key=router.prices.__getitem__)],
        elsewhere=elsewhere,
        error_cost=losses[0] if yardstick.has_error_cost else None,
        best_error_cost=losses[1] if yardstick.has_error_cost else None,
        error_cost_difference=losses[2] if yardstick.has_error_cost else None,
        is_gap_bounded=is_gap_bounded,
        overtaking_model=router.models[overtaking.model or 0] if overtaking else None,
        uncertain_models=[router.models[model] for model in uncertain_models],
        unmeasured_models=[router.models[model] for model in np.flatnonzero(~is_measured).tolist()],
    )


def _make_baselines(
    evaluator: Evaluator, router: StoredRouter, max_fractions: Array
) -> tuple[list[RandomAssignments], list[int]]:
    """Return the random assignments that a gain must beat, and the uncertain models if they use any of those.

    The first is the best by the validation estimates. A partially observed log adds the best if every model is as good
    as the log allows, since an underestimated model would otherwise be left out of the comparison.
    """
    losses = np.array([single.expected.loss for single in router.singles])
    prices = np.array(router.prices)
    expected = RandomAssignments.from_model_means(losses, prices, max_fractions)
    if (coverage := evaluator.coverage) is None:
        return [expected], []
    unsupported_ranges = [
        coverage.max_loss * (coverage.inverse_propensities[evaluator.rows(view)] == 0).mean(0) * coverage.is_measured
        for view in ("validation", "test")
    ]
    best_case_losses = losses - np.max(unsupported_ranges, 0) - coverage.loss_bias_bound
    best_case = RandomAssignments.from_model_means(best_case_losses, prices, max_fractions)
    open_ranges = np.max(unsupported_ranges, 0) + 2 * coverage.loss_bias_bound
    is_uncertain = open_ranges > MIN_UNCERTAIN_GAPS * evaluator.yardstick.allowed_gap
    is_used = expected.fractions.any(0) | best_case.fractions.any(0)
    return [expected, best_case], np.flatnonzero(is_uncertain & (is_uncertain & is_used).any()).tolist()


def _select_most_promising(corners: Sequence[Point], baseline: RandomAssignments) -> Point | None:
    """Return the router that leads `baseline` by most on validation."""

    def compute_excess_loss(point: Point) -> float:
        return point.expected.loss - float(np.interp(point.expected.cost, baseline.costs, baseline.losses))

    routers = [point for point in corners if not point.main.is_blind or point.main.combines]
    return min(routers, key=compute_excess_loss, default=None)


def _estimate_lead_on_assignment(
    evaluator: Evaluator, point: Point, singles: Sequence[Point], baseline: RandomAssignments
) -> Estimate:
    """Estimate how much less `point` loses than `baseline` at the same cost.

    A difference in test cost is converted to loss at the slope of the baseline's own frontier.
    """
    fractions, cost_weight = baseline.interpolate_at_cost(point.expected.cost)
    terms = [
        (fractions[model], evaluator.play_point(singles[model], "test")) for model in np.flatnonzero(fractions).tolist()
    ]
    return estimate_contrast(evaluator, [*terms, (-1, evaluator.play_point(point, "test"))], cost_weight=cost_weight)


def _estimate_lead_on_family(evaluator: Evaluator, point: Point, rival: Frontier) -> Estimate:
    """Estimate how much less `point` loses than the point of `rival` for the same cost."""
    mixture = curves.mix_at([corner.expected.cost for corner in rival.corners], point.expected.cost)
    cheaper, costlier = rival.corners[min(mixture)].expected, rival.corners[max(mixture)].expected
    cost_weight = (cheaper.loss - costlier.loss) / (costlier.cost - cheaper.cost) if len(mixture) > 1 else 0.0
    theirs = evaluator.play_point(frontier.within(rival.points, point.expected.cost), "test")
    return estimate_contrast(evaluator, [(1, theirs), (-1, evaluator.play_point(point, "test"))], "loss", cost_weight)
