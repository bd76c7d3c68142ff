"""Blocks of a followed file as events, and those events as corrected or rejected lines."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from priorwatch.arrays import Ints
from priorwatch.engine.rows.events import Events
from priorwatch.engine.scored import Scored
from priorwatch.runtime.daemon.annotating import Annotators
from priorwatch.runtime.outputs import ScoreTable, reject_records
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.layouts import Unpacker
from priorwatch.runtime.reading.logfile import Chunk
from priorwatch.runtime.reading.messages import Parsed, parse_messages
from priorwatch.runtime.reading.span import taken
from priorwatch_connectors.follow.source import MAX_LINE_BYTES

MAX_RECORD_LINES = 100
"""How many lines a quoted CSV cell is waited for, before its quote counts as a stray one."""
_SHOWN_BYTES = 10_000


class Layouts(Protocol):
    """How the current catalog's results are laid out."""

    annotators: Annotators
    table: ScoreTable


@dataclass(frozen=True)
class JsonBatch:
    """JSON Lines. An accepted line goes out byte for byte, with fields added at its end."""

    source: str
    parsed: Parsed
    lines: Sequence[int]
    events: Events

    def take(self, rows: Ints, decoder: Decoder) -> "JsonBatch":
        old, picked = self.parsed, rows.tolist()
        origins = old.origins or range(len(self.lines))
        new = Parsed(
            [old.bodies[row] for row in picked],
            [old.records[row] for row in picked],
            {place: old.faults[row] for place, row in enumerate(picked) if row in old.faults},
            [origins[row] for row in picked],
        )
        return replace(self, parsed=new, events=decoder.decode_records(new.records, new.faults))

    def corrected(self, parts: Sequence[Scored], layouts: Layouts) -> bytes:
        lines = layouts.annotators.annotate(parts, self.parsed.bodies, self.parsed.records)
        return b"\n".join([*filter(None, lines), b""])

    def rejected(self, reasons: Mapping[int, str], before: int) -> Iterator[dict[str, Any]]:
        origins = self.parsed.origins or range(len(self.lines))
        for row in sorted(reasons):
            yield {
                "row": before + row,
                "file": self.source,
                "line": self.lines[origins[row]],
                "reason": reasons[row],
                "input": self.parsed.bodies[row][:_SHOWN_BYTES].decode(errors="backslashreplace"),
            }


@dataclass(frozen=True)
class CsvBatch:
    """CSV. Cells that priorwatch does not read go out as text."""

    chunk: Chunk

    @property
    def events(self) -> Events:
        return self.chunk.events

    def take(self, rows: Ints, decoder: Decoder) -> "CsvBatch":
        return CsvBatch(taken(self.chunk._replace(decoder=decoder), rows))

    def corrected(self, parts: Sequence[Scored], layouts: Layouts) -> bytes:
        if not any(len(part.rows) for part in parts):
            return b""
        columns, _ = layouts.table.columns(self.chunk, parts)
        rows = zip(*map(_values, columns.values()), strict=True)
        records = [dict(zip(columns, row, strict=True)) for row in rows]
        return msgspec.json.Encoder().encode_lines(records)

    def rejected(self, reasons: Mapping[int, str], before: int) -> Iterator[dict[str, Any]]:
        return reject_records(self.chunk, reasons, before)


def _values(column: pa.Array) -> Iterable[object]:
    if pa.types.is_timestamp(column.type):
        column = pc.replace_substring(column.cast(pa.string()), " ", "T")
    return list(column.to_pylist())


def read_json(
    source: str, data: bytes, first: int, unpack: Unpacker, decoder_for: Callable[[Parsed], Decoder]
) -> JsonBatch:
    """Parse lines numbered from ``first``. Blank ones hold no event."""
    lines = data.removesuffix(b"\n").split(b"\n")
    numbers: Sequence[int] = range(first, first + len(lines))
    if not all(map(bytes.strip, lines)):
        numbers = [number for number in numbers if lines[number - first].strip()]
        lines = [lines[number - first] for number in numbers]
    refused = {}
    if len(data) > MAX_LINE_BYTES:
        reason = f"the line is longer than {MAX_LINE_BYTES:,} bytes"
        refused = {row: reason for row, line in enumerate(lines) if len(line) > MAX_LINE_BYTES}
    parsed = parse_messages(lines, unpack, refused)
    events = decoder_for(parsed).decode_records(parsed.records, parsed.faults)
    return JsonBatch(source, parsed, numbers, events)


def whole_records(lines: bytes, delimiter: str) -> int:
    r"""How much of some whole CSV lines comes before a quoted cell that is still open.

    >>> whole_records(b'a,"b\nc"\n5" disk,d\ne,"f\n', ",")
    18
    """
    if b'"' not in lines:
        return len(lines)
    mark = re.escape(delimiter.encode())
    cell = rb'(?: *+"(?:[^"]++|"")*+"[^%b\n]*+|(?! *")[^%b\n]*+)' % (mark, mark)
    records = re.compile(rb"(?:%b(?:%b%b)*+\n)*+" % (cell, mark, cell))
    end = 0
    while match := records.match(lines, end):
        if lines.count(b"\n", end := match.end()) <= MAX_RECORD_LINES:
            break
        end = lines.index(b"\n", end) + 1
    return end
