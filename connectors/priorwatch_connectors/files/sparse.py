"""Keeps a log of many rare fields from becoming a vast table of nulls."""

from collections.abc import Callable
from typing import Any

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.records import MAX_FIELDS, TOO_MANY_FIELDS

OTHERS = "other_fields"
SPARE_COLUMNS = 200
COLUMNS_PER_FIELD = 4


class FieldFolder:
    """Gives fields columns in order of appearance, and folds the rest into ``other_fields``.

    There is room for ``SPARE_COLUMNS``, and ``COLUMNS_PER_FIELD`` more for each field of the
    widest event so far, so a log that is wide but dense keeps all its columns.
    """

    def __init__(self) -> None:
        self._columns: set[str] = set()
        self._folded: set[str] = set()
        self._widest = 0

    def fold(
        self, records: list[dict[str, Any]], is_wanted: Callable[[str], bool]
    ) -> list[dict[str, Any]]:
        """The next records, with their surplus fields in one object. A wanted one never is."""
        keys = set[str]().union(*records)
        if len(keys | self._columns | self._folded) > MAX_FIELDS:
            raise ConnectorError(TOO_MANY_FIELDS)
        if not self._folded and (
            keys <= self._columns or len(keys | self._columns) <= SPARE_COLUMNS
        ):
            self._columns |= keys
            self._widest = max(self._widest, max(map(len, records), default=0))
            return records
        return [self._fold(record, is_wanted) for record in records]

    def _fold(self, record: dict[str, Any], is_wanted: Callable[[str], bool]) -> dict[str, Any]:
        self._widest = max(self._widest, len(record))
        kept: dict[str, Any] = {}
        others: dict[str, Any] = {}
        for key, value in record.items():
            if key not in self._columns and key not in self._folded:
                room = len(self._columns) < SPARE_COLUMNS + COLUMNS_PER_FIELD * self._widest
                (self._columns if room or is_wanted(key) else self._folded).add(key)
            (kept if key in self._columns else others)[key] = value
        if others and OTHERS in kept:
            others[OTHERS] = kept[OTHERS]
        return kept | {OTHERS: others} if others else record
