"""Metrics for rare events. Accumulators have ``add`` and ``merge``; undefined figures are None."""

from priorwatch.metrics.class_relevance import (
    relevance_from_names,
    relevance_from_order,
    relevance_from_prevalence,
)
from priorwatch.metrics.confusion import (
    Confusion,
    binary_metrics,
    multiclass_metrics,
    relevance_metrics,
    utility_metrics,
)
from priorwatch.metrics.expected import (
    Interval,
    Measured,
    expected_binary,
    expected_macro,
    expected_mean,
)
from priorwatch.metrics.figures import Curve, Figures
from priorwatch.metrics.histogram import ScoreHistogram
from priorwatch.metrics.probability import ProbabilityLoss
from priorwatch.metrics.ranking import Ranking
from priorwatch.metrics.regression import Extremes
from priorwatch.metrics.surface import UtilitySurface
from priorwatch.metrics.value_relevance import Relevance

__all__ = [
    "Confusion",
    "Curve",
    "Extremes",
    "Figures",
    "Interval",
    "Measured",
    "ProbabilityLoss",
    "Ranking",
    "Relevance",
    "ScoreHistogram",
    "UtilitySurface",
    "binary_metrics",
    "expected_binary",
    "expected_macro",
    "expected_mean",
    "multiclass_metrics",
    "relevance_from_names",
    "relevance_from_order",
    "relevance_from_prevalence",
    "relevance_metrics",
    "utility_metrics",
]
