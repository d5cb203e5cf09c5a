"""Selecting the columns that `sweep init` lists in `data.features`."""

import hashlib
from dataclasses import replace

import numpy as np

from sweeper.dataset import units
from sweeper.dataset.leaks import Secrets, find_leak
from sweeper.dataset.periods import periods
from sweeper.errors import BadInput, quoted
from sweeper.features.feature import FitOptions
from sweeper.features.image import Image
from sweeper.features.kinds import FeatureKind
from sweeper.features.moment import Moment
from sweeper.features.numeric import Number, NumberList
from sweeper.features.textual import Category, Chat
from sweeper.onboarding import names
from sweeper.table.cells import Column
from sweeper.table.labels import folded_label
from sweeper.table.marks import refuse_thousands_points
from sweeper.table.messages import as_text
from sweeper.table.source import Columns, Source


def find_exclusion_reason(source: Source, column: Column, kind: FeatureKind, secrets: Secrets) -> str | None:
    """Return why a column is not offered as a feature, or None if it is.

    Args:
        source: The table that has the column.
        column: A sample of its rows.
        kind: The kind of feature that it would be.
        secrets: The outcomes on the same rows, which a feature must not reveal.
    """
    if kind is Image:
        return "only a router on pixels reads images"
    try:
        refuse_thousands_points(source, [column.name])
        list(kind.fit(column.name, column, FitOptions()).blocks(column))
    except BadInput as error:
        return f"the sweep would refuse it ({error})"
    if leak := find_leak(column, kind, secrets):
        return f"it {leak.reason}"
    if kind is NumberList:
        return None
    distinct, values = (replace(column, values=as_text(column)) if kind is Chat else column).distinct(folded_label)
    if len(distinct) == 1:
        return "it never varies"
    if kind is Moment or periods(column, kind) is not None:
        return "it names a period, which may not come again"
    if names.only_identifies(column.name) or (kind is Category and units.effective_count(values) > 0.8 * len(values)):
        return "it only tells rows apart"
    if kind is Number and len(distinct) == len(values) and (np.diff(column.numbers()) > 0).all():
        return "it only counts the rows"
    return None


def find_duplicates(columns: Columns) -> dict[str, str]:
    """Return why each of `columns` that equals one with a shorter name is left out."""
    originals: dict[bytes, str] = {}
    reasons = {}
    for name in sorted(columns, key=len):
        original = originals.setdefault(hashlib.sha256(columns[name].content()).digest(), name)
        if original != name:
            reasons[name] = f"it repeats {quoted(original)}"
    return reasons
