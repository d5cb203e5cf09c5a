"""A sample of a table's rows, with the kind of each column."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sweeper.errors import BadInput
from sweeper.features.image import Image
from sweeper.features.kinds import FeatureKind, kind_of
from sweeper.features.numeric import NumberList
from sweeper.onboarding import names
from sweeper.sampling import evenly
from sweeper.table.source import Columns, Source
from trainers.arrays import Array

SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class Sample:
    """Up to `SAMPLE_ROWS` evenly spaced rows of `source`. `kinds` lacks the columns whose type no feature reads."""

    source: Source
    row_indices: Array
    columns: Columns
    kinds: dict[str, FeatureKind]

    def find_label(self) -> str | None:
        """Return the label column. Beside a column such as gold, one called answer holds a model's answers."""
        scalars = [name for name, kind in self.kinds.items() if kind not in (NumberList, Image)]
        return names.first_named(scalars, names.LABELS)


def read_sample(source: Source, column_names: Iterable[str]) -> Sample:
    """Read a sample of the columns `column_names` from `source`."""
    row_indices = evenly(np.arange(source.rows), SAMPLE_ROWS)
    columns = source.read(list(column_names), row_indices)
    return Sample(source, row_indices, columns, infer_kinds(columns))


def infer_kinds(columns: Columns) -> dict[str, FeatureKind]:
    """Return the kind of each of `columns` that has one."""
    kinds = {}
    for name, column in columns.items():
        try:
            kinds[name] = kind_of(column)
        except BadInput:
            continue
    return kinds


def list_named_columns(source: Source) -> list[str]:
    """Return the columns of `source`, less the index that pandas writes."""
    return [name for name in source.leaves if not re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name.strip())]
