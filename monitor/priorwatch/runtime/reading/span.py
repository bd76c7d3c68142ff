"""Picks a log's rows by their times or their places: ``since``, ``until``, ``reference_until``."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from priorwatch.arrays import Bools, Ints
from priorwatch.config import Config
from priorwatch.engine.reference.audit import keys_of
from priorwatch.engine.rows.clock import spelt_time
from priorwatch.engine.rows.events import NO_TIME, Events
from priorwatch.errors import InputError
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.logfile import Chunk, decode_rows, fit_decoder
from priorwatch.runtime.reading.times import as_times, time_advice
from priorwatch.settings.input import InputSettings


class Span:
    """The rows from every bound in ``starts`` on, and before every one in ``stops``.

    Each bound is the name of a setting. A row without a time goes with the row before it.
    """

    def __init__(self, config: Config, starts: Iterable[str], stops: Iterable[str]) -> None:
        self._settings = config.input
        self._bounds: list[tuple[bool, bool, int]] = []
        """For each: whether it is a start, whether it is a time, and its value."""
        said = []
        for start, keys in ((True, starts), (False, stops)):
            for key in keys:
                if (given := getattr(config, key)) is not None:
                    flag, timed = f"--{key.replace('_', '-')}", isinstance(given, str)
                    value = _moment(flag, given, config.input) if timed else given
                    self._bounds.append((start, timed, value))
                    said.append(f"{'from' if start else 'before'} {flag} {given}")
        self._said = " and ".join(said)
        self.timed = any(timed for _, timed, _ in self._bounds)
        self._rows, self._last = 0, NO_TIME
        self._extremes = np.arange(0)
        self.begun = not any(start for start, _, _ in self._bounds)
        self.skipped = np.arange(0)
        """Once it has begun: the sorted keys of the events before that, whose labels are moot."""
        self._skipping: list[Ints] = []

    def __bool__(self) -> bool:
        return bool(self._bounds)

    def resume(self, rows: int) -> None:
        """Go on after so many rows, taking any start in time to have been reached."""
        starts = [value for start, timed, value in self._bounds if start and timed and rows]
        self._rows, self._last = rows, max(starts, default=NO_TIME)
        self.begun |= all(rows > (0 if timed else at) for start, timed, at in self._bounds if start)

    def holds(self, events: Events) -> Bools:
        """Which of the log's next events are inside."""
        ts, rows = events.ts, len(events)
        places, times = np.arange(self._rows, self._rows + rows), np.full(rows, self._last)
        self._rows += rows
        if self.timed and ts is not None and (known := ts != NO_TIME).any():
            times = np.concatenate([[self._last], ts[known]])[known.cumsum()]
            self._last = times[-1]
            seen = np.concatenate([self._extremes, ts[known]])
            self._extremes = np.array([seen.min(), seen.max()])
        started, stopped = np.ones(rows, bool), np.zeros(rows, bool)
        for start, timed, value in self._bounds:
            if start:
                started &= (times if timed else places) >= value
            else:
                stopped |= (times if timed else places) >= value
        if not self.begun:
            first = int(np.argmax(np.append(started, True)))
            self._skipping.append(keys_of(events.ids[:first] if events.ids else []))
            if first < rows:
                self.begun, self.skipped = True, np.sort(np.concatenate(self._skipping))
                self._skipping = []
        return started & ~stopped

    def select(self, chunks: Iterable[Chunk], stride: int | None = None) -> Iterator[Chunk]:
        """The rows inside; it is an error if there are none. See ``read_logs`` for ``stride``."""
        if not self:
            yield from chunks
            return
        ends = [value for start, timed, value in self._bounds if not (start or timed)]
        done = 0
        for chunk in chunks:
            if self.timed and chunk.events.ts is None:
                self._explain_times(chunk)
            kept = np.flatnonzero(self.holds(chunk.events))
            cuts = range(-done % stride, len(kept), stride) if stride else ()
            done += len(kept)
            for start, stop in pairwise(sorted({0, *cuts, len(kept)})):
                yield taken(chunk, kept[start:stop])
            if done and ends and self._rows >= min(ends):
                return
        if not done:
            period = " to ".join(map(spelt_time, self._extremes.tolist()))
            raise InputError(
                f"the log has no rows {self._said}: it has {self._rows:,}"
                + f", from {period}" * bool(period)
            )

    def _explain_times(self, chunk: Chunk) -> None:
        try:
            fit_decoder(Decoder(self._settings), chunk.rows, ["time"])
        except InputError as error:
            raise InputError(f"{chunk.source}: to pick rows by time: {error}") from None


def taken(chunk: Chunk, rows: Ints) -> Chunk:
    """Some of a chunk's rows, in order."""
    if len(rows) == len(chunk.rows):
        return chunk
    some = chunk.rows.take(rows)
    events, labels = decode_rows(chunk.decoder, some), chunk.events.label
    if labels is not None:  # They may have come from a file of their own.
        events = replace(events, label=labels._replace(codes=labels.codes[rows]))
    return chunk._replace(rows=some, events=events)


def stream_span(config: Config) -> Span:
    """The rows of a log that are to be examined."""
    return Span(config, ("since", "reference_until"), ("until",))


def reference_span(config: Config) -> Span:
    """The rows of a log that are to be fitted on."""
    since, split = config.since, config.reference_until
    if isinstance(since, str) and isinstance(split, str):
        since = _moment("--since", since, config.input)
        split = _moment("--reference-until", split, config.input)
    # A start past the reference's end can only be meant for the stream.
    later = isinstance(since, int) and isinstance(split, int) and since >= split
    return Span(config, () if later else ("since",), ("until", "reference_until"))


def _moment(flag: str, text: str, settings: InputSettings) -> int:
    """A bound in UTC microseconds. It may be spelt as the log's times are."""
    for each in (settings.model_copy(update={"time_format": None}), settings):
        if (time := int(as_times(pa.array([text]), each)[0])) != NO_TIME:
            return time
    advice = time_advice(text).replace("see --time-format", "give 2024-03-05, or a number of rows")
    raise InputError(f"{flag}: {text[:40]!r} {advice}")
