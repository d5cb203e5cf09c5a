import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper import BadInput, load_router
from sweeper.routing.folder import export_router, load_stored_router
from tests.helpers import ROOT, answers, command, picture, search, space, summary, write

PRICES = {"small": 0, "left": 1, "right": 3}
TABLE = pd.DataFrame(answers())
SEEN = ["x", "small_prediction", "small_confidence"]


def played(router, split):
    rows = TABLE[TABLE.split == split]
    routes = router.route(rows[SEEN])
    right = [
        row[f"{name}_prediction"] == row["label"] for name, row in zip(routes, rows.to_dict("records"), strict=True)
    ]
    return np.mean([PRICES[name] for name in routes]), np.mean(right)


def test_each_points_budget_gives_exactly_that_point(searched):
    found = summary(searched / "run")
    for point in [*found["frontier"], found["pick"]]:
        router = load_router(searched / "run", budget=point["budget"])
        assert played(router, "test") == pytest.approx((point["test"]["cost"], point["test"]["deferral_accuracy"]))
        assert (router.cost, router.accuracy) == (point["validation"]["cost"], point["validation"]["deferral_accuracy"])
        assert (router.family, router.trial) == (point["family"], point["trial"])
    assert load_router(searched / "run").route(TABLE) == router.route(TABLE)


@given(st.floats(0, 4), st.sampled_from([None, "mix", "confidence", "correctness", "two_stage"]))
def test_any_budget_is_kept_and_spent_on_validation(searched, budget, baseline):
    router = load_router(searched / "run", budget=budget, baseline=baseline, confidence=0.5)
    dearest = load_router(searched / "run", budget=99, baseline=baseline, confidence=0.5).cost
    assert played(router, "validation")[0] == pytest.approx(router.cost)
    assert min(budget, dearest) - 0.05 <= router.cost <= budget + 1e-9
    assert load_router(searched / "run", budget=budget, baseline=baseline).cost <= router.cost


@pytest.mark.parametrize("family", ["mix", "two_stage", None])
def test_aiq_is_what_the_export_delivers(searched, family):
    routers = [load_router(searched / "run", budget=b, baseline=family, confidence=0.5) for b in np.linspace(0, 3, 41)]
    found = summary(searched / "run")
    reported = found["baselines"][family]["aiq"] if family else found["aiq"]
    assert np.mean([played(router, "test")[1] for router in routers]) == pytest.approx(reported)


def test_a_mix_goes_by_the_rows_own_values_however_they_are_written(searched, tmp_path):
    router = load_router(searched / "run", budget=0.5, baseline="mix", confidence=0.5)
    routes = router.route(TABLE)
    assert routes.count("left") / len(routes) == pytest.approx(0.5, abs=0.05)
    assert router.route(TABLE[router.columns][::-1].assign(note="x"))[::-1] == routes
    assert router.route(TABLE.astype({"x": np.float32})) == router.route(TABLE.astype(str)) == routes
    assert [router.step(row).ask or "small" for row in TABLE.head(30).to_dict("records")] == routes[:30]


def test_the_other_goals(searched):
    run = searched / "run"
    assert 0.85 <= load_router(run, accuracy=0.85, confidence=0.5).accuracy < 0.855
    assert 0.86 < load_router(run, accuracy=0.85).accuracy < load_router(run, accuracy=0.85, confidence=0.99).accuracy
    assert load_router(run, error_price=0.01).cost == 0
    assert load_router(run, error_price=1e9).accuracy == load_router(run, budget=1e9).accuracy
    for goal, message in [
        ({"accuracy": 1}, "out of reach"),
        ({"budget": -1}, "budget"),
        ({"budget": 1, "accuracy": 0.5}, "different goals"),
        ({"baseline": "oracle"}, "is not one"),
        ({"confidence": 90}, "confidence"),
    ]:
        with pytest.raises(BadInput, match=message):
            load_router(run, **goal)


def test_a_row_is_routed_the_same_alone_and_in_any_container(searched):
    router = load_router(searched / "run", budget=1)
    routes = router.route(TABLE)
    assert set(routes) == set(PRICES)
    assert routes == router.route(pa.table(TABLE[SEEN].astype(str)))
    assert routes[:30] == [router.route(TABLE.iloc[[row]])[0] for row in range(30)]
    assert router.route(TABLE.head(0)) == []
    assert router.replay(TABLE[SEEN]).to_pylist() == [
        {"route": name, "asked": [] if name == "small" else [name]} for name in routes
    ]


