import gzip
import os
import random
import shutil

import pytest

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.follow.follower import Follower
from priorwatch_connectors.follow.retired import MAX_RETIRED
from priorwatch_connectors.follow.source import MAX_LINE_BYTES


class Log:
    """A log with its writer and its reader. Its clock ticks once a write, long ago."""

    def __init__(self, folder):
        self.path = folder / "app.log"
        self.clock, self.gaps, self.block = 10**9, [], 1 << 20
        self.write(b"")
        self.reader = Follower(self.path, None, self.gaps.append)

    def write(self, data, suffix=""):
        with open(f"{self.path}{suffix}", "ab") as file:
            file.write(data)
        self.touch(suffix)

    def touch(self, suffix=""):
        self.clock += 1
        os.utime(f"{self.path}{suffix}", (self.clock, self.clock))

    def rotate(self, copy=False, compress=False):
        """As logrotate does, with or without copytruncate and compress."""
        older = self.path.parent.glob("app.log.*")
        for path in sorted(older, key=lambda path: -int(path.name.split(".")[2])):
            parts = path.name.split(".")
            path.rename(path.with_name(".".join([*parts[:2], str(int(parts[2]) + 1), *parts[3:]])))
        first = self.path.with_name("app.log.1")
        if copy:
            shutil.copy(self.path, first)
            self.touch(".1")
            os.truncate(self.path, 0)
        else:
            self.path.rename(first)
        self.write(b"")
        if compress:
            self.compress(".1")

    def compress(self, suffix, keep_time=True):
        old = self.path.with_name(f"app.log{suffix}")
        old.with_name(f"{old.name}.gz").write_bytes(gzip.compress(old.read_bytes()))
        shutil.copystat(old, f"{old}.gz")
        if not keep_time:
            self.touch(f"{suffix}.gz")
        old.unlink()

    def restart(self):
        self.reader.close()
        position, retired = self.reader.position, self.reader.retired.positions
        self.reader = Follower(self.path, position, self.gaps.append, retired)

    def read_one(self):
        block = self.reader.read(lambda lines, top: len(lines), self.block)
        return block.data if block else b""

    def read(self):
        return b"".join(iter(self.read_one, b""))


@pytest.fixture
def log(tmp_path):
    log = Log(tmp_path)
    yield log
    log.reader.close()


@pytest.mark.parametrize("seed", range(40))
def test_every_line_is_read_once_whatever_the_writer_and_the_reader_do(log, seed):
    rng = random.Random(seed)
    log.block = rng.choice([7, 100, 1 << 20])
    written = read = owed = b""
    for step in range(80):
        match rng.choice(["write", "write", "rotate", "restart", "read", "read one"]):
            case "write":
                lines = b"".join(b"%d.%d\n" % (step, n) for n in range(rng.randrange(1, 40)))
                written += lines
                split = rng.randrange(len(lines) + 1)
                log.write(owed + lines[:split])
                owed = lines[split:]
            case "rotate":
                log.write(owed)
                owed = b""
                log.rotate(copy=rng.random() < 0.5, compress=rng.random() < 0.5)
            case "restart":
                log.restart()
            case "read":
                read += log.read()
            case _:
                read += log.read_one()
    log.write(owed)
    assert read + log.read() == written
    assert not log.gaps and log.reader.behind == 0


@pytest.mark.parametrize("seed", range(int(os.environ.get("FOLLOW_SEEDS", 60))))
def test_every_line_is_read_once_when_slow_writers_add_to_rotated_files(log, seed):
    rng = random.Random(seed)
    log.block = rng.choice([7, 1 << 20])
    written, read, rotations = [], b"", 0
    for step in range(70):
        plain = [f".{n}" for n in range(1, rotations + 1) if os.path.exists(f"{log.path}.{n}")]
        match rng.choice(["write", "late", "rotate", "compress", "restart", "read", "read one"]):
            case "write" | "late" as kind:
                written += (lines := [b"%d.%d\n" % (step, n) for n in range(rng.randrange(1, 4))])
                log.write(b"".join(lines), rng.choice(plain) if plain and kind == "late" else "")
            case "rotate" if rotations < MAX_RETIRED:
                log.rotate(copy=rng.random() < 0.2)
                rotations += 1
            case "compress" if plain:
                log.compress(rng.choice(plain), keep_time=rng.random() < 0.5)
            case "restart":
                log.restart()
            case "read":
                read += log.read()
            case "read one":
                read += log.read_one()
    assert sorted((read + log.read()).splitlines(keepends=True)) == sorted(written)
    assert not log.gaps


@pytest.mark.parametrize("first", [b"one\n", b""])
@pytest.mark.parametrize("compressed", [False, True])
def test_late_lines_are_read_after_a_stop_also_from_a_file_rotated_empty(log, first, compressed):
    log.write(first)
    log.rotate()
    log.write(b"two\n")
    assert log.read() == first + b"two\n"
    log.restart()
    log.write(b"late\n", ".1")
    log.write(b"three\n")
    if compressed:
        log.compress(".1")
    assert log.read() == b"late\nthree\n"
    log.restart()
    assert log.read() == b""


