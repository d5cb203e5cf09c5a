"""Lines of a long table are never merged or ignored without a warning, and only true repeats are merged."""

import json

import numpy as np
import pandas as pd
import pytest

from sweeper import BadInput
from tests.helpers import read
from tests.test_reading_keys import ROW_COUNT, SUFFIXES, get_accuracies, write_table


def make_lines(row_count=ROW_COUNT, **columns):
    """Return a long table on which small is 60 % correct and large 90 %."""
    index = np.arange(row_count)
    rows = pd.DataFrame({"id": index, "size": index * 1.5} | columns)
    models = {"small": 6, "large": 9}.items()
    lines = [rows.assign(model=name, correct=(index % 10 < tenths).astype(int)) for name, tenths in models]
    return pd.concat(lines, ignore_index=True)


def write_long_config(directory, lines=None, suffix="csv", **data):
    if lines is not None:
        write_table(directory / f"log.{suffix}", lines)
    config = {
        "data": {"table": f"log.{suffix}", "long": {"row": "id", "model": "model"}, "features": ["size"]} | data,
        "predictor": {"name": "small", "correct": "correct"},
        "experts": [{"name": "large", "correct": "correct", "price": 5}],
    }
    (directory / "costs.yaml").write_text(json.dumps(config))
    return directory / "costs.yaml"


def test_a_clean_table_has_no_warning(tmp_path):
    assert read(write_long_config(tmp_path, make_lines())).warnings == []


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_ignored_lines_are_counted_and_their_models_named(tmp_path, suffix):
    lines = make_lines()
    others = [lines.head(7).assign(model=None, id=None), lines.head(5).assign(model="judge", size=-1)]
    others.append(lines.head(3).assign(model="Embedder", id=None))
    table = read(write_long_config(tmp_path, pd.concat([*others, lines]), suffix))
    assert get_accuracies(table) == [0.6, 0.9]
    assert table.source.read(["size"])["size"].numbers().min() == 0
    assert table.warnings == [
        'Ignored 7 lines with no model in "model".',
        'Ignored 8 lines of 2 models that the space file does not list: "judge", "Embedder".',
    ]


@pytest.mark.parametrize(("repeats", "accuracy"), [("", 0.7), ("mean", 0.7), ("first", 0.5), ("last", 0.9)])
def test_a_resumed_run_is_reduced_as_configured(tmp_path, repeats, accuracy):
    lines = make_lines().assign(error="")
    is_retried = (lines.model == "large") & (lines.id % 10 < 4)
    failed = lines.assign(correct=lines.correct.mask(is_retried, 0), error=lines.error.mask(is_retried, "timeout"))
    table = read(write_long_config(tmp_path, pd.concat([failed, lines[is_retried]])), f"data.long.repeats={repeats}")
    assert get_accuracies(table) == [0.6, accuracy]
    (warning,) = table.warnings
    assert warning.startswith('24 rows of "large" have two lines each, 48 lines in all.')
    assert ('differ in "error"' in warning) == (not repeats)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("column", "values"), [("filter", ["strict", "loose"]), ("shots", [0, 5]), ("hint", ["", "a"])]
)
@pytest.mark.parametrize("epoch_count", [1, 3])
def test_a_column_that_separates_repeats_stops_the_sweep(tmp_path, suffix, column, values, epoch_count):
    lines = pd.concat([make_lines(**{column: values[0]}).assign(correct=0), make_lines(**{column: values[1]})])
    file = write_long_config(tmp_path, pd.concat(lines.assign(epoch=epoch) for epoch in range(epoch_count)), suffix)
    with pytest.raises(BadInput, match=rf'"{column}" separates them.*data\.where.*data\.long\.repeats'):
        read(file)
    assert get_accuracies(read(file, f"data.where={{{column}: {values[1]}}}")) == [0.6, 0.9]
    assert get_accuracies(read(file, "data.long.repeats=mean")) == [0.3, 0.45]


@pytest.mark.parametrize(("column", "values"), [("filter", ["strict", "loose"]), ("num_fewshot", [0, 5])])
def test_a_named_condition_separates_a_single_repeat(tmp_path, column, values):
    lines = make_lines(**{column: np.resize(values, ROW_COUNT)})
    with pytest.raises(BadInput, match=f'"{column}" separates them'):
        read(write_long_config(tmp_path, pd.concat([lines, lines.head(1).assign(**{column: values[1]})])))


