"""A space file's table as read: who was right on each row, which rows belong together, and how they are split."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from sweeper import limits, splits
from sweeper.config.space import SpaceFile
from sweeper.dataset import units
from sweeper.dataset.feature_types import infer_feature_types
from sweeper.dataset.long import read_long, read_propensity
from sweeper.dataset.summary_rows import validate_no_summary_row
from sweeper.errors import BadInput, quoted
from sweeper.features.image import Image
from sweeper.features.kinds import FeatureKind
from sweeper.features.numeric import NumberList
from sweeper.table import times
from sweeper.table.answers import AnswerColumns
from sweeper.table.cells import READER_VERSION
from sweeper.table.filtering import describe_selection, filter_rows, match_where
from sweeper.table.judging import Judged, judge
from sweeper.table.long_index import format_count
from sweeper.table.nested import LIST_INDEX
from sweeper.table.source import Source, open_table
from trainers.arrays import Array


@dataclass(frozen=True)
class SplitTable:
    """A table that has been judged and split, but not yet encoded.

    Arrays have an entry for every row of the file. `space_path` is for messages. If the file is a long table, `source`
    is its wide form, and `spec` names the columns of that.
    """

    spec: SpaceFile
    space_path: str
    source: Source
    kinds: dict[str, FeatureKind]
    judged: Judged
    units: Array
    # The split that the table itself gives, if any.
    given_split: Array | None
    # Each row's split, -1 where it is left out.
    split: Array
    # What orders the rows in time, with `data.time`.
    moments: Array | None
    # From a long table: what it calls each row, and [rows, models] from `data.propensity`.
    ids: pa.Array | None = None
    propensity: Array | None = None
    # What the user must be told about how the table was read, such as lines that were merged or ignored.
    warnings: list[str] = field(default_factory=list)

    def digests(self) -> dict[str, str]:
        """A digest of each thing that reading decides, under a phrase that names it.

        By these a later command can tell that it reads the table as this one did.
        """
        contents = {
            "the split": self.split.astype(np.int8).tobytes(),
            "who was right": self.judged.loss.tobytes()
            + (b"" if self.propensity is None else self.propensity.tobytes()),
            "the kinds of the features": repr([kind.kind for kind in self.kinds.values()]).encode(),
        }
        return {name: hashlib.sha256(content).hexdigest()[:16] for name, content in contents.items()}


def read_table(spec: SpaceFile, location: str | Source, file: str, reader_version: int = READER_VERSION) -> SplitTable:
    """Read the table of `spec`, grade its answers and split its rows.

    It rejects what cannot be read. `sweeper.dataset.checks` rejects what can be read, but would mislead.

    Args:
        spec: The sweep's configuration.
        location: The table's path or URI, or a table in memory.
        file: The path of the configuration, for error messages.
        reader_version: The version of the reading rules. A run that has trials passes the one that it began with.
    """
    pivoted = None
    if spec.data.long:
        spec, pivoted = read_long(spec, spec.data.long, location, file, reader_version)
    named = named_columns(spec) | {f"data.by[{index}]": column for index, column in enumerate(spec.data.by)}
    if pivoted:
        source = pivoted.source
        warnings = list(pivoted.warnings)
        validate_no_summary_row(spec, source, np.ones(source.rows, bool), pivoted.ids)
    else:
        required_columns = [*named.values(), *spec.data.where]
        if isinstance(location, Source):
            source = location
        else:
            source = open_table(location, required_columns, f"{file}, data.table", reader_version=reader_version)
        source.validate_spellings(required_columns)
        (mask,), warnings = match_where([source], spec.data.where, f"{file}, data.where")
        validate_no_summary_row(spec, source, mask)
        warnings = [*source.warnings, *warnings, *describe_selection(mask)]
        source = filter_rows(source, mask)
        for name in spec.data.types:
            source.find(name, f"{file}, data.types")
    for place, column in named.items():
        source.find(column, f"{file}, {place}")
    _validate_list_paths(source, named, file)
    kinds, type_warnings = infer_feature_types(spec.data, source)
    warnings += type_warnings
    _refuse_too_wide(spec, source, kinds, file)
    judged = judge(spec, source, file, pivoted.repeats if pivoted else None)
    if spec.predictor.outputs and (unasked_count := int((~judged.asked[:, 0]).sum())):
        spec, warning = _hide_predictor_outputs(spec, unasked_count, file)
        warnings.append(warning)
    if not spec.predictor.use_outputs:
        judged = replace(judged, outputs=[AnswerColumns(None, None, None, [], may_be_empty=True), *judged.outputs[1:]])

    data, kept = spec.data, judged.kept
    split_column = data.split or source.split_column
    columns = source.read([column for column in (split_column, data.group, data.time) if column])
    given = splits.read_split(columns[split_column]) if split_column else None
    if given is not None and not data.split and splits.TRAIN not in given:
        given = None  # Files named validation and test only say where the rows came from.
    groups = units.read_groups(columns[data.group]) if data.group else np.arange(source.rows)
    if given is not None and data.group:
        splits.refuse_straddling(columns[data.group], groups, given)
    seen = {name: kind for name, kind in kinds.items() if kind is not Image or spec.space.reads_images}
    found = units.find_units(source, seen, groups)
    moments = times.order(columns[data.time]) if data.time else None
    if given is not None and moments is not None:
        _refuse_out_of_order(given, moments, data.time, file)
    split = np.full(source.rows, -1)
    # Time decides alone, even between repeats: an input that comes again later is then part of what to expect.
    together = (found if moments is None else groups)[kept]
    split[kept] = splits.complete(_of(given, kept), together, data.fractions, data.seed, _of(moments, kept))
    ids, propensity = (pivoted.ids, read_propensity(spec, source, judged.asked)) if pivoted else (None, None)
    return SplitTable(spec, file, source, kinds, judged, found, given, split, moments, ids, propensity, warnings)


def named_columns(spec: SpaceFile) -> dict[str, str]:
    """Every column that the space file names, by its place there."""
    named = {f"data.{key}": c for key in ("label", "split", "group", "time") if (c := getattr(spec.data, key))}
    named |= {f"data.features[{index}]": column for index, column in enumerate(spec.data.features)}
    for number, model in enumerate(spec.models):
        place = f"experts[{number - 1}]" if number else "predictor"
        named |= {f"{place}.{key}": column for key, column in model.columns().items()}
    return named


def _validate_list_paths(source: Source, named: Mapping[str, str], file: str) -> None:
    """Raise `BadInput` if a column of `named` is a path with a list index, and leads to no value on any row."""
    for key, name in named.items() if source.reader_version > 1 else ():
        if any(map(LIST_INDEX.fullmatch, name.split(".")[1:])):
            cells = (columns[name] for _, columns in source.batches([name]))
            if all(column.values.null_count == len(column.values) for column in cells):
                raise BadInput(
                    f"{file}, {key}: {quoted(name)} is empty on every row of {source.name}. Check the path. The items "
                    "of a list are numbered from 0."
                )


def _hide_predictor_outputs(spec: SpaceFile, unasked_count: int, file: str) -> tuple[SpaceFile, str]:
    """Return `spec` with the predictor's outputs hidden from the router, and a warning that says so.

    They are unknown on `unasked_count` rows, so a router that read them could not be trained or measured there.
    """
    cause = f"The predictor {quoted(spec.predictor.name)} was not asked on {format_count(unasked_count, 'row')}"
    if "score" in (spec.space.setting or ()):
        raise BadInput(f"{file}, space.setting: score needs a confidence on every row. {cause}. Use rejector.")
    predictor = spec.predictor.model_copy(update={"use_outputs": False})
    warning = f"{cause}, so the router does not read its outputs, and goes by the features alone."
    return spec.model_copy(update={"predictor": predictor}), warning


def _of(values: Array | None, rows: Array) -> Array | None:
    return None if values is None else values[rows]


def _refuse_too_wide(spec: SpaceFile, source: Source, kinds: Mapping[str, FeatureKind], file: str) -> None:
    lists = source.read([name for name, kind in kinds.items() if kind is NumberList], np.arange(1)).values()
    width = len(kinds) + sum(column.lists(empty_ok=True).shape[1] - 1 for column in lists)
    limits.require(width, limits.FEATURES, "features", f"{file}, data.features", "Use fewer, or reduce them first.")
    cells = source.rows * (width + len(spec.models))
    limits.require(cells, limits.CELLS, "numbers", f"{file}, data.table", "Use fewer rows or features.")


def _refuse_out_of_order(given: Array, moments: Array, column: str | None, file: str) -> None:
    trained, tested = moments[given == splits.TRAIN], moments[given == splits.TEST]
    if len(trained) and len(tested) and tested.min() < trained.max():
        raise BadInput(
            f"{file}, data.time: by {quoted(column)}, some of the table's own test rows are earlier than its training "
            "rows. Remove data.split to split by time, or data.time to keep the table's split."
        )


def folds_of(table: SplitTable) -> Array | None:
    """The fold of each training and validation row, or None where there is one validation split."""
    data, rows = table.spec.data, np.isin(table.split, (splits.TRAIN, splits.VALIDATION))
    if (data.folds or 1) == 1:
        return None
    units, shares = table.units[rows], [1] * (data.folds or 1)
    dealt = (
        splits.deal(units, shares, data.seed + 1)
        if table.moments is None
        else splits.deal_by_time(units, table.moments[rows], shares)
    )
    if len(np.unique(dealt)) < len(shares):
        raise BadInput(
            f"{table.space_path}, data.folds: the rows form too few units for {data.folds} folds. Use fewer."
        )
    return dealt
