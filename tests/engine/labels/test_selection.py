"""Judging how labels were chosen, beside NumPy twins, on samples of every kind and in between."""

from collections import Counter

import numpy as np
import pytest

from priorwatch.engine.labels import selection
from priorwatch.engine.labels.selection import LabelTally, Yardstick
from tests.support import label_twins as twins
from tests.support.twins import eventful

pytestmark = pytest.mark.twin


def random_tally(rng, baseline):
    """Each row's chance of a label depends, more or less, on its class and on its cell."""
    rows = baseline.profiles.cells[0] * baseline.prior
    by_class, by_cell = rng.choice([0, 0.3, 1, 5], 2, p=[0.4, 0.2, 0.2, 0.2])
    chance = np.outer(
        rng.lognormal(0, by_cell, len(rows)), rng.lognormal(0, by_class, rows.shape[1])
    )
    labels = rng.poisson(rows * chance / (rows * chance).sum() * 10 ** rng.uniform(1, 4)) * 1.0
    if rng.random() < 0.1:  # As under a weak model: one class's labels, wherever rows fall.
        labels = np.outer(labels.sum(axis=1), np.eye(rows.shape[1])[-1])
    return LabelTally(
        labels=labels,
        expected=labels.sum() * rows.sum(axis=1),
        scores=labels.sum(axis=1) @ Yardstick.of(baseline).posterior,
        counts=labels.sum(axis=0),
        newest=np.zeros(1, np.int64),
        kind=rng.integers(4, size=1),
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_a_sample_is_judged_by_a_g_test_and_by_weights_for_the_classes(classes):
    rng, baseline, kinds = np.random.default_rng(0), eventful(classes).baseline, Counter()
    yardstick = Yardstick.of(baseline)

    for _ in range(600):
        tally, coverage = random_tally(rng, baseline), rng.uniform(0, 1)
        sample, by_design = (tally, yardstick), rng.random() < 0.2
        counts = (
            tally.counts * rng.uniform(0.6, 1.2, classes),
            rng.uniform(1, 3),
            rng.integers(-1, 2),
        )

        kinds[kind := selection.classify(*sample, coverage, by_design)] += 1

        assert kind == twins.kind_of(*sample, coverage, by_design)
        assert selection.classes_changed(*sample) == twins.have_classes_changed(*sample)
        assert selection.outnumbered(tally, *counts) == twins.first_outnumbered(tally, *counts)
        for cell, fair in enumerate(twins.cells_that_teach(*sample, coverage)):
            assert selection.teaches(*sample, cell, coverage) == fair
    assert len(kinds) == 4 and min(kinds.values()) > 30
