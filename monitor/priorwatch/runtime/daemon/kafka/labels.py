"""Late labels from a topic.

Scores and labels both travel to the learner through the summaries topic. That one log fixes their
order, so the joiner is not stored: reading the log again rebuilds it as it was.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from priorwatch.engine.catalog import Catalog
from priorwatch.engine.joining.joiner import Joined, Joiner
from priorwatch.engine.labels.accounts import screen
from priorwatch.engine.reference.audit import keys_of
from priorwatch.engine.rows.clock import MICROSECOND
from priorwatch.engine.rows.events import NO_TIME, Coded
from priorwatch.engine.rows.summary import Labelled
from priorwatch.engine.scored import Scored
from priorwatch.runtime.daemon.kafka import wire
from priorwatch.runtime.daemon.kafka.batches import MessageReader
from priorwatch.runtime.daemon.kafka.control import Bulletin
from priorwatch.runtime.daemon.kafka.worker import Worker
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
        own = part.for_labels(part.decision)
        details = np.column_stack([own.decision, own.audit, own.raw, own.fields]).astype("<f4")
        inputs = np.zeros((len(own), 0), np.uint8) if own.inputs is None else own.inputs
        size = _TEXT_BYTES + 8 + 4 * (calibrated.shape[1] + details.shape[1]) + inputs.shape[1]
        step = max(1, (max_bytes - 1000) // size)
        for start in range(0, len(part.rows), step):
            rows = slice(start, start + step)
            yield wire.Scores(
                part.model.name,
                part.model.baseline.fingerprint,
                [_short(ids[row]) for row in part.rows[rows].tolist()],
                np.asarray(part.ts, "<i8")[rows].tobytes(),
                calibrated[rows].tobytes(),
                details[rows].tobytes(),
                inputs[rows].tobytes(),
            )


def run_forwarder(worker: Worker, bulletin: Bulletin, topic: str) -> None:
    """The role that reads the label topic, in a group of its own, until told to stop."""
    unpack = Unpacker(label_decoder(worker.setup.config.input))
    reader, names = MessageReader(worker, unpack), worker.names
    step = (worker.layout.max_bytes - 1000) // (2 * _TEXT_BYTES + 1)
    sent, first_row, checked = 0, None, False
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
            lead = config.labels.horizon_rows // 4 + 1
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
            kept, classes, _, rejects = screen(events, len(batch.records), worker.setup.catalog)
            ids = list(map(_short, kept))
            labels = [_short(classes.names[code]) for code in classes.codes.tolist()]
            records = [
                wire.Labels(ids[start : start + step], labels[start : start + step])
                for start in range(0, len(ids), step)
            ]
            partitions = range(worker.layout.partitions[topic])
            restarted = not checked and all(consumer.committed(p) is None for p in partitions)
            if rejects or restarted:
                reason = next(iter(rejects.values()), "")[:200]
                records.insert(0, wire.Labels([], [], len(rejects), reason, restarted))
            checked = True
            producer.send(names.summaries, 0, list(map(wire.encode, records)))
            if rejects:
                reader.send_rejects(producer, batch, rejects)
            producer.commit(consumer, {each.partition: each.offsets[-1] + 1 for each in polled})
            sent += len(ids)
            if len(batch.records) < 1000:
                worker.services.stopping.wait(0.2)  # Labels are late anyway: let a batch gather.


class _Place(NamedTuple):
    offset: int
    events: int
    clock: int


class Matcher:
    """The joiner, and the place in the log from which it can be rebuilt.

    ``events`` is how many it had taken before the first record that it is now given.
    """

    def __init__(self, catalog: Catalog, events: int) -> None:
        self._catalog = catalog
        self._joiner = Joiner(catalog, serial=events)
        self._places: list[_Place] = []

    @property
    def start(self) -> tuple[int, int] | None:
        """The offset from which the log holds a horizon of scores, and the events before it."""
        return self._places[0][:2] if self._places else None

    def take(self, offset: int, record: wire.Scores | wire.Labels) -> Joined:
        """The labelled events that this record completes."""
        self._mark(_Place(offset, *self._joiner.position))
        if isinstance(record, wire.Labels):
            rows, counts = self._joiner.match(keys_of(record.ids), Coded.of(record.labels))
            return Joined(rows, counts | {"rejected": counts["rejected"] + record.rejected})
        model, size = self._catalog.find(record.model), len(record.ids)
        if model is None or record.baseline != model.baseline.fingerprint:
            return Joined([], {})
        calibrated = np.frombuffer(record.calibrated, "<f4").reshape(size, -1).astype(float)
        times = np.frombuffer(record.ts, "<i8")
        events = Labelled.unlabelled(
            record.model, record.baseline, calibrated, times, keys_of(record.ids)
        )
        flagged = np.zeros(size, bool)
        details = np.frombuffer(record.details, "<f4").reshape(size, -1).astype(float)
        if details.shape[1] == 3 + len(model.fields):
            decision, audit, raw = details.T[:3]
            events = replace(
                events, decision=decision.astype(int), audit=audit, raw=raw, fields=details[:, 3:]
            )
            flagged = model.costs.flags.take(events.decision, mode="clip")
        if len(record.inputs) == size * len(model.baseline.input_names):
            events = replace(events, inputs=np.frombuffer(record.inputs, "u1").reshape(size, -1))
        page, joined = self._joiner.meet(events, int(times.max()))
        self._joiner.keep(page, events.decision, flagged)
        return joined

    def _mark(self, now: _Place) -> None:
        places = self._places
        if not places or self._horizons(places[-1], now) > 1 / _STEPS:
            places.append(now)
            while places[1:] and self._horizons(places[1], now) >= 1:
                del places[0]

    def _horizons(self, then: _Place, now: _Place) -> float:
        """How many horizons lie between two places."""
        reach = self._catalog.labels.reach
        if not isinstance(reach, timedelta):
            return (now.events - then.events) / reach
        if then.clock == NO_TIME:  # The first place, before any event.
            return 0.5 * (now.clock != NO_TIME) + float(len(self._places) > 2)
        return (now.clock - then.clock) / (reach // MICROSECOND)
