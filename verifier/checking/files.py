"""Writes result files whole or not at all, and never over an input."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from verifier.errors import BadInputError

_OPEN_FILES = "/proc/self/fd"


def check_target(path: Path, inputs: Iterable[Path]) -> None:
    """Call it before the work starts, so that a mistake in the path costs no time."""
    with _reporting(path):
        if not path.resolve().parent.is_dir():
            raise BadInputError(f"the directory {path.parent} does not exist", path)
        if path.exists() and not path.is_file():
            raise BadInputError("this is not a regular file", path)
        if path.exists() and any(source.exists() and path.samefile(source) for source in inputs):
            raise BadInputError("this file is an input; choose another name for the result", path)
        _spare_checkpoint(path)


def _spare_checkpoint(path: Path) -> None:
    if path.is_file():
        from verifier.work.checkpoint import is_checkpoint

        if is_checkpoint(path):
            raise BadInputError("this file is a checkpoint; choose another name for the result", path)


@contextmanager
def writing(path: Path) -> Iterator[TextIO]:
    _spare_checkpoint(path)  # This very run may have made it.
    target = path.resolve()
    with _reporting(path), tempfile.TemporaryDirectory(dir=target.parent, prefix=".verifier-") as scratch:
        draft, unnamed = Path(scratch, "draft"), _unnamed_file(scratch)
        with open(draft if unnamed is None else unnamed, "w", encoding="utf-8", newline="\n") as file:
            yield file
            if unnamed is not None:
                file.flush()
                _give_name(unnamed, draft)
        draft.replace(target)


def _unnamed_file(folder: str) -> int | None:
    """A draft may take gigabytes. Where it can do without a name until it is whole, a kill leaves none."""
    if sys.platform == "linux" and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _give_name(descriptor: int, path: Path) -> None:
    try:
        # Given any descriptor, Python follows the link in /proc.
        os.link(f"{_OPEN_FILES}/{descriptor}", path, src_dir_fd=descriptor)
    except OSError:
        shutil.copyfile(f"{_OPEN_FILES}/{descriptor}", path)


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
