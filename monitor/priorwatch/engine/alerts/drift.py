"""From the tests' verdicts to ``prior_shift`` and ``other_drift`` alerts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Floats
from priorwatch.engine.alerts import seasonality
from priorwatch.engine.alerts.incidents import Incidents, Topic
from priorwatch.engine.policy.expected_metrics import ExpectedMetrics
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.clock import Point
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.stats.correction import logit
from priorwatch.words import CONTESTED, percent

_NAMED = 3
_HOLDING = 10.0
"""Evidence this far above the strict level is not draining."""


class Observation(NamedTuple):
    """One segment, just after a block."""

    segment: int
    now: Point
    onset: Point
    shifted: bool
    drifted: bool
    withheld: bool
    """The estimate is not yet fit to open an incident on."""
    contested: bool
    strict: float
    news: int
    estimate: Floats
    low: Floats
    high: Floats
    misfit: float
    expected: Callable[[], dict[str, float | None]]
    """Looks up the label-free performance, which few readings need."""


class Episode(Struct):
    """What one segment's alerts have said, and its recent swings."""

    news: int = 0
    absorbed_until: int = 0
    """The row until which a segment's shift counts as its model's, even if that has ended."""
    patience: int = 0
    swinging: bool = False
    swings: list[seasonality.Swing] = []


def moved_classes(reference: Floats, estimate: Floats, low: Floats, high: Floats) -> list[int]:
    """The classes whose interval excludes their reference prior, furthest first; at least one."""
    if len(reference) == 2:
        return [1]
    rising = estimate > reference
    margin = np.where(rising, estimate - low, high - estimate) + 1e-12
    clearness = np.abs(estimate - reference) / margin
    order = np.argsort(-np.abs(estimate - reference) * (clearness > 1) - 1e-9 * clearness)
    return [int(index) for index in order[: max(1, int((clearness > 1).sum()))]]


