"""Bringing an MLflow store up to date with a run folder. Doing it twice, or after a crash, adds nothing twice."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from mlflow.entities import Metric, Param, Run, RunTag

from sweeper.config.sections import COMBINED
from sweeper.errors import BadInput
from sweeper.record.findings import read_findings
from sweeper.record.folder import REPORT, ROUTER, SUMMARY, TRIALS, RunFolder
from sweeper.report.page import render
from sweeper.report.summary import over_budgets
from sweeper.report.verdict import headline, sentences
from sweeper.search.metrics import Naming
from sweeper.search.trial import Trial
from sweeper.tracking import points
from sweeper.tracking.experiment import find_experiment, get_experiment_name
from sweeper.tracking.opening import OpenStore
from sweeper.tracking.paging import every_page
from sweeper.tracking.picks import Picks
from sweeper.tracking.store import Logged, shown_uri
from trainers.measure import Yardstick

# Version 0.1.0 put these tags on trials. They now belong to the runs of the routers.
MARKS = ("frontier", "pick")
# The tags of a sweep's run. A copy of a run folder has the same id, and must not write to the original's run.
SWEEP_ID, RUN_FOLDER = "sweep", "sweep.folder"


class Mirror:
    """Writes one run folder to an MLflow store.

    Make a new one after any error: it reads back what really reached the store.
    """

    _runs: dict[int, str]  # By trial number.
    _whole: set[int]  # The trials whose runs are complete.
    _marked: set[tuple[str, str]]  # Each a trial's run and one of MARKS.
    _points: dict[str, str]  # The runs of the frontier's routers, by their digests.

    def __init__(self, store: OpenStore, folder: RunFolder) -> None:
        self._client, self._folder = store.client, folder
        self._manifest = folder.manifest()
        self._spec = self._manifest.spec()
        self._naming = Naming(self._spec.names, self._manifest.error_price, self._manifest.yardstick)
        self._experiment = find_experiment(store, get_experiment_name(store, self._spec.name))
        self._path = str(folder.path.resolve())
        self._continue(self._find_parent() or self._create_parent())

    def logged(self) -> Logged:
        return Logged(shown_uri(), self._experiment, self._parent, {str(n): run for n, run in self._runs.items()})

    def count_finished_runs(self) -> int:
        """Return the number of trial and router runs that are known to be complete in the store."""
        return len(self._whole) + len(self._points)

    def log_frontier(self) -> Logged:
        """Gives each router of the frontier a run. Returns where all the runs are."""
        findings = read_findings(self._folder.path)
        self._points = points.log_points(
            self._client, self._experiment, self._parent, findings, self._naming, self._points
        )
        while self._marked:
            self._client.delete_tag(*self._marked.pop())
        runs = {repr(point.budget): self._points[points.digest_of(findings, point)] for point in findings.points}
        return replace(self.logged(), points=runs)

    def catch_up(self, stopping: Callable[[], bool]) -> None:
        self._folder.refresh()
        for number in sorted(self._folder.trials.keys() - self._whole):
            if stopping():
                return
            self._log(self._folder.trials[number])

    def make_way_for_pick(self, stopping: Callable[[], bool]) -> None:
        """Logs the sweep as a new run, if a new pick in this one would change a model that may be in use."""
        if (self._folder.path / ROUTER).is_dir() and self._picks.would_change_a_model():
            self._client.set_terminated(self._parent)
            self._continue(self._create_parent())
            self.catch_up(stopping)

    def conclude(self) -> None:
        """Gives the parent run the results and the router."""
        client, path = self._client, self._folder.path
        findings = read_findings(path)
        results = over_budgets(findings, findings.family(findings.chosen_family))
        for family in findings.families:
            results |= {f"{key}/{family.name}": value for key, value in over_budgets(findings, family).items()}
        test = findings.pick.test
        results |= {f"pick/{key}": value for key, value in findings.yardstick.named(test.accuracy, test.loss).items()}
        results |= {"pick/deferral_ratio": test.ratio, "pick/cost": test.cost}
        now, trials = int(time.time() * 1000), findings.effort.trials
        verdict = " ".join([headline(findings).text, *sentences(findings)])[:5000]
        goal = json.dumps(findings.goal.model_dump(exclude_none=True))
        known = client.get_run(self._parent).data.metrics
        news = [Metric(key, value, now, trials) for key, value in results.items() if known.get(key) != value]
        news += points.curve(findings, now) if any(metric.key in ("aiq", "mean_error_cost") for metric in news) else []
        client.log_batch(self._parent, news, tags=[RunTag("verdict", verdict), RunTag("goal", goal)])
        # The UI shows a page in a frame from which no link can lead.
        client.log_text(self._parent, render(path, findings, links=False), REPORT)
        for name in (SUMMARY, TRIALS):
            client.log_artifact(self._parent, str(path / name))
        self._picks.log_current()
        client.set_terminated(self._parent)

    def abandon(self) -> None:
        self._client.set_terminated(self._parent, "KILLED")

    def _log(self, trial: Trial) -> None:
        started, ended = trial.times
        if trial.number not in self._runs:
            tags = {"mlflow.parentRunId": self._parent, "trial": str(trial.number), "state": trial.state}
            self._runs[trial.number] = self._client.create_run(
                self._experiment, started, tags, self._name(trial)
            ).info.run_id
        run = self._runs[trial.number]
        by_epoch = {epoch: self._naming.measured(measure) for epoch, measure in trial.rungs.items()}
        if final := self._naming.final(trial):
            by_epoch[trial.epochs_trained] |= final
        # The record's own time, since MLflow drops a repeated metric only if its time is the same.
        metrics = [
            Metric(key, value, ended, epoch) for epoch, named in by_epoch.items() for key, value in named.items()
        ]
        params = [Param(key, _text(value)) for key, value in self._naming.params(trial).items()]
        self._client.log_batch(run, metrics, params)
        self._client.set_terminated(run, "FAILED" if trial.state == "failed" else "FINISHED", ended)
        self._whole.add(trial.number)

    def _name(self, trial: Trial) -> str:
        config, digits = trial.config, len(str(self._manifest.trials - 1))
        experts = f"{len(config.experts)} expert{'s' * (len(config.experts) > 1)}"
        calls = f", {config.max_calls} calls" if config.max_calls > 1 else ""
        calls += ", combined" if config.answer == COMBINED else ""
        state = "trial" if trial.state == "complete" else trial.state
        return f"{state} {trial.number:0{digits}d}: {config.surrogate} {config.setting}, {experts}{calls}"

    def _recognise(self, run: Run) -> None:
        if digest := run.data.tags.get(points.ROUTER):
            if run.info.status == "RUNNING" or digest in self._points:  # A crash left it half written, or it is a twin.
                self._client.delete_run(run.info.run_id)
            else:
                self._points[digest] = run.info.run_id
        if "trial" not in run.data.tags:
            return
        number, run_id = int(run.data.tags["trial"]), run.info.run_id
        if number in self._runs:  # A request that timed out for us can still have been carried out.
            self._client.delete_run(run_id)
            return
        self._runs[number] = run_id
        self._marked |= {(run_id, mark) for mark in MARKS if mark in run.data.tags}
        if run.info.status != "RUNNING":
            self._whole.add(number)

    def _find_parent(self) -> str | None:
        """This folder's newest run, or else that of a folder which has since been moved here."""
        runs = list(self._search(f"tags.{SWEEP_ID} = '{self._manifest.id}'"))
        own = [run for run in runs if run.data.tags.get(RUN_FOLDER) == self._path]
        found = own or [run for run in runs if not self._is_at(run.data.tags.get(RUN_FOLDER))]
        return str(found[0].info.run_id) if found else None

    def _is_at(self, path: str | None) -> bool:
        """Whether that folder holds this sweep too. Version 0.1.0 did not tag a run with its folder."""
        if path is None:
            return False
        other = RunFolder(Path(path))
        try:
            return other.exists() and other.manifest().id == self._manifest.id
        except BadInput, OSError:  # It cannot be read, as another user's may not.
            return True

    def _create_parent(self) -> str:
        tags = {SWEEP_ID: self._manifest.id, RUN_FOLDER: self._path}
        return str(self._client.create_run(self._experiment, tags=tags, run_name=self._run_name()).info.run_id)

    def _continue(self, parent: str) -> None:
        """Makes `parent` the sweep's run, and reads back the trials that it has."""
        client = self._client
        self._parent, self._picks = parent, Picks(client, self._experiment, parent, self._folder.path / ROUTER)
        logged = client.get_run(parent).data.params  # MLflow lets no parameter change, as a moved folder's would.
        params = [Param(key, value[:500]) for key, value in self._params().items() if key not in logged]
        client.log_batch(parent, params=params, tags=[RunTag(RUN_FOLDER, self._path)])
        client.update_run(parent, "RUNNING")
        client.set_experiment_tag(
            self._experiment, f"mlflow.sharedViewState.{parent}", _view(parent, self._manifest.yardstick)
        )
        self._runs, self._whole, self._marked, self._points = {}, set(), set(), {}
        for run in self._search(f"tags.`mlflow.parentRunId` = '{parent}'"):
            self._recognise(run)

    def _run_name(self) -> str:
        """With the run folder's, which no two sweeps share."""
        name, folder = self._spec.name, Path(self._path)
        return f"{name} in {folder.parent.name}/{folder.name}"[:250]

    def _params(self) -> dict[str, str]:
        """What tells this sweep from another."""
        manifest, search = self._manifest, self._spec.search
        digest = hashlib.sha256(json.dumps(manifest.fingerprint, sort_keys=True).encode()).hexdigest()[:12]
        params: dict[str, object] = {
            "error_price": manifest.error_price,
            "method": search.method,
            "search_seed": search.seed,
        }
        params |= {"run_folder": self._path, "table": Path(manifest.table).name, "table_digest": digest}
        params |= {"models": ", ".join(self._spec.names), "prices": ", ".join(map(_text, manifest.prices))}
        for section in ("data", "space"):
            params |= {
                f"{section}.{key}": value for key, value in manifest.space[section].items() if value and key != "table"
            }
        return {key: _text(value) for key, value in params.items()}

    def _search(self, condition: str) -> Iterator[Run]:
        """Newest first."""
        return every_page(partial(self._client.search_runs, [self._experiment], condition))


def _view(parent: str, yardstick: Yardstick) -> str:
    """What the printed link opens: the pick, the frontier and then the trials, with their main figures."""
    quality = list(yardstick.named(0, 0))
    metrics = [*(f"test/{key}" for key in (*quality, "cost")), *quality, "cost"]
    # Ordered by when they began, the runs would be folded away under the sweep's. `points` sets when they end.
    view = {"searchFilter": f"tags.`mlflow.parentRunId` = '{parent}'", "orderByKey": "attributes.end_time"}
    return json.dumps(view | {"orderByAsc": False, "selectedColumns": [f"metrics.`{key}`" for key in metrics]})


def _text(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)
