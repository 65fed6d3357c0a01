"""Writes result files whole or not at all, and never over an input."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from verifier.errors import BadInputError


def check_target(path: Path, inputs: Iterable[Path]) -> None:
    """Call it before the work starts, so that a mistake in the path costs no time."""
    with _reporting(path):
        if not path.resolve().parent.is_dir():
            raise BadInputError(f"the directory {path.parent} does not exist", path)
        if path.exists() and not path.is_file():
            raise BadInputError("this is not a regular file", path)
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise BadInputError("this file is an input; choose another name for the result", path)


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    target = path.resolve()
    with _reporting(path), tempfile.TemporaryDirectory(dir=target.parent, prefix=".verifier-") as scratch:
        draft = Path(scratch, "draft")
        with draft.open("w", encoding="utf-8", newline="\n") as file:
            yield file
        draft.replace(target)


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInputError(f"cannot write this file: {error.strerror}", path) from error
