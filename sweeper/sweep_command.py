"""`sweep --space` and `sweeper.run`: the driver with a run directory, Ray, console output and MLflow."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq
from rich.console import Console

from sweeper import files, terminal
from sweeper.compute.executor import Executor, TrainingCallbacks
from sweeper.compute.target import RayTarget
from sweeper.compute.tune_executor import TuneExecutor
from sweeper.config.space import SpaceFile
from sweeper.dataset.encoded import Dataset
from sweeper.driver import SweepListener, open_run_directory, run_sweep
from sweeper.plan import Plan, make_plan
from sweeper.record.findings import write_findings
from sweeper.record.folder import ROUTER, ROWS, SUMMARY, TRIALS, Manifest, RunFolder
from sweeper.record.resume import continued
from sweeper.report import wording
from sweeper.report.overview import show_overview
from sweeper.report.page import write_report
from sweeper.report.screen import show_findings, show_mlflow_links
from sweeper.report.summary import summary_of
from sweeper.results.findings import Findings
from sweeper.results.trials_table import build_trials_table
from sweeper.tracking.store import Logged, shown_uri
from sweeper.tracking.tracker import Tracker

if TYPE_CHECKING:
    from sweeper.results.analysis import Conclusion


@dataclass(frozen=True)
class SweepCommand:
    """One invocation of `sweep --space`.

    Attributes:
        config: The validated configuration.
        config_path: The file that `config` came from.
        run_directory: Where the sweep starts or resumes.
        target: The Ray that trains the trials.
        console: Receives all output.
    """

    config: SpaceFile
    config_path: Path
    run_directory: RunFolder
    target: RayTarget
    console: Console

    def validate_inputs(self) -> dict[str, Any]:
        """Do a dry run: print what would run, and return the table's overview, the worker count and the warnings."""
        plan, dataset = make_plan(self.config, self.config_path, self.run_directory)
        continued(self.run_directory, plan, dataset)
        self._print_plan(plan, dataset)
        error_prices = ", ".join(f"{price:g}" for price in plan.manifest.ladder)
        self.console.print(f"Error prices: {error_prices}. Nothing was run.")
        return {"table": dataset.overview.as_map(), "workers": plan.workers(), "warnings": dataset.warnings}

    def run_sweep(self) -> dict[str, Any]:
        """Run or resume the sweep, write its results, log them to MLflow, and return the summary."""
        with Tracker(self.run_directory.path, self.console.print) as tracker:
            requested_plan, dataset = make_plan(self.config, self.config_path, self.run_directory)
            with open_run_directory(self.run_directory, requested_plan, dataset) as plan:
                self._print_plan(plan, dataset)
                self._rename_damaged_files()
                with tracker.begun():
                    listener = _CommandListener(self.run_directory, plan.manifest, tracker, self.console)
                    conclusion = run_sweep(plan, dataset, self.run_directory, self._make_executor(), listener)
                    findings = self._publish_results(conclusion, tracker)
            show_mlflow_links(findings.mlflow, self.console)
            if tracker.error:
                hint = "Once that is mended, the same command completes it."
                self.console.print(f"\nMLflow at {shown_uri()} lacks some of this ({tracker.error}). {hint}")
        return dict(summary_of(findings))

    def _make_executor(self) -> Executor:
        """Return the executor for `target`."""
        if self.target.cluster_file is None:
            return TuneExecutor(self.target, f"{self.config_path}, resources")
        from sweeper.remote.sweep import ClusterExecutor

        return ClusterExecutor(self.target.cluster_file, self.run_directory)

    def _print_plan(self, plan: Plan, dataset: Dataset) -> None:
        """Print the overview, notes and warnings of `dataset`, and how many trials `plan` will run where."""
        splits = dataset.data.splits
        worker_count = plan.workers()
        finished_count = len(self.run_directory.trials)
        self.console.print(f"{self.config.name}: {wording.rows(splits.sizes, len(splits.folds))}.")
        show_overview(dataset.overview, self.console)
        lines = [
            *dataset.notes,
            *dataset.warnings,
            f"{plan.manifest.trials:,} trials by {self.config.search.method} search into {self.run_directory.path}"
            + (f", of which {finished_count:,} are done." if finished_count else "."),
            f"Running on {self.target.description}. The sweep can use {worker_count} worker{'s' * (worker_count > 1)}.",
        ]
        self.console.print("\n".join(lines))

    def _rename_damaged_files(self) -> None:
        """Give each trial file with a wrong checksum the suffix `.damaged`, and say so."""
        for path in self.run_directory.damaged:
            path.replace(path.with_suffix(".damaged"))
            self.console.print(f"{path} is damaged. It is set aside, and its trials are trained again.")
        self.run_directory.damaged.clear()

    def _publish_results(self, conclusion: Conclusion, tracker: Tracker) -> Findings:
        """Write and print `conclusion`, then log it through `tracker`. Return its findings with MLflow's run ids."""
        from sweeper.routing.folder import save_router

        directory = self.run_directory.path
        _write_parquet(directory / ROWS, conclusion.rows)
        save_router(conclusion.router, directory / ROUTER)
        findings = replace(conclusion.findings, mlflow=Logged(shown_uri()))
        _write_summary_and_report(directory, findings)
        write_findings(directory, conclusion.findings)  # Until these name the MLflow store, the sweep is not finished.
        if findings.effort.trials < findings.effort.planned:
            self.console.print("search.timeout ended the search early. The same command carries it on.")
        show_findings(findings, directory, self.console)
        findings = replace(findings, mlflow=tracker.log_frontier())
        _write_summary_and_report(directory, findings)
        write_findings(directory, findings)
        tracker.conclude()
        return findings


@dataclass(frozen=True)
class _CommandListener(SweepListener):
    """Shows a progress bar, keeps MLflow up to date, and writes trials.parquet."""

    run_directory: RunFolder
    manifest: Manifest
    tracker: Tracker
    console: Console

    @contextmanager
    def track_training(self) -> Iterator[TrainingCallbacks]:
        with terminal.progress(self.console) as bars:
            update_bar = bars.add("search", self.manifest.trials, "trials", len(self.run_directory.trials))

            def report_progress(unstored_count: float) -> None:
                update_bar(len(self.run_directory.trials) + unstored_count)
                self.tracker.catch_up()

            yield TrainingCallbacks(report_progress, self.console.print)

    def on_search_end(self) -> None:
        self.tracker.catch_up()
        trials_table = build_trials_table(self.run_directory.in_order(), self.manifest)
        _write_parquet(self.run_directory.path / TRIALS, trials_table)
        if not self.run_directory.counts()["complete"]:  # The sweep is about to fail, and the trials show why.
            self.tracker.log_trials()


def _write_parquet(path: Path, table: pa.Table) -> None:
    """Write `table` to `path` atomically."""
    with files.replacing(path) as temporary_path:
        pq.write_table(table, temporary_path)


def _write_summary_and_report(directory: Path, findings: Findings) -> None:
    files.write_json(directory / SUMMARY, summary_of(findings))
    write_report(directory, findings)
