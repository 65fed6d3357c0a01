"""A disk cache of kernels that loads no outdated or damaged code. It rests on numba's private classes.

Each file holds one kernel for one signature and one kind of processor, and is named for those and for the
digest of its source. So there is no index that could point to the wrong file.
"""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_PYTHON = f".py{sys.version_info.major}{sys.version_info.minor}{getattr(sys, 'abiflags', '')}."
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LONGEST_WAIT_SECONDS = 60
"""Another process that compiles one kernel for longer may have been suspended, so this one compiles too."""


class _CheckedFiles:
    """Stands in for numba's index and data files. A file begins with a checksum of its name and content."""

    def __init__(self, folder: Path, stem: str) -> None:
        self._folder, self._stem = folder, stem

    def path(self, key: Any) -> Path:
        return self._folder / f"{self._stem}{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.kernel"

    def load(self, key: Any) -> Any:
        """Returns None if the file is missing, damaged, or was saved under another key."""
        path = self.path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, content):
            return None
        saved_key, compiled = pickle.loads(content)
        return compiled if saved_key == key else None

    def save(self, key: Any, compiled: Any) -> None:
        path, content = self.path(key), dumps((key, compiled))
        draft = path.with_suffix(f".{os.getpid()}")
        try:
            draft.write_bytes(_checksum(path, content) + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Keeps one kernel's machine code, and deletes what other source has left of it."""

    def __init__(self, function: Callable[..., Any], digest: str, on_miss: Callable[[], None]) -> None:
        super().__init__(function)
        self._kernel = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._stem = f"{self._kernel}-{digest[:16]}{_PYTHON}"
        self._cache_file = _CheckedFiles(Path(self.cache_path), self._stem)
        self._locks, self._on_miss = ExitStack(), on_miss

    def is_saved(self) -> bool:
        return any(Path(self.cache_path).glob(f"{self._stem}*.kernel"))

    def provide(self, load_or_compile: Callable[[Any], Any], signature: Any) -> Any:
        """Keeps the lock that loading takes until the kernel is there, or has failed."""
        with global_compiler_lock, self._locks:
            return load_or_compile(signature)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it needs for compiling, which takes a quarter of a second.
        rtsys.initialize(context)
        if (compiled := self._load_overload(signature, context)) is not None:
            return compiled
        # One process compiles, and the others wait for it. Locks follow calls, so none waits in a circle.
        self._on_miss()
        self._lock(self._cache_file.path(self._index_key(signature, context.codegen())).with_suffix(".lock"))
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # The disk is full. The kernel runs all the same.
            super().save_overload(signature, compiled)
            for file in Path(self.cache_path).glob(f"{self._kernel}-*{_PYTHON}*"):
                if not file.name.startswith(self._stem):
                    file.unlink(missing_ok=True)

    def _lock(self, path: Path) -> None:
        from filelock import FileLock

        with suppress(OSError, NotImplementedError):  # The wait is over, or this disk has no locks.
            self._locks.enter_context(FileLock(path, timeout=_LONGEST_WAIT_SECONDS))
