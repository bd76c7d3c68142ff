"""Finds a partition whose clock is wrong, and gives its events the times that the others keep.

Rows are merged by event time, so a skew would show the learner that partition alone for a while,
and its own base rate as a shift. A partition that began late or fell idle is out of step at one
place. One with a wrong clock is out by the same amount where it is being read and at its newest
messages, and was not simply written to earlier or later than the rest.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from statistics import median_high, median_low
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from priorwatch.arrays import Ints
from priorwatch.runtime.daemon.kafka.ordering import reached
from priorwatch.runtime.daemon.kafka.worker import Worker
from priorwatch_connectors.kafka import Consumer, Interrupted, Messages

TOLERANCE = 30_000_000
"""The skew that is left alone. Like all event times, it is in microseconds."""
_WITNESSES = 7
_SAMPLE = 9
_HISTORY = 1000
_SAME_STAMP = 2000
_SURVEY_SECONDS = 2.0
_DOUBT_SECONDS = 10.0
_CONFIRM_SECONDS, _REVIEW_SECONDS = 3.0, 60.0


class ClockReading(NamedTuple):
    """What the clocks showed at one place in a partition."""

    offset: int
    time: int
    stamp: int
    """The Kafka timestamp, or the present if that is earlier."""

    @classmethod
    def of(cls, messages: Messages, times: Ints) -> "ClockReading":
        """At the last few of these messages."""
        stamp = min(median_low(messages.timestamps[-_SAMPLE:]) * 1000, _now())
        return cls(messages.offsets[-1], reached(times), stamp)

    @property
    def lead(self) -> int:
        """How far its event time is ahead of when it was written."""
        return self.time - self.stamp


def _now() -> int:
    return time.time_ns() // 1000


class Survey:
    """Looks at a few messages of any partition, beside the group's own reading."""

    def __init__(self, worker: Worker, member: Consumer, times: Callable[[Messages], Ints]) -> None:
        self._worker, self._member, self._times = worker, member, times
        self.partitions = worker.layout.partitions[worker.names.events]
        self.own = member.assignment.partitions
        self._starts = dict(member.assignment.offsets)
        with suppress(Interrupted):
            for number in (
                set(range(self.partitions)[:_WITNESSES]) - set(self.own) if self.own else ()
            ):
                self._starts[number] = member.committed(number) or 0

    def newest(self, partitions: Iterable[int]) -> dict[int, ClockReading]:
        """The end of each that holds events and answers soon."""
        return self._read(dict.fromkeys(partitions))

    def unread(self, partition: int) -> list[ClockReading | None]:
        """Where the group stood in a partition when this assignment began, and where it stands
        now. None is the partition's end."""
        offsets = {self._starts.get(partition, 0)}
        with suppress(Interrupted):
            offsets.add(self._member.committed(partition) or 0)
        return [self._read({partition: offset}).get(partition) for offset in sorted(offsets)]

    def _read(self, starts: Mapping[int, int | None]) -> dict[int, ClockReading]:
        names, found, spans = self._worker.names, {}, {}
        with closing(self._worker.cluster.consumer(names.events, names.group, join=False)) as peek:
            peek.seek({})
            for number, start in starts.items():
                low, high = peek.bounds(number)
                # Twice as many, since every other offset may be a transaction's marker.
                if (first := max(low, high - 2 * _SAMPLE if start is None else start)) < high:
                    spans[number] = first, min(high, first + 2 * _SAMPLE)
            peek.seek({number: first for number, (first, _) in spans.items()})
            deadline = time.monotonic() + _SURVEY_SECONDS
            while spans and time.monotonic() < deadline:
                for messages in peek.poll(0.05, 2 * _SAMPLE):
                    if messages.partition in spans and len(times := self._times(messages)):
                        found[messages.partition] = ClockReading.of(messages, times)
                spans = {n: s for n, s in spans.items() if (peek.extent(n) or (0,))[0] < s[1]}
                peek.pause(set(peek.assignment.partitions) - spans.keys())
        return found


def reference(ends: Mapping[int, ClockReading]) -> int:
    """The partition to set the others by: one that shows the present time, or else the latest of
    those whose events are no further ahead of their Kafka timestamps than is usual."""
    now = _now()
    if true := [number for number, end in ends.items() if abs(end.time - now) <= TOLERANCE]:
        return min(true, key=lambda number: abs(ends[number].time - now))
    leads = [end.lead for end in ends.values()]
    usual = min(median_low(leads), median_high(leads), key=abs)
    return max((end.time, n) for n, end in ends.items() if end.lead <= usual + TOLERANCE)[1]


@dataclass
class _Clock:
    skew: int = 0
    times: Ints = field(default_factory=lambda: np.arange(0))
    """The last events' own times."""
    doubt: tuple[int, float] | None = None
    """A skew that nothing has yet borne out, and when to stop looking."""
    review_at: float = 0.0