class DriftAlerts:
    """The drift incidents of one model and its segments."""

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

    def read(self, reading: Observation, whole: Floats) -> None:
        """Act on a reading. ``whole`` is the whole model's estimate at the time."""
        incidents, now = self._incidents, reading.now
        name = self._baseline.segment_name(reading.segment)
        shift, drift = Topic("prior_shift", name), Topic("other_drift", name)
        episode = self._episodes.setdefault(reading.segment, Episode())
        if reading.drifted:
            incidents.resolve(shift, now, "this is not a pure change of prior: see other_drift")
            # When the whole model has drifted, a few segments are enough to show where.
            named = sum(alert.kind == "other_drift" for alert in incidents.open.values())
            if drift not in incidents and not (
                name and Topic("other_drift") in incidents and named > _NAMED
            ):
                incidents.fire(
                    drift,
                    now,
                    "the scores have changed in a way that no change of class shares explains; "
                    "the estimate is unreliable and the correction is shrunk toward none. Check "
                    "the model's inputs, version and scale",
                    {"misfit": reading.misfit},
                    reading.onset if reading.shifted else now,
                )
        else:
            incidents.resolve(drift, now, "the scores fit the reference's classes again")
        if reading.drifted or not reading.shifted:
            incidents.resolve(shift, now, "the class shares are back at the reference")
            episode.swinging, episode.patience = False, 0
        elif not reading.withheld:
            self._shifted(reading, whole, episode, shift)

    def _shifted(self, reading: Observation, whole: Floats, episode: Episode, topic: Topic) -> None:
        incidents, priors = self._incidents, self._baseline.profiles.prior
        reference = priors[reading.segment]
        moved = moved_classes(reference, reading.estimate, reading.low, reading.high)
        shifts = logit(np.array([reading.estimate, reading.low, reading.high])) - logit(reference)
        fresh, episode.news = reading.news != episode.news, reading.news
        if period := self._period(reading, episode, moved[0], shifts):
            name = "daily" if period == 1 else "weekly"
            message = f"the class shares follow a {name} rhythm, which is still corrected for"
            incidents.resolve(topic, reading.now, message, rhythm=name)
        elif topic in incidents:
            if fresh:
                incidents.fire(topic, reading.now, *self._describe(reading, moved))
        elif not (reading.segment and self._absorbed(reading, whole, episode, moved[0], shifts)):
            incidents.fire(topic, reading.now, *self._describe(reading, moved), reading.onset)

    def _absorbed(
        self, reading: Observation, whole: Floats, episode: Episode, leader: int, shifts: Floats
    ) -> bool:
        """Whether a segment merely moves with its model, or is still coming back with it."""
        own, low, high = shifts[:, leader]
        common = (logit(whole) - logit(self._baseline.prior))[leader]
        near = low - 2 * self._margin < common < high + 2 * self._margin
        if abs(common) > self._margin and near and common * own > 0:
            episode.patience = episode.patience or 2 * (reading.now.row - reading.onset.row) + 1
            episode.absorbed_until = reading.now.row + episode.patience
            return True
        waning = (
            reading.now.row < episode.absorbed_until or reading.strict < _HOLDING or low < 0 < high
        )
        return bool(episode.patience and waning)

    def _period(self, reading: Observation, episode: Episode, leader: int, shifts: Floats) -> int:
        """The days after which this shift repeats an earlier one, or 0."""
        if reading.now.clock == NO_TIME:
            return 0
        swing = episode.swings[-1] if episode.swinging else None
        if swing is not None:
            low, high = shifts[1:, swing.leader]
            swing = None if (high < 0 if swing.rising else low > 0) else swing
        if swing is None:
            start = reading.now.clock if episode.swinging else reading.onset.clock
            rising = bool(shifts[0, leader] > 0)
            swing = seasonality.begin(episode.swings, leader, rising, int(start), reading.now.clock)
        episode.swinging, swing.end = True, int(reading.now.clock)
        size, low, high = shifts[:, swing.leader] * (1 if swing.rising else -1)
        swing.peak = max(swing.peak, float(size))
        if swing.period and swing.outgrew(min(low, high), self._margin):
            swing.period = 0
        return swing.period

    def _describe(self, reading: Observation, moved: list[int]) -> tuple[str, dict[str, object]]:
        names, reference = (
            self._baseline.classes.names,
            self._baseline.profiles.prior[reading.segment],
        )
        parts = [
            f"class {names[k]}: {percent(reference[k])} -> {percent(reading.estimate[k])} "
            f"({percent(reading.low[k])[:-1]} to {percent(reading.high[k])[:-1]})"
            for k in moved[:_NAMED]
        ]
        if len(moved) > _NAMED:
            parts.append(f"{len(moved) - _NAMED} more classes moved")
        details: dict[str, object] = {"expected": reading.expected()}
        if reading.contested or self._baseline.leeway[moved[0]] < 0.5:
            details["contested"] = True
            parts.append(CONTESTED)
        elif details["expected"] and np.isfinite(stake := self._stake(reading.estimate)):
            details["cost_of_ignoring"] = stake
            amount = float(f"{1000 * stake:.2g}")
            parts.append(f"ignoring this costs about {amount:,.10g} per 1,000 events")
        columns = {
            "reference": reference,
            "estimate": reading.estimate,
            "low": reading.low,
            "high": reading.high,
        }
        classes = {names[k]: {key: float(v[k]) for key, v in columns.items()} for k in moved[:20]}
        return "; ".join(parts), {"classes": classes} | details

    def _stake(self, estimate: Floats) -> float:
        """What the old rule costs per event beyond one that suits ``estimate``, applied or not."""
        prior, log_weights = estimate[None], np.log(estimate / self._baseline.prior)[None]
        figures = self._metrics.columns(prior, prior, prior, np.ones(1), log_weights, np.arange(1))
        return float(np.maximum(figures["unadjusted_cost"] - figures["expected_cost"], 0)[0])
