"""Adds up what two versions of a model did, wherever they ran side by side.

A model's rows are cut into cells, and a cell counts for two versions if it holds rows of both.
Within a cell both get the same total weight, ``n m / (n + m)`` as in Mantel and Haenszel (1959), so
a canary whose share of the traffic grows is not blamed for the hours in which it grew.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints, order_by
from priorwatch.engine.catalog import Model
from priorwatch.engine.rows.events import Events
from priorwatch.engine.rows.keys import LONGEST_KEY, rows_by_model
from priorwatch.engine.scored import Scored
from priorwatch.metrics.comparison import Sums, compare
from priorwatch.runtime.offline.tally import paid, sides

CELL = 256
MOST_STRETCHES = 32
"""Cells gather into stretches, which double in length whenever there would be more."""
MOST_SIDE_BY_SIDE = 8
MOST_PAIRS = 1000
"""These two bound the work where the column of versions holds ids."""


class _Rows(NamedTuple):
    version: Ints
    flagged: Ints
    predicted: Ints
    true: Ints
    """The side of the label, or -1."""
    cost: Floats


class _Pair:
    """Two versions' sums over the cells that they shared: weighted by stretch, and plain."""

    def __init__(self, width: int) -> None:
        self.stretches, self.counts = np.zeros((MOST_STRETCHES, 2, width)), np.zeros((2, width))
        self.cells, self._length = 0, 1

    def add(self, cells: Floats) -> None:
        """Take ``(cells, 2, width)`` sums. They are added in order, so batching cannot matter."""
        rows = cells[..., :1]
        weighted = cells * (rows[:, ::-1] / rows.sum(axis=1, keepdims=True))
        self.counts = np.add.accumulate([self.counts, *cells])[-1]
        while len(weighted):
            if self.cells == self._length * MOST_STRETCHES:
                joined = self.stretches[::2] + self.stretches[1::2]
                self.stretches = np.concatenate([joined, 0 * joined])
                self._length *= 2
            now, weighted = np.split(weighted, [self._length * MOST_STRETCHES - self.cells])
            np.add.at(self.stretches, (self.cells + np.arange(len(now))) // self._length, now)
            self.cells += len(now)


class _Rollout:
    """The versions of one model. Cells begin with the first row of the second version."""

    def __init__(self) -> None:
        self.models: list[Model] = []
        self.pairs: dict[tuple[int, int], _Pair] = {}
        self.born: list[int] = []
        """For each version, how many whole cells of rows came before its first."""
        self.uncorrected: set[str] = set()
        self._codes: dict[str, int] = {}
        self._open: list[_Rows] = []
        self._rows = self._sides = 0

    def add(self, parts: Sequence[Scored]) -> None:
        start, alone = 0, len(self.models) < 2
        for part in sorted(parts, key=lambda part: int(part.rows[0])):
            if part.model.name not in self._codes and len(self.models) < MOST_PAIRS:
                before = sum(int(each.rows.searchsorted(part.rows[0])) for each in parts)
                start = before if len(self.models) == 1 else start
                self._codes[part.model.name] = len(self.models)
                self.models.append(part.model)
                self.uncorrected |= {part.model.name} if part.uncorrected else set()
                self.born.append((self._rows + before) // CELL)
        self._rows += sum(len(part.rows) for part in parts)
        if len(self.models) < 2:
            return
        if alone:
            self._sides = max(int(sides(each)[0].max()) + 1 for each in self.models[:2])
        order = np.concatenate([part.rows for part in parts]).argsort()[start:]
        columns = (np.concatenate(each)[order] for each in zip(*map(self._of, parts), strict=True))
        self._open.append(_Rows._make(columns))
        if (held := sum(len(each.version) for each in self._open)) >= CELL:
            self.close(held - held % CELL)

    def _of(self, part: Scored) -> _Rows:
        model, labels = part.model, np.maximum(part.labels, 0)
        of_class, of_action = sides(model)
        code = self._codes.get(model.name, -1) if of_class.max() < self._sides else -1
        return _Rows(
            np.full(len(labels), code),
            model.costs.flags[part.decision] * 1,
            of_action[part.decision],
            np.where(part.labels < 0, -1, of_class[labels]),
            paid(model, part.decision, labels, part.segment, part.fields) * (part.labels >= 0),
        )

    def close(self, size: int | None = None) -> None:
        """Enter the first ``size`` waiting rows, or all."""
        if not self._open:
            return
        rows = _Rows._make(map(np.concatenate, zip(*self._open, strict=True)))
        size = len(rows.version) if size is None else size
        self._open = [_Rows._make(column[size:].copy() for column in rows)]
        kept = np.flatnonzero(rows.version[:size] >= 0)
        rows = _Rows._make(column[kept] for column in rows)
        keys, group = np.unique(kept // CELL * MOST_PAIRS + rows.version, return_inverse=True)
        cell, version = np.divmod(keys, MOST_PAIRS)
        # Each version of a cell is compared with the oldest one in it.
        oldest, end = cell.searchsorted(cell), cell.searchsorted(cell, "right")
        others = np.flatnonzero(
            (oldest != np.arange(len(cell))) & (end - oldest <= MOST_SIDE_BY_SIDE)
        )
        if not len(others):
            return
        sums = Sums.by_group(group, self._sides, *rows[1:])
        pairs = np.stack([oldest[others], others], axis=1)
        names = version[pairs[:, 0]] * MOST_PAIRS + version[others]
        for name in dict.fromkeys(names.tolist()):
            if (key := divmod(name, MOST_PAIRS)) not in self.pairs:
                if len(self.pairs) >= MOST_PAIRS:
                    continue
                self.pairs[key] = _Pair(sums.shape[1])
            self.pairs[key].add(sums[pairs[names == name]])


class Canaries:
    """Compares versions in bounded memory. The result does not depend on how rows were batched."""

    def __init__(self) -> None:
        self._rollouts: defaultdict[str, _Rollout] = defaultdict(_Rollout)

    def add(self, parts: Sequence[Scored]) -> None:
        """Take the scored rows of one batch."""
        by_model = defaultdict(list)
        for part in parts:
            name, versioned, _ = part.model.name.rpartition("@")
            if versioned and len(part.rows):
                by_model[name].append(part)
        for name, own in by_model.items():
            if name in self._rollouts or len(self._rollouts) < MOST_PAIRS:
                self._rollouts[name].add(own)

    def summary(self, selective: Collection[str] = ()) -> list[dict[str, Any]]:
        """A record for each pair, the newest of each model first. This ends the comparison.

        ``selective`` names the versions whose labels favour their flagged rows.
        """
        records = []
        for name, rollout in sorted(self._rollouts.items()):
            rollout.close()
            for codes, pair in sorted(rollout.pairs.items(), key=lambda item: -item[0][1]):
                if pair.cells < 2:  # One took over from the other.
                    continue
                ages = [(rollout.born[c], _natural(rollout.models[c].name)) for c in codes]
                order = [0, 1] if ages[0] <= ages[1] else [1, 0]
                old, new = (rollout.models[codes[place]] for place in order)
                versions = [each.name.rpartition("@")[2] for each in (old, new)]
                doubt = "selective_labels" if {old.name, new.name} & {*selective} else None
                doubt = doubt if _priced_alike(old, new) else "other_costs"
                found = compare(pair.stretches[:, order], pair.counts[order], doubt)
                found["uncorrected"] = [
                    side
                    for side, m in (("old", old), ("new", new))
                    if m.name in rollout.uncorrected
                ]
                records.append({"model": name, "old": versions[0], "new": versions[1], **found})
        return records


def by_own_name(parts: Sequence[Scored], events: Events) -> list[Scored]:
    """Give the rows of each version that has no baseline its name back, and their labels."""
    named = [part for part in parts if not part.uncorrected]
    if events.version is None or len(named) == len(parts):
        return named
    keys = rows_by_model(events)
    owner = np.zeros(len(events), np.int64)
    for code, rows in enumerate(keys.values()):
        owner[rows] = code
    names = list(keys)
    for part in parts:
        # A stand-in without a name serves models of which no version has a baseline.
        if not (part.uncorrected and part.model.name):
            continue
        labels = np.full(len(events), -1)
        if events.label is not None:
            labels = part.model.baseline.classes.bind(events.label)
        order = order_by(codes := owner[part.rows])
        for own in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            columns = {k: v[own] for k, v in vars(part).items() if isinstance(v, np.ndarray)}
            columns["labels"] = labels[part.rows[own]]
            model = replace(part.model, name=names[codes[own[0]]][:LONGEST_KEY])
            fields = {name: values[own] for name, values in part.fields.items()}
            named.append(replace(part, model=model, fields=fields, **columns))
    return named


def _natural(name: str) -> list[str]:
    """Sorts ``v9`` before ``v10``."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _priced_alike(old: Model, new: Model) -> bool:
    def prices(model: Model) -> object:
        return {
            segment: (c.classes, c.actions, c.constant.tolist(), c.fields, c.at(1).tolist())
            for segment, c in (("", model.costs), *model.segment_costs.items())
        }

    return prices(old) == prices(new)
