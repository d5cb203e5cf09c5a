"""The verdict claims only what the rows can show. `python -m benchmarks.honesty` measures its error rates."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from sweeper import load_router
from sweeper.dataset.outliers import winsorize_losses
from sweeper.dataset.propensity import calibrate_propensities
from sweeper.report.page import render
from sweeper.results.evaluator import Evaluator
from sweeper.results.random_assignment import RandomAssignments
from tests import verdict_simulations as simulations
from tests.helpers import command, planned, write
from tests.verdict_simulations import ROW_COUNT, Simulation, check_verdict, make_config, run_simulation

FEW_EPOCHS = "space.epochs=4"


def compute_true_loss(router, simulation):
    routes = [router.models.index(name) for name in router.route(pd.DataFrame(simulation.columns))]
    return simulation.true_losses[np.arange(len(routes)), routes].mean()


def assert_no_gain_and_covering_intervals(run, simulation):
    """One in twenty 95 % intervals misses, so a single table is allowed three standard errors."""
    checks = check_verdict(run, simulation, margin_factor=1.5)
    assert not checks.pop("gain") and all(checks.values()), run.summary["verdict"]


@pytest.mark.parametrize("topic_count", [None, 10, 200])
def test_fixed_rule_log_gives_no_claim(tmp_path, topic_count):
    simulation = simulations.simulate_partial_log(0, 0.0, topic_count, accuracies=(0.8, 0.6), difficulty=0.15)
    run = run_simulation(tmp_path, simulation, FEW_EPOCHS)
    verdict = run.summary["verdict"]
    assert_no_gain_and_covering_intervals(run, simulation)
    assert verdict["headline"].startswith("This log cannot tell") and "data.propensity" in verdict["advice"]
    assert "small" in verdict["uncertain_models"] and verdict["instead"] is None and not verdict["beats"]["mix"]
    assert "best single model" not in verdict["headline"] + verdict["text"]


@pytest.mark.parametrize("rule", ["customer id", "intervals"])
def test_rule_that_a_smooth_classifier_misses_is_detected(tmp_path, rule):
    random = np.random.default_rng(0)
    if rule == "customer id":
        customers = random.integers(300, size=ROW_COUNT)
        feature, is_hard = [f"c{customer}" for customer in customers], customers % 2 == 1
    else:
        feature = random.normal(size=ROW_COUNT)
        is_hard = np.sin(4 * feature) > 0
    accuracies = np.where(is_hard[:, None], [0.35, 0.55], [0.8, 0.95])
    simulation = simulations.make_one_call_log({"x": feature}, accuracies, is_hard, random)
    run = run_simulation(tmp_path, simulation, FEW_EPOCHS)
    assert_no_gain_and_covering_intervals(run, simulation)
    assert run.summary["verdict"]["headline"].startswith("This log cannot tell")


def test_no_advice_is_given_against_the_only_expert_if_it_is_unmeasured(tmp_path):
    random = np.random.default_rng(0)
    accuracies = np.tile([0.6, 0.95], (1000, 1))
    simulation = simulations.make_one_call_log(
        {"x": random.random(1000)}, accuracies, random.random(1000) < 0.03, random
    )
    verdict = run_simulation(tmp_path, simulation, FEW_EPOCHS).summary["verdict"]
    assert verdict["headline"].startswith("This log cannot tell") and verdict["uncertain_models"] == ["large"]
    assert verdict["instead"] is None and "data.propensity" in verdict["advice"]


def test_logged_propensity_of_one_supports_no_other_model(tmp_path):
    """The rule here is a hash of the row, which no regression can learn."""
    random = np.random.default_rng(0)
    lines = pd.DataFrame(
        {"id": range(600), "x": random.normal(size=600), "model": random.choice(["small", "large"], 600)}
    )
    config = make_config(["x"], missing="unasked", long={"row": "id", "model": "model"}, propensity="p")
    lines = lines.assign(small=random.random(600) < 0.5, large=random.random(600) < 0.9, p=1.0)
    coverage = planned(write(tmp_path, lines, config))[1].coverage
    assert coverage.unsupported_fractions == pytest.approx([0.5, 0.5], abs=0.06)


def test_underestimated_model_is_not_left_out_of_the_comparison(tmp_path):
    """`medium` has every answer and is poor. The rule's two models each look worse than it where they are unknown."""
    simulation = simulations.simulate_partial_log(0, 0.0, accuracies=(0.9, 0.8))
    columns = simulation.columns | {"medium": np.random.default_rng(1).random(ROW_COUNT) < 0.6}
    experts = [{"name": "medium", "correct": "medium", "price": 1}, *simulation.config["experts"]]
    run = run_simulation(tmp_path, Simulation(columns, simulation.config | {"experts": experts}, None), FEW_EPOCHS)
    assert not run.summary["verdict"]["gain"] and "small" in run.summary["verdict"]["uncertain_models"]


