"""Polled messages in; corrected events, rejects and what the learner needs out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from priorwatch.arrays import Ints
from priorwatch.engine.rows.events import NO_TIME, Events
from priorwatch.engine.scorer import PolicyBook, Scoring, score
from priorwatch.runtime.daemon.kafka.backlog import BATCH_BYTES
from priorwatch.runtime.daemon.kafka.ordering import merge_times
from priorwatch.runtime.daemon.kafka.worker import Worker
from priorwatch.runtime.reading.messages import Annotators, Parsed, catalog_decoder, parse_messages
from priorwatch_connectors.kafka import Headers, Messages, Producer

_HEADER_OVERHEAD = 10


class Piece(NamedTuple):
    """One partition's share of a batch."""

    messages: Messages
    parsed: Parsed
    start: int
    """The index of its first event in the batch."""

    def origin(self, event: int) -> int:
        return event if self.parsed.origins is None else self.parsed.origins[event]


@dataclass
class MessageBatch:
    """Messages of several partitions, read as one run of events."""

    topic: str
    pieces: list[Piece] = field(default_factory=list)
    bodies: list[bytes] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)

    def add(self, messages: Messages, parsed: Parsed) -> None:
        start = len(self.bodies)
        self.pieces.append(Piece(messages, parsed, start))
        self.bodies += parsed.bodies
        self.records += parsed.records
        self.faults |= {start + index: reason for index, reason in parsed.faults.items()}


class MessageReader:
    """Reads messages in the configured format, within the size limit."""

    def __init__(self, worker: Worker, predictions: str | None, room: int = 0) -> None:
        self._worker, self._predictions, self._room = worker, predictions, room
        self._limit = worker.layout.max_bytes
        self._avro = None
        if worker.settings.format == "avro" and worker.settings.registry_url:
            from priorwatch_connectors.kafka.avro import AvroReader

            self._avro = AvroReader(worker.settings.registry_url.get_secret_value())

    def read(
        self, topic: str, polled: Sequence[Messages], enough: float = math.inf
    ) -> MessageBatch:
        """Refuses events that would not fit in a message once ``room`` more bytes are added.

        Where lists of predictions add more than ``enough`` bytes, later messages are left out.
        """
        batch = MessageBatch(topic)
        for messages in polled:
            parsed = self._parse(messages, enough / len(polled))
            batch.add(messages.head(-parsed.unread) if parsed.unread else messages, parsed)
        return batch

    def _parse(self, messages: Messages, enough: float) -> Parsed:
        values = messages.values
        refused: dict[int, str] = {}
        wrapping = max(map(len, filter(None, messages.keys)), default=0)
        wrapping += max(map(_headers_size, filter(None, messages.headers)), default=0)
        if max(map(len, filter(None, values)), default=0) + wrapping > self._limit:
            for index, value in enumerate(values):
                if (size := len(value or b"") + _wrapping(messages, index)) > self._limit:
                    refused[index] = f"the message is too large: {size:,} bytes > {self._limit:,}"
        if None in values:  # A tombstone is a null value with a key.
            values = [
                b"" if value is None and key is None else value
                for value, key in zip(values, messages.keys, strict=True)
            ]
        if self._avro:
            values = list(values)
            for index, value in enumerate(values):
                if value is not None and index not in refused:
                    try:
                        values[index] = self._avro.to_json(value)
                    except ValueError as error:
                        refused[index] = f"the message is not Avro: {error}"
        parsed = parse_messages(values, self._predictions, refused, enough)

        limit = self._limit - self._room
        if max(map(len, parsed.bodies), default=0) + wrapping > limit:
            piece = Piece(messages, parsed, 0)
            for event, body in enumerate(parsed.bodies):
                if len(body) + _wrapping(messages, piece.origin(event)) > limit:
                    reason = f"the corrected event could be too large: over {self._limit:,} bytes"
                    parsed.faults.setdefault(event, reason)
                    parsed.records[event] = {}
        return parsed

    def send_rejects(
        self, producer: Producer, batch: MessageBatch, reasons: dict[int, str]
    ) -> None:
        """Publish where each refused event is and why, with as much of it as surely fits."""
        share = self._limit // 10  # JSON may spell one byte with six.
        values: list[bytes] = []
        keys: list[bytes | None] = []
        headers: list[Headers] = []
        pieces = iter(batch.pieces)
        piece = next(pieces)
        for index in sorted(reasons):
            while index >= piece.start + len(piece.parsed.bodies):
                piece = next(pieces)
            messages, origin = piece.messages, piece.origin(index - piece.start)
            body, wrapped = batch.bodies[index], _wrapping(messages, origin) <= share
            record = {
                "topic": batch.topic,
                "partition": messages.partition,
                "offset": messages.offsets[origin],
                "reason": reasons[index][:300],
                "input": body[:share].decode(errors="backslashreplace"),
                "truncated": len(body) > share or not wrapped,
            }
            values.append(msgspec.json.encode(record))
            keys.append(messages.keys[origin] if wrapped else None)
            headers.append(messages.headers[origin] if wrapped else None)
        producer.send(self._worker.names.rejected, 0, values, keys, headers)


