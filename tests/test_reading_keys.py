"""The keys that say how a table is read: where, types, grades, and paths into lists."""

import json
import time
import zipfile
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeper import BadInput, load_router
from sweeper.config.space import SpaceFile, load_space
from sweeper.dataset.checks import check_table
from sweeper.dataset.strays import check_answers
from sweeper.plain import from_plain
from sweeper.table import times
from sweeper.table.labels import Spelling
from sweeper.table.source import Source, in_memory, open_table
from tests.helpers import command, planned, read, search

ROW_COUNT = 60
SUFFIXES = ["csv", "jsonl", "parquet", "xlsx"]


def write_workbook(path, rows, sheet_states=(("log", "visible"),)):
    """Write an .xlsx file with a sheet for each name and state in `sheet_states`. Each holds `rows`."""

    def format_cell(value):
        if value is None or value != value:
            return "<c/>"
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t xml:space="preserve">{escape(value)}</t></is></c>'
        return f'<c t="b"><v>{int(value)}</v></c>' if isinstance(value, bool) else f"<c><v>{value}</v></c>"

    schemas = "http://schemas.openxmlformats.org"
    relation = f"{schemas}/officeDocument/2006/relationships"
    relations = (
        f'<Relationships xmlns="{schemas}/package/2006/relationships"><Relationship Id="r1" {{}}/></Relationships>'
    )
    cells = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
    sheets = "".join(f'<sheet name="{name}" state="{state}" r:id="r1"/>' for name, state in sheet_states)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", relations.format(f'Type="{relation}/officeDocument" Target="xl/workbook.xml"'))
        archive.writestr("xl/workbook.xml", f'<workbook xmlns:r="{relation}"><sheets>{sheets}</sheets></workbook>')
        archive.writestr(
            "xl/_rels/workbook.xml.rels",
            relations.format(f'Type="{relation}/worksheet" Target="worksheets/sheet1.xml"'),
        )
        archive.writestr("xl/worksheets/sheet1.xml", f"<worksheet><sheetData>{cells}</sheetData></worksheet>")


def write_table(path, frame):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in (".csv", ".xlsx"):
        frame = frame.map(lambda cell: json.dumps(cell) if isinstance(cell, list | dict) else cell)
    if path.suffix == ".xlsx":
        write_workbook(path, [list(frame), *frame.astype(object).values.tolist()])
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)


def make_wide_frame():
    """Return a table on which small is 60 % correct and large 90 %."""
    index = np.arange(ROW_COUNT)
    return pd.DataFrame({"size": index * 1.5, "small": index % 10 < 6, "large": index % 10 < 9})


def write_config(directory, frame, suffix="csv", **data):
    write_table(directory / f"table.{suffix}", frame)
    config = {
        "data": {"table": f"table.{suffix}", "features": ["size"]} | data,
        "predictor": {"name": "small", "correct": "small"},
        "experts": [{"name": "large", "correct": "large", "price": 5}],
    }
    (directory / "costs.yaml").write_text(json.dumps(config))
    return directory / "costs.yaml"


def get_accuracies(table):
    return pytest.approx(np.nanmean(table.judged.right[table.judged.kept], 0).tolist(), abs=1e-6)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_where_selects_lines_in_every_format(tmp_path, suffix):
    selected = make_wide_frame().assign(task=["Law", "medicine"] * 30, shots=5, cached=False, error=None)
    changes = [{"task": "art"}, {"shots": 0}, {"cached": True}, {"error": "timeout"}]
    frame = pd.concat([selected.assign(small=False, **change) for change in changes] + [selected])
    where = {"task": ["law", "medicine"], "shots": 5, "cached": False, "error": None}
    table = read(write_config(tmp_path, frame, suffix, where=where))
    assert table.source.rows == ROW_COUNT
    assert get_accuracies(table) == [0.6, 0.9]
    assert table.warnings == ["data.where excludes 240 of 300 lines."]


def test_where_distinguishes_quoted_versions(tmp_path):
    frame = pd.concat([make_wide_frame().assign(version=version) for version in ("1.1", "1.10")])
    assert read(write_config(tmp_path, frame, where={"version": "1.10"})).source.rows == ROW_COUNT


