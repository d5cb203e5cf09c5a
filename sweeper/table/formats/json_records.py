"""JSON Lines, and a JSON array of records."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sweeper.errors import BadInput, quoted
from sweeper.table import nested
from sweeper.table.formats.python_values import TOO_DEEP, by_column, encodable, is_json_too_deep, loose_array

OPENING = re.compile(r"\s*(\[?)\s*")
GAP = re.compile(r"[\s,]*")
REMEDY = 'Save one object per row, as pandas does with to_json(orient="records", lines=True).'


class SingleObjectError(BadInput):
    """A JSON file is one object, such as a report or a summary, and not a record for each row."""


@dataclass(frozen=True)
class Records:
    """A file's records as it spells them, for writing them out again."""

    texts: list[str]
    # The positions of the records that hold nothing, and so are no rows of the table.
    empty: set[int]


def read_json(text: str, name: str, wanted: Collection[str]) -> tuple[pa.Table, Records]:
    """The table, with a column for every key, and its records as they were written."""
    rows, records = [], Records([], set())
    opening = OPENING.match(text)
    in_array, at = (bool(opening[1]), opening.end()) if opening else (False, 0)
    decode = json.JSONDecoder().raw_decode
    while at < len(text) and not (in_array and text[at] == "]"):
        try:
            record, end = decode(text, at)
        except (ValueError, RecursionError) as error:
            raise _not_an_object(text, name, at, f"Mend it: {getattr(error, 'msg', 'it is too large')}.") from None
        if not isinstance(record, dict):
            raise _not_an_object(text, name, at, REMEDY)
        if is_json_too_deep(record, written := text[at:end]):
            raise BadInput(f"{name}, line {_line_of(text, at)}: {TOO_DEEP}.")
        if any(value not in (None, "") for value in record.values()):
            rows.append(record)
        else:
            records.empty.add(len(records.texts))
        records.texts.append(written)
        at = gap.end() if (gap := GAP.match(text, end)) else end
    if in_array and text[at:].strip() != "]":
        fault = "is followed by more text" if text[at:] else "is never closed, so the file may be cut short"
        raise BadInput(f"{name}, line {_line_of(text, at)}: the JSON array {fault}. {REMEDY}")
    columns = by_column(rows)
    table = pa.table({encodable(key): loose_array(cells) for key, cells in columns.items()})
    if len(rows) == 1 and not in_array and (layout := _whole_table(rows[0], table, name, wanted)):
        raise SingleObjectError(f"{name}: holds the whole table as one JSON object, {layout}. {REMEDY}")
    return table, records


def _whole_table(record: dict[str, Any], table: pa.Table, name: str, wanted: Collection[str]) -> str | None:
    """How a file's only object lays out many rows, or None if it is just one row."""
    values = list(record.values())
    is_json = name.lower().removesuffix(".gz").endswith(".json")
    lists = all(isinstance(value, list) and len(value) == len(values[0]) for value in values)
    if is_json and lists and len(values) > 1:
        return "with a list for each key"
    leaves = {nested.folded_name(field.name) for field in nested.walk(table.schema) if not field.is_record}
    if wanted and all(
        re.sub(r"\.-?\d+(\..*)?$", "", column) in leaves or column in leaves
        for column in map(nested.folded_name, wanted)
    ):
        return None
    if isinstance(record.get("data"), list) and {"columns", "schema"} & record.keys():
        return 'with its rows under "data", as pandas\' orients "split" and "table" write it'
    if is_json and (longest := max(_find_record_lists(record), default=None)):
        return f"with a list of records under {quoted(longest[1])}"
    maps = all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values)
    if maps and (is_json or all(key.isdecimal() for key in values[0])):
        return 'with a map for each column or row, as pandas\' orients "columns" and "index" write it'
    return None


def _find_record_lists(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[int, str]]:
    """Yield the length and the dotted path of each list of objects in `record`, at any depth."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _find_record_lists(value, f"{prefix}{key}.")
        elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            yield len(value), f"{prefix}{key}"


def _not_an_object(text: str, name: str, at: int, remedy: str) -> BadInput:
    start = text[at : at + 200].partition("\n")[0]
    return BadInput(f"{name}, line {_line_of(text, at)}: {quoted(start)} is not one whole JSON object. {remedy}")


def _line_of(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1
