"""Are the labelled rows a random sample, do they bear the estimate out, and is it label shift?"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.kernel import inlined, kernel
from priorwatch.engine.reference.baseline import Baseline

FEW, ONE_SIDED, SELECTIVE, UNPROVEN, RANDOM = range(5)
LEAST_RARE = 40
"""Labels must be enough to hold this many rows outside the main class before they steer."""
_LEAST_LABELS = 64
_LEANING = 3.5
"""Standard errors by which labelled rows may lean toward or away from the main class."""
_CHANGED = 3.5
"""Standard errors by which the classes' own scores may differ from the reference's."""


class Yardstick(NamedTuple):
    """What the reference says of each cell."""

    rarity: Floats
    """``(cells,)``: the share of its rows that are outside the main class."""
    typical: Floats
    """``(cells, K)``: how much it speaks for a class, in standard units among that class's rows."""
    counts: Floats

    @classmethod
    def of(cls, baseline: Baseline) -> "Yardstick":
        """From the whole model's profile."""
        table, prior = baseline.profiles.cells[0], baseline.prior
        rarity = 1 - table[:, prior.argmax()] * prior.max() / (table @ prior + 1e-300)
        speaks = table / (table.sum(axis=1, keepdims=True) + 1e-300)
        speaks -= (table * speaks).sum(axis=0)
        spread = np.sqrt((table * speaks**2).sum(axis=0) + 1e-12)
        return cls(rarity, speaks / spread, baseline.profiles.counts[0])


class Audit(NamedTuple):
    """Fading counts of the labelled rows, each beside what was expected of them."""

    cells: Floats
    """``(2, cells)``: where they fell, and where the rows of their time did."""
    classes: Floats
    """``(2, K)``: their labels, and what the estimate said."""
    typical: Floats
    """``(K,)``: the sum of how typical they were of their class."""


@inlined
def tally(
    audit: Audit,
    cell: int,
    label: int,
    rows: Floats,
    shift: Floats,
    reference: Floats,
    yardstick: Yardstick,
    keep: float,
) -> None:
    """Set one label beside the cell counts, and the estimated shift, of its time."""
    cells, classes, typical = audit
    total = 0.0
    for c in range(len(rows)):
        total += rows[c]
    for c in range(len(rows) if total else 0):
        cells[0, c] = cells[0, c] * keep + (c == cell)
        cells[1, c] = cells[1, c] * keep + rows[c] / total
    for k in range(len(reference)):
        classes[0, k] = classes[0, k] * keep + (k == label)
        classes[1, k] = classes[1, k] * keep + reference[k] * np.exp(shift[k])
        typical[k] = typical[k] * keep + (k == label) * yardstick.typical[cell, k]


@kernel
def classes_changed(audit: Audit, yardstick: Yardstick) -> bool:
    """Whether the classes no longer score as in the reference, which no change of prior does."""
    chi_square, size = 0.0, len(audit.typical)
    for k in range(size):
        # Fading lowers the variance of the sum; the reference's error is shared by all its terms.
        rows = audit.classes[0, k]
        chi_square += audit.typical[k] ** 2 / (0.7 * rows + rows**2 / (yardstick.counts[k] + 1) + 1)
    return bool(chi_square > size + _CHANGED * (1 + np.sqrt(2 * size)))


@kernel
def sample_kind(audit: Audit, reference: Floats, rarity: Floats, rare: float, last: int) -> int:
    """Labels that do not fall where the rows of their time fell are no random sample."""
    cells, classes, _ = audit
    count = divergence = lean = mean = square = 0.0
    for c in range(cells.shape[1]):
        count += cells[0, c]
        divergence += cells[0, c] * np.log((cells[0, c] + 1e-9) / (cells[1, c] + 0.1))
        lean += (cells[0, c] - cells[1, c]) * rarity[c]
        mean += cells[1, c] * rarity[c]
        square += cells[1, c] * rarity[c] ** 2
    if count < _LEAST_LABELS:
        return FEW
    for k in range(len(reference)):
        due = min(count - classes[1, k], count * (1 - reference[k]))
        if count - classes[0, k] < 0.15 * due and due > 10:
            return ONE_SIDED
    strictness = 0.6 if last == SELECTIVE else 1.0
    if divergence > strictness * max(cells.shape[1] + 10, 0.01 * count):
        return SELECTIVE
    # A rare class is too few rows to show in the divergence. Fading lowers the variance.
    if lean**2 > (strictness * _LEANING) ** 2 * 0.7 * (square - mean**2 / count) + 1:
        return SELECTIVE
    return RANDOM if count * rare > LEAST_RARE else UNPROVEN
