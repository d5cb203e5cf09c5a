import numpy as np
import pytest

from sweeper import BadInput
from sweeper.search.pruner import LadderPruner
from sweeper.search.quiet import new_study
from tests.helpers import answers, choices, planned, search, space, write
from trainers.measure import Measure


def history(folder):
    return [(trial.config, trial.state, trial.rungs) for trial in folder.in_order()]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    file = write(tmp_path_factory.mktemp("base"))
    run = search(file, "search.trials=96")
    return file, run.folder, run


def test_the_same_seed_gives_the_same_result_whoever_finishes_first(base):
    file, folder, run = base
    repeated = search(file, "search.trials=96", "name=other", out="again", order=list.pop)
    again = repeated.folder
    assert history(again) == history(folder)
    assert choices(repeated.summary) == choices(run.summary)
    other = search(file, "search.seed=1", out="other").folder
    assert history(other) != history(folder)[:24]


def test_resuming_with_any_packs_lost_gives_the_same_result(base):
    file, folder, _ = base
    partial = search(file, "search.trials=56", out="partial").folder
    sorted((partial.path / "packs").iterdir())[-2].unlink()
    assert history(search(file, "search.trials=96", out="partial").folder) == history(folder)


def test_test_rows_choose_nothing(base, tmp_path):
    _, folder, run = base
    columns = answers()
    test = columns["split"] == "test"
    columns["label"][test] = np.random.default_rng(1).permutation(columns["label"][test])
    found = search(write(tmp_path, columns), "search.trials=96")
    scrambled = found.folder
    assert history(scrambled) == history(folder)
    assert found.router.points == run.router.points
    for ours, theirs in zip(
        [*found.summary["frontier"], found.summary["pick"]],
        [*run.summary["frontier"], run.summary["pick"]],
        strict=True,
    ):
        assert ours | {"test": None, "classes": None} == theirs | {"test": None, "classes": None}
    assert found.summary["aiq"] < run.summary["aiq"] - 0.3


def test_pruning_at_least_halves_the_epochs(base):
    file, _, run = base
    unpruned = search(file, "search.trials=96", "search.prune=false", out="unpruned")
    assert run.findings.effort.epochs_trained < unpruned.findings.effort.epochs_trained / 2 == 96 * 20 / 2
    assert run.summary["aiq"] > unpruned.summary["aiq"] - 0.015


def test_the_router_comes_close_to_the_best_rule(base):
    """Asking the right expert where the small model is unsure gives 95 %."""
    found = base[2].summary
    assert found["frontier"][-1]["test"]["deferral_accuracy"] > 0.92
    assert (
        found["baselines"]["mix"]["aiq"]
        < found["baselines"]["confidence"]["aiq"]
        < found["aiq"]
        < found["baselines"]["oracle"]["aiq"]
    )


def test_what_cannot_matter_is_not_drawn(base):
    for trial in base[1].in_order():
        assert ("gce_alpha" in trial.config.parameters()) == (trial.config.surrogate == "gce")
        assert ("beta/right" in trial.config.parameters()) == (trial.config.parameters()["n_experts"] == 2)
        assert 0.5 <= trial.config.parameters()["beta/left"] * trial.config.error_price <= 2


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_the_pruner_keeps_cheap_routers_beside_accurate_ones_in_any_order(order):
    points = [(0.60, 0.0), (0.90, 3.0), (0.80, 1.0), *[(0.70 - 0.01 * n, 1.0) for n in range(6)]][order]
    pruner = LadderPruner([1, 10, 1000], [np.empty((0, 7))])
    study = new_study(pruner)
    trials = [study.ask() for _ in points]
    pruner.report(0, trials, [Measure(1 - accuracy, accuracy, cost, 0, ()) for accuracy, cost in points])
    kept = {point for point, trial in zip(points, trials, strict=True) if not trial.should_prune()}
    assert kept == {(0.60, 0.0), (0.90, 3.0), (0.80, 1.0)}


def test_tpe_learns_what_random_search_does_not(base):
    def late_mistakes(method):
        folder = search(
            base[0],
            "space={lr: [1e30, 1e29, 1e-2], epochs: 3}",
            f"search={{method: {method}, trials: 192, parallel: 32}}",
            out=method,
        ).folder
        return np.mean([trial.config.lr > 1 for trial in folder.in_order()[128:]])

    assert late_mistakes("tpe") < late_mistakes("random") - 0.15


def test_a_grid_runs_each_point_that_differs_once(base):
    grid = "space={setting: score, surrogate: [log, gce], gce_alpha: [0.3, 0.7], n_experts: [1, 2], seed: [0, 1]}"
    betas = "space.beta=[{left: 0.1, right: 0.2}, {left: 0.1, right: 0.3}]"
    run = search(base[0], grid, betas, "search={method: grid, prune: false}", out="grid")
    folder = run.folder
    assert len({trial.config for trial in folder.in_order()}) == len(folder.trials) == 3 * 3 * 2
    first = run.findings.replicates[0]
    accuracies = [folder.trials[number].test.accuracy for number in (0, 9)]
    assert (first.accuracy.mean, first.accuracy.deviation) == pytest.approx(
        (np.mean(accuracies), np.std(accuracies, ddof=1))
    )


