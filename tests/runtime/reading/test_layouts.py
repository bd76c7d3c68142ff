"""Whatever a server wrapped them in, the same predictions give the same results."""

import base64
import json

import numpy as np
import pandas as pd
import pytest

from priorwatch import Monitor
from priorwatch.runtime.daemon.follow.feed import Feed
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.layouts import Unpacker
from priorwatch.runtime.reading.logfile import read_logs
from priorwatch.runtime.reading.messages import parse_messages
from priorwatch.settings.input import InputSettings
from priorwatch.simulate import simulate
from tests.support.cli import priorwatch, read

RNG = np.random.default_rng(0)
REFERENCE = simulate(np.full(1000, 0.1), reference_prior=0.1, rng=RNG)
SCORES = simulate(np.full(600, 0.35), reference_prior=0.1, rng=RNG)[0].round(6).tolist()
BATCHES = [SCORES[start : start + 4] for start in range(0, len(SCORES), 4)]


def pairs(batch):
    return [[1 - score, score] for score in batch]


def ranked(score):
    both = [{"label": "LABEL_0", "score": 1 - score}, {"label": "LABEL_1", "score": score}]
    return sorted(both, key=lambda each: -each["score"])


def tensor(data, shape, name="proba", datatype="FP32"):
    return {"name": name, "shape": shape, "datatype": datatype, "data": data}


def v2(batch, nested=False):
    data = pairs(batch) if nested else [value for pair in pairs(batch) for value in pair]
    classes = tensor([int(score > 0.5) for score in batch], [len(batch)], "label", "INT64")
    return {"outputs": [classes, tensor(data, [len(batch), 2])]}


def capture(text, encoding, rows=4):
    data = base64.b64encode(text.encode()).decode() if encoding == "BASE64" else text
    request = {"data": "1,2,3\n" * rows, "encoding": "CSV"}
    output = {"data": data, "encoding": encoding}
    return {"captureData": {"endpointInput": request, "endpointOutput": output}}


def learner(batch):
    return json.dumps({"predictions": [{"score": s, "predicted_label": 0} for s in batch]})


CAPTURED = "captureData.endpointOutput.data.predictions.0.score"
SHAPES = {
    "v2": ({"layout": "kserve"}, v2),
    "v2, nested and named": ({"layout": "kserve", "score": "proba"}, lambda b: v2(b, True)),
    "v2, one score": ({}, lambda b: {"outputs": [tensor(b, [4, 1])]}),
    "v2, by path": ({"score": "outputs.1.data.1"}, v2),
    "v2, by prefix": ({"class_prefix": "outputs.1.data."}, v2),
    "v1": ({"layout": "kserve"}, lambda b: {"predictions": pairs(b)}),
    "seldon": ({}, lambda b: {"data": {"names": ["t:0", "t:1"], "ndarray": pairs(b)}}),
    "seldon, by path": ({"score": "data.ndarray.0.1"}, lambda b: {"data": {"ndarray": pairs(b)}}),
    "mlflow": ({"layout": "mlflow"}, lambda b: {"predictions": b}),
    "mlflow, by path": ({"score": "predictions.0"}, lambda b: {"predictions": b}),
    "mlflow, by name": ({"score": "predictions"}, lambda b: {"predictions": b}),
    "mlflow 1": ({"layout": "mlflow"}, lambda b: b),
    "mlflow, records": (
        {"layout": "mlflow", "score": "risk"},
        lambda b: {"predictions": [{"risk": score} for score in b]},
    ),
    "logged response": ({}, lambda b: {"response": json.dumps({"predictions": b})}),
    "capture": ({"layout": "sagemaker"}, lambda b: capture(learner(b), "JSON")),
    "capture, base64": ({"layout": "sagemaker"}, lambda b: capture(learner(b), "BASE64")),
    "capture, by path": ({"score": CAPTURED}, lambda b: capture(learner(b), "BASE64")),
    "capture, one CSV line": ({}, lambda b: capture(",".join(map(str, b)), "CSV")),
    "capture, CSV lines": (
        {},
        lambda b: capture("\n".join(f"{n},{p}" for n, p in pairs(b)), "CSV"),
    ),
    "capture, JSON lines": (
        {},
        lambda b: capture("\n".join(json.dumps({"score": s}) for s in b), "BASE64"),
    ),
    "pipeline": ({"layout": "huggingface"}, lambda b: list(map(ranked, b))),
    "pipeline, in a field": ({}, lambda b: {"out": list(map(ranked, b))}),
    "pipeline, top class": (
        {"layout": "huggingface", "predicted": "label"},
        lambda b: [ranked(score)[0] for score in b],
    ),
    "bare events": ({}, lambda b: [{"score": score} for score in b]),
    "a named list": ({"predictions": "a.b"}, lambda b: {"a": {"b": [{"score": s} for s in b]}}),
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"score": REFERENCE[0], "label": REFERENCE[1]}).to_csv("ref.csv", index=False)
    pd.DataFrame({"score": SCORES}).to_csv("plain.csv", index=False)


