"""Events out of JSON messages, and the same messages with their corrections added."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.scorer import AUDIT_COLUMNS, Scored
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.layouts import Unpacker
from priorwatch.settings.input import InputSettings
from priorwatch_connectors.files.jsonlines import MAX_DEPTH, parse_line
from priorwatch_connectors.files.rows import Fault

_NUMBER_BYTES = 24
_UNCORRECTED = b',"uncorrected":true}'
_AUDIT = b'%b,"audit":%b,"audit_probability":%b}'
_EVENT_BYTES = 300
"""About what an event takes in memory, beside its text."""
_ERRORS = (msgspec.DecodeError, RecursionError, ValueError)
_decode = msgspec.json.Decoder(dict[str, Any]).decode
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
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
        if max(map(len, bodies), default=0) < 2 * MAX_DEPTH or not any(map(_bushy, bodies)):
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


class Annotators:
    """Adds what was made of each event to its JSON, for any model of a catalog."""

    def __init__(self, catalog: Catalog) -> None:
        models = [*catalog.models.values(), *catalog.generic]
        self._by_baseline = {
            model.baseline.fingerprint: _Annotator(model, bool(catalog.audits)) for model in models
        }
        actions = {action for model in models for action in model.costs.actions}
        self.room = max(each.room for each in self._by_baseline.values())
        """The most bytes that are added to an event."""
        self.room += max(len(_encode(action)) for action in actions)

    def annotate(
        self, parts: Iterable[Scored], bodies: list[bytes], records: list[dict[str, Any]]
    ) -> list[bytes | None]:
        """Each event's corrected form; None for one that is in no part."""
        outputs: list[Any] = [None] * len(bodies)
        for part in parts:
            annotate = self._by_baseline[part.model.baseline.fingerprint].annotate
            if len(part.rows) == len(outputs):
                outputs = annotate(part, bodies, records)
            elif rows := part.rows.tolist():
                chosen = annotate(part, [bodies[n] for n in rows], [records[n] for n in rows])
                for row, output in zip(rows, chosen, strict=True):
                    outputs[row] = output
        return outputs


class _Annotator:
    """Adds one model's fields to events' JSON, leaving the bytes that were there as they are."""

    def __init__(self, model: Model, audits: bool) -> None:
        classes = model.baseline.classes
        self._per_class = classes.per_class
        suffixes = [f"_{name}" for name in classes.names] if classes.per_class else [""]
        names = [kind + suffix for kind in ("calibrated", "corrected") for suffix in suffixes]
        self._names = frozenset(
            [*names, "decision", "policy", "uncorrected", *AUDIT_COLUMNS * audits]
        )
        fields = b"".join(b",%b:%%b" % _encode(name).replace(b"%", b"%%") for name in names)
        self._template = b"%b" + fields + b',"decision":%b,"policy":%d}'
        self.room = len(self._template) + _NUMBER_BYTES * (len(names) + 2)
        self.room += (len(_AUDIT) + _NUMBER_BYTES + len("false")) * audits

    def annotate(self, part: Scored, bodies: list[bytes], records: list[Any]) -> list[bytes]:
        """The corrected form of each event of ``part``, given just their bodies and records."""
        if self._names & set().union(*records):
            bodies = [self._make_way(body) for body in bodies]
        heads = [body.rstrip()[:-1] for body in bodies]
        decisions = map(
            [_encode(action) for action in part.actions].__getitem__, part.decision.tolist()
        )
        columns: Iterable[Any]
        if self._per_class:
            table = np.hstack([part.calibrated, part.corrected])
            columns = (
                (head, *_spelt(row), decision, policy)
                for head, row, decision, policy in zip(
                    heads, table, decisions, part.policy.tolist(), strict=True
                )
            )
        else:
            numbers = _spelt(part.calibrated[:, 1]), _spelt(part.corrected[:, 1])
            columns = zip(heads, *numbers, decisions, part.policy.tolist(), strict=True)
        template = self._template[:-1] + _UNCORRECTED if part.uncorrected else self._template
        outputs = list(map(template.__mod__, columns))
        if (audit := part.audit) is None:
            return outputs
        marks = zip(outputs, _spelt(audit), _spelt(part.audit_probability), strict=True)
        return [_AUDIT % (output[:-1], mark, chance) for output, mark, chance in marks]

    def _make_way(self, body: bytes) -> bytes:
        """Keep an event's own ``decision``, say, as ``input_decision``."""
        members = _members(body)
        for name in sorted(self._names & members.keys()):
            moved = f"input_{name}"
            while moved in members:
                moved = f"input_{moved}"
            members[moved] = members.pop(name)
        return _encode(members)


def _spelt(numbers: Any) -> list[bytes]:
    return _encode(numbers.tolist())[1:-1].split(b",")
