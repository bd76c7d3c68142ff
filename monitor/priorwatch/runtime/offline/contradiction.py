"""Whether a replay's own labels contradict what it made of the scores."""

from typing import Any

import numpy as np

from priorwatch.words import clip, count, percent

Record = dict[str, Any]

_ERRORS = 4.0


def contradiction(model: Record, min_change: float) -> Record | None:
    """The class whose labels lie furthest outside its interval, over the log or else at its end.

    ``model`` is its record in the summary. Selective labels only prove the least that a share is.
    """
    costs = model["costs"]
    if not (costs and costs["labelled"] and model["whole_log"]):
        return None
    whole, names = model["whole_log"], costs["classes"]
    ending = f"in the last {count(whole['ending']['rows'], 'row')}"
    for where, said in (("in this log", whole), (ending, whole["ending"])):
        counts = np.array([said["actual"][name] or 0 for name in names]) * said["labelled"]
        bound = bool(costs["selective_labels"] or np.count_nonzero(counts) == 1)
        rows = max(said["rows" if bound else "labelled"], 1)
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
