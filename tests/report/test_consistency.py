"""On random streams, settings and labels, a verdict's figures are the run's, and its advice pays.

Each phrase that may hold a figure is written out here from ``summary.json`` or a status. Once those
are struck from the verdict, no digit may be left.
"""

import os
import re

import numpy as np
import pyarrow as pa
import pytest

import priorwatch
from priorwatch.words import change, number, percent, place, shares_apart, span, threshold
from tests.support.library import cut, log
from tests.support.pages import Report

SEEDS = range(int(os.environ.get("PRIORWATCH_TEST_SEEDS", "14")))
ROWS = 8000
FAULTS = [
    *[lambda scores: scores] * 5,
    lambda scores: scores**0.7,
    lambda scores: scores**0.2,
    lambda scores: scores * 0 + 0.3,
    lambda scores: scores + 7,
]
SETTINGS = {
    "cost_fn": 8,
    "shadow": True,
    "segment": "country",
    "review_capacity": 0.15,
    "max_step": 1.3,
    "label_delay": 200,
}
NO_FIGURES = [r"class [01]\b", "counts as 1", r"\d more class"]
RECOMMENDS = re.compile("act on the corrected|move (your|this segment's) threshold", re.IGNORECASE)


def drawn(seed):
    """A reference, a stream and settings."""
    rng = np.random.default_rng(seed)
    names = ["a", "b", "c"] if rng.random() < 0.2 else None
    usual = rng.choice([0.04, 0.15, 0.3])
    shares = [usual, *usual * rng.choice([0.3, 1, 1, 1.5, 2.5], 2)]
    priors = [[(1 - p) * 0.6, (1 - p) * 0.4, p] if names else p for p in shares]
    reference = log(priors[0], (priors[0], 5000), seed=seed, names=names)
    stream = log(
        priors[0], *zip(priors, (2000, 2500, 3500), strict=True), seed=seed + 1, names=names
    )
    stream["ts"] = stream["ts"] + 10_000
    labels = stream["label"]
    if not names:
        stream["score"][5000:] = rng.choice(FAULTS)(stream["score"][5000:])
        # Labels that do not follow the scores make a correction cost more than it saves.
        labels = np.where(rng.random() < 0.25, np.resize(labels[:2000], ROWS), labels)
    hidden = [np.zeros(ROWS, bool)] * 3 + [np.ones(ROWS, bool), rng.random(ROWS) < 0.8]
    hidden += [stream.get("score", stream["amount"] / 400) < 0.2]
    stream["label"] = pa.array(labels, mask=hidden[rng.integers(len(hidden))])
    settings = {key: value for key, value in SETTINGS.items() if rng.random() < 0.25}
    for key in ("cost_fn", "review_capacity") if names else ():
        settings.pop(key, None)
    return reference, stream, settings


def share_phrases(own, whole):
    for name, usual in own["reference"].items():
        now, ends = own["estimate"][name], span(own["low"][name], own["high"][name])
        old, new = shares_apart(usual, now)
        yield f"{name} is estimated at {percent(now)} (95% interval {ends})"
        yield f"{ends}), against {percent(usual)}"
        yield f"{name} is at {new}, against {old}"
        yield from (f"{name} rose from {old} to {word}{new}" for word in ("", "about "))
        yield from (f"{name} fell from {old} to {word}{new}" for word in ("", "about "))
        yield f"|{percent(now)}|{ends}; {percent(usual)} in the reference"
        yield from (f"|{word}|{percent(usual)} in the" for word in ("Unknown", "Too few rows"))
        applied = (own["policy"]["proposed"] or own["policy"])["applied"][name]
        yield from (f"{name} {be} taken to be {percent(applied)}" for be in ("is", "would be"))
        if labelled := own["labels"].get("prior"):
            then = percent(own["labels"]["estimate_then"][name])
            yield f"|{percent(labelled[name])}|the scores alone said {then}"
        if whole:
            ends = span(whole["low"][name], whole["high"][name])
            yield f"{name} averaged {percent(whole['estimate'][name])} (95% interval {ends})"
            least, most = (percent(whole[key][name]) for key in ("lowest", "highest"))
            yield f"from {least} to {most} by period"
            yield f"from {percent(usual)} to as much as {most}"
            yield f"from {percent(usual)} to as little as {least}"
            yield f"By the labels it was {percent(whole['actual'][name])}"
            yield f"in the last {whole['ending']['rows']:,} rows"
            yield f"in one period, on {percent(whole['most_flagged'])}"


def policy_phrases(own, start):
    now = (own["policy"]["proposed"] or own["policy"])["raw_threshold"]
    if now is not None:
        old, new = threshold(start["raw_threshold"]), threshold(now)
        yield from (f"{new} instead of {old}", f"score from {old} to {new}", f"stays at {new}")
        yield from (f"|{new}|{old} at the reference", f"|{new}|as at the reference")
    if (get := own["expected"].get)("expected_cost") is not None:
        idle, cost = (number(1000 * get(f"{k}_cost"), 3) for k in ("unadjusted", "expected"))
        yield f"{cost} per 1,000 rows if corrected, and {idle} if not"
        yield from (f"about {cost} per 1,000 rows", f"per 1,000 rows|{cost}|{idle} doing nothing")
        idle, flagged = percent(get("unadjusted_flagged")), percent(get("expected_flagged"))
        yield from (f"flag {flagged} of rows, not {idle}", f"|{flagged}|{idle} doing nothing")
        recall = percent(get("expected_recall"))
        yield f"|{recall}|precision {percent(get('expected_precision'))}"
        yield f"|{recall}|nothing is flagged"


