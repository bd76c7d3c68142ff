"""Records to plain data and back, by field name, checked against their schemas."""

import dataclasses
import re
from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from numpy.typing import NDArray

from priorwatch.engine.stored.schemas import DTYPES, RECORDS, RULES

Sizes = dict[str, int]
_ENTRY = re.compile(r"(\w+)(?::(\w+)\[(.*)\])?(?:\{(.*):(.*)\})?")
_STORED_DTYPES = {*DTYPES.values(), "<f4", "<f2"}


class SchemaError(ValueError):
    """Data that is not what its schema says."""


class Declared(NamedTuple):
    """One field's entry in a schema. What the entry leaves out is empty."""

    kind: str
    shape: str
    low: str
    high: str


class StoredArray(msgspec.Struct):
    """An array in row-major order."""

    dtype: str
    shape: list[int]
    data: bytes | list[float | bool]


@cache
def schema_of(record: type) -> dict[str, Declared]:
    """The declared fields of a class."""
    entries = (_ENTRY.findall(text)[0] for text in RECORDS.get(record.__name__, "").split())
    return {name: Declared(*rest) for name, *rest in entries}


@cache
def fields_of(hint: Any) -> dict[str, Any]:
    """The type of each field of a struct, named tuple or dataclass; nothing for other types."""
    if dataclasses.is_dataclass(hint):
        names = [field.name for field in dataclasses.fields(hint)]
    else:
        names = getattr(hint, "__struct_fields__", None) or getattr(hint, "_fields", [])
    hints = get_type_hints(hint) if names else {}
    return {name: hints[name] for name in names}


@cache
def _is_plain(hint: Any) -> bool:
    """Whether a type holds no record or array, so that msgspec can take it whole."""
    if fields_of(hint) or get_origin(hint) is np.ndarray:
        return False
    return all(map(_is_plain, get_args(hint)))


def to_plain(value: Any) -> Any:
    """``value`` with a dict in place of each record. Arrays stay as they are."""
    if fields := fields_of(value.__class__):
        return {
            name: getattr(value, name) if _is_plain(hint) else to_plain(getattr(value, name))
            for name, hint in fields.items()
        }
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    return list(map(to_plain, value)) if isinstance(value, list | tuple) else value


def to_array(plain: Any) -> NDArray[Any]:
    """A writable array of its own, from its stored form or from another array."""
    if isinstance(plain, np.ndarray):
        return plain.copy()
    stored = msgspec.convert(plain, StoredArray)
    if stored.dtype not in _STORED_DTYPES:
        raise SchemaError(f"unknown array type {stored.dtype!r}")
    if isinstance(stored.data, list):
        return np.array(stored.data, stored.dtype).reshape(stored.shape)
    return np.frombuffer(stored.data, stored.dtype).reshape(stored.shape).copy()


def from_plain(hint: Any, plain: Any, sizes: Sizes, fresh: Any = None) -> Any:
    """Build a value of type ``hint``. ``sizes`` gains those that it does not give.

    ``fresh`` is such a value as this release would start it. It supplies the fields that ``plain``
    lacks, as a class's defaults do, and stored arrays must be shaped as its own are.
    """
    origin, inner = get_origin(hint), get_args(hint)
    if _is_plain(hint):
        return msgspec.convert(plain, hint)
    if origin is np.ndarray:
        return _array(plain, get_args(inner[1])[0], fresh)
    if origin in (Union, UnionType):
        (kind,) = set(inner) - {NoneType}
        return None if plain is None else from_plain(kind, plain, sizes, fresh)
    if origin in (dict, Mapping):
        items = msgspec.convert(plain, dict[inner[0], Any]).items()  # type: ignore[valid-type]
        return {key: from_plain(inner[1], item, sizes) for key, item in items}
    if origin in (list, tuple):
        values = msgspec.convert(plain, list)
        kinds = inner if origin is tuple and ... not in inner else inner[:1] * len(values)
        return origin(from_plain(*pair, sizes) for pair in zip(kinds, values, strict=True))
    return _record(hint, msgspec.convert(plain, dict[str, Any]), sizes, fresh)


def _array(plain: Any, dtype: type, fresh: Any) -> NDArray[Any]:
    array = to_array(plain)
    if array.dtype.kind != np.dtype(dtype).kind or not np.can_cast(array.dtype, dtype):
        raise SchemaError(f"holds {array.dtype}, not {np.dtype(dtype)}")
    if fresh is not None and array.shape != fresh.shape:
        raise SchemaError(f"has shape {array.shape}, not {fresh.shape}")
    return array.astype(dtype, copy=False)


def _record(kind: type, plain: dict[str, Any], sizes: Sizes, fresh: Any) -> Any:
    fields = fields_of(kind)
    if unknown := plain.keys() - fields.keys():
        raise SchemaError(f"has the unknown field {min(unknown)!r}")
    values = {} if fresh is None else {name: getattr(fresh, name) for name in fields}
    for name, stored in plain.items():
        try:
            values[name] = from_plain(fields[name], stored, sizes, values.get(name))
        except (ValueError, TypeError, OverflowError) as error:
            raise SchemaError(f"{name}: {error}") from None
    check(record := kind(**values), sizes)
    return record


def check(record: Any, sizes: Sizes) -> None:
    """Raise ``SchemaError`` unless a record's own fields are as its schema says."""
    own = dict(sizes)
    for name, declared in schema_of(record.__class__).items():
        value = getattr(record, name, None)
        if value is not None and any(declared):
            for each in value.values() if isinstance(value, Mapping) else [value]:
                array = np.asarray(list(each) if isinstance(each, set) else each)
                _check_field(name, array, declared, own)
    sizes |= {symbol: size for symbol, size in own.items() if symbol.isupper()}
    if (rule := RULES.get(kind := type(record).__name__)) and not rule(record, own):
        raise SchemaError(f"the fields of its {kind} do not fit each other")


def _check_field(name: str, array: NDArray[Any], declared: Declared, sizes: Sizes) -> None:
    def size(symbol: str, found: float) -> float:
        return sizes.get(symbol, found) if symbol.isalpha() else int(symbol) if symbol else found

    if declared.kind:
        symbols = declared.shape.split(",")
        if len(symbols) != array.ndim or tuple(map(size, symbols, array.shape)) != array.shape:
            wanted = ", ".join(str(sizes.get(symbol, symbol)) for symbol in symbols)
            raise SchemaError(f"{name}: has shape {array.shape}, not ({wanted})")
        sizes |= {s: found for s, found in zip(symbols, array.shape, strict=True) if s.isalpha()}
    low, high = size(declared.low, -np.inf), size(declared.high, np.inf)
    if declared.kind == "share":
        low, high = 0, 1.001
    bounded = (low, high) != (-np.inf, np.inf)
    if bounded and array.size and not (low <= array.min() and array.max() < high):
        raise SchemaError(f"{name}: has a value out of range")
