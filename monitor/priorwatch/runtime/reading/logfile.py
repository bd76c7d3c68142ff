"""Reads logs as events, checking each file's columns before its first row."""

import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from priorwatch.engine.rows.events import Events
from priorwatch.errors import InputError
from priorwatch.runtime.reading.cells import unpack_cells
from priorwatch.runtime.reading.columns import Columns, Decoder, find
from priorwatch.runtime.reading.layouts import Unpacker
from priorwatch.runtime.reading.numbers import as_floats, as_names, as_text
from priorwatch.runtime.reading.times import date_order
from priorwatch.settings.input import InputSettings
from priorwatch_connectors.files.rows import Rows, gathered
from priorwatch_connectors.files.sources import Reading, display_name, expand, read_file

_FLAGS = {"model": "--model-column", "version": "--version-column"}
_ENOUGH_ROWS = 30
_ROWS_PER_MODEL = 500
"""Each model in a batch costs about as much as several thousand rows, so many need long batches."""


class Chunk(NamedTuple):
    """Some rows of a file, as they were read and as the engine takes them."""

    source: str
    rows: Rows
    events: Events
    decoder: Decoder


Source = Callable[[Decoder, Collection[str]], Iterator[Chunk]]
"""Rows from files or from memory, given a decoder and the settings whose columns must exist."""


def read_logs(
    patterns: Sequence[str],
    decoder: Decoder,
    needs: Collection[str] = ("score",),
    copies: Mapping[str, str] | None = None,
    stride: int | None = None,
) -> Iterator[Chunk]:
    """Read files in order. ``needs`` lists the ``[input]`` settings whose columns must exist.

    The decoder's fields must exist too if it holds ``"fields"``. ``copies`` stand in for pipes.
    No chunk straddles a multiple of ``stride`` rows.
    """
    settings = decoder.settings
    essential = decoder.changed(time="") if decoder.reference else decoder
    how = Reading(
        lambda name: essential.uses(name) or name == settings.id != "",
        decoder.paths,
        settings.format,
        settings.delimiter,
        settings.encoding,
        unpacker := Unpacker(decoder),
        partial(unpack_cells, unpacker),
    )

    def enough(block: Rows) -> int:
        columns = {**block.nested, **block.columns}
        name = find(settings.model, columns)
        return _ROWS_PER_MODEL * len(as_names(columns[name]).names) if name else 0

    files, done = expand(patterns), 0
    with _progress(files) as advance:
        for path in files:
            source, fitted = display_name(path), None
            for block, share in gathered(read_file(path, how, (copies or {}).get(path)), enough):
                try:
                    fitted = fitted or fit_decoder(decoder, block, needs)
                except InputError as error:
                    raise InputError(f"{source}: {error}") from None
                cuts = {0, *range(0, len(block), settings.batch_rows)}
                cuts.update(range(-done % stride, len(block), stride) if stride else ())
                done += len(block)
                for start, stop in pairwise([*sorted(cuts), len(block)]):
                    rows = block.slice(start, stop)
                    yield Chunk(source, rows, decode_rows(fitted, rows), fitted)
                advance(path, share, len(block))


def named_columns(settings: InputSettings, *keys: str) -> list[str]:
    """Those of ``keys`` that the user has set: a column asked for by name is not optional."""
    fields = InputSettings.model_fields
    return [key for key in keys if getattr(settings, key) not in ("", fields[key].default)]


def decode_rows(decoder: Decoder, rows: Rows) -> Events:
    """Decode what a file reader gave."""
    reasons = {row: fault.reason for row, fault in rows.faults.items()}
    return decoder.decode({**rows.nested, **rows.columns}, len(rows), reasons)


