"""Where each of a model's segments stands after its last block."""

from typing import Literal

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.records import Timeline
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.shift.evidence import Findings
from priorwatch.engine.timeline import expected_at

_ENOUGH_POSITIVES = 5
"""A segment has too little data until it should have held this many rows outside its main class."""
_LEAST_ROWS = 100


class Latest(Struct):
    """One entry for each segment."""

    shares: Floats
    """``(3, segments, K)``: the estimate, and its low and high ends."""
    rows: Ints
    statistic: Floats
    misfit: Floats
    shifted: Bools
    reliable: Bools
    expected: dict[str, float | None] = {}
    """Of the whole model."""

    @classmethod
    def at(cls, reference: Floats) -> "Latest":
        """Before any row."""
        size = len(reference)
        return cls(
            shares=np.stack([reference, np.zeros_like(reference), np.ones_like(reference)]),
            rows=np.zeros(size, np.int64),
            statistic=np.zeros(size),
            misfit=np.zeros(size),
            shifted=np.zeros(size, bool),
            reliable=np.ones(size, bool),
        )

    def keep(self, blocks: Blocks, found: Findings, timeline: Timeline) -> None:
        """Take each segment's last block among these."""
        last = np.full(len(self.rows), -1)
        np.maximum.at(last, blocks.segment, np.arange(len(blocks.segment)))
        np.add.at(self.rows, blocks.segment, np.diff(blocks.starts))
        segments = np.flatnonzero(last >= 0)
        chosen = last[segments]
        self.shares[:, segments] = found.estimate[chosen], found.low[chosen], found.high[chosen]
        self.statistic[segments] = found.levels.strict[chosen]
        self.misfit[segments] = found.fit.misfit[chosen]
        self.shifted[segments] = found.shifted[chosen]
        self.reliable[segments] = found.reliable[chosen]
        if last[0] >= 0:
            self.expected = expected_at(timeline, int(last[0]))

    def state(
        self, baseline: Baseline, segment: int
    ) -> Literal["too_little_data", "stable", "shifted", "unreliable", "too_weak"]:
        """A segment's standing in one word."""
        if baseline.too_weak:
            return "too_weak"
        if not self.reliable[segment]:
            return "unreliable"
        if self.shifted[segment]:
            return "shifted"
        rare = 1 - baseline.profiles.prior[segment].max()
        enough = self.rows[segment] >= max(_LEAST_ROWS, _ENOUGH_POSITIVES / rare)
        return "stable" if enough else "too_little_data"
