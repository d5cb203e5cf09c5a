"""Input that is written otherwise than in training is read as meant, or rejected."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

from sweeper import BadInput, load_router
from tests.helpers import command, search, space, write

CLASSES = np.array(["negative", "neutral", "positive"])
SCORE_TYPES = {
    "logits": lambda logits: logits,
    "log-probabilities": lambda logits: log_softmax(logits, 1),
    "probabilities": lambda logits: softmax(logits, 1),
    "percentages": lambda logits: 100 * softmax(logits, 1),
}
CONFIDENCE_TYPES = {"fractions": lambda p: p, "percentages": lambda p: 100 * p, "logarithms": np.log}


def make_table(row_count, seed, score_type="logits", confidence_type="fractions"):
    generator = np.random.default_rng(seed)
    label = generator.integers(3, size=row_count)
    logits = 2 * generator.normal(size=(row_count, 3)) + 2.5 * np.eye(3)[label]
    is_sparse = generator.random(row_count) < 0.9
    return pd.DataFrame(
        {
            "label": CLASSES[label],
            "question": [
                " ".join(f"w{word}" for word in words) for words in generator.integers(90, size=(row_count, 9))
            ],
            "topic": generator.choice(["art", "law"], row_count),
            "customer": [f"c{number}" for number in generator.integers(40, size=row_count)],
            "flag": np.where(is_sparse, "", "urgent"),
            "coupon": np.where(is_sparse, "", [f"k{number}" for number in generator.integers(500, size=row_count)]),
            "rate": generator.random(row_count),
            "small_scores": SCORE_TYPES[score_type](logits).tolist(),
            "small": CLASSES[logits.argmax(1)],
            "small_confidence": CONFIDENCE_TYPES[confidence_type](softmax(logits, 1).max(1)),
            "large": CLASSES[np.where(generator.random(row_count) < 0.95, label, (label + 1) % 3)],
        }
    )


def train_router(directory, predictor, table, features=(), **dimensions):
    config = space(
        data={"table": "answers.parquet", "label": "label", "classes": CLASSES.tolist(), "features": list(features)},
        predictor={"name": "small", **predictor},
        experts=[{"name": "large", "prediction": "large", "price": 1}],
        space={"epochs": 1, **dimensions},
        search={"trials": 1},
    )
    run_directory = search(write(directory, table, config), "data.folds=1").folder.path
    return load_router(run_directory, budget=0.5, baseline="correctness")


def assert_rejected_everywhere(router, table, message, single_row=True):
    calls = [router.replay, router.scores, router.prices, lambda rows: router.replay(rows, capacity={"large": 5})]
    calls += [] if router.needs_answers else [router.route]
    for call in calls + [lambda rows: router.step(rows.iloc[0].to_dict())] * single_row:
        with pytest.raises(BadInput, match=message):
            call(table)


def assert_accepted(router, table):
    routes = router.replay(table)["route"].to_pylist()
    assert [router.replay(table.iloc[[index]])["route"][0].as_py() for index in range(40)] == routes[:40]


@pytest.mark.parametrize("trained_type", SCORE_TYPES)
def test_scores_of_another_type_are_rejected(tmp_path, trained_type):
    router = train_router(tmp_path, {"scores": "small_scores"}, make_table(600, 0, trained_type))
    assert_accepted(router, make_table(2000, 1, trained_type))
    for given_type in SCORE_TYPES.keys() - {trained_type}:
        # One row of log-probabilities is also a valid row of logits.
        is_ambiguous = (trained_type, given_type) == ("logits", "log-probabilities")
        message = f"small_scores.*trained on {trained_type}"
        assert_rejected_everywhere(router, make_table(50, 1, given_type), message, single_row=not is_ambiguous)


@pytest.mark.parametrize("trained_type", CONFIDENCE_TYPES)
def test_confidence_on_another_scale_is_rejected(tmp_path, trained_type):
    predictor = {"prediction": "small", "confidence": "small_confidence"}
    router = train_router(tmp_path, predictor, make_table(600, 0, confidence_type=trained_type))
    assert_accepted(router, make_table(2000, 1, confidence_type=trained_type))
    for given_type in CONFIDENCE_TYPES.keys() - {trained_type}:
        table = make_table(50, 1, confidence_type=given_type).sort_values("small_confidence").iloc[25:]
        assert_rejected_everywhere(router, table, "small_confidence.*another scale")


@pytest.fixture(scope="module")
def feature_router_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("features")
    features = ["question", "topic", "customer", "flag", "coupon", "rate"]
    train_router(directory, {"prediction": "small", "confidence": "small_confidence"}, make_table(1500, 0), features)
    command("export", directory / "run", "--out", directory / "router", "--budget", 0.5, "--baseline", "correctness")
    return directory / "router"


@pytest.mark.parametrize("column", ["question", "topic", "customer"])
@pytest.mark.parametrize("empty_cell", ["", None, " ", "NA"])
def test_wholly_empty_feature_is_rejected_but_one_empty_cell_is_routed(feature_router_directory, column, empty_cell):
    router = load_router(feature_router_directory)
    table = make_table(8, 1)
    empty_table = table.assign(**{column: empty_cell})
    assert_rejected_everywhere(router, empty_table, f'"{column}": is empty on all 8 rows', single_row=False)
    assert len(router.route(empty_table.head(1))) == 1
    assert len(router.route(pd.concat([empty_table.head(1), table]))) == 9


def test_feature_that_was_mostly_empty_in_training_may_be_empty(feature_router_directory):
    assert len(load_router(feature_router_directory).route(make_table(200, 1).assign(flag="", coupon=""))) == 200


def test_batch_of_the_least_confident_training_rows_is_routed(tmp_path):
    table = make_table(1500, 0).assign(small_confidence=np.random.default_rng(0).lognormal(2.2, 1.1, 1500))
    router = train_router(tmp_path, {"prediction": "small", "confidence": "small_confidence"}, table)
    assert len(router.route(table.nsmallest(40, "small_confidence"))) == 40


def test_route_command_rejects_a_file_without_prompts(feature_router_directory, tmp_path):
    make_table(8, 1).assign(question="").to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(BadInput, match=r'new\.csv, column "question": is empty on all 8 rows'):
        command("route", feature_router_directory, tmp_path / "new.csv", "--out", tmp_path / "routed.csv")
    assert not (tmp_path / "routed.csv").exists()


def test_numeric_feature_in_percent_is_rejected(feature_router_directory):
    table = make_table(50, 1)
    router = load_router(feature_router_directory)
    assert_rejected_everywhere(router, table.assign(rate=100 * table.rate), '"rate".*percentage', single_row=False)
    assert len(router.route(table.assign(rate=3 * table.rate))) == 50


def test_predictions_in_another_vocabulary_are_rejected(feature_router_directory):
    table = make_table(50, 1)
    router = load_router(feature_router_directory)
    codes = np.searchsorted(CLASSES, table.small)
    assert_rejected_everywhere(router, table.assign(small=codes), "none of the answers")
    renamed = table.assign(small=[f"LABEL_{code}" for code in codes])
    assert_rejected_everywhere(router, renamed, "none of the answers", single_row=False)
    assert router.scores(table.assign(small=table.small.str.title() + ".")).equals(router.scores(table))
    assert len(router.route(table.head(1).assign(small="mixed"))) == 1


@pytest.fixture(scope="module")
def combining_router(tmp_path_factory):
    predictor = {"prediction": "small", "confidence": "small_confidence"}
    return train_router(tmp_path_factory.mktemp("combining"), predictor, make_table(600, 0), answer="combined")


@given(st.sampled_from(["{}.", "**{}**", '"{}"', " {}!\n", "({}).", "`{}`"]), st.sampled_from([str.title, str.upper]))
def test_punctuation_around_an_answer_is_ignored(combining_router, template, change_case):
    answer = template.format(change_case("positive"))
    assert combining_router.step({"small": "negative", "small_confidence": 0.4}, {"large": answer}).label == "positive"


def test_replay_reads_punctuated_answers_as_meant(combining_router):
    table = make_table(200, 1)
    assert combining_router.replay(table.assign(large=table.large + ".")).equals(combining_router.replay(table))


@pytest.mark.parametrize("answer", ["The sentiment is positive", "LABEL_2", 2])
def test_answer_that_is_no_class_is_rejected(combining_router, answer):
    with pytest.raises(BadInput, match='none of the answers that the router knows from "large"'):
        combining_router.step({"small": "negative", "small_confidence": 0.4}, {"large": answer})
    with pytest.raises(BadInput, match="none of the answers"):
        combining_router.replay(make_table(50, 1).assign(large=answer))


def test_rare_invalid_answer_does_not_stop_a_replay(combining_router):
    table = make_table(400, 1)
    table.loc[table.small_confidence.idxmin(), "large"] = "I cannot tell"
    assert combining_router.replay(table).num_rows == 400
