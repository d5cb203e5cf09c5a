"""What a sweep does to the user's MLflow store. All but the training is real: the tracker's process, and MLflow."""

import itertools
import json
import shlex
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import chdir, closing
from dataclasses import replace
from pathlib import Path

import mlflow
import pandas as pd
import pytest
import requests
import sqlalchemy
from alembic import command
from mlflow import MlflowClient
from mlflow.models import Model
from mlflow.store.db.utils import _get_alembic_config
from mlflow.store.tracking.dbmodels.initial_models import Base as FirstTables

import sweeper
from sweeper import sweep_command
from sweeper.record.findings import read_findings, write_findings
from sweeper.tracking.serving import save_model
from sweeper.tracking.store import Logged
from sweeper.tracking.tracker import Tracker
from tests.cluster.sealed import sealed
from tests.helpers import (
    assert_each_trial_logged_once,
    free_port,
    logged_runs,
    mlflow_server,
    search,
    summary,
    sweep,
    wait_until,
    write,
)
from tests.http_stub import serve_http

TRIALS = "search.trials=8"
CHEAP = "goal.budget=0"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    search(write(folder), TRIALS)
    return folder


@pytest.fixture
def work(trained, tmp_path, monkeypatch):
    """A working folder whose sweep is trained, and not yet logged."""
    monkeypatch.setattr(sys, "path", list(sys.path))  # Loading a model adds its code.
    yield shutil.copytree(trained, tmp_path / "a")
    mlflow.set_tracking_uri(None)


def run(folder, *overrides, out="run"):
    with chdir(folder):
        return sweeper.run("costs.yaml", out, overrides=[TRIALS, *overrides])


def client_of(found):
    mlflow.set_tracking_uri(found["mlflow"]["tracking_uri"])
    return MlflowClient()


def model_of(found):
    return f"runs:/{found['mlflow']['run_id']}/model"


def served(uri, folder):
    return mlflow.pyfunc.load_model(uri).predict(pd.read_parquet(folder / "answers.parquet"))


def routes(folder, out="run"):
    return sweeper.load_router(folder / out).route(pd.read_parquet(folder / "answers.parquet"))


def assert_complete(found, folder, out="run"):
    assert_each_trial_logged_once(found)
    artifacts = client_of(found).list_artifacts(found["mlflow"]["run_id"])
    assert {"report.html", "summary.json", "trials.parquet"} <= {artifact.path for artifact in artifacts}
    assert served(model_of(found), folder) == routes(folder, out)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def sql(database, statement):
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def make_old_store(path):
    """With the schema of MLflow 3.4."""
    engine = sqlalchemy.create_engine(f"sqlite:///{path}", poolclass=sqlalchemy.NullPool)
    FirstTables.metadata.create_all(engine)
    command.upgrade(_get_alembic_config(str(engine.url)), "71994744cf8e")
    sql(path, "INSERT INTO experiments (experiment_id, name, lifecycle_stage) VALUES (0, 'Default', 'active')")


def test_an_older_store_is_left_as_it_is_and_the_advice_works(work, capsys):
    make_old_store(work / "mlflow.db")
    before = (work / "mlflow.db").read_bytes()
    assert run(work)["mlflow"]["run_id"] is None
    assert (work / "mlflow.db").read_bytes() == before
    said = capsys.readouterr().out
    assert f"`mlflow db upgrade sqlite:///{work}/mlflow.db`, or set MLFLOW_TRACKING_URI" in said
    subprocess.run([sys.executable, "-m", "mlflow", "db", "upgrade", f"sqlite:///{work}/mlflow.db"], check=True)
    assert_complete(run(work), work)


