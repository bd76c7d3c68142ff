"""Sorts kafka-python's errors into those that the user must mend and those that pass."""

from collections.abc import Iterator
from contextlib import contextmanager

from kafka import errors

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka.interface import Interrupted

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
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except errors.KafkaError as error:
        refused = any(isinstance(cause, _REFUSALS) for cause in (error, *error.args))
        raise (ConnectorError if refused else Interrupted)(f"cannot {doing}: {error}") from None
