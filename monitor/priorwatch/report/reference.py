"""The page of ``fit``: how good each baseline is, and what it will be able to detect."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.shift.detectability import Detectable, detectability
from priorwatch.report import scores
from priorwatch.report.markup import (
    Part,
    card,
    document,
    el,
    fold,
    grid,
    notices,
    opening,
    pill,
    section,
    table,
    tiles,
)
from priorwatch.report.tables import rest
from priorwatch.report.variation import normal_variation
from priorwatch.report.verdict import Verdict
from priorwatch.report.verdict.changes import STATES
from priorwatch.settings.monitor import MonitorSettings
from priorwatch.words import about, capital, clip, count, percent, title

KIND = "Baseline"
MOST_MODELS = 10
MOST_CLASSES = 20
LOSSES = ("log_loss", "brier", "calibration_error")


def describe(name: str, baseline: Baseline) -> str:
    """One line on what a baseline was made from."""
    source = count(baseline.rows, "reference row") if baseline.rows else "a training prior"
    segments = f", {count(len(baseline.segments), 'segment')}" if baseline.segments else ""
    return f"model {name}: {len(baseline.classes.names):,} classes{segments}, from {source}"


def share_note(baseline: Baseline) -> str:
    """What the shares are, if they are not quite the labels' own."""
    sample = baseline.sample
    labelled = np.bincount(sample.labels, sample.weights, len(baseline.prior))
    labelled = labelled / labelled.sum()
    if "before" not in baseline.quality or np.abs(labelled / baseline.prior - 1).max() < 0.02:
        return ""
    low, high = percent(labelled.min()), percent(labelled.max())
    ends = f"the rarest class has {low} and the commonest {high}"
    own = f"each class has {low}" if low == high else ends
    return f"The shares that are watched are mean calibrated scores. By the labels, {own}."


def detection_rows(found: Sequence[Detectable]) -> list[list[str]]:
    """Each class's smallest detectable shifts; of many classes, the rarest."""

    def reach(share: float | None, rows: float | None) -> list[str]:
        return (
            ["cannot show", "-"] if share is None or rows is None else [percent(share), about(rows)]
        )

    if len(found) > MOST_CLASSES:
        found = sorted(found, key=lambda each: each.prior)
    return [
        [
            clip(each.name),
            percent(each.prior),
            *reach(each.smallest_rise, each.rows_for_smallest_rise),
            *reach(each.smallest_fall, each.rows_for_smallest_fall),
            "cannot show" if each.rows_to_double is None else about(each.rows_to_double),
        ]
        for each in found[:MOST_CLASSES]
    ]


def reference_page(
    baselines: Mapping[str, Baseline], settings: MonitorSettings, source: str
) -> bytes:
    """The models that need attention come first."""
    names = sorted(
        baselines, key=lambda name: (not baselines[name].too_weak, not baselines[name].warnings)
    )
    parts: list[Part] = []
    for name in names[:MOST_MODELS]:
        baseline = baselines[name]
        found = detectability(baseline, settings) if baseline.rows else []
        verdict, body = _judge(name, baseline, found), _model(baseline, found, settings)
        if len(names) > 1:
            verdict = verdict._replace(headline=f"Model {clip(name)}: {verdict.headline}")
        if parts:
            summary = el("b", clip(name)), pill(verdict.badge, verdict.tone)
            parts.append(fold(name, summary, opening(verdict, heading="h2"), body))
        else:
            headline = verdict.headline
            parts.append((opening(verdict), body))
    left_out = rest(len(names), MOST_MODELS, "model")
    others = section("Other models", parts[1:], left_out and el("p.rest", left_out))
    return document(KIND, [source, count(len(names), "model")], headline, parts[0], others)


