"""The daemon's state in Prometheus's text format."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, get_args

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.metrics_core import Metric

from priorwatch.engine.records import AlertKind, Policy, Status
from priorwatch.runtime.daemon.history import View
from priorwatch_connectors.hooks.base import Record
from priorwatch_connectors.hooks.outbox import DeliveryCounts

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Samples: TypeAlias = Iterable[tuple[dict[str, str], float | None]]
"""Labels and a value. A value of None is left out, never exported as zero."""

_STATES = get_args(Status.__annotations__["state"])


def _by(label: str, values: Mapping[str, float | None] | None) -> Samples:
    return (({label: name}, value) for name, value in (values or {}).items())


def _one(value: float | None) -> Samples:
    return [({}, value)]


def _measured(status: Status) -> Samples:
    """The recent figures of ``Status.labels``, each with its interval."""
    figures: Any = status.labels.get("recent", {})
    named: list[Any] = [(name, "", each) for name, each in figures.items() if name != "rate"]
    for measure, name, each in named + [("rate", *own) for own in figures.get("rate", {}).items()]:
        for end, value in (each or {}).items():
            yield {"measure": measure, "class": name, "end": end}, value


def _of_labels(key: str) -> Callable[[Any], Samples]:
    return lambda status: _one(status.labels.get(key))


def _of_inputs(key: str) -> Callable[[Status], Samples]:
    return lambda status: _by("input", {each["name"]: each[key] for each in status.inputs})


_OF_STATUS: dict[str, tuple[str, Callable[[Status], Samples]]] = {
    "prior_reference": ("Class share in the reference.", lambda s: _by("class", s.reference)),
    "prior_estimate": ("Estimated class share.", lambda s: _by("class", s.estimate)),
    "prior_estimate_low": ("Low end of the 95% interval.", lambda s: _by("class", s.low)),
    "prior_estimate_high": ("High end of the 95% interval.", lambda s: _by("class", s.high)),
    "prior_cross_check": ("Confusion-matrix estimate.", lambda s: _by("class", s.cross_check)),
    "statistic": ("Shift statistic; 1 is the level that alerts.", lambda s: _one(s.statistic)),
    "misfit": ("How badly a prior shift explains the scores.", lambda s: _one(s.misfit)),
    "state": (
        "1 for the state that the model is in.",
        lambda s: _by("state", {state: state == s.state for state in _STATES}),
    ),
    "policy_frozen": ("1 while an operator holds the policy.", lambda s: _one(s.frozen)),
    "expected": ("Performance estimated without labels.", lambda s: _by("measure", s.expected)),
    "measured": ("Recent performance, measured from labels.", _measured),
    "labelled_rows": ("Rows whose label has been used.", _of_labels("labelled")),
    "corrections_withdrawn": ("1 while labels show that they do harm.", _of_labels("withdrawn")),
    "input_distance": (
        "How far an input is from what is expected, 0 to 1.",
        _of_inputs("distance"),
    ),
    "input_drifted": ("1 while an input is beyond its normal variation.", _of_inputs("drifted")),
    "input_missing": ("Share of recent rows that lack an input.", _of_inputs("missing")),
    "learner_rows": ("Rows that the learner has taken in.", lambda s: _one(s.rows)),
}
_OF_POLICY: dict[str, tuple[str, Callable[[Policy], Samples]]] = {
    "prior_applied": ("Class share in force.", lambda p: _by("class", p.applied)),
    "threshold": ("Threshold on the corrected scale.", lambda p: _one(p.threshold)),
    "raw_threshold": ("Threshold on the model's own scale.", lambda p: _one(p.raw_threshold)),
    "policy_version": ("Version of the policy in force.", lambda p: _one(p.version)),
}
_OF_HOOK = {
    "hook_pending": ("pending", "Alerts waiting to be delivered."),
    "hook_deliveries_total": ("delivered", "Alerts delivered."),
    "hook_failures_total": ("failures", "Attempts that failed."),
    "hook_dropped_total": ("dropped", "Alerts refused for good, or lost from a full queue."),
}


@dataclass(frozen=True)
class Exposition:
    """One scrape."""

    view: View
    strays: Sequence[Record]
    hooks: Mapping[str, DeliveryCounts]
    ready: bool
    reload_ok: bool

    def text(self) -> bytes:
        """The body of ``/metrics``."""
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        """Every metric, as ``prometheus_client`` asks of a collector."""
        view = self.view
        for name, (about, of_status) in _OF_STATUS.items():
            yield _metric(name, about, *(_keyed(s, of_status(s)) for s in view.statuses))
        yield _metric("incidents_open", "Incidents that are firing.", self._incidents())
        for name, (about, of_policy) in _OF_POLICY.items():
            yield _metric(name, about, *(_keyed(p, of_policy(p)) for p in view.current.values()))
        for name, (count, about) in _OF_HOOK.items():
            counts = {hook: getattr(tally, count) for hook, tally in self.hooks.items()}
            yield _metric(name, about, _by("hook", counts))
        received: Any = next((s.labels.get("received") for s in view.statuses if s.labels), None)
        yield _metric("labels", "Late labels, by what became of them.", _by("fate", received))
        yield _metric("events_total", "Events scored.", _by("model", view.events))
        yield _metric("uncorrected_total", "Events without a baseline.", _one(view.uncorrected))
        yield _metric("rejected_total", "Rows rejected.", _by("reason", view.rejects))
        yield _metric("gaps_total", "Times that rows may have been lost.", _by("source", view.gaps))
        about = "Unread Kafka messages or file bytes; for the learner, events not yet taken in."
        yield _metric("lag", about, _by("source", view.lag))
        yield _metric("ready", "1 while input is being worked on.", _one(self.ready))
        yield _metric("reload_success", "0 if the last reload was refused.", _one(self.reload_ok))
        yield from PROCESS_COLLECTOR.collect()

    def _incidents(self) -> Samples:
        for status in self.view.statuses:
            kinds = Counter(alert.kind for alert in status.incidents)
            yield from _keyed(status, _by("kind", {k: kinds[k] for k in get_args(AlertKind)}))
        strays = Counter((each["model"], each["segment"], each["kind"]) for each in self.strays)
        for (model, segment, kind), number in strays.items():
            yield {"model": model, "segment": segment or "", "kind": kind}, number


def _keyed(owner: Status | Policy, samples: Samples) -> Samples:
    key = {"model": owner.model, "segment": owner.segment or ""}
    return ((key | labels, value) for labels, value in samples)


def _metric(name: str, about: str, *groups: Samples) -> Metric:
    name = f"priorwatch_{name}"
    kind = "counter" if name.endswith("_total") else "gauge"
    metric = Metric(name.removesuffix("_total"), about, kind)
    for samples in groups:
        for labels, value in samples:
            if value is not None:
                metric.add_sample(name, labels, float(value))
    return metric
