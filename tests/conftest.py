import json
import os

import pytest
import torch
from hypothesis import settings

from sweeper.environment import collect_rarely

os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "AWS_EC2_METADATA_DISABLED": "true"}
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
    os.environ.pop(name, None)
torch.set_num_threads(1)
collect_rarely()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A folder in which the real command has run one sweep, into run/. Tests must not change it."""
    from tests.helpers import sweep, write

    folder = tmp_path_factory.mktemp("finished")
    output = sweep("--space", write(folder).name, "--out", "run", cwd=folder)
    (folder / "output.txt").write_text(output)
    return folder


@pytest.fixture(scope="session")
def searched(tmp_path_factory):
    """Like `finished`, but swept in this process, with neither Ray nor MLflow."""
    from tests.helpers import search, write

    folder = tmp_path_factory.mktemp("searched")
    found = search(write(folder)).summary
    (folder / "run/summary.json").write_text(json.dumps(found))
    return folder
