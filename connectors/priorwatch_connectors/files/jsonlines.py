"""Reads JSON Lines. Each line stands or falls alone."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, TextIO

import msgspec
import numpy as np

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.records import nested_columns, to_columns
from priorwatch_connectors.files.rows import Fault, Rows
from priorwatch_connectors.files.text import fault, read_block, unreadable

MAX_DEPTH = 200

_decode = msgspec.json.Decoder(dict[str, Any]).decode
_ERRORS = (msgspec.DecodeError, RecursionError, ValueError)


def read_jsonl(block: str, text: TextIO, paths: Collection[str]) -> Iterator[Rows]:
    """Read a file whose first ``block`` has been taken from ``text``."""
    start = "".join(block[:1000].split())
    if start.startswith("[{") or block.lstrip().startswith("{\n"):
        raise ConnectorError(
            "this is one JSON document, not one object per line; jq -c '.[]' converts an array"
        )
    first = 1
    while block:
        yield parse_jsonl(block, paths, first)
        first += block.count("\n")
        block = read_block(text)


def parse_jsonl(block: str, paths: Collection[str] = (), first: int = 1) -> Rows:
    """Parse whole lines, numbered from ``first``, and look up the dotted ``paths`` in them."""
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
                records.append(parse_object(line))
            except _ERRORS as error:
                faults[len(records)] = fault(line, f"the line is not a JSON object: {error}")
                records.append({})
    return Rows(to_columns(records), numbers, faults, nested_columns(records, paths))


def parse_object(line: str) -> dict[str, Any]:
    """Parse one JSON object. Raises ``ValueError`` or, far past the limit, ``RecursionError``."""
    if reason := unreadable(line):
        raise ValueError(reason)
    try:
        record = _decode(line)
    except msgspec.DecodeError:
        if "NaN" not in line and "Infinity" not in line:
            raise
        # Python writes these though JSON has no such numbers. They count as missing.
        record = _decode(msgspec.json.encode(json.loads(line)))
    if line.count("{") + line.count("[") > MAX_DEPTH:
        level: list[Any] = [record]
        for _ in range(MAX_DEPTH):
            inner = (node.values() if isinstance(node, dict) else node for node in level)
            level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if level:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    return record
