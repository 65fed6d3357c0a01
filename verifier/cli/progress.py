"""Progress and messages on stderr."""

import logging
import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from verifier.budget import OptionKeywords

FIRST_LINE_SECONDS, LOG_INTERVAL = 2.0, 10.0
"""When stderr is not a terminal, as in CI, the pause between lines doubles from the first to the second."""


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar swaps sys.stderr to keep messages above itself.
        print(record.getMessage(), file=sys.stderr)


@contextmanager
def showing_messages() -> Iterator[None]:
    """Shows the library's warnings, and its notes on how it read a file."""
    logger, handler = logging.getLogger("verifier"), _MessageHandler()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def showing_progress() -> Iterator[Callable[[str, float], None]]:
    """Gives the `progress` callback that the library's functions take."""
    if start := _start_lines.get():
        start.has_ended.set()
    if not sys.stderr.isatty():
        with _Lines().running() as lines:
            yield lines.report
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True) as display:
        bar = display.add_task("loading", total=1)
        yield lambda task, share: display.update(bar, description=task, completed=min(share, 0.994))


@contextmanager
def with_progress(options: "OptionKeywords") -> Iterator["OptionKeywords"]:
    """Gives the options with that callback among them."""
    with showing_progress() as progress:
        yield {**options, "progress": progress}


@contextmanager
def showing_start() -> Iterator[None]:
    """Says that a command is still loading, until it shows its own progress."""
    with _Lines().running() as lines:
        token = _start_lines.set(lines)
        try:
            yield
        finally:
            _start_lines.reset(token)


class _Lines:
    """Prints the last progress that was reported. It has its own thread, so a long step cannot silence it."""

    def __init__(self) -> None:
        self.has_ended, self._latest = threading.Event(), ("loading", 0.0)

    def report(self, task: str, share: float) -> None:
        self._latest = task, share

    @contextmanager
    def running(self) -> Iterator["_Lines"]:
        thread = threading.Thread(target=self._print_now_and_then, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self.has_ended.set()
            thread.join()

    def _print_now_and_then(self) -> None:
        pause = FIRST_LINE_SECONDS
        while not self.has_ended.wait(pause):
            (task, share), pause = self._latest, min(2 * pause, LOG_INTERVAL)
            with suppress(OSError):
                print(f"{task}: {math.floor(share * 1000) / 10}%", file=sys.stderr, flush=True)


_start_lines = ContextVar[_Lines | None]("start_lines", default=None)
