"""Writing and committing with kafka-python."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition, errors

from priorwatch_connectors.kafka.deadline import within
from priorwatch_connectors.kafka.interface import (
    CLOSE_SECONDS,
    Consumer,
    Headers,
    Interrupted,
    Producer,
    rows,
)
from priorwatch_connectors.kafka.pure.consumer import PureConsumer
from priorwatch_connectors.kafka.pure.errors import translated


class PureProducer(Producer):
    def __init__(self, client: Any, transactional: bool, patience: float) -> None:
        self._client, self._transactional, self._patience = client, transactional, patience
        self._open = False
        self._sent: list[Any] = []
        if transactional:
            try:
                client.init_transactions()
            except errors.KafkaError:
                self.close()
                raise

    def _begin(self) -> None:
        if self._transactional and not self._open:
            self._client.begin_transaction()
            self._open = True

    def send(
        self,
        topic: str,
        partition: int,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        headers: Sequence[Headers] | None = None,
    ) -> None:
        send = self._client.send
        with translated(f"write to {topic}"):
            self._begin()
            # kafka-python refuses a header whose value is null.
            self._sent += [
                send(topic, value, key, header and [(k, v or b"") for k, v in header], partition)
                for value, key, header in rows(values, keys, headers)
            ]

    def flush(self) -> None:
        with translated("write"):
            try:
                self._client.flush(self._patience)
            except errors.KafkaTimeoutError:
                self._open = False  # An abort would wait for ever; the next producer does it.
                raise
            sent, self._sent = self._sent, []
            for future in sent:
                if not future.succeeded():
                    future.get(0)

    def commit(self, consumer: Consumer, offsets: Mapping[int, int]) -> None:
        assert isinstance(consumer, PureConsumer)
        assignment = consumer.assignment
        if not offsets.keys() <= set(assignment.partitions):
            raise Interrupted("cannot commit: the partitions went to another member")
        positions = {
            TopicPartition(consumer.topic, partition): OffsetAndMetadata(offset, "", -1)
            for partition, offset in offsets.items()
        }

        def finish() -> None:
            if positions:
                self._client.send_offsets_to_transaction(positions, assignment.membership)
            self._client.commit_transaction()

        self.flush()
        with translated("commit"):
            if self._transactional:
                self._begin()
                within(self._patience, finish)
                self._open = False
            elif positions:
                consumer.client.commit(positions, timeout_ms=self._patience * 1000)

    def close(self) -> None:
        if self._open:
            with suppress(errors.KafkaError, Interrupted):
                within(CLOSE_SECONDS, self._client.abort_transaction)
        try:
            self._client.close(timeout=0)
        except errors.KafkaError:
            # close() flushes first, and if that fails it leaves its thread sending for ever.
            self._client._sender.force_close()
            self._client._closed = True
        if self._transactional:
            threading.Thread(target=self._release_callers, daemon=True).start()

    def _release_callers(self) -> None:
        """End the calls that ``within`` left behind, which would hold the client for ever."""
        self._client._sender.join()
        self._client._transaction_manager.authentication_failed(errors.Cancelled("closed"))
