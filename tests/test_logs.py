"""Real logs: long tables, panels with gaps, unequal errors and any loss."""

import re

import numpy as np
import pandas as pd
import pytest

import sweeper
from sweeper import BadInput, load_router
from sweeper.config.space import load_space
from sweeper.onboarding.init import write_space
from tests import logs
from tests.helpers import answers, choices, planned, search, space, write

MODELS = ("small", "left", "right")
WIDE = pd.DataFrame(answers(600)).rename_axis("id").reset_index()
LONG = space(
    data={
        "table": "answers.parquet",
        "long": {"row": "id", "model": "model"},
        "label": "label",
        "split": "split",
        "features": ["x"],
    },
    predictor={"name": "small", "prediction": "prediction", "confidence": "confidence"},
    experts=[
        {"name": "left", "prediction": "prediction", "price": 1},
        {"name": "right", "prediction": "prediction", "price": 3},
    ],
)
SHORT = ("search.trials=4", "space.epochs=3")


def lines_of(model):
    own = {name: name.removeprefix(f"{model}_") for name in WIDE if name.startswith(f"{model}_")}
    return WIDE[["id", "split", "label", "x", *own]].rename(columns=own)


def long_table():
    return pd.concat([lines_of(model).assign(model=model) for model in MODELS], ignore_index=True)


def test_a_long_table_gives_the_wide_tables_result(tmp_path):
    wide = search(write(tmp_path / "wide", WIDE), *SHORT)
    long = search(write(tmp_path / "long", long_table().sort_values("id", kind="stable"), LONG), *SHORT)
    assert choices(long.summary) == choices(wide.summary) and long.summary["table"] == wide.summary["table"]
    assert load_router(long.folder.path).route(WIDE) == load_router(wide.folder.path).route(WIDE)
    assert long.rows["id"].to_pylist() == list(WIDE.id)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_folder_may_have_a_file_for_each_model(tmp_path, suffix):
    file = write(tmp_path, WIDE, LONG)
    (tmp_path / "logs").mkdir()
    for model in MODELS:
        lines = (
            lines_of(model) if model == "small" else lines_of(model).sample(frac=1, random_state=0).drop(columns="x")
        )
        path = tmp_path / f"logs/{'ABC'[MODELS.index(model)]}/{model.upper()}.{suffix}"
        path.parent.mkdir()
        if suffix == "jsonl":
            lines.to_json(path, orient="records", lines=True)
        else:
            getattr(lines, f"to_{suffix}")(path)
    ours, theirs = (
        planned(file, "data.table=logs", "data.long={row: id}")[1],
        planned(write(tmp_path / "wide", WIDE))[1],
    )
    assert np.array_equal(ours.data.outcomes.loss, theirs.data.outcomes.loss)
    assert ours.data.inputs == pytest.approx(theirs.data.inputs, abs=1e-5)


def test_repeats_are_averaged_and_prices_are_per_token(tmp_path):
    table = long_table().assign(tokens_in=100, tokens_out=10)
    again = table[table.model == "left"].head(300).assign(prediction=lambda t: t.label, tokens_out=30)
    file = write(tmp_path, pd.concat([table, again]), LONG)
    outcomes = planned(file, "experts[0].price={tokens_in: 0.01, tokens_out: 0.1}")[1].data.outcomes
    wrong = (WIDE.left_prediction != WIDE.label).to_numpy()
    assert outcomes.loss[:, 1] == pytest.approx(wrong * np.where(WIDE.id < 300, 0.5, 1))
    assert outcomes.price[:, 1] == pytest.approx(np.where(WIDE.id < 300, 3, 2))


def test_a_model_with_no_lines_may_use_the_rows_own_columns(tmp_path):
    table = long_table().merge(WIDE[["id", "small_prediction"]]).query("model != 'small'")
    dataset = planned(write(tmp_path, table, LONG), "predictor={name: small, prediction: small_prediction}")[1]
    assert dataset.overview.models["small"].accuracy == pytest.approx(np.mean(WIDE.small_prediction == WIDE.label))


@pytest.mark.parametrize(
    ("change", "overrides", "message"),
    [
        (
            lambda t: t.assign(x=t.x.mask(t.index == 607, 9)),
            [],
            'column "x": differs between the lines whose "id" is "7"',
        ),
        (lambda t: t.drop(index=607), [], '"left" has no line where "id" is "7".*unasked'),
        (lambda t: t, ["experts[0].name=lefft"], 'No line is about "lefft".*Did you mean "left"'),
        (lambda t: t.assign(prediction=t.prediction.mask(t.index == 607)), [], 'row 608, column "prediction of left"'),
        (lambda t: t.assign(id=t.id.mask(t.index == 3)), [], "row 4.*does not say which row"),
        (lambda t: t, ["data.long={row: id}"], "data.long.model: required"),
        (lambda t: t.assign(p=0), ["data.missing=unasked", "data.propensity=p"], "is not a chance"),
    ],
)
def test_a_long_table_that_cannot_be_read_says_why(tmp_path, change, overrides, message):
    with pytest.raises(BadInput, match=message):
        planned(write(tmp_path, change(long_table()), LONG), *overrides)


