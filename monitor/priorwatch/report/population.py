"""What is known of each model and segment of a run, in the order that a reader needs them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.policy.expected_metrics import ExpectedMetrics
from priorwatch.engine.policy.rules import Draft, Rule, write_policies
from priorwatch.engine.records import State
from priorwatch.report.trace import Columns, Trace
from priorwatch.words import name_of, place

Record = Mapping[str, Any]
"""A status, an alert or a summary, as its JSON has it."""

CLEAR = 1.2
"""When one class of many grows, the rest all shrink a little. A move under this is not named."""

DRIFTS = ("prior_shift", "other_drift")
_MOST_CHARTED = 7
_MINOR_CAUSES = ("clock_skew", "labels_lost")


def most_moved(before: Mapping[str, float], after: Mapping[str, float]) -> list[str]:
    """Classes, by how far they moved relative to their size. Of two, only the positive one."""
    if len(before) == 2:
        return list(before)[1:]
    return sorted(before, key=lambda name: -abs(math.sqrt(after[name]) - math.sqrt(before[name])))


def is_notice(alert: Record) -> bool:
    """Whether an incident casts no doubt on the estimate: rows of a new segment are scored."""
    return bool(alert["details"].get("cause") == "unknown_segment")


def _stops_estimates(alert: Record) -> bool:
    return bool(alert["kind"] == "silence" or alert["details"].get("cause") == "rejects")


class Urgency(IntEnum):
    """What is read first. A fault in the input comes before all that was made of that input."""

    CALM = 0
    ENDED = 1
    MOVED = 2
    """Without an alert of its own."""
    MINOR = 3
    PERFORMANCE = 4
    DRIFT = 5
    BROKEN = 6
    INPUT = 7
    CONTRADICTED = 8
    """By the log's own labels, while the estimates were still running."""


def urgency_of(alert: Record) -> Urgency:
    """How pressing an open incident is."""
    if is_notice(alert):
        return Urgency.CALM
    if alert["kind"] in DRIFTS:
        return Urgency.BROKEN if alert["details"].get("gross") else Urgency.DRIFT
    if alert["kind"] == "performance":
        return Urgency.PERFORMANCE
    return Urgency.MINOR if alert["details"].get("cause") in _MINOR_CAUSES else Urgency.INPUT


class LabelledRates(NamedTuple):
    """Class shares among late labels, along a running stream."""

    name: str
    rows: Floats
    shares: dict[str, Floats]


