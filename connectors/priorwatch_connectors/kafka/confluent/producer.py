"""Writing and committing with confluent-kafka."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from priorwatch_connectors.kafka.confluent.consumer import ConfluentConsumer
from priorwatch_connectors.kafka.confluent.errors import translated
from priorwatch_connectors.kafka.deadline import within
from priorwatch_connectors.kafka.interface import (
    CLOSE_SECONDS,
    REQUEST_SECONDS,
    Consumer,
    Headers,
    Interrupted,
    Producer,
    rows,
)

_PURGED = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)


class ConfluentProducer(Producer):
    def __init__(self, options: dict[str, Any], patience: float) -> None:
        self._patience = patience
        self._transactional = "transactional.id" in options
        self._open = False
        failures: list[KafkaError] = []
        self._failures = failures
        with translated("start a producer"):
            self._client = ck.Producer(
                options | {"on_delivery": lambda error, _: failures.append(error)}
            )
            if self._transactional:
                within(
                    2 * REQUEST_SECONDS, partial(self._client.init_transactions, REQUEST_SECONDS)
                )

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
        produce: Any = self._client.produce
        with translated(f"write to {topic}"):
            self._begin()
            for value, key, header in rows(values, keys, headers):
                while True:
                    try:
                        if header:
                            produce(topic, value, key, partition, headers=header)
                        else:
                            produce(topic, value, key, partition)
                        break
                    except BufferError:
                        self.flush()
                    except KafkaException as failure:
                        if failure.args[0].code() == KafkaError._STATE:
                            self.flush()  # An earlier message was refused; this says why.
                        raise

    def flush(self) -> None:
        with translated("write"):
            undelivered = self._client.flush(self._patience)
            if self._failures:
                causes = (each for each in self._failures if each.code() not in _PURGED)
                raise KafkaException(next(causes, self._failures[0]))
        if undelivered:
            raise Interrupted("cannot write: the broker does not answer")

    def commit(self, consumer: Consumer, offsets: Mapping[int, int]) -> None:
        assert isinstance(consumer, ConfluentConsumer)
        if not offsets.keys() <= set(consumer.assignment.partitions):
            raise Interrupted("cannot commit: the partitions went to another member")
        positions = [TopicPartition(consumer.topic, *each) for each in offsets.items()]
        client, membership = self._client, consumer.assignment.membership

        def in_transaction() -> None:
            if positions:
                client.send_offsets_to_transaction(positions, membership, self._patience)
            client.commit_transaction(self._patience)

        with translated("commit"):
            if self._transactional:
                self._begin()
                within(2 * self._patience, in_transaction)
                self._open = False
                return
            self.flush()
            if positions:
                for answer in consumer.client.commit(offsets=positions, asynchronous=False):
                    if answer.error:
                        raise KafkaException(answer.error)

    def close(self) -> None:
        with suppress(KafkaException, SystemError, Interrupted):
            self._client.purge(blocking=False)
            if self._open:
                within(2 * CLOSE_SECONDS, partial(self._client.abort_transaction, CLOSE_SECONDS))
        del self._client
