from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper.report.summary import summary_of
from sweeper.results import curves
from sweeper.results.findings import Estimate
from sweeper.results.margins import estimate
from tests.helpers import answers, noise_verdict, search, space, write


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), min_size=1, max_size=30))
def test_no_point_lies_above_the_hull(points):
    costs, accuracies = np.array(points).T / 20
    kept = curves.hull(costs, accuracies)
    assert (np.diff(costs[kept]) > 0).all() and (np.diff(accuracies[kept]) > 0).all()
    assert (np.diff(np.diff(accuracies[kept]) / np.diff(costs[kept])) < 0).all()
    assert (accuracies <= np.interp(costs, costs[kept], accuracies[kept]) + 1e-9).all()


def test_aiq_by_hand():
    assert curves.mean_accuracy(np.array([0.0, 1]), np.array([0.5, 0.9]), 0, 4) == pytest.approx((0.7 + 3 * 0.9) / 4)


def test_rows_of_one_group_count_once():
    values = np.random.default_rng(0).random(100)
    once = estimate(values, np.arange(100))
    assert once.margin == pytest.approx(1.98 * values.std(ddof=1) / 10, rel=0.1)
    assert estimate(values.repeat(5), np.arange(100).repeat(5)).margin == pytest.approx(once.margin)


@pytest.mark.parametrize("units", [5, 8, 30])
@pytest.mark.parametrize("truth", [0.65, 0.95])
@pytest.mark.parametrize("skew", [0, 0.7])
def test_intervals_cover_the_truth_however_few_and_uneven_the_units(units, truth, skew):
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        unit = np.arange(units).repeat(np.ceil(20 * random.lognormal(0, skew, units)).astype(int))
        found = estimate((random.random(units) < truth)[unit].astype(float), unit)
        covered.append(abs(found.value - truth) <= found.margin)
    assert np.mean(covered) >= 0.92


def noise(seed):
    random = np.random.default_rng(seed)
    return {
        "x": list(random.normal(size=(1000, 8))),
        "cheap": random.random(1000) < 0.6,
        "dear": random.random(1000) < 0.8,
    }


UNREAD = space(
    data={"table": "answers.parquet", "features": ["x"]},
    predictor={"name": "cheap", "correct": "cheap", "price": 1},
    experts=[{"name": "dear", "correct": "dear", "price": 5}],
)


def test_on_noise_the_verdict_seldom_claims_a_gain_and_its_intervals_cover_the_truth(tmp_path):
    kinds = ["independent", "embeddings", "text", "groups"] * 10
    results = pd.DataFrame([noise_verdict(tmp_path / str(seed), kind, seed) for seed, kind in enumerate(kinds)])
    assert results.gain.sum() <= 3
    assert results.drop(columns="gain").mean().min() >= 0.9


def test_where_routing_shows_no_gain_the_advice_names_a_model(tmp_path):
    verdict = search(write(tmp_path, noise(0), UNREAD)).summary["verdict"]
    assert not verdict["gain"] and "no gain" in verdict["advice"] and "dear" in verdict["advice"]


def test_the_verdict_finds_a_real_gain_and_who_made_it(tmp_path):
    columns = answers(4000)
    columns["idle"] = np.random.default_rng(0).random(4000) < 0.3
    spec = space(experts=[*space()["experts"], {"name": "idle", "correct": "idle", "price": 3}])
    run = search(write(tmp_path, columns, spec), "goal.budget=1.5", "search={trials: 128}", "space.lr=[1e-7, 1e-2]")
    verdict = run.summary["verdict"]
    assert verdict["beats"]["mix"] and verdict["beats"]["confidence"] and verdict["instead"] is None
    assert "--baseline" not in verdict["advice"]
    left, right, idle = (worth.value for worth in run.findings.worth)
    assert min(left, right) > 0.02 > abs(idle)
    matters = {effect.name: effect.matters for effect in run.findings.effects}
    assert matters["lr"] and not matters["setting"]


