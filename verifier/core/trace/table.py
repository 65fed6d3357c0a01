"""The observations of a log, column by column, whatever its format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.titles import Titles, name_and_unit
from verifier.runtime.arrays import Flags, Floats, Indices


@dataclass(frozen=True, eq=False)
class Table:
    """The observations of a log. A cell is null if its header lacks that column."""

    readings: dict[int, pl.Series]
    """The cells of each quantity that the log has. One that cannot be trusted holds the reason instead."""
    others: dict[str, pl.Series]
    """The other columns, by title."""
    lines: Indices
    headers: Indices
    """For each row: the number of the header that it stands under."""
    remarks: tuple[str, ...]
    """How it was read."""
    separator: str = ""
    decimal: str | None = None
    """The mark, if the format has only one."""
    units: dict[str, str] = field(default_factory=dict)
    """By title: what a row of units says."""
    roles: dict[str, list[str]] = field(default_factory=dict)
    """The titles of the columns that have each role."""
    clocks: dict[str, Floats] = field(default_factory=dict)
    """The `time` and the `step` of each row, if the log has them."""
    reading_lines: dict[int, Indices] = field(default_factory=dict)
    """In long format: the line of each reading."""

    def __len__(self) -> int:
        return len(self.lines)

    def text(self, title: str) -> pl.Series:
        return self.others[title].cast(pl.String, strict=False).str.strip_chars()

    @property
    def unplaced(self) -> list[str]:
        """The titles of the other columns that have no role."""
        used = {title for titles in self.roles.values() for title in titles}
        return [title for title in self.others if title not in used]

    def take(self, rows: Indices) -> "Table":
        return replace(
            self,
            readings={i: cells.gather(rows) for i, cells in self.readings.items()},
            others={title: cells.gather(rows) for title, cells in self.others.items()},
            lines=self.lines[rows],
            headers=self.headers[rows],
            clocks={role: values[rows] for role, values in self.clocks.items()},
        )

    def noting(self, remark: str) -> "Table":
        return replace(self, remarks=(*self.remarks, remark))


def overwritten(cells: pl.Series, rows: Flags, text: str | pl.Series) -> pl.Series:
    """Puts words in place of readings, which makes them unreadable and says why."""
    if not rows.any():
        return cells
    words = pl.lit(text) if isinstance(text, str) else text
    return pl.select(pl.when(pl.Series(rows)).then(words).otherwise(cells.cast(pl.String))).to_series()


def matches(text: pl.Series, pattern: str) -> Flags:
    return text.str.contains(pattern).fill_null(False).to_numpy()


def numbered(columns: Sequence[pl.Series], rows: int) -> Indices:
    """Numbers the distinct combinations of labels as they first appear."""
    if not columns:
        return np.zeros(rows, np.int64)
    labels = pl.DataFrame({str(k): cells for k, cells in enumerate(columns)})
    first = labels.with_row_index().select(pl.col("index").min().over(labels.columns).rank("dense"))
    return first.to_series().to_numpy().astype(np.int64) - 1


def parquet_table(frame: pl.DataFrame, quantities: Sequence[Quantity], layout: TraceSection) -> Table:
    titles = Titles(frame.columns, layout)
    cells, lines = [*map(_scalars, frame.get_columns())], np.arange(1, len(frame) + 1)
    placed = titles.place(quantities, "column", None)
    readings = {i: cells[c] for i, c in placed.items()}
    others = {title: cells[c] for c, title in other_titles(titles, placed, layout).items()}
    return Table(readings, others, lines, np.zeros_like(lines), ("Parquet",), decimal=".")


def _scalars(cells: pl.Series) -> pl.Series:
    """Returns a Parquet column as numbers or text."""
    if isinstance(cells.dtype, pl.List | pl.Array):
        cells = cells.arr.to_list() if isinstance(cells.dtype, pl.Array) else cells
        if (cells.list.len() <= 1).all():
            return _scalars(cells.list.first())
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        return pl.repeat("not a single value", len(cells), eager=True)
    if isinstance(cells.dtype, pl.Duration):
        return cells.dt.total_microseconds() / 1e6
    if isinstance(cells.dtype, pl.Datetime):
        cells = cells.dt.epoch("us").cast(pl.Datetime("us"))
    return cells if cells.dtype.is_numeric() else cells.cast(pl.String).fill_null("")


def other_titles(titles: Titles, placed: dict[int, int], layout: TraceSection) -> dict[int, str]:
    """Gives each further column a title of its own.

    A `Unit` after an input, or one of several called `Quality`, is named for the column before it.
    """
    clocks = {c for role in ("time", "step") if getattr(layout, role) for c in titles.with_role(role)}
    taken = ({*placed.values()} - clocks) | titles.ignored
    qualities = [] if layout.quality else titles.with_role("quality", placed.values())
    found: dict[str, int] = {}
    for c, title in enumerate(titles.cells):
        is_own_quality = c in qualities and titles.cells.count(title) > 1
        is_own_unit = c - 1 in placed.values() and title.lower() in ("unit", "units", "uom")
        if c and (is_own_quality or is_own_unit):
            title = f"{name_and_unit(titles.cells[c - 1])[0]} {title}"
        if not title or title in found:
            title = f"{title} (column {c + 1})".lstrip()
        if c not in taken:
            found[title] = c
    return {c: title for title, c in found.items()}


def setting(key: str, title: str) -> str:
    """Words the entry of the spec that gives a column a role."""
    plain = title if re.fullmatch(r"\w[\w .]*", title) else '"{}"'.format(title.replace('"', "'"))
    return f"`trace: {{{key}: {plain}}}`"