def cost_phrases(costs, part):
    first, last = percent(costs["flagged_start"]), percent(costs["flagged_end"])
    yield f"{first} of the first tenth of the rows, and {last} of the last"
    yield f"|{last}|{first} in the first tenth"
    paid = {rule: figures["total_cost"] for rule, figures in part["rules"].items()}
    idle, rows = number(paid["calibrated"]), f"{part['labelled']:,} labelled rows"
    for rule in ("priorwatch", "hindsight"):
        own, moved = number(paid[rule]), change(paid["calibrated"], paid[rule])
        side = "less" if moved.startswith("-") else "more"
        yield f"cost {moved[1:]} {side} than doing nothing: {own} against {idle} on {rows}"
        yield from (f"cost {own} on {rows}, against {idle}", f"cost {own} on {rows}, the same")
    yield f"against doing nothing|{change(paid['calibrated'], paid['priorwatch'])}|"
    yield f"did better, at {number(paid['raw'])}"


def incident_phrases(own, alerts):
    yield from (f"{own['rows']:,} rows, up to {place(own['ts'], 0)}", place(own["ts"], own["rows"]))
    alerts = [alert for alert in alerts if alert["segment"] == own["segment"]]
    drifts = sum(alert["kind"] in ("prior_shift", "other_drift") for alert in alerts)
    yield from (f"after {drifts} incidents", f"{drifts - 1} incident")
    for alert in [*alerts, *own["incidents"]]:
        start = place(alert["onset_ts"], alert["onset_row"])
        yield from (
            f"{start} (row {alert['onset_row']:,})",
            start,
            place(alert["ts"], alert["row"]),
        )
        yield f"came {alert['row'] - alert['onset_row']:,} rows later"
        yield from (alert["message"], *re.split("; |, so ", alert["message"]))
    if found := own.get("labels_contradict"):
        labels, estimate = percent(found["labels"]), percent(found["estimate"])
        yield f"{labels} by the labels, and was estimated at {estimate}"


def check(report, model, segments, alerts, first_policies):
    """``model`` and ``segments`` are records of a summary, or statuses."""
    named = re.match(r"In segment (\w+),", report.headline)
    own = segments[named[1]] if named else model
    phrases = [*share_phrases(own, model.get("whole_log")), *incident_phrases(own, alerts)]
    phrases += policy_phrases(own, first_policies[own["segment"]])
    paid = {}
    if costs := model.get("costs"):
        part = costs["segments"][named[1]] if named else costs | {"rules": costs["overall"]}
        phrases += cost_phrases(costs, part)
        if not costs["selective_labels"] and part["labelled"]:
            paid = {rule: figures["total_cost"] for rule, figures in part["rules"].items()}
    answers = report.answers
    text = "\n".join([report.headline, *answers.values(), *map("|".join, report.tiles)]).lower()
    if shadow := own["policy"]["proposed"] is not None:
        # The status has no cost of the proposal; the same stream out of shadow mode checks that.
        text = re.sub(
            r"(a cost of|cost about) \S+ per 1,000.*|rows if applied.*|per 1,000", "", text
        )
    left = list(text)
    for pattern in [*(re.escape(each.lower()) for each in phrases), *NO_FIGURES]:
        for found in re.finditer(pattern, text):
            left[found.start() : found.end()] = "_" * len(found[0])
    assert re.findall(r".*\d.*", "".join(left)) == []

    gross = any(alert["details"].get("gross") for alert in alerts) and own["state"] == "unreliable"
    assert gross or "Unknown" not in report.text
    if RECOMMENDS.search(answers["What to do"]):
        assert "more than doing nothing" not in answers["What it costs"]
        if paid:
            assert paid["hindsight" if shadow else "priorwatch"] <= min(
                paid["calibrated"], paid["raw"]
            )
        if ahead := re.search(r"of (\S+) per .* and (\S+) if not", answers["What it costs"]):
            assert float(ahead[1].replace(",", "")) <= float(ahead[2].replace(",", ""))


def firsts(policies):
    return {policy.segment: policy.to_dict() for policy in [*policies][::-1]}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_replays_verdict_agrees_with_its_summary_and_the_terminal(seed, tmp_path):
    reference, stream, settings = drawn(seed)
    result = priorwatch.replay(pa.table(stream), reference, out=tmp_path, **settings)
    report, model = Report(tmp_path / "report.html"), result.summary["models"]["default"]

    check(report, model, model["segments"], result.summary["incidents"], firsts(result.policies))
    assert repr(result).splitlines()[1] == report.headline
    advice = report.answers["What to do"].partition("--")[0]
    assert f"what to do: {advice}" in repr(result)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_running_monitors_verdict_agrees_with_its_status(seed, tmp_path):
    reference, stream, settings = drawn(seed + 1000)
    settings.pop("label_delay", None)
    del stream["label"]
    monitor, rng = priorwatch.Monitor(reference, **settings), np.random.default_rng(seed)
    policies = [status.policy for status in monitor.statuses()]
    monitor.update(cut(stream, 0, rng.integers(4000, ROWS)))
    rng.choice([monitor.freeze, monitor.accept, lambda: None, lambda: None])()
    monitor.report(tmp_path / "report.html")

    statuses = {status.segment: status.to_dict() for status in monitor.statuses()}
    alerts = {alert.id: alert.to_dict() for alert in monitor.alerts}.values()
    check(Report(tmp_path / "report.html"), statuses[None], statuses, alerts, firsts(policies))
