"""Settings that suit a process which runs one command and ends. The library never makes them."""

import atexit
import gc
import os
import sys
from pathlib import Path

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_FEW_MODULES = 10
"""If no more were imported since the last collection, the new objects are the command's own."""


def set_up_process() -> None:
    """Sets up BLAS, the garbage collector and the standard streams. Call it before numpy loads."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, as by `>&-`.
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    # Our own threads fill the cores, and `--jobs` counts them. Those of OpenBLAS would spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Or pydantic reads the entry points of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.callbacks.append(_ImportFreezer())
    # Python would take every module apart at exit, object by object. Files are closed before that.
    atexit.register(gc.freeze)


class _ImportFreezer:
    """Hides from the garbage collector the objects that imports have made, as they live to the end."""

    def __init__(self) -> None:
        self._modules = len(sys.modules)

    def __call__(self, phase: str, _: object) -> None:
        if phase == "start" and len(sys.modules) > self._modules + _FEW_MODULES:
            gc.freeze()
        self._modules = len(sys.modules)
