"""A replay together with its report, and its verdict in a few lines."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from priorwatch.config import Config
from priorwatch.engine.records import Alert
from priorwatch.report.canary import canary_lines
from priorwatch.report.markup import FILE
from priorwatch.report.monitoring import finished_run, run_page
from priorwatch.report.verdict.brief import brief
from priorwatch.runtime.offline.replay import replay
from priorwatch.words import sources


def replay_with_report(
    logs: Sequence[str],
    config: Config,
    folder: Path,
    send: Callable[[Sequence[Alert]], None] | None = None,
) -> tuple[dict[str, Any], list[str]]:
    """Write every file in ``folder``, and return the summary and the lines."""
    summary, catalog, backtest, traces = replay(logs, config, folder, send)
    finished = finished_run(summary, catalog, traces, backtest.curves)
    (folder / FILE).write_bytes(run_page(finished, sources(logs)))
    kinds = ", ".join(f"{total} {kind}" for kind, total in summary["incidents_by_kind"].items())
    lines = [*brief(finished.models, finished.incidents), *canary_lines(summary["canaries"])]
    return summary, [*lines, f"incidents: {kinds or 'none'}"]
