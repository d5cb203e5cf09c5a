"""A table on disk, on S3 or in memory, read by column and in batches."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import fs

from sweeper import limits
from sweeper.credentials import without_credentials
from sweeper.errors import BadInput, first_line, hint, listed, quoted
from sweeper.table import nested
from sweeper.table.cells import READER_VERSION, Column, is_list
from sweeper.table.formats import delimited, excel, frames, json_records, parquet_parts
from sweeper.table.location import file_system, shown
from sweeper.table.nested import Keys, folded_name
from sweeper.table.notation import or_nothing
from trainers.arrays import Array

BATCH_ROWS = 16_384
HEADER_SAMPLE_ROWS = 1_000
CSV, JSON_LINES = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson", ".json")
PARQUET = (".parquet", ".pq")
EXCEL = (".xlsx",)
SPLIT = "split"

type Columns = Mapping[str, Column]


class Source:
    """A table held in memory. Wherever a column is named, `a.0.b` reaches into the lists and records of `a`."""

    # The column that holds each row's split, only where that came from the names of the table's files.
    split_column: str | None = None
    # Whether the file tells numbers from text, as CSV does not.
    is_typed = True
    reader_version = READER_VERSION
    # The parts of the file that were ignored when it was opened.
    warnings: Sequence[str] = ()

    def __init__(self, name: str, table: pa.Table, rows: int | None = None) -> None:
        self.name, self._table = name, table
        self.rows = table.num_rows if rows is None else rows
        self.names: list[str] = table.column_names
        self._spellings: dict[str, list[str]] = {}
        for column in self.names:
            self._spellings.setdefault(folded_name(column), []).append(column)
        self._is_json: dict[Keys, bool] = {}

    def copy_attributes(self, source: Source) -> None:
        """Take the attributes that describe the file from `source`, of which this table is a view."""
        self.split_column = source.split_column
        self.is_typed = source.is_typed
        self.reader_version = source.reader_version

    @property
    def leaves(self) -> list[str]:
        """Every column's name, with records expanded to their dotted fields. An image is left whole."""
        within: dict[str, list[str]] = {field.keys[0]: [] for field in self._fields if field.is_record}
        records = {field.keys for field in self._fields if field.is_record}
        for keys in dict.fromkeys(field.keys for field in self._fields if field.keys not in records):
            if len(keys) > 1 and ".".join(keys) not in self.names:
                within[keys[0]].append(".".join(keys))
        return [leaf for name in self.names for leaf in within.get(name, [name])]

    def has(self, column: str) -> bool:
        return bool(self._matches(column))

    def find(self, column: str, place: str = "") -> str:
        """The table's own name for `column`, which may differ in letter case or by stray spaces."""
        return ".".join(self._keys(column, place))

    def validate_spellings(self, columns: Iterable[str]) -> None:
        """Raise `BadInput` if the values of one of `columns` are divided between two spellings of its name.

        Two spellings that have different values on one row are separate columns, and are accepted.
        """
        if self.reader_version == 1:
            return
        top_level = [(field.name, field.kind) for field in self._fields if len(field.keys) == 1]
        for keys in dict.fromkeys(keys for column in columns for keys in self._matches(column)):
            for variant in nested.find_spellings(top_level, keys):
                is_unique = self.names.count(keys[0]) == self.names.count(variant[0]) == 1
                if variant != keys and is_unique and (row_index := self._find_respelled_row(keys, variant)) is not None:
                    raise BadInput(
                        f"{self.name}, row {row_index + 1}: has a value under {quoted('.'.join(variant))} and none "
                        f"under {quoted('.'.join(keys))}. Use one spelling of that name on all rows."
                    )

    def _find_respelled_row(self, keys: Keys, variant: Keys) -> int | None:
        """Return the first row that has a value only at `variant`, unless `keys` has a different value on some row."""
        cell_pairs = (
            pair
            for part in self._parts(list(dict.fromkeys([keys[0], variant[0]])))
            for pair in zip(nested.reach(part, keys).to_pylist(), nested.reach(part, variant).to_pylist(), strict=True)
        )
        first_index = None
        for row_index, (value, variant_value) in enumerate(cell_pairs):
            if variant_value in (None, "") or variant_value == value:
                continue
            if value not in (None, ""):
                return None
            if first_index is None:
                first_index = row_index
        return first_index

    def class_names(self, column: str) -> list[str] | None:
        """The names that the file gives to the numbers 0, 1, ... in `column`, if it gives any."""
        return None

    def get_file_rows(self, rows: Array) -> Array:
        """Return the indices that `rows` have in the file, for error messages."""
        return rows

    def table(self) -> pa.Table:
        """All of it, as it stands."""
        return self._table

    def read(self, columns: Collection[str], rows: Array | None = None) -> Columns:
        """`rows`, in rising order, or all of them."""
        found = {column: self._keys(column) for column in columns}
        parts, start = [], 0
        for part in self._holding(found) if found else ():
            stop = start + part.num_rows
            part = pa.table({key: nested.reach(part, keys) for key, keys in found.items()})
            parts.append(part if rows is None else part.take(rows[(rows >= start) & (rows < stop)] - start))
            start = stop
            if rows is not None and stop > rows[-1]:
                break
        rows = np.arange(self.rows) if rows is None else rows
        if not found:
            return {}
        table = joined(parts, self.name)
        return {key: self._column(keys, table[key], rows) for key, keys in found.items()}

    def batches(self, columns: Collection[str]) -> Iterator[tuple[slice, Columns]]:
        found = {column: self._keys(column) for column in columns}
        start = 0
        for part in self._holding(found):
            stop = start + part.num_rows
            rows = np.arange(start, stop)
            yield slice(start, stop), {key: self._column(k, nested.reach(part, k), rows) for key, k in found.items()}
            start = stop

    @cached_property
    def _fields(self) -> list[nested.Field]:
        return list(nested.walk(self._table.schema))

    @cached_property
    def _dotted(self) -> dict[str, list[Keys]]:
        dotted: dict[str, list[Keys]] = {}
        for keys in dict.fromkeys(field.keys for field in self._fields):
            dotted.setdefault(_folded_keys(keys), []).append(keys)
        return dotted

    def _matches(self, column: str) -> list[Keys]:
        """All that `column` may mean. A real column wins over a field, and an exact spelling over a close one."""
        close: list[Keys] = [(name,) for name in self._spellings.get(folded_name(column), [])]
        if not close and "." in column:
            close = self._dotted.get(folded_name(column)) or self._match_inside_field(column)
        return close if len(close) < 2 else [k for k in close if ".".join(k).strip() == column.strip()] or close

    def _match_inside_field(self, column: str) -> list[Keys]:
        """Return the keys of `column` if it leads into a list, into JSON text, or into a field that is all null."""
        innermost = self._around(column)
        for field in innermost + [f for f in self._fields if innermost and f.keys == innermost[0].keys]:
            path = ".".join(column.strip().split(".")[field.name.count(".") + 1 :])
            keys = nested.resolve_path(field.kind, path)
            if keys and (not nested.is_string(field.kind) or self._holds_json(field.keys)):
                return [(*field.keys, *keys)]
        return []

    def _holds_json(self, keys: Keys) -> bool:
        """Return whether every cell of the string field at `keys` is empty, or is a serialized record or list."""
        if keys not in self._is_json:
            texts = (text for part in self._parts([keys[0]]) for text in nested.reach(part, keys).to_pylist() if text)
            self._is_json[keys] = all(
                nested.parse_container(text) is not None or not or_nothing(text.strip()) for text in texts
            )
        return self._is_json[keys]

    def _around(self, column: str) -> list[nested.Field]:
        """The innermost field that a dotted name leads into, as a list of one, or an empty list."""
        around = [field for field in self._fields if folded_name(column).startswith(f"{_folded_keys(field.keys)}.")]
        return sorted(around, key=lambda field: (len(field.name), field.kind != pa.null()))[-1:]

    def _keys(self, column: str, place: str = "") -> Keys:
        matches = self._matches(column)
        lead = f"{place}: " if place else ""
        if len(matches) > 1:
            raise BadInput(f"{lead}{self.name} has {len(matches)} columns named {quoted(column)}. Rename one.")
        if matches:
            if len(matches[0]) > 1:
                self._keys(matches[0][0], place)  # Two columns may share the records' name.
            return matches[0]
        advice = hint(column, self.leaves)
        for field in self._around(column):
            if is_list(field.kind):
                paths = [f"{field.name}.{path}" for path in nested.list_paths(field.kind)]
                advice = f"{quoted(field.name)} holds lists, whose items are numbered from 0. {hint(column, paths)}"
            elif not field.is_record:
                advice = f"A dot reaches into records, and not every cell of {quoted(field.name)} is one. {advice}"
        raise BadInput(f"{lead}no column {quoted(column)} in {self.name}. {advice}")

    def _holding(self, found: Mapping[str, Keys]) -> Iterator[pa.Table]:
        """Batches of the columns in which those fields lie."""
        return self._parts(list(dict.fromkeys(keys[0] for keys in found.values())) or self.names[:1])

    def _parts(self, names: list[str]) -> Iterator[pa.Table]:
        table = self._table.select(names)
        for start in range(0, max(self.rows, 1), BATCH_ROWS):
            yield table.slice(start, min(BATCH_ROWS, self.rows - start))

    def _column(self, keys: Keys, cells: pa.ChunkedArray, rows: Array) -> Column:
        return Column(
            self.name, ".".join(keys), _plain(cells), self.get_file_rows(rows), reader_version=self.reader_version
        )


