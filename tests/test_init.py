import re

import numpy as np
import pandas as pd
import pytest

from sweeper import BadInput
from sweeper.onboarding.init import write_space
from tests.helpers import answers, planned


def guessed(folder, table):
    """The file that `init` writes, and what it says."""
    table.to_csv(folder / "log.csv")
    said = write_space(str(folder / "log.csv"), folder / "costs.yaml")
    return (folder / "costs.yaml").read_text(), said


def confirmed(text):
    """`text` with every comment that awaits confirming made a fact."""
    text = re.sub(r"(?m)^ *# To confirm.*\n", "", text)
    return re.sub(r"(?m)^(  +)# (?=[- ]*\w+:)", r"\1", text)


def initialised(folder, table, edit=str):
    text, said = guessed(folder, table)
    with pytest.raises(BadInput, match=r"an expert needs a price|required"):
        planned(folder / "costs.yaml")
    (folder / "costs.yaml").write_text(re.sub(r"price: # fill in.*", "price: 1", edit(text)))
    return planned(folder / "costs.yaml")[0].search_space.spec, said


def test_it_finds_the_models_and_offers_nothing_that_gives_the_answer_away(tmp_path):
    table = pd.DataFrame(answers())
    random = np.random.default_rng(1)
    table = table.assign(
        id=range(1500),
        topic=random.choice(["law", "art"], 1500),
        animal=np.array(["cat", "dog", "eel", "fox"])[table.label],
        flag=(table.small_prediction == table.label) + random.random(1500) / 2,
        left_tokens=random.integers(500, size=1500),
        best_model=random.choice(["left", "right"], 1500),
        left_usd=0.01,
    )
    spec, said = initialised(tmp_path, table)
    assert (spec.data.label, spec.data.split, spec.data.features) == ("label", "split", ["x", "topic"])
    assert spec.names == ["small", "left", "right"]
    assert spec.predictor.confidence == "small_confidence"
    assert all(f'Left out "{name}"' in said for name in ("id", "animal", "flag", "left_tokens", "best_model"))
    assert [expert.price for expert in spec.experts] == ["left_usd", 1]


def test_columns_may_bear_just_a_models_name(tmp_path):
    random = np.random.default_rng(0)
    prompts = [f"what is {number % 150} plus two" for number in range(200)]
    big = np.where(random.random(200) < 0.9, "yes", "no")
    big[3] = ""
    table = pd.DataFrame({"Prompt": prompts, "org/big: #1": big, "tiny": random.random(200) < 0.5})
    spec, _ = initialised(tmp_path, table, confirmed)
    assert [model.correct for model in spec.models] == ["tiny", "org/big: #1"]
    assert (spec.data.features, spec.data.group, spec.data.missing) == (["Prompt"], "Prompt", "wrong")


def test_bare_columns_of_answers_are_predictions(tmp_path):
    table = pd.DataFrame(answers()).rename(columns=lambda name: name.removesuffix("_prediction"))
    spec, _ = initialised(tmp_path, table)
    assert [model.prediction for model in spec.models] == ["small", "left", "right"]


def test_it_overwrites_nothing_and_says_when_it_finds_no_models(tmp_path):
    write_space(None, tmp_path / "costs.yaml")
    assert planned(tmp_path / "costs.yaml")[0].manifest.trials == 256
    with pytest.raises(BadInput, match="already exists"):
        write_space(None, tmp_path / "costs.yaml")
    (tmp_path / "t.csv").write_text("a,b\n5,7\n6,9\n")
    with pytest.raises(BadInput, match="found 0 models"):
        write_space(str(tmp_path / "t.csv"), tmp_path / "other.yaml")


