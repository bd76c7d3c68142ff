import os
import pickle
import zlib
from datetime import timedelta

import msgspec
import pytest

from priorwatch import InputError, Monitor
from tests.support.library import THREE, cut, log

REFERENCE = log(0.1, (0.1, 4000))
STREAM = log(0.1, (0.1, 1500), (0.3, 3000), seed=1)
NAMES = ["tech", "billing", "sales"]


def go(monitor, columns, late):
    result = monitor.update(columns)
    if late:
        monitor.add_labels(late["id"], late["label"])
    return result.table(), list(map(msgspec.json.encode, (result.policies, result.alerts)))


@pytest.mark.parametrize(
    ("reference", "stream", "settings"),
    [
        (REFERENCE, STREAM, {"cost_fn": 9, "monitor": {"window": "30s"}}),
        (REFERENCE, STREAM, {"label_delay": timedelta(minutes=3), "limits": {"max_step": 1.2}}),
        (REFERENCE, STREAM, {"late_labels": True, "input": {"segment": "country"}}),
        (REFERENCE, STREAM, {"cost_fn": "2 + 0.1 * amount", "limits": {"review_capacity": 0.3}}),
        (
            log(THREE, (THREE, 3000), names=NAMES),
            log(THREE, (THREE, 1500), (THREE[::-1], 3000), seed=1, names=NAMES),
            {"classes": NAMES},
        ),
    ],
)
def test_a_resumed_monitor_equals_an_unbroken_one(tmp_path, reference, stream, settings):
    unbroken, resumed = Monitor(reference, **settings), Monitor(reference, **settings)
    for start in range(0, 4500, 750):
        resumed.save(tmp_path / "monitor")
        resumed = Monitor.load(tmp_path / "monitor")
        assert resumed.policy() == unbroken.policy()
        piece = cut(stream, start, start + 750)
        late = "late_labels" in settings and cut(stream, max(start - 400, 0), start + 350)
        assert go(resumed, piece, late) == go(unbroken, piece, late)
    for view in (Monitor.statuses, lambda monitor: monitor.alerts):
        assert msgspec.json.encode(view(resumed)) == msgspec.json.encode(view(unbroken))
    assert unbroken.alerts and os.listdir(tmp_path) == ["monitor"]


def test_a_saved_monitor_needs_none_of_the_files_it_was_made_from(tmp_path):
    Monitor(REFERENCE).save_baseline(baseline := tmp_path / "baseline.json")
    monitor = Monitor(
        models={"a": {"reference": baseline, "costs": {"fn": 3}}, "b": {"reference": baseline}}
    )
    monitor.update(STREAM, model="a")
    monitor.save(tmp_path / "monitor")
    baseline.unlink()
    loaded = Monitor.load(tmp_path / "monitor")
    assert loaded.policy("a") == monitor.policy("a")
    assert (loaded.policy("a").threshold, loaded.policy("b").threshold) == (0.25, 0.5)


def test_a_damaged_foreign_or_newer_file_is_refused(tmp_path):
    Monitor(REFERENCE).save(path := tmp_path / "monitor")
    good = path.read_bytes()
    flipped = good[:5000] + bytes([good[5000] ^ 1]) + good[5001:]
    newer = msgspec.msgpack.encode(msgspec.msgpack.decode(good) | {"version": 3})
    cases = [(b"", "damaged"), (good[:-9], "damaged"), (flipped, "damaged"), (newer, "upgrade")]
    for data, cause in [*cases, (pickle.dumps({}), "not a priorwatch monitor")]:
        path.write_bytes(data)
        with pytest.raises(InputError, match=cause):
            Monitor.load(path)


def test_a_failed_save_leaves_the_last_file(tmp_path, monkeypatch):
    monitor = Monitor(REFERENCE)
    monitor.save(path := tmp_path / "monitor")
    monitor.update(STREAM)

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        monitor.save(path)
    assert Monitor.load(path).status().rows == 0 and os.listdir(tmp_path) == ["monitor"]


def test_no_secret_is_saved(tmp_path):
    kafka = {"sasl": "PLAIN", "username": "me", "password": "hunter2"}
    Monitor(REFERENCE, kafka=kafka).save(path := tmp_path / "monitor")
    content = zlib.decompress(msgspec.msgpack.decode(path.read_bytes())["content"])
    assert b"settings" in content and b"hunter2" not in content
