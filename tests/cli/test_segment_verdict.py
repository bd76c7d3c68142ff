"""Naming segments does not change what is said of the whole model."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.cli import priorwatch


def write(path, rows, seed, spread=1.0):
    rng = np.random.default_rng(seed)
    labels = (rng.random(rows) < 0.3).astype(int)
    logits = spread * (3 * rng.normal(3 * labels - 1.5) + np.log(0.3 / 0.7))
    columns = {"score": 1 / (1 + np.exp(-logits)), "label": labels, "shop": np.arange(rows) % 200}
    pq.write_table(pa.table(columns), path)
    return path


def test_evaluate_withholds_the_same_figures_with_segments_as_without(tmp_path):
    reference = write(tmp_path / "reference.parquet", 20_000, 0)
    plain, split = tmp_path / "plain.json", tmp_path / "split.json"
    priorwatch("fit", reference, "--out", plain)
    priorwatch("fit", reference, "--out", split, "--segment", "shop")

    def withheld(spread, *flags):
        # Scores that shrink toward the middle are no change of prior.
        log = write(tmp_path / "log.parquet", 200, 1, spread)
        figures = json.loads(priorwatch("evaluate", log, "--json", "--reference", *flags).out)
        return figures["expected_recall"] is None

    # These cross the point at which the evidence suffices, where a stricter test would show.
    spreads = np.linspace(1, 0.3, 36)
    without = [withheld(spread, plain) for spread in spreads]

    assert not without[0] and without[-1]
    assert [withheld(spread, split, "--segment", "shop") for spread in spreads] == without
