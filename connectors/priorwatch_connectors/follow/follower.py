"""Reads each line of a growing log once, through rotation, truncation and restarts.

A place in the log is known by the bytes just before it. Names change, inodes are reused and a
truncated file grows again, so none of those can be trusted alone.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.follow.retired import MAX_RETIRED, Retired
from priorwatch_connectors.follow.rotation import Generation, generations
from priorwatch_connectors.follow.source import Block, Cut, Position, Source, open_at


class Follower:
    """Resumes at ``position``; without one, starts at the top of the file now at ``path``.

    To resume, store ``position`` and ``retired.positions``. Every file that is yet to be begun
    was modified after ``position.modified``, so late lines in a rotated file do not move that.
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
        self._resumed = False

    @property
    def behind(self) -> int:
        """About how many bytes are unread."""
        return self._waiting_bytes + (self._source.unread() if self._source else 0)

    def read(self, cut: Cut, about: int = 1 << 20) -> Block | None:
        """The next lines, up to ``about`` so many bytes, or None if there are none yet."""
        try:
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

    def _resume(self) -> None:
        self.retired.reopen()
        files = generations(self.path, self.position.inode)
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
                self._waiting_bytes = 0
                return None
        files = generations(self.path, self.position.inode)
        later = [file for file in self._locate(files) if not self.retired.knows(file)]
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
                now = generations(self.path, self.position.inode)
                if _names(files) != _names(now) or self.retired.disturbed():
                    break
                if block:
                    stack.pop_all()
                    if self.position.offset and not self._source:
                        self._on_gap()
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
