"""Choosing and fitting a calibration on labelled scores."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats, Ints, order_by, pieces
from priorwatch.errors import InputError
from priorwatch.stats.calibration import Calibration, Link, Method
from priorwatch.stats.tree import monotone_tree

_RIVALS: tuple[Method, ...] = ("beta", "tree")
_FOLDS = 5
_FLOORS = (1e-15, 1e-8, 1e-5, 1e-3, 1e-2)
_BIAS_SCALES = (3.0, 0.5, 0.15)
_PLENTY = 200
"""With this many rows of both classes, shrinking toward the model's own scores gains nothing."""
_SMALL, _AS_IT_IS = 500, 1e-3
"""With fewer rows, a model is left as it is unless calibration clearly wins."""
_LEAST_SLOPE = 1e-3
_ENOUGH = 0.03
"""Nats a class. Sampling error is worth 0.5, and a step this small leaves about its square."""
_SEARCH_CELLS = 150_000
"""Methods are compared on at most this many scores; the winner is fitted on all."""


class _Rows(NamedTuple):
    scores: Floats
    labels: Ints
    weights: Floats
    folds: Ints

    def take(self, keep: Ints) -> "_Rows":
        scores = np.asfortranarray(self.scores[keep])
        return _Rows(scores, self.labels[keep], self.weights[keep], self.folds[keep])

    def gains(self, gain: Floats, errors: int) -> bool:
        """Whether the rows' gains in log loss add up to more than so many standard errors."""
        return bool(self.weights @ gain > errors * np.sqrt(self.weights @ gain**2) + 1)


class _Choice(NamedTuple):
    method: Method
    floor: float
    bias_scale: float


class _Fitted(NamedTuple):
    calibration: Calibration
    losses: Floats
    """The log loss of each row, even one of no weight."""


