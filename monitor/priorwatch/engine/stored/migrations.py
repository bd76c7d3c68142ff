"""From each released version of a format to the next, as plain data.

Nothing here knows the engine's classes. A field that a step leaves out starts from its fresh
value, so a step need only carry over what still means the same. ``fields.to_array`` opens a stored
array, and a step may give a NumPy array in its place.
"""

import struct
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from priorwatch.engine.stored.fields import to_array
from priorwatch.errors import InputError

Plain = dict[str, Any]


def _named(values: list[Any], names: str) -> Plain:
    """Name what version 1 stored by position. ``_`` drops a value."""
    return {name: v for name, v in zip(names.split(), values, strict=True) if name != "_"}


def _renamed(record: Plain, **new_names: str) -> Plain:
    """Rename some fields. ``_`` drops one."""
    return _named(list(record.values()), " ".join(new_names.get(name, name) for name in record))


def _same(content: Any) -> Any:
    return content


def _baselines_1(baselines: Plain) -> Plain:
    return {
        model: _renamed(old, clarity="r2")
        | {"sample": _named(old["sample"], "calibrated labels weights fields")}
        for model, old in baselines.items()
    }


def _summary_1(old: Plain) -> Plain:
    return _renamed(old, stream="segment", strangers="unknown_segments")


def _labelled_1(old: Plain) -> Plain:
    size = len(to_array(old["ts"]))
    # Keys only need to be spread evenly here: these labels have met their events.
    keys = np.random.default_rng(size).integers(-(2**63), 2**63, size)
    fill = {"raw": np.nan, "decision": -1, "audit": 0.0, "weight": 1.0, "previous": -1}
    columns = {name: np.full(size, value) for name, value in fill.items()}
    return old | columns | {"key": keys, "fields": np.zeros((size, 0))}


def _columns(stored: Any, names: str, axis: int = -1) -> Plain:
    """Name what version 1 kept side by side in one array."""
    return _named([part.copy() for part in np.moveaxis(to_array(stored), axis, 0)], names)


def _stages_1(old: Plain) -> Plain:
    """The windows start afresh, so an open incident waits for them before it may end."""
    evidence, joint, joint_prior, last = old["detector"]
    detector = _columns(evidence, "evidence onset_row onset_clock", axis=2)
    detector |= _columns(joint, "joint joint_onset_row joint_onset_clock joint_peak")
    detector |= _columns(last, "last_row last_clock") | {"joint_prior": joint_prior}
    phases = _columns(old["phases"][2], "phase news" + " _" * 8)
    aims, flags, mixed = old["actuator"]
    drifted, learnt = to_array(flags)[:, 0] > 0, to_array(old["misfit"][6])
    return {
        "buffers": _named(old["buffers"], "scores cells filled opened counters"),
        "tracker": _named(
            old["tracker"], "priors variance weights decided tallies jump_variance recent"
        ),
        "detector": detector,
        "lifecycle": {
            "phase": np.where(drifted, 2, phases["phase"] == 2),
            "news": phases["news"].astype(np.int64),
            "patience": np.full(len(drifted), 2000.0),
        },
        "traffic": {"mixed": mixed, "aim": to_array(aims)[0]},
    } | ({"first_rows": learnt} if learnt.size else {})


def _episodes_1(old: dict[int, Plain]) -> dict[int, Plain]:
    return {key: _renamed(episode, swinging="_", swings="_") for key, episode in old.items()}


def _label_state_1(old: Plain) -> Plain:
    """The recalibration is of another kind now, and starts afresh."""
    waiting, labelled = list(map(_labelled_1, old["waiting"])), to_array(old["helm"][-1])[0]
    return {"losses": old["losses"], "waiting": waiting, "labelled": int(labelled)}


