"""The whole command, on real Ray, Optuna and MLflow."""

import json
import os
import shutil
import subprocess
import sys

import boto3
import mlflow.pyfunc
import pandas as pd
import pytest
import requests
from mlflow import MlflowClient

import sweeper
from sweeper import load_router
from sweeper.search.metrics import Naming
from tests import helpers
from tests.helpers import (
    BIN,
    ROOT,
    choices,
    free_port,
    logged_runs,
    packs,
    search,
    serving,
    start,
    summary,
    sweep,
    wait_until,
    write,
)


def test_the_last_screen_has_the_results_and_no_chatter(finished):
    output = (finished / "output.txt").read_text()
    for wanted in (
        "a private Ray on this machine",
        "24/24 trials",
        "(pick)",
        "the best single model",
        "mlflow ui --backend-store-uri sqlite:////",
        "sweep export",
    ):
        assert wanted in output
    assert not any(word in output for word in ("INFO", "WARNING", "Tune", "optuna", "pid="))
    assert "24 of 24 trials, finished" in sweep("status", "run", cwd=finished)


def test_ray_finds_what_one_process_finds(finished, tmp_path):
    assert choices(summary(finished / "run")) == choices(json.loads(json.dumps(search(write(tmp_path)).summary)))


def test_mlflow_and_the_trials_table_hold_every_trial_under_the_same_names(finished):
    found, trials = summary(finished / "run"), pd.read_parquet(finished / "run/trials.parquet")
    assert found["mlflow"]["tracking_uri"] == f"sqlite:///{finished / 'mlflow.db'}"
    helpers.assert_each_trial_logged_once(found)
    parent, children = logged_runs(found)
    assert set(trials.state) == {"complete", "pruned"}
    error_price = float(parent.data.params["error_price"])
    for run, row in zip(children, trials.to_dict("records"), strict=True):
        metrics = run.data.metrics
        assert metrics == pytest.approx({key: row[key] for key in metrics})
        assert {"setting", "surrogate", "n_experts", "beta/left", "error_price"} <= set(run.data.params) <= set(row)
        assert metrics["deferral_loss"] == pytest.approx(
            1 - metrics["deferral_accuracy"] + metrics["cost"] / error_price
        )
        assert metrics["deferral_ratio"] == pytest.approx(
            metrics["deferral_ratio/left"] + metrics["deferral_ratio/right"]
        )
        assert ({"test/cost", "paper_loss"} <= set(metrics)) == (row["state"] == "complete")
    client = MlflowClient(found["mlflow"]["tracking_uri"])
    (pick,) = client.search_runs([found["mlflow"]["experiment_id"]], "tags.pick = 'true'")
    assert "trial" not in pick.data.tags and float(pick.data.params["budget"]) == found["pick"]["budget"]
    assert pick.data.metrics["test/cost"] == found["pick"]["test"]["cost"]
    assert parent.info.run_name.endswith("/run") and {"run_folder", "table_digest", "space.max_calls"} <= set(
        parent.data.params
    )
    curve = sorted(client.get_metric_history(parent.info.run_id, "frontier/deferral_accuracy"), key=lambda m: m.step)
    assert len(curve) == 21 and curve[0].value == found["models"][0]["test"]["deferral_accuracy"]
    history = client.get_metric_history(children[trials.state.tolist().index("complete")].info.run_id, "cost")
    assert sorted(metric.step for metric in history) == [2, 6, 20]


def test_any_name_makes_a_key_of_its_own():
    keys = Naming(["a", "gpt-4 (new)", "gpt-4 _new_", "../x", "org/model"], 1).keys
    assert keys == {
        "a": "a",
        "gpt-4 _new_": "gpt-4 _new_",
        "gpt-4 (new)": "gpt-4 _new__",
        "../x": "___x",
        "org/model": "org/model",
    }


def test_the_served_model_agrees_with_the_run_folder(finished):
    model, port = f"runs:/{summary(finished / 'run')['mlflow']['run_id']}/model", free_port()
    table, router = pd.read_parquet(finished / "answers.parquet"), load_router(finished / "run")
    assert not list((finished / "mlruns").rglob("*.pkl"))
    with serving(
        [BIN / "mlflow", "models", "serve", "-m", model, "-p", port, "--env-manager", "local"], port, "/ping", finished
    ) as url:

        def ask(rows, **params):
            return requests.post(
                f"{url}/invocations", json={"dataframe_records": rows.to_dict("records"), "params": params}, timeout=60
            )

        assert ask(table).json()["predictions"] == router.route(table)
        assert ask(table, unavailable=["left"]).json()["predictions"] == router.route(table, ["left"])
        assert (
            ask(table, budget=0.5).json()["predictions"] == router.with_budget(0.5).route(table) != router.route(table)
        )
        refusal = ask(table.drop(columns="x"))
        assert refusal.status_code == 400 and "no column" in refusal.text


