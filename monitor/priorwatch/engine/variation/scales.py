"""The time scales at which traffic is followed, and the two things that can move at each."""

import numpy as np

SCALES = 5
HALF_LIVES = 64.0 * 4.0 ** np.arange(SCALES)
"""In rows."""
FULL_ROWS = 2 * HALF_LIVES / np.log(2)
"""The rows that a window is worth once it has filled: ``sum(w) ** 2 / sum(w ** 2)``."""
RECENT = 1
"""The scale that stands for "now" in what is reported."""

LEVEL, SHAPE = range(2)
"""The mean scores, and the scores' distribution over the cells."""
