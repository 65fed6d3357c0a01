"""Shares out calls that mostly run Python, which threads cannot, among this process and loky's workers.

loky starts new interpreters, so nothing is forked and no user's script is imported again. This module adds
when to start one: only once the calls would otherwise take longer than starting does. Until then, and if a
worker cannot start or dies, this process makes the calls. An exception in a worker is raised here.
"""

import logging
import math
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from verifier.runtime import memory
from verifier.runtime.budget import SLICE_SECONDS, Budget
from verifier.runtime.collecting import collect_rarely
from verifier.runtime.frames import in_one_chunk

_MOST_WORKERS = 7
_BYTES_EACH = 1024 * memory.MEBIBYTE
_PATIENCE_SECONDS = 0.2
"""A worker takes most of a second to start, so none does for calls that are taken up this soon."""
_PAUSES_TO_GAIN, _PACE_KEPT = 4, 0.7
"""Nor for those that would all be done within this many more such pauses, at the best recent pace."""
_IDLE_CORES = 0.6
"""With less than this to spare, starting a worker only slows the threads."""
_MOST_BATCHES = 128

Context = TypeVar("Context")
"""What all calls of a job read. Each process has its own."""
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(eq=False)
class Call(Generic[Result]):
    function: Callable[..., Result]
    budget: Budget
    arguments: tuple[object, ...]
    future: Future[Result] = field(default_factory=Future)
    is_local: bool = False
    """Whether a worker has died of it, or run out of memory, so that only this process may take it."""