class CsvSource(Source):
    """A CSV or TSV file, or a sheet of a workbook. `header` is its columns' names as it spells them."""

    is_typed = False

    def __init__(self, name: str, table: pa.Table, header: list[str]) -> None:
        super().__init__(name, table)
        self.header = header

    def validate_header(self) -> None:
        """Raise `BadInput` if the first line seems to be a row, since most of its values recur in their columns."""
        head = self._table.slice(0, HEADER_SAMPLE_ROWS)
        recurs = [name in column.to_pylist() for name, column in zip(self.header, head.columns, strict=True)]
        if 2 * sum(recurs) > len(recurs) > 1:
            raise BadInput(
                f"{self.name}: has no header: its first line, {listed(self.header, 5)}, holds values that recur "
                "below. Add a first line that names the columns."
            )

    def _keys(self, column: str, place: str = "") -> Keys:
        if not self.has(column):
            self.validate_header()
        return super()._keys(column, place)


class JsonSource(Source):
    """A JSON file. `records` is its objects as it spells them, which Arrow's types cannot keep."""

    def __init__(self, name: str, table: pa.Table, records: json_records.Records) -> None:
        super().__init__(name, table)
        self.records = records


class ParquetSource(Source):
    """One file or a folder of parts, never held in memory whole unless asked."""

    def __init__(self, name: str, system: fs.FileSystem, root: str, paths: Sequence[str], find_split: bool) -> None:
        self._files: list[parquet_parts.Part] = []
        for path in paths:
            with _reading(path):
                self._files.append(parquet_parts.open_part(system, root, path))
        first = self._files[0]
        for file in self._files:
            if odd := set(file.names) ^ set(first.names):
                raise BadInput(f"{file.path}: its columns differ from those of {first.path}, in {quoted(min(odd))}.")
        if (
            find_split
            and SPLIT not in map(folded_name, first.names)
            and (named := parquet_parts.named_splits(root, paths))
        ):
            self.split_column = SPLIT
            for file in self._files:
                file.constants[SPLIT] = named[file.path]
        empty = pa.table([pa.nulls(0)] * len(first.names), first.names)
        super().__init__(name, empty, sum(file.metadata.num_rows for file in self._files))

    def class_names(self, column: str) -> list[str] | None:
        keys = self._keys(column)
        named = [(file.path, names) for file in self._files if (names := file.class_names(keys))]
        for path, names in named:
            if names != named[0][1]:
                raise BadInput(
                    f"{path}: numbers the classes of {quoted(column)} as {listed(names)}, and {named[0][0]} as "
                    f"{listed(named[0][1])}. Save all parts with the same class names."
                )
        return named[0][1] if named else None

    def table(self) -> pa.Table:
        return joined(self._parts(self.names), self.name)

    @cached_property
    def _fields(self) -> list[nested.Field]:
        return list(nested.walk(dict.fromkeys(field for file in self._files for field in file.schema)))

    def _parts(self, names: list[str]) -> Iterator[pa.Table]:
        for file in self._files:
            with _reading(self.name):
                yield from file.batches(names, BATCH_ROWS)


