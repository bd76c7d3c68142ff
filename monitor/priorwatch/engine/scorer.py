"""The stateless scorer: a batch, baselines and policies in; corrected rows and summaries out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.alerts.unknown_keys import may_begin
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.policy.rules import RuleTable, first_policies
from priorwatch.engine.records import Policy
from priorwatch.engine.reference.audit import NO_KEY, keys_of
from priorwatch.engine.reference.input_profile import bin_rows
from priorwatch.engine.rows.bins import UNREAD
from priorwatch.engine.rows.events import NO_TIME, Coded, Events
from priorwatch.engine.rows.keys import DEFAULT_MODEL, LONGEST_KEY, rows_by_model
from priorwatch.engine.rows.probabilities import probabilities
from priorwatch.engine.rows.summary import NO_MODEL, Summary
from priorwatch.engine.scored import NO_POLICY, Calibrated, Scored

_MOST_UNKNOWN = 16
"""Models without a baseline that one batch reports by name."""


class Prepared(NamedTuple):
    """A batch after calibration."""

    parts: list[Calibrated]
    rejects: dict[int, str]
    summaries: list[Summary]
    uncorrected: list[Scored]


class Scoring(NamedTuple):
    """A batch after correction. Every row is in ``parts``, ``uncorrected`` or ``rejects``."""

    parts: list[Scored]
    rejects: dict[int, str]
    summaries: list[Summary]
    uncorrected: list[Scored]
    """Rows of models without a baseline. They are published, but nothing is learnt from them."""

    @property
    def decided(self) -> list[Scored]:
        """All that is published."""
        return self.parts + self.uncorrected


class PolicyBook:
    """The newest policy of each model and segment."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._tables: dict[str, RuleTable] = {}
        self._firsts: dict[tuple[str, int], RuleTable] = {}

    def put(self, policy: Policy) -> None:
        """Put a policy in force, unless it is outdated or for another baseline."""
        model = self._catalog.find(policy.model)
        if model is None or policy.baseline != model.baseline.fingerprint:
            return
        if policy.model not in self._tables:
            self._tables[policy.model] = RuleTable._make(a.copy() for a in self.table(model))
        table, segment = self._tables[policy.model], model.baseline.segment_index[policy.segment]
        if policy.version >= table.version[segment]:
            new = RuleTable.of([policy], model.baseline.classes.names)
            for column, values in zip(table, new, strict=True):
                column[segment] = values[0]

    def table(self, model: Model) -> RuleTable:
        """The policies in force, by segment."""
        if model.name in self._tables:
            return self._tables[model.name]
        key = (model.baseline.fingerprint, id(model.costs))
        if key not in self._firsts:
            self._firsts[key] = RuleTable.of(first_policies(model), model.baseline.classes.names)
        return self._firsts[key]


def score(events: Events, catalog: Catalog, book: PolicyBook) -> Scoring:
    """Score a batch under the policies now in force."""
    parts, rejects, summaries, uncorrected = prepare(events, catalog)
    scored = [p.under(book.table(p.model), p.segment) for p in parts]
    return Scoring(scored, rejects, summaries, uncorrected)


def prepare(events: Events, catalog: Catalog) -> Prepared:
    """Validate, calibrate and summarise a batch."""
    batch = Prepared([], dict(events.faults), [], [])
    ts = np.full(len(events), NO_TIME) if events.ts is None else events.ts
    unreadable = np.zeros(len(events), bool)
    unreadable[list(events.faults)] = True
    strays: list[Ints] = []
    alike: dict[int, tuple[tuple[Model, ...], list[Ints]]] = {}
    # Beside named models, an unreadable row is not evidence that a nameless model exists.
    several = len(catalog.models) > 1 or (
        events.model is not None and DEFAULT_MODEL in catalog.models
    )
    unknown = 0
    unnamed = DEFAULT_MODEL if several else next(iter(catalog.models))
    for key, rows in rows_by_model(events, unnamed).items():
        if key == DEFAULT_MODEL and several:
            strays.append(rows[unreadable[rows]])
            if not len(rows := rows[~unreadable[rows]]):
                continue
        readable = rows[~unreadable[rows]] if events.faults else rows
        if model := catalog.find(key):
            _prepare_model(events, model, rows, readable, ts, batch)
            continue
        if models := catalog.stand_ins(key):
            alike.setdefault(id(models[0]), (models, []))[1].append(readable)
        else:
            reason = f"the model has no baseline: {key[:LONGEST_KEY]!r}"
            batch.rejects.update(dict.fromkeys(readable.tolist(), reason))
        if (unknown := unknown + 1) <= _MOST_UNKNOWN:
            batch.summaries.append(_among(key[:LONGEST_KEY], rows, ts))
        else:
            strays.append(rows)
    for models, groups in alike.values():
        _pass_through(events, models, np.sort(np.concatenate(groups)), ts, batch)
    if len(events) and (several or unnamed != DEFAULT_MODEL):
        batch.summaries.append(_among(NO_MODEL, np.concatenate([np.arange(0), *strays]), ts))
    if catalog.labels.reads_ids:
        keys = keys_of(events.ids) if events.ids else np.full(len(events), NO_KEY)
        batch.parts[:] = [part.keyed(keys[part.rows], catalog) for part in batch.parts]
    return batch._replace(rejects=dict(sorted(batch.rejects.items())))


