"""Events out of JSON messages."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from priorwatch.engine.catalog import Catalog
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.layouts import Unpacker
from priorwatch.settings.input import InputSettings
from priorwatch_connectors.files.jsonlines import MAX_DEPTH, parse_line
from priorwatch_connectors.files.rows import Fault

_EVENT_BYTES = 300
"""About what an event takes in memory, beside its text."""
_ERRORS = (msgspec.DecodeError, RecursionError, ValueError)
_decode = msgspec.json.Decoder(dict[str, Any]).decode
_encode = msgspec.json.encode


class _Spelt(float):
    """A number that goes out as it was written, with no digit lost."""

    def __init__(self, text: str) -> None:
        self.text = text


_decode_spelt = msgspec.json.Decoder(float_hook=_Spelt).decode
_encode_spelt = msgspec.json.Encoder(enc_hook=lambda number: msgspec.Raw(number.text)).encode


@dataclass
class Parsed:
    """The events of some messages, in order. A message that is refused counts as one event."""

    bodies: list[bytes] = field(default_factory=list)
    """Each event's JSON, as it was written."""
    records: list[dict[str, Any]] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)
    origins: list[int] | None = None
    """The message that each event came from; None if each message is one event."""
    unread: int = 0
    """How many of the last messages were left for later."""

    def refuse(self, body: bytes, reason: str) -> None:
        self.faults[len(self.bodies)] = reason
        self.bodies.append(body)
        self.records.append({})


def parse_messages(
    values: Sequence[bytes | None],
    unpack: Unpacker,
    refused: Mapping[int, str],
    enough: float = math.inf,
) -> Parsed:
    """Parse each message on its own. None is a tombstone, which holds no event.

    Those that are already ``refused`` are not looked at. Since lists of predictions multiply
    a batch, parsing stops once they have added ``enough`` bytes to it.
    """
    if not (unpack.insists or refused or None in values):
        bodies: Any = values
        if not _any_bushy(bodies):
            with suppress(*_ERRORS):
                records = list(map(_decode, bodies))
                if not (unpack.concerns(records) and any(map(unpack, records))):
                    return Parsed(list(bodies), records)
    parsed = Parsed()
    origins: list[int] = []
    for index, value in enumerate(values):
        if index in refused:
            parsed.refuse(value or b"", refused[index])
        elif value is not None:
            _add_message(parsed, value, unpack)
        enough -= sum(len(body) + _EVENT_BYTES for body in parsed.bodies[len(origins) + 1 :])
        origins += [index] * (len(parsed.bodies) - len(origins))
        if enough < 0:
            parsed.unread = len(values) - index - 1
            break
    parsed.origins = origins
    return parsed


def _any_bushy(bodies: Sequence[bytes]) -> bool:
    if max(map(len, bodies), default=0) < 2 * MAX_DEPTH:
        return False
    # Mostly there are few brackets in all, beside the one that opens each. The two differ by a bit.
    brackets = np.count_nonzero(np.frombuffer(b"".join(bodies), np.uint8) | 32 == ord("{"))
    return int(brackets) - len(bodies) >= MAX_DEPTH and any(map(_bushy, bodies))


def _bushy(body: bytes) -> bool:
    return body.count(b"{") + body.count(b"[") > MAX_DEPTH


def _value(body: bytes) -> tuple[bytes, Any]:
    """An object or a list, and its JSON made strict."""
    if not _bushy(body):
        with suppress(*_ERRORS):
            return body, _decode(body)
    text = body.decode("utf-8-sig")
    value = parse_line(text, lists=True)
    strict = text.startswith(("{", "[")) and "NaN" not in text and "Infinity" not in text
    return text.encode() if strict else _encode(value), value


def _add_message(parsed: Parsed, message: bytes, unpack: Unpacker) -> None:
    try:
        body, value = _value(message)
    except _ERRORS as error:
        kind = "a list of predictions" if message.lstrip()[:1] == b"[" else "a JSON object"
        parsed.refuse(message, f"the message is not {kind}: {error}")
        return
    try:
        if (events := unpack(value)) is None:
            parsed.bodies.append(body)
            parsed.records.append(value)
            return
        if _encode(value) != body.replace(b", ", b",").replace(b": ", b":").rstrip():
            events = unpack(_decode_spelt(body)) or events
        bodies = [b"" if isinstance(event, Fault) else _encode_spelt(event) for event in events]
    except _ERRORS as error:
        parsed.refuse(message, str(error))
        return
    for event, body in zip(events, bodies, strict=True):
        if isinstance(event, Fault):
            parsed.refuse(event.text.encode(errors="backslashreplace"), event.reason)
        else:
            parsed.bodies.append(body)
            parsed.records.append(_decode(body))


class _KnownClasses:
    def __init__(self, catalog: Catalog) -> None:
        self._classes = {model.baseline.classes for model in catalog.models.values()}

    def __contains__(self, name: object) -> bool:
        return any(classes.index(str(name)) >= 0 for classes in self._classes)


def catalog_decoder(settings: InputSettings, catalog: Catalog, *, ids: bool) -> Decoder:
    """Reads only known classes, or one odd message could make a whole batch very wide."""
    return Decoder(
        settings,
        catalog.fields,
        ids=ids or bool(catalog.audits),
        known=_KnownClasses(catalog),
        inputs=catalog.inputs,
    )
