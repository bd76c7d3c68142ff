"""Turns decoded JSON objects into columns without changing any value."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa

from priorwatch_connectors.errors import ConnectorError

MAX_FIELDS = 10_000
TOO_MANY_FIELDS = f"the events have more than {MAX_FIELDS:,} different fields"
EXACT_IN_FLOAT = 2**53

_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


def to_array(values: Sequence[Any]) -> pa.Array:
    """Build a column of the values' own type, or of text where no one type holds them all.

    >>> to_array([1, None, "007", {"a": True}]).to_pylist()
    ['1', None, '007', '{"a":true}']
    """
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pa.nulls(len(values))
    kind = float if kinds == {int, float} else kinds.pop() if len(kinds) == 1 else object
    if kind in _TYPES:
        try:
            return pa.array(values, _TYPES[kind], from_pandas=False)
        except (OverflowError, pa.ArrowInvalid):
            pass  # A whole number that the type would round.
    # Arrow spells the floats, as it does when a column of them turns out to be text later on.
    floats = pa.array([value for value in values if type(value) is float], pa.float64())
    spelt = iter(floats.cast(pa.string()).to_pylist())
    return pa.array(
        [next(spelt) if type(value) is float else _text(value) for value in values], pa.string()
    )


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def to_columns(
    records: Sequence[Mapping[str, Any]], keep: Callable[[str], bool] | None = None
) -> dict[str, pa.Array]:
    """One column for each key of any record, or for those that ``keep`` accepts."""
    keys = list(filter(keep, dict.fromkeys(chain.from_iterable(records))))
    if len(keys) > MAX_FIELDS:
        raise ConnectorError(TOO_MANY_FIELDS)
    return {key: to_array([record.get(key) for record in records]) for key in keys}


def nested_columns(
    records: Sequence[Mapping[str, Any]],
    paths: Collection[str],
    keep: Callable[[str], bool] = lambda name: True,
) -> dict[str, pa.Array]:
    """The columns that lie on dotted paths, whose last part may be a prefix.

    >>> columns = nested_columns([{"out": {"p": [0.25, 0.75]}}, {"out": 7}], ["out.p."])
    >>> {name: column.to_pylist() for name, column in columns.items()}
    {'out.p.0': [0.25, None], 'out.p.1': [0.75, None]}
    """
    columns: dict[str, pa.Array] = {}
    for path in paths:
        *parents, start = path.split(".")
        level = records
        for key in parents:
            level = [_members(record.get(key)) for record in level]
        stem = path.removesuffix(start)
        keys = dict.fromkeys(chain.from_iterable(level))
        wanted = {key for key in keys if key.startswith(start) and keep(stem + key)}
        columns |= {
            stem + key: each for key, each in to_columns(level, wanted.__contains__).items()
        }
    return columns


def _members(value: object) -> Mapping[str, Any]:
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value[: MAX_FIELDS // 2])}
    return value if isinstance(value, dict) else {}
