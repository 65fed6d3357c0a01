"""Reads a trace as the writer of an audit of format 1 did, so that its figures can be derived again.

That writer took every row below the first header, whatever its time, its quality or its length.
"""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from verifier.core.spec.spec import Spec
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.cells import Cells
from verifier.core.trace.files import Sheet, open_log
from verifier.core.trace.labels import TOTAL
from verifier.core.trace.numbers import unwrapped
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.reading import complete_rows, naming, numbers_of
from verifier.core.trace.table import Table
from verifier.core.trace.titles import Titles
from verifier.core.trace.units import same_unit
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
        titles = Titles(log.header[1], layout)
        placed = titles.place(quantities, "column", None)
        if rewards := [c for name in _FURTHER[0] for c in titles.find(name) if c not in placed.values()]:
            placed[len(quantities)] = rewards[0]  # Its cells help to settle the decimal mark.
            quantities.append(Quantity("reward", required=False))
        table = _table(log, titles, placed, quantities)
        numbers = numbers_of(table, quantities, decimal, is_strict=False)
        for i, cells in table.readings.items():  # It read no number in brackets, such as `[0.5]`.
            numbers[i][np.fromiter(map(_is_wrapped, cells), bool)] = np.nan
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
    width, inputs = len(titles.cells), {c: quantities[i] for i, c in placed.items() if quantities[i].required}
    read = {*placed.values(), *(c for names in _FURTHER for name in names for c in titles.find(name))}
    rows = (row for row in log.rows if row[0] > log.header[0])
    lines, columns, filled = list[int](), {i: list[str]() for i in sorted(placed)}, 0
    for k, (line, cells) in enumerate(rows):
        # With every column read, bare separators were a gap. So was a lone empty cell, but for the last ones.
        is_blank = not ("," if len(read) == width else "").join(cells).strip(" ")
        cells = [cell.strip() for cell in cells] + [""] * (width + 1)
        is_summary = 0 not in read and re.search(_SUMMARY, cells[0])
        if (is_blank and width > 1) or is_summary or (k == 0 and _are_units(cells, inputs)):
            continue
        lines.append(line)
        filled = filled if is_blank else len(lines)
        for i, column in columns.items():
            column.append("more cells than the header" if cells[width] else cells[placed[i]])
    readings, kept = (
        {i: Cells.of(column[:filled]) for i, column in columns.items()},
        np.array(lines[:filled], np.int64),
    )
    return Table(readings, {}, kept, np.zeros_like(kept), (), log.separator)


def _are_units(cells: list[str], inputs: dict[int, Quantity]) -> bool:
    stated = [(cells[c], quantity.unit) for c, quantity in inputs.items()]
    if any(re.match(r"[-+(\[]?[.,]?[0-9]+(?![0-9]*/)", cell) for cell, _ in stated):
        return False
    return any(cell and (cell[0] in "([" or same_unit(cell, unit)) for cell, unit in stated)


def _is_wrapped(cell: str) -> bool:
    return not cell[-1:].isdigit() and unwrapped(cell) != unicodedata.normalize("NFKC", cell).lower()
