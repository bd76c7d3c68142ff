"""Compiling the learner's recursions.

Each stage of the learner is one kernel that walks a batch of blocks in order, and keeps its state
in arrays whose first axis is the segment. Two cautions for whoever edits one. Numba's cache notices
edits only to a kernel's own file, so clear ``__pycache__`` after changing what others import. And a
kernel holds no inner function: inlining one makes Numba drop stores to arrays from a tuple.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, partial, wraps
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


# Kernels allocate nothing, so they do without reference counts, which cost more than the maths.
# Fast maths is left off: with it, a sum's last digit depends on where its arrays lie in memory.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_undeclared: list[tuple[Any, Callable[..., Any], bool]] = []


def kernel(function: F, *, inline: bool = False) -> F:
    """Compile ``function`` on its first call, and cache the machine code on disk."""
    compiled = cache(partial(_entry_point, function))

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled()(*arguments)

    _undeclared.append((call, function, inline))
    return cast(F, call)


def inlined(function: F) -> F:
    """A kernel that others call for every row, where the call costs more than the work."""
    return kernel(function, inline=True)


def _begin_compiling() -> None:
    """Let kernels call each other, without the entry from Python that takes as long to compile."""
    from numba import njit, typeof
    from numba.core.compiler_lock import global_compiler_lock

    supervisor.compiling()
    with global_compiler_lock:
        while _undeclared:
            call, function, inline = _undeclared.pop()
            call.inner = njit(no_cpython_wrapper=True, forceinline=inline, **_OPTIONS)(function)
            call._numba_type_ = typeof(call.inner)


def _entry_point(function: Callable[..., Any]) -> Any:
    from numba import njit

    dispatcher = njit(nogil=True, **_OPTIONS)(function)
    if dispatcher is function:  # NUMBA_DISABLE_JIT
        return function
    prepare, cached = dispatcher.compile, False
    with suppress(RuntimeError):  # With nowhere to write, compile at each start.
        dispatcher._cache, cached = _forgiving_cache()(function), True

    def supervised(signature: object) -> object:
        with supervisor.preparing():
            if not cached:
                _begin_compiling()
            return prepare(signature)

    dispatcher.compile = supervised
    return dispatcher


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
                # Numba's own method first imports its whole library, which only compiling needs.
                if (found := self._load_overload(*arguments)) is not None:
                    return found
            except Exception:
                with suppress(OSError):
                    self.flush()
            _begin_compiling()
            return None

        def save_overload(self, *arguments: object) -> None:
            with suppress(Exception):
                super().save_overload(*arguments)

        def _index_key(self, *arguments: object) -> object:
            # Numba sees neither of these, and an upgrade leaves the last release's cache behind.
            return (*super()._index_key(*arguments), release, config.BOUNDSCHECK)

    return Forgiving
