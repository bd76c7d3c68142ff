import pickle
import subprocess
import sys
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import f1_score

import priorwatch
from priorwatch import InputError, Monitor
from tests.support import cli
from tests.support.library import THREE, cut, drawn, log

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

REFERENCE = log(0.1, (0.1, 6000))
STREAM = log(0.1, (0.1, 2000), (0.3, 4000), seed=1)
NAMES = ["tech", "billing", "sales"]
SHAPES = {
    "dict": dict,
    "pandas": lambda columns: pd.DataFrame(columns, index=columns["id"][::-1]),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "batch": pa.record_batch,
    "records": lambda columns: pa.table(columns).to_pylist(),
}


def written(folder, name, columns):
    pq.write_table(pa.table(columns), path := folder / f"{name}.parquet")
    return path


def fed(monitor, columns, size, shape=dict):
    starts = range(0, len(columns["id"]), size)
    results = [monitor.update(shape(cut(columns, start, start + size))) for start in starts]
    table = pa.concat_tables([each.table() for each in results], promote_options="default")
    return table, results


@pytest.mark.parametrize("shape", SHAPES)
def test_any_frame_in_any_batches_gives_what_replay_writes(tmp_path, shape):
    stream = STREAM | {"score": STREAM["score"].copy()}
    stream["score"][[5, 3000]] = np.nan, 7
    paths = written(tmp_path, "stream", stream), written(tmp_path, "reference", REFERENCE)
    flags = ("--cost-fn", "amount", "--cost-fp", 20, "--segment", "country", "--label-delay", "5m")
    cli.priorwatch("replay", paths[0], "--reference", paths[1], "--out", tmp_path, *flags)
    settings = {"cost_fn": "amount", "cost_fp": 20, "label_delay": "5m"}
    monitor = Monitor(SHAPES[shape](REFERENCE), input={"segment": "country"}, **settings)
    table, results = fed(monitor, stream, 777, SHAPES[shape])
    last = monitor.finish()

    names = ["calibrated", "corrected", "decision", "policy"]
    assert table.select(names).drop_null() == cli.read(tmp_path / "scores.parquet").select(names)
    reasons = {row: why for row, why in enumerate(table["rejected"].to_pylist()) if why}
    assert reasons == {
        r["row"]: r["reason"].replace("--scale", "scale=...")
        for r in cli.read(tmp_path / "rejected.jsonl")
    }
    assert list(reasons) == [5, 3000]
    policies = [policy for each in (*results, last) for policy in each.policies]
    assert msgspec.to_builtins(policies) == cli.read(tmp_path / "policies.jsonl")
    assert msgspec.json.decode(msgspec.json.encode(monitor.alerts)) == cli.read(
        tmp_path / "alerts.jsonl"
    )
    assert "prior_shift" in {alert.kind for alert in monitor.alerts}
    assert monitor.status(segment="de").state == "shifted"
    timeline = cli.read(tmp_path / "timeline.parquet")
    first = results[0].timeline()
    assert first["estimate_1"] == timeline["estimate_1"][: len(first)]


def test_a_reference_may_be_arrays_a_log_a_baseline_or_a_configuration(tmp_path):
    path = written(tmp_path, "reference", REFERENCE)
    first = Monitor(REFERENCE["score"], REFERENCE["label"], cost_fn=np.int64(9))
    first.save_baseline(tmp_path / "baseline.json")
    (tmp_path / "a.toml").write_text('reference = "baseline.json"\n[costs]\nfn = 3\n')
    others = [
        Monitor(REFERENCE["score"].tolist(), pd.Series(REFERENCE["label"]), costs={"fn": 9}),
        Monitor(pl.Series(REFERENCE["score"]), REFERENCE["label"].astype(float), cost_fn=9),
        Monitor(path, cost_fn=9),
        Monitor(
            str(tmp_path / "baseline.json"), costs={"matrix": {0: {0: 0, 1: 9}, 1: {0: 1, 1: 0}}}
        ),
        Monitor(config=tmp_path / "a.toml", cost_fn=9),
    ]
    expected = first.update(STREAM["score"])
    assert_array_equal(expected.decision, expected.corrected >= 0.1)
    for monitor in others:
        assert monitor.update(iter(STREAM["score"])).table() == expected.table()


