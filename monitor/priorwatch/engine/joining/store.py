"""Scored events that wait for their labels, in bounded memory at any rate.

Events lie in pages, in order of arrival, and within a page in order of their keys. When memory is
full, a page drops half its ordinary events, by their keys, and each that is left stands for twice
as many (distinct sampling; Gibbons, 2001). Audited and flagged events are thinned last. Pages close
at fixed counts of events, so what is kept does not depend on how events were batched.
"""

from datetime import timedelta
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.reference.audit import storage_draws
from priorwatch.engine.rows.bins import UNREAD
from priorwatch.engine.rows.clock import MICROSECOND
from priorwatch.engine.rows.events import NO_TIME

Records = NDArray[np.void]

PAGE = 16_384
_MOST_PAGES = 48
_ORDINARY_SHARE = 0.25
"""Of the memory, which ordinary events keep however many are flagged."""
_CLOCK_EVENTS = 63
"""The clock is the median time of this many latest events, so that a few cannot move it."""


def record_type(classes: int, fields: int, inputs: int) -> np.dtype[Any]:
    """One event. This layout is stored, so a change to it needs a migration."""
    return np.dtype(
        [
            *[(name, "<i8") for name in ("serial", "ts", "row", "known_at")],
            *[(name, "<i2") for name in ("decision", "label")],
            ("model", "<u2"),
            ("preferred", "?"),
            ("assumed", "?"),
            ("audit", "<f4"),
            ("raw", "<f4"),
            ("scores", "<f4", (classes,)),
            ("fields", "<f4", (fields,)),
            ("inputs", "u1", (inputs,)),
        ]
    )


class StoredPage(Struct):
    """A :class:`Page`, as it is stored."""

    keys: Ints
    records: bytes
    weights: tuple[float, float]
    end: int
    newest: int


class StoreState(Struct):
    """An :class:`EventStore`, as it is stored."""

    classes: int
    fields: int
    serial: int
    times: Ints
    pages: list[StoredPage]
    expired: list[StoredPage]
    inputs: int = 0


class Page:
    """Events that came one after another."""

    def __init__(self, keys: Ints, records: Records, end: int = 0, newest: int = NO_TIME) -> None:
        self.keys, self.records = keys, records
        self.weights = (1.0, 1.0)
        """How many events each ordinary one, and each preferred one, stands for."""
        self.end, self.newest = end, newest
        """The serial number after its last event, and about that event's time."""
        self.settled = False
        """Whether every event is known to have a label, if only the default."""
        self.earliest: tuple[int, int] | None = None
        self._added: list[tuple[Ints, Records]] = []

    def add(self, keys: Ints, records: Records) -> None:
        """Take later events. They are sorted in only when one is looked for."""
        self._added.append((keys, records))
        self.settled, self.earliest = False, None

    def sort(self) -> "Page":
        """Bring ``keys`` and ``records`` up to date."""
        if self._added:
            keys, records = zip((self.keys, self.records), *self._added, strict=True)
            joined, self._added = np.concatenate(keys), []
            order = np.argsort(joined, kind="stable")
            self.keys, self.records = joined[order], join_records(records).take(order)
        return self

    def weight_of(self, preferred: Bools) -> Floats:
        """How many events each of some of its own stands for."""
        return np.where(preferred, self.weights[1], self.weights[0])

    def thin(self, weights: tuple[float, float]) -> None:
        """Keep only the events that would have been kept at these weights."""
        if weights != self.weights:
            self.weights = weights
            kept = storage_draws(self.keys) * self.weight_of(self.records["preferred"]) < 1
            self.keys, self.records = self.keys[kept], self.records.compress(kept)

    def stored(self) -> StoredPage:
        """What to store."""
        self.sort()
        return StoredPage(self.keys, self.records.tobytes(), self.weights, self.end, self.newest)


def join_records(parts: tuple[Records, ...]) -> Records:
    """Concatenate as plain bytes, which is many times faster than field by field."""
    kind = parts[0].dtype
    return np.concatenate([part.view(f"V{kind.itemsize}") for part in parts]).view(kind)


def pairs(keys: Ints, wanted: Ints) -> tuple[Ints, Ints]:
    """Each place among the sorted ``keys`` that holds one of ``wanted``, and which one.

    >>> pairs(np.array([3, 5, 5]), np.array([5, 4, 3]))
    (array([1, 2, 0]), array([0, 0, 2]))
    """
    first = keys.searchsorted(wanted)
    found = np.flatnonzero(keys.take(first, mode="clip") == wanted) if len(keys) else first[:0]
    counts = keys.searchsorted(wanted[found], "right") - first[found]
    starts = first[found] - (counts.cumsum() - counts)
    return starts.repeat(counts) + np.arange(counts.sum()), found.repeat(counts)