def _valid(
    events: Events, model: Model, rows: Ints, rejects: dict[int, str]
) -> tuple[Ints, Floats]:
    """The rows that a model can decide, and their probabilities. The others join ``rejects``."""
    for name in model.fields:
        known = np.isfinite(events.fields[name][rows]) if name in events.fields else rows < 0
        reason = f"a field that the costs need is missing or not a finite number: {name}"
        rejects.update(dict.fromkeys(rows[~known].tolist(), reason))
        rows = rows[known]
    raw, refused = probabilities(events, rows, model.baseline.classes, model.baseline.scale)
    if refused:
        rejects.update(refused)
        rows = np.setdiff1d(rows, list(refused), assume_unique=True)
    return rows, raw


def decide_raw(
    model: Model, rows: Ints, raw: Floats, segments: Ints, fields: Mapping[str, Floats], ts: Ints
) -> Scored:
    """Decide rows by the costs of a model that stands in for their own, and correct nothing."""
    part = Calibrated(model, rows, raw, raw, segments, np.full(len(rows), -1), fields, ts, raw)
    decision, policy = model.decide(raw, segments, fields), np.full(len(rows), NO_POLICY)
    return Scored(**vars(part), corrected=raw, decision=decision, policy=policy)


def _pass_through(
    events: Events, models: Sequence[Model], left: Ints, ts: Ints, batch: Prepared
) -> None:
    """Decide each row as the first of ``models`` that can read it would, without a baseline."""
    first: dict[int, str] = {}
    for model in models:
        rows, raw = _valid(events, model, left, first if model is models[0] else {})
        if len(rows):
            segments = np.zeros(len(rows), np.int64)
            if events.segment is not None:
                table = [model.baseline.segment_index.get(n, 0) for n in events.segment.names]
                segments = events.segment.lookup(table, 0)[rows]
            fields = {name: events.fields[name][rows] for name in model.fields}
            batch.uncorrected.append(decide_raw(model, rows, raw, segments, fields, ts[rows]))
        if not len(left := np.setdiff1d(left, rows, assume_unique=True)):
            return
    for row in left.tolist():
        batch.rejects[row] = f"{first[row]} (its model has no baseline)"


def _prepare_model(
    events: Events, model: Model, offered: Ints, rows: Ints, ts: Ints, batch: Prepared
) -> None:
    baseline = model.baseline
    rows, raw = _valid(events, model, rows, batch.rejects)
    chosen = slice(None) if len(rows) == len(events) else rows

    offered_segments, unknown_segments = np.zeros(len(offered), np.int64), []
    place = slice(None) if len(rows) == len(offered) else np.searchsorted(offered, rows)
    if events.segment is not None and baseline.segments:
        names, codes = events.segment.names, events.segment.codes
        table = [baseline.segment_index.get(name, -1) for name in names]
        offered_segments = Coded(codes[offered], names).lookup(table, 0)
        if (odd := np.flatnonzero(offered_segments[place] < 0)).size:
            unknown_segments = [
                names[code][:LONGEST_KEY] for code in codes[rows[odd[may_begin(odd)]]]
            ]
    segments = np.maximum(offered_segments[place], 0)
    labels = np.full(len(rows), -1)
    if events.label is not None:
        labels = baseline.classes.bind(events.label._replace(codes=events.label.codes[chosen]))
    fields = {name: events.fields[name][chosen] for name in model.fields if name in events.fields}
    calibrated = baseline.calibration(baseline.standardised(raw, events, rows))
    binned, watched = None, baseline.inputs
    if watched and events.inputs is not None:
        binned = bin_rows(
            watched.binnings, events.inputs, None if len(rows) == len(events) else rows
        )
    if len(rows):
        own = baseline.tilted(calibrated, segments)
        batch.parts.append(
            Calibrated(
                model,
                rows,
                raw,
                own,
                segments,
                labels,
                fields,
                ts[chosen],
                calibrated,
                inputs=binned,
            )
        )

    sent = model.fields if model.limits.review_capacity else ()
    costs = np.empty((len(rows), len(sent)))
    for column, name in enumerate(sent if len(rows) else ()):
        costs[:, column] = fields[name]
    cell, rejected = baseline.cells(calibrated), np.zeros(len(rows), bool)
    if len(rows) < len(offered):
        calibrated, cell, costs = (_spread(a, place, offered) for a in (calibrated, cell, costs))
        rejected = _spread(rejected, place, offered, True)
        binned = None if binned is None else _spread(binned, place, offered, UNREAD).copy("C")
    summary = Summary(
        model=model.name,
        baseline=baseline.fingerprint,
        calibrated=calibrated,
        ts=ts[offered],
        cell=cell,
        segment=offered_segments.astype(np.int32),
        counts=np.ones(len(offered), np.int32),
        rejected=rejected,
        costs=costs,
        unknown_segments=tuple(unknown_segments),
        inputs=binned,
        binning=watched.digest if watched and binned is not None else "",
    )
    batch.summaries.append(summary)


def _spread(
    values: NDArray[Any], place: slice | Ints, offered: Ints, blank: int = 0
) -> NDArray[Any]:
    """With a place for each rejected row."""
    every = np.full((len(offered), *values.shape[1:]), blank, values.dtype, order="F")
    every[place] = values
    return every


def _among(key: str, rows: Ints, ts: Ints) -> Summary:
    """Rows of no known model, with the runs of other rows between them as counts."""
    ends = np.union1d(np.concatenate([rows, rows[rows > 0] - 1]), [len(ts) - 1])
    return replace(
        Summary.blank(key, ts[ends]),
        counts=np.diff(ends, prepend=-1).astype(np.int32),
        rejected=np.isin(ends, rows),
    )
