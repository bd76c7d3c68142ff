"""Blocks and periods as tables, model by model."""

from collections.abc import Sequence
from itertools import chain, groupby

import numpy as np
import pyarrow as pa

from priorwatch.engine.records import Timeline
from priorwatch.engine.rows.events import Coded
from priorwatch.runtime.outputs import float_column, time_column
from priorwatch_connectors.files.tables import TableWriter

_CELLS_PER_WRITE, _MOST_CELLS = 2**19, 2**23
_ARRAY_CELLS = 16
"""What an array takes in memory beside its values."""


def _rows(timeline: Timeline) -> int:
    return len(next(iter(timeline.columns.values())))


def joined_timeline(parts: Sequence[Timeline]) -> Timeline:
    """Timelines that have the same columns, one after another, under the first one's name."""
    first = parts[0]
    columns = {name: np.concatenate([p.columns[name] for p in parts]) for name in first.columns}
    if not any(part.segment for part in parts):
        return Timeline(first.model, columns, None)
    names: list[str] = []
    codes = []
    for _, run in groupby(parts, lambda part: part.model):
        own = [part.segment or Coded(np.full(_rows(part), -1), []) for part in run]
        codes += [np.where(each.codes < 0, -1, each.codes + len(names)) for each in own]
        names += own[0].names
    return Timeline(first.model, columns, Coded(np.concatenate(codes), names))


def timeline_columns(parts: Sequence[Timeline]) -> dict[str, pa.Array]:
    """Rows of ``timeline.parquet`` or ``periods.parquet``. A null segment is the whole model."""
    _, numbers, segment, _ = joined_timeline(parts)
    owners = np.arange(len(parts)).repeat(list(map(_rows, parts)))
    columns = {
        "model": pa.array([part.model for part in parts], pa.string()).take(owners),
        "segment": _names(segment) if segment else pa.nulls(len(owners), pa.string()),
    }
    for name, values in numbers.items():
        plain = float_column if values.dtype.kind == "f" else pa.array
        columns[name] = (time_column if name == "ts" else plain)(values)
    return columns


def _names(column: Coded) -> pa.Array:
    codes = pa.array(column.codes, mask=column.codes < 0)
    return pa.array(column.names, pa.string()).take(codes)


class TimelineTable:
    """Writes blocks or periods. With many models, each one's few wait for more."""

    def __init__(self, writer: TableWriter, *, segments: bool = True) -> None:
        self._writer, self._segments = writer, segments
        self._held: dict[str, list[Timeline]] = {}
        self._cells, self._begun = 0, False

    def add(self, timelines: Sequence[Timeline]) -> None:
        """Take the blocks that one batch closed."""
        for timeline in timelines:
            self._held.setdefault(timeline.model, []).append(timeline)
            self._cells += len(timeline.columns) * (_rows(timeline) + _ARRAY_CELLS)
        if self._held and self._cells >= min(_CELLS_PER_WRITE * len(self._held), _MOST_CELLS):
            self._flush(together=False)

    def finish(self) -> None:
        """Write all that waits. If that is all there is, like models can go in one piece."""
        self._flush(together=not self._begun)

    def _flush(self, together: bool) -> None:
        waiting = chain.from_iterable(self._held[model] for model in sorted(self._held))
        for _, run in groupby(waiting, lambda part: list(part.columns) if together else part.model):
            columns = timeline_columns(parts := list(run))
            if not self._segments:
                del columns["segment"]
            self._writer.write(columns, group=parts[0].model)
        self._held, self._cells, self._begun = {}, 0, True
