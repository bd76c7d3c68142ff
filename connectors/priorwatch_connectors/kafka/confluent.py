"""The Kafka interface over confluent-kafka, which wraps librdkafka."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from typing import Any

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka.deadline import within
from priorwatch_connectors.kafka.interface import (
    BATCH_OVERHEAD,
    CLOSE_SECONDS,
    REQUEST_SECONDS,
    Assignment,
    Cluster,
    Connection,
    Consumer,
    Headers,
    Interrupted,
    Messages,
    Producer,
    rows,
)
from priorwatch_connectors.kafka.logs import Sparing

_log = Sparing("confluent_kafka")
_REFUSALS = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.POLICY_VIOLATION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError._INVALID_ARG,
    KafkaError._UNSUPPORTED_FEATURE,
}


@contextmanager
def _translated(doing: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as failure:
        error = failure.args[0]
        kind = ConnectorError if error.code() in _REFUSALS else Interrupted
        raise kind(f"cannot {doing}: {error.str()}") from None


class ConfluentCluster(Cluster):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        options = {
            "bootstrap.servers": connection.brokers,
            "client.id": "priorwatch",
            "security.protocol": connection.protocol,
            "ssl.ca.location": connection.ca_file,
            "ssl.certificate.location": connection.cert_file,
            "ssl.key.location": connection.key_file,
            "ssl.key.password": connection.key_password,
            "sasl.mechanism": connection.sasl,
            "sasl.username": connection.username,
            "sasl.password": connection.password,
            "allow.auto.create.topics": False,
            "enable.metrics.push": False,
            "reconnect.backoff.max.ms": 1000,
            "logger": _log.logger,
        }
        self._options: dict[str, Any] = {k: v for k, v in options.items() if v is not None}
        self._causes: list[str] = []
        noting: dict[str, Any] = {"error_cb": self._note}
        with _translated("set up the Kafka client"):
            self._admin = AdminClient(self._options | noting)

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._causes[:] = [error.str()]

    def partitions(self) -> dict[str, int]:
        try:
            topics = self._admin.list_topics(timeout=REQUEST_SECONDS).topics
        except KafkaException as failure:
            self._admin.poll(0)
            cause = self._causes[0] if self._causes else failure.args[0].str()
            raise Interrupted(f"cannot reach {self._connection.brokers}: {cause}") from None
        return {name: len(topic.partitions) for name, topic in topics.items() if topic.partitions}

    def create(self, topic: str, partitions: int, settings: Mapping[str, str]) -> None:
        wanted = NewTopic(topic, partitions, config=dict(settings))
        with _translated(f"create {topic}"):
            try:
                self._admin.create_topics([wanted], request_timeout=REQUEST_SECONDS)[topic].result()
            except KafkaException as failure:
                if failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise

    def settings(self, topic: str) -> dict[str, str]:
        resource = ConfigResource("topic", topic)
        with suppress(ConnectorError), _translated(f"describe {topic}"):
            answer = self._admin.describe_configs([resource], request_timeout=REQUEST_SECONDS)
            return {name: entry.value for name, entry in answer[resource].result().items()}
        return {}

    def consumer(self, topic: str, group: str, *, join: bool = True) -> Consumer:
        session_ms = round(self._connection.session_seconds * 1000)
        options = {
            "group.id": group,
            "session.timeout.ms": session_ms,
            "heartbeat.interval.ms": min(1000, session_ms // 4),
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "enable.partition.eof": True,
            "partition.assignment.strategy": "range",
            "topic.metadata.refresh.interval.ms": 30_000,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,
            "queued.max.messages.kbytes": 16_384,
        }
        with _translated(f"read {topic}"):
            return _Consumer(ck.Consumer(self._options | options), topic, join)

    def producer(self, transactional_id: str | None, max_bytes: int) -> Producer:
        session_ms = round(self._connection.session_seconds * 1000)
        options = self._options | {
            "acks": "all",
            "message.max.bytes": max_bytes + BATCH_OVERHEAD // 2,
            "batch.size": max_bytes,
            "message.timeout.ms": session_ms,
            "delivery.report.only.error": True,
            "queue.buffering.max.kbytes": 131_072,
            "retry.backoff.ms": 10,
        }
        if transactional_id:
            options |= {"transactional.id": transactional_id, "transaction.timeout.ms": session_ms}
            options |= {"linger.ms": session_ms // 4}  # A commit sends at once.
        else:  # Keeps order without idempotence, which comes and goes with transactions.
            options |= {"max.in.flight.requests.per.connection": 1, "linger.ms": 1}
        return _Producer(options, self._connection.session_seconds)

    def close(self) -> None:
        del self._admin


class _Consumer(Consumer):
    def __init__(self, client: ck.Consumer, topic: str, join: bool) -> None:
        self.client, self.topic = client, topic
        self._ends: dict[int, int] = {}
        self._paused: Set[int] = set()
        if join:
            client.subscribe([topic], on_assign=self._assigned, on_revoke=self._revoked)
        else:
            client.assign([TopicPartition(topic, 0, ck.OFFSET_BEGINNING)])
            self.assignment = Assignment([0])

    def _assigned(self, client: ck.Consumer, partitions: list[TopicPartition]) -> None:
        numbers = sorted(each.partition for each in partitions)
        self.assignment = Assignment(numbers, client.consumer_group_metadata())

    def _revoked(self, *_: object) -> None:
        self.pause(set())  # librdkafka would keep them paused into the next assignment.
        self.assignment, self._ends = Assignment(), {}

    def _poll(self, seconds: float, limit: int) -> list[Messages]:
        with _translated(f"read {self.topic}"):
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

    def extent(self, partition: int) -> tuple[int, int] | None:
        where = TopicPartition(self.topic, partition)
        with _translated(f"read {self.topic}"):
            position = max(self.client.position([where])[0].offset, self._ends.get(partition, -1))
            high = self.client.get_watermark_offsets(where, cached=True)[1]
        return None if min(position, high) < 0 else (position, high)

    def pause(self, partitions: Set[int]) -> None:
        with _translated(f"read {self.topic}"):
            if resumed := self._paused - partitions:
                self.client.resume([TopicPartition(self.topic, each) for each in resumed])
            if paused := partitions - self._paused:
                self.client.pause([TopicPartition(self.topic, each) for each in paused])
        self._paused = partitions

    def committed(self, partition: int) -> int | None:
        with _translated(f"read the offsets of {self.topic}"):
            found = self.client.committed([TopicPartition(self.topic, partition)], REQUEST_SECONDS)
            if found[0].error:
                raise KafkaException(found[0].error)
        return found[0].offset if found[0].offset >= 0 else None

    def close(self) -> None:
        with suppress(KafkaException, Interrupted):
            self.client.close()


def _columns(partition: Any, run: list[Any]) -> Messages:
    columns: list[Any] = [
        list(map(getter, run)) for getter in (Message.offset, Message.key, Message.value)
    ]
    timestamps = [stamp for _, stamp in map(Message.timestamp, run)]
    return Messages(
        partition, columns[0], timestamps, columns[1], columns[2], list(map(_headers, run))
    )


def _headers(message: Any) -> Any:
    try:
        return message.headers()
    except (SystemError, UnicodeDecodeError):  # A name that is not UTF-8, which brokers let pass.
        return None


class _Producer(Producer):
    def __init__(self, options: dict[str, Any], patience: float) -> None:
        self._patience = patience
        self._transactional = "transactional.id" in options
        self._open = False
        failures: list[KafkaError] = []
        self._failures = failures
        with _translated("start a producer"):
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
        with _translated(f"write to {topic}"):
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

    def flush(self) -> None:
        with _translated("write"):
            undelivered = self._client.flush(self._patience)
            if self._failures:
                raise KafkaException(self._failures[0])
        if undelivered:
            raise Interrupted("cannot write: the broker does not answer")

    def commit(self, consumer: Consumer, offsets: Mapping[int, int]) -> None:
        assert isinstance(consumer, _Consumer)
        if not offsets.keys() <= set(consumer.assignment.partitions):
            raise Interrupted("cannot commit: the partitions went to another member")
        positions = [TopicPartition(consumer.topic, *each) for each in offsets.items()]
        client, membership = self._client, consumer.assignment.membership

        def in_transaction() -> None:
            if positions:
                client.send_offsets_to_transaction(positions, membership, self._patience)
            client.commit_transaction(self._patience)

        with _translated("commit"):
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
        with suppress(KafkaException, Interrupted):
            self._client.purge(blocking=False)
            if self._open:
                within(2 * CLOSE_SECONDS, partial(self._client.abort_transaction, CLOSE_SECONDS))
        del self._client
