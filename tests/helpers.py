"""Tables whose truth is known, and ways to run the product on them."""

import io
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import requests
from click.testing import CliRunner
from PIL import Image

from sweeper import cli
from sweeper.compute.in_process import InProcessExecutor
from sweeper.config.space import load_space, locate
from sweeper.dataset.table import read_table
from sweeper.driver import open_run_directory, run_sweep
from sweeper.plan import make_plan
from sweeper.record.folder import ROUTER, RunFolder
from sweeper.report.summary import summary_of
from sweeper.results.findings import Findings
from sweeper.routing.folder import save_router
from sweeper.routing.stored import StoredRouter

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
CLASSES = 4
# In the title of a worker's process, which is ray::ResourceTrainable.train in a step, and ray::PackTrainable between.
WORKER = "Trainable"


def answers(rows=1500, seed=0):
    """The small model is right more often the surer it is. `left` is good where x < 0, and `right` elsewhere."""
    random = np.random.default_rng(seed)
    label, x, confidence = random.integers(CLASSES, size=rows), random.normal(size=rows), random.random(rows)

    def says(chance):
        wrong = (label + random.integers(1, CLASSES, size=rows)) % CLASSES
        return np.where(random.random(rows) < chance, label, wrong)

    return {
        "split": np.array(["train"] * 3 + ["validation", "test"])[np.arange(rows) % 5],
        "label": label,
        "x": x.round(4),
        "small_prediction": says(0.25 + 0.7 * confidence),
        "small_confidence": confidence.round(4),
        "left_prediction": says(np.where(x < 0, 0.95, 0.4)),
        "right_prediction": says(np.where(x < 0, 0.5, 0.95)),
    }


def picture(label, random, size=(12, 12), mode="RGB", kind="PNG"):
    """Noise in which the label's own colour stands out."""
    pixels = random.integers(0, 160, (*size, 3), np.uint8)
    pixels[..., label] += 90
    content = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(content, kind)
    return content.getvalue()


def image_table(path, rows=300):
    random = np.random.default_rng(0)
    labels = random.integers(3, size=rows)
    names = np.array(["red", "green", "blue"])[labels]
    pq.write_table(pa.table({"image": [picture(label, random) for label in labels], "label": names}), path)


def space(**changes):
    return {
        "data": {"table": "answers.parquet", "label": "label", "split": "split", "features": ["x"]},
        "predictor": {"name": "small", "prediction": "small_prediction", "confidence": "small_confidence"},
        "experts": [
            {"name": "left", "prediction": "left_prediction", "price": 1},
            {"name": "right", "prediction": "right_prediction", "price": 3},
        ],
        "search": {"trials": 24, "parallel": 8},
    } | changes


def write(folder, columns=None, spec=None):
    """A table and its space file. JSON is YAML."""
    folder.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(answers() if columns is None else columns), folder / "answers.parquet")
    (folder / "costs.yaml").write_text(json.dumps(spec or space()))
    return folder / "costs.yaml"


def many_experts(folder, count):
    """A table on which each expert is the best on one topic. Returns its space file."""
    random, names = np.random.default_rng(0), [f"vendor-{number}/a-rather-long-model-name" for number in range(count)]
    topic = random.integers(count, size=3000)
    columns = {name: random.random(3000) < 0.3 + 0.65 * (topic == number) for number, name in enumerate(names)}
    spec = space(
        data={"table": "answers.parquet", "features": ["topic"]},
        predictor={"name": "small", "correct": "small"},
        experts=[{"name": name, "correct": name, "price": 1 + number / 7} for number, name in enumerate(names)],
        space={"epochs": 2},
        search={"trials": 4},
    )
    return write(folder, columns | {"topic": [f"t{t}" for t in topic], "small": random.random(3000) < 0.4}, spec)


def planned(file, *overrides):
    return make_plan(load_space(file, overrides), file)


class Run(NamedTuple):
    folder: RunFolder
    findings: Findings
    router: StoredRouter
    summary: dict
    rows: pa.Table


def read(file, *overrides):
    """The table as it is read and split, before any feature is fitted."""
    spec = load_space(file, overrides)
    return read_table(spec, locate(spec, file), str(file))


def command(*arguments):
    """Runs a subcommand in this process, which is quicker than `sweep`. Returns what it printed."""
    result = CliRunner().invoke(cli.sweep, list(map(str, arguments)), standalone_mode=False, catch_exceptions=False)
    return result.output


class ReorderingExecutor(InProcessExecutor):
    """Starts every batch that is ready, as many workers would. `pop_batch` removes the one that finishes next."""

    def __init__(self, pop_batch):
        self._pop_batch = pop_batch

    def iterate_batches(self, scheduler):
        running = []
        while running := running + list(super().iterate_batches(scheduler)):
            yield self._pop_batch(running)


