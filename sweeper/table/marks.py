"""Refusing numbers such as 1.422 where the point seems to set thousands apart."""

from collections.abc import Collection

import numpy as np
import pyarrow.compute as pc

from sweeper.table import notation
from sweeper.table.cells import Column
from sweeper.table.notation import to_numpy
from sweeper.table.source import Source
from trainers.arrays import Array

GLANCE_ROWS = 2_000
# With this many numbers of three decimals and none of fewer, their writer does not drop trailing zeros.
FIXED_DECIMALS = 20
FEWEST_COMMAS = 5


def refuse_thousands_points(source: Source, names: Collection[str]) -> None:
    """Every point in such a column has three digits after it, and other cells show that it is no decimal mark."""
    rows = np.arange(min(source.rows, GLANCE_ROWS))
    for column in source.read(names, rows).values() if source.rows else ():
        if not column.is_text:
            continue
        text = column.text()
        pointed = to_numpy(pc.match_substring(text, "."))
        unclear = notation.may_be_thousands(text, ".") & ~column.parse_numbers()[1] if pointed.any() else pointed
        if not unclear.any() or notation.shows_decimal(text, ".").any():
            continue
        millions = (pointed & ~unclear & ~column.parse_numbers()[1]).any()
        hundreds = unclear.sum() >= FIXED_DECIMALS and pc.any(pc.match_substring_regex(text, r"^\d{3}$")).as_py()
        # In a column that is not read as numbers, a stray 3,4 may be anything.
        commas = (_has_decimal_commas(c, 1 if c.name in names else FEWEST_COMMAS) for c in _plain_columns(source, rows))
        if millions or hundreds or any(commas):
            column.refuse(unclear, "may hold a decimal point or a thousands mark. Write it with no thousands mark.")


def _plain_columns(source: Source, rows: Array) -> list[Column]:
    named_once = [name for name in source.names if source.names.count(name) == 1]
    return list(source.read(named_once, rows).values())


def _has_decimal_commas(column: Column, fewest: int) -> bool:
    if not column.is_text or column.parse_numbers()[1].any():
        return False
    return bool(notation.shows_decimal(column.text().unique(), ",").sum() >= fewest)
