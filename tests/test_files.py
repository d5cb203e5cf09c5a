import csv
import datetime
import io
import json
import re
import socket

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper import BadInput
from sweeper.table.source import in_memory, open_table

NAMES = ["question", "small_correct", "large_correct"]
ROWS = [[f"What is {n} and {n + 3}?", str(n % 2), str(min(n % 5, 1))] for n in range(80)]
FRAME = pd.DataFrame(ROWS, columns=NAMES)
either_way = pytest.mark.parametrize("wanted", [NAMES, []], ids=["sweep", "init"])


def opened(folder, name, text, wanted=()):
    (folder / name).write_bytes(text.encode())
    return open_table(str(folder / name), wanted)


def cells(source, names=None):
    return {name: column.values.to_pylist() for name, column in source.read(names or source.leaves).items()}


def unquoted(separator, questions=None, header=NAMES, rows=ROWS):
    """The table as a program that never quotes writes it. `questions` replaces some, by row from 1."""
    rows = [[(questions or {}).get(n, row[0]), *row[1:]] for n, row in enumerate(rows, 1)]
    return "".join(separator.join(row) + "\n" for row in [header, *rows])


STRAY_QUOTES = [
    ({11: '"Take it', 51: 'she said" and left'}, "runs on for 40 more lines"),
    ({11: '"Take it', 12: 'it is 5"'}, "runs on for 1 more lines"),
    ({11: '"Take it', 71: '"Leave it'}, "runs on for 60 more lines"),
    ({11: '"Take it'}, "never closed"),
    ({11: '"Take it" she said'}, "goes on after its closing quote"),
]


@either_way
@pytest.mark.parametrize("questions", [questions for questions, _ in STRAY_QUOTES])
def test_a_tsv_that_was_never_quoted_keeps_its_quotes_and_rows(tmp_path, questions, wanted):
    read = cells(opened(tmp_path, "t.tsv", unquoted("\t", questions), wanted))
    assert read["question"] == [questions.get(n, row[0]) for n, row in enumerate(ROWS, 1)]


@either_way
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(("questions", "cause"), STRAY_QUOTES)
def test_a_stray_quote_in_a_csv_is_named(tmp_path, questions, cause, ending, wanted):
    text = unquoted(",", {2: '"One, ""two"""'} | questions).replace("\n", ending)
    with pytest.raises(BadInput, match=f'row 11: the cell that starts ""Take it.*{cause}'):
        opened(tmp_path, "t.csv", text, wanted)


def pivot(index_name):
    table = pd.DataFrame(np.arange(40).reshape(10, 4) / 2, index=pd.Index(FRAME.question[:10], name=index_name))
    return table.set_axis(pd.MultiIndex.from_product([["correct", "cost"], ["large", "small"]]), axis=1)


REFUSED = {
    "short.csv": (unquoted(",", header=[*NAMES, "Approve", "Reject"]), 'stops before "Approve"'),
    "row-names.tsv": (unquoted("\t", rows=[[f'"{n}"', *row] for n, row in enumerate(ROWS)]), "row.names = FALSE"),
    "word-names.csv": (unquoted(",", rows=[[f"r{n}", *row] for n, row in enumerate(ROWS)]), "header lacks a cell"),
    "trailing.csv": (unquoted(",", rows=[[*row, ""] for row in ROWS]), 'Every row ends in a ","'),
    "spark.csv": (unquoted(",", {1: r'"Say \"a, b\" now"'}), "doubled quotes"),
    "spark-no-comma.csv": (unquoted(",", {70: r'"Say \"a\" now"'}), "row 70.*doubled quotes"),
    "spark-last.csv": (unquoted(",", {3: r'"It is 5\""'}), "row 3.*doubled quotes"),
    "spark-comma.csv": (unquoted(",", {3: r'"It is 5\", or so"'}), "row 3.*doubled quotes"),
    "pivot.csv": (pivot("question").to_csv(), "header takes two rows"),
    "pivot-levels.csv": (pivot("question").rename_axis(columns=["what", "who"]).to_csv(), "header takes two rows"),
    "pivot-unnamed.csv": (pivot(None).to_csv(), "header takes two rows"),
    "pivot-reset.csv": (pivot("question").reset_index().to_csv(index=False), "header takes two rows"),
    "pivot-one-value.csv": (pivot("question")[["correct"]].to_csv(), "header takes two rows"),
    "pivot-one-model.csv": (pivot("question").iloc[:, ::2].to_csv(), "header takes two rows"),
    "merged.csv": (",small,,large,\nid,correct,cost,correct,cost\n1,0,1,1,9\n2,1,1,1,9\n", "header takes two rows"),
    **{
        f"{orient}.json": (FRAME.to_json(orient=orient, indent=indent), 'orient="records"')
        for orient, indent in [("columns", 0), ("index", 2), ("split", 0), ("table", 1), ("values", 0)]
    },
    "columns.jsonl": (FRAME.to_json(), "a map for each column"),
    "lists.json": (json.dumps(FRAME.to_dict("list")), "a list for each key"),
    "wrapped.json": (json.dumps({"rows": FRAME.to_dict("records"), "version": 2}), 'records under "rows"'),
    "cut.json": (FRAME.to_json(orient="records")[:-1], "never closed"),
    "twice.json": (FRAME.to_json(orient="records") * 2, "followed by more text"),
    "cut.jsonl": ('{"a": 1}\n{"a": \n{"a": 3}\n', "line 2: .* is not one whole JSON object"),
}


