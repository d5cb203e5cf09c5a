"""No fault loses a sweep, or changes its result."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import psutil
import pytest
from mlflow import MlflowClient

from tests.cluster.sealed import sealed
from tests.helpers import (
    WORKER,
    answers,
    assert_each_trial_logged_once,
    choices,
    packs,
    search,
    start,
    summary,
    sweep,
    wait_until,
    write,
)

LONG = ("space.epochs=100", "search.trials=192")
PACKS = 24
COMMAND = ("--space", "costs.yaml", "--out", "run")
LONG_COMMAND = (*COMMAND, *(word for override in LONG for word in ("--set", override)))


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return search(write(tmp_path_factory.mktemp("undisturbed")), *LONG).summary


@pytest.fixture
def copy(finished, tmp_path):
    for name in ("answers.parquet", "costs.yaml"):
        shutil.copy(finished / name, tmp_path)
    shutil.copytree(finished / "run", tmp_path / "run")
    return tmp_path


def living(family):
    return [process for process in family if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def kill_a_worker(process):
    """Processes come and go meanwhile, so it may find none."""
    for child in descendants(process):
        with suppress(psutil.Error):
            if WORKER in "".join(child.cmdline()):
                child.kill()
                return True
    return False


def assert_ends_undisturbed(folder, undisturbed):
    recorded = packs(folder / "run")
    sweep(*LONG_COMMAND, cwd=folder)
    assert choices(summary(folder / "run")) == choices(undisturbed)
    assert recorded <= packs(folder / "run") and len(packs(folder / "run")) == PACKS
    assert_each_trial_logged_once(summary(folder / "run"))


def test_a_second_driver_both_signals_a_killed_worker_and_kill_9(tmp_path, undisturbed):
    write(tmp_path)
    run, client = tmp_path / "run", MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        before = packs(run)
        process = start(*LONG_COMMAND, cwd=tmp_path, start_new_session=True)
        wait_until(lambda before=before: packs(run) > before)
        if number == signal.SIGKILL:
            wait_until(lambda process=process: kill_a_worker(process))
            wait_until(lambda known=packs(run): packs(run) > known)  # noqa: B008
        family = descendants(process)
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        _, message = process.communicate(timeout=30)
        if number != signal.SIGKILL:
            assert (process.returncode, message.strip().count("\n")) == (130, 0), message
            assert not living(family)
            assert not client.search_runs(["1"], "attributes.status = 'RUNNING'")
    assert "stopped; the same command resumes it" in sweep("status", "run", cwd=tmp_path)
    sweep("report", "run", cwd=tmp_path)
    assert "of 192 trials" in (run / "report.html").read_text()

    process = start(*LONG_COMMAND, cwd=tmp_path)
    assert any("trials by tpe search" in line for line in process.stdout)  # By then it holds the folder.
    process.send_signal(signal.SIGSTOP)
    assert "another sweep is using it" in sweep(*LONG_COMMAND, cwd=tmp_path, status=2)
    assert "running" in sweep("status", "run", cwd=tmp_path)
    process.kill()
    process.communicate()
    assert_ends_undisturbed(tmp_path, undisturbed)
    assert not living(family)


@pytest.mark.parametrize(
    "kills",
    [
        3,
        pytest.param(
            20,
            marks=pytest.mark.skipif(
                not os.environ.get("DEFER_SWEEP_SLOW"), reason="takes minutes: run make test-slow"
            ),
        ),
    ],
)
def test_the_driver_killed_at_random_moments(tmp_path, undisturbed, kills):
    """Every third kill falls anywhere in start-up or the ending, and the others among the packs."""
    write(tmp_path)
    moments, mark = random.Random(kills), uuid.uuid4().hex
    for kill in range(kills):
        before, process = packs(tmp_path / "run"), start(*LONG_COMMAND, cwd=tmp_path, env={"TEST_MARK": mark})
        if kill % 3 and len(before) < PACKS:
            wait_until(lambda before=before: packs(tmp_path / "run") > before)
        time.sleep(moments.uniform(0, 0.5 if kill % 3 and len(before) < PACKS else 6))
        process.kill()
        process.communicate()
    assert_ends_undisturbed(tmp_path, undisturbed)
    wait_until(
        lambda: not [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("TEST_MARK") == mark],
        60,
    )


def test_more_trials_extend_a_finished_sweep_and_a_torn_pack_is_trained_again(copy):
    torn = sorted((copy / "run/packs").iterdir())[-1]
    torn.write_bytes(torn.read_bytes()[:100])
    (copy / "run/packs/.000024.unfinished").write_text("half")
    output = sweep(*COMMAND, "--set", "search.trials=40", "--set", "goal.budget=1", cwd=copy)
    assert f"{torn.name} is damaged" in output and "16 are done" in output
    assert choices(summary(copy / "run")) == choices(
        search(copy / "costs.yaml", "search.trials=40", "goal.budget=1", out="straight").summary
    )
    assert_each_trial_logged_once(summary(copy / "run"))


def test_a_changed_space_or_table_is_refused_by_name(copy):
    before = {path: path.read_bytes() for path in (copy / "run").rglob("*.*")}
    assert "experts[1].price was 3.0 and is now 4.0" in sweep(
        *COMMAND, "--set", "experts[1].price=4", cwd=copy, status=2
    )
    assert "already holds trials" in sweep(*COMMAND, "--set", "search.trials=8", cwd=copy, status=2)
    columns = answers()
    columns["x"][700] += 0.001
    write(copy, columns)
    assert '"x" changed since' in sweep(*COMMAND, cwd=copy, status=2)
    assert before == {path: path.read_bytes() for path in before}


@sealed
def test_a_full_disk_is_named_and_the_folder_resumes(tmp_path):
    expected = search(write(tmp_path), out="straight").summary
    (tmp_path / "run").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=36k", "none", tmp_path / "run"], check=True)
    assert "No space left on device" in sweep(*COMMAND, cwd=tmp_path, status=1)
    subprocess.run(["mount", "-o", "remount,size=20m", tmp_path / "run"], check=True)
    sweep(*COMMAND, cwd=tmp_path)
    assert choices(summary(tmp_path / "run")) == choices(expected)


KILL_BETWEEN_PACKS = """
import sys, psutil, sweeper
from sweeper.record.folder import RunFolder

def add_and_kill_the_worker(folder, *pack, add=RunFolder.add):
    add(folder, *pack)
    if len(folder.trials) == 8:
        for child in psutil.Process().children(recursive=True):
            if child.status() != psutil.STATUS_ZOMBIE and sys.argv[1] in "".join(child.cmdline()):
                child.kill()
                print("killed a worker")

RunFolder.add = add_and_kill_the_worker
sweeper.run("costs.yaml", "run")
"""


def test_workers_lost_between_two_packs(finished, tmp_path):
    write(tmp_path)
    said = subprocess.check_output([sys.executable, "-c", KILL_BETWEEN_PACKS, WORKER], cwd=tmp_path, text=True)
    assert "killed a worker" in said
    assert choices(summary(tmp_path / "run")) == choices(summary(finished / "run"))
