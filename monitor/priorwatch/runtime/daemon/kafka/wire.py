"""What workers tell each other through the internal topics, each message with its version."""

from datetime import datetime
from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import Struct

from priorwatch.engine.records import Command, Policy
from priorwatch.engine.rows.bundles import Runs
from priorwatch.engine.stored.migrations import migrate, version_of
from priorwatch.errors import InputError

_KIND = "message"


class Mark(Struct, frozen=True):
    """How far a scorer has come in one input partition."""

    partition: int
    end: int | None
    """The offset after the last message scored; None before this scorer's first."""
    time: int | None
    """The event time reached there, in microseconds."""
    state: Literal["behind", "current", "quiet"]
    """Working off a backlog; keeping up with arrivals; or at the end, with none for a while."""
    skew: int | None = None
    """How far its clock is ahead of the others', in microseconds; None while that is not known."""


class Report(Struct, frozen=True, tag=True, rename={"marks": "partitions"}):
    """The summaries of one scorer commit, or some of them."""

    marks: list[Mark]
    top: int
    """The latest time in the commit's marks. A row beyond it is a stray, and is not waited for."""
    summaries: list[bytes]
    rejects: dict[str, int] = {}
    """Rows rejected, by reason."""
    unscored: dict[int, int] = {}
    """By input partition, about how many events are left."""
    runs: list[Runs] = []
    """For each of ``summaries``, the models that share it. Not from 0.1.0."""


class Scores(Struct, frozen=True, tag=True):
    """Scored events of one model, unthinned, for late labels to be joined to."""

    model: str
    baseline: str
    ids: list[str | None]
    ts: bytes
    """int64, little-endian."""
    calibrated: bytes
    """float32, little-endian, row by row."""
    details: bytes = b""
    """Likewise: the decision, audit probability or 0, raw score and cost fields. Not from 0.1.0."""
    inputs: bytes = b""
    """The inputs' bins, row by row."""


class Labels(Struct, frozen=True, tag=True):
    """Late labels, as text."""

    ids: list[str | None]
    labels: list[str | None]
    rejected: int = 0
    reason: str = ""
    """How many more could not be used, and why the first could not."""
    restarted: bool = False
    """Whether the label group had no offsets, and so began at the topic's start."""


class Order(Struct, frozen=True, tag=True):
    """An operator's command. It lapses, so that it cannot be obeyed after they have given up."""

    id: str
    command: Command
    expires: float


class Progress(Struct, frozen=True, tag=True):
    """Where the learner stands, by which scorers pace themselves."""

    rows: int
    received: dict[int, int]
    """Per input partition, the ``end`` of its latest mark."""
    time: int | None
    """Received events after this time are held up by a backlog; None if there are none."""
    behind: int
    """How many partitions have a backlog."""
    waiting: list[int]
    """Partitions whose scorers should report, even with nothing to score."""
    question: str
    """Changes whenever such a report is wanted anew."""


class Reply(Struct, frozen=True, tag=True):
    """What became of an ``Order``. Policies that it led to come just before it."""

    id: str
    refusal: str | None
    policies: list[tuple[str, str | None]]


class Issued(Struct, frozen=True, tag=True):
    """The policy now in force for a model or segment."""

    policy: Policy


ToLearner: TypeAlias = Report | Scores | Labels | Order
FromLearner: TypeAlias = Progress | Reply | Issued


def encode(record: ToLearner | FromLearner) -> bytes:
    """A message."""
    plain = msgspec.to_builtins(record, builtin_types=(bytes, datetime))
    if isinstance(record, Report):
        # Without this key, a 0.1.0 learner in a fleet that is being upgraded would skip the rows
        # as foreign. With it, it reaches the summaries, refuses their version, and makes way.
        plain["marks"] = []
    return msgspec.msgpack.encode({"priorwatch": version_of(_KIND)} | plain)


def decode_to_learner(data: bytes) -> ToLearner:
    """Raises ``msgspec.DecodeError`` for a foreign message, and ``InputError`` for a newer one."""
    record: ToLearner = msgspec.convert(_current(data), ToLearner)
    return record


def decode_from_learner(data: bytes) -> FromLearner:
    """Raises as :func:`decode_to_learner` does."""
    record: FromLearner = msgspec.convert(_current(data), FromLearner)
    return record


def _current(data: bytes) -> Any:
    try:
        plain = msgspec.msgpack.decode(data, type=dict[str, Any])
        return migrate(_KIND, msgspec.convert(plain.pop("priorwatch", 1), int), plain)
    except InputError as error:
        raise InputError(f"in an internal topic, {error}") from None
    except (ValueError, RecursionError) as error:
        raise msgspec.DecodeError(str(error)) from None
