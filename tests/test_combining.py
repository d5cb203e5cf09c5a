"""Combined answers."""

import json

import numpy as np
import pandas as pd
import pytest

from sweeper import BadInput, load_router
from sweeper.combining.fitting import with_combiner
from sweeper.report.page import write_report
from sweeper.table.source import in_memory
from tests.helpers import answers, command, picture, planned, search, space, write

NAMES = np.array(["Ant", "Bee", "Cow", "Dog"])
# By model, the chance of each answer (columns) to each label (rows). No model ever says Dog.
CONFUSIONS = {
    "small": [[0.7, 0.2, 0.1, 0], [0.2, 0.7, 0.1, 0], [0.3, 0.3, 0.4, 0], [0.9, 0.05, 0.05, 0]],
    "left": [[0.8, 0.1, 0.1, 0], [0.4, 0.5, 0.1, 0], [0.05, 0.05, 0.9, 0], [0.05, 0.9, 0.05, 0]],
    "right": [[0.6, 0.3, 0.1, 0], [0.1, 0.8, 0.1, 0], [0.1, 0.1, 0.8, 0], [0.1, 0.1, 0.8, 0]],
}
SPEC = space(
    data={"table": "answers.parquet", "label": "label", "classes": NAMES.tolist(), "fractions": [0.3, 0.1, 0.6]},
    predictor={"name": "small", "prediction": "small"},
    experts=[{"name": name, "prediction": name, "price": price} for name, price in (("left", 1), ("right", 2))],
    space={"answer": "combined", "epochs": 6},
    search={"trials": 8},
)


def independent(rows, seed):
    random = np.random.default_rng(seed)
    label = random.integers(4, size=rows)
    said = {
        name: (random.random((rows, 1)) > np.cumsum(chances, 1)[label]).sum(1).clip(0, 2)
        for name, chances in CONFUSIONS.items()
    }
    return pd.DataFrame({name: NAMES[codes] for name, codes in (said | {"label": label}).items()})


def bayes(table, models):
    codes = {name: np.searchsorted(NAMES, table[name]) for name in models}
    return NAMES[np.prod([np.array(CONFUSIONS[name]).T[codes[name]] for name in models], 0).argmax(1)]


NEW = independent(5000, 1)


@pytest.fixture(scope="module", params=[1, 2], ids=["one call", "two calls"])
def run(request, tmp_path_factory):
    file = write(tmp_path_factory.mktemp("combined"), independent(5000, 0), SPEC)
    return search(file, f"space.max_calls={request.param}", "goal.budget=1.5")


def test_the_combiner_comes_within_a_point_of_bayes_rule(run):
    combiner = run.router.combiner
    for asked in combiner.rules:
        models = ["small", *(run.router.models[expert] for expert in sorted(asked))]
        columns, inputs = read_columns(run, NEW)
        ours = np.mean(combiner.labels(asked, columns, inputs).to_numpy(zero_copy_only=False) == NEW.label)
        assert ours > np.mean(bayes(NEW, models) == NEW.label) - 0.01


def read_columns(run, table):
    columns = in_memory(table, list(CONFUSIONS)).read(list(CONFUSIONS))
    return columns, run.router.encoder.inputs(columns, len(table))


def test_the_label_may_be_one_that_no_model_gave_and_has_the_reported_accuracy(run):
    router = load_router(run.folder.path)
    labels = np.array(router.replay(NEW[router.columns])["label"].to_pylist())
    assert "Dog" in labels and np.mean(labels == NEW.label) == pytest.approx(router.accuracy, abs=0.03)
    assert run.summary["verdict"]["gain"] and run.summary["aiq"] > run.summary["baselines"]["alone"]["aiq"] + 0.1


@pytest.mark.parametrize("family", ["alone", "mix", "correctness", "two_stage"])
@pytest.mark.parametrize("junk", ["Dog", None])
def test_the_label_never_depends_on_an_expert_that_the_row_did_not_ask(run, family, junk):
    router, table = load_router(run.folder.path, budget=0.7, baseline=family), NEW.copy()
    before = router.replay(table)
    for expert in ("left", "right"):
        table.loc[[expert not in names for names in before["asked"].to_pylist()], expert] = junk
    assert not table.equals(NEW) and router.replay(table).equals(before)


