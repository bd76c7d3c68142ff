"""Avro as JSON."""

import io
from typing import Any

import fastavro
import msgspec

from priorwatch_connectors.kafka.registry.reader import Decode, Schema


def decoder(schemas: list[Schema]) -> Decode:
    """Reads data of the last schema, which may use the types that the others name."""
    named: dict[str, Any] = {}
    for schema in schemas:
        parsed = fastavro.parse_schema(msgspec.json.decode(schema.text), named)
    return lambda data: msgspec.json.encode(fastavro.schemaless_reader(io.BytesIO(data), parsed))
