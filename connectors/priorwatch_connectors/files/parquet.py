"""Reads Parquet a batch at a time."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.arrow import nested_members, plain_column
from priorwatch_connectors.files.records import MAX_FIELDS
from priorwatch_connectors.files.rows import Rows, distinct_names

BATCH_ROWS = 1 << 18
BATCH_CELLS = 1 << 21
LEAST_ROWS = 2048
"""Below this, handling each column of a wide file would cost more than its values do."""
BATCH_BYTES = 32 << 20
_SAMPLE_ROWS = 256


def read_parquet(
    file: Any, paths: Collection[str], is_wanted: Callable[[str], bool]
) -> Iterator[tuple[Rows, float]]:
    """Yield rows, with the share of the file that has been read."""
    reader = pq.ParquetFile(
        file,
        buffer_size=1 << 16,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # In nanoseconds, years past 2262 wrap around.
        page_checksum_verification=True,
    )
    about = reader.metadata
    names = distinct_names(reader.schema_arrow.names, is_wanted)
    if about.num_columns > MAX_FIELDS:
        raise ConnectorError(f"there are more than {MAX_FIELDS:,} columns")
    if not names:
        return
    batches = [pa.record_batch([pa.nulls(0, kind) for kind in reader.schema_arrow.types], names)]
    if about.num_rows:
        limits = (
            max(BATCH_CELLS // about.num_columns, LEAST_ROWS),
            BATCH_BYTES // _row_bytes(reader),
        )
        batches = reader.iter_batches(max(1, min(BATCH_ROWS, *limits)), use_threads=False)
    done = 0
    for batch in batches:
        columns = dict(zip(names, map(plain_column, batch.columns), strict=True))
        lines = np.arange(done + 1, done + 1 + len(batch))
        done += len(batch)
        yield (
            Rows(columns, lines, nested=nested_members(columns, paths)),
            done / (about.num_rows or 1),
        )


def _row_bytes(reader: pq.ParquetFile) -> int:
    """About what a row takes in memory. The file holds a repeated text once, so look at some."""
    about = reader.metadata
    size = sum(about.row_group(index).total_byte_size for index in range(about.num_row_groups))
    varying = [field.name for field in reader.schema_arrow if not pa.types.is_primitive(field.type)]
    first = next(reader.iter_batches(_SAMPLE_ROWS, columns=varying, use_threads=False))
    sampled = sum(plain_column(column).nbytes for column in first.columns)
    return int(max(size // about.num_rows, sampled // _SAMPLE_ROWS, 1))
