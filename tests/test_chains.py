import numpy as np
import pandas as pd
import pytest

from sweeper import BadInput, load_router
from tests.helpers import planned, search, space, write

ROWS, ERROR_PRICE = 10_000, 20
SPEC = space(
    data=space()["data"] | {"trusted": ["x"]},
    experts=[
        {"name": "scout", "prediction": "scout_prediction", "confidence": "scout_confidence", "price": 1},
        {"name": "sage", "prediction": "sage_prediction", "price": 8},
    ],
    goal={"error_price": ERROR_PRICE},
    space={"max_calls": [1, 2], "epochs": 8},
    search={"trials": 64, "parallel": 16},
)


def two_calls_needed():
    """The predictor is right where x > 0.5. The scout is right on 60 % of rows and says when; the sage always is.

    At this error price the best policy keeps the predictor's answer where x > 0.5, else asks the scout, and
    asks the sage only if the scout is unsure. It is always right.
    """
    random = np.random.default_rng(0)
    label, x, sure = random.integers(5, size=ROWS), random.normal(size=ROWS), random.random(ROWS) < 0.6
    wrong = (label + random.integers(1, 5, size=(2, ROWS))) % 5
    return pd.DataFrame(
        {
            "split": np.resize(["train", "train", "train", "validation", "test"], ROWS),
            "label": label,
            "x": x,
            "small_prediction": np.where(x > 0.5, label, wrong[0]),
            "small_confidence": random.random(ROWS),
            "scout_prediction": np.where(sure, label, wrong[1]),
            "scout_confidence": 50 * sure + 40 * random.random(ROWS),
            "sage_prediction": label,
        }
    )


TABLE = two_calls_needed()


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    run = search(write(tmp_path_factory.mktemp("chain"), TABLE, SPEC))
    return load_router(run.folder.path), run.summary, run.folder


def test_the_sweep_comes_within_a_point_of_the_best_policy(chain):
    router, summary, folder = chain
    rows = TABLE[TABLE.split == "test"]
    best = ((rows.x <= 0.5) * (1 + 8 * (rows.scout_confidence < 50))).mean() / ERROR_PRICE
    pick = summary["pick"]["test"]
    assert router.max_calls == 2
    assert 1 - pick["deferral_accuracy"] + pick["cost"] / ERROR_PRICE < best + 0.01
    one_call = [
        trial.validation.deferral_loss(ERROR_PRICE) for trial in folder.in_order() if trial.config.max_calls == 1
    ]
    assert min(one_call) > best + 0.05


def test_a_row_pays_for_every_expert_asked(chain):
    router, summary, _ = chain
    asked = router.replay(TABLE[TABLE.split == "test"].drop(columns="label"))["asked"].to_pylist()
    assert {tuple(names) for names in asked} >= {(), ("scout",), ("scout", "sage")}
    pick = summary["pick"]["test"]
    assert pick["cost"] == pytest.approx(np.mean([("scout" in names) + 8 * ("sage" in names) for names in asked]))
    assert pick["deferral_ratio/scout"] == pytest.approx(np.mean(["scout" in names for names in asked]))
    assert pick["deferral_ratio"] == pytest.approx(np.mean([bool(names) for names in asked]))


@pytest.mark.parametrize("value", [3, 1e30, np.nan, "skipped"])
def test_an_expert_that_a_row_never_asked_changes_nothing_for_it(chain, value):
    before = chain[0].replay(TABLE)
    table = TABLE.astype(
        dict.fromkeys(
            ["scout_prediction", "scout_confidence", "sage_prediction"], type(value) if value == "skipped" else float
        )
    )
    for expert in ("scout", "sage"):
        unasked = [expert not in names for names in before["asked"].to_pylist()]
        assert sum(unasked) > 1000
        table.loc[unasked, table.columns.str.startswith(expert)] = value
    assert chain[0].replay(table).equals(before)


