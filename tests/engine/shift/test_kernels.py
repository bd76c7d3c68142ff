"""Each recursion against a plain NumPy twin, written from its formula."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit

from priorwatch.engine.shift import online_em
from priorwatch.engine.shift.alternatives import build_guard
from priorwatch.engine.shift.covariate_shift import Explanations
from priorwatch.engine.shift.detector import Detector
from priorwatch.engine.shift.lifecycle import Lifecycle, Phase, Signal
from priorwatch.engine.shift.shrinkage import Signs, shrink
from priorwatch.settings.monitor import MonitorSettings
from priorwatch.stats.correction import two_columns
from priorwatch.stats.intervals import r2_at
from tests.support.blocks import blocks_of
from tests.support.streams import simulated, steps


@pytest.fixture(scope="module")
def shifted():
    baseline, scores, _ = simulated(0.1, steps((0.1, 1600), (0.25, 1600)))
    return baseline, baseline.calibration(two_columns(scores))


@pytest.mark.parametrize("effect", [1.0, 3.0])
def test_online_em_is_a_bank_of_stepwise_ems(shifted, effect):
    baseline, scores = shifted
    p, reference, rows = baseline.prior, baseline.profiles.prior, 32 / effect
    tracker = online_em.Tracker.at(reference)
    priors, variance, weights = (np.array(a[0]) for a in tracker[:3])
    priors, speeds, expected = priors.T, online_em._STEPS, []
    for block in scores.reshape(-1, 32, 2):
        joint = block[None] * (priors / p)[:, None]
        weights = weights * joint.sum(axis=2).prod(axis=1) ** (1 / effect)
        weights /= weights.sum()
        step = np.minimum(variance * rows, 0.6)[:, None] * (np.arange(8) > 0)[:, None]
        priors = priors + step * ((joint / joint.sum(axis=2, keepdims=True)).mean(axis=1) - priors)
        expected.append(mean := weights @ priors)
        r2 = r2_at(baseline.r2, mean).mean()
        variance = variance / (1 + variance * rows * r2) + (speeds / 32) ** 2 * r2 * rows
        mixed = weights @ (variance + ((priors - mean) ** 2 / mean).sum(axis=1))
        leaving = weights * rows * (online_em._SWITCH + online_em._SETTLE * speeds * r2 / 32)
        weights = weights - leaving + leaving.mean()
        variance += leaving.mean() / weights * (mixed - variance)
        priors[1:] += (leaving.mean() / weights)[1:, None] * (mean - priors[1:])

    track = tracker.follow(
        blocks_of(baseline, scores), np.full(100, effect), reference, baseline.r2
    )

    assert_allclose(track.estimate, expected, rtol=1e-6)
    assert track.estimate[-1, 1] == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize("effect", [1.0, 3.0])
def test_the_evidence_is_the_likelihood_ratio_summed_over_every_onset(shifted, effect):
    baseline, scores = shifted
    scores, reference = scores[:1632], baseline.profiles.prior
    guard = build_guard(baseline, MonitorSettings())
    ratios = guard.base[0, 0] + guard.slope[0, 0] * scores[:, 1:]
    by_block = np.log(ratios).reshape(51, 32, -1).sum(axis=1) / effect
    from_each = np.exp(by_block[::-1].cumsum(axis=0)) * guard.pace[0, 0] * 32 / effect
    shares = from_each * guard.worth[0, 0] * (guard.overshoot[0, 0] if effect == 1 else 1)

    levels = Detector.at(reference, guard, 0).test(
        blocks_of(baseline, scores), np.full(51, effect), scores[:51].copy(), reference, guard
    )

    assert levels.lenient[-1] == pytest.approx(from_each.sum(axis=0).mean())
    assert levels.strict[-1] == pytest.approx(shares.sum(axis=0) @ guard.material)
    onsets = 1616 - 32 * np.arange(51)
    assert levels.onset_row[-1] == pytest.approx(onsets @ shares.sum(axis=1) / shares.sum())


@pytest.mark.parametrize("prior", [0.03, 0.3])
def test_the_lead_compares_the_nearest_points_of_the_curves(shifted, prior):
    baseline = shifted[0]
    curves, table = Explanations.of(baseline), baseline.profiles.cells[0]
    estimate = two_columns([prior])
    shares = table @ estimate[0]
    known = table @ (estimate[0] ** 2 / (baseline.components.counts[0] + 1))
    precision = 4 / (1e-4 + known / np.maximum(shares, curves.usual[0] ** 2))

    def chi_square(roots):
        scale = precision @ (roots * shares**0.5) / (precision @ roots**2)
        return precision @ (shares**0.5 - scale * roots) ** 2

    def nearest(curve):
        def at(x):
            return np.array([np.interp(x, np.arange(len(curve)), column) for column in curve.T])

        start = np.argmin([chi_square(point) for point in curve])
        return minimize_scalar(lambda x: chi_square(at(x)), bounds=(start - 1, start + 1)).fun

    (lead,) = curves.lead(np.zeros(1, np.int64), shares[None], estimate, np.array([1e-4]))

    assert lead == pytest.approx(-min(map(nearest, curves.ratios * curves.usual[0])) / 2, abs=0.5)
    assert lead < 0


N, S, D, B = Phase
AT_ONCE = {N: (N, N, S, D, D, B), S: (S, S, S, S, D, B), D: (D, D, D, D, D, B), B: (B,) * 6}
IN_THE_END = {phase: (N, phase, S, D, D, B) for phase in Phase}


@pytest.mark.parametrize(("phase", "signal"), list(product(Phase, Signal)))
def test_every_phase_answers_every_signal(phase, signal):
    state, none = Lifecycle.at(1), np.zeros(200)
    state.phase[0] = phase

    found = state.follow(none.astype(np.int64), none + 32, np.full(200, signal), none, none)

    assert (found.phase[0], found.phase[-1]) == (AT_ONCE[phase][signal], IN_THE_END[phase][signal])
    assert not found.news.any()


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
