"""A run reads its table by the rules that it began with, and a router reads new rows as it was trained to."""

import json

import numpy as np
import pandas as pd
import pytest

from sweeper import BadInput, load_router, plan
from sweeper.report.on_demand import findings_so_far
from sweeper.report.summary import summary_of
from tests.helpers import choices, planned, read, search
from tests.test_long_tables import make_lines, write_long_config

SHORT = ("search.trials=2", "space.epochs=1", "data.folds=1")


@pytest.mark.filterwarnings("ignore::dateutil.parser.UnknownTimezoneWarning")
def test_a_run_of_version_1_reports_and_resumes_on_a_table_that_is_now_rejected(tmp_path, monkeypatch):
    times = [f"2027-01-{1 + index % 28:02} {index % 24:02}:30 IST" for index in range(60)]
    lines = make_lines(when=times, label=["oak", "elm"] * 29 + ["oak.", "elm."], answer=["oak", "elm", "elm"] * 20)
    file = write_long_config(
        tmp_path,
        pd.concat([lines.assign(filter="strict", correct=0), lines.assign(filter="loose")]),
        label="label",
        features=["size", "when"],
        trusted=["when"],
    )
    overrides = (*SHORT, "predictor={name: small, prediction: answer}")
    with monkeypatch.context() as patch:
        patch.setattr(plan, "READER_VERSION", 1)
        run = search(file, *overrides)
    manifest_path = run.folder.path / "run.json"
    manifest = json.loads(manifest_path.read_text())
    del manifest["reader_version"], manifest["space"]["data"]["long"]["repeats"]
    for key in ("where", "types", "grades"):
        del manifest["space"]["data"][key]
    manifest_path.write_text(json.dumps(manifest))

    with pytest.raises(BadInput, match="not true repeats"):
        read(file, *overrides)
    assert choices(summary_of(findings_so_far(run.folder, run.folder.manifest()))) == choices(run.summary)
    assert search(file, *overrides, "search.trials=3").summary["table"] == run.summary["table"]


@pytest.mark.parametrize("features", [["size"], []])
def test_a_crowd_set_whose_predictor_answered_some_rows_is_swept(tmp_path, features):
    random = np.random.default_rng(0)
    lines = make_lines(400, gold=random.choice(["oak", "elm"], 400)).assign(sure=random.random(800))
    lines["answer"] = lines.gold.where(lines.correct == 1, lines.gold.map({"oak": "elm", "elm": "oak"}))
    lines = lines.drop(columns="correct").sample(frac=0.7, random_state=0)
    file = write_long_config(tmp_path, lines, label="gold", missing="unasked", features=features)
    overrides = ["predictor={name: small, prediction: answer, confidence: sure}", *SHORT]
    overrides.append("experts=[{name: large, prediction: answer, price: 5}]")
    run = search(file, *overrides)
    for name, model_lines in lines.groupby("model"):
        expected = (model_lines.answer == model_lines.gold).mean()
        assert run.summary["table"]["models"][name]["accuracy"] == pytest.approx(expected)
    assert "does not read its outputs" in read(file, *overrides).warnings[0]
    assert set(load_router(run.folder.path).route({"size": [1.0, 2.0]})) <= {"small", "large"}
    assert choices(summary_of(findings_so_far(run.folder, run.folder.manifest()))) == choices(run.summary)
    with pytest.raises(BadInput, match="score needs a confidence on every row"):
        planned(file, *overrides, "space.setting=score")


def test_a_router_reads_declared_types_and_list_items_in_new_rows(tmp_path):
    codes = np.tile([10, 20, 30], 100)
    lines = make_lines(300, tags=[[{"code": int(code)}] for code in codes])
    lines["correct"] = (np.tile(codes, 2) == 20) == (lines.model == "large")
    file = write_long_config(tmp_path, lines, "jsonl", features=["tags.0.code"], types={"tags.0.code": "category"})
    run = search(file, *SHORT, "goal.budget=5", "data.trusted=[tags.0.code]")
    router = load_router(run.folder.path)
    assert run.summary["table"]["features"] == {"tags.0.code": "category"}
    assert router.route([{"tags": [{"code": 20}]}, {"tags": [{"code": "30"}]}]) == ["large", "small"]
    assert router.route({"tags": ['[{"code": 10}]', '[{"code": 20}]']}) == ["small", "large"]
    assert router.step({"tags": [{"code": 20}]}).ask == "large"
