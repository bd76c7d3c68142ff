"""Polled messages in; corrected events, rejects and what the learner needs out."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from priorwatch.arrays import Ints
from priorwatch.engine.rows.events import NO_TIME, Events
from priorwatch.engine.scorer import PolicyBook, Scoring, score
from priorwatch.runtime.daemon.annotating import Annotators
from priorwatch.runtime.daemon.kafka.backlog import BATCH_BYTES
from priorwatch.runtime.daemon.kafka.clocks import Clocks
from priorwatch.runtime.daemon.kafka.ordering import merge_times
from priorwatch.runtime.daemon.kafka.topics import connection_of
from priorwatch.runtime.daemon.kafka.worker import Worker
from priorwatch.runtime.reading.layouts import Unpacker
from priorwatch.runtime.reading.messages import Parsed, catalog_decoder, parse_messages
from priorwatch_connectors.kafka import Headers, Messages, Producer

MOST_PREDICTIONS = 100_000
MOST_COPIED_BYTES = 32 << 20
"""The most that a message's key and headers may come to, with a copy for each prediction."""
_HEADER_OVERHEAD = 10


class Piece(NamedTuple):
    """One partition's share of a batch."""

    messages: Messages
    parsed: Parsed
    start: int
    """The index of its first event in the batch."""

    def origin(self, event: int) -> int:
        return event if self.parsed.origins is None else self.parsed.origins[event]

    def place(self, event: int) -> bytes:
        """A key that no other event has, for a compacted topic, which takes nothing without."""
        origin = self.origin(event)
        item = event - bisect_left(self.parsed.origins, origin) if self.parsed.origins else 0
        return b"%d/%d/%d" % (self.messages.partition, self.messages.offsets[origin], item)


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

    def __init__(self, worker: Worker, unpack: Unpacker, room: int = 0) -> None:
        self._worker, self._unpack, self._room = worker, unpack, room
        self._limit = worker.layout.max_bytes
        self._framed = None
        if (settings := worker.settings).format != "json":
            from priorwatch_connectors.kafka.registry.reader import FramedReader

            url = settings.registry_url.get_secret_value() if settings.registry_url else None
            self._framed = FramedReader(settings.format, url, connection_of(settings))

    def read(
        self, topic: str, polled: Sequence[Messages], enough: float = math.inf
    ) -> MessageBatch:
        """Refuses events that would not fit in a message once ``room`` more bytes are added.

        Where lists of predictions add more than ``enough`` bytes, later messages are left out.
        """
        batch = MessageBatch(topic)
        for messages in polled:
            parsed = self._parse(messages, enough / len(polled))
            if self._framed:
                messages = messages._replace(headers=self._framed.unframed(messages.headers))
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
        if self._framed:
            values = list(values)
            for index, value in enumerate(values):
                if value is not None and index not in refused:
                    try:
                        values[index] = self._framed.to_json(value, messages.headers[index])
                    except ValueError as error:
                        refused[index] = f"the message cannot be decoded: {error}"
        parsed = parse_messages(values, self._unpack, refused, enough)
        if parsed.origins and len(parsed.origins) > len(set(parsed.origins)):
            too_long, end = _bound_lists(messages, parsed.origins, enough)
            if too_long or end < len(values) - parsed.unread:
                parsed = parse_messages(values[:end], self._unpack, refused | too_long, enough)
                parsed.unread += len(values) - end
        for event in parsed.faults if not self._framed else ():
            if parsed.bodies[event].startswith(b"\0"):
                parsed.faults[event] = (
                    "the message is not JSON: if it has a schema, set kafka.format"
                )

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
            key = messages.keys[origin] if wrapped else None
            keys.append(
                f"{batch.topic}/".encode() + piece.place(index - piece.start)
                if key is None
                else key
            )
            headers.append(messages.headers[origin] if wrapped else None)
        producer.send(self._worker.names.rejected, 0, values, keys, headers)


def _bound_lists(
    messages: Messages, origins: list[int], enough: float
) -> tuple[dict[int, str], int]:
    """The messages whose lists are too long, and after which message to stop for now."""
    too_long = {}
    for index, count in Counter(origins).items():
        copied = (count - 1) * _wrapping(messages, index)
        if count > MOST_PREDICTIONS:
            too_long[index] = f"the list is too long: {count:,} predictions > {MOST_PREDICTIONS:,}"
        elif copied > MOST_COPIED_BYTES:
            too_long[index] = (
                f"the list is too long: its key and headers, copied to {count:,} predictions, "
                f"pass {MOST_COPIED_BYTES:,} bytes"
            )
        elif (enough := enough - copied) < 0:
            break
    return too_long, index + 1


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
        self._decoder = catalog_decoder(config.input, catalog, ids=bool(config.labels.topic))
        unpack = Unpacker(self._decoder, worker.settings.predictions)
        self._reader = MessageReader(worker, unpack, self._annotators.room)

    def times(self, messages: Messages) -> Ints:
        """The times of some messages' events, without scoring them."""
        batch = self._reader.read(self._worker.names.events, [messages], BATCH_BYTES)
        events = self._decoder.decode_records(batch.records, batch.faults)
        return self._times(batch.pieces[0], events.ts)

    def correct(self, polled: Sequence[Messages], producer: Producer, clocks: Clocks) -> Outcome:
        batch = self._reader.read(self._worker.names.events, polled, BATCH_BYTES)
        events = self._decoder.decode_records(batch.records, batch.faults)
        times = [clocks.align(each.messages, self._times(each, events.ts)) for each in batch.pieces]
        events = replace(events, ts=np.concatenate(times))
        scoring = score(events, self.setup.catalog, self.book)

        outputs = self._annotators.annotate(scoring.decided, batch.bodies, batch.records)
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
        events: Sequence[int] = range(len(values))
        if piece.parsed.origins is not None or None in values:
            origins = piece.parsed.origins or range(len(values))
            rows = [row for row in zip(origins, values, events, strict=True) if row[1] is not None]
            if len(read := set(origins)) < len(keys):
                tombstones = [(index, None, 0) for index in range(len(keys)) if index not in read]
                rows = sorted([*rows, *tombstones], key=itemgetter(0))
            values, events = [row[1] for row in rows], [row[2] for row in rows]
            keys, headers = [keys[row[0]] for row in rows], [headers[row[0]] for row in rows]
        if topic in self._worker.layout.keyed and None in keys:
            keys = [piece.place(n) if k is None else k for n, k in zip(events, keys, strict=True)]
        if values:
            partition = messages.partition % self._worker.layout.partitions[topic]
            producer.send(topic, partition, values, keys, headers)
