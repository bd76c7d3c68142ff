"""Scored and rejected rows as the output files hold them, whoever writes those."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.scored import AUDIT_COLUMNS, NO_POLICY, Scored
from priorwatch.runtime.reading.columns import find
from priorwatch.runtime.reading.logfile import Chunk
from priorwatch.runtime.reading.numbers import as_text, is_numeric
from priorwatch.runtime.reading.times import UTC_TIME
from priorwatch_connectors.files.records import to_array

_STAGES = ("calibrated", "corrected")

encode_lines = msgspec.json.Encoder().encode_lines


def _score_names(model: Model, stage: str) -> list[tuple[str, int]]:
    """The output columns of one stage, each with the class whose probability it holds."""
    classes = model.baseline.classes
    if not classes.per_class:
        return [(stage, 1)]
    return [(f"{stage}_{name}", index) for index, name in enumerate(classes.names)]


class ScoreTable:
    """Lays out ``scores.parquet``: each accepted row as it came, then what was made of it."""

    def __init__(self, catalog: Catalog) -> None:
        models = catalog.models.values()
        self._scores = dict.fromkeys(
            name for stage in _STAGES for model in models for name, _ in _score_names(model, stage)
        )
        self._audit = AUDIT_COLUMNS * bool(catalog.audits)
        self._taken = {*self._scores, "decision", "policy", "uncorrected", *self._audit}
        self._renamed: dict[str, str] = {}
        shapes = [model.baseline.classes for model in models]
        self._binary = not all(classes.per_class for classes in shapes)
        self._classes = {name for classes in shapes if classes.per_class for name in classes.names}

    def columns(
        self, chunk: Chunk, parts: Sequence[Scored]
    ) -> tuple[dict[str, pa.Array], list[str]]:
        """The columns, and the names of those that are still the input's untyped text."""
        parts = [part for part in parts if len(part.rows)]
        rows = parts[0].rows if len(parts) == 1 else _accepted(parts)
        understood = self._understood(chunk)
        columns, untyped = {}, []
        for name, given in chunk.rows.columns.items():
            column, free = understood.get(name, given), self._free_name(name, chunk.rows.columns)
            columns[free] = column if len(rows) == len(column) else column.take(rows)
            if chunk.rows.untyped and column is given:
                untyped.append(free)
        return columns | self._results(parts, rows), untyped

    def _free_name(self, name: str, others: Container[str]) -> str:
        """An input column's name in the output: its own, unless that is taken."""
        if name in self._taken and name not in self._renamed:
            free = f"input_{name}"
            while free in self._taken or free in self._renamed or free in others:
                free = f"input_{free}"
            self._renamed[name] = free
            self._taken.add(free)
        return self._renamed.setdefault(name, name)

    def _understood(self, chunk: Chunk) -> dict[str, pa.Array]:
        """Scores, cost fields and times go out as they were understood, not as they were spelt."""
        events, given, settings = chunk.events, chunk.rows.columns, chunk.decoder.settings
        numbers = {find(name, given): values for name, values in events.fields.items()}
        if events.class_scores is not None:
            sources = chunk.decoder.class_columns(given)
            for index, name in enumerate(events.class_names):
                if name in self._classes:
                    numbers[sources.get(name)] = events.class_scores[:, index]
        found = {
            name: float_column(values)
            for name, values in numbers.items()
            if name and not is_numeric(given[name])
        }
        # Always 64 bits wide, so that comparing it with a raw threshold rounds neither.
        if self._binary and events.score is not None and (score := find(settings.score, given)):
            found[score] = float_column(events.score)
        if events.ts is not None and (time := find(settings.time, given)):
            found[time] = time_column(events.ts)
        return found

    def _results(self, parts: Sequence[Scored], rows: Ints) -> dict[str, pa.Array]:
        scores: dict[str, Floats] = {}
        decision, policy = np.empty((2, len(rows)), np.int64)
        actions: list[object] = []
        for part in parts:
            places = np.searchsorted(rows, part.rows) if len(parts) > 1 else slice(None)
            for stage, values in zip(_STAGES, (part.calibrated, part.corrected), strict=True):
                for name, index in _score_names(part.model, stage):
                    if len(parts) == 1:
                        scores[name] = values[:, index]
                        continue
                    if name not in scores:
                        scores[name] = np.full(len(rows), np.nan)
                    scores[name][places] = values[:, index]
            decision[places], policy[places] = part.decision + len(actions), part.policy
            actions += part.actions
        columns = {
            name: float_column(scores[name])
            if name in scores
            else pa.nulls(len(rows), pa.float64())
            for name in self._scores
        }
        columns |= {"decision": to_array(actions).take(decision), "policy": pa.array(policy)}
        for name, kind in zip(self._audit, (bool, float), strict=False):
            marks = np.zeros(len(rows), kind)
            for part in (part for part in parts if not part.uncorrected):
                marks[np.searchsorted(rows, part.rows)] = getattr(part, name)
            columns[name] = pa.array(marks)
        if any(part.uncorrected for part in parts):
            columns["uncorrected"] = pa.array(policy == NO_POLICY, mask=policy != NO_POLICY)
        return columns


def _accepted(parts: Sequence[Scored]) -> Ints:
    return np.sort(np.concatenate([np.empty(0, np.int64), *(part.rows for part in parts)]))


def float_column(values: Floats) -> pa.Array:
    """NaN becomes null."""
    missing = np.isnan(values)
    return pa.array(values, mask=missing if missing.any() else None)


def time_column(values: Ints) -> pa.Array:
    """From microseconds or ``NO_TIME``."""
    missing = values == NO_TIME
    return pa.array(values, mask=missing if missing.any() else None).view(UTC_TIME)


def reject_records(
    chunk: Chunk, rejects: Mapping[int, str], before: int
) -> Iterator[dict[str, Any]]:
    """Records of ``rejected.jsonl``, for a chunk that follows ``before`` rows."""
    if not (order := sorted(rejects)):
        return
    picked = pa.array(order)
    cells = {name: _plain(column.take(picked)) for name, column in chunk.rows.columns.items()}
    for index, row in enumerate(order):
        fault = chunk.rows.faults.get(row)
        yield {
            "row": before + row,
            "file": chunk.source,
            "line": int(chunk.rows.lines[row]),
            "reason": rejects[row],
            "input": fault.text if fault else {name: cell[index] for name, cell in cells.items()},
        }


def _plain(column: pa.Array) -> list[object]:
    as_is = is_numeric(column) or column.type in (pa.string(), pa.bool_())
    return list((column if as_is else as_text(column)).to_pylist())
