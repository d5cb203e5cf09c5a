"""The files of a Parquet table, and the columns that their paths hold."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from sweeper import splits
from sweeper.errors import BadInput, quoted

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# The formats that keep old rows beside the current ones, by the path of their log.
LOGS = {"Delta Lake": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json*"}


@dataclass
class Part:
    """One file. It is open only while it is read, since a folder may hold more than a process can keep open."""

    system: fs.FileSystem
    path: str
    metadata: pq.FileMetaData
    # Columns that have one value for the whole file, as split=train/ gives.
    constants: dict[str, str | None]

    @cached_property
    def schema(self) -> pa.Schema:
        return self.metadata.schema.to_arrow_schema()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.schema.names, *self.constants]))

    def batches(self, names: Sequence[str], rows: int) -> Iterator[pa.Table]:
        stored = [name for name in names if name not in self.constants]
        with self.system.open_input_file(self.path) as stream:
            file = pq.ParquetFile(stream, metadata=self.metadata, buffer_size=2**20, pre_buffer=False)
            for batch in file.iter_batches(rows, columns=stored, use_threads=False):
                for name, value in self.constants.items():
                    if name in names:
                        batch = batch.append_column(name, pa.repeat(pa.scalar(value, pa.string()), batch.num_rows))
                yield pa.table(batch.select(names))

    def class_names(self, keys: Sequence[str]) -> list[str] | None:
        """The names of the ClassLabel that Hugging Face's datasets stored for a column or a field within one."""
        try:
            feature = json.loads((self.schema.metadata or {})[b"huggingface"])["info"]["features"]
            for key in keys:
                feature = feature[key]
            return [str(name) for name in feature["names"]] if feature["_type"] == "ClassLabel" else None
        except KeyError, TypeError, ValueError:
            return None


def open_part(system: fs.FileSystem, root: str, path: str) -> Part:
    """The file at `path`, in the table whose folder is `root`."""
    with system.open_input_file(path) as stream:
        metadata = pq.read_metadata(stream)
    folders = re.findall(r"/([^/=]+)=([^/]*)(?=/)", path.removeprefix(root))
    return Part(system, path, metadata, {key: None if value == HIVE_NULL else unquote(value) for key, value in folders})


def paths_in(system: fs.FileSystem, folder: str, suffixes: tuple[str, ...]) -> list[str]:
    """The folder's parts, in the order that a person would count them: part-2 before part-10."""
    found = system.get_file_info(fs.FileSelector(folder, recursive=True))
    paths = [
        info.path
        for info in found
        if info.is_file and info.path.lower().endswith(suffixes) and not re.search(r"/[._]", info.path[len(folder) :])
    ]
    _refuse_versioned(folder, [info.path for info in found], isinstance(system, fs.LocalFileSystem))
    if not paths:
        expected = ".parquet files" if suffixes[0] == ".parquet" else "tables"
        raise BadInput(
            f"{folder}: holds no {expected}. A directory is a table of Parquet parts or, with "
            "data.long, has a file for each model."
        )
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path))


def _refuse_versioned(folder: str, within: Sequence[str], local: bool) -> None:
    """The log lies above `folder` where that is one partition of the table, or Iceberg's data/."""
    top = Path(folder)
    while "=" in top.name:
        top = top.parent
    for kind, log in LOGS.items():
        table = top.parent if kind == "Iceberg" and top.name == "data" else top
        logs = [path for path in within if f"/{log.partition('/')[0]}" in path and PurePosixPath(path).match(log)]
        if logs := logs or (local and [str(path) for path in table.glob(log)]) or []:
            raise BadInput(
                f"{folder}: {min(logs)} shows that this is a table of {kind}, whose files also hold overwritten and "
                f"deleted rows. Read it with a library for {kind}, and save its current rows as plain Parquet."
            )


def named_splits(root: str, paths: Sequence[str]) -> Mapping[str, str]:
    """Each part's split, as train-0.parquet or test/0.parquet gives it. Nothing where names set no parts apart."""
    steps = [path.removeprefix(root).strip("/").split("/") for path in paths]
    shared = set.intersection(*(set(enumerate(names)) for names in steps))
    found = [
        {split for step in enumerate(names) if step not in shared and (split := _split_in(step[1]))} for names in steps
    ]
    if all(named == found[0] for named in found):
        return {}
    example = next("/".join(names) for names, named in zip(steps, found, strict=True) if named)
    for names, named in zip(steps, found, strict=True):
        if len(named) != 1:
            fault = "names two splits" if named else f"is not named after a split, though {quoted(example)} is"
            raise BadInput(
                f"{root}: the part {quoted('/'.join(names))} {fault}. Name every part after one of train, validation "
                "and test, or none of them, or move this one out of the folder."
            )
    return {path: named.pop() for path, named in zip(paths, found, strict=True)}


def _split_in(name: str) -> str | None:
    """The one split that is a word in a file's or folder's name. A partition such as env=dev is a column already."""
    words = [] if "=" in name else [word.rstrip("0123456789") for word in re.split(r"[\W_]+", name.casefold())]
    named = {splits.NAMES[splits.SPELLINGS[word]] for word in words if word in splits.SPELLINGS}
    return named.pop() if len(named) == 1 else None
