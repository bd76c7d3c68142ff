"""Matching late labels to scored events by id, in a bounded store."""

from collections import defaultdict, deque
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.rows.clock import MICROSECOND
from priorwatch.engine.rows.events import NO_TIME, Coded
from priorwatch.engine.rows.summary import Labelled

_MOST_BYTES = 256 * 2**20
"""With many classes the horizon is cut, so that the stored scores stay under this."""

Match = tuple[bytes, str, int]


class JoinerState(Struct):
    """Events without a label, and labels without an event."""

    models: list[tuple[str, str]] = []
    """The key and baseline that each stored event's number stands for."""
    events: dict[str, bytes] = {}
    """By id, one packed record for each model that scored it."""
    event_order: list[str] = []
    labels: dict[str, tuple[str, int]] = {}


def labelled_rows(
    model: Model,
    calibrated: Floats,
    labels: Ints,
    ts: Ints,
    row: Ints,
    delay: int | timedelta | None,
    known_at: Ints | None = None,
) -> Labelled:
    """Rows with their labels, each due once both ``known_at`` and ``delay`` have passed."""
    due_row, due_ts = row + 1, np.full(len(row), NO_TIME)
    if isinstance(delay, timedelta):
        due_ts = np.where(ts == NO_TIME, -(NO_TIME + 1), ts + delay // MICROSECOND)
    elif delay:
        due_row = np.where(row < 0, 0, due_row + delay)
    if known_at is not None:
        due_ts = np.maximum(due_ts, known_at)
    rows = Labelled(
        model.name, model.baseline.fingerprint, calibrated, ts, labels, row, due_row, due_ts
    )
    return rows if labels.min(initial=0) >= 0 else rows.take(labels >= 0)


def _record(classes: int) -> np.dtype[Any]:
    return np.dtype([("model", "<u2"), ("ts", "<i8"), ("row", "<i8"), ("scores", "<f4", classes)])


class Joiner:
    """Keeps the last ``labels.horizon`` events, and as many labels that came before theirs.

    An event takes the first label with its id; repeats change nothing.
    """

    def __init__(self, catalog: Catalog, stored: JoinerState | None = None) -> None:
        self._catalog = catalog
        self._state = state = stored or JoinerState()
        widest = max(len(model.baseline.classes) for model in catalog.models.values())
        self.horizon = min(catalog.labels.horizon, _MOST_BYTES // _record(widest).itemsize)
        self._order = deque(state.event_order)
        self._numbers = {key: number for number, key in enumerate(state.models)}

    @property
    def state(self) -> JoinerState:
        """What to store."""
        self._state.event_order = list(self._order)
        return self._state

    @property
    def waiting(self) -> int:
        """How many labels have not yet met their event."""
        return len(self._state.labels)

    def remember(
        self,
        model: str,
        ids: Sequence[str | None],
        calibrated: Floats,
        ts: Ints,
        row: Ints | None = None,
    ) -> list[Labelled]:
        """Store scored events, and return those whose label was waiting."""
        state, found = self._state, self._catalog.find(model)
        if found is None or not ids or len(state.models) >= 2**16 - 1:
            return []
        key = (model, found.baseline.fingerprint)
        if key not in self._numbers:
            self._numbers[key] = len(state.models)
            state.models.append(key)
        records = np.empty(len(ids), _record(calibrated.shape[1]))
        records["model"], records["ts"], records["scores"] = self._numbers[key], ts, calibrated
        records["row"] = -1 if row is None else row
        events, labels, order, matches = state.events, state.labels, self._order, []
        packed: list[bytes] = records.view(f"V{records.itemsize}").tolist()
        for name, record in zip(ids, packed, strict=True):
            if name is None:
                continue
            if name in labels:
                matches.append((record, *labels.pop(name)))
                continue
            if name in events:
                others = [old for old in self._split(events[name]) if old[:2] != record[:2]]
                record = b"".join([*others, record])
            events[name] = record
            order.append(name)
            if len(order) > self.horizon:
                events.pop(order.popleft(), None)
        return self._labelled(matches)

    def match(
        self, ids: Sequence[str | None], labels: Coded, ts: Ints | None = None
    ) -> list[Labelled]:
        """Take labels, known at ``ts``, and return those whose event is stored."""
        events, waiting, matches = self._state.events, self._state.labels, []
        times = [NO_TIME] * len(ids) if ts is None else ts.tolist()
        for name, code, known_at in zip(ids, labels.codes.tolist(), times, strict=True):
            if name is None or code < 0:
                continue
            if (records := events.pop(name, None)) is None:
                waiting.setdefault(name, (labels.names[code], known_at))
            else:
                matches += [
                    (record, labels.names[code], known_at) for record in self._split(records)
                ]
        if len(waiting) > self.horizon * 1.1:
            self._state.labels = dict(list(waiting.items())[-self.horizon :])
        return self._labelled(matches)

    def _model(self, record: bytes) -> Model | None:
        key, fingerprint = self._state.models[record[0] + 256 * record[1]]
        model = self._catalog.find(key)
        return model if model and model.baseline.fingerprint == fingerprint else None

    def _split(self, records: bytes) -> list[bytes]:
        """One id's records, up to the first whose baseline has been replaced."""
        parts = []
        while records and (model := self._model(records)):
            size = 18 + 4 * len(model.baseline.classes)
            parts.append(records[:size])
            records = records[size:]
        return parts

    def _labelled(self, matches: list[Match]) -> list[Labelled]:
        groups: dict[bytes, list[Match]] = defaultdict(list)
        for match in matches:
            groups[match[0][:2]].append(match)
        found = []
        for number, group in groups.items():
            if model := self._model(number):
                packed, names, known_at = zip(*group, strict=True)
                classes = model.baseline.classes
                rows = np.frombuffer(b"".join(packed), _record(len(classes)))
                scores, ts, row = (
                    rows["scores"].astype(np.float64),
                    rows["ts"].copy(),
                    rows["row"].copy(),
                )
                labels, delay = classes.bind(Coded.of(names)), self._catalog.labels.delay
                found.append(
                    labelled_rows(model, scores, labels, ts, row, delay, np.array(known_at))
                )
        return [rows for rows in found if len(rows)]
