"""Cutting a replay into periods, and adding those up into an account of the whole log."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from priorwatch.arrays import Floats, Ints, order_by
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.records import Timeline
from priorwatch.engine.rows.clock import MICROSECOND
from priorwatch.engine.rows.events import NO_TIME, Coded
from priorwatch.engine.scored import Scored
from priorwatch.errors import InputError
from priorwatch.runtime.offline.period_figures import Figures, Known, PeriodRows, figures

_ROUND_SIZES = (250, 500, 1000, 2000, 2500, 5000, 10_000)
_PERIODS = 40
"""By default a log has about this many periods, each of a round size."""
_HELD_SCORES = 2**22
"""The scores that may wait, over all models, for the log to show how long it is."""
_MONDAY = timedelta(days=4) // MICROSECOND
_ENDING = 64
"""The end of a log is its last tenth, or at most this many periods."""
_SPANNED = ("estimate", "low", "high", "actual")


class Periods:
    """Gives ``write`` each model's periods, in order. They do not depend on the batches."""

    def __init__(
        self, catalog: Catalog, length: int | timedelta | None, write: Callable[[Timeline], None]
    ) -> None:
        self._catalog, self._length, self._write = catalog, length, write
        self._models: dict[str, _Cutter] = {}

    def add(self, parts: Sequence[Scored], timelines: Sequence[Timeline]) -> None:
        """Take a batch's rows, and the blocks that they closed."""
        for timeline in timelines:
            if timeline.model not in self._models and (model := self._catalog.find(timeline.model)):
                self._follow(model)
            self._models[timeline.model].add_blocks(timeline)
        for part in parts:
            if cutter := self._follow(part.model):
                cutter.add_rows(part)

    def finish(self) -> dict[str, dict[str, Any]]:
        """Write the last periods. Returns each model's account of the whole log."""
        return {name: cutter.finish() for name, cutter in self._models.items()}

    def _follow(self, model: Model) -> "_Cutter | None":
        if model.name not in self._models and len(self._models) < self._catalog.monitor.max_keys:
            sharing = len(self._catalog.models) if model.name in self._catalog.models else 8
            room = _HELD_SCORES // (sharing * len(model.baseline.classes))
            self._models[model.name] = _Cutter(model, self._length, room, self._write)
        return self._models.get(model.name)


def _round_size(rows: int) -> int:
    return max(size for size in _ROUND_SIZES if size <= max(rows / _PERIODS, _ROUND_SIZES[0]))


