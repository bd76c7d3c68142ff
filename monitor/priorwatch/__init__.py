"""Detect, price and correct class-prior shift in deployed classifiers.

Each name is imported when it is first used, so that importing the package costs nothing.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from priorwatch import costs, metrics, stats
    from priorwatch.api.batch import estimate, evaluate
    from priorwatch.api.client import PolicyClient
    from priorwatch.api.monitor import Monitor
    from priorwatch.api.notebook import Replay, ReportPage, replay
    from priorwatch.api.results import Correction, Result
    from priorwatch.api.river import RiverClassifier, RiverDetector
    from priorwatch.api.sklearn import SklearnClassifier as SklearnClassifier
    from priorwatch.engine.records import Alert, Policy, Status
    from priorwatch.errors import InputError

    __version__: str

# SklearnClassifier is left out, so that ``import *`` works without scikit-learn.
__all__ = [
    "Alert",
    "Correction",
    "InputError",
    "Monitor",
    "Policy",
    "PolicyClient",
    "Replay",
    "ReportPage",
    "Result",
    "RiverClassifier",
    "RiverDetector",
    "Status",
    "costs",
    "estimate",
    "evaluate",
    "metrics",
    "replay",
    "stats",
]

_HOMES = {
    "Alert": "engine.records",
    "Correction": "api.results",
    "InputError": "errors",
    "Monitor": "api.monitor",
    "Policy": "engine.records",
    "PolicyClient": "api.client",
    "Replay": "api.notebook",
    "ReportPage": "api.notebook",
    "Result": "api.results",
    "RiverClassifier": "api.river",
    "RiverDetector": "api.river",
    "SklearnClassifier": "api.sklearn",
    "Status": "engine.records",
    "estimate": "api.batch",
    "evaluate": "api.batch",
    "replay": "api.notebook",
}


def _load(name: str) -> object:
    from importlib import import_module

    if name in _HOMES:
        return getattr(import_module(f"priorwatch.{_HOMES[name]}"), name)
    if name == "__version__":
        return import_module("importlib.metadata").version("priorwatch")
    if name in __all__:
        return import_module(f"priorwatch.{name}")
    raise AttributeError(f"module 'priorwatch' has no attribute {name!r}")


if not TYPE_CHECKING:  # Or a type checker would accept any misspelt name.
    __getattr__ = _load


def __dir__() -> list[str]:
    return __all__
