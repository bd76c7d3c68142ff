"""Finds each message's schema by the id before it or in its header, and decodes it by that."""

import importlib
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.kafka.interface import Connection, Headers, Interrupted
from priorwatch_connectors.kafka.web import Service

SCHEMA_HEADER = "__value_schema_id"
_ID_BYTES = {b"\0": 4, b"\1": 16}
"""A magic byte says whether a number or a GUID follows."""
_UNKNOWN_SCHEMA = 40403
_MOST_SCHEMAS = 1000

Decode: TypeAlias = Callable[[bytes], bytes]
"""From what follows the schema's id to JSON."""


class Schema(NamedTuple):
    """A schema's text, and the name by which others refer to it."""

    name: str
    text: str


def _decoders(kind: str) -> Callable[[list[Schema]], Decode]:
    """What makes a decoder of a schema, given after all that it refers to."""
    if kind not in ("avro", "protobuf"):
        raise ValueError(f"its schema is of the type {kind}")
    try:
        module = importlib.import_module(f"priorwatch_connectors.kafka.registry.{kind}")
    except ImportError:
        raise ConnectorError(f"{kind} needs an extra: pip install 'priorwatch[{kind}]'") from None
    decoder: Callable[[list[Schema]], Decode] = module.decoder
    return decoder


class FramedReader:
    """Tells a message that is at fault from a registry that is, which must not cost messages."""

    def __init__(self, kind: str, url: str | None, connection: Connection) -> None:
        """Without a ``url``, every message is taken for JSON, which needs no schema to be read."""
        if kind != "json-schema":
            _decoders(kind)
        self._registry = Service("the schema registry", url, connection) if url else None
        self._known: dict[bytes, Decode] = {}

    def to_json(self, message: bytes, headers: Headers) -> bytes:
        """Raises ``ValueError`` for a message that is not sound."""
        if headers:
            message = (dict(headers).get(SCHEMA_HEADER) or b"") + message
        end = 1 + _ID_BYTES.get(message[:1], len(message))
        if len(message) < end:
            raise ValueError("it has no schema id, in front or in a header")
        try:
            decode = self._known.get(message[:end]) or self._learn(message[:end])
            return decode(message[end:])
        except (ConnectorError, Interrupted):
            raise
        except Exception as error:  # Damaged data raises nearly anything.
            raise ValueError(str(error)[:200] or type(error).__name__) from None

    @staticmethod
    def unframed(headers: list[Headers]) -> list[Headers]:
        """Without the schema's id, which would make readers take plain JSON for its format."""
        return [each and [one for one in each if one[0] != SCHEMA_HEADER] for each in headers]

    def _learn(self, frame: bytes) -> Decode:
        if self._registry is None:
            return bytes
        name = uuid.UUID(bytes=frame[1:]) if frame[0] else int.from_bytes(frame[1:])
        path = f"/schemas/{'guids' if frame[0] else 'ids'}/{name}"
        entry = self._get(path, f"the registry has no schema {name}")
        decode: Decode = bytes
        if (kind := entry.get("schemaType", "AVRO").lower()) != "json":
            # A .proto file would need a compiler, so ask for its descriptor.
            query = "format=serialized" if kind == "protobuf" else ""
            schemas: dict[str, Schema] = {}
            self._gather("", self._get(f"{path}?{query}") if query else entry, query, schemas)
            decode = _decoders(kind)(list(schemas.values()))
        if len(self._known) >= _MOST_SCHEMAS:
            self._known.clear()
        self._known[frame] = decode
        return decode

    def _gather(self, name: str, entry: Any, query: str, schemas: dict[str, Schema]) -> None:
        for each in entry.get("references") or ():
            if each["name"] not in schemas:
                path = f"/subjects/{quote(each['subject'], safe='')}/versions/{each['version']}"
                found = self._get(f"{path}?deleted=true&{query}".rstrip("&"))
                self._gather(each["name"], found, query, schemas)
        schemas[name] = Schema(name, entry["schema"])

    def _get(self, path: str, if_unknown: str = "") -> dict[str, Any]:
        """Only an id that the registry does not know is the message's own fault."""
        assert self._registry
        status, answer = self._registry.ask(path)
        if status == 200 and "schema" in answer:
            return answer
        if if_unknown and answer.get("error_code") == _UNKNOWN_SCHEMA:
            raise ValueError(if_unknown)
        raise self._registry.failure(status, f" for {path.partition('?')[0]}")
