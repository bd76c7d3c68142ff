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
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.rows import Rows
from priorwatch_connectors.files.text import read_block

STDIN = "-"
_LOG_NAME = re.compile(r"[^._].*\.(csv|tsv|jsonl|ndjson|json|parquet)(\.gz)?", re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    """How to read. A format or delimiter of None is told from the content."""

    is_wanted: Callable[[str], bool]
    """Recognises the names of columns, and so a CSV file's header."""
    paths: Collection[str] = ()
    format: str | None = None
    delimiter: str | None = None
    encoding: str = "utf-8-sig"


def expand(patterns: Sequence[str]) -> list[str]:
    """The files named, in that order. Within a folder or pattern, part-9 precedes part-10."""
    files = []
    for pattern in patterns:
        if os.path.isdir(pattern):
            names = filter(_LOG_NAME.fullmatch, os.listdir(pattern))
            found = [os.path.join(pattern, name) for name in names]
        elif pattern == STDIN or os.path.exists(pattern):
            found = [pattern]
        else:
            found = list(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
        if not found:
            what = "holds no log files" if os.path.isdir(pattern) else "no such file"
            raise ConnectorError(f"{pattern}: {what}")
        files += sorted(found, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
    return files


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
    return nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb")


def read_file(path: str, how: Reading, copy: str | None = None) -> Iterator[tuple[Rows, float]]:
    """Yield a file's rows, with the share of it that has been read (0 for a pipe)."""
    try:
        with ExitStack() as stack:
            yield from _read(copy or path, how, stack)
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
    magic = stream.peek(4)[:4]
    if how.format == "parquet" or (how.format is None and magic == b"PAR1"):
        from priorwatch_connectors.files.parquet import read_parquet

        if stream is not raw or not size:  # Parquet's index is at its end.
            copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(stream, copy)
            stream = copy
        yield from read_parquet(stream, how.paths)
        return
    if magic in (b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xd0\xcf\x11\xe0"):
        raise ConnectorError("this is a workbook or an archive; give CSV, JSON Lines or Parquet")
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
    looks_like_json = re.match(r'\s*(\[\s*)?\{|(.*\n){1,5}?\s*\{\s*".*\}\s*(\n|$)', block)
    if how.format == "jsonl" or (how.format is None and looks_like_json):
        from priorwatch_connectors.files.jsonlines import read_jsonl

        return read_jsonl(block, text, how.paths)
    from priorwatch_connectors.files.delimited import read_csv

    return read_csv(block, text, how.is_wanted, how.delimiter)
