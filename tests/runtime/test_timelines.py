import numpy as np
import pyarrow.parquet as pq

from priorwatch.engine.records import Timeline
from priorwatch.engine.rows.events import Coded
from priorwatch.runtime.timelines import TimelineTable
from priorwatch_connectors.files.tables import TableWriter


def test_blocks_that_waited_come_out_whole_and_in_order_by_model(tmp_path):
    rows = np.arange(600_000)
    with TableWriter(path := tmp_path / "timeline.parquet") as writer:
        table = TimelineTable(writer)
        for part in np.split(rows, 500):
            segments = Coded(part % 3 - 1, ["de", "fr"])
            table.add([Timeline("b", {"row": part}, segments), Timeline("a", {"row": part}, None)])
        table.finish()

    assert pq.read_table(path).to_pydict() == {
        "model": ["a"] * len(rows) + ["b"] * len(rows),
        "segment": [None] * len(rows) + [(None, "de", "fr")[row % 3] for row in rows],
        "row": rows.tolist() * 2,
    }


def test_small_models_that_are_written_together_keep_their_own_segments_and_columns(tmp_path):
    rows = np.arange(2)
    with TableWriter(path := tmp_path / "timeline.parquet") as writer:
        table = TimelineTable(writer)
        table.add([Timeline("d", {"row": rows}, Coded(rows - 1, ["it"]))])
        table.add([Timeline("b", {"row": rows}, Coded(rows, ["de", "fr"]))])
        table.add([Timeline("c", {"other": rows}, None), Timeline("a", {"row": rows}, None)])
        table.add([Timeline("ab", {"row": rows}, Coded(rows * 0, ["es"]))])
        table.finish()

    assert pq.read_table(path).to_pydict() == {
        "model": ["a", "a", "ab", "ab", "b", "b", "c", "c", "d", "d"],
        "segment": [None, None, "es", "es", "de", "fr", None, None, None, "it"],
        "row": [0, 1, 0, 1, 0, 1, None, None, 0, 1],
        "other": [None] * 6 + [0, 1, None, None],
    }
