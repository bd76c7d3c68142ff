"""Finds the files that a log has been rotated into."""

import bz2
import gzip
import lzma
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

UNPACKERS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".xz": lzma.open,
    ".bz2": bz2.open,
    ".zst": partial(pa.CompressedInputStream, compression="zstd"),
    ".lz4": partial(pa.CompressedInputStream, compression="lz4"),
}
"""By the ending of a compressed rotation."""

_STAMP = r"[._-](\d[\d._:TZ-]*)"
_DATED = re.compile(r"[._-](?:19|20)\d\d[._-]?[01]\d[._-]?[0-3]\d(?:[._:T-]?\d)*Z?")
_MOST_LINKS = 40
_MOST_OLDDIRS = 8
_MOST_SUBFOLDERS = 100
"""Past this none is searched, as an empty log has them listed at every look."""

_path_of = lru_cache(1 << 14)(Path)
"""A catch-up lists the folder twice for each file, and making paths would be most of that."""


class Generation(NamedTuple):
    """The log itself, or one of its rotated files."""

    path: Path
    inode: int
    modified: int
    size: int
    named: bool
    """False if only its inode speaks for it, which another file may have been given since."""
    counter: int = 0
    """The 2 of ``a.log.2``; 0 for a name with a date."""

    @property
    def packed(self) -> bool:
        return self.path.suffix in UNPACKERS


class Rotations:
    """The files of the log at ``path``: beside it, beside what it links to, and in ``olddirs``."""

    def __init__(self, path: Path, olddirs: Sequence[Path] = ()) -> None:
        self.path = path
        self.olddirs = list(dict.fromkeys(olddirs))

    def find(self, inode: int, also: Sequence[Path] = ()) -> list[Generation]:
        """Oldest first, ending with ``path`` itself if it exists.

        For ``a.log`` these are the likes of ``a.log.1``, ``a.log-20240131.gz`` and ``a.1.log``,
        and the file with ``inode`` whatever it is now called.
        """
        names = self._names()
        rotated = _pattern(tuple(name.name for name in names))
        listings = [_listing(folder) for folder in self._folders(names, also)]
        live = _describe(self.path, named=True)
        found: dict[int, Generation] = {}
        for entries in listings:
            for name, entry in entries.items():
                match = rotated.fullmatch(name)
                if not (match or entry.inode() == inode):
                    continue
                plain, _, ending = name.rpartition(".")
                if f".{ending}" in UNPACKERS and plain in entries:  # It is being compressed.
                    continue
                number = match[match.lastindex or 0] if match else ""
                counter = int(number) if number.isdecimal() and len(number) < 6 else 0
                file = _describe(_path_of(entry.path), named=bool(match), counter=counter)
                if file and not (live and live.inode == file.inode):
                    found[file.inode] = file
        # Where times tie, a higher counter is older and a later date is newer.
        older = sorted(found.values(), key=lambda file: (file.modified, -file.counter, file))
        return older + ([live] if live else [])

    def subfolders(self) -> list[Path]:
        """Those that could be an ``olddir``. One with a live log of this name is another's."""
        names = self._names()
        listings = map(_listing, dict.fromkeys(name.parent for name in names))
        found = [entry for each in listings for entry in each.values() if _is_folder(entry)]
        return [
            Path(entry).resolve()
            for entry in (found if len(found) <= _MOST_SUBFOLDERS else ())
            if not any(os.path.exists(Path(entry, name.name)) for name in names)
        ]

    def remember(self, folder: Path) -> bool:
        """Look in a folder that the log was rotated into from now on. False if it is not new."""
        if new := folder.resolve() not in self._folders(self._names(), ()):
            self.olddirs.append(folder)
            del self.olddirs[1:-_MOST_OLDDIRS]  # The first may be the user's own.
        return new

    def _names(self) -> list[Path]:
        """The path, then each that it leads to: any may be the one that is rotated."""
        names = [self.path]
        with suppress(OSError):
            while len(names) < _MOST_LINKS:
                names.append(names[-1].parent / names[-1].readlink())
        return names

    def _folders(self, names: list[Path], also: Sequence[Path]) -> list[Path]:
        folders = (*(name.parent for name in names), *self.olddirs, *also)
        return list(dict.fromkeys(folder.resolve() for folder in folders))


@lru_cache(64)
def _pattern(names: tuple[str, ...]) -> re.Pattern[str]:
    forms = "|".join(form for index, name in enumerate(names) for form in _forms(name, index > 0))
    return re.compile(f"(?:{forms})(?:{'|'.join(map(re.escape, UNPACKERS))})?")


def _forms(name: str, linked: bool) -> Iterator[str]:
    stem, suffix = map(re.escape, os.path.splitext(name))
    yield from (f"{stem}{suffix}{_STAMP}", f"{stem}{_STAMP}{suffix}")
    # A link that is moved from day to day: the other days are the rotations.
    if linked and (date := _DATED.search(name)):
        yield (
            re.escape(name[: date.start()]) + f"({_DATED.pattern})" + re.escape(name[date.end() :])
        )


def _listing(folder: Path) -> dict[str, os.DirEntry[str]]:
    with suppress(FileNotFoundError, PermissionError), os.scandir(folder) as entries:
        return {entry.name: entry for entry in entries}
    return {}


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):
        return entry.is_dir()
    return False


def _describe(path: Path, *, named: bool, counter: int = 0) -> Generation | None:
    with suppress(FileNotFoundError):
        if stat.S_ISREG((info := path.stat()).st_mode):
            return Generation(path, info.st_ino, info.st_mtime_ns, info.st_size, named, counter)
    return None
