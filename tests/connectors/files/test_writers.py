import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from priorwatch_connectors.errors import ConnectorError
from priorwatch_connectors.files.records import to_array
from priorwatch_connectors.files.staging import staged
from priorwatch_connectors.files.tables import TableWriter


def written(path, values, size, untyped=()):
    with TableWriter(path) as table:
        for start in range(0, len(values), size):
            table.write({"x": to_array(values[start : start + size])}, untyped)
    return [(type(value), value) for value in pq.read_table(path)["x"].to_pylist()]


@pytest.mark.parametrize("size", [1, 2, 10])
@pytest.mark.parametrize(
    "given, kept",
    [
        ([None, None], [None, None]),
        (["1", None, "-20"], [1, None, -20]),
        (["1", "2", "007"], ["1", "2", "007"]),
        (["1", "2.5", "1e-05"], [1.0, 2.5, 1e-05]),
        (["1.9", "1.10"], ["1.9", "1.10"]),
        (["12", "1e5", "+49"], ["12", "1e5", "+49"]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["True", None, "false"], [True, None, False]),
        (["1", "true"], ["1", "true"]),
    ],
)
def test_text_becomes_numbers_only_if_nothing_is_lost(tmp_path, given, kept, size):
    assert written(tmp_path / "t", given, size, ["x"]) == [(type(v), v) for v in kept]


@pytest.mark.parametrize("size", [1, 2, 10])
@pytest.mark.parametrize(
    "given, kept",
    [
        ([None, None, 3], [None, None, 3]),
        ([1, 2, 2.5], [1.0, 2.0, 2.5]),
        ([1, 2.5, "007"], ["1", "2.5", "007"]),
        ([True, 1, {"a": [1]}], ["true", "1", '{"a":[1]}']),
        ([2**53 + 1, 0.5], [str(2**53 + 1), "0.5"]),
        ([1, 2**64], ["1", str(2**64)]),
    ],
)
def test_a_type_that_changes_late_loses_no_value(tmp_path, given, kept, size):
    assert written(tmp_path / "t", given, size) == [(type(v), v) for v in kept]


def test_a_column_that_appears_late_is_null_before(tmp_path):
    with TableWriter(tmp_path / "t") as table:
        table.write({"a": pa.array([1])})
        table.write({"b": pa.array([[1, 2]])})
    assert pq.read_table(tmp_path / "t").to_pydict() == {"a": [1, None], "b": [None, [1, 2]]}
    assert [path.name for path in tmp_path.iterdir()] == ["t"]


def test_a_failure_leaves_the_earlier_results_and_no_new_folder(tmp_path):
    (tmp_path / "a").write_text("earlier")
    for folder in (tmp_path, tmp_path / "new" / "deeper"):
        with pytest.raises(ZeroDivisionError), staged(folder, ["a"]) as stage:
            (stage / "a").write_text("half")
            raise ZeroDivisionError
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "earlier"}


def test_an_input_is_not_overwritten_under_another_name(tmp_path):
    (tmp_path / "a").touch()
    (tmp_path / "link").symlink_to("a")
    with pytest.raises(ConnectorError, match="is an input"):
        staged(tmp_path, ["a"], [str(tmp_path / "link")]).__enter__()
