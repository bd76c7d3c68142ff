"""One model's late labels: waiting until they are due, then steering and auditing."""

from itertools import pairwise

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Floats
from priorwatch.engine.alerts.incidents import Incidents, Topic
from priorwatch.engine.labels.loss_alarm import LossAlarm, LossHistory
from priorwatch.engine.labels.selection import RANDOM, SELECTIVE, Yardstick
from priorwatch.engine.labels.steering import Arrivals, Helm, Steering
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.rows.clock import Point
from priorwatch.engine.rows.summary import Labelled

PERFORMANCE = Topic("performance")


class LabelState(Struct):
    """What is stored of a model's labels."""

    helm: Helm
    losses: LossHistory
    waiting: list[Labelled] = []


class LabelQueue:
    """Uses no label before it is due."""

    def __init__(self, baseline: Baseline, horizon: int, stored: LabelState | None) -> None:
        self._baseline, self._horizon = baseline, horizon
        self.state = stored or LabelState(Helm.at(baseline), LossHistory())
        self._yardstick = Yardstick.of(baseline)
        self._expected_loss = float(baseline.profiles.softness[0].sum())
        self._watch = LossAlarm(self._expected_loss, self.state.losses)

    def add(self, labelled: Labelled) -> None:
        """Queue labels. Past the horizon, the oldest are dropped."""
        waiting = self.state.waiting
        waiting.append(labelled)
        if len(waiting) > 64:
            waiting[:] = [Labelled.join(waiting).take(slice(-self._horizon - len(labelled), None))]

    def steer(
        self, blocks: Blocks, estimates: Floats, aims: Floats, incidents: Incidents
    ) -> Steering:
        """Adjust each block's aim by the labels due by then, and watch their loss."""
        due, reference = self._due(blocks), self._baseline.profiles.prior
        steering = self.state.helm.steer(blocks, estimates, aims, reference, self._yardstick, due)
        used = ~np.isnan(steering.excess) & (steering.kind[due.block] >= SELECTIVE)
        block = due.block[used]
        random = steering.kind[block] == RANDOM
        # Chosen labels, or a baseline without rows, cannot show that a new prior is all there is.
        excused = random & ~steering.changed[block] & bool(self._baseline.rows)
        for place, degraded, excess in self._watch.add(steering.excess[used], random, excused):
            now = Point(blocks.row[block[place]], blocks.clock[block[place]])
            if not degraded:
                incidents.resolve(
                    PERFORMANCE, now, "the loss on labelled rows is as expected again"
                )
                continue
            message = (
                f"labels show a squared error {excess:.3g} above what the scores promise "
                f"({self._expected_loss:.3g} on the reference); no change of prior explains "
                "that, so consider retraining"
            )
            incidents.fire(PERFORMANCE, now, message, {"excess_loss": excess})
        return steering

    def _due(self, blocks: Blocks) -> Arrivals:
        classes = len(self._baseline.classes)
        nothing = np.arange(0)
        if not self.state.waiting:
            return Arrivals(np.zeros((0, classes)), nothing, nothing, nothing, nothing, nothing)
        rows = Labelled.join(self.state.waiting)
        block = np.full(len(rows), len(blocks.row))
        first = np.searchsorted(blocks.row, rows.due_row)
        # The clock only rises between the rare places where it falls back.
        edges = [0, *np.flatnonzero(blocks.clock[1:] < blocks.clock[:-1]) + 1, len(blocks.row)]
        for start, stop in reversed(list(pairwise(edges))):
            due = np.maximum(first, start + np.searchsorted(blocks.clock[start:stop], rows.due_ts))
            block = np.where(due < stop, due, block)
        later = block == len(blocks.row)
        self.state.waiting = (
            [rows.take(np.flatnonzero(later)[-self._horizon :])] if later.any() else []
        )
        order = np.argsort(block, kind="stable")[: len(block) - later.sum()]
        rows = rows.take(order)
        logs = np.log(np.maximum(rows.calibrated, 1e-12) / self._baseline.prior)
        cells = self._baseline.cells(rows.calibrated).astype(np.int64)
        return Arrivals(
            np.ascontiguousarray(logs), cells, rows.labels, rows.row, rows.ts, block[order]
        )
