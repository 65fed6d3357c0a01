"""Results on stdout. Text is never read as markup, and nothing is cut off when the output is narrow."""

import errno
import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from verifier.runtime.errors import BadInputError

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table

PIPED_WIDTH = 200
"""Wide enough that a row of a table stays on one line for grep."""


def print_text(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python tries again at exit.
        # A closed pipe, which Windows calls an invalid argument, means that the reader has seen enough, as
        # `head` does. The exit code is then still the verdict's.
        if not isinstance(error, BrokenPipeError) and error.errno != errno.EINVAL:
            raise BadInputError(f"the result could not be written to stdout: {error.strerror}") from None


def print_json(result: Mapping[str, object]) -> None:
    """Prints strict JSON. A result that holds NaN or infinity is a fault, not output."""
    print_text(json.dumps(result, indent=2, allow_nan=False))


def show(*parts: "RenderableType") -> None:
    """Prints text and tables, one below the other."""
    from rich.console import Console
    from rich.control import strip_control_codes

    width = None if sys.stdout.isatty() or "COLUMNS" in os.environ else PIPED_WIDTH
    console = Console(markup=False, emoji=False, highlight=False, width=width)

    def rendered(part: "RenderableType") -> str:
        if isinstance(part, str):
            return f"{strip_control_codes(part)}\n"
        with console.capture() as capture:
            console.print(part)
        return capture.get()

    print_text("\n".join(line.rstrip() for line in "".join(map(rendered, parts)).splitlines()))


def table(headers: Sequence[str], rows: Iterable[Sequence["RenderableType"]], indent: int = 0) -> "Table":
    """Makes a table without borders. If all headers are empty, it has no header row."""
    from rich.table import Table

    grid = Table(box=None, show_header=any(headers), pad_edge=False, padding=(0, 1))
    for header in headers:
        grid.add_column(header, overflow="fold")
    for row in rows:
        grid.add_row(*row)
    if not indent:
        return grid
    indented = Table.grid()
    indented.add_row(" " * indent, grid)
    return indented
