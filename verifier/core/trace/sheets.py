"""Finds the observations in a CSV file or a worksheet, among headers, units, limits and statistics."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from verifier.core.spec.names import abridge
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace import summaries, units
from verifier.core.trace.files import Sheet
from verifier.core.trace.numbers import GAPS
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.table import Table, matches, other_titles, overwritten, setting
from verifier.core.trace.times import are_stamps
from verifier.core.trace.titles import VALUE, Rating, Titles, cleaned, name_and_unit, simplified
from verifier.runtime.arrays import Flags, Indices
from verifier.runtime.errors import BadInputError

_Key = TypeVar("_Key")
_UNITS_IN_WORDS = r"(?i)\bunits?\W+\w|\w\W+units?\b"


class _Block(NamedTuple):
    """A header, with the rows up to the next one that differs."""

    readings: dict[int, pl.Series]
    others: dict[str, pl.Series]
    lines: Indices
    left_out: list[int]
    units: dict[str, str]


def sheet_table(log: Sheet, quantities: Sequence[Quantity], layout: TraceSection) -> Table:
    """Finds the quantities under each header. Without any, all columns are among the `others`."""
    headers, wordy = _headers(log, quantities, layout)
    texts = _joined(log.rows, headers)
    starts = headers[texts.ne_missing(texts.shift()).to_numpy()].tolist()
    ends = [*starts[1:], len(log.rows)]
    blocks = [
        _block(log, range(*each), headers, wordy, quantities, layout)
        for each in zip(starts, ends, strict=True)
    ]
    lines = np.concatenate([block.lines for block in blocks])
    if not len(lines):
        raise BadInputError("there are no rows below the header", line=int(log.lines[log.header]))
    remarks = [log.format, f"header on {_lines(log.lines[headers].tolist())}"]
    if left_out := [line for block in blocks for line in block.left_out]:
        remarks.append(f"units, limits or statistics on {_lines(left_out)}")

    sizes = [len(block.lines) for block in blocks]
    return Table(
        _stacked([block.readings for block in blocks], sizes),
        _stacked([block.others for block in blocks], sizes),
        lines,
        np.searchsorted(log.lines[headers], lines),
        tuple(remarks),
        log.separator,
        units=blocks[0].units,
    )


def _stacked(blocks: Sequence[dict[_Key, pl.Series]], sizes: Sequence[int]) -> dict[_Key, pl.Series]:
    """Joins the blocks' columns, with nulls where a block lacks one."""
    nulls = [pl.repeat(None, size, dtype=pl.String, eager=True) for size in sizes]
    return {
        key: pl.concat([block.get(key, null) for block, null in zip(blocks, nulls, strict=True)])
        for key in dict.fromkeys(key for block in blocks for key in block)
    }


def _lines(numbers: Sequence[int]) -> str:
    return f"{'lines' if len(numbers) > 1 else 'line'} {abridge(map(str, numbers), 8)}"


def _joined(rows: pl.Series, positions: Indices) -> pl.Series:
    return rows.gather(positions).list.join("\n")


def _headers(log: Sheet, quantities: Sequence[Quantity], layout: TraceSection) -> tuple[Indices, Flags]:
    """Finds the positions of all headers, and flags the wordy rows: those and any without a number."""
    first = Titles(log.rows[log.header], layout)
    if first.rating(quantities) == Rating():
        needed = abridge(each.name for each in quantities if each.needs_column)
        problem = f"there is no header; start with a row that names the columns: {needed}"
        raise BadInputError(problem.strip(": "))
    placed = first.place([each for each in quantities if each.required], "column", int(log.lines[log.header]))
    known = [*placed.values()] or first.with_role("value") or [*range(len(first.cells))]
    wordy = _wordy_rows(log, known[-1])
    names, headers = {_stem(first.cells[c]) for c in known} - {""}, [log.header]
    later = np.flatnonzero(wordy[log.header + 1 :]) + log.header + 1
    cells = dict(zip(later.tolist(), log.rows.gather(later).to_list(), strict=True))
    for run in np.split(later, np.flatnonzero(np.diff(later) > 1) + 1) if len(later) else ():
        stems = {row: {*map(_stem, cells[row])} for row in run.tolist()}
        found = [row for row in stems if names <= stems[row]]
        if not found and log.header + 1 < run[0] and run[-1] + 1 < len(wordy):
            # Between observations, a header with only some of the names is found too, and is then refused.
            found = [row for row in stems if names & stems[row]][-1:]
            for row in () if found else stems:
                _refuse_other_titles(cells[row], len(first.cells), layout, int(log.lines[row]))
        headers += found
    return np.array(headers), wordy


