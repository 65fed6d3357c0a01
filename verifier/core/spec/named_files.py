"""Finds the files that a spec names."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from verifier.runtime.errors import BadInputError


def beside(spec: Path, name: str) -> Path:
    """Resolves a path in a spec. One that was written on Windows must also work in CI."""
    return spec.parent / os.path.expanduser(name.replace("\\", "/"))


def plain_name(name: str) -> str:
    """Returns one spelling for `a.onnx`, `./a.onnx` and `.\\a.onnx`. It does not look at the disk."""
    first, *others = name.replace("\\", "/").split("/")
    kept = [part for part in others if part != "."]
    return "/".join(kept if first == "." and kept and kept[0][:1] not in ("", "~") else [first, *kept])


def existing(path: Path, noun: str) -> Path:
    if not os.path.isfile(path):
        raise BadInputError(f"there is no {noun} {str(path)!r}; the path is relative to the spec's folder")
    return path


@dataclass(frozen=True)
class DataFiles:
    """Numbers the files of data that a spec reads, so that an audit can keep copies of them in one folder."""

    spec: Path
    copies: Path | None = None
    """If given, each file is read from its copy in this folder."""
    prefix: str = ""
    """Of the name of each copy."""
    found: dict[str, Path] = field(default_factory=dict)
    """By the name of the copy."""
    _copy_names: dict[str, str] = field(default_factory=dict)

    def find(self, name: str) -> Path:
        return self._find(name, "-", "file")

    def find_model(self, name: str) -> Path:
        """Finds a model. Its copy has a folder of its own, in which its weight files keep their names."""
        return self._find(name, "/", "model file")

    def add_weights(self, model: str, names: Iterable[str]) -> None:
        """Adds the external data of a model that was found."""
        copy = self._copy_names[model]
        self.found.update(
            {f"{copy.rpartition('/')[0]}/{name}": self.found[copy].parent / name for name in names}
        )

    def _find(self, name: str, separator: str, noun: str) -> Path:
        copy = f"{self.prefix}{len(self._copy_names) + 1}{separator}{PureWindowsPath(name).name}"
        copy = self._copy_names.setdefault(name, copy)
        path = self.copies / copy if self.copies else beside(self.spec, name)
        return self.found.setdefault(copy, existing(path, noun))
