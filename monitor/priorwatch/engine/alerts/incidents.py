"""Open incidents. One fires once, is updated under the same id, and resolves once."""

import hashlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from priorwatch.engine.records import Alert, AlertKind
from priorwatch.engine.rows.clock import Point, moment


class Topic(NamedTuple):
    """What an incident is about. Only one is open on a topic at a time."""

    kind: AlertKind
    segment: str | None = None
    cause: str = ""

    @property
    def key(self) -> str:
        """The topic as text."""
        return f"{self.kind}/{self.cause}/{self.segment or ''}"


Explain = Callable[[Topic, Point, Point | None], tuple[str, dict[str, object]]]
"""Given an alert's topic, place and onset: a sentence on its likely causes, and details."""


class Incidents:
    """One model's open incidents, and the alerts not yet handed on."""

    def __init__(self, model: str, baseline: str, stored: dict[str, Alert]) -> None:
        self._model, self._baseline = model, baseline
        self.open = stored
        self._new: list[Alert] = []
        self.explain: Explain | None = None

    def __contains__(self, topic: Topic) -> bool:
        return topic.key in self.open

    def fire(
        self,
        topic: Topic,
        now: Point,
        message: str,
        details: Mapping[str, object] | None = None,
        onset: Point | None = None,
        model: str | None = None,
        salt: int = 0,
    ) -> None:
        """Open an incident, or update the one that is open."""
        said, causes = self.explain(topic, now, onset) if self.explain else ("", {})
        message, details = message + f"; {said}" * bool(said), causes | dict(details or {})
        if topic in self:
            self.open[topic.key] = self._follow(topic.key, now, message=message, details=details)
            return
        onset = onset or now
        seed = repr((self._model, self._baseline, topic.key, int(now.row + salt), int(now.clock)))
        self.open[topic.key] = alert = Alert(
            id=f"{topic.kind}-{hashlib.sha256(seed.encode()).hexdigest()[:12]}",
            model=model or self._model,
            segment=topic.segment,
            kind=topic.kind,
            status="firing",
            row=int(now.row),
            onset_row=int(onset.row),
            ts=moment(now.clock),
            onset_ts=moment(onset.clock),
            message=message,
            details=details,
        )
        self._new.append(alert)

    def resolve(self, topic: Topic, now: Point, message: str, **details: object) -> None:
        """Close the topic's incident, if one is open."""
        if topic in self:
            self.close(topic.key, now, message, **details)

    def drain(self) -> list[Alert]:
        """The alerts since the last call, in stream order."""
        new, self._new = self._new, []
        return sorted(new, key=lambda alert: alert.row)

    def close(self, key: str, now: Point, message: str, **details: object) -> None:
        """Resolve the open incident of that key. It still says what it was about."""
        last = self.open[key]
        was = "; ".join(last.message.split("; ")[:2])
        message, details = f"{message}; it was: {was}", last.details | details
        self._follow(key, now, status="resolved", message=message, details=details)
        del self.open[key]

    def _follow(self, key: str, now: Point, **changes: object) -> Alert:
        last = self.open[key]
        alert = replace(
            last, update=last.update + 1, row=int(now.row), ts=moment(now.clock), **changes
        )
        self._new.append(alert)
        return alert
