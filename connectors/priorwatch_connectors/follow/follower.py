"""Reads each line of a growing log once, through rotation, truncation and restarts.

A place in the log is known by the bytes just before it. Names change, inodes are reused and a
truncated file grows again, so none of those can be trusted alone.
"""

import gzip
import os
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias, cast

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.follow.rotation import Generation, generations

MAX_LINE_BYTES = 4 << 20
"""A longer line comes out with its middle removed, but still longer than this."""
SETTLE_SECONDS = 2.0
"""How long a rotated file must lie unchanged before it counts as finished."""
_MARK_BYTES = 1024
_COARSEST_TIME = 2 * 10**9

Cut: TypeAlias = Callable[[bytes, bool], int]
"""Given whole lines and whether they start a file: how many bytes of them are whole records."""


class Position(NamedTuple):
    """The end of what has been read."""

    inode: int = 0
    modified: int = 0
    offset: int = 0
    line: int = 0
    mark: bytes = b""


class Block(NamedTuple):
    """Whole lines, of which the first is number ``line`` in its file, counting from 1."""

    data: bytes
    line: int


class Follower:
    """Resumes at ``position``; without one, starts at the top of the file now at ``path``."""

    def __init__(self, path: Path, position: Position | None, on_gap: Callable[[], None]) -> None:
        if position is None:
            if not path.is_file():
                why = "not a plain file" if path.exists() else "no such file; it may start empty"
                raise ConnectorError(f"cannot follow {path}: {why}")
            older = generations(path, 0)[:-1]
            position = Position(modified=older[-1].modified if older else 0)
        self.path = path
        self.position = position
        self._on_gap = on_gap
        self._source: _Source | None = None
        self._waiting_bytes = 0

    @property
    def behind(self) -> int:
        """About how many bytes are unread."""
        return self._waiting_bytes + (self._source.unread() if self._source else 0)

    def read(self, cut: Cut, about: int = 1 << 20) -> Block | None:
        """The next lines, up to ``about`` so many bytes, or None if there are none yet."""
        try:
            block = self._read(cut, about)
        except FileNotFoundError:  # Rotated under our hands: the next call sees the outcome.
            return None
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise ConnectorError(f"cannot read {self.path} or a rotation of it: {reason}") from None
        if block and self._source:
            self.position = self._source.position
        return block

    def close(self) -> None:
        """Let go of the file."""
        self._use(None)

    def _read(self, cut: Cut, about: int) -> Block | None:
        if source := self._source:
            if block := source.take(cut, about):
                return block
            if source.stale:
                self._use(None)
            elif source.is_at(self.path):
                self._waiting_bytes = 0
                return None
        files = generations(self.path, self.position.inode)
        later = [file for file in self._locate(files) if file.size]
        self._waiting_bytes = sum(file.size for file in later)
        if source := self._source:
            # A writer goes on with a renamed file until it is told to open the new one.
            finished = bool(later) and source.settled()
            block = source.take(cut, about, finished)
            if block or not finished or source.stale:
                return block
        for file in later:
            fresh = _Source(file.path, Position())
            block = fresh.take(cut, about, file is not later[-1] and fresh.settled())
            undisturbed = _names(files) == _names(generations(self.path, self.position.inode))
            if block and undisturbed:
                if self._source is None and self.position.offset:
                    self._on_gap()
                self._use(fresh)
                self._waiting_bytes -= file.size
                return block
            settled = fresh.settled()
            fresh.close()
            if not (undisturbed and settled):
                break
        self._waiting_bytes = 0
        return None

    def _locate(self, files: list[Generation]) -> list[Generation]:
        """Open the file that holds the position, if it is not open. Gives the files after it."""
        at, source = self.position, self._source
        inodes = [file.inode for file in files]
        if source and source.inode in inodes:
            return files[inodes.index(source.inode) + 1 :]
        for file in sorted(files, key=lambda file: file.inode != at.inode) if at.offset else ():
            if file.inode == at.inode or file.modified >= at.modified - _COARSEST_TIME:
                found = _Source(file.path, at)
                if found.inode == file.inode and found.resume():
                    self._use(found)
                    return files[files.index(file) + 1 :]
                found.close()
                if found.inode != file.inode:
                    raise FileNotFoundError
        return [file for file in files if file.modified > at.modified or file.path == self.path]

    def _use(self, source: "_Source | None") -> None:
        if self._source:
            self._source.close()
        self._source = source


def _names(files: list[Generation]) -> list[tuple[Path, int]]:
    return [(file.path, file.inode) for file in files]


class _Source:
    """One open file, read forwards from a position."""

    def __init__(self, path: Path, position: Position) -> None:
        self._raw = path.open("rb", buffering=0)
        self._packed = path.suffix == ".gz"
        self._file = cast(BinaryIO, gzip.GzipFile(fileobj=self._raw) if self._packed else self._raw)
        self.inode = self._stat().st_ino
        self.position = position
        self.stale = False
        """Whether what was read is no longer there: the file has been truncated."""
        self._held = b""
        self._end, self._seen = position.offset, position.mark

    def close(self) -> None:
        self._raw.close()

    def resume(self) -> bool:
        """Go to the position, and say whether this is the file that it was taken in."""
        self._file.seek(self._end - len(self._seen))
        return self._file.read(len(self._seen)) == self._seen

    def is_at(self, path: Path) -> bool:
        with suppress(FileNotFoundError):
            return path.stat().st_ino == self.inode
        return False

    def settled(self) -> bool:
        return abs(time.time() - self._stat().st_mtime) >= SETTLE_SECONDS

    def unread(self) -> int:
        return max(0, self._stat().st_size - self._raw.tell())

    def take(self, cut: Cut, about: int, finished: bool = False) -> Block | None:
        """The next whole records; or if the file is ``finished``, whatever it ends with."""
        while data := self._more(about):
            # A writer that keeps its offset through a truncation leaves a hole of zeros.
            self._held += data if self._held else data.lstrip(b"\0")
            whole = self._held.rfind(b"\n") + 1
            if whole and (size := cut(self._held[:whole], not self.position.line)):
                return self._release(size)
            if whole and len(self._held) > MAX_LINE_BYTES:
                return self._release(whole)
            if len(self._held) > MAX_LINE_BYTES + _MARK_BYTES:
                self._held = self._held[:MAX_LINE_BYTES] + self._held[-_MARK_BYTES:]
        if finished and self._held and not self.stale:
            return self._release(len(self._held))
        return None

    def _more(self, size: int) -> bytes:
        data = self._file.read(size)
        # Checked after the read, so that a truncation between the two cannot slip through.
        start = self._end - len(self._seen)
        if not self._packed and os.pread(self._raw.fileno(), len(self._seen), start) != self._seen:
            self.stale = True
            return b""
        self._end += len(data)
        self._seen = (self._seen + data[-_MARK_BYTES:])[-_MARK_BYTES:]
        return data

    def _release(self, size: int) -> Block:
        data, self._held, old = self._held[:size], self._held[size:], self.position
        offset = self._end - len(self._held)
        before = old.mark if offset - size == old.offset else b""
        mark = (before + data[-_MARK_BYTES:])[-_MARK_BYTES:]
        lines = old.line + data.count(b"\n") + (not data.endswith(b"\n"))
        self.position = Position(self.inode, self._stat().st_mtime_ns, offset, lines, mark)
        return Block(data, old.line + 1)

    def _stat(self) -> os.stat_result:
        return os.fstat(self._raw.fileno())
