"""Turns decoded JSON objects into columns without changing any value."""

import base64
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import Any, Protocol

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.rows import Fault
from priorwatch_connectors.files.text import fault

MAX_FIELDS = 10_000
TOO_MANY_FIELDS = f"the events have more than {MAX_FIELDS:,} different fields"
EXACT_IN_FLOAT = 2**53

_FEW_FIELDS = 16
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
    # Floats are spelt as they are when a column of them turns out to be text later on.
    floats = pa.array([value for value in values if type(value) is float], pa.float64())
    spelt = iter(spelt_floats(floats).to_pylist())
    return pa.array(
        [next(spelt) if type(value) is float else _text(value) for value in values], pa.string()
    )


def spelt_floats(column: pa.Array) -> pa.Array:
    """Floats as text. A whole one is spelt as an integer is, so it names the same thing."""
    text = column.cast(pa.string())
    values = column.cast(pa.float64()).to_numpy(zero_copy_only=False)
    long = (abs(values) >= 1e6) & (abs(values) < 2**63) & (values == np.rint(values))
    if not long.any():
        return text
    whole = pa.array(np.where(long, values, 0).astype(np.int64))
    return pc.if_else(long, whole.cast(pa.string()), text)


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()


def to_columns(
    records: Sequence[Mapping[str, Any]], keep: Callable[[str], bool] | None = None
) -> dict[str, pa.Array]:
    """One column for each key of any record, or for those that ``keep`` accepts."""
    first = records[0] if records else {}
    alike = sum(map(len, records)) == len(first) * len(records)
    alike = alike and len(set().union(*records)) == len(first)
    keys = list(filter(keep, first if alike else dict.fromkeys(chain.from_iterable(records))))
    if len(keys) > MAX_FIELDS:
        raise ConnectorError(TOO_MANY_FIELDS)
    if alike and len(keys) > 1:
        # Each record is visited once, while it is in the cache.
        cells = list(chain.from_iterable(map(itemgetter(*keys), records)))
        return {key: to_array(cells[place :: len(keys)]) for place, key in enumerate(keys)}
    if len(keys) < _FEW_FIELDS or len(keys) * len(records) <= 8 * sum(map(len, records)):
        return {key: to_array([record.get(key) for record in records]) for key in keys}
    # Most cells are empty, so visit only the others.
    rows: dict[str, list[int]] = {key: [] for key in keys}
    for row, record in enumerate(records):
        for key in record.keys() & rows.keys():
            rows[key].append(row)
    columns = {}
    for key, own in rows.items():
        places = np.full(len(records), len(own))
        places[own] = np.arange(len(own))
        columns[key] = to_array([*(records[row][key] for row in own), None]).take(places)
    return columns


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
        for depth, key in enumerate(parents, 1):
            last = depth == len(parents)
            level = [_members(record.get(key), last) for record in level]
        stem = path.removesuffix(start)
        keys = dict.fromkeys(chain.from_iterable(level))
        wanted = {key for key in keys if key.startswith(start) and keep(stem + key)}
        columns |= {
            stem + key: each for key, each in to_columns(level, wanted.__contains__).items()
        }
    return columns


def opened(value: Any) -> Any:
    """The object or list that some text holds as JSON, plain or in base64; else the value itself.

    >>> opened('{"a": 1}'), opened("WzFd"), opened("Wales")
    ({'a': 1}, [1], 'Wales')
    """
    if isinstance(value, str) and (start := value.lstrip()[:1]) and start in "{[eW":
        with suppress(ValueError, RecursionError):
            inner = msgspec.json.decode(
                value if start in "{[" else base64.b64decode(value, validate=True)
            )
            return inner if isinstance(inner, dict | list) else value
    return value


def is_ranking(value: object) -> bool:
    """Whether this is a list of classes with their scores, as Hugging Face gives them."""
    return (
        isinstance(value, list)
        and len(value) > 0
        and all(
            isinstance(each, dict)
            and each.keys() == {"label", "score"}
            and isinstance(each["label"], str)
            for each in value
        )
    )


def by_label(ranking: list[dict[str, Any]]) -> dict[str, Any]:
    """Each class's score. ``LABEL_1`` is what a model that has no names calls class 1.

    >>> by_label([{"label": "LABEL_1", "score": 0.75}, {"label": "LABEL_A", "score": 0.25}])
    {'1': 0.75, 'LABEL_A': 0.25}
    """
    return {
        rest if (rest := each["label"].removeprefix("LABEL_")).isdecimal() else each["label"]: each[
            "score"
        ]
        for each in ranking
    }


class Unpacking(Protocol):
    """Finds the events in JSON values that may hold several."""

    def concerns(self, records: Sequence[dict[str, Any]]) -> bool:
        """If false, each of these objects is one event."""

    def __call__(self, value: Any) -> list[dict[str, Any] | Fault] | None:
        """A value's events; None if it is one itself. ``ValueError`` refuses it whole."""


def unpacked(
    values: Sequence[Any], refused: Mapping[int, Fault], unpack: Unpacking
) -> tuple[list[dict[str, Any]], list[int], dict[int, Fault]]:
    """The events of some values, the value that each came from, and the faults among them."""
    records: list[dict[str, Any]] = []
    origins: list[int] = []
    faults = {}
    for index, value in enumerate(values):
        try:
            events = [refused[index]] if index in refused else unpack(value) or [value]
        except (ValueError, RecursionError) as error:
            events = [fault(_text(value) or "", str(error))]
        for event in events:
            if isinstance(event, Fault):
                faults[len(records)] = event
            records.append({} if isinstance(event, Fault) else event)
        origins += [index] * len(events)
    return records, origins, faults


def _members(value: Any, by_labels: bool) -> Mapping[str, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value := opened(value), list):
        if by_labels and is_ranking(value):
            return by_label(value)
        return {str(index): item for index, item in enumerate(value[: MAX_FIELDS // 2])}
    return value if isinstance(value, dict) else {}
