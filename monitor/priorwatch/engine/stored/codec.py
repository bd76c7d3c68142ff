"""How baselines, snapshots and summaries become bytes: versioned data, never a pickle."""

import zlib
from typing import Any, TypeVar

import msgspec
import numpy as np

from priorwatch.errors import InputError

T = TypeVar("T")

_DTYPES = ("<f8", "<f4", "<f2", "<i8", "<i4", "|u1", "|b1")
_READABLE = 64


class _Array(msgspec.Struct):
    dtype: str
    shape: list[int]
    data: bytes | list[float]


class _Envelope(msgspec.Struct):
    format: str
    version: int
    content: msgspec.Raw
    crc32: int | None = None


def _from_array(array: np.ndarray[Any, Any]) -> _Array:
    return _Array(array.dtype.str, list(array.shape), array.tobytes())


def _from_array_readably(array: np.ndarray[Any, Any]) -> _Array:
    if array.size > _READABLE or not np.isfinite(array).all():
        return _from_array(array)
    return _Array(array.dtype.str, list(array.shape), array.ravel().tolist())


def _to_array(kind: type, stored: object) -> object:
    if kind is object:
        return stored
    array = msgspec.convert(stored, _Array)
    if array.dtype not in _DTYPES:
        raise ValueError(f"unknown array type {array.dtype!r}")
    if isinstance(array.data, list):
        return np.array(array.data, array.dtype).reshape(array.shape)
    return np.frombuffer(array.data, array.dtype).reshape(array.shape).copy()


def pack(kind: str, version: int, content: object, *, text: bool = False) -> bytes:
    """Encode as MessagePack with a checksum, or as JSON if ``text``."""
    envelope = {"format": f"priorwatch {kind}", "version": version, "content": content}
    if text:
        return msgspec.json.encode(envelope, enc_hook=_from_array_readably) + b"\n"
    packed = msgspec.msgpack.encode(content, enc_hook=_from_array)
    checked = {"content": msgspec.Raw(packed), "crc32": zlib.crc32(packed)}
    return msgspec.msgpack.encode(envelope | checked)


def unpack(kind: str, version: int, data: bytes, shape: type[T], *, text: bool = False) -> T:
    """Decode what :func:`pack` wrote, or raise ``InputError`` saying why it cannot be read."""
    decode = msgspec.json.decode if text else msgspec.msgpack.decode
    try:
        envelope = decode(data, type=_Envelope)
        if envelope.format != f"priorwatch {kind}":
            raise InputError(f"expected a priorwatch {kind}, found {envelope.format!r}")
        if envelope.version != version:
            raise InputError(
                f"the {kind} has format version {envelope.version}, but this release reads "
                f"version {version}; upgrade priorwatch"
            )
        if not text and envelope.crc32 != zlib.crc32(envelope.content):
            raise InputError(f"the {kind} is damaged: its checksum does not match")
        return decode(envelope.content, type=shape, dec_hook=_to_array)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise InputError(f"not a priorwatch {kind}, or a damaged one: {error}") from None
