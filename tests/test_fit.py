"""`sweeper.fit`: a sweep of a table in memory, in this process."""

import copy
import json
import pickle
import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import sweeper
from sweeper import BadInput, SweepError, limits
from tests.helpers import answers, search, space, summary, write

TABLE = answers(600)
NEW_ROWS = answers(200, seed=1)
SHORT_SEARCH = {"search": {"trials": 4}, "space": {"epochs": 2}}


def make_config(**sections):
    """Return a configuration for `TABLE` with a short search and no `data.table`. `sections` replace its own."""
    return space(data={"label": "label", "split": "split", "features": ["x"], "folds": 1}, **SHORT_SEARCH) | sections


def make_long_inputs(**data):
    """Return `TABLE` with a record per row and model, and a configuration for it with the extra `data` keys."""
    wide = pd.DataFrame(TABLE).reset_index(names="id")
    parts = [
        wide[["id", "x", "split"]].assign(model=name, grade=np.where(wide[f"{name}_prediction"] == wide.label, *"CI"))
        for name in ("small", "left", "right")
    ]
    config = make_config(
        data={"long": {"row": "id", "model": "model"}, "features": ["x"], "grades": {"C": 1, "I": 0}} | data,
        predictor={"name": "small", "correct": "grade"},
        experts=[{"name": "left", "correct": "grade", "price": 1}, {"name": "right", "correct": "grade", "price": 3}],
    )
    return pd.concat(parts), config


def get_results(sweep_summary):
    """Return `sweep_summary` as JSON holds it, without the keys that depend on where the sweep ran."""
    return json.loads(json.dumps(sweep_summary)) | {"name": None, "mlflow": None}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def assert_equals_file_sweep(directory, table, config):
    """Assert that `fit` gives the summary and the router of a sweep of `table` as a Parquet file in `directory`."""
    expected = search(write(directory, table, config | {"data": config["data"] | {"table": "answers.parquet"}}))
    result = sweeper.fit(table, config)
    assert get_results(result.summary) == get_results(expected.summary)
    result.export(directory / "exported")
    assert read_files(directory / "exported") == read_files(expected.folder.path / "router")
    return result


@pytest.fixture(scope="module")
def result():
    return sweeper.fit(TABLE, make_config())


@pytest.mark.services
def test_result_equals_that_of_the_command(finished, tmp_path):
    config = space(name="costs")
    del config["data"]["table"]
    result = sweeper.fit(pd.read_parquet(finished / "answers.parquet"), config)
    assert result.summary == summary(finished / "run") | {"mlflow": None}
    assert result.trials.equals(pq.read_table(finished / "run/trials.parquet"))
    result.export(tmp_path)
    assert read_files(tmp_path) == read_files(finished / "run/router")


@pytest.mark.parametrize(
    "convert_table",
    [
        pa.table,
        pd.DataFrame,
        lambda table: pa.table(table).to_pylist(),
        lambda table: pd.DataFrame(table).to_dict(),
        lambda table: (
            pd.DataFrame(table, index=range(600, 0, -1)).astype({"split": "category"}).assign(unused=object())
        ),
    ],
    ids=["arrow", "pandas", "records", "map of maps", "pandas with an index, categories and objects"],
)
def test_every_table_type_gives_the_same_result(result, convert_table):
    assert sweeper.fit(convert_table(TABLE), make_config()).summary == result.summary


def test_python_values_in_the_configuration_are_read_as_yaml_values(result):
    config = make_config(search=OrderedDict(trials=np.int64(4)), goal=None)
    config["experts"] = tuple(config["experts"])
    config["data"] |= {"features": pd.Index(["x"]), "table": "ignored.parquet"}
    assert sweeper.fit(TABLE, config).summary == result.summary


def test_arguments_are_not_modified():
    table = pd.DataFrame(TABLE)
    config = make_config()
    expected_config = copy.deepcopy(config)
    sweeper.fit(table, config)
    assert config == expected_config
    assert table.equals(pd.DataFrame(TABLE))


