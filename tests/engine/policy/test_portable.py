"""A program in another language, given only a policy's record, does what the scorer does."""

import json
import os
import subprocess

import numpy as np
import pytest

from priorwatch import Monitor
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.policy.portable import encode_portable, portable
from priorwatch.engine.records import Command
from tests.support.broker import classpath
from tests.support.library import THREE, cut, log
from tests.support.vectors import FOLDER, NAMES, published, spell, vector

REFERENCE = log(0.1, (0.1, 4000))


def catalog_of(monitor):
    return monitor._setup.catalog


def test_the_published_vectors_are_the_scorers():
    text = (FOLDER / "vectors.json").read_text()
    stored = json.loads(text, parse_float=lambda each: pytest.approx(float(each), abs=1e-10))

    # If the form or the arithmetic was changed on purpose: python -m tests.support.vectors
    assert published() == stored


def learnt():
    """Vectors for policies that were learnt from a stream, with real fits."""
    review = {"allow": {"0": 0, "1": 20}, "review": {"0": 1, "1": 1}, "block": {"0": 8, "1": 0}}
    for prior, live, settings in (
        (0.1, 0.3, {"cost_fn": 9, "audit_rate": 0.2, "limits": {"review_capacity": 0.2}}),
        (0.1, 0.3, {"cost_fp": 20, "cost_fn": "amount", "limits": {"review_capacity": 0.2}}),
        (0.1, 0.3, {"costs": {"matrix": review}, "label_delay": 100}),
        (THREE, THREE[::-1], {"audit_rate": 0.2}),
    ):
        columns = log(prior, (prior, 4000), (live, 4000), names=NAMES if prior == THREE else None)
        monitor = Monitor(cut(columns, 0, 4000), input={"segment": "country"}, **settings)
        monitor.update(cut(columns, 4000))
        policy, rows = monitor.policy(segment="fr"), cut(columns, 4000, 4300)
        scores = rows.get("score", np.array([rows.get(f"p_{name}") for name in NAMES]).T).tolist()
        if (edge := policy.raw_threshold) is not None:
            scores[:2] = edge, np.nextafter(edge, 0)
        assert policy.version > 2
        yield vector(str(settings), catalog_of(monitor), policy, scores, rows["amount"].tolist())


@pytest.mark.kafka  # For the broker's copy of Jackson.
def test_the_java_example_agrees_with_the_scorer(java, tmp_path):
    vectors = list(learnt())
    vectors[0]["events"][5]["corrected"][1] += 1e-6
    (tmp_path / "learnt.json").write_text(spell(vectors))
    events = sum(len(each["events"]) for each in [*vectors, *published()])

    jackson = os.pathsep.join(jar for jar in classpath().split(os.pathsep) if "jackson" in jar)
    files = [FOLDER / "ApplyPolicy.java", FOLDER / "vectors.json", tmp_path / "learnt.json"]
    run = subprocess.run(["java", "-cp", jackson, *files], capture_output=True, text=True)

    # The one failure is the event that was spoilt above.
    assert run.stdout.endswith(f"{events - 1} passed, 1 failed\n"), run.stdout + run.stderr
    assert run.returncode == 1


def test_new_costs_and_audits_are_published_even_if_no_threshold_shows_them():
    first, same, dearer = (
        catalog_of(Monitor(REFERENCE, cost_fp=cost, cost_fn="amount")) for cost in (5, 5, 6)
    )
    engine = Engine(first)
    engine.learner.command(Command(action="freeze"))

    assert Engine.restore(same, engine.snapshot()).finish().policies == []
    [policy] = Engine.restore(dearer, engine.snapshot()).finish().policies
    assert portable(policy, dearer)["rule"]["costs"]["constant"][1][0] == 6
    audited = catalog_of(Monitor(REFERENCE, cost_fp=5, cost_fn="amount", audit_rate=0.02))
    [policy] = Engine.restore(audited, engine.snapshot()).finish().policies
    assert portable(policy, audited)["rule"]["audit"]["floor"] > 0


def test_a_rule_is_left_out_if_it_is_too_large_or_for_another_baseline():
    monitor = Monitor(REFERENCE)
    policy, catalog = monitor.policy(), catalog_of(monitor)
    whole = encode_portable(policy, catalog, 10_000)

    assert json.loads(whole)["rule"]["format"] == 1
    assert json.loads(encode_portable(policy, catalog, len(whole)))["rule"] is None
    assert portable(policy, catalog_of(Monitor(cut(REFERENCE, 100))))["rule"] is None