def test_a_training_prior_stands_in_for_labels():
    rng = np.random.default_rng(0)
    position = rng.normal(size=20_000) + 3 * (rng.random(20_000) < 0.4) - 1.5
    scores = 1 / (1 + 9 * np.exp(-3 * position))
    with pytest.warns(UserWarning, match="no labels"):
        monitor = Monitor(training_prior=0.1)
    monitor.update(scores)
    assert monitor.status().estimate["1"] == pytest.approx(0.4, abs=0.03)
    listed = Monitor(training_prior=np.array(THREE), classes=NAMES)
    assert listed.update([[0.2, 0.7, 0.1]]).decision.tolist() == ["billing"]


def test_rejected_rows_keep_their_places():
    result = Monitor(REFERENCE).update([0.9, None, "oops", 1.5, "0.9", float("inf"), pd.NA])
    assert result.accepted.tolist() == [True, False, False, False, True, False, False]
    assert result.decision.tolist() == [1, None, None, None, 1, None, None]
    assert result.policy.tolist() == [0, -1, -1, -1, 0, -1, -1]
    assert_array_equal(np.isnan(result.corrected), ~result.accepted)
    assert "missing" in result.rejects[1] and "oops" in result.rejects[2]
    assert "out of range" in result.rejects[3]


@pytest.mark.parametrize("empty", [[], np.empty(0), np.empty((0, 2)), pd.DataFrame({"score": []})])
def test_an_empty_batch_gives_an_empty_result(empty):
    result = Monitor(REFERENCE).update(empty)
    assert len(result) == len(result.table()) == len(result.timeline()) == 0


def test_columns_that_are_not_used_may_hold_anything():
    frame = pd.DataFrame({"Score": [0.2, 0.9], "columns": [object(), {1}], 7: [1j, None]})
    assert Monitor(REFERENCE).update(frame).accepted.all()


def test_nested_fields_and_categories_are_read():
    events = [
        {"out": {"p": 0.9}, "c": "fr"},
        {"out": {}, "c": "de"},
        {"out": {"p": 0.1}, "c": "de"},
    ]
    settings = {"input": {"score": "out.p", "segment": "c"}}
    reference = {
        "out.p": REFERENCE["score"],
        "c": REFERENCE["country"],
        "label": REFERENCE["label"],
    }
    expected = Monitor(reference, **settings).update(events)
    assert expected.accepted.tolist() == [True, False, True]
    for frame in (
        pd.DataFrame(events).astype({"c": "category"}),
        pl.from_arrow(pa.Table.from_pylist(events)).cast({"c": pl.Categorical}),
    ):
        assert Monitor(reference, **settings).update(frame).table() == expected.table()


def test_an_arrays_columns_are_in_sorted_order_unless_stated():
    scores, labels = drawn(THREE, (THREE, 4000))
    live, truth = drawn(THREE, (THREE[::-1], 4000), seed=1)
    names, order = np.array(NAMES), np.argsort(NAMES)
    stated = Monitor(scores, names[labels], classes=NAMES).update(live)
    ordered = Monitor(scores[:, order], names[labels]).update(live[:, order].tolist())
    assert stated.classes == NAMES and ordered.classes == sorted(NAMES)
    assert_array_equal(stated.corrected[:, order], ordered.corrected)
    assert (stated.decision == names[truth]).mean() > (live.argmax(axis=1) == truth).mean() + 0.02


@pytest.mark.parametrize("names", [["1", "10", "9"], [2.5, 9.0, 10.5], [1, 9, 10]])
def test_labels_sort_by_their_own_type_also_after_loading(names, tmp_path):
    scores, labels = drawn(THREE, (THREE, 2000))
    Monitor(scores, np.array(names)[labels]).save(tmp_path / "monitor")
    decisions = Monitor.load(tmp_path / "monitor").update(np.eye(3)).decision
    assert list(map(float, decisions)) == list(map(float, names))


def test_masked_structured_and_generated_rows_are_read():
    monitor = Monitor(REFERENCE)
    for scores in (
        np.ma.array([[0.1, 0.9], [0.2, 0.8]], mask=[[0, 0], [1, 1]]),
        np.array([(0.9, 1), (np.nan, 0)], [("score", float), ("label", int)]),
        ({"score": score} for score in (0.9, "\udc80")),
    ):
        assert monitor.update(scores).decision.tolist() == [1, None]


