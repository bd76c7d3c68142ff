"""A folder that 0.1.0 was following, stopped during an incident, is taken over."""

import json
import shutil

from priorwatch.runtime.daemon.follow.commands import in_force
from tests.engine.stored import make_v1
from tests.engine.stored.make_v1 import END, SAMPLES, STOP, events, labels, lines
from tests.support.following import Following
from tests.support.released import holds, noted


def test_a_checkpoint_of_version_1_loses_and_repeats_nothing(tmp_path):
    before, inbox, late = noted("checkpoint"), tmp_path / "inbox", tmp_path / "labels.csv"
    settings = make_v1.daemon_settings(inbox, f"file = {json.dumps(str(late))}")
    late.write_bytes(b"\n".join([*lines(labels(0, STOP), header=True), b""]))
    (incident,) = {
        a["id"] for a in before["alerts"] if a["kind"] == "prior_shift" and not a["segment"]
    }
    latest = {policy["segment"]: policy for policy in before["policies"]}

    with Following(tmp_path, SAMPLES / "baseline.json", "events.csv", settings) as daemon:
        (daemon.out / "state").mkdir(parents=True)
        shutil.copy(SAMPLES / "checkpoint", daemon.out / "state" / "checkpoint")
        assert holds(
            {policy.segment or "": policy for policy in in_force(daemon.out)},
            {segment or "": policy for segment, policy in latest.items()},
        )
        daemon.write(lines(events(0, STOP), header=True))
        daemon.start().wait_for(lambda: inbox.exists() and incident in inbox.read_text())
        daemon.write(lines(events(STOP, END)))
        daemon.settle(END - STOP)
        # The last labels are for events that waited in the stored joiner.
        daemon.wait_for(lambda: f'"labelled":{STOP},' in daemon.get("/status")[1])
        daemon.stop()

    corrected, policies = daemon.records("corrected"), daemon.records("policies")
    assert [int(event["id"]) for event in corrected] == list(range(STOP, END))
    assert {e["policy"] for e in corrected if e["country"] == "de"} == {latest["de"]["version"]}
    versions = [policy["version"] for policy in before["policies"] + policies]
    assert policies and versions == list(range(len(versions)))
    shifts = [
        a for a in daemon.records("alerts") if a["kind"] == "prior_shift" and not a["segment"]
    ]
    assert ({a["id"] for a in shifts}, shifts[-1]["status"]) == ({incident}, "resolved")
