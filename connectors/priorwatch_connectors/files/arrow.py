"""Arrow columns of any type: in plain encodings, as text, and member by member."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.records import MAX_FIELDS, TOO_MANY_FIELDS, spelt_floats

_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_LISTS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray)


def plain_column(column: pa.Array) -> pa.Array:
    """Undo the encodings that differ from batch to batch, or that Arrow cannot filter."""
    if pa.types.is_dictionary(column.type):
        column = plain_column(column.dictionary).take(column.indices)
    kind = _retyped(column.type, lambda leaf: _VIEWS.get(leaf, leaf))
    return column if kind == column.type else column.cast(kind)


def python_values(column: pa.Array) -> list[Any]:
    """Each value as Python holds it, which for a time is in whole microseconds.

    >>> python_values(pa.array([{"at": 1001}], pa.struct({"at": pa.timestamp("ns")})))
    [{'at': datetime.datetime(1970, 1, 1, 0, 0, 0, 1)}]
    """
    if (kind := _retyped(column.type, _without_nanoseconds)) != column.type:
        column = column.cast(kind, safe=False)
    return list(column.to_pylist(maps_as_pydicts="lossy"))


def _without_nanoseconds(kind: pa.DataType) -> pa.DataType:
    if getattr(kind, "unit", None) != "ns":
        return kind
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")


def _retyped(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    inner = [kind.field(index) for index in range(kind.num_fields)]
    changed = [field.with_type(_retyped(field.type, change)) for field in inner]
    if changed == inner:
        return change(kind)
    if pa.types.is_map(kind):
        return pa.map_(*changed[0].type)
    return pa.struct(changed) if pa.types.is_struct(kind) else pa.large_list(changed[0])


def spelt_column(column: pa.Array) -> pa.Array:
    """Each value as text.

    >>> spelt_column(pa.array([[1, 2], None])).to_pylist()
    ['[1, 2]', None]
    """
    try:
        if pa.types.is_floating(column.type):
            return spelt_floats(column)
        if column.type != pa.uuid():
            return column.cast(pa.string())
    except pa.ArrowException:
        pass
    try:
        values = column.to_pylist()
    except (ValueError, OverflowError):  # A time that Python cannot hold, as in nanoseconds.
        values = [
            " ".join(column[row : row + 1].to_string(window=MAX_FIELDS).split()) if valid else None
            for row, valid in enumerate(column.is_valid().to_pylist())
        ]
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def nested_members(columns: Mapping[str, pa.Array], paths: Collection[str]) -> dict[str, pa.Array]:
    """The values on dotted paths into structs, lists and maps. A last part may be a prefix.

    >>> found = nested_members({"out": pa.array([{"p": [0.25, 0.75]}, None])}, ["out.p."])
    >>> {name: column.to_pylist() for name, column in found.items()}
    {'out.p.0': [0.25, None], 'out.p.1': [0.75, None]}
    """
    found: dict[str, pa.Array] = {}
    for path in paths:
        name, *keys, start = path.split(".")
        column = columns.get(name)
        for key in keys:
            column = members(column, key).get(key)
        stem = path.removesuffix(start)
        found |= {stem + key: plain_column(each) for key, each in members(column, start).items()}
    return found


def members(column: pa.Array | None, start: str = "") -> dict[str, pa.Array]:
    """A struct's fields, or those of a map's keys or a list's places that have this start."""
    column = getattr(column, "storage", column)
    if isinstance(column, pa.StructArray):
        return dict(zip(column.type.names, column.flatten(), strict=True))
    if not isinstance(column, _LISTS):
        return {}
    if keyed := isinstance(column, pa.MapArray):
        column = column.cast(pa.list_(column.type.field(0)))
    values, lengths = column.flatten(), pc.list_value_length(column).fill_null(0).to_numpy()
    rows = np.arange(len(column)).repeat(lengths)
    if keyed:
        keys, values = values.flatten()
        coded = spelt_column(keys).dictionary_encode()
        codes, names = coded.indices.to_numpy(), coded.dictionary.to_pylist()
    else:
        codes = np.arange(len(rows)) - (lengths.cumsum() - lengths)[rows]
        names = list(map(str, range(min(lengths.max(initial=0), MAX_FIELDS // 2))))
    wanted = [code for code, name in enumerate(names) if name.startswith(start)]
    if len(wanted) > MAX_FIELDS:
        raise ConnectorError(TOO_MANY_FIELDS)
    # Where each wanted member of each row is among the values. A last line takes the others.
    line = np.full(codes.max(initial=0) + 1, len(wanted))
    line[wanted] = np.arange(len(wanted))
    places = np.full((len(wanted) + 1, len(column)), -1)
    places[line[codes], rows] = np.arange(len(rows))
    return {
        names[code]: values.take(pa.array(own, mask=own < 0))
        for code, own in zip(wanted, places, strict=False)
    }
