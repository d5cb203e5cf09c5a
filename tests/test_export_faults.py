"""A damaged or half-written router, and a sweep that is killed while it writes its results."""

import json
import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper import BadInput, SweepError, files, load_router
from sweeper.record.findings import read_findings, write_findings
from sweeper.routing.folder import export_router, load_stored_router
from tests.helpers import ROOT, command

STORED_RUN = ROOT / "tests/stored/format-2/run"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exported")
    export_router(load_stored_router(STORED_RUN), directory)
    return directory, (directory / "router.json").read_bytes()


@given(st.data())
def test_flipped_bit_in_index_is_rejected(exported, data):
    directory, content = exported
    damaged = bytearray(content)
    damaged[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    (directory / "router.json").write_bytes(damaged)
    try:
        load_stored_router(directory)
    except BadInput as error:
        assert "damaged" in str(error) or "Upgrade" in str(error)
    else:  # The bit changed only the spelling of a number, or white space.
        assert json.loads(damaged) == json.loads(content)


@pytest.mark.parametrize(
    ("original", "damaged"),
    [('"family": "', '"family": "x'), ('"name": "correctness"', '"name": "correbtness"'), ('"left", ', "")],
)
def test_inconsistent_index_without_checksum_is_rejected(tmp_path, original, damaged):
    index_path = shutil.copytree(STORED_RUN / "router", tmp_path / "router") / "router.json"
    assert original in index_path.read_text()
    index_path.write_text(index_path.read_text().replace(original, damaged, 1))
    with pytest.raises(BadInput, match="damaged"):
        load_router(tmp_path / "router")


def test_export_succeeds_after_one_that_failed_between_its_files(tmp_path, monkeypatch):
    def raise_disk_full(*arguments, **options):
        raise SweepError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(SweepError, match="No space"):
        patch.setattr(files, "write_json", raise_disk_full)
        command("export", STORED_RUN, "--out", tmp_path / "router")
    assert list((tmp_path / "router").glob("weights-*"))
    command("export", STORED_RUN, "--out", tmp_path / "router")
    assert load_router(tmp_path / "router").cost == load_router(STORED_RUN).cost


def test_export_rejects_directory_with_foreign_weights(tmp_path):
    (tmp_path / "weights-0123456789abcdef.safetensors").write_text("another program's")
    with pytest.raises(BadInput, match="already holds something else"):
        command("export", STORED_RUN, "--out", tmp_path)


@pytest.mark.parametrize("missing", ["summary.json", "mlflow"])
def test_status_is_stopped_until_all_results_are_written(tmp_path, missing):
    run_directory = shutil.copytree(STORED_RUN, tmp_path / "run")
    output = command("status", run_directory)
    assert "trials, finished" in output and "sweep report" in output and "report.html" not in output
    if missing == "mlflow":
        write_findings(run_directory, replace(read_findings(run_directory), mlflow=None))
    else:
        (run_directory / missing).unlink()
    output = command("status", run_directory)
    assert "stopped; the same command resumes it" in output and "report.html" not in output
