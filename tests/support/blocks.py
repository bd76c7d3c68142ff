"""Rows as the learner's stages take them."""

from dataclasses import replace
from datetime import timedelta

import numpy as np

from priorwatch.engine.rows.blocks import Buffers
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.rows.summary import Summary


def blocks_of(baseline, calibrated):
    """Calibrated rows, without times or segments, in full blocks."""
    rows = Summary.blank("", np.full(len(calibrated), NO_TIME))
    rows = replace(rows, calibrated=calibrated, cell=baseline.cells(calibrated))
    return Buffers.empty(1, calibrated.shape[1], 0).add(rows, baseline.profiles.tilt, timedelta(1))
