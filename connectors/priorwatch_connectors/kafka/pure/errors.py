"""Sorts kafka-python's errors into those that the user must mend and those that pass."""

from collections.abc import Iterator
from contextlib import contextmanager

from kafka import errors

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka.interface import Interrupted, RecordRefused, SettingRefused

_REFUSALS = (
    errors.AuthorizationError,
    errors.InconsistentGroupProtocolError,
    errors.InvalidReplicationFactorError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTransactionTimeoutError,
    errors.KafkaConfigurationError,
    errors.MessageSizeTooLargeError,
    errors.UnsupportedCodecError,
    errors.UnsupportedVersionError,
)
_KINDS = (
    (errors.InvalidRecordError, RecordRefused),
    ((errors.InvalidConfigurationError, errors.PolicyViolationError), SettingRefused),
    (_REFUSALS, ConnectorError),
)


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except errors.KafkaError as error:
        causes = (error, *error.args)
        kinds = (kind for theirs, kind in _KINDS for each in causes if isinstance(each, theirs))
        raise next(kinds, Interrupted)(f"cannot {doing}: {error}") from None
