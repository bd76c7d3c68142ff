"""Notices a log that repeats its reference, and so would flatter every result."""

from collections import Counter
from collections.abc import Mapping
from typing import TypedDict, cast

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.clock import spelt_time
from priorwatch.engine.rows.events import NO_TIME, Events
from priorwatch.engine.rows.keys import rows_by_model
from priorwatch.engine.rows.probabilities import probabilities

RUN = 24
"""So many scores in a row, half of them distinct, do not recur by chance."""
LEAST_ROWS = 20
"""Fewer rows than this within the reference's period are only late ones."""
_ROUNDING = 1e-6


class Extent(TypedDict):
    """Where a reference begins and ends. A baseline keeps it as ``quality["extent"]``."""

    period: list[int]
    """Its first and last times in UTC microseconds, or nothing."""
    runs: list[list[float]]
    """The last class's probability in its first and last rows, unless they say too little."""


def note_extents(events: Events, baselines: Mapping[str, Baseline]) -> None:
    """Record in each baseline the extent of the rows that it was fitted on."""
    for key, rows in rows_by_model(events).items():
        if baseline := baselines.get(key):
            ends = (
                probabilities(events, some, baseline.classes, baseline.scale)[0][:, -1]
                for some in (rows[:RUN], rows[-RUN:])
            )
            baseline.quality["extent"] = Extent(
                period=[] if events.ts is None else _period(events.ts[rows]),
                runs=[run.tolist() for run in ends if len(np.unique(run)) > RUN // 2],
            )


def _period(ts: Ints) -> list[int]:
    if not len(times := ts[ts != NO_TIME]):
        return []
    # A few absurd times must not stretch it.
    low, high = np.quantile(times, [0.01, 0.99], method="nearest")
    times = times[(times >= 2 * low - high) & (times <= 2 * high - low)]
    return [int(times.min()), int(times.max())]


class Overlap:
    """Compares each model's rows with its reference's extent."""

    def __init__(self) -> None:
        self._during: Counter[str] = Counter()
        self._periods: dict[str, list[int]] = {}
        self._repeated = False
        self._tails: dict[str, Floats] = {}

    def add(self, model: str, baseline: Baseline, raw: Floats, ts: Ints) -> None:
        """Take the probabilities and times of a model's next rows."""
        if not (extent := cast(Extent | None, baseline.quality.get("extent"))):
            return
        if extent["period"]:
            first, last = self._periods[model] = extent["period"]
            self._during[model] += int(np.count_nonzero((ts >= first) & (ts < last)))
        if extent["runs"] and not self._repeated:
            scores = np.concatenate([self._tails.get(model, ()), raw[:, -1]])
            self._tails[model] = scores[-RUN:].copy()
            self._repeated = any(_holds(scores, run) for run in extent["runs"])

    def warnings(self) -> list[str]:
        """One for the whole log, if any is due."""
        harm = "so results there may look better than they are"
        for model, rows in self._during.most_common(1):
            if rows >= LEAST_ROWS:
                first, last = map(spelt_time, self._periods[model])
                whose = f" of {model}" * (len(self._during) > 1)
                return [
                    f"the log overlaps the reference: {rows:,} rows{whose} are from its period, "
                    f"{first} to {last}, {harm}; to leave them out, give --since {last}"
                ]
        return [
            f"the log overlaps the reference: it repeats a run of its rows, {harm}; "
            "leave them out with --since, or split one log with --reference-until"
        ] * self._repeated


def _holds(scores: Floats, run: list[float]) -> bool:
    if (places := len(scores) - len(run) + 1) <= 0:
        return False
    low, high = run[0] * (1 - _ROUNDING), run[0] * (1 + _ROUNDING)
    starts = np.flatnonzero((scores[:places] >= low) & (scores[:places] <= high))
    for offset, value in enumerate(run):
        if not len(starts := starts[abs(scores[starts + offset] - value) <= _ROUNDING * value]):
            return False
    return True
