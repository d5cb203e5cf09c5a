"""Plain and combined answers compete where `space.answer` lists both."""

import numpy as np
import pandas as pd
import pytest

from sweeper import BadInput, load_router
from sweeper.search.trial import group_by_answer
from sweeper.serving.deployment import Deployment
from tests.helpers import command, search, space, write
from tests.test_combining import NEW, SPEC, independent


def make_table(row_count, seed):
    """Return rows on which combining cannot gain: given `x`, the better model outvotes the other."""
    generator = np.random.default_rng(seed)
    label = generator.integers(2, size=row_count)
    x = generator.normal(size=row_count)
    columns = {"x": x, "label": np.array(["no way", "sure"])[label]}
    for name, accuracy in (("small", np.where(x < 0, 0.85, 0.6)), ("large", 0.87)):
        is_correct = generator.random(row_count) < accuracy
        columns[name] = np.array(["no way", "sure"])[np.where(is_correct, label, 1 - label)]
    return pd.DataFrame(columns)


def run_sweep(directory, seed):
    config = space(
        data={"table": "answers.parquet", "label": "label", "features": ["x"]},
        predictor={"name": "small", "prediction": "small"},
        experts=[{"name": "large", "prediction": "large", "price": 1}],
        space={"answer": ["expert", "combined"], "epochs": 4},
        search={"trials": 8},
    )
    return search(write(directory, make_table(800, seed), config))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return [run_sweep(tmp_path_factory.mktemp("both"), seed) for seed in range(3)]


@pytest.fixture(scope="module")
def gaining_run(tmp_path_factory):
    file = write(tmp_path_factory.mktemp("gaining"), independent(3000, 0), SPEC)
    return search(file, "space.answer=[expert, combined]")


def test_combiner_without_a_true_gain_does_not_take_the_frontier(runs):
    for run in runs:
        assert not run.router.needs_answers(run.router.pick)
        points = [point for family_points in run.router.points.values() for point in family_points]
        assert np.mean([run.router.needs_answers(point) for point in points]) < 0.2


def test_combiner_with_a_true_gain_is_selected(gaining_run):
    router = load_router(gaining_run.folder.path, budget=1)
    assert router.combines
    assert np.mean(router.replay(NEW)["label"].to_numpy() == NEW.label) > np.mean(NEW.right == NEW.label) + 0.05
    with pytest.raises(BadInput, match="combines answers"):
        router.route(NEW)


def test_pruning_completes_trials_of_each_answer(gaining_run):
    groups = group_by_answer(trial for trial in gaining_run.folder.in_order() if trial.state == "complete")
    assert set(groups) == {"expert", "combined"}


@pytest.mark.parametrize("unavailable", [[], ["left"], ["right"], ["small"]])
@pytest.mark.parametrize("baseline", ["alone", "mix", "correctness", "two_stage"])
def test_router_that_needs_no_answers_needs_none_during_an_outage(gaining_run, baseline, unavailable):
    for budget in (0, 0.5, 1, 2):
        router = load_router(gaining_run.folder.path, budget=budget, baseline=baseline)
        assert baseline != "alone" or not router.needs_answers
        if not router.needs_answers:
            assert not set(router.route(NEW[["small"]], unavailable)) & set(unavailable)


def test_plain_router_routes_without_answers_and_labels_with_them(runs, tmp_path):
    table = make_table(200, 9)
    router = load_router(runs[0].folder.path, budget=0.6)
    assert not router.combines and "large" not in router.columns
    routes = router.route(table[router.columns])
    assert set(routes) == {"small", "large"}
    assert router.replay(table[router.columns]).column_names == ["route", "asked"]
    expected_labels = [table.at[index, name] for index, name in enumerate(routes)]
    assert router.replay(table)["label"].to_pylist() == expected_labels
    assert router.replay(table, capacity={"large": 200})["label"].to_pylist() == expected_labels
    assert router.route(table[router.columns], capacity={"large": 10}).count("large") == 10
    for row, route, label in zip(table.head(20).to_dict("records"), routes, expected_labels, strict=False):
        live_row = {name: row[name] for name in ("x", "small")}
        step = router.step(live_row)
        step = router.step(live_row, {step.ask: row[step.ask]}) if step.ask else step
        assert (step.answer, step.label) == (route, label)

    command("export", runs[0].folder.path, "--out", tmp_path / "router", "--budget", 0.6)
    table[router.columns].to_csv(tmp_path / "new.csv", index=False)
    command("route", tmp_path / "router", tmp_path / "new.csv", "--out", tmp_path / "routed.csv")
    assert pd.read_csv(tmp_path / "routed.csv").route.tolist() == routes


def test_plain_router_can_be_served(runs):
    deployment = Deployment(runs[0].router.with_goal(baseline="alone", budget=0.6), None)
    router = deployment.default_router
    for x in (-1.5, -0.5, 0.5, 1.5):
        columns = deployment.reader.read_columns(router, "Hello", {"x": x})
        assert [router.models[router.evaluate_row(columns, frozenset())[0]]] == router.route({"x": [x]})
