"""When rows of a segment or model that no reference holds begin to come, and when they stop."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from priorwatch.arrays import Bools, Ints

QUIET_ROWS = 4000
"""The fewest rows without them after which they have stopped."""
_LONGEST_GAP = 250_000
_NEVER = -(10**15)


class Sightings(Struct):
    """Rare rows would open an incident each, so the wait is four times their longest gap."""

    last: int = _NEVER
    patience: int = QUIET_ROWS

    def turns(self, rows: Ints, until: int) -> Iterator[tuple[int, int | None]]:
        """Take the ``rows`` seen before row ``until``. Gives each row at which they begin, with
        its index, and each at which they have stopped, with None. The first stop may be old news.

        >>> list(Sightings(last=0).turns(np.array([10, 5000]), 30_000))
        [(4010, None), (5000, 1), (24960, None)]
        """
        seen = np.append(self.last, rows)
        gaps = np.minimum(np.diff(seen), _LONGEST_GAP) * (seen[:-1] != _NEVER)
        patience = np.maximum.accumulate(np.append(self.patience, 4 * gaps))
        self.last, self.patience, ends = int(seen[-1]), int(patience[-1]), seen + patience
        for index in np.flatnonzero(ends <= np.append(rows, until - 1)).tolist():
            yield int(ends[index]), None
            if index < len(rows):
                yield int(rows[index]), index


def may_begin(rows: Ints) -> Bools:
    """Which of a batch's sightings could open an incident, and so must be named."""
    return np.diff(rows, prepend=_NEVER) >= QUIET_ROWS
