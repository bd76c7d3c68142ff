"""Puts a reference together in memory."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from priorwatch.engine.rows.events import NO_TIME, Coded, Events
from priorwatch.runtime.reading.logfile import read_logs
from priorwatch.runtime.reading.needs import label_decoder
from priorwatch.settings.input import InputSettings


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
    ts = np.full(rows, NO_TIME)
    for span, part in spans:
        if part.ts is not None:
            ts[span] = part.ts
        if part.score is not None:
            score[span] = part.score
        if part.class_scores is not None:
            class_scores[span, [place[name] for name in part.class_names]] = part.class_scores
    return Events(
        score=score if any(part.score is not None for part in parts) else None,
        class_scores=class_scores if names else None,
        class_names=tuple(names),
        ts=ts if (ts != NO_TIME).any() else None,
        ids=None if parts[0].ids is None else [each for part in parts for each in part.ids or ()],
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
        faults={span.start + row: why for span, part in spans for row, why in part.faults.items()},
    )


def with_labels(events: Events, path: str, settings: InputSettings) -> Events:
    """Label rows from a file of late labels, by id. The latest holds."""
    ids = events.ids or ()
    found: dict[str | None, str | None] = dict.fromkeys(ids)
    if events.label is not None:
        found.update(zip(ids, _spelt(events.label), strict=True))
    for chunk in read_logs([path], label_decoder(settings).changed(time=""), ("id", "label")):
        if chunk.events.ids is not None and chunk.events.label is not None:
            pairs = zip(chunk.events.ids, _spelt(chunk.events.label), strict=True)
            found.update(pair for pair in pairs if pair[0] in found and pair[1] is not None)
    found[None] = None
    return replace(events, label=Coded.of([found[each] for each in ids]), ids=None)


def _spelt(labels: Coded) -> list[str | None]:
    names = [*labels.names, None]
    return [names[code] for code in labels.codes.tolist()]
