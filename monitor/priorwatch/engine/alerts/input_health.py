"""Whether events arrive at all, and in a fit state: ``silence`` and ``data_quality`` alerts."""

from bisect import bisect
from collections.abc import Sequence
from datetime import timedelta
from math import ceil, log
from typing import cast

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from priorwatch.arrays import Bools, Ints
from priorwatch.engine.alerts.incidents import Incidents, Topic
from priorwatch.engine.alerts.unknown_keys import Sightings, may_begin
from priorwatch.engine.records import Alert
from priorwatch.engine.rows.clock import MICROSECOND, Point, moment
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.rows.summary import NO_MODEL, Summary

_KEEP = 0.5 ** (1 / 256)
_SURGE, _CALM = 0.05, 0.01
"""The fading shares of rejected rows at which a surge begins and ends."""
_LEVELS = (_SURGE, 0.5, 0.95)
"""An alert says which of these a surge has passed, and is updated at the next."""
_LEAST_SILENCE = timedelta(minutes=15) // MICROSECOND
_LONGEST_HOLD = 10_000
"""Accepted rows after which learning goes on in spite of a surge, which must not blind it."""
_ONE_SEGMENT = 12
"""Rejects in a row from one segment that put a surge down to it."""
_MOST_MODELS = 100
"""Models without a baseline that are remembered, and get an incident each."""

REJECTS = Topic("data_quality", cause="rejects")
SILENCE = Topic("silence")
_SEGMENT = Topic("data_quality", cause="segment")


