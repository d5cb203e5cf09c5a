"""summary.json, which is also what `sweeper.run` returns. Outside programs rely on its keys: see docs/results.md."""

from typing import Any, NotRequired, TypedDict

from sweeper.plain import get_stored_fields
from sweeper.report.verdict import headline, sentences
from sweeper.results.findings import Estimate, FamilyResult, Findings, PointResult
from sweeper.search.trial import TrialState

# Programs read summary.json, so its format number rises only if a key is removed or changes its meaning.
SUMMARY_FORMAT = 2


class SummaryEstimate(TypedDict):
    value: float
    margin: float


class SummaryPoint(TypedDict):
    family: str
    budget: float | None
    trial: int | None
    model: str | None
    offset: float
    parts: list[dict[str, Any]]  # Each a `Part`.
    # `rows`, and the figures under their names in MLflow.
    validation: dict[str, float]
    test: dict[str, float]
    # By label, each a `ClassResult` on test.
    classes: dict[str, dict[str, Any]]


class SummaryVerdict(TypedDict):
    headline: str
    text: str
    advice: str
    gain: bool
    beats: dict[str, bool]
    instead: str | None
    best_model: str
    goal_refuted: bool
    uncertain_models: list[str]
    leads: dict[str, SummaryEstimate]
    cost: SummaryEstimate
    best_cost: SummaryEstimate
    cost_difference: SummaryEstimate
    accuracy: NotRequired[SummaryEstimate]
    best_accuracy: NotRequired[SummaryEstimate]
    accuracy_difference: NotRequired[SummaryEstimate]
    error_cost: NotRequired[SummaryEstimate]
    best_error_cost: NotRequired[SummaryEstimate]
    error_cost_difference: NotRequired[SummaryEstimate]


class SummaryStore(TypedDict):
    tracking_uri: str
    experiment_id: str | None
    run_id: str | None


class Summary(TypedDict):
    format: int
    name: str
    table: dict[str, Any] | None  # An `Overview`.
    trials: dict[TrialState, int]
    aiq: float | None
    mean_error_cost: float | None
    baselines: dict[str, dict[str, float]]
    models: list[SummaryPoint]
    frontier: list[SummaryPoint]
    pick: SummaryPoint
    verdict: SummaryVerdict
    # By column and value, each a `SubgroupResult`.
    by: dict[str, dict[str, dict[str, Any]]]
    prospects: dict[str, SummaryEstimate]
    mlflow: SummaryStore | None
    warnings: list[str]


def summary_of(findings: Findings) -> Summary:
    store, own = findings.mlflow, over_budgets(findings, findings.family(findings.chosen_family))
    return Summary(
        format=SUMMARY_FORMAT,
        name=findings.name,
        table=findings.table.as_map() if findings.table else None,
        trials=findings.effort.counts,
        aiq=own.get("aiq"),
        mean_error_cost=own.get("mean_error_cost"),
        baselines={family.name: over_budgets(findings, family) for family in findings.families},
        models=[_point(findings, point) for point in findings.models],
        frontier=[_point(findings, point) for point in findings.frontier],
        pick=_point(findings, findings.pick),
        verdict=_verdict(findings),
        prospects={f"{one.key}: {one.value}": _estimate(one.gain) for one in findings.prospects},
        by=_subgroups(findings),
        warnings=list(findings.caveats),
        mlflow=SummaryStore(tracking_uri=store.tracking_uri, experiment_id=store.experiment_id, run_id=store.run_id)
        if store
        else None,
    )


def over_budgets(findings: Findings, family: FamilyResult) -> dict[str, float]:
    """A family's means over all budgets: `aiq` if there is an accuracy, and `mean_error_cost` if errors have costs."""
    if not findings.yardstick.has_error_cost:
        return {"aiq": family.aiq}
    return ({} if family.accuracy is None else {"aiq": family.accuracy}) | {"mean_error_cost": 1 - family.aiq}


def _subgroups(findings: Findings) -> dict[str, dict[str, dict[str, Any]]]:
    found: dict[str, dict[str, dict[str, Any]]] = {}
    for own in findings.subgroups:
        figures = {"rows": own.rows, "deferral_ratio": _estimate(own.deferred)}
        figures |= (
            {"accuracy": _estimate(own.accuracy), "errors": own.errors} if findings.yardstick.has_accuracy else {}
        )
        figures |= {"error_cost": _estimate(own.loss)} if findings.yardstick.has_error_cost else {}
        found.setdefault(own.column, {})[own.value] = figures
    return found


def _point(findings: Findings, point: PointResult) -> SummaryPoint:
    experts, sizes = findings.names[1:], findings.split_sizes
    return SummaryPoint(
        family=point.family,
        budget=point.budget,
        trial=point.trial,
        model=point.model,
        offset=point.offset,
        parts=[get_stored_fields(part) for part in point.parts],
        validation={"rows": sizes.validation, **point.validation.named(experts, findings.yardstick)},
        test={"rows": sizes.test, **point.test.named(experts, findings.yardstick)},
        classes={
            own.name: {"rows": own.rows, "recall": own.recall, "precision": own.precision} for own in point.classes
        },
    )


def _verdict(findings: Findings) -> SummaryVerdict:
    verdict, (text, advice) = findings.verdict, sentences(findings)
    found = SummaryVerdict(
        headline=headline(findings).text,
        text=text,
        advice=advice,
        gain=findings.gain,
        beats={name: lead.above_noise for name, lead in verdict.leads.items()},
        instead=findings.instead,
        best_model=verdict.best_model,
        goal_refuted=findings.is_goal_refuted,
        uncertain_models=list(dict.fromkeys([*verdict.uncertain_models, *verdict.unmeasured_models])),
        leads={name: _estimate(lead) for name, lead in verdict.leads.items()},
        cost=_estimate(verdict.cost),
        best_cost=_estimate(verdict.best_cost),
        cost_difference=_estimate(verdict.cost_difference),
    )
    if findings.yardstick.has_accuracy:
        found["accuracy"], found["best_accuracy"] = _estimate(verdict.accuracy), _estimate(verdict.best_accuracy)
        found["accuracy_difference"] = _estimate(verdict.accuracy_difference)
    if verdict.error_cost and verdict.best_error_cost and verdict.error_cost_difference:
        found["error_cost"] = _estimate(verdict.error_cost)
        found["best_error_cost"] = _estimate(verdict.best_error_cost)
        found["error_cost_difference"] = _estimate(verdict.error_cost_difference)
    return found


def _estimate(estimate: Estimate) -> SummaryEstimate:
    return SummaryEstimate(value=estimate.value, margin=estimate.margin)
