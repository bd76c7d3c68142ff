"""Decisions by expected cost."""

from priorwatch.costs.matrix import CostMatrix
from priorwatch.costs.naming import build, findings
from priorwatch.costs.rebalancing import rebalancing_factor, repair_undersampling
from priorwatch.costs.review import Finding

__all__ = [
    "CostMatrix",
    "Finding",
    "build",
    "findings",
    "rebalancing_factor",
    "repair_undersampling",
]