def test_wide_table_takes_the_data_keys(tmp_path):
    row_indices = np.arange(600)
    table = TABLE | {
        "doc": [{"tags": [int(index % 3)]} for index in row_indices],
        "source": np.where(row_indices % 7, "live", "replay"),
        "user": row_indices // 2,
    }
    data = {"label": "label", "features": ["x", "doc.tags.0"], "where": {"source": "live"}, "group": "user"}
    data |= {"types": {"doc.tags.0": "category"}, "by": ["split"], "error_costs": {"0": 3}, "folds": 2}
    result = assert_equals_file_sweep(tmp_path, table, make_config(data=data))
    assert result.summary["table"]["rows"] == np.count_nonzero(row_indices % 7)


def test_long_table_takes_the_data_keys(tmp_path):
    table, config = make_long_inputs(where={"split": ["train", "test"]}, folds=1)
    config["data"]["long"]["repeats"] = "last"
    table = pd.concat([table.head(50).assign(grade="I"), table], ignore_index=True)
    result = assert_equals_file_sweep(tmp_path, table, config)
    assert result.summary["table"]["rows"] == 480


def test_cascade_with_combined_answers_equals_its_export(tmp_path):
    config = make_config(space={"epochs": 2, "max_calls": 2, "answer": "combined"})
    result = assert_equals_file_sweep(tmp_path, TABLE, config)
    expected = sweeper.load_router(tmp_path / "exported", budget=2).replay(NEW_ROWS)
    assert result.get_router(budget=2).replay(NEW_ROWS).equals(expected)


@pytest.mark.parametrize("goals", [{}, {"budget": 0.5}, {"error_price": 9, "baseline": "confidence"}])
def test_router_equals_the_exported_one(result, tmp_path, goals):
    router = result.get_router(**goals)
    result.export(tmp_path / "default")
    result.export(str(tmp_path / "with goal"), **goals)
    loaded = [sweeper.load_router(tmp_path / "default", **goals), sweeper.load_router(tmp_path / "with goal")]
    for other in (*loaded, pickle.loads(pickle.dumps(router))):
        assert other.route(NEW_ROWS) == router.route(NEW_ROWS)
        assert (other.cost, other.accuracy, other.family) == (router.cost, router.accuracy, router.family)
    assert router.cost <= goals.get("budget", 3)


def test_invalid_goal_and_occupied_directory_are_rejected(result, tmp_path):
    with pytest.raises(BadInput, match=r'budgte: unknown key\. Did you mean "budget"'):
        result.get_router(budgte=1)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(BadInput, match="already holds something else"):
        result.export(tmp_path)
    assert read_files(tmp_path) == {"notes.txt": b"mine"}


def make_cyclic_config():
    config = make_config()
    config["goal"] = config
    return config


@pytest.mark.parametrize(
    ("table", "config", "message"),
    [
        (TABLE, "costs.yaml", r'^space: "costs\.yaml" is not a dict'),
        (TABLE, make_config(search={"trails": 4}), r'^space, search\.trails: unknown key\. Did you mean "trials"'),
        (TABLE, make_config(data=["label"]), r"^space, data: .* is not a map"),
        (TABLE, make_config(data=None), r"^space, data\.label: required"),
        (TABLE, make_cyclic_config(), "^space: nested deeper than the limit"),
        (TABLE, make_config(space={"seed": range(10**12)}), "^space: holds more than the limit"),
        (TABLE, make_config(data={"label": "lable"}), r'^space, data\.label: no column "lable" in the table\. Did'),
        (TABLE, make_config(space={"surrogate": "absent:loss"}), r'^space, space\.surrogate: cannot import "absent"'),
        ("answers.parquet", make_config(), "Give a pyarrow table.* not a str"),
        ([], make_config(), "^the table: holds no rows"),
        (pd.DataFrame(TABLE).head(0), make_config(), "^the table: holds no rows"),
        (TABLE | {"x": [1.0]}, make_config(), "one value per row"),
        (TABLE | {"split": ["train", "tset"] * 300}, make_config(), '^the table, row 2, column "split": "tset"'),
        (*make_long_inputs(long={"row": "id"}), r"^space, data\.long\.model: required"),
    ],
)
def test_bad_input_names_its_location(table, config, message):
    with pytest.raises(BadInput, match=message):
        sweeper.fit(table, config)


def test_column_that_the_configuration_omits_still_reveals_false_repeats():
    table, config = make_long_inputs()
    with pytest.raises(BadInput, match='the column "temperature" separates them'):
        sweeper.fit(pd.concat([table.assign(temperature=0), table.assign(temperature=1)]), config)


