"""The light distribution holds the same code, and its libraries are enough to export and route."""

import json
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pandas as pd
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import sweeper
from tests.helpers import ROOT
from tests.test_runtime_imports import find_dependency_closure

STORED = ROOT / "tests/stored/format-2"
RUN_COMMAND = """
import json, sys
blocked_modules = set(json.loads(sys.argv.pop(1)))
class ImportBlocker:
    def find_spec(self, name, *arguments):
        if name in blocked_modules:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, ImportBlocker())
sys.path.insert(0, "site")
import sweeper.serving.server
from sweeper import cli
assert "site" in cli.__file__
cli.main()
"""


def read_dependencies(directory):
    return tomllib.loads((directory / "pyproject.toml").read_text())["project"]["dependencies"]


def test_light_dependencies_are_a_subset_of_the_full_ones():
    assert set(read_dependencies(ROOT / "light")) < set(read_dependencies(ROOT))


@pytest.fixture(scope="module")
def run_light_command(tmp_path_factory):
    """Install the light distribution, and return a function that runs `sweep` with only its libraries importable."""
    directory = tmp_path_factory.mktemp("light")
    for name in ("light", "losses", "trainers", "sweeper"):
        shutil.copytree(
            ROOT / name, directory / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", "build")
        )
    shutil.copy(ROOT / "LICENSE", directory)
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--target", "site", "./light"]
    subprocess.run([sys.executable, "-m", "pip", *install], cwd=directory, check=True, capture_output=True)
    installed = find_dependency_closure(Requirement(line).name for line in read_dependencies(ROOT / "light"))
    blocked_modules = [
        module
        for module, distributions in packages_distributions().items()
        if not (installed | {"defer-sweep"}) & set(map(canonicalize_name, distributions))
    ]

    def run(*arguments):
        command = [sys.executable, "-c", RUN_COMMAND, json.dumps(blocked_modules), *map(str, arguments)]
        return subprocess.run(command, cwd=directory, capture_output=True, text=True)

    return run


def test_light_install_exports_and_routes(run_light_command, tmp_path):
    assert sweeper.__version__ in run_light_command("--version").stdout
    assert run_light_command("export", STORED / "run", "--out", tmp_path / "router").returncode == 0
    table = pd.read_parquet(STORED / "routed.parquet")
    table.to_parquet(tmp_path / "new.parquet")
    result = run_light_command("route", tmp_path / "router", tmp_path / "new.parquet", "--out", tmp_path / "out.csv")
    assert result.returncode == 0, result.stderr
    assert pd.read_csv(tmp_path / "out.csv").route.tolist() == table.pick.tolist()


def test_sweep_in_the_light_install_names_the_full_one(run_light_command, tmp_path):
    result = run_light_command("--space", STORED / "costs.yaml", "--out", tmp_path / "run")
    assert result.returncode == 1 and "pip install ." in result.stderr and "Traceback" not in result.stderr
