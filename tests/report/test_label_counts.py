"""Labels are counted by stretch, whatever their batches, order and corrections."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

from priorwatch.engine.rows.summary import Labelled
from priorwatch.report.live.label_counts import LabelCounts
from tests.support.streams import SECOND, START

ROWS = np.arange(40_000)
TRUTH = (np.random.default_rng(0).random(40_000) < np.where(ROWS < 20_000, 0.1, 0.3)).astype(int)


def labelled(**changes):
    rows = Labelled.unlabelled("m", "b", np.full((40_000, 2), 0.5), START + SECOND * ROWS, ROWS)
    return replace(rows, **{"labels": TRUTH, "row": ROWS} | changes)


def counted(*batches):
    return reduce(lambda old, rows: LabelCounts.of(rows, 0).after(old), batches, None)


@pytest.mark.parametrize("by_time", [False, True])
def test_each_stretch_has_the_rate_of_its_own_rows(by_time):
    rows = labelled(row=np.full(40_000, -1)) if by_time else labelled()
    batches = np.array_split(np.random.default_rng(1).permutation(40_000), [3, 50, 9000])
    counts = counted(*map(rows.take, batches))
    found = counts.stretches(3000, audited=False)

    edges = np.append(0, found.labels.cumsum()).astype(int)
    parts = np.split(ROWS, edges[1:-1])
    assert counts.labels == edges[-1] == 40_000 and found.labels.min() >= 3000
    assert len(found.labels) > 8 and len(counts.sums) < 5000
    assert found.shares[:, 1] == pytest.approx([TRUTH[part].mean() for part in parts])
    places = rows.ts if by_time else ROWS
    assert found.place == pytest.approx([places[part].mean() for part in parts], rel=1e-12)


def test_a_correction_moves_a_label_and_does_not_count_again():
    counts = counted(labelled(labels=0 * TRUTH), labelled(previous=0 * TRUTH).take(TRUTH > 0))

    assert counts.labels == 40_000
    assert counts.stretches(10**6, audited=False).shares[0, 1] == pytest.approx(TRUTH.mean())


def test_an_audit_gives_the_rate_that_chosen_labels_hide():
    audit = np.where(ROWS % 10 == 0, 0.1, 0.0)
    counts = counted(labelled(audit=audit).take((audit > 0) | (TRUTH > 0)))

    assert counts.stretches(10**6, audited=True).shares[0, 1] == pytest.approx(TRUTH[::10].mean())
