"""Fields of records and items of lists, which a dotted name such as `choices.0.text` reaches."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.table.cells import is_image, is_list
from sweeper.table.formats.python_values import encodable, is_json_too_deep, json_text
from sweeper.table.notation import to_numpy

# A negative index counts from the end of the list.
LIST_INDEX = re.compile(r"-?[0-9]{1,9}")

# A column's name, and then the keys that lead into its records.
type Keys = tuple[str, ...]


@dataclass(frozen=True)
class Field:
    """A column, or a field at any depth within one."""

    keys: Keys
    kind: pa.DataType

    @property
    def name(self) -> str:
        return ".".join(self.keys)

    @property
    def is_record(self) -> bool:
        return pa.types.is_struct(self.kind) and not _is_picture(self.kind)


def folded_name(name: str) -> str:
    """A name as names are compared: whatever its letter case or stray spaces."""
    return name.strip().casefold()


def walk(fields: Iterable[pa.Field], above: Keys = ()) -> Iterator[Field]:
    """Each of `fields`, followed by all that lies within it."""
    for field in fields:
        found = Field((*above, field.name), field.type)
        yield found
        if found.is_record:
            yield from walk(field.type, found.keys)


def is_string(dtype: pa.DataType) -> bool:
    if pa.types.is_dictionary(dtype):
        return is_string(dtype.value_type)
    return dtype in (pa.string(), pa.large_string(), pa.string_view())


def resolve_path(dtype: pa.DataType, path: str) -> Keys | None:
    """Return the keys that the dotted `path` names inside a value of type `dtype`, or None if there are none.

    A null or a string type does not show its structure, so any path into it is accepted.
    """
    if not path:
        return ()
    if dtype == pa.null() or is_string(dtype):
        return tuple(path.split("."))
    children: dict[str, pa.DataType] = {}
    if is_list(dtype) and LIST_INDEX.fullmatch(index := path.partition(".")[0]):
        children = {index: dtype.value_type}
    elif pa.types.is_struct(dtype):
        children = {field.name: field.type for field in dtype}
    for name in sorted(children, key=lambda name: (-len(name), not path.startswith(name))):
        length = name.count(".") + 1
        parts = path.split(".")
        if folded_name(".".join(parts[:length])) == folded_name(name):
            keys = resolve_path(children[name], ".".join(parts[length:]))
            if keys is not None:
                return (name, *keys)
    return None


def find_spellings(children: Iterable[tuple[str, pa.DataType]], keys: Keys) -> list[Keys]:
    """Return each path into `children`, which are names with their types, that equals `keys` in any letter case."""
    paths: list[Keys] = []
    for name, dtype in children:
        if folded_name(name) != folded_name(keys[0]):
            continue
        if len(keys) > 1 and is_list(dtype):
            suffixes = find_spellings([(keys[1], dtype.value_type)], keys[1:])
        elif len(keys) > 1 and pa.types.is_struct(dtype):
            suffixes = find_spellings([(field.name, field.type) for field in dtype], keys[1:])
        else:
            suffixes = [keys[1:]]
        paths += [(name, *suffix) for suffix in suffixes]
    return list(dict.fromkeys(paths))


def list_paths(dtype: pa.DataType) -> list[str]:
    """Return the dotted path of each scalar inside a value of type `dtype`, through the first item of each list."""
    if is_list(dtype):
        children = {"0": dtype.value_type}
    else:
        children = {field.name: field.type for field in dtype} if pa.types.is_struct(dtype) else {}
    return [
        f"{name}.{path}".removesuffix(".") for name, child in children.items() for path in list_paths(child) or [""]
    ]


def reach(table: pa.Table, keys: Keys) -> pa.ChunkedArray:
    """Return the cells that `keys` lead to. A cell is null where a record lacks the field or a list the item."""
    cells = table[keys[0]]
    for depth, key in enumerate(keys[1:], 1):
        if is_string(cells.type):
            values = [_read_json_path(text, keys[depth:]) for text in cells.to_pylist()]
            return pa.chunked_array([pa.array(values, pa.large_string())])
        if is_list(cells.type) and LIST_INDEX.fullmatch(key):
            cells = pa.chunked_array([_take_item(chunk, int(key)) for chunk in cells.chunks], cells.type.value_type)
        elif pa.types.is_struct(cells.type) and key in cells.type.names:
            cells = pc.struct_field(cells, [cells.type.names.index(key)])
        else:
            return pa.chunked_array([pa.nulls(table.num_rows)])
    return cells


def parse_container(text: str | None) -> dict[str, Any] | list[Any] | None:
    """Return the record or list that `text` holds, as JSON or as pandas writes it to CSV, or else None."""
    if not text or not text.lstrip().startswith(("[", "{")):
        return None
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            value = parse(text.strip())
            return value if isinstance(value, dict | list) and not is_json_too_deep(value, text) else None
    return None


def _take_item(lists: pa.Array, index: int) -> pa.Array:
    lengths = to_numpy(pc.list_value_length(lists).fill_null(0)).astype(np.int64)
    offsets = index if index >= 0 else lengths + index
    is_absent = (offsets < 0) | (offsets >= lengths)
    return lists.flatten().take(pa.array(np.cumsum(lengths) - lengths + offsets, mask=is_absent))


def _read_json_path(text: str | None, keys: Sequence[str]) -> str | None:
    """Return the value at `keys` in the JSON `text`, as a string, so that all batches have one type."""
    value: Any = parse_container(text)
    for key in keys:
        if isinstance(value, str):
            value = parse_container(value)
        if isinstance(value, list) and LIST_INDEX.fullmatch(key) and -len(value) <= int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, dict):
            folded_keys = (name for name in value if folded_name(str(name)) == folded_name(key))
            value = value.get(key if key in value else next(folded_keys, key))
        else:
            return None
    return None if value is None else encodable(value if isinstance(value, str) else json_text(value))


def _is_picture(kind: pa.StructType) -> bool:
    """Whether it is an image's struct, rather than a record that counts bytes."""
    return is_image(kind) and (is_image(kind["bytes"].type) or pa.types.is_null(kind["bytes"].type))
