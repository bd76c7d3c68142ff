"""Decisions by expected cost."""

from priorwatch.costs.matrix import CostMatrix
from priorwatch.costs.naming import build, findings
from priorwatch.costs.rebalancing import rebalancing_factor, repair_undersampling
from priorwatch.costs.review import Finding
from priorwatch.costs.search import BestThreshold, ThresholdSearch

__all__ = [
    "BestThreshold",
    "CostMatrix",
    "Finding",
    "ThresholdSearch",
    "build",
    "findings",
    "rebalancing_factor",
    "repair_undersampling",
]
