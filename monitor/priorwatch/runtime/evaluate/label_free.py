"""What a classifier is expected to achieve on a log, without looking at the log's labels."""

import math

import numpy as np

from priorwatch.engine.catalog import Model
from priorwatch.engine.policy.expected_metrics import ExpectedMetrics
from priorwatch.engine.rows.margins import AS_GIVEN
from priorwatch.engine.whole_file import BatchEstimator
from priorwatch.metrics import Figures
from priorwatch.stats.correction import logit, two_columns


def label_free(estimator: BatchEstimator, model: Model, threshold: float | None) -> Figures:
    """The log's priors, with figures for the rule that follows them (``expected_``), for the rule
    that does not (``unadjusted_``), and for a ``threshold`` on the raw probability."""
    baseline, figures = model.baseline, Figures()
    found = next((each for each in estimator.finish() if each.model == model.name), None)
    if found is None:
        return figures
    priors = {"estimate": found.estimate, "low": found.low, "high": found.high}
    names = baseline.classes.names
    for name in names[len(names) == 2 :]:
        for kind, shares in priors.items():
            figures.put(f"{kind}_{name}", shares[name], "it could not be estimated")
    if found.raw_threshold is not None:
        figures.put("raw_threshold", found.raw_threshold, "no score reaches it")

    reason = "no reference row would be flagged"
    if not baseline.rows:
        reason = "it needs a reference log, not only a training prior"
    elif lacking := set(model.costs.fields).difference(baseline.sample.fields):
        reason = f"the reference lacks {min(lacking)}; a baseline needs the costs given to fit"
    elif found.broken:
        reason = "withheld: the scores look broken"
    metrics = ExpectedMetrics(baseline.sample, model.costs)
    estimate, low, high = (
        np.array([[shares[name] for name in names]]) for shares in priors.values()
    )

    def add(prefix: str, log_weights: list[float]) -> None:
        rule = np.ones(1), np.array([log_weights]), np.zeros(1, np.int64)
        for name, [value] in metrics.columns(estimate, low, high, *rule).items():
            shown = math.nan if found.broken else value
            figures.put(name.replace("expected", prefix), shown, reason)

    add("expected", np.log(estimator.book.table(model).weights[0]).tolist())
    # Each segment has a calibration of its own, so one raw threshold is no single cut there.
    if threshold is not None and model.costs.threshold is not None and not baseline.segments:
        raw = two_columns([threshold])
        if baseline.standard != AS_GIVEN:
            raw = baseline.standard.probabilities(logit(raw[:, 1]))
        below, above = np.log(baseline.calibration(raw)[0])
        cut = above - below - 1e-9
        add("at_threshold", [cut, float(logit(np.array(model.costs.threshold)))])
    return figures