class ProcessPool(Generic[Context]):
    """This process and its workers. Each call's function, arguments and result must pickle."""

    def __init__(
        self,
        context: Context,
        budget: Budget,
        open_context: Callable[[], Context] | None = None,
        if_idle: bool = False,
    ) -> None:
        """A worker calls `open_context`. Without that it gets a copy of the context.

        With `if_idle`, none starts while the calls' own threads keep the cores busy.
        """
        self.context, self._open_context = context, open_context or partial(_same, context)
        self._done_here, self._busy_cores = 0, budget.jobs - _IDLE_CORES if if_idle else math.inf
        self._waiting: deque[Call[Any]] = deque()
        self._change, self._is_closed = threading.Condition(), False
        self._executors: list[Any] = []
        self._threads = [threading.Thread(target=self._feed, args=(n,)) for n in range(_workers_for(budget))]

    @property
    def size(self) -> int:
        """The most processes that may take calls, this one included."""
        return 1 + len(self._threads)

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._close()
        for thread in self._threads:
            thread.join()

    def submit(self, function: Callable[..., Result], budget: Budget, *arguments: object) -> Call[Result]:
        """Queues `function(context, budget, *arguments)`. The workers take calls in this order."""
        with self._change:
            self._waiting.append(call := Call(function, budget, arguments))
            self._change.notify_all()
        return call

    def result(self, call: Call[Result]) -> Result:
        """Makes the call, unless a worker has taken it. Then it makes others meanwhile."""
        while not call.future.done():
            if call.budget.stop.is_set():
                self._close()
            with self._change:
                if not self._waiting:
                    self._change.wait_for(lambda: self._waiting or call.future.done(), SLICE_SECONDS)
                    continue
                taken = call if call in self._waiting else self._waiting[0]
                self._waiting.remove(taken)
            taken.future.set_result(taken.function(self.context, taken.budget, *taken.arguments))
            self._done_here += 1
        return call.future.result()

    def map(
        self,
        name: str,
        function: Callable[[Context, Budget, Item], Result],
        budget: Budget,
        items: Sequence[Item],
    ) -> list[Result]:
        """Calls the function for each item, in batches, and reports its progress under `name`."""
        size, quiet = len(items) // _MOST_BATCHES + 1, replace(budget, progress=Budget.progress)
        batches = (items[first : first + size] for first in range(0, len(items), size))
        results: list[Result] = []
        for call in [self.submit(_each, quiet, function, batch) for batch in batches]:
            budget.progress(name, len(results) / len(items))
            results += self.result(call)
        return results

    def _close(self) -> None:
        with self._change:
            self._is_closed = True
            self._change.notify_all()
        while self._executors:
            self._executors.pop().shutdown(kill_workers=True)

    def _feed(self, number: int) -> None:
        """Hands calls to one worker, on a thread of its own."""
        if not self._wait_until_worthwhile(number):
            return
        call = None
        try:
            executor = self._start_worker()
            while call := self._next_call():
                settings = call.budget.seconds_left, call.budget.jobs, call.budget.seed
                self._settle(call, executor.submit(_call, call.function, settings, call.arguments))
        except Exception:  # Whatever befalls the worker, this process is still there.
            logging.getLogger("verifier").debug("A worker process was lost.", exc_info=True)
            if call is not None:
                self._put_back(call)

    def _wait_until_worthwhile(self, number: int) -> bool:
        pace = 0.0
        with self._change:
            while not self._is_closed:
                done, used, began = self._done_here, time.process_time(), time.monotonic()
                self._change.wait_for(lambda: self._is_closed, _PATIENCE_SECONDS)
                is_busy = time.process_time() - used > self._busy_cores * (time.monotonic() - began)
                pace = max(self._done_here - done, _PACE_KEPT * pace)
                if not is_busy and len(self._waiting) > number + int(_PAUSES_TO_GAIN * pace):
                    break
            return not self._is_closed

    def _start_worker(self) -> Any:
        from loky import ProcessPoolExecutor

        settings = {
            memory.VARIABLE: str(memory.room() // self.size // memory.MEBIBYTE + 1),
            "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # Or loky takes a large search for a leak.
        }
        executor = ProcessPoolExecutor(1, initializer=_detach, initargs=(os.getpid(),), env=settings)
        with self._change:
            if self._is_closed:
                executor.shutdown()
            self._executors.append(executor)
            opening = executor.submit(_open, self._open_context)
        opening.result()
        return executor

    def _next_call(self) -> Call[Any] | None:
        def first() -> Call[Any] | None:
            return next((call for call in self._waiting if not call.is_local), None)

        with self._change:
            self._change.wait_for(lambda: self._is_closed or first())
            if self._is_closed or (call := first()) is None:
                return None
            self._waiting.remove(call)
            return call

    def _settle(self, call: Call[Result], remote: Future[Result]) -> None:
        from loky.process_executor import ShutdownExecutorError, TerminatedWorkerError

        error = remote.exception()
        if isinstance(error, ShutdownExecutorError | TerminatedWorkerError | MemoryError):
            return self._put_back(call)
        with self._change:
            if error is None:
                call.future.set_result(remote.result())
            else:
                call.future.set_exception(error)
            self._change.notify_all()

    def _put_back(self, call: Call[Any]) -> None:
        with self._change:
            call.is_local = True
            self._waiting.appendleft(call)
            self._change.notify_all()


def _workers_for(budget: Budget) -> int:
    """Counts the workers that may start.

    Workers could not reach this process's cluster or checkpoint, nor share a limit on its memory.
    """
    is_limited = min(memory.chosen_limit(), memory.address_limit()) < math.inf
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    if budget.jobs == 1 or budget.cluster or budget.checkpoint or is_limited or not is_python:
        return 0
    return min(budget.jobs - 1, _MOST_WORKERS, memory.room() // _BYTES_EACH - 1)


def _same(context: Context) -> Context:
    return context


def _each(
    context: Any, budget: Budget, function: Callable[..., Result], items: Sequence[Any]
) -> list[Result]:
    return [function(context, budget, item) for item in items]


_context: Any = None
"""In a worker, its own."""


def _detach(parent: int) -> None:
    """Leaves Ctrl-C and all messages to the parent, and ends the worker if the parent is killed."""
    import psutil

    def follow_parent() -> None:
        with suppress(psutil.Error):
            while psutil.Process(parent).status() != psutil.STATUS_ZOMBIE:
                time.sleep(_PATIENCE_SECONDS)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable()
    collect_rarely()
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    threading.Thread(target=follow_parent, daemon=True).start()


@in_one_chunk
def _open(open_context: Callable[[], object]) -> None:
    global _context
    _context = open_context()


@in_one_chunk
def _call(
    function: Callable[..., Result], settings: tuple[Any, ...], arguments: tuple[object, ...]
) -> Result:
    budget = Budget.start(*settings)
    result = function(_context, budget, *arguments)
    if budget.is_out_of_memory:
        raise MemoryError  # The parent has a larger share.
    return result
