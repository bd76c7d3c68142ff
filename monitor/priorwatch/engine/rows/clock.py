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


class Point(NamedTuple):
    """A place in one model's stream."""

    row: int
    clock: int