def write(values, name="log.jsonl"):
    with open(name, "w") as file:
        file.writelines(json.dumps(value) + "\n" for value in values)
    return name


def results(log, *more, reference="ref.csv", **settings):
    flags = [
        part for key, value in settings.items() for part in (f"--{key.replace('_', '-')}", value)
    ]
    priorwatch("replay", log, "--reference", reference, "--out", "out", *flags, *more)
    scores, summary = read("out/scores.parquet"), read("out/summary.json")
    assert summary["rejected"] == 0
    return pytest.approx([*scores["corrected"].to_pylist(), summary["estimate"]["1"]], abs=1e-9)


def same(one, other):
    return one.expected == other


def messages(values, **settings):
    decoder = Decoder(InputSettings(**settings), ids=True)
    parsed = parse_messages([json.dumps(value).encode() for value in values], Unpacker(decoder), {})
    return parsed, decoder.decode_records(parsed.records, parsed.faults)


@pytest.mark.parametrize("shape", SHAPES)
def test_each_layout_gives_the_results_of_a_plain_csv(shape):
    settings, wrap = SHAPES[shape]
    assert same(results(write(map(wrap, BATCHES)), **settings), results("plain.csv"))


@pytest.mark.parametrize("shape", SHAPES)
def test_messages_and_followed_files_are_read_as_files_are(shape, tmp_path):
    settings, wrap = SHAPES[shape]
    decoder = Decoder(InputSettings(**settings))
    [chunk] = read_logs([write(map(wrap, BATCHES))], decoder)
    feed = Feed(tmp_path / "log.jsonl", None)
    feed.configure(decoder, ["score"])
    for events in (feed.read().events, messages(map(wrap, BATCHES), **settings)[1]):
        assert (len(events), events.faults) == (len(SCORES), {})
        np.testing.assert_array_equal(events.score, chunk.events.score)
        np.testing.assert_array_equal(events.class_scores, chunk.events.class_scores)
    feed.close()


@pytest.mark.parametrize("name", ["log.csv", "text.parquet", "nested.parquet"])
@pytest.mark.parametrize("settings", [{}, {"score": "response.predictions.0"}])
def test_a_table_may_hold_responses_in_its_cells(name, settings):
    spell = dict if name == "nested.parquet" else json.dumps
    table = pd.DataFrame(
        {"n": range(150), "response": [spell({"predictions": b}) for b in BATCHES]}
    )
    table.to_csv(name, index=False) if name == "log.csv" else table.to_parquet(name)
    assert same(results("plain.csv"), results(name, **settings))
    assert read("out/scores.parquet")["n"].to_pylist() == np.arange(150).repeat(4).tolist()


@pytest.mark.parametrize("shape", ["v2", "mlflow, by path", "capture, base64", "pipeline"])
def test_python_reads_responses_too(shape):
    settings, wrap = SHAPES[shape]
    plain = Monitor(*REFERENCE).update(SCORES).corrected
    responses = list(map(wrap, BATCHES))
    assert Monitor(*REFERENCE, **settings).update(responses).corrected == pytest.approx(plain)
    if "layout" in settings:
        frame = pd.DataFrame({"response": map(json.dumps, responses)})
        assert Monitor(*REFERENCE, **settings).update(frame).corrected == pytest.approx(plain)
        refused = Monitor(*REFERENCE, **settings).update([{"error": "timeout"}])
        assert "not a response" in refused.rejects[0]


