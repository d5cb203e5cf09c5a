"""Using a router imports none of the libraries that a sweep needs, and a logged model lists all that it imports."""

import json
import subprocess
import sys
from importlib.metadata import packages_distributions, requires

import numpy as np
import pytest
import requests
from mlflow.models import Model
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from sweeper.routing.folder import load_stored_router, save_router
from sweeper.tracking.serving import get_requirements, save_model
from tests.helpers import ROOT, answers, end, free_port, picture, search, serving, write
from tests.serving.routers import HARD, sweep_flat_prices

TRAINING_LIBRARIES = {"torch", "torchvision", "ray", "optuna", "mlflow", "sklearn"}
SHORT_SWEEP = ("search.trials=2", "space.epochs=2", "data.folds=1")
ROW_COUNT = 500
# Each router's overrides, and the function that makes its feature from a number.
ROUTERS = {
    "one call": ([], float),
    "cascade": (["space.max_calls=2"], float),
    "combiner": (["space.answer=combined"], float),
    "text": ([], lambda x: f"a question on {'law' if x < 0 else 'maths'} with the number {x}"),
    "categories": ([], lambda x: f"shop{int(40 * x)}"),
}
USE_ROUTER = """
import sys, pyarrow.parquet as pq, sweeper
from sweeper import cli
run, table, output_directory = sys.argv[1:]
router = sweeper.load_router(run)
rows = pq.read_table(table)
assert len(router.replay(rows, unavailable=router.models[-1:])) == len(router.scores(rows)) == len(rows)
router.step(rows.to_pylist()[0])
export = f"{output_directory}/export"
cli.sweep(["export", run, "--out", export, "--unavailable", router.models[-1]], standalone_mode=False)
cli.sweep(["route", run, table, "--out", f"{output_directory}/routed.csv"], standalone_mode=False)
print(*sys.modules)
"""
SERVE = "import atexit, sys; from sweeper import cli; atexit.register(lambda: print(*sys.modules)); cli.main()"
PREDICT = """
import json, sys
blocked_modules, models = json.loads(sys.argv[1])
sys.modules.update(dict.fromkeys(set(blocked_modules) - set(sys.modules)))
import mlflow.pyfunc, pandas as pd
for model, table in models:
    rows = pd.read_parquet(table)
    assert len(mlflow.pyfunc.load_model(model).predict(rows)) == len(rows)
"""


def run_python(script, *arguments, cwd):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def find_training_libraries(output):
    """Return the training libraries among the module names on the last line of `output`."""
    modules = set(output.splitlines()[-1].split())
    assert "sweeper.routing.router" in modules
    return modules & TRAINING_LIBRARIES


def sweep_feature(directory, overrides, make_feature):
    columns = answers(ROW_COUNT)
    columns["x"] = [make_feature(x) for x in columns["x"]]
    run = search(write(directory, columns), *SHORT_SWEEP, *overrides)
    save_router(run.router.with_goal("two_stage"), run.folder.path / "router")  # A simpler family may have won.
    return run.folder.path


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each router's run directory, which has the table beside it."""
    runs = {name: sweep_feature(tmp_path_factory.mktemp("run"), *router) for name, router in ROUTERS.items()}
    stored = {name: load_stored_router(run) for name, run in runs.items()}
    assert stored["cascade"].pick.main.max_calls == 2
    assert stored["combiner"].pick.main.combines
    assert [stored[name].encoder.features[0].kind for name in ("text", "categories")] == ["text", "category"]
    assert stored["categories"].encoder.features[0].has_words
    return runs | {"format 1": ROOT / "tests/stored/format-1/run"}


@pytest.mark.parametrize("name", [*ROUTERS, "format 1"])
def test_load_route_and_export_import_no_training_library(runs, name, tmp_path):
    output = run_python(USE_ROUTER, runs[name], runs[name].parent / "answers.parquet", tmp_path, cwd=tmp_path)
    assert not find_training_libraries(output)


@pytest.mark.services
def test_serve_imports_no_training_library(tmp_path):
    run = sweep_flat_prices(tmp_path)
    upstream_port = free_port()
    with serving([sys.executable, "-m", "tests.upstream", upstream_port], upstream_port, "/health", ROOT) as upstream:
        port = free_port()
        command = [sys.executable, "-c", SERVE, "serve", str(run), "--upstream", upstream, "--port", str(port)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            assert str(port) in process.stdout.readline()
            body = {"model": "auto", "messages": [{"role": "user", "content": HARD}], "metadata": {"tier": "paid"}}
            assert requests.post(f"http://127.0.0.1:{port}/v1/chat/completions", json=body, timeout=120).ok
            process.terminate()
            assert not find_training_libraries(process.communicate(timeout=120)[0])
        finally:
            if process.returncode is None:
                end(process)


def find_dependency_closure(names):
    """Return the canonical names of the distributions that installing `names` installs."""
    closure = set()
    pending = list(names)
    while pending:
        if (name := canonicalize_name(pending.pop())) not in closure:
            closure.add(name)
            requirements = map(Requirement, requires(name) or ())
            pending += [each.name for each in requirements if not each.marker or each.marker.evaluate({"extra": ""})]
    return closure


def assert_models_predict(runs, directory):
    """Log each of `runs`, predict where only their requirements can be imported, and return what those install."""
    (requirements,) = {tuple(get_requirements(load_stored_router(run))) for run in runs}
    installed = find_dependency_closure(requirements) | {"defer-sweep"}
    blocked_modules = [
        module
        for module, distributions in packages_distributions().items()
        if not installed & set(map(canonicalize_name, distributions))
    ]
    models = [
        (str(save_model(run / "router", directory / str(index), Model())), str(run.parent / "answers.parquet"))
        for index, run in enumerate(runs)
    ]
    lines = (directory / "0/model/requirements.txt").read_text().split()
    assert [Requirement(line).name for line in lines] == list(requirements)
    run_python(PREDICT, json.dumps([blocked_modules, models]), cwd=directory)
    return installed


def test_logged_model_needs_only_its_requirements(runs, tmp_path):
    installed = assert_models_predict(list(runs.values()), tmp_path)
    assert not installed & {"torch", "ray", "optuna", "scikit-learn"}


def test_logged_pixel_router_also_requires_torch(tmp_path):
    random = np.random.default_rng(0)
    overrides = ["space.router=resnet4", "space.lr=0.01", "space.beta=0.05", "space.batch_size=32"]
    run = sweep_feature(tmp_path, overrides, lambda x: picture(int(x < 0), random, (8, 8)))
    assert load_stored_router(run).pick.main.reads_images
    assert "torch" in assert_models_predict([run], tmp_path)
