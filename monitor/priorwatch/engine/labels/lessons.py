"""What the steering is given, what it keeps, and what it gives back."""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.labels.estimation import Advice, Residuals
from priorwatch.engine.labels.history import (
    AdjustmentHistory,
)
from priorwatch.engine.labels.loss_alarm import PriorFit
from priorwatch.engine.labels.recalibration import Regression
from priorwatch.engine.labels.selection import (
    LabelTally,
    Yardstick,
)
from priorwatch.engine.labels.trust import Mixture, Savings, Stakes
from priorwatch.engine.reference.baseline import Baseline

_PATIENCE = 50_000
"""The fewest rows without a label after which what labels taught begins to lapse."""


class Terms(NamedTuple):
    """What is fixed about a model."""

    reference: Floats
    """``(segments, K)`` priors."""
    yardstick: Yardstick
    stakes: Stakes
    half_life: float
    """Of the recent scores' total, in rows."""
    by_design: bool
    """Whether rows are known to get their labels by decision and audit alone."""


class Arrivals(NamedTuple):
    """Labelled rows, in the order of the blocks after which they are due; see ``Labelled``."""

    scores: Floats
    logs: Floats
    """``log(calibrated / reference prior)``"""
    cells: Ints
    fields: Floats
    labels: Ints
    previous: Ints
    weight: Floats
    audit: Floats
    row: Ints
    ts: Ints
    block: Ints


class Steering(NamedTuple):
    """What labels make of each block, and then what is found of each label."""

    prior: Floats
    power: Floats
    """To aim for."""
    steered: Bools
    kind: Ints
    changed: Bools
    """Whether the labelled classes no longer score as in the reference."""
    saving: Floats
    """Of correcting at all, in standard errors."""
    advice: Advice
    row: Ints
    """As in ``Arrivals``, or that of the label's slot."""
    excess: Floats
    """The squared error beyond what a change of prior explains; NaN if it cannot be told."""

    @classmethod
    def empty(cls, blocks: int, classes: int, labels: int) -> "Steering":
        """To be filled."""
        return cls(
            prior=np.empty((blocks, classes)),
            power=np.empty(blocks),
            steered=np.empty(blocks, bool),
            kind=np.empty(blocks, np.int64),
            changed=np.empty(blocks, bool),
            saving=np.empty(blocks),
            advice=Advice.none(blocks, classes),
            row=np.empty(labels, np.int64),
            excess=np.full(labels, np.nan),
        )


class Lessons(NamedTuple):
    """All that one model's labels have taught. The last five have one entry each."""

    past: AdjustmentHistory
    selection: LabelTally
    regression: Regression
    mixture: Mixture
    savings: Savings
    prior_fit: PriorFit
    residuals: Residuals
    level: Floats
    """``(K,)``: the slowest score level, as it stood for the latest labelled row."""
    totals: Floats
    """``(3, K)``: and the totals."""
    taught: Ints
    """How many labels the regression has learnt from."""
    heard: Ints
    patience: Ints
    """The row at which the last of them was due, and the longest that they have taken."""
    outnumbered: Ints
    changed: Bools

    @classmethod
    def at(cls, baseline: Baseline, row: int = 0) -> "Lessons":
        """Before any label."""
        classes, cells = len(baseline.classes), len(baseline.cells)
        return cls(
            past=AdjustmentHistory.at(baseline.prior, cells, row),
            selection=LabelTally.none(classes, cells),
            regression=Regression.at(classes),
            mixture=Mixture.at_first(),
            savings=Savings.none(),
            prior_fit=PriorFit.at(baseline.prior),
            residuals=Residuals.none(classes),
            level=np.zeros(classes),
            totals=np.zeros((3, classes)),
            taught=np.zeros(1, np.int64),
            heard=np.full(1, row),
            patience=np.full(1, _PATIENCE),
            outnumbered=np.full(1, -1),
            changed=np.zeros(1, bool),
        )
