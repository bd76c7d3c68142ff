"""From a model's own scores to probabilities, refusing the rows that are not scores."""

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.rows.classes import Classes
from priorwatch.engine.rows.events import Coded, Events, Scale
from priorwatch.stats.correction import row_totals, softmax, two_columns

RANGES: dict[Scale, tuple[float, float]] = {
    "probability": (0.0, 1.0),
    "percent": (0.0, 100.0),
    "logit": (-1e6, 1e6),
}
_ROUNDING = 1e-6


def binary_probabilities(score: Floats, scale: Scale) -> Floats:
    """``(n, 2)`` probabilities from valid scores of the positive class."""
    if scale == "logit":
        return softmax(np.stack([np.zeros(len(score)), score]).T)
    return two_columns((score if scale == "probability" else score / 100).clip(0, 1))


def probabilities(
    events: Events, rows: Ints, classes: Classes, scale: Scale
) -> tuple[Floats, dict[int, str]]:
    """Probabilities of the valid ones among ``rows``, and why each of the others is refused."""
    scores = score_columns(events, rows, classes, scale)
    low, high = RANGES[scale]
    valid = (scores >= low - _ROUNDING * high) & (scores <= high + _ROUNDING * high)
    accepted = valid.all(axis=1)
    faults = {}
    strange = ""
    if events.score is None and all(classes.index(name) < 0 for name in events.class_names):
        strange = (
            f"; the scores are of {', '.join(events.class_names[:10])}, not of "
            f"{', '.join(classes.names[:10])}. input.classes names those of a list, in order"
        )
    for index in np.flatnonzero(~accepted).tolist():
        column = int(valid[index].argmin())
        name = f"the score of class {classes.names[column]}" if classes.per_class else "the score"
        faults[int(rows[index])] = _fault(name, float(scores[index, column]), scale) + strange
        if np.isnan(scores[index, column]) and valid[index].any():
            faults[int(rows[index])] += "; every class needs one, so top-k output cannot be used"
    if faults and events.predicted is not None and events.score is not None:
        reason = f"the predicted class is missing or unknown: expected {' or '.join(classes.names)}"
        if len(classes) > 2:
            reason = f"only the top class has a score: each of {len(classes)} classes needs one"
        unknown = rows[_predicted(events.predicted, rows, classes) < 0]
        faults |= dict.fromkeys(unknown.tolist(), reason)
    if classes.per_class and scale != "logit":
        scores[~valid] = 0
        totals = row_totals(scores) / high
        # Scores printed with two decimals can each be off by 0.005.
        wrong = accepted & (np.abs(totals - 1) > 0.02 + 0.005 * min(len(classes), 16))
        for index in np.flatnonzero(wrong).tolist():
            faults[int(rows[index])] = f"class scores do not add up to 1: {totals[index]:.4g}"
        accepted &= ~wrong
    if faults:
        scores = np.asfortranarray(scores[accepted])
    if len(classes) == 2:
        both_logits = classes.per_class and scale == "logit"
        positive = scores[:, 1] - scores[:, 0] if both_logits else scores[:, -1]
        return binary_probabilities(positive, scale), faults
    if scale == "logit":
        return softmax(scores), faults
    np.maximum(scores, 0, out=scores)
    scores /= row_totals(scores)[:, None]
    return scores, faults


def _predicted(predicted: Coded, rows: Ints, classes: Classes) -> Ints:
    """Which of two classes each row's score is of; -1 if neither, or if there are more."""
    # With no labels to learn from, only the positive class may have a name.
    other = 0 if classes.names[0] == "other" else -1
    places = [index if (index := classes.index(name)) >= 0 else other for name in predicted.names]
    sides = Coded(predicted.codes[rows], predicted.names).lookup(places)
    return sides if len(classes) == 2 else np.full(len(rows), -1)


def _both_sides(own: Floats, sides: Ints, classes: Classes, scale: Scale) -> Floats:
    """Score columns from the score of the predicted class alone."""
    high = 0 if scale == "logit" else RANGES[scale][1]
    positive = np.select([sides == 1, sides == 0], [own, high - own], np.nan)
    rest = np.zeros(len(own)) if scale == "logit" else high - positive
    return np.stack([*[rest] * (len(classes) - 1) * classes.per_class, positive]).T


def score_columns(events: Events, rows: Ints, classes: Classes, scale: Scale) -> Floats:
    """The model's score columns, bound by name and stored column by column."""
    chosen = slice(None) if len(rows) == len(events) else rows
    if events.predicted is not None and events.score is not None:
        sides = _predicted(events.predicted, rows, classes)
        return _both_sides(events.score[chosen], sides, classes, scale)
    own = None if classes.per_class or events.score is None else events.score[chosen][:, None]
    if own is not None and events.class_scores is None:
        return own
    found = {classes.index(name): column for column, name in enumerate(events.class_names)}
    wanted = range(len(classes)) if classes.per_class else [1]
    scores = np.empty((len(wanted), len(rows))).T
    for place, index in enumerate(wanted):
        if events.class_scores is not None and index in found:
            scores[:, place] = events.class_scores[chosen, found[index]]
        else:
            scores[:, place] = np.nan
    if (
        scale == "logit"
        and not classes.per_class
        and events.class_scores is not None
        and 0 in found
    ):
        scores[:, 0] -= events.class_scores[chosen, found[0]]
    # Whether a row may use its class's column must not depend on the others in its batch.
    return scores if own is None else np.where(np.isnan(own), scores, own)


def _fault(name: str, value: float, scale: Scale) -> str:
    if np.isnan(value):
        return f"score is missing: {name} is absent, null or NaN"
    low, high = RANGES[scale]
    hint = "; declare logits or percentages with --scale" if scale == "probability" else ""
    return f"score is out of range: {name} is {value:g}, not {low:g} to {high:g}{hint}"
