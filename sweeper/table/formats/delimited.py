"""CSV and TSV, as people save them."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sweeper.errors import BadInput, first_line, quoted
from sweeper.table.formats.csv_header import LONGEST_ROW, NUMERAL, Layout, find_layout
from sweeper.table.formats.csv_quotes import BACKSLASH, quotes_enclose
from trainers.arrays import Array


def decode(content: bytes, name: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None


def read_csv(text: str, name: str, wanted: Collection[str]) -> tuple[pa.Table, list[str]]:
    """The table, with every cell as text, and its header as it was written."""
    if "\0" in text[:1000]:
        raise BadInput(f"{name}: holds a NUL character, so it is not UTF-8 text. Save the file as UTF-8, without any.")
    layout = find_layout(text, name, wanted)
    body = (text[layout.header.end :] or "\n").encode()
    quote = quotes_enclose(text, body, name, layout) and '"'
    ragged = []

    def on_ragged(row: pa.csv.InvalidRow) -> str:
        if row.text.strip(f'{layout.separator}" \t\r\x1a'):
            ragged.append(row)
            return "error"
        return "skip"

    keys = [str(index) for index in range(len(layout.header.cells))]
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(body),
            pa.csv.ReadOptions(column_names=keys, block_size=LONGEST_ROW, use_threads=False),
            pa.csv.ParseOptions(
                delimiter=layout.separator, quote_char=quote, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise BadInput(f"{name}: not a CSV table ({first_line(error)}).") from None
        raise BadInput(
            f"{name}, row {ragged[0].number}: {quoted(ragged[0].text)} has {ragged[0].actual_columns} cells, and "
            f"the header has {len(keys)}. {_why_ragged(ragged[0], layout)}"
        ) from None
    return _without_empty_rows(table).rename_columns(layout.names), layout.header.written


def mask_repeated_headers(table: pa.Table, header: Sequence[str], name: str) -> Array:
    """Return which rows of `table` equal its `header`. Raise `BadInput` if a row has the same names in another order.

    If `header` has one name or only numbers, such a row may be data, so none counts. `name` is the file's.
    """
    # The first cell of each concatenated file may start with a byte-order mark.
    spellings = {form: cell for cell in header for form in (cell, f"\ufeff{cell}", f'\ufeff"{cell}"')}
    value_set = pa.array(list(spellings), pa.large_string())
    mask = np.full(table.num_rows, len(header) > 1 and not all(map(NUMERAL.fullmatch, header)))
    for column in table.columns:
        if not mask.any():
            return mask
        mask &= pc.is_in(column, value_set).to_numpy()
    columns = [column.to_pylist() for column in table.filter(mask).columns]
    for row_index, *row in zip(np.flatnonzero(mask), *columns, strict=True):
        cells = [spellings[cell] for cell in row]
        mask[row_index] = cells == list(header)
        if not mask[row_index] and sorted(cells) == sorted(header):
            raise BadInput(
                f"{name}, row {row_index + 1}: repeats the header with its columns in another order, so the rows "
                "below it are misaligned. Join the files by column name, as pandas.concat does."
            )
    return mask


def _why_ragged(row: pa.csv.InvalidRow, layout: Layout) -> str:
    """The likely cause of a row that is longer or shorter than the header, and its remedy."""
    names, below, separator = layout.header.cells, layout.rows[layout.at + 1 :], quoted(layout.separator)
    if '\\"' in row.text:
        return f"It {BACKSLASH}"
    if row.actual_columns < len(names):
        return (
            f"The row is short: it stops before {quoted(names[row.actual_columns])}. Some programs omit empty cells "
            f"at a row's end. Add a {separator} for each, or if no row has them, take their names out of the header."
        )
    if len(below) > 1 and all(len(other.cells) == len(names) + 1 for other in below):
        if not any(other.cells[-1] for other in below):
            return f"Every row ends in a {separator}, but the header does not. Add one at the header's end."
        if len({other.cells[0] for other in below}) == len(below):
            return (
                "Every row has one more, so the header lacks a cell, as when R's write.table adds row names. "
                "Add the missing name to the header, or in R save with row.names = FALSE."
            )
    return f"Put quotes around a cell that holds {separator}, with no space before the opening quote."


def _without_empty_rows(table: pa.Table) -> pa.Table:
    empty = pa.repeat(True, table.num_rows)
    for column in table.columns:
        empty = pc.and_(empty, pc.equal(pc.utf8_trim_whitespace(column), ""))
        if not pc.any(empty).as_py():
            return table
    return table.filter(pc.invert(empty))
