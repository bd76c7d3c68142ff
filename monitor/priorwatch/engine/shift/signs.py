"""From EM's estimate and the rows behind it to what the rule of correction goes by."""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.shift.covariate_shift import Explanations
from priorwatch.engine.shift.first_rows import implausible
from priorwatch.engine.shift.shrinkage import Signs, is_label_shift
from priorwatch.engine.variation.scales import LEVEL, SHAPE
from priorwatch.stats.correction import row_totals
from priorwatch.stats.intervals import EVEN, r2_at, reference_error

_GROSS, _FAR = np.array([0.3, 0.5]), 4.0
"""Distances of the level and the shape that may be a fault, if this many times their limits."""
FAULT = 100.0
"""The misfit that stands for a gross fault."""
_TELLING = 300.0
"""Nats of a move by which a drift in the inputs typically shows as a misfit."""


class Window(NamedTuple):
    """What some rows showed: one entry for each block, or for each segment of a file."""

    segment: Ints
    estimate: Floats
    sampling: Floats
    """The estimate's variance from these rows alone, times ``R2 / (p (1 - p))``."""
    level: Floats
    cells: Floats
    rows: Floats
    """The independent rows behind ``cells``."""
    scale: Ints
    misfit: Floats
    allowed: Floats
    """``(n, 2)``: the distances of the level and the shape that are normal."""
    rejected: Bools
    inputs: Floats | float = 0.0
    """What the logged inputs add to the nats for a drift in them."""


class Appraiser:
    """Sets windows beside one baseline."""

    def __init__(self, baseline: Baseline, tolerance: float) -> None:
        self._baseline, self._tolerance = baseline, tolerance
        self._explanations = Explanations.of(baseline)
        self._counts = baseline.components.counts.copy()
        self._skill = baseline.r2[:, EVEN] if baseline.rows else np.full(len(baseline.prior), 0.9)
        parts, envelope = baseline.components, baseline.envelope
        level = envelope.wander[..., LEVEL]
        if len(envelope.rhythm):
            level = level + ((envelope.rhythm - 1) ** 2 @ baseline.prior).mean() / 2
        # A distance d of the level is a variance of 2 d p (1 - p) / (K - 1) in each mean score.
        # EM multiplies that by 1 / R2, and is right to the extent that the true shares respond.
        wrong = np.maximum(1 / parts.r2 - envelope.response, 0) / parts.r2
        self._wander = 2 * level[..., None] / (len(baseline.prior) - 1) * wrong[:, None]

    def __call__(self, window: Window) -> Signs:
        """Gather the signs."""
        baseline, segment, estimate = self._baseline, window.segment, window.estimate
        parts, misfit = baseline.components, window.misfit
        reference, counts = parts.prior[segment], self._counts[segment]
        r2 = r2_at(baseline.r2, estimate)
        if self._explanations:
            sampling = 1 / window.rows + baseline.envelope.wander[segment, window.scale, SHAPE]
            lead = self._explanations.lead(segment, window.cells, estimate, sampling)
        else:
            # With no curves to compare, a vast move that leaves no misfit speaks for a new prior.
            moved = row_totals(
                parts.r2[segment] * (estimate - reference) ** 2 / (estimate + reference)
            )
            lead = -2 * np.log1p(moved / (1 / window.rows + 1 / row_totals(counts)) / _TELLING)
        level = row_totals((window.level - reference) ** 2 / (window.level + reference))
        far = np.column_stack([level, misfit]) > np.maximum(_GROSS, _FAR * window.allowed)
        fault = far[:, SHAPE]
        if not baseline.rows:
            fault |= implausible(estimate, reference, window.cells, window.rows)
        signs = Signs(
            estimate=estimate,
            reference=reference,
            variance=window.sampling / r2 + reference_error(estimate, r2, counts, self._tolerance),
            wander=self._wander[segment, window.scale],
            r2=parts.r2[segment],
            skill=self._skill * (not baseline.too_weak),
            rejected=window.rejected,
            misfit=misfit,
            lead=lead + window.inputs,
        )
        fault |= far[:, LEVEL] & ~is_label_shift(signs)
        return signs._replace(misfit=np.where(fault, FAULT, misfit))