def test_only_an_unavailable_models_rows_move(searched):
    router = load_router(searched / "run", budget=2)
    before, after = np.array(router.route(TABLE)), np.array(router.route(TABLE, unavailable=["left"]))
    assert "left" not in after and (after == before)[before != "left"].all()
    rich = load_router(searched / "run", budget=4)
    without_predictor = np.array(rich.route(TABLE[["x"]], unavailable=np.array(["small"])))
    assert set(without_predictor) == {"left", "right"} and set(without_predictor[TABLE.x < -1]) == {"left"}
    assert set(router.route(TABLE, unavailable=["small", "left"])) == {"right"}
    assert set(load_router(searched / "run", budget=0).route(TABLE, unavailable="small")) < {"left", "right"}
    for names, message in [(["rigt"], 'Did you mean "right"'), (list(PRICES), "every model")]:
        with pytest.raises(BadInput, match=message):
            router.route(TABLE, unavailable=names)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.drop(columns="x"), 'no column "x"'),
        ({"x": "0.5", "small_prediction": "123", "small_confidence": "0.5"}, "one value per row"),
        (TABLE.iloc[0], "one value per row"),
        (TABLE.assign(x=np.inf), 'row 1, column "x"'),
        (TABLE.assign(small_confidence=np.nan), "small_confidence"),
    ],
)
def test_a_missing_column_or_value_is_named(searched, table, message):
    with pytest.raises(BadInput, match=message):
        load_router(searched / "run").route(table)


def test_an_export_stands_alone_and_agrees_on_every_row(searched, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(searched / "run", tmp_path / "run")
    command("export", "run", "--out", "router", "--budget", 1, "--baseline", "correctness")
    with pytest.raises(BadInput, match="already holds something else"):
        command("export", "run", "--out", "run")
    shutil.rmtree(tmp_path / "run")
    assert sorted(path.suffix for path in (tmp_path / "router").iterdir()) == [".json", ".safetensors"]
    expected = load_router(searched / "run", budget=1, baseline="correctness").route(TABLE)
    assert load_router(tmp_path / "router").route(TABLE) == expected

    TABLE[SEEN].assign(note="=1+1").to_csv(tmp_path / "new.csv", index=False)
    for out, read in [
        ("a.csv", pd.read_csv),
        ("a.parquet", pd.read_parquet),
        ("a.jsonl", lambda path: pd.read_json(path, lines=True)),
    ]:
        command("route", "router", "new.csv", "--out", out)
        written = read(tmp_path / out)
        assert written.route.tolist() == expected
        assert written.x.astype(float).tolist() == pytest.approx(TABLE.x.tolist())
        assert set(written.note) == {"'=1+1" if out == "a.csv" else "=1+1"}
    with pytest.raises(BadInput, match="being read"):
        command("route", "router", "new.csv", "--out", "new.csv")

    weights = next((tmp_path / "router").glob("*.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    with pytest.raises(BadInput, match="damaged"):
        load_router(tmp_path / "router")


@pytest.mark.parametrize("content", ['{"routes": ["/home"]}', "[]", "not JSON", '{"format": 1, "weights": "mine.bin"}'])
def test_an_export_never_replaces_someone_elses_index(searched, tmp_path, content):
    (tmp_path / "router.json").write_text(content)
    with pytest.raises(BadInput, match="is not an exported router's"):
        export_router(load_stored_router(searched / "run"), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == [content]


def test_exporting_again_removes_only_our_own_older_weights(searched, tmp_path):
    export_router(load_stored_router(STORED / "router"), tmp_path)
    theirs = {"weights-epoch10.safetensors", "weights-0123456789abcdef.safetensors", "notes.txt"}
    for name in theirs:
        (tmp_path / name).write_text("theirs")
    export_router(load_stored_router(searched / "run"), tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == theirs | {p.name for p in (searched / "run/router").iterdir()}


def test_a_pixel_router_learns_from_the_image_alone(tmp_path):
    random = np.random.default_rng(0)
    red = random.random(400) < 0.5
    columns = {"image": [picture(0 if r else 1, random) for r in red], "cheap": red, "dear": ~red}
    spec = space(
        data={"table": "answers.parquet", "features": ["image"]},
        predictor={"name": "cheap", "correct": "cheap"},
        experts=[{"name": "dear", "correct": "dear", "price": 1}],
        space={"router": "resnet4", "epochs": 4, "batch_size": 16, "beta": 0.1},
        search={"trials": 2},
    )
    folder = search(write(tmp_path, columns, spec), "goal.accuracy=1").folder
    routes = load_router(folder.path).route({"image": columns["image"]})
    assert np.mean((np.array(routes) == "cheap") == red) > 0.97


STORED = ROOT / "tests/stored/format-1"


def test_a_router_can_be_pickled_shared_between_threads_and_given_another_budget(searched):
    router, table = load_router(searched / "run", budget=1), answers(200)
    assert pickle.loads(pickle.dumps(router)).route(table) == router.route(table)
    cases = [(budget, gone) for budget in (None, 0.3, 2) for gone in ([], ["left"], ["small"])] * 4
    with ThreadPoolExecutor(8) as pool:
        routed = list(pool.map(lambda case: router.with_budget(case[0]).route(table, case[1]), cases))
    assert routed == [load_router(searched / "run", budget=budget or 1).route(table, gone) for budget, gone in cases]
    assert router.prices(table).slice(0, 1).to_pylist() == [{"small": 0, "left": 1, "right": 3}]
