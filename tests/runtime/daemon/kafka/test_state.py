"""A save that is cut short anywhere leaves a whole state, and old ones are cleared away."""

import random

import pytest

from priorwatch.errors import InputError
from priorwatch.runtime.daemon.kafka.state import StateStore

LIMIT = 1000


class Log(list):
    def send(self, topic, partition, values, keys):
        assert all(len(k) + len(v or b"") <= LIMIT for k, v in zip(keys, values, strict=True))
        self.extend(zip(keys, values, strict=True))

    def open(self):
        store = StateStore("state", LIMIT)
        for key, value in self:
            store.note(key, value)
        return store, store.load()


def noise(seed):
    return random.Random(seed).randbytes(3500)


def test_a_cut_anywhere_gives_the_old_state_or_the_new():
    log = Log()
    store, _ = log.open()
    old = {"a": noise(1), "b": noise(2)}
    store.save(log, old, whole=True)
    first = len(log)
    store.save(log, {"b": noise(3)}, whole=False)
    states = [Log(log[:cut]).open()[1] for cut in range(first, len(log) + 1)]
    new = old | {"b": noise(3)}
    assert (states[0], states[-1]) == (old, new)
    assert all(state in (old, new) for state in states)


def test_the_next_learner_deletes_what_a_cut_save_left():
    log = Log()
    store, _ = log.open()
    store.save(log, {"a": noise(1)}, whole=True)
    store.save(log, {"a": noise(2)}, whole=True)
    log = Log(log[:7])
    log.open()[0].save(log, {"c": b"small"}, whole=True)
    assert sum(value is not None for value in dict(log).values()) == 2
    assert log.open()[1] == {"c": b"small"}


def test_a_missing_piece_is_a_refusal():
    log = Log()
    log.open()[0].save(log, {"a": noise(1)}, whole=True)
    with pytest.raises(InputError, match="damaged"):
        Log(log[1:]).open()
