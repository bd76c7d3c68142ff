"""The incident of an unknown segment, an unknown model or the cap ends with its cause."""

import numpy as np
import pytest

from priorwatch.costs import CostMatrix
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.events import Coded
from priorwatch.simulate import simulate
from tests.support.streams import SECOND, START, catalog, events, piece, run, steps

ROWS = 60_000
SCORES, LABELS = simulate(steps((0.3, ROWS)), reference_prior=0.3, rng=np.random.default_rng(0))
TIMES = START + SECOND * np.arange(ROWS)


@pytest.fixture(scope="module")
def baseline():
    segment = Coded(np.arange(ROWS) % 2, ["a", "b"])
    return fit_baselines(events(SCORES, LABELS, segment=segment))["default"]


def named(usual, **places):
    codes = np.zeros(ROWS, np.int64)
    for code, rows in enumerate(places.values(), 1):
        codes[rows] = code
    return Coded(codes, [usual, *places])


def told(watched, stream):
    """The alerts, which must not depend on the batches or on a restart."""
    alerts = run(watched, stream).alerts
    assert run(watched, stream, batch=1700).alerts == alerts
    before = run(watched, piece(stream, 0, 2000), finish=False)
    after = run(Engine.restore(watched, before.engine.snapshot()), piece(stream, 2000, ROWS))
    assert before.alerts + after.alerts == alerts
    return alerts


def test_an_unknown_segment_resolves_when_it_stops_and_the_next_is_named(baseline):
    segment = named("a", x=slice(1000, 1100), y=[9000])

    alerts = told(catalog(baseline), events(SCORES, segment=segment, ts=TIMES))

    assert [(alert.status, alert.row) for alert in alerts] == [
        ("firing", 1000),
        ("resolved", 1099 + 4000),
        ("firing", 9000),
        ("resolved", 9000 + 4 * (9000 - 1099)),
    ]
    assert "'x'" in alerts[0].message and "'y'" in alerts[2].message
    assert {alert.details["cause"] for alert in alerts} == {"unknown_segment"}


@pytest.mark.parametrize("others", [[], ["n"]])
@pytest.mark.parametrize("ts", [TIMES, None], ids=["timed", "untimed"])
def test_an_unknown_model_resolves_when_it_stops_and_rare_rows_do_not_flap(baseline, others, ts):
    watched = Catalog([Model(name, baseline, CostMatrix.zero_one("01")) for name in ["m", *others]])

    alerts = told(watched, events(SCORES, model=named("m", x=slice(0, 30_000, 5000)), ts=ts))

    assert [(alert.model, alert.status) for alert in alerts] == 2 * [
        ("x", "firing"),
        ("x", "resolved"),
    ]
    assert len({alert.id for alert in alerts}) == 2


def test_the_cap_resolves_when_it_is_raised(baseline):
    stream = piece(events(SCORES, model=named("m", x=[5])), 0, 10)
    capped = run(catalog(baseline, max_keys=3), stream)

    def restarted(max_keys):
        engine = Engine.restore(catalog(baseline, max_keys=max_keys), capped.engine.snapshot())
        return [(alert.id, alert.status) for alert in run(engine, stream).alerts]

    assert (restarted(3), restarted(6)) == ([], [(capped.alerts[0].id, "resolved")])
