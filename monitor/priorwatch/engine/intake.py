"""Whether events arrive at all, and in a fit state: ``silence`` and ``data_quality`` alerts."""

from datetime import timedelta
from math import ceil, log

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Bools, Ints
from priorwatch.engine.blocks import MICROSECOND
from priorwatch.engine.events import NO_TIME
from priorwatch.engine.incidents import Incidents, Point, Topic
from priorwatch.engine.summary import Summary

_KEEP = 0.5 ** (1 / 256)
_SURGE, _CALM = 0.05, 0.02
"""The fading shares of rejected rows at which a surge begins and ends."""
_LEAST_SILENCE = timedelta(minutes=15) // MICROSECOND
_OPEN = 2**62

REJECTS = Topic("data_quality", cause="rejects")
SILENCE = Topic("silence")


class Intake(Struct):
    """Counts of one key's rows."""

    accepted: int = 0
    rejected: int = 0
    share: float = 0.0
    """The fading share of rejects, as of row ``read_then``."""
    read_then: int = 0
    holds: list[tuple[int, int]] = []
    """The latest surges, as accepted rows before and at the end of each."""
    heard: int | None = None
    """The wall-clock time at which ``heard_rows`` was first seen."""
    heard_rows: int = 0
    longest_gap: int = 0

    def count(self, summary: Summary, incidents: Incidents) -> None:
        """Count a summary's rows, and fire or resolve a surge of rejects."""
        self.holds = self.holds[-2:]
        before = self.accepted + self.rejected
        if not len(summary) or not (summary.rejected.any() or REJECTS in incidents):
            self.accepted += summary.rows
            return
        read = before + summary.counts.cumsum()
        accepted = self.accepted + (summary.counts * ~summary.rejected).cumsum()

        def settle(until: int) -> None:
            if REJECTS not in incidents:
                return
            end = self.read_then + ceil(log(_CALM / self.share) / log(_KEEP))
            if end <= until:
                place = int(np.searchsorted(read, end))
                row = int(accepted[place] - max(read[place] - end, 0) * ~summary.rejected[place])
                self.holds[-1] = (self.holds[-1][0], row)
                incidents.resolve(REJECTS, Point(row, summary.ts[place]), "rows are readable again")

        for place in np.flatnonzero(summary.rejected).tolist():
            count, now = int(summary.counts[place]), int(read[place])
            settle(now - count)
            self.share = self.share * _KEEP ** (now - self.read_then) + 1 - _KEEP**count
            self.read_then = now
            if self.share > _SURGE and REJECTS not in incidents:
                self.holds.append((int(accepted[place]), _OPEN))
                incidents.fire(
                    REJECTS,
                    Point(accepted[place], summary.ts[place]),
                    f"over {_SURGE:.0%} of recent rows were rejected, so the policy is held; "
                    "the rejects give each reason",
                )
        settle(int(read[-1]))
        self.accepted, self.rejected = int(accepted[-1]), int(read[-1] - accepted[-1])

    def held(self, rows: Ints) -> Bools:
        """Whether a surge was on just before each of these row counts was reached."""
        held = np.zeros(len(rows), bool)
        for start, end in self.holds:
            held[np.searchsorted(rows, start, "right") : np.searchsorted(rows, end, "right")] = True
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
                incidents.resolve(SILENCE, point, "events are arriving again")
            self.heard, self.heard_rows = now, read
            return changed
        allowed = limit // MICROSECOND if limit else max(_LEAST_SILENCE, self.longest_gap * 3 // 2)
        if now - self.heard <= allowed or SILENCE in incidents:
            return False
        fire_silence(incidents, point, now - self.heard)
        return True


def fire_silence(incidents: Incidents, now: Point, gap: int) -> None:
    """Open ``silence`` for a gap, in microseconds, that lasts until ``now``."""
    onset = Point(now.row, now.clock - gap if now.clock != NO_TIME else NO_TIME)
    message = f"no events for {timedelta(seconds=round(gap / 1e6))}; the last policy stays in force"
    incidents.fire(SILENCE, now, message, {"seconds": gap / 1e6}, onset)
