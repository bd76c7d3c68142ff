"""What a reference's own order shows of normal variation."""

from dataclasses import replace

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.rows.blocks import Buffers
from priorwatch.engine.rows.summary import Summary
from priorwatch.engine.variation.envelope import Envelope
from priorwatch.engine.variation.learning import learn_envelope
from priorwatch.settings.monitor import MonitorSettings

_LEAST_ROWS = 256
_MOST_SCORES = 2**22
"""Only the last rows of a larger reference are replayed."""


def replay(
    baseline: Baseline, calibrated: Floats, labels: Ints | None, segments: Ints, ts: Ints
) -> Envelope | None:
    """Cut the rows into blocks, as a stream's would be, and learn from those."""
    if len(calibrated) < _LEAST_ROWS:
        return None
    size, classes = baseline.profiles.prior.shape
    rows = in_order(calibrated, labels, ts)[-max(_MOST_SCORES // classes, 8192) :]
    scores = calibrated[rows]
    summary = replace(
        Summary.blank("", ts[rows]),
        calibrated=scores,
        cell=baseline.cells(scores),
        segment=segments[rows].astype(np.int32),
    )
    window = MonitorSettings().window
    blocks = Buffers.empty(size, classes, 0).add(summary, baseline.profiles.tilt, window, True)
    return learn_envelope(blocks, baseline.components, None if labels is None else labels[rows])


def in_order(calibrated: Floats, labels: Ints | None, ts: Ints) -> Ints:
    """The rows as they came. A file that was sorted by label or by score says nothing of that,
    unless it has times; it would make any drift look normal, so it is shuffled."""
    rows, score = np.arange(len(ts)), calibrated[:, -1]
    changes = len(ts) if labels is None else np.count_nonzero(np.diff(labels))
    rises, falls = (np.count_nonzero(step(score[1:], score[:-1])) for step in (np.greater, np.less))
    if changes < 2 * calibrated.shape[1] or min(rises, falls) < 2 * calibrated.shape[1]:
        rows = np.random.default_rng(0).permutation(rows)
    elif np.count_nonzero(ts[1:] < ts[:-1]) < len(ts) / 4:
        return rows
    return rows[np.argsort(ts[rows], kind="stable")]
