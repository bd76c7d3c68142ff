"""What is said and shown of a model's inputs."""

from collections import defaultdict
from typing import cast

from priorwatch.engine.reference.baseline import Baseline
from priorwatch.words import clip, count

_MOST_NAMED = 70


def input_lines(baseline: Baseline) -> list[str]:
    """For ``fit``: what will be watched, and what is skipped and why."""
    groups: dict[str, list[str]] = defaultdict(list)
    if profile := baseline.inputs:
        for binning, calendar in zip(profile.binnings, profile.calendar, strict=True):
            kind = "categories" if binning.categories else "numbers"
            groups["only for gaps, since they change with time" if calendar else kind] += [
                binning.name
            ]
    skipped = cast(dict[str, str], baseline.quality.get("skipped_inputs", {}))
    for name, reason in skipped.items():
        groups[f"skipped ({reason})"].append(name)
    if not groups:
        return []
    lines = [
        f"  {kind}: {', '.join(map(clip, names[:_MOST_NAMED]))}"
        + ", ..." * (len(names) > _MOST_NAMED)
        for kind, names in groups.items()
    ]
    watched = count(len(profile.names) if profile else 0, "input")
    return ["", f"watching {watched}, if live events have them (--inputs chooses):", *lines]
