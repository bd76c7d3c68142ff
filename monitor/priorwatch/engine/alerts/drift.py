"""From the lifecycle's phases to ``prior_shift`` and ``other_drift`` alerts."""

from typing import Any

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Floats
from priorwatch.engine.alerts.drift_text import describe_drift, describe_shift
from priorwatch.engine.alerts.incidents import Incidents, Topic
from priorwatch.engine.alerts.observation import Observation, moved_classes
from priorwatch.engine.policy.expected_metrics import ExpectedMetrics
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.clock import Point
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.shift.lifecycle import Phase
from priorwatch.stats.correction import logit

_NAMED = 3
"""When the whole model has drifted, this many segments are enough to show where."""
_SAME_FAULT = 1000
"""Rows within which drift that proves to be a gross fault is still the same incident."""
_CREEP = 4.0
"""A slow change is told again once it is this many times the least that alerts."""
_HOLDING = 10.0
"""Evidence this far above the strict level is not draining."""


class Episode(Struct):
    """What one segment's alerts have said."""

    news: int = 0
    absorbed_until: int = 0
    """The row until which a segment's shift counts as its model's, even if that has ended."""
    patience: int = 0
    calm_row: int = 0
    """Where the last incident ended in normal traffic. The next cannot have begun before."""
    calm_clock: int = NO_TIME

    def onset(self, seen: Observation) -> Point:
        """When the present change began."""
        return (
            seen.onset if seen.onset.row >= self.calm_row else Point(self.calm_row, self.calm_clock)
        )


class DriftAlerts:
    """The drift incidents of one model and its segments. Each has at most one open."""

    def __init__(
        self,
        baseline: Baseline,
        metrics: ExpectedMetrics,
        min_change: float,
        incidents: Incidents,
        episodes: dict[int, Episode],
    ) -> None:
        self._baseline, self._incidents, self._episodes = baseline, incidents, episodes
        self._metrics = metrics
        self._margin = max(float(np.log1p(min_change)), 0.1)

    def read(self, seen: Observation, whole: Floats) -> None:
        """Act on an observation. ``whole`` is how far the whole model has moved, in logits."""
        incidents, (shift, drift) = self._incidents, self._topics(seen.segment)
        episode = self._episodes.setdefault(seen.segment, Episode())
        if seen.phase == Phase.NORMAL:
            if shift in incidents or drift in incidents:
                episode.calm_row, episode.calm_clock = seen.now
            incidents.resolve(shift, seen.now, "the class shares are back to normal")
            incidents.resolve(drift, seen.now, "the scores are back to normal")
        elif seen.phase == Phase.SHIFTED:
            incidents.resolve(drift, seen.now, "a new mix of classes explains the scores now")
            if seen.withheld:
                return
            if shift not in incidents and seen.segment and self._absorbed(seen, whole, episode):
                return
            if shift not in incidents or seen.news != episode.news or self._crept(seen, shift):
                text = describe_shift(seen, self._baseline, self._metrics, shift in incidents)
                incidents.fire(shift, seen.now, *text, episode.onset(seen))
        else:
            incidents.resolve(shift, seen.now, "more than the mix of classes has changed")
            self._drifted(seen, episode, drift)
        episode.news = seen.news
        episode.patience *= seen.phase == Phase.SHIFTED

    def accept(self, segments: list[int], now: Point, note: str) -> None:
        """Resolve the incidents of segments whose present is now their normal."""
        for segment in segments:
            self._episodes.pop(segment, None)
            for topic in self._topics(segment):
                self._incidents.resolve(topic, now, f"accepted as normal{note}", accepted=True)

    def _topics(self, segment: int) -> tuple[Topic, Topic]:
        name = self._baseline.segment_name(segment)
        return Topic("prior_shift", name), Topic("other_drift", name)

    def _drifted(self, seen: Observation, episode: Episode, topic: Topic) -> None:
        incidents, broken = self._incidents, seen.phase == Phase.BROKEN
        last, fresh = incidents.open.get(topic.key), seen.news != episode.news
        worse = broken and last is not None and "gross" not in last.details
        if last and worse and fresh and seen.now.row > last.row + _SAME_FAULT:
            # An update pages nobody, and this must.
            incidents.resolve(topic, seen.now, "a gross fault has followed, as a new incident")
        if topic in incidents:
            due = fresh or worse or (not broken and self._crept(seen, topic))
        else:
            named = sum(alert.kind == "other_drift" for alert in incidents.open.values())
            due = not (seen.segment and Topic("other_drift") in incidents and named > _NAMED)
        if due:
            text = describe_drift(seen, self._baseline, topic in incidents)
            incidents.fire(topic, seen.now, *text, episode.onset(seen))

    def _crept(self, seen: Observation, topic: Topic) -> bool:
        """Whether a share has slowly left what was last told of it, with no break on the way."""
        told: Any = self._incidents.open[topic.key].details.get("classes", {})
        for name, then in told.items():
            k = self._baseline.classes.index(name)
            apart = seen.low[k] > then["estimate"] and seen.estimate[k] > then["high"]
            apart |= seen.high[k] < then["estimate"] and seen.estimate[k] < then["low"]
            move = np.diff(logit(np.array([then["estimate"], seen.estimate[k]])))[0]
            ending = seen.low[k] < seen.usual[k] < seen.high[k] or seen.strict < _HOLDING
            if apart and not ending and abs(move) > _CREEP * self._margin:
                return True
        return False

    def _absorbed(self, seen: Observation, whole: Floats, episode: Episode) -> bool:
        """Whether a segment merely moves with its model, or is still coming back with it."""
        leader = moved_classes(seen)[0]
        shares = np.array([seen.estimate, seen.low, seen.high])[:, leader]
        own, low, high = logit(shares) - logit(seen.usual)[leader]
        common = whole[leader]
        near = low - 2 * self._margin < common < high + 2 * self._margin
        if abs(common) > self._margin and near and common * own > 0:
            episode.patience = episode.patience or 2 * (seen.now.row - seen.onset.row) + 1
            episode.absorbed_until = seen.now.row + episode.patience
            return True
        waning = seen.now.row < episode.absorbed_until or seen.strict < _HOLDING or low < 0 < high
        return bool(episode.patience and waning)
