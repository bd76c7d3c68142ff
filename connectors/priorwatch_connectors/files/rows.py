"""What every reader yields."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from priorwatch_connectors.errors import ConnectorError

GATHERED_BYTES = 32 << 20


class Fault(NamedTuple):
    """Why a line could not be read, and how it starts."""

    reason: str
    text: str


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of one file. One that cannot be read is all nulls, with a fault."""

    columns: Mapping[str, pa.Array]
    lines: NDArray[np.int64]
    """Where each row starts in its file, from 1. For Parquet, its row number."""
    faults: Mapping[int, Fault] = field(default_factory=dict)
    nested: Mapping[str, pa.Array] = field(default_factory=dict)
    """Values from inside the columns, by the dotted paths that were asked for."""
    untyped: bool = False
    """Whether the format spells everything as text, numbers included."""

    def __len__(self) -> int:
        return len(self.lines)

    def slice(self, start: int, stop: int) -> "Rows":
        """Some of the rows, without a copy."""
        if start == 0 and stop >= len(self):
            return self
        return replace(
            self,
            columns={name: column[start:stop] for name, column in self.columns.items()},
            lines=self.lines[start:stop],
            faults={row - start: why for row, why in self.faults.items() if start <= row < stop},
            nested={name: column[start:stop] for name, column in self.nested.items()},
        )

    def take(self, rows: NDArray[np.int64]) -> "Rows":
        """The rows at these places, which may repeat."""
        faulty = np.flatnonzero(np.isin(rows, list(self.faults))).tolist()
        return replace(
            self,
            columns={name: column.take(rows) for name, column in self.columns.items()},
            lines=self.lines[rows],
            faults={place: self.faults[int(rows[place])] for place in faulty},
            nested={name: column.take(rows) for name, column in self.nested.items()},
        )


def gathered(
    blocks: Iterable[tuple[Rows, float]], enough: Callable[[Rows], int]
) -> Iterator[tuple[Rows, float]]:
    """Join a reader's blocks while their columns agree, up to the rows that the first asks for."""
    held: list[Rows] = []
    rows = room = 0
    done = 0.0
    for block, share in blocks:
        if held and _types(block) != _types(held[0]):
            yield _drain(held), done
        if not held:
            rows, room = enough(block), GATHERED_BYTES
        held.append(block)
        rows, done = rows - len(block), share
        if rows <= 0 or (room := room - sum(c.nbytes for c in block.columns.values())) <= 0:
            yield _drain(held), done
    if held:
        yield _drain(held), done


def _types(rows: Rows) -> list[list[tuple[str, pa.DataType]]]:
    return [[(name, c.type) for name, c in each.items()] for each in (rows.columns, rows.nested)]


def _drain(held: list[Rows]) -> Rows:
    blocks, held[:] = held[:], []
    if len(blocks) == 1:
        return blocks[0]
    starts = zip(accumulate(map(len, blocks), initial=0), blocks, strict=False)
    return replace(
        first := blocks[0],
        columns={n: pa.concat_arrays([b.columns[n] for b in blocks]) for n in first.columns},
        lines=np.concatenate([block.lines for block in blocks]),
        faults={start + row: why for start, block in starts for row, why in block.faults.items()},
        nested={n: pa.concat_arrays([b.nested[n] for b in blocks]) for n in first.nested},
    )


def distinct_names(
    names: list[str], is_wanted: Callable[[str], bool] = lambda _: False
) -> list[str]:
    """Name the nameless columns, and number the repeats. A wanted column may not repeat.

    >>> distinct_names(["", "a", "a"])
    ['column_1', 'a', 'a_2']
    """
    distinct: dict[str, None] = {}
    taken = set(names)
    for position, given in enumerate(names, 1):
        name = stem = given or f"column_{position}"
        if given and given in distinct and is_wanted(given):
            raise ConnectorError(f"two columns are called {given!r}")
        copy = 1
        while name in distinct or (name != given and name in taken):
            copy += 1
            name = f"{stem}_{copy}"
        distinct[name] = None
    return list(distinct)