def open_table(
    location: str,
    wanted: Collection[str] = (),
    place: str = "",
    find_split: bool = True,
    reader_version: int = READER_VERSION,
) -> Source:
    """The table at a path or URI.

    `wanted` names columns that should be there, which helps to find a CSV file's header. With `find_split`, a
    folder whose parts are named after splits gets a column for them.
    """
    lead = f"{place}: " if place else ""
    name = PurePosixPath(shown(location)).name
    with _reading(f"{lead}{shown(location)}", location):
        system, path = file_system(location, lead)
        kind = system.get_file_info(path).type
        suffix = PurePosixPath(path.lower().removesuffix(".gz")).suffix
        if kind == fs.FileType.NotFound:
            raise BadInput(f"{lead}no file or folder {shown(location)}.")
        source: Source
        if kind == fs.FileType.Directory:
            source = ParquetSource(name, system, path, parquet_parts.paths_in(system, path, PARQUET), find_split)
        elif suffix in CSV + JSON_LINES:
            with system.open_input_stream(path) as stream:
                text = delimited.decode(stream.read(), name)
            if suffix in CSV:
                source = _open_csv(text, name, wanted, reader_version)
            else:
                source = JsonSource(name, *json_records.read_json(text, name, wanted))
        elif suffix in EXCEL:
            with system.open_input_stream(path) as stream:
                text, sheet_names = excel.convert_sheet_to_csv(stream.read(), name)
            sheet_label = f"{name} (first sheet only)" if sheet_names[1:] else name
            source = _open_csv(text, sheet_label, wanted, reader_version)
            if sheet_names[1:]:
                warning = f"Read only the sheet {quoted(sheet_names[0])} of {name}, and not {listed(sheet_names[1:])}."
                source.warnings = [warning, *source.warnings]
        elif suffix in PARQUET:
            source = ParquetSource(name, system, path, [path], find_split=False)
        else:
            raise BadInput(f"{lead}{name} is not a .parquet, .csv, .tsv, .jsonl or .xlsx file. Save it as one.")
    if source.rows == 0:
        raise BadInput(f"{lead}{name} holds no rows.")
    limits.require(source.rows, limits.ROWS, "rows", f"{lead}{name}", "Use a sample of them.")
    source.reader_version = reader_version
    return source


