"""Reading with kafka-python."""

from collections.abc import Mapping, Set
from contextlib import suppress
from typing import Any

from kafka import ConsumerRebalanceListener, TopicPartition, errors

from priorwatch_connectors.kafka.deadline import within
from priorwatch_connectors.kafka.interface import (
    CLOSE_SECONDS,
    REQUEST_SECONDS,
    Assignment,
    Consumer,
    Interrupted,
    Messages,
)
from priorwatch_connectors.kafka.pure.errors import translated

_REQUEST_MS = REQUEST_SECONDS * 1000


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: "PureConsumer") -> None:
        self._consumer = consumer

    def on_partitions_assigned(self, assigned: Set[Any]) -> None:
        numbers = sorted(each.partition for each in assigned)
        self._consumer.given = Assignment(numbers, self._consumer.client.group_metadata())

    def on_partitions_revoked(self, revoked: Set[Any]) -> None:
        self._consumer.given = Assignment()


class PureConsumer(Consumer):
    def __init__(self, client: Any, topic: str, join: bool) -> None:
        self.client, self.topic = client, topic
        self._paused: Set[int] = set()
        self.given: Assignment | None = None
        """A term yet to be begun: the listener runs on the network thread, and must not wait."""
        if join:
            client.subscribe([topic], listener=_Listener(self))
        else:
            client.assign([TopicPartition(topic, 0)])
            self._begin([0])

    def _poll(self, seconds: float, limit: int) -> list[Messages]:
        if not self.assignment.partitions:
            # A join that ends between two polls is begun again, rebalancing the whole group.
            seconds = max(seconds, 1)
        with translated(f"read {self.topic}"):
            polled = self.client.poll(seconds * 1000, limit)
            if self.given is not None:
                self._begin(self.given.partitions, self.given.membership)
                self._place()
                return []
        return [
            Messages(
                where.partition,
                [each.offset for each in run],
                [each.timestamp for each in run],
                [each.key for each in run],
                [each.value for each in run],
                [each.headers or None for each in run],
            )
            for where, run in polled.items()
        ]

    def _place(self) -> None:
        """Positions and pauses can outlive a rebalance."""
        self.given, self._paused = None, set()
        for partition in self.assignment.partitions:
            where = TopicPartition(self.topic, partition)
            self.client.resume(where)
            if (offset := self.assignment.offsets.get(partition)) is None:
                self.client.seek_to_beginning(where)
            else:
                self.client.seek(where, offset)

    def bounds(self, partition: int) -> tuple[int, int]:
        where = TopicPartition(self.topic, partition)
        with translated(f"find the ends of {self.topic}"):
            earliest = self.client.beginning_offsets([where], _REQUEST_MS)
            return earliest[where], self.client.end_offsets([where], _REQUEST_MS)[where]

    def extent(self, partition: int) -> tuple[int, int] | None:
        where = TopicPartition(self.topic, partition)
        with translated(f"read {self.topic}"):
            high = self.client.highwater(where)
            position = None if high is None else self.client.position(where, timeout_ms=0)
        return None if position is None else (position, high)

    def pause(self, partitions: Set[int]) -> None:
        self.client.resume(*(TopicPartition(self.topic, n) for n in self._paused - partitions))
        self.client.pause(*(TopicPartition(self.topic, n) for n in partitions - self._paused))
        self._paused = partitions

    def seek(self, offsets: Mapping[int, int]) -> None:
        self._begin(list(offsets))
        with translated(f"read {self.topic}"):
            self.client.assign([TopicPartition(self.topic, number) for number in offsets])
            for number, offset in offsets.items():
                self.client.seek(TopicPartition(self.topic, number), offset)

    def committed(self, partition: int) -> int | None:
        with translated(f"read the offsets of {self.topic} (a transaction may hold them)"):
            where = TopicPartition(self.topic, partition)
            offset: int | None = self.client.committed(where, timeout_ms=_REQUEST_MS)
        return offset

    def close(self) -> None:
        with suppress(errors.KafkaError, Interrupted):
            within(2 * CLOSE_SECONDS, lambda: self.client.close(False, CLOSE_SECONDS * 1000))
