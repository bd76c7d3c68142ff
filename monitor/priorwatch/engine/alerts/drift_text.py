"""What a drift alert says: what changed, by how much, what it costs and what to do."""

import numpy as np

from priorwatch.arrays import Floats
from priorwatch.engine.alerts.observation import Observation, moved_classes
from priorwatch.engine.policy.expected_metrics import ExpectedMetrics
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.shift.lifecycle import Phase
from priorwatch.engine.shift.shrinkage import floors
from priorwatch.words import CONTESTED, move, percent, shares_apart, span

_NAMED, _DETAILED = 3, 20
_HIDING = (
    "it may only have learnt to score like the rest, so its odds are cut to a third at most until "
    "labels confirm this"
)

Text = tuple[str, dict[str, object]]
"""An alert's message and details."""


def describe_shift(
    seen: Observation, baseline: Baseline, metrics: ExpectedMetrics, again: bool
) -> Text:
    """For ``prior_shift``."""
    moved, names = moved_classes(seen), baseline.classes.names
    parts = [
        f"class {names[k]}: {move(seen.usual[k], seen.estimate[k])} "
        f"({span(seen.low[k], seen.high[k])})"
        for k in moved[:_NAMED]
    ]
    parts += [f"{len(moved) - _NAMED} more classes moved"] * (len(moved) > _NAMED)
    parts += ["this is a further change"] * again
    details = _details(seen, names, moved)
    if seen.belief[moved[0]] < 0.5:
        details["contested"] = True
        parts.append(CONTESTED)
    elif seen.estimate[moved[0]] < floors(seen.usual, metrics.costs)[moved[0]]:
        details["contested"] = True
        parts.append(_HIDING)
    elif details["expected"] and np.isfinite(stake := _stake(seen.estimate, baseline, metrics)):
        details["cost_of_ignoring"] = stake
        if amount := float(f"{1000 * stake:.2g}"):
            parts.append(f"ignoring this costs about {amount:,.10g} per 1,000 events")
    return "; ".join(parts), details


def describe_drift(seen: Observation, baseline: Baseline, again: bool) -> Text:
    """For ``other_drift``."""
    names, broken = baseline.classes.names, seen.phase == Phase.BROKEN
    k = 1 if len(names) == 2 else int(np.abs(seen.level**0.5 - seen.usual_level**0.5).argmax())
    facts = []
    if seen.ties:
        facts.append(f"one score fills about {np.sqrt(seen.ties):.0%} of recent rows")
    elif seen.reshaped >= 0.02:
        facts.append(f"about {seen.reshaped:.0%} of rows score in other ranges than usual")
    if not facts or not 1 / 1.1 < seen.level[k] / seen.usual_level[k] < 1.1:
        old, new = shares_apart(seen.usual_level[k], seen.level[k])
        facts.append(f"the mean probability of class {names[k]} went from {old} to {new}")
    details = _details(seen, names, moved_classes(seen)) | {"misfit": seen.misfit}
    if broken:
        opening = "the scores look broken"
        advice = "check the model's version, its inputs and the score's scale"
        details["gross"] = True
    else:
        opening = "the scores changed" + " again" * again
        opening += ", but not as a new mix of classes would change them"
        advice = (
            f"class {names[k]} is now about {percent(seen.estimate[k])} "
            f"({span(seen.low[k], seen.high[k])}); check the model's inputs and version"
        )
    return f"{opening}; {', and '.join(facts)}; {advice}", details


def _details(seen: Observation, names: tuple[str, ...], moved: list[int]) -> dict[str, object]:
    columns = {
        "reference": seen.usual,
        "estimate": seen.estimate,
        "low": seen.low,
        "high": seen.high,
    }
    classes = {
        names[k]: {key: float(values[k]) for key, values in columns.items()}
        for k in moved[:_DETAILED]
    }
    return {"classes": classes, "expected": seen.expected()}


def _stake(estimate: Floats, baseline: Baseline, metrics: ExpectedMetrics) -> float:
    """What the old rule costs per event beyond one that suits ``estimate``, applied or not."""
    prior, log_weights = estimate[None], np.log(estimate / baseline.prior)[None]
    figures = metrics.columns(prior, prior, prior, np.ones(1), log_weights, np.arange(1))
    return float(np.maximum(figures["unadjusted_cost"] - figures["expected_cost"], 0)[0])
