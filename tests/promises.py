"""Tables with skewed prices whose truth is known, and what a router that was chosen on one does on new rows."""

import numpy as np

from sweeper import load_router
from tests.helpers import search, space, write

NAMES = ("small", "medium", "large")
SPEC = space(
    data={"table": "answers.parquet", "features": ["x", "length"]},
    predictor={"name": "small", "correct": "small", "price": "small_price"},
    experts=[{"name": name, "correct": name, "price": f"{name}_price"} for name in NAMES[1:]],
)
BUDGET, ACCURACY = 3.0, 0.74


def log(rows, seed):
    """The columns, and for each row and model the chance of being right and the mean price.

    Prices are log-normal. The row's `length` tells half of their variance.
    """
    random = np.random.default_rng(seed)
    x, length = random.normal(size=(2, rows))
    chance = 1 / (1 + np.exp(-(np.array([0.3, 1.0, 2.0]) - np.outer(x, [1.5, 1.0, 0.3]))))
    mean_price = np.array([0.2, 2, 10]) * np.exp(0.8 * length[:, None] - 0.32)
    price = mean_price * np.exp(0.8 * random.normal(size=(rows, 3)) - 0.32)
    right = random.random((rows, 3)) < chance
    columns = {"x": x, "length": length} | dict(zip(NAMES, right.T, strict=True))
    return columns | {f"{name}_price": own for name, own in zip(NAMES, price.T, strict=True)}, chance, mean_price


NEW, NEW_CHANCE, NEW_PRICE = log(40_000, seed=2**31)


def on_new_rows(router):
    """Its true cost and accuracy."""
    routes = np.array(router.route({name: NEW[name] for name in router.columns or ["x"]}))
    taken = routes[:, None] == np.array(NAMES)
    return NEW_PRICE[taken].mean(), NEW_CHANCE[taken].mean()


def promised(folder, seed, trials=256):
    """Sweeps 1,500 rows, and holds the routers for each kind of goal against the truth."""
    run = search(write(folder, log(1500, seed)[0], SPEC), f"search={{trials: {trials}}}").folder.path
    routers = [load_router(run, **goal) for goal in ({"budget": BUDGET}, {"accuracy": ACCURACY}, {})]
    (cost, reached), (_, accuracy), (_, by_default) = map(on_new_rows, routers)
    return {
        "budget kept": cost <= BUDGET,
        "budget spent": cost / BUDGET,
        "accuracy kept": accuracy >= ACCURACY,
        "default within a point": by_default >= NEW_CHANCE.mean(0).max() - 0.01,
        "accuracy flattered": routers[0].accuracy - reached,
        "cost flattered": cost / routers[0].cost - 1,
    }
