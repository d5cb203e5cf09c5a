"""Learning to defer: find the best router for a cheap model and its dearer experts, and use it."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper.errors import BadInput, SweepError

if TYPE_CHECKING:
    from sweeper.api import FitResult
    from sweeper.routing.router import Router, Step

__version__ = "0.3.0.dev0"
__all__ = ["BadInput", "FitResult", "Router", "Step", "SweepError", "fit", "load_router", "run"]

# Each function imports what it needs, so that `sweep --help` and a bad space file are answered at once.
_CLASS_MODULES = {"FitResult": "sweeper.api", "Router": "sweeper.routing.router", "Step": "sweeper.routing.router"}


def __getattr__(name: str) -> type:
    if name not in _CLASS_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_CLASS_MODULES[name]), name)


def fit(table: Any, space: Mapping[str, Any]) -> "FitResult":
    """Run a sweep in this process, with the result that `sweep --space` gives.

    It uses neither Ray nor MLflow, writes no file and prints nothing. Warnings are in the result's summary.

    Args:
        table: A pyarrow table, a pandas or polars frame, a map of columns or a list of records.
        space: The content of a space file, as a dict. `table` replaces its `data.table`, which may be left out.

    Returns:
        The summary, the trials and the routers.

    Raises:
        BadInput: `table` or `space` must be changed.
        SweepError: Training failed.
    """
    from sweeper.config.python_space import parse_space

    config = parse_space(space)

    from sweeper.api import fit_table

    return fit_table(table, config)


def run(
    space: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    overrides: Sequence[str] = (),
    address: str | None = None,
    cluster: str | PathLike[str] | None = None,
    dry_run: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Runs or resumes a sweep, as `sweep --space` does.

    Args:
        space: The path of the space file.
        out: The run folder. By default `runs/<name>`.
        overrides: Texts such as "search.trials=64", as `--set` takes them.
        address: The HOST:PORT of a running Ray to use.
        cluster: The file of a `ray up` cluster to run on.
        dry_run: Only check the space file and the table.
        quiet: Print nothing.

    Returns:
        The contents of summary.json. From a dry run, only `table`, the figures on what was read, `warnings` and
        `workers`.

    Raises:
        BadInput: The space file, the table or the run folder must be changed.
        SweepError: The work could not be done.
    """
    from sweeper.config.space import load_space

    config = load_space(Path(space), [overrides] if isinstance(overrides, str) else overrides)

    from sweeper import files, terminal
    from sweeper.compute.target import choose_target
    from sweeper.record.folder import RunFolder
    from sweeper.sweep_command import SweepCommand

    target = choose_target(address, Path(cluster) if cluster else None)
    run_directory = RunFolder(Path(out) if out else Path("runs") / files.safe_name(config.name))
    command = SweepCommand(config, Path(space), run_directory, target, terminal.console(quiet))
    return command.validate_inputs() if dry_run else command.run_sweep()


def load_router(
    path: str | PathLike[str],
    *,
    budget: float | None = None,
    accuracy: float | None = None,
    error_cost: float | None = None,
    error_price: float | None = None,
    confidence: float | None = None,
    baseline: str | None = None,
) -> "Router":
    """Returns the router for a goal, without training again. With no goal, the stored one holds.

    Args:
        path: A finished run folder, or an exported router.
        budget: Take the most accurate router within this mean cost per row.
        accuracy: Take the cheapest router with this accuracy, from 0 to 1.
        error_cost: Take the cheapest router whose errors cost at most this much per row.
        error_price: Take the router that is best if one error costs this much.
        confidence: The chance that the goal holds on new rows, from 0.5 up.
        baseline: A family to use in place of the stored one, such as "confidence".

    Raises:
        BadInput: The folder holds no router, or the goal is out of reach.
    """
    from sweeper.routing.folder import load_stored_router

    stored = load_stored_router(Path(path)).with_goal(
        baseline, confidence, budget=budget, accuracy=accuracy, error_cost=error_cost, error_price=error_price
    )

    from sweeper.routing.router import Router

    return Router(stored)
