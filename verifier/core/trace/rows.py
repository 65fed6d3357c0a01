"""What is asked of a log, and what reading it gives."""

from dataclasses import dataclass
from pathlib import Path

from verifier.runtime.arrays import Flags, Floats, Indices


@dataclass(frozen=True)
class Quantity:
    """A column of numbers to look for."""

    name: str
    unit: str = ""
    required: bool = True
    """The log must have it, and a row without it is skipped."""


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows that give a number for every required quantity."""

    path: Path
    values: Floats
    """[rows, quantities]. NaN where one that is not required is missing."""
    found: tuple[bool, ...]
    """For each quantity: the log has a column for it."""
    lines: Indices
    """The line on which each row starts, counting from 1."""
    follows: Flags
    """The row is one step after the row before it."""
    description: str
    """How the file was read, in one line."""
    warnings: tuple[str, ...] = ()