def _joiner_1(old: Plain) -> Plain:
    """Version 1 kept each id's records one after another, and did not say how long each is."""
    from xxhash import xxh3_64_intdigest as digest

    def keys(ids: list[str]) -> Any:
        return np.array([digest(name.encode()) for name in ids], np.uint64).view(np.int64)

    ids, rows = [], []
    for name in reversed(dict.fromkeys(reversed(old["event_order"]))):
        rest = old["events"].get(name, b"")
        while len(rest) >= 18 + 8:
            sums = np.frombuffer(rest, "<f4", min((len(rest) - 18) // 4, 2000), 18).astype(float)
            size = next(  # A record's scores add up to 1, and the next begins with a model.
                (n for n in range(2, len(sums)) if _ends_record(rest, n, sums, len(old["models"]))),
                len(sums),
            )
            ids.append(name)
            rows.append((*struct.unpack_from("<Hqq", rest), sums[:size]))
            rest = rest[18 + 4 * size :]
    classes = max((len(row[-1]) for row in rows), default=2)
    records = [
        struct.pack("<qqqqhhH??ff", serial, ts, row, -(2**63), -1, -1, model, 0, 0, 0, np.nan)
        + np.pad(scores, (0, classes - len(scores))).astype("<f4").tobytes()
        for serial, (model, ts, row, scores) in enumerate(rows)
    ]
    order = np.argsort(hashed := keys(ids), kind="stable")
    page = {"keys": hashed[order], "records": b"".join(records[index] for index in order)}
    page |= {"weights": (1.0, 1.0), "end": 0, "newest": -(2**63)}
    events = {"classes": classes, "fields": 0, "serial": len(rows), "times": np.arange(0)}

    names = sorted({label for label, _ in old["labels"].values()})
    given = [(names.index(label), at, len(rows), 5, -1) for label, at in old["labels"].values()]
    early = np.column_stack([keys(list(old["labels"])), np.array(given, np.int64).reshape(-1, 5)])
    columns = list(early[np.argsort(early[:, 0], kind="stable")].T)
    return {
        "models": old["models"],
        "names": names,
        "events": events | {"pages": [page], "expired": []},
        "early": _named(columns, "key name known_at serial fate model"),
    }


def _ends_record(data: bytes, classes: int, scores: Any, models: int) -> bool:
    rest = data[18 + 4 * classes :]
    whole = len(rest) >= 18 + 8 and abs(scores[:classes].sum() - 1) < 1e-5
    return whole and int.from_bytes(rest[:2], "little") < models and rest[:4] != bytes(4)


def _policies_1(old: Plain) -> Plain:
    def draft(values: list[Any]) -> Plain:
        named = _named(values, "segment rule version row ts reason")
        return named | {"rule": _named(named["rule"], "prior power caution")}

    return old | {name: list(map(draft, old[name])) for name in ("current", "history")}


def _snapshot_1(old: Plain) -> Plain:
    steps: dict[str, Callable[[Any], Any]] = {
        "baseline": _same,
        "intake": _same,
        "incidents": _same,
        "ledger": _policies_1,
        "stages": _stages_1,
        "schedule": lambda values: _named(values, "prior power regret _"),
        "latest": lambda latest: _renamed(latest, shifted="_"),
        "episodes": _episodes_1,
        "labels": _label_state_1,
        "recent": _summary_1,
    }
    return {name: step(old[name]) for name, step in steps.items() if old[name] is not None}


def _engine_1(old: Plain) -> Plain:
    """Each model's snapshot has a version of its own."""
    return {"learner": old["learner"], "joiner": _joiner_1(old["joiner"])}


def _checkpoint_1(old: Plain) -> Plain:
    def position(values: list[Any]) -> Plain:
        return _named(values, "inode modified offset line mark serial")

    def header(values: list[Any]) -> Plain:
        return _named(values, "names delimiter line padded")

    def feed(state: Plain) -> Plain:
        return state | {
            "position": state["position"] and position(state["position"]),
            "header": state["header"] and header(state["header"]),
            "retired": list(map(position, state["retired"])),
            "headers": {serial: header(values) for serial, values in state["headers"].items()},
        }

    return old | {"feeds": {role: feed(state) for role, state in old["feeds"].items()}}


def _message_1(old: Plain) -> Plain:
    if old["type"] != "Report":
        return old
    return old | {"partitions": [_named(m, "partition end time state") for m in old["marks"]]}


def _state_topic_1(parts: Plain) -> Plain:
    unsent = [_named(r, "topic key value") for r in msgspec.msgpack.decode(parts["unsent"])]
    return parts | {"unsent": msgspec.msgpack.encode(unsent)}


STEPS: dict[str, list[Callable[[Any], Any]]] = {
    "baseline": [_baselines_1],
    "snapshot": [_snapshot_1],
    "engine state": [_engine_1],
    "monitor": [_same],
    "checkpoint": [_checkpoint_1],
    "policy cache": [_same],
    "summary": [_summary_1],
    "labels": [_labelled_1],
    "message": [_message_1],
    "state topic": [_state_topic_1],
}
"""Each format, with the step from its version 1 to 2, then from 2 to 3, and so on."""


def version_of(kind: str) -> int:
    """The version of a format that this release writes."""
    return len(STEPS[kind]) + 1


def refuse_newer(kind: str, version: int) -> None:
    """Raise ``InputError`` if only a later release can read this version."""
    if version > version_of(kind):
        raise InputError(
            f"the {kind} has format version {version}, from a newer release; this one reads up to "
            f"version {version_of(kind)}, so upgrade priorwatch"
        )


def migrate(kind: str, version: int, content: Any) -> Any:
    """Bring content up to this release's version. Raises ``ValueError`` if it is malformed."""
    refuse_newer(kind, version)
    if version < 1:
        raise ValueError(f"there is no version {version}")
    try:
        for step in STEPS[kind][version - 1 :]:
            content = step(content)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"it is not laid out as version {version} is: {error!r}") from error
    return content
