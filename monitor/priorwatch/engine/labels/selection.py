"""How were the labelled rows chosen, and what can they therefore show?

In Rubin's terms (1976), labels are missing completely at random, at random given the score, or not
at random. The first kind shows everything. The second still shows ``P(class | score)`` where it
falls. The third, such as chargebacks alone, shows only that each class is at least so common.
The scores of the labelled rows, beside those of all rows of their time, tell the kinds apart.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.kernel import kernel
from priorwatch.engine.labels.history import COUNT_HALF_LIFE
from priorwatch.engine.reference.baseline import Baseline

FEW, BY_CLASS, BY_SCORE, RANDOM = range(4)
LEAST_LABELS = 24
_MEMORY, _LEAST_RARE = 2000.0, 80
"""The tally's half-life in labels, or as many as hold this many rows outside the main class."""
_ERRORS = 3.5
"""Standard errors by which a count may differ from what is expected of it."""
_SURE = 0.05
"""Cells with less than this outside the main class count as one, since rounding blurs them."""
_CONTRADICTION = 1.3
"""The factor by which a class's labels alone must outnumber its estimated rows."""


class Yardstick(NamedTuple):
    """What the reference says of each cell."""

    posterior: Floats
    """``(cells, K)``: each class's share of its rows."""
    typical: Floats
    """``(cells, K)``: how much it speaks for a class, in standard units among that class's rows."""
    counts: Floats
    main: int
    """The commonest class."""
    kept: float
    """The share of the tally that outlasts one label."""

    @classmethod
    def of(cls, baseline: Baseline) -> "Yardstick":
        """From the whole model's profile."""
        table, prior = baseline.profiles.cells[0], baseline.prior
        posterior = table * prior / (table @ prior + 1e-300)[:, None]
        speaks = table / (table.sum(axis=1, keepdims=True) + 1e-300)
        speaks -= (table * speaks).sum(axis=0)
        typical = speaks / np.sqrt((table * speaks**2).sum(axis=0) + 1e-12)
        kept = 0.5 ** (1 / max(_MEMORY, _LEAST_RARE / (1 - prior.max())))
        return cls(posterior, typical, baseline.profiles.counts[0], int(prior.argmax()), kept)


class LabelTally(NamedTuple):
    """Fading counts of the labelled rows."""

    labels: Floats
    """``(cells, K)``"""
    expected: Floats
    """``(cells,)``: where as many rows of their time fell."""
    scores: Floats
    """``(K,)``: the sum of their calibrated scores."""
    counts: Floats
    """``(K,)``: the rows that they stand for. These fade by rows, and the others by labels."""
    newest: Ints
    """``(1,)``: the latest row with a label."""
    kind: Ints
    """``(1,)``"""

    @classmethod
    def none(cls, classes: int, cells: int) -> "LabelTally":
        """Before any label."""
        return cls(
            labels=np.zeros((cells, classes)),
            expected=np.zeros(cells),
            scores=np.zeros(classes),
            counts=np.zeros(classes),
            newest=np.zeros(1, np.int64),
            kind=np.full(1, FEW),
        )


@kernel
def fade(tally: LabelTally, yardstick: Yardstick, labels: int, newest: int) -> None:
    """Make room for more labels, the latest of which is of row ``newest``."""
    kept = yardstick.kept**labels
    counted = 0.5 ** (max(newest - tally.newest[0], 0) / COUNT_HALF_LIFE)
    tally.newest[0] = max(newest, tally.newest[0])
    for c in range(len(tally.expected)):
        tally.expected[c] *= kept
        for k in range(len(tally.scores)):
            tally.labels[c, k] *= kept
    for k in range(len(tally.scores)):
        tally.scores[k] *= kept
        tally.counts[k] *= counted


@kernel
def count_row(tally: LabelTally, scores: Floats, cells_then: Floats, weight: float) -> None:
    """Set a newly labelled row beside the rows of its time."""
    rows = 0.0
    for c in range(len(cells_then)):
        rows += cells_then[c]
    for c in range(len(cells_then) if rows else 0):
        tally.expected[c] += cells_then[c] * (weight / rows)
    for k in range(len(scores)):
        tally.scores[k] += weight * scores[k]


@kernel
def recency(tally: LabelTally, row: int) -> float:
    """How far a row has faded from the ``counts``."""
    return float(np.exp2((row - tally.newest[0]) / COUNT_HALF_LIFE))


@kernel
def count_label(tally: LabelTally, cell: int, label: int, weight: float, recent: float) -> None:
    """Count a label or, with a negative weight, take it back."""
    tally.labels[cell, label] = max(tally.labels[cell, label] + weight, 0.0)
    tally.counts[label] = max(tally.counts[label] + weight * recent, 0.0)


@kernel
def total(values: Floats) -> float:
    """The sum of a vector."""
    result = 0.0
    for value in values:
        result += value
    return result


@kernel
def classify(tally: LabelTally, yardstick: Yardstick, coverage: float, by_design: bool) -> int:
    """The kind of sample, given the share of recent rows that have a label.

    With ``by_design``, it is known that no row's class decides whether it has one.
    """
    if total(tally.expected) < LEAST_LABELS:
        return FEW
    even = _even(tally, yardstick, 1.0 if tally.kind[0] in (FEW, RANDOM) else 0.6)
    if by_design:
        return RANDOM if even else BY_SCORE
    if even:
        # Under a weak model, one class's rows fall where all rows do.
        return BY_CLASS if coverage < 0.9 and _one_sided(tally, 6.0) else RANDOM
    by_class = _one_sided(tally, 3.0) or _even_within_classes(tally, yardstick.main, coverage)
    return BY_CLASS if by_class else BY_SCORE


