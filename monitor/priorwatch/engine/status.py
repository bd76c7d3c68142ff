"""Where each of a model's streams stands after its last block."""

from typing import Literal

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.baseline import Baseline
from priorwatch.engine.blocks import Blocks
from priorwatch.engine.evidence import Findings
from priorwatch.engine.records import Timeline
from priorwatch.engine.timeline import expected_at

_ENOUGH_POSITIVES = 5
"""A stream has too little data until it should have held this many rows outside its main class."""
_LEAST_ROWS = 100


class Latest(Struct):
    """One entry for each stream."""

    shares: Floats
    """``(3, streams, K)``: the estimate, and its low and high ends."""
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
        """Take each stream's last block among these."""
        last = np.full(len(self.rows), -1)
        np.maximum.at(last, blocks.stream, np.arange(len(blocks.stream)))
        np.add.at(self.rows, blocks.stream, np.diff(blocks.starts))
        streams = np.flatnonzero(last >= 0)
        chosen = last[streams]
        self.shares[:, streams] = found.estimate[chosen], found.low[chosen], found.high[chosen]
        self.statistic[streams] = found.levels.strict[chosen]
        self.misfit[streams] = found.fit.misfit[chosen]
        self.shifted[streams] = found.shifted[chosen]
        self.reliable[streams] = found.reliable[chosen]
        if last[0] >= 0:
            self.expected = expected_at(timeline, int(last[0]))

    def state(
        self, baseline: Baseline, stream: int
    ) -> Literal["too_little_data", "stable", "shifted", "unreliable", "too_weak"]:
        """A stream's standing in one word."""
        if baseline.too_weak:
            return "too_weak"
        if not self.reliable[stream]:
            return "unreliable"
        if self.shifted[stream]:
            return "shifted"
        rare = 1 - baseline.profiles.prior[stream].max()
        enough = self.rows[stream] >= max(_LEAST_ROWS, _ENOUGH_POSITIVES / rare)
        return "stable" if enough else "too_little_data"