class InputHealth(Struct):
    """Counts of one key's rows."""

    accepted: int = 0
    rejected: int = 0
    share: float = 0.0
    """The fading share of rejects, as of row ``read_then``."""
    read_then: int = 0
    holds: list[tuple[int, int, int]] = []
    """The latest surges, as accepted rows before and at the end, and the one segment held."""
    suspect: tuple[int, int] = (0, 0)
    """The segment of the last reject, and how many in a row it has had."""
    heard: int | None = None
    """The wall-clock time at which ``heard_rows`` was first seen."""
    heard_rows: int = 0
    longest_gap: int = 0
    segments: Sightings = field(default_factory=Sightings)
    """Of segments that the reference lacks, by accepted rows."""
    models: dict[str, tuple[Sightings, int]] = {}
    """Of models without a baseline, by all rows read; each with the time of its last event."""

    def count(self, summary: Summary, incidents: Incidents, names: Sequence[str] = ()) -> None:
        """Count a summary's rows, and fire or resolve what they show."""
        if summary.unknown_segments or _SEGMENT in incidents:
            self._notice_segments(summary.accepted(), incidents)
        self._count_rejects(summary, incidents, names)
        for name, (sightings, _) in self.models.items():
            due = sightings.last + sightings.patience < self.accepted + self.rejected
            if due and _model(name) in incidents:
                self._follow_model(Summary.blank(name, np.arange(0)), incidents)

    def notice_model(self, summary: Summary, incidents: Incidents) -> None:
        """Take the rows of a model without a baseline, before their batch is counted."""
        if summary.model not in self.models and len(self.models) >= _MOST_MODELS:
            gone = next((name for name in self.models if _model(name) not in incidents), None)
            if gone is None:
                return
            del self.models[gone]
        self._follow_model(summary, incidents)

    def _follow_model(self, summary: Summary, incidents: Incidents) -> None:
        name, topic, read = summary.model, _model(summary.model), self.accepted + self.rejected
        sightings, clock = self.models.get(name) or (Sightings(), NO_TIME)
        rows = read + summary.counts.cumsum()[summary.rejected] - 1
        times = np.append(clock, summary.ts[summary.rejected])
        self.models[name] = sightings, int(times[-1])
        for row, index in sightings.turns(rows, read + summary.rows):
            if index is None:
                last = Point(0, times[np.searchsorted(rows, row)])
                incidents.resolve(topic, last, f"events of model {name!r} have stopped")
            else:
                message = (
                    f"model {name!r} has no baseline, so its events are neither corrected nor "
                    "watched; add a reference for it and reload"
                )
                # The row tells one incident's id from the next, also where events have no times.
                now, details = Point(0, times[index + 1]), {"cause": "unknown_model"}
                incidents.fire(topic, now, message, details, model=name, salt=row)

    def _notice_segments(self, rows: Summary, incidents: Incidents) -> None:
        starts = self.accepted + rows.counts.cumsum() - rows.counts
        seen = starts[rows.segment < 0] if rows.unknown_segments else starts[:0]
        named = np.minimum(may_begin(seen).cumsum(), len(rows.unknown_segments)) - 1
        for row, index in self.segments.turns(seen, self.accepted + rows.rows):
            if index is not None:
                message = (
                    f"segment {rows.unknown_segments[named[index]]!r} is not in the reference; "
                    "it and any other such segment follow the whole model's policy"
                )
                now = Point(row, rows.ts[np.searchsorted(starts, row)])
                incidents.fire(_SEGMENT, now, message, {"cause": "unknown_segment"})
            elif _SEGMENT in incidents and len(rows):
                now = Point(row, rows.ts[np.searchsorted(starts[1:], row, "right")])
                incidents.resolve(_SEGMENT, now, "rows of unknown segments have stopped")

    def _count_rejects(self, summary: Summary, incidents: Incidents, names: Sequence[str]) -> None:
        self.holds = self.holds[-2:]
        before = self.accepted + self.rejected
        if not len(summary) or not (summary.rejected.any() or REJECTS in incidents):
            self.accepted += summary.rows
            return
        read = before + summary.counts.cumsum()
        accepted = self.accepted + (summary.counts * ~summary.rejected).cumsum()

        last = incidents.open.get(REJECTS.key)
        told = cast(float, last.details.get("share", _SURGE)) if last else _SURGE

        def settle(until: int) -> None:
            if REJECTS not in incidents:
                return
            end = self.read_then + ceil(log(_CALM / self.share) / log(_KEEP))
            if end <= until:
                place = int(np.searchsorted(read, end))
                row = int(accepted[place] - max(read[place] - end, 0) * ~summary.rejected[place])
                start, latest, segment = self.holds[-1]
                self.holds[-1] = (start, min(row, latest), segment)
                incidents.resolve(REJECTS, Point(row, summary.ts[place]), "rows are readable again")

        for place in np.flatnonzero(summary.rejected).tolist():
            count, now = int(summary.counts[place]), int(read[place])
            settle(now - count)
            self.share = self.share * _KEEP ** (now - self.read_then) + 1 - _KEEP**count
            self.read_then = now
            segment = max(int(summary.segment[place]), 0)
            self.suspect = (
                segment,
                self.suspect[1] + count if segment == self.suspect[0] else count,
            )
            if REJECTS not in incidents:
                if self.share <= _SURGE:
                    continue
                segment *= self.suspect[1] >= _ONE_SEGMENT
                row = int(accepted[place])
                self.holds.append((row, row + _LONGEST_HOLD, segment))
                told = 0.0
            if (level := _LEVELS[max(bisect(_LEVELS, self.share) - 1, 0)]) > told:
                point, told = Point(int(accepted[place]), summary.ts[place]), level
                message = _surge(f"over {level:.0%}", summary.model, self.holds[-1][2], names)
                incidents.fire(REJECTS, point, message, {"cause": "rejects", "share": level})
        settle(int(read[-1]))
        self.accepted, self.rejected = int(accepted[-1]), int(read[-1] - accepted[-1])

    def restated(self, incidents: Incidents) -> list[Alert]:
        """The open incidents, oldest first, with a surge of rejects at its present share."""
        alerts = dict(incidents.open)
        if last := alerts.get(REJECTS.key):
            share = self.share * _KEEP ** (self.accepted + self.rejected - self.read_then)
            message = f"{share:.0%}{last.message.partition('%')[2]}"
            details = last.details | {"share": round(share, 4)}
            alerts[REJECTS.key] = replace(last, message=message, details=details)
        return sorted(alerts.values(), key=lambda alert: (alert.onset_row, alert.id))

    def held(self, rows: Ints, segments: Ints) -> Bools:
        """Whether a surge held each segment just before its row count was reached."""
        held = np.zeros(len(rows), bool)
        for start, end, segment in self.holds:
            span = slice(*np.searchsorted(rows, [start, end], "right"))
            held[span] = segments[span] == segment if segment else True
        return held

    def listen(self, now: int, limit: timedelta | None, incidents: Incidents) -> bool:
        """Fire or resolve ``silence`` by the wall clock. Returns whether the state changed."""
        point, read = Point(self.accepted, now), self.accepted + self.rejected
        if self.heard is None or read != self.heard_rows:
            # A model that is quiet every night is paged for only the first one.
            gap = now - self.heard if self.heard is not None and self.heard_rows else 0
            self.longest_gap = max(self.longest_gap, min(gap, 96 * 3 * _LEAST_SILENCE))
            changed = read != self.heard_rows and SILENCE in incidents
            if changed:
                quiet = now - (self.heard or now)
                message = f"events are arriving again after {_lasting(quiet)}"
                incidents.resolve(SILENCE, point, message, seconds=quiet / 1e6)
            self.heard, self.heard_rows = now, read
            return changed
        allowed = limit // MICROSECOND if limit else max(_LEAST_SILENCE, self.longest_gap * 3 // 2)
        if now - self.heard <= allowed or SILENCE in incidents:
            return False
        # How long it has lasted would be out of date by the time that anyone reads it.
        since = f"since {moment(self.heard):%Y-%m-%d %H:%M:%S} UTC"
        fire_silence(incidents, point, now - self.heard, since)
        return True


def _model(name: str) -> Topic:
    return Topic("data_quality", cause=f"model {name}")


def _surge(share: str, model: str, segment: int, names: Sequence[str]) -> str:
    rejected = f"{share} of the last few hundred rows were rejected"
    if model == NO_MODEL:
        return f"{rejected}; they count for no model, and the rejects give each reason"
    whose = f"all of segment {names[segment - 1]!r}, so its" if segment else "so the"
    return (
        f"{rejected}, {whose} policy is held for up to {_LONGEST_HOLD:,} rows; "
        "the rejects give each reason"
    )


def _lasting(gap: int) -> timedelta:
    return timedelta(seconds=round(gap / 1e6))


def fire_silence(incidents: Incidents, now: Point, gap: int, when: str = "") -> None:
    """Open ``silence`` for a gap, in microseconds, that lasts until ``now``."""
    onset = Point(now.row, now.clock - gap if now.clock != NO_TIME else NO_TIME)
    message = f"no events {when or f'for {_lasting(gap)}'}; the last policy stays in force"
    incidents.fire(SILENCE, now, message, {"seconds": gap / 1e6}, onset)
