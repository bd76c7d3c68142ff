"""A model or version without a baseline is decided on its raw scores, alike in every interface."""

import json

import numpy as np
import pandas as pd
import pytest

from priorwatch import Monitor
from priorwatch.cli.main import main
from priorwatch.errors import InputError
from priorwatch.simulate import simulate

CONFIG = """
reference = "reference.csv"
costs = {fp = 1, fn = 3}
input = {version = "version"}
models.fraud.costs = {fp = 1, fn = "amount"}
models.churn.costs = {fp = 9, fn = 1}
"""
LOG = pd.DataFrame(
    [
        ("fraud", "2", 0.02, 100, 1),  # Its model's costs flag from 1/101.
        ("fraud", "2", 0.02, 10, 0),
        ("churn", "2", 0.8, None, 0),  # From 0.9.
        ("spam", "1", 0.26, None, 1),  # The general costs flag from 0.25.
        ("spam", "1", 0.24, None, 0),
        ("spam", "1", 7.0, None, None),
        ("fraud", "2", 0.5, None, None),
        ("fraud", "1", 0.99, 100, 1),
    ],
    columns=["model", "version", "score", "amount", "due"],
)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unknown")
    scores, labels = simulate(np.full(4000, 0.2), reference_prior=0.2, rng=np.random.default_rng(0))
    reference = {"score": scores, "label": labels, "model": ["fraud", "churn"] * 2000}
    pd.DataFrame(reference).assign(version=1, amount=50).to_csv(folder / "reference.csv")
    (folder / "priorwatch.toml").write_text(CONFIG)
    return folder / "priorwatch.toml"


def check(table):
    due = LOG.dropna(subset="due")
    assert table["decision"].tolist() == due["due"].tolist()
    assert table["policy"].clip(upper=0).tolist() == [-1] * 5 + [0]
    assert table["uncorrected"].tolist() == [True] * 5 + [None]
    assert table["corrected"].tolist()[:5] == due["score"].tolist()[:5]


@pytest.mark.parametrize("method", ["update", "correct_many", "estimate"])
def test_a_batch_is_decided_by_the_costs_that_its_models_would_have(config, method):
    result = getattr(Monitor(config=config), method)(LOG)
    check(result.table().to_pandas()[result.accepted])
    assert "out of range" in result.rejects[5] and "amount" in result.rejects[6]


def test_one_event_is_decided_alike_but_has_no_policy(config):
    monitor = Monitor(config=config)
    for model, version, score, amount, due in LOG[:5].fillna(0).itertuples(index=False):
        one = monitor.correct(score, model=model, version=version, amount=amount)
        assert (*one, one.uncorrected) == (score, score, due, -1, True)
    for _ in range(3):
        assert monitor.update([0.8], model="churn", version="2").uncorrected.all()
    with pytest.raises(InputError, match="name one of the models"):
        monitor.policy("spam", version="1")


@pytest.mark.parametrize("command", ["replay", "estimate"])
def test_a_log_is_decided_alike_and_graded_without_them(config, tmp_path, command):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    options = ["--config", config, "--out", tmp_path / "out", "--batch-rows", 5]
    assert main([command, *map(str, [tmp_path / "log.csv", *options])]) == 0
    check(pd.read_parquet(tmp_path / "out" / "scores.parquet"))
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (summary["rows"], summary["uncorrected"], summary["rejected"]) == (6, 5, 2)
    assert summary["models"]["fraud@1"]["costs"]["rows"] == 1


def test_they_are_rejected_on_request(config):
    result = Monitor(config=config, monitor={"unknown_models": "reject"}).update(LOG)
    assert result.accepted.tolist() == [False] * 7 + [True]
    assert {alert.model for alert in result.alerts} == {"fraud@2", "churn@2", "spam@1"}
