"""Writes batches to one Parquet file, even if their columns or types change along the way."""

import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from priorwatch_connectors.files.arrow import spelt_column
from priorwatch_connectors.files.records import EXACT_IN_FLOAT

GROUP_BYTES = 16 << 20
GROUP_BYTES_PER_COLUMN = 32 << 10
"""Each row group's index stays in memory, so a wide table needs fewer, larger groups."""
GROUP_BATCHES = 1000

# A decimal that a float spells back the same. Not 007, 1.10 or 1e5, which may be names.
_PLAIN_DECIMAL = r"^-?(0|[1-9]\d{0,14})(\.(0|\d{0,19}[1-9]))?(e-\d\d?)?$"
_BOOLEAN = "^(true|false|True|False|TRUE|FALSE)$"


class TableWriter:
    """A context manager. The file is complete once it has been left without an error.

    While every batch has the same columns they go straight to the file. Otherwise they wait in
    a temporary file until the type that holds all of each column's values is known.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stack = ExitStack()
        self._sink: _Sink | None = None
        self._spool: IO[bytes] | None = None
        self._first_group = ""
        self._spooled: dict[str, list[int]] = {}
        self._types: dict[str, pa.DataType] = {}
        self._peaks: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def write(
        self, columns: Mapping[str, pa.Array], untyped: Collection[str] = (), group: str = ""
    ) -> None:
        """Append rows to a group. Groups end up one after another, sorted by name.

        Text in ``untyped`` columns ends as numbers if that loses nothing.
        """
        batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
        for name, column in columns.items():
            self._widen(name, column, name in untyped)
        if self._spool is None and not untyped:
            if self._sink is None:
                self._sink = self._stack.enter_context(_Sink(self._path, batch.schema))
                self._first_group = group
            if batch.schema == self._sink.schema and group == self._first_group:
                self._sink.write(batch)
                return
        if self._spool is None:
            self._spool = self._stack.enter_context(tempfile.TemporaryFile(dir=self._path.parent))  # noqa: SIM115
        self._spooled.setdefault(group, []).append(self._spool.tell())
        with pa.ipc.new_stream(self._spool, batch.schema) as stream:
            stream.write_batch(batch)

    def _widen(self, name: str, column: pa.Array, untyped: bool) -> None:
        before, kind = self._types.get(name, pa.null()), column.type
        if untyped and before != pa.string():
            kind, column = _narrowest(column)
        peak = self._peaks.get(name, 0)
        if pa.types.is_integer(column.type):
            extremes = pc.min_max(column).as_py().values()
            peak = self._peaks[name] = max(peak, *(abs(value or 0) for value in extremes))
        if kind != before:
            try:
                schemas = [pa.schema({name: each}) for each in (before, kind)]
                kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
            except pa.ArrowException:
                kind = pa.string()
        rounds = peak > EXACT_IN_FLOAT and pa.types.is_floating(kind)
        self._types[name] = pa.string() if rounds or (peak > 2**63 and kind == pa.int64()) else kind

    def __exit__(self, failure: object, *_: object) -> None:
        with self._stack:
            if failure is None and self._spool is not None:
                self._settle(self._spool)

    def _settle(self, spool: IO[bytes]) -> None:
        schema = pa.schema(self._types)
        settled = self._path.with_suffix(".settled")
        with _Sink(settled, schema) as sink:
            for batch in self._written(spool):
                sink.write(batch if batch.schema == schema else self._conform(batch, schema))
        if schema == pa.schema(self._types):
            settled.replace(self._path)
        else:
            self._settle(spool)

    def _conform(self, batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        """A column that turns out not to fit its type is left null, to be text on a next pass."""
        given, arrays = dict(zip(batch.schema.names, batch.columns, strict=True)), []
        blanks = {kind: pa.nulls(len(batch), kind) for kind in {*schema.types}}
        for name, kind in zip(schema.names, schema.types, strict=True):
            column = given.get(name)
            if column is None or column.null_count == len(column):
                arrays.append(blanks[kind])
                continue
            try:
                arrays.append(spelt_column(column) if kind == pa.string() else column.cast(kind))
            except pa.ArrowException:
                self._types[name] = pa.string()
                arrays.append(blanks[kind])
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    def _written(self, spool: IO[bytes]) -> Iterator[pa.RecordBatch]:
        for group in sorted({self._first_group, *self._spooled}):
            if self._sink is not None and group == self._first_group:
                self._sink.close()
                with pq.ParquetFile(self._path, pre_buffer=False) as head:
                    for index in range(head.num_row_groups):
                        yield from head.read_row_group(index, use_threads=False).to_batches()
            for offset in self._spooled.get(group, ()):
                spool.seek(offset)
                yield from pa.ipc.open_stream(spool)


def _narrowest(text: pa.Array) -> tuple[pa.DataType, pa.Array]:
    """The simplest type that holds this text unchanged; for whole numbers, also their values."""
    if text.null_count == len(text):
        return pa.null(), text
    with suppress(pa.ArrowInvalid):
        text[:8].cast(pa.int64())  # A cast that fails is slow, so try a few first.
        if (whole := text.cast(pa.int64())).cast(pa.string()).equals(text):
            return pa.int64(), whole
    for pattern, kind in ((_PLAIN_DECIMAL, pa.float64()), (_BOOLEAN, pa.bool_())):
        if pc.all(pc.match_substring_regex(text, pattern)).as_py():
            return kind, text
    return pa.string(), text


class _Sink:
    """Gathers batches into row groups, in the encodings that cost least to write."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self.schema = schema
        self._batches: list[pa.RecordBatch] = []
        self._bytes = 0
        # Scores do not compress. Whole numbers and times are mostly near their neighbours.
        floats = {field.name for field in schema if pa.types.is_floating(field.type)}
        counts = {
            field.name
            for field in schema
            if (pa.types.is_integer(field.type) or pa.types.is_timestamp(field.type))
            and "." not in field.name  # Parquet would take it for a path.
        }
        rest = [name for name in schema.names if name not in floats and name not in counts]
        self._writer = pq.ParquetWriter(
            path,
            schema,
            use_dictionary=False,
            column_encoding=dict.fromkeys(counts, "DELTA_BINARY_PACKED"),
            compression=dict.fromkeys(rest, "snappy"),
            write_statistics=False,
            write_batch_size=1 << 14,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, batch: pa.RecordBatch) -> None:
        self._batches.append(batch)
        self._bytes += batch.get_total_buffer_size()
        limit = max(GROUP_BYTES, GROUP_BYTES_PER_COLUMN * len(self.schema))
        if self._bytes >= limit or len(self._batches) >= GROUP_BATCHES:
            self._flush()

    def _flush(self) -> None:
        batches, self._batches, self._bytes = self._batches, [], 0
        if any(map(len, batches)):
            self._writer.write_table(pa.Table.from_batches(batches))

    def close(self) -> None:
        try:
            self._flush()
        finally:
            self._writer.close()
