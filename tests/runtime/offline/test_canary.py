"""Two versions side by side: the figures, the verdict, and how often it is wrong."""

import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import precision_score, recall_score

from priorwatch.costs import CostMatrix
from priorwatch.runtime.offline.canary import Canaries
from priorwatch.simulate import simulate
from tests.support.cli import priorwatch
from tests.support.pages import Report

COSTS = CostMatrix.binary(fp=1, fn=20)


def compared(version, labels, decisions, costs=(COSTS, COSTS), batch=10**9, selective=()):
    canaries = Canaries()
    for start in range(0, len(version), batch):
        parts = []
        for code in np.unique(own := version[start : start + batch]):
            rows = np.flatnonzero(own == code)
            model = SimpleNamespace(name=f"m@v{code + 9}", costs=costs[code % 2], segment_costs={})
            outcome = {"labels": labels[start + rows], "decision": decisions[start + rows]}
            parts.append(
                SimpleNamespace(
                    model=model, rows=rows, segment=0, fields={}, uncorrected=False, **outcome
                )
            )
        canaries.add(parts)
    return canaries.summary(selective)


def traffic(seed, rows=20_000, share=0.2, rate=0.05, recalls=(0.8, 0.8), burst=1):
    """With `burst`, one user sends that many rows, all alike and all to one version."""
    rng, users = np.random.default_rng(seed), rows // burst
    version = (rng.random(users) < share) * 1
    labels = (rng.random(users) < rate) * 1
    decisions = (rng.random(users) < np.where(labels, np.take(recalls, version), 0.03)) * 1
    return version.repeat(burst), labels.repeat(burst), decisions.repeat(burst)


def test_with_even_traffic_the_figures_are_scikit_learns():
    _, labels, decisions = traffic(0, 40 * 256 + 1)
    version = np.arange(len(labels)) % 2

    [pair] = compared(version, labels, decisions)

    assert (pair["model"], pair["old"], pair["new"]) == ("m", "v9", "v10")
    for side, rows in (("old", slice(2, None, 2)), ("new", slice(1, None, 2))):
        truth, chosen = labels[rows], decisions[rows]
        cost = np.mean((chosen > truth) + 20 * (chosen < truth))
        expected = chosen.mean(), precision_score(truth, chosen), recall_score(truth, chosen), cost
        found = [pair[name][side] for name in ("flagged", "precision", "recall", "cost")]
        assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"burst": 10, "share": 0.5},
        {"share": 0.03, "recalls": (0.9, 0.9)},
        {"share": np.linspace(0.02, 0.9, 20_000), "rate": np.linspace(0.02, 0.2, 20_000)},
    ],
    ids=["plain", "users in bursts", "a small canary", "a ramp while the rate grows"],
)
def test_equal_versions_are_seldom_told_apart(shape):
    verdicts = Counter(compared(*traffic(seed, **shape))[0]["verdict"] for seed in range(200))

    # At a true 5%, more than 18 of 200 happens once in 170 times.
    assert verdicts["new_is_better"] + verdicts["old_is_better"] <= 18


@pytest.mark.parametrize(
    ("shape", "verdict"),
    [
        ({"recalls": (0.6, 0.9)}, "new_is_better"),
        ({"recalls": (0.9, 0.6)}, "old_is_better"),
        ({"recalls": (0.6, 0.9), "rows": 1000}, "too_soon"),
        ({"rows": 1_000_000, "share": 0.5, "rate": 0.2}, "alike"),
    ],
)
def test_the_verdict_follows_the_cost(shape, verdict):
    assert compared(*traffic(1, **shape))[0]["verdict"] == verdict


def test_without_trusted_labels_or_equal_costs_only_the_flagged_share_is_compared():
    version, labels, decisions = traffic(1, recalls=(0.3, 0.9))
    cases = {
        "no_labels": compared(version, labels * 0 - 1, decisions),
        "selective_labels": compared(version, labels, decisions, selective={"m@v10"}),
        "other_costs": compared(version, labels, decisions, (COSTS, CostMatrix.binary(1, 2))),
    }

    for verdict, [pair] in cases.items():
        assert pair["verdict"] == verdict and pair["flagged"]["low"] > 0
        assert pair["cost"]["new"] is None


def test_only_the_overlap_counts_however_rows_are_batched():
    version, labels, decisions = traffic(2, 30_000)
    version[:5000], version[20_000:] = 0, version[20_000:] + 1
    costs = [CostMatrix.binary(fp=0.1, fn=1.7)] * 2

    newer, older = whole = compared(version, labels, decisions, costs)

    assert [(pair["old"], pair["new"]) for pair in whole] == [("v10", "v11"), ("v9", "v10")]
    assert sum(older["rows"].values()) == pytest.approx(15_000, abs=256)
    assert sum(newer["rows"].values()) == pytest.approx(10_000, abs=256)
    assert whole == compared(version, labels, decisions, costs, batch=97)


@pytest.mark.parametrize("prior", [0.1, [0.5, 0.3, 0.2]])
def test_a_replay_says_which_version_is_better(tmp_path, prior):
    rng = np.random.default_rng(0)
    for name in ("reference", "stream"):
        parts = []
        for version, separation in (("1", 1.5), ("<2>", 3)):
            priors = np.repeat([prior], 6000, axis=0)
            scores, labels = simulate(priors, reference_prior=prior, separation=separation, rng=rng)
            named = (
                {"score": scores}
                if scores.ndim == 1
                else {f"p_{k}": scores[:, k] for k in range(3)}
            )
            rest = {"label": labels, "model": ["fraud"] * 6000, "release": [version] * 6000}
            parts.append(pa.table(named | rest))
        pq.write_table(pa.concat_tables(parts).take(rng.permutation(12_000)), tmp_path / name)

    flags = "--reference", tmp_path / "reference", "--version-column", "release"
    run = priorwatch("replay", tmp_path / "stream", *flags, "--out", tmp_path)

    [pair] = json.loads((tmp_path / "summary.json").read_text())["canaries"]
    assert pair["verdict"] == "new_is_better" and pair["recall"]["low"] > 0
    assert "fraud: version <2> is better than version 1; its cost is -" in run.out
    assert "Version <2> is better than version 1" in Report(tmp_path / "report.html").text

    # A canary that is too new to have a baseline is judged by its raw scores.
    pq.write_table(pq.read_table(flags[1], filters=[("release", "=", "1")]), flags[1])
    run = priorwatch("replay", tmp_path / "stream", *flags, "--out", tmp_path)
    [raw] = json.loads((tmp_path / "summary.json").read_text())["canaries"]
    assert raw["labelled"] == pair["labelled"] and raw["cost"]["old"] == pair["cost"]["old"]
    assert "version <2> (uncorrected) is better than version 1;" in run.out
