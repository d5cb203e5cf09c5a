"""What may not be read is never taken for missing."""

import os
import shutil
import subprocess
import sys

import pytest

from sweeper import paths
from tests.helpers import BIN, ROOT
from tests.test_image_sets import put
from tests.test_precompute import models

# Root may read everything, until it gives up these rights.
RIGHTS = "-dac_override,-dac_read_search"
AS_A_USER = ["setpriv", f"--bounding-set={RIGHTS}", f"--inh-caps={RIGHTS}"] if os.geteuid() == 0 else []


def printed_while_locked(folder, mode, *command, cwd):
    folder.chmod(mode)
    try:
        result = subprocess.run([*AS_A_USER, *command], cwd=cwd, capture_output=True, text=True)
    finally:
        folder.chmod(0o755)
    return result.stdout + result.stderr


def test_what_lies_at_a_path(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    found = {
        name: [ask(tmp_path / name) for ask in (paths.exists, paths.is_file, paths.is_dir)]
        for name in (".", "file", "missing", "file/inside", "loop", "\0")
    }
    assert (found.pop("."), found.pop("file")) == ([True, False, True], [True, True, False])
    assert list(found.values()) == [[False] * 3] * 4


@pytest.mark.parametrize(
    ("locked", "command"),
    [("run", "status run"), ("run", "export run --out new"), ("run/router", "export run --out new")],
)
def test_a_locked_run_is_not_called_missing_or_unfinished(tmp_path, locked, command):
    shutil.copytree(ROOT / "tests/stored/format-1/run", tmp_path / "run")
    printed = printed_while_locked(tmp_path / locked, 0o444, BIN / "sweep", *command.split(), cwd=tmp_path)
    assert "Permission denied" in printed and "Traceback" not in printed


def test_a_locked_folder_of_images_is_not_left_out(tmp_path):
    put(tmp_path, "cat", "dog", "dog/puppies/young")
    _, file = models(tmp_path, "images")
    program = f"""
from pathlib import Path
from sweeper.config.models import load_models
from sweeper.precompute.datasets import load_images
file = Path({str(file)!r})
load_images(load_models(file), file)
"""
    printed = printed_while_locked(tmp_path / "images/dog/puppies", 0o444, sys.executable, "-c", program, cwd=ROOT)
    assert "Permission denied" in printed
