"""A folder of append-only outputs that move together with a checkpoint.

A commit writes the new output to a journal, replaces the checkpoint (the moment that counts),
appends to the outputs and deletes the journal. After a crash the journal is finished if the
checkpoint is its own, and thrown away if not. Outputs are never cut back, so whoever reads
them as they grow sees each line once.
"""

import fcntl
import math
import os
import time
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from priorwatch_connectors.errors import ConnectorError

STATE_FOLDER = "state"
_NAME = b"priorwatch store "
_MAGIC = _NAME + b"1\n"

T = TypeVar("T")


class _Checkpoint(msgspec.Struct):
    commit: int
    state: bytes
    sizes: dict[str, int] = {}
    """Of the outputs, once they are flushed."""


class _Journal(msgspec.Struct):
    commit: int
    appends: dict[str, tuple[int, bytearray]]
    """By file name: its size before, and what is added."""


class Store:
    """A context manager that holds the folder's lock. Call ``load`` and ``flush`` first."""

    def __init__(self, folder: Path, outputs: Sequence[str]) -> None:
        self.folder = folder
        self.checkpoint = folder / STATE_FOLDER / "checkpoint"
        self._journal = folder / STATE_FOLDER / "journal"
        self._outputs = outputs
        self._commit = 0

    def __enter__(self) -> Self:
        try:
            self.checkpoint.parent.mkdir(parents=True, exist_ok=True)
            self._lock = (self.checkpoint.parent / "lock").open("ab")
        except OSError as error:
            raise ConnectorError(f"cannot write in {self.folder}: {error.strerror}") from None
        # A second try, because `in_use` takes the lock for an instant.
        for pause in (0, 0.1):
            time.sleep(pause)
            if _try_lock(self._lock.fileno(), fcntl.LOCK_EX):
                return self
        self._lock.close()
        raise ConnectorError(f"another priorwatch is already writing in {self.folder}")

    def __exit__(self, *_: object) -> None:
        self._lock.close()

    def load(self) -> bytes | None:
        """The state of the last commit; None in a folder that has never been used."""
        if not self.checkpoint.exists():
            if used := [name for name in self._outputs if self._size(name)]:
                raise ConnectorError(
                    f"{self.folder / used[0]} exists, but {self.checkpoint} does not; "
                    "choose an empty folder"
                )
            return None
        stored = _read(self.checkpoint, _Checkpoint)
        self._commit = stored.commit
        for name in self._outputs:
            if self._size(name) > stored.sizes.get(name, math.inf):
                raise ConnectorError(
                    f"{self.folder / name} goes further than {self.checkpoint}, so rows would be "
                    "repeated; restore both from one backup, or move that output aside"
                )
        return stored.state

    def commit(self, state: bytes, appends: Mapping[str, bytearray]) -> None:
        """Store ``state``, with what ``flush`` will append. After an ``OSError``, call it again."""
        number = self._commit + 1
        sizes = {name: self._size(name) for name in self._outputs}
        entries = {name: (sizes[name], data) for name, data in appends.items() if data}
        sizes |= {name: start + len(data) for name, (start, data) in entries.items()}
        _write(self._journal, _Journal(number, entries))
        _write(self.checkpoint, _Checkpoint(number, state, sizes))
        self._commit = number

    def flush(self) -> None:
        """Bring the outputs up to the last commit. It must succeed before the next one."""
        if not self._journal.exists():
            return
        journal = _read(self._journal, _Journal)
        if journal.commit == self._commit:
            for name in self._outputs:
                _append(self.folder / name, *journal.appends.get(name, (0, bytearray())))
            _sync(self.folder)
        self._journal.unlink()

    def _size(self, name: str) -> int:
        try:
            return (self.folder / name).stat().st_size
        except FileNotFoundError:
            return 0


def in_use(folder: Path) -> bool:
    """Whether a process holds a ``Store`` on this folder."""
    try:
        with (folder / STATE_FOLDER / "lock").open("rb") as lock:
            return not _try_lock(lock.fileno(), fcntl.LOCK_SH)
    except (FileNotFoundError, NotADirectoryError):
        return False


def write_atomically(path: Path, *pieces: bytes) -> None:
    """After a crash, ``path`` holds what it did before or all of ``pieces``."""
    draft = path.with_name(f"{path.name}.part")
    try:
        with draft.open("wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    _sync(path.parent)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _write(path: Path, content: object) -> None:
    body = msgspec.msgpack.encode(content)
    write_atomically(path, _MAGIC, zlib.crc32(body).to_bytes(4), body)


def _read(path: Path, shape: type[T]) -> T:
    data = memoryview(path.read_bytes())
    head, body = data[: len(_MAGIC) + 4], data[len(_MAGIC) + 4 :]
    version = bytes(head).removeprefix(_NAME).partition(b"\n")[0]
    if version.isdigit() and int(version) > 1:
        raise ConnectorError(
            f"{path} has format version {int(version)}, from a newer release; upgrade priorwatch"
        )
    if head != _MAGIC + zlib.crc32(body).to_bytes(4):
        raise ConnectorError(
            f"{path} is damaged; restore the folder from a backup, "
            "or choose an empty one to start again"
        )
    return msgspec.msgpack.decode(body, type=shape)


def _append(path: Path, start: int, data: bytearray) -> None:
    """Add what is missing of ``data``. A file that was rotated meanwhile gets all of it."""
    with path.open("a+b") as file:
        if data:
            there = os.pread(file.fileno(), len(data), start)
            file.write(memoryview(data)[len(there) :] if data.startswith(there) else data)
            file.flush()
            os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
