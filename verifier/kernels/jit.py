"""The decorators for compiled code.

No kernel uses fastmath or allocates: the caller passes every array in. Without reference counts, passing
arrays and views between compiled functions costs nothing.
"""

import hashlib
import inspect
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys

from verifier.clock import clock

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_PYTHON = f".py{sys.version_info.major}{sys.version_info.minor}{getattr(sys, 'abiflags', '')}"


def kernel(function: Function) -> Function:
    """An entry point, called from Python and cached on disk together with all that it calls."""
    compiled = numba.njit(**_OPTIONS)(function)
    if not numba.config.DISABLE_JIT:
        compiled._cache = _DependencyCache(function)
    return cast(Function, compiled)


def routine(function: Function) -> Function:
    """A function that only compiled code calls."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """A small routine that is merged into its callers."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


class _DependencyCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba watches only a kernel's own file. A change to what it calls must not leave stale code running.

    So the files are named for all the source that went into them, and those of other source are never opened.
    Numba has no public way to do this. tests/kernels/test_jit.py fails if its private one changes.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        self._name_files()
        # Numba would first import all that it needs for compiling, which takes a quarter of a second.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        current = self._name_files()
        super().save_overload(signature, compiled)
        for file in Path(self.cache_path).glob(f"{current.partition('-')[0]}-*.nb[ic]"):
            if _PYTHON in file.name and not file.name.startswith(current):
                with suppress(OSError):
                    file.unlink()

    def _name_files(self) -> str:
        """Left until a kernel is called, so that no source is read for the others."""
        if not isinstance(self._cache_file, caching.IndexDataCacheFile):
            raise RuntimeError(f"numba {numba.__version__} keeps its cache in a way that is not known")
        module = self._py_func.__module__
        digest = _digest_with_imports(module)
        name = f"{module.rpartition('.')[2]}.{self._py_func.__name__}-{digest[:16]}{_PYTHON}"
        self._cache_file: Any = caching.IndexDataCacheFile(self.cache_path, name, digest)
        return name


@cache
def _digest_with_imports(root: str) -> str:
    """Hashes a module and each of our modules that it takes compiled code or constants from."""
    sources, waiting = {}, [root]
    while waiting:
        name = waiting.pop()
        sources[name] = source = Path(inspect.getfile(sys.modules[name])).read_text("utf-8")
        if name == root or "kernels.jit import" in source:
            imported = (line.split()[1] for line in source.splitlines() if line.startswith("from verifier."))
            modules = (
                value.__name__ for value in vars(sys.modules[name]).values() if inspect.ismodule(value)
            )
            ours = {*imported, *(module for module in modules if module.startswith("verifier."))}
            waiting.extend(ours - sources.keys())
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


@cache
def _announce_compiling() -> None:
    logging.getLogger("verifier").warning("Compiling for this machine. Later runs reuse the result.")


class _Listener(event.Listener):  # type: ignore[misc]
    def __init__(self, start: Callable[[], None], end: Callable[[], None]) -> None:
        self._start, self._end = start, end

    def on_start(self, _: Any) -> None:
        self._start()

    def on_end(self, _: Any) -> None:
        self._end()


event.register("numba:compiler_lock", _Listener(clock.pause, clock.resume))
event.register("numba:compile", _Listener(_announce_compiling, lambda: None))
