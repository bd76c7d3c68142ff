"""Public records as plain values, JSON and frames. Arrow is imported only for a frame."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_SHOWN = 10


class Tabular:
    """Whatever has ``table()``. ``polars.DataFrame(it)`` and other readers of Arrow take it too."""

    __slots__ = ()

    def table(self) -> "pa.Table":
        """As an Arrow table."""
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """As a pandas frame."""
        return self.table().to_pandas()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table().__arrow_c_stream__(requested_schema)


class Plain(Tabular):
    """A record that converts to what JSON holds, and to a frame of one row."""

    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """Dicts, lists, text and numbers, as in the files that ``replay`` writes."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain

    def to_json(self) -> str:
        """:meth:`to_dict` as text."""
        return msgspec.json.encode(self.to_dict()).decode()

    def table(self) -> "pa.Table":
        """One row; see :meth:`Records.table`."""
        return Records([self]).table()


R = TypeVar("R", bound=Plain)


class Records(Tabular, list[R]):
    """A list of records that prints a line for each of the first few."""

    def to_json(self) -> str:
        """A JSON array."""
        return msgspec.json.encode([record.to_dict() for record in self]).decode()

    def table(self) -> "pa.Table":
        """A row for each record. A field's members are columns such as ``estimate_1``."""
        return records_table(record.to_dict() for record in self)

    def __repr__(self) -> str:
        more = [f"and {len(self) - _MOST_SHOWN:,} more"] * (len(self) > _MOST_SHOWN)
        return "[" + ",\n ".join([*map(repr, self[:_MOST_SHOWN]), *more]) + "]"


def records_table(records: Iterable[Mapping[str, Any]]) -> "pa.Table":
    """A row for each JSON object."""
    import pyarrow as pa

    rows = [_flat(record) for record in records]
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        try:
            column = pa.array(values)
        except (pa.ArrowException, OverflowError):
            column = pa.array([None if value is None else str(value) for value in values])
        is_time = name in ("ts", "onset_ts", "policy_ts")
        columns[name] = column.cast(pa.timestamp("us", "UTC")) if is_time else column
    return pa.table(columns)


def _flat(record: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Members become columns, and a list becomes JSON text.

    >>> _flat({"estimate": {"0": 0.9, "1": 0.1}, "incidents": []})
    {'estimate_0': 0.9, 'estimate_1': 0.1, 'incidents': '[]'}
    """
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, Mapping):
            flat |= _flat(value, f"{prefix}{name}_")
        else:
            is_list = isinstance(value, list)
            flat[prefix + name] = msgspec.json.encode(value).decode() if is_list else value
    return flat