class EventStore:
    """The events within the ``horizon``, and the keys of some before it."""

    def __init__(
        self,
        classes: int,
        fields: int,
        horizon: int | timedelta,
        memory: int,
        stored: StoreState | None = None,
        inputs: int = 0,
    ) -> None:
        self._sizes, self._inputs, self._horizon = (classes, fields), inputs, horizon
        self.kind = record_type(classes, fields, inputs)
        self.capacity = memory // (self.kind.itemsize + 8)
        self.serial = stored.serial if stored else 0
        self._times = stored.times if stored else np.arange(0)
        self.pages = [self._open(page, stored) for page in stored.pages] if stored else []
        self.pages = self.pages or [self._blank()]
        self.expired = [self._open(page, stored) for page in stored.expired] if stored else []

    @property
    def state(self) -> StoreState:
        """What to store."""
        pages, expired = ([page.stored() for page in each] for each in (self.pages, self.expired))
        return StoreState(*self._sizes, self.serial, self._times, pages, expired, self._inputs)

    @property
    def clock(self) -> int:
        """The time of the latest events."""
        return int(np.sort(self._times)[len(self._times) // 2]) if len(self._times) else NO_TIME

    def add(self, keys: Ints, records: Records) -> None:
        """Keep events, numbering them on from ``serial``."""
        while len(keys):
            room = PAGE - self.serial % PAGE
            some, times = records[:room], records["ts"][:room]
            some["serial"] = np.arange(self.serial, self.serial + len(some))
            self.serial += len(some)
            self._times = np.append(self._times, times[times != NO_TIME])[-_CLOCK_EVENTS:]
            self.pages[-1].add(keys[:room], some)
            keys, records = keys[room:], records[room:]
            if not self.serial % PAGE:
                self._close()

    def is_past(self, serial: Ints, ts: Ints, known_at: Ints) -> Bools:
        """Whether events were beyond the horizon when a label for them was known."""
        if isinstance(self._horizon, int):
            return self.serial - serial > self._horizon
        past: Bools = np.maximum(known_at, self.clock) > ts + self._horizon // MICROSECOND
        past &= ts != NO_TIME
        return past

    def may_be_dropped(self, keys: Ints) -> Bools:
        """Whether an event with such a key may have been thinned out."""
        heaviest = max(page.weights[0] for page in (*self.pages, *self.expired))
        return storage_draws(keys) * heaviest >= 1

    def is_over(self, page: Page) -> bool:
        """Whether all of a closed page is beyond the horizon."""
        return bool(self.is_past(*np.array([[page.end], [page.newest], [NO_TIME]]))[0])

    def expire(self, keep_unsettled: bool) -> None:
        """Keep only the keys of pages beyond the horizon: they tell late labels from strange."""
        over = [page for page in self.pages[:-1] if self.is_over(page)]
        for page in over:
            if page.settled or not keep_unsettled:
                self.pages.remove(page)
                page.records = page.records[:0].copy()
                self.expired.append(page)
        while over and sum(len(page.keys) for page in self.expired) > self.capacity:
            del self.expired[0]

    def _blank(self) -> Page:
        return Page(np.arange(0), np.empty(0, self.kind))

    def _open(self, stored: StoredPage, state: StoreState) -> Page:
        """A stored page, in the layout that today's models need."""
        old = np.frombuffer(stored.records, record_type(state.classes, state.fields, state.inputs))
        records = old.copy()
        if old.dtype != self.kind:
            records = np.zeros(len(old), self.kind)
            for name in (self.kind.names or ())[:-3]:
                records[name] = old[name]
            classes = min(state.classes, self._sizes[0])
            records["scores"][:, :classes] = old["scores"][:, :classes]
            records["fields"] = old["fields"] if state.fields == self._sizes[1] else np.nan
            records["inputs"] = old["inputs"] if state.inputs == self._inputs else UNREAD
        page = Page(stored.keys, records, stored.end, stored.newest)
        page.weights = stored.weights
        return page

    def _close(self) -> None:
        page = self.pages[-1].sort()
        page.end = self.serial
        page.newest = int(np.quantile(page.records["ts"], 0.99, method="lower"))
        live = [page for page in self.pages if not self.is_over(page)]
        if len(live) > _MOST_PAGES:
            self._merge(live)
        elif len(live) > 1:
            page.thin((max(live[-2].weights[0] / 2, 1.0), max(live[-2].weights[1] / 2, 1.0)))
        while sum(len(page.keys) for page in live) > self.capacity:
            self._halve(live)
        self.pages.append(self._blank())

    def _merge(self, live: list[Page]) -> None:
        """Join the two neighbours that span the fewest events."""
        ends = np.array([page.end for page in live])
        index = 1 + int((ends[2:] - ends[:-2]).argmin())
        first, second = live[index], live.pop(index + 1)
        weights = max(first.weights[0], second.weights[0]), max(first.weights[1], second.weights[1])
        first.thin(weights)
        second.thin(weights)
        first.add(second.keys, second.records)
        first.end, first.newest = second.end, max(first.newest, second.newest)
        first.sort()
        self.pages.remove(second)

    def _halve(self, live: list[Page]) -> None:
        """Thin the page that has kept most of its events, the oldest first."""
        preferred = sum(np.count_nonzero(page.records["preferred"]) for page in live)
        kind = int(preferred > (1 - _ORDINARY_SHARE) * self.capacity)
        page = min(live, key=lambda page: page.weights[kind])
        heavier = 2 * page.weights[kind]
        page.thin((max(page.weights[0], heavier), heavier if kind else page.weights[1]))
