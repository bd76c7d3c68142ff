"""The log of the past, in a file beside the checkpoint."""

import os
import zlib
from pathlib import Path

import msgspec
import structlog

from priorwatch.runtime.daemon.past import LogEntry, Past
from priorwatch_connectors.follow.store import write_atomically


class HistoryEnd(msgspec.Struct, frozen=True):
    """What a checkpoint counts as its history. Anything beyond was never committed."""

    generation: int = 0
    size: int = 0


class HistoryFile:
    """Entries are zlib streams, one after another. A log that starts over gets a new file."""

    def __init__(self, folder: Path, committed: HistoryEnd) -> None:
        self._folder, self.extent = folder, committed

    def load(self) -> Past:
        """The past. Its loss changes no result, so that is no reason to stop scoring."""
        past, path, size = Past(), self._path(self.extent), self.extent.size
        try:
            rest = path.read_bytes()[:size] if size else b""
            if len(rest) < size:
                raise ValueError("it is cut short")
            while rest:
                reader = zlib.decompressobj()
                past.replay(reader.decompress(rest))
                rest = reader.unused_data
        except (OSError, ValueError, zlib.error) as error:
            message = "the live page's history cannot be read, and starts afresh"
            structlog.get_logger().warning(message, file=str(path), error=str(error))
            return Past()
        return past

    def write(self, entry: LogEntry) -> None:
        """Store an entry before the checkpoint. After an ``OSError``, call it again."""
        data, last = zlib.compress(entry.data, 1), self.extent
        if entry.number == 0:
            new = HistoryEnd(last.generation + 1, len(data))
            write_atomically(self._path(new), data)
        else:
            new = HistoryEnd(last.generation, last.size + len(data))
            with open(os.open(self._path(new), os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.seek(last.size)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        self.extent = new

    def tidy(self) -> None:
        """Once a checkpoint names a new file, remove the others."""
        for path in set(self._folder.glob("history.*")) - {self._path(self.extent)}:
            path.unlink(missing_ok=True)

    def _path(self, extent: HistoryEnd) -> Path:
        return self._folder / f"history.{extent.generation}"