class Population:
    """The rows of one model or one segment: where they stand, and what happened on the way."""

    def __init__(
        self, model: Model, status: Record, incidents: Sequence[Record], trace: Trace | None
    ) -> None:
        self.model, self.status, self._trace = model, status, trace
        self.segment: str | None = status["segment"]
        self.state: State = status["state"]
        self.incidents = sorted(incidents, key=lambda alert: alert["onset_row"])
        self.segments: list[Population] = []
        """A model's segments, the most pressing first."""
        self.backtest: dict[str, Any] = status.get("costs") or {}
        self.finished = "first_policy" in status
        """Whether this is the end of a log, rather than the present of a stream."""
        self.stale = any(_stops_estimates(alert) for alert in status["incidents"])
        """Whether an incident has stopped the estimates."""
        self.as_of = place(status["ts"], status["rows"]) if self.stale else None
        """The date of figures that are of a time that has passed."""
        self.known_from = 0
        """The row before which its incidents are not remembered."""
        self.labelled: LabelledRates | None = None

    @property
    def name(self) -> str:
        """The segment's name or, for a whole model, the model's."""
        return name_of(self.model.name if self.segment is None else self.segment)

    @property
    def binary(self) -> bool:
        """Whether there are just two classes."""
        return len(self.status["reference"]) == 2

    @property
    def index(self) -> int:
        """Its place in the baseline's profiles."""
        return self.model.baseline.segment_index[self.segment]

    @cached_property
    def incident(self) -> Record | None:
        """The most pressing of those that are open."""
        return max(self.status["incidents"], key=urgency_of, default=None)

    @cached_property
    def drifts(self) -> list[Record]:
        """Its incidents of drift, open or ended, in the order of their last records."""
        return sorted(
            (alert for alert in self.incidents if alert["kind"] in DRIFTS),
            key=lambda alert: (alert["status"] == "firing", alert["row"]),
        )

    @cached_property
    def urgency(self) -> Urgency:
        """Larger for what should be read first."""
        running = not self.stale and self.state != "unreliable"
        return max(
            urgency_of(self.incident) if self.incident else Urgency.CALM,
            Urgency.CONTRADICTED
            if running and self.status.get("labels_contradict")
            else Urgency.CALM,
            Urgency.MOVED if self.state in ("shifted", "drifted", "unreliable") else Urgency.CALM,
            Urgency.CALM if all(map(is_notice, self.incidents)) else Urgency.ENDED,
        )

    @property
    def excess(self) -> float:
        """How many more or fewer of its rows are of other classes than in the reference."""
        usual, now = self.status["reference"], self.status["estimate"]
        return float(self.status["rows"] * sum(abs(now[k] - usual[k]) for k in usual) / 2)

    @cached_property
    def lead(self) -> "Population":
        """This model or, if one matters more or a few account for its move, the first of those."""
        if not self.segments:
            return self
        alike = [each for each in self.segments if each.urgency == self.urgency == Urgency.DRIFT]
        local = 0 < len(alike) <= len(self.segments) / 2
        local = local and sum(each.excess for each in alike) >= self.excess / 2
        return self.segments[0] if local or self.segments[0].urgency > self.urgency else self

    @cached_property
    def columns(self) -> Columns | None:
        """The timeline, if any of it was seen."""
        columns = self._trace.stream(self.segment) if self._trace else None
        return columns if columns and columns.table.size else None

    @cached_property
    def classes(self) -> list[str]:
        """Classes by how far they have moved, after those of a shift that has ended."""
        now = most_moved(self.status["reference"], self.status["estimate"])
        last = self.drifts[-1] if self.drifts and self.state == "stable" else None
        then = last["details"].get("classes", ()) if last and last["kind"] == "prior_shift" else ()
        return list(dict.fromkeys([*(name for name in then if name in now), *now]))

    @cached_property
    def moved(self) -> list[str]:
        """The class that labels contradict, and those well clear of their reference share.

        There is always one.
        """
        low, usual, high = (self.status[key] for key in ("low", "reference", "high"))
        clear = [k for k in self.classes if not low[k] / CLEAR <= usual[k] <= high[k] * CLEAR]
        found = None if self.binary else self.status.get("labels_contradict")
        return list(dict.fromkeys([found["class"], *clear])) if found else clear or self.classes[:1]

    @property
    def charted(self) -> list[str]:
        """The classes that may get a chart: the one that leads, then those that moved most."""
        return list(dict.fromkeys([self.moved[0], *self.classes]))[:_MOST_CHARTED]

    def paid(self, rule: str) -> float | None:
        """What a way of deciding cost in all, if labels that can be trusted tell."""
        rules = self.backtest.get("overall") or self.backtest.get("rules")
        cost: float | None = rules[rule]["total_cost"] if rules else None
        return None if self.backtest.get("selective_labels") else cost

    def proposed_cost(self) -> float:
        """The cost of a row that is expected if shadow mode's proposal were applied."""
        baseline, shares = self.model.baseline, self.status["policy"]["proposed"]["applied"]
        estimate = np.array([list(self.status["estimate"].values())])
        rule = np.ones(1), np.log([list(shares.values())] / baseline.prior), np.zeros(1, np.int64)
        outlook = ExpectedMetrics(baseline.sample, self.model.costs)
        return float(outlook.columns(estimate, estimate, estimate, *rule)["expected_cost"][0])

    @cached_property
    def thresholds(self) -> tuple[float, float] | None:
        """The raw threshold at the reference, and the one in force or, in shadow mode, proposed."""
        policy, baseline = self.status["policy"], self.model.baseline
        if (now := (policy["proposed"] or policy)["raw_threshold"]) is None:
            return None
        draft = Draft(self.index, Rule(baseline.profiles.prior[self.index]), 0, 0, None, "")
        start = write_policies(self.model, [draft])[0].raw_threshold
        return None if start is None else (start, now)


def gather(
    catalog: Catalog,
    statuses: Iterable[Record],
    incidents: Iterable[Record],
    traces: Mapping[str, Trace],
) -> list[Population]:
    """The models with their segments inside, the most pressing first.

    ``incidents`` are the last record of each, the open ones among them.
    """
    own: defaultdict[tuple[str, str | None], list[Record]] = defaultdict(list)
    for alert in incidents:
        own[alert["model"], alert["segment"]].append(alert)
    models: dict[str, Population] = {}
    for status in sorted(statuses, key=lambda status: status["segment"] is not None):
        name, segment = status["model"], status["segment"]
        model = models[name].model if name in models else catalog.find(name)
        # Just after a reload, a status may still be of the baseline before.
        if model is None or model.baseline.fingerprint != status["policy"]["baseline"]:
            continue
        population = Population(model, status, own.get((name, segment), ()), traces.get(name))
        if segment is None:
            models[name] = population
        else:
            whole = models[name].backtest
            population.backtest = {"selective_labels": whole.get("selective_labels")}
            population.backtest |= whole.get("segments", {}).get(segment, {})
            population.finished = models[name].finished
            population.stale |= models[name].stale
            population.as_of = models[name].as_of or population.as_of
            models[name].segments.append(population)
    for population in models.values():
        population.segments.sort(key=_precedence, reverse=True)
    return sorted(models.values(), key=lambda each: _precedence(each.lead), reverse=True)


def _precedence(population: Population) -> tuple[Urgency, float]:
    moved = population.urgency >= Urgency.MOVED
    return population.urgency, population.excess if moved else population.status["rows"]
