"""Finds the files that a log has been rotated into."""

import os
import re
import stat
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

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

    @property
    def packed(self) -> bool:
        return self.path.suffix == ".gz"


def generations(path: Path, inode: int) -> list[Generation]:
    """Oldest first, ending with ``path`` itself if it exists.

    For ``a.log`` these are the likes of ``a.log.1``, ``a.log-20240131.gz`` and ``a.1.log``, and
    the file with ``inode`` whatever it is now called.
    """
    stem, suffix, stamp = re.escape(path.stem), re.escape(path.suffix), r"[._-](\d[\d._:TZ-]*)"
    rotated = re.compile(rf"{stem}(?:{suffix}{stamp}|{stamp}{suffix})(?:\.gz)?")
    entries = {}
    with suppress(FileNotFoundError), os.scandir(path.parent) as folder:
        entries = {entry.name: entry for entry in folder}
    live = _describe(path, named=True)
    ranked = []
    for name, entry in entries.items():
        match = rotated.fullmatch(name)
        being_compressed = name.endswith(".gz") and name[:-3] in entries
        if being_compressed or not (match or entry.inode() == inode):
            continue
        found = _describe(_path_of(entry.path), named=bool(match))
        if found and not (live and live.inode == found.inode):
            # Where times tie, a higher counter is older and a later date is newer.
            number = (match[1] or match[2]) if match else ""
            counter = int(number) if number.isdecimal() and len(number) < 6 else 0
            ranked.append((found.modified, -counter, found))
    return [found for *_, found in sorted(ranked)] + ([live] if live else [])


def _describe(path: Path, *, named: bool) -> Generation | None:
    with suppress(FileNotFoundError):
        if stat.S_ISREG((info := path.stat()).st_mode):
            return Generation(path, info.st_ino, info.st_mtime_ns, info.st_size, named)
    return None