@either_way
@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_true_cause(tmp_path, name, wanted):
    text, cause = REFUSED[name]
    with pytest.raises(BadInput, match=cause):
        opened(tmp_path, name, text, wanted)


READ = {
    "array.json": FRAME.to_json(orient="records"),
    "pretty.json": FRAME.to_json(orient="records", indent=2),
    "pretty-objects.jsonl": "\n".join(json.dumps(row, indent=1) for row in FRAME.to_dict("records")),
    "title.csv": "Answers, March\n" + unquoted(","),
    "numbered.csv": "Answers, in, March\n" + unquoted(",", header=[*NAMES, "0"], rows=[[*row, "1"] for row in ROWS]),
    "unnamed.csv": unquoted(",", header=[*NAMES, "", ""], rows=[[*row, "1", "2"] for row in ROWS]),
    "notes.csv": unquoted(",", header=[*NAMES, "note", "note"], rows=[[*row, "a", "b"] for row in ROWS]),
}


@either_way
@pytest.mark.parametrize("name", READ)
def test_other_layouts_give_the_same_table(tmp_path, name, wanted):
    assert cells(opened(tmp_path, name, READ[name], wanted), NAMES) == FRAME.to_dict("list")


@given(
    st.lists(st.text('ab ,;\t"\\\n', max_size=8), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_well_quoted_cells_are_read_as_written(tmp_path_factory, texts, separator, quoting):
    texts, stream = [*texts, "two\nlines"], io.StringIO()
    csv.writer(stream, delimiter=separator, quoting=quoting).writerows([["n", "text"], *enumerate(texts)])
    source = opened(tmp_path_factory.mktemp("quoted"), "t.csv", stream.getvalue(), ["text"])
    assert cells(source)["text"] == texts


def test_headers_that_repeat_after_a_provider_get_its_name(tmp_path):
    header = "q,[lab:a] Say {{q}},Status,Score,[lab:b] Say {{q}},Status,Score"
    read = cells(opened(tmp_path, "t.csv", f"{header}\nWhy?,So,PASS,1,No,FAIL,0\n"))
    assert [read[f"lab:{model} {name}"][0] for model in "ab" for name in ("Status", "Score")] == [
        *("PASS", "1", "FAIL", "0")
    ]
    prompts = opened(tmp_path, "t.csv", "[lab:a] Ask,Score,[lab:a] Beg,Score\nSo,1,No,0\n")
    assert prompts.names[1::2] == ["[lab:a] Ask Score", "[lab:a] Beg Score"]


MIXED = [
    {"doc": {"q": "a", "gold": 1}, "chat": [{"content": "é"}], "small": {"ok": True}},
    {"doc": {"q": "b", "gold": "x"}, "chat": [{"content": [{"text": "hi", "seen": None}]}], "small": "timed out"},
    {"doc": None, "chat": None, "small": float("nan")},
]


@pytest.mark.parametrize("holder", ["file", "records", "frame"])
def test_records_stay_within_reach_and_mixed_cells_are_json(tmp_path, holder):
    wanted = ["doc.q", "doc.gold", "chat", "small"]
    if holder == "file":
        source = opened(tmp_path, "t.jsonl", "\n".join(map(json.dumps, MIXED)))
    else:
        source = in_memory(MIXED if holder == "records" else pd.DataFrame(MIXED), wanted)
    read = cells(source)
    assert list(read) == wanted
    assert (read["doc.q"], read["doc.gold"]) == (["a", "b", None], ["1", "x", None])
    assert [cell and json.loads(cell) for cell in read["chat"]] == [row["chat"] for row in MIXED]
    assert read["small"] == ['{"ok": true}', "timed out", None]
    with pytest.raises(BadInput, match='not every cell of "small" is one'):
        source.find("small.ok")


@pytest.mark.parametrize("odd", ["text", 3, {"a": 1}])
@pytest.mark.parametrize("order", [1, -1])
def test_a_list_beside_another_type_is_json_in_either_order(odd, order):
    read = cells(in_memory({"a": [["x", None], odd][::order]}, ["a"]))["a"][::order]
    assert read == ['["x", null]', odd if isinstance(odd, str) else json.dumps(odd)]


@pytest.mark.parametrize("holder", ["file", "records", "frame"])
@pytest.mark.parametrize(("opening", "closing"), [('{"a": ', "}"), ("[", "]")])
def test_a_row_may_nest_up_to_the_limit(tmp_path, holder, opening, closing):
    def read(depth):
        """The row itself is the first level."""
        lines = ['{"q": "a"}', '{"q": "b", "x": ' + opening * (depth - 1) + "1" + closing * (depth - 1) + "}"]
        if holder == "file":
            return opened(tmp_path, "t.jsonl", "\n".join(lines))
        records = [json.loads(line) for line in lines]
        return in_memory(records if holder == "records" else pd.DataFrame(records), ["q", "x"])

    assert cells(read(100), ["q"]) == {"q": ["a", "b"]}
    for depth in (101, 500):
        with pytest.raises(BadInput, match=r'(line 2:|column "x") nests records or lists more than 100 deep'):
            read(depth)


def test_a_time_is_not_cut_to_the_date_above_it():
    days = [datetime.date(2024, 3, 1), datetime.datetime(2024, 3, 1, 9, 30)]
    assert cells(in_memory({"at": days}, ["at"])) == {"at": ["2024-03-01", "2024-03-01 09:30:00"]}


def test_one_nested_row_is_a_table(tmp_path):
    assert cells(opened(tmp_path, "t.json", '{"doc": {"q": "a"}}', ["doc.q"])) == {"doc.q": ["a"]}
    assert cells(in_memory({"doc": [None]}, ["doc.q"]), ["doc.q"]) == {"doc.q": [None]}


@pytest.mark.parametrize(
    "held",
    [
        pd.DataFrame.to_dict,
        lambda frame: frame.to_dict() | {"topic": frame.topic[::-1].to_dict()},
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_dict("records"),
        lambda frame: pl.DataFrame(frame.to_dict("list")).with_columns(pl.col("topic").cast(pl.Categorical)),
        lambda frame: pa.table(frame),
    ],
)
def test_every_holder_gives_the_frames_columns(held):
    columns = {"x": [0.5, 1.5], "topic": ["a", "b"], "vector": [[1, 2], [3, 4]], "doc": [{"q": "c"}, {"q": "d"}]}
    wanted = ["x", "topic", "vector", "doc.q"]
    source = in_memory(held(pd.DataFrame(columns, index=[7, 3])), wanted)
    assert list(cells(source, wanted).values()) == [*list(columns.values())[:3], ["c", "d"]]


@pytest.mark.parametrize(
    ("table", "message"),
    [({"a": {0: 1}, "b": {1: 2}}, "different keys"), ({"a": {0: 1}, "b": [2]}, "one value per row"), ([1], "a list")],
)
def test_what_is_no_table_is_refused(table, message):
    with pytest.raises(BadInput, match=message):
        in_memory(table, ["a"])


@pytest.mark.parametrize("scheme", ["hf", "http", "ftp", "fsspec+http"])
def test_an_unknown_scheme_is_refused_unasked(scheme, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        host = f"127.0.0.1:{server.getsockname()[1]}"
        monkeypatch.setenv("HF_ENDPOINT", f"http://{host}")
        with pytest.raises(BadInput, match=re.escape(f"{scheme}://{host}/t.csv: {scheme}:// is not read.")):
            open_table(f"{scheme}://ann:hunter2@{host}/t.csv?token=hunter2")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    "uri", ["file://ann:hunter2@{}/t.csv", "file://{}/t.csv?token=hunter2", "file://a:hunter2 @{}"]
)
def test_no_message_shows_a_uris_credentials(tmp_path, uri):
    with pytest.raises(BadInput) as refusal:
        open_table(uri.format(tmp_path))
    assert "hunter2" not in str(refusal.value) and refusal.value.__cause__ is None
