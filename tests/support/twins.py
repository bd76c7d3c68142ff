"""What the kernels and their plain twins are both given: one eventful stream, in uneven batches."""

from dataclasses import replace
from datetime import timedelta
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose

from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.blocks import Buffers
from priorwatch.engine.rows.events import Coded
from priorwatch.engine.rows.summary import Summary
from priorwatch.simulate import simulate
from priorwatch.stats.correction import normalise, two_columns
from tests.support.streams import SECOND, START, events, steps


@cache
def eventful(classes):
    """A model with two segments. Its last class surges, then vanishes; then its scores are bent,
    and mend. Pauses cut some blocks short. `blocks` has each block of `batches` by itself."""
    rng = np.random.default_rng(classes)
    usual = normalise(np.linspace(4, 1, classes))
    last = np.arange(classes) == classes - 1
    surge, gone = (normalise(usual * np.where(last, factor, 1)) for factor in (12, 1e-6))

    def draw(*stretches):
        pick = (lambda prior: prior[1]) if classes == 2 else (lambda prior: prior)
        priors = steps(*((pick(prior), rows) for prior, rows in stretches))
        return simulate(priors, reference_prior=pick(usual), separation=2.5, rng=rng)

    scores, labels = draw((usual, 8000))
    segment = Coded((rng.random(8000) < 0.25 + 0.1 * (labels == 0)) * 1, ["a", "b"])
    baseline = fit_baselines(events(scores, labels, segment=segment))["default"]

    scores, labels = draw((usual, 3000), (surge, 2000), (gone, 1500), (usual, 5500))
    scores = baseline.calibration(two_columns(scores) if classes == 2 else scores)
    scores[7500:9000] = normalise(scores[7500:9000] ** 0.3)
    size = len(scores)
    pauses = np.where(rng.random(size) < 0.004, 7200, 1)
    rows = replace(
        Summary.blank("", START + SECOND * pauses.cumsum()),
        calibrated=scores,
        cell=baseline.cells(scores),
        segment=rng.choice(3, size, p=[0.1, 0.7, 0.2]).astype(np.int32),
    )
    buffers, cuts = Buffers.empty(3, classes, 0), [0, 40, 45, 3300, 3400, 8000, size]
    batches = [
        buffers.add(rows.take(slice(*cut)), baseline.profiles.tilt, timedelta(hours=1))
        for cut in pairwise(cuts)
    ]
    blocks = [block for batch in batches for block in apart(batch)]
    return SimpleNamespace(
        baseline=baseline, rows=rows, labels=labels, batches=batches, blocks=blocks
    )


def apart(blocks):
    """Each of a batch's blocks by itself."""
    marks = ("segment", "row", "clock", "gap")
    return [
        SimpleNamespace(
            scores=blocks.scores[start:stop],
            cells=blocks.cells[start:stop],
            rows=int(stop - start),
            **{name: int(getattr(blocks, name)[b]) for name in marks},
        )
        for b, (start, stop) in enumerate(pairwise(blocks.starts))
    ]


def in_batches(stream, follow, *arrays):
    """`follow(batch, *arrays)` over the batches, for arrays with an entry for each block."""
    ends = np.cumsum([len(batch.segment) for batch in stream.batches])[:-1]
    pieces = zip(stream.batches, *(np.split(array, ends) for array in arrays), strict=True)
    found = [follow(*piece) for piece in pieces]
    if not isinstance(found[0], tuple):
        return np.concatenate(found)
    joined = [np.concatenate(field) for field in zip(*found, strict=True)]
    return found[0]._make(joined) if hasattr(found[0], "_make") else joined


def design_effects(stream):
    """One for each block: exactly 1 for most, as with independent rows."""
    return np.maximum(np.random.default_rng(0).uniform(-2, 3, len(stream.blocks)), 1)


def assert_fields(found, expected, rtol=1e-7, atol=1e-12):
    """`expected` has, for each block, a dict of what the fields of `found` should hold."""
    for name in expected[0]:
        wanted = np.array([each[name] for each in expected])
        assert_allclose(getattr(found, name), wanted, rtol, atol, err_msg=name)
