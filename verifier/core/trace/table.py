"""Gathers the rows below a log's headers into one table, and leaves out those that are no observations."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from verifier.core.spec.names import abridge
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace import units
from verifier.core.trace.files import HEADER_ROWS, Sheet
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.times import are_stamps
from verifier.core.trace.titles import NUMERIC, Titles, cleaned, name_and_unit, simplified
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.errors import BadInputError

_TOTAL = "(grand |sub)?(totals?|sum|summe|gesamt)"
_STATISTIC = (
    r"(?i)^(\W|_|[0-9]+ ?%|eu|eng|std|st|dev(iation)?|standard|var(iance)?|average|avg|mean|median|mittelwert"
    r"|min(imum)?|max(imum)?|count|lo(w|wer)?|hi(gh)?|upper|limits?|range|alarm|span|zero|values?"
    rf"|{_TOTAL})+$"
)
"""The label of a row of limits or statistics."""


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
    is_as_written: bool = True
    """Each row below the first header is a row of the table."""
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


class _Block(NamedTuple):
    """A header, with the rows up to the next one."""

    readings: dict[int, pl.Series]
    others: dict[str, pl.Series]
    lines: Indices
    left_out: list[int]
    units: dict[str, str]


def table_of(log: Sheet | pl.DataFrame, quantities: Sequence[Quantity], layout: TraceSection) -> Table:
    """Finds the quantities under each header. Without any, all columns are among the `others`."""
    if isinstance(log, pl.DataFrame):
        titles = Titles(log.columns, layout)
        cells, lines = [*map(_scalars, log.get_columns())], np.arange(1, len(log) + 1)
        placed = titles.place(quantities, "column", None)
        others = {title: cells[c] for c, title in _other_titles(titles, placed, layout).items()}
        return Table(
            {i: cells[c] for i, c in placed.items()}, others, lines, lines * 0, ("Parquet",), decimal="."
        )
    starts, wordy = _headers(log, quantities, layout)
    blocks = [*_blocks(log, starts, wordy, quantities, layout)]
    lines = np.concatenate([block.lines for block in blocks])
    if not len(lines):
        raise BadInputError("there are no rows below the header", line=int(log.lines[log.header]))
    remarks = [log.format, f"header on {_lines(log.lines[starts].tolist())}"]
    if left_out := [line for block in blocks for line in block.left_out]:
        remarks.append(f"units, limits or statistics on {_lines(left_out)}")

    def joined(parts: list[pl.Series | None]) -> pl.Series:
        pairs = zip(parts, blocks, strict=True)
        nothing = pl.Series([None], dtype=pl.String)
        return pl.concat([nothing.new_from_index(0, len(b.lines)) if p is None else p for p, b in pairs])

    return Table(
        {i: joined([b.readings.get(i) for b in blocks]) for i in {i: 0 for b in blocks for i in b.readings}},
        {t: joined([b.others.get(t) for b in blocks]) for t in {t: 0 for b in blocks for t in b.others}},
        lines,
        np.repeat(np.arange(len(blocks)), [len(block.lines) for block in blocks]),
        tuple(remarks),
        log.separator,
        is_as_written=len(blocks) == 1 and not left_out,
        units=blocks[0].units,
    )


def _lines(numbers: Sequence[int]) -> str:
    return f"line{'s' * (len(numbers) > 1)} {abridge(map(str, numbers), 8)}"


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


def _other_titles(titles: Titles, placed: dict[int, int], layout: TraceSection) -> dict[int, str]:
    """Gives each further column a title of its own. A second `Quality` is named for the column before it."""
    named = {c for role in ("time", "step") if getattr(layout, role) for c in titles.with_role(role)}
    qualities, taken = titles.with_role("quality", placed.values()), {*placed.values()} - named
    found: dict[str, int] = {}
    for c, title in enumerate(titles.cells):
        if c and c in qualities and titles.cells.count(title) > 1 and not layout.quality:
            title = f"{name_and_unit(titles.cells[c - 1])[0]} {title}"
        if c not in taken and c not in titles.ignored:
            found[f"{title} (column {c + 1})".lstrip() if not title or title in found else title] = c
    return {c: title for title, c in found.items()}


def _cells(rows: pl.Series, column: int) -> pl.Series:
    return rows.list.get(column, null_on_oob=True).str.strip_chars().fill_null("")


def _headers(log: Sheet, quantities: Sequence[Quantity], layout: TraceSection) -> tuple[list[int], Flags]:
    """Finds each row without a number that repeats a title that matters. Also flags all without a number."""
    first = Titles(log.rows[log.header], layout)
    if not first.rating(quantities)[1:] > (0, 0):
        needed = abridge(each.name for each in quantities if each.needs_column)
        raise BadInputError(
            f"there is no header; start with a row that names the columns: {needed}".strip(": ")
        )
    placed = first.place([each for each in quantities if each.required], "column", int(log.lines[log.header]))
    known = [*placed.values()] or first.with_role("value") or [*range(len(first.cells))]
    rows = np.flatnonzero(~matches(log.rows.list.get(known[-1], null_on_oob=True), NUMERIC))
    has_number = log.rows.gather(rows).list.eval(pl.element().str.contains(NUMERIC)).list.any()
    wordy = np.zeros(len(log.rows), bool)
    wordy[rows] = ~has_number.to_numpy()
    rows = np.flatnonzero(wordy[log.header + 1 :]) + log.header + 1
    names = {simplified(name_and_unit(first.cells[c])[0]) for c in known} - {""}
    words = log.rows.gather(rows).explode().drop_nulls().unique()
    titles = [word for word in words if simplified(name_and_unit(cleaned(word))[0]) in names]
    is_header = log.rows.gather(rows).list.eval(pl.element().is_in(titles)).list.any().to_numpy()
    return [log.header, *rows[is_header].tolist()], wordy


def _blocks(
    log: Sheet, starts: list[int], wordy: Flags, quantities: Sequence[Quantity], layout: TraceSection
) -> Iterator[_Block]:
    for start, end in pairwise([*starts, len(log.rows)]):
        titles = Titles(log.rows[start], layout)
        placed = titles.place(quantities, "column", int(log.lines[start]))
        by_column = {c: quantities[i] for i, c in placed.items()}
        first = 0 if start == log.header else start
        near = np.flatnonzero(wordy[first:end]) + first
        unit_rows = _unit_rows(log, start, np.union1d(near[:HEADER_ROWS], near[-HEADER_ROWS:]), by_column)
        rows, lines = log.rows[start + 1 : end], log.lines[start + 1 : end]
        columns = [_cells(rows, c) for c in range(len(titles.cells))]
        is_summary = np.isin(lines, log.lines[unit_rows]) | _is_statistic(columns, titles, by_column)
        is_blank = _is_blank(
            rows, wordy[start + 1 : end], len(by_column) == len(columns) and bool(log.separator)
        )
        kept = np.flatnonzero(~is_summary & ~is_blank) if len(rows) else np.zeros(0, np.int64)
        if len(kept) < len(rows):
            rows, columns = rows.gather(kept), [cells.gather(kept) for cells in columns]
        if log.separator and len(kept):
            shifted = _shifted(rows, lines[kept], titles)
            for c in by_column or titles.with_role("value") or range(len(columns)):
                for reason, flags in shifted.items():
                    columns[c] = overwritten(columns[c], flags, reason)
        others = _other_titles(titles, placed, layout)
        stated = {others[c]: u for r in unit_rows[:1] for c, u in enumerate(log.rows[r]) if c in others}
        yield _Block(
            {i: columns[c] for i, c in placed.items()},
            {title: columns[c] for c, title in others.items()},
            lines[kept],
            sorted({*log.lines[unit_rows].tolist(), *lines[is_summary].tolist()}),
            stated,
        )


def _unit_rows(log: Sheet, header: int, wordy: Indices, quantities: dict[int, Quantity]) -> list[int]:
    """Finds the rows of units among those without a number, and checks them against the spec."""
    width = len(log.rows[header])
    rows = {row: [*map(cleaned, log.rows[row])] for row in wordy.tolist() if row != header}
    aligned = {row: cells for row, cells in rows.items() if len(cells) > max(quantities, default=0)}
    aligned = {row: cells for row, cells in aligned.items() if len(cells) == width or not log.separator}
    aligned = {row: cells for row, cells in aligned.items() if not re.match(r"(?i)units?\W+\w", cells[0])}
    under = quantities or {c: Quantity("") for c in range(1, width)}
    found = [row for row, cells in aligned.items() if units.states_units(cells, under)]
    if not found and header + 1 in aligned and units.may_state_units(aligned[header + 1], under):
        found = [header + 1]
    for row in found:
        for column, quantity in quantities.items():
            if not units.UNIT_LABEL.match(rows[row][column]):
                units.check_unit(rows[row][column], quantity, int(log.lines[row]))
    for row in range(header) if header == log.header else ():
        if row not in found:
            units.check_note(" ".join(log.rows[row]), [*quantities.values()], int(log.lines[row]))
    return found


def _is_statistic(columns: list[pl.Series], titles: Titles, quantities: dict[int, Quantity]) -> Flags:
    """Flags the rows that have a label such as `Average` in the first column, or in place of their time."""
    flags = np.zeros(len(columns[0]), bool)
    stamped = [c for c, cells in enumerate(columns) if c == len(columns) - 1 and are_stamps(cells)]
    for c in {0, *stamped, *titles.with_role("time"), *titles.with_role("step")} - {*quantities}:
        found = matches(columns[c], _STATISTIC) & matches(columns[c], "[A-Za-z%]")
        if found.any() and matches(columns[c], r"^\W*[0-9]").mean() < 0.5:
            # In a column of words, `high` or `max` may be an ordinary label. Then it comes more than once.
            found &= columns[c].is_unique().to_numpy() | matches(columns[c], f"(?i)^{_TOTAL}:?$")
            found &= c not in titles.with_role("tag") or not titles.with_role("value")
        flags |= found
    return flags


def _is_blank(rows: pl.Series, wordy: Flags, has_only_readings: bool) -> Flags:
    """Flags empty rows, and closing remarks below the table.

    In a log without a time, a row of bare separators is a moment without readings, so it is kept.
    """
    blank, candidates = np.zeros(len(rows), bool), np.flatnonzero(wordy)
    blank[candidates] = (rows.gather(candidates).list.join("").str.strip_chars() == "").to_numpy()
    widths = rows.list.len().to_numpy()
    if len(filled := np.flatnonzero(~blank & ~(wordy & (widths == 1) & (widths < widths.max(initial=0))))):
        blank[(last := filled[-1]) + 1 :] = True
        blank[:last] &= (widths[:last] < widths[last]) | (not has_only_readings)
    return blank


def _shifted(rows: pl.Series, lines: Indices, titles: Titles) -> dict[str, Flags]:
    """Flags the rows with too few or too many cells, where a value may stand under the wrong title."""
    widths, width = rows.list.len().to_numpy(), len(titles.cells)
    usual = int(np.median(widths))
    named = max((c for c, title in enumerate(titles.cells) if title and c not in titles.ignored), default=0)
    long = widths > max(width, usual)
    if (widths > width).any():
        long |= (rows.list.slice(width).list.join("").str.strip_chars() != "").to_numpy()
    short = widths < max(named + 1, min(width, usual))
    if long.mean() > 0.5:
        raise BadInputError(
            f"this row has more cells than the header's {width}; name every column, and with decimal "
            "commas separate the cells by semicolons",
            line=int(lines[long][0]),
        )
    if short.mean() > 0.5:
        raise BadInputError(
            f"this row has fewer cells than the header's {width}; if it is the last columns that are left "
            f"out, say so in the spec with {setting('ignore', titles.cells[named])}",
            line=int(lines[short][0]),
        )
    return {"more cells than the header": long, "fewer cells than the header": short}


def setting(key: str, title: str) -> str:
    """Words the entry of the spec that gives a column a role."""
    plain = title if re.fullmatch(r"\w[\w .]*", title) else '"{}"'.format(title.replace('"', "'"))
    return f"`trace: {{{key}: {plain}}}`"
