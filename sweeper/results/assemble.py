"""The findings: the chosen routers, measured on the test rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sweeper import families
from sweeper.combining.prospects import prospects
from sweeper.dataset.encoded import PROSPECT_ROWS
from sweeper.families.family import Family, SweepContext
from sweeper.record.folder import Manifest
from sweeper.record.store import TrialStore
from sweeper.results import breakdown, effects, frontier, oracle
from sweeper.results.evaluator import Evaluator
from sweeper.results.findings import (
    CurvePoint,
    Effort,
    FamilyResult,
    Findings,
    Part,
    PointResult,
    Prospect,
    Share,
    TrialDot,
)
from sweeper.results.frontier import Frontier
from sweeper.results.random_assignment import RandomAssignments
from sweeper.results.verdict import judge_pick
from sweeper.routing.points import TWO_STAGE, Point
from sweeper.routing.policy import Policy, SingleModel, TrialRouter
from sweeper.routing.stored import StoredRouter
from sweeper.sampling import evenly
from trainers.measure import Measure

MOST_DOTS = 1_500
# Of a frontier, at most so many routers are shown, and none nearer to another than this share of its width or height.
MOST_SHOWN, LEAST_STEP = 8, 0.08


def findings_of(
    context: SweepContext, frontiers: Mapping[str, Frontier], router: StoredRouter, effort: Effort
) -> Findings:
    spec, dataset, evaluator = context.space.spec, context.dataset, context.evaluator
    on_every_row = evaluator.on_rows(None)
    results = [
        _family_result(evaluator, family, frontiers[family.name], router)
        for family in reversed(families.FAMILIES)
        if family.name in frontiers
    ]
    if context.workloads.limited:
        results[-1] = _measure_random_assignments(context, results[-1])
    if dataset.coverage is None:  # A log with gaps cannot tell who would have been right on a row.
        results.append(oracle.result(evaluator, context.space.ladder))
    noise = effects.sampling_noise(context, frontiers[TWO_STAGE])
    verdict = judge_pick(on_every_row, router, frontiers, context.workloads.stated_shares)
    shown = _shown(frontiers[router.family], router)
    if advised := verdict.elsewhere:
        shown = [
            point for point in router.offer.points if point in shown or router.offer.budget(point) == advised.budget
        ]
    return Findings(
        name=spec.name,
        table=dataset.overview,
        notes=dataset.notes + dataset.warnings,
        caveats=dataset.warnings,
        split_sizes=dataset.data.splits.sizes,
        folds=len(dataset.data.splits.folds),
        goal=spec.goal,
        goal_missed=not router.offer.keeps(router.pick, router.goal),
        is_goal_refuted=router.is_goal_refuted,
        is_split_by_time=router.is_split_by_time,
        chosen_family=router.family,
        families=results,
        models=[_point_result(context, on_every_row, router, point) for point in context.singles],
        frontier=[_point_result(context, on_every_row, router, point) for point in shown],
        pick=_point_result(context, on_every_row, router, router.pick),
        verdict=verdict,
        worth=effects.expert_worth(context, shown),
        effects=effects.parameter_effects(context.trials, context.singles, context.space.ladder, noise),
        replicates=effects.replicates(context.trials) if spec.space.seed and len(spec.space.seed) > 1 else [],
        effort=effort,
        subgroups=breakdown.by_subgroup(dataset.breakdown, on_every_row, on_every_row.play_point(router.pick, "test")),
        yardstick=evaluator.yardstick,
        has_workloads=context.workloads.limited,
        best_is_unknown=router.best_is_unknown,
        prospects=_prospects(context, router),
    )


def _prospects(context: SweepContext, router: StoredRouter) -> list[Prospect]:
    if (sample := context.dataset.prospect_panel) is None:
        return []
    evaluator = context.evaluator.on_rows(PROSPECT_ROWS)
    best = evaluator.play_point(router.points[router.family][-1], "validation")
    return prospects(context.space.spec, sample, best, evaluator.units("validation"))


def _shown(found: Frontier, router: StoredRouter) -> list[Point]:
    """The frontier's corners that a budget can give, thinned to those that lie furthest apart."""
    marked = {*found.corners, router.reference, router.offer.points[0], router.offer.points[-1]}
    points = [point for point in router.offer.points if point in marked]
    while len(points) > 2:
        places = np.array([(point.expected.cost, point.expected.loss) for point in points])
        places /= np.ptp(places, axis=0).clip(1e-300)
        steps = np.abs(np.diff(places, axis=0)).sum(1)
        crowding = np.minimum(steps[:-1], steps[1:]) + (steps[:-1] + steps[1:]) / 10
        if len(points) <= MOST_SHOWN and crowding.min() > LEAST_STEP:
            break
        del points[1 + int(crowding.argmin())]
    return points


