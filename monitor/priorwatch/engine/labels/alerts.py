"""The ``performance`` alerts: three things that only labels can show."""

import numpy as np

from priorwatch.arrays import Ints
from priorwatch.engine.alerts.incidents import Incidents, Topic
from priorwatch.engine.labels.lessons import Steering
from priorwatch.engine.labels.loss_alarm import LossAlarm, LossHistory
from priorwatch.engine.labels.selection import FEW, RANDOM
from priorwatch.engine.labels.trust import BRAKES_FROM
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.rows.clock import Point

LOSS = Topic("performance")
HARM = Topic("performance", cause="brake")
COUNT = Topic("performance", cause="count")
_CLEAR_HARM = -3.0
"""In standard errors. Corrections are withdrawn sooner, since that wakes no one."""


class LabelAlerts:
    """Turns what the steering found into incidents."""

    def __init__(self, baseline: Baseline, losses: LossHistory) -> None:
        self._baseline = baseline
        self._expected_loss = float(baseline.profiles.softness[0].sum())
        self._loss = LossAlarm(self._expected_loss, losses)

    def read(self, blocks: Blocks, due: Ints, found: Steering, incidents: Incidents) -> None:
        """``due`` is each label's block."""
        if len(due):
            self._read_loss(blocks, due, found, incidents)
            self._read_harm(blocks, found, incidents)
            self._read_count(blocks, found, incidents)

    def _read_loss(self, blocks: Blocks, due: Ints, found: Steering, incidents: Incidents) -> None:
        used = ~np.isnan(found.excess) & (found.kind[due] != FEW)
        block = due[used]
        random = found.kind[block] == RANDOM
        # Chosen labels, or a baseline without rows, cannot show that a new prior is all there is.
        excused = random & ~found.changed[block] & bool(self._baseline.rows)
        for place, degraded, excess in self._loss.add(found.excess[used], random, excused):
            now = _after(blocks, block[place])
            if not degraded:
                incidents.resolve(LOSS, now, "the model errs on labelled rows as expected again")
                continue
            cause = (
                "The true class shares do not explain that, so consider retraining"
                if random[place]
                else "Either the model is worse, or the class shares moved more than scores show"
            )
            message = (
                f"the model errs more on labelled rows than its scores promise: its squared error "
                f"is {excess:.3g} higher, and was {self._expected_loss:.3g} in all in the "
                f"reference. {cause}"
            )
            incidents.fire(LOSS, now, message, {"excess_loss": excess})

    def _read_harm(self, blocks: Blocks, found: Steering, incidents: Incidents) -> None:
        clear = np.flatnonzero((found.saving < _CLEAR_HARM) | (found.saving > BRAKES_FROM))
        harmful = found.saving[clear] < _CLEAR_HARM
        for block in clear[np.diff(harmful, prepend=HARM in incidents)].tolist():
            if HARM in incidents:
                message = "correcting no longer costs more on labelled rows, and is resumed"
                incidents.resolve(HARM, _after(blocks, block), message)
                continue
            message = (
                "on labelled rows the corrections cost more than doing nothing, so they are "
                "withdrawn; they return by themselves once labels show that they would pay"
            )
            details = {"cause": "corrections_withdrawn", "z": float(found.saving[block])}
            incidents.fire(HARM, _after(blocks, block), message, details)

    def _read_count(self, blocks: Blocks, found: Steering, incidents: Incidents) -> None:
        turns = np.diff(found.advice.outnumbered >= 0, prepend=COUNT in incidents)
        for block in np.flatnonzero(turns).tolist():
            if COUNT in incidents:
                message = "the count of labels no longer contradicts the scores"
                incidents.resolve(COUNT, _after(blocks, block), message)
                continue
            name = self._baseline.classes.names[found.advice.outnumbered[block]]
            share = min(found.advice.floor[block], 1)
            message = (
                f"labels alone make class {name!r} at least {share:.2%} of rows, which is more "
                "than the scores show: the model is missing them. Corrections from scores are "
                "held. If no label means another class, set --default-label and --default-after"
            )
            details = {
                "cause": "labels_outnumber_estimate",
                "class": name,
                "at_least": float(share),
            }
            incidents.fire(COUNT, _after(blocks, block), message, details)


def _after(blocks: Blocks, block: int) -> Point:
    return Point(blocks.row[block], blocks.clock[block])
