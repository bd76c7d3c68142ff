"""What became of each label, and the one rule for a bad one."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Ints
from priorwatch.engine.alerts.incidents import Incidents, Topic
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.rows.clock import Point
from priorwatch.engine.rows.events import Coded, Events

FATES = ("joined", "corrected", "repeated", "too_late", "sampled_out", "unknown", "rejected")
"""Every label has one. It is ``unknown`` until its event comes."""
JOINED, CORRECTED, REPEATED, TOO_LATE, SAMPLED_OUT, UNKNOWN, REJECTED = range(7)
LOST = Topic("data_quality", cause="labels")
_ADVICE = {
    "too_late": "came after their events were forgotten; raise labels.horizon",
    "sampled_out": (
        "are of events that did not fit in memory, for which the others stand in; "
        "raise labels.memory_mb to keep more"
    ),
    "unknown": (
        "match no event; check that their ids are spelt as the events' are (input.id), that those "
        "have a baseline, and that labels.horizon, and on Kafka the summaries' retention, cover "
        "their delay"
    ),
    "rejected": "cannot be used; check input.id and input.label",
}
_LOSSES = ("too_late", "unknown", "rejected")
_LEAST_LABELS, _ALARMING, _CALM = 50, 0.2, 0.05


class Screened(NamedTuple):
    """Late labels. Each row is among the first three, or among the ``rejects``."""

    ids: list[str | None]
    labels: Coded
    rows: Ints
    rejects: dict[int, str]


def screen(events: Events, size: int, catalog: Catalog | None) -> Screened:
    """Set aside, with its reason, each of ``size`` labels that cannot be used. The rest go on.

    Without a catalog, as when one is being fitted, a label may name any class.
    """
    ids = list(events.ids or [None] * size)
    codes, names = events.label or Coded(np.full(size, -1), [])
    classes = [model.baseline.classes for model in catalog.models.values()] if catalog else []
    strange = [bool(classes) and all(each.index(name) < 0 for each in classes) for name in names]
    bad = np.append(np.array(strange, bool), True)[codes]
    rejects = {
        row: f"no model has the class {names[codes[row]][:80]!r}"
        if codes[row] >= 0
        else "the label is missing"
        for row in np.flatnonzero(bad).tolist()
    }
    if None in ids:
        rejects |= {row: "the id is missing" for row, name in enumerate(ids) if name is None}
    rejects |= events.faults
    rows = np.setdiff1d(np.arange(size), list(rejects), assume_unique=True)
    ids = [ids[row] for row in rows.tolist()] if rejects else ids
    return Screened(ids, Coded(codes[rows], names), rows, dict(sorted(rejects.items())))


class LabelAccounts(Struct):
    """Counts of the labels that came by id, of all models together."""

    counts: dict[str, int] = {}
    judged: dict[str, int] = {}
    """The counts when they were last looked at for an alert."""
    reason: str = ""
    """Why the first rejected label was."""

    def add(self, counts: Mapping[str, int], reason: str = "") -> None:
        """Enter more labels, or move some that were unknown."""
        self.counts = {fate: self.counts.get(fate, 0) + counts.get(fate, 0) for fate in FATES}
        self.reason = self.reason or reason

    def report(self) -> dict[str, object]:
        """For a status."""
        return {"received": dict.fromkeys(FATES, 0) | self.counts, "warnings": self.warnings()}

    def warnings(self, cut: bool = False) -> list[str]:
        """A line for each way in which labels were lost. ``cut``: the log's end was not read."""
        unread = ". They may just be of rows past --until" * cut
        return [
            self._line(self.counts, fate) + unread * (fate == "unknown")
            for fate in _ADVICE
            if self.counts.get(fate, 0) > 0
        ]

    def judge(self, incidents: Incidents, now: Point) -> None:
        """Alert while many labels are lost. Call it only when no event is waiting to be read."""
        new = {fate: count - self.judged.get(fate, 0) for fate, count in self.counts.items()}
        if (labels := sum(new.values())) < _LEAST_LABELS and min(new.values(), default=0) >= 0:
            return
        self.judged, lost = dict(self.counts), sum(new[fate] for fate in _LOSSES)
        if lost <= _CALM * labels:
            incidents.resolve(LOST, now, "labels find their events again")
        elif lost > _ALARMING * labels >= _ALARMING * _LEAST_LABELS and LOST not in incidents:
            message = self._line(new, max(_LOSSES, key=new.__getitem__))
            incidents.fire(LOST, now, message, {"cause": "labels_lost"} | new)

    def _line(self, counts: Mapping[str, int], fate: str) -> str:
        example = f" ({self.reason})" if fate == "rejected" and self.reason else ""
        return f"{counts[fate]:,} of {sum(counts.values()):,} labels {_ADVICE[fate]}{example}"
