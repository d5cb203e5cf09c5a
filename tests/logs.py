"""Simulated logs whose truth is known: one with gaps, one with rare positives, and a regression."""

import numpy as np
from scipy.special import expit, softmax

from sweeper import load_router
from tests.helpers import search, space, write

NAMES, PRICES = ("small", "weak", "fair", "strong"), np.array([0, 1, 1, 1])


def chance_right(x):
    return expit(np.array([0.2, 0.4, 1.2, 1.8]) - np.outer(x, [1.2, 0.3, 0.9, -0.5]))


def biased_log(rows, seed, one_each=False):
    """The weakest expert is asked most, and each expert mostly where it does worst. Also each one's chance of that."""
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    right = (random.random((rows, 4)) < chance_right(x)).astype(float)
    if one_each:
        chances = softmax(np.array([0, 1, 0, 0]) + np.outer(x, [0, 0.3, 0.5, -0.5]), 1)
        asked = (random.random((rows, 1)) > chances.cumsum(1)).sum(1, keepdims=True) == np.arange(4)
    else:
        chances = expit(np.array([50, 1.5, -0.7, -1.2]) + np.outer(x, [0, 0.5, 0.8, -0.8]))
        asked = random.random((rows, 4)) < chances
    return {"x": x} | dict(zip(NAMES, np.where(asked, right, np.nan).T, strict=True)), chances


NEW_X = np.random.default_rng(2**31).normal(size=20_000)
NEW_CHANCE = chance_right(NEW_X)


def taken(router, rows, names):
    return np.array(router.route(rows))[:, None] == np.array(names)


def covered(folder, seed, trials=256):
    """Sweeps a biased log of 3,000 rows, and holds the verdict's interval against the pick's true accuracy."""
    models = [{"name": name, "correct": name, "price": int(price)} for name, price in zip(NAMES, PRICES, strict=True)]
    data = {"table": "answers.parquet", "features": ["x"], "missing": "unasked"}
    spec = space(data=data, predictor=models[0], experts=models[1:], goal={"budget": 1}, search={"trials": trials})
    run = search(write(folder, biased_log(3000, seed)[0], spec))
    truth, said = (
        NEW_CHANCE[taken(load_router(run.folder.path), {"x": NEW_X}, NAMES)].mean(),
        run.summary["verdict"]["accuracy"],
    )
    return {
        "covered": abs(said["value"] - truth) <= said["margin"],
        "error": said["value"] - truth,
        "regret": NEW_CHANCE.max(1).mean() - truth,
    }


def rare_positives(folder, seed, answer="expert", trials=256):
    """One row in ten is positive, and a miss costs ten false alarms. A call costs 0.15 of a false alarm.

    Returns the run, and the pick's true error cost plus its calls' cost, over the least possible.
    """
    random = np.random.default_rng(seed)
    x = random.normal(size=12_000)
    label = random.random(len(x)) < expit(1.6 * x - 3)
    columns = {
        "x": x,
        "label": 1 * label,
        "model": 1 * (x > 1.9),
        "person": 1 * (label ^ (random.random(len(x)) < 0.1)),
    }
    spec = space(
        data={"table": "answers.parquet", "label": "label", "features": ["x"], "error_costs": {1: 10}},
        predictor={"name": "model", "prediction": "model"},
        experts=[{"name": "person", "prediction": "person", "price": 0.15}],
        goal={"error_price": 1},
        space={"answer": answer, "epochs": 20 if trials > 8 else 2},
        search={"trials": trials},
    )
    run = search(write(folder, columns, spec))
    router, positive, model = load_router(run.folder.path), expit(1.6 * NEW_X - 3), 1 * (NEW_X > 1.9)
    # By what the person would say: the chance of that together with each label, and so the cost of each answer.
    costs = [np.array([10 * positive * hit, (1 - positive) * (1 - hit)]) for hit in (0.1, 0.9)]
    ours = 0
    for said, by_answer in enumerate(costs):
        played = router.replay({"x": NEW_X, "model": model, "person": np.full(len(model), said)}).to_pandas()
        given = played.label if router.combines else np.where(played.route == "person", said, model)
        ours += np.choose(given, by_answer).mean() + 0.15 * np.mean(played.route == "person") / 2
    if router.combines:
        best = np.minimum(sum(costs).min(0), sum(own.min(0) for own in costs) + 0.15)
    else:
        best = np.minimum(np.choose(model, sum(costs)), costs[0][0] + costs[1][1] + 0.15)
    return run, ours / best.mean()


def regression(folder, seed, trials=256):
    """The cheap model's squared error grows with x, and the dear one's is 100. A call costs as much as 30 of it."""

    def variances(x):
        return np.column_stack([60 * np.exp(x), np.full(len(x), 100.0)])

    random = np.random.default_rng(seed)
    x = random.normal(size=6000)
    losses = variances(x) * random.normal(size=(len(x), 2)) ** 2
    spec = space(
        data={"table": "answers.parquet", "features": ["x"]},
        predictor={"name": "cheap", "loss": "cheap"},
        experts=[{"name": "dear", "loss": "dear", "price": 3}],
        goal={"error_price": 0.1},
        space={"epochs": 20 if trials > 8 else 2},
        search={"trials": trials},
    )
    run = search(write(folder, {"x": x, "cheap": losses[:, 0], "dear": losses[:, 1]}, spec))
    whole = variances(NEW_X) + np.array([0, 30])
    return run, whole[taken(load_router(run.folder.path), {"x": NEW_X}, ("cheap", "dear"))].mean() / whole.min(1).mean()
