"""The Kafka interface over kafka-python, which is pure Python."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)
from kafka.admin import ConfigResource
from kafka.net.compat import KafkaNetClient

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

_REQUEST_MS = round(REQUEST_SECONDS * 1000)
_REFUSALS = (
    errors.AuthorizationError,
    errors.InconsistentGroupProtocolError,
    errors.InvalidRecordError,
    errors.InvalidReplicationFactorError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTransactionTimeoutError,
    errors.KafkaConfigurationError,
    errors.MessageSizeTooLargeError,
    errors.PolicyViolationError,
    errors.UnsupportedCodecError,
    errors.UnsupportedVersionError,
)


@contextmanager
def _translated(doing: str) -> Iterator[None]:
    try:
        yield
    except errors.KafkaError as error:
        refused = any(isinstance(cause, _REFUSALS) for cause in (error, *error.args))
        raise (ConnectorError if refused else Interrupted)(f"cannot {doing}: {error}") from None


def _started(kind: Any, **options: Any) -> Any:
    """Make a client. One that fails to start would leave its network thread running."""
    with ExitStack() as undo:

        def network(**settings: Any) -> Any:
            return undo.enter_context(closing(KafkaNetClient(**settings)))

        client = kind(**options, kafka_client=network)
        undo.pop_all()
    return client


class _Log(Sparing):
    cause = "no answer"
    """Why a connection last failed: kafka-python logs that, and raises only a timeout."""

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection to") and isinstance(record.args, tuple):
            cause = str(record.args[1])
            # The last attempt is cut short by the deadline, which says nothing of the others.
            if not re.search("timed? ?out", cause, re.IGNORECASE):
                self.cause = cause
        super().emit(record)


_log = _Log("kafka")


class PureCluster(Cluster):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._options = {
            "bootstrap_servers": [each.strip() for each in connection.brokers.split(",")],
            "client_id": "priorwatch",
            "security_protocol": connection.protocol,
            "ssl_cafile": connection.ca_file,
            "ssl_certfile": connection.cert_file,
            "ssl_keyfile": connection.key_file,
            "ssl_password": connection.key_password or "",  # None would ask at the terminal.
            "sasl_mechanism": connection.sasl,
            "sasl_plain_username": connection.username,
            "sasl_plain_password": connection.password,
            "bootstrap_timeout_ms": _REQUEST_MS,
            "reconnect_backoff_max_ms": 1000,
        }
        self._lean = self._options | {"metrics_enabled": False, "allow_auto_create_topics": False}
        _log.cause = _Log.cause
        try:
            self._admin = KafkaAdminClient(**self._options, request_timeout_ms=_REQUEST_MS)
        except errors.KafkaError:
            # The broker hangs up after refusing a login, and kafka-python may report only that.
            refused = connection.sasl and "disconnected" in _log.cause
            cause = _log.cause + ("; SASL authentication may have failed" if refused else "")
            raise Interrupted(f"cannot reach {connection.brokers}: {cause}") from None
        except ValueError as error:
            raise ConnectorError(f"cannot use {connection.brokers}: {error}") from None

    def partitions(self) -> dict[str, int]:
        with _translated(f"reach {self._connection.brokers}"):
            topics = self._admin.describe_topics()
        return {each["name"]: len(each["partitions"]) for each in topics if each["partitions"]}

    def create(self, topic: str, partitions: int, settings: Mapping[str, str]) -> None:
        with _translated(f"create {topic}"), suppress(errors.TopicAlreadyExistsError):
            self._admin.create_topics({topic: {"num_partitions": partitions, "configs": settings}})

    def settings(self, topic: str) -> dict[str, str]:
        with suppress(ConnectorError), _translated(f"describe {topic}"):
            found = self._admin.describe_configs([ConfigResource("topic", topic)], False, "all")
            return {name: entry["value"] for name, entry in found["topic"].get(topic, {}).items()}
        return {}

    def consumer(self, topic: str, group: str, *, join: bool = True) -> Consumer:
        session_ms = round(self._connection.session_seconds * 1000)
        with _translated(f"read {topic}"):
            client = _started(
                KafkaConsumer,
                **self._lean,
                group_id=group if join else None,
                session_timeout_ms=session_ms,
                heartbeat_interval_ms=min(1000, session_ms // 4),
                isolation_level="read_committed",
                enable_auto_commit=False,
                auto_offset_reset="earliest",
                metadata_max_age_ms=30_000,
                fetch_max_bytes=16 << 20,
            )
            return _Consumer(client, topic, join)

    def producer(self, transactional_id: str | None, max_bytes: int) -> Producer:
        patience = self._connection.session_seconds
        with _translated("start a producer"):
            client = _started(
                KafkaProducer,
                **self._lean,
                transactional_id=transactional_id,
                transaction_timeout_ms=round(patience * 1000),
                enable_idempotence=bool(transactional_id),
                acks="all",
                max_block_ms=_REQUEST_MS,
                max_request_size=max_bytes + BATCH_OVERHEAD // 2,
                batch_size=max_bytes,
                linger_ms=1000 if transactional_id else 1,  # A commit sends at once.
                retry_backoff_ms=10,
                max_in_flight_requests_per_connection=5 if transactional_id else 1,
            )
            return _Producer(client, bool(transactional_id), patience)

    def close(self) -> None:
        self._admin.close()


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: "_Consumer") -> None:
        self._consumer = consumer

    def on_partitions_assigned(self, assigned: Set[Any]) -> None:
        numbers = sorted(each.partition for each in assigned)
        self._consumer.assignment = Assignment(numbers, self._consumer.client.group_metadata())

    def on_partitions_revoked(self, revoked: Set[Any]) -> None:
        self._consumer.assignment = Assignment()


class _Consumer(Consumer):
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
        with _translated(f"read {self.topic}"):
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
        with _translated(f"read {self.topic}"):
            high = self.client.highwater(where)
            position = None if high is None else self.client.position(where, timeout_ms=0)
        return None if position is None else (position, high)

    def pause(self, partitions: Set[int]) -> None:
        self.client.resume(*(TopicPartition(self.topic, n) for n in self._paused - partitions))
        self.client.pause(*(TopicPartition(self.topic, n) for n in partitions - self._paused))
        self._paused = partitions

    def committed(self, partition: int) -> int | None:
        with _translated(f"read the offsets of {self.topic}"):
            where = TopicPartition(self.topic, partition)
            offset: int | None = self.client.committed(where, timeout_ms=_REQUEST_MS)
        return offset

    def close(self) -> None:
        with suppress(errors.KafkaError, Interrupted):
            within(2 * CLOSE_SECONDS, lambda: self.client.close(False, CLOSE_SECONDS * 1000))


class _Producer(Producer):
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
        with _translated(f"write to {topic}"):
            self._begin()
            # kafka-python refuses a header whose value is null.
            self._sent += [
                send(topic, value, key, header and [(k, v or b"") for k, v in header], partition)
                for value, key, header in rows(values, keys, headers)
            ]

    def flush(self) -> None:
        with _translated("write"):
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
        assert isinstance(consumer, _Consumer)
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
        with _translated("commit"):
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
