"""What several decision rules did on the same rows, added up by group."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.catalog import Model
from priorwatch.metrics.confusion import NO_ROWS, binary_metrics, macro_metrics
from priorwatch.metrics.figures import Figures, ratio

RULES = ("raw", "calibrated", "priorwatch", "hindsight")
_MOST_CELLS = 2**17


class Outcomes(NamedTuple):
    """Rows with their label (-1 for none) and each rule's decision."""

    labels: Ints
    decisions: Sequence[Ints]
    segments: Ints
    fields: Mapping[str, Floats]


def sides(model: Model) -> tuple[Ints, Ints]:
    """The side of each class and action: a class if those are predicted, else passed or flagged."""
    costs = model.costs
    if costs.predicts_classes:
        return np.arange(len(costs.classes)), np.arange(len(costs.classes))
    return costs.positives * 1, costs.flags * 1


def paid(
    model: Model, decisions: Ints, labels: Ints, segments: Ints, fields: Mapping[str, Floats]
) -> Floats:
    """What each decision cost, by its own segment's costs."""
    cost = model.costs.realised(decisions, labels, fields)
    for segment, costs in model.segment_costs.items():
        rows = np.flatnonzero(segments == model.baseline.segment_index[segment])
        own = {name: fields[name][rows] for name in costs.fields}
        cost[rows] = costs.realised(decisions[rows], labels[rows], own)
    return cost


class Tally:
    """One line of sums for each group, such as a period or a segment. Lines can be added together.

    A line holds the rows without a label and of each class, then for each rule: rows flagged,
    labelled rows flagged, cost, and the right and all predictions of each of the `sides`.
    """

    def __init__(self, model: Model, groups: int) -> None:
        self._model, costs = model, model.costs
        self._classes = len(costs.classes)
        self._side_of_class, self._side_of_action = sides(model)
        self._sides = self._classes if costs.predicts_classes else 2
        self.lines = np.zeros((groups, 1 + self._classes + len(RULES) * (3 + 2 * self._sides)))

    def add(self, groups: Ints, outcomes: Outcomes) -> None:
        """Enter each row in its group's line."""
        shape = (self._classes + 1, *[len(self._model.costs.actions)] * len(RULES))
        cells = len(self.lines) * int(np.prod(shape, dtype=np.float64))
        if cells > _MOST_CELLS or self._model.fields or self._model.segment_costs:
            self._enter(groups, outcomes, np.ones(len(groups)))
            return
        # Most rows fare alike under every rule, so count those first and enter each kind once.
        kinds = groups * shape[0]
        kinds += outcomes.labels
        for decisions in outcomes.decisions:
            kinds *= shape[1]
            kinds += decisions
        kinds += shape[1] ** len(RULES)
        counts = np.bincount(kinds)
        seen = np.flatnonzero(counts)
        groups, labels, *decided = np.unravel_index(seen, (len(self.lines), *shape))
        self._enter(
            groups, Outcomes(labels - 1, decided, labels * 0, {}), counts[seen].astype(float)
        )

    def _enter(self, groups: Ints, outcomes: Outcomes, counts: Floats) -> None:
        flat, starts = self.lines.ravel(), groups * self.lines.shape[1]
        np.add.at(flat, starts + outcomes.labels + 1, counts)
        graded, labels = counts * (outcomes.labels >= 0), np.maximum(outcomes.labels, 0)
        truth = self._side_of_class[labels]
        for rule, decisions in enumerate(outcomes.decisions):
            at = starts + 1 + self._classes + rule * (3 + 2 * self._sides)
            cost = paid(self._model, decisions, labels, outcomes.segments, outcomes.fields)
            flagged, side = self._model.costs.flags[decisions], self._side_of_action[decisions]
            np.add.at(flat, at, counts * flagged)
            np.add.at(flat, at + 1, graded * flagged)
            np.add.at(flat, at + 2, graded * cost)
            np.add.at(flat, at + 3 + side, graded * (side == truth))
            np.add.at(flat, at + 3 + self._sides + side, graded)

    def rows(self, lines: Floats) -> Floats:
        """How many rows each line holds."""
        rows: Floats = lines[..., : 1 + self._classes].sum(axis=-1)
        return rows

    def figures(self, line: Floats) -> dict[str, Figures]:
        """Each rule's flagged share of all rows, and its cost and metrics on the labelled ones."""
        true = np.bincount(self._side_of_class, line[1 : 1 + self._classes], self._sides).astype(
            np.float64
        )
        rows, labelled, rules = float(self.rows(line)), float(true.sum()), {}
        for rule, own in zip(RULES, self._by_rule(line), strict=True):
            (flagged, _, cost), (hits, predicted) = own[:3].tolist(), own[3:].reshape(2, -1)
            if self._sides == 2:
                (tn, tp), (fp, fn) = hits.tolist(), (true - hits).tolist()
                metrics = binary_metrics([[tn, fp], [fn, tp]])
            else:
                metrics = macro_metrics(hits, true, predicted)
            blind = rule == "hindsight" and not labelled
            rules[rule] = (
                Figures()
                .put("flagged", np.nan if blind else ratio(flagged, rows), NO_ROWS)
                .put("cost", ratio(cost, labelled), NO_ROWS)
                .put("total_cost", cost if labelled else np.nan, NO_ROWS)
                .include(metrics, lambda name: name.replace("f_beta", "f1"))
            )
        return rules

    def describe(self, line: Floats) -> dict[str, Any]:
        """A line's `counts` and `figures`."""
        rules = {rule: dict(figures) for rule, figures in self.figures(line).items()}
        return self.counts(line) | {"rules": rules}

    def counts(self, line: Floats) -> dict[str, Any]:
        """A line's rows and true class shares."""
        true = line[1 : 1 + self._classes]
        return {
            "rows": int(self.rows(line)),
            "labelled": int(true.sum()),
            "true_rate": self._model.baseline.named(true / true.sum()) if true.any() else None,
        }

    def labels_are_selective(self) -> bool:
        """Whether, within groups, some rule's flagged rows got labels at another rate than the
        rest: by more than a fifth and by more than five standard errors."""
        lines = self.lines[self.rows(self.lines) > 0]
        rows = self.rows(lines)[:, None]
        share = 1 - lines[:, :1] / rows
        flagged, labelled = np.moveaxis(self._by_rule(lines)[:, :-1, :2], 2, 0)
        expected = np.minimum(flagged, rows - flagged) * share
        excess = np.abs((labelled - flagged * share).sum(axis=0))
        variance = (flagged * (1 - flagged / rows) * share * (1 - share)).sum(axis=0)
        return bool(((excess > 5 * np.sqrt(variance)) & (excess > expected.sum(axis=0) / 5)).any())

    def _by_rule(self, lines: Floats) -> Floats:
        return lines[..., 1 + self._classes :].reshape(*lines.shape[:-1], len(RULES), -1)
