"""Reads each line of a growing log once, through rotation, truncation and restarts.

A place in the log is known by the bytes just before it. Names change, inodes are reused and a
truncated file grows again, so none of those can be trusted alone.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.follow.retired import MAX_RETIRED, Retired
from priorwatch_connectors.follow.rotation import Generation, Rotations
from priorwatch_connectors.follow.source import (
    SETTLE_SECONDS,
    Block,
    Cut,
    Position,
    Source,
    open_at,
)


class Follower:
    """Resumes at ``position``; without one, starts at the top of the file now at ``path``.

    To resume, store ``position``, ``retired.positions`` and ``olddirs``. Every file that is yet to
    be begun was modified after ``position.modified``, so late lines in a rotation do not move that.
    ``on_gap`` is told the cause whenever it moves on, and lines may have gone unread.
    """

    def __init__(
        self,
        path: Path,
        position: Position | None,
        on_gap: Callable[[str], None],
        retired: Sequence[Position] = (),
        olddirs: Sequence[Path] = (),
    ) -> None:
        self._rotations = rotations = Rotations(path, olddirs)
        if position is None:
            if not path.is_file():
                why = "not a plain file" if path.exists() else "no such file; it may start empty"
                raise ConnectorError(f"cannot follow {path}: {why}")
            older = rotations.find(0, rotations.subfolders())[:-1]
            position = Position(modified=older[-1].modified if older else 0)
        self.path = path
        self.position = position
        self.retired = Retired(rotations, retired)
        self._on_gap = on_gap
        self._source: Source | None = None
        self._waiting_bytes = 0
        self._resumed = False
        self._seen_inode, self._seen_at = 0, time.monotonic()
        self._unwatched = False
        """Whether the log was replaced while no look was taken, and so perhaps more than once."""

    @property
    def behind(self) -> int:
        """About how many bytes are unread."""
        return self._waiting_bytes + (self._source.unread() if self._source else 0)

    @property
    def olddirs(self) -> list[Path]:
        """The other folders that the log is known to be rotated into."""
        return self._rotations.olddirs

    def read(self, cut: Cut, about: int = 1 << 20) -> Block | None:
        """The next lines, up to ``about`` so many bytes, or None if there are none yet."""
        try:
            self._look()
            if not self._resumed:
                self._resume()
            return self.retired.take(cut, about) or self._read(cut, about)
        except FileNotFoundError:  # Rotated under our hands: the next call sees the outcome.
            return None
        except OSError as error:
            raise ConnectorError(
                f"cannot read {error.filename or self.path}: {error.strerror}"
            ) from None

    def close(self) -> None:
        """Let go of the files."""
        self._use(None)
        self.retired.close()

    def _look(self) -> None:
        now, inode = time.monotonic(), 0
        with suppress(FileNotFoundError):
            inode = self.path.stat().st_ino
        if self._seen_inode not in (0, inode) and now - self._seen_at > SETTLE_SECONDS:
            self._unwatched = True
        self._seen_inode, self._seen_at = inode, now

    def _files(self) -> list[Generation]:
        # Until a line has been read, there is nothing to tell an olddir by.
        also = () if self.position.offset else self._rotations.subfolders()
        return self._rotations.find(self.position.inode, also)

    def _find_olddir(self, at: Position) -> bool:
        """Look further afield for the file that ``at`` was taken in, and remember its folder."""
        rotations, source = self._rotations, self._source
        if source and (folder := source.folder()) and rotations.remember(folder):
            return True
        if not (at.offset and (subfolders := rotations.subfolders())):
            return False
        for file in rotations.find(at.inode, subfolders):
            if file.path.parent in subfolders and (found := open_at([file], at)):
                found.close()
                return rotations.remember(file.path.parent)
        return False

    def _resume(self) -> None:
        for at in (self.position, *self.retired.positions):
            self._find_olddir(at)
        self.retired.reopen()
        files = self._files()
        later, inode = self._locate(files), self._source and self._source.inode
        passed = [file for file in files if file.named and file.inode != inode]
        self.retired.reopen_empty([file for file in passed if file not in later], self.position)
        self._resumed = True

    def _read(self, cut: Cut, about: int) -> Block | None:
        if source := self._source:
            if block := source.take(cut, about):
                return self._advance(source, block)
            if source.stale:
                self._use(None)
            elif source.is_at(self.path):
                self._waiting_bytes, self._unwatched = 0, False
                return None
        later = self._locate(files := self._files())
        if not self._own(files) and self._find_olddir(self.position):
            later = self._locate(files := self._files())
        later = [file for file in later if not self.retired.knows(file)]
        self._waiting_bytes = sum(file.size for file in later)
        if source := self._source:
            # A writer goes on with a renamed file until it is told to open the new one.
            finished = bool(self._waiting_bytes) and source.settled()
            if block := source.take(cut, about, finished):
                return self._advance(source, block)
            if not finished or source.stale:
                return None
        block = self._begin(files, later, cut, about)
        self._waiting_bytes *= bool(block)
        return block

    def _begin(
        self, files: list[Generation], later: list[Generation], cut: Cut, about: int
    ) -> Block | None:
        """Move on to the first of the ``later`` files that has a record."""
        serial = self.retired.last_serial(self.position)
        starts = [Position(0, file.modified, serial=serial + n) for n, file in enumerate(later, 1)]
        written = [index for index, file in enumerate(later) if file.size]
        for index in written:
            file = later[index]
            with ExitStack() as stack:
                fresh = stack.enter_context(closing(Source(file.path, starts[index])))
                block = fresh.take(cut, about, index < written[-1] and fresh.settled())
                empty = [
                    stack.enter_context(closing(Source(later[each].path, starts[each])))
                    for each in range(index if block else 0)[-MAX_RETIRED:]
                ]
                now = self._files()
                if _names(files) != _names(now) or self.retired.disturbed():
                    break
                if block:
                    stack.pop_all()
                    if cause := self._gap(files, file):
                        self._on_gap(cause)
                    # Late lines can make a rotated file newer than the log itself.
                    since = min(file.modified, later[-1].modified - (file != later[-1]))
                    self.retired.add(filter(None, (*empty, self._source)), since)
                    self._source, self.position = fresh, Position(modified=since)
                    self._waiting_bytes -= file.size
                    return self._advance(fresh, block)
                if not self.position.offset and fresh.holds_bare_returns():
                    raise ConnectorError(
                        f"cannot follow {self.path}: its lines end with a carriage return alone; "
                        "have them written with line feeds"
                    )
                if not fresh.settled():
                    break
        return None

    def _own(self, files: list[Generation]) -> Generation | None:
        return next((f for f in files if self._source and f.inode == self._source.inode), None)

    def _gap(self, files: list[Generation], following: Generation) -> str | None:
        """Why lines may lie between the position and the ``following`` file, if they may."""
        if not self.position.offset:
            return None
        if not self._source:
            return "it was truncated, replaced or rotated, and no copy of it was found"
        if (own := self._own(files)) is None:
            if self._unwatched or following.path != self.path:
                return "its rotations were deleted or moved away faster than they were read"
        elif 1 < own.counter < 100 and all(file.counter != own.counter - 1 for file in files):
            return f"the rotation after {own.path.name} is missing, or in an unknown format"
        return None

    def _advance(self, source: Source, block: Block) -> Block:
        modified = (source if source.is_at(self.path) else self).position.modified
        self.position = source.position._replace(modified=modified)
        return block

    def _locate(self, files: list[Generation]) -> list[Generation]:
        """Open the file that holds the position, if it is not open. Gives those yet to be begun."""
        at, files = self.position, [file for file in files if not self.retired.holds(file)]
        inodes = [file.inode for file in files]
        listed = self._source and self._source.inode in inodes
        if not listed and at.offset and (found := open_at(files, at)):
            self._use(found)
        source, own = self._source, len(files)
        if source and source.inode in inodes:
            own = inodes.index(source.inode)
            if files[own].path == self.path:
                return []
        return [
            file
            for index, file in enumerate(files)
            if file.named
            and index != own
            and (index > own or file.modified > at.modified or file.path == self.path)
        ]

    def _use(self, source: Source | None) -> None:
        if self._source:
            self._source.close()
        self._source = source


def _names(files: list[Generation]) -> list[tuple[Path, int]]:
    return [(file.path, file.inode) for file in files]
