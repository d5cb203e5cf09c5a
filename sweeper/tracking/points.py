"""The frontier's routers in MLflow: a run for each, and a curve on the sweep's own run."""

import math
import time
from collections.abc import Mapping

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from sweeper.plain import compute_digest
from sweeper.report import figures, wording
from sweeper.results.findings import Findings, PointResult
from sweeper.search.metrics import Naming

# The tag that tells a router's run from a trial's. It holds a digest of all that the run says.
ROUTER = "router"
CURVE_STEPS = 20


def log_points(
    client: MlflowClient, experiment: str, parent: str, findings: Findings, naming: Naming, known: Mapping[str, str]
) -> dict[str, str]:
    """Gives each point a run that has its own figures, and removes the runs of points that are gone.

    `known` maps the digests of the finished runs so far to their ids. Returns the same for the points.
    """
    runs, now = {}, int(time.time() * 1000)
    for place, point in enumerate(findings.points):
        picked = point == findings.pick
        role = "pick" if picked else "frontier"
        # The UI forgets its columns on Back, so the name has the figures too.
        on_test = f"{figures.Scale(findings.yardstick).value(1 - point.test.loss)} at {figures.number(point.test.cost)}"
        name = f"{role}: {on_test}, budget {figures.budget(point.budget)}, {wording.title(findings, point)}"
        metrics = naming.measured(point.validation) | naming.measured(point.test, "test/")
        digest = digest_of(findings, point)
        if digest in known:
            runs[digest] = known[digest]
            continue
        tags = {"mlflow.parentRunId": parent, ROUTER: digest, "frontier": "true"} | ({"pick": "true"} if picked else {})
        # The printed link lists the latest to end first, so the pick leads, and then the frontier from its cheapest on.
        started = now + (len(findings.points) + 1 if picked else len(findings.points) - place)
        runs[digest] = run = client.create_run(experiment, started, tags, name[:250]).info.run_id
        trials = ", ".join(str(part.trial) for part in point.parts if part.trial is not None)
        params = {"budget": figures.budget(point.budget), "family": point.family} | (
            {"trials": trials} if trials else {}
        )
        client.log_batch(
            run, [Metric(*pair, now, 0) for pair in metrics.items()], [Param(*pair) for pair in params.items()]
        )
        client.set_terminated(run, "FINISHED", started)
    for digest in known.keys() - runs.keys():
        client.delete_run(known[digest])
    return runs


def digest_of(findings: Findings, point: PointResult) -> str:
    """Return a digest of all that the run of `point` shows."""
    values = (point == findings.pick, point.budget, point.family, point.parts, point.validation, point.test)
    return compute_digest(values)


def curve(findings: Findings, now: int) -> list[Metric]:
    """The frontier on test. The step is the cost, as a percentage of the dearest model's.

    So the UI draws the frontiers of several sweeps in one chart.
    """
    points = sorted((point.test for point in findings.points), key=lambda measure: measure.cost)
    costs, dearest = [point.cost for point in points], max(model.test.cost for model in findings.models)
    metrics = []
    last = max(100, math.ceil(100 * costs[-1] / dearest)) if dearest else 100
    for step in range(0, last + 100 // CURVE_STEPS, 100 // CURVE_STEPS):
        if (cost := dearest * step / 100) >= costs[0] * (1 - 1e-9):
            accuracy, loss = (
                float(np.interp(cost, costs, [getattr(p, key) for p in points])) for key in ("accuracy", "loss")
            )
            named = findings.yardstick.named(accuracy, loss) | {"budget": cost}
            metrics += [Metric(f"frontier/{key}", value, now, step) for key, value in named.items()]
    return metrics
