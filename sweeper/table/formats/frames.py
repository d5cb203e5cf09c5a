"""The objects in which a program holds a table, as Arrow tables."""

from collections.abc import Collection, Mapping, Sized
from contextlib import suppress
from typing import Any

import pyarrow as pa

from sweeper.errors import BadInput, quoted
from sweeper.table.formats.python_values import TOO_DEEP, by_column, is_too_deep, is_untyped, keys_of, loose_array
from sweeper.table.nested import folded_name

ONE_ROW = "For a single row, use lists of one, or step(row)."


def to_arrow(table: Any, wanted: Collection[str] | None) -> tuple[pa.Table, int]:
    """Return `table` in Arrow, and its row count. Unless `wanted` is None, the other columns may be left empty."""
    if isinstance(table, list | tuple) and all(isinstance(record, Mapping) for record in table):
        names = keys_of(table) if table else list(wanted or ())
        cells = by_column(table, _needed(names, wanted))
        return _converted([(name, cells.get(name)) for name in names], wanted, len(table))
    if hasattr(table, "items"):
        columns = _aligned(list(table.items()))
        lengths = {len(cells) if isinstance(cells, list) or _is_column(cells) else -1 for _, cells in columns}
        if len(lengths) > 1 or -1 in lengths:
            raise BadInput(f"Each column must hold one value per row. {ONE_ROW}")
        return _converted(columns, wanted, lengths.pop() if columns else len(table))
    arrow = table.to_arrow() if hasattr(table, "to_arrow") else table  # As a polars frame has.
    if not isinstance(arrow, pa.Table | pa.RecordBatch):
        raise BadInput(
            "Give a pyarrow table, a pandas or polars frame, a map of columns or a list of records, "
            f"not a {type(table).__name__}."
        )
    return pa.table(arrow), arrow.num_rows


def _is_column(cells: Any) -> bool:
    return isinstance(cells, Sized) and not isinstance(cells, str | bytes | Mapping)


def _aligned(columns: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Columns that map a row's index to its cell, as those of `DataFrame.to_dict()` do, as lists in one order."""
    if not columns or not all(isinstance(cells, Mapping) for _, cells in columns):
        return columns
    first, index = columns[0]
    for name, cells in columns:
        if cells.keys() != index.keys():
            raise BadInput(
                f"The columns {quoted(first)} and {quoted(name)} are maps with different keys, such as "
                f"{quoted(min(map(str, cells.keys() ^ index.keys())))}. Each must have a value for every row. {ONE_ROW}"
            )
    return [(name, [cells[row] for row in index]) for name, cells in columns]


def _needed(names: Collection[Any], wanted: Collection[str] | None) -> set[Any]:
    """Those of `names` that are wanted, or that a wanted dotted name leads into."""
    if wanted is None:
        return set(names)
    asked = {folded_name(name) for name in wanted}
    asked |= {name[:at] for name in asked if "." in name for at, letter in enumerate(name) if letter == "."}
    return {name for name in names if folded_name(str(name)) in asked}


def _converted(columns: list[tuple[Any, Any]], wanted: Collection[str] | None, rows: int) -> tuple[pa.Table, int]:
    needed = _needed([name for name, _ in columns], wanted)
    arrays = [_array(name, cells) if name in needed else pa.nulls(rows) for name, cells in columns]
    return pa.Table.from_arrays(arrays, [str(name) for name, _ in columns]), rows


def _array(name: Any, cells: Any) -> pa.Array:
    if isinstance(cells, list) and set(map(type, cells)) == {str}:
        with suppress(UnicodeError):  # Naming the type that text is read in spares Arrow a guess and a cast.
            return pa.array(cells, pa.large_string())
    if is_untyped(cells) and is_too_deep(cells, above=1):
        raise BadInput(f"The column {quoted(str(name))} {TOO_DEEP}.")
    return loose_array(cells)
