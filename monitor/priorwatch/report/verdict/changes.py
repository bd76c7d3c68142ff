"""What changed and when, in words."""

from priorwatch.engine.variation.rhythm import DAY
from priorwatch.report.population import DRIFTS, Record
from priorwatch.report.verdict.situation import Share, Situation, WholeLog, whole_log
from priorwatch.words import (
    about,
    capital,
    clip,
    count,
    listing,
    percent,
    place,
    shares_apart,
    span,
)

STATES = {
    "too_little_data": "too little data to tell",
    "too_weak": "the scores hardly differ between classes, so they cannot show a shift",
    "drifted": "the scores changed, but not as a new mix of classes would change them",
    "unreliable": "the scores look broken",
    "interrupted": "the estimate waits until rows can be read again",
}


def onset(alert: Record) -> str:
    """Where an incident began."""
    return place(alert["onset_ts"], alert["onset_row"])


def gist(alert: Record) -> str:
    """An incident's first clause."""
    return str(alert["message"].partition(";")[0].partition(", so ")[0])


def too_few(rows: int, needed: int) -> str:
    """How far there is to go."""
    return (
        f"{STATES['too_little_data']}: {count(rows, 'row')}, and about {about(needed)} are needed"
    )


def headline(situation: Situation) -> str:
    """The one thing to know."""
    topic, share = situation.topic, situation.shares[0]
    if topic == "labels":
        return _by_labels(situation)
    if topic == "performance":
        return "the labels show that the model has got worse"
    if topic != situation.standing and situation.incident:
        return gist(situation.incident)
    if topic == "too_little_data":
        rows = situation.population.status["rows"]
        return too_few(rows, situation.rows_needed) if rows else "no rows yet"
    if topic == "shifted" and not share.apart:
        return f"the class shares have shifted, most of all that of class {clip(share.name)}"
    if topic == "shifted":
        return _move(share.name, share.reference, share.estimate)
    if topic == "drifted" and share.far:
        moved = _move(share.name, share.reference, share.estimate, "about ")
        return f"{moved}, and the scores changed in other ways too"
    if topic == "ended":
        return _ended(situation)
    if topic == "accepted" or (topic == "stable" and share.apart):
        old, new = shares_apart(share.reference, share.estimate)
        gap = f"class {clip(share.name)} is at {new}, against {old} in the reference"
        return f"{gap}, {remark(situation)}"
    return STATES.get(topic, "no shift shows in the class shares")


def remark(situation: Situation) -> str:
    """What to make of the estimate, to follow it in a sentence or a line."""
    population, standing = situation.population, situation.standing
    if standing in STATES or standing == "shifted":
        return STATES.get(standing, "")
    if standing == "accepted":
        return "which was accepted as normal"
    if not situation.shares[0].apart:
        return "which is too close to call a shift"
    envelope = population.model.baseline.envelope
    if not envelope.ordered[population.index]:
        return "which is not enough for an alert"
    rhythm = "daily" if len(envelope.rhythm) == DAY else "weekly"
    also = f" and {rhythm} rhythm" if len(envelope.rhythm) else ""
    return f"which is within its normal variation{also}"


def evidence(situation: Situation) -> list[str]:
    """Clauses on whatever leads, if that is not the class shares."""
    if situation.topic != situation.standing and situation.incident:
        return [situation.incident["message"]]
    if ending := situation.ending:
        labels = count(ending.rows, "label")
        return [f"class {clip(ending.name)} is {percent(ending.rate)} of the last {labels}"]
    return []


def what_changed(situation: Situation) -> str:
    """The evidence, then the class shares."""
    standing, (first, *others) = situation.standing, situation.shares
    said = evidence(situation)
    if situation.population.status.get("labels_contradict") and situation.topic != "labels":
        said.append(_contradiction(situation))
    if standing == "too_little_data":
        return _sentences([*said, "too few rows of the rarer classes can have come to tell"])
    if standing in ("drifted", "unreliable"):
        told = situation.drift and situation.drift["status"] == "firing"
        said += [STATES[standing]] * (STATES[standing] != headline(situation) or not told)
        said += situation.drift["message"].split("; ")[1:2] if situation.drift and told else []
    if standing == "unreliable":
        return _sentences([*said, "such scores say nothing of the class shares"])
    estimate = (
        f"{situation.moment}, class {clip(first.name)} is estimated at {_figure(first)}, "
        f"against {percent(first.reference)} in the reference"
    )
    if standing in ("stable", "ended", "accepted"):
        same = percent(first.estimate) == percent(first.reference) and standing != "accepted"
        said.append(estimate if same else f"{estimate}, {remark(situation)}")
    elif standing == "shifted":
        moves = [_move(each.name, each.reference, each.estimate) for each in others[:2]]
        moves += [f"{count(len(others) - 2, 'more class')} moved"] * (len(others) > 2)
        if situation.topic == "shifted" and situation.in_force.restraint != "contested":
            moves = moves or ["a new mix of classes explains the scores"]
        said += [estimate, *([listing(moves)] if moves else [])]
    else:
        said += [estimate, *[STATES[standing]] * (standing not in ("drifted", situation.topic))]
    return _sentences(said)


