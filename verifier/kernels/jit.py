"""The decorators for compiled code.

No kernel uses fastmath or allocates: the caller passes every array in. Without reference counts, passing
arrays and views between compiled functions costs nothing.
"""

import hashlib
import inspect
import logging
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys

from verifier.clock import clock

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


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
    """Numba watches only a kernel's own file. A change to what it calls must not leave stale code running."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it needs for compiling, which takes a quarter of a second.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        return (*super()._index_key(signature, codegen), _digest_with_imports(self._py_func.__module__))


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
