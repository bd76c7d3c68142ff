"""Simulated logs whose true priors are known, written to files or sent to Kafka."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv

from priorwatch.arrays import Floats, Ints
from priorwatch.runtime.reading.times import UTC_TIME
from priorwatch.settings.kafka import KafkaSettings
from priorwatch.simulate import simulate
from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.tables import TableWriter

SHAPES = ("step", "ramp", "burst", "daily", "stable")
START_SECONDS = 1_767_225_600  # 2026-01-01
_CELLS = 200_000


@dataclass(frozen=True)
class Scenario:
    """How the share of the last class moves. The other classes share the rest equally.

    Only the first model moves, and of its segments only the first.
    """

    rows: int = 200_000
    classes: tuple[str, ...] = ("0", "1")
    prior: float = 0.02
    shifted_prior: float = 0.06
    shape: str = "step"
    at: int = 100_000
    """The row at which the shift starts."""
    separation: float = 2.5
    rate: float = 1.0
    """Events per second."""
    models: int = 1
    segments: int = 1
    seed: int = 0

    def progress(self, row: Ints) -> Floats:
        """How far the prior has moved at each row, from 0 to 1.

        >>> Scenario(rows=6, at=2, shape="burst").progress(np.arange(6))
        array([0., 0., 1., 1., 0., 0.])
        """
        if self.shape == "daily":
            return np.sin(np.pi * row / self.rate / 86_400) ** 2
        after = (row % self.rows - self.at) / max(self.rows - self.at, 1)
        if self.shape == "ramp":
            return np.clip(2 * after, 0, 1)
        end = {"step": 1.0, "burst": 0.5, "stable": 0.0}[self.shape]
        return ((after >= 0) & (after < end)).astype(np.float64)

    def stream(self, *, repeat: bool = False) -> Iterator[pa.RecordBatch]:
        """The stream; with ``repeat``, the same shape again and again."""
        return self._batches(np.random.default_rng([self.seed, 1]), 0, repeat)

    def reference(self, rows: int) -> Iterator[pa.RecordBatch]:
        """The rows before the stream: no shift, or whole turns of a daily rhythm."""
        before = replace(self, rows=rows, shape="stable")
        if self.shape == "daily":
            days = max(1, round(rows / self.rate / 86_400))
            before = replace(self, rows=rows, rate=rows / days / 86_400)
        return before._batches(np.random.default_rng([self.seed, 0]), -rows, False)

    def _shares(self, last: Floats) -> Floats:
        others = len(self.classes) - 1
        return np.column_stack([np.repeat((1 - last[:, None]) / others, others, axis=1), last])

    def _batches(
        self, rng: np.random.Generator, first: int, repeat: bool
    ) -> Iterator[pa.RecordBatch]:
        done, size = 0, max(_CELLS // len(self.classes), 1000)
        while repeat or done < self.rows:
            row = np.arange(done, done + size if repeat else min(done + size, self.rows))
            yield self._batch(rng, row, first)
            done += size

    def _batch(self, rng: np.random.Generator, row: Ints, first: int) -> pa.RecordBatch:
        model, segment = (rng.integers(n, size=len(row)) for n in (self.models, self.segments))
        moved = self.progress(row) * (model == 0) * (segment == 0)
        scores, labels = simulate(
            self._shares(self.prior + moved * (self.shifted_prior - self.prior)),
            reference_prior=self._shares(np.array([self.prior]))[0],
            separation=self.separation,
            rng=rng,
        )
        milliseconds = np.rint(1000 * (START_SECONDS + (first + row) / self.rate)).astype(np.int64)
        columns = {"id": pa.array(row), "ts": pa.array(1000 * milliseconds).view(UTC_TIME)}
        for name, total, codes in (
            ("model", self.models, model),
            ("segment", self.segments, segment),
        ):
            if total > 1:
                columns[name] = pa.array([f"{name}_{n + 1}" for n in range(total)]).take(codes)
        scores = scores.round(9)
        if len(self.classes) == 2:
            columns["score"] = pa.array(scores[:, 1])
        else:
            columns |= {f"p_{name}": pa.array(scores[:, i]) for i, name in enumerate(self.classes)}
        numbered = self.classes == tuple(map(str, range(len(self.classes))))
        columns["label"] = pa.array(labels) if numbered else pa.array(self.classes).take(labels)
        columns["amount"] = pa.array(rng.lognormal(4, 1, len(row)).round(2))
        return pa.RecordBatch.from_pydict(columns)


def write_log(batches: Iterator[pa.RecordBatch], path: Path) -> None:
    """Write in the format that the name ends in: ``.csv``, ``.jsonl`` or ``.parquet``."""
    if path.suffix == ".parquet":
        with TableWriter(path) as table:
            for batch in batches:
                table.write(dict(zip(batch.schema.names, batch.columns, strict=True)))
        return
    with path.open("wb") as file:
        for batch in batches:
            if path.suffix == ".jsonl":
                file.write(msgspec.json.Encoder().encode_lines(batch.to_pylist()))
            else:
                options = pyarrow.csv.WriteOptions(include_header=file.tell() == 0)
                pyarrow.csv.write_csv(batch, file, options)


def produce(batches: Iterator[pa.RecordBatch], kafka: KafkaSettings, rate: float) -> int:
    """Send events at ``rate`` a second, each stamped with the present. Returns how many."""
    from priorwatch.runtime.daemon.kafka.topics import Names, await_topics, reach
    from priorwatch_connectors.kafka import Interrupted

    topic, sent, step = Names(kafka).events, 0, max(1, round(rate / 50))
    try:
        with closing(reach(kafka)) as cluster:
            if topic not in cluster.partitions():
                cluster.create(topic, 4, {})
            partitions = await_topics(cluster, [topic])[topic]
            with closing(cluster.producer(None, kafka.max_message_bytes)) as producer:
                began = time.monotonic()
                for piece in (b[at : at + step] for b in batches for at in range(0, len(b), step)):
                    time.sleep(max(0, began + sent / rate - time.monotonic()))
                    now = {"ts": time.time_ns() // 1_000_000}
                    events = piece.drop_columns("ts").to_pylist()
                    values = [msgspec.json.encode(event | now) for event in events]
                    producer.send(topic, sent // step % partitions, values)
                    producer.flush()
                    sent += len(values)
    except Interrupted as error:
        raise ConnectorError(f"Kafka stopped answering after {sent:,} events: {error}") from None
    return sent
