"""Nothing is lost or repeated, whatever happens to the daemon, its log or its disk."""

import json
import os
import random
import resource
import shutil
import time

import pytest

from tests.support.cli import priorwatch, read
from tests.support.deployment import predictions, scores_for, write_baseline
from tests.support.following import Following
from tests.support.receiver import Receiver
from tests.support.streams import steps

COSTS = "costs = {fp = 1, fn = 10}\n"
KILLS = int(os.environ.get("FOLLOW_KILLS", 3))


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return write_baseline(tmp_path_factory.mktemp("reference") / "baseline.json")


def shifting(rows=40_000):
    """Lines of JSON whose base rate triples halfway. One in 997 is cut short."""
    scores, _ = scores_for(steps((0.02, rows // 2), (0.06, rows // 2)))
    return [line[:20] if n % 997 == 500 else line for n, line in enumerate(predictions(scores))]


def as_csv(line):
    if not line.endswith(b"}"):
        return b"1,broken"
    return b'%(id)d,%(score)r,%(ts)d,"two\nlines"' % {
        key.encode(): value for key, value in json.loads(line).items()
    }


def without_places(outputs):
    """Rejects name their file and line, which depend on the folder and on the rotations."""
    rejected = map(json.loads, outputs["rejected.jsonl"].splitlines())
    return outputs | {"rejected.jsonl": [(r["row"], r["reason"], r["input"]) for r in rejected]}


@pytest.mark.parametrize("name", ["events.jsonl", "events.csv"])
def test_a_run_that_is_killed_and_rotated_equals_an_unbroken_one(tmp_path, baseline, name):
    lines, header = shifting(), []
    if name.endswith("csv"):
        lines, header = list(map(as_csv, lines)), [b"id,score,ts,note"]
    with Following(tmp_path / "unbroken", baseline, name, COSTS) as unbroken:
        unbroken.write(header + lines)
        unbroken.start().settle(len(lines))
        unbroken.stop()

    rng, rotations, seen = random.Random(name), 0, []
    cuts = [0, *sorted(rng.sample(range(1, len(lines)), 2 * KILLS - 1)), len(lines)]
    with Following(tmp_path / "broken", baseline, name, COSTS) as broken:
        broken.write(header)
        for turn in range(2 * KILLS):
            if running := turn % 2 == 0:
                broken.start()
            data = b"\n".join([*lines[cuts[turn] : cuts[turn + 1]], b""])
            split = rng.randrange(len(data))
            broken.write(data[:split])
            if running:
                time.sleep(rng.uniform(0, 0.3))
            broken.write(data[split:])
            if rng.random() < 0.7:
                rotated = f"{broken.path}-{(rotations := rotations + 1):08}"
                (shutil.copy if rng.random() < 0.5 else os.rename)(broken.path, rotated)
                broken.path.write_bytes(b"".join(line + b"\n" for line in header))
            if running:
                time.sleep(rng.uniform(0, 0.3))
                broken.kill()
                seen.append(broken.outputs())
        broken.start().settle(len(lines))
        broken.stop()

    final = broken.outputs()
    assert without_places(final) == without_places(unbroken.outputs())
    assert all(final[name].startswith(data) for each in seen for name, data in each.items())
    assert rotations and len(broken.records("rejected")) == 40
    assert [a["kind"] for a in broken.records("alerts") if not a["update"]] == ["prior_shift"]


def test_following_gives_what_a_replay_gives_with_late_labels_too(tmp_path, baseline):
    scores, labels = scores_for(steps((0.02, 10_000), (0.06, 10_000)))
    (tmp_path / "labels.csv").write_text(
        "id,label\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels)) + "a,odd\n"
    )
    settings = COSTS + 'labels = {file = "labels.csv", delay = 500}\n'
    with Following(tmp_path, baseline, settings=settings) as daemon:
        daemon.write(predictions(scores))
        daemon.start().settle(len(scores))
        daemon.wait_for(lambda: any(s["labels"] for s in json.loads(daemon.get("/status")[1])))
    [skipped] = daemon.logged("labels skipped")
    assert skipped["rows"] == 1 and "odd" in skipped["first"]
    priorwatch("replay", daemon.path, "--config", daemon.config, "--out", tmp_path / "replay")
    replayed, followed = read(tmp_path / "replay/scores.parquet"), daemon.records("corrected")
    for name in ("id", "corrected", "decision", "policy"):
        assert [row[name] for row in followed] == pytest.approx(replayed[name].to_pylist())
    assert followed[-1]["policy"] > 0


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_full_disk_loses_nothing(tmp_path, baseline):
    lines = list(predictions(scores_for(steps((0.02, 9000)))[0]))

    def allow(size):
        """Writes past this size are cut short and then fail, as on a disk with that much room."""
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def stall(rows):
        daemon.write(rows)
        daemon.wait_for(lambda: "cannot write" in daemon.get("/readyz")[1])
        assert daemon.get("/healthz")[0] == 200

    with Following(tmp_path, baseline) as daemon:
        daemon.start()
        allow(10_000)
        stall(lines[:8000])
        allow(resource.RLIM_INFINITY)
        daemon.settle(8000)
        daemon.wait_for(lambda: daemon.get("/readyz")[0] == 200)
        allow((daemon.out / "corrected.jsonl").stat().st_size + 1234)
        stall(lines[8000:])
        daemon.process.terminate()
        assert daemon.process.wait(30) == 1
        daemon.start().settle(9000)
    assert [row["id"] for row in daemon.records("corrected")] == list(range(9000))


def test_an_alert_outlives_a_dead_hook_and_a_kill(tmp_path, baseline):
    with Receiver(503) as receiver:
        hook = f'[[hooks]]\ntype = "webhook"\nurl = "{receiver.url}/hunter2"\n'
        with Following(tmp_path, baseline, settings=hook) as daemon:
            daemon.write(lines := shifting())
            daemon.start().settle(len(lines))
            daemon.wait_for(lambda: daemon.metric("hook_failures_total", hook="webhook"))
            assert "hunter2" not in daemon.log.read_text() + daemon.get("/metrics")[1]
            daemon.kill()
            receiver.status = 200
            daemon.start().wait_for(receiver.accepted)
            daemon.stop()
            daemon.start().stop()
    assert receiver.accepted() == daemon.records("alerts")[-1:]


def test_a_folder_is_not_shared_or_reused_by_mistake(tmp_path, baseline):
    def refusal(*flags, follow=None):
        arguments = [(follow or word) if word == daemon.path else word for word in daemon.arguments]
        return priorwatch(*arguments, *flags, status=2).err

    with Following(tmp_path, baseline) as daemon:
        daemon.write(lines := shifting())
        daemon.start().settle(len(lines))
        assert "already writing" in refusal()
        daemon.stop()
        before = daemon.outputs()
        other = write_baseline(tmp_path / "other.json", seed=5)
        assert "another baseline" in refusal("--reference", other)
        assert "events.jsonl, not config.toml" in refusal(follow=daemon.config)
        assert "also an output" in refusal(follow=daemon.out / "corrected.jsonl")
        assert daemon.outputs() == before

        checkpoint = daemon.out / "state" / "checkpoint"
        backup = checkpoint.read_bytes()
        daemon.start("--reference", other, "--refit").stop()
        assert daemon.records("alerts")[-1]["status"] == "resolved"
        checkpoint.write_bytes(backup)
        assert "rows would be repeated" in refusal()
        checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
        assert "damaged" in refusal()
