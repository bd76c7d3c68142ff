import numpy as np
import pyarrow as pa

from priorwatch_connectors.files import rows
from priorwatch_connectors.files.rows import Fault, Rows, gathered


def block(line, values):
    column, lines = pa.array(values), np.arange(line, line + len(values))
    faults = {row: Fault("bad", "") for row, value in enumerate(values) if value is None}
    return Rows({"a": column}, lines, faults, {"a.b": column}), line / 10


def test_gathering_keeps_rows_lines_and_faults_and_stops_at_another_type():
    blocks = [block(1, [1, None]), block(3, [None, 4]), block(5, [5]), block(6, ["six"])]
    (joined, share), *rest = gathered(blocks, lambda _: 3)
    assert joined.columns["a"].to_pylist() == joined.nested["a.b"].to_pylist() == [1, None, None, 4]
    assert (joined.lines.tolist(), list(joined.faults), share) == ([1, 2, 3, 4], [1, 2], 0.3)
    assert [(each.columns["a"].to_pylist(), at) for each, at in rest] == [
        ([5], 0.5),
        (["six"], 0.6),
    ]


def test_gathering_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(rows, "GATHERED_BYTES", 16)
    blocks = [block(line, [line]) for line in range(5)]
    assert [len(each) for each, _ in gathered(blocks, lambda _: 100)] == [2, 2, 1]
