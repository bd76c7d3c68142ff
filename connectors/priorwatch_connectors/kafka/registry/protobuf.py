"""Protocol Buffers as JSON, with the fields named as in the .proto file."""

import base64
import io
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

# Puts the files that a registry takes for granted, such as google/type/, in the default pool.
import confluent_kafka.schema_registry.protobuf  # noqa: F401
import msgspec
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.json_format import MessageToDict

from priorwatch_connectors.kafka.registry.reader import Decode, Schema


def decoder(schemas: list[Schema]) -> Decode:
    """Reads messages of the last file. Each starts with the path of indices to its type."""
    pool, added = descriptor_pool.DescriptorPool(), set()

    def add(file: FileDescriptorProto) -> None:
        for name in file.dependency:
            if name not in added:
                builtin = descriptor_pool.Default().FindFileByName(name)
                add(FileDescriptorProto.FromString(builtin.serialized_pb))
        pool.Add(file)
        added.add(file.name)

    for schema in schemas:
        file = FileDescriptorProto.FromString(base64.b64decode(schema.text))
        file.name = schema.name or "root"
        if file.name not in added:
            add(file)

    @lru_cache
    def kind_at(path: tuple[int, ...]) -> Any:
        name, inside = file.package, file.message_type
        for index in path:
            name, inside = f"{name}.{inside[index].name}", inside[index].nested_type
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(name.lstrip(".")))

    def decode(data: bytes) -> bytes:
        stream = io.BytesIO(data)
        numbers = _varints(stream)
        path = tuple(islice(numbers, next(numbers))) or (0,)
        # A score or label of 0 is not sent, and must not pass for a missing one.
        record = MessageToDict(
            kind_at(path).FromString(stream.read()),
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
            descriptor_pool=pool,
            unquote_int64_if_possible=True,
        )
        return msgspec.json.encode(record)

    return decode


def _varints(stream: io.BytesIO) -> Iterator[int]:
    """Zigzag numbers, none of them negative."""
    number = shift = 0
    while (byte := stream.read(1)) and shift < 35:
        number, shift = number | (byte[0] & 127) << shift, shift + 7
        if byte[0] < 128:
            yield number >> 1
            number = shift = 0
    raise ValueError("the path to its type is damaged")
