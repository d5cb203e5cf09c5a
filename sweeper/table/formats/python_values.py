"""Python's values as Arrow columns, and as JSON text."""

import datetime
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from sweeper import limits

# A string is matched whole, so that the word NaN inside one is left alone.
STRING_OR_NOT_FINITE = re.compile(r'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')
HOLDERS = (dict, list, tuple)
TOO_DEEP = f"nests records or lists more than {limits.RECORD_NESTING} deep, which is the limit"


def is_too_deep(cells: Collection[Any], above: int = 0) -> bool:
    """Whether records and lists nest past the limit, where `above` levels lie above `cells`.

    Arrow needs gigabytes for a record that is a few thousand deep.
    """
    if not any(issubclass(kind, HOLDERS) for kind in set(map(type, cells))):
        return False
    return above >= limits.RECORD_NESTING or any(
        is_too_deep(cell.values() if isinstance(cell, dict) else cell, above + 1)
        for cell in cells
        if isinstance(cell, HOLDERS)
    )


def is_json_too_deep(value: Any, text: str) -> bool:
    """`value` was decoded from `text`. Most texts have too few brackets to need a look."""
    return text.count("{") + text.count("[") > limits.RECORD_NESTING and is_too_deep([value])


def loose_array(values: Any) -> pa.Array:
    """One column. Where its cells mix types, such as 3 and "3", they become text, and lists become JSON text.

    Records stay records whatever their fields mix, so that a dotted name still reaches into them.
    """
    with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
        array = pa.array(values, from_pandas=True)
        if not (pa.types.is_temporal(array.type) and _mixes_types(values)):  # Arrow would cut a time to its date.
            return array
    cells = [None if _is_missing(value) else value for value in values]
    records = [cell for cell in cells if cell is not None and not (isinstance(cell, str) and not cell)]
    if any(isinstance(cell, Mapping) and cell for cell in records) and all(isinstance(c, Mapping) for c in records):
        fields = by_column([cell or {} for cell in cells])
        empty = pa.array([not isinstance(cell, Mapping) for cell in cells])
        return pa.StructArray.from_arrays([*map(loose_array, fields.values())], [*map(encodable, fields)], mask=empty)
    return pa.array([None if cell is None else encodable(_as_text(cell)) for cell in cells], pa.large_string())


def encodable(text: Any) -> str:
    """Text that UTF-8 can hold: half an emoji becomes a question mark."""
    return str(text).encode(errors="replace").decode()


def by_column(records: Sequence[Mapping[Any, Any]], keys: Iterable[Any] | None = None) -> dict[Any, list[Any]]:
    """The cells under each of `keys`, or under every key. A key that a record lacks is an empty cell."""
    return {key: [record.get(key) for record in records] for key in (keys_of(records) if keys is None else keys)}


def keys_of(records: Iterable[Mapping[Any, Any]]) -> list[Any]:
    """Every key that some record has, in the order of first appearance."""
    seen: dict[Any, Any] = {}
    for record in records:
        seen.update(record)
    return list(seen)


def plain_value(value: Any) -> Any:
    """A value for which JSON has no type, as one for which it has: a list, a number or text."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else str(value)


def json_text(value: Any) -> str:
    """`value` as valid JSON."""
    return finite_json(json.dumps(value, ensure_ascii=False, default=plain_value))


def finite_json(text: str) -> str:
    """`text` with null for NaN and the infinities, which Python writes but JSON does not allow."""
    if "NaN" not in text and "Infinity" not in text:
        return text
    return STRING_OR_NOT_FINITE.sub(lambda found: found[1] or "null", text)


def is_untyped(values: Any) -> bool:
    """Whether a column's cells may be any of Python's values."""
    return isinstance(values, list | tuple) or str(getattr(values, "dtype", "")) == "object"


def _mixes_types(values: Any) -> bool:
    return is_untyped(values) and len({type(value) for value in values if not _is_missing(value)}) > 1


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pandas' own, without importing it.


def _as_text(cell: Any) -> str:
    return json_text(cell) if isinstance(cell, list | tuple | Mapping | np.ndarray) else str(cell)
