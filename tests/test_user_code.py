"""The user's own code reaches a worker that cannot import it."""

import hashlib
import importlib
import subprocess
import sys
from dataclasses import replace

import pytest
from ray import cloudpickle

from sweeper import BadInput
from sweeper.compute.connection import send_user_code_whole
from sweeper.config import user_code
from sweeper.config.user_code import resolve
from tests.helpers import answers, planned, search, space, write

TYPED = """
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

def doubled(function):
    @functools.wraps(function)
    def wrapper(x: Tensor):
        return 2 * function(x)
    return wrapper

@dataclass
class Shift:
    by: Tensor

    def of(self, x: Tensor) -> Tensor:
        return x + self.by

class Plain:
    scale: Tensor = 5

@doubled
def own(x: Tensor) -> Tensor:
    return Shift(1).of(x) * Plain.scale
"""


def test_annotations_may_name_what_only_a_type_checker_imports(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    code = resolve("typed:own", tmp_path, "space.surrogate")
    send_user_code_whole()
    try:
        sent = cloudpickle.dumps(code.function)
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules["typed"])
    worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(3))"
    result = subprocess.run([sys.executable, "-c", worker], input=sent, capture_output=True)
    assert result.stdout == b"40\n", result.stderr.decode()


def write_surrogate(directory, factor):
    (directory / "loss_factor.py").write_text(f"FACTOR = {factor}\n")
    (directory / "own_loss.py").write_text(
        "import loss_factor\n\ndef scale(log_p):\n    return -loss_factor.FACTOR * log_p\n"
    )


@pytest.fixture
def imported_module(tmp_path, monkeypatch):
    """Import `own_loss` from `tmp_path`, as the caller of `sweeper.run` may have done."""
    write_surrogate(tmp_path, 2)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        module = importlib.import_module("own_loss")
    yield module
    for name in ("own_loss", "loss_factor"):
        sys.modules.pop(name, None)
        user_code.unshared.pop(name, None)


def test_imported_module_is_hashed_by_its_current_text(tmp_path, imported_module):
    file = write(tmp_path, answers(300), space(space={"surrogate": "own_loss:scale"}))
    digests = set()
    for factor in (2, 30, 400):
        write_surrogate(tmp_path, factor)
        plan, _ = planned(file)
        code = plan.surrogates["own_loss:scale"]
        digests.add(plan.manifest.fingerprint["own_loss:scale"])
        assert code.function(1) == -factor
        assert [path.name for path in code.sources] == ["loss_factor.py", "own_loss.py"]
        assert sys.modules["own_loss"] is imported_module
    assert len(digests) == 3


def test_imported_module_is_sent_to_a_worker_that_cannot_import_it(tmp_path, imported_module):
    code = resolve("own_loss:scale", tmp_path, "space.surrogate")
    send_user_code_whole()
    try:
        payload = cloudpickle.dumps(code.function)
    finally:
        for name in user_code.unshared:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])
    worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(3))"
    result = subprocess.run([sys.executable, "-c", worker], input=payload, capture_output=True)
    assert result.stdout == b"-6\n", result.stderr.decode()


def test_module_beside_the_file_takes_precedence_over_an_imported_namesake(tmp_path, imported_module):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/own_loss.py").write_text("def scale(log_p):\n    return -7 * log_p\n")
    assert resolve("own_loss:scale", tmp_path / "other", "space.surrogate").function(1) == -7


def test_installed_module_is_hashed_by_its_text(tmp_path):
    code = resolve("statistics:fmean", tmp_path, "space.surrogate")
    assert code.sources == [] and b"def fmean" in code.read_definition()


def test_module_that_starts_the_sweep_on_import_is_not_imported_again(tmp_path, monkeypatch):
    (tmp_path / "starter.py").write_text(
        "from pathlib import Path\nfrom sweeper.config.user_code import resolve\n\n"
        "def negate(log_p):\n    return -log_p\n\n"
        "CODE = resolve('starter:negate', Path(__file__).parent, 'space.surrogate')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    starter = importlib.import_module("starter")
    del sys.modules["starter"], user_code.unshared["starter"]
    assert starter.CODE.function is starter.negate and b"def negate" in starter.CODE.read_definition()


def test_run_that_recorded_an_empty_digest_resumes_and_then_detects_edits(tmp_path, imported_module):
    file = write(tmp_path, answers(300), space(space={"surrogate": "own_loss:scale", "epochs": 1}))
    run_directory = search(file, "search.trials=1").folder
    empty_digest = hashlib.sha256(b"").hexdigest()[:16]
    manifest = run_directory.manifest()
    run_directory.write_manifest(replace(manifest, fingerprint=manifest.fingerprint | {"own_loss:scale": empty_digest}))
    assert len(search(file, "search.trials=2").folder.trials) == 2
    write_surrogate(tmp_path, 30)
    with pytest.raises(BadInput, match=r"own_loss:scale.*changed since"):
        search(file, "search.trials=3")
