"""The rule for how far to correct."""

import numpy as np
import pytest
from scipy.special import expit, logit

from priorwatch.engine.shift.shrinkage import Signs, shrink
from priorwatch.stats.correction import two_columns


def rule(estimate, **changes):
    signs = Signs(
        estimate=two_columns([estimate]),
        reference=two_columns([0.02]),
        variance=1e-5,
        wander=0.0,
        r2=0.5,
        skill=np.array(0.7),
        rejected=np.array([True]),
        misfit=0.0,
        lead=np.array([-5.0]),
    )
    return float(shrink(signs._replace(**changes), 0.0).prior[0, 1])


@pytest.mark.parametrize(
    "doubt",
    [
        {"rejected": np.array([False])},
        {"variance": 0.1},
        {"wander": 0.1},
        {"misfit": 0.1},
        {"lead": np.array([40.0])},
        {"skill": np.array(0.05), "lead": np.zeros(1)},
    ],
    ids=lambda doubt: next(iter(doubt)),
)
def test_each_doubt_alone_stops_a_correction(doubt):
    assert rule(0.06) == pytest.approx(0.06, rel=0.01)
    assert rule(0.06, **doubt) == pytest.approx(0.02, rel=0.02)


@pytest.mark.parametrize("belief", [0.3, 0.5, 0.9, 0.99])
def test_being_wrong_is_expected_to_cost_little(belief):
    """Two Gaussian classes whose scores were right all along, decided at a moved threshold."""
    even = {"skill": np.array(0.43), "lead": np.array([-logit(belief)])}
    moved = logit(rule(expit(logit(0.02) + 1.5), **even)) - logit(0.02)
    x = np.linspace(-10, 10, 20_001)
    misses, alarms = (np.exp(-((x - mean) ** 2) / 2) for mean in (1, -1))

    def cost(cut):
        return misses[2 * x < cut].sum() + alarms[2 * x >= cut].sum()

    assert 0 < (1 - belief) * (cost(-moved) / cost(0) - 1) < 0.006
