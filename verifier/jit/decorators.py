"""The decorators for compiled code.

No kernel uses fastmath or allocates: the caller passes every array in. `pipeline`, `lowering` and `cache` use
numba's private classes, to compile and load sooner and to do without reference counts. If those are missing
or do not work, plain `njit` takes their place, with the same results. It keeps nothing for later runs,
because numba's own cache loads damaged code, and watches only a kernel's own file for changes.
"""

import hashlib
import inspect
import logging
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core import event

from verifier.runtime.arrays import Indices
from verifier.runtime.clock import clock

Function = TypeVar("Function", bound=Callable[..., Any])

NEWEST_TESTED_NUMBA = (0, 68)
"""A later one must first compile and cache a small kernel. Raise this once tests/jit passes with it."""
_OPTIONS = {"nogil": True, "error_model": "numpy"}
_PRIVATE_OPTIONS = _OPTIONS | {"_nrt": False, "no_cfunc_wrapper": True}
_plain = partial(numba.njit, **_OPTIONS)


def kernel(function: Function) -> Function:
    """Compiles an entry point, which Python calls and which is cached together with all that it calls."""
    if numba.config.DISABLE_JIT:
        return function
    decorator = _private_kernel if USES_PRIVATE_CLASSES else _plain
    return cast(Function, decorator(function))


def routine(function: Function, forceinline: bool = False) -> Function:
    """Compiles a function that only compiled code calls.

    Numba is always told whether to inline it. Otherwise it inlines all that an `inline` routine reaches.
    """
    decorator = _private_routine if USES_PRIVATE_CLASSES else _plain
    return cast(Function, decorator(function, forceinline=forceinline))


def inline(function: Function) -> Function:
    """Compiles a small routine that is merged into its callers."""
    return routine(function, forceinline=True)


def _private_routine(function: Callable[..., Any], **options: Any) -> Any:
    from verifier.jit.pipeline import RoutineCompiler

    options |= _PRIVATE_OPTIONS
    compiled = numba.njit(function, pipeline_class=RoutineCompiler, no_cpython_wrapper=True, **options)
    # Numba would compile it again for each constant that is passed to it.
    resolve = compiled.get_call_template
    compiled.get_call_template = lambda given, named: resolve([*map(numba.types.unliteral, given)], named)
    return compiled


def _private_kernel(function: Callable[..., Any]) -> Any:
    from verifier.jit.cache import KernelCache
    from verifier.jit.pipeline import KernelCompiler

    compiled = numba.njit(function, pipeline_class=KernelCompiler, **_PRIVATE_OPTIONS)
    with suppress(RuntimeError):  # No folder can be written to, so each run compiles.
        compiled._cache = KernelCache(function, _source_digest(function.__module__), _announce_compiling)
        compiled.compile = partial(compiled._cache.provide, compiled.compile)
    return compiled


@cache
def _source_digest(root: str) -> str:
    """Hashes this package, a module, and each of our modules that it takes compiled code or constants from.

    It is called at the import. By a kernel's first call, an upgrade may have replaced the source.
    """
    digests, waiting = {"numba": numba.__version__, "llvmlite": llvmlite.__version__}, [root]
    while waiting:
        name = waiting.pop()
        digests[name], imports = _read_module(name)
        waiting.extend(imports - digests.keys())
    return hashlib.sha256(_JIT_SOURCE + repr(sorted(digests.items())).encode()).hexdigest()


@cache
def _read_module(name: str) -> tuple[str, set[str]]:
    """Returns the digest of its source and, if it has compiled code, those of our modules that it imports."""
    source = Path(inspect.getfile(sys.modules[name])).read_bytes()
    imports = set()
    if name != __name__ and b"jit.decorators import" in source:
        imports |= {module.decode() for module in re.findall(rb"(?m)^from (verifier\.\S+)", source)}
        modules = (value.__name__ for value in vars(sys.modules[name]).values() if inspect.ismodule(value))
        imports |= {module for module in modules if module.startswith("verifier.")}
    return hashlib.sha256(source).hexdigest(), imports


@cache
def _announce_compiling() -> None:
    tested = ".".join(map(str, NEWEST_TESTED_NUMBA))
    logging.getLogger("verifier").warning(
        "Compiling for this machine. Later runs reuse the result."
        if USES_PRIVATE_CLASSES
        else f"Compiling for this machine. To reuse the result in later runs, install numba {tested}."
    )


class _ClockPauser(event.Listener):  # type: ignore[misc]
    def on_start(self, _: Any) -> None:
        clock.pause()

    def on_end(self, _: Any) -> None:
        clock.resume()


class _Announcer(event.Listener):  # type: ignore[misc]
    """Announces only our own code. What pandapower or a user compiles is not kept for later runs."""

    def on_start(self, started: Any) -> None:
        if str(started.data["dispatcher"].py_func.__module__).startswith("verifier."):
            _announce_compiling()

    def on_end(self, _: Any) -> None:
        pass


def _trial(table: Indices) -> int:
    for row in range(1, len(table)):
        table[row, -1] = _trial_routine(table[row - 1, 1])
    return int(table[-1, 1] * table.shape[1])


event.register("numba:compiler_lock", _ClockPauser())
event.register("numba:compile", _Announcer())
_JIT_SOURCE = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
USES_PRIVATE_CLASSES = True
try:
    _trial_routine, _trial_kernel = _private_routine(lambda number: number + 1), _private_kernel(_trial)
    USES_PRIVATE_CLASSES = numba.version_info.short <= NEWEST_TESTED_NUMBA or (
        _trial_kernel(np.ones((3, 2), np.int64)) == 6 and _trial_kernel._cache.is_saved()
    )
except Exception:  # A private class may be gone, or have changed in any way.
    USES_PRIVATE_CLASSES = False