@pytest.mark.parametrize("layout", ["one file", "a file for each model"])
def test_init_finds_a_long_table(tmp_path, layout):
    table = long_table().assign(correct=lambda t: t.prediction == t.label, cost=lambda t: t.model.map(MODELS.index))
    table = table[["id", "x", "model", "correct", "cost"]]
    (tmp_path / "logs").mkdir()
    for name, lines in [("all", table)] if layout == "one file" else table.groupby("model"):
        lines.drop(columns=[] if name == "all" else "model").to_csv(tmp_path / f"logs/{name}.csv", index=False)
    write_space(str(tmp_path / ("logs/all.csv" if layout == "one file" else "logs")), tmp_path / "costs.yaml")
    read = sweeper.run(tmp_path / "costs.yaml", tmp_path / "run", dry_run=True, quiet=True)["table"]
    assert read["rows"] == 600 and read["features"] == {"x": "number"}
    assert [(name, model["price"]) for name, model in read["models"].items()] == [
        ("small", 0),
        ("left", 1),
        ("right", 2),
    ]


def test_estimates_from_a_biased_log_cover_the_truth(tmp_path):
    found = pd.DataFrame([logs.covered(tmp_path / str(seed), seed, trials=2) for seed in range(6)])
    assert found.covered.sum() >= 5 and abs(found.error.mean()) < 0.03 and found.regret.mean() < 0.05


def test_a_production_log_with_one_model_per_row_and_its_propensity(tmp_path):
    columns, chances = logs.biased_log(4000, 0, one_each=True)
    wide = pd.DataFrame(columns).assign(id=range(4000))
    lines = pd.concat(
        [wide[["id", "x"]].assign(model=n, ok=wide[n], p=chances[:, j]).dropna() for j, n in enumerate(logs.NAMES)]
    )
    models = [
        {"name": name, "correct": "ok", "price": int(price)}
        for name, price in zip(logs.NAMES, logs.PRICES, strict=True)
    ]
    data = {
        "table": "answers.parquet",
        "long": {"row": "id", "model": "model"},
        "missing": "unasked",
        "propensity": "p",
        "features": ["x"],
    }
    run = search(write(tmp_path, lines, space(data=data, predictor=models[0], experts=models[1:])), *SHORT)
    estimated = [point["validation"]["deferral_accuracy"] for point in run.summary["models"]]
    assert len(lines) == 4000 and estimated == pytest.approx(logs.NEW_CHANCE.mean(0), abs=0.05)
    assert "oracle" not in run.summary["baselines"] and "full panel" in " ".join(run.findings.notes)


def test_an_empty_cell_is_unasked_and_a_listed_word_is_a_wrong_answer(tmp_path):
    table = WIDE.assign(left_prediction=np.resize(["", "Timeout", *["right"] * 3], 600))
    table["left_prediction"] = table.left_prediction.mask(table.left_prediction == "right", table.label.astype(str))
    file = write(tmp_path, table.drop(columns="split"))
    left = planned(file, "data.split=", "data.missing=unasked", "data.no_answer=timeout")[1].overview.models["left"]
    assert (left.accuracy, left.answered) == pytest.approx((0.75, 0.6))


def test_a_router_does_not_rely_on_an_expert_where_it_was_never_asked(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=3000)
    columns = {"x": x, "cheap": random.random(3000) < 0.6, "dear": np.where(x > 0, random.random(3000) < 0.95, np.nan)}
    data = {"table": "answers.parquet", "features": ["x"], "missing": "unasked"}
    spec = space(
        data=data,
        predictor={"name": "cheap", "correct": "cheap"},
        experts=[{"name": "dear", "correct": "dear", "price": 1}],
    )
    run = search(write(tmp_path, columns, spec), *SHORT, "goal.budget=1")
    assert load_router(run.folder.path).route({"x": [-2, -0.5, 0.5, 2]}) == ["cheap", "cheap", "dear", "dear"]
    assert re.search(r"cannot tell what dear would do on (48|49|50|51|52)%", " ".join(run.summary["warnings"]))
    without_goal = search(write(tmp_path / "default", columns, spec), *SHORT)
    assert load_router(without_goal.folder.path).accuracy > 0.72 and not without_goal.findings.goal_missed


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.missing=unasked", "space.max_calls=2"], "max_calls: a chain cannot be learned from a log with gaps"),
        (["data.missing=unasked", "space.answer=combined"], "combined answers cannot"),
        (["data.missing=unasked", "space.router=resnet4"], "a router on pixels cannot"),
        (["experts[0].max_share=0.5", "space.max_calls=2"], "cannot keep an expert's max_share"),
        (["predictor.max_share=0.5"], "is for experts"),
        (["data.no_answer=x"], "only with data.missing: unasked"),
        (["experts[0].loss=x2"], "some models have a loss"),
        (["data.error_costs={1: -1}"], "error_costs.1"),
        (["data.error_costs={1: 5}", "goal.accuracy=0.9"], "Give error_cost instead"),
        (["goal.error_cost=0.1"], "needs data.error_costs or loss"),
    ],
)
def test_what_cannot_be_sound_is_refused_by_name(tmp_path, overrides, message):
    with pytest.raises(BadInput, match=message):
        load_space(write(tmp_path), overrides)


