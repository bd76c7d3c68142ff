"""Parquet as other programs write it, folders of it, and logs past the stated limits."""

import datetime
import json
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from priorwatch.runtime.reading.numbers import as_text
from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files import jsonlines, parquet, sparse
from priorwatch_connectors.files.sources import Reading, expand, read_file
from tests.support.cli import priorwatch, read

SCORES = [0.25, 0.5, 0.75]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(name, options=None, **columns):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), name, **options or {})
        return name

    return write


def replay(*args, status=0):
    run = priorwatch("replay", *args, "--training-prior", 0.2, "--out", "out", status=status)
    return run.err if status else read("out/scores.parquet")


def batches(name, paths=()):
    return [rows for rows, _ in read_file(name, Reading(lambda _: True, paths))]


@pytest.mark.parametrize("given", ["log", "log/*", "log/**", "log/**/*.parquet"])
def test_a_partitioned_table_is_read_whole_with_its_columns(write, tmp_path, given):
    write("log/day=10/region=a%2Fb/part.parquet", score=[0.75])
    write("log/day=9/region=eu/part.parquet", score=[0.25])
    write("log/day=9/region=us/part.parquet", score=[0.5], region=["own"])
    write("log/day=11/region=__HIVE_DEFAULT_PARTITION__/part.parquet", score=[1.0])
    (tmp_path / "log/_SUCCESS").touch()
    assert replay(given).select(["score", "day", "region"]).to_pydict() == {
        "score": [*SCORES, 1.0],
        "day": ["9", "9", "10", "11"],
        "region": ["eu", "own", "a/b", None],
    }


def test_dated_folders_are_entered_but_not_earlier_results(write):
    logs = [write(name, score=SCORES) for name in ("log/2024/03/a.parq", "log/b.parquet/part.pq")]
    write("log/results/scores.parquet", score=SCORES)
    write("log/_temporary/0/part.parquet", score=SCORES)
    assert expand(["log"]) == logs


def test_standard_input_is_named_once():
    with pytest.raises(ConnectorError, match="only once"):
        expand(["-", "-"])


@pytest.mark.parametrize(
    ("column", "spelt"),
    [
        (pa.array(map(Decimal, ["0", "10"]), pa.decimal128(38, 10)), ["0", "10"]),
        (pa.array([123456789012.0, 1e15, 0.5]), ["123456789012", "1000000000000000", "0.5"]),
        (pa.array([bytes(16)], pa.uuid()), [str(uuid.UUID(int=0))]),
    ],
)
def test_labels_and_ids_are_spelt_as_text_would_have_them(column, spelt):
    assert as_text(column).to_pylist() == spelt


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[0.75, 0.25], None, [0.5], [0.25, 0.75]]),
        pa.array([[0.75, 0.25], None, [0.5, None], [0.25, 0.75]], pa.list_(pa.float16(), 2)),
        pa.array([[0, Decimal("0.25")], None, [], [0, Decimal("0.75")]]),
        pa.array([{0: 0.5, 1: 0.25}, None, {0: 1.0}, {1: 0.75}], pa.map_(pa.int8(), pa.float32())),
    ],
)
def test_a_score_is_found_in_any_list_or_map(write, column):
    try:
        write("log.parquet", out=pa.StructArray.from_arrays([column], ["p"]), id=range(4))
    except pa.ArrowNotImplementedError:
        pytest.skip("the oldest PyArrow that is allowed cannot write this file")
    scores = replay("log.parquet", "--score", "out.p.1", "--batch-rows", 3)
    assert scores["id"].to_pylist() == [0, 3]
    assert scores["calibrated"].to_pylist() == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize(
    "column",
    [
        pa.array([["a"]] * 3, pa.list_(pa.string_view())),
        pa.array([{"at": 2**62}] * 3, pa.struct({"at": pa.timestamp("us")})),
    ],
)
def test_a_rejected_row_may_hold_anything(write, column):
    assert len(replay(write("log.parquet", score=[0.5, 2, 0.5], other=column))) == 2
    assert read("out/rejected.jsonl")[0]["input"]["other"]


def test_columns_that_no_type_holds_become_text(write):
    first = write("a.parquet", score=[0.5], amount=[Decimal("1.5")], n=[1])
    scores = replay(first, write("b.parquet", score=[0.5], amount=[2], n=[0.5]))
    assert scores.select(["amount", "n"]).to_pydict() == {"amount": ["1.5", "2"], "n": [1, 0.5]}


def test_old_style_times_keep_their_year(write):
    time = datetime.datetime(9999, 1, 1, tzinfo=datetime.UTC)
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    assert replay(write("log.parquet", options, score=[0.5], ts=[time]))["ts"].to_pylist() == [time]


def test_a_page_that_fails_its_checksum_is_refused(write, tmp_path):
    options = {"write_page_checksum": True, "compression": "none", "write_statistics": False}
    path = tmp_path / write("log.parquet", options, score=SCORES)
    path.write_bytes(path.read_bytes().replace(np.float64(0.75).tobytes(), bytes(8)))
    assert "checksum" in replay(path, status=2)


def test_a_file_without_columns_is_an_empty_part(write):
    assert len(replay(write("a.parquet"), write("b.parquet", score=SCORES))) == 3


def test_a_long_text_that_repeats_shortens_the_batches(write, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_BYTES", 1_000_000)
    found = batches(write("log.parquet", prompt=["x" * 1000] * 5000))
    assert sum(map(len, found)) == 5000
    assert max(rows.columns["prompt"].nbytes for rows in found) < 1_100_000


def test_rare_fields_shorten_the_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonlines, "_MOST_CELLS", 200)
    lines = [json.dumps({"score": 0.5, f"k{row}": row}) for row in range(60)]
    (tmp_path / "log").write_text("\n".join([*lines[:50], "{", *lines[50:]]))
    assert max(len(rows) * len(rows.columns) for rows in batches("log")) <= 200
    assert replay("log")["k55"].to_pylist() == [None] * 55 + [55] + [None] * 4
    assert [record["line"] for record in read("out/rejected.jsonl")] == [51]


def test_fields_are_counted_over_the_whole_file(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonlines, "_MOST_CELLS", 20)
    monkeypatch.setattr(sparse, "MAX_FIELDS", 50)
    monkeypatch.setattr("priorwatch_connectors.files.text.BLOCK_CHARS", 100)
    (tmp_path / "log").write_text("".join(f'{{"k{row}": 1}}\n' for row in range(60)))
    with pytest.raises(ConnectorError, match="different fields"):
        batches("log")


def test_a_model_column_full_of_ids_is_refused(write):
    log = write("log.parquet", score=np.full(100_001, 0.5), model=np.arange(100_001))
    assert "'model' names more than 100,000 models" in replay(log, status=2)
    assert len(replay(log, "--model-column", "")) == 100_001


def test_parquet_with_two_score_columns_is_refused():
    pq.write_table(pa.table([SCORES, SCORES[::-1]], names=["score", "score"]), "log.parquet")
    assert "two columns are called 'score'" in replay("log.parquet", status=2)
