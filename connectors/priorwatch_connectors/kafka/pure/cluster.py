"""Topics, and the settings of every kafka-python client."""

import logging
import re
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.admin import ConfigResource
from kafka.net.compat import KafkaNetClient
from kafka.net.sasl.oauth import AbstractTokenProvider

from priorwatch_connectors.errors import ConnectorError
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
from priorwatch_connectors.kafka.pure.consumer import PureConsumer
from priorwatch_connectors.kafka.pure.errors import translated
from priorwatch_connectors.kafka.pure.producer import PureProducer
from priorwatch_connectors.kafka.pure.records import drop_unreadable_headers

_REQUEST_MS = round(REQUEST_SECONDS * 1000)


def _started(kind: Any, properties: Mapping[str, Any], **options: Any) -> Any:
    """Make a client. One that fails to start would leave its network thread running."""
    options |= _meant_for(kind, properties)
    with ExitStack() as undo:

        def network(**settings: Any) -> Any:
            made = undo.enter_context(closing(KafkaNetClient(**settings)))
            made.cluster.config["allow_auto_create_topics"] = False  # As an option it is ignored.
            return made

        try:
            client = kind(**options, kafka_client=network)
        except (AssertionError, TypeError, ValueError) as error:
            raise ConnectorError(f"cannot set up the Kafka client: {error}") from None
        undo.pop_all()
    return client


def _meant_for(kind: Any, properties: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in properties.items() if name in kind.DEFAULT_CONFIG}


class _Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def token(self) -> str:
        assert self._connection.token
        try:
            return self._connection.token().text
        except (ConnectorError, Interrupted) as error:
            raise errors.KafkaConnectionError(str(error)) from None  # So that it tries again.

    def extensions(self) -> Mapping[str, str]:
        return self._connection.extensions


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
        self._properties = {k.replace(".", "_"): v for k, v in connection.properties.items()}
        known = KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG
        if unknown := self._properties.keys() - known:
            raise ConnectorError(f"kafka-python has no property {min(unknown)}")
        drop_unreadable_headers()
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
            "sasl_oauth_token_provider": connection.token and _Tokens(connection),
            "bootstrap_timeout_ms": _REQUEST_MS,
            "reconnect_backoff_max_ms": 1000,
        }
        self._lean = self._options | {"metrics_enabled": False}
        _log.cause = _Log.cause
        try:
            own = {"request_timeout_ms": _REQUEST_MS} | _meant_for(
                KafkaAdminClient, self._properties
            )
            self._admin = KafkaAdminClient(**self._options | own)
        except errors.KafkaError:
            # The broker hangs up after refusing a login, and kafka-python may report only that.
            refused = connection.sasl and "disconnected" in _log.cause
            cause = _log.cause + ("; SASL authentication may have failed" if refused else "")
            raise Interrupted(f"cannot reach {connection.brokers}: {cause}") from None
        except (TypeError, ValueError) as error:
            raise ConnectorError(f"cannot use {connection.brokers}: {error}") from None

    def partitions(self) -> dict[str, int]:
        with translated(f"reach {self._connection.brokers}"):
            topics = self._admin.describe_topics()
        return {each["name"]: len(each["partitions"]) for each in topics if each["partitions"]}

    def create(self, topic: str, partitions: int, settings: Mapping[str, str]) -> None:
        with translated(f"create {topic}"), suppress(errors.TopicAlreadyExistsError):
            self._admin.create_topics({topic: {"num_partitions": partitions, "configs": settings}})

    def settings(self, topic: str) -> dict[str, str]:
        with suppress(ConnectorError), translated(f"describe {topic}"):
            found = self._admin.describe_configs([ConfigResource("topic", topic)], False, "all")
            return {name: entry["value"] for name, entry in found["topic"].get(topic, {}).items()}
        return {}

    def consumer(self, topic: str, group: str, *, join: bool = True) -> Consumer:
        session_ms = round(self._connection.session_seconds * 1000)
        with translated(f"read {topic}"):
            client = _started(
                KafkaConsumer,
                self._properties,
                **self._lean,
                group_id=group if join else None,
                session_timeout_ms=session_ms,
                heartbeat_interval_ms=min(1000, session_ms // 4),
                isolation_level="read_committed",
                enable_auto_commit=False,
                auto_offset_reset="earliest",
                metadata_max_age_ms=METADATA_SECONDS * 1000 if join else 30_000,
                fetch_max_bytes=16 << 20,
            )
            return PureConsumer(client, topic, join)

    def producer(
        self, transactional_id: str | None, max_bytes: int, patience: float | None = None
    ) -> Producer:
        patience = patience or self._connection.session_seconds
        with translated("start a producer"):
            client = _started(
                KafkaProducer,
                self._properties,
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
            return PureProducer(client, bool(transactional_id), patience)

    def close(self) -> None:
        self._admin.close()
