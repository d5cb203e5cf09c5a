import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper import BadInput, limits, splits
from sweeper.table.cells import Column
from sweeper.table.source import open_table
from tests.helpers import answers, planned, space, write

ROWS = 120


def frame():
    table = pd.DataFrame(answers(ROWS))
    table["right_correct"] = table.right_prediction == table.label
    table["topic"] = np.array(["law", "maths", "art"])[table.label % 3]
    table["question"] = [f'Is it "{n % 7}", or not;\nsay {n} words' for n in range(ROWS)]
    table["vector"] = [[round(x / 2, 3), 1.0 * (n % 2)] for n, x in enumerate(table.x)]
    return table


SPEC = space(
    data={
        "table": "answers.parquet",
        "label": "label",
        "split": "split",
        "features": ["x", "topic", "question", "vector"],
    },
    experts=[
        {"name": "left", "prediction": "left_prediction", "price": 1},
        {"name": "right", "correct": "right_correct", "price": 3},
    ],
)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    file = write(tmp_path_factory.mktemp("clean"), frame(), SPEC)
    return file, planned(file)[1].data


def csv(table, **options):
    return table.to_csv(**{"index": False} | options)


def changed(**columns):
    return csv(frame().assign(**columns))


SAVED = {
    "plain.csv": lambda: csv(frame()),
    "bom-crlf.csv": lambda: "\ufeff" + csv(frame()).replace("\n", "\r\n"),
    "semicolons.csv": lambda: csv(frame(), sep=";", decimal=","),
    "sep-line.csv": lambda: "sep=;\n" + csv(frame(), sep=";"),
    "tabs.tsv": lambda: csv(frame(), sep="\t"),
    "title.csv": lambda: "Answers, March\n\n" + csv(frame()),
    "padded-title.csv": lambda: "Answers" + "," * 10 + "\n" + csv(frame()),
    "empty-rows.csv": lambda: csv(frame()).replace("\ntest", "\n\n  \n,,,,,,,,,,\ntest") + "\n\n",
    "index.csv": lambda: csv(frame(), index=True),
    "header.CSV": lambda: csv(frame().rename(columns=lambda name: f" {name.title()} ")),
    "spaces.csv": lambda: changed(
        label=lambda t: " " + t.label.astype(str), topic=lambda t: t.topic + " ", x=lambda t: t.x.astype(str) + " "
    ),
    "flags.csv": lambda: changed(
        right_correct=lambda t: np.where(
            t.right_correct, np.resize(["TRUE", "yes", "1"], ROWS), np.resize(["No", "0.0"], ROWS)
        )
    ),
    "case.csv": lambda: changed(
        split=lambda t: t.split.str.title().replace("Validation", "val"),
        topic=lambda t: t.topic.where(t.x > 0, t.topic.str.upper()),
    ),
    "wide-letters.csv": lambda: changed(
        topic=lambda t: t.topic.where(t.x > 0, t.topic.str.replace("a", "\uff41") + "."),
        question=lambda t: t.question.str.replace("say", "s\uff41y"),
        left_prediction=lambda t: t.left_prediction.map(lambda digit: chr(0xFF10 + digit)),
    ),
    "floats.csv": lambda: changed(left_prediction=lambda t: t.left_prediction.astype(float)),
    "percent.csv": lambda: changed(small_confidence=lambda t: (100 * t.small_confidence).map("{:.2f}%".format)),
    "numpy-lists.csv": lambda: changed(vector=lambda t: t.vector.map(np.array)),
    "plain.jsonl": lambda: frame().to_json(orient="records", lines=True),
    "mixed.jsonl": lambda: "\r\n\r\n".join(
        json.dumps(row | {"label": [str, float, int][n % 3](row["label"])})
        for n, row in enumerate(frame().to_dict("records"))
    ),
}


def assert_same(data, expected):
    """The same rows in the same order within each split."""
    assert data.splits.sizes == expected.splits.sizes
    ours, theirs = (
        np.concatenate([one.splits.train, one.splits.validation, one.splits.test]) for one in (data, expected)
    )
    np.testing.assert_array_equal(data.outcomes.loss[ours], expected.outcomes.loss[theirs])
    np.testing.assert_allclose(data.inputs[ours], expected.inputs[theirs], atol=1e-5)


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_tables_result(clean, name):
    file, expected = clean
    (file.parent / name).write_bytes(SAVED[name]().encode())
    assert_same(planned(file, f"data.table={name}")[1].data, expected)


