"""Sorts confluent-kafka's errors into those that the user must mend and those that pass."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaError, KafkaException

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka.interface import Interrupted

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
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as failure:
        error = failure.args[0]
        kind = ConnectorError if error.code() in _REFUSALS else Interrupted
        raise kind(f"cannot {doing}: {error.str()}") from None
