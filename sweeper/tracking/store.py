"""Which MLflow store a sweep logs to, and how to open it in a browser."""

import json
import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from sweeper.credentials import without_credentials

DEFAULT_URI = "sqlite:///mlflow.db"
LOCAL_UI = "http://127.0.0.1:5000"
# Without it, the UI may open in its view for language models' traces, which shows no runs.
VIEW = "workflowType=machine_learning"
SQLITE_FILE_URI = re.compile(r"(?P<scheme>sqlite(?:\+\w+)?:///)(?!file:|:memory:)(?P<path>[^?]+)(?P<query>.*)")
# The characters of a path that a URI parser treats as syntax or removes, or that a terminal cannot show.
RESERVED_PATH_CHARACTERS = re.compile(r"[%?#\x00-\x1f\x7f-\x9f]")


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or DEFAULT_URI


def shown_uri() -> str:
    """The store's URI as it may be shown or stored: valid from any folder, and with no credential."""
    uri = without_credentials(tracking_uri())
    if not (parts := SQLITE_FILE_URI.fullmatch(uri)):
        return uri
    path = str(Path(unquote(parts["path"])).absolute())
    return parts["scheme"] + RESERVED_PATH_CHARACTERS.sub(lambda match: quote(match[0]), path) + parts["query"]


def shell_uri(shown: str) -> str:
    """A shown URI as a word of a printed command. If it needs its credentials, the variable that holds them."""
    needs_credentials = shown == shown_uri() and without_credentials(tracking_uri()) != tracking_uri()
    return '"$MLFLOW_TRACKING_URI"' if needs_credentials else shlex.quote(shown)


@dataclass(frozen=True)
class Logged:
    """Where a sweep's runs are. Without a `run_id`, the store could not be reached."""

    tracking_uri: str
    experiment_id: str | None = None
    run_id: str | None = None
    # Run ids, by a trial's number and by the budget of a point of the frontier.
    trials: dict[str, str] = field(default_factory=dict)
    points: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Version 0.1.0 stored some credentials, which `sweep status` and `sweep report` must not show.
        object.__setattr__(self, "tracking_uri", without_credentials(self.tracking_uri))

    @property
    def is_server(self) -> bool:
        return self.tracking_uri.startswith(("http://", "https://"))

    def link(self) -> str:
        return f"{self._ui()}/experiments/{self.experiment_id}/runs?{VIEW}&viewStateShareKey={self.run_id}"

    def trial_link(self, number: int | None) -> str | None:
        return self._run_link(self.trials.get(str(number)))

    def point_link(self, budget: float | None) -> str | None:
        return self._run_link(self.points.get(repr(budget)))

    def compare_link(self) -> str:
        """Sets the frontier's routers side by side."""
        ids = (list(self.points.values()), [self.experiment_id])
        runs, experiments = (quote(json.dumps(own, separators=(",", ":"))) for own in ids)
        return f"{self._ui()}/compare-runs?runs={runs}&experiments={experiments}&{VIEW}" if self.points else ""

    def _run_link(self, run: str | None) -> str | None:
        return run and f"{self._ui()}/experiments/{self.experiment_id}/runs/{run}?{VIEW}"

    def _ui(self) -> str:
        return f"{self.tracking_uri.rstrip('/') if self.is_server else LOCAL_UI}/#"
