"""Performance without labels, under label shift.

How a rule treats each class does not depend on the priors, so it can be measured once on a
labelled reference and mixed by the live priors. Every result is an `Interval` at 95%, in which the
priors' error and the reference's add in squares. Classes are on the first axis throughout, and
any further axis runs over cases, such as the blocks of a stream.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.stats.intervals import Z95


class Interval(NamedTuple):
    """Estimates with their bounds."""

    value: Floats
    low: Floats
    high: Floats

    def clipped(self) -> "Interval":
        """The same for a share, whose bounds cannot leave 0 to 1."""
        return Interval(self.value, np.maximum(self.low, 0), np.minimum(self.high, 1))


class Measured(NamedTuple):
    """Means over the reference's rows, each with the half-width of its interval."""

    mean: Floats
    margin: Floats

    @classmethod
    def of(cls, mean: Floats, variance: Floats, rows: Floats, stake: Floats | float) -> "Measured":
        """An outcome never seen may still befall 3 in ``rows``, each time changing ``stake``."""
        unseen = 3 * stake / (rows + 3)
        return cls(mean, np.sqrt(Z95**2 * np.maximum(variance, 0) / rows + unseen**2))

    @classmethod
    def rate(cls, share: Floats, rows: Floats) -> "Measured":
        """The share of ``rows`` to which something happened."""
        return cls.of(share, share * (1 - share), rows, 1.0)

    def pooled(self, shares: Floats) -> "Measured":
        """One mean for several classes, taken together in proportion to ``shares``."""
        total = shares.sum(axis=0)
        mix = shares / np.where(total > 0, total, np.nan)
        return Measured((mix * self.mean).sum(axis=0), np.linalg.norm(mix * self.margin, axis=0))

    def interval(self) -> Interval:
        """The mean, less and plus its margin."""
        return Interval(self.mean, self.mean - self.margin, self.mean + self.margin)


def expected_mean(prior: Interval, by_class: Measured) -> Interval:
    """The mean per event of anything known class by class, such as cost or being flagged.

    >>> prior = Interval(np.array([0.9, 0.1]), np.array([0.8, 0.0]), np.array([1.0, 0.2]))
    >>> np.round(expected_mean(prior, Measured(np.array([0.0, 5.0]), np.zeros(2))), 6)
    array([0.5, 0. , 1. ])
    """
    value = (prior.value * by_class.mean).sum(axis=0)
    noise = ((prior.value * by_class.margin) ** 2).sum(axis=0)
    if len(prior.value) > 2:
        return _linearised(value, prior, by_class.mean, noise)
    slope = by_class.mean[1] - by_class.mean[0]
    moves = slope * (prior.low[1] - prior.value[1]), slope * (prior.high[1] - prior.value[1])
    down, up = np.minimum(*moves), np.maximum(*moves)
    return Interval(value, value - np.sqrt(down**2 + noise), value + np.sqrt(up**2 + noise))


def expected_binary(share: Interval, tpr: Measured, fpr: Measured) -> dict[str, Interval]:
    """``precision``, ``recall`` and ``f1`` when positives make up ``share`` of the events.

    >>> share = Interval(*np.array([[0.2], [0.1], [0.3]]))
    >>> tpr, fpr = Measured(np.array([0.8]), np.zeros(1)), Measured(np.array([0.2]), np.zeros(1))
    >>> np.round(expected_binary(share, tpr, fpr)["precision"], 2).ravel()
    array([0.5 , 0.31, 0.63])
    """
    recall, alarms = tpr.interval().clipped(), fpr.interval().clipped()
    # Both figures rise with the odds and the recall, and fall with the false alarms.
    against = Interval(*((1 - bound) / np.maximum(bound, 1e-300) for bound in share))

    def spread(figure: Callable[[Floats, Floats], Floats]) -> Interval:
        """``figure`` takes the recall, and the false alarms per positive event."""
        false = against.value * alarms.value
        value = figure(recall.value, false)

        def reach(hits: Floats, odds: Floats, rate: Floats) -> Floats:
            moves = (
                figure(hits, false) - value,
                figure(recall.value, odds * alarms.value) - value,
                figure(recall.value, against.value * rate) - value,
            )
            return np.sqrt(sum(np.fmax(move * move, 0) for move in moves))

        low = value - reach(recall.low, against.low, alarms.high)
        return Interval(value, low, value + reach(recall.high, against.high, alarms.low)).clipped()

    with np.errstate(invalid="ignore"):
        return {
            "precision": spread(lambda hits, false: hits / (hits + false)),
            "recall": recall,
            "f1": spread(lambda hits, false: 2 * hits / (1 + hits + false)),
        }


def expected_macro(
    prior: Interval, rates: Floats, rows: Floats, floor: Floats | float = 0.0
) -> dict[str, Interval]:
    """``precision``, ``recall`` and ``f1``, each a plain mean over the classes.

    ``prior`` is ``(K, cases)``. ``rates[k, j]`` is the share of class ``k``'s ``rows[k]`` reference
    rows that were predicted as ``j``. A class whose prior is not above its ``floor`` is left out
    of the recall, and of the others too unless it is predicted more often than that.

    >>> prior = Interval(*np.full((3, 3, 1), 1 / 3))
    >>> expected_macro(prior, np.eye(3), np.full(3, 100.0))["f1"].value
    array([1.])
    """
    sizes, hits, least = rows[:, None], rates.diagonal()[:, None], np.reshape(floor, (-1, 1))
    predicted = rates.T @ prior.value
    present, seen = prior.value > least, np.maximum(prior.value, predicted) > least
    part = seen / np.maximum(seen.sum(axis=0), 1)

    def mean_of(gain: float, denominator: Floats) -> Interval:
        """The mean of ``gain * prior * hits / denominator``, by the delta method."""
        inverse = 1 / np.where(denominator > 1e-100, denominator, np.inf)
        own = part * gain * prior.value * hits * inverse
        # A reference row earns `credit` if right, and costs the class it is given to `debit`.
        credit, debit = part * gain * inverse, own * inverse
        effect = credit * hits - rates @ debit
        square = rates @ debit**2 + hits * credit * (credit - 2 * debit)
        stake = np.minimum(prior.value * credit, part)
        variance = prior.value**2 * (square - effect**2)
        noise = (Measured.of(effect, variance, sizes, stake).margin ** 2).sum(axis=0)
        return _linearised(own.sum(axis=0), prior, effect - (gain - 1) * debit, noise).clipped()

    return {
        "precision": mean_of(1, predicted),
        "recall": Measured.rate(hits, sizes).pooled(present.astype(float)).interval().clipped(),
        "f1": mean_of(2, predicted + prior.value),
    }


def _linearised(value: Floats, prior: Interval, slopes: Floats, noise: Floats) -> Interval:
    """Carry the priors' intervals through ``slopes``, taking their errors to be correlated as
    shares of one total are."""
    centred = slopes - (prior.value * slopes).sum(axis=0)
    scaled = centred / np.sqrt(np.maximum(1 - prior.value, 1e-12))
    moves = scaled * (prior.low - prior.value), scaled * (prior.high - prior.value)
    down, up = ((pick(*moves) ** 2).sum(axis=0) for pick in (np.minimum, np.maximum))
    return Interval(value, value - np.sqrt(down + noise), value + np.sqrt(up + noise))
