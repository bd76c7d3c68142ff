"""What is in force and why, what it costs, and what to do, in words."""

import numpy as np

from priorwatch.report.verdict.situation import Outlook, Paid, Situation
from priorwatch.words import capital, change, clip, count, number, percent, threshold

REMEDIES = {
    "too_little_data": "Wait for more rows.",
    "too_weak": "Watch the class shares through labels, or train a stronger model.",
    "unreliable": "Check the model's version, its inputs and the score's scale. If the change is "
    "meant, fit a new baseline on recent labelled rows.",
    "drifted": "Check the model's inputs and version. If the change is meant, fit a new baseline "
    "on recent labelled rows.",
    "labels": "Go by the labels, and fit a new baseline on recent labelled rows.",
    "data_quality": "Mend the input at its source; the incident says what fails.",
    "silence": "Check the service that scores, and whatever carries its events here.",
    "performance": "Compare recent labelled rows with the reference, and retrain.",
    "new_segment": "Nothing urgent. To follow new segments separately, fit a new baseline on rows "
    "that include them.",
}
_PART_WAY = {
    "floor": "and no further until labels confirm it, as a class that is costly to miss may have "
    "learnt to hide",
    "contested": "only part of the way, as a drift in the model's inputs would look the same",
    "unsure": "only part of the way, as the evidence is not yet firm",
}
_REFUSALS = {
    "capacity": "The review capacity is what raises the cost; raise it if you can.",
    "unpaid": "Do not rely on the correction yet: by the labels, it has not paid.",
    "outdone": "Do not rely on the correction yet: by the labels, the model's own scores did "
    "better. A baseline from recent labelled rows may calibrate them better.",
    "unproven": "Do not rely on the correction yet: it is not expected to pay.",
}


def per_thousand(cost: float) -> str:
    """A row's cost, for 1,000 of them."""
    return number(1000 * cost, 3)


def rule(situation: Situation, *, short: bool = False) -> str:
    """The policy, and the reason for it."""
    force, share = situation.in_force, situation.shares[0]
    be = "would be" if force.shadow else "is"
    if force.thresholds:
        old, new = map(threshold, force.thresholds)
        if short:
            said = (
                f"raw threshold {old} -> {new}" if old != new else f"raw threshold stays at {old}"
            )
        elif old != new:
            said = f"the raw threshold {be} {new} instead of {old}"
        else:
            said = f"the raw threshold stays at {old}"
        said += ", which no score has passed" * _flags_nothing(situation)
    elif situation.population.segments:
        cuts = situation.population.thresholds is not None
        said = f"each segment has its own {'raw threshold' if cuts else 'correction'}"
        if force.source == "scores":
            return said + _shadow(situation)
        said += ", none of them moved" * (cuts and not force.corrects)
        said = said if cuts or force.corrects else "nothing is corrected"
    elif force.corrects:
        said = f"class {clip(share.name)} {be} taken to be {percent(force.applied)} of rows"
    else:
        said = "nothing is corrected now"
    return (
        ", ".join(filter(None, [said, _why(situation)])) + _limits(situation) + _shadow(situation)
    )


def _flags_nothing(situation: Situation) -> bool:
    cuts = situation.in_force.thresholds
    rules = situation.population.backtest.get("overall")
    return bool(cuts and cuts[0] == cuts[1] and rules and rules["priorwatch"]["flagged"] == 0)


def _why(situation: Situation) -> str:
    force, standing = situation.in_force, situation.standing
    if force.source == "operator":
        return f"on hold ({force.reason})"
    if force.source == "labels":
        return "steered by late labels"
    if standing == "interrupted":
        return "on hold while rows are rejected"
    if force.corrects:
        if situation.population.status["policy"]["caution"] != 1 and standing != "shifted":
            return ""
        if force.restraint and standing in ("shifted", "drifted", "accepted"):
            return _PART_WAY[force.restraint]
        return f"to suit the {'new' if standing == 'shifted' else 'recent'} mix of classes"
    labels = situation.population.status["labels"]
    if labels.get("withdrawn"):
        return "as late labels showed that correcting cost more"
    if labels.get("labelled") and standing in ("drifted", "shifted", "too_weak"):
        return "as late labels do not show that a correction pays"
    if standing in ("drifted", "unreliable"):
        return "as correcting such scores could do harm"
    if standing == "shifted" and force.restraint:
        return _PART_WAY[force.restraint].partition(", ")[2]
    return "as only late labels can steer so weak a model" * (standing == "too_weak")


def _limits(situation: Situation) -> str:
    """A policy's reason ends with the limits that held it back."""
    force = situation.in_force
    limits = () if force.source == "operator" else force.reason.split("; ")[1:]
    return "".join(f"; {limit}" for limit in limits)


def _shadow(situation: Situation) -> str:
    return "; shadow mode applies no correction" * situation.in_force.shadow