def test_each_prediction_has_its_requests_model_and_time_and_an_id_of_its_own():
    _, events = messages([v2([0.25, 0.75]) | {"id": "r", "model_name": "fraud"}])
    assert (events.ids, events.model.names, events.label) == (["r:0", "r:1"], ["fraud"], None)
    about = {"eventId": "e", "inferenceId": "mine", "inferenceTime": "1970-01-01T00:00:01Z"}
    _, events = messages([capture("0.25,0.75", "CSV", rows=1) | {"eventMetadata": about}])
    assert (events.ids, events.ts.tolist(), events.class_names) == (["mine"], [10**6], ("0", "1"))
    _, events = messages([{"predictions": [0.1, 0.2], "id": ["a", "b"], "label": [0, 1]}])
    assert (events.ids, events.label.names) == (["a", "b"], ["0", "1"])


def test_one_log_may_mix_single_scores_with_a_score_for_each_class():
    lines = [{"predictions": pairs(b) if n % 2 else b} for n, b in enumerate(BATCHES)]
    assert same(results(write(lines)), results("plain.csv"))


def test_listed_classes_name_the_places_of_a_prediction():
    _, events = messages([{"predictions": [[0.2, 0.7, 0.1]]}], classes=["z", "a", "m"])
    assert dict(zip(events.class_names, events.class_scores[0], strict=True))["a"] == 0.7


def test_places_are_never_guessed_to_be_named_classes(tmp_path):
    labels = np.where(REFERENCE[1], "fraud", "ok")
    pd.DataFrame({"score": REFERENCE[0], "label": labels}).to_csv("named.csv")
    flags = ["--reference", "named.csv", "--positive", "fraud", "--out", "out"]
    assert "input.classes" in priorwatch("replay", write(map(v2, BATCHES)), *flags, status=2).err
    (tmp_path / "c.toml").write_text('[input]\nclasses = ["ok", "fraud"]')
    priorwatch("replay", "log.jsonl", *flags, "--config", "c.toml")
    assert read("out/scores.parquet")["p_fraud"].to_pylist() == SCORES


def test_a_listed_events_numbers_keep_their_spelling():
    message = b'{"price": 1.10, "predictions": [0.50, 0.25]}'
    parsed = parse_messages([message], Unpacker(Decoder(InputSettings())), {})
    assert parsed.bodies[0] == b'{"price":1.10,"score":0.50}'


TOP_TWO = [{"label": "a", "score": 0.5}, {"label": "b", "score": 0.3}]


@pytest.mark.parametrize(
    "value, settings, cause",
    [
        (TOP_TWO, {}, "top_k=None"),
        ([TOP_TWO[:1]], {"layout": "huggingface"}, "top_k=None"),
        ({"label": "a", "score": 0.9}, {"layout": "huggingface"}, "--predicted"),
        ({"predictions": [{"label": "a", "score": 0.9}] * 2}, {}, "top_k=None"),
        ({"out": TOP_TWO}, {"class_prefix": "out."}, "top_k=None"),
        ({"predictions": [0, 1, 1]}, {"layout": "mlflow"}, "predict_proba"),
        ({"predictions": [0.1, 0.2, 0.3]}, {"score": "predictions.1"}, "one prediction of a list"),
        ({"outputs": [tensor([0.1, 0.9, 0.5], [2, 2])]}, {}, "does not fill its shape"),
        ({"outputs": [tensor([0.1], [1], "a"), tensor([0.2], [1], "b")]}, {}, "--score"),
        (capture("1,0.6", "CSV", rows=1), {}, "neither one score"),
        ({"captureData": {"endpointInput": {}}}, {}, "no endpointOutput"),
        ({"score": [0.1, 0.2, 0.3]}, {"layout": "mlflow"}, "one probability for each class"),
        ({"error": "timeout"}, {"layout": "kserve"}, "not a response of kserve"),
    ],
)
def test_a_response_that_cannot_be_read_whole_is_refused_with_the_cause(value, settings, cause):
    parsed, _ = messages([value], **settings)
    assert len(parsed.records) == 1
    assert cause in parsed.faults[0]
    flags = [
        part for key, name in settings.items() for part in (f"--{key.replace('_', '-')}", name)
    ]
    run = priorwatch(
        "replay", write([value]), "--reference", "ref.csv", "--out", "o", *flags, status=2
    )
    assert cause in run.err


