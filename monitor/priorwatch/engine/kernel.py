"""Compiling the learner's recursions.

Each stage of the learner is one kernel that walks a batch of blocks in order, and keeps its state
in arrays whose first axis is the segment. Two cautions for whoever edits one. Numba's cache notices
edits only to a kernel's own file, so clear ``__pycache__`` after changing what others import. And a
kernel holds no inner function: inlining one makes Numba drop stores to arrays from a tuple.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

BLOCK = 32
"""Rows in a full block. A product of this many likelihood ratios stays within a float."""


def kernel(function: F, *, inline: bool = False) -> F:
    """Compile ``function`` on its first call, and cache the machine code on disk."""
    from numba import njit

    # Kernels allocate nothing, so they do without reference counts, which cost more than the maths.
    # Fast maths is left off: with it, a sum's last digit depends on where its arrays lie in memory.
    options = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    options["forceinline"] = inline
    try:
        return cast(F, njit(cache=True, **options)(function))
    except RuntimeError:  # Nowhere to write, as in a read-only container: compile at each start.
        return cast(F, njit(**options)(function))


def inlined(function: F) -> F:
    """A kernel that others call for every row, where the call costs more than the work."""
    return kernel(function, inline=True)
