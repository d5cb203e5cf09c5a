"""Cross-validation, the choice among families, many experts, and features that are long or wide."""

import numpy as np
import pytest

from sweeper import BadInput, load_router
from tests.helpers import answers, planned, search, space, write

UNSPLIT = "data.split="


@pytest.mark.parametrize(
    ("overrides", "folds"),
    [([], 1), ([UNSPLIT], 5), ([UNSPLIT, "data.time=day"], 1), (["data.folds=3"], 3), ([UNSPLIT, "data.folds=1"], 1)],
)
def test_the_number_of_folds(tmp_path, overrides, folds):
    file = write(tmp_path, answers() | {"day": np.arange(1500) // 10})
    assert len(planned(file, *overrides)[1].data.splits.folds) == folds


def test_folds_hold_out_whole_units_and_every_row_but_the_test_rows_once(tmp_path):
    group = np.arange(1500) // 5
    splits = planned(write(tmp_path, answers() | {"id": group}), UNSPLIT, "data.group=id")[1].data.splits
    assert sorted(np.concatenate([splits.test, *(fold.held_out for fold in splits.folds)])) == list(range(1500))
    for fold in splits.folds:
        assert not set(group[fold.train]) & set(group[[*fold.held_out, *splits.test]])


def test_too_few_units_for_the_folds_are_refused(tmp_path):
    file = write(tmp_path, answers() | {"id": np.arange(1500) // 60})
    with pytest.raises(BadInput, match="too few units for 20 folds"):
        planned(file, UNSPLIT, "data.group=id", "data.folds=20", "data.fractions=[0.3, 0.3, 0.4]")


@pytest.mark.parametrize("kind", ["text", "wide"])
def test_a_folds_features_hold_nothing_of_the_outcomes_that_it_holds_out(tmp_path, kind, monkeypatch):
    """Only the choice among four penalties is made once, for all folds."""
    monkeypatch.setattr("sweeper.features.encoder.WORD_PENALTIES", [3.0])
    monkeypatch.setattr("sweeper.features.wide.PENALTIES", [1.0])
    random, columns = np.random.default_rng(0), answers(600)
    words = [" ".join(f"w{word}" for word in row) for row in random.integers(80, size=(600, 8))]
    columns["x"] = words if kind == "text" else list(random.normal(size=(600, 40)))
    before = planned(write(tmp_path, columns), UNSPLIT)[1].data
    fold = before.splits.folds[2]
    columns["left_prediction"][fold.held_out[:40]] = columns["label"][fold.held_out[:40]]
    after = planned(write(tmp_path, columns), UNSPLIT)[1].data

    def likeness(number):
        """Centring and scaling may differ."""
        pair = (data.fold_inputs.values[number, data.splits.folds[number].train, 1] for data in (before, after))
        return np.corrcoef(*pair)[0, 1]

    assert likeness(2) > 0.9999 > 0.99 > likeness(0)


def test_with_folds_the_test_rows_still_choose_nothing(tmp_path):
    columns, short = answers(800), (UNSPLIT, "search.trials=8", "space.epochs=4")
    file = write(tmp_path / "real", columns)
    test = planned(file, *short)[1].data.splits.test
    columns["label"][test] = np.random.default_rng(1).permutation(columns["label"][test])
    real, scrambled = search(file, *short), search(write(tmp_path / "scrambled", columns), *short)
    assert real.router.points == scrambled.router.points and len(real.folder.trials) == 8
    assert scrambled.summary["aiq"] < real.summary["aiq"] - 0.3


def test_where_a_threshold_is_the_best_rule_the_export_is_nearly_as_good(tmp_path):
    leads = []
    for seed in range(4):
        columns = answers(4000, seed) | {"person": np.random.default_rng(100 + seed).random(4000) < 0.9}
        columns["split"] = np.where(np.arange(4000) < 400, "train", "test")
        spec = space(experts=[{"name": "person", "correct": "person", "price": 1}], search={"trials": 8})
        found = search(write(tmp_path / str(seed), columns, spec), "space.epochs=5").summary
        leads.append(found["aiq"] - found["baselines"]["confidence"]["aiq"])
        assert found["pick"]["family"] != "two_stage"
    assert np.mean(leads) > -0.003


def seven_experts(folder):
    random = np.random.default_rng(0)
    columns = answers(600) | {f"e{n}": random.random(600) < 0.5 + 0.4 * (n == 6) for n in range(7)}
    experts = [{"name": f"e{n}", "correct": f"e{n}", "price": 1 + n} for n in range(7)]
    return write(folder, columns, space(experts=experts, search={"trials": 64, "method": "random"}))


def drawn_experts(file, *overrides):
    packs = iter(planned(file, *overrides)[0].waves([]).next_pack, None)
    return {tuple(expert.name for expert in trial.config.experts) for pack in packs for trial in pack.trials}


def test_no_default_search_leaves_the_best_expert_out(tmp_path):
    drawn = drawn_experts(seven_experts(tmp_path))
    assert len(drawn) > 3 and all("e6" in names for names in drawn)


def test_any_searches_subsets(tmp_path):
    drawn = drawn_experts(seven_experts(tmp_path), "space.experts=any")
    assert len(drawn) > 30 and all(drawn) and any("e0" not in names for names in drawn)


TWO = space(
    data={"table": "answers.parquet", "features": ["x"]},
    predictor={"name": "cheap", "correct": "cheap"},
    experts=[{"name": "dear", "correct": "dear", "price": 1}],
    goal={"budget": 0.6},
    search={"trials": 2},
)


def test_a_long_system_prompt_does_not_hide_the_question(tmp_path):
    hard, rules = np.arange(300) % 2 == 0, " ".join(f"rule{n % 50} holds" for n in range(900))
    prompts = [f"{rules} Question {n}: {'prove' if h else 'name'} it" for n, h in enumerate(hard)]
    run = search(write(tmp_path, {"x": prompts, "cheap": ~hard, "dear": np.ones(300, bool)}, TWO), "data.trusted=x")
    asked = [f"{rules} Question 999: {verb} it" for verb in ("prove", "name")]
    assert len(rules) > 10_000 and load_router(run.folder.path).route({"x": asked}) == ["dear", "cheap"]


def test_a_wide_list_of_noise_costs_next_to_nothing_and_a_telling_one_is_used(tmp_path):
    columns = answers(3000)
    columns["noise"] = list(np.random.default_rng(1).normal(size=(3000, 256)))
    columns["hidden"] = [np.append(noise, x) for noise, x in zip(columns["noise"], columns["x"], strict=True)]
    file = write(tmp_path, columns)
    plain, noisy, hidden = (
        search(file, f"data.features={features}", "search.trials=4", out=features).summary["aiq"]
        for features in ("x", "[x, noise]", "hidden")
    )
    assert noisy > plain - 0.01 and hidden > plain - 0.025