def llm_log(rows=600, **more):
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {name: make(random, rows) for name, make in more.items()}
        | {
            "question": [f"what is the sum of {number // 2} and 1,000" for number in range(rows)],
            "gpt-4_correct": np.repeat(random.random(rows // 2) < 0.9, 2),
            "small_correct": np.repeat(random.random(rows // 2) < 0.5, 2),
        }
    )


def fractions(random, rows):
    return random.random(rows)


def flags(random, rows):
    return random.random(rows) < 0.9


def counts(random, rows):
    return random.integers(500, size=rows)


def essays(random, rows):
    return [f"well I think that it is {number}" for number in random.integers(10**6, size=rows)]


@pytest.mark.parametrize(
    "more",
    [
        {"gpt-4_success": flags, "small_ok": flags},
        {"difficulty_score": fractions},
        {"difficulty_score": fractions, "toxicity_score": fractions},
        {"p_verifier": fractions},
        {"both_correct": flags, "grammar_correct": flags, "is_correct_format": flags, "bert_score": fractions},
        {"small_response": essays, "gold_answer": counts},
        {"total_tokens": counts, "gpt4_tokens": counts, "small_tokens": counts, "small_duration_ms": counts},
    ],
    ids=lambda more: next(iter(more)),
)
def test_other_columns_of_a_log_become_neither_models_nor_features(tmp_path, more):
    spec, _ = initialised(tmp_path, llm_log(**more))
    assert [model.columns() for model in spec.models] == [{"correct": "small_correct"}, {"correct": "gpt-4_correct"}]
    assert (spec.data.features, spec.data.group) == (["question"], "question")


def test_a_score_beside_correct_is_a_confidence(tmp_path):
    spec, _ = initialised(tmp_path, llm_log(small_score=fractions))
    assert spec.predictor.columns() == {"correct": "small_correct", "confidence": "small_score"}


def test_a_probability_of_the_label_is_no_grade(tmp_path):
    random = np.random.default_rng(0)
    label = random.integers(2, size=300)
    scores = {f"{name}_score": (label + 2 * random.random(300)) / 3 for name in ("small", "large")}
    with pytest.raises(BadInput, match="follows the label"):
        initialised(tmp_path, pd.DataFrame({"label": label} | scores))


def questions(rows=120, **columns):
    random = np.random.default_rng(0)
    made = {name: make(random, rows) if callable(make) else make for name, make in columns.items()}
    return pd.DataFrame({"question": [f"how far is it to town {number}" for number in range(rows)]} | made)


def coin(random, rows):
    return random.random(rows) < 0.5


def test_a_flag_beside_two_models_is_a_feature(tmp_path):
    table = questions(follow_up=coin, small_talk=coin, **{"wren-3b": coin, "org/heron": flags})
    spec, _ = initialised(tmp_path, table)
    assert (spec.names, spec.data.features) == (["wren-3b", "org/heron"], ["question", "follow_up", "small_talk"])


def test_models_that_only_the_values_suggest_are_comments_to_confirm(tmp_path):
    spec, said = initialised(tmp_path, questions(north=coin, south=flags), confirmed)
    assert spec.names == ["north", "south"] and "Perhaps a model" in said


@pytest.mark.parametrize("words", [("PASS", "FAIL"), ("correct", "Incorrect"), ("✓", "✗")])
def test_words_for_right_and_wrong_are_grades(tmp_path, words):
    table = questions(small_status=np.resize(words, 120), large_status=np.resize([words[0]] * 3 + [words[1]], 120))
    initialised(tmp_path, table)
    models = planned(tmp_path / "costs.yaml")[1].overview.models
    assert {name: model.accuracy for name, model in models.items()} == {"small": 0.5, "large": 0.75}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"worker_id": [7, 8, 9] * 40, "answer": counts, "urgent": coin}, "no column of grades"),
        ({"acc": coin, "acc_norm": coin, "acc_stderr": fractions}, "the log of one model.*one folder"),
        ({"small_score": counts, "large_score": counts}, '"small_score" holds .* from 0 to 1'),
        ({"small_correct": ["good", "poor"] * 60, "large_correct": coin}, '"small_correct" holds "good"'),
        ({"label": [0, 1] * 60, "a_pred": ["cat"] * 120, "b_pred": ["dog"] * 120}, '"cat".*the labels are "0", "1"'),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_table_without_two_models_is_refused_with_the_cause(tmp_path, columns, message):
    with pytest.raises(BadInput, match=message):
        guessed(tmp_path, questions(**columns))


def test_what_only_the_user_can_settle_is_left_to_them(tmp_path):
    table = pd.DataFrame(answers()).astype({"left_prediction": object, "right_prediction": object})
    table.loc[5, "left_prediction"] = None
    table.loc[::2, "right_prediction"] = "(" + table.right_prediction.astype(str) + ")"
    text, said = guessed(tmp_path, table)
    assert "  # missing: wrong" in text and "  # stray_answers: wrong" in text and "50.0% of the answers" in said
    assert 'Guessed that "small" is the predictor' in said


def test_the_chance_of_a_class_is_not_written_as_a_confidence(tmp_path):
    random = np.random.default_rng(0)
    label = random.integers(2, size=300)
    chance = (label + 2 * random.random(300)) / 3
    table = pd.DataFrame({"label": label, "small_pred": 1 * (chance > 0.5), "small_prob": chance, "large_pred": label})
    spec, said = initialised(tmp_path, table)
    assert spec.predictor.confidence is None and spec.data.features == [] and "the chance of one class" in said


def test_a_split_with_no_training_rows_is_not_used(tmp_path):
    assert initialised(tmp_path, questions(small_correct=coin, large_correct=flags, split="test"))[0].data.split is None


@pytest.mark.parametrize("name", ["question_id", "qid", "idx", "problem", "sampleId", "patient"])
def test_a_whole_number_id_that_repeats_is_the_group(tmp_path, name):
    table = questions(600, small_correct=coin, large_correct=flags, **{name: np.arange(600) % 120})
    spec, _ = initialised(tmp_path, table)
    assert (spec.data.group, spec.data.features) == (name, ["question"])


def test_a_group_that_straddles_the_tables_splits_is_a_comment(tmp_path):
    table = pd.DataFrame(answers()).assign(item_id=np.arange(1500) // 5)
    spec, _ = initialised(tmp_path, table)
    assert spec.data.group is None and "# group: item_id" in (tmp_path / "costs.yaml").read_text()


DAYS = pd.date_range("2026-03-01", periods=60).repeat(2)


@pytest.mark.parametrize(
    ("name", "values", "is_set"),
    [
        ("created_at", DAYS, True),
        ("stamp", DAYS, True),
        ("day", np.arange(120) // 4, True),
        ("ts", DAYS.astype("datetime64[ms]").astype(int), True),
        ("created", DAYS.astype("datetime64[s]").astype(int), True),
        ("date", DAYS.strftime("%d/%m/%Y"), False),
        ("birth_date", np.random.default_rng(0).permutation(DAYS), False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_time_is_set_where_name_and_values_agree(tmp_path, name, values, is_set):
    spec, _ = initialised(tmp_path, questions(small_correct=coin, large_correct=flags, **{name: values}))
    assert (spec.data.time, spec.data.features) == (name if is_set else None, ["question"])
    assert f"{'  ' if is_set else '# '}time: {name}" in (tmp_path / "costs.yaml").read_text()


def test_an_id_of_a_kind_of_input_is_no_group(tmp_path):
    table = questions(600, small_correct=coin, large_correct=flags, category_id=np.arange(600) % 35)
    assert initialised(tmp_path, table)[0].data.group is None


def test_a_status_and_a_score_under_one_name_make_a_model(tmp_path):
    columns = {
        f"acme:{name} {word}": np.resize(values, 120)
        for name in ("wren", "heron")
        for word, values in (("Status", ["PASS", "FAIL"]), ("Score", [1, 0]))
    }
    assert initialised(tmp_path, questions(**columns))[0].names == ["acme:wren", "acme:heron"]
