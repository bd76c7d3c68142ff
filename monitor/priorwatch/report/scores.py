"""The charts of how scores behave: their mixture, calibration and ranking."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from priorwatch.engine.reference.baseline import Baseline
from priorwatch.metrics import Ranking
from priorwatch.report.charts import Colour, Series, Shape, chart, series
from priorwatch.report.markup import Html
from priorwatch.report.population import Population
from priorwatch.words import clip, percent

Curves = Mapping[str, Mapping[str, Sequence[float]]]
"""By name, a curve's ``x`` and ``y``."""
Rival = tuple[str, Colour, Curves]

_CURVES = {
    "calibration": (
        "Calibration",
        "On the diagonal, a score means what it says.",
        "Score",
        "True rate",
    ),
    "roc": (
        "ROC curve",
        "Every threshold; up and left is better.",
        "False positive rate",
        "Recall",
    ),
    "precision_recall": (
        "Precision and recall",
        "Every threshold; up and right is better.",
        "Recall",
        "Precision",
    ),
    "cost": (
        "Cost curve",
        "The least cost that any threshold reaches; lower is better.",
        "Share of the stakes on the positives",
        "Normalised cost",
    ),
}
_GUIDES: dict[str, tuple[str, list[float], list[float]]] = {
    "calibration": ("Perfect", [0, 1], [0, 1]),
    "roc": ("Chance", [0, 1], [0, 1]),
    "cost": ("No model", [0, 0.5, 1], [0, 0.5, 0]),
}


def curve_charts(rivals: Sequence[Rival], source: str = "") -> Iterator[Html | None]:
    """One chart for each kind of curve that some rival has."""
    for kind, (heading, note, x, y) in _CURVES.items():
        shape: Shape = "linked" if kind == "calibration" else "line"
        lines = [
            series(label, colour, curves[kind]["x"], curves[kind]["y"], shape)
            for label, colour, curves in rivals
            if kind in curves
        ]
        if lines:
            guides = [_GUIDES[kind]] if kind in _GUIDES else []
            lines += [series(label, "guide", xs, ys, "dash") for label, xs, ys in guides]
            top = 0.5 if kind == "cost" else 1
            note = f"{source} {note}".strip()
            yield chart(heading, note, lines, (x, "share"), (y, "share"), top=top, range=(0, 1))


def reference_charts(baseline: Baseline) -> Iterator[Html | None]:
    """Calibration and ranking on the reference, if it had labels."""
    quality: dict[str, Any] = baseline.quality
    if "before" not in quality:
        return
    before, after = (
        {"calibration": {"x": points["score"], "y": points["rate"]}}
        for points in (quality[stage]["reliability"] for stage in ("before", "after"))
    )
    if len(baseline.classes) == 2:
        after |= {name: curve.plain() for name, curve in ranking(baseline).curves().items()}
    rivals: list[Rival] = [("Calibrated", "main", after), ("Raw scores", "raw", before)]
    yield from curve_charts(rivals, "On the reference.")


def ranking(baseline: Baseline) -> Ranking:
    """How a two-class reference's scores rank its rows."""
    sample = baseline.sample
    return Ranking().add(sample.labels, sample.calibrated[:, 1], sample.weights)


def mixture(own: Population) -> Html | None:
    """Recent scores beside the best mixture of the reference's classes."""
    baseline, status = own.model.baseline, own.status
    index = baseline.segment_index[own.segment]
    observed, fitted = np.array([status["observed"], status["fitted"]])
    if not observed.any():
        return None
    usual = baseline.profiles.cells[index] @ baseline.profiles.prior[index]
    places = np.arange(len(observed))
    where = f" in segment {own.name}" if own.segment else ""
    lines = [
        series("Observed", "main", places, observed, "bars"),
        series("Best mix of classes", "truth", places, fitted, "dots") if fitted.any() else None,
        series("Reference", "idle", places, usual, "dots") if baseline.rows else None,
    ]
    note = "Where the dark dots meet the bars, some mix of the reference's classes explains them."
    return _by_cell(baseline, f"Recent scores{where}", note, lines, own.classes)


def class_scores(baseline: Baseline) -> Html | None:
    """How the reference's rows spread over the bands in which scores are compared."""
    if not baseline.rows:
        return None
    cells, places = baseline.profiles.cells[0], np.arange(len(baseline.cells))
    lines: list[Series | None] = [
        series("Reference", "main", places, cells @ baseline.prior, "bars")
    ]
    note = "Live scores are compared with these."
    if len(baseline.classes) == 2:
        negative, positive = (f"Class {clip(name)}" for name in baseline.classes.names)
        lines = [
            series(positive, "main", places, cells[:, 1], "linked"),
            series(negative, "truth", places, cells[:, 0], "linked"),
        ]
        note = "The less the classes overlap, the sooner a shift shows."
    return _by_cell(baseline, "Scores in the reference", note, lines, baseline.classes.names)


def _by_cell(
    baseline: Baseline, heading: str, note: str, lines: list[Series | None], order: Sequence[str]
) -> Html | None:
    """Where classes share their cells, the first of them in ``order`` names those."""
    edges, classes = baseline.cells.edges, baseline.classes.names
    if len(classes) == 2:
        axis, names = "Calibrated score, up to", [*map(_edge, edges[0].tolist()), "100%"]
    else:
        axis = "Likeliest class, in bands of rising confidence"
        rank = {name: place for place, name in enumerate(order)}
        groups = (classes[index :: len(edges)] for index in range(len(edges)))
        leaders = [clip(min(group, key=rank.__getitem__), 14) for group in groups]
        if len(classes) > len(edges):
            note += f" The classes are pooled in {len(edges)} groups, each named after one."
        names = [name for name in leaders for _ in range(edges.shape[1] + 1)]
    return chart(heading, note, lines, (axis, "name"), ("Share of rows", "share"), names=names)


def _edge(score: float) -> str:
    """Near 100%, more digits tell the bands apart.

    >>> _edge(0.044), _edge(0.99987)
    ('4.4%', '99.987%')
    """
    if 0.999 < score < 1:
        return f"{score:.{min(math.ceil(-math.log10(1 - score)) - 1, 5)}%}"
    return percent(score)
