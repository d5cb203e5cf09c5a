"""A cell means the same however it is written, and whichever cells come with it."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweeper import BadInput, load_router
from sweeper.features.kinds import kind_of
from sweeper.features.textual import ENDING, Text
from sweeper.table import messages, times
from sweeper.table.cells import Column
from tests.helpers import planned, search, space, write


def column(*cells):
    return Column("t", "c", pa.array(cells), np.arange(len(cells)))


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("1 422", 1422),
        ("1\u202f422,5", 1422.5),
        ("1'422", 1422),
        ("1,422.5", 1422.5),
        ("1.422,5", 1422.5),
        ("1,422,000", 1422000),
        ("1.422.000", 1422000),
        ("-0,5", -0.5),
        ("(1.74)", -1.74),
        ("1.74-", -1.74),
        ("$1,000.25", 1000.25),
    ],
)
def test_thousands_marks_that_can_mean_nothing_else(text, number):
    assert column(text).numbers().tolist() == [number]


@pytest.mark.parametrize(
    "text",
    [
        *("[0,5; 0,3]", "[0,5 0,3]", "0.5;0.3", "(0.5, 0.3)", "[[0.5, 0.3]]", "[np.float32(0.5), np.float64(0.3)]"),
        *("array([0.5, 0.3], dtype=float32)", "tensor([0.5000, 0.3000])", "{0.5,0.3}", "[5e-1,\n 3.0E-1]"),
    ],
)
def test_a_list_however_it_is_written(text):
    assert column(text, "[1,2]").lists(2).ravel().tolist() == pytest.approx([0.5, 0.3, 1, 2])
    assert kind_of(column(text)).kind == "list" or not set(text) & set("[({")


def test_a_list_that_numpy_cut_short_is_refused():
    assert kind_of(column("[0.1 0.2 ... 0.9]")).kind == "list"
    with pytest.raises(BadInput, match=r'"\.\.\." is not a number'):
        column("[0.1 0.2 ... 0.9]").lists()


@given(st.lists(st.text("0123456789,.' -%", max_size=9), min_size=1, max_size=6))
def test_no_cell_changes_the_number_that_another_holds(cells):
    alone = [column(cell).parse_numbers()[0][0] for cell in cells]
    np.testing.assert_array_equal(column(*cells).parse_numbers()[0], alone)


@given(st.integers(2 * 10**8, 4 * 10**9), st.integers(0, 999))
def test_a_time_is_the_same_in_any_unit_zone_or_text(second, milliseconds):
    moment = pd.Timestamp(second * 1000 + milliseconds, unit="ms", tz="UTC")
    forms = [pa.array([moment]).cast(pa.timestamp(unit, "Asia/Tokyo"), safe=False) for unit in ("s", "ms", "us", "ns")]
    forms += [[moment.isoformat()], [str(moment.tz_convert("America/Lima"))], [str(moment.tz_localize(None))]]
    forms += [[second], [second * 1000 + milliseconds], [moment.value], [str(second)], [int(f"{moment:%Y%m%d%H%M%S}")]]
    assert {times.seconds(Column("", "", pa.array(form), np.arange(1)))[0] for form in forms} == {second}


CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "What is this?"}, {"type": "image_url"}]},
    {"role": "assistant", "content": "A heron."},
]


@pytest.mark.parametrize("cell", [json.dumps(CHAT), repr(CHAT)])
def test_messages_are_text_without_the_reply(cell):
    assert kind_of(column(cell)).kind == "text"
    assert messages.as_text(column(cell, "[plain]")).to_pylist() == ["Be brief.\nWhat is this?", "[plain]"]


def test_a_backslash_in_messages_is_kept_without_a_warning():
    program = r"""
import numpy, pyarrow
from sweeper.table import cells, messages
cell = r"[{'role': 'user', 'content': 'What is \d+ here?'}]"
print(messages.as_text(cells.Column("", "", pyarrow.array([cell]), numpy.arange(1)))[0])
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("What is \\d+ here?\n", "")


def test_messages_that_nest_past_the_limit_are_plain_text():
    cell = '[{"role": "user", "content": ' + "[" * 3000 + "]" * 3000 + "}]"
    assert messages.as_text(column(cell)).to_pylist() == [cell]


@pytest.mark.parametrize("form", ["{}号箱里有几个苹果", "กล่อง{}มีแอปเปิลกี่ผล", "weather {}"])
def test_short_prompts_are_text(form):
    assert kind_of(column(*map(form.format, range(50)))).kind == "text"


