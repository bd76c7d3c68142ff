"""Runs the monitor over finished logs."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from priorwatch.arrays import Ints
from priorwatch.config import Config
from priorwatch.engine.catalog import Catalog
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.records import Alert, Policy, Status, Timeline, Update
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.events import NO_TIME
from priorwatch.errors import InputError
from priorwatch.report import trace
from priorwatch.runtime.loading import cost_fields, load_catalog, mismatches, own_baselines
from priorwatch.runtime.offline import results
from priorwatch.runtime.offline.backtest import Backtest
from priorwatch.runtime.offline.contradiction import contradiction
from priorwatch.runtime.offline.input_periods import InputPeriods
from priorwatch.runtime.offline.periods import Periods
from priorwatch.runtime.outputs import encode_lines
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.label_book import LabelBook
from priorwatch.runtime.reading.logfile import Chunk, read_logs
from priorwatch.runtime.reading.needs import label_decoder, needed_columns
from priorwatch.runtime.reading.span import Span, stream_span
from priorwatch.runtime.timelines import TimelineTable
from priorwatch_connectors.files.sources import copy_pipes
from priorwatch_connectors.files.tables import TableWriter

FILES = (
    *results.FILES,
    "timeline.parquet",
    "periods.parquet",
    "inputs.parquet",
    "policies.jsonl",
    "alerts.jsonl",
    "report.html",
)
MAX_INCIDENTS = 1000
"""How many of the latest incidents the summary lists. ``alerts.jsonl`` has them all."""
MOST_NAMES = 100_000
"""How many models a log may name, unless ``monitor.max_keys`` is higher."""


class Replayed(NamedTuple):
    """What a replay leaves in memory, beside its files."""

    summary: dict[str, Any]
    catalog: Catalog
    backtest: Backtest
    traces: dict[str, trace.Trace]


def open_logs(
    logs: Sequence[str],
    config: Config,
    copies: dict[str, str] | None = None,
    span: Span | None = None,
) -> Iterator[Chunk]:
    """Read logs as the configuration describes them."""
    decoder = Decoder(config.input, cost_fields(config), ids=config.labels.reads_ids)
    stride = _stride(config) if config.labels.file else None
    chunks = read_logs(logs, decoder, needed_columns(config), copies, stride)
    return _without_ids_for_names((span or stream_span(config)).select(chunks, stride), config)


def _without_ids_for_names(chunks: Iterator[Chunk], config: Config) -> Iterator[Chunk]:
    """Each name costs as much as thousands of rows, so a column of ids is refused."""
    most = max(config.monitor.max_keys, MOST_NAMES)
    seen: dict[str, set[str]] = {"model": set(), "version": set()}
    for chunk in chunks:
        for key, names in seen.items():
            names.update(getattr(getattr(chunk.events, key), "names", ()))
            if len(names) > most:
                raise InputError(
                    f"{chunk.source}: the column {getattr(config.input, key)!r} names more than "
                    f"{most:,} {key}s. If it holds ids, give --{key}-column another column, or ''; "
                    "if not, raise monitor.max_keys"
                )
        yield chunk


def prepare(
    chunks: Iterator[Chunk], config: Config, fitted: Mapping[str, Baseline] | None = None
) -> tuple[Catalog, Iterator[Chunk]]:
    """Load the catalog once the log has shown its columns, and give the log back whole."""
    first = list(islice(chunks, 1))
    catalog = load_catalog(config, first[0].events if first else None, fitted)
    return catalog, chain(iter(first), chunks)


class _Journal:
    """Writes what the learner publishes, and keeps what the summary needs of it."""

    def __init__(self, timeline: TimelineTable, policies: BinaryIO, alerts: BinaryIO) -> None:
        self._timeline, self._policies, self._alerts = timeline, policies, alerts
        self.first: dict[str, Policy] = {}
        self.incidents: dict[str, Alert] = {}
        self.opened: Counter[str] = Counter()
        self.traces: dict[str, trace.Trace] = {}

    def add(self, update: Update) -> None:
        self._timeline.add(update.timelines)
        trace.extend(self.traces, update.timelines)
        self._policies.write(encode_lines(update.policies))
        self._alerts.write(encode_lines(update.alerts))
        for policy in update.policies:
            self.first.setdefault(policy.model, policy)
        for alert in update.alerts:
            if not alert.update:
                self.opened[alert.kind] += 1
            self.incidents[alert.id] = alert
            if len(self.incidents) > MAX_INCIDENTS:
                del self.incidents[next(iter(self.incidents))]


class _Order:
    """Notices a log that was exported newest first, or shuffled."""

    def __init__(self) -> None:
        self._last = np.arange(0)
        self._back = self._forward = 0

    def add(self, ts: Ints | None) -> None:
        if ts is not None:
            times = np.concatenate([self._last, ts[ts != NO_TIME]])
            self._back += int(np.count_nonzero(times[1:] < times[:-1]))
            self._forward += int(np.count_nonzero(times[1:] > times[:-1]))
            self._last = times[-1:]

    def warnings(self) -> list[str]:
        message = "the times often run backwards, and rows are taken in the order of the file; "
        return [message + "sort it oldest first"] * (self._back > 10 + self._forward * 0.9)


def replay(
    logs: Sequence[str],
    config: Config,
    folder: Path,
    send: Callable[[Sequence[Alert]], None] | None = None,
) -> Replayed:
    """Write a replay's files in ``folder``. ``send`` gets each alert."""
    labels = config.labels
    if labels.labels_for == "flagged" and labels.delay is None and not labels.file:
        raise InputError("--labels-for flagged needs --label-delay, to say when the labels come")
    twice = config.reference_until is not None or labels.default_label is not None
    copies = copy_pipes([*(logs if twice else ()), *filter(None, [labels.file])], folder)
    fitted = own_baselines(config, partial(read_logs, logs, copies=copies))
    # A replay of flagged rows asks what would have come, so a file's labels count as their own.
    own = labels.labels_for == "flagged" and labels.delay is not None
    live = config.model_copy(update={"labels": labels.model_copy(update={"file": None})})
    span = stream_span(config)
    chunks = open_logs(logs, config, copies, span)
    catalog, chunks = prepare(chunks, live if own else config, fitted)
    if labels.file or labels.default_label:
        book = LabelBook(config, lambda *_: open_logs(logs, config, copies), copies, catalog)
        chunks = book.label(chunks)
    engine, send = Engine(catalog), send or (lambda alerts: None)
    if catalog.labels.file:
        chunks = _with_labels(chunks, catalog.labels.file, engine, config, copies, span)
    with (
        results.open_results(catalog, folder) as rows,
        TableWriter(folder / "timeline.parquet") as timeline,
        TableWriter(folder / "periods.parquet") as periods_file,
        TableWriter(folder / "inputs.parquet") as inputs_file,
        (folder / "policies.jsonl").open("wb") as policies,
        (folder / "alerts.jsonl").open("wb") as alerts,
    ):
        blocks, lines = TimelineTable(timeline), TimelineTable(periods_file)
        inputs = InputPeriods(inputs_file)

        def write_periods(found: Timeline) -> None:
            lines.add([found])
            inputs.describe(found)

        periods = Periods(catalog, config.period, write_periods)
        journal, order = _Journal(blocks, policies, alerts), _Order()
        for chunk in chunks:
            order.add(chunk.events.ts)
            output = engine.feed(chunk.events)
            rows.add(chunk, output.decided, output.rejects)
            inputs.add(output.parts)
            periods.add(output.parts, output.update.timelines)
            journal.add(output.update)
            send(output.update.alerts)
        journal.add(last := engine.finish())
        send(last.alerts)
        periods.add([], last.timelines)
        accounts = periods.finish()
        blocks.finish()
        lines.finish()
        inputs.finish()
        if not journal.traces:
            for writer, column in ((timeline, "row"), (periods_file, "first_row")):
                writer.write({"model": pa.nulls(0, pa.string()), column: pa.array(np.arange(0))})
    statuses = engine.learner.status()
    summary = rows.summary(_records(statuses, journal.first))
    for name, record in summary["models"].items():
        record["whole_log"] = accounts.get(name)
        record |= inputs.account(name)
        record["labels_contradict"] = contradiction(record, config.monitor.min_change)
        if found := record["labels_contradict"]:
            record["warnings"] = [found["message"], *record["warnings"]]
    summary["warnings"] += order.warnings() + inputs.warnings() + mismatches(config, catalog)
    summary["labels"] = engine.learner.label_accounts.counts or None
    summary["warnings"] += engine.learner.label_accounts.warnings(cut=config.until is not None)
    notes = (status.labels.get("note") for status in statuses)
    summary["warnings"] += list(dict.fromkeys(filter(None, notes)))[:3]
    if catalog.expects_labels and not any(status.labels.get("labelled") for status in statuses):
        summary["warnings"].append(
            "no late label was used; check that ids match the log's, that the log has times if "
            "the labels do, and that the delay is shorter than the log"
        )
    summary["incidents_by_kind"] = dict(sorted(journal.opened.items()))
    summary["incidents"] = msgspec.to_builtins(list(journal.incidents.values()))
    results.write_summary(summary, folder)
    return Replayed(summary, catalog, rows.backtest, journal.traces)