def test_each_error_costs_what_the_file_says(tmp_path):
    file = write(tmp_path, WIDE)
    loss = planned(file, "data.error_costs={0: 5, 1: {2: 0.5}}")[1].data.outcomes.loss[:, 1]
    label, said = WIDE.label, WIDE.left_prediction
    assert loss == pytest.approx((label != said) * np.select([label == 0, (label == 1) & (said == 2)], [5, 0.5], 1))
    with pytest.raises(BadInput, match='"9" is neither a label nor an answer'):
        planned(file, "data.error_costs={9: 5}")


@pytest.mark.parametrize("answer", ["expert", "combined"])
def test_with_rare_positives_the_error_cost_comes_close_to_the_best(tmp_path, answer):
    run, ratio = logs.rare_positives(tmp_path, 0, answer, trials=4)
    pick = run.summary["pick"]
    assert ratio < 1.1 and {"error_cost", "deferral_accuracy"} <= set(pick["test"])
    assert pick["classes"]["1"]["recall"] > 0.7 > run.summary["models"][0]["classes"]["1"]["recall"]
    assert load_router(run.folder.path, error_cost=0.5).error_cost < 0.5


def test_a_regression_comes_close_to_its_optimum(tmp_path):
    run, ratio = logs.regression(tmp_path, 0, trials=4)
    router = load_router(run.folder.path)
    assert ratio < 1.05 and "deferral_accuracy" not in run.summary["pick"]["test"] and router.accuracy is None
    scores = router.scores({"x": [0.0, 2.0]}).to_pydict()
    assert scores["dear"] == pytest.approx([100, 100], rel=0.25) and scores["cheap"][0] < 100 < scores["cheap"][1]


def test_a_float_prediction_is_not_scored_by_exact_match(tmp_path):
    table = WIDE.assign(label=WIDE.x.round(2), **{f"{model}_prediction": WIDE.x.round(1) for model in MODELS})
    with pytest.raises(BadInput, match=r"numbers with decimals.*loss column"):
        planned(write(tmp_path, table))


def test_recall_precision_subgroups_and_every_rows_decision(tmp_path):
    table = WIDE.assign(
        site=np.where(WIDE.x < 0, "West", "east"), note=[f"on w{n % 9} and w{n % 7} {n}" for n in WIDE.id]
    )
    run = search(write(tmp_path, table), *SHORT, "data.by=site", "data.features=[x, note]", "goal.budget=1")
    router, rows = load_router(run.folder.path), run.rows.to_pandas()
    assert "site" not in router.columns and rows.route.tolist() == router.route(table)
    assert (rows.split == table.split).all() and (
        rows.cost == rows.route.map({"small": 0, "left": 1, "right": 3})
    ).all()
    test = table.assign(
        route=rows.route, said=[table.at[n, f"{name}_prediction"] for n, name in rows.route.items()]
    ).query("split == 'test'")
    west, two = test[test.site == "West"], run.summary["pick"]["classes"]["2"]
    found = run.summary["by"]["site"]["West"]
    assert (found["rows"], found["accuracy"]["value"]) == pytest.approx((len(west), np.mean(west.said == west.label)))
    assert (
        found["deferral_ratio"]["value"] == pytest.approx(np.mean(west.route != "small"))
        and found["accuracy"]["margin"] > 0.05
    )
    assert (two["recall"], two["precision"]) == pytest.approx(
        (np.mean(test.said[test.label == 2] == 2), np.mean(test.label[test.said == 2] == 2))
    )