def test_a_uuid_meets_its_label_given_as_text():
    monitor, ids = Monitor(REFERENCE, late_labels=True), [uuid.uuid4() for _ in range(6000)]
    twin = Monitor(REFERENCE, late_labels=True)
    for each, known in ((monitor, ids), (twin, list(map(str, ids)))):
        each.add_labels(list(map(str, ids)), STREAM["label"])
        each.update(STREAM["score"], id=known)
    assert monitor.status().labels == twin.status().labels != {}
    assert monitor.policy() == twin.policy()


def test_a_positive_class_that_sorts_first_stays_in_its_column():
    labels = np.array(["ok", "fraud"])[REFERENCE["label"]]
    both = np.column_stack([REFERENCE["score"], 1 - REFERENCE["score"]])
    for monitor in (Monitor(both, labels), Monitor(REFERENCE["score"], labels, positive="fraud")):
        wide, narrow = monitor.correct_many([[0.999, 0.001]]), monitor.correct_many([0.999])
        assert wide.decision[0] == narrow.decision[0] == "fraud"
        assert wide.corrected[0, 0] == pytest.approx(narrow.corrected[0]) and narrow.corrected > 0.9


def test_models_with_different_classes_share_a_frame():
    routing = log(THREE, (THREE, 2000), names=NAMES)
    frames = [
        pd.DataFrame(REFERENCE).assign(model="fraud"),
        pd.DataFrame(routing).assign(model="desk"),
    ]
    both = pd.concat(frames)
    monitor = Monitor(both)
    result = monitor.update(both.iloc[[0, -1, 1]].assign(model=["fraud", "desk", "new"]))
    assert result.classes == ["0", "1", "billing", "sales", "tech"]
    assert np.isnan(result.corrected).sum(axis=1).tolist() == [3, 2, 3]
    assert result.decision[0] in (0, 1) and result.decision[1] in NAMES
    assert result.uncorrected.tolist() == [False, False, True]
    assert monitor.update([[0.98, 0.01, 0.01]], model="desk").decision[0] == "billing"
    assert monitor.status("desk").rows == 2
    with pytest.raises(InputError, match="fraud, desk"):
        monitor.status()


def test_late_labels_by_id_steer_the_policy_when_scores_cannot():
    scores, labels = drawn(0.1, (0.1, 8000), seed=2)
    labels |= np.random.default_rng(0).random(8000) < 0.3
    monitor = Monitor(REFERENCE, late_labels=True)
    for start in range(0, 8000, 500):
        ids = np.arange(start, start + 500)
        result = monitor.update(scores[ids], id=ids)
        monitor.add_labels(ids[::-1].astype(str), labels[ids[::-1]] == 1)
    assert result.calibrated.mean() == pytest.approx(0.1, abs=0.03)
    assert result.corrected.mean() == pytest.approx(labels.mean(), abs=0.05)
    with pytest.raises(InputError, match="'id'"):
        monitor.update(scores)
    with pytest.warns(UserWarning, match="no model has the class 'cat'"):
        assert list(monitor.add_labels([1, 2], ["cat", 1])) == [0]
    with pytest.raises(InputError, match="late_labels"):
        Monitor(REFERENCE).add_labels([1], [1])


def test_an_operator_can_pin_freeze_roll_back_and_release():
    monitor = Monitor(REFERENCE)
    pinned = monitor.pin(0.5, note="sale")[-1]
    assert pinned == monitor.policy() and pinned.applied == pytest.approx({"0": 0.5, "1": 0.5})
    assert set(monitor.update(STREAM).policy) == {pinned.version}
    monitor.rollback(0)
    assert monitor.policy().applied == pytest.approx(monitor.status().reference)
    monitor.release()
    monitor.update(cut(STREAM, 3000))
    assert monitor.policy().applied["1"] == pytest.approx(0.3, abs=0.04)
    monitor.freeze()
    assert len(set(monitor.update(REFERENCE).policy)) == 1
    with pytest.raises(InputError, match="segmnt"):
        monitor.freeze(segmnt="fr")


def test_threads_may_share_a_monitor():
    monitor = Monitor(REFERENCE)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(monitor.update, np.split(STREAM["score"], 120)))
    assert monitor.status().rows == 6000


