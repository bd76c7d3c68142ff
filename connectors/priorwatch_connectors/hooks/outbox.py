"""Alerts on their way to hooks: bounded, retried, and storable with the sender's own state.

Each hook has a queue and a thread of its own, so one that hangs holds up nothing else.
Delivery is at least once: a crash between a delivery and the next snapshot repeats it.
"""

import math
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.hooks.base import DeliveryError, Hook, Record

CAPACITY = 10_000
"""Undelivered records kept for each hook; past it the oldest is dropped."""
_TRIES_BEFORE_YIELDING = 5
_VERSION = 2


@dataclass(frozen=True)
class Route:
    """A hook, and which alerts it gets."""

    hook: Hook
    wants: Callable[[Record], bool] = lambda alert: True
    repeat: float = math.inf
    """Seconds after which an open incident is sent again."""
    target: str = ""
    """A digest of where alerts go. When it changes, the open incidents are sent again."""


class DeliveryCounts(NamedTuple):
    """How one hook has fared since this process started."""

    pending: int
    delivered: int
    failures: int
    dropped: int


class _Version(msgspec.Struct):
    format: int


class _Stored(_Version):
    open: list[Record]
    pending: dict[str, list[Record]]
    targets: dict[str, str] = {}
    """Version 1 has none, and its hooks count as unchanged."""


@dataclass
class _Lane:
    route: Route
    queue: dict[tuple[str, str], Record] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    streak: int = 0
    retry_at: float = 0
    repeated_at: float = -math.inf
    refused: set[str] = field(default_factory=set)
    """Incidents that the receiver refused since it last took one. A wrong key gets the same answer
    as a bad alert, so they are kept, and tried behind the others from ``refused_until`` on."""
    refused_until: float = 0
    blamed: set[str] = field(default_factory=set)
    """Those that were refused before it took one. Refused again, they are themselves at fault."""

    def start_over(self) -> None:
        self.streak, self.retry_at, self.refused, self.blamed = 0, 0, set(), set()

    def unrefused(self) -> Record | None:
        return next((each for each in self.queue.values() if each["id"] not in self.refused), None)

    def due(self) -> tuple[Record | None, float]:
        """What to send next, and when."""
        if alert := self.unrefused():
            return alert, self.retry_at
        alert = next(iter(self.queue.values()), None)
        return alert, max(self.retry_at, self.refused_until) if alert else math.inf

    def remind(self, incidents: Iterable[Record]) -> None:
        for alert in filter(self.route.wants, incidents):
            self.put(alert)

    def put(self, alert: Record) -> None:
        """An update takes the place of its incident's unsent record; a resolution follows it."""
        self.queue[_key(alert)] = alert
        if len(self.queue) > CAPACITY:
            self.refused.discard(self.queue.pop(next(iter(self.queue)))["id"])
            self.counts["dropped"] += 1

    def postpone(self, incident: str) -> None:
        """Let other incidents past one that keeps failing."""
        for key in ((incident, "firing"), (incident, "resolved")):
            if key in self.queue:
                self.queue[key] = self.queue.pop(key)


