"""A summary row, and a key with two spellings, are rejected in a new sweep."""

import json

import numpy as np
import pandas as pd
import pytest

from sweeper import BadInput
from sweeper.config.space import SpaceFile
from sweeper.dataset.table import read_table

ROW_COUNT = 203
LONG = {"row": "id", "model": "model"}


def make_rows(levels=2, seed=0):
    """Return a wide table whose grades take `levels` evenly spaced values."""
    random = np.random.default_rng(seed)
    grades = {
        name: random.binomial(levels - 1, mean, ROW_COUNT) / (levels - 1)
        for name, mean in (("small", 0.6), ("large", 0.8))
    }
    return pd.DataFrame({"id": [f"q{index}" for index in range(ROW_COUNT)], "size": random.random(ROW_COUNT)} | grades)


def read_file(path, columns=("small", "large"), key="correct", reader_version=2, **data):
    models = [{"name": name, key: column, "price": 1} for name, column in zip(("small", "large"), columns, strict=True)]
    data = {"table": str(path), "features": ["size"], "missing": "wrong"} | data
    spec = SpaceFile.model_validate({"name": "test", "data": data, "predictor": models[0], "experts": models[1:]})
    return read_table(spec, str(path), "costs.yaml", reader_version)


def write_csv(directory, *frames):
    pd.concat(frames).to_csv(directory / "table.csv", index=False)
    return directory / "table.csv"


def write_records(directory, records):
    (directory / "table.jsonl").write_text("\n".join(map(json.dumps, records)))
    return directory / "table.jsonl"


def make_summary(rows, label, statistic="mean", decimals=2):
    return rows.drop(columns="id").agg([statistic]).round(decimals).assign(id=label)


@pytest.mark.parametrize("levels", [2, 11])
@pytest.mark.parametrize("decimals", [2, 15])
@pytest.mark.parametrize("label", ["Average", "TOTAL:", "Mittelwert", None])
def test_a_trailing_row_of_means_is_rejected(tmp_path, levels, decimals, label):
    rows = make_rows(levels)
    path = write_csv(tmp_path, rows, make_summary(rows, label, decimals=decimals), make_summary(rows, "SD", "std"))
    with pytest.raises(BadInput, match="row 204: seems to be a summary row"):
        read_file(path)


def test_a_summary_row_is_rejected_at_any_index_and_when_out_of_date(tmp_path):
    rows = make_rows()
    with pytest.raises(BadInput, match="row 51: seems to be a summary row"):
        read_file(write_csv(tmp_path, rows[:50], make_summary(rows, None), rows[50:]))
    with pytest.raises(BadInput, match="row 51: seems to be a summary row"):
        read_file(write_csv(tmp_path, rows[:50], make_summary(rows, "Mean").assign(small=0.13)))


def test_a_row_of_summed_losses_is_rejected(tmp_path):
    rows = make_rows(11)
    with pytest.raises(BadInput, match="row 204: seems to be a summary row"):
        read_file(write_csv(tmp_path, rows, make_summary(rows, "Total", "sum")), key="loss")


def test_a_summary_row_of_a_long_table_is_named_by_its_id(tmp_path):
    rows = make_rows()
    lines = pd.concat([rows, make_summary(rows, "Average")]).melt(["id", "size"], var_name="model")
    with pytest.raises(BadInput, match='the id "Average": seems to be a summary row'):
        read_file(write_csv(tmp_path, lines), ["value"] * 2, long=LONG)


def test_a_summary_row_is_accepted_if_excluded_or_in_a_run_of_version_1(tmp_path):
    rows = make_rows()
    path = write_csv(tmp_path, rows.assign(task="sums"), make_summary(rows, "Average"))
    assert read_file(path, where={"task": ["sums"]}).source.rows == ROW_COUNT
    assert read_file(path, reader_version=1).source.rows == ROW_COUNT + 1


@pytest.mark.parametrize("levels", [3, 5, 11, 101])
def test_real_fractional_grades_are_accepted_even_if_they_equal_the_means(tmp_path, levels):
    for seed in range(10):
        rows = make_rows(levels, seed)
        rows.loc[ROW_COUNT - 1, ["small", "large"]] = (rows[["small", "large"]].mean() * (levels - 1)).round() / (
            levels - 1
        )
        assert read_file(write_csv(tmp_path, rows)).source.rows == ROW_COUNT


@pytest.mark.parametrize("missing", ["wrong", "unasked", "drop"])
@pytest.mark.parametrize(
    ("column", "variant", "result"),
    [
        ("small", "Small", lambda is_respelled: {"Small" if is_respelled else "small": 1}),
        ("a.ok", "a.OK", lambda is_respelled: {"a": {"OK" if is_respelled else "ok": 1}}),
        ("a.ok", "A.ok", lambda is_respelled: {"A" if is_respelled else "a": {"ok": 1}}),
        ("a.0.ok", "a.0.Ok", lambda is_respelled: {"a": [{"Ok" if is_respelled else "ok": 1}]}),
    ],
)
def test_a_key_with_two_spellings_is_rejected(tmp_path, missing, column, variant, result):
    path = write_records(tmp_path, [{"size": index, "large": 1} | result(index >= 30) for index in range(60)])
    with pytest.raises(BadInput, match=f'row 31: has a value under "{variant}" and none under "{column}"'):
        read_file(path, [column, "large"], missing=missing)
    assert read_file(path, [column, "large"], reader_version=1).judged.answered[:, 0].sum() == 30


@pytest.mark.parametrize("key", ["value", "model", "id", "size"])
def test_a_key_with_two_spellings_is_rejected_in_a_long_table(tmp_path, key):
    records = make_rows().melt(["id", "size"], var_name="model").to_dict("records")
    records[-1][key.title()] = records[-1].pop(key)
    with pytest.raises(BadInput, match=f'"{key.title()}" and none under "{key}"'):
        read_file(write_records(tmp_path, records), ["value"] * 2, long=LONG)


def test_separate_or_unused_keys_may_differ_only_in_letter_case(tmp_path):
    records = make_rows().assign(Small="text").to_dict("records")
    records[0] |= {"small": None, "ID": records[0].pop("id")}
    assert read_file(write_records(tmp_path, records)).judged.answered[:, 0].sum() == ROW_COUNT - 1
