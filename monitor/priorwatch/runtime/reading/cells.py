"""Reads the responses and the JSON text that a CSV or Parquet file holds in its cells."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from priorwatch.runtime.reading.columns import find
from priorwatch.runtime.reading.layouts import Unpacker
from priorwatch_connectors.files.arrow import python_values, spelt_column
from priorwatch_connectors.files.records import nested_columns, to_columns, unpacked
from priorwatch_connectors.files.rows import Rows


def unpack_cells(unpacker: Unpacker, rows: Rows) -> Rows:
    """A row for each event. Only the columns that may hold predictions leave Arrow."""
    decoder = unpacker.decoder
    if not len(rows) or not (names := _holders(unpacker, rows)):
        return rows
    # What says whether a row is an event already, and what its events take from it.
    sources = decoder.sources(rows.columns)
    beside = [decoder.settings.score, decoder.settings.id, "model_name", "eventMetadata"]
    beside += decoder.class_columns(sources).values()
    names |= {sources[found] for name in beside if (found := find(name, sources))}
    order = [name for name in rows.columns if name in names]
    cells = (python_values(rows.columns[name]) for name in order)
    values: list[Any] = [dict(zip(order, row, strict=True)) for row in zip(*cells, strict=True)]
    records, origins, faults = unpacked(values, rows.faults, unpacker)
    rest = replace(rows, columns={n: c for n, c in rows.columns.items() if n not in names})
    rest = rest.take(np.array(origins))
    columns = to_columns(records)
    if rows.untyped:
        columns = {name: spelt_column(column) for name, column in columns.items()}
    nested = {name: each for name, each in rest.nested.items() if name.split(".")[0] not in names}
    nested |= nested_columns(records, decoder.paths)
    return replace(rest, columns=columns | dict(rest.columns), faults=faults, nested=nested)


def _holders(unpacker: Unpacker, rows: Rows) -> set[str]:
    decoder, columns = unpacker.decoder, rows.columns
    roots = {path.split(".")[0] for path in decoder.paths}.intersection(columns)
    names = {root for root in roots if columns[root].type in (pa.string(), pa.large_string())}
    for root, *steps in unpacker.paths:
        # One list of numbers is a row's classes, and Arrow reads those far faster.
        kind = str(columns[root].type) if root in roots else ""
        if kind.count("list") > 1 or "label" in kind or "shape" in kind or "0" in steps:
            names |= {root} & roots
    if (
        unpacker.scored
        and unpacker.concerns([dict.fromkeys(columns)])
        and not roots & unpacker.roots
    ):
        names |= {name for name, column in columns.items() if _is_nested(column)}
    if decoder.settings.layout == "huggingface" and not decoder.reference:
        names |= {"label", "score"}.intersection(columns)
    return names


def _is_nested(column: pa.Array) -> bool:
    if column.type not in (pa.string(), pa.large_string()):
        return bool(pa.types.is_nested(column.type))
    return any(text.startswith(("{", "[")) for text in column.drop_null()[:8].to_pylist())