@pytest.mark.parametrize("unavailable", [[], ["scout"], ["small"]])
def test_stepping_agrees_with_replay(chain, unavailable):
    router, rows = chain[0], TABLE.head(150)
    for row, expected in zip(rows.to_dict("records"), router.replay(rows, unavailable).to_pylist(), strict=True):
        live = {key: row[key] for key in ("x", "small_prediction", "small_confidence")}
        says = {
            "scout": {"prediction": row["scout_prediction"], "confidence": row["scout_confidence"]},
            "sage": row["sage_prediction"],
        }
        answers = {}
        while (step := router.step(live, answers, unavailable)).ask:
            answers[step.ask] = says[step.ask]
        assert {"route": step.answer, "asked": list(answers)} == expected
        assert step.answer not in unavailable


def test_misuse_of_a_chain_is_explained(chain):
    router = chain[0]
    with pytest.raises(BadInput, match=r"replay\(table\).*step\(row, answers\)"):
        router.route(TABLE)
    with pytest.raises(BadInput, match="answers that map experts"):
        router.step(TABLE.iloc[0].to_dict(), ["scout"])
    with pytest.raises(BadInput, match='must be a map with "prediction", "confidence"'):
        router.step(TABLE.iloc[0].to_dict(), {"scout": 3})
    with pytest.raises(BadInput, match='is no answer, and the row asks "sage"'):
        router.replay(TABLE.assign(sage_prediction=None))


def test_a_one_call_router_steps_too(searched):
    router, row = (load_router(searched / "run", budget=2), {"x": 2.0, "small_prediction": 1, "small_confidence": 0.01})
    assert router.step(row).ask == "right"
    assert router.step(row, {"right": 3}).answer == "right"


def test_a_chain_needs_answers(tmp_path):
    file = write(tmp_path, TABLE.head(50), SPEC)
    with pytest.raises(BadInput, match='"sage" has only correct, so a chain has no answer to look at'):
        planned(file, "experts[1]={name: sage, correct: x2, price: 8}")


def test_a_chain_keeps_its_budget_during_an_outage(chain):
    router = load_router(chain[2].path, budget=2.5)
    asked = router.replay(TABLE, unavailable=["scout"])["asked"].to_pylist()
    assert router.max_calls == 2 and router.keeps_goal_without(["scout"])
    assert 2 < np.mean([8 * len(names) for names in asked]) <= 2.6


@pytest.mark.parametrize("answer", ["expert", "combined"])
def test_among_many_experts_a_chain_asks_a_shortlist(tmp_path, answer):
    random, table = np.random.default_rng(1), TABLE.head(1500)
    table = table.assign(**{f"e{n}": np.where(random.random(1500) < 0.3, table.label, n % 5) for n in range(14)})
    poor = [{"name": f"e{n}", "prediction": f"e{n}", "price": 2} for n in range(14)]
    file = write(tmp_path, table, SPEC | {"experts": poor[:7] + SPEC["experts"] + poor[7:]})
    run = search(
        file, f"space={{max_calls: 3, epochs: 10, answer: {answer}}}", "search={trials: 8}", "goal={budget: 4.5}"
    )
    assert {8, 9} < set(run.folder.manifest().shortlist) and "shortlist" in " ".join(run.findings.notes)
    router = load_router(run.folder.path, baseline="two_stage")
    played = router.replay(table[router.columns]).to_pandas()
    said = (
        played.label
        if answer == "combined"
        else [table.at[n, f"{name}_prediction" if len(name) > 3 else name] for n, name in played.route.items()]
    )
    assert router.max_calls == 3 and np.mean(said == table.label) > 0.92


def test_named_experts_that_fit_are_all_kept(tmp_path):
    many = [{"name": f"e{number}", "prediction": "sage_prediction", "price": 1} for number in range(12)]
    file = write(tmp_path, TABLE.head(200), SPEC | {"experts": many})
    dataset = planned(file, "space={max_calls: 3, experts: [[e0, e1, e2, e3, e4, e9]]}")[1]
    assert dataset.shortlist == (1, 2, 3, 4, 5, 10) and "shortlist" not in " ".join(dataset.notes)
