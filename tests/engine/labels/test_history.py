"""A fixed number of slots holds any length of past."""

import numpy as np

from priorwatch.engine.labels import history
from priorwatch.engine.labels.history import NOW, AdjustmentHistory


def test_any_row_finds_a_slot_that_began_shortly_before_it():
    past = AdjustmentHistory.at(np.array([0.5, 0.5]), cells=1)

    for row in range(32, 640_001, 32):
        past.cells[past.used[0] - 1] += 32
        past.row[NOW] = past.features[NOW] = row
        history.remember(past)

    assert past.cells[: past.used[0]].sum() == 640_000
    for age in (10, 1000, 30_000, 640_000):
        then = past.features[history.slot_of(past, 640_000 - age, 0, 7), 0, 0]
        assert 0 <= 640_000 - age - then < 32 + 0.1 * age