def test_a_folder_is_read_in_counting_order_whatever_its_dictionaries(clean):
    file, expected = clean
    (file.parent / "parts").mkdir()
    (file.parent / "parts/_SUCCESS").touch()
    for number in range(12):
        part = frame().iloc[10 * number : 10 * number + 10].astype({"topic": "category", "split": "category"})
        part.to_parquet(file.parent / f"parts/part-{number}.parquet", index=True)
    assert_same(planned(file, "data.table=parts")[1].data, expected)


def test_a_folder_may_be_partitioned_by_split(clean):
    file, expected = clean
    frame().to_parquet(file.parent / "by-split", partition_cols=["split"])
    assert_same(planned(file, "data.table=by-split")[1].data, expected)


def with_cell(column, value):
    table = frame().astype({column: object})
    table.at[6, column] = value
    return csv(table).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell("x", "high"), 'row 7, column "x": "high" is not a number'),
        (with_cell("x", "inf"), 'row 7, column "x": "inf" is not a finite number'),
        (with_cell("x", None), 'row 7, column "x": an empty cell'),
        (with_cell("x", "1,234"), 'row 7, column "x": "1,234" may hold a decimal comma or a thousands mark'),
        (with_cell("vector", "[1, 2, 3]"), 'row 7, column "vector": "[1, 2, 3]" does not hold 2 numbers'),
        (with_cell("split", "holdout"), 'row 7, column "split": "holdout" is not train'),
        (with_cell("label", "NA"), 'row 7, column "label": "NA" is not a label'),
        (with_cell("label", None), 'row 7, column "label": an empty cell is not a label'),
        (with_cell("right_correct", "85"), 'row 7, column "right_correct": "85" is not true, false or a grade'),
        (with_cell("left_prediction", "N/A"), 'row 7, column "left_prediction": "N/A" is no answer. In'),
        (changed(left_prediction="cat").encode(), 'no answer of "left" matches a label. It says "cat"'),
        (changed(label=np.resize(["a", "A"], ROWS)).encode(), 'holds both "A" and "a"'),
        (csv(frame()).encode() + b"1,2\n", "has 2 cells, and the header has 11"),
        (csv(frame()).encode("utf-16"), "not UTF-8"),
        (csv(frame().rename(columns={"right_prediction": "x"})).encode(), '2 columns named "x"'),
        (csv(frame().head(4)).encode(), "Each needs at least 5"),
        (csv(frame().head(0)).encode(), "holds no rows"),
        (b"", "holds no rows"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "",
)
def test_what_is_unclear_is_named(clean, content, message):
    (clean[0].parent / "bad.csv").write_bytes(content)
    with pytest.raises(BadInput, match=re.escape(message)):
        planned(clean[0], "data.table=bad.csv")


def test_an_empty_answer_is_wrong_or_dropped_as_the_user_says(clean):
    file, expected = clean
    (file.parent / "gap.csv").write_bytes(with_cell("left_prediction", None))
    wrong, dropped = (planned(file, "data.table=gap.csv", f"data.missing={way}")[1].data for way in ("wrong", "drop"))
    assert wrong.outcomes.loss[6, 1] == 1 and wrong.outcomes.price[6, 1] == 1
    np.testing.assert_array_equal(dropped.outcomes.loss, np.delete(expected.outcomes.loss, 6, 0))


def test_grades_and_price_columns(tmp_path):
    columns = answers(ROWS) | {"grade": np.linspace(-0.01, 1, ROWS), "usd": [f"${n / 100}" for n in range(ROWS)]}
    file = write(tmp_path, columns, space(experts=[{"name": "e", "correct": "grade", "price": "usd"}]))
    data = planned(file)[1].data
    assert data.outcomes.loss[0, 1] == pytest.approx(1.01)
    assert data.outcomes.price[data.splits.test][:2, 1].tolist() == [0.04, 0.09]


def test_probabilities_in_any_class_order_equal_their_logits(tmp_path):
    columns, names = answers(ROWS), np.array(["w", "z", "x", "y"])
    logits = np.log(np.random.default_rng(0).dirichlet([3] * 4, ROWS))
    spec = space(predictor={"name": "small", "scores": "scores"}, experts=space()["experts"][:1])
    numbered = planned(write(tmp_path / "a", columns | {"scores": list(logits)}, spec))[1].data
    columns |= {
        "scores": list(np.exp(logits)),
        "label": names[columns["label"]],
        "left_prediction": names[columns["left_prediction"]],
    }
    file = write(tmp_path / "b", columns, spec)
    named = planned(file, "data.classes=[w, z, x, y]")[1].data
    np.testing.assert_array_equal(named.outcomes.loss, numbered.outcomes.loss)
    np.testing.assert_allclose(named.inputs[:, :3], numbered.inputs[:, :3], atol=1e-4)
    with pytest.raises(BadInput, match=r"data\.classes: the label"):
        planned(file)


