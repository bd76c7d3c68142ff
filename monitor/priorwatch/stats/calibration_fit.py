"""Choosing and fitting a calibration on labelled scores."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.errors import InputError
from priorwatch.stats.calibration import Calibration, Link, Method
from priorwatch.stats.tree import monotone_tree

_FOLDS = 5
_FLOORS = (1e-15, 1e-8, 1e-5, 1e-3, 1e-2)
_BIAS_SCALES = (3.0, 0.5, 0.15)
_PLENTY = 200
"""With this many rows of both classes, shrinking toward the model's own scores gains nothing."""
_LEAST_SLOPE = 1e-3
_SEARCH_CELLS = 150_000
"""Methods are compared on at most this many scores; the winner is fitted on all."""
_PIECE_CELLS = 2**16


class _Rows(NamedTuple):
    scores: Floats
    labels: Ints
    weights: Floats
    folds: Ints

    def take(self, keep: Bools | Ints) -> "_Rows":
        scores = np.asfortranarray(self.scores[keep])
        return _Rows(scores, self.labels[keep], self.weights[keep], self.folds[keep])

    def pieces(self) -> list["_Rows"]:
        """Views of a few rows each, so that what is worked out from one stays in the cache."""
        size = max(_PIECE_CELLS // self.scores.shape[1], 1024)
        starts = range(0, len(self.labels), size)
        return [_Rows._make(column[at : at + size] for column in self) for at in starts]


class _Choice(NamedTuple):
    method: Method
    floor: float
    bias_scale: float


def fit_calibration(
    scores: ArrayLike, labels: ArrayLike, method: Method | None = None
) -> Calibration:
    """Calibrate ``(n, K)`` scores against ``(n,)`` class indices.

    Cross-validation chooses among temperature with bias (Alexandari et al., 2020), beta
    calibration (Kull et al., 2017) and a monotone tree. The simplest is kept unless another is
    better by two standard errors. On a small reference the map is shrunk toward the model's own.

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
    start = _fit(rows, best, _fit(trial, best))
    if classes > 2:
        best = best._replace(bias_scale=_bias_spread(start, rows))
    losses = _held_out_losses(trial, best, start)
    scarce = classes == 2 and np.bincount(rows.labels, rows.weights).min() < _PLENTY
    for scale in _BIAS_SCALES[1:] if scarce else ():
        choice = best._replace(bias_scale=scale)
        held_out = _held_out_losses(trial, choice, start)
        if trial.weights @ held_out < trial.weights @ losses:
            best, losses = choice, held_out
    rivals: list[Method] = [] if method else ["beta", "tree"]
    for rival in rivals:
        choice = best._replace(method=rival)
        held_out = _held_out_losses(trial, choice, _fit(trial, choice))
        gain = losses - held_out
        if trial.weights @ gain > 2 * np.sqrt(trial.weights @ gain**2) + 1:
            best, losses = choice, held_out
    return _fit(rows, best, start if best.method == start.link.method else None)


def _rows(scores: Floats, labels: Ints) -> _Rows:
    if scores.ndim != 2 or scores.shape[1] < 2 or labels.shape != scores.shape[:1]:
        raise InputError("expected (n, K) scores, with K at least 2, and n labels")
    if not np.all((scores >= 0) & (scores <= 1)):
        raise InputError("scores must lie between 0 and 1")
    if not np.isin(labels, np.arange(scores.shape[1])).all() or len(np.unique(labels)) < 2:
        raise InputError("labels must be column indices of the scores, of at least two classes")
    labels = labels.astype(np.int64)
    folds = np.empty(len(labels), np.int64)
    shuffled = np.random.default_rng(0).permutation(len(labels))
    folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(labels)) % _FOLDS
    rows = _Rows(np.asfortranarray(scores), labels, np.ones(len(labels)), folds)
    if scores.shape[1] > 2:
        return rows
    # Rows with nearly the same logit are fitted as one, so the cost is flat in their number.
    cell = np.rint(Link().features(scores)[0][:, 0] * 25).astype(np.int64)
    keys = (cell * 2 + labels) * _FOLDS + folds
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    return rows.take(first)._replace(weights=counts.astype(np.float64))


def _bias_spread(loose: Calibration, rows: _Rows) -> float:
    """How much the classes' biases differ beyond their own noise (DerSimonian and Laird, 1986)."""
    precision = np.zeros(len(loose.bias))
    for piece in rows.pieces():
        shares = loose(piece.scores)
        precision += piece.weights @ (shares * (1 - shares))
    bias = loose.bias - np.average(loose.bias, weights=precision)
    excess = precision @ bias**2 - (len(bias) - 1)
    variance = excess / (precision.sum() - precision @ precision / precision.sum())
    return float(np.clip(np.sqrt(max(variance, 0)), _BIAS_SCALES[-1], _BIAS_SCALES[0]))


def _best_floor(rows: _Rows) -> float:
    def loss(floor: float) -> float:
        fitted = _fit(rows, _Choice("temperature", floor, _BIAS_SCALES[0]))
        return float(rows.weights @ _losses(fitted, rows)) + (3 if floor > _FLOORS[0] else 0)

    return min((f for f in _FLOORS if f == _FLOORS[0] or f > rows.scores.min()), key=loss)


def _losses(calibration: Calibration, rows: _Rows) -> Floats:
    return _surprise(calibration(rows.scores), rows.labels)


def _surprise(shares: Floats, labels: Ints) -> Floats:
    return -np.log(np.maximum(shares[np.arange(len(labels)), labels], 1e-300))


def _held_out_losses(rows: _Rows, choice: _Choice, start: Calibration) -> Floats:
    losses = np.zeros(len(rows.labels))
    for fold in np.unique(rows.folds):
        held = rows.folds == fold
        losses[held] = _losses(_fit(rows.take(~held), choice, start, enough=0.03), rows.take(held))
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


def _fit(
    rows: _Rows, choice: _Choice, start: Calibration | None = None, enough: float = 1e-4
) -> Calibration:
    """Newton's method on the penalised likelihood, until a step gains under ``enough`` a class."""
    link, pieces = _link(rows, choice), rows.pieces()
    features = [link.features(piece.scores) for piece in pieces]
    slopes, classes = len(features[0]), rows.scores.shape[1]
    centre = np.append(np.ones(slopes), np.zeros(classes))
    stiffness = choice.bias_scale**-2
    slope_stiffness = max(1, stiffness) if classes == 2 else 1
    ridge = np.append(np.full(slopes, slope_stiffness), np.full(classes, stiffness))

    def evaluate(point: Floats) -> tuple[float, list[Floats]]:
        shares = list(map(Calibration(link, point[:slopes], point[slopes:]).combine, features))
        losses = (p.weights @ _surprise(s, p.labels) for s, p in zip(shares, pieces, strict=True))
        return float(sum(losses) + ridge @ (point - centre) ** 2 / 2), shares

    point = np.append(start.slopes, start.bias) if start else centre / 2
    loss, shares = evaluate(point)
    for _ in range(60):
        gradient, hessian = ridge * (point - centre), np.diag(ridge)
        for piece in reversed(range(len(pieces))):
            _add_derivatives(features[piece], shares.pop(), pieces[piece], gradient, hessian)
        free = np.append(
            (point > _LEAST_SLOPE)[:slopes] | (gradient < 0)[:slopes], ridge[slopes:] > 0
        )
        step = np.zeros(len(point))
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        for length in 0.5 ** np.arange(30):
            moved = point - length * step
            moved[:slopes] = np.maximum(moved[:slopes], _LEAST_SLOPE)
            lower, shares = evaluate(moved)
            if lower <= loss:
                break
        point, gain, loss = moved, loss - lower, lower
        if gain < enough * classes:
            break
    return Calibration(link, point[:slopes], point[slopes:])


def _add_derivatives(
    features: list[Floats], shares: Floats, rows: _Rows, gradient: Floats, hessian: Floats
) -> None:
    """Of the log loss, by the slopes and then the biases."""
    if shares.shape[1] == 2:
        features = [np.array([np.zeros(len(f)), f[:, 0]]).T for f in features]
    centred = [f - np.einsum("nk,nk->n", f, shares)[:, None] for f in features]
    mass = shares * rows.weights[:, None]
    truth = np.arange(len(shares)), rows.labels
    by_bias = mass.sum(axis=0) - np.bincount(rows.labels, rows.weights, shares.shape[1])
    slopes = len(features)
    gradient[slopes:] += by_bias
    for index, feature in enumerate(centred):
        gradient[index] -= rows.weights @ feature[truth]
        tilted = mass * feature
        hessian[index, :slopes] += [np.einsum("nk,nk->", tilted, f) for f in centred]
        hessian[index, slopes:] += tilted.sum(axis=0)
    hessian[slopes:, :slopes] = hessian[:slopes, slopes:].T
    # Curvature only steers the search, so single precision will do, kept clear of underflow.
    roots = (shares.astype(np.float32) + 1e-15) * np.sqrt(rows.weights, dtype=np.float32)[:, None]
    pairs = roots.T @ roots
    hessian[slopes:, slopes:] += np.diag(pairs.sum(axis=1, dtype=np.float64)) - pairs