def search(file, *overrides, out="run", order=None):
    """Run the driver in this process, without Ray or MLflow. `order` pops the batch that finishes next from a list."""
    run_directory = RunFolder(file.parent / out)
    executor = ReorderingExecutor(order) if order else InProcessExecutor()
    requested_plan, dataset = make_plan(load_space(file, overrides), file, run_directory)
    with open_run_directory(run_directory, requested_plan, dataset) as plan:
        findings, router, rows = run_sweep(plan, dataset, run_directory, executor)
    save_router(router, run_directory.path / ROUTER)
    return Run(run_directory, findings, router, summary_of(findings), rows)


def noise_verdict(folder, kind, seed, trials=16):
    """Sweeps a table on which no router can gain. Says if a gain was claimed, and which intervals hold the truth."""
    random, cheap, dear = np.random.default_rng(seed), 0.55, 0.7
    inputs = {"independent": 1000, "groups": int(random.choice([40, 100]))}.get(kind, 240)
    which = np.arange(inputs) if kind == "independent" else np.arange(inputs).repeat(random.integers(3, 8, inputs))
    x = random.normal(size=(inputs, 8))[which]
    columns = {"cheap": (random.random(inputs) < cheap)[which], "dear": (random.random(inputs) < dear)[which]}
    data = {"table": "answers.parquet", "features": ["x"]}
    if kind == "text":
        texts = [" ".join(f"w{word}" for word in words) for words in random.integers(900, size=(inputs, 6))]
        columns["x"] = [texts[n].upper() + "?" if random.random() < 0.5 else texts[n] for n in which]
    else:
        columns["x"] = list(x + (kind == "groups") * 0.1 * random.normal(size=x.shape))
    if kind == "groups":
        columns["group"], data["group"] = which, "group"
    spec = space(
        data=data,
        predictor={"name": "cheap", "correct": "cheap", "price": 1},
        experts=[{"name": "dear", "correct": "dear", "price": 5}],
        goal={"budget": 3} if seed // 4 % 2 else {},
        search={"trials": trials},
    )
    found = search(write(folder, columns, spec)).summary
    verdict, truth = found["verdict"], cheap + (dear - cheap) * found["pick"]["test"]["deferral_ratio"]
    best = {"cheap": cheap, "dear": dear}[verdict["best_model"]]
    truths = {"accuracy": truth, "best_accuracy": best, "accuracy_difference": truth - best}
    covers = {key: abs(verdict[key]["value"] - true) <= verdict[key]["margin"] + 1e-9 for key, true in truths.items()}
    return {"gain": verdict["gain"]} | covers


def start(*arguments, cwd, env=None, **options):
    return subprocess.Popen(
        [BIN / "sweep", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def sweep(*arguments, cwd, status=0, env=None, **options):
    """Runs the command. Returns its output, or where it must fail, its message."""
    process = start(*arguments, cwd=cwd, env=env, **options)
    output, message = process.communicate(timeout=900)
    assert process.returncode == status, output + message
    assert "Traceback" not in message
    return message if status else output


def summary(run):
    return json.loads((run / "summary.json").read_text())


def choices(found):
    """What must not depend on how a sweep was disturbed."""
    return found["frontier"], found["pick"], found["trials"]


def packs(run):
    return {path.name for path in (run / "packs").glob("*.safetensors")}


def logged_runs(found):
    """The parent run and its trials' runs, as a store holds them."""
    from mlflow import MlflowClient

    where = found["mlflow"]
    client = MlflowClient(where["tracking_uri"])
    children = client.search_runs([where["experiment_id"]], f"tags.`mlflow.parentRunId` = '{where['run_id']}'")
    trials = [run for run in children if "trial" in run.data.tags]
    return client.get_run(where["run_id"]), sorted(trials, key=lambda run: int(run.data.tags["trial"]))


def assert_each_trial_logged_once(found):
    parent, children = logged_runs(found)
    assert [int(run.data.tags["trial"]) for run in children] == list(range(sum(found["trials"].values())))
    assert parent.info.status == "FINISHED"
    assert all(run.info.status != "RUNNING" and "surrogate" in run.data.params for run in children)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def end(process):
    """A process that we started, and all that it started."""
    if process.poll() is None:
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        for member in family:
            if member.is_running():
                member.kill()
    process.communicate()


@contextmanager
def serving(command, port, health, cwd):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    path = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    process = subprocess.Popen([*map(str, command)], cwd=cwd, env=os.environ | path, **quiet)
    url = f"http://127.0.0.1:{port}"

    def answers_requests():
        assert process.poll() is None, f"{command} ended"
        try:
            return requests.get(url + health, timeout=5).ok
        except requests.RequestException:
            return False

    try:
        wait_until(answers_requests)
        yield url
    finally:
        end(process)


def mlflow_server(cwd, port, verb="server"):
    return serving([BIN / "mlflow", verb, "--port", port, "--workers", 1], port, "/health", cwd)
