"""What earlier releases stored still opens. tests/stored holds it, as they wrote it."""

import json
import shutil

import pandas as pd
import pyarrow.parquet as pq
import pytest

import sweeper
from sweeper import BadInput, load_router
from sweeper.record.findings import read_findings
from sweeper.record.folder import RunFolder
from sweeper.report.on_demand import findings_so_far
from sweeper.report.summary import summary_of
from tests.helpers import ROOT, assert_each_trial_logged_once, command, packs, search, summary, sweep, write


@pytest.fixture
def stored(tmp_path, monkeypatch):
    def opened(name):
        shutil.copytree(ROOT / "tests/stored" / name, tmp_path, dirs_exist_ok=True)
        monkeypatch.chdir(tmp_path)
        return tmp_path

    return opened


def assert_holds(found, written):
    """`found` may have keys that came later."""
    if isinstance(written, dict):
        for key, value in written.items():
            assert_holds(found[key], value)
    elif isinstance(written, list):
        for pair in zip(found, written, strict=True):
            assert_holds(*pair)
    else:
        assert found == written


@pytest.mark.parametrize("name", ["format-1-half", "format-1-repeats"])
def test_an_unfinished_run_reports_what_it_did(stored, name):
    path = stored(name)
    folder, expected = RunFolder(path / "run"), json.loads((path / "reported.json").read_text())
    folder.refresh()
    found = summary_of(findings_so_far(folder, folder.manifest()))
    assert found["trials"] == expected["trials"]
    assert found["pick"]["test"]["rows"] == expected["pick"]["test"]["rows"]
    assert found["baselines"]["two_stage"]["aiq"] == pytest.approx(expected["aiq"], abs=0.02)


def test_a_half_finished_run_carries_on(stored):
    path = stored("format-1-half")
    before = packs(path / "run")
    folder = search(path / "costs.yaml").folder
    assert sorted(folder.trials) == list(range(32)) and len(before) == 2 and before < packs(path / "run")
    assert folder.manifest().spec().data.folds == 1 and {trial.config.batch_size for trial in folder.in_order()} == {
        128
    }


def test_a_run_whose_rows_would_be_split_otherwise_is_not_carried_on(stored):
    stored("format-1-repeats")
    with pytest.raises(BadInput, match="would now be split otherwise, since rows that repeat an input"):
        sweeper.run("costs.yaml", "run", dry_run=True)


def test_a_run_whose_rows_would_be_read_otherwise_routes_as_it_did_and_is_not_carried_on(stored):
    """Its dates and short Chinese questions were categories, and NA and None were two."""
    stored("format-1-read-otherwise")
    expected = pd.read_parquet("routed.parquet").route.tolist()
    assert load_router("run").route(pd.read_parquet("answers.parquet")) == expected and len(set(expected)) == 2
    with pytest.raises(BadInput, match=r"would now be read otherwise .*day as time, question as text"):
        sweeper.run("costs.yaml", "run", overrides=["data.trusted=day"], dry_run=True)


def test_a_run_is_not_carried_on_once_its_files_give_another_split(tmp_path):
    file = write(tmp_path)
    table = pd.read_parquet(tmp_path / "answers.parquet").drop(columns="split")
    (tmp_path / "parts").mkdir()
    table[:1000].to_parquet(tmp_path / "parts/0.parquet")
    table[1000:].to_parquet(tmp_path / "parts/1.parquet")
    overrides = ["data.table=parts", "data.split=", "search.trials=8"]
    search(file, *overrides)
    (tmp_path / "parts/0.parquet").rename(tmp_path / "parts/0-train.parquet")
    (tmp_path / "parts/1.parquet").rename(tmp_path / "parts/1-test.parquet")
    with pytest.raises(BadInput, match="the split would now be read otherwise"):
        search(file, *overrides)


@pytest.mark.parametrize("folder", ["run", "router"])
def test_what_format_1_stored_routes_as_it_did(stored, folder):
    """Its features are of every kind, and its table holds categories and words that it has never seen."""
    table = pq.read_table(stored("format-1") / "routed.parquet")
    assert load_router(folder).replay(table).equals(table.select(["route", "asked"]))
    assert len(table["route"].unique()) == 3
    command("export", folder, "--out", "again")
    assert load_router("again").replay(table).equals(table.select(["route", "asked"]))


@pytest.mark.parametrize("folder", ["run", "run/router"])
def test_what_format_2_stored_routes_as_it_did(stored, folder):
    """It has five folds, text, a wide list and prices by row, and each of these routers mixes two policies."""
    table = pq.read_table(stored("format-2") / "routed.parquet")
    for column, goal in {
        "pick": {},
        "mix": {"baseline": "mix", "budget": 0.6},
        "two_stage": {"baseline": "two_stage"},
    }.items():
        assert load_router(folder, **goal).route(table) == table[column].to_pylist()
    assert load_router(folder).route(table, unavailable=["left"]) == table["without_left"].to_pylist()


def test_a_run_of_format_2_takes_more_trials(stored):
    path = stored("format-2")
    before = packs(path / "run")
    assert len(search(path / "costs.yaml", "search.trials=12").folder.trials) == 12 and before < packs(path / "run")


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_finished_run_says_what_it_said(stored, name):
    path = stored(name)
    written, found = json.loads((path / "run/summary.json").read_text()), summary_of(read_findings(path / "run"))
    assert_holds(found, written | {"format": found["format"]})
    assert "8 of 8 trials, finished" in command("status", "run")
    command("report", "run")
    assert written["verdict"]["text"] in (path / "run/report.html").read_text()


@pytest.mark.parametrize(
    ("index", "words"),
    [("run/run.json", ["status", "run"]), ("router/router.json", ["export", "router", "--out", "x"])],
)
def test_a_newer_format_is_refused(stored, index, words):
    (stored("format-1") / index).write_text(json.dumps({"format": 99}))
    with pytest.raises(BadInput, match="Upgrade defer-sweep"):
        command(*words)


@pytest.mark.services
def test_the_command_resumes_a_run_of_format_1(stored):
    path = stored("format-1-half")
    assert "16 are done" in sweep("--space", "costs.yaml", "--out", "run", cwd=path)
    assert_each_trial_logged_once(summary(path / "run"))
    assert sum(summary(path / "run")["trials"].values()) == 32
