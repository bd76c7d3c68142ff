"""A monotone probability tree over one score (Elkan, 2001)."""

import numpy as np

from priorwatch.arrays import Floats


def monotone_tree(score: Floats, positives: Floats, totals: Floats, depth: int = 7) -> Floats:
    """Grow and prune a tree on rows grouped by ascending ``score``.

    Splits minimise the impurity ``sqrt(q (1 - q))``, whose choice does not depend on the base
    rate. Leaves score ``(k + 1) / (n + 2)``, and a split stays unless its parent's smoothed
    expected loss is lower. Returns ``(2, leaves)``: each leaf's mean score, above its logit.

    >>> knots = monotone_tree(np.arange(4.0), np.array([0, 0, 49, 49.0]), np.full(4, 49.0))
    >>> knots[0], np.exp(knots[1]).round(2)
    (array([0.5, 2.5]), array([1.0e-02, 9.9e+01]))
    """
    ones, rows, mass = (np.append(0, np.cumsum(v)) for v in (positives, totals, score * totals))
    smallest = max(10.0, rows[-1] ** 0.5 / 2)

    def smoothed(start: int, stop: int) -> float:
        return float((ones[stop] - ones[start] + 1) / (rows[stop] - rows[start] + 2))

    def grow(start: int, stop: int, low: float, high: float, depth: int) -> tuple[list[int], float]:
        rate = smoothed(start, stop)
        leaf = [start], float((rows[stop] - rows[start]) * np.sqrt(rate * (1 - rate)))
        k, n = ones[start + 1 : stop] - ones[start], rows[start + 1 : stop] - rows[start]
        other_k, other_n = ones[stop] - ones[start] - k, rows[stop] - rows[start] - n
        left, right = (k + 1) / (n + 2), (other_k + 1) / (other_n + 2)
        allowed = (np.minimum(n, other_n) >= smallest) & (low <= left) & (left < right)
        allowed &= right <= high
        if depth == 0 or not allowed.any():
            return leaf
        impurity = np.sqrt(np.abs(k * (n - k))) + np.sqrt(np.abs(other_k * (other_n - other_k)))
        cut = start + 1 + int(np.argmin(np.where(allowed, impurity, np.inf)))
        below, below_loss = grow(start, cut, low, rate, depth - 1)
        above, above_loss = grow(cut, stop, rate, high, depth - 1)
        loss = below_loss + above_loss
        return leaf if leaf[1] < loss else (below + above, loss)

    edges = [*grow(0, len(score), 0, 1, depth)[0], len(score)]
    rates = np.maximum.accumulate((np.diff(ones[edges]) + 1) / (np.diff(rows[edges]) + 2))
    return np.stack([np.diff(mass[edges]) / np.diff(rows[edges]), np.log(rates / (1 - rates))])
