"""Watching the loss on labelled rows, with river's ADWIN (Bifet and Gavalda, 2007).

The loss is the squared error beyond what the corrected scores themselves expected. Its mean is zero
while they are right, whatever the prior, and whichever scores were chosen for labelling.
"""

from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Bools, Floats
from priorwatch.engine.kernel import kernel
from priorwatch.engine.labels.history import ESTIMATED, GUARDED, UNCORRECTED
from priorwatch.engine.labels.recalibration import predict

GROUP = 64
"""Labels in each of ADWIN's observations."""
_KEPT, _MOST = 256, 1024
_LEAST_GROUPS = 8
_FADE = np.log(2) / 250
"""For each label."""
_BY_GUARDED, _BY_ESTIMATE, _BY_SHARES = range(3)
"""Places among the errors."""


class PriorFit(NamedTuple):
    """Which change of prior best explains the labels."""

    shares: Floats
    """``(K,)``: the classes' shares among recent labels."""
    errors: Floats
    """``(3,)``: recent squared errors under the guarded shift, the estimate, and those shares."""

    @classmethod
    def at(cls, prior: Floats) -> "PriorFit":
        """Before any label."""
        return cls(prior.copy(), np.zeros(3))


@kernel
def excess_loss(
    fit: PriorFit,
    logs: Floats,
    label: int,
    then: Floats,
    prior: Floats,
    random: bool,
    posterior: Floats,
) -> float:
    """A label's squared error beyond that expected, ``2 p . (p - y)``, under the best prior lately.

    The labels' own shares are a candidate only if they are a ``random`` sample.
    """
    shares, errors, excess = fit.shares, fit.errors, 0.0
    best = _BY_ESTIMATE if errors[_BY_ESTIMATE] < errors[_BY_GUARDED] else _BY_GUARDED
    best = _BY_SHARES if random and errors[_BY_SHARES] < errors[best] else best
    for m in range(len(errors)):
        if m != _BY_SHARES:
            predict(logs, then[ESTIMATED if m == _BY_ESTIMATE else GUARDED], prior, posterior)
        else:
            predict(logs, then[UNCORRECTED], shares, posterior)
        errors[m] *= 1 - _FADE
        for k in range(len(logs)):
            errors[m] += (posterior[k] - (k == label)) ** 2
            excess += 2 * posterior[k] * (posterior[k] - (k == label)) if m == best else 0.0
    for k in range(len(logs)):
        shares[k] += _FADE * (0.99 * (k == label) + 0.01 * prior[k] - shares[k])
    return excess


class LossHistory(Struct):
    """ADWIN's input since it was last started, from which it is rebuilt exactly."""

    groups: list[float] = []
    open_group: list[float] = []
    mean: float = 0.0
    before: float | None = None
    """ADWIN's mean now, and the lowest that it had just before a change."""
    degraded: bool = False


class LossAlarm:
    """Says when the loss is clearly and materially worse than expected, and when it is not."""

    def __init__(self, expected_loss: float, history: LossHistory) -> None:
        self.history = history
        self._material = GROUP * expected_loss / 4
        self._adwin: Any = None

    def add(self, losses: Floats, random: Bools, excused: Bools) -> list[tuple[int, bool, float]]:
        """Take each label's loss. Returns where ``degraded`` changed, to what, and the excess.

        Where labels are not a ``random`` sample, only a change in the loss counts, not its level.
        No rise counts while it is ``excused``: the estimate may only be lagging a new prior.
        """
        history, changes = self.history, []
        start = len(history.open_group)
        values = np.append(history.open_group, losses)
        whole = len(values) // GROUP * GROUP
        history.open_group = values[whole:].tolist()
        for index, total in enumerate(np.reshape(values[:whole], (-1, GROUP)).sum(axis=1).tolist()):
            adwin = self._advance(total)
            if adwin.drift_detected:
                history.before = min(
                    history.mean, np.inf if history.before is None else history.before
                )
            history.mean = adwin.estimation
            place = (index + 1) * GROUP - 1 - start
            level = (
                0.0 if random[place] else history.mean if history.before is None else history.before
            )
            rise = history.mean - max(level, 0.0)
            if not (history.degraded or rise > self._material) or adwin.width < _LEAST_GROUPS:
                continue
            if history.degraded:
                degraded = rise > self._material / 2
            else:
                degraded = rise - 4 * max(adwin.variance, 0.0) ** 0.5 / adwin.width > self._material
                degraded &= not excused[place]
            if degraded != history.degraded:
                history.degraded = degraded
                changes.append((place, degraded, rise / GROUP))
        return changes

    def _advance(self, total: float) -> Any:
        groups = self.history.groups
        if len(groups) >= _MOST:
            del groups[:-_KEPT]
            self._adwin = None
        if self._adwin is None:
            from river.drift import ADWIN

            self._adwin = ADWIN(clock=2)
            for earlier in groups:
                self._adwin.update(earlier)
        groups.append(total)
        self._adwin.update(total)
        return self._adwin
