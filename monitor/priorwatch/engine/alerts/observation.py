"""One segment's findings after one block, as alerts need them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.blocks import Blocks
from priorwatch.engine.rows.clock import Point
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.engine.shift.evidence import Findings, Stages


class Observation(NamedTuple):
    """One segment, just after a block."""

    segment: int
    now: Point
    onset: Point
    phase: int
    news: int
    withheld: bool
    """The estimate is not fit to open an incident on."""
    strict: float
    usual: Floats
    estimate: Floats
    low: Floats
    high: Floats
    level: Floats
    """The recent mean scores."""
    usual_level: Floats
    reshaped: float
    """The share of rows that would have to move for the cells to be as usual."""
    misfit: float
    ties: float
    """The share of rows that tie, if the scores are stuck; otherwise 0."""
    belief: Floats
    expected: Callable[[], dict[str, float | None]]
    """Looks up the label-free performance, which few observations need."""


def moved_classes(seen: Observation) -> list[int]:
    """The classes whose interval excludes their usual share, furthest first; at least one."""
    if len(seen.usual) == 2:
        return [1]
    gap = seen.estimate - seen.usual
    margin = np.where(gap > 0, seen.estimate - seen.low, seen.high - seen.estimate) + 1e-12
    clearness = np.abs(gap) / margin
    order = np.argsort(-np.abs(gap) * (clearness > 1) - 1e-9 * clearness)
    return [int(index) for index in order[: max(1, int((clearness > 1).sum()))]]


def observe(
    blocks: Blocks,
    found: Findings,
    b: int,
    stages: Stages,
    baseline: Baseline,
    withheld: bool,
    expected: Callable[[], dict[str, float | None]],
) -> Observation:
    """Gather block ``b``'s."""
    segment, readings, levels = int(blocks.segment[b]), found.readings, found.levels
    onset = now = Point(int(blocks.row[b]), int(blocks.clock[b]))
    if levels.strict[b] >= 1:
        clock = round(levels.onset_clock[b] / 1e6) * 10**6 if now.clock != NO_TIME else NO_TIME
        onset = Point(round(levels.onset_row[b]), min(clock, now.clock))
    cells = stages.gauge.normal.cells[segment]
    cells = cells if cells.any() else baseline.profiles.cells[segment] @ stages.usual[segment]
    return Observation(
        segment=segment,
        now=now,
        onset=onset,
        phase=int(found.phases.phase[b]),
        news=int(found.phases.news[b]),
        withheld=withheld,
        strict=float(levels.strict[b]),
        usual=stages.usual[segment],
        estimate=found.shares.estimate[b],
        low=found.shares.low[b],
        high=found.shares.high[b],
        level=readings.level[b],
        usual_level=stages.gauge.normal.level[segment],
        reshaped=float(np.abs(readings.excursions.cells[b] - cells).sum() / 2 * cells.any()),
        misfit=float(readings.misfit[b]),
        ties=float(readings.ties[b] * readings.stuck[b]),
        belief=found.factors.belief[b],
        expected=expected,
    )
