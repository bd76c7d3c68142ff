"""Reading with kafka-python."""

from collections.abc import Set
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


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: "PureConsumer") -> None:
        self._consumer = consumer

    def on_partitions_assigned(self, assigned: Set[Any]) -> None:
        numbers = sorted(each.partition for each in assigned)
        self._consumer.assignment = Assignment(numbers, self._consumer.client.group_metadata())

    def on_partitions_revoked(self, revoked: Set[Any]) -> None:
        self._consumer.assignment = Assignment()


class PureConsumer(Consumer):
    def __init__(self, client: Any, topic: str, join: bool) -> None:
        self.client, self.topic = client, topic
        self._paused: Set[int] = set()
        if join:
            client.subscribe([topic], listener=_Listener(self))
        else:
            client.assign([TopicPartition(topic, 0)])
            self.assignment = Assignment([0])
        self._begun = self.assignment

    def _poll(self, seconds: float, limit: int) -> list[Messages]:
        if not self.assignment.partitions:
            # A join that ends between two polls is begun again, rebalancing the whole group.
            seconds = max(seconds, 1)
        with translated(f"read {self.topic}"):
            polled = self.client.poll(seconds * 1000, limit)
            if self.assignment is not self._begun:
                self._rewind()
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

    def _rewind(self) -> None:
        """Go back to the committed offsets: positions and pauses can outlive a rebalance."""
        self._begun, self._paused = self.assignment, set()
        for partition in self.assignment.partitions:
            where, offset = TopicPartition(self.topic, partition), self.committed(partition)
            self.client.resume(where)
            if offset is None:
                self.client.seek_to_beginning(where)
            else:
                self.client.seek(where, offset)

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

    def committed(self, partition: int) -> int | None:
        with translated(f"read the offsets of {self.topic}"):
            where = TopicPartition(self.topic, partition)
            offset: int | None = self.client.committed(where, timeout_ms=REQUEST_SECONDS * 1000)
        return offset

    def close(self) -> None:
        with suppress(errors.KafkaError, Interrupted):
            within(2 * CLOSE_SECONDS, lambda: self.client.close(False, CLOSE_SECONDS * 1000))
