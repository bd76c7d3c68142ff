"""One model's blocks as the columns of its timeline."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.catalog import Model
from priorwatch.engine.policy.expected_metrics import ExpectedMetrics
from priorwatch.engine.policy.rules import RuleTable, in_force
from priorwatch.engine.records import Guess, Policy, Timeline
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.rows.events import Coded
from priorwatch.engine.shift.evidence import Findings


def build_timeline(
    model: Model,
    metrics: ExpectedMetrics,
    blocks: Blocks,
    found: Findings,
    reliable: Bools,
    policies: list[Policy],
) -> Timeline:
    """``policies`` are those in force before the blocks, then those issued among them."""
    baseline = model.baseline
    names = baseline.classes.names
    places = np.array([(baseline.segment_index[policy.segment], policy.row) for policy in policies])
    index = in_force(blocks.segment, blocks.row, places[:, 0], places[:, 1])
    table = RuleTable.of(policies, names)
    applied = np.array([list(policy.applied.values()) for policy in policies]).T.take(index, axis=1)
    raw = np.array([policy.raw_threshold for policy in policies], np.float64)

    columns: dict[str, NDArray[Any]] = {"row": blocks.row.copy(), "ts": blocks.clock.copy()}
    shares = {
        "estimate": found.shares.estimate.T,
        "low": found.shares.low.T,
        "high": found.shares.high.T,
        "applied": applied,
    }
    for place, name in enumerate(names):
        columns |= {f"{kind}_{name}": values[place] for kind, values in shares.items()}
    columns |= {
        "statistic": found.levels.strict,
        "misfit": found.readings.misfit,
        "reliable": reliable & (not baseline.too_weak),
        "policy": table.version[index],
        "threshold": table.threshold[index],
        "raw_threshold": raw[index],
    }

    # Expected performance rests on the whole model's reference.
    shown = np.flatnonzero(reliable & (blocks.segment == 0))
    used, rule = np.unique(index[shown], return_inverse=True)
    chosen = slice(None) if len(shown) == len(index) else shown
    estimate, low, high = (values[chosen] for values in found.shares[:3])
    figures = metrics.columns(estimate, low, high, *_rules(table, used), rule)
    for name, values in figures.items():
        columns[name] = np.full(len(index), np.nan, np.float32)
        columns[name][chosen] = values
    segment = Coded(blocks.segment - 1, baseline.segments) if baseline.segments else None
    guess = Guess(*found.shares[3:], power=np.ones(len(index)))
    return Timeline(model.name, columns, segment, guess)


def expected_at(timeline: Timeline, block: int) -> dict[str, float | None]:
    """One block's label-free performance; empty if it is withheld."""
    return _expected(timeline.columns, block)


def expected_under(
    table: RuleTable, metrics: ExpectedMetrics, shares: Floats
) -> dict[str, float | None]:
    """The same for the whole model's policy, given ``(3, K)``: an estimate and its two ends."""
    whole = np.zeros(1, np.int64)
    estimate, low, high = shares[:, None]
    return _expected(metrics.columns(estimate, low, high, *_rules(table, whole), whole), 0)


def _rules(table: RuleTable, used: Ints) -> tuple[Floats, Floats]:
    """Some policies' powers and log weights, as their decisions have them."""
    log_weights = np.log(table.weights[used])
    log_weights[:, 0] += np.log(table.caution[used])
    return table.power[used], log_weights


def _expected(columns: Mapping[str, NDArray[Any]], block: int) -> dict[str, float | None]:
    values = {
        name: float(f"{column[block]:.6g}")
        for name, column in columns.items()
        if name.startswith(("expected_", "unadjusted_"))
    }
    known = {name: None if np.isnan(value) else value for name, value in values.items()}
    return known if any(value is not None for value in known.values()) else {}
