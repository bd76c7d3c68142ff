"""What a running daemon remembers for its metrics and pages. Every part of it is bounded."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from priorwatch.engine.records import Alert, Policy, Status, Update
from priorwatch.report import trace

if TYPE_CHECKING:
    from priorwatch.engine.catalog import Catalog
    from priorwatch.engine.scorer import Scored

_RECENT = 500
_REASONS = 50


@dataclass
class View:
    """The daemon at one moment. Counts and lists start when the process does."""

    started: float = field(default_factory=time.time)
    statuses: Sequence[Status] = ()
    """Empty in a Kafka worker that is not the learner."""
    current: dict[tuple[str, str | None], Policy] = field(default_factory=dict)
    """The policy in force, by model and segment."""
    policies: deque[Policy] = field(default_factory=lambda: deque(maxlen=_RECENT))
    alerts: deque[Alert] = field(default_factory=lambda: deque(maxlen=_RECENT))
    timelines: dict[str, trace.Trace] = field(default_factory=dict)
    events: Counter[str] = field(default_factory=Counter)
    uncorrected: int = 0
    rejects: Counter[str] = field(default_factory=Counter)
    gaps: Counter[str] = field(default_factory=Counter)
    lag: dict[str, float] = field(default_factory=dict)


class History:
    """Written by the daemon's loop, and read through ``view`` by any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._now = View()

    def view(self) -> View:
        """A copy that will not change under its reader."""
        with self._lock:
            parts = vars(self._now).items()
            return View(**{k: v.copy() if hasattr(v, "copy") else v for k, v in parts})

    def count(self, parts: Iterable[Scored], rejects: Mapping[int, str], most_models: int) -> None:
        """Count accepted rows by model, and rejected ones by reason."""
        with self._lock:
            events = self._now.events
            for part in parts:
                if part.uncorrected:
                    self._now.uncorrected += len(part.rows)
                    continue
                name = part.model.name
                events[name if name in events or len(events) < most_models else ""] += len(
                    part.rows
                )
            known = self._now.rejects
            for reason, rows in Counter(rejects.values()).items():
                # What follows a colon is the row's own detail.
                kind = reason.partition(":")[0][:80]
                known[kind if kind in known or len(known) < _REASONS else "other"] += rows

    def count_gaps(self, source: str, number: int) -> None:
        """Count places in a source where rows may have been lost."""
        with self._lock:
            self._now.gaps[source] += number

    def set_lag(self, source: str, amount: float) -> None:
        """Note how far behind one source the daemon is."""
        with self._lock:
            self._now.lag[source] = amount

    def set_statuses(self, statuses: Sequence[Status]) -> None:
        """Replace every model's status."""
        with self._lock:
            self._now.statuses = statuses
            for status in statuses:
                self._advance(status.policy)

    def add_policies(self, policies: Iterable[Policy]) -> None:
        """Note policies; one seen before is ignored."""
        with self._lock:
            self._now.policies.extend(policy for policy in policies if self._advance(policy))

    def add(self, update: Update) -> None:
        """Note what the learner published."""
        self.add_policies(update.policies)
        with self._lock:
            self._now.alerts.extend(update.alerts)
            trace.extend(self._now.timelines, update.timelines)

    def keep_only(self, catalog: Catalog) -> None:
        """Forget what belongs to a model or a baseline that is gone."""
        with self._lock:
            now = self._now
            now.current = {key: each for key, each in now.current.items() if catalog.serves(each)}
            now.timelines = {key: line for key, line in now.timelines.items() if catalog.find(key)}
            now.statuses = [status for status in now.statuses if catalog.find(status.model)]

    def _advance(self, policy: Policy) -> bool:
        key = policy.model, policy.segment
        old = self._now.current.get(key)
        if old is not None and old.version >= policy.version:
            return False
        self._now.current[key] = policy
        return True