def _family_result(evaluator: Evaluator, family: Family, found: Frontier, router: StoredRouter) -> FamilyResult:
    """Its AIQ is the mean test accuracy of what the stored router does for each budget, at the best estimate."""
    offer = router.with_goal(family.name, confidence=0.5).offer
    chosen = Counter(frontier.within(offer.points, budget) for budget in frontier.budgets(router.singles))
    played = (evaluator.play_point(point, "test") for point in chosen)
    loss, accuracy = np.average(
        [(own.loss.mean(), own.right.mean()) for own in played], 0, list(chosen.values())
    ).tolist()
    measures = [evaluator.measure(point.first, "test") for point in found.corners]
    curve = sorted(CurvePoint(measure.cost, 1 - measure.loss) for measure in measures)
    own_accuracy = accuracy if evaluator.yardstick.has_error_cost and evaluator.yardstick.has_accuracy else None
    return FamilyResult(family.name, family.title, family.phrase, family.rule, 1 - loss, curve, own_accuracy)


def _measure_random_assignments(context: SweepContext, simplest: FamilyResult) -> FamilyResult:
    """Return `simplest` with the test metrics of a true random assignment within the shares."""
    losses, prices = np.array([(single.expected.loss, single.expected.cost) for single in context.singles]).T
    baseline = RandomAssignments.from_model_means(losses, prices, context.workloads.shares)
    measures = [context.evaluator.measure(single.first, "test") for single in context.singles]
    means = np.array([(measure.cost, measure.loss, measure.accuracy) for measure in measures])
    fractions = np.mean([baseline.interpolate_at_cost(budget)[0] for budget in frontier.budgets(context.singles)], 0)
    _, loss, accuracy = (fractions @ means).tolist()
    curve = sorted(CurvePoint(cost, 1 - loss) for cost, loss, _ in (baseline.fractions @ means).tolist())
    return replace(simplest, aiq=1 - loss, curve=curve, accuracy=None if simplest.accuracy is None else accuracy)


def _point_result(context: SweepContext, evaluator: Evaluator, router: StoredRouter, point: Point) -> PointResult:
    """`evaluator` has every test row."""

    def part(policy: Policy, share: float) -> Part:
        trial = policy.trial if isinstance(policy, TrialRouter) else None
        model = router.models[policy.model] if isinstance(policy, SingleModel) else None
        return Part(share, trial, model, policy.offset, policy.combines)

    played, expected = evaluator.play_point(point, "test"), point.expected
    rows, right = (
        np.bincount(played.endings.answering, weights, evaluator.models).tolist() for weights in (None, played.right)
    )
    shipped, main = context.evaluator.play_point(point, "shipped").measure(), part(point.main, 1.0)
    return PointResult(
        family=router.family_of(point),
        budget=router.offer.budget(point) if point == router.pick or point in router.offer.points else None,
        trial=main.trial,
        config=next((trial.config for trial in context.trials if trial.number == main.trial), None),
        model=None if point.model is None else main.model,
        offset=main.offset,
        parts=[part(side, share) for side, share in zip(point.sides, (1 - point.share, point.share), strict=False)],
        validation=Measure(expected.loss, expected.accuracy, expected.cost, shipped.ratio, shipped.ratios),
        test=played.measure(),
        shares=[
            Share(n / sum(rows), min(1.0, r / n) if n and evaluator.yardstick.has_accuracy else None)
            for n, r in zip(rows, right, strict=True)
        ],
        classes=breakdown.by_class(context.dataset.breakdown, evaluator, played),
        is_estimate_refuted=router.is_estimate_refuted(point),
    )


def effort_of(store: TrialStore, manifest: Manifest) -> Effort:
    trials = store.in_order()
    measured = [trial for trial in trials if trial.state != "failed"]
    drawn = evenly(measured, MOST_DOTS)
    return Effort(
        counts=store.counts(),
        planned=manifest.trials,
        pruned_by_epoch=dict(sorted(Counter(t.epochs_trained for t in trials if t.state == "pruned").items())),
        epochs_trained=sum(trial.epochs_trained for trial in trials),
        epochs_asked=sum(trial.config.epochs for trial in trials),
        dots=[TrialDot(t.number, t.state, t.validation.cost, 1 - t.validation.loss) for t in drawn],
    )