def test_a_newer_store_is_left_as_it_is_under_any_spelling_of_its_uri(work, capsys, monkeypatch):
    sql(work / "new.db", "CREATE TABLE alembic_version AS SELECT 'from the future' AS version_num")
    before = (work / "new.db").read_bytes()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite+pysqlite:///new.db?timeout=5")
    run(work)
    assert "its schema is unknown to MLflow" in capsys.readouterr().out
    assert (work / "new.db").read_bytes() == before


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_the_journal_mode_is_the_users_even_while_the_sweep_runs(work, mode, monkeypatch):
    def modes():
        return [found for (found,) in sql(work / "mlflow.db", "PRAGMA journal_mode")]

    sql(work / "mlflow.db", f"PRAGMA journal_mode = {mode}")
    sql(work / "mlflow.db", "CREATE TABLE notes AS SELECT 'mine' AS text")
    meanwhile, write_report = [], sweep_command.write_report
    monkeypatch.setattr(sweep_command, "write_report", lambda *args: (meanwhile.extend(modes()), write_report(*args)))
    assert run(work)["mlflow"]["run_id"]
    assert [path.name for path in work.glob("mlflow.db*")] == ["mlflow.db"]
    assert set(meanwhile) == set(modes()) == {mode}
    assert sql(work / "mlflow.db", "SELECT * FROM notes") == [("mine",)]


def test_each_pick_is_a_model_that_never_changes(work):
    found = run(work)
    client, first = client_of(found), routes(work)

    def models():
        return client.search_logged_models([found["mlflow"]["experiment_id"]])

    mlflow.register_model(model_of(found), "router")
    run(work, f"goal.budget={found['pick']['budget']}")
    assert len(models()) == len(client.get_metric_history(found["mlflow"]["run_id"], "aiq")) == 1

    assert run(work, CHEAP)["mlflow"] == found["mlflow"]
    cheap = routes(work)
    mlflow.register_model(model_of(found), "router")
    assert served(model_of(found), work) == cheap != first
    assert [model.status for model in models()] == ["READY"] * 2

    run(work)
    mlflow.register_model(model_of(found), "router")
    assert_complete(found, work)
    assert [served(f"models:/router/{version}", work) for version in (1, 2, 3)] == [first, cheap, first]


def test_a_version_whose_source_is_the_runs_uri_keeps_its_pick(work):
    found = run(work)
    client, first = client_of(found), routes(work)
    client.create_registered_model("router")
    client.create_model_version("router", model_of(found))
    assert_complete(run(work, CHEAP), work)
    assert served(client.get_model_version("router", "1").source, work) == first != routes(work)


@pytest.mark.filterwarnings("ignore:.*input example")
def test_a_model_in_the_runs_artifacts_as_version_0_1_logged_it_is_never_touched(work, tmp_path):
    with chdir(work):
        client = MlflowClient(f"sqlite:///{work}/mlflow.db")
    tags = {"sweep": json.loads((work / "run/run.json").read_text())["id"]}
    old = client.create_run(client.create_experiment("costs"), tags=tags).info.run_id
    client.log_artifacts(old, save_model(work / "run/router", tmp_path / "scratch", Model()), "model")
    before, first = contents(work / f"mlruns/1/{old}/artifacts/model"), routes(work)

    found = run(work)
    assert found["mlflow"]["run_id"] == old and not client_of(found).search_logged_models(["1"])
    mlflow.register_model(model_of(found), "router")
    client.create_model_version("router", model_of(found))
    changed = run(work, CHEAP)
    assert_complete(changed, work)
    mlflow.register_model(model_of(changed), "router")
    assert [served(f"models:/router/{version}", work) for version in (1, 2, 3)] == [first, first, routes(work)]
    assert contents(work / f"mlruns/1/{old}/artifacts/model") == before
    assert client.get_run(old).info.status == "FINISHED"


def test_a_model_that_a_crash_left_half_written_is_replaced(work):
    found = run(work)
    client = client_of(found)
    (model,) = client.search_logged_models(["1"])
    client.create_logged_model("1", "model", model.source_run_id, model.tags)
    assert_complete(run(work), work)
    assert [left.model_id for left in client.search_logged_models(["1"])] == [model.model_id]


