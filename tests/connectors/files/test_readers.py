import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files import text
from priorwatch_connectors.files.delimited import Header, parse_csv
from priorwatch_connectors.files.sources import Reading, expand, read_file


@pytest.fixture
def read(tmp_path):
    """Read bytes as a file: the good rows as dicts, and each fault by its line."""

    def read(content, **how):
        path = tmp_path / "log"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        good, faults = [], {}
        for rows, _ in read_file(str(path), Reading(lambda name: name in ("id", "score"), **how)):
            columns = {**rows.columns, **rows.nested}
            for index, line in enumerate(rows.lines):
                if index in rows.faults:
                    faults[line] = rows.faults[index].reason
                else:
                    good.append({name: column[index].as_py() for name, column in columns.items()})
        return good, faults

    return read


CLEAN = "id,score\n007,0.5\n8,0.25\n"
# Parameters name the tests, and every worker must collect the same names: no clock in the header.
ZIPPED = gzip.compress(CLEAN.encode(), mtime=0)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n,\n"),
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        "sep=,\n" + CLEAN,
        "Scores, March; all regions\nscore,fraud model\n\n" + CLEAN,
        '"id", "score"\n"007", "0.5"\n"8", "0.25"\n',
        "id,score\n007,0.5,\n8,0.25,\n",
        ZIPPED,
    ],
)
def test_csv_as_people_save_it_reads_like_the_clean_file(read, content):
    assert read(content) == ([{"id": "007", "score": "0.5"}, {"id": "8", "score": "0.25"}], {})


@pytest.mark.parametrize("block", [20, 1 << 20])
@pytest.mark.parametrize("bad", [b"2", b"2,0.2,x", b'2,"0.2', b"2,0.\xff"])
def test_a_broken_csv_row_costs_only_its_own_line(read, monkeypatch, bad, block):
    monkeypatch.setattr(text, "BLOCK_CHARS", block)
    good, faults = read(b"id,score\n1,0.1\n" + bad + b'\n3,0.3\n4,"0.4"\n5,0.5\n')
    assert [row["id"] for row in good] == ["1", "3", "4", "5"]
    assert list(faults) == [3]


@pytest.mark.parametrize("block", range(10, 32, 3))
def test_a_quoted_line_break_survives_any_block_boundary(read, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK_CHARS", block)
    good, faults = read('id,score\n1,"one\ntwo\nthree, ""four"""\nragged\n2,x\n')
    assert [row["score"] for row in good] == ['one\ntwo\nthree, "four"', "x"]
    assert list(faults) == [5]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.text('a1,;"\né', max_size=5), min_size=2, max_size=2), min_size=1))
def test_whatever_the_csv_module_writes_is_read_back(table):
    table = [row for row in table if "".join(row).strip()]
    csv.writer(written := io.StringIO(), lineterminator="\n").writerows(table)
    rows = parse_csv(written.getvalue(), Header(["a", "b"], ",", 0))
    cells = zip(
        *(column.fill_null("").to_pylist() for column in rows.columns.values()), strict=True
    )
    assert (list(map(list, cells)), rows.faults) == (table, {})


def test_a_broken_json_line_costs_only_itself(read):
    deep = '{"a":' + "[" * 300 + "]" * 300 + "}"
    lines = ['ore": 1}', '{"id": 1}', "", "[1]", '{"id": 2', deep, "[" * 100_000, '{"id": 3}']
    good, faults = read("\n".join(lines))
    assert good == [{"id": 1}, {"id": 3}]
    assert list(faults) == [1, 4, 5, 6, 7]
    assert "nested" in faults[6]


def test_nan_as_python_writes_it_is_a_missing_value(read):
    line = json.dumps({"score": 0.5, "unused": float("nan")})
    assert read(line) == ([{"score": 0.5, "unused": None}], {})


@pytest.mark.parametrize("head, line", [("id\n", "{}\n"), ("", '{{"id":"{}"}}\n')])
def test_a_line_past_the_limit_is_refused_and_the_rest_is_read(read, monkeypatch, head, line):
    monkeypatch.setattr(text, "BLOCK_CHARS", 50)
    monkeypatch.setattr(text, "MAX_LINE_CHARS", 50)
    good, faults = read(head + "".join(map(line.format, ["a", "x" * 500, "b"])))
    assert good == [{"id": "a"}, {"id": "b"}]
    assert ["longer than" in reason for reason in faults.values()] == [True]


@pytest.mark.parametrize("block", [700, 1 << 20])
def test_rare_fields_are_folded_into_one_column_and_none_is_lost(read, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK_CHARS", block)
    events = [{"n": row, f"f{row * 7 % 900}": row} for row in range(1000)] + [{"score": 0.5}]
    good, _ = read("\n".join(map(json.dumps, events)))
    assert len(set().union(*good)) == 200 + 4 * 2 + len(["other_fields", "score"])
    for row, event in zip(good, events, strict=True):
        others = json.loads(row.pop("other_fields", None) or "{}")
        assert {key: value for key, value in row.items() if value is not None} | others == event


def test_a_wide_but_dense_log_keeps_every_column(read):
    events = [{"id": 1}, {f"f{index}": index for index in range(2000)}]
    assert len(read("\n".join(map(json.dumps, events)))[0][1]) == 2001


def test_nested_paths_read_alike_from_json_and_parquet(read):
    records = [{"out": {"p": [0.25, 0.75], "by": {"name": "a"}}}, {"out": None}]
    pq.write_table(pa.Table.from_pylist(records), parquet := io.BytesIO())
    for content in (parquet.getvalue(), "\n".join(map(json.dumps, records))):
        good, _ = read(content, paths=["out.p.", "out.by.name"])
        found = [[row[key] for key in ("out.p.0", "out.p.1", "out.by.name")] for row in good]
        assert found == [[0.25, 0.75, "a"], [None, None, None]]


@pytest.mark.parametrize(
    "content, cause",
    [
        (CLEAN.encode("utf-16"), "--encoding"),
        ("score,score\n1,2\n", "two columns"),
        ('[{"score": 1}]', "one object per line"),
        (b"PK\x03\x04rest", "workbook"),
        (b"PAR1 cut short", "log: "),
        (ZIPPED[:-9], "ended before"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(ConnectorError, match=cause):
        read(content)


def test_a_declared_encoding_is_used(read):
    assert read("id\ncafé\n".encode("utf-16"), encoding="utf-16") == ([{"id": "café"}], {})


def test_patterns_and_folders_give_files_in_numeric_order(tmp_path):
    for name in ("part-10.csv", "part-9.csv", "_SUCCESS"):
        (tmp_path / name).touch()
    ordered = [str(tmp_path / "part-9.csv"), str(tmp_path / "part-10.csv")]
    assert expand([str(tmp_path / "part-*")]) == expand([str(tmp_path)]) == ordered
    with pytest.raises(ConnectorError, match="no such file"):
        expand([str(tmp_path / "*.jsonl")])
