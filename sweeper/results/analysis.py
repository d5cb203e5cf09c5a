"""Everything that a sweep found, worked out from its record and its table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sweeper import families
from sweeper.dataset.encoded import Dataset
from sweeper.dataset.units import effective_count
from sweeper.errors import BadInput
from sweeper.families.family import SweepContext
from sweeper.record.folder import Manifest, RunFolder
from sweeper.record.store import TrialStore
from sweeper.results import breakdown, frontier
from sweeper.results.assemble import effort_of, findings_of
from sweeper.results.estimates import fit_estimates
from sweeper.results.evaluator import Evaluator
from sweeper.results.findings import Findings
from sweeper.results.frontier import Frontier
from sweeper.results.holdout import measure_holdout
from sweeper.results.random_assignment import RandomAssignments
from sweeper.results.rehearsal import rehearsal_for
from sweeper.results.workloads import Workloads
from sweeper.routing.folder import load_stored_router
from sweeper.routing.points import simplest_of
from sweeper.routing.policy import CorrectnessEstimate, Policy
from sweeper.routing.stored import StoredRouter

# Routers are chosen on at most this many validation rows. More would hardly narrow the margins.
MOST_ROWS = 50_000


class Conclusion(NamedTuple):
    findings: Findings
    router: StoredRouter
    rows: pa.Table  # rows.parquet


def analyse(store: TrialStore, manifest: Manifest, dataset: Dataset) -> Conclusion:
    """Chooses a router on the validation rows, and then measures that choice on the test rows."""
    evaluator = Evaluator(dataset, store.weights, MOST_ROWS, _read_previous_policies(store))
    space = manifest.search_space()
    estimated_loss = (
        fit_estimates(evaluator, space.spec.space.combines, space.spec.search.seed)
        if dataset.encoder.columns([0])
        else None
    )
    context = SweepContext(
        space,
        dataset,
        store.in_order(),
        evaluator,
        frontier.singles(evaluator),
        estimated_loss,
        Workloads(space.spec, evaluator),
    )
    frontiers = {
        family.name: frontier.of_family(context, family) for family in families.FAMILIES if family.applies(context)
    }
    router = _stored_router(context, frontiers)
    router = replace(router, holdout=measure_holdout(evaluator, router))
    rows = breakdown.rows_table(dataset.breakdown, space.spec.names, evaluator.play_point(router.pick, "every"))
    return Conclusion(findings_of(context, frontiers, router, effort_of(store, manifest)), router, rows)


def _read_previous_policies(store: TrialStore) -> set[Policy]:
    """Return the policies of the router that `store` already holds, or none if it holds no readable router."""
    if not isinstance(store, RunFolder):
        return set()
    try:
        router = load_stored_router(store.path)
    except BadInput:
        return set()
    return {side for points in router.points.values() for point in points for side in point.sides}


def _stored_router(context: SweepContext, frontiers: Mapping[str, Frontier]) -> StoredRouter:
    spec, evaluator = context.space.spec, context.evaluator
    points = {name: found.points for name, found in frontiers.items()}
    policies = list(
        dict.fromkeys(side for some in (context.singles, *points.values()) for p in some for side in p.sides)
    )
    estimators = [
        CorrectnessEstimate.of(evaluator.models, combines, False, evaluator.yardstick) for combines in (False, True)
    ]
    scoring = policies + [policy for policy in estimators if policy.network in evaluator.networks]
    return StoredRouter(
        models=spec.names,
        singles=context.singles,
        encoder=context.dataset.encoder,
        networks={policy.network: evaluator.weights_of(policy) for policy in scoring if policy.network},
        points=points,
        family=frontier.simplest_good(context, frontiers, families.FAMILIES),
        goal=spec.goal,
        units=effective_count(evaluator.units("validation")),
        rehearsal=rehearsal_for(context, policies),
        combiner=context.dataset.combiner,
        yardstick=evaluator.yardstick,
        shares=context.workloads.shares.tolist() if context.workloads.limited else None,
        best_is_unknown=context.dataset.best_is_unknown,
        assignment_loss=_find_unreached_assignment_loss(context, frontiers[simplest_of(frontiers)]),
        is_split_by_time=spec.data.time is not None,
        length_prices=context.dataset.length_prices,
    )


def _find_unreached_assignment_loss(context: SweepContext, mixtures: Frontier) -> float | None:
    """Return the loss of the best random assignment within the shares, if the best of `mixtures` falls short of it."""
    if not context.workloads.limited:
        return None
    losses, prices = np.array([(single.expected.loss, single.expected.cost) for single in context.singles]).T
    loss = float(RandomAssignments.from_model_means(losses, prices, context.workloads.shares).losses[-1])
    return loss if mixtures.points[-1].expected.loss > loss + context.evaluator.yardstick.allowed_gap else None
