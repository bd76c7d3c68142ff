"""Late labels from a topic.

Scores and labels both travel to the learner through the summaries topic. That one log fixes their
order, so the joiner is not stored: reading the log again rebuilds it as it was.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np

from priorwatch.engine.catalog import Catalog
from priorwatch.engine.labels.joiner import Joiner
from priorwatch.engine.rows.events import Coded, Events
from priorwatch.engine.rows.summary import Labelled
from priorwatch.engine.scorer import Scored
from priorwatch.runtime.daemon.kafka import wire
from priorwatch.runtime.daemon.kafka.batches import MessageReader
from priorwatch.runtime.daemon.kafka.control import Bulletin
from priorwatch.runtime.daemon.kafka.worker import Settings, Worker, fingerprint
from priorwatch.runtime.reading.layouts import Unpacker
from priorwatch.runtime.reading.needs import label_decoder

_MAX_TEXT = 200
_TEXT_BYTES = _MAX_TEXT + 3
_STEPS = 16
"""How many places to restart from are kept within the horizon."""


def _short(text: str | None) -> str | None:
    """A long id stands for itself as a digest, which bounds the size of a row."""
    if text is None or len(data := text.encode()) <= _MAX_TEXT:
        return text
    return hashlib.sha256(data).hexdigest()


def scores_to_remember(
    parts: Sequence[Scored], ids: Sequence[str | None], max_bytes: int
) -> Iterator[wire.Scores]:
    """Every scored event, in records that fit a message."""
    for part in parts:
        calibrated = part.pooled.astype("<f4")
        step = max(1, (max_bytes - 1000) // (_TEXT_BYTES + 8 + 4 * calibrated.shape[1]))
        for start in range(0, len(part.rows), step):
            rows = slice(start, start + step)
            yield wire.Scores(
                part.model.name,
                part.model.baseline.fingerprint,
                [_short(ids[row]) for row in part.rows[rows].tolist()],
                np.asarray(part.ts, "<i8")[rows].tobytes(),
                calibrated[rows].tobytes(),
            )


def _sort_labels(
    events: Events, count: int, setup: Settings
) -> tuple[list[str | None], list[str | None], dict[int, str]]:
    """The ids and labels that can be used, and why each other row cannot."""
    ids, labels, rejects = [], [], dict(events.faults)
    names = events.label.names if events.label else []
    classes = [model.baseline.classes for model in setup.catalog.models.values()]
    known = [any(each.index(name) >= 0 for each in classes) for name in names]
    for row in range(count):
        code = events.label.codes[row] if events.label else -1
        if not events.ids or events.ids[row] is None or code < 0:
            fields = setup.config.input
            rejects.setdefault(row, f"a label's message needs {fields.id} and {fields.label}")
        elif not known[code]:
            rejects.setdefault(row, f"no model has the class {names[code]!r}")
        else:
            ids.append(_short(events.ids[row]))
            labels.append(_short(names[code]))
    return ids, labels, rejects


def run_forwarder(worker: Worker, bulletin: Bulletin, topic: str) -> None:
    """The role that reads the label topic, in a group of its own, until told to stop."""
    unpack = Unpacker(label_decoder(worker.setup.config.input))
    reader, names = MessageReader(worker, unpack), worker.names
    step = worker.layout.max_bytes // (2 * _TEXT_BYTES + 1)
    sent, first_row = 0, None
    with (
        worker.producer("labels") as producer,
        closing(worker.cluster.consumer(topic, f"{names.group}.labels")) as consumer,
    ):
        while worker.running():
            config, progress = worker.setup.config, bulletin.progress
            rows = progress.rows if progress else 0
            if first_row is None or (progress and not progress.behind):
                sent, first_row = 0, rows
            # Labels wait for their events in a bounded store, so they must not outrun a backlog.
            lead = config.labels.horizon // 4 + 1
            ahead = sent > rows - first_row + lead
            consumer.pause(set(consumer.assignment.partitions) if ahead else set())
            polled = consumer.poll(0.25, min(lead, 10_000))
            lags = (consumer.lag(each) or 0 for each in consumer.assignment.partitions)
            worker.services.lag("labels", sum(lags))
            if not polled:
                continue
            batch = reader.read(topic, polled)
            decoder = label_decoder(config.input.model_copy(update={"time": ""}))
            events = decoder.decode_records(batch.records, batch.faults)
            ids, labels, rejects = _sort_labels(events, len(batch.records), worker.setup)
            records = [
                wire.Labels(ids[start : start + step], labels[start : start + step])
                for start in range(0, len(ids), step)
            ]
            producer.send(names.summaries, 0, list(map(wire.encode, records)))
            if rejects:
                reader.send_rejects(producer, batch, rejects)
            producer.commit(consumer, {each.partition: each.offsets[-1] + 1 for each in polled})
            sent += len(ids)
            if len(batch.records) < 1000:
                worker.services.stopping.wait(0.2)  # Labels are late anyway: let a batch gather.


class Matcher:
    """The joiner, and the place in the log from which it can be rebuilt."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._joiner = Joiner(catalog)
        self._horizon = self._joiner.horizon
        self._rows = 0
        self._places: list[tuple[int, int]] = []

    @property
    def start(self) -> int | None:
        """The offset from which the log holds a horizon's worth of scores."""
        return self._places[0][1] if self._places else None

    def take(self, offset: int, record: wire.Scores | wire.Labels) -> list[Labelled]:
        """The labelled events that this record completes."""
        if not self._places or self._rows > self._places[-1][0] + self._horizon // _STEPS:
            self._places.append((self._rows, offset))
            while self._places[1:] and self._rows - self._places[1][0] >= self._horizon:
                del self._places[0]
        if isinstance(record, wire.Labels):
            return self._joiner.match(record.ids, Coded.of(record.labels))
        self._rows += len(record.ids)
        if record.baseline != fingerprint(self._catalog, record.model):
            return []
        calibrated = np.frombuffer(record.calibrated, "<f4").reshape(len(record.ids), -1)
        times = np.frombuffer(record.ts, "<i8")
        return self._joiner.remember(record.model, record.ids, calibrated.astype(float), times)
