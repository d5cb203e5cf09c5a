"""The space files of docs/evaluation-logs.md, each as a dry run on a log in its tool's shape."""

import re

import pytest

import sweeper
from tests import tool_logs
from tests.helpers import ROOT

SECTIONS = re.split(r"(?m)^## ", (ROOT / "docs/evaluation-logs.md").read_text())[1:]
SPACE_FILES = {section.partition("\n")[0]: re.findall(r"(?s)```yaml\n(.*?)```", section) for section in SECTIONS}
LOGS = {
    "lm-eval": (tool_logs.write_lm_eval, tool_logs.rename_models("acme__{}")),
    "promptfoo": (tool_logs.write_promptfoo, tool_logs.ACCURACIES),
    "Inspect": (tool_logs.write_inspect, tool_logs.rename_models("openai/{}")),
    "LiteLLM": (tool_logs.write_litellm, tool_logs.ACCURACIES),
    "An OpenAI batch": (tool_logs.write_openai_batch, tool_logs.ACCURACIES),
    "A crowd set": (tool_logs.write_crowd, tool_logs.compute_worker_accuracies(tool_logs.make_crowd_table())),
}


@pytest.mark.parametrize("heading", SPACE_FILES | LOGS)
def test_documented_space_file_gives_the_true_accuracies(tmp_path, heading):
    write_log, expected = LOGS[heading]
    write_log(tmp_path)
    (text,) = SPACE_FILES[heading]
    (tmp_path / "space.yaml").write_text(text)
    table = sweeper.run(tmp_path / "space.yaml", tmp_path / "run", dry_run=True, quiet=True)["table"]
    assert {name: model["accuracy"] for name, model in table["models"].items()} == pytest.approx(expected)
    assert table["rows"] == (300 if heading == "A crowd set" else tool_logs.ROW_COUNT)
    assert list(table["features"].values()) == ["text"]
