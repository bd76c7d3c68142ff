"""Replay as a backtest: what each way of deciding would have cost, by period and by segment."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.scored import Scored
from priorwatch.metrics import ProbabilityLoss, ScoreHistogram
from priorwatch.metrics.figures import Figures
from priorwatch.runtime.offline.tally import RULES, Outcomes, Tally
from priorwatch.stats.correction import reweight

_MOST_MARKS = 8192
MOST_PERIODS = 64
SHORTEST_PERIOD = 256
MOST_BORROWERS = 1000
"""How many models are graded that share a baseline. Their column may hold ids, not names."""


class Backtest:
    """Grades scored rows in bounded memory. The result does not depend on how they were batched.

    Four rules decide by the same costs: from the model's ``raw`` scores, from ``calibrated`` ones,
    as ``priorwatch`` did, and from calibrated scores corrected in ``hindsight`` by the labels'
    own class shares. Asking for `summary` or `curves` ends the backtest.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._models: dict[str, _Trial] = {}
        self._borrowers = 0

    def add(self, parts: Sequence[Scored]) -> None:
        """Take the next rows of each model."""
        for part in parts:
            name = part.model.name
            if name not in self._models:
                self._borrowers += name not in self._catalog.models
                if name not in self._catalog.models and self._borrowers > MOST_BORROWERS:
                    continue
                # Waiting rows share one budget. Names that the catalog lacks may be many.
                sharing = len(self._catalog.models) if name in self._catalog.models else 8
                self._models[name] = _Trial(part.model, sharing)
            self._models[name].add(part)

    def summary(self) -> dict[str, dict[str, Any]]:
        """Each model's record, as JSON can hold it."""
        return {name: trial.summary() for name, trial in sorted(self._models.items())}

    def curves(
        self, model: str, rules: Collection[str] = RULES
    ) -> dict[str, dict[str, dict[str, list[float]]]]:
        """A model's curves by rule and name, each with ``x`` and ``y``; none without labels.

        Two classes have ``roc``, ``precision_recall``, ``cost`` and ``calibration``; more have
        only ``calibration``.
        """
        return self._models[model].curves(rules) if model in self._models else {}


class _Rows(NamedTuple):
    """The arrays of scored rows that grading needs."""

    raw: Floats
    calibrated: Floats
    corrected: Floats
    decision: Ints
    labels: Ints
    segment: Ints
    ts: Ints
    fields: Floats
    """``(n, fields)``, in the order of ``Model.fields``."""


def _power_of_two(size: float, least: int, most: int) -> int:
    return max(least, min(most, 2 ** round(math.log2(max(size, 1)))))


class _RunningCount:
    """How many rows were flagged up to each of some thousands of evenly spaced rows."""

    def __init__(self) -> None:
        self._step, self._rows, self._total, self._marks = 1, 0, 0, np.zeros(1, np.int64)

    def add(self, flags: Bools) -> None:
        totals = self._total + flags.cumsum()
        marks = totals[-(self._rows + 1) % self._step :: self._step]
        self._marks = np.append(self._marks, marks)
        self._rows, self._total = self._rows + len(flags), int(totals[-1])
        while len(self._marks) > _MOST_MARKS:
            self._step, self._marks = 2 * self._step, self._marks[::2].copy()

    def share(self, start: float, stop: float) -> float | None:
        """The flagged share between two fractions of the rows."""
        rows = np.append(np.arange(len(self._marks)) * self._step, self._rows)
        ends = np.array([math.floor(start * self._rows), math.ceil(stop * self._rows)])
        counts = np.interp(ends, rows, np.append(self._marks, self._total))
        return float(np.ptp(counts) / np.ptp(ends)) if self._rows else None


