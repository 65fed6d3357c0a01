"""Reads the means and deviations of `normalize` from a JSON or npz file."""

import json
import math
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from verifier.core.spec.named_files import DataFiles
from verifier.core.spec.names import abridge, suggest
from verifier.core.spec.numbers import MAX_EXPONENT, read_number
from verifier.core.spec.variables import InputSection, Normalization
from verifier.runtime.errors import BadInputError

MAX_BYTES = 5_000_000
"""Of the file, and of an npz file's arrays once unpacked."""
_KEYS = ["mean", "std", "var", "epsilon", "clip"]
_FOR_ALL = ("epsilon", "clip")
"""These may be one number for all inputs."""


def with_statistics(inputs: Mapping[str, InputSection], files: DataFiles) -> dict[str, InputSection]:
    """Gives the inputs that name a file its entries, in their order."""
    readers, filled = defaultdict[str, dict[str, Normalization]](dict), dict(inputs)
    for name, section in inputs.items():
        if section.normalize and section.normalize.file is not None:
            readers[section.normalize.file][name] = section.normalize
    for file, written in readers.items():
        path = files.find(file)
        try:
            for name, numbers in zip(written, _entries(_arrays(path), [*written]), strict=True):
                normalize = _normalization(name, written[name], numbers)
                filled[name] = inputs[name].model_copy(update={"normalize": normalize})
        except BadInputError as error:
            raise BadInputError(error.problem, path) from None
    return filled


def _arrays(path: Path) -> dict[str, Any]:
    """Reads the named arrays. No code in the file is ever run."""
    try:
        _require_small(path.stat().st_size)
        if path.suffix.lower() == ".json":
            if not isinstance(found := json.loads(path.read_bytes(), parse_float=str, parse_int=str), dict):
                raise ValueError('expected {"mean": [...], "std": [...]}')
            return found
        with zipfile.ZipFile(path) as archive:
            _require_small(sum(member.file_size for member in archive.infolist()))
        with np.load(path) as arrays:
            return dict(arrays)
    except BadInputError:
        raise
    except Exception as error:  # A damaged archive gives errors of a dozen unrelated types.
        raise BadInputError(f"cannot be read as named lists of numbers: {error}") from None


def _require_small(size: int) -> None:
    if size > MAX_BYTES:
        raise BadInputError(f"statistics may take at most {MAX_BYTES:,} bytes")


def _entries(arrays: Mapping[str, Any], names: list[str]) -> list[dict[str, Fraction]]:
    """Returns the numbers of each input by their keys."""
    entries: list[dict[str, Fraction]] = [{} for _ in names]
    for key, array in arrays.items():
        if key not in _KEYS:
            raise BadInputError(f"unknown key {key!r}; {suggest(key, _KEYS)}")
        values = np.array(array, object).ravel().tolist()
        if len(values) != len(names) and not (key in _FOR_ALL and len(values) == 1):
            problem = f"`{key}` has {len(values)} number(s), but {len(names)} input(s) name this file"
            raise BadInputError(f"{problem} ({abridge(names)})")
        for name, entry, value in zip(names, entries, values * (len(names) // len(values)), strict=True):
            try:
                is_binary = isinstance(value, float) and abs(value) < 10.0**MAX_EXPONENT
                entry[key] = Fraction(value) if is_binary else read_number(value)
            except BadInputError:
                raise BadInputError(
                    f"`{key}` of {name} is {str(value)[:40]!r}, not a finite number"
                ) from None
    if {*arrays} - {"clip"} not in ({"mean", "std"}, {"mean", "var", "epsilon"}):
        raise BadInputError("give `mean` with either `std`, or `var` and `epsilon`")
    return entries


def _normalization(name: str, written: Normalization, numbers: Mapping[str, Fraction]) -> Normalization:
    std, clip = numbers.get("std"), numbers.get("clip")
    if std is None:
        std = Fraction(math.sqrt(max(float(numbers["var"]) + float(numbers["epsilon"]), 0)))
    if std <= 0 or (clip is not None and clip <= 0):
        raise BadInputError(f"the {'deviation' if std <= 0 else 'clip'} of {name} must be greater than 0")
    if clip and written.clip not in (None, (-clip, clip)):
        raise BadInputError(f"the spec gives {name} another `clip` than this file; keep one")
    limits = (-clip, clip) if clip else written.clip
    return written.model_copy(update={"mean": numbers["mean"], "std": std, "clip": limits})
