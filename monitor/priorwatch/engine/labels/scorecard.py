"""What labels measure of the published decisions: the rate, precision, recall and cost.

Each figure is a ratio ``sum(w a) / sum(w b)`` over labelled rows, with ``w`` the inverse of the
chance that the row is labelled (Horvitz and Thompson, 1952; Hajek, 1971). A rate is the mean
calibrated score of all rows plus that ratio for ``label - score`` (prediction-powered inference;
Angelopoulos et al., 2023). The intervals rest on the sampling alone, so they hold under any drift.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.catalog import Model
from priorwatch.engine.kernel import kernel
from priorwatch.engine.rows.summary import Labelled
from priorwatch.stats.intervals import Z95

FIGURES = ("precision", "recall", "cost", "accuracy", "expected_misses")
"""Each class's rate follows these. The last only tells how heavy the rows are that hide misses."""
PRECISION, RECALL, COST, ACCURACY, _MISSES = range(5)
SO_FAR, RECENT = range(2)
ARRIVED, DESIGNED = range(2)
"""Every label, as if all had the same chance; and those whose chance is known."""
_A, _B, _AA, _AB, _BB = range(5)


class Measurement(NamedTuple):
    """A figure and its 95% interval."""

    value: float
    low: float
    high: float


class Graded(NamedTuple):
    """Labelled rows. A corrected one comes twice, and its old label has the sign -1."""

    outcomes: Floats
    """``(n, figures, 2)``: ``a`` and ``b``."""
    scores: Floats
    labels: Ints
    weights: Floats
    """``(n, 2)``: for ``ARRIVED`` and ``DESIGNED``."""
    sign: Floats
    row: Ints


class Scorecard(NamedTuple):
    """Sums for each span and sample."""

    sums: Floats
    """``(2, 2, figures + K, 5)``: of ``w a`` and ``w b``, and of ``w w`` times their products."""
    squares: Floats
    """``(2, 2, figures + K, 5)``: the last three again, with ``w`` for ``w w``."""
    newest: Ints
    """``(1,)``: the row as of which the recent sums stand."""

    @classmethod
    def empty(cls, classes: int) -> "Scorecard":
        """Before any label."""
        shape = (2, 2, len(FIGURES) + classes, 5)
        return cls(np.zeros(shape), np.zeros(shape), np.zeros(1, np.int64))

    def add(self, graded: Graded, half_life: float) -> None:
        """Enter labels. The recent sums fade by the rows' own numbers."""
        _add(self, graded, half_life)

    def rows(self, span: int, sample: int) -> float:
        """How many rows the labels stand for."""
        return float(self.sums[span, sample, COST, _B])

    def ratio(
        self, span: int, sample: int, figure: int, coverage: float = 1.0
    ) -> tuple[float, float, float] | None:
        """A figure, its variance, and what one more row would add to it; None if it has no rows.

        ``coverage`` is the chance that a row is labelled, beyond what the weights allow for.
        """
        sums = self.sums[span, sample] - coverage * self.squares[span, sample]
        own, total = sums[figure], sums[figure, _B]
        if total < 1e-9:
            return None
        value = own[_A] / total
        variance = max(own[_AA] - 2 * value * own[_AB] + value**2 * own[_BB], 0.0) / total**2
        weight = max(sums[COST, _BB], 0.0) / sums[COST, _B]
        if figure == PRECISION:
            weight = max(own[_BB], 0.0) / total
        elif figure == RECALL and sums[_MISSES, _A] > 1e-9:
            weight = max(sums[_MISSES, _AB], 0.0) / sums[_MISSES, _A]
        return float(value), float(variance), float(weight / total)


def interval(
    value: float, variance: float, fall: float, rise: float, most: float = 1
) -> Measurement:
    """A score interval, in which the variance grows by ``fall`` or ``rise`` for each unit moved.

    A rare event may be missing from a sample, and the sample's variance then says too little. For
    a plain count this is the Poisson score interval:

    >>> [round(end, 2) for end in interval(0.0, 0.0, 0.0, 1.0, most=np.inf)]
    [0.0, 0.0, 3.84]
    """
    down, up = (Z95**2 * s / 2 + Z95 * np.sqrt(variance + (Z95 * s / 2) ** 2) for s in (fall, rise))
    ends = np.clip([value, value - down, value + up], 0 if most == 1 else -np.inf, most)
    return Measurement(*ends.tolist())


