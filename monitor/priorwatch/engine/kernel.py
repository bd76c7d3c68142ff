"""Compiling the learner's recursions.

Each stage of the learner is one kernel that walks a batch of blocks in order, and keeps its state
in arrays whose first axis is the segment. Two cautions for whoever edits one. Numba's cache notices
edits only to a kernel's own file, so clear ``__pycache__`` after changing what others import. And a
kernel holds no inner function: inlining one makes Numba drop stores to arrays from a tuple.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from glob import glob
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


def kernel(function: F, *, inline: bool = False) -> F:
    """Compile ``function`` on its first call, and cache the machine code on disk."""
    from numba import njit

    # Kernels allocate nothing, so they do without reference counts, which cost more than the maths.
    # Fast maths is left off: with it, a sum's last digit depends on where its arrays lie in memory.
    options = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    options["forceinline"] = inline
    dispatcher = njit(**options)(function)
    if dispatcher is function:  # NUMBA_DISABLE_JIT
        return function
    prepare, cached = dispatcher.compile, False
    with suppress(RuntimeError):  # With nowhere to write, compile at each start.
        dispatcher._cache, cached = _forgiving_cache()(function), True

    def supervised(signature: object) -> object:
        with supervisor.preparing():
            if not cached:
                supervisor.compiling()
            return prepare(signature)

    dispatcher.compile = supervised
    return cast(F, dispatcher)


def inlined(function: F) -> F:
    """A kernel that others call for every row, where the call costs more than the work."""
    return kernel(function, inline=True)


@cache
def _forgiving_cache() -> Any:
    from importlib.metadata import PackageNotFoundError, version

    from numba.core import caching, config

    release = ""
    with suppress(PackageNotFoundError):
        release = version("priorwatch")

    class ReadOnly(caching.UserProvidedCacheLocator):  # type: ignore[misc]
        """An image's compiled code is of use even where it cannot be added to."""

        def ensure_cache_path(self) -> None:
            if not glob("*.nbi", root_dir=self.get_cache_path()):
                super().ensure_cache_path()

    class Located(caching.CompileResultCacheImpl):  # type: ignore[misc]
        _locator_classes = (ReadOnly, *caching.CompileResultCacheImpl._locator_classes)

    class Forgiving(caching.FunctionCache):  # type: ignore[misc]
        """A cache only saves time: a file cut short by a crash, or a full disk, stops nothing."""

        _impl_class = Located

        def load_overload(self, *arguments: object) -> object:
            try:
                if (found := super().load_overload(*arguments)) is not None:
                    return found
            except Exception:
                with suppress(OSError):
                    self.flush()
            supervisor.compiling()
            return None

        def save_overload(self, *arguments: object) -> None:
            with suppress(Exception):
                super().save_overload(*arguments)

        def _index_key(self, *arguments: object) -> object:
            # Numba sees neither of these, and an upgrade leaves the last release's cache behind.
            return (*super()._index_key(*arguments), release, config.BOUNDSCHECK)

    return Forgiving