@pytest.mark.parametrize(("seed", "exploration"), [(0, 0.02), (1, 0.1), (2, 0.1), (3, 0.3)])
def test_exploration_gives_no_false_gain(tmp_path, seed, exploration):
    simulation = simulations.simulate_partial_log(seed, exploration, accuracies=(0.7, 0.85))
    assert_no_gain_and_covering_intervals(run_simulation(tmp_path, simulation, FEW_EPOCHS), simulation)


@pytest.mark.parametrize("topic_count", [None, 10])
def test_real_gain_is_found_in_a_partial_log(tmp_path, topic_count):
    simulation = simulations.simulate_partial_log(0, 0.2, topic_count, gain=0.1)
    assert all(check_verdict(run_simulation(tmp_path, simulation, FEW_EPOCHS), simulation, 1.5).values())


@pytest.mark.parametrize("seed", [0, 1])
def test_confounding_by_rare_words_does_not_reverse_the_models(tmp_path, seed):
    simulation = simulations.simulate_partial_log(seed, 0.2, 200, accuracies=(0.6, 0.75), difficulty=0.22)
    run = run_simulation(tmp_path, simulation, FEW_EPOCHS)
    assert_no_gain_and_covering_intervals(run, simulation)
    assert run.summary["verdict"]["headline"].startswith("This log cannot tell")
    assert "depends on words" in " ".join(run.summary["warnings"])


@pytest.mark.parametrize("drift_start", [0.8, 0.9])
def test_interval_covers_a_model_that_gets_worse_and_is_called_less(tmp_path, drift_start):
    simulation = simulations.simulate_drifting_log(0, drift_start)
    run = run_simulation(tmp_path, simulation, FEW_EPOCHS)
    assert_no_gain_and_covering_intervals(run, simulation)
    assert "Use large" not in run.summary["verdict"]["headline"]


@pytest.mark.parametrize("data_keys", [{}, {"time": "t"}])
def test_test_rows_do_not_change_the_other_rows_estimates(tmp_path, data_keys):
    simulation = simulations.simulate_drifting_log(0)
    config = make_config(["x"], missing="unasked", **data_keys)
    data = planned(write(tmp_path, simulation.columns, config))[1].data
    changed = pd.DataFrame(simulation.columns)
    changed.loc[data.splits.test, ["small", "large"]] = 0.0
    changed_loss = planned(write(tmp_path, changed, config))[1].data.outcomes.loss
    other_rows = np.union1d(data.splits.train, data.splits.validation)
    assert np.array_equal(changed_loss[other_rows], data.outcomes.loss[other_rows])


@given(st.integers(0, 999), st.sampled_from([0.0, 0.05, 0.2]))
def test_calibration_tells_a_fixed_rule_from_exploration(seed, exploration):
    random = np.random.default_rng(seed)
    scores = random.normal(size=3000)
    is_called = (scores > 0) ^ (random.random(3000) < exploration)
    calibrated = calibrate_propensities(scores, is_called)
    assert np.median(calibrated.values[scores < 0]) == pytest.approx(exploration, abs=0.04)
    assert calibrated.is_supported.mean() == pytest.approx(1 if exploration else 0.5, abs=0.08)
    assert (1 / calibrated.values[is_called]).sum() == pytest.approx((calibrated.values > 0).sum())


@pytest.mark.parametrize("seed", [0, 1])
def test_baseline_within_shares_is_a_true_random_assignment(tmp_path, seed):
    """The mix can hash only two categories, so no exported mix keeps the shares."""
    simulation = simulations.simulate_team(seed, category_count=2)
    run = run_simulation(tmp_path, simulation, FEW_EPOCHS)
    assert not run.summary["verdict"]["gain"] and run.summary["baselines"]["mix"]["aiq"] > 0.7
    assert compute_true_loss(load_router(run.folder.path), simulation) < 0.28


@given(st.integers(0, 999), st.integers(2, 6), st.floats(0, 1))
def test_random_assignment_solves_the_linear_program(seed, model_count, budget_fraction):
    random = np.random.default_rng(seed)
    losses, prices = random.random(model_count), random.integers(0, 4, model_count).astype(float)
    max_fractions = np.append(1, random.choice([0.1, 0.3, 1], model_count - 1))
    baseline = RandomAssignments.from_model_means(losses, prices, max_fractions)
    budget = baseline.costs[0] + 3 * budget_fraction
    bounds = list(zip(itertools.repeat(0), max_fractions))
    optimum = linprog(losses, [prices], [budget + 1e-9], [np.ones(model_count)], [1], bounds)
    assert baseline.interpolate_at_cost(budget)[0] @ losses == pytest.approx(optimum.fun, abs=1e-6)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_rare_costly_errors_are_not_tolerated_as_noise(tmp_path, seed):
    simulation = simulations.simulate_rare_errors(seed, risk_slope=1)
    run = run_simulation(tmp_path, simulation, FEW_EPOCHS)
    best_loss = simulation.true_losses.mean(0).min()
    assert compute_true_loss(load_router(run.folder.path), simulation) < 1.5 * best_loss
    assert run.router.yardstick.allowed_gap < best_loss / 3
    router = load_router(run.folder.path, error_cost=0.35)
    assert not router.keeps_goal or compute_true_loss(router, simulation) <= 0.35


