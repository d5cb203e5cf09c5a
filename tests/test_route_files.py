import csv
import datetime
import decimal
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper import BadInput, SweepError, load_router
from sweeper.routing import output_formats
from sweeper.routing.table_file import route_file
from tests.helpers import answers, search, space, write

SUFFIXES = [".csv", ".tsv", ".jsonl", ".json", ".parquet"]
NEW = {"x": [-1.5, 1.5]}


def swept(folder, feature, columns):
    spec = space(
        data={"table": "answers.parquet", "label": "label", "split": "split", "features": [feature]},
        predictor={"name": "small", "correct": "small_correct"},
        search={"trials": 2},
    )
    columns["small_correct"] = columns["small_prediction"] == columns["label"]
    return search(write(folder, columns, spec)).folder.path


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return swept(tmp_path_factory.mktemp("routing"), "x", answers(400))


@pytest.fixture(scope="module")
def router(run):
    """It sends the first row of NEW to left and the second to right."""
    return load_router(run, baseline="correctness", budget=3)


def routed(router, folder, name, content, out):
    if isinstance(content, str):
        (folder / name).write_bytes(content.encode())
    else:
        pq.write_table(pa.table(content), folder / name)
    route_file(router, str(folder / name), folder / out, [])
    return folder / out


def records(path):
    """As a parser reads them that keeps every digit and knows no NaN."""
    options = {"parse_constant": pytest.fail, "parse_float": decimal.Decimal}
    text = path.read_text()
    return json.loads(text if path.suffix == ".json" else f"[{','.join(text.split(chr(10))[:-1])}]", **options)


def rows(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


def test_nested_rows_route_alike_in_every_holder(tmp_path):
    columns = answers(400)
    columns["doc"] = [{"x": x} for x in columns.pop("x")]
    router = load_router(swept(tmp_path, "doc.x", columns), baseline="correctness", budget=3)
    frame = pd.DataFrame({"doc": [{"x": -1.5, "id": 1}, {"x": 1.5, "id": "b"}]}, index=[9, 4])
    for table in (frame, frame.to_dict(), frame.to_dict("list"), frame.to_dict("records")):
        assert router.route(table) == ["left", "right"]
    assert [router.step(row).ask for row in frame.to_dict("records")] == ["left", "right"]
    assert router.route([]) == []


@pytest.mark.parametrize("out", ["o.jsonl", "o.json"])
@pytest.mark.parametrize(("name", "layout"), [("t.jsonl", "{}\r\n{}\r\n{}"), ("t.json", "[\n {},\n {},\n {}\n]")])
def test_json_comes_back_as_it_was(router, tmp_path, name, layout, out):
    first = '{"x": -1.5,\n "v": 1, "n": 0.10000000000000000001, "meta": {}, "f": [NaN, -Infinity], "s": "NaN \\ud83d"}'
    second = f'{{"v": "a", "n": {10**30}, "meta": {{"k": [1, "b"]}}, "x": 1.5 }}'
    assert records(routed(router, tmp_path, name, layout.format(first, "{}", second), out)) == [
        json.loads(first, parse_float=decimal.Decimal) | {"f": [None, None], "route": "left"},
        {"route": None},
        json.loads(second) | {"route": "right"},
    ]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=6,
)


@given(VALUES, VALUES)
def test_any_json_value_passes_through(router, tmp_path_factory, first, second):
    folder, given_rows = tmp_path_factory.mktemp("any"), [{"x": -1.5, "v": first}, {"x": 1.5, "v": second}]
    text = "\n".join(map(json.dumps, given_rows))
    lines = routed(router, folder, "t.jsonl", text, "o.jsonl").read_text().splitlines()
    assert [json.dumps(json.loads(line)["v"]) for line in lines] == [json.dumps(first), json.dumps(second)]
    assert pq.read_table(routed(router, folder, "t.jsonl", text, "o.parquet"))["route"].to_pylist() == ["left", "right"]


def test_json_in_csv_keeps_each_cell_its_own(router, tmp_path):
    text = '{"x": -1.5, "n": 1, "m": {"a": true}}\n{"x": 1.5, "n": 2.0, "m": {"b": "é"}}'
    assert rows(routed(router, tmp_path, "t.jsonl", text, "o.csv"))[1:] == [
        ["-1.5", "1", '{"a": true}', "left"],
        ["1.5", "2.0", '{"b": "é"}', "right"],
    ]


