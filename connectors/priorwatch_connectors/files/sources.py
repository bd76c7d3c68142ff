"""Finds the files that the user named, and reads each by its format."""

import glob
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.records import Unpacking
from priorwatch_connectors.files.rows import Rows
from priorwatch_connectors.files.sparse import FieldFolder
from priorwatch_connectors.files.text import read_block

STDIN = "-"
OPENS_JSON = re.compile(r"[\s\[]*\{|\s*\[[\d\[\]eE+., -]*\]\s*(\n|$)")
_LOG_NAME = re.compile(r"[^._].*\.(csv|tsv|jsonl|ndjson|json|parquet|parq|pq)(\.gz)?", re.I)
_PARTITION = re.compile(r"([^._=][^=]*)=(.*)|\d[\d_T:-]*")
"""A folder that holds part of a log: ``region=eu``, ``2024`` or ``2024-03-05``."""
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_OTHER_FORMATS = re.compile(
    rb"PK\x03\x04|\x28\xb5\x2f\xfd|\xd0\xcf\x11\xe0|BZh\d1A|\xfd7zXZ|ARROW1|Obj\x01|\x93NUMPY"
)


@dataclass(frozen=True)
class Reading:
    """How to read. A format or delimiter of None is told from the content."""

    is_wanted: Callable[[str], bool]
    """Recognises the names of columns, and so a CSV file's header."""
    paths: Collection[str] = ()
    format: str | None = None
    delimiter: str | None = None
    encoding: str = "utf-8-sig"
    unpack: Unpacking | None = None
    """Finds the events in a line of JSON."""
    unpack_cells: Callable[[Rows], Rows] = lambda rows: rows
    """Does the same for the rows of a table."""
    folder: FieldFolder = field(default_factory=FieldFolder)


def expand(patterns: Sequence[str]) -> list[str]:
    """The files named, in that order. Within a folder or pattern, part-9 precedes part-10."""
    files = []
    for pattern in patterns:
        if pattern == STDIN or os.path.exists(pattern):
            found = _logs_in(pattern) if pattern != STDIN and os.path.isdir(pattern) else [pattern]
            if not found:
                raise ConnectorError(
                    f"{pattern}: holds no log files named .csv, .jsonl or .parquet; "
                    f"to read others, give a pattern such as '{os.path.join(pattern, '**')}'"
                )
        elif not (found := _matches(pattern)):
            hint = "; only local files are read, so copy it or pipe it in" * ("://" in pattern)
            raise ConnectorError(f"{pattern}: no such file{hint}")
        files += sorted(found, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
    if files.count(STDIN) > 1:
        raise ConnectorError("standard input can be read only once")
    return files


def _matches(pattern: str) -> list[str]:
    found = set()
    for path in glob.glob(pattern, recursive=True):
        found.update([path] if os.path.isfile(path) else _logs_at(path))
    return sorted(found)


def _logs_in(folder: str) -> list[str]:
    try:
        names = os.listdir(folder)
    except OSError as error:
        raise ConnectorError(f"{folder}: {error.strerror}") from None
    return [log for name in names for log in _logs_at(os.path.join(folder, name))]


def _logs_at(path: str) -> list[str]:
    """Folders of other names are left alone: one may hold an earlier run's results."""
    named = _LOG_NAME.fullmatch(name := Path(path).name)
    if os.path.isdir(path):
        return _logs_in(path) if named or _PARTITION.fullmatch(name) else []
    return [path] if named else []


def _partition_values(path: str) -> dict[str, str | None]:
    """The columns that a partitioned table keeps in the names of its folders."""
    folders = takewhile(bool, map(_PARTITION.fullmatch, Path(display_name(path)).parts[-2::-1]))
    return {
        unquote(each[1]): None if each[2] == _NULL_PARTITION else unquote(each[2])
        for each in list(folders)[::-1]
        if each and each[1]
    }


def display_name(path: str) -> str:
    """What to call a file in messages and records."""
    return "standard input" if path == STDIN else os.fsencode(path).decode(errors="replace")


def copy_pipes(files: Sequence[str], folder: Path) -> dict[str, str]:
    """Save in ``folder`` the files that can be read only once. Gives the path of each copy."""
    copies = {}
    for index, path in enumerate(files):
        if path == STDIN or Path(path).is_fifo():
            copies[path] = str(folder / f"pipe-{index}")
            with _open(path) as pipe, open(copies[path], "wb") as copy:
                shutil.copyfileobj(pipe, copy)
    return copies


def _open(path: str) -> AbstractContextManager[Any]:
    if path == STDIN and sys.stdin is None:
        raise ConnectorError("there is no standard input to read")
    return nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb")


def read_file(path: str, how: Reading, copy: str | None = None) -> Iterator[tuple[Rows, float]]:
    """Yield a file's rows, with the share of it that has been read (0 for a pipe)."""
    values = _partition_values(path)
    try:
        with ExitStack() as stack:
            for rows, share in _read(copy or path, how, stack):
                more = {
                    name: pa.repeat(pa.scalar(value, pa.string()), len(rows))
                    for name, value in values.items()
                    if name not in rows.columns
                }
                yield replace(rows, columns={**rows.columns, **more}), share
    except UnicodeError:
        raise ConnectorError(f"{display_name(path)}: not {how.encoding} text") from None
    except (ConnectorError, OSError, EOFError, zlib.error, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise ConnectorError(f"{display_name(path)}: {reason}") from None


def _read(path: str, how: Reading, stack: ExitStack) -> Iterator[tuple[Rows, float]]:
    raw = stack.enter_context(_open(path))
    size = os.fstat(raw.fileno()).st_size if raw.seekable() else 0
    stream = raw
    if raw.peek(2).startswith(b"\x1f\x8b"):
        stream = stack.enter_context(gzip.GzipFile(fileobj=raw))
    magic = stream.peek(8)[:8]
    if how.format == "parquet" or (how.format is None and magic.startswith(b"PAR1")):
        from priorwatch_connectors.files.parquet import read_parquet

        if stream is not raw or not size:  # Parquet's index is at its end.
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(stream, copy)
            stream = copy
        for rows, share in read_parquet(stream, how.paths, how.is_wanted):
            yield how.unpack_cells(rows), share
        return
    if _OTHER_FORMATS.match(magic):
        raise ConnectorError(
            "this is a workbook, an archive or another binary format; "
            "give CSV, JSON Lines or Parquet, plain or gzipped"
        )
    text = io.TextIOWrapper(stream, how.encoding, errors="surrogateescape")
    stack.callback(text.detach)
    for rows in _read_text(text, how):
        yield rows, raw.tell() / size if size else 0.0


def _read_text(text: io.TextIOWrapper, how: Reading) -> Iterator[Rows]:
    block = read_block(text)
    if not block.strip():
        return iter(())
    if block[:200].count("\0") > 20:
        raise ConnectorError("this is not UTF-8 text; if it is UTF-16, set --encoding utf-16")
    # A log that was cut by size may start in the middle of a line, so look at the next as well.
    looks_like_json = OPENS_JSON.match(block) or re.match(
        r'(.*\n){1,5}?\s*\[*\{\s*".*\}\]*\s*(\n|$)', block
    )
    if how.format == "jsonl" or (how.format is None and looks_like_json):
        from priorwatch_connectors.files.jsonlines import read_jsonl

        return read_jsonl(
            block, text, how.paths, partial(how.folder.fold, is_wanted=how.is_wanted), how.unpack
        )
    from priorwatch_connectors.files.delimited import read_csv

    return map(how.unpack_cells, read_csv(block, text, how.is_wanted, how.delimiter))
