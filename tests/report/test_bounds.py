"""The report's memory and size are bounded, whatever the log."""

import numpy as np
import pytest

from priorwatch.engine.records import Timeline
from priorwatch.engine.rows.events import Coded
from priorwatch.report import trace
from tests.support.cli import priorwatch
from tests.support.pages import Report, replay


def traced(blocks, batch, segments=0, columns=1):
    rows = 32 * np.arange(1, blocks + 1)
    codes = np.random.default_rng(0).integers(-1, segments, blocks)
    names, traces = tuple(map(str, range(segments))), {}
    for start in range(0, blocks, batch):
        part = slice(start, start + batch)
        values = {"row": rows[part]} | {f"x{k}": rows[part] / 2 for k in range(columns)}
        segment = Coded(codes[part], names) if segments else None
        trace.extend(traces, [Timeline("m", values, segment)])
    return traces["m"]


@pytest.mark.parametrize("segment", [None, "2"])
def test_a_trace_does_not_depend_on_batching(segment):
    whole, pieces = (traced(30_000, batch, 3).stream(segment).table for batch in (30_000, 37))
    assert np.array_equal(whole, pieces) and 90 < whole.shape[1] <= 1001


@pytest.mark.parametrize(
    ("blocks", "segments", "columns"), [(2_000_000, 0, 20), (1_000_000, 5000, 20), (8000, 0, 4000)]
)
def test_a_trace_spans_the_stream_in_bounded_memory(blocks, segments, columns):
    kept = traced(blocks, blocks // 50, segments, columns)
    assert sum(piece.nbytes for piece in kept.pieces) < 48e6
    rows = kept.stream().get("row")
    assert np.diff(rows, prepend=0, append=32 * blocks).max() < 32 * blocks / 20


def test_a_model_fitted_afresh_starts_its_trace_again():
    traces = {"m": traced(1000, 1000)}
    trace.extend(traces, [Timeline("m", {"row": np.array([32]), "x0": np.ones(1)}, None)])
    assert traces["m"].stream().get("row").tolist() == [32]


@pytest.mark.parametrize(
    "flags",
    [
        ("--rows", 1_000_000),
        ("--classes", 8, "--models", 12, "--segments", 40, "--shifted-prior", 0.8),
    ],
)
def test_a_report_stays_far_under_three_megabytes(logs, tmp_path, flags):
    report, _ = replay(logs(*flags), tmp_path, *["--segment", "segment"] * ("--segments" in flags))
    assert report.size < 1_000_000 and report.charts


def test_a_thousand_classes_make_a_small_report(logs, tmp_path):
    folder = logs("--classes", 1000, "--rows", 1000, "--reference-rows", 1000, "--separation", 8)
    config = tmp_path / "config.toml"
    config.write_text("[training_prior]\n" + "".join(f"{k} = 0.001\n" for k in range(1000)))
    priorwatch("replay", folder / "stream.parquet", "--config", config, "--out", tmp_path)
    report = Report(tmp_path / "report.html")
    assert report.size < 1_000_000 and "and 988 more classes" in report.text
