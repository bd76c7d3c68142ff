"""What a running daemon remembers for its metrics and pages. Every part of it is bounded."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import astuple

from priorwatch.engine.records import Alert, Policy, Status, Update
from priorwatch.runtime.daemon.overview import Overview
from priorwatch.runtime.daemon.past import Past, add_reasons, reasons_of

if TYPE_CHECKING:
    from priorwatch.engine.catalog import Catalog
    from priorwatch.engine.scored import Scored


@dataclass
class View:
    """The daemon at one moment. Its counts start when the process does."""

    started: float = field(default_factory=time.time)
    statuses: Sequence[Status] = ()
    strays: Sequence[Alert] = ()
    behind: int = 0
    """These three are the learner's last ``Overview``, on whichever worker it is."""
    past: Past = field(default_factory=Past)
    current: dict[tuple[str, str | None], Policy] = field(default_factory=dict)
    """The policy in force, by model and segment."""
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
            if rejects:
                add_reasons(self._now.rejects, reasons_of(rejects.values()))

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
            self._advance(status.policy for status in statuses)

    def show(self, overview: Overview | None, past: Past) -> None:
        """Take the past and, if there is a new one, the overview of a learner's last commit."""
        with self._lock:
            now = self._now
            now.past = past.copy()
            if overview is not None:
                now.statuses, now.strays, now.behind = astuple(overview)
                self._advance(status.policy for status in now.statuses)

    def add_policies(self, policies: Iterable[Policy]) -> None:
        """Note policies; one seen before is ignored."""
        with self._lock:
            self._advance(policies)

    def add(self, update: Update) -> None:
        """Note what a learner published, if nothing stores its past."""
        with self._lock:
            self._advance(update.policies)
            self._now.past.add(update)

    def keep_only(self, catalog: Catalog) -> None:
        """Forget what belongs to a model or a baseline that is gone."""
        with self._lock:
            now = self._now
            now.current = {key: each for key, each in now.current.items() if catalog.serves(each)}
            now.statuses = [status for status in now.statuses if catalog.find(status.model)]

    def _advance(self, policies: Iterable[Policy]) -> None:
        for policy in policies:
            old = self._now.current.get(key := (policy.model, policy.segment))
            if old is None or old.version < policy.version:
                self._now.current[key] = policy