def two_models(*features, **data):
    return space(
        data={"table": "answers.parquet", "features": list(features)} | data,
        predictor={"name": "cheap", "correct": "cheap"},
        experts=[{"name": "dear", "correct": "dear", "price": 1}],
        goal={"budget": 0.5},
    )


@pytest.mark.parametrize(
    "more",
    [
        {"other": [f"0,{n}" for n in range(60)]},
        {"words": ["1.037"] * 59 + ["987"]},
        {"words": ["1.037"] * 59 + ["1.037.000"]},
    ],
    ids=["decimal commas", "hundreds", "millions"],
)
def test_a_point_that_seems_to_mark_thousands_is_refused(tmp_path, more):
    columns = {"cheap": [True, False] * 30, "dear": [True] * 60, "words": ["1.037"] * 60}
    assert planned(write(tmp_path, columns, two_models("words")))[1].overview.features == {"words": "number"}
    with pytest.raises(BadInput, match=r'"1\.037" may hold a decimal point or a thousands mark'):
        planned(write(tmp_path, columns | more, two_models("words")))


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """A router that leans on a feature of each kind, and its table."""
    random, rows = np.random.default_rng(0), 1200
    table = pd.DataFrame(
        {
            "when": pd.Timestamp("2026-01-01") + pd.to_timedelta(random.integers(10**10, size=rows), "ms"),
            "region": random.choice(["NA", "EU", "007", "None", "1.50"], rows),
            "size": random.integers(3000, size=rows) / 1000,
            "question": [f"is {n} a {word} number" for n, word in enumerate(random.choice(["big", "odd"], rows))],
        }
    )
    table.loc[::10, "question"] = np.resize(["N/A", "2.50", "null"], 120)
    ease = (table.when.dt.hour < 12) * 1 + (table.region == "NA") + table["size"] + table.question.str.contains("big")
    table["chat"] = [[{"role": "user", "content": text}] for text in table.question]
    table["cheap"], table["dear"] = ease + random.normal(size=rows) / 2 > 2.7, True
    folder = tmp_path_factory.mktemp("varied")
    spec = two_models("when", "region", "size", "question", "chat", time="when")
    return load_router(search(write(folder, table, spec)).folder.path), table


ARRIVALS = {
    "seconds": lambda table: table.assign(when=table.when.astype("datetime64[s]")),
    "iso": lambda table: table.assign(when=table.when.map(pd.Timestamp.isoformat)),
    "another zone": lambda table: table.assign(when=table.when.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "json": lambda table: pd.DataFrame(json.loads(table.to_json(orient="records", date_format="iso"))),
    "csv through pandas": lambda table: pd.read_csv(io.StringIO(table.to_csv())),
    "messages for a prompt": lambda table: table.assign(question=table.chat.map(json.dumps)),
    "a prompt for messages": lambda table: table.assign(chat=table.question),
}


@pytest.mark.parametrize("way", ARRIVALS)
def test_a_row_is_routed_the_same_however_it_arrives(varied, way):
    router, table = varied
    routes = router.route(table)
    assert 0.3 < routes.count("dear") / len(routes) < 0.7
    assert router.route(ARRIVALS[way](table)) == routes
    assert [router.route(ARRIVALS[way](table.iloc[[row]]))[0] for row in range(0, 60, 5)] == routes[:60:5]


def test_training_settles_what_a_comma_means_and_company_does_not(varied, tmp_path):
    router, table = varied
    commas = table.assign(size=table["size"].map("{:.3f}".format).str.replace(".", ","))
    with pytest.raises(BadInput, match="may hold a decimal comma or a thousands mark"):
        router.route(commas)
    router = load_router(search(write(tmp_path, commas, two_models("size"))).folder.path)
    assert router.route({"size": ["1,125"]}) + router.route({"size": ["2,875"]}) == ["dear", "cheap"]


@given(st.lists(st.sampled_from([True, False, None])), st.integers(0, 3))
def test_flags_keep_the_bytes_from_which_stored_fingerprints_were_made(flags, skipped):
    values = pa.array(flags, pa.bool_())[skipped:]
    content = Column("t", "c", values, np.arange(len(values))).content()
    assert content == "".join(f"{flag}\0" for flag in flags[skipped:]).encode()


@given(st.lists(st.text("ab 語", max_size=8), min_size=1, max_size=4))
def test_a_long_text_has_its_own_words_and_those_of_its_ending(openings):
    texts = [f"{opening} {'word ' * 100}{opening}." for opening in openings]
    both = Text("c", has_ending=True).words(column(*texts))
    for found, cells in zip(both, (texts, [text[-ENDING:] for text in texts]), strict=True):
        np.testing.assert_array_equal(found, Text("c").words(column(*cells))[0])