def _wordy_rows(log: Sheet, column: int) -> Flags:
    """Flags the rows that have no number, or that repeat this column's title."""
    suspects = np.flatnonzero(~matches(log.rows.list.get(column, null_on_oob=True), VALUE))
    rows = log.rows.gather(suspects)
    has_number = rows.list.eval(pl.element().str.contains(VALUE)).list.any()
    has_title = rows.list.contains(log.rows[log.header][column])
    wordy = np.zeros(len(log.rows), bool)
    wordy[suspects[(~has_number | has_title).to_numpy()]] = wordy[log.header] = True
    return wordy


@lru_cache(1024)
def _stem(title: str) -> str:
    return simplified(name_and_unit(cleaned(title))[0])


def _refuse_other_titles(cells: list[str], width: int, layout: TraceSection, line: int) -> None:
    """Refuses a row with another word for each column, since the rows below may hold other quantities."""
    words = [cell.strip().lower() for cell in cells if cell.strip()]
    gaps = {*GAPS, *map(str.lower, layout.missing)}
    is_fault = any(word in gaps or re.match("bad|#|-?inf$", word) for word in words)
    is_varied = len({*words}) == len(words) >= max(2, width - 1)
    if is_varied and not is_fault and not any(map(units.UNIT_LABEL.match, cells)):
        raise BadInputError(
            "this row looks like a header with other titles; split the file here, or if its words stand for "
            f"missing readings, say so in the spec with {setting('missing', cells[-1].strip() or words[0])}",
            line=line,
        )


def _block(
    log: Sheet,
    span: range,
    headers: Indices,
    wordy: Flags,
    quantities: Sequence[Quantity],
    layout: TraceSection,
) -> _Block:
    titles = Titles(log.rows[span.start], layout)
    placed = titles.place(quantities, "column", int(log.lines[span.start]))
    by_column = {c: quantities[i] for i, c in placed.items()}
    top = 0 if span.start == log.header else span.start
    remarks = np.setdiff1d(np.flatnonzero(wordy[top : span.stop]) + top, headers)
    unit_rows = _unit_rows(log, span.start, remarks, by_column)

    below = slice(span.start + 1, span.stop)
    rows, lines, is_wordy = log.rows[below], log.lines[below], wordy[below]
    columns = cells_by_column(rows, len(titles.cells))
    is_summary, faults = _labels(columns, titles, by_column, is_wordy)
    is_blank = _is_blank(rows, is_wordy, len(by_column) == len(columns) and bool(log.separator))
    is_kept = ~is_summary & ~is_blank & ~np.isin(lines, log.lines[[*headers, *unit_rows]])
    if log.separator and is_kept.any():
        faults |= _shifted(rows, lines, is_kept, titles)
    for c in by_column or titles.with_role("value"):
        for reason, flags in faults.items():
            columns[c] = overwritten(columns[c], flags & is_kept, reason)
    if not is_kept.all():
        for c, cells in enumerate(columns):
            columns[c] = cells.filter(is_kept)
    others = other_titles(titles, placed, layout)
    stated = log.rows[int(unit_rows[0])] if len(unit_rows) else []
    return _Block(
        {i: columns[c] for i, c in placed.items()},
        {title: columns[c] for c, title in others.items()},
        lines[is_kept],
        sorted({*log.lines[unit_rows].tolist(), *lines[is_summary].tolist()}),
        {others[c]: unit for c, unit in enumerate(stated) if c in others},
    )


def cells_by_column(rows: pl.Series, width: int) -> list[pl.Series]:
    """Returns the first columns, without padding. A cell that a row lacks is empty."""
    columns = [rows.list.get(c, null_on_oob=True).fill_null("") for c in range(width)]
    # Stripping copies the text, so it is done only where it changes something.
    return [c.str.strip_chars() if c.str.contains(r"^\s|\s$").any() else c for c in columns]


