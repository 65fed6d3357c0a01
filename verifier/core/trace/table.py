"""The observations of a log, column by column, whatever its format."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from verifier.core.spec.names import abridge
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.cells import Cells
from verifier.core.trace.titles import Titles, name_and_unit
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.errors import BadInputError

_PLAIN = r"\w[\w .]*"
"""A text that YAML takes without quotes."""


@dataclass(frozen=True, eq=False)
class Table:
    """The observations of a log. A cell is empty if its header lacks that column."""

    readings: dict[int, Cells]
    """The cells of each quantity that the log has. One that cannot be trusted holds the reason instead."""
    others: dict[str, Cells]
    """The other columns, by title."""
    lines: Indices
    headers: Indices
    """For each row: the number of the header that it stands under."""
    remarks: tuple[str, ...]
    """How it was read."""
    separator: str = ""
    units: dict[str, str] = field(default_factory=dict)
    """By title: what a row of units says."""
    left_out: Sequence[int] = ()
    """The lines of units, limits, statistics and remarks."""
    roles: dict[str, list[str]] = field(default_factory=dict)
    """The titles of the columns that have each role."""
    declared: Sequence[str] = ()
    """The titles of the columns that the spec has a name for, but that were not asked for."""
    clocks: dict[str, Floats] = field(default_factory=dict)
    """The `time` and the `step` of each row, if the log has them."""
    period: tuple[str, str] | None = None
    """The earliest and the latest cell of the `time`, if it has time stamps."""
    reading_lines: dict[int, Indices] = field(default_factory=dict)
    """In long format: the line of each reading."""
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def unread(self) -> list[str]:
        """The titles of the other columns that have no role."""
        used = {title for titles in self.roles.values() for title in titles}
        return [title for title in self.others if title not in used]

    @property
    def unplaced(self) -> list[str]:
        """Those of them that the spec has no name for either."""
        return [title for title in self.unread if title not in self.declared]

    def filtered(self, kept: Flags) -> "Table":
        if kept.all():
            return self
        return replace(
            self,
            readings={i: cells.filtered(kept) for i, cells in self.readings.items()},
            others={title: cells.filtered(kept) for title, cells in self.others.items()},
            lines=self.lines[kept],
            headers=self.headers[kept],
            clocks={role: values[kept] for role, values in self.clocks.items()},
        )

    def distrusting(self, rows: Flags, title: str, cells: Cells, only: int | None = None) -> "Table":
        """Makes these rows' readings unreadable, or those of one quantity, for what a column says there."""
        if not rows.any():
            return self
        reasons = [f"{title}: {cell}" for cell in cells.at(rows.nonzero()[0].tolist())]
        readings = {i: c.overwritten(rows, reasons) for i, c in self.readings.items() if only in (None, i)}
        values = {each: self.others[each].overwritten(rows, reasons) for each in self.roles["value"]}
        return replace(self, readings=self.readings | readings, others=self.others | values)

    def noting(self, remark: str) -> "Table":
        return replace(self, remarks=(*self.remarks, remark))


def other_titles(titles: Titles, placed: dict[int, int], layout: TraceSection) -> dict[int, str]:
    """Gives each further column a title of its own.

    A `Unit` after an input, or one of several called `Quality`, is named for the column before it.
    """
    clocks = {c for role in ("time", "step") if getattr(layout, role) for c in titles.with_role(role)}
    taken = ({*placed.values()} - clocks) | titles.ignored
    qualities = set() if layout.quality else {*titles.with_role("quality", placed.values())}
    qualities -= {c + 1 for c in titles.with_role("time", placed.values())}  # That one is about the row.
    counts = Counter(titles.cells)
    found: dict[str, int] = {}
    for c, title in enumerate(titles.cells):
        is_own_quality = c in qualities and counts[title] > 1
        is_own_unit = c - 1 in placed.values() and title.lower() in ("unit", "units", "uom")
        if c and (is_own_quality or is_own_unit):
            title = f"{name_and_unit(titles.cells[c - 1])[0]} {title}"
        if not title or title in found:
            title = f"{title} (column {c + 1})".lstrip()
        if c not in taken and title not in layout.ignore:
            found[title] = c
    return {c: title for title, c in found.items()}


def listed_lines(numbers: Iterable[int]) -> str:
    lines = sorted(numbers)
    return f"{'lines' if len(lines) > 1 else 'line'} {abridge(map(str, lines), 8)}"


def setting(key: str, title: str, **more: str) -> str:
    """Words the entry of the spec that gives a column a role."""
    entries = (
        f"{name}: {text if re.fullmatch(_PLAIN, text) else json.dumps(text, ensure_ascii=False)}"
        for name, text in ({key: title} | more).items()
    )
    return f"`trace: {{{', '.join(entries)}}}`"


def doubt(title: str, problem: str, remedy: str, line: int | None = None) -> BadInputError:
    """Words the refusal of a column that may change the result. To ignore it always settles that."""
    advice = f"{remedy}, or write {setting('ignore', title)} in the spec"
    return BadInputError(
        f"the column {title!r} {problem}; {advice}", line=None if line is None else int(line)
    )


def role_doubt(title: str, problem: str, role: str, line: int) -> BadInputError:
    return doubt(title, problem, f"say what it is, as in {setting(role, title)}", line)
