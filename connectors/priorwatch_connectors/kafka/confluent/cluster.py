"""Topics, and the settings of every confluent-kafka client."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka.confluent.consumer import ConfluentConsumer
from priorwatch_connectors.kafka.confluent.errors import translated
from priorwatch_connectors.kafka.confluent.producer import ConfluentProducer
from priorwatch_connectors.kafka.interface import (
    BATCH_OVERHEAD,
    METADATA_SECONDS,
    REQUEST_SECONDS,
    Cluster,
    Connection,
    Consumer,
    Interrupted,
    Producer,
)
from priorwatch_connectors.kafka.logs import Sparing

_log = Sparing("confluent_kafka")
# Every client is given all of the user's properties, and would warn of those meant for another.
_log.addFilter(lambda record: "CONFWARN" not in record.getMessage())


def _token(connection: Connection, _: str) -> tuple[str, float, str, dict[str, str]]:
    assert connection.token
    try:
        return *connection.token(), "", dict(connection.extensions)
    except (ConnectorError, Interrupted) as error:
        _log.logger.warning(str(error))  # The client tries again, and keeps the cause to itself.
        raise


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
            "oauth_cb": connection.token and partial(_token, connection),
            "allow.auto.create.topics": False,
            "enable.metrics.push": False,
            "reconnect.backoff.max.ms": 1000,
            "logger": _log.logger,
        }
        self._options: dict[str, Any] = {k: v for k, v in options.items() if v is not None}
        self._causes: list[str] = []
        noting: dict[str, Any] = {"error_cb": self._note}
        with translated("set up the Kafka client"):
            self._admin = AdminClient(self._settings(noting))

    def _settings(self, own: Mapping[str, Any]) -> dict[str, Any]:
        return {**self._options, **own, **self._connection.properties}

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
        with translated(f"create {topic}"):
            try:
                self._admin.create_topics([wanted], request_timeout=REQUEST_SECONDS)[topic].result()
            except KafkaException as failure:
                if failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise

    def settings(self, topic: str) -> dict[str, str]:
        resource = ConfigResource("topic", topic)
        with suppress(ConnectorError), translated(f"describe {topic}"):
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
            "topic.metadata.refresh.interval.ms": METADATA_SECONDS * 1000 if join else 30_000,
            "fetch.wait.max.ms": 100,
            "fetch.queue.backoff.ms": 10,
            "queued.max.messages.kbytes": 16_384,
        }
        with translated(f"read {topic}"):
            return ConfluentConsumer(ck.Consumer(self._settings(options)), topic, join)

    def producer(
        self, transactional_id: str | None, max_bytes: int, patience: float | None = None
    ) -> Producer:
        patience = patience or self._connection.session_seconds
        limit_ms = round(patience * 1000)
        options = {
            "acks": "all",
            "message.max.bytes": max_bytes + BATCH_OVERHEAD // 2,
            "batch.size": max_bytes,
            "message.timeout.ms": limit_ms,
            "delivery.report.only.error": True,
            "queue.buffering.max.kbytes": 131_072,
            "retry.backoff.ms": 10,
        }
        if transactional_id:
            options |= {"transactional.id": transactional_id, "transaction.timeout.ms": limit_ms}
            options |= {"linger.ms": limit_ms // 4}  # A commit sends at once.
        else:  # Keeps order without idempotence, which comes and goes with transactions.
            options |= {"max.in.flight.requests.per.connection": 1, "linger.ms": 1}
        return ConfluentProducer(self._settings(options), patience)

    def close(self) -> None:
        del self._admin
