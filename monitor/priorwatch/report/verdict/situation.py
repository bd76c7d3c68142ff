"""Where a model or segment stands, as facts. Every line, answer and tile is worded from these."""

import math
from typing import Literal, NamedTuple

from priorwatch.engine.shift.shrinkage import floors
from priorwatch.engine.status import rows_needed
from priorwatch.report.population import DRIFTS, Population, Record, Urgency, is_notice

Standing = Literal[
    "too_little_data",
    "too_weak",
    "stable",
    "ended",
    "accepted",
    "shifted",
    "drifted",
    "unreliable",
    "interrupted",
]
"""What the scores say. ``interrupted``: so many rows are rejected that the estimate waits."""
Topic = Standing | Literal["labels", "data_quality", "silence", "performance", "new_segment"]
Source = Literal["reference", "scores", "labels", "operator"]
Restraint = Literal["floor", "contested", "unsure"]
Stance = Literal["held", "nothing", "capacity", "unpaid", "outdone", "unproven", "adopt"]
"""What to make of the correction. Only ``adopt`` recommends it, and then no cost shown is lower."""

_MOSTLY = 0.8
"""The share of an estimated shift from which it counts as corrected."""
_CLEAR_ODDS, _CLEAR_ERRORS = 1.5, 4.0


class Share(NamedTuple):
    """One class's, with its 95% interval."""

    name: str
    reference: float
    estimate: float
    low: float
    high: float

    @property
    def apart(self) -> bool:
        """Whether the interval excludes the reference's share."""
        return not self.low <= self.reference <= self.high

    @property
    def far(self) -> bool:
        """Whether it is also a large move."""
        return self.apart and _far_apart(self.reference, self.estimate)


class Ending(NamedTuple):
    """A class's share of the labels in about the last tenth of a log."""

    name: str
    reference: float
    rate: float
    rows: int


class WholeLog(NamedTuple):
    """A finished log, from its first row to its last."""

    share: Share
    extremes: tuple[float, float] | None
    """The lowest and the highest estimate of a period, if there are several."""
    actual: float | None
    """The share by the labels."""
    flagged: tuple[float, float] | None
    """In the first and the last tenth."""
    peak: float | None
    """The most that was flagged in a period, if that is far above both."""


class InForce(NamedTuple):
    """The policy or, in shadow mode, the one that is proposed."""

    source: Source
    corrects: bool
    shadow: bool
    thresholds: tuple[float, float] | None
    """On the raw score, at the reference and now. A model with segments has no single one."""
    applied: float
    """The share that it assumes of the leading class."""
    restraint: Restraint | None
    """Why it goes less far than the estimate."""
    reason: str
    """The policy's own, with any operator's note."""


class Paid(NamedTuple):
    """Total costs on the labelled rows. In shadow mode, ``corrected`` is by the true shares."""

    rows: int
    idle: float
    corrected: float
    raw: float


class Outlook(NamedTuple):
    """What is expected from here on. Pairs are for doing nothing, and for the policy."""

    cost: tuple[float, float]
    flagged: tuple[float, float] | None
    precision: float | None
    recall: float | None


class Situation(NamedTuple):
    """One model or segment."""

    population: Population
    topic: Topic
    """What leads."""
    standing: Standing
    incident: Record | None
    """The open incident that the topic is about."""
    drift: Record | None
    """The open incident of drift, or else the last one."""
    moment: str
    """When the figures hold: ``now``, ``at the end`` or ``as of`` a time that has passed."""
    shares: list[Share]
    """The classes that moved, furthest first; at least one."""
    rows_needed: int
    ending: Ending | None
    """Only where the labels show a clear move, and the scores are too weak to."""
    in_force: InForce
    paid: Paid | None
    outlook: Outlook | None
    stance: Stance


def situation_of(population: Population) -> Situation:
    """Weigh up a model or a segment."""
    status, standing = population.status, _standing(population)
    ending = _ending(population)
    topic, incident = _topic(population, standing, ending)
    shares = [_share(status, status, name) for name in population.moved]
    in_force, paid = _in_force(population, shares[0]), _paid(population)
    # What is expected from the scores alone must not argue with what labels have measured.
    overruled = topic == "labels" or (paid is not None and in_force.source == "labels")
    outlook = None if overruled or standing == "too_little_data" else _outlook(population)
    moment = "at the end" if population.finished else "now"
    return Situation(
        population,
        topic,
        standing,
        incident,
        drift=population.drifts[-1] if population.drifts else None,
        moment=f"as of {population.as_of}" if population.as_of else moment,
        shares=shares,
        rows_needed=rows_needed(population.model.baseline.profiles.prior[population.index]),
        ending=ending,
        in_force=in_force,
        paid=paid,
        outlook=outlook,
        stance=_stance(population, in_force, paid, outlook),
    )


def topic_of(population: Population) -> Topic:
    """What leads, without the cost of the whole situation."""
    standing = _standing(population)
    return _topic(population, standing, _ending(population))[0]


