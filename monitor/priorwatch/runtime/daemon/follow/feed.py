"""One followed file as a source of batches, with all that a restart must know of it."""

import codecs
import os
from collections.abc import Collection
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from priorwatch.errors import InputError
from priorwatch.runtime.daemon.follow.formats import CsvBatch, JsonBatch, read_json, whole_records
from priorwatch.runtime.reading.cells import unpack_cells
from priorwatch.runtime.reading.columns import Decoder, find
from priorwatch.runtime.reading.layouts import Unpacker
from priorwatch.runtime.reading.logfile import Chunk, decode_rows, fit_decoder
from priorwatch.runtime.reading.messages import Parsed
from priorwatch.runtime.reading.span import Span
from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.delimited import HEADER_LINES, Header, find_header, parse_csv
from priorwatch_connectors.files.records import nested_columns, to_columns
from priorwatch_connectors.files.rows import Rows
from priorwatch_connectors.files.sources import OPENS_JSON, display_name
from priorwatch_connectors.follow.follower import Follower
from priorwatch_connectors.follow.source import Block, Position

_ENOUGH_TO_JUDGE = 10
"""Fewer JSON objects than this do not prove that a field is missing: they may be other logging."""


class FeedState(msgspec.Struct):
    """How far a file has been read, and what its first rows settled."""

    name: str
    position: Position | None = None
    rows: int = 0
    format: Literal["csv", "jsonl"] | None = None
    header: Header | None = None
    spelling: dict[str, str | None] | None = None
    retired: list[Position] = []
    headers: dict[int, Header] = {}
    """By a file's serial, for lines that are added to a CSV file after its rotation."""
    olddirs: list[bytes] = []
    """Other folders that it has been rotated into, relative to its own."""


