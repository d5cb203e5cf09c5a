"""`sweeper.fit`: the driver with a table in memory, training in this process, and no files."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from sweeper import limits
from sweeper.compute.in_process import InProcessExecutor
from sweeper.compute.torch_settings import isolate_torch
from sweeper.config.python_space import ERROR_LOCATION
from sweeper.config.space import SpaceFile
from sweeper.driver import run_sweep
from sweeper.errors import BadInput
from sweeper.plan import make_plan
from sweeper.record.store import InMemoryTrialStore
from sweeper.report.summary import summary_of
from sweeper.results.trials_table import build_trials_table
from sweeper.routing.folder import export_router
from sweeper.routing.router import Router
from sweeper.routing.stored import StoredRouter
from sweeper.table.source import in_memory


class FitResult:
    """What `sweeper.fit` returns: a sweep's results, and its routers for all goals.

    Attributes:
        summary: The contents of summary.json. Its `mlflow` is None.
        trials: The contents of trials.parquet, as a pyarrow table.
    """

    def __init__(self, summary: dict[str, Any], trials: pa.Table, stored_router: StoredRouter) -> None:
        self.summary = summary
        self.trials = trials
        self._stored_router = stored_router

    def __repr__(self) -> str:
        return f"<FitResult of {self.trials.num_rows:,} trials: {self.summary['verdict']['headline']}>"

    def get_router(self, **goals: Any) -> Router:
        """Return the router for a goal, without training again. With no goal, that of the configuration holds.

        Args:
            goals: The keyword arguments of `load_router`, such as `budget=3`.

        Raises:
            BadInput: The goal is invalid or out of reach.
        """
        return Router(self._stored_router.with_goal(**goals))

    def export(self, path: str | PathLike[str], **goals: Any) -> None:
        """Write a self-contained router for `load_router`, `sweep route` and `sweep serve`, as `sweep export` does.

        Args:
            path: A directory that is new, empty or an earlier export.
            goals: The goal to store, as for `get_router`. The router can still be loaded with any other.

        Raises:
            BadInput: The goal is invalid or out of reach, or the directory holds other files.
        """
        export_router(self._stored_router.with_goal(**goals), Path(path))


def fit_table(table: Any, config: SpaceFile) -> FitResult:
    """Run the sweep of `config` on `table`, which is in memory. User code is found in the working directory."""
    source = in_memory(table)
    if source.rows == 0:
        raise BadInput(f"{source.name}: holds no rows.")
    limits.require(source.rows, limits.ROWS, "rows", source.name, "Use a sample of them.")
    store = InMemoryTrialStore()
    # The evaluation is many small operations, which torch's default of a thread per core makes slower.
    with isolate_torch(max(1, int(config.resources.cpus))):
        plan, dataset = make_plan(config, Path(ERROR_LOCATION), source=source)
        conclusion = run_sweep(plan, dataset, store, InProcessExecutor())
    summary = json.loads(json.dumps(summary_of(conclusion.findings)))
    return FitResult(summary, build_trials_table(store.in_order(), plan.manifest), conclusion.router)