class Outbox:
    """Store ``snapshot(adding=alerts)`` with the state that raised them, then ``add`` them."""

    def __init__(
        self,
        routes: Mapping[str, Route],
        on_failure: Callable[[str, Record, DeliveryError], None],
        backoff: tuple[float, float] = (1.0, 60.0),
    ) -> None:
        self.changed = False
        """Whether anything was delivered or dropped since the last snapshot."""
        self._on_failure = on_failure
        self._backoff = backoff
        self._lock = threading.Condition()
        self._lanes: dict[str, _Lane] = {}
        self._open: dict[str, Record] = {}
        self.reroute(routes)

    def reroute(self, routes: Mapping[str, Route]) -> None:
        """Change the hooks. One whose name stays keeps its queue, and is retried at once."""
        with self._lock:
            self._lanes = {name: lane for name, lane in self._lanes.items() if name in routes}
            for name, route in routes.items():
                if lane := self._lanes.get(name):
                    moved, lane.route = lane.route.target != route.target, route
                    lane.start_over()
                else:
                    moved, lane = True, self._lanes.setdefault(name, _Lane(route))
                    threading.Thread(target=self._work, args=(name, lane), daemon=True).start()
                if moved:
                    lane.remind(self._open.values())
            self._lock.notify_all()

    def add(self, alerts: Sequence[object]) -> None:
        """Queue alerts: anything that msgspec encodes as a ``Record``."""
        if alerts:
            with self._lock:
                _enter(_records(alerts), self._open, self._lanes.values())
                self._lock.notify_all()

    def snapshot(self, adding: Sequence[object] = ()) -> bytes:
        """The outbox as it would be after ``add(adding)``, which is not yet done."""
        with self._lock:
            incidents = dict(self._open)
            lanes = {name: _Lane(old.route, dict(old.queue)) for name, old in self._lanes.items()}
            self.changed = False
        _enter(_records(adding), incidents, lanes.values())
        pending = {name: list(lane.queue.values()) for name, lane in lanes.items()}
        targets = {name: lane.route.target for name, lane in lanes.items()}
        return msgspec.json.encode(_Stored(_VERSION, list(incidents.values()), pending, targets))

    def restore(self, snapshot: bytes | None) -> None:
        """Replace all that is queued by a snapshot's contents, or by nothing."""
        snapshot = snapshot or msgspec.json.encode(_Stored(_VERSION, [], {}))
        try:
            if (version := msgspec.json.decode(snapshot, type=_Version).format) > _VERSION:
                raise ConnectorError(
                    f"the stored alert outbox has format version {version}, from a newer release; "
                    "upgrade priorwatch"
                )
            stored = msgspec.json.decode(snapshot, type=_Stored)
        except msgspec.DecodeError as error:
            raise ConnectorError(f"the stored alert outbox cannot be read: {error}") from None
        with self._lock:
            self._open = {alert["id"]: alert for alert in stored.open}
            for name, lane in self._lanes.items():
                lane.queue = {_key(alert): alert for alert in stored.pending.get(name, [])}
                lane.repeated_at = -math.inf if self._open else time.monotonic()
                lane.refused, lane.blamed, target = set(), set(), lane.route.target
                if name not in stored.pending or stored.targets.get(name, target) != target:
                    lane.remind(stored.open)
            self.changed = False
            self._lock.notify_all()

    def drain(self, timeout: float) -> bool:
        """Wait until all is delivered or turned away, and say whether every queue is empty."""

        def busy(lane: _Lane) -> bool:
            return lane.retry_at < math.inf and lane.unrefused() is not None

        with self._lock:
            self._lock.wait_for(lambda: not any(map(busy, self._lanes.values())), timeout)
            return not any(lane.queue for lane in self._lanes.values())

    def incidents(self) -> list[Record]:
        """The last record of each that is open."""
        with self._lock:
            return list(self._open.values())

    def tallies(self) -> dict[str, DeliveryCounts]:
        """Counts by hook name."""
        with self._lock:
            return {
                name: DeliveryCounts(
                    len(lane.queue), *(lane.counts[key] for key in DeliveryCounts._fields[1:])
                )
                for name, lane in self._lanes.items()
            }

    def close(self) -> None:
        """Stop sending. A delivery under way is left to end by itself."""
        self.reroute({})

    def _work(self, name: str, lane: _Lane) -> None:
        while alert := self._next(name, lane):
            route = lane.route
            failure = attempt(route.hook, alert)
            if failure:
                self._on_failure(name, alert, failure)
            with self._lock:
                lane.counts["failures" if failure else "delivered"] += 1
                # What an old receiver answered says nothing of the one that a reload has brought.
                if lane.route is route or (not failure and lane.route.target == route.target):
                    self._settle(lane, alert, failure)
                self._lock.notify_all()

    def _next(self, name: str, lane: _Lane) -> Record | None:
        with self._lock:
            while self._lanes.get(name) is lane:
                now, repeat = time.monotonic(), lane.route.repeat
                if repeat < math.inf and now >= lane.repeated_at + repeat:
                    lane.repeated_at = now
                    lane.remind(self._open.values())
                alert, due = lane.due()
                if now >= due:
                    return alert
                self._lock.wait(min(due - now, repeat / 4, 3600))
        return None

    def _settle(self, lane: _Lane, alert: Record, failure: DeliveryError | None) -> None:
        incident = alert["id"]
        if failure and not (failure.refused and incident in lane.blamed):
            first, longest = self._backoff
            pause = min(first * 2 ** min(lane.streak, 20), longest) * random.uniform(0.75, 1)
            again = time.monotonic() + max(pause, failure.wait)
            lane.streak += 1
            lane.blamed.clear()
            if failure.refused:
                lane.refused.add(incident)
                lane.refused_until = again
            else:
                lane.retry_at = again
            if failure.refused or lane.streak % _TRIES_BEFORE_YIELDING == 0:
                lane.postpone(incident)
            return
        lane.streak = 0
        lane.counts["dropped"] += failure is not None
        lane.blamed = (lane.blamed | lane.refused) - {incident}
        lane.refused.clear()
        # An update that came in during the delivery has taken the slot, and must still go.
        if lane.queue.get(_key(alert)) == alert:
            del lane.queue[_key(alert)]
            self.changed = True


def attempt(hook: Hook, alert: Record) -> DeliveryError | None:
    """Call a hook once. Nothing that it raises may end its thread, or show a secret."""
    try:
        hook(alert)
    except DeliveryError as error:
        return error
    except Exception as error:
        return DeliveryError(type(error).__name__)
    return None


def _key(alert: Record) -> tuple[str, str]:
    return alert["id"], alert["status"]


def _records(alerts: Sequence[object]) -> list[Record]:
    return msgspec.json.decode(msgspec.json.encode(alerts), type=list[Record])


def _enter(alerts: list[Record], incidents: dict[str, Record], lanes: Iterable[_Lane]) -> None:
    for alert in alerts:
        if alert["status"] == "firing":
            incidents[alert["id"]] = alert
        else:
            incidents.pop(alert["id"], None)
        for lane in lanes:
            if lane.route.wants(alert):
                lane.put(alert)
