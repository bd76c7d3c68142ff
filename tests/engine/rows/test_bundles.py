"""Summaries that travel together arrive as they would have one by one."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from priorwatch.engine.rows.bundles import Bundle, by_owner, encode_bundles
from priorwatch.engine.rows.summary import Summary
from priorwatch.errors import InputError


def drawn(rng, number, size):
    """Models differ in their classes, costs and inputs, and some meet unknown segments."""
    classes, watched = 2 + number % 2, bool(number % 5 == 0)
    return replace(
        Summary.blank(f"model {number}", rng.integers(20, size=size), classes, number % 3 // 2),
        baseline=f"baseline {number}",
        calibrated=rng.dirichlet(np.ones(classes), size),
        cell=rng.integers(16, size=size, dtype=np.uint8),
        rejected=rng.random(size) < 0.1,
        unknown_segments=("new",) * (rng.random() < 0.1),
        inputs=rng.integers(9, size=(size, 3), dtype=np.uint8) if watched else None,
        binning=f"bins {number}" * watched,
    )


@pytest.mark.parametrize("max_bytes", [4000, 10**6])
def test_each_model_gets_its_own_rows_in_order(max_bytes):
    rng = np.random.default_rng(0)
    commits = [[drawn(rng, n, rng.integers(1, 9)) for n in rng.permutation(90)[:70]] for _ in "abc"]
    sent = [item for commit in commits for item in encode_bundles(commit, max_bytes)]

    arrived = by_owner(Bundle.decode(*item) for item in sent)

    assert len(sent) < 70
    assert all(len(data) + len(msgspec.msgpack.encode(runs)) < max_bytes for data, runs in sent)
    assert len(arrived) == len({each.model for commit in commits for each in commit})
    for summary in arrived:
        own = [each for commit in commits for each in commit if each.model == summary.model]
        alone = Summary.merge([Summary.decode(each.encode(10**6)) for each in own])
        np.testing.assert_equal(vars(summary), vars(alone))


def test_only_a_model_that_fills_a_message_is_thinned():
    rng = np.random.default_rng(0)
    sent = encode_bundles([drawn(rng, 6, 5), drawn(rng, 12, 5000), drawn(rng, 18, 5)], 10_000)

    small, large, last = by_owner(Bundle.decode(*item) for item in sent)

    assert (len(small), large.rows, len(last)) == (5, 5000, 5) and len(large) < 500


def test_runs_that_do_not_add_up_are_refused():
    data = Summary.blank("m", np.arange(3)).encode(10**6)
    with pytest.raises(InputError, match="do not add up"):
        Bundle.decode(data, ([("a", "", ""), ("b", "", "")], [1, 1]))
