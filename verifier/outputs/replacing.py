"""Decides which existing files a result may replace. Every result file is written through `Output`.

A result replaces an empty file or an earlier result of its kind, and an incomplete result never replaces a
complete one. `force` lifts both rules. Nothing lets it replace a file that the spec or the command reads.
"""

import itertools
import logging
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

from google.protobuf.message import DecodeError

from verifier.core.onnx.files import external_files
from verifier.core.spec.document import read_document
from verifier.core.spec.named_files import beside
from verifier.core.spec.schema import validate
from verifier.core.spec.spec import Spec
from verifier.outputs.atomic import reporting, writing
from verifier.outputs.file_kinds import FileKind, Recognised, recognise
from verifier.runtime.errors import BadInputError

_log = logging.getLogger("verifier")


@dataclass(frozen=True)
class Output:
    """A file that a command is to write."""

    path: Path
    kind: FileKind | None
    """None for a file that users go on to edit, which nothing replaces without `force`."""
    spec: Spec | None = None
    inputs: Sequence[Path] = ()
    """What the command reads besides the spec's own files, such as a trace."""
    force: bool = False

    def check(self) -> "Output":
        """Refuses a path that may not be written. Call it before the work, so a mistake costs no time."""
        path = self.path
        with reporting(path):
            if not (folder := Path(os.path.realpath(path)).parent).is_dir():
                raise BadInputError(f"the directory {path.parent} does not exist", path)
            if os.path.lexists(os.path.realpath(path)) and not path.is_file():
                raise BadInputError("this is not a regular file", path)
            if not os.access(folder, os.W_OK):
                raise BadInputError("cannot write this file: its directory is read-only", path)
            if self._is_store() or (
                path.exists() and any(same_file(path, source) for source in self._read())
            ):
                raise BadInputError("this file is an input; choose another name for the result", path)
            if not self.force and _has_content(path) and (obstacle := self._obstacle()):
                remedy = "choose another name for the result, or replace it with --force"
                raise BadInputError(f"{obstacle}; {remedy}", path)
        return self

    def destination(self, stopped_by: str | None = None) -> "Output":
        """Chooses where the result goes. `stopped_by` says why it is incomplete, if it is.

        An incomplete result goes beside a complete one, as NAME.partial.EXT, with a warning.
        """
        self.check()
        if stopped_by is None or self.force or self._takes_incomplete():
            return self
        numbers = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        others = (replace(self, path=self.path.with_stem(f"{self.path.stem}.partial{n}")) for n in numbers)
        other = next(
            output for output in others if not os.path.lexists(output.path) or output._is_earlier_partial()
        )
        _log.warning(
            "%s was left as it is, because the new result is incomplete (%s). That is in %s.",
            *(self.path, stopped_by, other.path),
        )
        return other

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Opens a draft of the file. The path is checked again, since the work may have taken days."""
        with writing(self.check().path) as file:
            yield file

    def write(self, content: bytes, stopped_by: str | None = None) -> Path:
        """Writes the content to its `destination`, and returns that path."""
        with (target := self.destination(stopped_by)).open() as file:
            file.buffer.write(content)
        return target.path

    def _read(self) -> Iterator[Path]:
        yield from self.inputs
        if self.spec is not None:
            yield from files_of(self.spec)

    def _is_store(self) -> bool:
        """Tells whether this is the store's path, where every later check would read the result."""
        if self.spec is None or self.kind is FileKind.STORE:
            return False
        return same_file(self.path, default_store(self.spec.path))

    def _obstacle(self) -> str | None:
        if is_in_audit(self.path):
            return "this file is part of an audit, and was left as it is"
        if self.kind is None:
            return "this file exists and was left as it is"
        if (found := recognise(self.path)) is None:
            return f"this file exists and was left as it is, as it is not {self.kind.value} from verifier"
        if found.kind is not self.kind:
            return f"this file is {found.kind.value}, not {self.kind.value}, and was left as it is"
        return None

    def _takes_incomplete(self) -> bool:
        with reporting(self.path):
            if not _has_content(self.path):
                return True
            return self.kind is not None and recognise(self.path) == Recognised(self.kind, complete=False)

    def _is_earlier_partial(self) -> bool:
        with suppress(BadInputError):
            return self.check()._takes_incomplete()
        return False


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def is_in_audit(path: Path) -> bool:
    """Tells whether an audit's manifest lists the file, so that replacing it would void the audit."""
    real = Path(os.path.realpath(path))
    for folder in real.parents:
        if (folder / "report.schema.json").is_file() and (manifest := folder / "manifest.json").is_file():
            return real == manifest or f'"{real.relative_to(folder).as_posix()}"' in manifest.read_text(
                "utf-8", "replace"
            )
    return False


def same_file(one: Path, other: Path) -> bool:
    """Compares two paths through links and other spellings. Neither needs to exist."""
    try:
        return one.samefile(other)
    except (OSError, ValueError):
        with suppress(ValueError):
            return os.path.normcase(os.path.realpath(one)) == os.path.normcase(os.path.realpath(other))
    return False


def require_distinct(named: Sequence[tuple[str, object]]) -> None:
    """Refuses one file in two roles. What is no path is ignored."""
    paths = [(role, Path(path)) for role, path in named if isinstance(path, str | os.PathLike)]
    for (first, one), (second, other) in itertools.combinations(paths, 2):
        if same_file(one, other):
            raise BadInputError(f"this file is {first} already; choose another name for {second}", other)


def default_store(spec_path: Path) -> Path:
    return spec_path.with_suffix(".counterexamples.json")


def files_of(spec: Spec) -> Iterator[Path]:
    """Yields the spec, its data, model and weights, and the model that it names if another was loaded."""
    yield from (spec.path, *spec.data_files.values(), *spec.policy_files.values())
    yield from files_of_model(spec.model.path)
    with suppress(BadInputError):  # The spec may have been changed or removed since it was loaded.
        named = beside(spec.path, validate(read_document(spec.path)).model_files[0])
        if not same_file(named, spec.model.path) or named.parent != spec.model.path.parent:
            yield from files_of_model(named)


def files_of_model(path: Path) -> Iterator[Path]:
    """Yields a model's file, and the files that hold its external weights."""
    yield path
    with suppress(BadInputError, DecodeError, UnicodeDecodeError):  # What is not ONNX has no weights.
        yield from (path.parent / name for name in external_files(path))


def require_ending(path: Path, endings: Collection[str], for_pictures: Collection[str] = ()) -> None:
    """Refuses a path with none of these endings. The message also offers those `for_pictures`."""
    if path.suffix.lower() not in endings:
        problem = f"the file's ending picks the format, and must be one of {', '.join(endings)}"
        pictures = f", or for a picture {', '.join(for_pictures)}" if for_pictures else ""
        raise BadInputError(problem + pictures, path)