def fit_decoder(decoder: Decoder, rows: Rows, needs: Collection[str] = ("score",)) -> Decoder:
    """Check a file's first rows, and settle from them what the settings leave open."""
    settings, columns = decoder.settings, decoder.columns({**rows.nested, **rows.columns})
    scores = list(decoder.class_columns(columns).values())
    score = find(settings.score, columns)
    unscored = "score" in needs and not (score or scores) and len(rows.faults) == len(rows)
    if rows.faults and (unscored or not columns):
        row = min(rows.faults)
        raise InputError(f"line {rows.lines[row]}: {rows.faults[row].reason}")
    for key in needs:
        for name in decoder.fields if key == "fields" else [getattr(settings, key)]:
            if find(name, columns) is None and not (key == "score" and len(scores) > 1):
                raise InputError(_missing(key, name, settings.class_prefix, list(columns)))
    if score and score != settings.score and (rival := find(score, set(columns) - {score})):
        raise InputError(f"both {score!r} and {rival!r} could be the score; name one with --score")
    if score and not scores and "predicted" not in settings.model_fields_set:
        _refuse_confidence(columns, score)
    settled: dict[str, object] = {}
    if settings.decimal is None:
        amounts = [columns[found] for name in decoder.fields if (found := find(name, columns))]
        # 1,234 is no evidence in an amount, where the comma may group thousands.
        commas = any(_mostly(columns[name], ",") for name in ([score] if score else scores[:2]))
        commas |= any(_mostly(column, r",(\d\d?|\d{4,})\D*$") for column in amounts)
        settled["decimal"] = "," if commas else "."
    if time := find(settings.time, columns):
        try:
            settled["date_order"] = date_order(columns[time], settings.model_copy(update=settled))
        except InputError as error:
            if not decoder.reference:
                raise
            decoder = decoder.changed(**settled, time="")
            decoder.untimed = str(error)
            return decoder
    return decoder.changed(**settled)


def _refuse_confidence(columns: Columns, score: str) -> None:
    """Scores from a half up, as high for one predicted class as for the other, are its own."""
    for name, column in columns.items():
        if "pred" not in name.casefold() or name == score or len(column) < _ENOUGH_ROWS:
            continue
        scores, classes = as_floats(columns[score][:1000]), as_names(column[:1000])
        known = (classes.codes >= 0) & ~np.isnan(scores)
        sides = [scores[known & (classes.codes == code)] for code in range(len(classes.names[:3]))]
        if (
            len(sides) != 2
            or not all(map(len, sides))
            or not 0.5 <= scores[known].min() <= scores[known].max() <= 1
        ):
            continue
        if max(side.min() for side in sides) < min(side.max() for side in sides):
            raise InputError(
                f"{score!r} is never under 0.5, so it seems to be the probability of the class in "
                f"{name!r}, not of the positive class; give --predicted {name} (or --predicted '' "
                "if it is not)"
            )


def _mostly(column: pa.Array, pattern: str) -> bool:
    """Whether most of the first numbers that are written with a mark match ``pattern``."""
    text = as_text(column[:1000])
    marked, matched = (pc.match_substring_regex(text, p).true_count for p in ("[.,]", pattern))
    return bool(2 * matched > marked)


def _missing(key: str, name: str, prefix: str, found: list[str]) -> str:
    listed = ", ".join(repr(each[:40]) for each in found[:30]) + ", ..." * (len(found) > 30)
    also = f" and no {prefix}<class> columns" if key == "score" else ""
    advice = "" if key == "fields" else f"; name it with {_FLAGS.get(key, f'--{key}')}"
    if key == "score" and "predict" in found:
        advice += ", or list the classes' columns in input.classes"
    return f"no column {name!r}{also}{advice}. Found: {listed or 'nothing'}"


@contextmanager
def _progress(files: Sequence[str]) -> Iterator[Callable[[str, float, int], None]]:
    """Show a bar if standard error is a terminal: of bytes, or of rows if there is a pipe."""
    if not sys.stderr.isatty():
        yield lambda path, share, rows: None
        return
    from tqdm import tqdm

    sizes = {path: os.path.getsize(path) if os.path.isfile(path) else 0 for path in files}
    total = sum(sizes.values()) if all(sizes.values()) else None
    done = dict.fromkeys(files, 0.0)
    with tqdm(total=total, unit="B" if total else " rows", unit_scale=True, leave=False) as bar:

        def advance(path: str, share: float, rows: int) -> None:
            bar.update(round((share - done[path]) * sizes[path]) if total else rows)
            done[path] = share

        yield advance
