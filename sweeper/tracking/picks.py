"""A sweep's picks as MLflow's logged models, none of which ever changes.

`runs:/RUN_ID/model` loads the run's newest logged model of that name, and registering it pins the one of the highest
step. So a pick is logged whenever it is not the newest, even if it has been the pick before.
"""

import tempfile
from functools import partial
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus
from mlflow.exceptions import MlflowException
from mlflow.models import Model

from sweeper.errors import BadInput
from sweeper.plain import compute_digest
from sweeper.report.wording import stored_pick
from sweeper.routing.folder import load_stored_router
from sweeper.routing.points import Point
from sweeper.tracking.paging import every_page
from sweeper.tracking.serving import save_model

NAME = "model"
DIGEST = "pick.digest"


class Picks:
    """The models of one sweep's run. `router` is the run folder's, whose stored goal gives the current pick."""

    def __init__(self, client: MlflowClient, experiment: str, run: str, router: Path) -> None:
        self._client, self._experiment, self._run, self._router = client, experiment, run, router

    def would_change_a_model(self) -> bool:
        """Whether logging the current pick in this run would change what something that exists loads."""
        return not self._serves_current() and (self._has_model_folder() or self._has_unpinned_version())

    def log_current(self) -> None:
        client = self._client
        for model in self._models():
            if DIGEST in model.tags and model.status != LoggedModelStatus.READY:  # A crash left it half written.
                client.delete_logged_model(model.model_id)
        if self._serves_current():
            return
        stored = load_stored_router(self._router)
        params = {"pick": stored_pick(stored)} | {
            f"goal.{key}": str(value) for key, value in stored.goal.model_dump(exclude_none=True).items()
        }
        tags = {DIGEST: _read_pick_digest(self._router)}
        model_id = client.create_logged_model(self._experiment, NAME, self._run, tags, params).model_id
        with tempfile.TemporaryDirectory() as scratch:
            saved = save_model(self._router, Path(scratch), Model(run_id=self._run, model_id=model_id))
            client.log_model_artifacts(model_id, str(saved))
        outputs = client.get_run(self._run).outputs
        step = max((output.step + 1 for output in outputs.model_outputs), default=0) if outputs else 0
        client.log_outputs(self._run, [LoggedModelOutput(model_id, step)])
        client.finalize_logged_model(model_id, LoggedModelStatus.READY)

    def _serves_current(self) -> bool:
        if ready := [model for model in self._models() if model.status == LoggedModelStatus.READY]:
            return bool(ready[0].tags.get(DIGEST) == _read_pick_digest(self._router))
        if not self._has_model_folder():
            return False
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(self._client.download_artifacts(self._run, NAME, scratch))
            try:
                return _read_pick_digest(folder / "data" / self._router.name) == _read_pick_digest(self._router)
            except BadInput:  # It was never written whole.
                return False

    def _has_model_folder(self) -> bool:
        """Version 0.1.0 put the model among the run's artifacts, where a registered version may point."""
        return any(entry.path == NAME for entry in self._client.list_artifacts(self._run))

    def _has_unpinned_version(self) -> bool:
        """Unlike `mlflow.register_model`, `create_model_version` keeps a runs:/ URI as it is given."""
        if not self._models():
            return False
        try:
            return bool(self._client.search_model_versions(f"source_path LIKE 'runs:/{self._run}/%'", max_results=1))
        except MlflowException:  # A registry that we may not read may hold one.
            return True

    def _models(self) -> list[LoggedModel]:
        """Newest first."""
        search = partial(self._client.search_logged_models, [self._experiment], f"name = '{NAME}'")
        return [model for model in every_page(search) if model.source_run_id == self._run]


def compute_pick_digest(pick: Point) -> str:
    """Return a digest that tells a sweep's picks apart. Two goals that give the same point give the same digest."""
    return compute_digest((pick.sides, pick.share, pick.expected.cost))


def _read_pick_digest(router_path: Path) -> str:
    return compute_pick_digest(load_stored_router(router_path).pick)
