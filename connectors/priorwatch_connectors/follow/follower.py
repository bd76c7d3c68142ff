"""Reads each line of a growing log once, through rotation, truncation and restarts.

A place in the log is known by the bytes just before it. Names change, inodes are reused and a
truncated file grows again, so none of those can be trusted alone.
"""

import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.follow.retired import Retired
from priorwatch_connectors.follow.rotation import Generation, generations
from priorwatch_connectors.follow.source import Block, Cut, Position, Source

_COARSEST_TIME = 2 * 10**9


class Follower:
    """Resumes at ``position``; without one, starts at the top of the file now at ``path``.

    To resume, store ``position`` and ``retired.positions``.
    """

    def __init__(
        self,
        path: Path,
        position: Position | None,
        on_gap: Callable[[], None],
        retired: Sequence[Position] = (),
    ) -> None:
        if position is None:
            if not path.is_file():
                why = "not a plain file" if path.exists() else "no such file; it may start empty"
                raise ConnectorError(f"cannot follow {path}: {why}")
            older = generations(path, 0)[:-1]
            position = Position(modified=older[-1].modified if older else 0)
        self.path = path
        self.position = position
        self.retired = Retired(path, retired)
        self._on_gap = on_gap
        self._source: Source | None = None
        self._waiting_bytes = 0

    @property
    def behind(self) -> int:
        """About how many bytes are unread."""
        return self._waiting_bytes + (self._source.unread() if self._source else 0)

    def read(self, cut: Cut, about: int = 1 << 20) -> Block | None:
        """The next lines, up to ``about`` so many bytes, or None if there are none yet."""
        try:
            if block := self.retired.take(cut, about):
                return block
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
        """Let go of the files."""
        self._use(None)
        self.retired.close()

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
        later = self._locate([file for file in files if not self.retired.holds(file)])
        later = [file for file in later if file.size and not self.retired.adopts(file)]
        self._waiting_bytes = sum(file.size for file in later)
        if source := self._source:
            # A writer goes on with a renamed file until it is told to open the new one.
            finished = bool(later) and source.settled()
            block = source.take(cut, about, finished)
            if block or not finished or source.stale:
                return block
        for file in later:
            fresh = Source(file.path, Position())
            block = fresh.take(cut, about, file is not later[-1] and fresh.settled())
            undisturbed = _names(files) == _names(generations(self.path, self.position.inode))
            if block and undisturbed:
                if self._source:
                    self.retired.add(self._source)
                elif self.position.offset:
                    self._on_gap()
                self._source = fresh
                self._waiting_bytes -= file.size
                return block
            settled = fresh.settled()
            fresh.close()
            if not self.position.offset and fresh.holds_bare_returns():
                raise ConnectorError(
                    f"cannot follow {self.path}: its lines end with a carriage return alone; "
                    "have them written with line feeds"
                )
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
                found = Source(file.path, at)
                if found.inode == file.inode and found.resume():
                    self._use(found)
                    return files[files.index(file) + 1 :]
                found.close()
                if found.inode != file.inode:
                    raise FileNotFoundError
        return [file for file in files if file.modified > at.modified or file.path == self.path]

    def _use(self, source: Source | None) -> None:
        if self._source:
            self._source.close()
        self._source = source


def _names(files: list[Generation]) -> list[tuple[Path, int]]:
    return [(file.path, file.inode) for file in files]
