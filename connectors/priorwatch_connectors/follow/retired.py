"""Rotated files that were read to their end, and that a slow writer may yet add to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from priorwatch_connectors.follow.rotation import Generation, Rotations
from priorwatch_connectors.follow.source import Block, Cut, Position, Source, open_at

MAX_RETIRED = 16


@dataclass
class _Place:
    position: Position
    """Its inode is 0 once nothing more can come. It then only tells its compressed copy."""
    source: Source | None = None

    def reopen(self, files: Iterable[Generation]) -> bool:
        self.source = open_at(files, self.position)
        return self.source is not None

    def end(self) -> None:
        self.position = self.position._replace(inode=0)

    def close(self) -> None:
        if self.source:
            self.source.close()
        self.source = None


class Retired:
    """The last ``MAX_RETIRED`` such files of a log, resumed at ``positions``."""

    def __init__(self, rotations: Rotations, positions: Sequence[Position]) -> None:
        self._rotations = rotations
        self._places = [_Place(position) for position in positions]

    @property
    def positions(self) -> list[Position]:
        """How far each has been read."""
        return [place.position for place in self._places]

    def add(self, sources: Iterable[Source], since: int) -> None:
        """Take over some files. One modified after ``since`` is kept, or it would seem unread."""
        self._places += (_Place(s.position._replace(inode=s.inode), s) for s in sources)
        for place in sorted(self._places, key=lambda each: each.position.modified)[:-MAX_RETIRED]:
            if place.position.modified <= since:
                self._forget(place)

    def reopen(self) -> None:
        """After a restart, find those that had been read from, compressed or not."""
        for place in self._lost(begun=True):
            files = self._rotations.find(place.position.inode)
            live = self._rotations.path
            if not place.reopen(f for f in files if f.path != live and not self.holds(f)):
                place.end()

    def reopen_empty(self, passed: Sequence[Generation], now: Position) -> None:
        """Then find those that were empty, among the files ``passed`` in the order of reading.

        One that has been compressed has nothing to be told by, but that it is no other file.
        """
        plain = {file.inode: file for file in passed if not (file.packed or self.holds(file))}
        for place in self._lost(begun=False):
            if file := plain.get(place.position.inode):
                place.reopen([file])
        lost = self._lost(begun=False)
        for file in passed if lost else ():
            if file.packed and file.modified >= now.modified and not self.knows(file):
                start = Position(file.inode, file.modified, serial=self.last_serial(now) + 1)
                self._places.append(_Place(start, Source(file.path, start)))
        for place in lost:
            self._forget(place)

    def last_serial(self, now: Position) -> int:
        """The highest that is in use."""
        return max(at.serial for at in (now, *self.positions))

    def take(self, cut: Cut, about: int) -> Block | None:
        """Lines that have been added to one of them."""
        for place in self._places.copy():
            if source := place.source:
                gone = source.deleted()
                if block := source.take(cut, about, gone or source.settled()):
                    place.position = source.position
                    return block
                if gone or source.stale:
                    place.close()
                if not place.source or (source.packed and source.settled()):
                    place.end()
                    if not place.position.offset:
                        self._forget(place)
        return None

    def holds(self, file: Generation) -> bool:
        """Whether this is one of them. A late line makes it look newer than its successors."""
        for place in self._places:  # Asked of every file in the folder, so kept plain and quick.
            if place.source and place.source.inode == file.inode and place.source.intact():
                return True
        return False

    def knows(self, file: Generation) -> bool:
        """Whether this is one of them, or the compressed copy of one."""
        closed = (p for p in self._places if p.position.offset and not p.source)
        return self.holds(file) or (file.packed and any(place.reopen([file]) for place in closed))

    def disturbed(self) -> bool:
        """Whether one was deleted since ``take``, so that its copy would not be known."""
        return any(source.deleted() for source in self._sources())

    def close(self) -> None:
        """Let go of the files."""
        for place in self._places:
            place.close()

    def _sources(self) -> list[Source]:
        return [place.source for place in self._places if place.source]

    def _lost(self, *, begun: bool) -> list[_Place]:
        lost = (place for place in self._places if place.position.inode and not place.source)
        return [place for place in lost if bool(place.position.offset) == begun]

    def _forget(self, place: _Place) -> None:
        place.close()
        self._places.remove(place)
