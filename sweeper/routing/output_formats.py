"""Writing a routed table with the user's fields unchanged."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from sweeper.errors import BadInput, first_line, quoted
from sweeper.table.formats.python_values import by_column, encodable, finite_json, json_text, plain_value
from sweeper.table.notation import NUMBER
from sweeper.table.source import CSV, PARQUET, CsvSource, JsonSource, ParquetSource, Source

BATCH_ROWS = 4096


def write(draft: Path, out: Path, source: Source, table: pa.Table, added: pa.Table) -> None:
    """Writes `table`, which is all of `source`, and then the columns `added`, in the format that `out` names."""
    suffix = out.suffix.lower()
    if isinstance(source, CsvSource):
        table = table.rename_columns(source.header if suffix in CSV else _distinct_names(source, out))
    binary = [field.name for field in table.schema if isinstance(source, ParquetSource) and _holds_bytes(field.type)]
    if binary and suffix not in PARQUET:
        raise BadInput(
            f"--out {out}: the column {quoted(binary[0])} holds images or other bytes, which can only be written as "
            "Parquet. End the name in .parquet."
        )
    try:
        if suffix in PARQUET:
            _write_parquet(draft, _side_by_side(table, added))
        elif suffix in CSV:
            cells = _json_cells(source) if isinstance(source, JsonSource) else table
            _write_csv(draft, _side_by_side(cells, added), _separator(out))
        else:
            _write_json(draft, _routed_records(source, table, added), as_array=suffix == ".json")
    except (pa.ArrowException, ValueError, OverflowError) as error:
        other = ".jsonl" if suffix in PARQUET or isinstance(source, JsonSource) else ".parquet"
        raise BadInput(f"--out {out}: {suffix} cannot hold this table ({first_line(error)}). Write {other}.") from None


def _distinct_names(source: CsvSource, out: Path) -> list[str]:
    """The header as written, but with the names by which repeated ones were told apart."""
    counts = Counter(source.header)
    names = [own if counts[own] == 1 else name for own, name in zip(source.header, source.names, strict=True)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise BadInput(
            f"--out {out}: {source.name} has {count} columns named {quoted(name)}, and {out.suffix} can hold only "
            "one. Rename the others, or write .csv."
        )
    return names


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _holds_bytes(kind.value_type)
    binary = kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)
    return binary or any(_holds_bytes(kind.field(at).type) for at in range(kind.num_fields))


def _side_by_side(table: pa.Table, added: pa.Table) -> pa.Table:
    for name in added.column_names:
        table = table.append_column(name, added[name])
    return table


def _write_parquet(draft: Path, table: pa.Table) -> None:
    for at, field in enumerate(table.schema):
        if "struct<>" in str(field.type):  # Parquet has no record without fields.
            table = table.set_column(at, field.name, _as_text(table[at].to_pylist()))
    # A dictionary of a long list's floats costs much time and saves nothing.
    flat = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
    pq.write_table(table, draft, use_dictionary=flat)


def _separator(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def _write_csv(draft: Path, table: pa.Table, separator: str) -> None:
    names = table.column_names
    cells = pa.Table.from_arrays(list(map(_as_cells, table.columns)), names)
    with draft.open("wb") as file:
        file.write(_format_header(_inert(pa.array(names)).to_pylist(), separator).encode())
        pa.csv.write_csv(cells, file, pa.csv.WriteOptions(include_header=False, delimiter=separator))


def _format_header(names: list[str], separator: str) -> str:
    """Return the CSV line of `names`. Unlike Arrow's writer, it quotes only the names that need it."""
    special_characters = set(f'{separator}"\r\n')
    cells = ['"' + name.replace('"', '""') + '"' if set(name) & special_characters else name for name in names]
    return separator.join(cells) + "\n"


def _json_cells(source: JsonSource) -> pa.Table:
    """Each value as text of its own, whatever the rest of its column holds."""
    rows = [json.loads(text) for at, text in enumerate(source.records.texts) if at not in source.records.empty]
    return pa.table({encodable(name): _as_text(cells) for name, cells in by_column(rows).items()})


def _as_cells(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):
        return column
    is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
    return _inert(column.cast(pa.large_string()) if is_text else _as_text(_values(column)))


def _values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Python's values, with a map as a dict if its keys are text, as JSON's must be."""
    keys = re.findall(r"map<(\w+)", str(column.type))
    return column.to_pylist(maps_as_pydicts="lossy" if keys and all("string" in key for key in keys) else None)


def _as_text(cells: Iterable[Any]) -> pa.Array:
    """Text as it is, and all else as JSON."""
    plain = (cell if isinstance(cell, int | float | list | None) else plain_value(cell) for cell in cells)
    texts = (cell if isinstance(cell, str | None) else json_text(cell) for cell in plain)
    return pa.array([text and encodable(text) for text in texts], pa.large_string())


def _inert(text: pa.Array) -> pa.Array:
    """A spreadsheet would run text that starts like a formula. A leading apostrophe makes it show the text."""
    number = pc.match_substring_regex(pc.replace_substring(text, ",", "."), NUMBER, ignore_case=True)
    return pc.if_else(number, text, pc.replace_substring_regex(text, r"(?s)^([=+\-@\t\r].)", r"'\1"))


def _routed_records(source: Source, table: pa.Table, added: pa.Table) -> Iterator[str]:
    """Each record as one line of JSON. One that was read from JSON keeps its very text."""
    if isinstance(source, JsonSource):
        texts: Iterable[str] = (finite_json(_on_one_line(text)) for text in source.records.texts)
        empty = source.records.empty
    else:
        texts, empty = _records(table), set()
    routes = zip(*(column.to_pylist() for column in added.columns), strict=True)
    endings: dict[str, str] = {}
    for at, text in enumerate(texts):
        values = (None,) * added.num_columns if at in empty else next(routes)
        if (key := repr(values)) not in endings:
            endings[key] = ",".join(
                f'"{name}": {json_text(one)}' for name, one in zip(added.column_names, values, strict=True)
            )
        fields = text[:-1].rstrip()
        yield f"{fields}{'' if fields == '{' else ','}{endings[key]}}}"


def _on_one_line(text: str) -> str:
    """JSON has no line break inside a string, so all are mere layout."""
    return re.sub(r"[\r\n]\s*", "", text) if "\n" in text or "\r" in text else text


def _records(table: pa.Table) -> Iterator[str]:
    names = table.column_names
    for batch in table.to_batches(BATCH_ROWS):
        for row in zip(*map(_values, batch.columns), strict=True):
            yield json_text(dict(zip(names, row, strict=True)))


def _write_json(draft: Path, records: Iterator[str], as_array: bool) -> None:
    opening, gap, closing = ("[\n", ",\n", "\n]\n") if as_array else ("", "\n", "\n")
    with draft.open("w", encoding="utf-8", newline="") as file:
        file.write(opening + next(records))
        file.writelines(gap + record for record in records)
        file.write(closing)
