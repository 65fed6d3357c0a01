"""Writes the pieces of YAML that all kinds of starter spec share."""

import json
import os
from pathlib import Path

from verifier.core.spec.named_files import DataFiles
from verifier.core.spec.statistics import with_statistics
from verifier.core.spec.variables import InputSection, Normalization
from verifier.runtime.errors import BadInputError

DEFAULT_CLIP = 10
"""That of Stable-Baselines3's VecNormalize."""


def quoted(text: str) -> str:
    """Quotes the text as a JSON string, which is valid YAML too."""
    return json.dumps(text, ensure_ascii=False)


def location(file: Path, spec: Path) -> str:
    """Returns the path by which the spec names the file."""
    absolute = file.parent.resolve() / file.name
    try:
        return Path(os.path.relpath(absolute, spec.parent.resolve())).as_posix()
    except ValueError:  # On another drive.
        return absolute.as_posix()


def model_entry(model: Path, spec: Path, output: str | None) -> str:
    file = quoted(location(model, spec))
    return file if output is None else f"{{file: {file}, output: {quoted(output)}}}"


def statistics_entry(path: Path, count: int, spec: Path) -> tuple[str, list[Normalization], list[str]]:
    """Returns the value of `normalize` for a file of statistics, each input's numbers, and any guess."""
    if path.suffix.lower() not in (".json", ".npz"):
        remedy = "docs/specs.md shows how to write one from a VecNormalize"
        raise BadInputError(f"--normalize takes a .json or .npz file; {remedy}", path)
    if not path.is_file():
        raise BadInputError("there is no such file of statistics", path)
    section = InputSection.model_construct(normalize=Normalization(file=path.name))
    inputs = with_statistics({f"input {i + 1}": section for i in range(count)}, DataFiles(path))
    entries, written = (
        [each.normalize for each in inputs.values() if each.normalize],
        quoted(location(path, spec)),
    )
    if entries[0].clip is not None:
        return written, entries, []
    entries = [each.model_copy(update={"clip": (-DEFAULT_CLIP, DEFAULT_CLIP)}) for each in entries]
    guess = f"the normalised inputs are clipped at {DEFAULT_CLIP}, as VecNormalize does"
    return f"{{file: {written}, clip: {DEFAULT_CLIP}}}", entries, [guess]
