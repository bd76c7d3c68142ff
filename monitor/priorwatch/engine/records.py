"""What the learner publishes and is told. Each record's JSON form is public."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from numpy.typing import NDArray

from priorwatch.arrays import Floats
from priorwatch.engine.convertible import Plain
from priorwatch.engine.rows.events import Coded
from priorwatch.words import count, describe_move, threshold

AlertKind = Literal["prior_shift", "other_drift", "data_quality", "silence", "performance"]
State = Literal["too_little_data", "stable", "shifted", "drifted", "unreliable", "too_weak"]


class Policy(Struct, Plain, frozen=True, kw_only=True):
    """A numbered rule: ``corrected`` is proportional to ``calibrated ** power * weights``."""

    model: str
    segment: str | None = None
    version: int
    """Counts up from 0 within a model, across its segments."""
    row: int
    """How many of the model's rows came before it."""
    ts: datetime | None
    applied: dict[str, float]
    weights: dict[str, float]
    power: float = 1.0
    threshold: float | None
    raw_threshold: float | None
    caution: float = 1.0
    """The first class's odds are multiplied by this for the decision, to keep review capacity."""
    reason: str
    baseline: str
    """The fingerprint of the baseline that it is meant for."""
    proposed: dict[str, object] | None = None
    """In shadow mode, the ``applied`` and thresholds that would have been put in force."""

    def __repr__(self) -> str:
        raw = self.raw_threshold
        cut = [] if raw is None else [f"raw threshold {threshold(raw)}"]
        parts = [f"version {self.version} from row {self.row:,}", *cut, self.reason]
        return f"<Policy of {_whose(self.model, self.segment)}: {'; '.join(parts)}>"


class Alert(Struct, Plain, frozen=True, kw_only=True):
    """One incident starting, changing or ending. Every record of an incident has its ``id``."""

    id: str
    model: str
    segment: str | None = None
    kind: AlertKind
    status: Literal["firing", "resolved"]
    update: int = 0
    """0 when the incident opens; counts up with each later record of it."""
    row: int
    onset_row: int
    ts: datetime | None
    onset_ts: datetime | None = None
    message: str
    details: dict[str, object] = {}

    def __repr__(self) -> str:
        whose = _whose(self.model, self.segment)
        return f"<Alert of {whose}: {self.kind} {self.status} at row {self.row:,}; {self.message}>"


class Command(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An operator's order. ``release`` hands control back to the learner, and ``accept`` makes the
    present the normal for alerts."""

    action: Literal["freeze", "pin", "rollback", "release", "accept"]
    model: str | None = None
    """Unset: the only model."""
    segment: str | None = None
    prior: dict[str, float] | None = None
    """For ``pin``. Classes left out share the rest as they did in the reference."""
    version: int | None = None
    """For ``rollback``. Unset: the policy before the current one."""
    note: str = ""


class Status(Struct, Plain, frozen=True, kw_only=True):
    """Where one model or segment stands."""

    model: str
    segment: str | None
    state: State
    rows: int
    rejected: int
    ts: datetime | None
    reference: dict[str, float]
    estimate: dict[str, float]
    low: dict[str, float]
    high: dict[str, float]
    cross_check: dict[str, float] | None
    """The confusion-matrix estimate; None while it cannot be solved."""
    statistic: float
    """The guarded statistic as a multiple of the level that alerts."""
    misfit: float
    correction: dict[str, float]
    """The factors of the rule that says how far to correct, and the ``share`` that results."""
    accepted: dict[str, float] | None
    """The shares that an operator has accepted as normal."""
    policy: Policy
    frozen: bool
    """Whether an operator holds the policy."""
    hold: dict[str, object] | None
    """The order that holds it: its ``reason``, with the note, and its ``row`` and ``ts``."""
    incidents: list[Alert]
    expected: dict[str, float | None]
    """Label-free performance; empty under a gross fault."""
    labels: dict[str, object]
    """What late labels say; empty without them."""
    observed: list[float]
    """Recent shares of the baseline's score cells."""
    fitted: list[float]
    """The shares that the best mixture of the reference's classes gives those cells."""
    inputs: list[dict[str, Any]] = []
    """The watched inputs in recent rows, likeliest cause first, each with its histograms."""
    slices: list[dict[str, Any]] = []
    """Where the scores of those rows clearly differ from the reference's."""
    slices_that_lost: list[dict[str, Any]] = []
    """Where recently labelled rows err more than their scores promise."""

    def __repr__(self) -> str:
        parts = [f"{self.state.replace('_', ' ')} after {count(self.rows, 'row')}"]
        if self.state in ("stable", "shifted", "drifted"):
            parts.append(describe_move(self.reference, self.estimate, self.low, self.high))
        parts += [f"policy {self.policy.version}{', frozen' * self.frozen}"]
        parts += [f"open: {alert.kind}" for alert in self.incidents[:3]]
        return f"<Status of {_whose(self.model, self.segment)}: {'; '.join(parts)}>"


class Guess(NamedTuple):
    """After each block, the best guess at the probabilities of the rows that follow it.

    They are proportional to ``calibrated ** power * weights``, whatever policy is in force.
    """

    weights: Floats
    below: Floats
    above: Floats
    """``(blocks, K)``: how far the true shares may be from the mean of those, over many rows."""
    power: Floats


class Timeline(NamedTuple):
    """One model's blocks, as columns. ``ts`` is in microseconds or ``NO_TIME``; NaN is null."""

    model: str
    columns: dict[str, NDArray[Any]]
    segment: Coded | None
    """Missing for a block of the whole model."""
    guess: Guess | None = None


class Update(NamedTuple):
    """What the learner has to publish."""

    policies: list[Policy]
    alerts: list[Alert]
    timelines: list[Timeline]

    @classmethod
    def join(cls, updates: list["Update"]) -> "Update":
        """Several updates, one after another."""
        return cls(
            [policy for update in updates for policy in update.policies],
            [alert for update in updates for alert in update.alerts],
            [timeline for update in updates for timeline in update.timelines],
        )


def _whose(model: str, segment: str | None) -> str:
    return (model or "no model") + (f" in {segment}" if segment else "")