def test_features_are_fitted_on_training_rows_only(tmp_path, clean):
    table, (_, expected) = frame(), clean
    unseen = table.split != "train"
    table.loc[unseen, ["x", "topic", "question", "right_correct"]] = [1e6, "new", "never seen before", True]
    data = planned(write(tmp_path, table, SPEC))[1].data
    np.testing.assert_array_equal(data.inputs[data.splits.train], expected.inputs[expected.splits.train])


def test_a_group_may_not_lie_in_two_splits(clean):
    with pytest.raises(BadInput, match=r'column "topic": .* lies in two splits'):
        planned(clean[0], "data.group=topic")


@given(st.lists(st.integers(0, 40), min_size=1, max_size=200), st.integers(0, 99))
def test_dealing_keeps_groups_whole(groups, seed):
    split = splits.complete(None, np.array(groups), [0.6, 0.2, 0.2], seed)
    assert len(set(zip(groups, split, strict=True))) == len(set(groups))


def test_validation_is_cut_from_train_where_the_table_has_none():
    given_split = np.repeat([splits.TRAIN, splits.TEST], [80, 20])
    split = splits.complete(given_split, np.arange(100), [0.6, 0.2, 0.2], 0)
    assert np.bincount(split).tolist() == [60, 20, 20] and (split[80:] == splits.TEST).all()


@given(st.lists(st.floats(-1e30, 1e30), min_size=1), st.sampled_from(["{!r}", " {:.17e} ", "{:+.17E}"]))
def test_numbers_survive_being_written(numbers, form):
    column = Column("", "", pa.array([form.format(number) for number in numbers]), np.arange(len(numbers)))
    assert column.numbers().tolist() == numbers


@pytest.mark.parametrize("compared_with", ["validation", "test"])
def test_a_model_that_saw_the_training_rows_is_refused(tmp_path, compared_with):
    columns = answers()
    columns["split"] = np.where(columns["split"] == "validation", compared_with, columns["split"])
    columns["left_prediction"] = np.where(columns["split"] == "train", columns["label"], columns["left_prediction"])
    file = write(tmp_path, columns)
    with pytest.raises(
        BadInput, match=rf'"left" is right on 100.0% of training rows but 6\d.\d% of {compared_with} rows.*in_sample'
    ):
        planned(file)
    assert planned(file, "data.in_sample=true")[1].overview.rows == 1500


def test_a_table_past_a_limit_is_refused(tmp_path):
    wide = answers(10) | {"x": [np.zeros(limits.FEATURES + 1)] * 10}
    with pytest.raises(BadInput, match="16,385 features, and the limit is 16,384"):
        planned(write(tmp_path, wide))
    pq.write_table(pa.table({"x": pa.nulls(limits.ROWS + 1, pa.int8())}), tmp_path / "long.parquet")
    with pytest.raises(BadInput, match="20,000,001 rows"):
        open_table(str(tmp_path / "long.parquet"))


def test_a_thousands_mark_in_text_or_in_a_label_is_no_trouble(clean):
    file, expected = clean
    table = frame().assign(
        label=lambda t: (t.label + 1000).map("{:,}".format), question=lambda t: t.question.where(t.index != 3, "1,000")
    )
    table[["small_prediction", "left_prediction"]] += 1000
    (file.parent / "thousands.csv").write_text(csv(table))
    np.testing.assert_array_equal(
        planned(file, "data.table=thousands.csv")[1].data.outcomes.loss, expected.outcomes.loss
    )


@pytest.mark.parametrize(
    ("name", "content", "cells"),
    [
        ("one.csv", "q\nwhat does ls | wc do; or not\n", ["what does ls | wc do; or not"]),
        ("half.jsonl", '{"q": "a \\ud83d"}', ["a ?"]),
    ],
)
def test_odd_text_is_still_text(tmp_path, name, content, cells):
    (tmp_path / name).write_text(content)
    assert open_table(str(tmp_path / name), ["q"]).read(["q"])["q"].text().to_pylist() == cells
