"""Sets up the garbage collector of a process that is ours: the command line's, or a worker's."""

import gc
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_FEW_MODULES = 10
"""If no more were imported since the last collection, the new objects are the job's own."""


def collect_rarely() -> None:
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