def test_errors_after_where_give_the_row_number_in_the_file(tmp_path):
    frame = make_wide_frame().astype({"small": str}).assign(task=["art", "law"] * 30)
    frame.loc[[2, 7], "small"] = "maybe"
    with pytest.raises(BadInput, match=r'row 8, column "small": "maybe".*data.grades'):
        read(write_config(tmp_path, frame, where={"task": "law"}))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"where": {"task": "laws"}}, 'data.where: no line has "laws" in the column "task". Did you mean "law"'),
        ({"where": {"tsak": "law"}}, 'data.where: no column "tsak"'),
        ({"where": {"task": "law", "size": 0}}, "no line satisfies all conditions"),
        ({"where": {"task": []}}, "data.where.task: .* is not a value"),
        ({"where": "task"}, "data.where: .* is not a map"),
        ({"types": {"size": "integer"}}, 'data.types.size: "integer" is not allowed'),
        ({"grades": {"C": 2}}, "data.grades.C: 2 is not a grade from 0 to 1"),
        ({"grades": {"C": "good"}}, "data.grades.C: "),
    ],
)
def test_invalid_keys_are_rejected(tmp_path, data, message):
    with pytest.raises(BadInput, match=message):
        read(write_config(tmp_path, make_wide_frame().assign(task=["art", "law"] * 30), **data))


def test_new_keys_survive_serialization(tmp_path):
    data = {"where": {"a": [True, 1.5, "1.50", None]}, "types": {"size": "Text"}, "grades": {"C": 1, "E": None}}
    config = load_space(write_config(tmp_path, make_wide_frame(), long={"row": ["a", "b"], "repeats": "last"}, **data))
    assert SpaceFile.model_validate(json.loads(json.dumps(config.model_dump(mode="json")))) == config


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("missing", "expected"), [("wrong", 0.9), ("unasked", 1.0)])
def test_grades_maps_words_and_null_is_an_empty_cell(tmp_path, suffix, missing, expected):
    frame = make_wide_frame()
    frame["small"] = np.where(frame.small, "c", "I ")
    frame["large"] = np.where(frame.large, "PASS", "Error")
    table = read(write_config(tmp_path, frame, suffix, grades={"C": 1, "I": 0, "ERROR": None}, missing=missing))
    assert get_accuracies(table) == [0.6, expected]


def test_grades_maps_a_numeric_scale(tmp_path):
    frame = make_wide_frame().assign(small=[1.0, 3.0, 5.0] * 20, large=5)
    assert get_accuracies(read(write_config(tmp_path, frame), "data.grades={1: 0, 3: 0.5, 5: 1}")) == [0.5, 1]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_path_reaches_into_lists_in_every_format(tmp_path, suffix):
    frame = make_wide_frame()
    frame["stats"] = [[{"mean": 20.0}, {"mean": float(grade)}] for grade in frame.small]
    frame["reply"] = [{"votes": [[0, 0], [0, int(grade)]]} for grade in frame.large]
    overrides = ["predictor.correct=stats.1.mean", "experts.0.correct=Reply.Votes.-1.1"]
    assert get_accuracies(read(write_config(tmp_path, frame, suffix), *overrides)) == [0.6, 0.9]


def test_a_path_reaches_into_lists_of_mixed_types():
    source = in_memory([{"resps": [["-1.5", True]]}, {"resps": [["-2", False]]}, {"resps": None}], ["resps.0.1"])
    assert source.read(["resps.0.1"])["resps.0.1"].values.to_pylist() == ["true", "false", None]


def test_a_path_without_an_index_suggests_one():
    source = Source("log", pa.table({"choices": [[{"message": {"content": "a"}}]]}))
    with pytest.raises(BadInput, match=r'Did you mean "choices.0.message.content"'):
        source.find("choices.message.content")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.none() | st.lists(st.integers(0, 9), max_size=3), min_size=2, max_size=6), st.integers(-3, 3))
def test_an_index_equals_python_indexing(lists, index):
    source = Source("log", pa.table({"a": pa.array(lists, pa.list_(pa.int64()))}).slice(1))
    expected = [items[index] if items and -len(items) <= index < len(items) else None for items in lists[1:]]
    assert source.read([f"a.{index}"])[f"a.{index}"].values.to_pylist() == expected