def grade(model: Model, rows: Labelled, numbers: Ints, flags_labelled: bool) -> Graded:
    """Labels beside the decisions. With ``flags_labelled``, every flagged row gets a label."""
    costs, corrections = model.costs, np.flatnonzero(rows.previous >= 0)
    index = np.insert(np.arange(len(rows)), corrections, corrections)
    labels = np.insert(rows.labels, corrections, rows.previous[corrections])
    sign = np.insert(np.ones(len(rows)), corrections, -1)
    rows = rows.take(index) if len(corrections) else rows
    fields = dict(zip(model.fields, rows.fields.T, strict=True))
    decisions = rows.decision
    if (unknown := (decisions < 0) | (decisions >= len(costs.actions))).any():
        decisions = np.where(unknown, costs.decide(rows.calibrated, fields), decisions)
    flagged, positive = costs.flags[decisions], costs.positives[labels]
    outcomes = np.ones((len(rows), len(FIGURES), 2))
    outcomes[:, PRECISION, 0] = outcomes[:, RECALL, 0] = flagged & positive
    outcomes[:, PRECISION, 1], outcomes[:, RECALL, 1] = flagged, positive
    outcomes[:, COST, 0] = costs.realised(decisions, labels, fields)
    outcomes[:, ACCURACY, 0] = decisions == labels
    outcomes[:, _MISSES, 0] = rows.calibrated @ costs.positives * ~flagged
    chance = np.where(flagged & flags_labelled, 1.0, rows.audit)
    designed = np.divide(rows.weight, chance, out=np.zeros(len(rows)), where=chance > 0)
    weights = np.column_stack([rows.weight, designed])
    scores = np.ascontiguousarray(rows.calibrated)
    return Graded(outcomes, scores, labels, weights, sign, numbers[index])


def figures_of(model: Model) -> tuple[int, ...]:
    """Precision and recall need a class to flag. Without one there is accuracy."""
    many = len(model.baseline.classes) > 2 and model.costs.predicts_classes
    return (ACCURACY, COST) if many else (PRECISION, RECALL, COST)


def measure(
    model: Model, card: Scorecard, span: int, sample: int, figure: int, coverage: float
) -> dict[str, float] | None:
    """One figure, with its interval."""
    if not (found := card.ratio(span, sample, figure, coverage)):
        return None
    value, variance, step = found
    if figure == COST:
        worst = float(np.ptp(model.costs.typical, axis=0).max())
        return interval(value, variance, 0.0, step * worst, np.inf)._asdict()
    # A row that the sample lacks would count against the figure or, if flagged, perhaps for it.
    return interval(value, variance, step * value, step * (1 - value))._asdict()


def measure_rates(
    model: Model, card: Scorecard, span: int, sample: int, coverage: float, scores: Floats
) -> dict[str, dict[str, float]]:
    """Each class's share, given the sum of the calibrated ``scores`` of all rows of the span."""
    rates = {}
    for k, name in enumerate(model.baseline.classes.names):
        if found := card.ratio(span, sample, len(FIGURES) + k, coverage):
            value, variance, step = found
            value = float(np.clip(value + scores[k] / scores.sum(), 0, 1))
            rates[name] = interval(value, variance, step * value, step * (1 - value))._asdict()
    return rates


@kernel
def _bring_forward(card: Scorecard, row: int, half_life: float) -> None:
    """Let the recent sums stand as of a later row."""
    kept = 0.5 ** ((row - card.newest[0]) / half_life)
    card.newest[0] = row
    for sample in range(2):
        for line in range(card.sums.shape[2]):
            for m in range(5):
                card.sums[RECENT, sample, line, m] *= kept if m < _AA else kept**2
                card.squares[RECENT, sample, line, m] *= kept**2


@kernel
def _enter(card: Scorecard, span: int, sample: int, graded: Graded, i: int, fade: float) -> None:
    """Add one label to each figure, and to each class's rate."""
    sums, squares = card.sums[span, sample], card.squares[span, sample]
    figures, weight = graded.outcomes.shape[1], graded.weights[i, sample]
    once = graded.sign[i] * weight * fade
    for line in range(len(sums) if weight else 0):
        if line < figures:
            a, b = graded.outcomes[i, line, 0], graded.outcomes[i, line, 1]
        else:
            k = line - figures
            a, b = (k == graded.labels[i]) - graded.scores[i, k], 1.0
        sums[line, _A] += once * a
        sums[line, _B] += once * b
        for m, product in ((_AA, a * a), (_AB, a * b), (_BB, b * b)):
            sums[line, m] += once * weight * fade * product
            squares[line, m] += once * fade * product


@kernel
def _add(card: Scorecard, graded: Graded, half_life: float) -> None:
    for i, row in enumerate(graded.row):
        # The sums are brought forward only now and then, since that touches every one of them.
        if row - card.newest[0] > half_life:
            _bring_forward(card, row, half_life)
        for span in range(2):
            fade = 2.0 ** ((row - card.newest[0]) / half_life) if span == RECENT else 1.0
            for sample in range(2):
                _enter(card, span, sample, graded, i, fade)
