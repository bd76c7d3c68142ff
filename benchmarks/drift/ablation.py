"""Switching off one mechanism of the correction, to see what the benchmark loses without it."""

from unittest.mock import patch

import numpy as np

from priorwatch.engine.shift import evidence, segments, shrinkage, signals, signs
from priorwatch.engine.shift.online_em import Tracker


def _signs(**changes):
    gather = signs.Appraiser.__call__
    return patch.object(
        signs.Appraiser, "__call__", lambda self, window: gather(self, window)._replace(**changes)
    )


def _independent_rows():
    follow = Tracker.follow
    return patch.object(
        Tracker,
        "follow",
        lambda self, blocks, effect, *rest: follow(self, blocks, np.ones_like(effect), *rest),
    )


def _scores_alone():
    weigh = evidence.Evidence.weigh
    return patch.object(evidence.Evidence, "weigh", lambda self, blocks, _: weigh(self, blocks))


WITHOUT = {
    "test": patch.object(evidence, "_REJECTS", 0.0),
    "garrote": patch.object(shrinkage, "_THRESHOLD", 0.0),
    "wander": _signs(wander=0.0),
    "design_effect": _independent_rows(),
    "fit": patch.object(shrinkage, "_MISFIT_WEIGHT", 0.0),
    "fault": patch.object(signs, "_GROSS", np.full(2, np.inf)),
    "head_start": patch.object(shrinkage, "_NATS", 0.0),
    "covariate_test": patch.object(
        signs.Explanations, "lead", lambda _, segment, *rest: 0 * segment
    ),
    "size_of_move": patch.object(signs, "_TELLING", np.inf),
    "inputs": _scores_alone(),
    "bound": patch.object(shrinkage, "_RISK", np.inf),
    "dead_zone": patch.object(shrinkage, "_LEAST_MOVE", 0.0),
    "floor": patch.object(shrinkage, "LEAST_ODDS", 0.0),
    "borrowing": patch.object(segments, "borrow", lambda own, *rest: own),
    "hold": patch.object(signals, "_SUDDEN", np.inf),
}