def test_parquet_becomes_valid_json(router, tmp_path):
    values = {
        "f": (float("nan"), None),
        "big": (2**63 - 1, 2**63 - 1),
        "day": (datetime.date(2024, 3, 1), "2024-03-01"),
        "at": ({"t": datetime.datetime(2024, 3, 1, 9, 30)}, {"t": "2024-03-01T09:30:00"}),
        "usd": (decimal.Decimal("0.10"), "0.10"),
        "vector": ([0.5, float("inf")], [0.5, None]),
    }
    table = NEW | {name: [stored] * 2 for name, (stored, _) in values.items()}
    table["tags"] = pa.array([{"a": 1}] * 2, pa.map_(pa.string(), pa.int8()))
    expected = {name: written for name, (_, written) in values.items()} | {"tags": {"a": 1}}
    assert records(routed(router, tmp_path, "t.parquet", table, "o.jsonl"))[1] == expected | {
        "x": 1.5,
        "route": "right",
    }


def test_csv_cells_and_headers_come_back_as_they_were(router, tmp_path):
    text = ', X ,"a,b",[p] go,Score,[q] go,Score\n007,-1.50," two\r\nlines",NA,,=1+1,1e3\n'
    assert rows(routed(router, tmp_path, "t.csv", text, "o.csv")) == [
        ["", " X ", "a,b", "[p] go", "Score", "[q] go", "Score", "route"],
        ["007", "-1.50", " two\r\nlines", "NA", "", "'=1+1", "1e3", "left"],
    ]
    assert records(routed(router, tmp_path, "t.csv", text, "o.jsonl"))[0]["q Score"] == "1e3"
    with pytest.raises(BadInput, match='2 columns named "note"'):
        routed(router, tmp_path, "t.csv", "x,note,note\n1,a,b\n", "o.jsonl")


@pytest.mark.parametrize("out", ["o.csv", "o.jsonl"])
@pytest.mark.parametrize("key", [pa.array([b"\xc8\xc8"] * 2, pa.binary(2)), pa.array([[{"b": b"\xc8"}]] * 2)])
def test_bytes_go_only_to_parquet(router, tmp_path, key, out):
    with pytest.raises(BadInput, match='"key" holds images or other bytes'):
        routed(router, tmp_path, "t.parquet", NEW | {"key": key}, out)
    assert not (tmp_path / out).exists()
    kept = pq.read_table(routed(router, tmp_path, "t.parquet", NEW | {"key": key}, "o.parquet"))
    assert kept["key"].to_pylist() == key.to_pylist()


def test_a_folder_gains_no_split_column_and_no_part(router, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "parts")
    for name in ("train-0", "test-0"):
        pq.write_table(pa.table(NEW), tmp_path / f"parts/{name}.parquet")
    route_file(router, str(tmp_path / "parts"), tmp_path / "o.csv", [])
    assert rows(tmp_path / "o.csv")[0] == ["x", "route"]
    for location in (str(tmp_path / "parts"), (tmp_path / "parts").as_uri()):
        for out in ("parts/o.parquet", "parts/new/o.csv", "link/o.parquet", "parts/test-0.parquet"):
            with pytest.raises(BadInput, match=r"lies inside .* the table being read"):
                route_file(router, location, tmp_path / out, [])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_only_an_earlier_output_is_replaced(router, tmp_path, suffix):
    out = routed(router, tmp_path, "t.csv", 'x,"a,b"\n1,2\n', f"o{suffix}")
    earlier = out.read_bytes()
    assert routed(router, tmp_path, "t.parquet", NEW, out.name).read_bytes() != earlier
    own = pd.DataFrame(NEW | {"route": ["left", "right"]})
    saves = {
        ".csv": [lambda: own.to_csv(out, index=False), lambda: own.to_csv(out, index=False, quoting=csv.QUOTE_ALL)],
        ".tsv": [lambda: own.to_csv(out, sep="\t")],
        ".jsonl": [lambda: own.to_json(out, orient="records", lines=True)],
        ".json": [lambda: out.write_text(json.dumps(own.to_dict("records"), indent=0))],
        ".parquet": [lambda: pq.write_table(pq.read_table(out).append_column("label", [[1, 0]]), out)],
    }
    for save in [*saves[suffix], lambda: out.write_bytes(b"\xff notes")]:
        save()
        before = out.read_bytes()
        with pytest.raises(BadInput, match="already exists"):
            routed(router, tmp_path, "t.parquet", NEW, out.name)
        assert out.read_bytes() == before


