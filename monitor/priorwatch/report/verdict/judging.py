"""The verdict in plain words, for the page and for the terminal alike."""

from typing import Literal, NamedTuple

from priorwatch.report.population import CLEAR, Population, Record, is_notice
from priorwatch.report.verdict.stakes import stakes
from priorwatch.words import CONTESTED, capital, clip, count, listing, percent, place, threshold

Tone = Literal["good", "shift", "bad", "quiet"]

STATES = {
    "too_little_data": "too little data to tell",
    "stable": "no shift now",
    "unreliable": "the scores look broken",
    "drifted": "the scores changed, but not as a new mix of classes would change them",
    "too_weak": "this model is too weak to reveal its priors, so it is left alone",
}
_BADGES: dict[str, tuple[str, Tone]] = {
    "too_little_data": ("Too little data", "quiet"),
    "too_weak": ("Too weak", "quiet"),
    "stable": ("Stable", "good"),
    "shifted": ("Prior shift", "shift"),
    "drifted": ("Other drift", "bad"),
    "unreliable": ("Broken scores", "bad"),
}
_TROUBLES = {
    "data_quality": ("Data quality", "Mend the input at its source; the incident says what fails."),
    "silence": ("Silence", "Check the service that scores, and whatever carries its events here."),
    "performance": ("Performance", "Compare recent labelled rows with the reference, and retrain."),
}
_REFIT = (
    "Nothing urgent. To follow new segments separately, fit a new baseline on rows that "
    "include them."
)


class Verdict(NamedTuple):
    """How a page opens."""

    badge: str
    tone: Tone
    headline: str
    answers: dict[str, str]
    """By question."""


class _Finding(NamedTuple):
    headline: str
    changed: str
    when: str
    advice: str


def badge(population: Population) -> tuple[str, Tone]:
    """A population's state in a word or two."""
    if alert := trouble(population):
        return (
            ("New segment", "quiet") if is_notice(alert) else (_TROUBLES[alert["kind"]][0], "bad")
        )
    if population.state == "stable" and population.latest("prior_shift", "resolved"):
        return "Shift ended", "good"
    return _BADGES[population.state]


def subject(population: Population) -> Record | None:
    """The open incident that a population's verdict speaks of."""
    kind = "prior_shift" if population.state == "shifted" else "other_drift"
    others = (alert for alert in population.status["incidents"] if alert["kind"] in _TROUBLES)
    return population.latest(kind, "firing") or min(others, key=is_notice, default=None)


def judge(population: Population, *, name_model: bool = False) -> Verdict:
    """What changed, when, what it costs and what to do."""
    found = _find(population)
    where = [f"segment {population.name}"] * (population.segment is not None)
    where += [f"model {clip(population.model.name)}"] * name_model
    headline = f"in {' of '.join(where)}, {found.headline}" if where else found.headline
    advice = found.advice
    if population.status["frozen"]:
        advice = (
            f"The policy is on hold ({population.status['policy']['reason']}). "
            "It will not follow the estimate until you run priorwatch policy release."
        )
    answers = {
        "What changed": found.changed,
        "When": found.when,
        "What it costs": " ".join(stakes(population)),
        "What to do": advice,
    }
    return Verdict(*badge(population), capital(headline), answers)


def interval(record: Record, name: str) -> str:
    """The ends of a class's interval, in percent."""
    return f"{percent(record['low'][name])[:-1]} to {percent(record['high'][name])[:-1]}"


def _held_back(status: Record) -> bool:
    """Whether the applied prior is nearer to the reference than to the estimate."""
    near, far = (
        sum(abs(share - status[key][name]) for name, share in status["policy"]["applied"].items())
        for key in ("reference", "estimate")
    )
    return bool(near < far)


def onset(alert: Record) -> str:
    """Where an incident began."""
    return place(alert["onset_ts"], alert["onset_row"])


def trouble(population: Population) -> Record | None:
    """The incident that the verdict speaks of, if it is not one of drift."""
    alert = subject(population)
    return alert if alert and alert["kind"] in _TROUBLES else None


def _find(population: Population) -> _Finding:
    status = population.status
    rows = count(status["rows"], "row")
    seen = f"{rows}, up to {place(status['ts'], 0)}" if status["ts"] else rows
    if alert := trouble(population):
        headline = alert["message"].partition(";")[0]
        changed = f"{capital(alert['message'])}."
        advice = _REFIT if is_notice(alert) else _TROUBLES[alert["kind"]][1]
        return _Finding(headline, changed, _since(alert), advice)
    if population.state == "too_weak":
        return _Finding(
            STATES["too_weak"],
            "Unknown. Its scores hardly differ between classes, so a shift would not show in them.",
            f"From the start: the reference shows it. Seen since: {seen}.",
            "Watch the class shares through labels, or train a model that separates the classes.",
        )
    if population.state == "too_little_data":
        return _Finding(
            STATES["too_little_data"] if status["rows"] else "no rows yet",
            "Nothing can be said yet: too few rows of the rarer classes can have come.",
            f"Seen so far: {seen}.",
            "Wait for more rows.",
        )
    if population.state in ("drifted", "unreliable"):
        alert = population.latest("other_drift", "firing")
        facts = alert["message"].split("; ")[1] if alert else STATES[population.state]
        return _Finding(
            STATES[population.state],
            f"{capital(facts)}. {_share(status, population.moved[0])}",
            _since(alert) if alert else f"In the latest of {seen}. No alert is open for it.",
            "Check the model's inputs, version and score scale. If the change is meant, "
            "fit a new baseline on recent labelled rows.",
        )
    return (
        _shifted(population, seen) if population.state == "shifted" else _stable(population, seen)
    )


