"""Reads a trace as the writer of an audit of format 1 did, so that its figures can be derived again.

That writer took every row below the first header, whatever its time, its quality or its length.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from verifier.core.spec.spec import Spec
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.files import Sheet, open_log
from verifier.core.trace.numbers import unwrapped
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.reading import complete_rows, naming, numbers_of
from verifier.core.trace.sheets import cells_by_column
from verifier.core.trace.summaries import TOTAL
from verifier.core.trace.table import Table, matches, overwritten
from verifier.core.trace.titles import Titles
from verifier.core.trace.units import same_unit
from verifier.runtime.arrays import Flags
from verifier.runtime.errors import BadInputError
from verifier.spec.trace import Trace, as_points, input_quantities, read_trace

_SUMMARY = rf"(?i)^({TOTAL}|average|avg|mean|min(imum)?|max(imum)?|count):?$"
_FURTHER = ("reward", "rewards"), ("episode", "episode_id"), ("done", "terminated", "truncated", "terminal")
"""The other columns that it read."""


def read_as_format1(path: Path, spec: Spec, decimal: str | None) -> Trace:
    """Returns the rows as mere points, since no figure that is rechecked rests on the steps."""
    quantities, layout = input_quantities(spec), TraceSection(tag=[])
    with naming(path):
        log = open_log(path, lambda cells: Titles(cells, layout).rating(quantities), None, is_strict=False)
        if not isinstance(log, Sheet) or not log.separator:
            raise BadInputError("the trace of an audit of format 1 is CSV")
        titles = Titles(log.rows[log.header], layout)
        placed = titles.place(quantities, "column", None)
        if rewards := [c for name in _FURTHER[0] for c in titles.find(name) if c not in placed.values()]:
            placed[len(quantities)] = rewards[0]  # Its cells help to settle the decimal mark.
            quantities.append(Quantity("reward", required=False))
        table = _table(log, titles, placed, quantities)
        numbers = numbers_of(table, quantities, decimal)
        for i, cells in table.readings.items():  # It read no number in brackets, such as `[0.5]`.
            is_wrapped = unwrapped(cells) != cells.str.normalize("NFKC").str.to_lowercase()
            numbers[i] = np.where(is_wrapped, np.nan, numbers[i])
        rows = complete_rows(path, table, quantities, numbers, ())
    points, follows = as_points(rows.values, spec), np.zeros(len(rows.lines), bool)
    return Trace(path, points, rows.lines, follows, skipped_rows=rows.skipped, warnings=rows.warnings)


def notes(stored: Trace, spec: Spec, decimal: str | None) -> Iterator[str]:
    """Says if this release would not take the same rows."""
    opening = "The trace's figures are of its rows as format 1 read them. This release reads it more strictly"
    try:
        today = read_trace(stored.path, spec, decimal, steps=False)
    except BadInputError as error:
        yield f"{opening}, and refuses it: {error.problem}"
        return
    if not np.array_equal(today.points, stored.points):
        yield f"{opening}, and takes {len(today):,} rows, which are not those {len(stored):,}."


def _table(log: Sheet, titles: Titles, placed: dict[int, int], quantities: list[Quantity]) -> Table:
    start, width = log.header + 1, len(titles.cells)
    inputs = {c: quantities[i] for i, c in placed.items() if quantities[i].required}
    if start < len(log.rows) and _are_units(log.rows[start].to_list(), inputs):
        start += 1
    rows, lines = log.rows[start:], log.lines[start:]
    columns = cells_by_column(rows, width + 1)
    read = {*placed.values(), *(c for names in _FURTHER for name in names for c in titles.find(name))}
    kept = ~_is_blank(rows, width, len(read) == width)
    if 0 not in read:
        kept &= ~matches(columns[0], _SUMMARY)
    is_long = (columns[width] != "").to_numpy()
    readings = {
        i: overwritten(columns[c], is_long, "more cells than the header").filter(kept)
        for i, c in sorted(placed.items())
    }
    return Table(readings, {}, lines[kept], np.zeros_like(lines[kept]), (), log.separator)


def _are_units(cells: list[str], inputs: dict[int, Quantity]) -> bool:
    stated = [(cells[c].strip(), quantity.unit) for c, quantity in inputs.items() if c < len(cells)]
    if any(re.match(r"[-+(\[]?[.,]?[0-9]+(?![0-9]*/)", cell) for cell, _ in stated):
        return False
    return any(cell and (cell[0] in "([" or same_unit(cell, unit)) for cell, unit in stated)


def _is_blank(rows: pl.Series, width: int, is_all_read: bool) -> Flags:
    """Flags the empty rows. With every column read, bare separators were a gap, as was a lone empty cell."""
    blank = rows.list.join("," if is_all_read else "").str.strip_chars(" ") == ""
    if width == 1:
        return np.logical_and.accumulate(blank.to_numpy()[::-1])[::-1]
    return blank.to_numpy()
