"""How baselines, snapshots and summaries become bytes: versioned data, never a pickle."""

import zlib
from typing import Any, TypeVar, cast

import msgspec
import numpy as np

from priorwatch.engine.stored.fields import Sizes, StoredArray, from_plain, to_plain
from priorwatch.engine.stored.migrations import migrate, refuse_newer, version_of
from priorwatch.errors import InputError

T = TypeVar("T")

_READABLE = 64


class _Envelope(msgspec.Struct):
    format: str
    version: int
    content: msgspec.Raw
    crc32: int | None = None


def _from_array(array: np.ndarray[Any, Any]) -> StoredArray:
    return StoredArray(array.dtype.str, list(array.shape), array.tobytes())


def _from_array_readably(array: np.ndarray[Any, Any]) -> StoredArray:
    if array.size > _READABLE or not np.isfinite(array).all():
        return _from_array(array)
    return StoredArray(array.dtype.str, list(array.shape), array.ravel().tolist())


def pack(kind: str, content: object, *, text: bool = False, compress: bool = False) -> bytes:
    """Encode by field name, as MessagePack with a checksum, or as JSON if ``text``."""
    envelope, plain = (
        {"format": f"priorwatch {kind}", "version": version_of(kind)},
        to_plain(content),
    )
    if text:
        whole = envelope | {"content": plain}
        return msgspec.json.encode(whole, enc_hook=_from_array_readably) + b"\n"
    packed = msgspec.msgpack.encode(plain, enc_hook=_from_array)
    if compress:
        packed = msgspec.msgpack.encode(zlib.compress(packed, 1))
    checked = {"content": msgspec.Raw(packed), "crc32": zlib.crc32(packed)}
    return msgspec.msgpack.encode(envelope | checked)


def read(kind: str, data: bytes, *, text: bool = False) -> dict[str, Any]:
    """What :func:`pack` of this or an earlier release wrote, as plain data of today's version."""
    decode = msgspec.json.decode if text else msgspec.msgpack.decode
    try:
        envelope = decode(data, type=_Envelope)
        if envelope.format != f"priorwatch {kind}":
            raise InputError(f"expected a priorwatch {kind}, found {envelope.format!r}")
        refuse_newer(kind, envelope.version)
        if not text and envelope.crc32 != zlib.crc32(envelope.content):
            raise InputError(f"the {kind} is damaged: its checksum does not match")
        if isinstance(content := decode(envelope.content), bytes):
            content = decode(zlib.decompress(content))
        return msgspec.convert(migrate(kind, envelope.version, content), dict[str, Any])
    except InputError:
        raise
    except (ValueError, RecursionError, zlib.error) as error:
        raise InputError(f"not a priorwatch {kind}, or a damaged one: {error}") from None


def build(
    kind: str, plain: object, shape: type[T], sizes: Sizes | None = None, fresh: T | None = None
) -> T:
    """Check plain data and make a ``shape`` of it; see :func:`fields.from_plain`."""
    try:
        return cast(T, from_plain(shape, plain, dict(sizes or {}), fresh))
    except (ValueError, TypeError) as error:
        raise InputError(f"the {kind} is damaged: {error}") from None


def unpack(kind: str, data: bytes, shape: type[T], *, text: bool = False) -> T:
    """Decode what :func:`pack` wrote, or raise ``InputError`` saying why it cannot be read."""
    return build(kind, read(kind, data, text=text), shape)
