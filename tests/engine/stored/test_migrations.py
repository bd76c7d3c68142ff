"""What 0.1.0 stored opens whole, and carries on. See make_v1.py for the samples.

The statistics may change from release to release, so these tests hold only what may not: rows,
policies and their numbers, incidents and their ids, pins and labels.
"""

import json
import zlib

import msgspec
import numpy as np
import pytest

from priorwatch import Monitor
from priorwatch.engine.reference.baseline import dump_baselines, load_baselines
from priorwatch.engine.stored.codec import read
from priorwatch.engine.stored.fields import to_array
from tests.engine.stored.make_v1 import CASES, END, PIN, RETURN, SAMPLES, STOP, feed, standing
from tests.support.released import holds, noted

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def opened(case):
    return Monitor.load(SAMPLES / f"{case}.priorwatch")


def test_a_baseline_keeps_its_fingerprint_and_its_calibration():
    data = (SAMPLES / "baseline.json").read_bytes()
    written = json.loads(data)["content"]["default"]
    slope, (first, second) = (written["calibration"][name]["data"] for name in ("slopes", "bias"))
    migrated = load_baselines(data)

    for baseline in (migrated["default"], load_baselines(dump_baselines(migrated))["default"]):
        assert (baseline.fingerprint, baseline.segments) == (written["fingerprint"], ("de", "fr"))
        odds = 4 ** slope[0] * np.exp(second - first)
        assert baseline.calibration([[0.2, 0.8]])[0, 1] == pytest.approx(odds / (1 + odds))


@pytest.mark.parametrize("case", CASES)
def test_a_monitor_opens_as_it_was_saved_and_is_saved_anew_without_loss(case, tmp_path):
    facts, migrated = noted(case), opened(case)
    migrated.save(tmp_path / "again")

    for monitor in (migrated, Monitor.load(tmp_path / "again")):
        assert holds(standing(monitor), facts["stored"])
        assert holds(monitor.alerts, facts["alerts"])
        assert holds(monitor.rollback()[0], facts["rolled_back"])


@pytest.mark.parametrize("case", CASES)
def test_a_monitor_carries_on_with_every_row_and_label_once(case):
    facts, monitor = noted(case), opened(case)

    results = feed(monitor, case, STOP, END)

    assert holds(standing(monitor), facts["unbroken"])
    versions = [policy.version for result in results for policy in result.policies]
    first = max(status["policy"]["version"] for status in facts["stored"]) + 1
    assert versions and versions == list(range(first, first + len(versions)))


@pytest.mark.parametrize("case", CASES)
def test_an_open_incident_keeps_its_id_until_its_shift_ends(case):
    (incident,) = (a for a in noted(case)["stored"][0]["incidents"] if a["kind"] == "prior_shift")

    alerts = [alert for result in feed(opened(case), case, STOP, END) for alert in result.alerts]

    shifts = [a for a in alerts if a.kind == "prior_shift" and a.segment is None]
    assert {alert.id for alert in shifts} == {incident["id"]}
    assert [a.update - incident["update"] for a in shifts] == list(range(1, len(shifts) + 1))
    assert (shifts[-1].status, shifts[-1].row > RETURN) == ("resolved", True)


def test_a_pin_holds_until_it_is_released():
    monitor = opened("two_classes")
    pinned = monitor.status(segment="de").policy

    feed(monitor, "two_classes", STOP, END - 1000)
    assert monitor.status(segment="de").policy == pinned
    assert pinned.applied["1"] == pytest.approx(PIN)

    monitor.release(segment="de")
    feed(monitor, "two_classes", END - 1000, END)
    assert monitor.status(segment="de").policy.applied["1"] < PIN - 0.05


def test_open_blocks_and_the_review_window_are_carried_over(tmp_path):
    def snapshot(path):
        """Decoded by hand, so that no migration has a say."""
        content = msgspec.msgpack.decode(path.read_bytes())["content"]
        engine = msgspec.msgpack.decode(msgspec.msgpack.decode(zlib.decompress(content))["engine"])
        return engine["content"]["learner"]["default"]

    old = msgspec.msgpack.decode(snapshot(SAMPLES / "two_classes.priorwatch"))["content"]
    opened("two_classes").save(tmp_path / "again")
    new = read("snapshot", snapshot(tmp_path / "again"))

    scores, _, filled, *_ = old["stages"]["buffers"]
    assert to_array(filled).all() and len(to_array(old["recent"]["ts"])) > 100
    assert [new["stages"]["buffers"][name] for name in ("scores", "filled")] == [scores, filled]
    for name in ("calibrated", "costs", "counts"):
        assert new["recent"][name] == old["recent"][name]