@pytest.mark.parametrize("declared_type", ["number", "category", "text", "time"])
def test_types_replaces_the_inferred_type(tmp_path, declared_type):
    frame = make_wide_frame().assign(size=1_800_000_000 + np.arange(ROW_COUNT))
    assert read(write_config(tmp_path, frame, types={"Size": declared_type})).kinds["size"].kind == declared_type


def test_types_names_a_column_of_the_table(tmp_path):
    file = write_config(tmp_path, make_wide_frame().assign(age=3))
    with pytest.raises(BadInput, match=r'data\.types: no column "sise"'):
        read(file, "data.types={sise: number}")
    assert "no effect" in read(file, "data.types={age: number}").warnings[0]


def test_an_index_past_every_list_is_rejected(tmp_path):
    file = write_config(tmp_path, make_wide_frame().assign(votes=[[1]] * ROW_COUNT), "jsonl", missing="wrong")
    with pytest.raises(BadInput, match=r'"votes\.1" is empty on every row'):
        read(file, "predictor.correct=votes.1")


@pytest.mark.parametrize(
    ("common", "rare", "expected"),
    [
        ("F", "M", "category"),
        ("N", "S", "category"),
        ("F", "N", "category"),
        ("yes", "maybe", "category"),
        ("no", "3", "category"),
        ("F", "T", "number"),
        ("no", "Yes", "number"),
        ("7", "F", "number"),
    ],
)
@pytest.mark.parametrize("row_count", [100, 17_000])
def test_boolean_words_beside_other_values_are_a_category(tmp_path, common, rare, expected, row_count):
    cells = np.where(np.arange(row_count) < 0.95 * row_count, common, rare)
    frame = pd.DataFrame({"size": cells, "small": True, "large": True})
    assert read(write_config(tmp_path, frame)).kinds["size"].kind == expected


@pytest.mark.parametrize("host_zone", ["UTC0", "EST5EDT", "GMT0BST", "EST-10"])
def test_a_zone_abbreviation_does_not_depend_on_the_host(monkeypatch, host_zone):
    suffixes = ["09:30 EST", "10:30 EDT", "14:30 GMT", "17:30 GMT+3", "09:30 -0500", "2:30 PM", "16:30 CEST"]
    column = in_memory({"t": [f"2027-07-01 {suffix}" for suffix in suffixes]}, ["t"]).read(["t"])["t"]
    with monkeypatch.context() as patch:
        patch.setenv("TZ", host_zone)
        time.tzset()
        try:
            actual = times.seconds(column)
        finally:
            patch.undo()
            time.tzset()
    assert actual.tolist() == [pd.Timestamp("2027-07-01T14:30Z").timestamp()] * len(suffixes)


def test_an_ambiguous_zone_abbreviation_is_rejected():
    column = in_memory({"t": ["2027-07-01 09:30 EST", "2027-07-01 09:30 IST"]}, ["t"]).read(["t"])["t"]
    with pytest.raises(BadInput, match=r"row 2.*several meanings. Write its UTC offset"):
        times.seconds(column)


@pytest.mark.parametrize(("classes", "expected"), [(None, [1, 1]), (["oak", "oak.", "."], [2 / 3, 2 / 3])])
def test_a_closing_period_separates_labels_only_if_classes_lists_both(tmp_path, classes, expected):
    answers = {
        "label": ["oak", "oak.", "."] * 20,
        "small": ["oak", "oak", "."] * 20,
        "large": ["oak.", "oak.", "."] * 20,
    }
    file = write_config(tmp_path, make_wide_frame().assign(**answers), label="label", classes=classes)
    overrides = ["predictor={name: small, prediction: small}", "experts=[{name: large, prediction: large, price: 1}]"]
    assert get_accuracies(read(file, *overrides)) == expected


def test_a_stored_normalizer_keeps_closing_periods():
    assert from_plain(Spelling, {"normalised": True})("oak.") == "oak."


def read_labelled_table(directory, first_label):
    labels = ["oak", "elm"] * 30
    frame = make_wide_frame().assign(label=[first_label, *labels[1:]], small=labels, large=labels)
    overrides = ["predictor={name: small, prediction: small}", "experts=[{name: large, prediction: large, price: 1}]"]
    return read(write_config(directory, frame, label="label"), *overrides)


