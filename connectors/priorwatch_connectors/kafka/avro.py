"""Avro messages as JSON, through confluent-kafka's deserialiser and a schema registry."""

from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka.interface import REQUEST_SECONDS, Interrupted

try:
    from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroDeserializer
    from confluent_kafka.schema_registry.error import SchemaRegistryError
except ImportError:
    raise ConnectorError("Avro needs an extra: pip install 'priorwatch[avro]'") from None

_UNKNOWN_SCHEMA = 40403


class _Registry(SchemaRegistryClient):
    """Tells a message that is at fault from a registry that is, which must not cost messages."""

    def get_schema(self, schema_id: int, *args: Any, **kwargs: Any) -> Schema:
        try:
            return super().get_schema(schema_id, *args, **kwargs)
        except SchemaRegistryError as error:
            status = error.http_status_code
            if error.error_code == _UNKNOWN_SCHEMA:
                raise ValueError(f"the registry has no schema {schema_id}") from None
            kind = ConnectorError if status in (401, 403, 404) else Interrupted
            raise kind(f"the schema registry answered with status {status}") from None
        except Exception as error:
            raise Interrupted(f"cannot reach the schema registry: {type(error).__name__}") from None


class AvroReader:
    """Reads the registry's wire format: a zero byte, the schema's id, and the datum."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError
        except ValueError:
            raise ConnectorError("the schema registry's URL must be http:// or https://") from None
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        options = {"url": bare, "timeout": REQUEST_SECONDS, "max.retries": 0}
        if parts.username:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            options["basic.auth.user.info"] = login
        self._read = AvroDeserializer(_Registry(options))

    def to_json(self, message: bytes) -> bytes:
        """Raises ``ValueError`` for a message that is not sound."""
        if not message.startswith(b"\0"):
            raise ValueError("it does not start with a schema id")
        try:
            return msgspec.json.encode(self._read(message))
        except (ConnectorError, Interrupted):
            raise
        except Exception as error:  # Damaged data raises nearly anything.
            raise ValueError(str(error)[:200] or type(error).__name__) from None