@pytest.mark.parametrize("unavailable", [[], ["left"], ["small"]])
def test_stepping_agrees_with_replay_and_route_is_the_last_model_asked(run, unavailable):
    router, rows = load_router(run.folder.path, budget=2.5), NEW.head(40)
    for row, expected in zip(rows.to_dict("records"), router.replay(rows, unavailable).to_pylist(), strict=True):
        given = {}
        while (step := router.step({"small": row["small"]}, given, unavailable)).ask:
            given[step.ask] = row[step.ask]
        assert {"route": step.answer, "asked": list(given), "label": step.label} == expected
        assert step.answer == ["small", *given][-1] and step.answer not in unavailable


def test_route_refuses_and_the_commands_give_the_label(run, tmp_path):
    with pytest.raises(BadInput, match=r"combines answers.*replay"):
        load_router(run.folder.path).route(NEW)
    command("export", run.folder.path, "--out", tmp_path / "router")
    expected = load_router(run.folder.path).replay(NEW)["label"].to_pylist()
    for table, out, column in [(NEW, "a.csv", "combined_label"), (NEW.drop(columns="label"), "a.jsonl", "label")]:
        table.to_csv(tmp_path / "new.csv", index=False)
        for _ in range(2):  # It knows its own output again.
            command("route", tmp_path / "router", tmp_path / "new.csv", "--out", tmp_path / out)
        written = pd.read_csv(tmp_path / out) if out == "a.csv" else pd.read_json(tmp_path / out, lines=True)
        assert written[column].tolist() == expected
    assert "combined" in write_report(tmp_path, run.findings).read_text()


