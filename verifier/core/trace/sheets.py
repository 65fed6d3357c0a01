"""Finds the observations in a CSV file or a worksheet, among headers, units, limits and statistics."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from verifier.core.spec.names import abridge
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace import units
from verifier.core.trace.files import Sheet
from verifier.core.trace.numbers import GAPS
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.table import Table, matches, other_titles, overwritten, setting
from verifier.core.trace.times import are_stamps
from verifier.core.trace.titles import NUMERIC, Titles, cleaned, name_and_unit, simplified
from verifier.runtime.arrays import Flags, Indices
from verifier.runtime.errors import BadInputError

_TOTAL = "(grand |sub)?(totals?|sum|summe|gesamt)"
_STATISTIC = (
    r"(?i)^(\W|_|[0-9]+ ?%|eu|eng|std|st|dev(iation)?|standard|var(iance)?|average|avg|mean|median|mittelwert"
    r"|min(imum)?|max(imum)?|count|lo(w|wer)?|hi(gh)?|upper|limits?|range|alarm|span|zero|values?"
    rf"|{_TOTAL})+$"
)
"""The label of a row of limits or statistics."""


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
    starts = headers[(texts != texts.shift()).fill_null(True).to_numpy()].tolist()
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

    def stacked(parts: list[pl.Series | None]) -> pl.Series:
        pairs = zip(parts, blocks, strict=True)
        nothing = pl.Series([None], dtype=pl.String)
        return pl.concat([nothing.new_from_index(0, len(b.lines)) if p is None else p for p, b in pairs])

    return Table(
        {i: stacked([b.readings.get(i) for b in blocks]) for i in {i: 0 for b in blocks for i in b.readings}},
        {t: stacked([b.others.get(t) for b in blocks]) for t in {t: 0 for b in blocks for t in b.others}},
        lines,
        np.searchsorted(log.lines[headers], lines),
        tuple(remarks),
        log.separator,
        is_as_written=len(headers) == 1 and not left_out,
        units=blocks[0].units,
    )


def _lines(numbers: Sequence[int]) -> str:
    return f"line{'s' * (len(numbers) > 1)} {abridge(map(str, numbers), 8)}"


def _joined(rows: pl.Series, positions: Indices) -> pl.Series:
    return rows.gather(positions).list.join("\n")


def _headers(log: Sheet, quantities: Sequence[Quantity], layout: TraceSection) -> tuple[Indices, Flags]:
    """Finds the positions of all headers, and flags the rows without a number."""
    first = Titles(log.rows[log.header], layout)
    if first.rating(quantities) == (False, 0, 0):
        needed = abridge(each.name for each in quantities if each.needs_column)
        raise BadInputError(
            f"there is no header; start with a row that names the columns: {needed}".strip(": ")
        )
    placed = first.place([each for each in quantities if each.required], "column", int(log.lines[log.header]))
    known = [*placed.values()] or first.with_role("value") or [*range(len(first.cells))]
    rows = np.flatnonzero(~matches(log.rows.list.get(known[-1], null_on_oob=True), NUMERIC))
    wordy = np.zeros(len(log.rows), bool)
    wordy[rows] = ~log.rows.gather(rows).list.eval(pl.element().str.contains(NUMERIC)).list.any().to_numpy()
    wordy[log.header] = True

    # Of each run of such rows, one that names what the first header does is a header. Failing that, so is the
    # last row of a run between observations, if it has a word for each column. It is then refused.
    names, headers = {_stem(first.cells[c]) for c in known} - {""}, [log.header]
    rows = np.flatnonzero(wordy[log.header + 1 :]) + log.header + 1
    run_start = log.header
    for row, cells in zip(rows.tolist(), log.rows.gather(rows).to_list(), strict=True):
        run_start = run_start if wordy[row - 1] else row
        stems = {*map(_stem, cells)}
        is_unheaded = headers[-1] < run_start and row + 1 < len(wordy) and not wordy[row + 1]
        if names <= stems or (is_unheaded and (names & stems or _are_titles(cells))):
            headers.append(row)
    return np.array(headers), wordy


@lru_cache(1024)
def _stem(title: str) -> str:
    return simplified(name_and_unit(cleaned(title))[0])


def _are_titles(cells: list[str]) -> bool:
    words = [cell.strip().lower() for cell in cells[1:] if cell.strip()]
    is_fault = any(word in GAPS or re.match("bad|#|inf$", word) for word in words)
    return len({*words}) == len(words) > 0 and not is_fault and not any(map(units.UNIT_LABEL.match, cells))


def _block(
    log: Sheet,
    span: range,
    headers: Indices,
    wordy: Flags,
    quantities: Sequence[Quantity],
    layout: TraceSection,
) -> _Block:
    titles, below = Titles(log.rows[span.start], layout), slice(span.start + 1, span.stop)
    placed = titles.place(quantities, "column", int(log.lines[span.start]))
    by_column = {c: quantities[i] for i, c in placed.items()}
    top = 0 if span.start == log.header else span.start
    remarks = np.setdiff1d(np.flatnonzero(wordy[top : span.stop]) + top, headers)
    unit_rows = _unit_rows(log, span.start, remarks, by_column)

    rows, lines = log.rows[below], log.lines[below]
    columns = [
        rows.list.get(c, null_on_oob=True).str.strip_chars().fill_null("") for c in range(len(titles.cells))
    ]
    is_summary = np.isin(lines, log.lines[unit_rows]) | _is_statistic(columns, titles, by_column)
    is_blank = _is_blank(rows, wordy[below], len(by_column) == len(columns) and bool(log.separator))
    kept = np.flatnonzero(~is_summary & ~is_blank & ~np.isin(lines, log.lines[headers]))
    if len(kept) < len(rows):
        rows, columns = rows.gather(kept), [cells.gather(kept) for cells in columns]
    faults = _shifted(rows, lines[kept], titles) if log.separator and len(kept) else {}
    if 0 not in by_column and len(kept):
        faults["a label in the first column"] = _is_labelled(columns[0], titles.cells[0])
    for c in by_column or titles.with_role("value"):
        for reason, flags in faults.items():
            columns[c] = overwritten(columns[c], flags, reason)
    others = other_titles(titles, placed, layout)
    return _Block(
        {i: columns[c] for i, c in placed.items()},
        {title: columns[c] for c, title in others.items()},
        lines[kept],
        sorted({*log.lines[unit_rows].tolist(), *lines[is_summary].tolist()}),
        {others[c]: u for r in unit_rows[:1].tolist() for c, u in enumerate(log.rows[r]) if c in others},
    )


def _unit_rows(log: Sheet, header: int, remarks: Indices, quantities: dict[int, Quantity]) -> Indices:
    """Finds the rows of units among those without a number, and checks them against the spec."""
    width, texts = len(log.rows[header]), _joined(log.rows, remarks)
    distinct = remarks[(texts.is_first_distinct().to_numpy()) | (remarks == header + 1)]
    rows = {
        row: [*map(cleaned, cells)]
        for row, cells in zip(distinct.tolist(), log.rows.gather(distinct).to_list(), strict=True)
        if len(cells) == width or (not log.separator and len(cells) > max(quantities, default=0))
        if not (0 in quantities and re.search(r"(?i)\bunits?\W+\w|\w\W+units?\b", cells[0]))
    }
    under = quantities or {c: Quantity("") for c in range(1, width)}
    found = [row for row, cells in rows.items() if units.states_units(cells, under)]
    if not found and header + 1 in rows and units.may_state_units(rows[header + 1], under):
        found = [header + 1]
    for row in found:
        for column, quantity in quantities.items():
            if not units.UNIT_LABEL.match(rows[row][column]):
                units.check_unit(rows[row][column], quantity, int(log.lines[row]))
    for row in range(header) if header == log.header else ():
        if row not in found:
            units.check_note(" ".join(log.rows[row]), [*quantities.values()], int(log.lines[row]))
    return np.compress(texts.is_in(_joined(log.rows, np.array(found, np.int64)).to_list()), remarks)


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


def _is_labelled(cells: pl.Series, title: str) -> Flags:
    """Flags the first and last rows if they have words where the others have a running number or nothing."""
    if not matches(cells[[0, -1]], "^[^0-9]*[A-Za-z]").any():
        return np.zeros(len(cells), bool)
    is_plain = matches(cells, NUMERIC) | ((cells == "").to_numpy() & (not title))
    is_word = ~is_plain & ~cells.str.to_lowercase().is_in(GAPS).to_numpy()
    at_ends = np.logical_and.accumulate(is_word) | np.logical_and.accumulate(is_word[::-1])[::-1]
    return (cells.is_unique() & pl.Series(at_ends) & bool(is_plain.mean() > 0.5)).to_numpy()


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
