"""`max_share`, which holds on average, and `capacity`, which holds on every batch."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from sweeper import BadInput, load_router
from sweeper.routing import capacity, workloads
from tests.helpers import answers, command, planned, search, space, write

PEOPLE = ["ana", "ben", "cai", "dee", "eli"]


def team(rows, seed):
    """Ana is the best everywhere. Ben is nearly as good where x < 0, and Cai where x > 0."""
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    chance = np.column_stack([0.55 + 0 * x, 0.95 + 0 * x, 0.6 + 0.3 * (x < 0), 0.6 + 0.3 * (x > 0), *[0.7 + 0 * x] * 2])
    return {"x": x} | dict(zip(["model", *PEOPLE], (random.random(chance.shape) < chance).T, strict=True)), chance


NEW, CHANCE = team(10_000, 1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    spec = space(
        data={"table": "answers.parquet", "features": ["x"]},
        predictor={"name": "model", "correct": "model"},
        experts=[{"name": name, "correct": name, "price": 1, "max_share": 0.25} for name in PEOPLE],
        space={"epochs": 4},
        search={"trials": 4},
    )
    return search(write(tmp_path_factory.mktemp("team"), team(3000, 0)[0], spec)).folder.path


def outcome(router, **options):
    taken = np.array(router.route({"x": NEW["x"]}, **options))[:, None] == np.array(router.models)
    return taken.mean(0), CHANCE[taken].mean()


@pytest.mark.parametrize("family", ["mix", "correctness", "two_stage"])
@pytest.mark.parametrize("goal", [{}, {"budget": 0.4}, {"budget": 1}])
@pytest.mark.parametrize("unavailable", [[], ["ana"]])
def test_no_expert_gets_more_than_its_share(run, family, goal, unavailable):
    shares, _ = outcome(load_router(run, baseline=family, **goal), unavailable=unavailable)
    assert 0.1 < shares[1:].max() < 0.27


def test_the_shares_are_put_to_better_use_than_at_random(run):
    assert outcome(load_router(run, budget=1))[1] > outcome(load_router(run, budget=1, baseline="mix"))[1] + 0.04 > 0.78


def test_a_batch_never_exceeds_a_capacity_and_moves_the_rows_that_lose_least(searched):
    router, table = load_router(searched / "run", budget=9), pd.DataFrame(answers())
    free, held = (np.array(router.route(table, capacity=caps)) for caps in ({"left": 9999}, {"left": 200}))
    assert free.tolist() == router.route(table) and np.sum(free == "left") > 400 and np.sum(held == "left") == 200
    assert (held == free)[free != "left"].all()
    assert table.small_confidence[held == "left"].mean() < table.small_confidence[free == "left"].mean() - 0.1


def test_rows_that_must_move_keep_the_budget(searched):
    router, table = load_router(searched / "run", budget=0.6), pd.DataFrame(answers())
    routes = router.route(table, capacity={"left": 0})
    assert "left" not in routes and 3 * routes.count("right") / len(routes) <= 0.6


@given(st.integers(0, 999), st.integers(2, 5), st.sampled_from([10, 2000]))
def test_the_assignment_keeps_every_cap_and_is_the_best_or_nearly(seed, models, solved):
    random = np.random.default_rng(seed)
    scores, caps = (
        random.random((60, models)),
        random.multinomial(60 + seed % 9, np.ones(models) / models).astype(float),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(capacity, "SOLVED_ROWS", solved)
        routes = capacity.assign(scores, caps, 1e-3)
    seats = scores[:, np.repeat(range(models), caps.astype(int))]
    best = seats[linear_sum_assignment(seats, maximize=True)].sum()
    assert (np.bincount(routes, minlength=models) <= caps).all()
    assert scores[range(60), routes].sum() >= best - (1e-6 if solved > 60 else 0.02 * best)


def test_the_command_takes_capacities_and_bad_ones_are_explained(searched, tmp_path):
    pd.DataFrame(answers(100)).to_csv(tmp_path / "new.csv", index=False)
    words = ("route", searched / "run", tmp_path / "new.csv", "--out", tmp_path / "out.csv", "--budget", 3)
    command(*words, "--capacity", "left=7", "--capacity", "right=0")
    assert pd.read_csv(tmp_path / "out.csv").route.value_counts().to_dict() == {"small": 93, "left": 7}
    for caps, message in [
        (["left"], "MODEL=ROWS"),
        (["lef=1"], 'mean "left"'),
        (["small=1", "left=1", "right=1"], "room for 3"),
    ]:
        with pytest.raises(BadInput, match=message):
            command(*words, *(word for cap in caps for word in ("--capacity", cap)))


def test_scores_are_each_models_chance_of_being_right(searched):
    rows = {"x": [-1.5, 1.5], "small_prediction": [1, 1], "small_confidence": [0.1, 0.9]}
    scores = load_router(searched / "run", budget=0).scores(rows).to_pandas()
    assert list(scores) == ["small", "left", "right"]
    assert scores.to_numpy() == pytest.approx(np.array([[0.32, 0.95, 0.5], [0.88, 0.4, 0.95]]), abs=0.15)


@given(st.integers(0, 1000), st.integers(2, 12), st.sampled_from([0, 0.003, 0.3]), st.floats(0.2, 0.95))
def test_surcharges_leave_no_charged_model_idle(seed, experts, spread, deferred):
    random = np.random.default_rng(seed)
    scores = np.append(0.5, random.uniform(0.8, 0.96, experts)) + spread * random.normal(size=(2400, experts + 1))
    scores += 0.01 * workloads.jitter(random.random(2400), experts + 1)
    caps = np.append(2400.0, np.full(experts, int(2400 * deferred / experts)))
    charges = workloads.surcharges(scores, caps, 0.01)
    counts = np.bincount((scores - charges).argmax(1), minlength=len(caps))
    assert (counts <= caps).all() and (caps - counts)[charges > 0].sum() <= 0.03 * 2400


def test_a_capacity_does_not_push_the_others_over_their_shares(run):
    shares, _ = outcome(load_router(run, budget=1), capacity={"ana": 0, "ben": 0})
    assert shares[1:3].sum() == 0 and shares[3:].max() < 0.27


def test_too_few_experts_left_share_the_overload_and_say_so(run):
    router, gone = load_router(run, budget=1), ["model", "dee", "eli"]
    assert not router.keeps_goal_without(gone) and router.keeps_goal_without(["eli"])
    assert outcome(router, unavailable=gone)[0][1:4] == pytest.approx([1 / 3] * 3, abs=0.05)


def test_shares_are_refused_where_rows_cannot_be_told_apart(tmp_path):
    spec = space(
        data={"table": "answers.parquet", "features": ["x"]},
        predictor={"name": "model", "correct": "model"},
        experts=[{"name": "ana", "correct": "ana", "price": 1, "max_share": 0.2}],
    )
    with pytest.raises(BadInput, match="sees only 2 kinds of row"):
        planned(write(tmp_path, NEW | {"x": np.where(NEW["x"] > 0, "card", "cash")}, spec))
