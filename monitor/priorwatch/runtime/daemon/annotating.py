"""Adding what was made of each event to its JSON, leaving the bytes that were there as they are."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from priorwatch.engine.catalog import Catalog
from priorwatch.engine.rows.classes import Classes
from priorwatch.engine.scored import AUDIT_COLUMNS, Scored

_NUMBER_BYTES = 24
_UNCORRECTED = b',"uncorrected":true'
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.encode


class Annotators:
    """For any model of a catalog."""

    def __init__(self, catalog: Catalog) -> None:
        models = [*catalog.models.values(), *catalog.generic]
        kinds = {model.baseline.classes for model in models}
        shared = {classes: _Annotator(classes, bool(catalog.audits)) for classes in kinds}
        self._by_baseline = {m.baseline.fingerprint: shared[m.baseline.classes] for m in models}
        actions = {action for model in models for action in model.costs.actions}
        self.room = max(each.room for each in shared.values())
        """The most bytes that are added to an event."""
        self.room += max(len(_encode(action)) for action in actions)

    def annotate(
        self, parts: Iterable[Scored], bodies: list[bytes], records: list[dict[str, Any]]
    ) -> list[bytes | None]:
        """Each event's corrected form; None for one that is in no part."""
        alike: dict[tuple[_Annotator, bool, bytes], list[Scored]] = {}
        for part in (part for part in parts if len(part.rows)):
            annotator = self._by_baseline[part.model.baseline.fingerprint]
            alike.setdefault((annotator, part.uncorrected, _encode(part.actions)), []).append(part)
        outputs: list[Any] = [None] * len(bodies)
        for (annotator, *_), group in alike.items():
            if len(group[0].rows) == len(outputs):
                outputs = annotator.annotate(group, bodies, records)
            else:
                rows = _joined(group, "rows").tolist()
                own = [bodies[row] for row in rows], [records[row] for row in rows]
                for row, output in zip(rows, annotator.annotate(group, *own), strict=True):
                    outputs[row] = output
        return outputs


class _Annotator:
    """For the models that have these classes."""

    def __init__(self, classes: Classes, audits: bool) -> None:
        self._shown = slice(None if classes.per_class else 1, None)
        suffixes = [f"_{name}" for name in classes.names] if classes.per_class else [""]
        names = [kind + suffix for kind in ("calibrated", "corrected") for suffix in suffixes]
        names += ["decision", "policy", *AUDIT_COLUMNS * audits]
        self._names = frozenset([*names, "uncorrected"])
        self._keys = [b",%b:" % _encode(name) for name in names]
        self.room = sum(map(len, self._keys)) + _NUMBER_BYTES * len(names)

    def annotate(self, parts: list[Scored], bodies: list[bytes], records: list[Any]) -> list[bytes]:
        """Given just the bodies and records of these parts, which have the same actions."""
        if self._names & set().union(*records):
            clear = map(self._names.isdisjoint, records)
            bodies = [b if ok else self._make_way(b) for b, ok in zip(bodies, clear, strict=True)]
        stages = (_joined(parts, stage)[:, self._shown] for stage in ("calibrated", "corrected"))
        scores, size = _spelt(np.vstack([each.T for each in stages]).ravel()), len(bodies)
        values = [scores[start : start + size] for start in range(0, len(scores), size)]
        actions = np.array([_encode(action) for action in parts[0].actions], object)
        values += [actions[_joined(parts, "decision")].tolist(), _spelt(_joined(parts, "policy"))]
        if parts[0].audit_probability is not None:
            values += [_spelt(_joined(parts, name)) for name in AUDIT_COLUMNS]
        pieces: list[Iterable[bytes]] = [[body.rstrip()[:-1] for body in bodies]]
        for key, own in zip(self._keys, values, strict=False):
            pieces += [repeat(key), own]
        end = _UNCORRECTED * parts[0].uncorrected + b"}"
        return list(map(b"".join, zip(*pieces, repeat(end), strict=False)))

    def _make_way(self, body: bytes) -> bytes:
        """Keep an event's own ``decision``, say, as ``input_decision``."""
        members = _members(body)
        for name in sorted(self._names & members.keys()):
            moved = f"input_{name}"
            while moved in members:
                moved = f"input_{moved}"
            members[moved] = members.pop(name)
        return _encode(members)


def _joined(parts: Sequence[Scored], name: str) -> NDArray[Any]:
    return np.concatenate([getattr(part, name) for part in parts])


def _spelt(numbers: NDArray[Any]) -> list[bytes]:
    return _encode(numbers.tolist())[1:-1].split(b",")
