"""What reading a log gives."""

from dataclasses import dataclass
from pathlib import Path

from verifier.core.trace.table import Table
from verifier.runtime.arrays import Flags, Floats, Indices


@dataclass(frozen=True)
class Unreadable:
    line: int
    column: str
    text: str


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows that give a number for every required quantity."""

    path: Path
    values: Floats
    """[rows, quantities]: the double nearest to each cell. NaN where one that is not required is missing."""
    required: Flags
    """[quantities]"""
    lines: Indices
    """The line on which each row starts, counting from 1."""
    table: Table
    """All observations, with the skipped ones, and with the columns that say how they follow each other."""
    kept: Flags
    """[observations]: it is among the rows."""
    gaps: int
    """Required cells that are empty or marked as missing."""
    unreadable: int
    """Required cells that hold something other than a finite number, or are of bad quality."""
    unreadable_examples: tuple[Unreadable, ...]

    @property
    def found(self) -> tuple[bool, ...]:
        """For each quantity: the log has a column for it."""
        return tuple(i in self.table.readings for i in range(self.values.shape[1]))

    @property
    def skipped(self) -> int:
        return len(self.kept) - len(self.lines)

    @property
    def description(self) -> str:
        """How the file was read, in one line."""
        rows = "1 row" if len(self.lines) == 1 else f"{len(self.lines):,} rows"
        return f"{self.path}: read {rows} from {'; '.join(self.table.remarks)}"

    @property
    def warnings(self) -> tuple[str, ...]:
        """Audits store these words."""
        text = (
            f"{self.path}: skipped {self.skipped:,} of {len(self.kept):,} rows "
            f"(gaps: {self.gaps:,}, unreadable cells: {self.unreadable:,})"
        )
        doubts = (f"{self.path}: {warning}" for warning in self.table.warnings)
        return (text + first_of(self.unreadable_examples), *doubts) if self.skipped else ()


def first_of(examples: tuple[Unreadable, ...]) -> str:
    """Words the end of a message about unreadable cells."""
    if not examples:
        return ""
    return f"; line {examples[0].line} has {examples[0].text!r} for {examples[0].column}"
