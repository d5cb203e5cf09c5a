"""Which experiment a sweep logs to.

MLflow stores absolute paths. So an experiment in a database that was copied or moved still puts its artifacts in the
folder that it came from, and must not be used.
"""

import itertools
import os
import uuid
from pathlib import Path

from mlflow.entities import Experiment
from mlflow.utils.file_utils import local_file_uri_to_path

from sweeper.tracking.opening import OpenStore

ARTIFACTS = "mlruns"
# An experiment's tag: the SQLite file in which it was made.
MADE_IN = "sweep.database"


def get_experiment_name(store: OpenStore, sweep_name: str) -> str:
    """Return the name of the experiment that MLflow's environment variables select in `store`, or else `sweep_name`."""
    if name := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
        return name
    if experiment_id := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return str(store.client.get_experiment(experiment_id).name)
    return sweep_name


def find_experiment(store: OpenStore, name: str) -> str:
    """Returns the id of the first usable one of "name", "name (2)" and so on, which it makes if need be."""
    names = (name if number == 1 else f"{name} ({number})" for number in itertools.count(1))
    while found := store.client.get_experiment_by_name(candidate := next(names)):
        if found.lifecycle_stage == "active" and not _writes_elsewhere(store, found):
            return str(found.experiment_id)
    return _create(store, candidate)


def _create(store: OpenStore, name: str) -> str:
    # Without this tag, the UI opens in its view for language models' traces.
    tags, location = {"mlflow.experimentKind": "custom_model_development"}, None
    if store.sqlite_file:
        tags[MADE_IN] = str(store.sqlite_file)
        # MLflow's default is under the working directory, which other sweeps on this store must not write into.
        # It is also stored as a plain path, which MLflow later percent-decodes.
        if store.sqlite_file.parent != Path.cwd() or "%" in str(Path.cwd()):
            location = (store.sqlite_file.parent / ARTIFACTS / uuid.uuid4().hex).as_uri()
    return str(store.client.create_experiment(name, location, tags))


def _writes_elsewhere(store: OpenStore, experiment: Experiment) -> bool:
    """Whether its artifacts go to another working folder. A place that the user chose for them is no such folder."""
    location = experiment.artifact_location
    if not store.is_direct or not location.startswith(("/", "file:")):
        return False
    if store.sqlite_file and MADE_IN in experiment.tags:
        return bool(experiment.tags[MADE_IN] != str(store.sqlite_file))
    root = Path(local_file_uri_to_path(location)).parent
    homes = {Path.cwd(), store.sqlite_file.parent} if store.sqlite_file else {Path.cwd()}
    return root.name == ARTIFACTS and root.parent.resolve() not in homes