def test_a_table_without_the_experts_answers_is_told_that_they_are_needed(run, tmp_path):
    NEW.drop(columns="left").to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(BadInput, match=r'no column "left" in new\.csv.*what "left" answered'):
        command("route", run.folder.path, tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    with pytest.raises(BadInput, match=r'no column "left" in the table.*step\(row, answers\)'):
        load_router(run.folder.path).replay(NEW.drop(columns="left"))


@pytest.mark.parametrize(
    ("suffix", "classes"), [("parquet", [3, 10]), ("csv", [3, 10]), ("csv", ["007", "010"]), ("parquet", [False, True])]
)
def test_a_label_is_written_as_the_table_writes_it(tmp_path, suffix, classes):
    table = pd.DataFrame(answers(300))
    for column in ("label", "small_prediction", "left_prediction", "right_prediction"):
        table[column] = np.array(classes)[table[column] % 2]
    file = write(tmp_path, table)
    table.to_csv(tmp_path / "answers.csv", index=False)
    run = search(file, f"data.table=answers.{suffix}", "space={answer: combined, epochs: 1}", "search.trials=1")
    assert json.dumps(sorted(set(load_router(run.folder.path).replay(table)["label"].to_pylist()))) == json.dumps(
        classes
    )


@pytest.mark.parametrize("graded", [False, True])
def test_free_text_is_chosen_among_the_answers_in_hand(tmp_path, graded):
    """Each model is right when it is sure, so that the two together are right on three rows in four."""
    random, truth = np.random.default_rng(0), [f"Answer {n}" for n in range(1200)]
    table, models = pd.DataFrame({"label": truth}), []
    for name in ("small", "large"):
        sure = random.random(1200)
        table = table.assign(**{name: np.where(sure > 0.5, truth, [f"No {name} {n}" for n in range(1200)])})
        table = table.assign(**{f"{name}_sure": sure, f"{name}_ok": sure > 0.5})
        grades = {"correct": f"{name}_ok"} if graded else {}
        models.append({"name": name, "prediction": name, "confidence": f"{name}_sure", "price": len(models), **grades})
    spec = SPEC | {
        "data": {"table": "answers.parquet", "label": "label"},
        "predictor": models[0],
        "experts": models[1:],
    }
    played = load_router(search(write(tmp_path, table, spec)).folder.path, budget=1).replay(table).to_pandas()
    assert ((played.label == table.small) | (played.label == table.large)).all()
    assert np.mean(played.label == table.label) > 0.72


def test_grades_alone_cannot_be_combined(tmp_path):
    with pytest.raises(BadInput, match=r'"left" has only correct.*nothing to combine'):
        planned(write(tmp_path), "space.answer=combined", "experts[0]={name: left, correct: ok, price: 1}")


def test_the_test_rows_do_not_shape_the_combiner(tmp_path):
    columns, settings = answers(600), ("space={answer: [expert, combined], epochs: 2}", "search.trials=4")
    real = search(write(tmp_path / "real", columns), *settings)
    columns["label"][columns["split"] == "test"] = 0
    changed = search(write(tmp_path / "changed", columns), *settings)
    names = [[path.name for path in (run.folder.path / "router").glob("weights*")] for run in (real, changed)]
    assert names[0] == names[1]


def test_a_plain_sweep_says_what_combining_and_a_second_call_would_add(tmp_path):
    found = search(write(tmp_path, independent(5000, 0), SPEC), "space.answer=expert").summary
    best = max(point["test"]["deferral_accuracy"] for point in found["frontier"])
    possible = np.mean(bayes(NEW, ["small", "left"]) == NEW.label) - best
    assert found["prospects"]["answer: combined"]["value"] == pytest.approx(possible, abs=0.07)
    assert "max_calls: 2" in search(tmp_path / "costs.yaml", out="combined").summary["prospects"]


def test_it_is_silent_where_they_would_add_nothing(tmp_path):
    """`left` is right wherever another model is, and the mistakes say nothing."""
    for seed in range(4):
        random, columns = np.random.default_rng(seed), answers(1000, seed)
        for name, accuracy in (("left", 0.95), ("right", 0.6), ("small", 0.5)):
            right = np.arange(1000) * 0.618 % 1 < accuracy
            columns[f"{name}_prediction"] = np.where(right, columns["label"], random.integers(4, size=1000))
        assert search(write(tmp_path / str(seed), columns), "search.trials=2").summary["prospects"] == {}


def test_without_the_predictor_each_expert_gives_its_own_answer(run):
    played = load_router(run.folder.path, budget=2).replay(NEW, ["small"]).to_pandas()
    assert played.label.tolist() == [NEW.at[row, name] for row, name in played.route.items()]


def test_a_declared_class_that_no_row_has_leaves_the_labels_type_alone(tmp_path):
    run = search(
        write(tmp_path), "data.classes=[0, 1, 2, 3, abstain]", "space={answer: combined, epochs: 1}", "search.trials=1"
    )
    assert set(load_router(run.folder.path).replay(answers(200))["label"].to_pylist()) == {0, 1, 2, 3}


def test_routers_learn_from_a_loss_with_the_same_mean_and_less_noise(tmp_path):
    file = write(tmp_path, independent(10_000, 0), SPEC)
    plan, dataset = planned(file)
    data = with_combiner(dataset, plan.search_space).data
    real, smoothed = (loss[data.splits.train, data.models :] for loss in (data.outcomes.loss, data.training_loss))
    assert smoothed.mean(0) == pytest.approx(real.mean(0), abs=0.01)
    assert (smoothed.std(0) < 0.75 * real.std(0)).all() and set(np.unique(real)) == {0, 1}


def test_routers_that_read_images_learn_from_the_real_loss(tmp_path):
    random = np.random.default_rng(0)
    spec = space(space={"router": "resnet4", "answer": "combined"})
    spec["data"]["features"] = ["image"]
    plan, dataset = planned(write(tmp_path, answers(600) | {"image": [picture(0, random) for _ in range(600)]}, spec))
    data = with_combiner(dataset, plan.search_space).data
    assert data.outcomes.loss.shape[1] > data.models and np.array_equal(data.training_loss, data.outcomes.loss)