@pytest.mark.parametrize("answered", [20, 150])
def test_a_barely_seen_expert_is_not_the_pick_and_widens_no_other_margin(tmp_path, answered):
    random = np.random.default_rng(1)
    right = {name: random.random(3000) < chance for name, chance in {"cheap": 0.6, "new": 0.7, "known": 0.85}.items()}
    columns = right | {"x": random.normal(size=3000), "new": np.where(np.arange(3000) < answered, right["new"], np.nan)}
    spec = space(
        data={"table": "answers.parquet", "features": ["x"], "missing": "unasked"},
        predictor={"name": "cheap", "correct": "cheap"},
        experts=[{"name": name, "correct": name, "price": 1} for name in ("new", "known")],
    )
    findings = search(write(tmp_path, columns, spec), *SHORT).findings
    assert findings.verdict.best_model == "known" and findings.verdict.best_accuracy.margin < 0.035
    if answered == 20:
        assert findings.pick.shares[1].share == 0 and "too few answers of new" in " ".join(findings.caveats)


def test_a_models_lines_count_in_any_letter_case_and_ids_stay_numbers(tmp_path):
    table = long_table().assign(model=lambda t: np.where(t.id % 2, t.model, t.model.str.title()))
    dataset, wide = planned(write(tmp_path / "long", table, LONG))[1], planned(write(tmp_path / "wide", WIDE))[1]
    assert (dataset.data.outcomes.loss == wide.data.outcomes.loss).all()
    assert dataset.breakdown.ids.to_pylist() == list(range(600))


def test_files_may_write_an_id_as_7_or_as_7_point_0_but_share_one_format(tmp_path):
    file, logs = write(tmp_path, WIDE, LONG), tmp_path / "logs"
    logs.mkdir()
    for model in MODELS:
        lines_of(model).astype({"id": float if model == "left" else int}).to_csv(logs / f"{model}.csv", index=False)
    overrides = ("data.table=logs", "data.long={row: id}")
    assert len(planned(file, *overrides)[1].units) == 600
    lines_of("left").to_json(logs / "other.jsonl", orient="records", lines=True)
    with pytest.raises(BadInput, match="several formats"):
        planned(file, *overrides)


def losses_table():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(300), "x": random.normal(size=300)})
    models = {"small": 3, "large": 1}.items()
    return pd.concat(rows.assign(model=name, loss=size * random.random(300), cost=1 / size) for name, size in models)


def test_an_empty_loss_among_repeats_counts_as_the_worst(tmp_path):
    table = losses_table()
    spec = space(
        data={
            "table": "answers.parquet",
            "long": {"row": "id", "model": "model"},
            "features": ["x"],
            "missing": "wrong",
        },
        predictor={"name": "small", "loss": "loss"},
        experts=[{"name": "large", "loss": "loss", "price": 1}],
    )
    data = planned(write(tmp_path, pd.concat([table, table.tail(1).assign(loss=np.nan)], ignore_index=True), spec))[
        1
    ].data
    assert data.outcomes.loss[-1, 1] == pytest.approx((table.loss.iloc[-1] + data.yardstick.worst) / 2)


@pytest.mark.parametrize("layout", ["long losses", "wide losses", "crowd"])
def test_init_finds_losses_and_a_crowds_labels(tmp_path, layout):
    table = losses_table()
    if layout == "wide losses":
        table = table.pivot(index=["id", "x"], columns="model", values=["loss", "cost"])
        table = table.set_axis([f"{model}_{key}" for key, model in table], axis=1).reset_index()
    elif layout == "crowd":
        names = {"id": "item_id", "label": "gold", "prediction": "label", "model": "annotator"}
        table = long_table()[["x", *names]].rename(columns=names).assign(cost=1)
    table.to_csv(tmp_path / "log.csv", index=False)
    write_space(str(tmp_path / "log.csv"), tmp_path / "costs.yaml")
    spec = load_space(tmp_path / "costs.yaml")
    assert spec.has_error_cost == (layout != "crowd") and spec.data.features == ["x"]
    assert set(spec.names) == (set(MODELS) if layout == "crowd" else {"small", "large"})


def test_a_mix_of_few_kinds_of_row_expects_the_accuracy_that_it_has_whatever_errors_cost(tmp_path):
    random = np.random.default_rng(0)
    kind, label = random.integers(6, size=3000), random.integers(2, size=3000)
    right = {"small": random.random(3000) < 0.5 + 0.08 * kind, "large": random.random(3000) < 0.95}
    table = {"kind": [f"k{one}" for one in kind], "label": label}
    table |= {name: np.where(flags, label, 1 - label) for name, flags in right.items()}
    spec = space(
        data={"table": "answers.parquet", "label": "label", "features": ["kind"], "error_costs": {0: 50, 1: 100}},
        predictor={"name": "small", "prediction": "small"},
        experts=[{"name": "large", "prediction": "large", "price": 5}],
    )
    run = search(write(tmp_path, table, spec), "search.trials=2").folder.path
    for budget in (1, 2, 3, 4):
        router = load_router(run, budget=budget, baseline="mix")
        real = np.where(np.array(router.route(table)) == "small", right["small"], right["large"]).mean()
        assert router.accuracy == pytest.approx(real, abs=0.05)
