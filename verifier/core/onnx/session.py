"""An onnxruntime session. Run as a module, this is the worker process of `isolation`.

It imports nothing else of ours, so that the worker starts quickly.
"""

import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from typing import Any

READY = b"the worker is ready\n"
_FATAL_ONLY = 4

Feeds = Mapping[str, Any]


class CrashError(Exception):
    """The worker ended without an answer."""


class Session:
    """Runs a model on one CPU thread, with the default graph optimisations."""

    def __init__(self, content: bytes) -> None:
        # Its official builds report to their maker by default. Only the variable stops all of that, and only
        # before the import; the call covers a program that has imported it already.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        self._session = onnxruntime.InferenceSession(
            content, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )

    def run(self, outputs: Sequence[str], runs: Sequence[Feeds]) -> list[Any]:
        """Returns the list of the outputs' arrays for each set of inputs."""
        return [self._session.run(outputs, feeds) for feeds in runs]


def _serve() -> None:
    """Answers each request with the results or an error's text, until the parent closes the pipe."""
    answers, sessions = os.fdopen(os.dup(1), "wb"), dict[int, Session]()
    os.dup2(2, 1)
    answers.write(READY)
    answers.flush()
    while True:
        key, content, outputs, runs, closed = pickle.load(sys.stdin.buffer)
        for old in closed:
            sessions.pop(old, None)
        answer: list[Any] | str
        try:
            if content is not None:
                sessions[key] = Session(content)
            answer = sessions[key].run(outputs, runs)
        except Exception as error:  # onnxruntime's errors have no narrower common base.
            answer = str(error)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    try:
        _serve()
    finally:
        os._exit(0)
