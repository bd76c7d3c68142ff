"""An input's values as bins, which is all that is ever kept or sent of them.

A value becomes one byte: its bin, and two bits of a hash, by which one repeated value can be told
from many in the same bin.
"""

from bisect import bisect_right
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from priorwatch.arrays import Bools, Floats, Ints
from priorwatch.engine.rows.events import Coded, InputColumns

Bytes = NDArray[np.uint8]

MISSING, ODD, HUGE, TINY, ZERO, FIRST = range(6)
"""``ODD`` is text among numbers, or a category that has no bin. The others start at ``FIRST``."""
HASH_BITS = 2
MOST_BINS = 63
UNREAD = 255
"""The byte of every input of a row whose inputs were not looked at."""
_MIXER = np.uint32(0x9E3779B1)


class Binning(NamedTuple):
    """How one input is binned. Numbers are compared in single precision, however they were saved.

    >>> age = Binning("age", edges=(18.0, 65.0), magnitudes=(0.1, 500.0))
    >>> [age.labels[code >> HASH_BITS] for code in age.of_numbers(np.array([7, 18, np.nan, 3e3]))]
    ['under 18', '18 to 65', 'missing', 'far too large']
    """

    name: str
    categories: tuple[str, ...] = ()
    edges: tuple[float, ...] = ()
    """A common value has a bin to itself, between it and the next number."""
    magnitudes: tuple[float, float] = (0.0, 0.0)
    """Sizes outside these are ``TINY`` or ``HUGE``."""

    @property
    def size(self) -> int:
        """How many bins it has."""
        return FIRST + (len(self.categories) or len(self.edges) + 1)

    @property
    def order(self) -> list[int]:
        """The bins of ordinary values, from the least."""
        bins = list(range(FIRST, self.size))
        if not self.categories:
            bins.insert(bisect_right(self.edges, 0), ZERO)
        return bins

    @property
    def exact(self) -> Bools:
        """Which bins hold a single value."""
        exact = np.arange(self.size) >= ZERO
        if not self.categories:
            edges = np.array(self.edges, np.float32)
            exact[FIRST:] = False
            exact[FIRST + 1 : -1] = np.nextafter(edges[:-1], np.inf) == edges[1:]
        return exact

    @property
    def labels(self) -> list[str]:
        """Each bin in words."""
        odd = "rare or new" if self.categories else "not a number"
        ranges = (self.spell(each, each) for each in range(FIRST, self.size))
        return ["missing", odd, "far too large", "far too small", "0", *(self.categories or ranges)]

    def bounds(self, first: int, last: int) -> tuple[float | None, float | None]:
        """The ends of the numbers from one bin to another; None is no end."""
        return (
            0.0 if first == ZERO else self._edge(first - FIRST - 1),
            0.0 if last == ZERO else self._edge(last - FIRST),
        )

    def _edge(self, place: int) -> float | None:
        return float(f"{self.edges[place]:.6g}") if 0 <= place < len(self.edges) else None

    def spell(self, first: int, last: int) -> str:
        """The values from one bin to another, in words."""
        if self.categories or first < ZERO:
            return self.labels[first]
        low, high = (
            None if end is None else f"{round(end, 12):,.12g}" for end in self.bounds(first, last)
        )
        if low is None:
            return "any" if high is None else f"{'at most' if self.exact[last] else 'under'} {high}"
        if high is None:
            return f"{'over' if first > FIRST and self.exact[first - 1] else 'at least'} {low}"
        return low if low == high else f"{low} to {high}"

    def read(self, columns: InputColumns, rows: Ints | None) -> Bytes:
        """The bytes of some rows, or of all."""
        if self.categories:
            return self.of_categories(columns.categories(self.name, rows))
        return self.of_numbers(columns.numbers(self.name, rows))

    def of_numbers(self, numbers: Floats) -> Bytes:
        """NaN is missing, and infinity is not a number."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = numbers.astype(np.float32) + np.float32(0)  # -0 is 0.
        bins, size = np.full(len(values), FIRST, np.uint8), np.abs(values)
        # A pass for each edge is several times as fast as a binary search for each value.
        for edge in self.edges if len(values) > 1000 else ():
            bins += (values >= np.float32(edge)).view(np.uint8)
        if len(values) <= 1000:
            bins += np.array(self.edges, np.float32).searchsorted(values, "right").astype(np.uint8)
        bits = values.view(np.uint32)
        hashed = ((bits ^ (bits >> 15)) * _MIXER >> 32 - HASH_BITS).astype(np.uint8)
        least, most = np.array(self.magnitudes, np.float32)
        # Arithmetic, since zeros are common, and a mask is slow unless it is nearly empty.
        bins -= (bins - np.uint8(ZERO)) * (values == 0).view(np.uint8)
        bins[(size < least) & (size > 0)] = TINY
        bins[size > most] = HUGE
        bins[size == np.inf] = ODD
        codes: Bytes = (bins << HASH_BITS | hashed) * (values == values).view(np.uint8)
        return codes

    def of_categories(self, values: Coded) -> Bytes:
        """A category that has no bin is not told from others, but for its hash."""
        known = {name: index << HASH_BITS for index, name in enumerate(self.categories, FIRST)}
        table = [
            known.get(name) or ODD << HASH_BITS | crc32(name.encode()) % 2**HASH_BITS
            for name in values.names
        ]
        return np.array([*table, MISSING], np.uint8)[values.codes]