ODD = [None, True, 0, -1, 0.5, 10**400, "", "x", "{", "[1]", "WzFd", [], [[]], [{}], {}, [0.5, "x"]]


def damaged(value, rng):
    """The value with one part, at any depth, replaced or dropped."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.15:
        return ODD[rng.integers(len(ODD))]
    value = value.copy()
    key = list(value if isinstance(value, dict) else range(len(value)))[rng.integers(len(value))]
    value[key] = damaged(value[key], rng)
    if rng.random() < 0.05:
        del value[key]
    return value


@pytest.mark.parametrize("shape", SHAPES)
def test_a_damaged_response_costs_only_itself(shape):
    settings, wrap = SHAPES[shape]
    rng, whole = np.random.default_rng(0), wrap(BATCHES[0])
    values = [damaged(whole, rng) for _ in range(300)] + [whole]
    parsed, events = messages(values, **settings)
    assert sorted(set(parsed.origins)) == list(range(len(values)))
    assert max(events.faults) < len(events) - 4
    chunks = list(read_logs([write([whole, *values])], Decoder(InputSettings(**settings))))
    assert sum(len(chunk.events) for chunk in chunks) == len(events) + 4


def test_scores_are_bound_by_label_in_a_reference_too():
    rows = [{"label": int(y), "out": ranked(s)} for s, y in zip(*REFERENCE, strict=True)]
    for flags in ([], ["--class-prefix", "out."], ["--layout", "huggingface"]):
        figures = json.loads(priorwatch("evaluate", write(rows), "--json", *flags).out)
        plain = json.loads(priorwatch("evaluate", "ref.csv", "--json").out)
        assert figures["roc_auc"] == pytest.approx(plain["roc_auc"])


def confidence(scores, **more):
    scores = np.asarray(scores)
    side = np.where(scores > 0.5, "fraud", "ok")
    return pd.DataFrame({"prediction": side, "score": np.maximum(scores, 1 - scores), **more})


def test_the_predicted_classs_score_is_turned_round_or_else_refused_by_name():
    confidence(REFERENCE[0], label=np.where(REFERENCE[1], "fraud", "ok")).to_csv("top-ref.csv")
    confidence(SCORES).to_csv("top.csv")
    plain = results("plain.csv").expected[:-1]
    priorwatch("fit", "top-ref.csv", "--predicted", "prediction", "--positive", "fraud")
    command = ["replay", "top.csv", "--out", "out"]
    priorwatch(*command, "--reference", "baseline.json", "--predicted", "prediction")
    assert read("out/scores.parquet")["corrected"].to_pylist() == pytest.approx(plain)
    for flags in (["--reference", "top-ref.csv"], ["--training-prior", "0.1"]):
        assert "--predicted prediction" in priorwatch(*command, *flags, status=2).err


@pytest.mark.parametrize(
    "names, settings",
    [
        (["predict", "p3", "p4", "p5"], {}),
        (["predict", "p3", "p4", "p5"], {"class_prefix": "p"}),
        (["predict", "3", "4", "5"], {"class_prefix": "", "classes": ["3", "4", "5"]}),
        (["predict", "3", "4", "5"], {"classes": ["3", "4", "5"]}),
        (["y", "probability(3)", "probability(4)", "probability(5)"], {}),
        (
            ["y", "probability(3)", "probability(4)", "probability(5)"],
            {"class_prefix": "probability("},
        ),
    ],
)
def test_class_columns_are_read_as_h2o_and_pmml_name_them(names, settings):
    _, events = messages([dict(zip(names, [4, 0.1, 0.7, 0.2], strict=True))], **settings)
    assert (events.class_names, events.class_scores.tolist()) == (
        ("3", "4", "5"),
        [[0.1, 0.7, 0.2]],
    )


def test_a_reference_in_a_versions_own_table_needs_no_version_column(tmp_path):
    (tmp_path / "c.toml").write_text(
        '[input]\nversion = "v"\n[models."m@1"]\nreference = "ref.csv"'
    )
    pd.DataFrame({"score": SCORES, "model": "m", "v": 1}).to_csv("log.csv")
    priorwatch("replay", "log.csv", "--config", "c.toml", "--out", "out")
    assert read("out/summary.json")["models"]["m@1"]["rows"] == len(SCORES)