@kernel
def _one_sided(tally: LabelTally, least: float) -> bool:
    """Whether nearly all labels name one class, though scores promise ``least`` or more others."""
    count = total(tally.scores)
    for k in range(len(tally.scores)):
        promised = count - tally.scores[k]
        if count - total(tally.labels[:, k]) < 0.05 * promised and promised > least:
            return True
    return False


@kernel
def _deviance(seen: float, expected: float) -> float:
    return float(seen * np.log((seen + 1e-9) / (expected + 0.1)) + expected - seen)


@kernel
def _even(tally: LabelTally, yardstick: Yardstick, leeway: float) -> bool:
    """Whether the labels fall where all rows do: a G-test, and a test for a trend."""
    count = divergence = lean = mean = square = sure_seen = sure_expected = 0.0
    for c, expected in enumerate(tally.expected):
        seen, rarity = total(tally.labels[c]), 1 - yardstick.posterior[c, yardstick.main]
        count += seen
        if rarity < _SURE:
            sure_seen, sure_expected = sure_seen + seen, sure_expected + expected
        else:
            divergence += _deviance(seen, expected)
        lean += (seen - expected) * rarity
        mean += expected * rarity
        square += expected * rarity**2
    divergence += _deviance(sure_seen, sure_expected)
    # A rare class is too few rows to show in the divergence. Fading lowers the variance.
    return bool(
        divergence <= leeway * max(len(tally.expected) + 10, 0.01 * count)
        and lean**2 <= (leeway * _ERRORS) ** 2 * 0.7 * (square - mean**2 / count) + 1
    )


@kernel
def _even_within_classes(tally: LabelTally, main: int, coverage: float) -> bool:
    """Whether one weight for the main class and one for the rest put the labels where rows are.

    Under any drift they do if the class alone decides which rows are labelled. The weights are
    fitted by weighted least squares, as in calibration estimation (Deville and Sarndal, 1992).
    """
    aa = ab = bb = ae = be = 0.0
    for c, expected in enumerate(tally.expected):
        a = tally.labels[c, main]
        b, weight = total(tally.labels[c]) - a, 1 / (expected + 1)
        aa, ab, bb = aa + weight * a * a, ab + weight * a * b, bb + weight * b * b
        ae, be = ae + weight * a * expected, be + weight * b * expected
    aa, bb = aa + 1e-6, bb + 1e-6
    first, second = (ae * bb - be * ab) / (aa * bb - ab**2), (be * aa - ae * ab) / (aa * bb - ab**2)
    # Each weight is the coverage over the chance of a label, and no chance is above 1.
    lightest = min(first if aa > 0.1 else 1.0, second if bb > 0.1 else 1.0)
    if lightest < 0.7 * coverage or 0.6 * first < second < first / 0.6:
        return False
    for c, expected in enumerate(tally.expected):
        a = tally.labels[c, main]
        b = total(tally.labels[c]) - a
        error = np.sqrt(first**2 * a + second**2 * b + 1)
        if abs(first * a + second * b - expected) > 0.25 * expected + _ERRORS * error:
            return False
    return True


@kernel
def teaches(tally: LabelTally, yardstick: Yardstick, cell: int, coverage: float) -> bool:
    """Whether a cell's labels show ``P(class | score)``.

    Reviews of flagged rows do. Complaints about the other rows, which come with them, do not: they
    are few, and hardly ever bear the score out.
    """
    if tally.kind[0] == RANDOM or tally.kind[0] == BY_CLASS:
        return bool(tally.kind[0] == RANDOM)
    seen, likeliest = total(tally.labels[cell]), 0
    for k in range(len(tally.scores)):
        if yardstick.posterior[cell, k] > yardstick.posterior[cell, likeliest]:
            likeliest = k
    promised = seen * yardstick.posterior[cell, likeliest]
    covered = seen * coverage > 0.5 * tally.expected[cell]
    return bool(covered or tally.labels[cell, likeliest] > 0.15 * promised)


@kernel
def classes_changed(tally: LabelTally, yardstick: Yardstick) -> bool:
    """Whether the classes no longer score as in the reference, which no change of prior does."""
    chi_square, classes = 0.0, len(tally.scores)
    for k in range(classes):
        rows = typical = 0.0
        for c in range(len(tally.expected)):
            rows += tally.labels[c, k]
            typical += tally.labels[c, k] * yardstick.typical[c, k]
        # Fading lowers the variance of the sum; the reference's error is shared by all its terms.
        chi_square += typical**2 / (0.7 * rows + rows**2 / (yardstick.counts[k] + 1) + 1)
    return bool(chi_square > classes + _ERRORS * (1 + np.sqrt(2 * classes)))


@kernel
def outnumbered(tally: LabelTally, estimated: Floats, weight: float, already: int) -> int:
    """A class with more labels than it is ``estimated`` to have rows; -1 if there is none.

    Each label stands for about ``weight`` rows. The class ``already`` found is held to less.
    """
    for k, count in enumerate(tally.counts):
        margin = _CONTRADICTION * estimated[k] + 4 * np.sqrt(count * weight)
        if count > (1.1 * estimated[k] if k == already else margin):
            return k
    return -1
