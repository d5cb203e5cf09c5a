"""Simulated logs with known truth, on which a sweep's verdict can be checked.

Each generator returns a `Simulation`. Unless it is given a `gain`, no router can beat a random mix on it.
"""

from typing import NamedTuple

import numpy as np

from tests.helpers import search, space, write

ROW_COUNT = 3000


class Simulation(NamedTuple):
    columns: dict
    config: dict
    # [rows, models]: each model's expected loss on each row.
    true_losses: np.ndarray


def make_config(features, grade_key="correct", **data):
    return space(
        data={"table": "answers.parquet", "features": features} | data,
        predictor={"name": "small", grade_key: "small", "price": 1},
        experts=[{"name": "large", grade_key: "large", "price": 10}],
    )


def make_prompts(topics, random):
    words = random.integers(2000, size=(len(topics), 12))
    return [f"topic{topic} " + " ".join(f"w{word}" for word in row) for topic, row in zip(topics, words, strict=True)]


def make_one_call_log(features, accuracies, calls_large, random, **data):
    """Return a log in which each row called one of two models, whose `accuracies` are [rows, 2]."""
    is_correct = random.random(accuracies.shape) < accuracies
    grades = np.where(calls_large[:, None] == [False, True], is_correct, np.nan)
    config = make_config(["x"], missing="unasked", **data)
    return Simulation(features | {"small": grades[:, 0], "large": grades[:, 1]}, config, 1 - accuracies)


def simulate_partial_log(seed, exploration, topic_count=None, gain=0.0, accuracies=(0.65, 0.8), difficulty=0.0):
    """A rule sends the hard half of the rows to `large`, but a fraction `exploration` goes the other way.

    The feature is a number, or with `topic_count` a prompt in which one word tells whether the row is hard. Both
    models are `2 * difficulty` less accurate on hard rows. The best router leads the even mix by `gain`.
    """
    random = np.random.default_rng(seed)
    if topic_count:
        topics = random.integers(topic_count, size=ROW_COUNT)
        feature = make_prompts(topics, random)
        is_hard = topics % 2 == 1
    else:
        feature = random.normal(size=ROW_COUNT)
        is_hard = feature > 0
    calls_large = is_hard ^ (random.random(ROW_COUNT) < exploration)
    slopes = np.array([difficulty + 2 * gain, difficulty])
    return make_one_call_log({"x": feature}, accuracies + np.outer(1 - 2 * is_hard, slopes), calls_large, random)


def simulate_drifting_log(seed, drift_start=0.8):
    """From the fraction `drift_start` of the time on, `large` falls from 90 to 40 % and is called far less."""
    random = np.random.default_rng(seed)
    is_late = np.arange(ROW_COUNT) >= drift_start * ROW_COUNT
    accuracies = np.column_stack([np.full(ROW_COUNT, 0.7), np.where(is_late, 0.4, 0.9)])
    calls_large = random.random(ROW_COUNT) < np.where(is_late, 0.1, 0.7)
    features = {"x": random.normal(size=ROW_COUNT), "t": np.arange(ROW_COUNT)}
    return make_one_call_log(features, accuracies, calls_large, random, time="t")


def simulate_team(seed, category_count=8):
    """Three reviewers with a `max_share` each, errors that are coin flips, and one coarse feature."""
    random = np.random.default_rng(seed)
    accuracies = np.tile([0.65, 0.9, 0.88, 0.86], (ROW_COUNT, 1))
    names = ["small", "first", "second", "third"]
    columns = dict(zip(names, (random.random(accuracies.shape) < accuracies).T, strict=True))
    columns["x"] = [f"category {category}" for category in random.integers(category_count, size=ROW_COUNT)]
    columns["confidence"] = random.random(ROW_COUNT)
    config = make_config(["x"]) | {"goal": {"budget": 0.45} if seed % 2 else {}}
    config["predictor"] = {"name": "small", "correct": "small", "confidence": "confidence"}
    config["experts"] = [{"name": name, "correct": name, "price": 1, "max_share": 0.15} for name in names[1:]]
    return Simulation(columns, config, 1 - accuracies)


def simulate_rare_errors(seed, risk_slope=0.0):
    """Under 2 % of the rows are fraud, and a miss costs 100. The log-odds of fraud rise by `risk_slope` with x."""
    random = np.random.default_rng(seed)
    x = random.normal(size=2000)
    risk = 1 / (1 + np.exp(4 + risk_slope**2 / 2 - risk_slope * x))
    recalls, false_alarm_rates = np.array([0.5, 0.95]), np.array([0.02, 0.03])
    is_fraud = random.random(len(x)) < risk
    flags = random.random((len(x), 2)) < np.where(is_fraud[:, None], recalls, false_alarm_rates)
    labels = np.where(np.column_stack([is_fraud, flags]), "fraud", "fine")
    columns = {"x": x, "label": labels[:, 0], "small": labels[:, 1], "large": labels[:, 2]}
    config = make_config(["x"], "prediction", label="label", error_costs={"fraud": 100})
    return Simulation(columns, config, np.outer(risk, 100 * (1 - recalls)) + np.outer(1 - risk, false_alarm_rates))


def run_simulation(directory, simulation, *overrides, trial_count=2):
    config = simulation.config | {"search": {"trials": trial_count}}
    return search(write(directory, simulation.columns, config), *overrides)


def check_verdict(run, simulation, margin_factor=1.0):
    """Return whether the verdict claims a gain, and whether each of its intervals covers the truth on the test rows."""
    verdict, names = run.summary["verdict"], list(run.router.models)
    is_test = np.array(run.rows["split"].to_pylist()) == "test"
    true_losses = simulation.true_losses[is_test]
    routes = [names.index(name) for name in np.array(run.rows["route"].to_pylist())[is_test]]
    pick_loss = true_losses[np.arange(len(routes)), routes].mean()
    best_loss = true_losses[:, names.index(verdict["best_model"])].mean()
    if "error_cost" in verdict:
        truths = {"error_cost": pick_loss, "best_error_cost": best_loss, "error_cost_difference": pick_loss - best_loss}
    else:
        truths = {"accuracy": 1 - pick_loss, "best_accuracy": 1 - best_loss}
        truths["accuracy_difference"] = best_loss - pick_loss
    covers = {
        key: abs(verdict[key]["value"] - truth) <= margin_factor * verdict[key]["margin"] + 1e-9
        for key, truth in truths.items()
    }
    return {"gain": verdict["gain"]} | covers
