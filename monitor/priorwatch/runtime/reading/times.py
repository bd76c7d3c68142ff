"""Reads a column of times as UTC microseconds.

Arrow and the standard library parse ISO 8601 and ``strptime`` patterns. Other spellings are only
rearranged into ISO 8601 here. dateutil, which pandas also falls back on, would refuse a zone's name
after an offset, reverse ``GMT+0100``, drop ``EST``, and complete ``14:30`` with today's date.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.errors import InputError
from priorwatch.runtime.reading.numbers import as_floats, as_text, is_numeric
from priorwatch.settings.input import InputSettings

UTC_TIME = pa.timestamp("us", "UTC")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FIRST, _LAST = (
    (datetime(*day, tzinfo=UTC) - _EPOCH) // _MICROSECOND for day in ((1, 1, 2), (9999, 12, 31))
)
_UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3, "excel": 86_400e6}
_EXCEL_EPOCH = 25_569  # The spreadsheet day of 1970-01-01.
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_EITHER_ORDER = r"^(?P<first>\d\d?)(?P<mark>[/.-])(?P<second>\d\d?)[/.-](?P<year>\d\d+)"
_COMPACT = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d[0-5]\d([0-6]\d(\d{3})?)?)?$"
_COMPACT_FORMAT = "%Y%m%d%H%M%S%f"
_SPELT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]{3,9})([-/. ]) ?(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/.,]? ?(\d{1,4})"
    r"(?:(?:[t :]|, )(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(am|pm)?)?"
    r" ?(z|utc|gmt)?"
    # Java, Go and JavaScript follow an offset with the zone's name, which adds nothing.
    r"(?:(?:([+-]\d\d(?::?\d\d)?)|(?<=z))(?: ?\[[\w/+-]+\]| \([a-z ]+\)| [a-z]{3,5})?)?"
)


def as_times(column: pa.Array, settings: InputSettings) -> Ints:
    """Read times; ``NO_TIME`` where there is none, or none between the years 1 and 9999.

    >>> as_times(pa.array(["1970-01-01T02:00:01+02:00", "2", "1 Jan 1970"]), InputSettings())
    array([1000000, 2000000,       0])
    """
    kind, pattern = column.type, "%" in (settings.time_format or "")
    if pa.types.is_timestamp(kind) and (kind.tz or settings.timezone == "UTC"):
        return _from_counts(column.view(pa.int64()), kind.unit)
    if is_numeric(column) and not pattern:
        return _from_numbers(as_floats(column), settings)
    text = as_text(column)
    if not pattern and (times := _from_iso(text, settings.timezone)) is not None:
        return times
    coded = text.dictionary_encode()
    times = np.full(len(coded.dictionary), NO_TIME)
    if not pattern:
        times = _from_numbers(as_floats(coded.dictionary, settings.decimal), settings)
    zone = UTC if settings.timezone == "UTC" else ZoneInfo(settings.timezone)
    rest = np.flatnonzero(times == NO_TIME)
    spellings = coded.dictionary.take(rest).to_pylist()
    times[rest] = [_parse(value, settings, zone) for value in spellings]
    codes: Ints = coded.indices.fill_null(-1).to_numpy()
    return np.append(times, NO_TIME)[codes]


def _from_iso(text: pa.Array, timezone: str) -> Ints | None:
    """The quick way, for a column that is all ISO 8601."""
    for kind in (UTC_TIME, pa.timestamp("us"))[: 2 if timezone == "UTC" else 1]:
        with suppress(pa.ArrowInvalid):
            text[:8].cast(kind)  # A cast that fails is slow, so try a few first.
            return _from_counts(text.cast(kind).view(pa.int64()), "us")
    return None


def _from_counts(column: pa.Array, unit: str) -> Ints:
    counts = (column.fill_null(NO_TIME) if column.null_count else column).to_numpy()
    if unit == "ns":
        return np.where(counts == NO_TIME, NO_TIME, counts // 1000)
    step = int(_UNITS[unit])
    return np.where((counts >= _FIRST // step) & (counts <= _LAST // step), counts * step, NO_TIME)


def _from_numbers(values: Floats, settings: InputSettings) -> Ints:
    """With no unit given, take the one that puts a time between 1973 and the year 5138."""
    if (unit := settings.time_format) is None:
        step = np.array([1e6, 1e3, 1.0, 1e-3])[np.searchsorted([1e11, 1e14, 1e17], abs(values))]
    else:
        step = np.array(_UNITS[unit])
    with np.errstate(over="ignore"):
        times = np.rint((values - (_EXCEL_EPOCH if unit == "excel" else 0)) * step)
    if unit == "excel":
        times = times.round(-3)
    counts = np.where((times >= _FIRST) & (times <= _LAST), times, NO_TIME).astype(np.int64)
    if unit == "excel" and settings.timezone != "UTC":  # A spreadsheet holds wall-clock times.
        local = pa.array(counts, pa.timestamp("us"), mask=counts == NO_TIME)
        return as_times(local, settings)
    return counts


def _parse(text: str, settings: InputSettings, zone: tzinfo) -> int:
    try:
        if settings.time_format and "%" in settings.time_format:
            time = datetime.strptime(text, settings.time_format)
        else:
            try:
                time = datetime.fromisoformat(text)
            except ValueError:
                time = _spelt(text, settings.date_order)
    except (ValueError, re.error):
        return NO_TIME
    count = (time.replace(tzinfo=time.tzinfo or zone) - _EPOCH) // _MICROSECOND
    return count if _FIRST <= count <= _LAST else NO_TIME


def _spelt(text: str, order: str | None) -> datetime:
    """Read the spellings of spreadsheets and log files, but never guess which is the day."""
    if not (match := _SPELT.fullmatch(" ".join(text.lower().split()))):
        raise ValueError(text)
    first, mark, second, third, hour, rest, half, utc, offset = match.groups()
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif first.isalpha() or (order == "month-first" and second.isdigit()):
        month, day, year = first, second, third
    elif second.isalpha() or mark == "." or order == "day-first" or int(first) > 12:
        day, month, year = first, second, third
    elif int(second) > 12:
        month, day, year = first, second, third
    else:
        raise ValueError(text)
    if len(year) == 2:
        year = ("19" if year > "68" else "20") + year
    number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
    if half == "am" and int(hour) > 12:
        raise ValueError(text)
    hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    zone = offset or ("Z" if utc else "")
    return datetime.fromisoformat(f"{year}-{number:02}-{day:0>2}T{hours:02}{rest or ''}{zone}")


def time_advice(value: str) -> str:
    """Say why a time was not read, and which setting would read it."""
    if re.match(_EITHER_ORDER, value):
        return "is an ambiguous or impossible date; set --date-order day-first or month-first"
    return "is not a time; see --time-format"


def date_order(column: pa.Array, settings: InputSettings) -> str | None:
    """Settle the order of day and month from a file's first times, or refuse to guess."""
    if settings.time_format or settings.date_order or pa.types.is_temporal(column.type):
        return settings.date_order
    text = as_text(column).drop_null()
    if not len(text):
        return None
    example = text[0].as_py()
    numbers = as_floats(text, settings.decimal)
    advice = "excel" if ((numbers >= 3e4) & (numbers < 6e4)).all() else None
    if pc.match_substring_regex(text, _COMPACT).false_count == 0:
        advice = _COMPACT_FORMAT[: len(example) - 2]
    if advice:
        raise InputError(
            f"the time {example} could be a date or a count since 1970; "
            f"set --time-format {advice}, or to its unit, such as s"
        )
    parts = pc.extract_regex(text, _EITHER_ORDER).drop_null()
    return _order(parts, example) if len(parts) * 2 > len(text) else None


def _order(parts: pa.StructArray, example: str) -> str | None:
    firsts, marks, seconds, years = parts.flatten()
    first, second = (bool((as_floats(part) > 12).any()) for part in (firsts, seconds))
    mark, year = marks[0].as_py(), years[0].as_py()
    if mark == "." and not second:
        return None
    if first == second:
        raise InputError(
            f"dates such as {example!r} are ambiguous; set --date-order day-first or month-first"
        )
    if first and len(year) == 2 and (mark == "-" or len(years.unique()) > len(firsts.unique())):
        raise InputError(
            f"dates such as {example!r} may begin with the day or the year; set --date-order "
            f"day-first, or a --time-format that begins %y{mark}%m{mark}%d"
        )
    return "day-first" if first else "month-first"