def _unit_rows(log: Sheet, header: int, remarks: Indices, quantities: dict[int, Quantity]) -> Indices:
    """Finds the rows of units among the remarks, and checks those and the others against the spec."""
    width, texts = len(log.rows[header]), _joined(log.rows, remarks)
    distinct = remarks[texts.is_first_distinct().to_numpy() | (remarks == header + 1)]
    written = zip(distinct.tolist(), log.rows.gather(distinct).to_list(), strict=True)
    rows = {row: [*map(cleaned, cells)] for row, cells in written}
    under = quantities or {c: Quantity("") for c in range(1, width)}

    def is_aligned(row: int) -> bool:
        """Tells a row with a cell for each column from a sentence, or from a setting above the header."""
        cells = rows[row]
        if len(cells) < 2 <= width or (0 in quantities and re.search(_UNITS_IN_WORDS, cells[0])):
            return False
        return len(cells) == width or row > header or not cells[0]

    aligned = [row for row in rows if rows[row] and is_aligned(row)]
    found = [row for row in aligned if units.states_units(rows[row], under)]
    if not found and header + 1 in aligned and units.may_state_units(rows[header + 1], under):
        found = [header + 1]
    for row, cells in rows.items():
        line = int(log.lines[row])
        if row not in found:
            units.check_note(" ".join(cells), [*quantities.values()], line)
            continue
        for column, quantity in quantities.items():
            if column < len(cells) and not units.UNIT_LABEL.match(cells[column]):
                units.check_unit(cells[column], quantity, line)
    return np.compress(texts.is_in(_joined(log.rows, np.array(found, np.int64)).to_list()), remarks)


def _labels(
    columns: list[pl.Series], titles: Titles, quantities: dict[int, Quantity], is_wordy: Flags
) -> tuple[Flags, dict[str, Flags]]:
    """Flags the rows of limits or statistics, and the doubtful rows by the reason for skipping them."""
    clocks = {*titles.with_role("time"), *titles.with_role("step")}
    passed_over = {*quantities, *titles.ignored}
    if not quantities and (values := titles.with_role("value")):
        passed_over |= {*values, *titles.with_role("tag")}
    first = next((c for c, title in enumerate(titles.cells) if title), 0)
    is_summary, doubts = np.zeros(len(is_wordy), bool), {}
    for c, cells in enumerate(columns):
        if c in passed_over:
            continue
        is_clock = c in clocks or are_stamps(cells)
        if c <= first or is_clock:
            found = summaries.in_leading_column(cells, is_clock, bool(titles.cells[c]), is_wordy)
        else:
            found = summaries.in_other_column(cells, is_wordy)
        is_summary |= found.summary
        if c not in clocks:  # A clock names its own unreadable cells.
            doubts[f"a label in column {titles.cells[c] or c + 1}"] = found.doubtful & ~is_wordy
    return is_summary, doubts


def _is_blank(rows: pl.Series, wordy: Flags, has_only_readings: bool) -> Flags:
    """Flags empty rows, and closing remarks below the table.

    In a log without a time, a row of bare separators is a moment without readings, so it is kept.
    """
    blank, candidates = np.zeros(len(rows), bool), np.flatnonzero(wordy)
    blank[candidates] = (rows.gather(candidates).list.join("").str.strip_chars() == "").to_numpy()
    widths = rows.list.len().to_numpy()
    is_remark = wordy & (widths == 1) & (widths < widths.max(initial=0))
    if len(filled := np.flatnonzero(~blank & ~is_remark)):
        last = filled[-1]
        blank[last + 1 :] = True
        if has_only_readings:
            blank[:last] &= widths[:last] < widths[last]
    return blank


def _shifted(rows: pl.Series, lines: Indices, is_kept: Flags, titles: Titles) -> dict[str, Flags]:
    """Flags the rows with too few or too many cells, where a value may stand under the wrong title."""
    widths, width = rows.list.len().to_numpy(), len(titles.cells)
    usual = int(np.median(widths[is_kept]))
    named = max((c for c, title in enumerate(titles.cells) if title and c not in titles.ignored), default=0)
    long = widths > max(width, usual)
    if (widths > width).any():
        long |= (rows.list.slice(width).list.join("").str.strip_chars() != "").to_numpy()
    short = widths < max(named + 1, min(width, usual))
    if usual > named + 1:  # Where rows end with a separator, a short one has as many cells as the titles.
        short |= (widths < usual) & (widths == named + 1) & (rows.list.last() == "").to_numpy()
    if long[is_kept].mean() > 0.5:
        raise BadInputError(
            f"this row has more cells than the header's {width}; name every column, and with decimal "
            "commas separate the cells by semicolons",
            line=int(lines[long & is_kept][0]),
        )
    if short[is_kept].mean() > 0.5:
        raise BadInputError(
            f"this row has fewer cells than the header's {width}; if it is the last columns that are left "
            f"out, say so in the spec with {setting('ignore', titles.cells[named])}",
            line=int(lines[short & is_kept][0]),
        )
    return {"more cells than the header": long, "fewer cells than the header": short}