def test_outlier_loss_gives_about_the_clean_tables_result(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=ROW_COUNT)
    true_losses = np.column_stack([np.where(x > 0, 3, 0.5), np.ones(ROW_COUNT)])
    clean = pd.DataFrame(true_losses * random.exponential(size=true_losses.shape), columns=["small", "large"])
    clean = clean.assign(x=x, split=np.resize(["train"] * 4 + ["test"], ROW_COUNT))
    config = make_config(["x"], "loss", split="split")
    verdicts = []
    for outlier_columns in ([], ["small", "large"], ["large"]):
        table = clean.copy()
        table.loc[5, outlier_columns] = 1e4
        run = run_simulation(
            tmp_path / str(len(verdicts)), Simulation(table, config, None), FEW_EPOCHS, "goal.budget=6"
        )
        assert [warning[:6] for warning in run.summary["warnings"]] == ["Row 6:"] * bool(outlier_columns)
        verdicts.append(run.summary["verdict"])
    for verdict in verdicts:
        assert verdict["gain"] and verdict["error_cost"] == pytest.approx(verdicts[0]["error_cost"], abs=0.05)


def test_recurring_large_losses_and_test_rows_are_not_capped():
    losses = np.ones((3000, 2), np.float32)
    losses[[1, 2, 2999], 0] = 500
    assert not len(winsorize_losses(losses, np.arange(2400)).rows)
    losses[2:5] = [500, 480]
    assert winsorize_losses(losses, np.arange(2400)).rows.tolist() == [1, 2, 3, 4]
    assert losses[[1, 4, 2999], 0].tolist() == [1, 1, 500]


def simulate_drift(drop):
    """In the latest fifth of the rows, `small` loses `drop` of its accuracy."""
    random = np.random.default_rng(0)
    x, time = random.normal(size=ROW_COUNT), np.arange(ROW_COUNT)
    accuracies = np.column_stack([np.where(x < 0, 0.95, 0.5) - drop * (time >= 2400), np.full(ROW_COUNT, 0.9)])
    is_correct = random.random(accuracies.shape) < accuracies
    columns = {"x": x, "t": time, "small": is_correct[:, 0], "large": is_correct[:, 1]}
    return Simulation(columns, make_config(["x"], time="t") | {"goal": {"accuracy": 0.88}}, 1 - accuracies)


@pytest.fixture(scope="module")
def drift_runs(tmp_path_factory):
    return [run_simulation(tmp_path_factory.mktemp("drift"), simulate_drift(drop), FEW_EPOCHS) for drop in (0, 0.4)]


def test_latest_rows_refute_the_goal_and_choose_nothing(drift_runs):
    stable, drifted = drift_runs
    assert stable.router.pick == drifted.router.pick
    assert load_router(stable.folder.path).keeps_goal and not stable.summary["verdict"]["goal_refuted"]
    assert drifted.summary["verdict"]["headline"].startswith("The latest rows refute the goal")
    assert "The test rows refute the estimate" in render(drifted.folder.path, drifted.findings)
    router = load_router(drifted.folder.path)
    assert not router.keeps_goal and not router.keeps_goal_without([]) and drifted.summary["verdict"]["goal_refuted"]


def test_export_reports_a_refuted_goal_and_keeps_the_evidence(drift_runs, tmp_path):
    stable, drifted = (command("export", run.folder.path, "--out", tmp_path) for run in drift_runs)
    assert "On new rows, expect" in stable and "does not keep the goal" not in stable
    assert "expect" not in drifted and "does not keep the goal" in drifted
    assert f"{100 * drift_runs[1].summary['verdict']['accuracy']['value']:.1f}" in drifted
    assert not load_router(tmp_path, accuracy=0.85).keeps_goal and load_router(tmp_path, budget=8).keeps_goal


def test_stored_holdout_metrics_equal_each_points_test_means(drift_runs):
    run = drift_runs[1]
    evaluator = Evaluator(planned(run.folder.path.parent / "costs.yaml")[1], run.folder.weights)
    evaluator.networks |= run.router.networks
    for point in itertools.chain(*(points[::7] for points in run.router.points.values())):
        played, metrics = evaluator.play_point(point, "test"), run.router.get_holdout_metrics(point)
        assert (metrics.cost, metrics.loss) == pytest.approx((played.cost.mean(), played.loss.mean()))
