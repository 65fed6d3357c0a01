"""Settings that suit a process which runs one command and ends. The library never makes them."""

import atexit
import gc
import os
import sys
from pathlib import Path

from verifier.runtime.collecting import collect_rarely


def set_up_process() -> None:
    """Sets up BLAS, the garbage collector and the standard streams. Call it before numpy loads."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, as by `>&-`.
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    # Our own threads fill the cores, and `--jobs` counts them. Those of OpenBLAS would spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Or pydantic reads the entry points of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    collect_rarely()
    # Python would take every module apart at exit, object by object. Files are closed before that.
    atexit.register(gc.freeze)