class Feed:
    """Reads CSV or JSON Lines from where ``stored`` left off. Call ``configure`` first."""

    def __init__(self, path: Path, stored: FeedState | None, olddir: str | None = None) -> None:
        self._source = display_name(str(path))
        self.state = stored or FeedState(display_name(path.name))
        self.gaps: list[str] = []
        """Why rows may be missing before the last batch."""
        state, self._folder = self.state, path.parent.resolve()
        olddirs = [Path(olddir).resolve()] if olddir else []
        if olddirs and not olddirs[0].is_dir():
            raise InputError(f"olddir {display_name(str(olddir))}: no such folder")
        olddirs += [(self._folder / os.fsdecode(each)).resolve() for each in state.olddirs]
        self._follower = Follower(path, state.position, self.gaps.append, state.retired, olddirs)
        state.position = self._follower.position
        self._rows_per_byte = 0.0

    def configure(self, decoder: Decoder, needs: Collection[str], span: Span | None = None) -> None:
        """Say how rows are decoded, which settings' columns must exist, and which rows to give."""
        self._span = span
        if span:
            span.resume(self.state.rows)
            needs = [*needs, *["time"] * span.timed]
        settings = decoder.settings
        if settings.format == "parquet" or b"\0" in "\n".encode(settings.encoding):
            raise InputError("only CSV and JSON Lines can be followed, and not in UTF-16 or UTF-32")
        spelling = self.state.spelling or {}
        open_keys = {key: spelling[key] for key in spelling if getattr(settings, key) is None}
        self._decoder, self._needs = decoder.changed(**open_keys), needs
        self._unpack = Unpacker(self._decoder)

    @property
    def behind(self) -> int:
        """About how many bytes are unread."""
        return self._follower.behind

    @property
    def unread(self) -> int:
        """About how many rows those are."""
        return round(self.behind * self._rows_per_byte)

    def follows_the_same_file(self) -> bool:
        """Whether the stored state is of a file of this name. Its folder may have moved."""
        return self.state.name == Path(self._source).name

    def close(self) -> None:
        """Let go of the file."""
        self._follower.close()

    def read(self, about: int = 1 << 20) -> JsonBatch | CsvBatch | None:
        """The rows that have been written since the last call, up to ``about`` so many bytes."""
        self.gaps.clear()
        if (block := self._follower.read(self._cut, about)) is None:
            return None
        state = self.state
        batch: JsonBatch | CsvBatch
        try:
            state.format = state.format or self._format_of(block.data)
            if state.format == "csv":
                batch = self._read_csv(block)
            else:
                data = self._utf8(block.data)
                batch = read_json(self._source, data, block.line, self._unpack, self._fit_json)
        except (InputError, ConnectorError) as error:
            raise InputError(f"{self._source}: {error}") from None
        state.position, state.retired = self._follower.position, self._follower.retired.positions
        olddirs = self._follower.olddirs
        state.olddirs = [os.fsencode(os.path.relpath(each, self._folder)) for each in olddirs]
        kept = {at.serial for at in (state.position, *state.retired)}
        state.headers = {serial: each for serial, each in state.headers.items() if serial in kept}
        state.rows += len(batch.events)
        self._rows_per_byte = len(batch.events) / max(len(block.data), 1)
        if self._span:
            inside = self._span.holds(batch.events)
            return batch if inside.all() else batch.take(np.flatnonzero(inside), self._decoder)
        return batch

    def _text(self, data: bytes) -> str:
        text = data.decode(self._decoder.settings.encoding, errors="surrogateescape")
        return text.replace("\r\n", "\n")

    def _utf8(self, data: bytes) -> bytes:
        if codecs.lookup(self._decoder.settings.encoding).name.startswith("utf-8"):
            return data
        return self._text(data).encode(errors="surrogateescape")

    def _format_of(self, data: bytes) -> Literal["csv", "jsonl"]:
        declared = self._decoder.settings.format
        if declared is not None:
            return "csv" if declared == "csv" else "jsonl"
        if data.startswith((b"PAR1", b"\x1f\x8b", b"PK\x03\x04", b"\xff\xfe", b"\xfe\xff")):
            raise InputError("only CSV and JSON Lines can be followed, as plain UTF-8 text")
        lines = self._text(data[:100_000]).split("\n", 6)[:6]
        suffix = Path(self.state.name).suffix.lower()
        # Other logging may come before the first object; a CSV cell may hold one.
        top = lines[:1] if suffix in (".csv", ".tsv") else lines
        opens_json = any(map(OPENS_JSON.match, top))
        return "jsonl" if opens_json or suffix in (".jsonl", ".ndjson") else "csv"

    def _cut(self, lines: bytes, top: bool) -> int:
        if top and not lines.strip():
            return 0
        try:
            if (self.state.format or self._format_of(lines)) == "jsonl":
                return len(lines)
            header = self._header_of(self._text(lines)) if top else self.state.header
        except (InputError, ConnectorError):
            return len(lines)  # Reading them says what is wrong.
        assert header is not None
        size = whole_records(lines, header.delimiter)
        # Every rotation starts with the same header, so a place just after it would be ambiguous.
        return 0 if top and lines.count(b"\n", 0, size) <= header.line else size

    def _header_of(self, text: str) -> Header:
        """A file that was truncated under its writer goes on under the header that it had."""
        decoder, lines = self._decoder, text.split("\n", HEADER_LINES)[:HEADER_LINES]
        settings, old = decoder.settings, self.state.header
        found = find_header(lines, decoder.uses, settings.delimiter)
        main = find(settings.score or settings.label, found.names)
        if old is None or main or len(decoder.class_columns(found.names)) > 1:
            return found
        if set(filter(None, found.names)) & set(old.names):
            return found  # A header that has lost its score: by the old one, rows would be misread.
        return old._replace(line=0)

    def _read_csv(self, block: Block) -> CsvBatch:
        state, text, first = self.state, self._text(block.data), block.line
        header = state.headers.get(block.serial, state.header)
        if first == 1 or header is None:
            state.headers[block.serial] = header = self._header_of(text)
            if block.serial == self._follower.position.serial:
                state.header = header
            text, first = (
                "\n".join(text.split("\n", header.line)[header.line :]),
                first + header.line,
            )
        rows = unpack_cells(self._unpack, parse_csv(text, header, first))
        if self.state.spelling is None:
            self._fit(rows)
        return CsvBatch(Chunk(self._source, rows, decode_rows(self._decoder, rows), self._decoder))

    def _fit_json(self, parsed: Parsed) -> Decoder:
        if self.state.spelling is None:
            records = [record for record in parsed.records[:1000] if record]
            nested = nested_columns(records, self._decoder.paths, self._decoder.uses)
            # The first few fields are listed if a needed one is missing.
            listed = set(islice(dict.fromkeys(chain.from_iterable(records)), 100))
            columns = to_columns(records, lambda name: name in listed or self._decoder.uses(name))
            rows = Rows(columns, np.arange(len(records)), nested=nested)
            try:
                self._fit(rows)
            except InputError:
                if len(records) >= _ENOUGH_TO_JUDGE:
                    raise
        return self._decoder

    def _fit(self, rows: Rows) -> None:
        self._decoder = fit_decoder(self._decoder, rows, self._needs)
        settings = self._decoder.settings
        self.state.spelling = {"decimal": settings.decimal, "date_order": settings.date_order}
