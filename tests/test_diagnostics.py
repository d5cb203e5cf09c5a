"""Debug logging: what reaches the console, and what the MLflow process and a cluster's head contribute."""

import logging
import os
import sqlite3
from contextlib import closing
from shutil import copytree

import pytest

from sweeper import SweepError
from sweeper.diagnostics import log_to_console
from sweeper.remote import head
from sweeper.tracking.error_output import ErrorOutput
from sweeper.tracking.tracker import Tracker
from tests.http_stub import serve_http


@pytest.fixture
def debug_log(caplog):
    caplog.set_level(logging.DEBUG, "sweeper")
    return caplog


@pytest.fixture
def logger(monkeypatch, caplog):
    """A logger below `sweeper`. The levels and handlers of both are restored after the test."""
    monkeypatch.setattr(logging.getLogger("sweeper"), "handlers", [])
    for name in ("sweeper", "sweeper.example"):
        caplog.set_level(logging.NOTSET, name)
    return logging.getLogger("sweeper.example")


def test_debug_records_are_printed_once_without_credentials_or_control_characters(logger, capsys):
    log_to_console(logging.DEBUG)
    log_to_console(logging.INFO, logger.name)
    logger.debug("Reading failed.", exc_info=OSError("no answer from s3://key:hunter2@bucket/table \x1b[2J"))
    logger.info("Listening.")
    first, error, last = capsys.readouterr().err.splitlines()
    assert first.endswith(" sweeper.example: Reading failed.")
    assert error == r"OSError: no answer from s3://bucket/table \x1b[2J"
    assert last == "Listening."


def test_debug_records_are_hidden_at_a_higher_level(logger, capsys):
    log_to_console(logging.INFO, logger.name)
    logger.debug("Hidden.")
    assert capsys.readouterr().err == ""


def test_error_output_is_logged_by_whole_lines_without_the_stores_password(debug_log, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://user:hunter2@db/runs")
    with closing(ErrorOutput()) as output:
        os.write(output.descriptor, b"first line\nbad password hun")
        output.log_new_lines()
        os.write(output.descriptor, b"ter2\n")
    assert [message.splitlines()[1:] for message in debug_log.messages] == [["first line"], ["bad password ***"]]


def log_trials_to_mlflow(run_path):
    """Log the trials in `run_path` through a real MLflow process, and return the tracker's error."""
    with Tracker(run_path) as tracker, tracker.begun():
        tracker.log_trials()
    return tracker.error


@pytest.mark.services
def test_error_in_the_mlflow_process_is_logged_with_its_traceback(searched, tmp_path, debug_log, monkeypatch):
    with serve_http(lambda request, body: (403, {}, b"access denied for hunter2")) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url.replace("://", "://user:hunter2@"))
        assert "403" in log_trials_to_mlflow(copytree(searched / "run", tmp_path / "run"))
    assert "Traceback (most recent call last)" in debug_log.text and "mlflow/utils/rest_utils.py" in debug_log.text
    assert "access denied" in debug_log.text and "hunter2" not in debug_log.text


@pytest.mark.services
def test_stalled_mlflow_process_logs_where_it_waits(searched, tmp_path, debug_log, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db?timeout=86400")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "2")
    with closing(sqlite3.connect(tmp_path / "mlflow.db", isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        assert "did not respond" in log_trials_to_mlflow(copytree(searched / "run", tmp_path / "run"))
    assert "in open_store" in debug_log.text


@pytest.mark.parametrize("level", [logging.DEBUG, logging.WARNING])
def test_head_is_verbose_only_under_debug_logging(tmp_path, caplog, monkeypatch, level):
    caplog.set_level(level, "sweeper")
    ray_arguments = []

    def run_ray(command, verb, *arguments, timeout):
        ray_arguments.extend(arguments)
        (tmp_path / head.LOG).write_text("Traceback on the head\nTraining failed.\n")
        (tmp_path / head.STATUS).write_text("1")

    monkeypatch.setattr(head.HeadCommand, "_ray", run_ray)
    with pytest.raises(SweepError, match=r"with status 1: Training failed\.$"):
        head.HeadCommand(tmp_path / "cluster.yaml", "job", tmp_path, print).run(["--space", head.SPEC], lambda: None)
    assert ("--verbose" in ray_arguments[0]) == ("Traceback on the head" in caplog.text) == (level == logging.DEBUG)
