"""The commands that the last screen and the report give the user to type."""

from pathlib import Path

from sweeper import terminal
from sweeper.report import figures
from sweeper.results.findings import Findings, PointResult
from sweeper.tracking.store import Logged, shell_uri


def export(findings: Findings, folder: Path, point: PointResult) -> str:
    """Exports exactly that point."""
    folder = folder.resolve() if folder.name in ("", "..") else folder
    goal = [] if point == findings.pick else ["--budget", figures.budget(point.budget)]
    return terminal.command(
        "sweep", "export", f"./{folder}" if str(folder).startswith("-") else folder, "--out", "router", *goal
    )


def mlflow_ui(logged: Logged | None) -> str:
    """Starts the UI on the sweep's own store, from any folder. It is empty where there is nothing to start."""
    if logged is None or logged.run_id is None or logged.is_server:
        return ""
    return f"mlflow ui --backend-store-uri {shell_uri(logged.tracking_uri)}"
