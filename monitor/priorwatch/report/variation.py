"""What a reference's order showed, in plain words."""

import numpy as np

from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.variation.rhythm import DAY
from priorwatch.engine.variation.scales import FULL_ROWS, LEVEL
from priorwatch.words import about, clip, percent


def normal_variation(baseline: Baseline) -> list[str]:
    """Sentences for ``fit``."""
    envelope, prior, names = baseline.envelope, baseline.prior, baseline.classes.names
    if not envelope.ordered[0]:
        return [
            "The reference's rows vary no more than shuffled ones would, so how far normal traffic "
            "wanders will be learnt from the live stream. A shuffled log shows more once it is in "
            "time order."
        ]
    k = 1 if len(names) == 2 else int(prior.argmax())
    subject, said = f"mean probability of class {clip(names[k])}", []
    if len(rhythm := envelope.rhythm):
        low, high = (percent(min(prior[k] * end(rhythm[:, k]), 1)) for end in (np.min, np.max))
        period = "daily" if len(rhythm) == DAY else "weekly"
        said.append(f"The {subject} has a {period} rhythm, from {low} to {high}.")
    if (effect := envelope.design_effect[0, LEVEL]) >= 1.5:
        said.append(f"Rows come in runs of like ones: about {effect:.2g} tell as much as one.")
    spans = []
    for scale in (0, 2):
        means = np.linspace(0, 1, 100_001)
        total = means + prior[k]
        distance = (means - prior[k]) ** 2 * (1 / total + 1 / (2 - total))
        normal = means[distance <= max(envelope.limit[0, scale, LEVEL], distance.min())]
        spans.append(
            f"{percent(normal[0])} to {percent(normal[-1])} over {about(FULL_ROWS[scale])} rows"
        )
    return [*said, f"A {subject} of {', or '.join(spans)}, is normal and raises no alert."]