def _open_csv(text: str, name: str, expected_columns: Collection[str], reader_version: int) -> CsvSource:
    """Parse `text`. A line that repeats the header comes from concatenating files, and is skipped with a warning."""
    table, header = delimited.read_csv(text, name, expected_columns)
    if reader_version == 1 or not (is_header := delimited.mask_repeated_headers(table, header, name)).any():
        return CsvSource(name, table, header)
    source = CsvSource(name, table.filter(~is_header), header)
    source.warnings = [f"Ignored {is_header.sum():,} of the lines of {name} for repeating its header."]
    return source


def files_in(location: str) -> list[str]:
    """The locations of the tables in a folder, in order. There are none if it is no folder."""
    with _reading(shown(location), location):
        system, path = file_system(location, "")
        if system.get_file_info(path).type != fs.FileType.Directory:
            return []
        suffixes = tuple(
            suffix + packed for suffix in (*CSV[:2], *JSON_LINES, *PARQUET, *EXCEL) for packed in ("", ".gz")
        )
        folder, mark, parameters = location.partition("?") if "://" in location else (location, "", "")
        paths = parquet_parts.paths_in(system, path, suffixes)
        return [f"{folder.rstrip('/')}{own.removeprefix(path.rstrip('/'))}{mark}{parameters}" for own in paths]


def in_memory(table: Any, wanted: Collection[str] | None = None) -> Source:
    """Return the `wanted` columns, or all, of a pyarrow table, a data frame, a map of columns or a list of records."""
    return Source("the table", *frames.to_arrow(table, wanted))


def _folded_keys(keys: Keys) -> str:
    return ".".join(map(folded_name, keys))


def _plain(column: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_string(column.type) or pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def joined(parts: Iterable[pa.Table], name: str) -> pa.Table:
    with _reading(name):
        return pa.concat_tables(parts, promote_options="permissive")


@contextmanager
def _reading(name: str, uri: str = "") -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        said = first_line(OSError(without_credentials(str(error), uri)))
        raise BadInput(f"{name}: cannot be read ({said}).") from None