def test_a_pickled_monitor_goes_on_like_the_original():
    monitor = Monitor(REFERENCE)
    monitor.update(cut(STREAM, 0, 3001))
    copy = pickle.loads(pickle.dumps(monitor))
    assert copy.update(cut(STREAM, 3001)).table() == monitor.update(cut(STREAM, 3001)).table()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Monitor(), "give reference=.* or training_prior="),
        (lambda: Monitor("nowhere.csv"), "nowhere.csv"),
        (lambda: Monitor(REFERENCE["score"]), "no column 'label'"),
        (lambda: Monitor(REFERENCE, "truth"), "no column 'truth'; name it with label="),
        (lambda: Monitor(REFERENCE).update(pl.LazyFrame(STREAM)), "collect"),
        (lambda: Monitor([], []), "no rows"),
        (lambda: Monitor(REFERENCE["score"], [0, 1]), "differ in length"),
        (lambda: Monitor(REFERENCE, limit={}), "did you mean limits"),
        (lambda: Monitor(np.ones((50, 3)) / 3, ["a", "b"] * 25), "classes="),
        (lambda: Monitor(REFERENCE).update(0.5), "expected scores"),
        (lambda: Monitor(REFERENCE).update({"proba": [0.5]}), "Found: 'proba'"),
        (lambda: Monitor(REFERENCE).update([0.5], tiem=[1]), "unknown column 'tiem'"),
        (lambda: Monitor(REFERENCE).update(np.ones((4, 3))), "3 columns for 2 classes"),
        (lambda: Monitor(REFERENCE).update([[0.5, 0.5], [1]]), "K in every row"),
        (lambda: Monitor(REFERENCE, cost_fn="amount").update([0.5]), "amount"),
        (lambda: Monitor(training_prior=THREE).update([0.5]), "each of 3 classes"),
    ],
)
def test_a_mistake_is_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_a_whole_batch_estimate_is_the_commands(tmp_path):
    live = cut(STREAM, 2000)
    paths = written(tmp_path, "live", live), written(tmp_path, "reference", REFERENCE)
    cli.priorwatch("estimate", paths[0], "--reference", paths[1], "--out", tmp_path)
    result = priorwatch.estimate(live["score"], REFERENCE["score"], REFERENCE["label"])
    assert result.estimate.low["1"] < live["label"].mean() < result.estimate.high["1"]
    assert result.estimate.shifted
    assert_allclose(result.corrected, cli.read(tmp_path / "scores.parquet")["corrected"])
    monitor = Monitor(paths[1])
    assert monitor.estimate(live).estimate == result.estimate and monitor.status().rows == 0


def test_a_baseline_that_lacks_a_cost_field_is_warned_of(tmp_path):
    Monitor(REFERENCE).save_baseline(path := tmp_path / "baseline.json")

    with pytest.warns(UserWarning, match="the baseline lacks 'amount'"):
        Monitor(path, cost_fn="amount")


@pytest.mark.parametrize("call", [Monitor.update, Monitor.estimate])
def test_segments_are_warned_of_only_when_a_batch_names_none(tmp_path, call):
    path = tmp_path / "baseline.json"
    Monitor(REFERENCE, input={"segment": "country"}).save_baseline(path)

    with warnings.catch_warnings(action="error"):
        call(Monitor(path), STREAM["score"], segment=STREAM["country"])
        call(Monitor(path, input={"segment": "country"}), STREAM)
    with pytest.warns(UserWarning, match="has segments, but they are not followed") as caught:
        call(Monitor(path), STREAM)
    assert caught[0].filename == __file__


def test_evaluate_takes_arrays_frames_and_files(tmp_path):
    expected = f1_score(STREAM["label"], STREAM["score"] >= 0.2)
    path = written(tmp_path, "log", STREAM)
    for log_ in ((STREAM["score"], STREAM["label"]), (pl.DataFrame(STREAM),), (path,)):
        assert priorwatch.evaluate(*log_, cost_fn=4).figures["f_beta"] == pytest.approx(expected)
    with pytest.raises(InputError, match=r"^the data: no column 'label'"):
        priorwatch.evaluate(STREAM["score"])


def test_importing_the_package_imports_nothing_else():
    code = "import sys; old = {*sys.modules}; import priorwatch; print(*{*sys.modules} - old)"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"priorwatch"]
    assert all(getattr(priorwatch, name) for name in dir(priorwatch))
    assert not hasattr(priorwatch, "Monitr")