def _judge(name: str, baseline: Baseline, found: Sequence[Detectable]) -> Verdict:
    quality: dict[str, Any] = baseline.quality
    calibration = "No labels were given, so the scores are taken to be calibrated already."
    if "before" in quality:
        old, new = (quality[stage]["calibration_error"] for stage in ("before", "after"))
        calibration = (
            f"The mean gap between score and outcome was {percent(old)}, and is {percent(new)} "
            f"after calibration ({quality['method']})."
        )
    answers = {
        "What was fitted": f"{capital(describe(clip(name), baseline))}.",
        "Calibration": calibration,
    }
    if baseline.rows:
        answers["Normal variation"] = " ".join(normal_variation(baseline))
    if baseline.too_weak:
        answers["What it can detect"] = "Nothing: the scores hardly differ between the classes."
        answers["What to do"] = "Watch the class shares through labels, or train a stronger model."
        return Verdict("Too weak", "bad", capital(STATES["too_weak"]), answers)
    advice = "Give this baseline to replay or run as their reference."
    able = sorted(
        (each for each in found if each.rows_to_double), key=lambda each: each.rows_to_double or 0
    )
    if not able:
        answers["What it can detect"] = (
            "Even a doubling of a class's odds would not surely raise an alert."
            if baseline.rows
            else "That cannot be worked out from a training prior alone."
        )
        answers["What to do"] = f"{advice} More labelled rows would make it keener."
        return Verdict("Limited", "shift", "The baseline is usable, but promises little", answers)
    typical = able[len(able) // 2]
    subject = f"class {clip(typical.name)}" if len(found) == 1 else "a typical class"
    reach = f"A doubling shows in {len(able):,} of {count(len(found), 'class')}. " * (
        len(found) > 1
    )
    if typical.smallest_rise is not None:
        reach += (
            f"The smallest rise of class {clip(typical.name)} that alerts is from "
            f"{percent(typical.prior)} to {percent(typical.smallest_rise)}."
        )
    answers["What it can detect"] = reach or "A doubling of the odds, with no margin to spare."
    answers["What to do"] = "Read the warnings below first. " * bool(baseline.warnings) + advice
    if len(able) < len(found) / 2:
        headline = (
            f"Only {len(able):,} of {len(found):,} classes would show a doubling of their odds"
        )
        answers["What to do"] += " More labelled rows would make it keener."
        return Verdict("Limited", "shift", headline, answers)
    rows = about(typical.rows_to_double or 0)
    headline = f"If the odds of {subject} double, an alert follows in about {rows} rows"
    return Verdict("Ready", "good", headline, answers)


def _model(
    baseline: Baseline, found: Sequence[Detectable], settings: MonitorSettings
) -> Iterator[Part]:
    yield notices(baseline.warnings)
    yield tiles(_figures(baseline))
    head = "Class", ">Share", ">Rise to", ">Rows", ">Fall to", ">Rows", ">Rows for doubled odds"
    note = f"With the median delay, at one false alarm per {settings.false_alarms:,} rows."
    note = f"{note} {share_note(baseline)}" if found else note
    left_out = rest(len(found), MOST_CLASSES, "class", ", all commoner")
    content = table(head, detection_rows(found), left_out)
    if found:
        yield section("What it can detect", card("Smallest shifts that alert", note, content))
    curves = scores.reference_charts(baseline)
    yield section("The scores", scores.class_scores(baseline), next(curves, None), columns=2)
    yield grid(curves, columns=3)


def _figures(baseline: Baseline) -> Iterator[tuple[str, str, str]]:
    quality: dict[str, Any] = baseline.quality
    if "r2" in quality:
        yield "Variance explained", f"{quality['r2']:.0%}", "of the class, by the scores"
    if "before" in quality:
        if len(baseline.classes) == 2 and (area := scores.ranking(baseline).figures()["roc_auc"]):
            yield title("roc_auc"), f"{area:.3f}", "0.5 is chance"
        for key in LOSSES:
            before, after = (f"{quality[stage][key]:.4f}" for stage in ("before", "after"))
            yield title(key), after, f"{before} before calibration"
