"""Add inputs to Parquet logs, in place: ``widen.py COUNT FILE...``. One in four is a category."""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

NAMES = pa.array([f"kind {k}" for k in range(12)])

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for path in sys.argv[2:]:
        table = pq.read_table(path).drop_columns("amount")
        positive = table["label"].to_numpy().astype(float)
        for index in range(int(sys.argv[1])):
            values = rng.normal(0.5 * positive)
            if index % 4 == 3:
                values = NAMES.take((2 * values + 6).clip(0, 11).astype(int))
            table = table.append_column(f"x{index}", pa.array(values))
        pq.write_table(table, path)
