"""Puts the scorers' summaries back in order of event time.

Partitions catch up at different speeds, and need not carry the same classes. Taken as they
arrive, their rows would look like a prior that swings. So a row is held until every partition has
reached its time, or has since been seen to have nothing more.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import starmap, zip_longest

import numpy as np

from priorwatch.arrays import Ints
from priorwatch.engine.rows.bundles import Bundle, by_owner
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.rows.summary import NO_MODEL, Summary
from priorwatch.runtime.daemon.kafka.wire import Mark, Report

MAX_HELD_BYTES = 64 << 20
"""Beyond this, the oldest rows go on without waiting."""
_PROMPT_MODELS, _GATHER_SECONDS, _MOST_GATHER_SECONDS = 10, 0.01, 2.0
"""A model costs the learner about as much for a few rows as for thousands. So after a round of many
models, rows gather this long for each one beyond the first few."""


def merge_times(times: Ints, stamps: Ints, *, spread: bool) -> Ints:
    """Give each of a partition's consecutive events the time by which it is merged.

    An event without a time takes its neighbour's, or if none has one, its Kafka timestamp. With
    ``spread``, equal times are fanned over a millisecond, so that partitions whose clocks are
    coarse interleave.

    >>> merge_times(np.array([NO_TIME, 5000, 6000, NO_TIME]), np.zeros(4, int), spread=True)
    array([5000, 5500, 6000, 6500])
    """
    index = np.arange(len(times))
    if not (known := times != NO_TIME).all():
        last_known = np.maximum.accumulate(np.where(known, index, known.argmax()))
        times = times[last_known] if known.any() else stamps
    if not spread:
        return times
    starts = np.flatnonzero(np.append(True, times[1:] != times[:-1]))
    lengths = np.diff(starts, append=len(times))
    shift: Ints = (index - starts.repeat(lengths)) * 1000 // lengths.repeat(lengths)
    return times + shift


def reached(times: Ints) -> int:
    """The time that a partition has come to, which no single event can move.

    >>> reached(np.array([1, 2, 3, 4, 10**15]))
    3
    """
    last = sorted(times[-9:].tolist())
    return int(last[(len(last) - 1) // 2])


@dataclass
class _Held:
    offset: int
    arrived: float
    size: int
    top: int
    cut: int
    """Rows up to this time have been released."""
    summaries: list[Bundle]

    def release(self, limit: float) -> list[Bundle]:
        if limit >= self.top:
            released, self.summaries = self.summaries, []
            return released
        if limit <= self.cut:
            return []
        self.cut = int(limit)
        parts = [(each, each.rows.ts <= self.cut) for each in self.summaries]
        self.summaries = [each.take(~due) for each, due in parts if not due.all()]
        return [each.take(due) for each, due in parts if due.any()]


@dataclass
class _Partition:
    state: str = "unknown"
    time: int = NO_TIME
    end: int | None = None
    heard: int = -1
    """The offset of its latest report."""
    absent: bool = False

    @property
    def behind(self) -> bool:
        return self.state in ("behind", "unknown")

    def note(self, mark: Mark, offset: int) -> None:
        if mark.end is not None and mark.time is not None and mark.end != self.end:
            self.time, self.end, self.absent = mark.time, mark.end, False
        self.state, self.heard = mark.state, offset
        self.absent &= mark.state == "behind"


class Sequencer:
    """Holds reports back until their rows are due. Times given as ``now`` are in seconds."""

    def __init__(self, partitions: int, patience: float, usable: Callable[[Summary], bool]) -> None:
        self._partitions = defaultdict(_Partition, {n: _Partition() for n in range(partitions)})
        self._patience, self._usable = patience, usable
        self._held: list[_Held] = []
        self._moved = self._next_round = -math.inf
        self.skews: dict[int, int] = {}
        """How far each partition's clock was last said to be ahead."""

    def add(self, offset: int, report: Report, now: float, cut: int = NO_TIME) -> None:
        """Take a report in. With ``cut``, its rows up to that time were released in the past."""
        for mark in report.marks:
            if mark.skew is not None:
                self.skews[mark.partition] = mark.skew
            self._partitions[mark.partition].note(mark, offset)
        bundles = starmap(
            Bundle.decode, zip_longest(report.summaries, report.runs[: len(report.summaries)])
        )
        if summaries := [b for b in bundles if len(b.owners) > 1 or self._usable(b.rows)]:
            size = sum(map(len, report.summaries))
            held = _Held(offset, now, size, report.top, NO_TIME, summaries)
            held.release(cut)
            if not self._held:
                self._moved = now
            self._held.append(held)

    def gathering(self, now: float) -> bool:
        """Whether it is cheaper to let more rows come before the next release."""
        return now < self._next_round and 4 * sum(h.size for h in self._held) < MAX_HELD_BYTES

    def release(self, now: float) -> list[Summary]:
        """The rows that have become due: one summary per model, in order of time."""
        if self._held and now - self._moved > self._patience:
            for partition in self._blocking(self._held[0], now):
                partition.absent = True
        excess = sum(each.size for each in self._held) - MAX_HELD_BYTES
        due: list[Bundle] = []
        for held in self._held:
            cut = held.cut
            due += held.release(math.inf if excess > 0 else self._limit(held, now))
            if held.cut != cut or not held.summaries:
                self._moved = now
            excess -= held.size
        self._held = [each for each in self._held if each.summaries]
        by_model = defaultdict(list)
        for summary in filter(self._usable, by_owner(due)):
            by_model[summary.model].append(summary)
        pause = (len(by_model) - _PROMPT_MODELS) * _GATHER_SECONDS
        self._next_round = now + min(pause, _MOST_GATHER_SECONDS)
        # Unknown models go last, since their incident is timed by the rows that came before.
        ranked = (by_model[model] for model in sorted(by_model, key=NO_MODEL.__eq__))
        return [parts[0] if len(parts) == 1 else Summary.merge(parts) for parts in ranked]

    def longest_wait(self, now: float) -> float:
        """For how long the oldest held row has been here."""
        return now - self._held[0].arrived if self._held else 0.0

    @property
    def held(self) -> dict[int, int]:
        """The ``cut`` of each report that still has rows to release, by its offset."""
        return {each.offset: each.cut for each in self._held}

    @property
    def received(self) -> dict[int, int]:
        """The offset that each partition has been reported up to."""
        return {n: each.end for n, each in self._partitions.items() if each.end is not None}

    @property
    def time(self) -> int | None:
        """The time that the slowest backlog has reached, if rows are waiting.

        Only a backlog holds scorers up. A partition whose producer is slow, or has a slow clock,
        may delay learning, but never the other partitions' corrected events.
        """
        times = [each.time for each in self._partitions.values() if each.behind and not each.absent]
        return min(times) if times and self._held else None

    @property
    def behind(self) -> int:
        """How many partitions have a backlog, or may have."""
        return sum(each.behind for each in self._partitions.values())

    @property
    def waiting(self) -> list[int]:
        """The partitions that must be asked, since nothing else would make their scorers report."""
        newest = self._held[-1].offset if self._held else -1
        return [
            number
            for number, each in self._partitions.items()
            if each.state == "unknown" or (each.state == "quiet" and each.heard < newest)
        ]

    def _blocking(self, held: _Held, now: float) -> list[_Partition]:
        overdue = now - held.arrived > self._patience
        return [
            each
            for each in self._partitions.values()
            if each.time < held.top
            and not each.absent
            and not (each.state == "quiet" and each.heard >= held.offset)
            and (each.behind or not overdue)
        ]

    def _limit(self, held: _Held, now: float) -> float:
        return min((each.time for each in self._blocking(held, now)), default=math.inf)
