"""What every reader yields."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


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


def distinct_names(names: list[str]) -> list[str]:
    """Name the nameless columns, and number the repeats.

    >>> distinct_names(["", "a", "a"])
    ['column_1', 'a', 'a_2']
    """
    distinct: dict[str, None] = {}
    taken = set(names)
    for position, given in enumerate(names, 1):
        name = stem = given or f"column_{position}"
        copy = 1
        while name in distinct or (name != given and name in taken):
            copy += 1
            name = f"{stem}_{copy}"
        distinct[name] = None
    return list(distinct)
