"""Writes result files whole or not at all, and never over an input."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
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
def adding_files(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """A scratch folder, from which these files move to `folder` if the block ends well. Each must be new."""
    with _reporting(folder):
        for name in names:
            if os.path.lexists(folder / name):
                raise BadInputError(
                    "this file exists and was left as it is; name another folder with -o", folder / name
                )
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".verifier-") as scratch:
            yield Path(scratch)
            for name in names:
                Path(scratch, name).rename(folder / name)


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInputError(f"cannot write this file: {error.strerror}", path) from error
