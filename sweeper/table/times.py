"""Dates and times as seconds since 1970 in UTC, whichever way they arrive."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweeper.table.cells import Column
from sweeper.table.notation import NOTHING, to_numpy
from trainers.arrays import Array

DAY = 86_400
_YEAR_FIRST = r"^\d{4}[-/.]\d\d?[-/.]\d\d?([T ]\d\d?:\d\d.*)?$"
_MONTH = r"^(19|20)\d\d[-/](0[1-9]|1[0-2])$"
_MONTH_NAME = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# As in Jan 2027, 2 January 2027 and Sat, 02 Jan 2027 09:30:00 GMT.
_WITH_MONTH_NAME = rf"(?i:^([a-z]{{3,9}},? )?(\d\d?[- ])?{_MONTH_NAME}[- ](\d\d?,? )?\d{{4}}(,? \d\d?:\d\d.{{0,15}})?$)"
# As in 01/02/2027, which may be in January or in February.
_UNCLEAR = rf"(?i:^(\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d\d?-{_MONTH_NAME}-\d\d)( \d\d?:\d\d.*)?$)"
# As in 20270102 and 20270102093000.
_DIGITS = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d[0-5]\d[0-5]\d)?$"
# A number counts from 1970 in whichever unit puts it between these seconds, which are in 1973 and 5138.
_EARLIEST_COUNT, _LATEST_COUNT = 1e8, 1e11
# A spreadsheet counts days from 1899-12-30. These are its numbers for 1970-01-01, 2000-01-01 and 2050-01-01.
_SERIAL_EPOCH = 25_569
_MIN_SERIAL = 36_526
_MAX_SERIAL = 54_789
_UNITS = (1, 10**3, 10**6, 10**9)
# UTC offsets in hours, by zone abbreviation. Those with several meanings, such as CST, IST and BST, are rejected.
_ZONE_OFFSETS = (
    {"UT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "SAST": 2}
    | {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10}
    | {"HKT": 8, "SGT": 8, "AWST": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
)
_ADVICE = "is not a time that can be read one way only. Write it like 2027-01-31 or 2027-01-31T09:30:00."
_ZONE_ADVICE = "names a time zone that is unknown or has several meanings. Write its UTC offset, as in 09:30-06:00."


class _UnknownZoneError(ValueError):
    """A time has a zone abbreviation that is not in `_ZONE_OFFSETS`."""


def holds_times(column: Column) -> bool:
    """Whether the cells are dates, be they readable or not."""
    if _is_temporal(column):
        return True
    if not column.is_text:
        return False
    # A season such as 2019-20 looks like a month, so every cell must be one.
    return _share(column, f"{_YEAR_FIRST}|{_WITH_MONTH_NAME}|{_UNCLEAR}") > 0.5 or _share(column, _MONTH) == 1


def counts_time(column: Column) -> bool:
    """Whether a column of numbers could be times: 20270102, or seconds or a finer unit since 1970, of this century."""
    numbers = column.parse_numbers()[0]
    recent = any(((numbers > 9.4e8 * unit) & (numbers < 4.1e9 * unit)).all() for unit in _UNITS)
    return bool(recent or _share(column, _DIGITS) == 1)


def may_hold_serial_dates(column: Column) -> bool:
    """Return whether every number in `column` is one that a spreadsheet uses for a date from 2000 to 2049."""
    numbers = column.parse_numbers()[0]
    return bool(((numbers >= _MIN_SERIAL) & (numbers < _MAX_SERIAL)).all() and np.ptp(numbers) > 0)


def seconds(column: Column) -> Array:
    """Whole seconds as float64. A time with no zone is taken as UTC."""
    if _is_temporal(column):
        zone = getattr(column.values.type, "tz", None)
        moments = to_numpy(column.values.cast(pa.timestamp(column.values.type.unit)) if zone else column.values)
        found = np.where(np.isnat(moments), np.nan, moments.astype("datetime64[s]").astype(np.int64))
    else:
        texts, index = column.distinct()
        parsed = np.empty(len(texts))
        for text_index, text in enumerate(texts):
            try:
                parsed[text_index] = _parsed(text, column.reader_version)
            except _UnknownZoneError:
                column.refuse(index == text_index, _ZONE_ADVICE)
        found = parsed[index]
    column.refuse(np.isnan(found), _ADVICE)
    return found


def order(column: Column) -> Array:
    """Numbers that rise with time, from dates, plain numbers, or numbered names such as "day 7" and "2027Q1"."""
    if holds_times(column):
        return seconds(column)
    texts, index = column.distinct()
    shapes = {re.sub(r"\d+", "0", text.casefold()) for text in texts}
    numbered = re.fullmatch(r"[^\W\d]+[ _-]?\d+|\d{4}[ _-]?[^\W\d]\d+", texts[0])
    if len(shapes) == 1 and numbered:
        padded = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold()) for text in texts]
        return np.unique(padded, return_inverse=True)[1][index].astype(np.float64)
    numbers = column.parse_numbers()[0]
    column.refuse(~np.isfinite(numbers), _ADVICE)
    return numbers


def _is_temporal(column: Column) -> bool:
    return bool(pa.types.is_timestamp(column.values.type) or pa.types.is_date(column.values.type))


def _share(column: Column, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(column.text(), pattern)).as_py() or 0)


def _parsed(text: str, reader_version: int) -> float:
    """NaN for what is no time."""
    try:
        if re.match(f"{_YEAR_FIRST}|{_MONTH}|{_WITH_MONTH_NAME}|{_DIGITS}", text):
            moment = _moment(text, reader_version).replace(microsecond=0)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        count = int(text) if text.isdecimal() else float("nan" if text.casefold() in NOTHING else text)
    except _UnknownZoneError:
        raise
    except ValueError, OverflowError:
        return np.nan
    if reader_version > 1 and _MIN_SERIAL <= count < _MAX_SERIAL:
        return float(round((count - _SERIAL_EPOCH) * DAY))
    units = (unit for unit in _UNITS if _EARLIEST_COUNT <= count / unit < _LATEST_COUNT)
    return next((float(count // unit) for unit in units), np.nan)


def _moment(text: str, reader_version: int) -> datetime:
    if not text.isdecimal():
        with suppress(ValueError):  # A hundred times as fast, where it can.
            return datetime.fromisoformat(text)
    if reader_version == 1:  # It knows only the host's zone abbreviations, and takes any other as UTC.
        return dateutil.parser.parse(text, default=datetime(2000, 1, 1))
    # dateutil would invert the sign of GMT+3, as POSIX does.
    text = re.sub(r"(?i)(GMT|UTC) ?(?=[-+]\d)", "", text)
    return dateutil.parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_get_zone_offset)


def _get_zone_offset(abbreviation: str | None, offset_seconds: int | None) -> int:
    """Return the UTC offset in seconds of a time in which dateutil found `abbreviation` and `offset_seconds`."""
    if offset_seconds is not None or abbreviation is None:
        return offset_seconds or 0
    if abbreviation not in _ZONE_OFFSETS:
        raise _UnknownZoneError(abbreviation)
    return _ZONE_OFFSETS[abbreviation] * 3600
