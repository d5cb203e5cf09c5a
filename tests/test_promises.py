"""What a router does on new rows: goals, prices that differ by row, and outages."""

import numpy as np
import pandas as pd
import pytest

from sweeper import load_router
from sweeper.report.verdict import headline
from tests import promises
from tests.helpers import command, search, space, write


def test_goals_hold_on_new_rows_and_the_figures_are_not_flattered(tmp_path):
    means = pd.DataFrame([promises.promised(tmp_path / str(seed), seed, trials=4) for seed in range(8)]).mean()
    assert min(means["budget kept"], means["accuracy kept"], means["default within a point"]) >= 0.75
    assert means["budget spent"] > 0.85
    assert means["accuracy flattered"] < 0.01 and means["cost flattered"] < 0.04


@pytest.fixture(scope="module")
def priced(tmp_path_factory):
    file = write(tmp_path_factory.mktemp("priced"), promises.log(3000, 0)[0], promises.SPEC)
    return search(file, "search.trials=4", "goal.budget=3").folder.path


def test_a_rows_price_is_estimated_from_its_features_and_never_read(priced):
    router = load_router(priced, baseline="correctness")
    assert router.columns == ["x", "length"]
    assert router.route({"x": [1.0, 1.0], "length": [-1.5, 2.5]}) == ["large", "small"]


def test_a_budget_that_only_the_cheapest_model_can_meet_gives_it_and_says_so(priced, tmp_path):
    cheapest = load_router(priced, error_price=1e-6).cost
    router = load_router(priced, budget=cheapest)
    assert set(router.route(promises.log(50, 1)[0])) == {"small"} and not router.keeps_goal
    assert load_router(priced, budget=cheapest, confidence=0.5).keeps_goal
    assert "comes closest" in command("export", priced, "--out", tmp_path / "router", "--budget", cheapest)


def test_the_last_screen_says_when_the_test_rows_miss_the_goal(tmp_path):
    columns = promises.log(1000, 0)[0] | {"split": np.resize(["train", "train", "test"], 1000)}
    settings = ("data.split=split", "search.trials=2", "goal.budget=3")
    columns["large_price"] *= np.where(columns["split"] == "test", 3, 1)
    findings = search(write(tmp_path, columns, promises.SPEC), *settings).findings
    assert "over the budget of 3" in headline(findings).text and findings.is_goal_refuted


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    """`busy` is the best buy. Without it `decent` is, and `dear` is better only on hard rows."""
    random = np.random.default_rng(0)
    x = random.normal(size=4000)
    chances = {"weak": 0.4, "busy": np.where(x > 1, 0.3, 0.9), "decent": np.where(x > 1, 0.2, 0.8), "dear": 0.9}
    columns = {"x": x} | {name: random.random(4000) < chance for name, chance in chances.items()}
    spec = space(
        data={"table": "answers.parquet", "features": ["x"]},
        predictor={"name": "weak", "correct": "weak", "price": 0.1},
        experts=[{"name": n, "correct": n, "price": p} for n, p in {"busy": 0.3, "decent": 0.6, "dear": 10}.items()],
    )
    return search(write(tmp_path_factory.mktemp("market"), columns, spec), "search.trials=16").folder.path


@pytest.mark.parametrize("family", ["mix", "correctness", "two_stage"])
def test_an_unavailable_models_rows_go_where_they_lose_least_within_the_budget(market, family):
    x = np.random.default_rng(1).normal(size=4000)
    routes = np.array(load_router(market, budget=1, baseline=family).route({"x": x}, unavailable=["busy"]))
    shares = {name: np.mean(routes == name) for name in ("weak", "busy", "decent", "dear")}
    assert shares["busy"] == 0 and np.mean(routes[x < 1] == "decent") > 0.8
    assert 0.1 * shares["weak"] + 0.6 * shares["decent"] + 10 * shares["dear"] < 1.1


def test_under_an_accuracy_goal_an_outage_spends_more(market):
    router, rows = load_router(market, accuracy=0.8), {"x": np.random.default_rng(1).normal(size=2000)}
    assert router.route(rows, unavailable=["busy"]).count("dear") > router.route(rows).count("dear")


def test_an_outage_that_breaks_the_goal_is_announced(market, tmp_path):
    pd.DataFrame({"x": [0.1, 2.0]}).to_csv(tmp_path / "new.csv", index=False)
    words = ("route", market, tmp_path / "new.csv", "--out", tmp_path / "out.csv", "--accuracy", 0.85)
    assert "comes closest" not in command(*words)
    assert "comes closest" in command(*words, "--unavailable", "busy", "--unavailable", "dear")


TWO = space(
    data={"table": "answers.parquet", "features": ["x"]},
    predictor={"name": "cheap", "correct": "cheap", "price": 1},
    experts=[{"name": "dear", "correct": "dear", "price": 10}],
    space={"epochs": 2},
    search={"trials": 1},
)


def test_with_text_and_folds_the_router_that_ships_costs_what_was_measured(tmp_path):
    difficulty = np.random.default_rng(99).normal(size=2000)

    def questions(rows, seed):
        random = np.random.default_rng(seed)
        words = (2000 * random.random((rows, 12)) ** 2).astype(int)
        cheap = difficulty[words].sum(1) / 3.5 + random.logistic(scale=0.5, size=rows) > 0
        return {
            "x": [" ".join(f"w{n}" for n in row) for row in words],
            "cheap": cheap,
            "dear": random.random(rows) < 0.9,
        }

    new, errors = {"x": questions(6000, 100)["x"]}, []
    for seed in range(6):
        router = load_router(search(write(tmp_path / str(seed), questions(1500, seed), TWO)).folder.path, budget=2)
        errors.append(1 + 9 * router.route(new).count("dear") / 6000 - router.cost)
    assert abs(np.mean(errors)) < 0.15


@pytest.mark.parametrize("kind", ["padded list", "narrow range"])
def test_a_mix_tells_apart_rows_that_differ_only_a_little(tmp_path, kind):
    random = np.random.default_rng(0)
    x = 40.7 + 0.05 * random.random(1000)
    columns = {"cheap": random.random(1000) < 0.6, "dear": random.random(1000) < 0.9}
    columns["x"] = x if kind == "narrow range" else list(np.pad(x[:, None], ((0, 0), (70, 0))))
    run = search(write(tmp_path, columns, TWO)).folder.path
    for budget in (2, 4, 6, 8):
        assert load_router(run, budget=budget, baseline="mix", confidence=0.5).cost > budget - 0.15


def test_a_mix_over_a_few_kinds_of_row_reports_what_those_kinds_give(tmp_path):
    random, kind = np.random.default_rng(0), np.arange(4000) % 4
    columns = {
        "x": np.array(list("abcd"))[kind],
        "cheap": random.random(4000) < 0.2 + 0.2 * kind,
        "dear": random.random(4000) < 0.95,
    }
    run = search(write(tmp_path, columns, TWO)).folder.path
    for budget in (4, 6, 8):
        router = load_router(run, budget=budget, baseline="mix")
        dear = np.array(router.route({"x": list("abcd")})) == "dear"
        assert router.accuracy == pytest.approx(np.where(dear, 0.95, 0.2 + 0.2 * np.arange(4)).mean(), abs=0.02)
