"""Scorer, joiner and learner in one process.

A row is corrected using earlier rows only, and the output does not depend on how rows were batched.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Ints
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.labels.joiner import Joiner, JoinerState, labelled_rows
from priorwatch.engine.learner import Learner
from priorwatch.engine.policy.rules import RuleTable, in_force
from priorwatch.engine.records import Alert, Policy, Update
from priorwatch.engine.rows.events import Coded, Events
from priorwatch.engine.scorer import Calibrated, Scored, prepare
from priorwatch.engine.stored.codec import pack, unpack
from priorwatch.errors import InputError


class Output(NamedTuple):
    """Every row of the batch is in ``parts``, ``uncorrected`` or ``rejects``."""

    parts: list[Scored]
    rejects: dict[int, str]
    update: Update
    uncorrected: list[Scored]

    @property
    def decided(self) -> list[Scored]:
        """All that is published."""
        return self.parts + self.uncorrected


class _EngineState(Struct):
    learner: dict[str, bytes]
    joiner: JoinerState


class Engine:
    """The whole job for a file, a followed file or the library."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.learner = Learner(catalog)
        self.joiner = Joiner(catalog)
        self._by_id = bool(catalog.labels.file or catalog.labels.topic)
        self._unsent: list[Update] = []

    @classmethod
    def restore(cls, catalog: Catalog, snapshot: bytes, refit: bool = False) -> "Engine":
        """Resume from :meth:`snapshot`; see :meth:`Learner.restore` for ``refit``."""
        stored = unpack("engine state", snapshot, _EngineState)
        engine = cls(catalog)
        engine.learner = Learner.restore(catalog, stored.learner, refit)
        engine.joiner = Joiner(catalog, stored.joiner)
        return engine

    def snapshot(self) -> bytes:
        """All state, as versioned data."""
        return pack("engine state", _EngineState(self.learner.snapshot(), self.joiner.state))

    def feed(self, events: Events) -> Output:
        """Score a batch and learn from it."""
        parts, rejects, summaries, uncorrected = prepare(events, self.catalog)
        starts = {part.model.name: self.learner.rows_of(part.model.name) for part in parts}
        known = (part.model for part in parts if self.learner.follows(part.model.name))
        tables = {model.name: self.learner.table(model) for model in known}
        for part in parts if self.catalog.expects_labels else ():
            self._take_labels(events, part, starts[part.model.name])
        update = Update.join([*self._unsent, *map(self.learner.update, summaries)])
        self._unsent = []
        issued: dict[str, list[Policy]] = {name: [] for name in starts}
        for policy in update.policies:
            issued.get(policy.model, []).append(policy)
        scored = []
        for part in parts:
            # A new model's first policies are among those just issued, and override its table.
            table = tables.get(name := part.model.name) or self.learner.table(part.model)
            scored.append(_score(part, table, issued[name], starts[name]))
        if len(summaries) > 1:
            places = {part.model.name: part.rows for part in parts}

            def place(record: Policy | Alert) -> int:
                if (rows := places.get(record.model)) is None:
                    return len(events)
                return int(rows[min(max(record.row - starts[record.model] - 1, 0), len(rows) - 1)])

            update.policies.sort(key=place)
            update.alerts.sort(key=place)
        return Output(scored, rejects, update, uncorrected)

    def add_labels(self, ids: Sequence[str | None], labels: Coded, ts: Ints | None = None) -> None:
        """Take labels by id. Each is due once its ``ts`` and the delay have both passed."""
        for labelled in self.joiner.match(ids, labels, ts):
            self._unsent.append(self.learner.learn(labelled))

    def finish(self) -> Update:
        """Close the last blocks."""
        updates, self._unsent = self._unsent, []
        return Update.join([*updates, self.learner.finish()])

    def _take_labels(self, events: Events, part: Calibrated, start: int) -> None:
        delay, row = self.catalog.labels.delay, np.arange(start, start + len(part.rows))
        if isinstance(delay, timedelta) and events.ts is None and not start:
            raise InputError("a label delay in time needs a time column; give the delay in rows")
        if not self._by_id:
            found = [labelled_rows(part.model, part.pooled, part.labels, part.ts, row, delay)]
        elif (known := events.ids) is not None:
            ids = [known[index] for index in part.rows.tolist()]
            found = self.joiner.remember(part.model.name, ids, part.pooled, part.ts, row)
        else:
            found = []
        self._unsent += map(self.learner.learn, found)


def _score(part: Calibrated, table: RuleTable, issued: list[Policy], start: int) -> Scored:
    """Score each row under the policy that was in force when it came."""
    if not issued:
        return part.under(table, part.segment)
    baseline = part.model.baseline
    places = [(segment, 0) for segment in baseline.segment_index.values()]
    places += [(baseline.segment_index[policy.segment], policy.row) for policy in issued]
    segments, rows = np.array(places).T
    index = in_force(part.segment, np.arange(start, start + len(part.rows)), segments, rows)
    return part.under(table.extended(RuleTable.of(issued, baseline.classes.names)), index)
