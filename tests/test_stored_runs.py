"""Run directories with each optional part open, report, export and route as in the version that wrote them.

Each directory in `RUN_NAMES` holds a table, its config, the finished run and `expected.json`. That file has the result
of `record_behavior` for several goals and families, and the MLflow digests, as that version computed them.
"""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

from sweeper.record.findings import read_findings
from sweeper.record.folder import RunFolder
from sweeper.record.resume import restore_dataset
from sweeper.report.summary import summary_of
from sweeper.routing.folder import load_stored_router
from sweeper.tracking.picks import compute_pick_digest
from sweeper.tracking.points import digest_of
from tests.helpers import ROOT, command, packs, search
from tests.router_behavior import record_behavior

RUN_NAMES = [
    "format-2-cascade",
    "format-2-combiner",
    "format-2-error-costs",
    "format-2-max-share",
    "format-2-partial-log",
    "format-2-pixels",
    "format-2-time-text",
    "format-3",
]


@pytest.fixture(params=RUN_NAMES)
def directory(request, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/stored" / request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read_json(path):
    return json.loads(path.read_text())


def list_differences(actual, expected, tolerance=0.0, location=""):
    """Return each location at which `actual` differs from `expected`. A map in `actual` may have further keys."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        pairs = {key: (actual.get(key, "(missing)"), value) for key, value in expected.items()}
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        pairs = dict(enumerate(zip(actual, expected, strict=True)))
    else:
        is_equal = actual == (pytest.approx(expected, rel=tolerance) if isinstance(expected, float) else expected)
        return [] if is_equal else [f"{location}: {actual!r} != {expected!r}"]
    return [line for key, pair in pairs.items() for line in list_differences(*pair, tolerance, f"{location}/{key}")]


def assert_same_behavior(directory, router_path):
    expected = read_json(directory / "expected.json")
    table = pq.read_table(directory / "answers.parquet")[: expected["row_count"]]
    differences = []
    for router in expected["routers"]:
        behavior = record_behavior(router_path, router["goal"], table)
        if read_json(directory / "run/run.json")["format"] == 2 and "question" in table.column_names:
            # `Router.prices` raises each estimate to the lower bound that the length of the row's text implies.
            for model, prices in router["behavior"].pop("prices").items():
                assert min(np.subtract(behavior["prices"][model], prices)) > -1e-5
        differences += list_differences(behavior, router["behavior"], 1e-5, str(router["goal"]))
    assert differences == []


def test_stored_router_behaves_as_recorded(directory):
    assert_same_behavior(directory, "run")


def test_exported_router_behaves_as_recorded(directory):
    command("export", "run", "--out", "exported")
    assert_same_behavior(directory, "exported")


def test_stored_findings_give_the_recorded_summary_and_report(directory):
    expected = read_json(directory / "run/summary.json")
    assert list_differences(json.loads(json.dumps(summary_of(read_findings(directory / "run")))), expected) == []
    assert "trials, finished" in command("status", "run")
    command("report", "run")
    assert expected["verdict"]["text"] in (directory / "run/report.html").read_text()


def test_mlflow_digests_are_the_recorded_ones(directory):
    expected = read_json(directory / "expected.json")
    findings = read_findings(directory / "run")
    assert [digest_of(findings, point) for point in findings.points] == expected["point_digests"]
    stored_router = load_stored_router(directory / "run")
    for router in expected["routers"]:
        assert compute_pick_digest(stored_router.with_goal(**router["goal"]).pick) == router["pick_digest"]


def test_trial_parameters_are_the_recorded_columns(directory):
    run_directory = RunFolder(directory / "run")
    run_directory.refresh()
    rows = pq.read_table(directory / "run/trials.parquet").to_pylist()
    for trial, row in zip(run_directory.in_order(), rows, strict=True):
        assert trial.config.parameters().items() <= row.items()


def test_table_is_read_and_split_as_recorded(directory):
    run_directory = RunFolder(directory / "run")
    dataset = restore_dataset(run_directory, run_directory.manifest())
    assert dataset.data.splits.sizes == read_findings(directory / "run").split_sizes
    assert (
        dataset.encoder.stored()[0]["features"] == load_stored_router(directory / "run").encoder.stored()[0]["features"]
    )


@pytest.mark.parametrize("directory", ["format-2-cascade", "format-2-time-text"], indirect=True)
def test_stored_run_resumes_with_more_trials(directory):
    stored_batches = packs(directory / "run")
    assert sorted(search(directory / "costs.yaml", "search.trials=6").folder.trials) == list(range(6))
    assert stored_batches < packs(directory / "run")
    assert read_json(directory / "run/run.json")["format"] == 3
