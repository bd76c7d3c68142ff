"""The past is bounded, comes back whole from its log, and is cheap to keep."""

import numpy as np
import pytest
from msgspec.structs import replace

from priorwatch.engine.records import Timeline, Update
from priorwatch.engine.rows.events import Coded
from priorwatch.runtime.daemon.follow.history_file import HistoryEnd, HistoryFile
from priorwatch.runtime.daemon.past import Chronicle, Past
from tests.support.receiver import alert
from tests.support.streams import HOUR, SECOND, START


def blocks(start, count, model="m", seconds=1):
    """A block for every 32 rows. Each third one is a segment's."""
    number = np.arange(start, start + count)
    columns = {"row": 32 * number + 32, "ts": START + seconds * SECOND * number}
    columns |= {f"x{k}": np.sin(number + k) for k in range(12)}
    return Update([], [], [Timeline(model, columns, Coded((number % 3 == 0) - 1, ["s"]))])


def ended(name, model="m"):
    return Update([], [replace(alert(), id=name, model=model, status="resolved")], [])


def shown(past):
    tables = {
        (model, segment): trace.stream(segment).table.tolist()
        for model, trace in past.traces.items()
        for segment in (None, "s")
    }
    return tables, past.ended, past.rejects, past.updated


def test_a_restart_at_any_commit_shows_what_an_unbroken_run_does(tmp_path):
    file, chronicle, start = HistoryFile(tmp_path, HistoryEnd()), Chronicle(Past()), 0
    unbroken = Past()
    for turn, count in enumerate(np.random.default_rng(0).integers(1, 900, 80).tolist()):
        for update in (blocks(start, count), blocks(turn, 1, "slow"), ended(f"i{turn}")):
            chronicle.add(update)
            unbroken.add(update)
        chronicle.reject({f"reason {turn % 3}": 2})
        file.write(chronicle.next_entry())
        file.tidy()
        start += count
        assert shown(HistoryFile(tmp_path, file.extent).load()) == shown(chronicle.past)
        if turn == 40:
            chronicle = Chronicle(file.load())

    assert shown(chronicle.past)[:2] == shown(unbroken)[:2]
    assert chronicle.past.rejects.total() == 160 and chronicle.next_entry() is None
    assert file.extent.generation > 2 and len(list(tmp_path.iterdir())) == 1


def test_what_a_commit_stores_does_not_grow_with_the_history():
    chronicle = Chronicle(Past())
    chronicle.add(blocks(0, 100_000))
    whole, written = len(chronicle.next_entry().data), 0
    for turn in range(1000):
        chronicle.add(blocks(100_000 + 3 * turn, 3))
        written += len(chronicle.next_entry().data)

    assert whole < 200_000 and written / 1000 < whole / 50


def test_a_year_leaves_eight_weeks_with_a_point_every_few_hours():
    chronicle = Chronicle(Past())
    for day in range(365):
        chronicle.add(blocks(1440 * day, 1440, seconds=60))
        chronicle = Chronicle(chronicle.past) if day % 7 == 0 else chronicle
        chronicle.next_entry()

    ts = chronicle.past.traces["m"].stream().get("ts")
    assert np.ptp(ts) / (7 * 24 * HOUR) == pytest.approx(8, abs=1.1)
    assert len(ts) <= 1000 and np.diff(ts).max() < 5 * HOUR


def test_a_model_that_flaps_does_not_push_out_the_incidents_of_another():
    past = Past()
    past.add(ended("rare", "calm"))
    for number in range(1500):
        past.add(ended(f"i{number}"))

    assert (len(past.ended), past.ended[0].id, past.ended[-1].id) == (1000, "rare", "i1499")


@pytest.mark.parametrize(
    "harm", [lambda data: data[:-5], lambda data: data[:50] + data[:-50], None]
)
def test_what_was_not_committed_is_ignored_and_damage_only_loses_the_history(tmp_path, harm):
    file, chronicle = HistoryFile(tmp_path, HistoryEnd()), Chronicle(Past())
    extents = []
    for name in "ab":
        chronicle.add(Update.join([blocks(100 * len(extents), 100), ended(name)]))
        file.write(chronicle.next_entry())
        extents.append(file.extent)
    assert [each.id for each in HistoryFile(tmp_path, extents[0]).load().ended] == ["a"]

    [path] = tmp_path.iterdir()
    path.write_bytes(harm(path.read_bytes())) if harm else path.unlink()
    assert HistoryFile(tmp_path, extents[1]).load() == Past()
