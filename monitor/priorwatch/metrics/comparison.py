"""Whether one set of decisions is better than another, on rows that need not be independent.

A difference's error comes from the jackknife over stretches of rows (Künsch 1989), with both sides
of a stretch left out together. What moves both alike, such as a busy week, therefore cancels.
"""

from typing import Any, NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.metrics.confusion import macro_metrics
from priorwatch.metrics.figures import ratio

FIGURES = ("flagged", "precision", "recall", "cost")
LEAST_STRETCHES = 8
LEAST_ROWS = 20
"""Of each side, that a figure rests on. For a cost, labelled rows outside the commonest class."""
ALIKE = 0.05
"""Costs that are known to be within this share of each other count as the same."""


class Sums(NamedTuple):
    """The parts of one line of sums. The last three are by class."""

    rows: float
    flagged: float
    cost: float
    squares: float
    hits: Floats
    true: Floats
    predicted: Floats

    @staticmethod
    def by_group(
        group: Ints, classes: int, flagged: Ints, predicted: Ints, true: Ints, cost: Floats
    ) -> Floats:
        """A line for each group of rows. An unlabelled row has ``true`` -1, and no cost."""
        size, known = int(group.max()) + 1, true >= 0
        totals = [np.bincount(group, each, size) for each in (None, flagged, cost, cost**2)]
        by_class = [
            np.bincount((group * classes + side)[rows], None, size * classes).reshape(size, -1)
            for side, rows in ((true, true == predicted), (true, known), (predicted, known))
        ]
        return np.column_stack([*totals, *by_class])

    @classmethod
    def of(cls, line: Floats) -> "Sums":
        """Name the parts of a line."""
        rows, flagged, cost, squares = line[:4].tolist()
        hits, true, predicted = line[4:].reshape(3, -1)
        return cls(rows, flagged, cost, squares, hits, true, predicted)

    def figures(self) -> list[float]:
        """``FIGURES``, NaN where undefined. Past two classes, precision and recall are means."""
        cost = ratio(self.cost, self.true.sum())
        if len(self.true) == 2:
            precision, recall = (ratio(self.hits[1], n[1]) for n in (self.predicted, self.true))
            return [ratio(self.flagged, self.rows), precision, recall, cost]
        means = macro_metrics(self.hits, self.true, self.predicted)
        precision, recall = np.array([means["precision"], means["recall"]], np.float64)
        return [np.nan, precision, recall, cost]

    def sizes(self) -> list[float]:
        """How many rows each figure is a mean of."""
        labelled = self.true.sum()
        inner = [self.predicted[1], self.true[1]] if len(self.true) == 2 else [labelled] * 2
        return [self.rows, *inner, labelled]


def compare(stretches: Floats, counts: Floats, doubt: str | None = None) -> dict[str, Any]:
    """Each figure of an old and a new side, a 95% interval for new less old, and a verdict.

    ``stretches`` is ``(n, 2, width)`` weighted lines, and ``counts`` the two plain totals. With a
    ``doubt`` about the labels or the costs, that is the verdict and only ``flagged`` is given.
    """
    stretches = stretches[stretches[:, 0, 0] > 0]
    plain, total = [Sums.of(line) for line in counts], stretches.sum(axis=0)
    old, new = _figures(total)
    margin = _margin(stretches, counts)
    if min(each.true.sum() - each.true.max() for each in plain) < LEAST_ROWS:
        margin[1:] = np.nan
    figures = np.array([old, new, new - old, new - old - margin, new - old + margin])
    if doubt:
        figures[:, 1:] = np.nan
    *_, low, high = figures[:, -1]
    labelled = [int(each.true.sum()) for each in plain]
    if doubt or not any(labelled):
        verdict = doubt or "no_labels"
    elif high < 0 or low > 0:
        verdict = "new_is_better" if high < 0 else "old_is_better"
    else:
        verdict = "alike" if max(-low, high) <= ALIKE * abs(old[-1]) else "too_soon"
    keys = "old", "new", "difference", "low", "high"
    return {
        "verdict": verdict,
        "rows": {"old": int(plain[0].rows), "new": int(plain[1].rows)},
        "labelled": {"old": labelled[0], "new": labelled[1]},
        "stretches": len(stretches),
        **{
            name: {key: None if np.isnan(v) else v for key, v in zip(keys, values, strict=True)}
            for name, values in zip(FIGURES, figures.T.tolist(), strict=True)
        },
    }


def _figures(lines: Floats) -> Floats:
    return np.array([Sums.of(line).figures() for line in lines])


def _margin(stretches: Floats, counts: Floats) -> Floats:
    """Half the width of each difference's interval; NaN while there is too little to go on."""
    from scipy.special import stdtrit

    if (n := len(stretches)) < LEAST_STRETCHES:
        return np.full(len(FIGURES), np.nan)
    total = stretches.sum(axis=0)
    without = np.array([np.diff(_figures(total - each), axis=0)[0] for each in stretches])
    variance = (n - 1) * without.var(axis=0)

    # A small canary may by luck have met none of the rare, costly cases, and so look certain. It
    # is taken to vary at least as much as that few rows of both sides together would.
    both = Sums.of(counts.sum(axis=0))
    pooled = np.array(both.figures())
    of_a_row = pooled * (1 - pooled)
    of_a_row[-1] = ratio(both.squares, both.true.sum()) - pooled[-1] ** 2
    sizes = np.array([Sums.of(line).sizes() for line in counts])
    old, new = np.where(sizes >= LEAST_ROWS, sizes, np.nan)
    variance = np.maximum(variance, of_a_row * np.abs(1 / old - 1 / new))
    margin: Floats = stdtrit(n - 1, 0.975) * np.sqrt(variance)
    return margin
