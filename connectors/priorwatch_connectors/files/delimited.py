"""Reads CSV as text cells, so that nothing is changed by a guess at its type."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.records import MAX_FIELDS
from priorwatch_connectors.files.rows import Rows, distinct_names
from priorwatch_connectors.files.text import (
    MAX_LINE_CHARS,
    fault,
    read_block,
    read_line,
    unreadable,
)

HEADER_LINES = 50
"""How far down a file its header is looked for."""
MAX_RECORD_LINES = 1000

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))


class Header(NamedTuple):
    """A file's column names, and how many lines are used up once they have been read."""

    names: list[str]
    delimiter: str
    line: int
    padded: bool = False
    """Whether a space follows each delimiter, and so is no part of a cell."""


def find_header(
    lines: Sequence[str], is_wanted: Callable[[str], bool], delimiter: str | None = None
) -> Header:
    """Find the header below any titles: the first line that names the most wanted columns."""
    candidates = []
    for number, line in enumerate(lines[:HEADER_LINES], 1):
        # A lone column gets the first delimiter, which leaves its decimal commas alone.
        for mark in delimiter or "\t,;|":
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
                names = [cell.strip() for cell in cells]
                wanted = {name for name in names if is_wanted(name)}
                merit = (len(wanted), sum(map(bool, names)) if wanted or number < 3 else 0)
                candidates.append((merit, Header(names, mark, number, f"{mark} " in line)))
    if not candidates:
        raise ConnectorError("there is no header line")
    header = max(candidates, key=lambda candidate: candidate[0])[1]
    if reason := unreadable(lines[header.line - 1]):
        raise ConnectorError(f"line {header.line}: {reason}")
    if len(header.names) > MAX_FIELDS:
        raise ConnectorError(f"there are more than {MAX_FIELDS:,} columns")
    return header._replace(names=distinct_names(header.names, is_wanted))


def read_csv(
    block: str, text: TextIO, is_wanted: Callable[[str], bool], delimiter: str | None
) -> Iterator[Rows]:
    """Read a file whose first ``block`` has been taken from ``text``."""
    lines = block.split("\n", HEADER_LINES)
    header = find_header(lines, is_wanted, delimiter)
    block, first = "\n".join(lines[header.line :]), header.line + 1
    while True:
        rows, first = _parse(block, header, first, lambda: read_line(text))
        yield rows
        if not (block := read_block(text)):
            return


def parse_csv(block: str, header: Header, first: int = 1) -> Rows:
    """Parse whole records, the first of which is on line ``first``."""
    return _parse(block, header, first, lambda: "")[0]


def _parse(block: str, header: Header, first: int, more: Callable[[], str]) -> tuple[Rows, int]:
    with suppress(pa.ArrowInvalid, UnicodeEncodeError):
        if (rows := _parse_regular(block, header, first)) is not None:
            return rows, first + len(rows)
    lines = io.StringIO(block, newline="\n").readlines()
    return _parse_irregular(lines, header, first, more), first + len(lines)


def _parse_regular(block: str, header: Header, first: int) -> Rows | None:
    """The quick way, for a block with one full row on each line."""
    data, mark = block.encode(), header.delimiter
    open_quote = data[data.rfind(b"\n", 0, -1) + 1 :].count(b'"') % 2
    if open_quote or header.padded:
        return None
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(
            column_names=header.names, use_threads=False, block_size=len(data) + 1
        ),
        pyarrow.csv.ParseOptions(delimiter=mark, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(header.names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    if len(table) != data.count(b"\n") + (not data.endswith(b"\n")):
        return None
    columns = {name: table[name].combine_chunks() for name in header.names}
    if all(column.null_count for column in columns.values()):
        empty = [column.is_null().to_numpy(zero_copy_only=False) for column in columns.values()]
        if np.all(empty, axis=0).any():
            return None
    return Rows(columns, np.arange(first, first + len(table)), untyped=True)


def _parse_irregular(lines: list[str], header: Header, first: int, more: Callable[[], str]) -> Rows:
    """Go record by record, so that a ragged row or a stray quote costs only its own line.

    ``lines`` grows if its last record runs on into the next block.
    """
    width, start, end = len(header.names), 0, 0

    def record_lines() -> Iterator[str]:
        nonlocal end
        while True:
            if end == len(lines) and (line := more()):
                lines.append(line)
            if end == len(lines) or end - start >= MAX_RECORD_LINES:
                return
            end += 1
            yield lines[end - 1]

    def new_reader() -> Iterator[list[str]]:
        return csv.reader(
            record_lines(), delimiter=header.delimiter, strict=True, skipinitialspace=header.padded
        )

    records: list[list[str]] = []
    reader, numbers, faults = new_reader(), [], {}
    while (start := end) < len(lines):
        try:
            cells = next(reader)
            if not "".join(cells).strip():
                continue
            reason = unreadable("".join(lines[start:end]))
            if len(cells) < width or "".join(cells[width:]).strip():
                reason = f"the row does not match the header: {len(cells)} cells, not {width}"
        except csv.Error as error:
            reason = f"the row is not valid CSV: {error}"
        if reason:
            faults[len(records)] = fault(lines[start], reason)
            reader, cells, end = new_reader(), [""] * width, start + 1
        records.append(cells)
        numbers.append(first + start)
    columns = {
        name: pa.array([cells[index] or None for cells in records], pa.string())
        for index, name in enumerate(header.names)
    }
    return Rows(columns, np.array(numbers, np.int64), faults, untyped=True)
