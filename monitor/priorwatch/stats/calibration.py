"""A fitted map from a model's scores to probabilities."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats, pieces
from priorwatch.stats.correction import softmax
from priorwatch.stats.shapes import class_scores

Method = Literal["temperature", "beta", "tree"]
MOST_LOGITS = 60.0
"""How far a calibrated logit of two classes may be from 0."""


@dataclass(frozen=True)
class Link:
    """Increasing features of one class's score."""

    method: Method = "temperature"
    floor: float = 1e-15
    """Added before taking logarithms, so that scores of exactly 0 and 1 mean something."""
    knots: Floats = field(default_factory=lambda: np.zeros((2, 0)))
    """For a tree: the score's logit at each leaf, above the leaf's own."""

    def features(self, scores: Floats) -> list[Floats]:
        """Features of ``(n, K)`` scores, each ``(n, K)``; with two classes, of class 1 alone."""
        if scores.shape[-1] == 2:
            return self.terms(scores[:, 1:], scores[:, :1])
        if self.method == "temperature":
            return [np.log(scores + self.floor)]
        return self.terms(scores, 1 - scores)

    def terms(self, own: Any, rest: Any) -> list[Any]:
        """Features of a class's probability and the others' together, as arrays or numbers."""
        if self.method == "beta":
            return [np.log(own + self.floor), -np.log(rest + self.floor)]
        odds = np.log((own + self.floor) / (rest + self.floor))
        if self.method == "temperature":
            return [odds]
        # The slight tilt keeps the model's ranking where the tree is flat.
        return [np.interp(odds.T, self.knots[0], self.knots[1]).T + 1e-3 * odds]


@dataclass(frozen=True)
class Calibration:
    """``softmax(slopes . features + bias)``. With two classes it is strictly increasing.

    >>> cooler = Calibration(Link(), slopes=np.array([0.5]), bias=np.zeros(2))
    >>> cooler(np.array([[0.1, 0.9]])).round(3)
    array([[0.25, 0.75]])
    """

    link: Link
    slopes: Floats
    bias: Floats

    def __call__(self, scores: ArrayLike) -> Floats:
        """Calibrate ``(n, K)`` scores."""
        scores = class_scores(scores, len(self.bias))
        shares = np.empty(scores.shape, order="F")
        for piece in pieces(scores):
            shares[piece] = self.combine(self.link.features(scores[piece]))
        return shares

    def combine(self, features: list[Floats]) -> Floats:
        """Calibrate from the link's features."""
        logits = self.slopes[0] * features[0]
        for slope, feature in zip(self.slopes[1:], features[1:], strict=True):
            logits += slope * feature
        if len(self.bias) > 2:
            logits += self.bias
            return softmax(logits)
        odds = logits[:, 0] + (self.bias[1] - self.bias[0])
        np.maximum(odds, -MOST_LOGITS, out=odds)
        np.exp(np.minimum(odds, MOST_LOGITS, out=odds), out=odds)
        shares = np.empty((2, len(odds)))
        np.divide(1, 1 + odds, out=shares[0])
        np.multiply(odds, shares[0], out=shares[1])
        return shares.T
