"""Reading with confluent-kafka."""

import gc
from collections.abc import Mapping, Set
from contextlib import suppress
from itertools import groupby
from typing import Any, cast

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from priorwatch_connectors.kafka.confluent.errors import translated
from priorwatch_connectors.kafka.interface import (
    REQUEST_SECONDS,
    Consumer,
    Headers,
    Interrupted,
    Messages,
)


class ConfluentConsumer(Consumer):
    def __init__(self, client: ck.Consumer, topic: str, join: bool) -> None:
        self.client, self.topic = client, topic
        self._ends: dict[int, int] = {}
        self._paused: Set[int] = set()
        self._closing = False
        if join:
            client.subscribe([topic], on_assign=self._assigned, on_revoke=self._revoked)
        else:
            self._begin([0])
            self._place()

    def _assigned(self, client: ck.Consumer, partitions: list[TopicPartition]) -> None:
        if not self._closing:
            numbers = sorted(each.partition for each in partitions)
            self._begin(numbers, client.consumer_group_metadata())
            self._place()

    def _place(self) -> None:
        starts = dict.fromkeys(self.assignment.partitions, ck.OFFSET_BEGINNING)
        starts |= self.assignment.offsets
        self.client.assign([TopicPartition(self.topic, *each) for each in starts.items()])

    def _revoked(self, *_: object) -> None:
        self.pause(set())  # librdkafka would keep them paused into the next assignment.
        self._begin([])
        self._ends = {}

    def _poll(self, seconds: float, limit: int) -> list[Messages]:
        with translated(f"read {self.topic}"):
            first = self.client.poll(seconds)
            if first is None:
                return []
            assignment = self.assignment
            polled = [first, *self.client.consume(limit - 1, 0)] if limit > 1 else [first]
            if self.assignment is not assignment:
                if self.assignment.partitions:
                    raise Interrupted("a whole rebalance passed within one read")
                return []
            if any(map(Message.error, polled)):
                polled = [each for each in polled if each.error() is None or self._noted(each)]
        return [_columns(number, list(run)) for number, run in groupby(polled, Message.partition)]

    def _noted(self, event: Any) -> bool:
        if event.error().code() != KafkaError._PARTITION_EOF:
            raise KafkaException(event.error())
        self._ends[event.partition()] = event.offset()
        return False

    def bounds(self, partition: int) -> tuple[int, int]:
        where = TopicPartition(self.topic, partition)
        with translated(f"find the ends of {self.topic}"):
            return self.client.get_watermark_offsets(where, REQUEST_SECONDS)

    def extent(self, partition: int) -> tuple[int, int] | None:
        where = TopicPartition(self.topic, partition)
        with translated(f"read {self.topic}"):
            position = max(self.client.position([where])[0].offset, self._ends.get(partition, -1))
            high = self.client.get_watermark_offsets(where, cached=True)[1]
        return None if min(position, high) < 0 else (position, high)

    def pause(self, partitions: Set[int]) -> None:
        with translated(f"read {self.topic}"):
            if resumed := self._paused - partitions:
                self.client.resume([TopicPartition(self.topic, each) for each in resumed])
            if paused := partitions - self._paused:
                self.client.pause([TopicPartition(self.topic, each) for each in paused])
        self._paused = partitions

    def seek(self, offsets: Mapping[int, int]) -> None:
        self._begin(list(offsets))
        self._ends = {}
        with translated(f"read {self.topic}"):
            self.client.assign([TopicPartition(self.topic, *each) for each in offsets.items()])

    def committed(self, partition: int) -> int | None:
        with translated(f"read the offsets of {self.topic} (a transaction may hold them)"):
            found = self.client.committed([TopicPartition(self.topic, partition)], REQUEST_SECONDS)
            if found[0].error:
                raise KafkaException(found[0].error)
        return found[0].offset if found[0].offset >= 0 else None

    def close(self) -> None:
        self._closing = True
        with suppress(KafkaException, Interrupted):
            self.client.close()


def _columns(partition: Any, run: list[Any]) -> Messages:
    columns: list[Any] = [
        list(map(getter, run)) for getter in (Message.offset, Message.key, Message.value)
    ]
    timestamps = [stamp for _, stamp in map(Message.timestamp, run)]
    return Messages(partition, columns[0], timestamps, columns[1], columns[2], _headers(run))


def _headers(run: list[Any]) -> list[Headers]:
    """Each message's headers, without those whose name is not UTF-8, which brokers let pass.

    On such a name the client returns its list but leaves an exception set. ``map`` checks for
    that; a plain call stops checking once the interpreter has specialised it.
    """
    found: list[Any] = []
    unread = map(Message.headers, run)
    while len(found) < len(run):
        try:
            found.extend(unread)
        except (SystemError, UnicodeDecodeError):
            found.append(_named(run[len(found)]))
    return found


def _named(message: Any) -> Headers:
    """The client has kept its list, in which reading a name that is missing would crash."""
    with suppress(SystemError, UnicodeDecodeError):
        (headers,) = map(Message.headers, [message])
        return [each for each in cast(Any, headers) if len(gc.get_referents(each)) == 2] or None
    return None