@pytest.mark.parametrize(("column", "values"), [("run", ["cot", "direct"]), ("do_sample", [True, False])])
def test_a_counter_has_digits(tmp_path, column, values):
    with pytest.raises(BadInput, match=f'"{column}" separates them'):
        read(write_long_config(tmp_path, pd.concat(make_lines(**{column: value}) for value in values)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_concatenated_files_repeat_their_header(tmp_path, encoding):
    parts = [lines.to_csv(index=False).encode(encoding) for _, lines in make_lines().groupby("model")]
    (tmp_path / "log.csv").write_bytes(b"".join(parts))
    table = read(write_long_config(tmp_path))
    assert (table.source.rows, get_accuracies(table)) == (ROW_COUNT, [0.6, 0.9])
    assert table.warnings == ["Ignored 1 of the lines of log.csv for repeating its header."]


def test_concatenated_files_with_reordered_columns_are_rejected(tmp_path):
    lines = make_lines()
    parts = [lines.head(ROW_COUNT), lines.tail(ROW_COUNT)[["size", "id", "model", "correct"]]]
    (tmp_path / "log.csv").write_text("".join(part.to_csv(index=False) for part in parts))
    with pytest.raises(BadInput, match="row 61: repeats the header with its columns in another order"):
        read(write_long_config(tmp_path, missing="unasked"))


@pytest.mark.parametrize("templates", [("{:03}", "{}"), ("Q{}", "q{}")])
@pytest.mark.parametrize("missing", ["unasked", "wrong", "drop", None])
def test_ids_that_models_spell_differently_are_rejected(tmp_path, templates, missing):
    ids = [template.format(index) for template in templates for index in range(ROW_COUNT)]
    with pytest.raises(BadInput, match=f'"id" is "{ids[0]}", and others where "id" is "{ids[ROW_COUNT]}"'):
        read(write_long_config(tmp_path, make_lines().assign(id=ids), missing=missing))


def test_case_sensitive_ids_of_a_production_log_are_different_rows(tmp_path):
    ids = np.random.default_rng(0).permutation([f"{letter}{index}" for letter in "Qq" for index in range(ROW_COUNT)])
    assert read(write_long_config(tmp_path, make_lines().assign(id=ids), missing="unasked")).source.rows == len(ids)


@pytest.mark.parametrize(
    ("column", "values"), [("cached_tokens", [0, 1024]), ("cacheHit", [False, True]), ("run_id", ["kQx", "Tzb"])]
)
def test_caching_and_run_ids_do_not_separate_true_repeats(tmp_path, column, values):
    table = read(write_long_config(tmp_path, pd.concat(make_lines(**{column: value}) for value in values)))
    assert get_accuracies(table) == [0.6, 0.9]


def test_a_missing_header_is_named_as_the_cause(tmp_path):
    make_lines().to_csv(tmp_path / "log.csv", index=False, header=False)
    with pytest.raises(BadInput, match="has no header"):
        read(write_long_config(tmp_path))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("repeat_count", [2, 5])
def test_outcomes_counters_and_timestamps_do_not_separate_true_repeats(tmp_path, seed, repeat_count):
    random = np.random.default_rng(seed)
    runs = [make_lines(run_id=f"r{run}", started=f"2027-01-0{run + 1}") for run in range(repeat_count)]
    lines = pd.concat(runs, ignore_index=True)
    outcomes = {f"outcome{count}": random.integers(count, size=len(lines)) for count in (2, 4, 30, 200)}
    replies = [f"I think that it is {number}." for number in random.integers(1000, size=len(lines))]
    table = read(write_long_config(tmp_path, lines.assign(reply=replies, request=lines.index, **outcomes)))
    assert get_accuracies(table) == [0.6, 0.9]
    assert "They are averaged." in table.warnings[0]


@pytest.mark.parametrize("task_count", [2, 40])
def test_ids_that_restart_need_a_list_of_row_columns(tmp_path, task_count):
    lines = pd.concat(make_lines(20, task=f"task {task}") for task in range(task_count))
    file = write_long_config(tmp_path, lines)
    with pytest.raises(BadInput, match=r"data\.long\.row to \[id, task\]"):
        read(file)
    table = read(file, "data.long.row=[task, id]")
    assert (table.source.rows, table.warnings) == (20 * task_count, [])
    assert table.ids[21].as_py() == {"task": "task 1", "id": 1}


@pytest.mark.parametrize("column", ["question", "body", "messages"])
def test_one_id_with_two_inputs_stops_the_sweep_although_the_input_is_no_feature(tmp_path, column):
    texts = [f"What is {number} times {number}?" for number in range(ROW_COUNT)]
    cells = [[{"role": "user", "content": text}] for text in texts] if column == "messages" else texts
    lines = make_lines(**{column: cells}).assign(size=1).replace({"id": {41: 40}})
    with pytest.raises(BadInput, match=f'the input "{column}" differs where "id" is "40"'):
        read(write_long_config(tmp_path, lines, "jsonl"))


def test_every_line_of_a_large_table_is_checked(tmp_path):
    lines = make_lines(150_000)
    lines.loc[299_999, "size"] = -1
    with pytest.raises(BadInput, match=r'"size": differs between the lines whose "id" is "149999".*data\.long\.row'):
        read(write_long_config(tmp_path, lines, "parquet"))


def test_absent_lines_that_count_as_errors_are_counted(tmp_path):
    table = read(write_long_config(tmp_path, make_lines().head(110), missing="wrong"))
    assert table.warnings == ['"large" has no line for 10 rows. Those rows count as its errors.']


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_where_on_a_column_of_one_file_selects_rows_in_all_files(tmp_path, suffix):
    lines = make_lines()
    rows = lines[["id", "size"]].head(ROW_COUNT).assign(task=["art"] * 20 + ["law"] * 40)
    write_table(tmp_path / f"logs/questions.{suffix}", rows)
    for model, model_lines in lines.groupby("model"):
        write_table(tmp_path / f"logs/{model}.{suffix}", model_lines[["id", "correct"]])
    table = read(write_long_config(tmp_path, table="logs", long={"row": "id"}, where={"task": "law"}))
    assert (table.source.rows, get_accuracies(table)) == (40, [0.6, 0.9])
    assert table.warnings == ["data.where excludes 60 of 180 lines."]


def test_a_subdirectory_may_name_the_model_and_summaries_are_ignored(tmp_path):
    for model, lines in make_lines().groupby("model"):
        write_table(tmp_path / f"logs/{model}/samples_2027.jsonl", lines.drop(columns="model"))
        (tmp_path / f"logs/{model}/results.json").write_text('{"results": {"task": {"acc": 0.5}}}')
    table = read(write_long_config(tmp_path, table="logs", long={"row": "id"}))
    assert get_accuracies(table) == [0.6, 0.9]
    assert table.warnings == [
        'Ignored 2 files with no records that have "id": "large/results.json", "small/results.json".'
    ]


def test_a_report_object_is_rejected_with_the_path_of_its_records(tmp_path):
    report = {"name": "run", "results": {"errors": [{"count": 0}], "outputs": make_lines().to_dict("records")}}
    (tmp_path / "log.json").write_text(json.dumps(report))
    with pytest.raises(BadInput, match=r'one JSON object, with a list of records under "results\.outputs"'):
        read(write_long_config(tmp_path, suffix="json"))


def test_lines_of_a_row_may_spell_a_value_differently(tmp_path):
    spellings = ["Zo\u00eb's order", "zoe\u0308\u2019s\u00a0order."]
    lines = make_lines().assign(topic=np.repeat(spellings, ROW_COUNT), size=["1"] * ROW_COUNT + ["1.0"] * ROW_COUNT)
    assert get_accuracies(read(write_long_config(tmp_path, lines, features=["size", "topic"]))) == [0.6, 0.9]


@pytest.mark.parametrize("column", ["correct", "grade"])
def test_a_misspelled_model_never_takes_another_models_results(tmp_path, column):
    file = write_long_config(tmp_path, make_lines().assign(grade=lambda lines: lines.correct))
    with pytest.raises(BadInput, match=r'No line is about "smal".*Did you mean "small"'):
        read(file, f"predictor={{name: smal, correct: {column}}}")
