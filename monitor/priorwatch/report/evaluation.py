"""The page of ``evaluate``, and the rows of figures that it shares with the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from priorwatch.metrics import Curve, Figures
from priorwatch.report.charts import chart, series
from priorwatch.report.markup import (
    Part,
    bar,
    card,
    document,
    el,
    notices,
    opening,
    section,
    table,
    tiles,
)
from priorwatch.report.scores import curve_charts
from priorwatch.report.tables import MOST_ROWS, rest
from priorwatch.report.verdict import Verdict
from priorwatch.words import clip, count, number, percent, threshold, title

Facts = Mapping[str, Any]

_MOST_FIGURES, _LONGEST_FIGURE = 80, 16
_SHARES = ("accuracy", "precision", "recall", "flagged", "expected_precision", "expected_recall")
_LEADING = {
    "precision": "of what is flagged, how much is right",
    "recall": "of what matters, how much is caught",
    "roc_auc": "0.5 is chance",
    "mean_cost": "per labelled row",
    "sera": "squared error, weighed by relevance",
    "calibration_error": "the mean gap from score to outcome",
    "rmse": "over all rows",
    "expected_precision": "without labels",
    "expected_recall": "without labels",
    "expected_cost": "per row, without labels",
}


def figure_rows(facts: Facts, figures: Figures) -> list[tuple[str, str, str]]:
    """Each figure's name and value, with its interval or the reason that it has no value."""
    rows = [
        (key, fact if isinstance(fact, str) else number(fact), "") for key, fact in facts.items()
    ]
    ends = {name: _ends(name) for name in figures if set(_ends(name)) <= figures.keys()}
    folded = {end for pair in ends.values() for end in pair}
    for name, figure in figures.items():
        note = figures.reasons.get(name, "")
        if name in ends and figure is not None:
            note = "({} to {})".format(*(number(figures[end]) for end in ends[name]))
        if name not in folded:
            rows.append((name, number(figure), note))
    return rows


def _ends(name: str) -> tuple[str, str]:
    if name.startswith("estimate_"):
        return name.replace("estimate", "low", 1), name.replace("estimate", "high", 1)
    return f"{name}_low", f"{name}_high"


def evaluation_page(
    facts: Facts,
    figures: Figures,
    curves: Mapping[str, Curve],
    warnings: Sequence[str],
    source: str,
) -> bytes:
    """How the model did, then its curves, then every figure."""
    forecast = "classes" not in facts
    verdict = _judge_forecast(facts, figures) if forecast else _judge(facts, figures)
    plain = {name: curve.plain() for name, curve in curves.items()}
    charts = [*curve_charts([("Model", "main", plain)])]
    if ser := curves.get("ser"):
        note = "The squared error of the values at or above each relevance. Its area is SERA."
        line = series("Model", "main", *ser)
        charts.append(
            chart("Error on extremes", note, [line], ("Relevance", "number"), ("", "number"))
        )
    rows = [row for row in figure_rows(facts, figures) if not row[0].startswith("class_")]
    # Of many classes' estimates, some may be left out; no other figure is.
    rows.sort(key=lambda row: row[0].startswith("estimate_"))
    shown = [
        (clip(name), el("div.name", clip(value)) if len(value) > _LONGEST_FIGURE else value, note)
        for name, value, note in rows[:_MOST_FIGURES]
    ]
    half, head = (len(shown) + 1) // 2, ("Figure", ">Value", "")
    left_out = rest(len(rows), _MOST_FIGURES, "figure")
    return document(
        "Evaluation",
        [source, count(facts["rows"], "row")],
        verdict.headline,
        opening(verdict),
        notices(warnings),
        tiles(list(_leading(facts, figures))[:5]),
        section("Curves", charts, columns=2),
        section("Decisions", _outcomes(figures), _classes(figures)),
        section(
            "Every figure",
            card("", "", table(head, shown[:half])),
            card("", "", table(head, shown[half:], left_out)),
            columns=2,
        ),
    )


def _leading(facts: Facts, figures: Figures) -> Iterator[tuple[str, str, str]]:
    notes = _LEADING
    if events := figures.get("events"):
        yield "Extremes caught", number(figures["caught_events"]), f"of {events:,}"
        floor = percent(figures["no_skill_recall"])
        notes = notes | {
            "recall": f"by utility; always forecasting the median gets {floor}",
            "precision": "by utility, on the forecasts that are extreme",
        }
    for key, note in notes.items():
        if (value := figures.get(key)) is not None:
            macro = (
                key in ("precision", "recall") and "flagged" not in figures and "classes" in facts
            )
            shown = percent(value) if key in _SHARES else number(value, 3)
            yield title(key), shown, "the mean over classes" if macro else note