def _stride(config: Config) -> int:
    """How many events pass between reads of the labels: a small part of what the joiner holds."""
    return max(1, min(config.labels.horizon_rows // 4, 1 << 14))


def _with_labels(
    chunks: Iterator[Chunk],
    path: str,
    engine: Engine,
    config: Config,
    copies: dict[str, str],
    span: Span,
) -> Iterator[Chunk]:
    """Keep a file of labels read ahead of the events, as far as the joiner can hold them.

    They are read at fixed rows of the log, so the size of a batch cannot matter.
    """
    stride, rows, read = _stride(config), 0, 0
    labels = read_logs([path], label_decoder(config.input), ("id", "label"), copies, stride)
    for chunk in chunks:
        for batch in labels if len(chunk.rows) and not rows % stride else ():
            engine.add_labels(batch.events, len(batch.rows), span.skipped)
            read += len(batch.rows)
            if not read % stride and engine.joiner.waiting >= engine.joiner.capacity // 2:
                break
        rows += len(chunk.rows)
        yield chunk


def _records(statuses: Sequence[Status], first: dict[str, Policy]) -> list[dict[str, Any]]:
    """Each model's final status, with those of its segments inside it."""
    models: dict[str, dict[str, Any]] = {}
    for status in sorted(statuses, key=lambda status: status.segment is not None):
        record = msgspec.to_builtins(status)
        record |= {key: record["policy"][key] for key in ("applied", "threshold", "raw_threshold")}
        if status.segment is None:
            start = msgspec.to_builtins(first.get(status.model, status.policy))
            models[status.model] = record | {"first_policy": start, "segments": {}}
        else:
            models[status.model]["segments"][status.segment] = record
    return list(models.values())
