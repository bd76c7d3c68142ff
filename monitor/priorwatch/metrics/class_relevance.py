"""How much each class matters (Branco, Torgo and Ribeiro, 2017)."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from priorwatch.arrays import Floats
from priorwatch.errors import InputError


def relevance_from_names(classes: Sequence[str], given: Mapping[str, float]) -> Floats:
    """``(K,)`` relevance given by name; ``"*"`` stands for the classes left out.

    >>> relevance_from_names(["ok", "fraud", "error"], {"fraud": 1, "*": 0.2})
    array([0.2, 1. , 0.2])
    """
    _positions(classes, [name for name in given if name != "*"])
    if "*" not in given and (missing := [name for name in classes if name not in given]):
        raise InputError(
            f"no relevance is given for the class {missing[0]!r}; * stands for the rest"
        )
    return np.array([given[name if name in given else "*"] for name in classes], np.float64)


def relevance_from_prevalence(counts: ArrayLike) -> Floats:
    """``(K,)`` relevance in inverse proportion to the classes' counts; 0 for an absent class.

    To compare periods, take the counts from a reference, or the metric moves with the priors.

    >>> relevance_from_prevalence([30, 10])
    array([0.25, 0.75])
    """
    sizes = np.asarray(counts, np.float64)
    if not (sizes > 0).any():
        raise InputError("relevance from prevalence needs labelled rows")
    rarity = 1 / np.where(sizes > 0, sizes, np.inf)
    return rarity / float(rarity.sum())


def relevance_from_order(classes: Sequence[str], chains: Iterable[Sequence[str]]) -> Floats:
    """``(K,)`` relevance from chains of classes, each running from less to more relevant.

    Pairs give a partial order, and one chain of every class a total order.

    >>> relevance_from_order("ABC", [("C", "A"), ("C", "B")])
    array([1. , 1. , 0.4])
    """
    below = np.zeros((len(classes), len(classes)), bool)
    for chain in chains:
        for lower, higher in pairwise(_positions(classes, chain)):
            below[lower, higher] = True
    for middle in range(len(classes)):
        below[below[:, middle]] |= below[middle]
    if below.diagonal().any():
        name = classes[int(below.diagonal().argmax())]
        raise InputError(f"the order of relevance has a cycle: {name!r} ends up below itself")
    under, over = below.sum(axis=0), below.sum(axis=1)
    rank: Floats = under + 1 + (len(classes) - 1 - under - over) / 2
    return rank / float(rank.max())


def _positions(classes: Sequence[str], names: Sequence[str]) -> list[int]:
    if unknown := [name for name in names if name not in classes]:
        raise InputError(f"the relevance names {unknown[0]!r}, which is not a class")
    return [classes.index(name) for name in names]
