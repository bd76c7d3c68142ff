"""The verdict in plain words, for the page and for the terminal alike."""

from typing import Literal, NamedTuple

from priorwatch.report.stakes import stakes
from priorwatch.report.stream import CLEAR, Record, Stream, is_notice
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


def badge(stream: Stream) -> tuple[str, Tone]:
    """A stream's state in a word or two."""
    if alert := trouble(stream):
        return (
            ("New segment", "quiet") if is_notice(alert) else (_TROUBLES[alert["kind"]][0], "bad")
        )
    if stream.state == "stable" and stream.latest("prior_shift", "resolved"):
        return "Shift ended", "good"
    return _BADGES[stream.state]


def subject(stream: Stream) -> Record | None:
    """The open incident that a stream's verdict speaks of."""
    kind = "prior_shift" if stream.state == "shifted" else "other_drift"
    others = (alert for alert in stream.status["incidents"] if alert["kind"] in _TROUBLES)
    return stream.latest(kind, "firing") or min(others, key=is_notice, default=None)


def judge(stream: Stream, *, name_model: bool = False) -> Verdict:
    """What changed, when, what it costs and what to do."""
    found = _find(stream)
    where = [f"segment {stream.name}"] * (stream.segment is not None)
    where += [f"model {clip(stream.model.name)}"] * name_model
    headline = f"in {' of '.join(where)}, {found.headline}" if where else found.headline
    advice = found.advice
    if stream.status["frozen"]:
        advice = (
            f"The policy is on hold ({stream.status['policy']['reason']}). "
            "It will not follow the estimate until you run priorwatch policy release."
        )
    answers = {
        "What changed": found.changed,
        "When": found.when,
        "What it costs": " ".join(stakes(stream)),
        "What to do": advice,
    }
    return Verdict(*badge(stream), capital(headline), answers)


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


def trouble(stream: Stream) -> Record | None:
    """The incident that the verdict speaks of, if it is not one of drift."""
    alert = subject(stream)
    return alert if alert and alert["kind"] in _TROUBLES else None


def _find(stream: Stream) -> _Finding:
    status = stream.status
    rows = count(status["rows"], "row")
    seen = f"{rows}, up to {place(status['ts'], 0)}" if status["ts"] else rows
    if alert := trouble(stream):
        headline = alert["message"].partition(";")[0]
        changed = f"{capital(alert['message'])}."
        advice = _REFIT if is_notice(alert) else _TROUBLES[alert["kind"]][1]
        return _Finding(headline, changed, _since(alert), advice)
    if stream.state == "too_weak":
        return _Finding(
            STATES["too_weak"],
            "Unknown. Its scores hardly differ between classes, so a shift would not show in them.",
            f"From the start: the reference shows it. Seen since: {seen}.",
            "Watch the class shares through labels, or train a model that separates the classes.",
        )
    if stream.state == "too_little_data":
        return _Finding(
            STATES["too_little_data"] if status["rows"] else "no rows yet",
            "Nothing can be said yet: too few rows of the rarer classes can have come.",
            f"Seen so far: {seen}.",
            "Wait for more rows.",
        )
    if stream.state in ("drifted", "unreliable"):
        alert = stream.latest("other_drift", "firing")
        facts = alert["message"].split("; ")[1] if alert else STATES[stream.state]
        return _Finding(
            STATES[stream.state],
            f"{capital(facts)}. {_share(status, stream.moved[0])}",
            _since(alert) if alert else f"In the latest of {seen}. No alert is open for it.",
            "Check the model's inputs, version and score scale. If the change is meant, "
            "fit a new baseline on recent labelled rows.",
        )
    return _shifted(stream, seen) if stream.state == "shifted" else _stable(stream, seen)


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


def _shifted(stream: Stream, seen: str) -> _Finding:
    status, (first, *others) = stream.status, stream.moved
    before, after = status["reference"], status["estimate"]
    changed = _share(status, first)
    if others:
        moves = [_move(name, before[name], after[name]) for name in others[:2]]
        moves += [f"{count(len(others) - 2, 'more class')} moved"] * (len(others) > 2)
        changed += f" {capital(listing(moves))}."
    else:
        changed += " The scores still fit the reference's classes; only their mix has changed."
    headline, advice = _move(first, before[first], after[first]), _adjust(stream)
    if alert := subject(stream):
        return _Finding(headline, changed, _since(alert), advice)
    when = f"In the latest of {seen}. It follows its model, so has no alert."
    return _Finding(headline, changed, when, advice)


def _adjust(stream: Stream) -> str:
    old, new = map(threshold, stream.thresholds or (0, 0))
    if stream.model.limits.shadow:
        move = f"; the raw threshold would go from {old} to {new}" * (old != new)
        return f"Shadow mode applies nothing. Turn it off to correct the decisions{move}."
    idle, paid = stream.paid("calibrated"), stream.paid("priorwatch")
    if idle and paid and paid > idle + 0.02 * abs(idle) and not stream.model.limits.review_capacity:
        return (
            "Do not act on this yet: by the labels the correction cost more than doing nothing, so "
            "it may be no prior shift. Let late labels steer it, or fit a new baseline."
        )
    alert = subject(stream)
    if alert and alert["details"].get("contested") and _held_back(stream.status):
        return f"{capital(CONTESTED)}. Check the inputs, and send late labels to settle it."
    advice = "Act on the corrected decisions"
    if old != new:
        advice += f", or move your threshold on the raw score from {old} to {new}"
    expected = stream.status["expected"]
    usual, now = expected.get("unadjusted_flagged"), expected.get("expected_flagged")
    if stream.binary and usual is not None and percent(usual) != percent(now):
        return f"{advice}. Expect to flag {percent(now)} of rows, not {percent(usual)}."
    return f"{advice}, and find out why the mix of classes moved."


def _stable(stream: Stream, seen: str) -> _Finding:
    status, first = stream.status, stream.classes[0]
    changed = _share(status, first)
    past = [a for a in stream.incidents if a["kind"] in ("prior_shift", "other_drift")]
    if not past:
        furthest = "" if stream.binary else " No class is further from its reference share."
        return _Finding(
            "no shift shows in the class shares",
            f"Nothing large enough for an alert. {changed}{furthest}",
            f"No alert of drift in {seen}.",
            _carry_on(stream, "Nothing. Keep deciding as you do."),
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
    usual, during = status["reference"][first], stream.during(last)
    # Swings to both sides leave a mean that says nothing.
    if during and not 1 / CLEAR < during[first] / usual < CLEAR:
        headline = f"{_move(first, usual, during[first])}, and came back"
    advice = "Nothing now. If you moved a threshold by hand, put it back"
    advice += f" to {threshold(stream.thresholds[0])}." if stream.thresholds else "."
    return _Finding(headline, f"The shift has ended. {changed}", when, _carry_on(stream, advice))


def _carry_on(stream: Stream, advice: str) -> str:
    """A correction needs less evidence than an alert, so a stable stream may have one."""
    policy = stream.status["policy"]
    if policy["power"] == 1 and all(
        abs(weight - 1) < 1e-6 for weight in policy["weights"].values()
    ):
        return advice
    return (
        f"Nothing urgent. Act on the corrected decisions; policy {policy['version']} adjusts them."
    )
