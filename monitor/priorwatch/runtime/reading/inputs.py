"""A batch's other columns, which are converted only when the engine asks for one."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.rows.events import Coded, InputColumns
from priorwatch.runtime.reading.numbers import NO_VALUE, as_floats, as_names, as_text, is_numeric
from priorwatch_connectors.files.arrow import members
from priorwatch_connectors.files.records import opened, to_columns

_MOST_NAMES, _DEEPEST = 2000, 3
_NO_NUMBER = (*NO_VALUE, "inf", "-inf", "Inf", "-Inf", "Infinity", "-Infinity")
_TRUTHS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


class TableInputs:
    """Arrow columns. A name with dots reaches into an object, and ``offered`` picks the names."""

    def __init__(
        self,
        columns: Mapping[str, pa.Array],
        rows: int,
        decimal: str | None,
        offered: Callable[[str], bool],
        find: Callable[[str, Mapping[str, pa.Array]], str | None],
    ) -> None:
        self._columns, self._rows, self._decimal = columns, rows, decimal
        self._offered, self._find = offered, find
        self._members: dict[str, dict[str, pa.Array]] = {}

    @cached_property
    def names(self) -> list[str]:
        """The columns that may be inputs, each object by its members."""

        def leaves(name: str, depth: int) -> list[str]:
            inner = self._inside(name) if depth < _DEEPEST else {}
            return [leaf for key in inner for leaf in leaves(f"{name}.{key}", depth + 1)] or [name]

        # Every format spells a duration in its own way.
        tops = [name for name, each in self._columns.items() if not pa.types.is_duration(each.type)]
        found = (leaf for name in tops[:_MOST_NAMES] for leaf in leaves(name, 0))
        return list(dict.fromkeys(filter(self._offered, found)))[:_MOST_NAMES]

    def numbers(self, name: str, rows: Ints | None) -> Floats:
        """NaN where there is no value, and infinity where it is not a number."""
        column = self._taken(name, rows)
        if is_numeric(column):  # JSON has no infinity, and writes null for it.
            values = as_floats(column)
            return (
                np.where(endless, np.nan, values) if (endless := np.isinf(values)).any() else values
            )
        values = as_floats(column := _textual(column), self._decimal, amounts=True)
        values = np.where(np.isinf(values), np.nan, values)
        if np.count_nonzero(unread := np.isnan(values)) == column.null_count:
            return values
        text = as_text(column)
        filled = pc.and_(text.is_valid(), pc.invert(pc.is_in(text, pa.array(_NO_NUMBER))))
        return np.where(unread & filled.to_numpy(zero_copy_only=False), np.inf, values)

    def categories(self, name: str, rows: Ints | None) -> Coded:
        """Truth values are spelt one way. ``NA`` and ``None`` may well be categories."""
        coded = as_names(_textual(self._taken(name, rows)), NO_VALUE - {"NA", "None"})
        if _TRUTHS.keys().isdisjoint(coded.names):
            return coded
        spelt = Coded.of([_TRUTHS.get(each, each) for each in coded.names])
        return Coded(coded.lookup(spelt.codes), spelt.names)

    def _taken(self, name: str, rows: Ints | None) -> pa.Array:
        if (column := self._column(name)) is None:
            return pa.nulls(self._rows if rows is None else len(rows), pa.float64())
        return column if rows is None else column.take(rows)

    def _column(self, name: str) -> pa.Array | None:
        if found := self._find(name, self._columns):
            return self._columns[found]
        parent, _, key = name.rpartition(".")
        return self._inside(parent).get(key) if parent else None

    def _inside(self, name: str) -> dict[str, pa.Array]:
        if name not in self._members:
            column, found = self._column(name), {}
            if column is not None and (
                pa.types.is_struct(column.type) or pa.types.is_map(column.type)
            ):
                found = members(column)
            elif column is not None and _holds_json(column):
                values = map(opened, column.to_pylist())
                objects = [each if isinstance(each, dict) else {} for each in values]
                keys = list(dict.fromkeys(key for each in objects for key in each))
                found = to_columns(objects, set(keys[:_MOST_NAMES]).__contains__)
            self._members[name] = found
        return self._members[name]


def _holds_json(column: pa.Array) -> bool:
    text = column.type in (pa.string(), pa.large_string())
    return bool(
        text and 2 * pc.starts_with(column, "{").true_count > len(column) - column.null_count
    )


def _textual(column: pa.Array) -> pa.Array:
    return column if is_numeric(column) or pa.types.is_string(column.type) else as_text(column)


class JoinedInputs:
    """Those of several batches, which begin at ``starts``."""

    def __init__(self, parts: Sequence[InputColumns], starts: Sequence[int]) -> None:
        self._parts, self._starts = parts, np.array(starts)
        self.names = list(dict.fromkeys(name for part in parts for name in part.names))

    def numbers(self, name: str, rows: Ints | None) -> Floats:
        """See :class:`TableInputs`."""
        assert rows is not None
        values = np.empty(len(rows))
        for part, places, own in self._split(rows):
            values[places] = part.numbers(name, own)
        return values

    def categories(self, name: str, rows: Ints | None) -> Coded:
        """See :class:`TableInputs`."""
        assert rows is not None
        codes = np.empty(len(rows), np.int64)
        index: dict[str, int] = {}
        for part, places, own in self._split(rows):
            coded = part.categories(name, own)
            codes[places] = coded.lookup([index.setdefault(n, len(index)) for n in coded.names])
        return Coded(codes, list(index))

    def _split(self, rows: Ints) -> list[tuple[InputColumns, Ints, Ints]]:
        owner = self._starts.searchsorted(rows, "right") - 1
        places = {int(p): np.flatnonzero(owner == p) for p in np.flatnonzero(np.bincount(owner))}
        return [(self._parts[p], own, rows[own] - self._starts[p]) for p, own in places.items()]