def test_the_predictor_is_paid_on_every_row_only_if_it_is_read(tmp_path):
    read = search(write(tmp_path / "read"), "predictor.price=0.5", "goal.budget=1.5").summary["pick"]["test"]
    assert read["cost"] == pytest.approx(0.5 + read["deferral_ratio/left"] + 3 * read["deferral_ratio/right"])
    unread = search(write(tmp_path / "unread", noise(0), UNREAD), "goal.budget=3").summary["pick"]["test"]
    assert 0 < unread["deferral_ratio"] < 1
    assert unread["cost"] == pytest.approx(1 + 4 * unread["deferral_ratio"])


def test_words_and_many_categories_tell_the_router_whom_to_ask(tmp_path):
    random = np.random.default_rng(0)
    hard, shop = random.random(2000) < 0.3, random.integers(60, size=2000)
    filler = random.integers(300, size=(2000, 6))
    columns = {
        "question": [
            f"{'prove' if h else 'list'} {' '.join(f'w{n}' for n in words)}"
            for h, words in zip(hard, filler, strict=True)
        ],
        "shop": [f"shop-{number}" for number in shop],
        "cheap": ~hard & (shop >= 10),
        "dear": np.ones(2000, bool),
    }
    pick = search(
        write(tmp_path, columns, UNREAD),
        "data.features=[question, shop]",
        "data.trusted=[question, shop]",
        "goal.accuracy=0.99",
    ).summary["pick"]["test"]
    assert pick["deferral_accuracy"] > 0.97 and pick["deferral_ratio"] < 0.5


def test_a_gain_at_another_budget_is_not_hidden_by_the_goal(tmp_path):
    verdict = search(write(tmp_path), "goal.budget=0").summary["verdict"]
    assert verdict["gain"] and verdict["instead"] == "mix"
    assert "use small alone" in verdict["advice"] and "with --budget" in verdict["advice"]


def test_a_free_expert_gets_a_router_at_no_cost(tmp_path):
    found = search(write(tmp_path), "experts[0].price=0", "goal.budget=0", "search={trials: 128}").summary
    assert found["pick"]["test"]["cost"] == 0
    assert found["pick"]["test"]["deferral_accuracy"] > found["models"][1]["test"]["deferral_accuracy"] + 0.08


def test_repeated_text_is_not_learned_by_heart(tmp_path):
    random = np.random.default_rng(0)
    prompts = [" ".join(f"w{word}" for word in words) for words in random.integers(5000, size=(200, 8))]
    columns = {"x": np.tile(prompts, 10), "cheap": np.tile(random.random(200) < 0.6, 10), "dear": np.ones(2000, bool)}
    assert not search(write(tmp_path, columns, UNREAD), "goal.budget=3").summary["verdict"]["gain"]


def test_the_noise_behind_a_parameters_effect_allows_for_groups(tmp_path):
    """Copying every row ten times adds no evidence."""
    columns = answers(600) | {"id": np.arange(600)}
    copied = {name: values.repeat(10) for name, values in columns.items()}
    once, tenfold = (
        search(write(tmp_path / name, table), "data.group=id", f"space.batch_size={batch}").findings.effects
        for name, table, batch in (("once", columns, 32), ("tenfold", copied, 320))
    )
    assert min(effect.noise for effect in tenfold) > 0.6 * min(effect.noise for effect in once)


def test_a_lead_too_small_for_the_headline_is_no_gain_in_the_summary(tmp_path):
    findings = search(write(tmp_path), "search.trials=4").findings
    for lead, gain, instead in ((0.002, False, "mix"), (0.02, True, None)):
        leads = findings.verdict.leads | {"mix": Estimate(lead, 0.001)}
        verdict = summary_of(replace(findings, verdict=replace(findings.verdict, leads=leads, elsewhere=None)))[
            "verdict"
        ]
        assert (verdict["gain"], verdict["instead"], "Routing pays" in verdict["headline"]) == (gain, instead, gain)