class _Trial:
    """One model's backtest. Rows are graded in chunks of a fixed size, so sums never differ."""

    def __init__(self, model: Model, sharing: int) -> None:
        self._model, baseline = model, model.baseline
        segments, classes = baseline.profiles.prior.shape
        most = _power_of_two(2**20 / classes, 1024, 32768)
        # Long enough to hold some fifty rows of the rarest class, in each segment if that fits.
        rows = min(50 / baseline.prior.min(), 8192) * max(segments - 1, 1)
        self._window = _power_of_two(rows, SHORTEST_PERIOD, most)
        self._chunk = _power_of_two(most / sharing, self._window, most)
        self._waiting: list[_Rows] = []
        self._held = self._graded = 0
        self._period, self._times = SHORTEST_PERIOD, np.zeros(0, np.int64)
        self._periods, self._segments = Tally(model, MOST_PERIODS), Tally(model, segments)
        self._flags = _RunningCount()
        self._scores: dict[str, ScoreHistogram | ProbabilityLoss] = {}

    def add(self, part: Scored) -> None:
        fields = np.array([part.fields[name] for name in self._model.fields]).T
        rows = _Rows(
            *(part.raw, part.calibrated, part.corrected, part.decision),
            *(
                part.labels,
                part.segment,
                part.ts,
                fields.reshape(len(part.ts), len(self._model.fields)),
            ),
        )
        start = 0
        while start < len(rows.ts):
            stop = min(len(rows.ts), start + self._chunk - self._held)
            self._waiting.append(_Rows._make(column[start:stop] for column in rows))
            self._held += stop - start
            start = stop
            if self._held == self._chunk:
                self._flush()

    def summary(self) -> dict[str, Any]:
        self._flush()
        tally, baseline = self._periods, self._model.baseline
        lines = tally.lines[: len(self._times)]
        whole, overall = tally.counts(lines.sum(axis=0)), tally.figures(lines.sum(axis=0))
        for rule, scores in self._scores.items():
            overall[rule].include(scores.figures())
        selective = len(lines) > 0 and tally.labels_are_selective()
        return {
            **whole,
            "classes": list(baseline.classes.names),
            "selective_labels": selective,
            "hindsight_rows": self._window,
            "cost_change": None if selective else _cost_change(overall),
            "flagged_start": self._flags.share(0, 0.1),
            "flagged_end": self._flags.share(0.9, 1),
            "overall": {rule: dict(figures) for rule, figures in overall.items()},
            "undefined": {rule: each.reasons for rule, each in overall.items() if each.reasons},
            "periods": [self._describe_period(index) for index in range(len(lines))],
            "segments": {
                name: self._segments.describe(line)
                for name, line in zip(baseline.segments, self._segments.lines[1:], strict=True)
                if line.any()
            },
        }

    def curves(self, rules: Collection[str]) -> dict[str, dict[str, dict[str, list[float]]]]:
        self._flush()
        return {
            rule: {name: curve.plain() for name, curve in scores.curves().items()}
            for rule, scores in self._scores.items()
            if rule in rules
        }

    def _describe_period(self, index: int) -> dict[str, Any]:
        time, row = self._times[index], index * self._period
        ts = np.datetime_as_string(time.astype("datetime64[us]"), "s", "UTC")
        return {
            "row": row,
            "end_row": min(row + self._period, self._graded),
            "ts": None if time == NO_TIME else str(ts),
            **self._periods.describe(self._periods.lines[index]),
        }

    def _flush(self) -> None:
        if len(self._waiting) > 1:
            self._grade(_Rows._make(map(np.concatenate, zip(*self._waiting, strict=True))))
        elif self._waiting:
            self._grade(self._waiting[0])
        self._waiting, self._held = [], 0

    def _grade(self, rows: _Rows) -> None:
        fields = dict(zip(self._model.fields, rows.fields.T, strict=True))
        raw, calibrated = (
            self._model.decide(p, rows.segment, fields) for p in (rows.raw, rows.calibrated)
        )
        hindsight = calibrated
        if rows.labels.max() >= 0:
            informed = reweight(rows.calibrated, self._true_weights(rows))
            hindsight = self._model.decide(informed, rows.segment, fields)
            known = slice(None) if rows.labels.min() >= 0 else np.flatnonzero(rows.labels >= 0)
            posteriors = (rows.raw, rows.calibrated, rows.corrected, informed)
            for rule, posterior in zip(RULES, posteriors, strict=True):
                if rule not in self._scores:
                    binary = posterior.shape[1] == 2
                    self._scores[rule] = ScoreHistogram() if binary else ProbabilityLoss()
                self._scores[rule].add(rows.labels[known], posterior[known])
        self._flags.add(self._model.costs.flags[rows.decision])
        decisions = (raw, calibrated, rows.decision, hindsight)
        outcomes = Outcomes(rows.labels, decisions, rows.segment, fields)
        self._periods.add(self._place(rows.ts), outcomes)
        if self._model.baseline.segments:
            self._segments.add(rows.segment, outcomes)

    def _true_weights(self, rows: _Rows) -> Floats:
        """``(n, K)``: how far each class's share of the labels in a row's window is from the
        reference's. A segment with few rows there leans on the whole model's shift."""
        prior = self._model.baseline.profiles.prior
        (segments, classes), size = prior.shape, len(rows.labels)
        windows = -(-size // self._window)
        cells = (np.arange(windows) * segments).repeat(self._window)[:size]
        if segments > 1:
            cells += rows.segment
        found = np.bincount(
            cells * (classes + 1) + rows.labels + 1, None, windows * segments * (classes + 1)
        )
        counts = found.reshape(windows, segments, -1)[..., 1:]
        usual = counts.sum(axis=2, keepdims=True) * prior
        shift = (counts.sum(axis=1, keepdims=True) + 0.5) / (usual.sum(axis=1, keepdims=True) + 0.5)
        if segments > 1:
            shift = shift * (counts + 5) / (usual * shift + 5)
        weights: Floats = shift.reshape(-1, classes).T.take(cells, axis=1).T
        return weights

    def _place(self, ts: Ints) -> Ints:
        """The period of each of the next rows. Periods double in length when they run out."""
        start, self._graded = self._graded, self._graded + len(ts)
        lines = self._periods.lines
        while self._graded > self._period * MOST_PERIODS:
            lines[: MOST_PERIODS // 2] = lines[::2] + lines[1::2]
            lines[MOST_PERIODS // 2 :] = 0
            self._period, self._times = 2 * self._period, self._times[::2]
        # The middle of three times, so that one absurd time cannot date a period.
        firsts = np.arange(-start % self._period, len(ts), self._period)
        times = np.sort(ts.take(firsts[:, None] + np.arange(3), mode="clip"))[:, 1]
        self._times = np.append(self._times, times)
        first = start // self._period
        sizes = np.diff(np.append(firsts, len(ts)), prepend=0)[int(start % self._period == 0) :]
        return np.arange(first, first + len(sizes)).repeat(sizes)


def _cost_change(overall: Mapping[str, Figures]) -> float | None:
    before, after = overall["calibrated"]["cost"], overall["priorwatch"]["cost"]
    return (after - before) / abs(before) if before and after is not None else None
