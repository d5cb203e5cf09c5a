"""A chat's `messages` as one text."""

import ast
import json
import re
import warnings
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweeper.table.cells import Column, is_list
from sweeper.table.formats.python_values import encodable, is_json_too_deep

# The keys of a message's speaker and text: OpenAI's, and those of ShareGPT.
SPEAKER_KEYS, TEXT_KEYS = ("role", "from"), ("content", "value")
MODEL_SPEAKERS = ("assistant", "gpt", "model")
_UP_TO_SPEAKER = r""".*?["'](?:role|from)["']\s*:"""
# For Arrow, whose engine never backtracks.
_WRITTEN_OUT = rf"(?s)^\[\s*\{{{_UP_TO_SPEAKER}.*\}}\s*\]$"
# For Python. Without the atomic group, every speaker key would start another search to the end of the text.
_WRITTEN_OUT_PATTERN = re.compile(_WRITTEN_OUT.replace(_UP_TO_SPEAKER, f"(?>{_UP_TO_SPEAKER})"))
_OPENS_A_LIST = pc.MatchSubstringOptions("[")

# Python warns of the `\d` or `\sqrt` in a prompt. The filter is set once, since threads share it.
_CELL = "<a cell of messages>"
warnings.filterwarnings("ignore", category=SyntaxWarning, module=_CELL)


def holds_messages(column: Column) -> bool:
    """Whether the cells are lists of messages, as records or written out as JSON."""
    kind = column.values.type
    if is_list(kind):
        return pa.types.is_struct(kind.value_type) and bool(set(TEXT_KEYS) & set(kind.value_type.names))
    return column.is_text and pc.mean(pc.match_substring_regex(column.text(), _WRITTEN_OUT)).as_py() > 0.5


def as_text(column: Column) -> pa.Array:
    """Each row's messages, a line each. A cell of plain text counts as one message."""
    cells = column.values if is_list(column.values.type) and holds_messages(column) else column.text()
    if not is_list(cells.type) and not pc.starts_with(cells, options=_OPENS_A_LIST).true_count:
        return cells
    return pa.array([encodable(chat_text(_parsed(cell))) for cell in cells.to_pylist()], pa.large_string())


def chat_text(messages: Any) -> str:
    """What a model would be given. A log's closing reply is left out, since no router can know it beforehand."""
    if not isinstance(messages, list):
        return messages or ""
    turns = [turn for turn in messages if isinstance(turn, dict)]
    while turns and _first(turns[-1], SPEAKER_KEYS) in MODEL_SPEAKERS:
        turns.pop()
    return "\n".join(filter(None, (_content(_first(turn, TEXT_KEYS)) for turn in turns)))


def as_cell(text: str) -> str:
    """A cell that `as_text` reads as `text`, even if that looks like a list of messages."""
    return json.dumps([{"role": "user", "content": text}]) if _WRITTEN_OUT_PATTERN.match(text.strip()) else text


def _content(content: Any) -> str:
    """A message holds text, or a list of parts of which some are text."""
    if isinstance(content, list):
        return "\n".join(filter(None, (_content(p.get("text") if isinstance(p, dict) else p) for p in content)))
    return content if isinstance(content, str) else ""


def _first(turn: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((turn[key] for key in keys if turn.get(key) is not None), None)


def _parsed(cell: Any) -> Any:
    """In a CSV file, messages are JSON or, from pandas, a Python literal."""
    if isinstance(cell, str) and _WRITTEN_OUT_PATTERN.match(cell):
        for parse in (json.loads, _python_literal):
            try:
                parsed = parse(cell)
            except ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError:
                continue
            if isinstance(parsed, list) and all(isinstance(turn, dict) for turn in parsed):
                return cell if is_json_too_deep(parsed, cell) else parsed
    return cell


def _python_literal(text: str) -> Any:
    return ast.literal_eval(ast.parse(text, _CELL, mode="eval"))
