"""Scorer, joiner and learner in one process.

A row is corrected using earlier rows only, and the output does not depend on how rows were batched.
"""

from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Ints
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.joining.joiner import Joined, Joiner, JoinerState, when_due
from priorwatch.engine.joining.store import Page
from priorwatch.engine.kernel import BLOCK
from priorwatch.engine.labels.accounts import screen
from priorwatch.engine.learner import Learner
from priorwatch.engine.policy.rules import RuleTable, in_force
from priorwatch.engine.records import Alert, Policy, Update
from priorwatch.engine.reference.audit import keys_of, keys_of_rows
from priorwatch.engine.rows.clock import MICROSECOND
from priorwatch.engine.rows.events import NO_TIME, Events
from priorwatch.engine.rows.summary import UNDECIDED, Labelled
from priorwatch.engine.scored import Calibrated, Scored
from priorwatch.engine.scorer import prepare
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
        if not self._awaits_decisions or len(events) <= BLOCK:
            return self._feed(events)
        outputs, start = [], 0
        while start < len(events):
            stop = start + self._safe_rows(events, start)
            parts, rejects, update, raw = self._feed(events.take(start, stop))
            parts, raw = ([replace(p, rows=p.rows + start) for p in each] for each in (parts, raw))
            rejects = {row + start: why for row, why in rejects.items()}
            outputs.append(Output(parts, rejects, update, raw))
            start = stop
        return Output(
            [part for output in outputs for part in output.parts],
            {row: why for output in outputs for row, why in output.rejects.items()},
            Update.join([output.update for output in outputs]),
            [part for output in outputs for part in output.uncorrected],
        )

    def _feed(self, events: Events) -> Output:
        parts, rejects, summaries, uncorrected = prepare(events, self.catalog)
        starts = {part.model.name: self.learner.rows_of(part.model.name) for part in parts}
        known = (part.model for part in parts if self.learner.follows(part.model.name))
        tables = {model.name: self.learner.table(model) for model in known}
        if events.ids is None and not self.catalog.labels.by_id:
            parts = [self._numbered(part, starts[part.model.name]) for part in parts]
        labelled = parts if self.catalog.expects_labels else []
        pages = [self._take_labels(events, part, starts[part.model.name]) for part in labelled]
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
        for each, page in zip(scored, pages, strict=False):
            self._take_decisions(each, page, starts[each.model.name])
        if len(summaries) > 1:
            places = {part.model.name: part.rows for part in parts}

            def place(record: Policy | Alert) -> int:
                if (rows := places.get(record.model)) is None:
                    return len(events)
                return int(rows[min(max(record.row - starts[record.model] - 1, 0), len(rows) - 1)])

            update.policies.sort(key=place)
            update.alerts.sort(key=place)
        return Output(scored, rejects, update, uncorrected)

    def add_labels(self, labels: Events, size: int, skipped: Ints | None = None) -> dict[int, str]:
        """Take ``size`` labels by id, and say why any cannot be used.

        Each is due once its ``ts`` and the delay have both passed. ``skipped`` are the sorted keys
        of events that will never be fed, whose labels are passed over.
        """
        ids, classes, rows, rejects = screen(labels, size, self.catalog)
        keys = keys_of(ids)
        if skipped is not None and len(skipped):
            kept = skipped[skipped.searchsorted(keys, "right") - 1] != keys
            keys, rows = keys[kept], rows[kept]
            classes = classes._replace(codes=classes.codes[kept])
        known_at = None if labels.ts is None else labels.ts[rows]
        self._learn(self.joiner.match(keys, classes, known_at))
        self.learner.count_labels({"rejected": len(rejects)}, next(iter(rejects.values()), ""))
        return rejects

    def finish(self) -> Update:
        """Close the last blocks."""
        updates, self._unsent = self._unsent, []
        return Update.join([*updates, self.learner.finish()])

    @property
    def _awaits_decisions(self) -> bool:
        """Whether a row's own label comes or not according to its decision."""
        return self.catalog.labels.labels_for == "flagged" and not self.catalog.labels.by_id

    def _safe_rows(self, events: Events, start: int) -> int:
        """How many rows from ``start`` on can be decided before the label of any is due."""
        delay = self.catalog.labels.delay
        if not isinstance(delay, timedelta) or events.ts is None:
            return max(delay if isinstance(delay, int) else 0, BLOCK)
        ts = events.ts[start : start + 2**14]
        latest = np.maximum.accumulate(np.maximum(ts, self.learner.clock))
        earliest = np.minimum.accumulate(np.where(ts == NO_TIME, latest, ts))
        return max(int(np.count_nonzero(latest < earliest + delay // MICROSECOND)), BLOCK)

    def _numbered(self, part: Calibrated, start: int) -> Calibrated:
        """In a log without ids, a row's number stands for its id."""
        if not (self.catalog.expects_labels or self.catalog.audits):
            return part
        return part.keyed(keys_of_rows(np.arange(start, start + len(part.rows))), self.catalog)

    def _take_labels(self, events: Events, part: Calibrated, start: int) -> Page | None:
        """Hand on the labels that these rows have already, since some may be due among them."""
        settings = self.catalog.labels
        waits = (settings.delay, settings.default_after)
        if events.ts is None and not start and any(isinstance(w, timedelta) for w in waits):
            raise InputError("waiting a time for labels needs a time column; give the wait in rows")
        if self._awaits_decisions:
            return None
        rows = self._rows(part, np.full(len(part.rows), UNDECIDED), start)
        if not settings.by_id:
            self._take_own(part, rows, part.labels)
            return None
        page, joined = self.joiner.meet(rows, max(int(part.ts.max()), self.learner.clock))
        self._learn(joined)
        return page

    def _take_decisions(self, part: Scored, page: Page | None, start: int) -> None:
        self.learner.decided(part.model.name, start, part.decision)
        flagged = part.model.costs.flags[part.decision]
        if page is not None:
            self.joiner.keep(page, part.decision, flagged)
        elif self._awaits_decisions:
            rows = self._rows(part, part.decision, start)
            rows = replace(rows, due_row=rows.row + 1 + BLOCK)
            self._take_own(part, rows, np.where(flagged | (rows.audit > 0), part.labels, -1))

    def _rows(self, part: Calibrated, decision: Ints, start: int) -> Labelled:
        return replace(part.for_labels(decision), row=np.arange(start, start + len(part.rows)))

    def _take_own(self, part: Calibrated, rows: Labelled, labels: Ints) -> None:
        """Labels that came in their rows."""
        if (default := self.catalog.labels.default_label) is not None:
            labels = np.where(labels < 0, part.model.baseline.classes.index(default), labels)
        rows = replace(rows, labels=labels).take(labels >= 0)
        self._unsent.append(self.learner.learn(when_due(rows, self.catalog.labels)))

    def _learn(self, joined: Joined) -> None:
        self._unsent += map(self.learner.learn, joined.rows)
        self.learner.count_labels(joined.counts)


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
