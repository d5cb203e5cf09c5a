"""Which rows belong together, and how they are split."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper import BadInput, splits
from tests.helpers import planned, read, search, space, write

INPUTS, TIMES = 300, 5
ROWS = INPUTS * TIMES
WHICH = np.random.default_rng(0).permutation(np.arange(INPUTS).repeat(TIMES))


def logged(folder, features, **data):
    """A table in which who is right is a coin flip for each input, so that no router can gain."""
    random = np.random.default_rng(1)
    columns = {"cheap": (random.random(INPUTS) < 0.5)[WHICH], "dear": (random.random(INPUTS) < 0.65)[WHICH]}
    spec = space(
        data={"table": "answers.parquet", "features": list(features)} | {key: key for key in data},
        predictor={"name": "cheap", "correct": "cheap"},
        experts=[{"name": "dear", "correct": "dear", "price": 1}],
    )
    return write(folder, columns | features | data, spec)


def sentences(count, words=8, seed=2):
    return np.array(
        [" ".join(f"w{n}" for n in row) for row in np.random.default_rng(seed).integers(5000, size=(count, words))]
    )


def retyped(texts):
    ways = [str, str.upper, str.title, lambda text: f"{text}?", lambda text: f"«{text.replace(' ', ',  ')}»"]
    return [ways[number % 5](text) for number, text in enumerate(texts)]


RANDOM = np.random.default_rng(3)
REPEATS = {
    "embedding": {"x": list(RANDOM.normal(size=(INPUTS, 16)).astype(np.float32)[WHICH])},
    "embedding beside a number": {"x": list(RANDOM.normal(size=(INPUTS, 16))[WHICH]), "n": RANDOM.random(ROWS)},
    "embedding in columns": {f"x{n}": RANDOM.normal(size=INPUTS).round(3)[WHICH] for n in range(4)},
    "one fine number": {"x": RANDOM.normal(size=INPUTS)[WHICH]},
    "embedding worked out again": {
        "x": list(RANDOM.normal(size=(INPUTS, 32))[WHICH] + 1e-7 * RANDOM.random((ROWS, 32)))
    },
    "columns beside a number": {f"x{n}": RANDOM.normal(size=INPUTS)[WHICH] for n in range(4)}
    | {"n": RANDOM.random(ROWS)},
    "one word beside a number": {
        "x": [f"word{n}{'?!'[: i % 3]}" for i, n in enumerate(WHICH)],
        "n": RANDOM.random(ROWS),
    },
    "two words": {"x": sentences(INPUTS, 2)[WHICH]},
    "two words beside a number": {"x": sentences(INPUTS, 2)[WHICH], "n": RANDOM.random(ROWS)},
    "one word": {"x": [f"word{number}" for number in WHICH]},
    "case and punctuation": {"x": retyped(sentences(INPUTS)[WHICH])},
    "one of two texts": {"note": sentences(ROWS, seed=4), "x": sentences(INPUTS)[WHICH]},
    "messages": {"x": [[{"role": "user", "content": text}] for text in sentences(INPUTS)[WHICH]]},
}
NO_REPEATS = {
    "few categories": {"a": RANDOM.choice(list("abcde"), ROWS), "b": RANDOM.choice(list("uvw"), ROWS)},
    "sixty shops": {"x": [f"shop-{number}" for number in RANDOM.integers(60, size=ROWS)]},
    "round numbers": {"age": RANDOM.integers(18, 90, ROWS), "tokens": RANDOM.integers(300, size=ROWS)},
    "rounded normals": {"x": RANDOM.normal(size=ROWS).round(3)},
    "shares": {"x": RANDOM.integers(1, 30, ROWS) / RANDOM.integers(30, 60, ROWS)},
    "one-hot lists": {"x": list(np.eye(50)[RANDOM.integers(50, size=ROWS)])},
    "forty templates": {"system": sentences(40, seed=5)[RANDOM.integers(40, size=ROWS)], "x": sentences(ROWS)},
    "a long subject": {"subject": sentences(75, 3)[RANDOM.integers(75, size=ROWS)], "x": sentences(ROWS)},
    "sums": {"x": [f"what is {n // 40} + {n % 40} then" for n in range(ROWS)]},
    "empty texts": {"x": np.where(RANDOM.random(ROWS) < 0.04, "", sentences(ROWS))},
    "a common greeting": {"x": np.where(RANDOM.random(ROWS) < 0.3, "hello to you", sentences(ROWS))},
}


@pytest.mark.parametrize("kind", REPEATS)
def test_rows_that_repeat_an_input_are_one_unit_in_one_split(tmp_path, kind):
    table = read(logged(tmp_path, REPEATS[kind]))
    assert len(set(zip(WHICH, table.units, table.split, strict=True))) == len(set(table.units)) == INPUTS


@pytest.mark.parametrize("kind", NO_REPEATS)
def test_rows_that_are_merely_alike_stand_alone(tmp_path, kind):
    assert planned(logged(tmp_path, NO_REPEATS[kind]))[1].overview.units == ROWS


@pytest.mark.parametrize("words", [2, 8])
def test_few_inputs_that_repeat_often_are_units_too(tmp_path, words):
    features = {"x": sentences(100, words)[WHICH % 100], "n": RANDOM.random(ROWS)}
    assert planned(logged(tmp_path, features))[1].overview.units == 100


def test_equal_outputs_of_the_predictor_are_no_repeats(tmp_path):
    file = logged(tmp_path, {"sure": RANDOM.random(INPUTS)[WHICH]})
    assert planned(file, "data.features=", "predictor.confidence=sure")[1].overview.units == ROWS


@pytest.mark.parametrize("kind", ["embedding", "case and punctuation"])
def test_a_router_cannot_learn_repeats_by_heart(tmp_path, kind):
    verdict = search(logged(tmp_path, REPEATS[kind]), "goal.budget=0.5").summary["verdict"]
    assert not verdict["gain"] and verdict["accuracy"]["margin"] > 0.1


def test_repeats_join_the_users_groups(tmp_path):
    session = np.where(WHICH < 2, -1, np.arange(ROWS))
    assert planned(logged(tmp_path, REPEATS["embedding"], group=session))[1].overview.units == INPUTS - 1


def test_two_texts_that_cross_do_not_chain_all_rows_into_one(tmp_path):
    crossed = {"x": sentences(INPUTS)[WHICH], "y": sentences(INPUTS, seed=6)[RANDOM.permutation(WHICH)]}
    assert planned(logged(tmp_path, crossed))[1].overview.units > INPUTS / 2


def test_test_rows_that_repeat_training_inputs_are_not_measured(tmp_path):
    split = np.where(WHICH < 180, "train", np.where(WHICH < 240, "val", "test"))
    split[np.unique(WHICH, return_index=True)[1][:7]] = "test"
    dataset = planned(logged(tmp_path, REPEATS["embedding"], split=split))[1]
    assert dataset.data.splits.sizes == (893, 300, 300)
    assert "7 of the 307 test rows repeat an input" in dataset.warnings[0]


def test_validation_rows_that_repeat_training_inputs_choose_nothing(tmp_path):
    split = np.where(WHICH < 180, "train", np.where(WHICH < 240, "val", "test"))
    split[np.unique(WHICH, return_index=True)[1][:7]] = "val"
    assert planned(logged(tmp_path, REPEATS["embedding"], split=split))[1].data.splits.sizes == (893, 300, 300)


def test_given_split_whose_test_rows_are_all_repeats_is_rejected(tmp_path):
    split = np.full(ROWS, "train")
    split[np.unique(WHICH, return_index=True)[1]] = "test"
    with pytest.raises(BadInput, match="300 of the 300 test rows repeat an input of an earlier split"):
        planned(logged(tmp_path, REPEATS["embedding"], split=split))


@pytest.mark.parametrize("group", [WHICH % 5, WHICH % 15, np.where(WHICH < 15, WHICH, 99)], ids=["5", "15", "uneven"])
def test_too_few_groups_are_refused(tmp_path, group):
    with pytest.raises(BadInput, match="too few to tell a gain from luck"):
        planned(logged(tmp_path, NO_REPEATS["round numbers"], group=group))


DAY = RANDOM.permutation(np.arange(50).repeat(30))
DATES = pd.Timestamp("2026-11-20") + pd.to_timedelta(DAY, "D")


@pytest.mark.parametrize(
    "time",
    [
        DAY,
        DATES,
        DATES.date,
        DATES.strftime("%Y-%m-%dT%H:%M:%S+02:00"),
        [f"day {day}" for day in DAY],
        DATES.strftime("%a, %d %b %Y"),
        DATES.strftime("%Y-%-m-%-d"),
    ],
    ids=["numbers", "timestamps", "dates", "text", "names", "month names", "unpadded"],
)
def test_by_time_the_test_rows_are_the_latest(tmp_path, time):
    split = read(logged(tmp_path, NO_REPEATS["round numbers"], time=time)).split
    assert np.array_equal(split, np.searchsorted([30, 40], DAY, side="right"))


def test_time_cuts_only_what_a_given_split_lacks_and_may_not_contradict_it(tmp_path):
    file = logged(tmp_path, NO_REPEATS["round numbers"], time=DAY, split=np.where(DAY < 40, "train", "test"))
    assert np.array_equal(read(file).split, np.searchsorted([30, 40], DAY, side="right"))
    with pytest.raises(BadInput, match="test rows are earlier than its training"):
        planned(logged(tmp_path, NO_REPEATS["round numbers"], time=-DAY, split=np.where(DAY < 40, "train", "test")))


def test_a_date_that_reads_two_ways_is_refused(tmp_path):
    with pytest.raises(BadInput, match=r'column "time": "\d\d/\d\d/202\d" is not a time that can be read one way'):
        planned(logged(tmp_path, NO_REPEATS["round numbers"], time=DATES.strftime("%d/%m/%Y")))


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 20)), min_size=1, max_size=100))
def test_a_split_by_time_keeps_groups_whole_and_in_order(rows):
    groups, moments = np.array(rows).T
    split = splits.complete(None, groups, [0.6, 0.2, 0.2], 0, moments)
    assert len(set(zip(groups, split, strict=True))) == len(set(groups))
    first = np.array([moments[groups == group].min() for group in groups])
    assert (np.diff(split[np.argsort(first)]) >= 0).all()


@pytest.mark.parametrize(("first", "sizes"), [("train", (750, 250, 500)), ("validation", (900, 300, 300))])
def test_files_names_give_the_split_if_one_is_for_training(tmp_path, first, sizes):
    file = logged(tmp_path, NO_REPEATS["round numbers"])
    table = pd.read_parquet(tmp_path / "answers.parquet")
    (tmp_path / "parts").mkdir()
    table[:1000].to_parquet(tmp_path / f"parts/{first}-0.parquet")
    table[1000:].to_parquet(tmp_path / "parts/test-0.parquet")
    dataset = planned(file, "data.table=parts", "data.folds=1")[1]
    assert dataset.data.splits.sizes == sizes and "file" in dataset.notes[0]
