"""The audit marks events with known chances, and its intervals hold under any drift."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import precision_score, recall_score

from priorwatch.costs import CostMatrix
from priorwatch.engine.reference.audit import audit_draws, audit_yield, keys_of
from tests.support.streams import catalog, events, run, simulated, steps

COSTS = CostMatrix.binary(1, 10)


def test_a_key_is_the_published_hash_of_the_id():
    """The value for no bytes is among xxHash's own test vectors."""
    assert keys_of([""]).view(np.uint64)[0] == 0x2D06800538D394C2
    assert audit_draws(keys_of([""]))[0] == 0x2D068005 / 2**32


@pytest.mark.parametrize("prior", [0.02, np.full(5, 0.2)])
def test_the_stated_share_is_marked_by_id_and_more_where_a_label_tells_more(prior):
    baseline, scores, _ = simulated(prior, steps((prior, 100_000)))
    ids, watched = np.arange(100_000).astype(str), catalog(baseline, labels={"audit_rate": "2%"})

    result = run(watched, events(scores, ids=ids.tolist()))
    backwards = run(watched, events(scores[::-1], ids=ids[::-1].tolist()), batch=30_000)

    np.testing.assert_array_equal(result.audit, backwards.audit[::-1])
    assert result.audit.mean() == pytest.approx(0.02, rel=0.08)
    sure = result.calibrated.max(axis=1) > 0.99
    assert 0.004 < result.audit[sure].mean() < result.audit[~sure].mean() / 2


def test_with_every_label_the_figures_are_those_of_the_published_decisions():
    baseline, scores, labels = simulated(0.1, steps((0.1, 3200), (0.3, 3200)))
    watched = catalog(baseline, COSTS, labels={"delay": 0}, limits={"review_capacity": 0.2})

    result = run(watched, events(scores, labels), batch=1000)

    measured = result.status[0].labels["so_far"]
    truth = {
        "precision": precision_score(labels, result.decision),
        "recall": recall_score(labels, result.decision),
        "cost": COSTS.realised(result.decision, labels).mean(),
    }
    for name, value in truth.items():
        assert list(measured[name].values()) == pytest.approx([value] * 3, abs=1e-3)
    assert measured["rate"]["1"]["value"] == pytest.approx(labels.mean(), abs=1e-3)


def test_the_intervals_cover_the_truth_though_the_model_has_gone_wrong():
    baseline, scores, labels = simulated(0.05, steps((0.05, 8000), (0.12, 8000)))
    scores[8000:] = expit(logit(scores[8000:]) - 2 * labels[8000:])
    watched = catalog(baseline, COSTS, labels={"delay": 1, "audit_rate": 0.05})
    covered = []

    for seed in range(40):
        ids = [f"{seed}/{row}" for row in range(len(scores))]
        marked = run(catalog(baseline, labels={"audit_rate": 0.05}), events(scores, ids=ids)).audit
        result = run(watched, events(scores, np.where(marked, labels, -1), ids=ids))
        measured = result.status[0].labels["so_far"]
        pairs = (
            (measured["rate"]["1"], labels.mean()),
            (measured["recall"], recall_score(labels, result.decision)),
            (measured["cost"], COSTS.realised(result.decision, labels).mean()),
        )
        covered.append([each["low"] <= true <= each["high"] for each, true in pairs])

    assert np.mean(covered, axis=0).min() >= 0.9
    assert measured["rate"]["1"]["high"] - measured["rate"]["1"]["low"] < 0.06


def test_the_interval_has_room_on_the_side_to_which_labels_moved_the_estimate():
    baseline, scores, labels = simulated(0.02, steps((0.02, 5000), (0.06, 30_000)), 3)
    scores[5000:] = expit(logit(scores[5000:]) - 15 * labels[5000:])

    result = run(catalog(baseline, COSTS, labels={"delay": 500}), events(scores, labels))

    late = result.timeline["row"] > 10_000
    assert (result.timeline["high_1"][late] > 0.06).mean() > 0.9


def test_an_audit_buys_the_precision_that_is_promised():
    baseline, scores, labels = simulated(0.05, steps((0.05, 100_000)))
    settings = {"delay": 1, "audit_rate": 0.02}
    marked = run(catalog(baseline, labels=settings), events(scores)).audit

    result = run(catalog(baseline, labels=settings), events(scores, np.where(marked, labels, -1)))

    rate = result.status[0].labels["so_far"]["rate"]["1"]
    promised = audit_yield(baseline, 0.02, len(scores)).share_error
    assert (rate["high"] - rate["low"]) / 2 == pytest.approx(promised, rel=0.35)
