"""The files of a long table, and the model that each is named after."""

from collections.abc import Collection, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from sweeper.errors import BadInput, listed
from sweeper.table.formats.json_records import SingleObjectError
from sweeper.table.location import shown
from sweeper.table.source import CSV, EXCEL, JSON_LINES, PARQUET, Source, files_in, open_table


class LongFiles(NamedTuple):
    """The opened files of a long table."""

    name: str
    sources: list[Source]
    # For each of `sources`, the model of its lines if it has no model column.
    default_models: list[str]
    # The relative paths of the files that hold no lines of the table, such as summaries.
    ignored_paths: Sequence[str] = ()


def open_long_files(
    location: str | Source,
    row_columns: Sequence[str],
    model_column: str | None,
    expected_columns: Collection[str],
    model_names: Sequence[str],
    error_location: str,
    reader_version: int,
) -> LongFiles:
    """Open the file or directory at `location`. Parquet parts that have `model_column` count as one file.

    Args:
        location: The table's path or URI, or a table in memory.
        row_columns: The columns that identify a row. A file that lacks one is ignored, unless it has a model's name.
        model_column: The column that names each line's model, if there is one.
        expected_columns: Further columns, which help to find a CSV file's header.
        model_names: The configured models, after which a file or a subdirectory may be named.
        error_location: The location of `data.long`, for error messages.
        reader_version: The version of the reading rules.
    """
    if isinstance(location, Source):
        if model_column is None:
            raise BadInput(f"{error_location}.model: required for a table in memory. Name the column of the models.")
        return LongFiles(location.name, [location], [""])
    name = PurePosixPath(shown(location)).name
    paths = files_in(location)
    columns = [*row_columns, *expected_columns, *filter(None, [model_column])]

    def open_file(path: str) -> Source:
        return open_table(path, columns, error_location, reader_version=reader_version)

    if not paths:
        source = open_file(location)
        if model_column is None:
            raise BadInput(
                f"{error_location}.model: required, unless data.table is a folder with a file for each model."
            )
        return LongFiles(name, [source], [""])
    if (
        model_column
        and all(_get_suffix(path) in PARQUET for path in paths)
        and all(f"/{model_column}=" in path or open_file(path).has(model_column) for path in (paths[0], paths[-1]))
    ):
        return LongFiles(name, [open_file(location)], [""])

    root = _strip_query(location).rstrip("/") + "/"
    folded_names = {model.strip().lower() for model in model_names}
    sources: dict[str, Source] = {}
    ignored_paths = []
    for path in paths:
        relative_path = _strip_query(path).removeprefix(root)
        is_required = _remove_suffix(relative_path).rpartition("/")[2].lower() in folded_names
        try:
            source = open_file(path)
        except SingleObjectError:
            if is_required or (not sources and path == paths[-1]):
                raise
            ignored_paths.append(relative_path)
            continue
        if is_required or all(map(source.has, row_columns)) or (not sources and path == paths[-1]):
            source.name = relative_path
            sources[relative_path] = source
        else:
            ignored_paths.append(relative_path)
    suffixes = set(map(_get_suffix, sources))
    if sum(bool(suffixes & set(format_suffixes)) for format_suffixes in (CSV, JSON_LINES, PARQUET, EXCEL)) > 1:
        raise BadInput(f"{name}: holds files of several formats, {listed(sorted(suffixes))}. Save them all in one.")
    default_models = [_infer_model(path, folded_names if reader_version > 1 else ()) for path in sources]
    return LongFiles(name, list(sources.values()), default_models, ignored_paths)


def _infer_model(relative_path: str, folded_names: Collection[str]) -> str:
    """Return the innermost of `folded_names` that is a part of `relative_path`, or else the file's stem."""
    parts = _remove_suffix(relative_path).split("/")
    for stop in range(len(parts), 0, -1):
        for start in range(stop):
            if (name := "/".join(parts[start:stop])).lower() in folded_names:
                return name
    return parts[-1]


def _strip_query(location: str) -> str:
    return location.partition("?")[0] if "://" in location else location


def _get_suffix(path: str) -> str:
    return PurePosixPath(_strip_query(path).lower().removesuffix(".gz")).suffix


def _remove_suffix(path: str) -> str:
    return str(PurePosixPath(path.removesuffix(".gz")).with_suffix(""))
