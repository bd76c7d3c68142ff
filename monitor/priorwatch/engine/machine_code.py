"""Where Numba is made to differ from its defaults: it compiles less, and its cache forgives.

These extend Numba's internal classes. The tests run them on its oldest and newest allowed releases.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from glob import glob
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from numba.core import caching, codegen, compiler, config


class _EntryLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Optimised once, with all that it calls. Numba would do so three times over."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager(slp_vectorize=True)
        passes.run(self._final_module, builder)


class _InnerLibrary(_EntryLibrary):
    """Only ever linked into its callers, so it needs no machine code of its own."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Numba keeps this copy.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()


class EntryCompiler(compiler.Compiler):  # type: ignore[misc]
    """For a kernel that Python calls. Its arrays are distinct, so its loops can be vectorised."""

    _library, _distinct = _EntryLibrary, True

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = self._distinct
        self.state.library = self._library(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()
        return super().define_pipelines()


class InnerCompiler(EntryCompiler):
    """For a kernel that another calls."""

    _library, _distinct = _InnerLibrary, False


class _ReadOnly(caching.UserProvidedCacheLocator):  # type: ignore[misc]
    """An image's compiled code is of use even where it cannot be added to."""

    def ensure_cache_path(self) -> None:
        if not glob("*.nbi", root_dir=self.get_cache_path()):
            super().ensure_cache_path()


class _Located(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_ReadOnly, *caching.CompileResultCacheImpl._locator_classes)


class ForgivingCache(caching.FunctionCache):  # type: ignore[misc]
    """A cache only saves time: a file cut short by a crash, or a full disk, stops nothing."""

    _impl_class = _Located

    def __init__(self, function: Callable[..., Any], on_miss: Callable[[], None]) -> None:
        super().__init__(function)
        self._on_miss = on_miss

    def load_overload(self, *arguments: object) -> object:
        try:
            # Numba's own method first imports its whole library, which only compiling needs.
            if (found := self._load_overload(*arguments)) is not None:
                return found
        except Exception:
            with suppress(OSError):
                self.flush()
        self._on_miss()
        return None

    def save_overload(self, *arguments: object) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)

    def _index_key(self, *arguments: object) -> object:
        # Numba sees neither of these, and an upgrade leaves the last release's cache behind.
        return (*super()._index_key(*arguments), _release(), config.BOUNDSCHECK)


@cache
def _release() -> str:
    with suppress(PackageNotFoundError):
        return version("priorwatch")
    return ""
