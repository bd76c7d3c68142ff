"""Rotated files that were read to their end, and that a slow writer may yet add to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from priorwatch_connectors.follow.rotation import Generation, generations
from priorwatch_connectors.follow.source import Block, Cut, Position, Source

MAX_RETIRED = 16


@dataclass
class _Place:
    position: Position
    source: Source | None = None

    def reopen(self, file: Generation) -> bool:
        self.source = Source(file.path, self.position)
        if not self.source.resume():
            self.close()
        return self.source is not None

    def close(self) -> None:
        if self.source:
            self.source.close()
        self.source = None


class Retired:
    """The last ``MAX_RETIRED`` such files of the log at ``path``, resumed at ``positions``."""

    def __init__(self, path: Path, positions: Sequence[Position]) -> None:
        self._path = path
        self._places = [_Place(position) for position in positions]
        self._unopened = self._places.copy()

    @property
    def positions(self) -> list[Position]:
        """How far each has been read."""
        return [place.position for place in self._places]

    def add(self, source: Source) -> None:
        """Take over a file."""
        self._places.append(_Place(source.position, source))
        if len(self._places) > MAX_RETIRED:
            self._places.pop(0).close()

    def take(self, cut: Cut, about: int) -> Block | None:
        """Lines that have been added to one of them."""
        while self._unopened:
            place = self._unopened[-1]
            for file in generations(self._path, place.position.inode):
                if file.inode == place.position.inode and file.path != self._path:
                    place.reopen(file)
            self._unopened.pop()
        for place in self._places:
            if source := place.source:
                gone = source.deleted()
                if block := source.take(cut, about, gone or source.settled()):
                    place.position = source.position
                    return block
                if gone or source.stale:
                    place.close()
        return None

    def holds(self, file: Generation) -> bool:
        """Whether this is one of them. A late line makes it look newer than its successors."""
        sources = (place.source for place in self._places if place.source)
        return any(source.inode == file.inode and source.intact() for source in sources)

    def adopts(self, file: Generation) -> bool:
        """Whether this is one of them that has been compressed, and is then read on from there."""
        closed = (place for place in self._places if not place.source)
        return file.path.suffix == ".gz" and any(place.reopen(file) for place in closed)

    def close(self) -> None:
        """Let go of the files."""
        for place in self._places:
            place.close()
