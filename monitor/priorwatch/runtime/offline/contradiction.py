"""Whether a replay's own labels contradict what it made of the scores."""

from typing import Any

import numpy as np

from priorwatch.words import clip, percent

Record = dict[str, Any]

_ERRORS = 4.0
_LAST_SHARE = 0.1


def contradiction(model: Record, min_change: float) -> Record | None:
    """The class whose labels lie furthest outside its interval, over the log or else at its end.

    ``model`` is its record in the summary. Selective labels only prove the least that a share is.
    """
    costs = model["costs"]
    if not (costs and costs["labelled"] and model["whole_log"]):
        return None
    ending = costs["periods"][-1 - int(len(costs["periods"]) * _LAST_SHARE) :]
    spans = (
        ("in this log", [costs], model["whole_log"]),
        ("at the end of this log", ending, model),
    )
    # The last estimate is for fewer rows than the ending has, unless nothing is said to move.
    for where, parts, said in spans[: 1 + (model["state"] == "stable" and not model["labels"])]:
        names, bound = costs["classes"], costs["selective_labels"]
        counts = sum(
            np.array([each["true_rate"][name] for name in names]) * each["labelled"]
            for each in parts
            if each["labelled"]
        ) + np.zeros(len(names))
        bound = bool(bound or np.count_nonzero(counts) == 1)
        rows = sum(each["rows"] for each in parts) if bound else max(counts.sum(), 1)
        estimate, low, high = (
            np.array([said[key][name] for name in names], float)
            for key in ("estimate", "low", "high")
        )
        share = counts / rows
        nearest = np.clip(share, 0 if bound else low, high)
        errors = np.abs(share - nearest) / np.sqrt((nearest * (1 - nearest) + 1 / rows) / rows)
        errors *= np.abs(share - estimate) > min_change * np.minimum(estimate, 1 - estimate)
        k = int(np.nan_to_num(errors).argmax()) if len(names) > 2 or bound else 1
        if errors[k] > _ERRORS:
            advice = "" if model["labels"] else " To let them steer, replay with --label-delay."
            message = (
                f"the labels contradict the scores: {where}, class {clip(names[k])} is "
                f"{'at least ' * bound}{percent(share[k])} by the labels, and was estimated at "
                f"{percent(estimate[k])}. Believe the labels.{advice}"
            )
            found = {"labels": float(share[k]), "estimate": float(estimate[k])}
            return {"class": names[k], **found, "message": message}
    return None
