"""Judging a reference: what to refuse, what to warn of, and how much calibration helped."""

import numpy as np

from priorwatch.arrays import Floats, Ints, pieces
from priorwatch.engine.rows.classes import Classes
from priorwatch.errors import InputError
from priorwatch.metrics import ProbabilityLoss
from priorwatch.stats.calibration import Calibration

_FEW_ROWS = 10


def refuse_backwards(raw: Floats, labels: Ints, classes: Classes) -> None:
    """Raise if scores clearly favour the wrong classes, or never vary."""
    if not np.ptp(raw, axis=0).any():
        raise InputError("every reference score is the same; is this the wrong column?")
    if len(classes) == 2 and len(raw) >= 100 and raw[:, 1].min() >= 0.5:
        confident = (
            "they may be the predicted class's own, so name its column with --predicted; or "
        )
    else:
        confident = ""
    # Each row's own class should score higher than it does on the average row.
    rows = slice(None, None, max(1, raw.size // 2_000_000))
    scores, own = raw[rows], labels[rows]
    lift = scores[np.arange(len(own)), own] - scores.mean(axis=0)[own]
    if lift.sum() < -3 * np.sqrt(lift @ lift):
        cause = (
            f"they may be the probability of {classes.names[0]!r}; name that class with --positive"
            if len(classes) == 2
            else "the score columns may be named after the wrong classes"
        )
        raise InputError(f"the reference's scores rank backwards: {confident}{cause}")


def thin_classes(labels: Ints, classes: Classes) -> list[str]:
    """Warnings that name the classes with too few rows."""
    counts = np.bincount(labels, minlength=len(classes))
    warnings = []
    for chosen, what in ((counts == 0, "no"), ((counts > 0) & (counts < _FEW_ROWS), "under 10")):
        if names := [classes.names[index] for index in np.flatnonzero(chosen)]:
            more = f" and {len(names) - 20} more" if len(names) > 20 else ""
            warnings.append(
                f"the reference has {what} rows of class {', '.join(names[:20])}{more}; "
                "only a very large shift in those will show, and the other classes are monitored"
            )
    return warnings


def describe(
    raw: Floats, calibrated: Floats, labels: Ints | None, calibration: Calibration
) -> dict[str, object]:
    """The method chosen and R2; with labels, also the losses before and after calibration."""
    quality: dict[str, object] = {"method": "none" if labels is None else calibration.link.method}
    if len(raw):
        prior = calibrated.mean(axis=0)
        spread = sum(column.var() for column in calibrated.T)
        quality["r2"] = float(spread / (prior @ (1 - prior)))
    if labels is not None:
        quality |= {"before": _grade(raw, labels), "after": _grade(calibrated, labels)}
    return quality


def _grade(scores: Floats, labels: Ints) -> dict[str, object]:
    loss = ProbabilityLoss()
    for piece in pieces(scores):
        loss.add(labels[piece], scores[piece])
    curve = loss.curves()["calibration"]
    return {**loss.figures(), "reliability": {"score": curve.x.tolist(), "rate": curve.y.tolist()}}
