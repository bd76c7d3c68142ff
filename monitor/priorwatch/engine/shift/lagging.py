"""Noticing that online EM is behind: a class's rows as found, beside those that it predicted."""

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.kernel import kernel

TALLY_ROWS = np.array([256.0, 2048.0, 16384.0])
_SURPRISE = 6.0
"""Nats, beyond the log of the number of classes, at which a class jumps to its own tally."""
_RECENT_ROWS = 500.0
_FOUND, _PREDICTED = range(2)
"""Places in a tally."""
_ALL_ROWS, _ROWS_FOUND, _ROWS_PREDICTED = range(3)
"""Places among the recent sums."""


@kernel
def jump_of(tallies: Floats, found: float, predicted: float, rows: float, classes: int) -> float:
    """The factor by which one class has clearly left its estimate, or 1.

    A filter's speed suits all classes together, and is too slow when one of many moves alone.
    """
    # A fading sum of soft counts varies about 2.5 times less than a Poisson count does.
    jump, surprising = 1.0, (_SURPRISE + np.log(classes)) / 2.5
    for t in range(len(TALLY_ROWS)):
        keep = 1 - rows / TALLY_ROWS[t]
        tallies[t, _FOUND] = seen = tallies[t, _FOUND] * keep + found
        tallies[t, _PREDICTED] = due = tallies[t, _PREDICTED] * keep + predicted
        possible = (seen - due) ** 2 > surprising * due
        if possible and seen * np.log(seen / due + 1e-12) - seen + due > surprising:
            jump = (seen + 0.5) / (due + 0.5) if jump == 1 else jump
    for t in range(len(TALLY_ROWS) if jump != 1 else 0):
        tallies[t, _FOUND] = tallies[t, _PREDICTED] = 0.0
    return jump


@kernel
def add_recent(recent: Floats, found: float, predicted: float, rows: float) -> None:
    """Add a block to one class's fading sums."""
    keep = 1 - rows / _RECENT_ROWS
    recent[_ALL_ROWS] = recent[_ALL_ROWS] * keep + rows
    recent[_ROWS_FOUND] = recent[_ROWS_FOUND] * keep + found
    recent[_ROWS_PREDICTED] = recent[_ROWS_PREDICTED] * keep + predicted


@kernel
def reach_of(recent: Floats, estimate: float, r2: float, needed: float) -> float:
    """The far end of the recent rows' own interval, if they have clearly outrun the estimate."""
    rows, found, predicted = recent[_ALL_ROWS], recent[_ROWS_FOUND], recent[_ROWS_PREDICTED]
    own = min(max((predicted + (found - predicted) / r2) / rows, 0.0), 1.0)
    gap, worth = own - estimate, rows * r2 * (1 + rows / _RECENT_ROWS)
    # The variance a third of the way along allows for the skew of a rare class's counts.
    along = estimate + gap / 3
    if gap * (found - predicted) <= 0 or gap**2 * worth < 2 * needed * along * (1 - along):
        return estimate
    return float(min(max(own + np.sign(gap) * 2 * np.sqrt(own * (1 - own) / worth), 0.0), 1.0))