@pytest.mark.parametrize("store", ["own", "own, from version 0.1", "shared"])
def test_a_copy_of_the_working_folder_changes_nothing_in_the_original(work, tmp_path, store, monkeypatch):
    if store == "shared":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/shared/mlflow.db")
    run(work)
    if "0.1" in store:
        sql(work / "mlflow.db", "DELETE FROM experiment_tags WHERE key = 'sweep.database'")
    before, copy = contents(work), shutil.copytree(work, tmp_path / "b")
    found = run(copy, CHEAP)
    assert contents(work) == before
    shutil.rmtree(work)
    assert_complete(found, copy)


def test_a_moved_working_folder_gets_a_complete_record(work, tmp_path):
    run(work)
    moved = work.rename(tmp_path / "b")
    found = run(moved)
    assert not work.exists()
    assert_complete(found, moved)
    assert run(moved)["mlflow"] == found["mlflow"]


def test_a_copied_run_folder_gets_a_run_of_its_own_and_a_moved_one_keeps_its_run(work):
    def record(found):
        parent, children = logged_runs(found)
        return [each.to_dictionary() for each in (parent, *children)], contents(Path(parent.info.artifact_uri))

    original = run(work)
    before = record(original)
    shutil.copytree(work / "run", work / "copy")
    copied = run(work, CHEAP, out="copy")
    assert_complete(copied, work, "copy")
    assert_complete(original, work)
    assert record(original) == before
    (work / "run").rename(work / "moved")
    assert run(work, out="moved")["mlflow"] == original["mlflow"]


KILLED_WHILE_CREATING = """
import os, sqlite3, sys
from sweeper.tracking.opening import open_store

def connect(path, *arguments, connect=sqlite3.connect, **options):
    connection = connect(path, *arguments, **options)
    if str(path).endswith("mlflow.db"):
        connection.execute("PRAGMA cache_size = 1")  # So that the half-made tables reach the disk.
        connection.set_trace_callback(lambda statement: "CREATE INDEX" in statement and os._exit(9))
    return connection

sqlite3.connect = sqlite3.dbapi2.connect = connect
open_store()
"""


def test_a_kill_while_the_store_is_made_breaks_nothing(work):
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_CREATING], cwd=work).returncode == 9
    assert_complete(run(work), work)


@sealed
def test_a_disk_that_fills_at_any_stage_of_the_record_breaks_nothing(work, tmp_path, monkeypatch, capsys):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "none", disk], check=True)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{disk}/mlflow.db")
    for size in ("200k", "1500k", "50m"):
        subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)
        found = run(work)
        assert ("lacks some of this" in capsys.readouterr().out) == (size != "50m")
    assert_complete(found, work)


@pytest.mark.parametrize(
    "uri", ["sqlite:///mlflow.db?password=hunter2", "http://ann:my@hunter2@127.0.0.1:{port}?k=hunter2"]
)
def test_no_credential_is_shown_or_stored(work, uri, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.format(port=free_port()))
    run(work)
    said = capsys.readouterr().out
    assert "MLflow" in said and "hunter2" not in said
    assert [path for path, content in contents(work).items() if content and b"hunter2" in content] == []


def test_a_credential_that_version_0_1_stored_is_not_shown(finished, tmp_path):
    folder = shutil.copytree(finished / "run", tmp_path / "run")
    findings = read_findings(folder)
    where = summary(folder)["mlflow"] | {"tracking_uri": "https://host/mlflow?token=hunter2"}
    write_findings(folder, replace(findings, mlflow=Logged(**where)))
    sweep("report", "run", cwd=tmp_path)
    for shown in (sweep("status", "run", cwd=tmp_path), (folder / "report.html").read_text()):
        assert "https://host/mlflow/#/experiments" in shown and "hunter2" not in shown


