import io
import json
import unicodedata
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sweeper import terminal
from sweeper.plain_output import escape_control_characters
from sweeper.record.findings import write_findings
from sweeper.tracking.store import Logged
from tests.helpers import answers, command, search, space, sweep, write

CLEAR_SCREEN = "\x1b[2J\x9b2J\x07\r"
ESCAPED_CLEAR_SCREEN = r"\x1b[2J\x9b2J\x07\r"


def find_control_characters(text):
    return {character for character in text if unicodedata.category(character) in ("Cc", "Cs")} - {"\n", "\t"}


@given(st.text(st.characters(max_codepoint=0xFF) | st.characters(categories=["Cs", "Cf", "Lo"])))
def test_escaped_text_has_no_control_characters(text):
    escaped_text = escape_control_characters(text)
    assert not find_control_characters(escaped_text)
    assert escape_control_characters(escaped_text) == escaped_text


def test_ordinary_text_is_unchanged():
    text = "Zoë\t1\u00a0%\n模型 👩\u200d🔬 C:\\new [red]"
    assert escape_control_characters(text) == text


def test_terminal_gets_only_the_consoles_own_control_sequences(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    console = terminal.console()
    console.file = io.StringIO()
    table = terminal.table(f"header{CLEAR_SCREEN}")
    table.add_row(f"cell{CLEAR_SCREEN}")
    console.print(table)
    console.print(f"line{CLEAR_SCREEN}", style="bold")
    with terminal.progress(console) as bars:
        bars.add(f"bar{CLEAR_SCREEN}", 1, "epochs")(1)
    output = console.file.getvalue()
    assert all(label + ESCAPED_CLEAR_SCREEN in output for label in ("header", "cell", "line", "bar"))
    assert "\x1b[1m" in output and "\x1b[2J" not in output


def test_every_command_escapes_names_cells_and_paths(tmp_path):
    directory = tmp_path / f"directory{CLEAR_SCREEN}"
    columns = answers(400) | {"team": np.array(["a", "red\x1b[2J"])[np.arange(400) % 2]}
    config = space(search={"trials": 2})
    config["data"]["by"] = ["team"]
    for model in (config["predictor"], *config["experts"]):
        model["name"] += "\x1b[2J"
    config_path = write(directory, columns, config)
    result = search(config_path)
    run_directory = result.folder.path
    write_findings(run_directory, replace(result.findings, mlflow=Logged("sqlite:///mlflow.db")))
    (run_directory / "summary.json").write_text(json.dumps(result.summary))
    table_path = directory / "answers.parquet"
    outputs = [
        command("status", run_directory),
        command("report", run_directory),
        command("export", run_directory, "--out", directory / "router"),
        command("route", run_directory, table_path, "--out", directory / "routes.csv"),
        command("init", table_path, "--out", directory / "new.yaml"),
        sweep("--space", config_path, "--dry-run", cwd=tmp_path),
        sweep("status", directory, cwd=tmp_path, status=2),
    ]
    assert r"team: red\x1b[2J" in outputs[0]
    for output in outputs:
        assert r"\x1b[2J" in output and not find_control_characters(output)
    assert not find_control_characters(sweep("status", run_directory, directory, cwd=tmp_path, status=2))
