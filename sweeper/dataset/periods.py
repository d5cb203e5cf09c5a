"""Features that only name a stretch of time.

Where rows are split at random, a router learns from such a feature who did well on each day. That helps on the test
rows of the same days, and not at all on days to come.
"""

import re

import numpy as np

from sweeper.dataset.leaks import words_of
from sweeper.features.kinds import FeatureKind
from sweeper.features.moment import Moment
from sweeper.features.numeric import Number
from sweeper.features.textual import Category
from sweeper.table import times
from sweeper.table.cells import Column
from sweeper.table.labels import folded_label
from trainers.arrays import Array

# Words for a stretch of time. Each has the highest number that comes round again, as the day of a month does.
PERIOD_WORDS = {"hour": 24, "day": 31, "week": 53, "month": 12, "quarter": 4, "year": np.inf} | dict.fromkeys(
    ("date", "datetime", "period", "timestamp", "ts"), 10**6
)
# These also name a duration or an age, so they count only where the values are in order or look like times.
TIME_WORDS = {"time", "created", "at", "ds", "dt", "when", "logged", "sent", "received"}
_NUMBERED = rf"({'|'.join(PERIOD_WORDS)})[ _-]?\d+|\d{{4}}[ _-]?[hqwm]\d\d?"
# Over fewer days than this, the day of the week names a day.
FEWEST_DAYS = 28


def periods(column: Column, kind: FeatureKind) -> Array | None:
    """Each row's period as a number, or None if the column does not name one. The rows are in the table's order."""
    if kind is Moment:
        moments = times.seconds(column)
        days = moments // times.DAY
        has_hours = len(np.unique(moments % times.DAY)) > 2
        tells_hour_and_weekday = has_hours and np.ptp(days) >= FEWEST_DAYS and not _in_order(days)
        return None if tells_hour_and_weekday else days
    if kind not in (Number, Category):
        return None
    values, index = column.distinct(folded_label)
    if len(values) < 3:
        return None
    if all(re.fullmatch(_NUMBERED, value) for value in values):
        return index
    words = words_of(column.name)
    named = set(words) & {*PERIOD_WORDS, *TIME_WORDS}
    if kind is Category:
        return index if named and _in_order(index) else None
    numbers = np.nan_to_num(column.parse_numbers()[0])
    never_recurs = len(words) == 1 and numbers.max() > PERIOD_WORDS.get(words[0], np.inf)
    signs = [bool(named), _in_order(numbers), times.counts_time(column)]
    if sum(signs) < 2 and not never_recurs:
        return None
    return np.searchsorted(np.quantile(numbers, np.linspace(0, 1, FEWEST_DAYS)), numbers)


def _in_order(values: Array) -> bool:
    """Whether the values rise, or fall, down the table, bar a few stragglers."""
    if np.ptp(values) == 0:
        return False
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[index]
    return bool(abs(np.corrcoef(np.arange(len(values)), ranks)[0, 1]) > 0.9)
