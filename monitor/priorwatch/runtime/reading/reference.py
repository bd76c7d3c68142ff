"""Puts a reference together in memory."""

from collections.abc import Iterable

import numpy as np

from priorwatch.engine.rows.events import NO_TIME, Coded, Events
from priorwatch.runtime.reading.inputs import JoinedInputs


def joined(batches: Iterable[Events]) -> Events:
    """One batch from many, which need not have the same columns."""
    parts = list(batches)
    starts = np.cumsum([0, *map(len, parts)]).tolist()
    if not (rows := starts.pop()):
        return parts[0] if parts else Events(score=np.empty(0))
    spans = [(slice(at, at + len(part)), part) for at, part in zip(starts, parts, strict=True)]

    def coded(columns: list[Coded | None]) -> Coded | None:
        index: dict[str, int] = {}
        codes = np.full(rows, -1)
        for (span, _), column in zip(spans, columns, strict=True):
            if column is not None:
                codes[span] = column.lookup([index.setdefault(n, len(index)) for n in column.names])
        return None if all(column is None for column in columns) else Coded(codes, list(index))

    names = Coded.of([name for part in parts for name in part.class_names]).names
    place = {name: index for index, name in enumerate(names)}
    score, class_scores = np.full(rows, np.nan), np.full((rows, len(names)), np.nan, order="F")
    ts, audit = np.full(rows, NO_TIME), np.zeros(rows)
    for span, part in spans:
        if part.audit is not None:
            audit[span] = part.audit
        if part.ts is not None:
            ts[span] = part.ts
        if part.score is not None:
            score[span] = part.score
        if part.class_scores is not None:
            class_scores[span, [place[name] for name in part.class_names]] = part.class_scores
    inputs = [part.inputs for part in parts if part.inputs is not None]
    return Events(
        inputs=JoinedInputs(inputs, starts) if len(inputs) == len(parts) else None,
        score=score if any(part.score is not None for part in parts) else None,
        class_scores=class_scores if names else None,
        class_names=tuple(names),
        ts=ts if (ts != NO_TIME).any() else None,
        audit=audit if audit.any() else None,
        model=coded([part.model for part in parts]),
        version=coded([part.version for part in parts]),
        segment=coded([part.segment for part in parts]),
        predicted=coded([part.predicted for part in parts]),
        label=coded([part.label for part in parts]),
        fields={
            name: values
            for name in parts[0].fields
            if not np.isnan(values := np.concatenate([part.fields[name] for part in parts])).all()
        },
        untimed=next((part.untimed for part in parts if part.untimed), ""),
        faults={span.start + row: why for span, part in spans for row, why in part.faults.items()},
    )
