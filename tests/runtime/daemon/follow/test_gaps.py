"""Rows that a followed file may have lost are an alert and a metric."""

import os
from datetime import UTC, datetime, timedelta

import msgspec

from priorwatch.runtime.daemon.follow.gaps import GapIncidents
from tests.support.deployment import predictions, scores_for, write_baseline
from tests.support.following import Following
from tests.support.receiver import Receiver
from tests.support.streams import steps


def test_an_olddir_loses_nothing_and_a_true_loss_reaches_the_hooks_and_metrics(tmp_path):
    lines = list(predictions(scores_for(steps((0.02, 50)))[0]))
    baseline, far = write_baseline(tmp_path / "baseline.json"), tmp_path / "far"
    far.mkdir()
    with Receiver() as hook, Following(tmp_path / "logs", baseline) as daemon:
        settings = f"hooks = [{{type = 'webhook', url = '{hook.url}', models = ['default']}}]"
        daemon.configure(baseline, settings)
        daemon.write(lines[:10])
        daemon.start().settle(10)
        os.utime(daemon.path.rename(far / "events.jsonl.1"), (1, 1))
        daemon.write(lines[10:20])
        daemon.settle(20)
        assert daemon.metric("gaps_total", source="events") == 0
        daemon.stop()

        daemon.write(lines[20:30])
        daemon.path.rename(far / "events.jsonl-20240131")
        daemon.write(lines[30:40])
        daemon.start().settle(40)
        assert not daemon.records("alerts")

        daemon.path.write_bytes(lines[-1] + b"\n")
        (sent,) = daemon.wait_for(hook.accepted)
        assert daemon.metric("gaps_total", source="events") == 1
        assert daemon.metric("incidents_open", kind="data_quality") == 1
        assert daemon.wait_for(lambda: daemon.records("alerts")) == [sent]
    assert (sent["kind"], sent["details"]["cause"]) == ("data_quality", "lost_rows")
    assert "events.jsonl may have been lost after row 40" in sent["message"]


def test_an_olddir_that_is_named_is_read_though_it_was_never_seen_in_use(tmp_path):
    lines = list(predictions(scores_for(steps((0.02, 30)))[0]))
    baseline, far = write_baseline(tmp_path / "baseline.json"), tmp_path / "far"
    far.mkdir()
    with Following(tmp_path / "logs", baseline, settings="input.olddir = '../far'") as daemon:
        daemon.write(lines[:10])
        daemon.start().settle(10)
        daemon.stop()
        daemon.write(lines[10:20])
        daemon.path.rename(far / "events.jsonl.1")
        daemon.write(lines[20:])
        daemon.start().settle(30)
        assert [each["id"] for each in daemon.records("corrected")] == list(range(30))


def test_gaps_share_one_incident_through_a_restart_until_an_hour_passes_without_one():
    def at(minutes):
        return datetime(2024, 1, 31, tzinfo=UTC) + timedelta(minutes=minutes)

    first = GapIncidents([]).fire("events", "a.log", 5, "why", at(0))
    gaps = GapIncidents([msgspec.to_builtins(first)])
    second = gaps.fire("events", "a.log", 9, "why", at(30))

    assert gaps.resolve(at(89)) == []
    (last,) = gaps.resolve(at(90))
    assert [(a.id, a.update, a.status, a.onset_row) for a in (second, last)] == [
        (first.id, 1, "firing", 5),
        (first.id, 2, "resolved", 5),
    ]
    assert gaps.resolve(at(999)) == []
