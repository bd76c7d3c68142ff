"""The audit sample: events marked for labelling, each with a known probability.

The mark depends only on the event's id, its score and the baseline, so every worker, a restart and
a client agree. Probabilities follow Neyman allocation, as in active inference (Zrnic and Candes,
2024): in proportion to how much a label is expected to tell, mixed with an even share so that a
wrong model cannot hide rows from the audit.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.stats.intervals import Z95

NO_KEY = 0
"""The key of an event without an id."""
EVEN_SHARE = 0.25
_SURE_ENOUGH = 1.5
"""Beyond this multiple of its prior, a higher score for the rarer of two classes adds nothing."""


def keys_of(ids: Sequence[str | None]) -> Ints:
    """The 64-bit XXH3 hash of each id's UTF-8 text."""
    from xxhash import xxh3_64_intdigest as digest

    hashes = (NO_KEY if name is None else digest(name.encode(errors="replace")) for name in ids)
    return np.fromiter(hashes, np.uint64, len(ids)).view(np.int64)


def keys_of_rows(rows: Ints) -> Ints:
    """Keys for a log without ids: the SplitMix64 sequence (Steele, Lea and Flood, 2014)."""
    mixed = (rows + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed.view(np.int64)


def audit_draws(keys: Ints) -> Floats:
    """The high half of each key, as a number from 0 to 1. Below its probability, it is audited."""
    return (keys.view(np.uint64) >> np.uint64(32)) / 2**32


def storage_draws(keys: Ints) -> Floats:
    """The low half, which decides whether an event is kept when not all can be."""
    return (keys & 0xFFFFFFFF) / 2**32


class AuditDesign(NamedTuple):
    """``probability = min(1, floor + slope * spread)``."""

    floor: float
    slope: float
    rare: int
    cap: float
    """With two classes, the rarer one, and the most that its score counts for."""

    @classmethod
    def of(cls, baseline: Baseline, rate: float) -> "AuditDesign":
        """The design that marks this share of traffic like the reference's."""
        rare, sample = int(baseline.prior.argmin()), baseline.sample
        design = cls(rate, 0.0, rare, _SURE_ENOUGH * float(baseline.prior[rare]))
        if not len(sample.labels) or rate == 1:
            return design
        design = design._replace(floor=EVEN_SHARE * rate)
        spread, low, high = design.spread(sample.calibrated), 0.0, 20 * rate
        # The bound keeps a model that was sure of every reference row from marking too much later.
        high /= float(design.spread(np.full((1, len(baseline.prior)), 1 / len(baseline.prior)))[0])
        for _ in range(40):
            slope = (low + high) / 2
            share = np.average(np.minimum(design.floor + slope * spread, 1), weights=sample.weights)
            low, high = (slope, high) if share < rate else (low, slope)
        # Rounded, so that machines whose sums differ in the last digit have the same design.
        floor = design.floor + max(rate - float(share), 0)
        return design._replace(floor=float(f"{floor:.5g}"), slope=float(f"{slope:.5g}"))

    def spread(self, calibrated: Floats) -> Floats:
        """Two classes: the root of the rarer one's score, capped. More: that of the Gini impurity.

        The first serves recall as well as the rate, since both turn on the rows that are missed.
        """
        if calibrated.shape[1] == 2:
            return np.sqrt(np.minimum(calibrated[:, self.rare], self.cap))
        spread: Floats = np.sqrt(np.maximum(1 - (calibrated**2).sum(axis=1), 0))
        return spread

    def probabilities(self, calibrated: Floats) -> Floats:
        """Each row's chance of being audited."""
        return np.minimum(self.floor + self.slope * self.spread(calibrated), 1)


class AuditYield(NamedTuple):
    """What an audit buys on traffic like the reference's: half the width of each 95% interval."""

    rate: float
    labels: float
    share_error: float
    """Of the rarest class's share."""
    recall_error: float
    """Of that class's recall, when it is flagged wherever it is likelier than its share."""


def audit_yield(baseline: Baseline, rate: float, events: int) -> AuditYield:
    """For so many ``events``, of which only the audited get a label."""
    sample, rare = baseline.sample, int(baseline.prior.argmin())
    odds = 1 / AuditDesign.of(baseline, rate).probabilities(sample.calibrated) - 1
    weights, scores = sample.weights / sample.weights.sum(), sample.calibrated[:, rare]
    members, flagged = weights * scores / (weights @ scores), scores >= baseline.prior[rare]
    share = weights @ (odds * scores * (1 - scores))
    recall = members @ (odds * (flagged - members @ flagged) ** 2) / (weights @ scores)
    return AuditYield(rate, rate * events, *(Z95 * np.sqrt([share, recall]) / events**0.5).tolist())