@pytest.mark.parametrize("label", ["**oak**", "<b>oak</b>&nbsp;", "\x1b[32moak\x1b[0m", "'oak'", "\u200boak"])
def test_a_label_with_markup_is_rejected(tmp_path, label):
    with pytest.raises(BadInput, match=r'row 1.*is the label "oak" with markup around it'):
        check_table(read_labelled_table(tmp_path, label))


def test_a_label_with_added_text_gives_a_warning(tmp_path):
    table = read_labelled_table(tmp_path, "oak\nunsure")
    (warning,) = check_answers(table.spec, table.source, table.judged, "costs.yaml")
    assert 'No model ever answers "oak unsure"' in warning


def test_keywords_and_numbers_may_be_full_width_or_end_in_a_period(tmp_path):
    frame = make_wide_frame().astype(str).assign(split=["train", "val", "test"] * 20)
    frame.loc[:1, ["size", "small", "split"]] = [
        ["\uff17\uff0e\uff15", "Pass.", "Train."],
        ["1", "\uff4f\uff4b", "\uff56al"],
    ]
    table = read(write_config(tmp_path, frame, split="split"))
    assert get_accuracies(table) == [0.6, 0.9]
    assert table.split[:2].tolist() == [0, 1]
    assert table.source.read(["size"])["size"].numbers()[0] == 7.5


def test_serial_dates_give_a_warning_unless_their_type_is_declared(tmp_path):
    file = write_config(tmp_path, make_wide_frame().assign(size=46_388.5 + np.arange(ROW_COUNT)))
    assert "may be a spreadsheet's dates" in read(file).warnings[0]
    table = read(file, "data.types={size: time}")
    assert table.warnings == []
    assert times.seconds(table.source.read(["size"])["size"])[0] == pd.Timestamp("2027-01-01T12:00Z").timestamp()


def test_a_sheet_is_read_as_a_csv_file_is(tmp_path):
    rows = [
        ["Results"],
        [],
        ["question", "grade", "grade", "cost"],
        ['Say "a, b"', True, 1, 0.000025],
        [],
        ["é", 0, 0, 2],
    ]
    write_workbook(tmp_path / "log.xlsx", [row or [None] for row in rows])
    source = open_table(str(tmp_path / "log.xlsx"))
    columns = source.read(["question", "cost"])
    assert columns["question"].text().to_pylist() == ['Say "a, b"', "é"]
    assert columns["cost"].numbers().tolist() == [0.000025, 2]
    with pytest.raises(BadInput, match='2 columns named "grade"'):
        source.find("grade")


def test_the_first_visible_sheet_is_read_and_the_others_are_named(tmp_path):
    frame = make_wide_frame()
    file = write_config(tmp_path, frame, "xlsx")
    sheet_states = [("April", "hidden"), ("May", "visible"), ("June", "visible")]
    write_workbook(tmp_path / "table.xlsx", [list(frame), *frame.astype(object).values.tolist()], sheet_states)
    assert planned(file)[1].warnings == ['Read only the sheet "May" of table.xlsx, and not "April", "June".']


@pytest.mark.parametrize(("reader_version", "row_count"), [(1, 2 * ROW_COUNT + 1), (2, 2 * ROW_COUNT)])
def test_a_repeated_header_is_skipped_from_reader_version_2(tmp_path, reader_version, row_count):
    (tmp_path / "log.csv").write_text(2 * make_wide_frame().to_csv(index=False))
    assert open_table(str(tmp_path / "log.csv"), reader_version=reader_version).rows == row_count


def test_a_file_that_is_no_workbook_is_rejected(tmp_path):
    (tmp_path / "log.xlsx").write_text("a,b")
    with pytest.raises(BadInput, match="not a readable"):
        open_table(str(tmp_path / "log.xlsx"))


def test_route_reads_a_sheet(tmp_path):
    run = search(write_config(tmp_path, make_wide_frame(), "xlsx"), "search.trials=1", "space.epochs=1", "data.folds=1")
    command("route", run.folder.path, tmp_path / "table.xlsx", "--out", tmp_path / "routed.csv")
    routed = pd.read_csv(tmp_path / "routed.csv")
    pd.testing.assert_frame_equal(routed.drop(columns="route"), make_wide_frame())
    assert routed.route.tolist() == load_router(run.folder.path).route(make_wide_frame())
