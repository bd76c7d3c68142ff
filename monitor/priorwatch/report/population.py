"""What is known of each model and segment of a run, in the order that a reader needs them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.policy.expected_metrics import ExpectedMetrics
from priorwatch.engine.policy.rules import Draft, Rule, write_policies
from priorwatch.report.trace import Columns, Trace
from priorwatch.words import clip

Record = Mapping[str, Any]
"""A status, an alert or a summary, as its JSON has it."""

CLEAR = 1.2
"""When one class of many grows, the rest all shrink a little. A move under this is not named."""


def most_moved(before: Mapping[str, float], after: Mapping[str, float]) -> list[str]:
    """Classes, by how far they moved relative to their size. Of two, only the positive one."""
    if len(before) == 2:
        return list(before)[1:]
    return sorted(before, key=lambda name: -abs(math.sqrt(after[name]) - math.sqrt(before[name])))


def is_notice(alert: Record) -> bool:
    """Whether an incident casts no doubt on the estimate: rows of a new segment are scored."""
    return bool(alert["details"].get("cause") == "unknown_segment")


class Population:
    """One model or segment: where it stands, and what happened on the way."""

    def __init__(
        self, model: Model, status: Record, incidents: Sequence[Record], trace: Trace | None
    ) -> None:
        self.model, self.status, self._trace = model, status, trace
        self.segment: str | None = status["segment"]
        self.state: str = status["state"]
        self.incidents = sorted(incidents, key=lambda alert: alert["onset_row"])
        self.segments: list[Population] = []
        """A model's segments, the most pressing first."""
        self.backtest: dict[str, Any] = status.get("costs") or {}

    @property
    def name(self) -> str:
        """The segment's name or, for a whole model, the model's."""
        return clip(self.model.name if self.segment is None else self.segment)

    @property
    def binary(self) -> bool:
        """Whether there are just two classes."""
        return len(self.status["reference"]) == 2

    def latest(self, kind: str, status: str) -> Record | None:
        """The last incident of a kind that is ``firing`` or ``resolved``."""
        found = (a for a in reversed(self.incidents) if (a["kind"], a["status"]) == (kind, status))
        return next(found, None)

    @cached_property
    def urgency(self) -> tuple[int, bool, int]:
        """Larger for what should be read first."""
        moved = self.state in ("shifted", "drifted", "unreliable")
        firing = [alert["kind"] for alert in self.status["incidents"] if not is_notice(alert)]
        drifting = "prior_shift" in firing or "other_drift" in firing
        level = 4 if drifting else 3 if firing else 2 if moved else bool(self.incidents)
        return level, self.segment is None, self.status["rows"]

    @property
    def lead(self) -> "Population":
        """This model, or the segment of it that matters more."""
        return max([self, *self.segments[:1]], key=lambda population: population.urgency)

    @cached_property
    def columns(self) -> Columns | None:
        """The timeline, if any of it was seen."""
        columns = self._trace.stream(self.segment) if self._trace else None
        return columns if columns and columns.table.size else None

    def during(self, alert: Record) -> dict[str, float] | None:
        """The mean estimate while an incident that has ended was under way, if that was seen."""
        if not self.columns:
            return None
        rows, names = self.columns.get("row"), list(self.status["reference"])
        inside = np.flatnonzero((rows > alert["onset_row"]) & (rows < alert["row"]))
        if not len(inside):
            return None
        places = [self.columns.names[f"estimate_{name}"] for name in names]
        # The middle half: the estimate lags at the start, and the alert at the end.
        middle = inside[len(inside) // 4 : len(inside) - len(inside) // 4]
        means = self.columns.table[np.ix_(np.array(places), middle)].mean(axis=1)
        return dict(zip(names, means.tolist(), strict=True))

    @cached_property
    def classes(self) -> list[str]:
        """Classes by how far they have moved or, after a shift that ended, by how far they did."""
        ended = self.latest("prior_shift", "resolved") if self.state != "shifted" else None
        shares = (self.during(ended) if ended else None) or self.status["estimate"]
        return most_moved(self.status["reference"], shares)

    @cached_property
    def moved(self) -> list[str]:
        """The classes whose interval is well clear of their reference share; at least one."""
        low, usual, high = (self.status[key] for key in ("low", "reference", "high"))
        clear = [k for k in self.classes if not low[k] / CLEAR <= usual[k] <= high[k] * CLEAR]
        return clear or self.classes[:1]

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
        index = baseline.segment_index[self.segment]
        draft = Draft(index, Rule(baseline.profiles.prior[index]), 0, 0, None, "")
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
            models[name].segments.append(population)
    for population in models.values():
        population.segments.sort(key=lambda each: each.urgency, reverse=True)
    return sorted(models.values(), key=lambda each: each.lead.urgency, reverse=True)
