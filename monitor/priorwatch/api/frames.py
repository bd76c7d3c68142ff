"""Turns arrays, lists and data frames into the rows that a file reader would have given."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from priorwatch.errors import InputError
from priorwatch.runtime.reading.cells import unpack_cells
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.layouts import Unpacker
from priorwatch.runtime.reading.numbers import as_names
from priorwatch_connectors.files.arrow import members, nested_members, plain_column
from priorwatch_connectors.files.records import nested_columns, to_array, unpacked
from priorwatch_connectors.files.rows import Fault, Rows, distinct_names


def plain(value: Any) -> Any:
    """A NumPy scalar as Python's own; anything else as it is."""
    return value.item() if isinstance(value, np.generic) else value


def number(value: Any) -> float:
    """A value as a float; NaN if it is none."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def is_single(value: object) -> bool:
    """Whether this is one value, rather than a column of them."""
    flat = isinstance(value, str | bytes) or not isinstance(value, Iterable)
    return flat or getattr(value, "ndim", 1) == 0


def column(values: Any) -> pa.Array:
    """One column, of text if its values have no one type.

    >>> column([0.5, "oops", None]).to_pylist()
    ['0.5', 'oops', None]
    """
    if is_single(values) or isinstance(values, Mapping) or getattr(values, "ndim", 1) != 1:
        raise InputError("expected a column of values: a list, a flat array or a series")
    if not hasattr(values, "__len__"):
        values = list(values)
    # Arrow would take these for their storage: a count of periods, or an address in memory.
    if type(getattr(values, "dtype", None)).__name__ in ("PeriodDtype", "Object"):
        return to_array([_cell(value) for value in values])
    try:
        streamed = hasattr(values, "__arrow_c_stream__")
        array = pa.chunked_array(values) if streamed else pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        return to_array([_cell(value) for value in values])
    return plain_column(array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array)


def _cell(value: object) -> object:
    if isinstance(value := plain(value), float):
        return None if np.isnan(value) else value
    if value is None or isinstance(value, int):
        return value
    if type(value).__name__ in ("NAType", "NaTType"):  # Those of pandas.
        return None
    return str(value).encode(errors="backslashreplace").decode()


def spelt(labels: Any) -> list[str]:
    """The distinct labels as the decoder spells them, in order of first appearance.

    >>> spelt([1.0, 0.0, 1.0]), spelt([True, False])
    (['1', '0'], ['true', 'false'])
    """
    return list(as_names(column(labels)).names)


def sorted_labels(labels: Any) -> list[str]:
    """The distinct labels in scikit-learn's order: that of their own type.

    >>> sorted_labels([10, 9]), sorted_labels(["10", "9"])
    (['9', '10'], ['10', '9'])
    """
    return spelt(column(labels).unique().sort())


def in_memory(data: Any, score: str) -> Any:
    """Read out an iterator, and take a pandas frame's row for the one event that it is."""
    if isinstance(data, pa.RecordBatchReader):
        return data.read_all()
    first = data[0] if isinstance(data, list) and data else None
    # A pipeline answers each input, or each batch of them, with a list of labels and scores.
    if isinstance(first, list) and first and (is_records(first) or is_records(first[0])):
        return [{"response": each} for each in data]
    if getattr(data, "ndim", 0) == 1 and hasattr(data, "items") and score in data.index:
        return [dict(data.items())]
    return list(data) if isinstance(data, Iterator) else data


def is_records(data: Any) -> bool:
    """Whether this is a list of events, each a mapping."""
    return isinstance(data, list | tuple) and len(data) > 0 and isinstance(data[0], Mapping)


def is_table(data: Any) -> bool:
    """Whether the data names its own columns."""
    return isinstance(data, Mapping) or is_records(data) or _names(data) is not None


def _names(frame: Any) -> Any:
    if isinstance(frame, np.ndarray):
        return frame.dtype.names
    # Asked of the class: a pandas frame would answer with a column of that name.
    return next(
        (getattr(frame, key) for key in ("column_names", "columns") if hasattr(type(frame), key)),
        None,
    )


