import errno
import itertools
import os
from pathlib import Path

import pytest

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.follow.store import Store, in_use

NAMES = ("a", "b")


def advance(store, number):
    store.commit(b"%d" % number, {name: bytearray(b"line %d\n" % number) for name in NAMES})
    store.flush()


def lines(count):
    return b"".join(b"line %d\n" % number for number in range(1, count + 1))


def test_a_failure_at_any_step_leaves_outputs_that_match_the_state(tmp_path, monkeypatch):
    outcomes = set()
    for step in itertools.count():
        folder, calls = tmp_path / str(step), itertools.count()

        def failing(real, step=step, calls=calls):
            def call(*arguments, **options):
                if next(calls) >= step:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return real(*arguments, **options)

            return call

        with Store(folder, NAMES) as store:
            advance(store, 1)
            with monkeypatch.context() as patch:
                for owner, name in (
                    (os, "fsync"),
                    *((Path, n) for n in ("open", "replace", "unlink")),
                ):
                    patch.setattr(owner, name, failing(getattr(owner, name)))
                try:
                    advance(store, 2)
                    break
                except OSError:
                    pass
        seen = (folder / "a").read_bytes()
        with Store(folder, NAMES) as store:
            outcomes.add(stored := int(store.load()))
            store.flush()
        assert (folder / "a").read_bytes() == (folder / "b").read_bytes() == lines(stored)
        assert lines(stored).startswith(seen)
    assert outcomes == {1, 2}


@pytest.mark.parametrize("written", range(8))
def test_an_append_that_was_cut_short_is_finished(tmp_path, written):
    with Store(tmp_path, NAMES) as store:
        advance(store, 1)
        store.commit(b"2", {"a": bytearray(b"line 2\n")})
    (tmp_path / "a").write_bytes(lines(2)[: 7 + written])
    with Store(tmp_path, NAMES) as store:
        store.load()
        store.flush()
    assert (tmp_path / "a").read_bytes() == lines(2)


def test_outputs_may_be_rotated(tmp_path):
    with Store(tmp_path, NAMES) as store:
        advance(store, 1)
        (tmp_path / "a").rename(tmp_path / "a.1")
        advance(store, 2)
    (tmp_path / "a").rename(tmp_path / "a.2")
    with Store(tmp_path, NAMES) as store:
        store.load()
        store.flush()
        advance(store, 3)
    assert b"".join((tmp_path / name).read_bytes() for name in ("a.1", "a.2", "a")) == lines(3)


@pytest.mark.parametrize("harm", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"7"])
def test_a_damaged_checkpoint_is_refused(tmp_path, harm):
    with Store(tmp_path, NAMES) as store:
        advance(store, 1)
        store.checkpoint.write_bytes(harm(store.checkpoint.read_bytes()))
        with pytest.raises(ConnectorError, match="damaged"):
            store.load()


def test_a_newer_checkpoint_is_refused_by_name(tmp_path):
    with Store(tmp_path, NAMES) as store:
        advance(store, 1)
        store.checkpoint.write_bytes(store.checkpoint.read_bytes().replace(b"1\n", b"2\n", 1))
        with pytest.raises(ConnectorError, match="format version 2, from a newer release"):
            store.load()


def test_outputs_without_their_checkpoint_are_never_added_to(tmp_path):
    with Store(tmp_path, NAMES) as store:
        advance(store, 1)
        store.checkpoint.unlink()
        with pytest.raises(ConnectorError, match="choose an empty folder"):
            store.load()


def test_a_folder_has_one_writer(tmp_path):
    with Store(tmp_path, NAMES):
        assert in_use(tmp_path)
        with pytest.raises(ConnectorError, match="already writing"), Store(tmp_path, NAMES):
            pass
    assert not in_use(tmp_path)
