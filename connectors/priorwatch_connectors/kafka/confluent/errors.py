"""Sorts confluent-kafka's errors into those that the user must mend and those that pass."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import KafkaError, KafkaException

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka.interface import Interrupted, RecordRefused, SettingRefused

_REFUSALS = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError._INVALID_ARG,
    KafkaError._UNSUPPORTED_FEATURE,
}
_KINDS: dict[int, type[Exception]] = dict.fromkeys(_REFUSALS, ConnectorError) | {
    KafkaError.INVALID_CONFIG: SettingRefused,
    KafkaError.INVALID_RECORD: RecordRefused,
    KafkaError.POLICY_VIOLATION: SettingRefused,
}


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except (KafkaException, SystemError) as failure:
        # After a fatal error the client still runs its callbacks, and each wraps the error anew.
        cause: BaseException | None = failure
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if not isinstance(cause, KafkaException):
            raise
        error = cause.args[0]
        kind = _KINDS.get(error.code(), Interrupted)
        raise kind(f"cannot {doing}: {error.str()}") from None
