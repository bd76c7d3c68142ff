"""Reads Parquet a batch at a time."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from priorwatch_connectors.files.records import nested_columns
from priorwatch_connectors.files.rows import Rows, distinct_names

BATCH_ROWS = 1 << 17
BATCH_CELLS = 1 << 19
LEAST_ROWS = 2048
"""Below this, handling each column of a wide file would cost more than its values do."""
BATCH_BYTES = 32 << 20


def read_parquet(file: Any, paths: Collection[str]) -> Iterator[tuple[Rows, float]]:
    """Yield rows, with the share of the file that has been read."""
    reader = pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
    about = reader.metadata
    names = distinct_names(reader.schema_arrow.names)
    size = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
    limits = (
        max(BATCH_CELLS // (about.num_columns or 1), LEAST_ROWS),
        BATCH_BYTES * about.num_rows // (size or 1),
    )
    batches = reader.iter_batches(max(1, min(BATCH_ROWS, *limits)), use_threads=False)
    if not about.num_rows:
        batches = [pa.RecordBatch.from_pylist([], reader.schema_arrow)]
    done = 0
    for batch in batches:
        columns = dict(zip(names, map(plain_column, batch.columns), strict=True))
        lines = np.arange(done + 1, done + 1 + len(batch))
        done += len(batch)
        yield (
            Rows(columns, lines, nested=nested_members(columns, paths)),
            done / (about.num_rows or 1),
        )


def plain_column(column: pa.Array) -> pa.Array:
    """Undo the encodings that differ from batch to batch, or that Arrow cannot filter."""
    if pa.types.is_dictionary(column.type):
        column = plain_column(column.dictionary).take(column.indices)
    views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return column.cast(views[column.type]) if column.type in views else column


def nested_members(columns: dict[str, pa.Array], paths: Collection[str]) -> dict[str, pa.Array]:
    """The values on dotted paths into structs, lists and maps."""
    found: dict[str, pa.Array] = {}
    for path in paths:
        name, *keys, start = path.split(".")
        if (column := columns.get(name)) is None:
            continue
        while keys and pa.types.is_struct(column.type) and keys[0] in column.type.names:
            column = column.flatten()[column.type.get_field_index(keys[0])]
            name = f"{name}.{keys.pop(0)}"
        if pa.types.is_struct(column.type) and not keys:
            members = dict(zip(column.type.names, column.flatten(), strict=True))
        else:  # Lists and maps.
            records = [{"in": value} for value in column.to_pylist(maps_as_pydicts="lossy")]
            inner = nested_columns(records, [".".join(["in", *keys, start])])
            members = {key.removeprefix("in."): value for key, value in inner.items()}
        found |= {f"{name}.{key}": value for key, value in members.items()}
    return found
