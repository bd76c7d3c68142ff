"""Rotations are found wherever they are put, and those that are not found are owned up to."""

import bz2
import gzip
import lzma
import os
import random
import shutil
import sys
import time
from contextlib import closing

import pyarrow as pa
import pytest

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.follow.follower import Follower

PACKERS = {
    "": bytes,
    ".gz": gzip.compress,
    ".xz": lzma.compress,
    ".bz2": bz2.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    ".lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


class Log:
    """Written at `path`, rotated into `olddir`, and followed by the name `link` if there is one."""

    def __init__(self, path, olddir=None, link=None, told=()):
        self.path, self.olddir, self.link = path, olddir or path.parent, link or path
        for folder in (path.parent, self.olddir, self.link.parent):
            folder.mkdir(exist_ok=True, parents=True)
        self.clock, self.gaps = 10**9, []
        self.write(b"")
        if link:
            link.symlink_to(os.path.relpath(path, link.parent))
        self.reader = Follower(self.link, None, self.gaps.append, (), told)

    def write(self, data, path=None):
        with open(path or self.path, "ab") as file:
            file.write(data)
        self.clock += 1
        os.utime(path or self.path, (self.clock, self.clock))

    def rotate(self, ending="", copy=False, keep=99):
        def numbered(number):
            return self.olddir / f"{self.path.name}.{number}{ending}"

        for number in range(99, 0, -1):
            if numbered(number).exists():
                numbered(number).rename(numbered(number + 1))
        plain = self.olddir / f"{self.path.name}.1"
        if copy:
            shutil.copy2(self.path, plain)
            os.truncate(self.path, 0)
        else:
            self.path.rename(plain)
        if ending:
            numbered(1).write_bytes(PACKERS[ending](plain.read_bytes()))
            shutil.copystat(plain, numbered(1))
            plain.unlink()
        numbered(keep + 1).unlink(missing_ok=True)
        self.write(b"")

    def restart(self):
        (old := self.reader).close()
        places = old.retired.positions
        self.reader = Follower(self.link, old.position, self.gaps.append, places, old.olddirs)

    def read(self):
        blocks = iter(lambda: self.reader.read(lambda lines, _: len(lines)), None)
        return b"".join(block.data for block in blocks)

    def close(self):
        self.reader.close()


LAYOUTS = {
    "beside": lambda top: Log(top / "app.log"),
    "link": lambda top: Log(top / "pods/web/0.log", link=top / "containers/web-1f.log"),
    "subfolder": lambda top: Log(top / "app.log", top / "old"),
    "link and subfolder": lambda top: Log(top / "a/app.log", top / "a/old", top / "b/now"),
    "told": lambda top: Log(top / "a/app.log", top / "far", told=[top / "far"]),
}


@pytest.mark.parametrize("seed", range(len(PACKERS)))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_line_is_read_once_wherever_and_however_it_is_rotated(tmp_path, layout, seed):
    rng, ending = random.Random(f"{layout}{seed}"), list(PACKERS)[seed]
    written = read = b""
    with closing(LAYOUTS[layout](tmp_path)) as log:
        for step in range(50):
            match rng.choice(["write", "write", "rotate", "rotate", "restart", "read"]):
                case "write":
                    log.write(line := b"%d\n" % step)
                    written += line
                case "rotate":
                    log.rotate(ending, copy=rng.random() < 0.3)
                case "restart":
                    log.restart()
                case "read":
                    read += log.read()
        assert (read + log.read(), log.gaps) == (written, [])


def fall_behind(log, rotations=2, **how):
    log.write(b"first\n")
    assert log.read() == b"first\n"
    for number in range(rotations):
        log.write(b"%d\n" % number)
        log.rotate(**how)
    log.write(b"last\n")


@pytest.mark.skipif(sys.platform != "linux", reason="others do not tell where an open file went")
@pytest.mark.parametrize("ending", ["", ".xz"])
def test_a_far_olddir_is_learnt_from_the_open_file_and_remembered(tmp_path, ending):
    with closing(Log(tmp_path / "a/app.log", tmp_path / "far")) as log:
        fall_behind(log, ending=ending)
        assert log.read() == b"0\n1\nlast\n"
        log.restart()
        for line in (b"2\n", b"3\n"):
            log.write(line)
            log.rotate(ending)
        assert (log.read(), log.gaps) == (b"2\n3\n", [])


def test_a_link_that_is_moved_to_each_new_day_loses_no_day(tmp_path):
    with closing(Log(tmp_path / "app-2024-01-30.log", link=tmp_path / "current")) as log:
        log.write(b"30\n")
        assert log.read() == b"30\n"
        log.restart()
        for day in ("01-31", "02-01"):
            log.write(day.encode() + b"\n", target := tmp_path / f"app-2024-{day}.log")
            log.link.unlink()
            log.link.symlink_to(target)
        assert (log.read(), log.gaps) == (b"01-31\n02-01\n", [])


def test_other_logs_of_like_names_are_left_alone(tmp_path):
    with closing(Log(tmp_path / "worker-1.log", link=tmp_path / "current")) as log:
        (tmp_path / "staging").mkdir()
        for name in ("worker-2.log", "staging/worker-1.log", "staging/worker-1.log.1"):
            log.write(b"foreign\n", tmp_path / name)
        fall_behind(log)
        (tmp_path / "backup").mkdir()
        log.write(b"foreign\n", tmp_path / "backup/worker-1.log.1")
        assert (log.read(), log.gaps) == (b"0\n1\nlast\n", [])


def test_rotations_that_were_deleted_unread_are_a_gap(tmp_path):
    with closing(Log(tmp_path / "app.log")) as log:
        fall_behind(log, 3, keep=1)
        assert log.read() == b"0\n2\nlast\n"
    assert log.gaps == ["its rotations were deleted or moved away faster than they were read"]


def test_a_missing_number_among_the_rotations_is_a_gap(tmp_path):
    with closing(Log(tmp_path / "app.log")) as log:
        fall_behind(log)
        (tmp_path / "app.log.1").rename(tmp_path / "app.log.1.zip")
        assert log.read() == b"0\nlast\n"
    assert log.gaps == ["the rotation after app.log.2 is missing, or in an unknown format"]


def test_a_log_that_was_replaced_while_the_reader_was_held_up_is_a_gap(tmp_path, monkeypatch):
    with closing(Log(tmp_path / "app.log")) as log:
        fall_behind(log, keep=0)
        monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 60)
        assert (log.read(), len(log.gaps)) == (b"0\nlast\n", 1)


@pytest.mark.parametrize("ending", list(PACKERS)[1:])
@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"not that at all" * 9])
def test_a_damaged_rotation_of_any_kind_is_named(tmp_path, ending, damage):
    with closing(Log(tmp_path / "app.log")) as log:
        log.write(damage(PACKERS[ending](b"one\n" * 99)), tmp_path / f"app.log.1{ending}")
        with pytest.raises(ConnectorError, match=rf"app\.log\.1\{ending} is damaged"):
            log.read()