class Clocks:
    """The clocks of one assignment's partitions."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._clocks: dict[int, _Clock] = {}
        self._ends: dict[int, ClockReading] = {}
        self._surveyed_at = 0.0
        self.skews: dict[int, int] = {}
        """Those that are known. One that is not 0 has been seen twice."""

    def align(self, messages: Messages, times: Ints) -> Ints:
        """The times of a partition's next events, without its skew."""
        number = messages.partition
        if not len(times) or (self._survey.partitions == 1 and not number):
            return times
        clock = self._clocks.setdefault(number, _Clock())
        past, skew = len(clock.times), clock.skew
        seen = np.concatenate([clock.times, times])
        clock.times, aligned = seen[-_HISTORY:], times - skew
        looks: list[tuple[int, int | None]] = [] if past else [(0, None)]
        if clock.doubt and time.monotonic() > self._surveyed_at + 0.5:
            looks = [(0, clock.doubt[0])]
        tolerance, steps = _steps(seen, past)
        for row, step in steps:
            skew += step
            looks.append((max(row - past, 0), skew))
        for row, here in looks:
            self._set(number, self._judge(messages, times[row:], here, tolerance))
            aligned[row:] = times[row:] - clock.skew
        return aligned

    def review(self) -> None:
        """Confirm each skew, or forget it if the partition's newest events no longer show it."""
        now = time.monotonic()
        if due := [n for n, clock in self._clocks.items() if clock.skew and now > clock.review_at]:
            self._look(due)
        for number in due:
            clock, gap = self._clocks[number], self._gap(number, suspect=True)
            clock.review_at = now + _REVIEW_SECONDS
            if gap is not None and gap[1] / clock.skew < 0.5:
                self.skews[number] = 0
                del self._clocks[number]
            elif gap is not None:
                self.skews[number] = clock.skew

    def _set(self, number: int, skew: int) -> None:
        clock = self._clocks[number]
        if not (skew or clock.doubt):
            self.skews[number] = 0
        if skew != clock.skew:
            clock.skew, clock.review_at = skew, time.monotonic() + _CONFIRM_SECONDS

    def _look(self, partitions: Iterable[int]) -> None:
        self._ends = self._survey.newest(
            {*range(self._survey.partitions)[:_WITNESSES], *partitions}
        )
        self._surveyed_at = time.monotonic()

    def _gap(self, number: int, suspect: bool) -> tuple[int, int] | None:
        """The reference partition, and how far this one's newest events are ahead of its."""
        witnesses = {n: end for n, end in self._ends.items() if n < _WITNESSES}
        if suspect:
            witnesses.pop(number, None)
        if not witnesses or number not in self._ends:
            return None
        other = reference(witnesses)
        return other, self._ends[number].time - witnesses[other].time

    def _judge(self, messages: Messages, times: Ints, here: int | None, tolerance: int) -> int:
        """A partition's skew from these events on. ``here`` is what a step in its times implies."""
        number, first = messages.partition, ClockReading.of(messages.head(_SAMPLE), times[:_SAMPLE])
        clock, known = self._clocks[number], self._ends.get(number)
        doubt, clock.doubt = clock.doubt, None
        if abs(first.time - _now()) <= TOLERANCE or (here is not None and abs(here) <= tolerance):
            return 0
        if doubt or known is None or known.offset < messages.offsets[-1]:
            if self._ends and self._in_step(number, first.time):
                return 0
            self._look(self._survey.own)
        if (gap := self._gap(number, suspect=here is not None)) is None or abs(gap[1]) <= tolerance:
            return 0
        other, there = gap
        places = [each or self._ends[other] for each in self._survey.unread(other)]
        place = min(places, key=lambda each: abs(first.time - each.time - there))
        own, theirs = [first, self._ends[number]], [self._ends[other], place]
        stepped, here = here is not None, first.time - place.time if here is None else here
        if abs(here - there) > abs(there) / 2:
            return 0
        # A producer that fills one partition after another never goes back in time, and its
        # timestamps are in the order of its events. They say nothing if one clock gave both.
        went_back = stepped and not doubt and here < 0
        same_clock = abs(own[1].lead) <= TOLERANCE and there < 0
        growing = bool(doubt and known and own[1].offset > known.offset)
        beside = own[1].time > place.time and own[1].offset - first.offset >= _HISTORY
        if went_back or _crossed(own, theirs, tolerance) or (same_clock and (growing or beside)):
            return here if stepped else there
        until = doubt[1] if doubt else time.monotonic() + _DOUBT_SECONDS
        clock.doubt = (here, until) if time.monotonic() < until else None
        return 0

    def _in_step(self, number: int, moment: int) -> bool:
        """Whether another of these partitions, with a sound clock, stands at about this time."""
        others = (clock for n, clock in self._clocks.items() if n != number)
        sound = (clock for clock in others if not (clock.skew or clock.doubt))
        return any(abs(moment - reached(clock.times)) <= TOLERANCE for clock in sound)


def _steps(times: Ints, past: int) -> tuple[int, list[tuple[int, int]]]:
    """How large a jump must be to be unusual here, and the row and size of each that is new.

    Jumps are taken in a running median, so stray times make none.

    >>> _steps(np.repeat([0, 10**9], 20), past=10)
    (30000000, [(20, 1000000000)])
    """
    if len(times) <= _SAMPLE or np.abs(np.diff(times[max(past - _SAMPLE, 0) :])).max() <= TOLERANCE:
        return TOLERANCE, []
    jumps = np.diff(np.sort(sliding_window_view(times, _SAMPLE))[:, _SAMPLE // 2])
    tolerance = max(TOLERANCE, 10 * int(np.sort(np.abs(jumps))[-3:][0]))
    places = np.flatnonzero(np.abs(jumps) > tolerance).tolist()
    return tolerance, [(n + 1 + _SAMPLE // 2, int(jumps[n])) for n in places if n + _SAMPLE >= past]


def _crossed(own: list[ClockReading], theirs: list[ClockReading], tolerance: int) -> bool:
    """Whether some event was written no earlier than a much later one of the other partition."""
    pairs = [pair for one in own for other in theirs for pair in ((one, other), (other, one))]
    return any(
        late.time - early.time > tolerance and early.stamp >= late.stamp - _SAME_STAMP
        for early, late in pairs
    )
