"""Settings that suit a process which runs one command and ends. The library never makes them."""

import atexit
import gc
import os
import sys
from pathlib import Path

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
"""The imports make objects that live to the end. At Python's own pace each is looked through many times."""


def set_up_process() -> None:
    """Sets up BLAS, the garbage collector and the standard streams. Call it before numpy loads."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, as by `>&-`.
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    # Our own threads fill the cores, and `--jobs` counts them. Those of OpenBLAS would spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Python would take every module apart at exit, object by object. Files are closed before that.
    atexit.register(gc.freeze)