def _headers_size(headers: Headers) -> int:
    return sum(len(k.encode()) + len(v or b"") + _HEADER_OVERHEAD for k, v in headers or ())


def _wrapping(messages: Messages, index: int) -> int:
    return len(messages.keys[index] or b"") + _headers_size(messages.headers[index])


class Outcome(NamedTuple):
    """A batch that has been scored and sent."""

    events: Events
    scoring: Scoring
    done: list[tuple[Messages, Ints]]
    """Each partition's messages that were dealt with, and the times of their events."""


class BatchScorer:
    """Scores batches under one configuration, and sends the results."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self.setup = worker.setup
        config, catalog, _ = self.setup
        self.book = PolicyBook(catalog)
        self._annotators = Annotators(catalog)
        self._reader = MessageReader(worker, worker.settings.predictions, self._annotators.room)
        self._decoder = catalog_decoder(config.input, catalog, ids=bool(config.labels.topic))

    def correct(self, polled: Sequence[Messages], producer: Producer) -> Outcome:
        batch = self._reader.read(self._worker.names.events, polled, BATCH_BYTES)
        events = self._decoder.decode_records(batch.records, batch.faults)
        times = [self._times(piece, events.ts) for piece in batch.pieces]
        events = replace(events, ts=np.concatenate(times))
        scoring = score(events, self.setup.catalog, self.book)

        outputs = self._annotators.annotate(scoring.parts, batch.bodies, batch.records)
        for piece in batch.pieces:
            self._send(producer, piece, outputs[piece.start :][: len(piece.parsed.bodies)])
        if scoring.rejects:
            self._reader.send_rejects(producer, batch, scoring.rejects)
        done = [(piece.messages, each) for piece, each in zip(batch.pieces, times, strict=True)]
        return Outcome(events, scoring, done)

    def _times(self, piece: Piece, batch_times: Ints | None) -> Ints:
        count = len(piece.parsed.bodies)
        times = (
            np.full(count, NO_TIME) if batch_times is None else batch_times[piece.start :][:count]
        )
        if not count:
            return times
        stamps = times
        if (times == NO_TIME).all():
            stamps = np.array(piece.messages.timestamps).clip(0, 10**14) * 1000
            stamps = stamps if piece.parsed.origins is None else stamps[piece.parsed.origins]
        several = self._worker.layout.partitions[self._worker.names.events] > 1
        return merge_times(times, stamps, spread=several)

    def _send(self, producer: Producer, piece: Piece, values: Sequence[bytes | None]) -> None:
        """Keep the partition, so each key's events and tombstones stay in their order."""
        topic, messages = self._worker.names.corrected, piece.messages
        keys, headers = messages.keys, messages.headers
        if piece.parsed.origins is not None or None in values:
            origins = piece.parsed.origins or range(len(values))
            pairs = [pair for pair in zip(origins, values, strict=True) if pair[1] is not None]
            if len(events := set(origins)) < len(keys):
                tombstones = [(index, None) for index in range(len(keys)) if index not in events]
                pairs = sorted([*pairs, *tombstones], key=itemgetter(0))
            values = [value for _, value in pairs]
            keys, headers = [keys[n] for n, _ in pairs], [headers[n] for n, _ in pairs]
        if values:
            partition = messages.partition % self._worker.layout.partitions[topic]
            producer.send(topic, partition, values, keys, headers)
