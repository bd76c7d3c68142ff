"""A finished log's labels, from a file of their own or by default, for grading and for fitting."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta

import numpy as np

from priorwatch.arrays import Bools
from priorwatch.config import Config
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.labels.accounts import screen
from priorwatch.engine.reference.audit import keys_of
from priorwatch.engine.rows.clock import MICROSECOND
from priorwatch.engine.rows.events import NO_TIME, Coded, Events
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.logfile import Chunk, Source, read_logs
from priorwatch.runtime.reading.needs import label_decoder


class LabelBook:
    """Gives each row its latest label. One from the file wins over the row's own.

    With a default label, the ``log`` is first read to its end: the rows that are still waiting
    there get no label at all, since the few that have one early are no fair sample.
    """

    def __init__(
        self,
        config: Config,
        log: Source,
        copies: dict[str, str] | None = None,
        catalog: Catalog | None = None,
    ) -> None:
        self._settings, self._names = config.labels, dict[str, int]()
        self._keys = self._codes = np.arange(0)
        self._rows = self._last_row = 0
        self._last_time = NO_TIME
        if config.labels.file:
            decoder = label_decoder(config.input)
            self._read(read_logs([config.labels.file], decoder, ("id", "label"), copies), catalog)
        if config.labels.default_label is not None:
            timed = isinstance(config.labels.default_after, timedelta)
            self._find_end(log(Decoder(config.input), ["time"] * timed))

    def label(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """All of the log's chunks, in order, with their labels."""
        for chunk in chunks:
            yield chunk._replace(events=replace(chunk.events, label=self._labels(chunk.events)))

    def _code(self, name: str) -> int:
        return self._names.setdefault(name, len(self._names))

    def _read(self, chunks: Iterable[Chunk], catalog: Catalog | None) -> None:
        parts = [np.zeros((3, 0), np.int64)]
        for chunk in chunks:
            ids, labels, rows, _ = screen(chunk.events, len(chunk.rows), catalog)
            ts = np.full(len(rows), NO_TIME) if chunk.events.ts is None else chunk.events.ts[rows]
            codes = labels.lookup(list(map(self._code, labels.names)))
            parts.append(np.array([keys_of(ids), ts, codes]))
        keys, ts, codes = np.concatenate(parts, axis=1)
        order = np.lexsort((ts, keys))
        self._keys, self._codes = keys[order], codes[order]

    def _find_end(self, chunks: Iterable[Chunk]) -> None:
        times = np.arange(0)
        for chunk in chunks:
            self._last_row += len(chunk.rows)
            if (ts := chunk.events.ts) is not None:
                times = np.append(times, ts[ts != NO_TIME])[-5:]
        self._last_time = int(np.sort(times)[len(times) // 2]) if len(times) else NO_TIME

    def _labels(self, events: Events) -> Coded:
        codes = np.full(len(events), -1)
        if events.label is not None:
            codes = events.label.lookup(list(map(self._code, events.label.names)))
        if events.ids and len(self._keys):
            keys = keys_of(events.ids)
            latest = self._keys.searchsorted(keys, "right") - 1
            codes = np.where(self._keys[latest] == keys, self._codes[latest], codes)
        if (default := self._settings.default_label) is not None:
            codes[codes < 0] = self._code(default)
            codes[self._waiting(events)] = -1
        self._rows += len(events)
        return Coded(codes, list(self._names))

    def _waiting(self, events: Events) -> Bools:
        after = self._settings.default_after or 0
        if isinstance(after, int):
            return np.arange(self._rows, self._rows + len(events)) + after >= self._last_row
        ts = np.full(len(events), NO_TIME) if events.ts is None else events.ts
        waiting: Bools = (ts == NO_TIME) | (ts + after // MICROSECOND > self._last_time)
        return waiting


def labelled_source(config: Config, log: Source) -> Source:
    """The same log, with the labels that the configuration gives its rows."""
    if not config.labels.file and config.labels.default_label is None:
        return log

    def read(decoder: Decoder, needs: Iterable[str]) -> Iterator[Chunk]:
        wanted = [need for need in needs if need != "label"] + ["id"] * bool(config.labels.file)
        return LabelBook(config, log).label(log(decoder, wanted))

    return read