def edit_in_place(path):
    """Change one byte and restore the modification time, so that only the content differs."""
    status = path.stat()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def append_line(path):
    path.write_bytes(path.read_bytes() + b'"my row"\n')


def remove_last_byte(path):
    path.write_bytes(path.read_bytes()[:-1])


@pytest.mark.parametrize("edit", [edit_in_place, append_line, remove_last_byte])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_edited_output_is_never_replaced(router, tmp_path, suffix, edit):
    output_path = routed(router, tmp_path, "t.parquet", NEW, f"o{suffix}")
    original_content = output_path.read_bytes()
    edit(output_path)
    edited_content = output_path.read_bytes()
    with pytest.raises(BadInput, match="already exists"):
        routed(router, tmp_path, "t.parquet", NEW, output_path.name)
    assert output_path.read_bytes() == edited_content
    output_path.unlink()
    assert routed(router, tmp_path, "t.parquet", NEW, output_path.name).read_bytes() == original_content


def test_unedited_output_is_replaced_after_its_directory_is_copied(router, tmp_path):
    (tmp_path / "original").mkdir()
    routed(router, tmp_path / "original", "t.csv", "x\n1\n", "o.csv")
    copy_directory = shutil.copytree(tmp_path / "original", tmp_path / "copy", copy_function=shutil.copyfile)
    assert len(rows(routed(router, copy_directory, "t.parquet", NEW, "o.csv"))) == 3
    assert {path.name for path in copy_directory.glob(".*")} == {".o.csv.route-checksum"}


@pytest.mark.parametrize("output_exists", [False, True])
@pytest.mark.parametrize("other_writer", ["sweep route", "editor"])
def test_output_written_during_routing_is_kept(router, tmp_path, monkeypatch, output_exists, other_writer):
    output_path = tmp_path / "o.csv"
    if output_exists:
        routed(router, tmp_path, "other.csv", "x,note\n1,other\n", "o.csv")
    write_output = output_formats.write

    def write_with_interference(*arguments):
        monkeypatch.undo()
        write_output(*arguments)
        if other_writer == "editor":
            output_path.write_text("x,note\n1,other\n")
        else:
            routed(router, tmp_path, "other.csv", "x,note\n1,other\n", "o.csv")

    monkeypatch.setattr(output_formats, "write", write_with_interference)
    with pytest.raises(BadInput, match="wrote it while this one was routing"):
        routed(router, tmp_path, "t.parquet", NEW, "o.csv")
    assert [row[:2] for row in rows(output_path)] == [["x", "note"], ["1", "other"]]
    assert not list(tmp_path.glob(".*unfinished*"))


def test_output_is_still_recognised_after_a_failed_rename(router, tmp_path, monkeypatch):
    output_path = routed(router, tmp_path, "t.csv", "x\n1\n", "o.csv")
    rename = Path.replace
    with monkeypatch.context() as patch, pytest.raises(SweepError, match="cannot write it"):
        patch.setattr(Path, "replace", lambda path, target: rename(path, tmp_path if target == output_path else target))
        routed(router, tmp_path, "t.parquet", NEW, "o.csv")
    assert len(rows(output_path)) == 2
    assert len(rows(routed(router, tmp_path, "t.parquet", NEW, "o.csv"))) == 3


@pytest.mark.parametrize("folder", ["runs/a", "runs/a/router", "exported"])
def test_a_sweeps_table_is_safe_even_if_route_wrote_it(run, router, tmp_path, folder):
    table = routed(router, tmp_path, "t.parquet", NEW, "answers.parquet")
    (tmp_path / "parts").mkdir()
    shutil.copytree(run, tmp_path / "runs/a")
    for swept_table, out in [(table, table), (tmp_path / "parts", tmp_path / "parts/new.parquet")]:
        (tmp_path / "runs/a/run.json").write_text(json.dumps({"table": str(swept_table)}))
        with pytest.raises(BadInput, match="the table of the sweep in"):
            route_file(router, str(tmp_path / "t.parquet"), out, [], tmp_path / folder)
