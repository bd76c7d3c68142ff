"""Coarse cells of the score space, in which live counts are compared with the reference's."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from priorwatch.arrays import Floats, likeliest

MOST_GROUPS = 10
"""With more classes than this, class ``i`` shares its cells with class ``i + MOST_GROUPS``."""


@dataclass(frozen=True)
class Cells:
    """Two classes: bands of the score. More: the likeliest class, by bands of confidence."""

    edges: Floats
    """``(groups, bands - 1)``, ascending."""

    @classmethod
    def fit(cls, scores: Floats) -> "Cells":
        """Place the edges for ``(n, K)`` calibrated reference scores."""
        if scores.shape[1] == 2:
            # Each class gets half the cells, however rare it is.
            return cls(_edges(scores[:, 1], scores @ (1 / scores.sum(axis=0)), 9)[None])
        top, group = scores.max(axis=1), likeliest(scores) % MOST_GROUPS
        groups = [top[group == index] for index in range(min(scores.shape[1], MOST_GROUPS))]
        return cls(np.array([_edges(own, np.ones(len(own)), 3) for own in groups]))

    @classmethod
    def around(cls, prior: Floats) -> "Cells":
        """Edges for a model of which only the prior is known."""
        if len(prior) > 2:
            return cls(np.tile([0.6, 0.95], (min(len(prior), MOST_GROUPS), 1)))
        odds = prior[1] / prior[0] * np.exp([[-5, -3, -1.5, -0.5, 0.5, 1.5, 3, 5]])
        return cls(odds / (1 + odds))

    def __len__(self) -> int:
        return self.edges.size + len(self.edges)

    def __call__(self, scores: Floats) -> NDArray[np.uint8]:
        """The cell of each row."""
        if scores.shape[1] == 2:
            value, edges, cell = scores[:, 1], self.edges[0], np.zeros(len(scores), np.uint8)
        else:
            group = likeliest(scores) % MOST_GROUPS
            value, edges = scores.max(axis=1), self.edges[group].T
            cell = (group * (len(edges) + 1)).astype(np.uint8)
        if len(scores) < 256:  # The same counts, without a call for each edge.
            cell += (value > (edges if edges.ndim > 1 else edges[:, None])).sum(
                axis=0, dtype=np.uint8
            )
            return cell
        for edge in edges:
            cell += (value > edge).view(np.uint8)
        return cell


def _edges(values: Floats, weights: Floats, bands: int) -> Floats:
    """Weighted quantiles, each moved midway to the next value so that ties stay in one cell.

    Where ties leave a cell empty, it takes the values below all of these.
    """
    distinct, index = np.unique(values, return_inverse=True)
    if len(distinct) < 2:
        return np.ones(bands - 1)
    mass = np.bincount(index, weights).cumsum()
    below = np.searchsorted(mass, mass[-1] * np.arange(1, bands) / bands)
    below = np.minimum(below, len(distinct) - 2)
    edges: Floats = (distinct[below] + distinct[below + 1]) / 2
    if (spare := np.flatnonzero(np.diff(edges) == 0)).size:
        edges = np.append(0.99 * distinct[0], np.delete(edges, spare[0]))
    return edges
