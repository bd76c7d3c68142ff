"""Runs the command line in this process, and reads what it wrote."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from priorwatch.cli.main import main


class Run(NamedTuple):
    status: int
    out: str
    err: str


def priorwatch(*args, status=0):
    """Run a command, and check its exit status."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        run = Run(main(list(map(str, args))), out.getvalue(), err.getvalue())
    assert run.status == status, run
    return run


def read(path):
    """A Parquet file as a table, JSON Lines as a list, or JSON as it is."""
    path = Path(path)
    if path.suffix == ".parquet":
        return pq.read_table(path)
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    return json.loads(path.read_bytes())