def when(situation: Situation) -> str:
    """The start of what leads, and what came before it."""
    population, drift = situation.population, situation.drift
    status = population.status
    seen = count(status["rows"], "row") + f", up to {place(status['ts'], 0)}" * bool(status["ts"])
    earlier = len(population.drifts) - 1
    before = f" {count(earlier, 'incident')} of drift came before." * (earlier > 0)
    if alert := situation.incident:
        return _since(alert, population.finished) + before * (alert["kind"] in DRIFTS)
    if drift and drift["status"] == "firing":
        return f"The scores have been in alert since {onset(drift)}.{before}"
    if situation.standing in ("shifted", "drifted"):
        follows = "It follows its model, so has no alert" if population.segment else "No alert yet"
        return f"In the latest of {seen}. {follows}."
    if drift:
        end = "it was accepted" if drift["details"].get("accepted") else "the alert closed"
        return f"From {onset(drift)}; {end} at {place(drift['ts'], drift['row'])}.{before}"
    if population.known_from:
        return f"No alert of drift since row {population.known_from:,}, where the history begins."
    return f"No alert of drift in {seen}."


def over_the_log(whole: WholeLog, segmented: bool) -> str:
    """A finished log, from its first row to its last."""
    share = whole.share
    said = f"{'over all segments, ' * segmented}class {clip(share.name)} averaged {_figure(share)}"
    if whole.extremes:
        said += ", from {} to {} by period".format(*map(percent, whole.extremes))
    clauses = [said]
    if whole.actual is not None:
        clauses.append(f"by the labels it was {percent(whole.actual)}")
    if whole.flagged:
        first, last = map(percent, whole.flagged)
        flags = f"flags were on {first} of the first tenth of the rows, and {last} of the last"
        clauses.append(flags)
    if whole.peak:
        clauses[-1] += f"; in one period, on {percent(whole.peak)}"
    return _sentences(clauses)


def _sentences(clauses: list[str]) -> str:
    return " ".join(f"{capital(clause)}." for clause in clauses)


def _figure(share: Share) -> str:
    return f"{percent(share.estimate)} (95% interval {span(share.low, share.high)})"


def _move(name: str, before: float, after: float, lead_in: str = "") -> str:
    old, new = shares_apart(before, after)
    return f"class {clip(name)} {'rose' if after > before else 'fell'} from {old} to {lead_in}{new}"


def _since(alert: Record, finished: bool) -> str:
    opening = f"Since {onset(alert)}" + f" (row {alert['onset_row']:,})" * bool(alert["onset_ts"])
    still = "was still open at the end" if finished else "is still open"
    if alert["update"] or alert["row"] <= alert["onset_row"]:
        return f"{opening}. The alert {still}."
    delay = count(alert["row"] - alert["onset_row"], "row")
    return f"{opening}. The alert came {delay} later, and {still}."


def _by_labels(situation: Situation) -> str:
    if ending := situation.ending:
        return f"by the labels, {_move(ending.name, ending.reference, ending.rate)}"
    return _contradiction(situation)


def _contradiction(situation: Situation) -> str:
    message = situation.population.status["labels_contradict"]["message"]
    return str(message.rpartition(". Believe")[0])


def _ended(situation: Situation) -> str:
    population = situation.population
    drifts, name = population.drifts, population.classes[0]
    if len(drifts) > 1:
        return f"the scores are back to normal, after {count(len(drifts), 'incident')} of drift"
    if drifts[0]["kind"] == "other_drift":
        was = "looked broken" if drifts[0]["details"].get("gross") else "drifted"
        return f"the scores {was} for a time, and are back to normal"
    told, whole = drifts[0]["details"].get("classes", {}).get(name), whole_log(population, name)
    if not told:
        return "the class shares shifted for a time, and are back to normal"
    rose = told["estimate"] > told["reference"]
    if whole and whole.extremes and (whole.extremes[rose] > whole.share.reference) == rose:
        lead_in = "as much as " if rose else "as little as "
        return f"{_move(name, whole.share.reference, whole.extremes[rose], lead_in)}, and came back"
    return f"class {clip(name)} {'rose' if rose else 'fell'} for a time, and came back"
