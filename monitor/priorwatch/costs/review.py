"""Does a cost matrix make sense? The conditions are those of Elkan (2001), section 1."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats
from priorwatch.costs.matrix import PROBES, CostMatrix, has_choice


class Finding(NamedTuple):
    """Something wrong with a matrix (``error``), or probably not intended (``warning``)."""

    level: Literal["error", "warning"]
    message: str


def faults(costs: CostMatrix, class_independent: Sequence[str] = ()) -> list[Finding]:
    """Reasons to refuse a matrix. Per-event costs are refused if no field value makes them sound.

    >>> faults(CostMatrix("01", "01", [[0, 5], [-1, 0]]))[0].message[:60]
    "for the class '0', the wrong answer '1' (cost -1) is no dear"
    """
    reasons = [_unreasonable(costs, table) for table in _tables(costs).values()]
    messages = [reasons[0] if all(reasons) else None]
    messages += [_mixed_baselines(costs, action) for action in class_independent]
    return [Finding("error", message) for message in messages if message]


def idle_actions(costs: CostMatrix) -> list[Finding]:
    """Warnings of actions that are never best, and of field values that turn the matrix around.

    >>> costs = CostMatrix("01", ["pass", "review", "stop"], [[0, 9], [2, 2], [1, 0]])
    >>> idle_actions(costs)[0].message
    "the action 'review' is never the cheapest, whatever the probabilities"
    """
    tables = _tables(costs)
    used = np.zeros(len(costs.actions), bool)
    for table in tables.values():
        used |= _ever_best(table, skip=used)
    messages = [
        f"the action {costs.actions[index]!r} is never the cheapest, whatever the probabilities"
        for index in np.flatnonzero(~used)
    ]
    if costs.constant.shape == (2, 2):
        messages += [
            f"at {' = '.join(costs.fields)} = {value:g} a wrong answer is cheaper than the right "
            "one for both classes, so such events are decided against their score"
            for value, table in tables.items()
            if table[1, 0] < table[0, 0] and table[0, 1] < table[1, 1]
        ][:1]
    return [Finding("warning", message) for message in messages]


def _tables(costs: CostMatrix) -> dict[float, Floats]:
    return {value: costs.at(value) for value in (PROBES if costs.fields else (0.0,))}


def _unreasonable(costs: CostMatrix, table: Floats) -> str | None:
    if costs.predicts_classes:
        extra = table - table.diagonal()
        np.fill_diagonal(extra, np.inf)
        action, truth = np.unravel_index(extra.argmin(), extra.shape)
        # Among many classes some confusions may be free; between two, that settles every event.
        if extra[action, truth] < 0 or (extra[action, truth] == 0 and len(table) == 2):
            return (
                f"for the class {costs.classes[truth]!r}, the wrong answer "
                f"{costs.actions[action]!r} (cost {table[action, truth]:g}) is no dearer than the "
                f"right one (cost {table[truth, truth]:g}). A mistake must cost more; check the "
                "signs, and whether these are costs or benefits"
            )
    if costs.threshold is not None and not 1e-12 <= costs.threshold <= 1 - 1e-12:
        return "one mistake costs over 1e12 times the other, so the scores would never matter"
    if not has_choice(table):
        return (
            f"the action {costs.actions[table.sum(axis=1).argmin()]!r} is the cheapest for every "
            "class, so the scores would never matter"
        )
    return None


def _mixed_baselines(costs: CostMatrix, action: str) -> str | None:
    if action not in costs.actions:
        return f"class_independent names {action!r}, which is not an action"
    index = costs.actions.index(action)
    if not any(np.ptp(table[index]) for table in (costs.constant, *costs.factors.values())):
        return None
    row = costs.typical[index]
    low, high = row.argmin(), row.argmax()
    return (
        f"the outcome of {action!r} cannot depend on the class, yet it costs {row[low]:g} for "
        f"{costs.classes[low]!r} and {row[high]:g} for {costs.classes[high]!r}. The entries are "
        "measured from different baselines: a missed opportunity is probably counted as money "
        f"paid. Measure all from one state, such as before the event: give {action!r} one value, "
        "and enter what the other actions gain as negative costs. Subtracting this row from every "
        "row does that and changes no decision; then check that the amounts are the real ones"
    )


def _ever_best(table: Floats, skip: Bools) -> Bools:
    """Which actions are strictly the cheapest for some probabilities."""
    cheapest = table == table.min(axis=0)
    best: Bools = cheapest[:, cheapest.sum(axis=0) == 1].any(axis=1)
    scaled = table / (np.abs(table).max() or 1)
    for action in np.flatnonzero(~best & ~skip):
        # Of two equal actions the first is chosen, so only the later one is idle.
        rivals = (np.arange(len(table)) < action) | (table != table[action]).any(axis=1)
        best[action] = not rivals.any() or _widest_margin(scaled[rivals] - scaled[action]) > 1e-12
    return best


def _widest_margin(savings: Floats) -> float:
    """The maximum, over probability vectors ``p``, of ``min(savings @ p)``."""
    from scipy.optimize import linprog

    rivals, classes = savings.shape
    solution = linprog(
        np.append(np.zeros(classes), -1),
        A_ub=np.column_stack([-savings, np.ones(rivals)]),
        b_ub=np.zeros(rivals),
        A_eq=np.append(np.ones(classes), 0)[None],
        b_eq=[1],
        bounds=[(0, None)] * classes + [(None, None)],
    )
    return -float(solution.fun or 0)