def test_a_late_line_does_not_hide_the_rotation_after_its_own(log):
    log.write(b"one\n")
    log.read()
    log.rotate()
    log.write(b"two\n")
    log.rotate()
    log.write(b"late\n", ".2")
    assert log.read_one() == b"late\n"
    log.restart()
    assert log.read() == b"two\n"


def test_another_file_that_is_given_the_inode_is_not_read(log):
    log.write(b"one\n")
    log.read()
    log.restart()
    log.rotate(copy=True, compress=True)
    log.path.rename(f"{log.path}.other")
    log.write(b"foreign\n", ".other")
    log.write(b"two\n")
    assert log.read() == b"two\n"


def test_half_a_line_waits_for_the_rest(log):
    log.write(b"one\ntw")
    assert (log.read(), log.read()) == (b"one\n", b"")
    log.write(b"o\n")
    assert log.read() == b"two\n"


def test_a_last_line_with_no_ending_is_read_once_its_file_is_finished(log):
    log.write(b"one\ntwo")
    log.rotate()
    assert log.read() == b"one\n"
    log.write(b"three\n")
    assert log.read() == b"twothree\n"
    assert log.reader.position.line == 1


def test_a_renamed_file_is_followed_while_it_is_still_being_written(log):
    log.write(b"one\n")
    log.read()
    log.path.rename(f"{log.path}.old")
    log.write(b"four\n")
    with open(f"{log.path}.old", "ab", buffering=0) as lagging:
        for line in (b"two\n", b"three\n"):
            lagging.write(line)
            assert log.read() == line
    log.touch(".old")
    log.restart()
    assert log.read() == b"four\n"


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("compressed", [False, True])
def test_lines_added_long_after_a_rename_are_read_once(log, stopped, compressed):
    def read():
        if stopped:
            log.restart()
        return log.read()

    log.write(b"one\n")
    assert read() == b"one\n"
    log.rotate()
    log.write(b"two\n")
    assert read() == b"two\n"
    log.write(b"late\n", ".1")
    assert read() == b"late\n"
    log.write(b"later\n", ".1")
    log.rotate()
    if compressed:
        log.compress(".2")
    log.write(b"three\n")
    assert sorted(read().split()) == [b"later", b"three"]
    assert (read(), log.gaps) == (b"", [])


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("new", [b"c\n", b"ccc\nddd\n", b"a longer line than before\n"])
def test_a_truncated_file_is_read_from_its_top_however_far_it_has_grown_back(log, new, stopped):
    log.write(b"aaa\nbbb\n")
    log.read()
    if stopped:
        log.restart()
    log.path.write_bytes(new)
    assert (log.read(), len(log.gaps)) == (new, 1)


def test_a_writer_that_keeps_its_offset_through_a_truncation_loses_nothing(log):
    with log.path.open("wb", buffering=0) as writer:
        writer.write(b"one\n" * 600_000)
        log.read()
        os.truncate(log.path, 0)
        writer.write(b"two\n")
    assert log.read() == b"two\n"
    log.restart()
    log.write(b"three\n")
    assert log.read() == b"three\n"


def test_a_deleted_file_is_read_to_its_end(log):
    log.write(b"one\n")
    log.read()
    log.write(b"two\n")
    log.path.unlink()
    assert log.read() == b"two\n"
    log.write(b"three\n")
    assert (log.read(), log.gaps) == (b"three\n", [])


def test_a_file_replaced_by_a_longer_copy_is_not_read_again(log):
    log.write(b"one\n")
    log.read()
    log.write(b"one\ntwo\n", ".new")
    os.replace(f"{log.path}.new", log.path)
    assert log.read() == b"two\n"


def test_older_rotations_and_other_files_are_left_alone(tmp_path):
    for name in ("app.log.1", "app-2024-01-01.log"):
        (tmp_path / name).write_bytes(b"old\n")
        os.utime(tmp_path / name, (1, 1))
    log = Log(tmp_path)
    log.write(b"one\n")
    log.path.rename(tmp_path / "app-2024-01-02.log")
    for name in ("app-labels.log", "app.log.bak", "other.log.1"):
        (tmp_path / name).write_bytes(b"other\n")
    log.write(b"two\n")
    assert log.read() == b"one\ntwo\n"
    log.reader.close()


def test_an_endless_line_is_cut_down_and_the_next_is_intact(log):
    log.write(b"x" * (5 * MAX_LINE_BYTES) + b"\nnext\n")
    long, following, _ = log.read().split(b"\n")
    assert MAX_LINE_BYTES < len(long) < 2 * MAX_LINE_BYTES and following == b"next"
    log.restart()
    log.write(b"more\n")
    assert (log.read(), log.gaps) == (b"more\n", [])


def test_a_damaged_rotation_is_named(log):
    log.write(gzip.compress(b"one\n")[:-9], ".1.gz")
    with pytest.raises(ConnectorError, match=r"app\.log\.1\.gz is damaged"):
        log.read()


def test_a_path_that_is_no_file_is_refused(tmp_path):
    for path, why in ((tmp_path, "not a plain file"), (tmp_path / "typo", "no such file")):
        with pytest.raises(ConnectorError, match=why):
            Follower(path, None, print)
