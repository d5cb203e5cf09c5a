import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sweeper import files

KILLED_WRITER = """
import os, pathlib, sys
from sweeper import files

with files.replacing(pathlib.Path(sys.argv[1])) as temporary_path:
    temporary_path.write_text("half")
    os._exit(9)
"""


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def run_killed_writer(path):
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, path]).returncode == 9
    assert list_names(path.parent) and not path.exists()


def test_overlapping_writers_each_publish_a_complete_file(tmp_path):
    path = tmp_path / "out.csv"
    with files.replacing(path) as temporary_path, temporary_path.open("w") as file:
        file.write("first ")
        file.flush()
        files.write(path, "second writer")
        assert path.read_text() == "second writer"
        file.write("writer")
    assert path.read_text() == "first writer"
    assert list_names(tmp_path) == ["out.csv"]


def test_concurrent_writers_never_mix_their_content(tmp_path):
    path = tmp_path / "out.csv"
    contents = [letter * 10_000 * length for length, letter in enumerate("abcd", 1)]

    def write_and_read(content):
        files.write(path, content)
        return path.read_text()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, contents * 25)) <= set(contents)
    assert list_names(tmp_path) == ["out.csv"]


@pytest.mark.parametrize("name", ["out.csv", "out[1]*.csv", "é" * 125 + ".csv"], ids=["plain", "glob", "long"])
def test_next_writer_removes_a_killed_writers_files(tmp_path, name):
    run_killed_writer(tmp_path / name)
    (tmp_path / ".notes.unfinished").write_text("the user's")
    files.write(tmp_path / name, "whole")
    assert list_names(tmp_path) == [".notes.unfinished", name]


def test_locking_a_directory_removes_only_stale_temporary_files(tmp_path):
    (tmp_path / "run.json").touch()
    run_killed_writer(tmp_path / "packs/0.safetensors")
    with files.replacing(tmp_path / "report.html") as temporary_path:
        temporary_path.write_text("report")
        with files.owning(tmp_path, "run.json"):
            assert list_names(tmp_path / "packs") == []
    assert (tmp_path / "report.html").read_text() == "report"
