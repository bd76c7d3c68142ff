import numpy as np
import pyarrow.parquet as pq

from priorwatch.engine.records import Timeline
from priorwatch.engine.rows.events import Coded
from priorwatch.runtime.outputs import TimelineTable
from priorwatch_connectors.files.tables import TableWriter


def test_blocks_that_waited_come_out_whole_and_in_order_by_model(tmp_path):
    rows = np.arange(50_000)
    with TableWriter(path := tmp_path / "timeline.parquet") as writer:
        table = TimelineTable(writer)
        for part in np.split(rows, 500):
            segments = Coded(part % 3 - 1, ["de", "fr"])
            table.add([Timeline("b", {"row": part}, segments), Timeline("a", {"row": part}, None)])
        table.flush()

    assert pq.read_table(path).to_pydict() == {
        "model": ["a"] * len(rows) + ["b"] * len(rows),
        "segment": [None] * len(rows) + [(None, "de", "fr")[row % 3] for row in rows],
        "row": rows.tolist() * 2,
    }
