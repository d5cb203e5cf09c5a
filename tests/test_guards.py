"""Tables that can be read, but on which a sweep would report something untrue."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sweeper
from sweeper import BadInput
from tests.helpers import answers, planned, search, space, write

TABLE = pd.DataFrame(answers()).drop(columns="split")
RIGHT = TABLE.left_prediction == TABLE.label
NOISE = np.random.default_rng(1).random(1500)
DAY = np.arange(1500) // 25
DATES = pd.Timestamp("2026-03-01") + pd.to_timedelta(DAY, "D")


def with_feature(folder, name, values, *overrides):
    spec = space(data={"table": "answers.parquet", "label": "label", "features": ["x", name]})
    return planned(write(folder, TABLE.assign(**{name: values}), spec), *overrides)[1]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("flag", RIGHT, 'is a copy of whether "left" was right'),
        ("flag", np.where(RIGHT ^ (NOISE < 0.01), "good", "bad"), 'is a copy of whether "left" was right'),
        ("flag", 7 - 3 * RIGHT + NOISE, 'is a copy of whether "left" was right'),
        ("vector", list(np.column_stack([NOISE, RIGHT, NOISE**2])), 'is a copy of whether "left" was right'),
        ("vector", list(np.column_stack([*[NOISE] * 40, RIGHT])), 'is a copy of whether "left" was right'),
        ("animal", np.array(["cat", "dog", "eel", "fox"])[TABLE.label], "is a copy of the label"),
        (
            "size",
            np.where(RIGHT, NOISE * RIGHT.mean(), 1 - NOISE * (1 - RIGHT.mean())),
            'all but decides whether "left"',
        ),
        ("left_loss", np.where(RIGHT, NOISE, 1 / NOISE), 'all but decides whether "left" was right'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_feature_that_holds_an_outcome_is_refused_unless_trusted(tmp_path, name, values, reason):
    with pytest.raises(BadInput, match=f'data.features: "{name}" {reason}.*data.trusted'):
        with_feature(tmp_path, name, values)
    assert with_feature(tmp_path, name, values, f"data.trusted={name}").warnings == []


def test_a_good_predictors_own_answer_is_no_copy_of_the_label(tmp_path):
    own = TABLE.label.where(NOISE > 0.02, (TABLE.label + 1) % 4)
    table = TABLE.assign(small_correct=own == TABLE.label, guess=own)
    spec = space(data={"table": "answers.parquet", "label": "label", "features": ["guess"]})
    assert planned(write(tmp_path, table, spec), "predictor={name: small, correct: small_correct}")[1].warnings == []


def test_text_with_graders_remark_is_rejected_unless_trusted(tmp_path):
    remarks = [
        f"case {number} was {'fine' if right else 'poor'} overall"
        for number, right in enumerate(TABLE.small_prediction == TABLE.label)
    ]
    with pytest.raises(BadInput, match=r'the words of "remark" all but decide.*data\.trusted'):
        with_feature(tmp_path, "remark", remarks)
    assert with_feature(tmp_path, "remark", remarks, "data.trusted=remark").warnings == []


def test_a_feature_that_may_be_honest_is_named_and_kept(tmp_path):
    assert 'only after "left" has answered' in with_feature(tmp_path, "left_tokens", NOISE).warnings[0]
    assert with_feature(tmp_path, "size", RIGHT + 3 * NOISE).warnings == []


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("day", DAY),
        ("day", np.random.default_rng(0).permutation(DAY)),
        ("when", DATES),
        ("when", DATES + pd.to_timedelta(NOISE, "D")),
        ("when", np.random.default_rng(0).permutation(DATES.strftime("%Y-%m-%d"))),
        ("created_at", DATES.astype("datetime64[s]").astype(int)),
        ("partition", DATES.strftime("%Y%m%d").astype(int)),
        ("when", DATES.strftime("%-d %B %Y")),
        ("tag", [f"Week {day // 7}" for day in DAY]),
        ("month", np.array(["jan", "feb", "mar", "apr", "may", "jun"])[DAY // 10]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_feature_that_only_names_a_period_needs_data_time(tmp_path, name, values):
    with pytest.raises(BadInput, match=f'"{name}" only names a period.*Set data.time'):
        with_feature(tmp_path, name, values)
    assert with_feature(tmp_path, name, values, "data.time=x").overview.rows == 1500


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("hour", np.arange(1500) % 24),
        ("day", np.array(["mon", "tue", "wed", "thu", "fri"])[DAY % 5]),
        ("season", np.array(["2011-12", "2019-20", "2020-21"])[DAY % 3]),
        ("subject", np.array(["art", "law", "maths"])[DAY // 20]),
        ("sent", np.random.default_rng(0).permutation(DATES + pd.to_timedelta(NOISE, "D"))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_comes_round_again_is_no_period(tmp_path, name, values):
    assert name in with_feature(tmp_path, name, values).overview.features


def test_by_time_the_verdict_is_that_of_later_days(tmp_path):
    """Each day one of the two models has a good day. Nothing tells which, on a day to come."""
    random = np.random.default_rng(0)
    good = (random.random(60) < 0.5)[DAY]
    columns = {"day": DAY, "cheap": np.where(good, 0.9, 0.4) > NOISE, "dear": np.where(good, 0.4, 0.9) > NOISE}
    spec = space(
        data={"table": "answers.parquet", "features": ["day"], "time": "day"},
        predictor={"name": "cheap", "correct": "cheap"},
        experts=[{"name": "dear", "correct": "dear", "price": 1}],
    )
    found = search(write(tmp_path, columns, spec), "goal.budget=1").summary
    best = max(model["test"]["deferral_accuracy"] for model in found["models"])
    assert found["pick"]["test"]["deferral_accuracy"] < best + 0.05


def with_answers(folder, *overrides, **columns):
    return planned(write(folder, pd.DataFrame(answers()).assign(**columns)), *overrides)[1]


@pytest.mark.parametrize(
    ("left", "message"),
    [
        (np.where(NOISE < 0.2, "(" + TABLE.left_prediction.astype(str) + ")", TABLE.left_prediction), r'"\(\d\)"'),
        (TABLE.left_prediction + 1, "numbered 1 too high"),
    ],
    ids=["decorated", "off by one"],
)
def test_many_answers_outside_the_labels_stop_the_sweep(tmp_path, left, message):
    left = pd.Series(left).astype(str)
    with pytest.raises(BadInput, match=f'column "left_prediction": .*{message}.*data.stray_answers: wrong'):
        with_answers(tmp_path, left_prediction=left)
    dataset = with_answers(tmp_path, "data.stray_answers=wrong", left_prediction=left)
    assert dataset.overview.models["left"].accuracy == pytest.approx((left == TABLE.label.astype(str)).mean())


@pytest.mark.parametrize("classes", [100, 1000])
def test_classes_off_by_one_are_found_among_many_classes(tmp_path, classes):
    label = np.arange(1500) % classes
    shifted = np.where(NOISE < 0.02, label, label - 1)
    with pytest.raises(BadInput, match="numbered 1 too low"):
        with_answers(tmp_path, label=label, small_prediction=label, right_prediction=label, left_prediction=shifted)


def test_a_few_stray_answers_are_noted_and_free_text_has_none(tmp_path):
    few = TABLE.left_prediction.where(NOISE > 0.02, 9)
    assert 'such as "9", are no label' in with_answers(tmp_path, left_prediction=few).warnings[0]
    sums = {name: TABLE[name] + 10 * np.arange(1500) for name in TABLE if name.endswith(("label", "prediction"))}
    assert with_answers(tmp_path, **sums).warnings == []


@pytest.mark.parametrize(("label", "share"), [(-1, 0.01), (99, 0.2)])
def test_a_label_that_no_model_ever_answers_is_refused_unless_it_is_a_class(tmp_path, label, share):
    labels = TABLE.label.where(share < NOISE, label)
    with pytest.raises(BadInput, match=f'"{label}" is a label that no model ever answers'):
        with_answers(tmp_path, label=labels)
    assert with_answers(tmp_path, f"data.classes=[0, 1, 2, 3, {label}]", label=labels).overview.rows == 1500


def test_a_model_that_sometimes_abstains_with_minus_one_does_not_make_it_a_class(tmp_path):
    abstaining = TABLE.left_prediction.where(np.arange(1500) % 100 > 0, -1)
    with pytest.raises(BadInput, match='"-1" is a label that no model'):
        with_answers(tmp_path, label=TABLE.label.where(NOISE > 0.2, -1), left_prediction=abstaining)


def accuracies(dataset):
    return [model.accuracy for model in dataset.overview.models.values()]


def test_minus_one_is_a_class_where_models_answer_it(tmp_path):
    signs = {name: TABLE[name] - 1 for name in TABLE if name.endswith(("label", "prediction"))}
    assert accuracies(with_answers(tmp_path, **signs)) == accuracies(with_answers(tmp_path))


def test_codes_that_are_one_number_stay_apart_or_are_refused(tmp_path):
    codes = np.array(["4.1", "4.10", "4.2", "04.2"])
    coded = {name: codes[TABLE[name]] for name in TABLE if name.endswith(("label", "prediction"))}
    listed = f"data.classes={json.dumps(codes.tolist())}"
    assert accuracies(with_answers(tmp_path, listed, **coded)) == accuracies(with_answers(tmp_path))
    with pytest.raises(BadInput, match=r"holds both .*List the classes"):
        with_answers(tmp_path, **coded)
    with pytest.raises(BadInput, match=r'lists "4\.1" twice'):
        with_answers(tmp_path, "data.classes=[4.1, 4.10]", **coded)


def test_a_files_class_names_match_answers_in_words(tmp_path):
    names = ["low", "mid", "high", "top"]
    expected = accuracies(with_answers(tmp_path))
    table = pa.table(answers() | {"left_prediction": np.array(names)[TABLE.left_prediction]})
    described = {"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}}
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(described)}), tmp_path / "answers.parquet")
    assert accuracies(planned(tmp_path / "costs.yaml")[1]) == expected


def test_a_dry_run_returns_and_shows_what_was_read(tmp_path, capsys):
    table = pd.DataFrame(answers()).assign(usd=NOISE)
    table["left_prediction"] = table.left_prediction.where(table.index >= 150)
    file = write(tmp_path, table)
    found = sweeper.run(file, tmp_path / "run", overrides=["data.missing=wrong", "experts.0.price=usd"], dry_run=True)
    accuracy = (table.left_prediction == table.label).mean()
    assert found["workers"] >= 1 and found["table"]["features"] == {"x": "number"}
    assert (found["table"]["rows"], found["table"]["units"]) == (1500, 1500)
    assert found["table"]["models"]["left"] == pytest.approx(
        {"accuracy": accuracy, "answered": 0.9, "price": NOISE.mean()}
    )
    shown = capsys.readouterr().out
    assert (
        f"left {accuracy:.1%} 90.0% {NOISE.mean():.4g}" in " ".join(shown.split()).replace(" %", "%")
        and "x (number)" in shown
    )
