"""Reads JSON Lines. Each line stands or falls alone."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, TextIO

import msgspec
import numpy as np
from numpy.typing import NDArray

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.records import (
    Unpacking,
    nested_columns,
    to_columns,
    unpacked,
)
from priorwatch_connectors.files.rows import Fault, Rows
from priorwatch_connectors.files.text import fault, read_block, unreadable

MAX_DEPTH = 200
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"
_MOST_CELLS = 1 << 22
_GROUP_BYTES = 64 << 20
_ARRAY = re.compile(r"\s*\[[\s\[]*\{")

_decode = msgspec.json.Decoder(dict[str, Any]).decode
_decode_list = msgspec.json.Decoder(list[Any]).decode
_Records = list[dict[str, Any]]
_Lines = tuple[list[Any], NDArray[np.int64], dict[int, Fault]]
_ERRORS = (msgspec.DecodeError, RecursionError, ValueError)


def read_jsonl(
    block: str,
    text: TextIO,
    paths: Collection[str],
    fold: Callable[[_Records], _Records],
    unpack: Unpacking | None,
) -> Iterator[Rows]:
    """Read a file whose first ``block`` has been taken from ``text``.

    With ``unpack``, a line may hold many events.
    """
    top = block.lstrip().partition("\n")[0].rstrip()
    if top == "{" or (
        top.startswith("[") and not (unpack and top.endswith("]")) and _ARRAY.match(block)
    ):
        raise ConnectorError(
            "this is one JSON document, not one object per line; jq -c '.[]' converts an array"
        )
    first = 1
    while block:
        for records, numbers, faults in _events(block, first, unpack):
            folded = fold(records)
            for start, stop in _spans(folded, 0, len(records)):
                own = {row - start: why for row, why in faults.items() if start <= row < stop}
                nested = nested_columns(records[start:stop], paths)
                yield Rows(to_columns(folded[start:stop]), numbers[start:stop], own, nested)
        first += block.count("\n")
        block = read_block(text)


def _events(block: str, first: int, unpack: Unpacking | None) -> Iterator[_Lines]:
    """A block's events. Shared fields multiply, so long lists come a few lines at a time."""
    values, numbers, faults = _parse(block, first, unpack is not None)
    if unpack is None or (set(map(type, values)) <= {dict} and not unpack.concerns(values)):
        yield values, numbers, faults
        return
    # Half a line of shared fields, in each of the scores that fill its other half.
    sizes = np.array([len(line) for line in block.split("\n")])[numbers - first]
    groups = np.minimum(sizes**2 // 16, _GROUP_BYTES).cumsum() // _GROUP_BYTES
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(values)]):
        refused = {row - start: faults[row] for row in range(start, stop) if row in faults}
        records, origins, own = unpacked(values[start:stop], refused, unpack)
        yield records, numbers[start:stop][origins], own


def _spans(records: _Records, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Runs of records that fit in memory. A field takes a whole column, however few have it."""
    if len(set[str]().union(*records[start:stop])) * (stop - start) <= _MOST_CELLS:
        yield start, stop
    else:
        yield from _spans(records, start, middle := (start + stop) // 2)
        yield from _spans(records, middle, stop)


def _parse(block: str, first: int, lists: bool) -> _Lines:
    """Parse whole lines, numbered from ``first``."""
    lines = block.removesuffix("\n").split("\n")
    numbers = np.arange(first, first + len(lines))
    faults: dict[int, Fault] = {}
    records = None
    if max(map(len, lines)) < 2 * MAX_DEPTH:
        with suppress(*_ERRORS):
            records = list(map(_decode, lines))
    if records is None:
        numbers = numbers[[bool(line.strip()) for line in lines]]
        records = []
        for line in filter(str.strip, lines):
            try:
                records.append(parse_line(line, lists))
            except _ERRORS as error:
                why = _TOO_DEEP if isinstance(error, RecursionError) else error
                faults[len(records)] = fault(line, f"the line is not a JSON object: {why}")
                records.append({})
    return records, numbers, faults


def parse_line(line: str, lists: bool) -> Any:
    """Parse an object, or a list. Raises ``ValueError`` or, far too deep, ``RecursionError``."""
    decode = _decode_list if lists and line.lstrip().startswith("[") else _decode
    if reason := unreadable(line):
        raise ValueError(reason)
    try:
        record = decode(line)
    except msgspec.DecodeError:
        if "NaN" not in line and "Infinity" not in line:
            raise
        # Python writes these though JSON has no such numbers. They count as missing.
        record = decode(msgspec.json.encode(json.loads(line)))
    if line.count("{") + line.count("[") > MAX_DEPTH:
        level: list[Any] = [record]
        for _ in range(MAX_DEPTH):
            inner = (node.values() if isinstance(node, dict) else node for node in level)
            level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if level:
            raise ValueError(_TOO_DEEP)
    return record
