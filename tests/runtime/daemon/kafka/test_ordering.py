"""Summaries are learnt in order of event time, and no partition can hold them up for ever."""

from dataclasses import replace

import numpy as np

from priorwatch.engine.rows.bundles import encode_bundles
from priorwatch.engine.rows.summary import Summary
from priorwatch.runtime.daemon.kafka.ordering import Sequencer
from priorwatch.runtime.daemon.kafka.wire import Mark, Report

PATIENCE = 60


def sequencer(partitions=2):
    return Sequencer(partitions, PATIENCE, lambda _: True)


def report(partition, times, state="behind", end=None):
    summaries = [Summary.blank("m", np.array(times)).encode(10**6)] if times else []
    time = times[-1] if times else None
    return Report([Mark(partition, end or time, time, state)], time or 0, summaries)


def released(queue, now=0):
    return [time for summary in queue.release(now) for time in summary.ts.tolist()]


def test_any_arrival_order_comes_out_sorted_also_across_a_restart():
    rng = np.random.default_rng(0)
    for _ in range(20):
        owner = rng.choice(3, 600, p=[0.7, 0.25, 0.05])
        lanes = [np.array_split(np.flatnonzero(owner == n) + 1, 10) for n in range(3)]
        turns = rng.permutation(np.repeat(range(3), 10)).tolist()
        log = [report(n, lanes[n].pop(0).tolist()) for n in turns]
        log += [report(n, [], "quiet") for n in range(3)]
        queue, seen, restart = sequencer(3), [], rng.integers(len(log))
        for offset, each in enumerate(log):
            if offset == restart:
                held, queue = queue.held, sequencer(3)
                for old in range(min(held, default=offset), offset):
                    again = log[old] if old in held else Report(log[old].marks, 0, [])
                    queue.add(old, again, 0, held.get(old, 0))
            queue.add(offset, each, 0)
            seen += released(queue)
        assert seen == list(range(1, 601))


def test_the_slowest_partition_of_a_backlog_sets_the_pace():
    queue = sequencer()
    queue.add(0, report(0, [10, 20, 30]), 0)
    queue.add(1, report(1, [5, 15]), 0)
    assert released(queue) == [5, 10, 15]
    assert (queue.received, queue.time) == ({0: 30, 1: 15}, 15)


def test_a_quiet_partition_is_asked_again_before_newer_rows_pass_it():
    queue = sequencer()
    queue.add(0, report(1, [], "quiet"), 0)
    queue.add(1, report(0, [10, 20], "current"), 0)
    assert (released(queue), queue.waiting) == ([], [1])
    queue.add(2, report(1, [], "quiet"), 0)
    assert (released(queue), queue.waiting) == ([10, 20], [])


def test_a_partition_without_a_scorer_is_waited_for_once():
    queue = sequencer()
    queue.add(0, report(0, [10]), 0)
    assert released(queue, PATIENCE - 1) == []
    assert released(queue, PATIENCE + 1) == [10]
    queue.add(1, report(0, [20]), PATIENCE + 2)
    assert released(queue, PATIENCE + 2) == [20]
    assert queue.time is None


def test_a_slow_clock_delays_learning_for_a_while_and_scoring_not_at_all():
    queue, seen = sequencer(), []
    for second in range(1, 2 * PATIENCE):
        queue.add(2 * second, report(0, [3600 + second], "current"), second)
        queue.add(2 * second + 1, report(1, [second], "current"), second)
        seen += released(queue, second)
        assert queue.time is None
    assert max(seen) == 3600 + PATIENCE - 2


def test_a_row_from_the_far_future_goes_with_its_neighbours():
    queue = sequencer(1)
    queue.add(0, report(0, [1, 10**17, 2]), 0)
    assert len(released(queue)) == 3


def fleet_report(models, time):
    summaries = [Summary.blank(f"m{n}", np.array([time])) for n in range(models)]
    summaries = [replace(each, baseline=f"of {each.model}") for each in summaries]
    ((data, runs),) = encode_bundles(summaries, 10**6)
    return Report([Mark(0, time, time, "current")], time, [data], runs=[runs])


def test_rows_gather_for_at_most_two_seconds_and_only_among_many_models():
    for models, pause in ((10, 0), (110, 1), (1000, 2)):
        queue = sequencer(1)
        queue.add(0, fleet_report(models, 1), 0)
        assert len(queue.release(0)) == models
        assert queue.gathering(pause - 0.01) and not queue.gathering(pause + 0.01)


def test_a_model_with_another_baseline_is_left_out_of_its_bundle():
    queue = Sequencer(1, PATIENCE, lambda summary: summary.baseline != "of m0")
    queue.add(0, fleet_report(3, 1), 0)
    assert [summary.model for summary in queue.release(0)] == ["m1", "m2"]