def test_row_limit_is_enforced(monkeypatch):
    monkeypatch.setattr(limits, "ROWS", 599)
    with pytest.raises(BadInput, match=r"^the table: .*599"):
        sweeper.fit(TABLE, make_config())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_missing_gpu_is_rejected():
    with pytest.raises(BadInput, match=r"resources\.gpus: torch cannot use a GPU"):
        sweeper.fit(TABLE, make_config(resources={"gpus": 1}))


@pytest.mark.parametrize("method", ["tpe", "random"])
def test_timeout_keeps_the_first_round(method):
    config = make_config(search={"trials": 64, "parallel": 4, "timeout": 1e-6, "method": method})
    assert sweeper.fit(TABLE, config).trials["trial"].to_pylist() == [0, 1, 2, 3]


SURROGATES = """
def fail_in_training(log_p):
    if len(log_p) != 4:
        raise KeyError("only in training")
    return -log_p

def diverge(log_p):
    return log_p * float("nan")
"""


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fail_in_training", "^Training failed: KeyError: 'only in training'"),
        ("diverge", r"^All 4 trials diverged\. Lower space\.lr or check the surrogate\.$"),
    ],
)
def test_failure_of_a_surrogate_in_the_working_directory_is_reported(tmp_path, monkeypatch, name, message):
    (tmp_path / "fit_surrogates.py").write_text(SURROGATES)
    monkeypatch.chdir(tmp_path)
    config = make_config(space={"epochs": 2, "surrogate": f"fit_surrogates:{name}"}, resources={"cpus": 2})
    thread_count = torch.get_num_threads()
    with pytest.raises(SweepError, match=message):
        sweeper.fit(TABLE, config)
    assert torch.get_num_threads() == thread_count


def test_callers_torch_modes_do_not_change_the_result(result):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
            assert sweeper.fit(TABLE, make_config()).summary == result.summary
            assert torch.is_inference_mode_enabled() and torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


ISOLATION_SCRIPT = """
import gc, json, logging, os, random, signal, sys, warnings
import numpy as np, optuna, pandas, pyarrow as pa, torch
import sweeper

def get_settings():
    return {
        "threads": (torch.get_num_threads(), pa.cpu_count()),
        "torch": (torch.backends.cudnn.deterministic, torch.is_grad_enabled(), sys.float_info.min / 2),
        "random": (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()),
        "environment": dict(os.environ),
        "logging": (logging.root.level, list(logging.root.handlers), optuna.logging.get_verbosity()),
        "warnings": list(warnings.filters),
        "process": (gc.get_threshold(), signal.getsignal(signal.SIGINT), os.nice(0), list(sys.path), np.geterr()),
    }

def record_side_effect(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.mkdir", "subprocess.Popen", "os.fork", "socket.connect"):
        side_effects.append((event, arguments))

torch.set_num_threads(2)
logging.basicConfig(level=logging.INFO)
table, config = json.load(sys.stdin)
expected = get_settings()
side_effects = []
sys.addaudithook(record_side_effect)
import scipy.sparse, scipy.special, sweeper.api  # Importing a library can add a filter for its own warnings.
expected["warnings"] = list(warnings.filters)
sweeper.fit(table, config).get_router().replay(table)
actual = get_settings()
changed = [name for name in expected if actual[name] != expected[name]]
assert not changed, [(name, [item for item in actual[name] if item not in expected[name]]) for name in changed]
assert not side_effects, side_effects
assert not {"ray", "mlflow"} & set(sys.modules)
"""


def test_process_is_left_as_it_was(tmp_path):
    table = pa.table(TABLE | {"text": [f"ticket about topic {index % 9} number {index}" for index in range(600)]})
    config = make_config(
        data={"label": "label", "features": ["x", "text"], "folds": 2},
        space={"epochs": 4, "answer": ["expert", "combined"]},
        search={"trials": 12, "parallel": 4},
    )
    process = subprocess.run(
        [sys.executable, "-B", "-c", ISOLATION_SCRIPT],
        input=json.dumps([table.to_pydict(), config]),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stdout + process.stderr) == (0, ""), process.stderr
    assert list(tmp_path.iterdir()) == []
