"""Did it get worse? A replay's figures by period, against the reference's."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.policy.expected_metrics import ExpectedMetrics
from priorwatch.report.charts import Unit
from priorwatch.report.markup import Html
from priorwatch.report.population import Population
from priorwatch.report.scores import ranking
from priorwatch.report.timeline import OverTime
from priorwatch.words import clip, count


class _Figure(NamedTuple):
    heading: str
    note: str
    unit: Unit
    scale: int = 1


_FIGURES = {
    "precision": _Figure("Precision", "Of the rows flagged, the share rightly so.", "share"),
    "recall": _Figure("Recall", "Of the rows that needed a flag, the share that got one.", "share"),
    "roc_auc": _Figure("ROC AUC", "How well the scores rank; 0.5 is chance.", "number"),
    "cost": _Figure("Cost", "Per 1,000 rows.", "number", 1000),
}


def period_length(model: Population) -> str:
    """How long a period is, for a heading."""
    account = model.status.get("whole_log") or {}
    if rows := account.get("period_rows"):
        return count(rows, "row")
    seconds = account.get("period_seconds") or 0
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds % size == 0:
            return count(seconds / size, unit)
    return f"{seconds:g} seconds"


def period_charts(model: Population, charts: OverTime) -> Iterator[Html | None]:
    """The rate with its interval; then each figure as expected, as measured, and as it was."""
    if len(charts.periods.get("rows", ())) < 3:
        return
    name = model.charted[0]
    note = "The share among each period's own rows, with its 95% interval."
    yield charts.by_period(
        f"Class {clip(name)} by period",
        note,
        (f"estimate_{name}", f"actual_{name}"),
        model.status["reference"][name],
        "share",
        band=(f"low_{name}", f"high_{name}"),
    )
    usual = _in_the_reference(model)
    by_class = not model.binary and model.model.costs.predicts_classes
    for key, (heading, note, unit, scale) in _FIGURES.items():
        note = "The mean over classes." if by_class and unit == "share" else note
        columns = f"expected_{key}", key
        yield charts.by_period(f"{heading} by period", note, columns, usual[key], unit, scale)


def _in_the_reference(model: Population) -> Mapping[str, float]:
    """What the rule that corrects nothing achieved there."""
    baseline = model.model.baseline
    if not baseline.rows:
        return dict.fromkeys(_FIGURES, np.nan)
    prior: Floats = baseline.prior[None]
    rule = np.ones(1), np.zeros_like(prior), np.zeros(1, np.int64)
    found = ExpectedMetrics(baseline.sample, model.model.costs).columns(prior, prior, prior, *rule)
    usual = {key: float(found[f"expected_{key}"][0]) for key in ("precision", "recall", "cost")}
    area = ranking(baseline).figures()["roc_auc"] if model.binary else None
    return usual | {"roc_auc": np.nan if area is None else area}
