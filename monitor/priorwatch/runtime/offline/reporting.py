"""A replay together with its report, and its verdict in a few lines."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from priorwatch.arrays import Floats
from priorwatch.config import Config
from priorwatch.engine.records import Alert
from priorwatch.report.canary import canary_lines
from priorwatch.report.markup import FILE
from priorwatch.report.monitoring import PeriodsOf, finished_run, run_page
from priorwatch.report.population import Population
from priorwatch.report.verdict.brief import brief
from priorwatch.runtime.offline.replay import replay
from priorwatch.words import sources

_GRADES = ("precision", "recall", "roc_auc", "cost")


def replay_with_report(
    logs: Sequence[str],
    config: Config,
    folder: Path,
    send: Callable[[Sequence[Alert]], None] | None = None,
) -> tuple[dict[str, Any], list[str]]:
    """Write every file in ``folder``, and return the summary and the lines."""
    summary, catalog, backtest, traces = replay(logs, config, folder, send)
    finished = finished_run(
        summary, catalog, traces, backtest.curves, _reader(folder / "periods.parquet")
    )
    (folder / FILE).write_bytes(run_page(finished, sources(logs)))
    kinds = ", ".join(f"{total} {kind}" for kind, total in summary["incidents_by_kind"].items())
    lines = [*brief(finished.models, finished.incidents), *canary_lines(summary["canaries"])]
    return summary, [*lines, f"incidents: {kinds or 'none'}"]


def _reader(path: Path) -> PeriodsOf:
    """Reads back the periods of the few models and segments that a page charts."""

    @cache
    def read(population: Population) -> dict[str, Floats]:
        kinds = ("estimate", "low", "high", "actual")
        wanted = [f"{kind}_{name}" for kind in kinds for name in population.charted]
        wanted += ["first_row", "rows", "flagged", "unadjusted_flagged", *_GRADES]
        wanted += [f"expected_{grade}" for grade in _GRADES]
        with pq.ParquetFile(path) as file:
            if not set(wanted) <= set(file.schema_arrow.names):
                return {}
            table = file.read(["model", "segment", *wanted])
        table = table.filter(pc.equal(table["model"], population.model.name))
        whole = own = table.filter(pc.is_null(table["segment"]))
        if population.segment is not None:
            own = table.filter(pc.equal(table["segment"], population.segment))
        found = {name: np.asarray(own[name], np.float64) for name in wanted}
        # A segment's rows are spread over the whole of its model's period.
        starts, sizes = np.asarray(whole["first_row"]), np.asarray(whole["rows"])
        middle = found["first_row"] + sizes[starts.searchsorted(found["first_row"])] / 2
        return found | {"middle": middle} if len(own) else {}

    return read