def _judge(facts: Facts, figures: Figures) -> Verdict:
    get, labelled = figures.get, facts["labelled"]
    measured = f"{count(facts['rows'], 'row')} of {count(facts['classes'], 'class')}, "
    measured += f"{labelled:,} of them labelled."
    if "threshold" in facts:
        measured += f" Rows are flagged from a probability of {threshold(facts['threshold'])}."
    answers = {"What was measured": measured}
    if not labelled:
        recall, precision = get("expected_recall"), get("expected_precision")
        if recall is None:
            why = figures.reasons.get("expected_recall", "the reference does not tell")
            answers["What to do"] = (
                f"Label some rows. The figures that need none are missing ({why})."
            )
            return Verdict(
                "No labels", "quiet", "This log cannot be graded without labels", answers
            )
        answers["What it costs"] = (
            f"About {number(get('expected_cost'), 3)} a row when corrected for the log's class "
            f"shares, and {number(get('unadjusted_cost'), 3)} when not."
        )
        answers["What to do"] = "These hold if only the class shares moved. Check with some labels."
        headline = f"Once corrected, expect recall of {percent(recall)}"
        headline += f" and precision of {percent(precision)}"
        return Verdict("No labels", "quiet", headline, answers)
    if "flagged" not in figures:
        headline = f"The model is right on {percent(get('accuracy'))} of rows"
        headline += f", and recalls {percent(get('recall'))} of the average class"
    elif get("recall") is None or get("precision") is None:
        why = figures.reasons.get("recall") or figures.reasons["precision"]
        headline = f"The model is right on {percent(get('accuracy'))} of rows, but {why}"
    else:
        target = f"class {clip(facts['positive'])}" if "positive" in facts else "what needs a flag"
        headline = f"The model catches {percent(get('recall'))} of {target}, "
        headline += f"and {percent(get('precision'))} of its flags are right"
    gap, cost, least = get("calibration_error"), get("mean_cost"), get("best_mean_cost")
    answers["Calibration"] = f"The mean gap between score and outcome is {percent(gap)}."
    answers["What it costs"] = (
        f"{number(get('total_cost'))} in all, or {number(cost, 3)} a labelled row."
    )
    answers["What to do"] = "To follow these figures over time, replay the log."
    if cost and least is not None and (best := get("best_threshold")) is not None:
        saving = (cost - least) / abs(cost)
        answers["What to do"] = (
            f"A threshold of {threshold(best)} would have cost {saving:.0%} less on these rows. "
            "It was chosen in hindsight, so try it on others first."
            if saving >= 0.02
            else "Keep the rule: no threshold would have saved 2% on these rows."
        )
    return Verdict("Classification", "quiet", headline, answers)


def _judge_forecast(facts: Facts, figures: Figures) -> Verdict:
    get = figures.get
    headline, worth = "No true value is extreme", ""
    if events := get("events"):
        caught = number(get("caught_events"))
        headline = f"The forecasts caught {caught} of {count(events, 'extreme value')}"
        worth = (
            f"Recall by utility, which gives part marks, is {percent(get('recall'))}; always "
            f"forecasting the median gets {percent(get('no_skill_recall'))}. "
        )
    answers = {
        "What was measured": f"{count(facts['rows'], 'forecast')}. A value is extreme from a "
        f"relevance of {facts['event_relevance']:g}.",
        "Over all rows": f"The mean absolute error is {number(get('mae'))}, and the root mean "
        f"squared error {number(get('rmse'))}.",
        "What it is worth": f"{worth}The mean utility is {number(get('mean_utility'), 3)}, "
        "on a scale from -1 to 1.",
        "What to do": "Compare models by SERA and utility: ordinary errors hide the extremes.",
    }
    return Verdict("Regression", "quiet", headline, answers)


def _outcomes(figures: Figures) -> Part:
    keys = ("true_positives", "false_negatives", "false_positives", "true_negatives")
    if not any(cells := [figures.get(key) for key in keys]):
        return None
    counts = [f"{cell:,}" for cell in cells]
    rows = ["Positive", *counts[:2]], ["Negative", *counts[2:]]
    return card("Outcomes", "", table(("True class", ">Flagged", ">Passed"), rows))


def _classes(figures: Figures) -> Part:
    keys = (key for key in figures if key.startswith("class_") and key.endswith("_rows"))
    stems = [key.removesuffix("rows") for key in keys if figures[key]]
    stems.sort(key=lambda stem: figures[f"{stem}recall"] or 0)
    rows = (
        [
            clip(stem.removeprefix("class_")[:-1]),
            number(figures[f"{stem}rows"]),
            *(percent(figures[stem + key]) for key in ("precision", "f_beta", "recall")),
            bar(figures[f"{stem}recall"] or 0),
        ]
        for stem in stems[:MOST_ROWS]
    )
    head = "Class", ">Rows", ">Precision", ">F-beta", ">Recall", ""
    content = table(head, rows, rest(len(stems), MOST_ROWS, "class"))
    return card("Classes", "Those with the lowest recall come first.", content) if stems else None
