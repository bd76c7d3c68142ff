"""Writes the files that ``replay`` and ``estimate`` have in common."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa

from priorwatch.engine.catalog import Catalog
from priorwatch.engine.reference.overlap import Overlap
from priorwatch.engine.scored import Scored
from priorwatch.runtime.offline.backtest import Backtest
from priorwatch.runtime.offline.canary import Canaries, by_own_name
from priorwatch.runtime.outputs import ScoreTable, encode_lines, reject_records
from priorwatch.runtime.reading.logfile import Chunk
from priorwatch_connectors.files.tables import TableWriter

FILES = ("scores.parquet", "rejected.jsonl", "summary.json")
MAX_REASONS = 100


class Results:
    """Sends each row to the scores or the rejects, and keeps count."""

    def __init__(self, catalog: Catalog, scores: TableWriter, rejected: BinaryIO) -> None:
        self._catalog = catalog
        self._layout = ScoreTable(catalog)
        self._scores = scores
        self._rejected = rejected
        self.backtest, self._canaries = Backtest(catalog), Canaries()
        self._overlap = Overlap()
        self._reasons: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._read = self._uncorrected = self._strange_labels = 0
        self._last: Chunk | None = None

    def add(self, chunk: Chunk, parts: list[Scored], rejects: Mapping[int, str]) -> None:
        """Write what became of one chunk."""
        if len(rejects) < len(chunk.rows):
            self._scores.write(*self._layout.columns(chunk, parts))
            self._uncorrected += sum(len(part.rows) for part in parts if part.uncorrected)
            self._canaries.add(by_own_name(parts, chunk.events))
            parts = [part for part in parts if not part.uncorrected]
            self.backtest.add(parts)
            for part in parts:
                self._overlap.add(part.model.name, part.model.baseline, part.raw, part.ts)
        self._rejected.write(encode_lines(list(reject_records(chunk, rejects, self._read))))
        for row in sorted(rejects):
            # What follows the colon is the row's own value.
            reason = rejects[row].partition(":")[0]
            if reason not in self._reasons and len(self._reasons) >= MAX_REASONS:
                reason = "other"
            self._reasons[reason] += 1
            self._examples.setdefault(reason, rejects[row])
        if (label := chunk.events.label) is not None:
            for part in parts:
                self._strange_labels += int((label.codes[part.rows[part.labels < 0]] >= 0).sum())
        self._read += len(chunk.rows)
        self._last = chunk

    def finish(self) -> None:
        """A log with no good row still gets a table, with no rows."""
        if self._read == self._reasons.total():
            empty = {"decision": pa.nulls(0), "policy": pa.nulls(0, pa.int64())}
            self._scores.write(self._layout.columns(self._last, [])[0] if self._last else empty)

    def summary(self, models: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """``summary.json``, given each model's own record. The largest model leads."""
        backtest = self.backtest.summary()
        for record in models:
            if model := self._catalog.find(record["model"]):
                record.setdefault("reference", model.baseline.named(model.baseline.prior))
            record["warnings"] = model.baseline.warnings if model else []
            record["costs"] = backtest.get(record["model"])
        largest = max(models, key=lambda record: record["rows"], default={})
        rejected = self._reasons.total()
        strange = f"{self._strange_labels:,} labels name no class of their model, and are ignored"
        raw = f"{self._uncorrected:,} rows have no baseline, and were decided on their raw scores"
        return {
            "read": self._read,
            "rows": self._read - rejected,
            "uncorrected": self._uncorrected,
            "rejected": rejected,
            "rejected_by_reason": dict(self._reasons.most_common()),
            "rejected_examples": self._examples,
            "warnings": [strange] * bool(self._strange_labels)
            + [raw] * bool(self._uncorrected)
            + self._overlap.warnings(),
            "model": largest.get("model"),
            **{key: largest.get(key) for key in ("estimate", "low", "high", "applied")},
            **{key: largest.get(key) for key in ("threshold", "raw_threshold")},
            "costs": (largest.get("costs") or {}).get("overall"),
            "models": {record["model"]: record for record in models},
            "canaries": self._canaries.summary(
                {name for name, own in backtest.items() if own["selective_labels"]}
            ),
        }


@contextmanager
def open_results(catalog: Catalog, folder: Path) -> Iterator[Results]:
    """Open ``scores.parquet`` and ``rejected.jsonl`` in ``folder``."""
    with (
        TableWriter(folder / "scores.parquet") as scores,
        (folder / "rejected.jsonl").open("wb") as rejected,
    ):
        yield (results := Results(catalog, scores, rejected))
        results.finish()


def write_summary(summary: Mapping[str, Any], folder: Path) -> None:
    """Write ``summary.json``."""
    text = msgspec.json.format(msgspec.json.encode(summary), indent=2)
    (folder / "summary.json").write_bytes(text + b"\n")
