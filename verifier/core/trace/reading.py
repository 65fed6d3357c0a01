"""Reads named columns of numbers from a log."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from verifier.core.spec.names import abridge, suggest
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.clocks import with_clocks
from verifier.core.trace.files import open_log
from verifier.core.trace.long_format import MARKS, widened
from verifier.core.trace.numbers import GAPS, TextColumn, read_numbers, read_with
from verifier.core.trace.quality import refuse_unplaced_qualities, with_companions
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.rows import Rows, Unreadable, first_of
from verifier.core.trace.sheets import sheet_table
from verifier.core.trace.table import Table, parquet_table, setting
from verifier.core.trace.titles import ROLES, Titles
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import BadInputError

_EXAMPLES = 5


def read_rows(
    path: Path, quantities: Sequence[Quantity], layout: TraceSection, decimal: str | None = None
) -> Rows:
    """Reads the quantities from a log. `decimal` takes the place of the layout's."""
    if decimal not in (None, ".", ","):
        raise BadInputError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    with naming(path):
        table = read_table(path, quantities, layout)
        if table.roles["tag"]:
            table = widened(table, quantities, layout)
        else:
            table = with_companions(table, quantities, layout)
            refuse_unplaced_qualities(table, layout)
        for role, titles in table.roles.items():
            if titles:
                table = table.noting(f"{role} {abridge(map(repr, titles), 4)}")
        numbers = numbers_of(table, quantities, table.decimal or decimal or layout.decimal)
        return complete_rows(path, table, quantities, numbers, layout.missing)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Gives the log's path to each `BadInputError`."""
    try:
        yield
    except BadInputError as error:
        raise BadInputError(error.problem, path, error.line) from None


def read_table(path: Path, quantities: Sequence[Quantity], layout: TraceSection) -> Table:
    """Reads the cells and the clocks, and finds the columns' roles. Only long format has a `tag`."""
    log = open_log(path, lambda cells: Titles(cells, layout).rating(quantities), layout.sheet)
    header = Titles(log.columns if isinstance(log, pl.DataFrame) else log.rows[log.header], layout)
    is_long = header.is_long(quantities)
    wanted = [] if is_long else quantities
    if isinstance(log, pl.DataFrame):
        table = parquet_table(log, wanted, layout)
    else:
        table = sheet_table(log, wanted, layout)
    del log
    if not len(table):
        raise BadInputError("there are no rows")
    return with_clocks(replace(table, roles=_roles(table, header, layout, is_long)), layout)


def _roles(table: Table, header: Titles, layout: TraceSection, is_long: bool) -> dict[str, list[str]]:
    titles, names = Titles(table.others, layout), [*table.others]
    for role in ROLES:
        may_be_tag = is_long and role in MARKS
        for title in getattr(layout, role) or ():
            if not titles.find(title) and not may_be_tag:
                problem = f"no column is named {title!r}, which the spec's `trace` gives as `{role}`"
                raise BadInputError(f"{problem}; {suggest(title, header.cells)}")
    roles = {role: [names[c] for c in titles.with_role(role)] for role in ROLES}
    if not is_long:
        return roles | {"tag": [], "value": []}
    for role in ("value",) if layout.tag else ("tag", "value"):
        if len(roles[role]) > 1:
            problem = f"the columns {abridge(map(repr, roles[role]))} could each hold the {role}"
            raise BadInputError(f"{problem}; name one in the spec, as in {setting(role, roles[role][0])}")
    return roles


def numbers_of(table: Table, quantities: Sequence[Quantity], decimal: str | None) -> dict[int, Floats]:
    """Converts the cells of each quantity that the table has."""
    columns = [TextColumn(quantities[i].name, quantities[i].unit, c) for i, c in table.readings.items()]
    return dict(
        zip(table.readings, read_numbers(columns, table.lines, table.separator, decimal), strict=True)
    )


def complete_rows(
    path: Path, table: Table, quantities: Sequence[Quantity], numbers: dict[int, Floats], marks: Sequence[str]
) -> Rows:
    """Keeps the rows that have every required number. `marks` are further ways to write a gap."""
    codes = read_with(TextColumn("", "", pl.Series(marks, dtype=pl.String)), ".")
    values = np.empty((len(quantities), len(table))).T
    for i, quantity in enumerate(quantities):
        values[:, i] = np.nan if quantity.default is None else quantity.default
    kept, gaps, unreadable, examples = np.ones(len(table), bool), 0, 0, list[Unreadable]()
    for i, cells in table.readings.items():
        quantity, is_code = quantities[i], np.isin(numbers[i], codes)
        values[:, i] = np.where(is_code, np.nan, numbers[i])
        if not quantity.required:
            continue
        if quantity.default is not None:
            values[cells.is_null().to_numpy(), i] = quantity.default
        missing = np.flatnonzero(np.isnan(values[:, i]))
        text = cells.gather(missing).cast(pl.String).fill_null("")
        is_gap = text.str.to_lowercase().is_in([*GAPS, *map(str.lower, marks)]).to_numpy() | is_code[missing]
        kept[missing] = False
        gaps += int(is_gap.sum())
        unreadable += int((~is_gap).sum())
        lines = table.reading_lines.get(i, table.lines)[missing]
        for k in np.flatnonzero(~is_gap)[:_EXAMPLES].tolist():
            examples.append(Unreadable(int(lines[k]), quantity.name, text[k][:40]))
    first = tuple(sorted(examples, key=lambda cell: cell.line)[:_EXAMPLES])
    if not kept.any():
        raise BadInputError(
            f"no row has a number for every input{first_of(first) or _absent(quantities, values)}"
        )
    points = np.ascontiguousarray(values[kept])
    return Rows(path, points, table.lines[kept], table, kept, gaps, unreadable, first)


def _absent(quantities: Sequence[Quantity], values: Floats) -> str:
    names = [
        q.name
        for q, column in zip(quantities, values.T, strict=True)
        if q.required and np.isnan(column).all()
    ]
    return f"; there is none for {abridge(names)}" if names else ""
