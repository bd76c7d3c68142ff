"""Event time as the engine keeps it: whole UTC microseconds."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST = 253_402_300_799_000_000


def moment(microseconds: int) -> datetime | None:
    """A time from the engine's clock; None if it is missing or no calendar holds it."""
    if not -_LAST // 5 < microseconds < _LAST:
        return None
    return _EPOCH + timedelta(microseconds=int(microseconds))


def spelt_time(microseconds: int) -> str:
    """A time as messages give it, and as ``--since`` takes it.

    >>> spelt_time(86_400_000_000)
    '1970-01-02T00:00:00Z'
    """
    return (moment(microseconds) or _EPOCH).isoformat().replace("+00:00", "Z")


class Point(NamedTuple):
    """A place in one model's stream."""

    row: int
    clock: int