def _since(alert: Record) -> str:
    opening = f"Since {onset(alert)}"
    if alert["onset_ts"]:
        opening += f" (row {alert['onset_row']:,})"
    if alert["update"] or alert["row"] <= alert["onset_row"]:
        return f"{opening}, and it is still going on."
    delay = count(alert["row"] - alert["onset_row"], "row")
    return f"{opening}. The alert came {delay} later, and is still open."


def _move(name: str, before: float, after: float) -> str:
    verb = "rose" if after > before else "fell"
    return f"class {clip(name)} {verb} from {percent(before)} to {percent(after)}"


def _share(status: Record, name: str) -> str:
    return (
        f"Class {clip(name)} is at {percent(status['estimate'][name])} (95% interval "
        f"{interval(status, name)}), against {percent(status['reference'][name])} in the reference."
    )


def _shifted(population: Population, seen: str) -> _Finding:
    status, (first, *others) = population.status, population.moved
    before, after = status["reference"], status["estimate"]
    changed = _share(status, first)
    if others:
        moves = [_move(name, before[name], after[name]) for name in others[:2]]
        moves += [f"{count(len(others) - 2, 'more class')} moved"] * (len(others) > 2)
        changed += f" {capital(listing(moves))}."
    else:
        changed += " The scores still fit the reference's classes; only their mix has changed."
    headline, advice = _move(first, before[first], after[first]), _adjust(population)
    if alert := subject(population):
        return _Finding(headline, changed, _since(alert), advice)
    when = f"In the latest of {seen}. It follows its model, so has no alert."
    return _Finding(headline, changed, when, advice)


def _adjust(population: Population) -> str:
    old, new = map(threshold, population.thresholds or (0, 0))
    if population.model.limits.shadow:
        move = f"; the raw threshold would go from {old} to {new}" * (old != new)
        return f"Shadow mode applies nothing. Turn it off to correct the decisions{move}."
    idle, paid = population.paid("calibrated"), population.paid("priorwatch")
    if (
        idle
        and paid
        and paid > idle + 0.02 * abs(idle)
        and not population.model.limits.review_capacity
    ):
        return (
            "Do not act on this yet: by the labels the correction cost more than doing nothing, so "
            "it may be no prior shift. Let late labels steer it, or fit a new baseline."
        )
    alert = subject(population)
    if alert and alert["details"].get("contested") and _held_back(population.status):
        return f"{capital(CONTESTED)}. Check the inputs, and send late labels to settle it."
    advice = "Act on the corrected decisions"
    if old != new:
        advice += f", or move your threshold on the raw score from {old} to {new}"
    expected = population.status["expected"]
    usual, now = expected.get("unadjusted_flagged"), expected.get("expected_flagged")
    if population.binary and usual is not None and percent(usual) != percent(now):
        return f"{advice}. Expect to flag {percent(now)} of rows, not {percent(usual)}."
    return f"{advice}, and find out why the mix of classes moved."


def _stable(population: Population, seen: str) -> _Finding:
    status, first = population.status, population.classes[0]
    changed = _share(status, first)
    past = [a for a in population.incidents if a["kind"] in ("prior_shift", "other_drift")]
    if not past:
        furthest = "" if population.binary else " No class is further from its reference share."
        return _Finding(
            "no shift shows in the class shares",
            f"Nothing large enough for an alert. {changed}{furthest}",
            f"No alert of drift in {seen}.",
            _carry_on(population, "Nothing. Keep deciding as you do."),
        )
    last = max(past, key=lambda alert: alert["row"])
    when = f"From {onset(last)}; the alert closed at {place(last['ts'], last['row'])}."
    when += f" {count(len(past) - 1, 'other incident')} came before." * (len(past) > 1)
    if last["kind"] == "other_drift":
        headline = "the scores drifted for a time, and fit the reference again"
        advice = "Nothing now. Find out what changed in the model or its inputs at that time."
        return _Finding(
            headline, f"No change of class shares explained it. {changed}", when, advice
        )
    headline = "the class shares shifted for a time, and are back at the reference"
    usual, during = status["reference"][first], population.during(last)
    # Swings to both sides leave a mean that says nothing.
    if during and not 1 / CLEAR < during[first] / usual < CLEAR:
        headline = f"{_move(first, usual, during[first])}, and came back"
    advice = "Nothing now. If you moved a threshold by hand, put it back"
    advice += f" to {threshold(population.thresholds[0])}." if population.thresholds else "."
    return _Finding(
        headline, f"The shift has ended. {changed}", when, _carry_on(population, advice)
    )


def _carry_on(population: Population, advice: str) -> str:
    """A correction needs less evidence than an alert, so a stable population may have one."""
    policy = population.status["policy"]
    if policy["power"] == 1 and all(
        abs(weight - 1) < 1e-6 for weight in policy["weights"].values()
    ):
        return advice
    return (
        f"Nothing urgent. Act on the corrected decisions; policy {policy['version']} adjusts them."
    )
