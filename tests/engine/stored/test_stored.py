"""A baseline and a snapshot of each released format open whole, and carry on as they would have.

`python -m tests.engine.test_stored` writes the samples of a format that is not yet released.
"""

from pathlib import Path

import numpy as np
import pytest

from priorwatch.engine.pipeline import Engine
from priorwatch.engine.reference.baseline import dump_baselines, load_baselines
from tests.engine.test_promises import eventful
from tests.support.streams import catalog, piece, run

STORED = Path(__file__).parent
SETTINGS = {"labels": {"delay": 300}, "limits": {"review_capacity": 0.6}}
STOP = 3000


def test_format_1_resumes_in_the_middle_of_an_incident():
    baseline = load_baselines((STORED / "baseline-1.json").read_bytes())["default"]
    engine = Engine.restore(catalog(baseline, **SETTINGS), (STORED / "snapshot-1").read_bytes())
    whole, *segments = engine.learner.status()

    after = run(engine, piece(eventful(2)[1], STOP, 8000))

    assert baseline.calibration(np.array([[0.5, 0.5]]))[0, 1] == pytest.approx(0.42, abs=0.02)
    assert (whole.rows, whole.state, whole.labels["sample"]) == (STOP, "shifted", "random")
    assert whole.policy.applied["1"] == pytest.approx(5 / 6, abs=0.05)
    assert [status.segment for status in segments] == ["a", "b", "c"]
    assert after.policies[0].version == max(s.policy.version for s in (whole, *segments)) + 1
    assert (whole.incidents[0].id, "resolved") in [(a.id, a.status) for a in after.alerts]


if __name__ == "__main__":
    fitted, stream = eventful(2)
    sample = fitted.sample._make([*(column[::20] for column in fitted.sample[:3]), {}])
    fitted = type(fitted)(**vars(fitted) | {"sample": sample})
    before = run(catalog(fitted, **SETTINGS), piece(stream, 0, STOP), finish=False)
    STORED.mkdir(exist_ok=True)
    (STORED / "baseline-1.json").write_bytes(dump_baselines({"default": fitted}))
    (STORED / "snapshot-1").write_bytes(before.engine.snapshot())
