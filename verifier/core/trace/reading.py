"""Reads named columns of numbers from a log."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from verifier.core.spec.names import abridge, suggest
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.files import Sheet, open_log
from verifier.core.trace.labels import without_statistics
from verifier.core.trace.long_format import MARKS, widened
from verifier.core.trace.numbers import GAPS, read_number, read_numbers
from verifier.core.trace.quality import refuse_unplaced_qualities, with_companions
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.rows import Rows, Unreadable, first_of
from verifier.core.trace.sheets import sheet_table
from verifier.core.trace.table import Table, setting
from verifier.core.trace.times import distrusting_untimed, with_clocks
from verifier.core.trace.titles import ROLES, Rating, Titles
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError

_EXAMPLES = 5


def read_rows(
    path: Path,
    quantities: Sequence[Quantity],
    layout: TraceSection,
    decimal: str | None = None,
    declared: Sequence[str] = (),
    budget: Budget | None = None,
) -> Rows:
    """Reads the quantities from a log. `decimal` takes the place of the layout's.

    The columns of the spec's other names, `declared`, get no role by their titles.
    """
    if decimal not in (None, ".", ","):
        raise BadInputError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    with naming(path):
        table = read_table(path, quantities, layout, declared, budget)
        if table.roles["tag"]:
            table = widened(table, quantities, layout, declared)
        else:
            table = with_companions(table, quantities, layout)
            refuse_unplaced_qualities(table, layout)
        for role, titles in table.roles.items():
            if titles:
                table = table.noting(f"{role} {abridge(map(repr, titles), 4)}")
        numbers = numbers_of(table, quantities, decimal or layout.decimal)
        return complete_rows(path, table, quantities, numbers, layout.missing)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Gives the log's path to each `BadInputError`."""
    try:
        yield
    except BadInputError as error:
        raise BadInputError(error.problem, path, error.line) from None


def read_table(
    path: Path,
    quantities: Sequence[Quantity],
    layout: TraceSection,
    declared: Sequence[str] = (),
    budget: Budget | None = None,
) -> Table:
    """Reads the cells and the clocks, and finds the columns' roles. Only long format has a `tag`."""
    progress = partial((budget or Budget()).progress, f"reading {path.name}")
    progress(0)
    log = open_log(path, lambda cells: Titles(cells, layout).rating(quantities), layout.sheet)
    if isinstance(log, Sheet):
        header = Titles(log.header[1], layout)
        if header.rating(quantities) == Rating():
            needed = abridge(each.name for each in quantities if each.needs_column)
            problem = f"there is no header; start with a row that names the columns: {needed}"
            raise BadInputError(problem.strip(": "))
        wanted = [] if header.is_long(quantities) else quantities
        table = sheet_table(log, wanted, layout, progress)
    else:
        from verifier.core.trace.parquet import parquet_table

        header, table = parquet_table(log, quantities, layout)
    del log
    header.refuse_borrowed(quantities, declared)
    if len(table):
        table = _with_roles(table, header, layout, header.is_long(quantities), declared)
        table = without_statistics(with_clocks(table, layout))
    if not len(table):
        raise BadInputError("there are no rows")
    return distrusting_untimed(table)


def _with_roles(
    table: Table, header: Titles, layout: TraceSection, is_long: bool, declared: Sequence[str]
) -> Table:
    titles, names = Titles(table.others, layout), [*table.others]
    for role in ROLES:
        may_be_tag = is_long and role in MARKS
        for title in getattr(layout, role) or ():
            if not titles.find(title) and not may_be_tag:
                problem = f"no column is named {title!r}, which the spec's `trace` gives as `{role}`"
                raise BadInputError(f"{problem}; {suggest(title, header.cells)}")
    taken = [] if is_long else [c for name in declared for c in titles.find(layout.title_of(name))]
    roles = {role: [names[c] for c in titles.with_role(role, taken)] for role in ROLES}
    if not is_long:
        return replace(table, roles=roles | {"tag": [], "value": []}, declared=[names[c] for c in taken])
    for role in ("value",) if layout.tag else ("tag", "value"):
        if len(roles[role]) > 1:
            problem = f"the columns {abridge(map(repr, roles[role]))} could each hold the {role}"
            raise BadInputError(f"{problem}; name one in the spec, as in {setting(role, roles[role][0])}")
    return replace(table, roles=roles)


def numbers_of(
    table: Table, quantities: Sequence[Quantity], decimal: str | None, is_strict: bool = True
) -> dict[int, Floats]:
    """Converts the cells of each quantity that the table has."""
    columns = [(quantities[i], cells) for i, cells in table.readings.items()]
    numbers = read_numbers(columns, table.lines, table.separator, decimal, is_strict)
    return dict(zip(table.readings, numbers, strict=True))


def complete_rows(
    path: Path, table: Table, quantities: Sequence[Quantity], numbers: dict[int, Floats], marks: Sequence[str]
) -> Rows:
    """Keeps the rows that have every required number. `marks` are further ways to write a gap."""
    codes = np.array([read_number(text, mark) for text in marks for mark in ".,"])
    with np.errstate(over="ignore"):
        codes = np.append(codes, codes.astype(np.float32))  # As a logger of float32 writes them.
    words = {*GAPS, *map(str.lower, marks)}
    kept, gaps, unreadable, examples = np.ones(len(table), bool), 0, 0, list[Unreadable]()
    for i, cells in table.readings.items():
        is_code = np.isin(numbers[i], codes)
        numbers[i][is_code] = np.nan
        missing = np.flatnonzero(np.isnan(numbers[i]) & quantities[i].required)
        is_gap = is_code[missing] | np.array(
            [text.lower() in words for text in cells.at(missing.tolist())], bool
        )
        kept[missing] = False
        gaps += int(is_gap.sum())
        unreadable += int((~is_gap).sum())
        lines = table.reading_lines.get(i, table.lines)
        for row in missing[~is_gap][:_EXAMPLES]:
            examples.append(Unreadable(int(lines[row]), quantities[i].name, cells[row][:40]))
    first = tuple(sorted(examples, key=lambda cell: cell.line)[:_EXAMPLES])
    if not kept.any():
        absent = [
            quantities[i].name
            for i in sorted(numbers)
            if quantities[i].required and np.isnan(numbers[i]).all()
        ]
        cause = first_of(first) or (f"; there is none for {abridge(absent)}" if absent else "")
        raise BadInputError(f"no row has a number for every input{cause}")
    values = np.empty((np.count_nonzero(kept), len(quantities)))
    for i, quantity in enumerate(quantities):
        values[:, i] = numbers.pop(i)[kept] if i in numbers else quantity.default
    required = np.array([each.required for each in quantities])
    return Rows(path, values, required, table.lines[kept], table, kept, gaps, unreadable, first)
