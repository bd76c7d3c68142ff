"""What each block says of drift: the tests' verdicts, as the lifecycle's signals."""

import numpy as np

from priorwatch.arrays import Bools, Ints
from priorwatch.engine.shift.detector import Levels
from priorwatch.engine.shift.lifecycle import Signal
from priorwatch.engine.shift.shrinkage import Factors, Signs, is_label_shift
from priorwatch.engine.shift.signs import FAULT
from priorwatch.engine.variation.gauge import Readings
from priorwatch.engine.variation.scales import LEVEL, SHAPE
from priorwatch.engine.variation.windows import BEYOND, NEAR

_DRAINED = 30.0
"""The mean likelihood ratio below which the evidence for a shift is gone."""
_SUDDEN = 3e5
"""Evidence that grows this much in one block is as often a fault upstream as a shift."""


def signals(
    readings: Readings, levels: Levels, signs: Signs, factors: Factors, material: Bools
) -> Ints:
    """A shift takes the guarded test, a level beyond normal variation and a ``material`` move."""
    level, shape = (readings.excursions.standing[:, of] for of in (LEVEL, SHAPE))
    moved = (levels.strict >= 1) & (level == BEYOND) & material
    shifted = moved & is_label_shift(signs)
    gross = (signs.misfit == FAULT) & ((shape == BEYOND) | moved)
    lingering = (levels.lenient >= _DRAINED) | (factors.significance > 0.5).any(axis=1)
    draining = (lingering & (level >= NEAR) & material) | (shape >= NEAR)
    verdicts = {
        Signal.FAULT: gross | readings.stuck,
        Signal.SHIFT: shifted & (levels.growth < _SUDDEN),
        Signal.DRIFT: ~shifted & (shape == BEYOND),
        Signal.DOUBT: ~shifted & moved,
        Signal.UNSURE: moved | draining,
    }
    signal = np.full(len(moved), Signal.CALM, np.int64)
    for value, where in reversed(verdicts.items()):
        signal[where] = value
    return signal
