"""Inputs are watched with no set-up, broken ones alert, and alerts name their likely causes."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

import priorwatch
from priorwatch import Monitor
from priorwatch.engine.reference.baseline import dump_baselines
from priorwatch.engine.rows.summary import Summary
from priorwatch.engine.scorer import prepare
from priorwatch.errors import InputError
from priorwatch.runtime.reading.messages import catalog_decoder
from tests.support import cli
from tests.support.inputs import draw

INPUTS = {"amount", "age", "country", "device"}
REFERENCE = draw(12_000)


def after_calm(rows, **settings):
    monitor = Monitor(REFERENCE, **settings)
    assert not monitor.update(draw(3000, seed=1)).alerts
    return monitor, monitor.update(rows).alerts


FAULTS = {
    "missing": ("age", "missing", lambda log: None),
    "constant": ("age", "stuck", lambda log: 41.0),
    "zeroed": ("amount", "stuck", lambda log: 0.0),
    "cents": ("amount", "unit", lambda log: log["amount"] * 100),
    "thousands": ("amount", "unit", lambda log: log["amount"] / 1000),
    "text": ("age", "type", lambda log: "age " + log["age"].astype(str)),
    "lower case": ("country", "new_categories", lambda log: log["country"].str.lower()),
    "one category": ("country", "stuck", lambda log: "US"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("sliced", [False, True])
def test_a_broken_input_is_named_once_and_rejects_nothing(fault, sliced):
    name, kind, harm = FAULTS[fault]
    log = draw(2000, seed=2)
    where = (log["device"] == "tablet") | (not sliced)
    log[name] = log[name].astype(object).mask(where, harm(log))

    monitor, (alert,) = after_calm(log)

    first = alert.details["inputs"][0]
    assert (alert.kind, first["name"], first["fault"]) == ("data_quality", name, kind)
    assert ("where device is tablet" in alert.message) == sliced
    assert monitor.status().rejected == 0
    (end,) = monitor.update(draw(3000, seed=3)).alerts
    assert (end.id, end.status) == (alert.id, "resolved")


def test_a_flood_is_no_fault_if_the_reference_had_one():
    def flooded(log, rows):
        log.loc[rows, ["age", "country", "device"]] = 41.0, "US", "tablet"
        return log

    reference, log = flooded(draw(12_000), slice(4000, 4600)), draw(20_000, seed=2)
    reference.loc[4000:4600, "amount"] = 20.0
    flooded(log, slice(2000, None))

    assert "data_quality" not in {alert.kind for alert in Monitor(reference).update(log).alerts}
    assert "data_quality" in {alert.kind for alert in Monitor(REFERENCE).update(log).alerts}


def test_drift_in_an_input_is_reported_but_pages_nobody():
    log = draw(6000, seed=2)
    log["device"] = np.random.default_rng(0).choice(["phone", "laptop"], 6000, p=[0.2, 0.8])

    monitor, alerts = after_calm(log)

    first, *others = monitor.status().inputs
    assert not alerts and first["name"] == "device" and first["drifted"]
    assert not any(each["drifted"] for each in others)
    expected, observed = (
        dict(zip(first["bins"], first[k], strict=True)) for k in ("expected", "observed")
    )
    assert expected == pytest.approx({"phone": 0.5, "laptop": 0.3, "tablet": 0.2}, abs=0.02)
    assert observed == pytest.approx({"phone": 0.2, "laptop": 0.8, "tablet": 0}, abs=0.03)
    hellinger = np.sqrt(1 - sum(np.sqrt(expected[k] * observed[k]) for k in expected))
    assert first["distance"] == pytest.approx(hellinger, abs=0.002)


@pytest.mark.parametrize("spelt", [int, "month {}".format])
@pytest.mark.parametrize("shuffled", [False, True])
def test_the_month_stays_quiet(spelt, shuffled):
    reference = REFERENCE.assign(month=[spelt(1 + row // 4000) for row in range(12_000)])
    stream = draw(30_000).assign(month=[spelt(4 + row // 4000) for row in range(30_000)])

    monitor = Monitor(reference.sample(frac=1, random_state=0) if shuffled else reference)

    assert not monitor.update(stream).alerts


def test_a_rate_that_is_set_daily_may_move_but_not_change_its_unit():
    days = np.arange(24_000) // 1500
    log = pd.concat([REFERENCE, draw(12_000, seed=1)]).assign(euro=1.1 + days / 50)
    monitor = Monitor(log[:12_000])

    assert not monitor.update(log[12_000:]).alerts
    (alert,) = monitor.update(draw(1500).assign(euro=142.0)).alerts
    assert alert.message.startswith("input euro is far too large")


def test_a_new_class_mix_blames_no_input_and_no_slice():
    monitor, (alert, *_) = after_calm(draw(8000, 0.35))

    assert alert.kind == "prior_shift" and " where " not in alert.message
    assert not any(each["drifted"] for each in alert.details["inputs"] + monitor.status().inputs)


def test_a_rate_that_rose_in_one_country_is_put_down_to_it():
    monitor, (alert, *_) = after_calm(draw(12_000, brazil=0.7))

    first, later = alert.details["slices"][0], monitor.status().slices[0]
    assert (first["name"], first["value"], first["kind"]) == ("country", "BR", "within")
    assert "where country is BR" in alert.message
    assert later["rate"] == pytest.approx([0.1, 0.7], abs=0.1)


def test_traffic_that_moved_is_told_from_a_change_within():
    def with_risky_tablets(rows, share, seed):
        log = pd.concat(
            [
                draw(int(rows * share), 0.5, seed).assign(device="tablet"),
                draw(int(rows * (1 - share)), 0.05, seed).assign(device="phone"),
            ]
        )
        return log.sample(frac=1, random_state=0)

    monitor = Monitor(with_risky_tablets(12_000, 0.1, 0))
    alert = monitor.update(with_risky_tablets(4000, 0.6, 1)).alerts[0]

    first = alert.details["slices"][0]
    assert (first["value"], first["kind"]) == ("tablet", "traffic")
    assert first["traffic"] == pytest.approx([0.1, 0.6], abs=0.1)


def mislabelled_in_brazil():
    log = draw(12_000, seed=4)
    log.loc[(log["country"] == "BR") & (log.index > 3000), "label"] ^= 1
    return log


@pytest.mark.parametrize("by_id", [False, True])
def test_a_performance_alert_names_the_slice_that_errs(by_id):
    log = mislabelled_in_brazil().reset_index(names="id")
    monitor = Monitor(REFERENCE, **{"late_labels": True} if by_id else {"label_delay": 5000})
    for start in range(0, len(log), 3000):
        rows = log[start : start + 3000]
        monitor.update(rows.drop(columns=["label"] * by_id))
        if by_id:
            monitor.add_labels(rows["id"], rows["label"])

    alert = next(alert for alert in monitor.alerts if "excess_loss" in alert.details)

    assert (
        alert.details["slices"][0]["value"] == "BR" == monitor.status().slices_that_lost[0]["value"]
    )
    assert "where country is BR" in alert.message


def test_inputs_that_moved_as_a_new_mix_would_raise_trust_and_others_lower_it():
    reference, shifted = draw(20_000, separation=1.2), draw(20_000, 0.25, separation=1.2)
    moved = draw(20_000, seed=5, separation=1.2)
    moved["amount"] *= np.exp(0.2)
    moved["score"] = expit(np.log(moved["score"] / (1 - moved["score"])) + 1.2 * 0.8 * 0.2)

    def beliefs(log, inputs):
        monitor = Monitor(reference, inputs=inputs)
        monitor.update(log)
        whole = priorwatch.estimate(log, reference, inputs=inputs).estimate
        return np.array([each.correction["belief"] for each in (monitor.status(), whole)])

    assert (beliefs(shifted, "auto") > beliefs(shifted, "none")).all()
    assert (beliefs(moved, "auto") < beliefs(moved, "none") / 10).all()


def test_inputs_that_say_nothing_of_the_class_change_no_score():
    log, columns = draw(6000, 0.2), ["score", "label", "country", "device"]
    watched, plain = (Monitor(REFERENCE[columns], inputs=i).update(log) for i in ("auto", "none"))

    assert np.array_equal(watched.corrected, plain.corrected)


def test_batches_and_restarts_change_nothing():
    log = pd.concat([mislabelled_in_brazil()[:6000], draw(3000, brazil=0.9)], ignore_index=True)
    log.loc[2000:4000, "age"] = None
    log.loc[::97, "score"] = None
    whole, pieces = (Monitor(REFERENCE, label_delay=200) for _ in range(2))
    corrected = whole.update(log).corrected

    cuts = np.sort(np.random.default_rng(0).integers(0, len(log), 25)).tolist()
    parts = []
    for start, stop in zip([0, *cuts], [*cuts, len(log)], strict=True):
        parts.append(pieces.update(log[start:stop]).corrected)
        pieces = pickle.loads(pickle.dumps(pieces)) if stop % 3 == 0 else pieces

    assert {alert.kind for alert in whole.alerts} >= {"data_quality", "performance"}
    assert pieces.alerts.to_json() == whole.alerts.to_json()
    assert pieces.status().to_json() == whole.status().to_json()
    assert np.array_equal(np.concatenate(parts), corrected, equal_nan=True)


def test_an_accepted_fault_stays_resolved():
    broken = draw(2000, seed=2).assign(age=None)
    monitor, _ = after_calm(broken)

    monitor.accept()

    assert not monitor.update(broken).alerts and not monitor.status().incidents


def test_events_without_inputs_are_no_fault():
    log = draw(3000, seed=2)
    assert not after_calm(log["score"].to_numpy())[1]
    never = Monitor(REFERENCE)
    assert not never.update(log.drop(columns="age")).alerts
    assert {each["name"] for each in never.status().inputs} == INPUTS - {"age"}


def test_ids_text_times_outputs_and_the_label_in_disguise_are_skipped_and_never_leak():
    rng, size = np.random.default_rng(0), len(REFERENCE)
    secrets = {
        "customerId": rng.integers(300, size=size),
        "contact": [f"person{n}@example.org" for n in rng.integers(50, size=size)],
        "card": 4_000_000_000_000_000 + rng.integers(10**9, size=size),
        "note": [f"call me about order {n}" for n in range(size)],
        "seen": pd.date_range("2024-01-01", periods=size, freq="min"),
        "refund": REFERENCE["label"] * REFERENCE["amount"],
        "flagged": REFERENCE["score"] > 0.3,
        "margin": np.log(REFERENCE["score"]),
        "corrected": rng.random(size),
    }
    reference = REFERENCE.assign(**secrets)
    reference.loc[:9, "country"] = "Ruritania"
    monitor = Monitor(reference)
    monitor.update(draw(2000))
    monitor.update(reference[:3000].assign(country="Elbonia", device=secrets["contact"][:3000]))

    baseline = monitor.baselines["default"]
    assert set(baseline.input_names) == INPUTS
    assert set(baseline.quality["skipped_inputs"]) == set(secrets)
    shown = dump_baselines(monitor.baselines).decode() + monitor.alerts.to_json()
    shown += monitor.status().to_json() + monitor.report()._repr_html_()
    assert monitor.alerts
    assert not [
        each for each in ("Ruritania", "Elbonia", "example.org", "call me") if each in shown
    ]


def test_inputs_can_be_chosen_also_from_a_stored_baseline(tmp_path):
    Monitor(REFERENCE).save_baseline(path := tmp_path / "baseline.json")
    for reference in (REFERENCE, path):
        monitor = Monitor(reference, inputs="device, age")
        monitor.update(draw(1000))
        (alert,) = monitor.update(draw(2000).assign(age=30, amount=None)).alerts
        assert [each["name"] for each in alert.details["inputs"]] == ["age", "device"]
        assert Monitor(reference, inputs="none").baselines["default"].inputs is None
        with pytest.raises(InputError, match="'aeg', which the reference lacks"):
            Monitor(reference, inputs=["aeg"])


def test_messages_carry_their_bins_to_the_learner_even_when_workers_disagree():
    def nested(log):
        return [{**row, "features": {"age": row.pop("age")}} for row in log.to_dict("records")]

    reference = [{k: v for k, v in row.items() if k != "age"} for row in nested(REFERENCE)]
    config, catalog, _ = Monitor(reference)._setup
    events = catalog_decoder(config.input, catalog, ids=False).decode_records(nested(draw(300)))
    (summary,) = prepare(events, catalog).summaries
    bare = Summary.decode(summary.binned_as(Summary.blank("", np.arange(0))).encode(2**20))

    merged = Summary.merge([bare, Summary.decode(summary.encode(2**20))])

    assert "features.age" in catalog.inputs and summary.inputs.all()
    assert (
        np.array_equal(merged.inputs[300:], summary.inputs) and (merged.inputs[:300] == 255).all()
    )


def test_a_replay_writes_each_input_by_period_whatever_the_format(tmp_path):
    log = mislabelled_in_brazil()
    log.loc[8000:9999, "age"] = None
    found = []
    for kind, write in (("parquet", pd.DataFrame.to_parquet), ("csv", pd.DataFrame.to_csv)):
        paths, out = [tmp_path / f"{name}.{kind}" for name in ("log", "ref")], tmp_path / kind
        write(log, paths[0], index=False)
        write(REFERENCE, paths[1], index=False)
        cli.priorwatch("replay", paths[0], "--reference", paths[1], "--period", 2000, "--out", out)
        found.append(pq.read_table(out / "inputs.parquet").to_pandas())

    table, model = found[0], json.loads((out / "summary.json").read_text())["models"]["default"]
    pd.testing.assert_frame_equal(*found)
    assert len(table) == 6 * len(INPUTS)
    (line,) = table[table["drifted"]].itertuples()
    assert (line.input, line.first_row, line.missing, line.distance) == ("age", 8000, 1, 1)
    assert model["inputs_at_worst"][0]["name"] == "age"
    brazil, lost = log[log["country"] == "BR"], model["slices_that_lost"][0]
    assert lost["value"] == "BR"
    assert lost["loss"][1] == pytest.approx(
        ((brazil["score"] - brazil["label"]) ** 2).mean(), abs=0.02
    )


def test_single_events_give_what_a_batch_gives():
    log = pd.concat([draw(300, seed=1), draw(1100).assign(country="US")])
    whole, singly = Monitor(REFERENCE), Monitor(REFERENCE)
    whole.update(log)

    for event in log.to_dict("records"):
        singly.update([event])

    assert whole.alerts and singly.alerts.to_json() == whole.alerts.to_json()
    assert singly.status().inputs == whole.status().inputs