def cost(situation: Situation) -> str:
    """What decisions have cost by the labels, and are expected to from here."""
    population, paid = situation.population, situation.paid
    said = _paid(paid, situation.in_force.shadow) if paid else []
    if outlook := situation.outlook:
        old, new = map(per_thousand, outlook.cost)
        if old != new and situation.in_force.corrects:
            said.append(
                f"From here, expect a cost of {new} per 1,000 rows if corrected, and {old} if not."
            )
        elif not said:
            said.append(f"Judged without labels, decisions cost about {new} per 1,000 rows.")
    if not said:
        if situation.standing == "too_little_data":
            return "That takes more rows."
        return "Only labels can tell, on rows chosen regardless of their score."
    if population.model.limits.review_capacity:
        said.append("Doing nothing is not held to the review capacity.")
    costs = population.model.costs_of(population.index)
    plain = costs.predicts_classes and not costs.fields
    if plain and np.array_equal(costs.constant, ~np.eye(len(costs.classes), dtype=bool)):
        recall = outlook.recall if outlook and population.binary else None
        missing = recall is not None and recall < 0.5
        said.append(
            "Each error counts as 1" + "; if a miss costs more, give --cost-fn" * missing + "."
        )
    return " ".join(said)


def _paid(paid: Paid, shadow: bool) -> list[str]:
    rows, share = count(paid.rows, "labelled row"), change(paid.idle, paid.corrected)
    subject = "Knowing the true shares would have" if shadow else "Corrected decisions"
    old, new = number(paid.idle), number(paid.corrected)
    if old == new:
        said = [f"Decisions cost {new} on {rows}, the same as doing nothing."]
    elif share in ("0%", "-"):
        said = [f"{subject} cost {new} on {rows}, against {old} for doing nothing."]
    else:
        side = "less" if paid.corrected < paid.idle else "more"
        said = [
            f"{subject} cost {share[1:]} {side} than doing nothing: {new} against {old} on {rows}."
        ]
    if paid.raw < paid.corrected - 0.02 * abs(paid.corrected):
        said.append(f"The model's own, uncalibrated scores did better, at {number(paid.raw)}.")
    return said


def advice(situation: Situation) -> str:
    """What to do about whatever leads, and about the correction."""
    remedy, correction = _remedy(situation), _correction(situation)
    if situation.topic == "shifted":
        return " ".join(filter(None, [correction, remedy]))
    if not remedy:
        return f"Nothing urgent. {correction}" if correction else "Nothing."
    return " ".join(filter(None, [remedy, correction]))


def _remedy(situation: Situation) -> str:
    topic, population, force = situation.topic, situation.population, situation.in_force
    labelled = bool(population.status["labels"]) or force.source == "labels"
    ask = "Send late labels, which can correct what scores alone cannot."
    if population.finished and population.backtest.get("labelled"):
        ask = "To see what late labels would gain, replay with --label-delay."
    ask = f" {ask}" * (not labelled)
    if topic == "shifted":
        said = "Find out why the mix of classes moved."
        if force.restraint in ("contested", "floor"):
            said = "Check whether the model's inputs have changed." + ask
        lasting = situation.incident and not population.finished
        return said + " If it is here to stay, run priorwatch policy accept." * bool(lasting)
    if topic == "ended" and situation.drift:
        if situation.drift["kind"] == "other_drift":
            return "Nothing now. Find out what changed in the model or its inputs at that time."
        if situation.stance == "nothing":
            return "Nothing now. If you moved a threshold by hand, put it back."
    return REMEDIES.get(topic, "") + ask * (topic in ("drifted", "labels"))


def _correction(situation: Situation) -> str:
    stance, force = situation.stance, situation.in_force
    if stance == "held":
        return "The policy will not follow the estimate until you run priorwatch policy release."
    if stance != "adopt" or situation.standing == "unreliable" or situation.population.stale:
        return _REFUSALS.get(stance, "")
    old, new = map(threshold, force.thresholds or (0, 0))
    if force.shadow:
        return "Turn shadow mode off to act on the corrected decisions."
    said = "Act on the corrected decisions"
    if force.source == "labels":
        return f"{said}, which follow the labels."
    if old != new:
        whose = "this segment's" if situation.population.segment else "your"
        said += f", or move {whose} threshold on the raw score from {old} to {new}"
    elif situation.population.segments and situation.population.thresholds:
        said += ", or give each segment its own threshold"
    return f"{said}.{_workload(situation.outlook)}"


def _workload(outlook: Outlook | None) -> str:
    old, new = map(percent, outlook.flagged if outlook and outlook.flagged else (0, 0))
    return f" Expect to flag {new} of rows, not {old}." * (old != new)


def in_force(situation: Situation) -> str:
    """The policy, as a sentence."""
    return f"{capital(rule(situation))}."
