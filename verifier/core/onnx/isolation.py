"""Runs unusual models in a worker process, because onnxruntime crashes on some valid files.

A crash then ends the worker alone, and a stray write cannot reach the memory of a proof.
"""

import atexit
import itertools
import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from verifier.core.onnx import session


class IsolatedSession:
    """A `Session` in the worker process, which all sessions and threads share."""

    _keys = itertools.count()

    def __init__(self, content: bytes) -> None:
        self.content, self.key = content, next(self._keys)
        weakref.finalize(self, _worker.closed.append, self.key)
        self.run([], [])

    def run(self, outputs: Sequence[str], runs: Sequence[session.Feeds]) -> list[Any]:
        answer = _worker.request(self, outputs, runs)
        if isinstance(answer, str):
            raise RuntimeError(answer)
        return answer


class _WorkerProcess:
    """Starts the process when it is needed, and again after a crash or a fork."""

    def __init__(self) -> None:
        self.closed = deque[int]()
        """Sessions that the process has yet to be told to forget."""
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._opened: set[int] = set()

    def request(
        self, caller: IsolatedSession, outputs: Sequence[str], runs: Sequence[session.Feeds]
    ) -> list[Any] | str:
        """Returns the session's results, or the text of onnxruntime's error."""
        with self._lock:
            if self._process is not None and self._process.poll() is not None:
                self.stop()
            process = self._process = self._process or _start()
            assert process.stdin is not None
            assert process.stdout is not None
            content = None if caller.key in self._opened else caller.content
            closed = [self.closed.popleft() for _ in range(len(self.closed))]
            self._opened = self._opened.difference(closed) | {caller.key}
            try:
                pickle.dump((caller.key, content, outputs, runs, closed), process.stdin)
                process.stdin.flush()
                answer: list[Any] | str = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(timeout=5)
                self.stop()
                problem = f"its process crashed, with the exit status {process.returncode}"
                raise session.CrashError(problem) from None
            except BaseException:
                self.stop()  # After an interrupt, the next caller would get this one's answer.
                raise
        return answer

    def stop(self) -> None:
        process, self._process, self._opened = self._process, None, set()
        if process is not None:
            with suppress(OSError), process:
                process.kill()


def _start() -> "subprocess.Popen[bytes]":
    settings = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.Popen(
        [sys.executable, "-P", session.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | settings,
        start_new_session=True,  # Ctrl-C ends a search like a time-out, and its last point is still replayed.
    )
    assert process.stdout is not None
    while not (process.stdout.readline() or session.READY).endswith(session.READY):
        pass  # Start-up files, such as a sitecustomize, may print.
    return process


_worker = _WorkerProcess()
atexit.register(_worker.stop)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_worker.reset)
