"""One prior for a whole log: a pass to estimate it, and a pass to correct the scores."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from priorwatch.config import Config
from priorwatch.engine.scorer import score
from priorwatch.engine.whole_file import BatchEstimator
from priorwatch.runtime.loading import mismatches, own_baselines
from priorwatch.runtime.offline.replay import open_logs, prepare
from priorwatch.runtime.offline.results import open_results, write_summary
from priorwatch.runtime.reading.logfile import read_logs
from priorwatch.settings.monitor import LabelSettings
from priorwatch_connectors.files.sources import copy_pipes


def estimate(logs: Sequence[str], config: Config, folder: Path) -> dict[str, Any]:
    """Write an estimate's files in ``folder``, and return its summary."""
    copies = copy_pipes(logs, folder)
    fitted = own_baselines(config, partial(read_logs, logs, copies=copies))
    config = config.model_copy(update={"labels": LabelSettings()})
    catalog, chunks = prepare(open_logs(logs, config, copies), config, fitted)
    estimator = BatchEstimator(catalog)
    for chunk in chunks:
        estimator.add(chunk.events)
    records = msgspec.to_builtins(estimator.finish())
    for record in records:
        if model := catalog.find(record["model"]):
            record["review_capacity"] = model.limits.review_capacity
            record["too_weak"] = bool(model.baseline.too_weak)
    with open_results(catalog, folder) as rows:
        for chunk in open_logs(logs, config, copies):
            scoring = score(chunk.events, catalog, estimator.book)
            rows.add(chunk, scoring.decided, scoring.rejects)
    summary = rows.summary(records)
    summary["warnings"] += mismatches(config, catalog)
    write_summary(summary, folder)
    return summary