def test_printed_uri_opens_the_store_in_a_directory_with_reserved_characters(work, capsys):
    directory = work.rename(work.with_name("why? #1 100% a%20b 'é' x=y;z@w: v"))
    result = run(directory)
    (ui_command,) = (line for line in capsys.readouterr().out.splitlines() if "mlflow ui" in line)
    assert shlex.split(ui_command)[-1] == result["mlflow"]["tracking_uri"]
    assert summary(directory / "run")["mlflow"] == result["mlflow"] == run(directory)["mlflow"]
    assert_complete(result, directory)
    assert list(directory.parent.iterdir()) == [directory]


def test_experiment_variables_select_the_experiment(work, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "/Shared/routing")
    result = run(work)
    assert client_of(result).get_experiment(result["mlflow"]["experiment_id"]).name == "/Shared/routing"
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", result["mlflow"]["experiment_id"])
    assert run(work)["mlflow"] == result["mlflow"]


def test_rate_limited_and_flaky_server_is_fully_written(work, tmp_path, monkeypatch, capsys):
    request_counter, run_counter = itertools.count(1), itertools.count(1)
    request_times = {}

    def forward_request(request, body):
        request_number = next(request_counter)
        request_times[request_number] = time.monotonic()
        if request_number == 5:
            return 429, {"Retry-After": "2"}, b""
        if request_number % 10 == 0:
            return (429, {}, b"") if request_number % 20 else (503, {"Retry-After": "0"}, b"")
        headers = {"Content-Type": request.headers["Content-Type"]}
        response = requests.request(request.command, server_url + request.path, data=body, headers=headers)
        if request.path.endswith("runs/create") and next(run_counter) in (3, 5, 7, 9):
            return 502, {}, b""  # The run exists, so repeating this request would duplicate it.
        return response.status_code, {"Content-Type": response.headers["Content-Type"]}, response.content

    with mlflow_server(tmp_path, free_port()) as server_url, serve_http(forward_request) as proxy_url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy_url)
        result = run(work)
        assert "lacks" not in capsys.readouterr().out
        assert_complete(result | {"mlflow": result["mlflow"] | {"tracking_uri": server_url}}, work)
    assert request_times[6] - request_times[5] >= 2


def test_a_rate_limit_that_has_passed_is_no_failure(tmp_path):
    with Tracker(tmp_path) as tracker:
        for message in ({"retry_after_seconds": 3600}, {"retry_after_seconds": 0}, {"error": None}):
            tracker._messages.put(message)
        tracker.log_trials()
    assert tracker.error is None


def test_results_precede_the_wait_for_a_hung_store(work, monkeypatch, capsys):
    """Another connection locks the database, and the URI's own timeout is a day."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db?timeout=86400")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    monkeypatch.setattr("sweeper.tracking.tracker.NOTIFICATION_DELAY_SECONDS", 0)
    log_frontier = Tracker.log_frontier

    def check_results_and_log(tracker):
        assert summary(work / "run")["pick"] and (work / "run/report.html").exists()
        assert "sweep export" in capsys.readouterr().out
        return log_frontier(tracker)

    monkeypatch.setattr(Tracker, "log_frontier", check_results_and_log)
    with closing(sqlite3.connect(work / "mlflow.db", isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        assert run(work)["mlflow"]["run_id"] is None
    output = capsys.readouterr().out
    assert output.count("Waiting for MLflow") == 1 and "the store did not respond for" in output
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_TIMEOUT")
    assert_complete(run(work), work)


@pytest.mark.parametrize(
    ("retry_after", "expected_error"), [("1", "rate limited every request"), ("3600", "Retry-After: 3600 seconds")]
)
def test_wait_for_a_server_that_only_rate_limits_is_bounded(work, monkeypatch, retry_after, expected_error):
    rate_limited = threading.Event()

    def reject_request(request, body):
        rate_limited.set()
        return 429, {"Retry-After": retry_after}, b""

    with serve_http(reject_request) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        monkeypatch.setattr("sweeper.tracking.tracker._get_stall_timeout", lambda: 5)
        with Tracker(work / "run") as tracker, tracker.begun():
            tracker.catch_up()
            wait_until(rate_limited.is_set, 600)
            tracker.log_trials()
    assert expected_error in tracker.error
