"""The verdict's answer to "what does it cost?"."""

from collections.abc import Iterator

import numpy as np

from priorwatch.report.population import Population
from priorwatch.words import change, count, number


def stakes(population: Population) -> list[str]:
    """Sentences on what decisions have cost by the labels, and are expected to from here."""
    sentences = list(_paid(population))
    usual, now = (
        population.status["expected"].get(f"{k}_cost") for k in ("unadjusted", "expected")
    )
    if usual is not None and now is not None and population.state in ("stable", "shifted"):
        shadow = population.model.limits.shadow and population.state == "shifted"
        now = population.proposed_cost() if shadow else now
        old, new = number(1000 * usual, 3), number(1000 * now, 3)
        if population.state == "shifted" and old != new:
            sentences.append(
                f"From here, expect a cost of {new} per 1,000 rows if corrected, and {old} if not."
            )
        elif not sentences:
            sentences.append(f"Judged without labels, decisions cost about {new} per 1,000 rows.")
    if not sentences:
        return ["Unknown. That takes labels on rows chosen regardless of their score."]
    if population.model.limits.review_capacity:
        sentences.append("Doing nothing is not held to the review capacity.")
    costs = population.model.costs_of(population.model.baseline.segment_index[population.segment])
    plain = costs.predicts_classes and not costs.fields
    if plain and np.array_equal(costs.constant, ~np.eye(len(costs.classes), dtype=bool)):
        sentences.append("Each error counts as 1.")
    return sentences


def _paid(population: Population) -> Iterator[str]:
    shadow = population.model.limits.shadow
    old, new, raw = map(
        population.paid, ("calibrated", "hindsight" if shadow else "priorwatch", "raw")
    )
    if old is None or new is None or raw is None:
        return
    rows, share = count(population.backtest["labelled"], "labelled row"), change(old, new)
    if share in ("0%", "-"):
        yield f"Decisions cost {number(population.paid('priorwatch'))} on {rows}" + (
            ", the same as doing nothing." if shadow or share == "0%" else "; doing nothing, 0."
        )
    else:
        yield (
            f"{'The true shares would have' if shadow else 'Corrected decisions'} cost {share[1:]} "
            f"{'less' if new < old else 'more'} than doing nothing: {number(new)} against "
            f"{number(old)} on {rows}."
        )
    if raw < new - 0.02 * abs(new):
        yield f"The uncalibrated scores did better, at {number(raw)}."