def score_columns(scores: Any) -> list[pa.Array] | pa.Array:
    """The one column of ``(n,)`` scores, or the K columns of ``(n, K)`` scores."""
    if is_single(scores):
        raise InputError("expected scores: an array, a list or a data frame")
    nested = isinstance(scores, list | tuple) and not all(map(is_single, scores[:1]))
    if not nested and getattr(scores, "ndim", 1) == 1:
        flat = column(scores)
        if not pa.types.is_nested(kind := getattr(flat, "storage", flat).type):
            return flat
        if pa.types.is_struct(kind) or pa.types.is_map(kind):
            raise InputError("expected scores; give the fields of each event as a frame's columns")
        columns = list(members(flat).values()) or [pa.nulls(len(flat))]
        return columns if len(columns) > 1 else columns[0]
    table = np.asanyarray(scores, object if nested else None)
    if table.ndim != 2 or not table.shape[1]:
        raise InputError("expected (n,) scores, or (n, K) scores with K in every row")
    columns = [column(each) for each in table.T]
    return columns if len(columns) > 1 else columns[0]


def table_rows(table: Any, decoder: Decoder | None, extra: Mapping[str, Any]) -> Rows:
    """A table's columns, and ``extra`` ones, in which a single value stands for every row.

    A column that the decoder does not use is left unread, whatever it holds. With no decoder, all
    are read.
    """
    if not hasattr(table, "__len__"):
        raise InputError("expected a frame that holds its rows; collect a lazy one first")
    paths, uses = (decoder.paths, decoder.uses) if decoder else ((), lambda _: True)
    served = bool(decoder and (decoder.settings.layout or decoder.settings.predictions))
    unpack = Unpacker(decoder) if decoder and (served or paths) else None
    faults: Mapping[int, Fault] = {}
    roots = {path.partition(".")[0] for path in paths}
    if is_records(table):
        if not all(isinstance(record, Mapping) for record in table):
            raise InputError("expected every event in the list to be a mapping")
        if unpack and unpack.concerns(table := list(map(dict, table))):
            table, _, faults = unpacked(table, {}, unpack)
        # A batch of refused responses has no fields, but it has rows.
        extra = {"": [None] * len(table), **extra} if faults else extra
        unpack, served = None, False
        names = {str(key): key for record in table for key in record}
        table = {name: [record.get(key) for record in table] for name, key in names.items()}
        inner = {root: table.pop(root) for root in roots if root in table}
        records = [
            dict(zip(inner, values, strict=True)) for values in zip(*inner.values(), strict=True)
        ]
        table |= nested_columns(records, paths, uses)
    keys = list(table if isinstance(table, Mapping) else _names(table))
    if len(set(keys)) < len(keys):
        raise InputError("two columns have the same name")
    # A pandas index counts among the columns, as it does once the frame is saved.
    index = table.index if hasattr(table, "set_index") else None
    levels = [name for name in getattr(index, "names", ()) if name and uses(str(name))]
    given = {str(name): table.index.get_level_values(name) for name in levels}
    given |= {
        name: table[key] if served or uses(name) or name in roots else None
        for name, key in zip(distinct_names(list(map(str, keys))), keys, strict=True)
    } | dict(extra)
    for name, values in given.items():
        if getattr(values, "ndim", 1) > 1:
            raise InputError(f"{name} must be one flat column, not of shape {values.shape}")
    columns = {name: column(values) for name, values in given.items() if not is_single(values)}
    sizes = {name: len(values) for name, values in columns.items()}
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"{name} has {size:,}" for name, size in list(sizes.items())[-10:])
        raise InputError(f"the columns differ in length: {listed}")
    rows = next(iter(sizes.values()), 1 if keys else 0)
    for name, key in zip(distinct_names(list(map(str, keys))), keys, strict=True):
        if decoder and given[name] is None and decoder.watches(name):
            with suppress(InputError):  # What is no column is no input.
                if len(values := column(table[key])) == rows:
                    columns[name] = values
    for name, value in given.items():
        if name not in columns:
            columns[name] = pa.repeat(column([value])[0], rows)
    found = Rows(columns, np.arange(1, rows + 1), faults, nested_members(columns, paths))
    return unpack_cells(unpack, found) if unpack else found
