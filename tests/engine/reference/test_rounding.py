"""Rounded scores of many classes are replaced by rows of the reference, and others are not."""

from dataclasses import replace

import numpy as np
import pytest

from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.reference.rounding import NOT_ROUNDED, Rounding
from priorwatch.engine.rows.summary import Summary
from priorwatch.simulate import simulate
from priorwatch.stats import fit_calibration
from priorwatch.stats.correction import normalise
from priorwatch.stats.sample import subsample
from tests.support.streams import events, steps

PRIOR = [0.9, 0.08, 0.02]
SCORES, LABELS = simulate(
    steps((PRIOR, 4000)), reference_prior=PRIOR, separation=3.5, rng=np.random.default_rng(0)
)


def told(baseline, scores):
    blank = Summary.blank("default", np.zeros(len(scores), np.int64), 3)
    return replace(blank, calibrated=baseline.calibration(normalise(scores)))


def restored(baseline, rows):
    rounding = Rounding(baseline)
    return rounding.restore(rows, 0, rounding.at_first)


@pytest.mark.parametrize("method", ["temperature", "beta", "tree"])
def test_cells_are_filled_as_before_rounding_under_any_calibration_and_after_kafka(method):
    calibration = fit_calibration(SCORES, LABELS, method)
    baseline = fit_baselines(events(SCORES, LABELS))["default"]
    sample = subsample(calibration(SCORES), LABELS, {}, 4000)
    cells = baseline.cells.fit(sample.calibrated)
    baseline = replace(baseline, calibration=calibration, sample=sample, cells=cells)
    sent = Summary.decode(told(baseline, SCORES.round(2)).encode(10**6))

    rows, decimals = restored(baseline, sent)

    def shares(scores):
        return np.bincount(cells(scores), minlength=len(cells)) / len(scores)

    assert decimals == 2
    assert np.abs(shares(sent.calibrated) - shares(sample.calibrated)).max() > 0.2
    assert shares(rows.calibrated) == pytest.approx(shares(sample.calibrated), abs=0.02)


@pytest.mark.parametrize("decimals", [2, 15])
def test_scores_that_are_written_like_the_references_are_left_alone(decimals):
    baseline = fit_baselines(events(SCORES.round(decimals), LABELS))["default"]
    rows = told(baseline, SCORES.round(decimals))

    after, found = restored(baseline, rows)

    assert found == NOT_ROUNDED
    assert (after.calibrated == rows.calibrated).all()