def whole_log(model: Population, name: str) -> WholeLog | None:
    """A replay's account of one class, over all of a model's segments."""
    account, costs = model.status.get("whole_log"), model.backtest
    if not account or account["estimate"][name] is None:
        return None
    extremes = account["lowest"][name], account["highest"][name]
    flags = model.binary or not model.model.costs.predicts_classes
    flagged = (costs["flagged_start"], costs["flagged_end"]) if flags and costs else None
    peak = account["most_flagged"]
    return WholeLog(
        _share(model.status, account, name),
        extremes if account["periods"] > 2 and extremes[0] < extremes[1] else None,
        account["actual"][name] if _paid(model) else None,
        flagged,
        peak if flagged and peak > _CLEAR_ODDS * max(flagged) + 0.02 else None,
    )


def _far_apart(one: float, other: float) -> bool:
    low, high = sorted((one * (1 - other), other * (1 - one)))
    return high > _CLEAR_ODDS * low


def _share(status: Record, figures: Record, name: str) -> Share:
    found = (figures[key][name] for key in ("estimate", "low", "high"))
    return Share(name, status["reference"][name], *found)


def _standing(population: Population) -> Standing:
    status, state = population.status, population.state
    broken = any(alert["details"].get("gross") for alert in status["incidents"])
    if state == "unreliable" and population.stale and not broken:
        return "interrupted"
    if state == "stable" and population.drifts and not status["accepted"]:
        return "ended"
    return "accepted" if state == "stable" and status["accepted"] else state


def _topic(
    population: Population, standing: Standing, ending: Ending | None
) -> tuple[Topic, Record | None]:
    alert, urgency = population.incident, population.urgency
    if urgency == Urgency.CONTRADICTED or (ending and urgency < Urgency.BROKEN):
        return "labels", None
    if alert is None or alert["kind"] in DRIFTS:
        return standing, alert
    if is_notice(alert):
        return (standing, None) if urgency >= Urgency.MOVED else ("new_segment", alert)
    return alert["kind"], alert


def _ending(population: Population) -> Ending | None:
    last = (population.status.get("whole_log") or {}).get("ending")
    blind = population.model.baseline.too_weak and population.state != "unreliable"
    if not (blind and last and last["labelled"] and _paid(population)):
        return None
    rows, found = last["labelled"], []
    for name in population.classes:
        usual = population.status["reference"][name]
        rate = last["actual"][name]
        errors = abs(rate - usual) / math.sqrt((usual * (1 - usual) + 1 / rows) / rows)
        if errors > _CLEAR_ERRORS and _far_apart(usual, rate):
            found.append((errors, Ending(name, usual, rate, rows)))
    return max(found)[1] if found else None


def _in_force(population: Population, share: Share) -> InForce:
    status, policy = population.status, population.status["policy"]
    corrects = any(_corrects(each.status) for each in (population, *population.segments))
    source: Source = "scores" if corrects else "reference"
    if status["frozen"]:
        source = "operator"
    elif corrects and "late labels" in policy["reason"]:
        source = "labels"
    applied = (policy["proposed"] or policy)["applied"][share.name]
    return InForce(
        source,
        corrects,
        shadow=population.model.limits.shadow,
        thresholds=None if population.segments else population.thresholds,
        applied=applied,
        restraint=_restraint(population, share, applied),
        reason=(status["hold"] or policy)["reason"],
    )


def _corrects(status: Record) -> bool:
    policy = status["policy"]
    applied = (policy["proposed"] or policy)["applied"]
    moved = any(abs(applied[k] - usual) > 1e-6 * usual for k, usual in status["reference"].items())
    return bool(moved or policy["power"] != 1 or policy["caution"] != 1)


def _restraint(population: Population, share: Share, applied: float) -> Restraint | None:
    factors, model, index = population.status["correction"], population.model, population.index
    if factors["share"] >= _MOSTLY:
        return None
    least = floors(model.baseline.profiles.prior[index], model.costs_of(index))
    if share.estimate < applied <= 1.1 * model.baseline.named(least)[share.name]:
        return "floor"
    return "contested" if factors["belief"] < 0.5 else "unsure"


def _paid(population: Population) -> Paid | None:
    rule = "hindsight" if population.model.limits.shadow else "priorwatch"
    idle, corrected, raw = map(population.paid, ("calibrated", rule, "raw"))
    if idle is None or corrected is None or raw is None:
        return None
    return Paid(population.backtest["labelled"], idle, corrected, raw)


def _outlook(population: Population) -> Outlook | None:
    get = population.status["expected"].get
    idle, cost = get("unadjusted_cost"), get("expected_cost")
    if idle is None or cost is None:
        return None
    if population.model.limits.shadow:
        return Outlook((idle, population.proposed_cost()), None, None, None)
    flagged = get("unadjusted_flagged"), get("expected_flagged")
    known = population.binary and None not in flagged
    rates = get("expected_precision"), get("expected_recall")
    return Outlook((idle, cost), flagged if known else None, *rates)


def _stance(
    population: Population, in_force: InForce, paid: Paid | None, outlook: Outlook | None
) -> Stance:
    if in_force.source == "operator":
        return "held"
    if not in_force.corrects:
        return "nothing"
    unpaid = paid is not None and paid.corrected > paid.idle
    unproven = outlook is not None and outlook.cost[1] > outlook.cost[0]
    outdone = paid is not None and paid.corrected > paid.raw
    if population.model.limits.review_capacity and (unpaid or unproven or outdone):
        return "capacity"
    return "unpaid" if unpaid else "outdone" if outdone else "unproven" if unproven else "adopt"
