"""One open file of a log, read forwards in whole records."""

import lzma
import os
import re
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.follow.rotation import UNPACKERS, Generation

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
    serial: int = 0
    """Tells one file of the log from another, whatever it is copied or compressed into."""


class Block(NamedTuple):
    """Whole lines, of which the first is number ``line`` in its file, counting from 1."""

    data: bytes
    line: int
    serial: int


class Source:
    """One open file, read forwards from a position."""

    def __init__(self, path: Path, position: Position) -> None:
        self._raw = path.open("rb", buffering=0)
        self.packed = path.suffix in UNPACKERS
        self._file: BinaryIO = UNPACKERS[path.suffix](self._raw) if self.packed else self._raw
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
        skip = self._end - len(self._seen)
        with self._unpacking():
            if not self.packed:
                self._file.seek(skip)
            while self.packed and skip and (data := self._file.read(min(skip, 1 << 20))):
                skip -= len(data)
            return self._file.read(len(self._seen)) == self._seen

    def is_at(self, path: Path) -> bool:
        with suppress(FileNotFoundError):
            return path.stat().st_ino == self.inode
        return False

    def folder(self) -> Path | None:
        """Where the file is now, or was when it was deleted. Only Linux tells."""
        with suppress(OSError):
            return Path(f"/proc/self/fd/{self._raw.fileno()}").readlink().parent
        return None

    def settled(self) -> bool:
        return abs(time.time() - self._stat().st_mtime) >= SETTLE_SECONDS

    def intact(self) -> bool:
        """Whether what was last read is still there."""
        start = self._end - len(self._seen)
        return self.packed or os.pread(self._raw.fileno(), len(self._seen), start) == self._seen

    def deleted(self) -> bool:
        return not self._stat().st_nlink

    def holds_bare_returns(self) -> bool:
        """Whether what is waiting for a line feed has lines that end otherwise."""
        return b"\n" not in self._held and bool(re.search(rb"[^\r]\r+[^\r]", self._held))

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
        if finished and self._held and not self.stale and not self._only_header(cut):
            return self._release(len(self._held))
        return None

    def _only_header(self, cut: Cut) -> bool:
        """Whether all that is held waits just for a first record. It would not tell the file."""
        unbegun = not self.position.line and self._held.endswith(b"\n")
        return unbegun and cut(self._held + b"x\n", True) > 0

    def _more(self, size: int) -> bytes:
        with self._unpacking():
            data = self._file.read(size)
        # Checked after the read, so that a truncation between the two cannot slip through.
        if not self.intact():
            self.stale = True
            return b""
        self._end += len(data)
        self._seen = (self._seen + data[-_MARK_BYTES:])[-_MARK_BYTES:]
        return data

    @contextmanager
    def _unpacking(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):  # The disk's fault, not the content's.
                raise
            raise ConnectorError(
                f"{self._raw.name} is damaged ({error}); replace it, or move it out of the folder "
                "to go on without its rows"
            ) from None

    def _release(self, size: int) -> Block:
        data, self._held, old = self._held[:size], self._held[size:], self.position
        offset = self._end - len(self._held)
        before = old.mark if offset - size == old.offset else b""
        mark = (before + data[-_MARK_BYTES:])[-_MARK_BYTES:]
        lines = old.line + data.count(b"\n") + (not data.endswith(b"\n"))
        modified = self._stat().st_mtime_ns
        self.position = Position(self.inode, modified, offset, lines, mark, old.serial)
        return Block(data, old.line + 1, old.serial)

    def _stat(self) -> os.stat_result:
        return os.fstat(self._raw.fileno())


def open_at(files: Iterable[Generation], at: Position) -> Source | None:
    """The one of ``files`` that a position was taken in, or a copy of it, ready to be read on."""
    for file in sorted(files, key=lambda file: file.inode != at.inode):
        if file.inode == at.inode or file.modified >= at.modified - _COARSEST_TIME:
            found = Source(file.path, at)
            if found.inode == file.inode and found.resume():
                return found
            found.close()
            if found.inode != file.inode:
                raise FileNotFoundError
    return None
