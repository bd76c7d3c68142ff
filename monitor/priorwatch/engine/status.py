"""Where each of a model's segments stands after its last block."""

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.records import State, Timeline
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.shift.evidence import Findings
from priorwatch.engine.shift.lifecycle import Phase
from priorwatch.engine.shift.shrinkage import FACTORS, leading
from priorwatch.engine.timeline import expected_at

_ENOUGH_POSITIVES = 5
_LEAST_ROWS = 100


def rows_needed(prior: Floats) -> int:
    """Rows are too few to judge until they should have held five outside the main class."""
    return round(max(_LEAST_ROWS, _ENOUGH_POSITIVES / (1 - prior.max())))


class Latest(Struct):
    """One entry for each segment."""

    shares: Floats
    """``(3, segments, K)``: the estimate, and its low and high ends."""
    rows: Ints
    statistic: Floats
    misfit: Floats
    reliable: Bools
    factors: Floats
    """``(segments, 4)``: of the rule of correction, for the class that moved most."""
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
            reliable=np.ones(size, bool),
            factors=np.zeros((size, len(FACTORS))),
        )

    def keep(self, blocks: Blocks, found: Findings, timeline: Timeline) -> None:
        """Take each segment's last block among these."""
        last = np.full(len(self.rows), -1)
        np.maximum.at(last, blocks.segment, np.arange(len(blocks.segment)))
        np.add.at(self.rows, blocks.segment, np.diff(blocks.starts))
        segments = np.flatnonzero(last >= 0)
        chosen = last[segments]
        self.shares[:, segments] = [values[chosen] for values in found.shares[:3]]
        for name in ("statistic", "misfit", "reliable"):
            getattr(self, name)[segments] = timeline.columns[name][chosen]
        self.factors[segments] = leading(found.signs, found.factors, chosen)
        if last[0] >= 0:
            self.expected = expected_at(timeline, int(last[0]))

    def state(self, baseline: Baseline, segment: int, phase: int) -> State:
        """A segment's standing in one word."""
        if phase == Phase.BROKEN or not (self.reliable[segment] or baseline.too_weak):
            return "unreliable"
        if phase != Phase.NORMAL:
            return "shifted" if phase == Phase.SHIFTED else "drifted"
        if baseline.too_weak:
            return "too_weak"
        enough = self.rows[segment] >= rows_needed(baseline.profiles.prior[segment])
        return "stable" if enough else "too_little_data"
