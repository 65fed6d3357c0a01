"""Measures how much more this process may take before it would fail or be killed."""

import math
import os
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError

VARIABLE = "VERIFIER_MEMORY_MB"
MEBIBYTE = 2**20
RESERVE = 96 * MEBIBYTE
"""Kept free, to finish a slice of work and to report what was reached."""
_SMALL = 4 * MEBIBYTE
"""A request below this is not worth a look."""
_LOOK_SECONDS = 0.05
_M_ARENA_MAX = -8
_NUMPY_BYTES = 96 * MEBIBYTE
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def chosen_limit() -> float:
    """Reads the user's limit from the environment, in bytes."""
    if not (text := os.environ.get(VARIABLE, "").strip()):
        return math.inf
    with suppress(ValueError):
        if float(text) > 0:
            return float(text) * MEBIBYTE
    raise BadInputError(f"{VARIABLE} must be a number of megabytes, such as 4000, not {text!r}")


def address_limit() -> float:
    """Reads the limit of `ulimit -v`. It counts memory that is merely reserved, such as a thread's."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit


def spare_address_space() -> None:
    """Under such a limit, stops libraries from reserving space for each thread. Call it before they load."""
    if address_limit() == math.inf:
        return
    import ctypes

    for variable in ("OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    with suppress(AttributeError, OSError):  # Only glibc has this.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    # OpenBLAS takes its buffer at the first large product, and exits with 1, our `violated`, if it cannot.
    require(_NUMPY_BYTES, "starting")
    import numpy as np

    np.matmul(*np.ones((2, 256, 256)))


@cache
def _container_limit() -> float:
    for name in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            return int(Path(name).read_bytes())
    return math.inf


def room() -> int:
    """Measures the bytes that are left under the tightest limit, less the reserve."""
    with clock.paused():
        import psutil

    used = psutil.Process().memory_info()
    left = min(
        psutil.virtual_memory().available,
        min(chosen_limit(), _container_limit()) - used.rss,
        address_limit() - used.vms,
    )
    return max(int(left) - RESERVE, 0)


def address_room() -> float:
    """Measures the address space that is left for mapping files, which need not be resident."""
    if address_limit() == math.inf:
        return math.inf
    import psutil

    return max(address_limit() - int(psutil.Process().memory_info().vms) - RESERVE, 0)


def require(size: int, purpose: str) -> None:
    """Raises if an allocation would not fit. The system would grant it, and kill the process later."""
    if size >= _SMALL and size > (left := room()):
        amounts = f"needs {size / MEBIBYTE:,.0f} MB more, and {left // MEBIBYTE:,} MB are left"
        raise MemoryError(f"{purpose} {amounts}")


def reason_for(error: MemoryError) -> str:
    return f"memory ran out: {error}" if str(error) else "memory ran out"


class Watch:
    """Notices memory that fills up gradually. Cheap enough to be asked in any loop."""

    def __init__(self) -> None:
        self._next_look, self.ran_out = time.monotonic() + _LOOK_SECONDS, False

    def look(self) -> bool:
        """Tells whether memory has run out. That stays true, so callers can ask later why they stopped."""
        if not self.ran_out and (now := time.monotonic()) >= self._next_look:
            self._next_look = now + _LOOK_SECONDS
            if not room():
                self.ran_out = True
        return self.ran_out