def test_a_grid_past_the_limit_is_refused(base):
    many = list(range(1, 60))
    with pytest.raises(BadInput, match="the grid has more than the limit"):
        planned(base[0], f"space={{lr: {many}, weight_decay: {many}, hidden: {many}}}", "search={method: grid}")


def test_mixed_shapes_subsets_and_weights_are_searched(base):
    mixed = "space={router: [mlp, linear], hidden: [4, 8], experts: [[right], [right, left]]}"
    per_expert = ("space.error_weight={min: 0.5, max: 1}", "space.beta={left: {min: 0, max: 0.3}}")
    folder = search(
        base[0], mixed, *per_expert, "search={trials: 64, parallel: 16, method: random}", out="mixed"
    ).folder
    assert {(trial.config.router, trial.config.hidden) for trial in folder.in_order()} == {
        ("mlp", 4),
        ("mlp", 8),
        ("linear", None),
    }
    alone = [trial for trial in folder.in_order() if trial.config.parameters()["experts"] == "right"]
    assert alone and all(
        trial.validation.ratios[0] == 0 and "error_weight/left" not in trial.config.parameters() for trial in alone
    )


def test_a_users_surrogate_may_import_its_neighbours(base):
    (base[0].parent / "shapes.py").write_text("def square(x): return x * x\n")
    (base[0].parent / "mine.py").write_text("import shapes\ndef loss(log_p): return shapes.square(1 - log_p.exp())\n")
    assert search(base[0], "space.surrogate=mine:loss", out="own").summary["aiq"] > 0.8
    sources = planned(base[0], "space.surrogate=mine:loss")[0].surrogates["mine:loss"].sources
    assert [path.name for path in sources] == ["mine.py", "shapes.py"]


def test_a_users_module_may_not_take_the_name_of_ours(tmp_path):
    (tmp_path / "losses.py").write_text("def focal(log_p): return -log_p\n")
    with pytest.raises(BadInput, match=r"losses\.py has the name of one of"):
        planned(write(tmp_path), "space.surrogate=losses:focal")


def test_a_trial_that_diverges_fails_alone(base):
    run = search(base[0], "space.lr=[0.01, 1e30]", out="diverging")
    folder = run.folder
    assert all((trial.state == "failed") == (trial.config.lr > 1) for trial in folder.in_order())
    assert run.summary["trials"]["failed"] and run.summary["aiq"] > 0.8


@pytest.mark.parametrize(
    ("code", "message"), [("log_p.sum()", "returned something else"), ("1 / 0", "raised ZeroDivisionError")]
)
def test_a_users_surrogate_is_tried_before_the_sweep(base, code, message):
    (base[0].parent / "own.py").write_text(f"def loss(log_p): return {code}\n")
    with pytest.raises(BadInput, match=message):
        planned(base[0], "space.surrogate=[log, 'own:loss']")


@pytest.mark.parametrize("beta", [1.0, 1.01, 5])
def test_an_expert_that_is_dear_on_average_still_gets_its_cheap_rows(tmp_path, beta):
    """It is nearly free wherever the predictor is wrong, so the best rule loses next to nothing at any of these."""
    x = np.random.default_rng(0).normal(size=2000)
    columns = {"x": x, "small": x < -0.5, "large": np.ones(2000, bool), "usd": np.where(x < -0.7, 100, 0.1)}
    spec = space(
        data={"table": "answers.parquet", "features": ["x"], "trusted": ["x"]},
        predictor={"name": "small", "correct": "small"},
        experts=[{"name": "large", "correct": "large", "price": "usd"}],
        space={"beta": beta, "surrogate": "log"},
        search={"trials": 1},
    )
    assert search(write(tmp_path, columns, spec)).folder.trials[0].paper_losses[1] < 0.1


def test_an_expert_that_costs_more_than_an_error_on_every_row_is_masked(base):
    plan, _ = planned(base[0], "space={beta: {left: 1, right: 1.01}, n_experts: 2}")
    assert {tuple(member.usable) for member in plan.waves([]).next_pack().members} == {(True, True, False)}


def test_a_trial_that_is_older_than_a_dimension_still_informs_the_search(base):
    plan, _ = planned(base[0], "space.lr={min: 1e-3, max: 1e-2}", "search.trials=104")
    assert all("lr" not in trial.draws for trial in base[1].in_order())
    assert all(1e-3 <= trial.config.lr <= 1e-2 for trial in plan.waves(base[1].in_order()).next_pack().trials)
