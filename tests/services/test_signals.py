"""Ray leaves the program's signal handlers and scheduling alone."""

import subprocess
import sys

from mlflow import MlflowClient

from tests.helpers import write

OWN_HANDLERS = """
import os, signal, ray, sweeper
from sweeper.compute.target import choose_target
from sweeper.compute.tasks import stream

heard, numbers = [], [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1]
for number in numbers:
    signal.signal(number, lambda number, frame: heard.append(number))

def check(numbers):
    heard.clear()
    for number in numbers:
        signal.raise_signal(number)
    assert heard == numbers, heard

def checked(call):
    def call_and_check(*arguments, **options):
        call(*arguments, **options)
        check(numbers[:2])
    return call_and_check

ray.init, ray.shutdown = checked(ray.init), checked(ray.shutdown)
sweeper.run("costs.yaml", "run", overrides=["search.trials=2"], quiet=True)
check(numbers)
policies = {os.sched_getscheduler(int(thread)) for thread in os.listdir("/proc/self/task")}
assert policies == {os.sched_getscheduler(os.getppid())}, policies
# All that precompute asks of Ray.
told = stream(choose_target(None, None), lambda *given: (yield "job", 1), None, {"job": 0}, 1, print)
assert list(told) == [("job", 1)]
check(numbers)
"""

SIGNAL_IN_THE_ANALYSIS = """
import psutil
from sweeper import cli, sweep_command

def terminate_everything(*given):
    # As a batch scheduler does, which signals MLflow's process too.
    for process in (*psutil.Process().children(), psutil.Process()):
        process.terminate()

sweep_command.Tracker.conclude = terminate_everything
cli.main()
"""


def python(script, *arguments, cwd):
    return subprocess.run([sys.executable, "-c", script, *arguments], cwd=cwd, capture_output=True, text=True)


def test_the_programs_handlers_hear_signals_during_and_after_a_sweep_and_precompute(tmp_path):
    write(tmp_path)
    result = python(OWN_HANDLERS, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_sigterm_after_training_ends_the_command_and_its_mlflow_run(tmp_path):
    result = python(SIGNAL_IN_THE_ANALYSIS, "--space", write(tmp_path), "--set", "search.trials=2", cwd=tmp_path)
    assert (result.returncode, result.stderr.split()[0]) == (130, "Stopped.")
    runs = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db").search_runs(["1"])
    assert sorted(run.info.status for run in runs if "router" not in run.data.tags) == [
        "FINISHED",
        "FINISHED",
        "KILLED",
    ]
    assert all(run.info.status != "RUNNING" for run in runs)