def test_a_sweep_outlasts_its_mlflow_server_and_completes_the_record(tmp_path):
    port, run = free_port(), tmp_path / "run"
    remote = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"}
    command = ("--space", write(tmp_path), "--out", run, "--set", "space.epochs=200", "--set", "search.trials=64")
    with helpers.mlflow_server(tmp_path, port) as url:
        process, client = start(*command, cwd=tmp_path, env=remote), MlflowClient(url)
        wait_until(
            lambda: (
                (found := client.get_experiment_by_name("costs")) and len(client.search_runs([found.experiment_id])) > 3
            )
        )
    output, _ = process.communicate()
    assert process.returncode == 0 and "lacks some of this" in output
    recorded = packs(run)
    with helpers.mlflow_server(tmp_path, port):
        assert "lacks" not in sweep(*command, cwd=tmp_path, env=remote)
        helpers.assert_each_trial_logged_once(summary(run))
    assert packs(run) == recorded


def test_a_table_on_s3(finished, tmp_path):
    port = free_port()
    with serving([BIN / "moto_server", "-H", "127.0.0.1", "-p", port], port, "/", tmp_path) as url:
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        client = boto3.client("s3", endpoint_url=url, region_name="us-east-1", **keys)
        client.create_bucket(Bucket="logs")
        client.upload_file(str(finished / "answers.parquet"), "logs", "march/part-0.parquet")
        env = {key.upper(): value for key, value in keys.items()} | {"AWS_ENDPOINT_URL": url, "AWS_REGION": "us-east-1"}
        command = ("--space", finished / "costs.yaml", "--out", "run", "--set")
        sweep(*command, "data.table=s3://logs/march/", cwd=tmp_path, env=env)
        assert "no file or folder" in sweep(*command, "data.table=s3://logs/april.csv", cwd=tmp_path, env=env, status=2)
    assert choices(summary(tmp_path / "run")) == choices(summary(finished / "run"))


def test_run_from_python_twice_with_ray_already_imported(tmp_path):
    """The second call asks for more than this machine has."""
    script = f"""
import ray, sweeper
assert sweeper.run({str(write(tmp_path))!r}, out="run", overrides=["search.trials=2"], quiet=True)["trials"]["complete"]
try:
    sweeper.run("costs.yaml", out="run", overrides=["resources.gpus=64"], quiet=True)
except sweeper.BadInput as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.startswith("costs.yaml, resources: no node"), result.stderr


def test_a_timeout_ends_the_search_with_what_it_has(tmp_path):
    output = sweep(
        "--space", write(tmp_path), "--out", "run", "--set", "search={trials: 100000, timeout: 1}", cwd=tmp_path
    )
    assert "search.timeout ended the search early" in output
    assert 0 < sum(summary(tmp_path / "run")["trials"].values()) < 100_000


def test_a_database_out_of_reach_holds_nothing_up(finished, tmp_path):
    shutil.copytree(finished / "run", tmp_path / "run")
    broken = {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/run"}
    assert "unable to open database file" in sweep(
        "--space", finished / "costs.yaml", "--out", "run", cwd=tmp_path, env=broken
    )
    assert summary(tmp_path / "run")["mlflow"]["run_id"] is None


@pytest.mark.parametrize("through", ["wheel", "git"])
def test_installed_outside_the_checkout_it_runs_the_example(tmp_path, through):
    def run(*command):
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    source = tmp_path / "source"
    for name in ("losses", "trainers", "sweeper"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-index", "--no-build-isolation")
    if through == "wheel":
        run(*pip, "wheel", *offline, source)
        package = next(tmp_path.glob("*.whl"))
    else:
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "test"],
        ):
            run("git", "-C", source, *words)
        package = f"git+file://{source}"
    run(*pip, "install", *offline, "--target", "site", package)
    shutil.rmtree(source)
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    where = subprocess.check_output(
        [sys.executable, "-c", "import sweeper; print(sweeper.__file__)"],
        cwd=tmp_path,
        env=os.environ | installed,
        text=True,
    )
    assert where.startswith(str(tmp_path))
    sweep("init", cwd=tmp_path, env=installed)
    sweep("--space", "costs.yaml", "--set", "search.trials=8", cwd=tmp_path, env=installed)
    found = summary(tmp_path / "runs/fashion-mnist")
    assert found["aiq"] > 0.88 and found["verdict"]["headline"].startswith("Routing pays")
    assert found["verdict"]["beats"]["confidence"], "A newcomer's first run should show what a router adds."


def test_the_logged_model_of_a_combining_sweep_gives_the_label(tmp_path):
    settings = ("--set", "space.answer=combined", "--set", "search.trials=2")
    sweep("--space", write(tmp_path), "--out", "run", *settings, cwd=tmp_path)
    rows = pd.DataFrame(helpers.answers(20))
    model = mlflow.pyfunc.load_model(str(next((tmp_path / "mlruns").rglob("MLmodel")).parent))
    assert model.predict(rows) == sweeper.load_router(tmp_path / "run").replay(rows).to_pylist()
