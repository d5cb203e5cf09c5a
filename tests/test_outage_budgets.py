"""During an outage, a larger budget never does worse."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeper import load_router
from sweeper.routing.outage import MONOTONICITY_TOLERANCE
from tests.helpers import search, space, write

NAMES = np.array(["small", "senior", "junior"])
PRICES = np.array([0, 4, 1.5])
NEW_ROWS = {"x": np.random.default_rng(1).normal(size=4000)}


def compute_accuracies(x):
    return np.column_stack([1 / (1 + np.exp(1.3 * x - 0.6)), np.full(len(x), 0.96), np.full(len(x), 0.84)])


@pytest.fixture(scope="module", params=[(None, None), (0.15, 0.25)], ids=["no max_share", "max_share"])
def router(request, tmp_path_factory):
    generator = np.random.default_rng(0)
    x = generator.normal(size=1500)
    is_correct = generator.random((1500, 3)) < compute_accuracies(x)
    config = space(
        data={"table": "answers.parquet", "features": ["x"]},
        predictor={"name": "small", "correct": "small"},
        experts=[
            {"name": name, "correct": name, "price": price, "max_share": max_share}
            for name, price, max_share in zip(NAMES[1:], PRICES[1:], request.param, strict=True)
        ],
        space={"epochs": 3},
        search={"trials": 4},
    )
    columns = {"x": x, **dict(zip(NAMES, is_correct.T, strict=True))}
    return load_router(search(write(tmp_path_factory.mktemp("outage"), columns, config)).folder.path)


def measure_outage(router, budget, unavailable):
    """Return the expected loss, and the true loss and cost on new rows."""
    router = router.with_budget(budget)
    is_selected = np.array(router.route(NEW_ROWS, [unavailable]))[:, None] == NAMES
    player = router._select_player(NEW_ROWS, router._numbers([unavailable]))
    true_loss = 1 - compute_accuracies(NEW_ROWS["x"])[is_selected].mean()
    return player.detour.point.expected.loss, true_loss, (is_selected @ PRICES).mean()


@settings(max_examples=6)
@given(st.floats(0.05, 3), st.floats(1.02, 1.4), st.sampled_from(["senior", "junior"]))
def test_loss_does_not_rise_with_the_budget(router, first_budget, growth, unavailable):
    budgets = first_budget * growth ** np.arange(5)
    expected_losses, true_losses, costs = np.array([measure_outage(router, b, unavailable) for b in budgets]).T
    assert (expected_losses - np.minimum.accumulate(expected_losses)).max() <= 2 * MONOTONICITY_TOLERANCE
    assert (true_losses - np.minimum.accumulate(true_losses)).max() < 0.01
    assert (costs <= 1.1 * budgets).all()


def test_budget_that_affords_the_best_model_still_routes_by_the_features(router):
    assert measure_outage(router, 5, "senior")[1] <= measure_outage(router, 1.2, "senior")[1] + 0.005