class _Cutter:
    """One model's rows and blocks, held until their period has ended."""

    def __init__(
        self,
        model: Model,
        length: int | timedelta | None,
        room: int,
        write: Callable[[Timeline], None],
    ) -> None:
        self._model, self._length, self._write = model, length, write
        self._longest = _round_size(room)
        self._due = self._longest * _PERIODS if length is None else min(room, 2**16)
        self._rows: list[PeriodRows] = []
        self._blocks: list[Floats] = []
        """Lines of a row count, a segment, and then the fields of ``Known``."""
        self._held = self._done = 0
        reference = model.baseline.profiles.prior
        self._last = np.hstack(
            [0 * reference, reference, 1 - reference, np.ones((len(reference), 1))]
        )
        self._account = _Account(model.baseline.classes.names)

    def add_blocks(self, timeline: Timeline) -> None:
        columns, guess = timeline.columns, timeline.guess
        assert guess is not None
        segment = timeline.segment.codes + 1 if timeline.segment else 0 * columns["row"]
        known = np.log(guess.weights), *guess[1:]
        self._blocks.append(np.column_stack([columns["row"], segment, *known]))

    def add_rows(self, part: Scored) -> None:
        names = self._model.fields
        fields = np.array([part.fields[name] for name in names]).reshape(len(names), len(part.ts))
        self._rows.append(
            PeriodRows(part.calibrated, part.decision, part.labels, part.segment, part.ts, fields.T)
        )
        self._held += len(part.ts)
        if self._held >= self._due:
            self._cut(last=False)
            self._due = 2 * self._held + min(self._longest * 8, 2**16)

    def finish(self) -> dict[str, Any]:
        if self._held:
            self._cut(last=True)
        return self._account.record(self._length)

    def _cut(self, last: bool) -> None:
        rows = PeriodRows._make(np.concatenate(column) for column in zip(*self._rows, strict=True))
        starts = self._starts(rows.ts)
        stop = len(rows.ts) if last else int(starts[-1])
        self._rows = [PeriodRows._make(column[stop:].copy("F") for column in rows)]
        bounds = np.append(starts[starts < stop], stop)
        # A few periods at a time, so that their scores, and the tables by segment, stay small.
        at_once = max(2**17 // rows.calibrated.shape[1], 4096)
        step = max(min(2**20 // self._last.size, at_once * len(bounds) // (stop + 1)), 1)
        for first in range(0, len(bounds) - 1, step):
            self._describe(rows, bounds[first : first + step + 1])
        self._held, self._done = self._held - stop, self._done + stop

    def _starts(self, ts: Ints) -> Ints:
        """The first row of each period among those held."""
        length = self._length = self._length or min(_round_size(len(ts)), self._longest)
        if isinstance(length, int):
            return np.arange(0, len(ts), length)
        if not self._done and (ts == NO_TIME).all():
            raise InputError("a period in time needs a time column; give --period in rows")
        # The least of three times, so that no one or two absurd ones can end a period.
        padded = np.append(ts, [ts[-1]] * 2)
        times = np.minimum(np.minimum(padded[:-2], padded[1:-1]), padded[2:]).clip(NO_TIME // 2)
        number = np.maximum.accumulate((times - _MONDAY) // (length // MICROSECOND))
        return np.append(0, np.flatnonzero(np.diff(number[:-2])) + 1)

    def _describe(self, held: PeriodRows, bounds: Ints) -> None:
        rows = PeriodRows._make(column[bounds[0] : bounds[-1]] for column in held)
        starts, size = bounds[:-1] - bounds[0], len(self._last)
        known = self._known(self._done + bounds[1:])
        found = figures(self._model, rows, starts, _unpacked(known[::size]))
        self._account.add(found)
        group = np.arange(len(starts)) * size
        if size > 1:
            places = group.repeat(np.diff(bounds)) + rows.segment
            order = np.flatnonzero(rows.segment)
            order = order[order_by(places[order])]
            own, first = np.unique(places[order], return_index=True)
            if len(own):
                ranked = PeriodRows._make(column[order] for column in rows)
                more = figures(self._model, ranked, first, _unpacked(known[own]))
                group = np.append(group, own)
                found = {k: np.append(found[k], more[k])[np.argsort(group)] for k in found}
        period, segment = np.divmod(np.sort(group), size)
        first_row = self._done + bounds[period]
        columns = {"first_row": first_row, "rows": found["rows"], "ts": held.ts[bounds[period]]}
        names = Coded(segment - 1, self._model.baseline.segments)
        self._write(Timeline(self._model.name, columns | found, names))

    def _known(self, ends: Ints) -> Floats:
        """By period and segment, the mean of the blocks that closed in it, or the last such."""
        size, width = self._last.shape
        blocks = np.concatenate([np.zeros((0, width + 2)), *self._blocks])
        used = int(blocks[:, 0].searchsorted(ends[-1], "right"))
        self._blocks, blocks = [blocks[used:]], blocks[:used]
        place = ends.searchsorted(blocks[:, 0]) * size + blocks[:, 1].astype(np.int64)
        sums = np.zeros((len(ends) * size, width))
        np.add.at(sums, place, blocks[:, 2:])
        counts = np.bincount(place, minlength=len(sums))
        table = np.vstack([self._last, sums / np.maximum(counts, 1)[:, None]])
        source = np.arange(len(table)) * np.append(np.ones(size, bool), counts > 0)
        known: Floats = table[np.maximum.accumulate(source.reshape(-1, size)).ravel()[size:]]
        self._last = known[-size:]
        return known


def _unpacked(table: Floats) -> Known:
    log_weights, below, above = np.split(table[:, :-1], 3, axis=1)
    return Known(log_weights, below, above, table[:, -1])


class _Account:
    """The whole model's periods, as means over their rows and as the range of the estimate."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names, self._periods = names, 0
        self._keys = [f"{kind}_{name}" for kind in _SPANNED for name in names]
        self._keys += ["flagged", "expected_cost", "expected_precision", "expected_recall"]
        self._sums, self._weights = np.zeros((2, len(self._keys)))
        self._most_flagged = 0.0
        self._recent = np.zeros((2, len(self._keys), 0))
        """The last periods' terms of the sums, and their weights."""
        self._lowest, self._highest = np.ones(len(names)), np.zeros(len(names))

    def add(self, found: Figures) -> None:
        values, classes = np.array([found[key] for key in self._keys]), len(self._names)
        weights = np.tile(found["rows"].astype(np.float64), (len(values), 1))
        weights[3 * classes : 4 * classes] = found["labelled"]
        if classes == 2:
            weights[-2:] *= found["flagged"], values[1]
        weights[np.isnan(values)] = 0
        terms = np.array([np.nan_to_num(values) * weights, weights])
        for total, added in zip((self._sums, self._weights), terms, strict=True):
            total[:] = np.add.accumulate(np.column_stack([total, added]), axis=1)[:, -1]
        self._recent = np.concatenate([self._recent, terms], axis=2)[..., -_ENDING:].copy()
        # A last period of a few rows says little.
        first = np.arange(len(found["rows"])) + self._periods == 0
        telling = (found["rows"] >= _ROUND_SIZES[0] / 2) | first
        full = values[:classes, telling]
        self._most_flagged = float(found["flagged"][telling].max(initial=self._most_flagged))
        self._lowest = np.minimum(self._lowest, full.min(axis=1, initial=1))
        self._highest = np.maximum(self._highest, full.max(axis=1, initial=0))
        self._periods += len(found["rows"])

    def record(self, length: int | timedelta | None) -> dict[str, Any]:
        """As JSON can hold it."""
        means = self._means(self._sums, self._weights)
        for kind, ends in (("lowest", self._lowest), ("highest", self._highest)):
            means[kind] = dict(zip(self._names, ends.tolist(), strict=True))
        means["most_flagged"] = self._most_flagged
        means["ending"] = self._means(
            *self._recent[..., -1 - max(self._periods // 10, 1) :].sum(axis=2)
        )
        unit = "period_seconds" if isinstance(length, timedelta) else "period_rows"
        size = length.total_seconds() if isinstance(length, timedelta) else length
        return {"periods": self._periods, unit: size, **means}

    def _means(self, sums: Floats, weights: Floats) -> dict[str, Any]:
        pairs = zip(self._keys, sums.tolist(), weights.tolist(), strict=True)
        means = {key: total / weight if weight else None for key, total, weight in pairs}
        shares = {kind: {n: means.pop(f"{kind}_{n}") for n in self._names} for kind in _SPANNED}
        rows, labelled = weights[[0, 3 * len(self._names)]].astype(np.int64).tolist()
        return {"rows": rows, "labelled": labelled, **shares, **means}
