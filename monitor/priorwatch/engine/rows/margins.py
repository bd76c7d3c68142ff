"""Scores on the logit scale, which may be any model's margins, in any unit.

A float's probability stops changing near 36 logits, so a margin is standardised before it becomes
one, and ranked without becoming one.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.rows.classes import Classes
from priorwatch.engine.rows.events import Events
from priorwatch.engine.rows.probabilities import binary_probabilities, score_columns
from priorwatch.stats.correction import softmax

_MOST_SCORES = 200_000
_SD_PER_MAD = 1.4826


class Standard(NamedTuple):
    """``(margin - centre) / unit`` is roughly a logit. By default, the margin is one already."""

    centre: float = 0.0
    unit: float = 1.0

    def probabilities(self, margins: Floats) -> Floats:
        """``(n, K)``, from what :func:`margins_of` gives."""
        logits = (margins - self.centre) / self.unit
        return binary_probabilities(logits, "logit") if logits.ndim == 1 else softmax(logits)

    @property
    def is_mild(self) -> bool:
        """Whether calibration can make such a change by itself."""
        return 1 / 3 < self.unit < 3 and abs(self.centre) < 10


AS_GIVEN = Standard()


def margins_of(events: Events, rows: Ints, classes: Classes) -> Floats:
    """Of accepted rows: ``(n,)`` for the second of two classes, or else ``(n, K)``."""
    scores = score_columns(events, rows, classes, "logit")
    if len(classes) > 2:
        return scores
    return scores[:, 1] - scores[:, 0] if classes.per_class else scores[:, 0]


def log_odds(margins: Floats, index: int) -> Floats:
    """Of one class against the rest, with none lost to rounding."""
    if margins.ndim == 1:
        return margins
    odds: Floats = margins[:, index] - np.logaddexp.reduce(np.delete(margins, index, 1), axis=1)
    return odds


def fit_standard(margins: Floats, labels: Ints) -> Standard:
    """Fisher's linear discriminant, from medians, which a few wild margins do not move.

    If a class's margins are normal with spread ``s``, and lie ``d`` spreads above the others',
    one logit is ``s / d``.

    >>> rng, labels = np.random.default_rng(0), np.arange(100_000) % 2
    >>> centre, unit = fit_standard(rng.normal(500 + 200 * labels, 100), labels)
    >>> round(centre, -1), round(unit, -1)
    (600.0, 50.0)
    """
    if margins.ndim == 1:
        own, others = margins[labels == 1], margins[labels == 0]
    else:
        some = np.random.default_rng(0).permutation(len(labels))[: _MOST_SCORES // margins.shape[1]]
        centred = margins[some] - np.median(margins[some], axis=1, keepdims=True)
        hit = labels[some, None] == np.arange(margins.shape[1])
        own, others = centred[hit], centred[~hit]
    high, low = float(np.median(own)), float(np.median(others))
    errors = np.abs(np.concatenate([own - high, others - low]))
    spread = float(_SD_PER_MAD * (np.median(errors) or errors.mean()) or abs(high - low) or 1)
    # Nearly useless or perfect margins must still span a range that calibration can work in.
    unit = spread / min(max((high - low) / spread, 0.5), 6)
    if margins.ndim > 1:
        return Standard(0.0, unit)
    return Standard((high + low) / 2 - unit * float(np.log(len(own) / len(others))), unit)
