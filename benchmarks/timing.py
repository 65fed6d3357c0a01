"""What the benchmarks share. It imports no numpy, so that they can still limit its threads."""

import os
import sys
import time
from importlib import import_module
from pathlib import Path


def best_time(work, clock=time.process_time, runs=3):
    """The last result and the shortest time, of at least this many runs and a third of a second."""
    times = []
    while len(times) < runs or sum(times) < 0.3:
        start = clock()
        result = work()
        times.append(clock() - start)
    return result, min(times)


def seconds_text(seconds):
    return f"{seconds * 1000:.2g} ms" if seconds < 0.0995 else f"{seconds:.{2 if seconds < 10 else 0}f} s"


def import_yardstick(name, cache):
    """A module of the corpus's yardsticks. Their compiled code goes to `cache`, and not into the corpus."""
    import numba

    sys.path.append(str(Path(os.environ["VERIFIER_CORPUS"], "yardsticks").resolve()))
    before = sys.dont_write_bytecode, numba.config.CACHE_DIR
    sys.dont_write_bytecode, numba.config.CACHE_DIR = True, str(cache)
    try:
        return import_module(name)
    finally:
        sys.dont_write_bytecode, numba.config.CACHE_DIR = before
