"""Compiling the learner's recursions.

Each stage of the learner is one kernel that walks a batch of blocks in order, and keeps its state
in arrays whose first axis is the segment. Three cautions for whoever edits one:

- Numba's cache notices edits only to a kernel's own file, so clear ``__pycache__`` after changing
  what others import.
- A kernel holds no inner function: inlining one makes Numba drop stores to arrays from a tuple.
- An array that a kernel writes to must overlap no other that Python passes in the same call.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, partial, wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

BLOCK = 32
"""Rows in a full block. A product of this many likelihood ratios stays within a float."""


class Supervisor:
    """Told of compilation, which a program may want to announce, or shield from signals."""

    def preparing(self) -> AbstractContextManager[object]:
        """Entered while a kernel is compiled or read from the cache. Calls may nest."""
        return nullcontext()

    def compiling(self) -> None:
        """A kernel was not in the cache."""


supervisor = Supervisor()


# Kernels allocate nothing, so they do without reference counts, which cost more than the maths.
# Fast maths is left off: with it, a sum's last digit depends on where its arrays lie in memory.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_undeclared: list[tuple[Any, Callable[..., Any]]] = []


def kernel(function: F) -> F:
    """Compile ``function`` on its first call, and cache the machine code on disk."""
    compiled = cache(partial(_entry_point, function))

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled()(*arguments)

    _undeclared.append((call, function))
    return cast(F, call)


def _begin_compiling() -> None:
    """Let kernels call each other, without the entry from Python that takes as long to compile."""
    from numba import njit, typeof
    from numba.core.compiler_lock import global_compiler_lock

    from priorwatch.engine.machine_code import InnerCompiler

    inner = njit(
        pipeline_class=InnerCompiler, no_cpython_wrapper=True, forceinline=True, **_OPTIONS
    )
    supervisor.compiling()
    with global_compiler_lock:
        while _undeclared:
            call, function = _undeclared.pop()
            call.inner = inner(function)
            call._numba_type_ = typeof(call.inner)


def _entry_point(function: Callable[..., Any]) -> Any:
    from numba import njit

    from priorwatch.engine.machine_code import EntryCompiler, ForgivingCache

    dispatcher = njit(nogil=True, pipeline_class=EntryCompiler, **_OPTIONS)(function)
    if dispatcher is function:  # NUMBA_DISABLE_JIT
        return function
    prepare, cached = dispatcher.compile, False
    with suppress(RuntimeError):  # With nowhere to write, compile at each start.
        dispatcher._cache, cached = ForgivingCache(function, _begin_compiling), True

    def supervised(signature: object) -> object:
        with supervisor.preparing():
            if not cached:
                _begin_compiling()
            return prepare(signature)

    dispatcher.compile = supervised
    return dispatcher