def fit_calibration(
    scores: ArrayLike, labels: ArrayLike, method: Method | None = None
) -> Calibration:
    """Calibrate ``(n, K)`` scores against ``(n,)`` class indices.

    Cross-validation chooses among temperature with bias (Alexandari et al., 2020), beta
    calibration (Kull et al., 2017) and a monotone tree. The simplest is kept unless another is
    better by two standard errors. On a small reference the map is shrunk toward the model's own,
    and on a very small one that is the simplest.

    >>> scores = [[0.99, 0.01]] * 500 + [[0.01, 0.99]] * 500
    >>> labels = [0] * 400 + [1] * 100 + [0] * 100 + [1] * 400
    >>> fit_calibration(scores, labels)(np.array([[0.01, 0.99]])).round(2)
    array([[0.2, 0.8]])
    """
    rows = _rows(np.asarray(scores, np.float64), np.asarray(labels))
    count, classes = rows.scores.shape
    order = np.random.default_rng(0).permutation(count)
    trial = rows.take(order[: max(_SEARCH_CELLS // classes, 600)])
    best = _Choice(method or "temperature", _best_floor(trial), _BIAS_SCALES[0])
    # A few rows of each class say little about its bias, so a shrunk one is the better start.
    rough = _fit(trial, best._replace(bias_scale=_BIAS_SCALES[-1])).calibration
    start = _fit(rows, best, rough).calibration
    if classes > 2:
        best = best._replace(bias_scale=_bias_spread(start, rows))
    starts = {best.method: start}

    @cache
    def held_out(choice: _Choice) -> Floats:
        return _held_out_losses(trial, choice, starts[choice.method])

    if classes == 2 and np.bincount(rows.labels, rows.weights).min() < _PLENTY:
        choices = [best._replace(bias_scale=scale) for scale in _BIAS_SCALES]
        best = min(choices, key=lambda choice: trial.weights @ held_out(choice))
        untouched = best._replace(bias_scale=_AS_IT_IS)
        if rows.weights.sum() < _SMALL and not trial.gains(held_out(untouched) - held_out(best), 2):
            best = untouched
    simplest = _fit(trial, best, start).losses
    for rival in () if method else _RIVALS:
        choice = best._replace(method=rival)
        starts[rival], losses = _fit(trial, choice)
        # A map that gains little on the very rows it was fitted to is not worth cross-validating.
        if trial.gains(simplest - losses, 1) and trial.gains(held_out(best) - held_out(choice), 2):
            best = choice
    return _fit(rows, best, start if best.method == start.link.method else None).calibration


def _rows(scores: Floats, labels: Ints) -> _Rows:
    if scores.ndim != 2 or scores.shape[1] < 2 or labels.shape != scores.shape[:1]:
        raise InputError("expected (n, K) scores, with K at least 2, and n labels")
    if scores.size and not 0 <= scores.min() <= scores.max() <= 1:
        raise InputError("scores must lie between 0 and 1")
    if not np.isin(labels, np.arange(scores.shape[1])).all() or (labels == labels[:1]).all():
        raise InputError("labels must be column indices of the scores, of at least two classes")
    labels = labels.astype(np.int64, copy=False)
    folds = np.empty(len(labels), np.int64)
    shuffled = np.random.default_rng(0).permutation(len(labels))
    folds[shuffled[order_by(labels[shuffled])]] = np.arange(len(labels)) % _FOLDS
    rows = _Rows(np.asfortranarray(scores), labels, np.ones(len(labels)), folds)
    if scores.shape[1] > 2:
        return rows
    # Rows with nearly the same logit are fitted as one, so the cost is flat in their number.
    cell = np.rint(Link().features(scores)[0][:, 0] * 25).astype(np.int64)
    keys = ((cell - cell.min()) * 2 + labels) * _FOLDS + folds
    counts = np.bincount(keys)
    first = np.full(len(counts), len(keys))
    np.minimum.at(first, keys, np.arange(len(keys)))
    return rows.take(first[counts > 0])._replace(weights=counts[counts > 0].astype(np.float64))


def _bias_spread(loose: Calibration, rows: _Rows) -> float:
    """How much the classes' biases differ beyond their own noise (DerSimonian and Laird, 1986)."""
    precision = np.zeros(len(loose.bias))
    for piece in pieces(rows.scores):
        shares = loose(rows.scores[piece])
        precision += rows.weights[piece] @ (shares * (1 - shares))
    bias = loose.bias - np.average(loose.bias, weights=precision)
    excess = precision @ bias**2 - (len(bias) - 1)
    variance = excess / (precision.sum() - precision @ precision / precision.sum())
    return float(np.clip(np.sqrt(max(variance, 0)), _BIAS_SCALES[-1], _BIAS_SCALES[0]))


def _best_floor(rows: _Rows) -> float:
    totals, fitted = {}, None
    for floor in (f for f in _FLOORS if f == _FLOORS[0] or f > rows.scores.min()):
        fitted, losses = _fit(rows, _Choice("temperature", floor, _BIAS_SCALES[0]), fitted)
        totals[floor] = rows.weights @ losses + (3 if floor > _FLOORS[0] else 0)
    return min(totals, key=totals.__getitem__)


def _held_out_losses(rows: _Rows, choice: _Choice, start: Calibration) -> Floats:
    losses = np.zeros(len(rows.labels))
    for fold in range(_FOLDS):
        held = rows.folds == fold
        rest = rows._replace(weights=rows.weights * ~held)
        losses += held * _fit(rest, choice, start).losses
    return losses


def _link(rows: _Rows, choice: _Choice) -> Link:
    if choice.method != "tree":
        return Link(choice.method, choice.floor)
    # Every class shares one tree, grown on each class against the rest.
    odds = sum(Link("beta", choice.floor).features(rows.scores), np.zeros(1))
    hits = rows.labels[:, None] == np.arange(rows.scores.shape[1])[-odds.shape[1] :]
    cell = np.rint((odds - odds.min()).ravel() * 25).astype(np.int64)
    weights = np.repeat(rows.weights, odds.shape[1])
    totals, ones, mass = np.array(
        [np.bincount(cell, weights * v) for v in (1, hits.ravel(), odds.ravel())], np.float64
    )
    used = totals > 0
    knots = monotone_tree(mass[used] / totals[used], ones[used], totals[used])
    return Link("tree", choice.floor, knots)


def _fit(rows: _Rows, choice: _Choice, start: Calibration | None = None) -> _Fitted:
    """Newton's method on the penalised likelihood."""
    link, classes = _link(rows, choice), rows.scores.shape[1]
    parts = [_Piece(link, rows, piece) for piece in pieces(rows.scores)]
    slopes = len(parts[0].features)
    centre = np.array([1.0] * slopes + [0.0] * classes)
    ridge = np.full(len(centre), choice.bias_scale**-2)
    ridge[:slopes] = max(1, ridge[0]) if classes == 2 else 1

    def evaluate(point: Floats) -> tuple[float, _Fitted]:
        calibration = Calibration(link, point[:slopes], point[slopes:])
        losses = np.concatenate([part.losses(calibration) for part in parts])
        loss = rows.weights @ losses + ridge @ (point - centre) ** 2 / 2
        return float(loss), _Fitted(calibration, losses)

    point = np.concatenate([start.slopes, start.bias]) if start else centre / 2
    loss, fitted = evaluate(point)
    for _ in range(60):
        gradient, hessian = ridge * (point - centre), np.diag(ridge)
        for part in parts:
            part.add_derivatives(gradient, hessian)
        for index in range(slopes):
            if point[index] <= _LEAST_SLOPE and gradient[index] >= 0:  # Hold it at its bound.
                gradient[index] = hessian[index] = hessian[:, index] = 0
                hessian[index, index] = 1
        step = np.linalg.solve(hessian, gradient)
        for halvings in range(30):
            moved = point - step / 2**halvings
            moved[:slopes] = np.maximum(moved[:slopes], _LEAST_SLOPE)
            lower, fitted = evaluate(moved)
            if lower <= loss:
                break
        point, gain, loss = moved, loss - lower, lower
        if gain * 2**halvings < _ENOUGH * classes:
            break
    return fitted


class _Piece:
    """The log loss of some rows, and its derivatives under the calibration last tried."""

    def __init__(self, link: Link, rows: _Rows, piece: slice) -> None:
        scores, labels, self._weights = rows.scores[piece], rows.labels[piece], rows.weights[piece]
        features = np.array([feature.T for feature in link.features(scores)])
        self.features = list(features.transpose(0, 2, 1))
        # From here on, rows lie along the last axis. Of two classes, the first has no features.
        self._terms = features if scores.shape[1] > 2 else features * [[0], [1]]
        self._truth = labels * len(labels) + np.arange(len(labels))
        own = self._terms.reshape(len(self._terms), -1).take(self._truth, axis=1)
        self._seen = np.concatenate(
            [own @ self._weights, np.bincount(labels, self._weights, scores.shape[1])]
        )

    def losses(self, calibration: Calibration) -> Floats:
        self._shares = calibration.combine(self.features).T
        return -np.log(np.maximum(self._shares.take(self._truth), 1e-300))

    def add_derivatives(self, gradient: Floats, hessian: Floats) -> None:
        """By the slopes, and then by the biases."""
        shares, weights, slopes = self._shares, self._weights, len(self._terms)
        means = np.einsum("skn,kn->sn", self._terms, shares)
        gradient += np.concatenate([means @ weights, shares @ weights]) - self._seen
        centred = self._terms - means[:, None]
        tilted = centred * shares
        hessian[:slopes, :slopes] += np.einsum("skn,tkn->stn", tilted, centred) @ weights
        hessian[:slopes, slopes:] += tilted @ weights
        hessian[slopes:, :slopes] = hessian[:slopes, slopes:].T
        # Curvature only steers the search, so single precision will do, kept clear of underflow.
        roots = np.add(shares, 1e-15, dtype=np.float32)
        roots *= np.sqrt(weights, dtype=np.float32)
        pairs = roots @ roots.T
        hessian[slopes:, slopes:] -= pairs
        np.einsum("kk->k", hessian)[slopes:] += pairs.sum(axis=1, dtype=np.float64)
