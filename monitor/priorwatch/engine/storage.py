"""How baselines, snapshots and summaries become bytes: versioned data, never a pickle."""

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
    """Encode as MessagePack, or as JSON if ``text``."""
    envelope = {"format": f"priorwatch {kind}", "version": version, "content": content}
    if text:
        return msgspec.json.encode(envelope, enc_hook=_from_array_readably) + b"\n"
    return msgspec.msgpack.encode(envelope, enc_hook=_from_array)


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
        return decode(envelope.content, type=shape, dec_hook=_to_array)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        raise InputError(f"not a priorwatch {kind}, or a damaged one: {error}") from None
