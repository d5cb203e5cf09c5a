"""The columns that say how rows are to be split: a given split, a group and a time."""

from collections.abc import Mapping

import numpy as np

from sweeper import splits
from sweeper.config.template import Unsure
from sweeper.dataset import units
from sweeper.dataset.periods import periods
from sweeper.errors import BadInput
from sweeper.features.feature import identifies_inputs
from sweeper.features.kinds import FeatureKind
from sweeper.features.moment import Moment
from sweeper.features.numeric import Number
from sweeper.features.textual import Category, Text
from sweeper.onboarding import names
from sweeper.table import times
from sweeper.table.source import Columns, Source
from trainers.arrays import Array

# With fewer, a split would be left with too few to judge by.
FEWEST_GROUPS, FEWEST_TIMES = 30, 5


def find_split(columns: Columns, kinds: Mapping[str, FeatureKind]) -> str | None:
    """A column of train, validation and test. One with no training rows only says where the rows came from."""
    name = names.first_named((name for name, kind in kinds.items() if kind is Category), names.SPLITS)
    parts = {splits.SPELLINGS.get(word) for word in columns[name].distinct(str.casefold)[0]} if name else {None}
    return name if splits.TRAIN in parts and None not in parts else None


def find_group(
    source: Source, kinds: Mapping[str, FeatureKind], split: str | None
) -> tuple[str | Unsure | None, Array]:
    """The first text or an id that repeats anywhere in the table, and each row's group by it."""
    texts = [name for name, kind in kinds.items() if issubclass(kind, Text)][:1]
    ids = [name for name, kind in kinds.items() if kind in (Number, Category) and names.sounds_like_id(name)]
    repeating = {}
    for name in texts + ids:
        column = source.read([name])[name]
        if kinds[name] is Number and (column.parse_numbers()[0] % 1 > 0).any():
            continue
        groups = units.read_groups(column) if column.is_text or name in ids else np.arange(source.rows)
        if 1 < len(np.unique(groups)) < source.rows:
            repeating[name] = groups
    counts = {name: units.effective_count(groups) for name, groups in repeating.items()}
    enough = [
        name for name in repeating if counts[name] >= FEWEST_GROUPS and _names_a_group(name, texts, repeating[name])
    ]
    if not enough:
        few = next((name for name in repeating if names.only_identifies(name)), None)
        why = "if rows that share it are not independent"
        return few and Unsure(few, why), np.arange(source.rows)
    # The sweep finds repeated text by itself, so a coarser id adds more.
    name = min(enough, key=counts.__getitem__)
    if split and units.count_straddling(repeating[name], splits.read_split(source.read([split])[split])):
        return Unsure(name, "it repeats, but across the table's own splits. Remove split to use it"), repeating[name]
    return name, repeating[name]


def _names_a_group(name: str, texts: list[str], groups: Array) -> bool:
    return name in texts or names.sounds_like_group(name) or identifies_inputs(len(np.unique(groups)), len(groups))


def find_time(columns: Columns, kinds: Mapping[str, FeatureKind]) -> str | Unsure | None:
    """The column that says when each row was logged."""
    unsure = None
    for name, kind in sorted(kinds.items(), key=lambda item: item[1] is not Moment):
        if kind not in (Moment, Number, Category):
            continue
        named = names.sounds_like_logging_time(name)
        try:
            if kind is not Moment and periods(columns[name], kind) is None:
                continue
            moments = times.order(columns[name])
        except BadInput:
            unsure = unsure or Unsure(name, "fill in every time, written like 2027-01-31, to split by it")
            continue
        distinct = np.unique(moments, return_inverse=True)[1]
        if (named or (np.diff(moments) >= 0).all()) and units.effective_count(distinct) >= FEWEST_TIMES - 0.5:
            return name
        if distinct.any():
            unsure = unsure or Unsure(name, "if it says when each row was logged, the latest are the test rows")
    return unsure
