"""Expected performance once labels have recalibrated the scores.

Without labels, each class is taken to score as it did in the reference. Labels may show otherwise.
Each recent row then counts as each class by its recalibrated probability, beside the decision that
the policy in force makes of it.
"""

from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Bools, Floats
from priorwatch.engine.catalog import Model
from priorwatch.engine.kernel import kernel
from priorwatch.engine.labels.trust import Stakes, decide
from priorwatch.engine.policy.rules import RuleTable
from priorwatch.engine.records import Timeline
from priorwatch.engine.rows.blocks import Blocks

PREFIXES = ("expected", "unadjusted")
"""Under the policy in force, and under no correction."""
_UNADJUSTED = PREFIXES.index("unadjusted")
_ROWS, _FLAGGED, _POSITIVES, _HITS, _COST = range(5)
_LEAST_MEMORY, _LEAST_RARE = 2000.0, 200.0
"""In rows; or as many as hold this many outside the main class."""


class _Rules(NamedTuple):
    """For each block: probabilities are proportional to ``calibrated ** power * weights``."""

    weights: Floats
    power: Floats


class Expectation(NamedTuple):
    """Fading sums over the whole model's rows."""

    sums: Floats
    """``(2, 5)``: for each of ``PREFIXES``."""

    @classmethod
    def none(cls) -> "Expectation":
        """Before any row."""
        return cls(np.zeros((2, 5)))

    def revise(
        self,
        model: Model,
        stakes: Stakes,
        blocks: Blocks,
        taught: Bools,
        timeline: Timeline,
        table: RuleTable,
    ) -> None:
        """Overwrite the figures of blocks that labels have ``taught``, and move their intervals.

        Costs that depend on fields, and means over many classes, stay as they were.
        """
        columns, guess, costs = timeline.columns, timeline.guess, model.costs
        if guess is None or model.fields or not (taught := taught & (blocks.segment == 0)).any():
            return
        order = np.argsort(table.version)
        index = order[table.version.searchsorted(columns["policy"], sorter=order)]
        weights = table.weights[index]
        weights[:, 0] *= table.caution[index]
        rules = _Rules(guess.weights, guess.power), _Rules(weights, table.power[index])
        kept = 1 - 1 / max(_LEAST_MEMORY, _LEAST_RARE / (1 - model.baseline.prior.max()))
        sums, work = np.zeros((len(index), 2, 5)), np.zeros((2, len(costs.classes)))
        sides = costs.flags.astype(np.float64), costs.positives.astype(np.float64)
        _follow(self, blocks, taught, *rules, stakes, *sides, kept, work, sums)
        for prefix, own in zip(PREFIXES, sums[taught].transpose(1, 2, 0) + 1e-300, strict=True):
            figures = {"cost": own[_COST] / own[_ROWS] * stakes.unit}
            if len(costs.classes) == 2 or not costs.predicts_classes:
                figures["flagged"] = own[_FLAGGED] / own[_ROWS]
                figures["precision"] = np.where(
                    own[_FLAGGED] > 1, own[_HITS] / own[_FLAGGED], np.nan
                )
                figures["recall"] = own[_HITS] / own[_POSITIVES]
                figures["f1"] = 2 * own[_HITS] / (own[_FLAGGED] + own[_POSITIVES])
            for name, values in figures.items():
                if (key := f"{prefix}_{name}") in columns:
                    move = values - columns[key][taught]
                    ends = (-np.inf, np.inf) if name == "cost" else (0, 1)
                    for each in (key, f"{key}_low", f"{key}_high"):
                        columns[each][taught] = np.clip(columns[each][taught] + move, *ends)


@kernel
def _reweight(
    scores: Floats, guess: _Rules, policy: _Rules, b: int, truth: Floats, decided: Floats
) -> None:
    """A row's probabilities by the guess; and by the policy, which need not add up to 1."""
    total = 1e-300
    for k in range(len(scores)):
        log = np.log(scores[k] + 1e-300)
        truth[k] = np.exp(guess.power[b] * log) * guess.weights[b, k]
        decided[k] = np.exp(policy.power[b] * log) * policy.weights[b, k]
        total += truth[k]
    for k in range(len(scores)):
        truth[k] /= total


@kernel
def _count(
    sums: Floats, truth: Floats, action: int, stakes: Stakes, flag: float, positives: Floats
) -> None:
    """Add a row that gets this action, as each class by its probability."""
    positive = 0.0
    for k in range(len(truth)):
        positive += truth[k] * positives[k]
        sums[_COST] += truth[k] * stakes.constant[action, k]
    sums[_ROWS] += 1
    sums[_FLAGGED] += flag
    sums[_POSITIVES] += positive
    sums[_HITS] += positive * flag


@kernel
def _follow(
    state: Expectation,
    blocks: Blocks,
    taught: Bools,
    guess: _Rules,
    policy: _Rules,
    stakes: Stakes,
    flags: Floats,
    positives: Floats,
    kept: float,
    work: Floats,
    out: Floats,
) -> None:
    truth, decided, no_fields = work[0], work[1], work[0, :0]
    for b in range(len(taught)):
        for r in range(blocks.starts[b], blocks.starts[b + 1] if taught[b] else 0):
            scores = blocks.scores[r]
            _reweight(scores, guess, policy, b, truth, decided)
            for rule, sums in enumerate(state.sums):
                action = decide(stakes, scores if rule == _UNADJUSTED else decided, no_fields)
                for m in range(len(sums)):
                    sums[m] *= kept
                _count(sums, truth, action, stakes, flags[action], positives)
        for rule in range(len(state.sums)):
            for m in range(state.sums.shape[1]):
                out[b, rule, m] = state.sums[rule, m]
