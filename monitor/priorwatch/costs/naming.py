"""From costs written by name to a matrix in a model's order of classes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.costs.matrix import CostMatrix
from priorwatch.costs.review import Finding, faults, idle_actions
from priorwatch.errors import InputError

if TYPE_CHECKING:
    from priorwatch.settings.costs import CostSettings, Entry


def build(settings: "CostSettings", classes: Sequence[str]) -> CostMatrix:
    """Bind costs to ``classes``. Raises `InputError` for a matrix that cannot be meant.

    >>> from priorwatch.settings.costs import CostSettings
    >>> loans = {"refuse": {"bad": 0, "good": 1}, "approve": {"bad": 5, "good": 0}}
    >>> costs = build(CostSettings(matrix=loans), ["good", "bad"])
    >>> costs.actions, round(costs.threshold, 3)
    (('approve', 'refuse'), 0.167)
    """
    costs = _bind(settings, tuple(classes))
    if found := faults(costs, settings.class_independent):
        raise InputError("; ".join(finding.message for finding in found))
    return costs


def findings(settings: "CostSettings", classes: Sequence[str]) -> list[Finding]:
    """Everything that `build` would refuse, or else what deserves a warning.

    >>> from priorwatch.settings.costs import CostSettings
    >>> [finding.level for finding in findings(CostSettings(fp=-1), ["0", "1"])]
    ['error']
    """
    try:
        costs = _bind(settings, tuple(classes))
    except InputError as error:
        return [Finding("error", str(error))]
    return faults(costs, settings.class_independent) or idle_actions(costs)


def _bind(settings: "CostSettings", classes: tuple[str, ...]) -> CostMatrix:
    table = settings.matrix or settings.benefits
    if table:
        actions = classes if set(table) == set(classes) else tuple(table)
        constant = np.zeros((len(actions), len(classes)))
        entries = {
            (row, column): entry
            for row, action in enumerate(actions)
            for column, entry in enumerate(_row(action, table[action], classes))
        }
    elif settings.fp is None and settings.fn is None:
        return CostMatrix.zero_one(classes)
    elif len(classes) == 2:
        actions, constant = classes, 1 - np.eye(2)
        given = {(1, 0): settings.fp, (0, 1): settings.fn}
        entries = {cell: entry for cell, entry in given.items() if entry is not None}
    else:
        raise InputError(f"fp and fn need two classes, not {len(classes)}; give a matrix")

    sign = -1 if settings.benefits else 1
    factors: dict[str, Floats] = defaultdict(lambda: np.zeros_like(constant))
    for cell, entry in entries.items():
        constant[cell] = sign * entry.constant + 0.0
        if entry.field is not None and entry.factor:
            factors[entry.field][cell] = sign * entry.factor
    costs = CostMatrix(classes, actions, constant, factors)
    if constant.shape == (2, 2) and costs.flags[0]:
        # A threshold chooses action 1, so that must be the one meant for the second class.
        flipped = {name: factor[::-1].copy() for name, factor in factors.items()}
        return CostMatrix(classes, actions[::-1], constant[::-1].copy(), flipped)
    return costs


def _row(action: str, row: Mapping[str, "Entry"], classes: tuple[str, ...]) -> list["Entry"]:
    if unknown := sorted(set(row) - {*classes, "*"}):
        listed = ", ".join(map(repr, classes[:10])) + (", ..." if len(classes) > 10 else "")
        raise InputError(
            f"action {action!r} names the class {unknown[0]!r}, but the classes are "
            f"{listed}. A matrix goes by action first, then by class"
        )
    if "*" not in row and (missing := [name for name in classes if name not in row]):
        raise InputError(f"action {action!r} has no entry for the class {missing[0]!r}")
    return [row[name if name in row else "*"] for name in classes]
