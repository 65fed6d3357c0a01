"""Keeps the garbage collector from looking through the objects of imports again and again."""

import gc
import sys
from importlib import import_module
from types import ModuleType

from verifier.runtime.frames import in_one_chunk

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_FEW_MODULES = 10
"""If no more were imported since the last collection, the new objects are the job's own."""


@in_one_chunk
def import_without_collecting(name: str) -> ModuleType:
    """Imports a module into a user's process, and leaves the collector's settings as they were."""
    if name in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.unfreeze()  # Together they move all objects to the oldest generation, without looking at any.
        gc.enable()


def collect_rarely() -> None:
    """Sets up a process that is ours: the command line's, or a worker's."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.callbacks.append(_ImportFreezer())


class _ImportFreezer:
    """Hides from the garbage collector the objects that imports have made, as they live to the end."""

    def __init__(self) -> None:
        self._modules = len(sys.modules)

    def __call__(self, phase: str, _: object) -> None:
        if phase == "start" and len(sys.modules) > self._modules + _FEW_MODULES:
            gc.freeze()
        self._modules = len(sys.modules)
