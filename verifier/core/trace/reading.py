"""Reads named columns of numbers from a log."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from verifier.core.spec.names import abridge, suggest
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace import times
from verifier.core.trace.files import open_log
from verifier.core.trace.long_format import widened
from verifier.core.trace.numbers import GAPS, TextColumn, read_numbers, read_with
from verifier.core.trace.quality import with_companions
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.rows import Rows, Unreadable, first_of
from verifier.core.trace.sheets import sheet_table
from verifier.core.trace.table import Table, matches, overwritten, parquet_table, setting
from verifier.core.trace.titles import ROLES, Titles, name_and_unit
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import BadInputError

_EXAMPLES = 5
_SAMPLE = 200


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
        return _rows(
            path, _noting_roles(table), quantities, layout, table.decimal or decimal or layout.decimal
        )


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
    table = (
        parquet_table(log, wanted, layout)
        if isinstance(log, pl.DataFrame)
        else sheet_table(log, wanted, layout)
    )
    if not len(table):
        raise BadInputError("there are no rows")
    titles, names = Titles(table.others, layout), [*table.others]
    roles = {role: [names[c] for c in titles.with_role(role)] for role in ROLES}
    for role in ROLES:
        for title in getattr(layout, role) or ():
            if not titles.find(title) and not (is_long and role in ("episode", "first", "done")):
                problem = f"no column is named {title!r}, which the spec's `trace` gives as `{role}`"
                raise BadInputError(f"{problem}; {suggest(title, header.cells)}")
    if not is_long:
        roles |= {"tag": [], "value": []}
    for role in ("tag", "value"):
        if len(roles[role]) > 1 and (role == "value" or not layout.tag):
            problem = f"the columns {abridge(map(repr, roles[role]))} could each hold the {role}"
            raise BadInputError(f"{problem}; name one in the spec, as in {setting(role, roles[role][0])}")
    if not roles["time"] and layout.time is None:
        # Historians put time stamps in a first column with any title, and pandas in an index without one.
        taken = {title for each in roles.values() for title in each} - {*roles["tag"]}
        free = [title for title in dict.fromkeys(names[:1] + names[-1:]) if title not in taken]
        roles["time"] = [title for title in free if times.are_stamps(table.text(title))][:1]
    return _with_clocks(replace(table, roles=roles), layout)


def _with_clocks(table: Table, layout: TraceSection) -> Table:
    """Reads the time and the step. A row in which one is unreadable is no observation that can be trusted."""
    clocks, roles, readings, others = {}, dict(table.roles), table.readings, table.others
    for role in ("time", "step"):
        if not roles[role]:
            continue
        roles[role], text = _clock_cells(table, role, layout)
        title = " and ".join(roles[role])
        clocks[role] = _read_clock(text, title, layout)
        wrong = np.isnan(clocks[role]) & text.is_not_null().to_numpy()
        if wrong.mean() > 0.5:
            row = int(wrong.argmax())
            remedy = 'give the form of its dates, as in `trace: {date_format: "%d/%m/%Y"}`, or ' * (
                role == "time"
            )
            raise BadInputError(
                f"the column {title!r} has {str(text[row])[:40]!r}, which is no {role}; in the spec, {remedy}"
                f"write {setting('ignore', roles[role][0])}",
                line=int(table.lines[row]),
            )
        if wrong.any():
            reason = f"{title}: " + text.cast(pl.String)
            readings = {i: overwritten(cells, wrong, reason) for i, cells in readings.items()}
            others = others | {value: overwritten(others[value], wrong, reason) for value in roles["value"]}
    return replace(table, readings=readings, others=others, roles=roles, clocks=clocks)


def _clock_cells(table: Table, role: str, layout: TraceSection) -> tuple[list[str], pl.Series]:
    """Joins a date and a time of day. Of other columns with one role, the first counts."""
    titles = table.roles[role]
    cells = {title: table.others[title] for title in titles}
    for title in titles:
        twin = re.sub(r" \(column [0-9]+\)$", "", title)
        if twin in cells and not cells[twin].equals(cells[title]):
            problem = f"there are several columns {twin!r}, and they differ, so a row is not one moment"
            raise BadInputError(f"{problem}; export the readings on one time axis, or in long format")
    if role == "time" and len(titles) > 1:
        sample = {title: table.text(title).head(_SAMPLE) for title in titles}
        dates = [
            t
            for t in titles
            if times.are_stamps(sample[t]) and not matches(sample[t], ":.*[1-9]|[1-9].?:").any()
        ]
        hours = [t for t in titles if matches(sample[t], "^[0-9]{1,2}:").mean() > 0.5]
        if hours and (dates := [title for title in dates if title not in hours]):
            day = table.text(dates[0]).str.strip_suffix(" 00:00:00")
            return [dates[0], hours[0]], day + " " + table.text(hours[0])
        titles = sorted(titles, key=lambda title: title in dates)
    first, *others = (cells[title] for title in titles)
    for other in others if first.dtype == pl.String else ():
        first = first.fill_null(other.cast(pl.String))  # A later header may have another title for it.
    return titles[:1], first


def _read_clock(cells: pl.Series, title: str, layout: TraceSection) -> Floats:
    if cells.dtype != pl.String:
        return cells.cast(pl.Float64).to_numpy()
    text = times.with_colons(cells)
    if times.are_stamps(text) or (layout.date_format and not re.fullmatch(ROLES["step"], title)):
        return times.read_stamps(text, title, layout.date_format)
    column = TextColumn(title, name_and_unit(title)[1] or "s", text)
    if not np.isnan(point := read_with(column, ".")).any():
        return point
    return min(point, read_with(column, ","), key=lambda values: np.isnan(values).sum())


def _noting_roles(table: Table) -> Table:
    for role, titles in table.roles.items():
        if titles:
            table = table.noting(f"{role} {abridge(map(repr, titles), 4)}")
    return table


def _rows(
    path: Path, table: Table, quantities: Sequence[Quantity], layout: TraceSection, decimal: str | None
) -> Rows:
    columns = {i: TextColumn(quantities[i].name, quantities[i].unit, c) for i, c in table.readings.items()}
    numbers = read_numbers([*columns.values()], table.lines, table.separator, decimal)
    codes = read_with(TextColumn("", "", pl.Series(layout.missing, dtype=pl.String)), ".")
    values = np.empty((len(quantities), len(table))).T
    for i, quantity in enumerate(quantities):
        values[:, i] = np.nan if quantity.default is None else quantity.default
    kept, gaps, unreadable, examples = np.ones(len(table), bool), 0, 0, list[Unreadable]()
    for (i, (name, _, cells)), found in zip(columns.items(), numbers, strict=True):
        is_code = np.isin(found, codes)
        values[:, i] = np.where(is_code, np.nan, found)
        if not quantities[i].required:
            continue
        if quantities[i].default is not None:
            values[cells.is_null().to_numpy(), i] = quantities[i].default
        missing = np.flatnonzero(np.isnan(values[:, i]))
        text = cells.gather(missing).cast(pl.String).fill_null("")
        is_gap = text.str.to_lowercase().is_in([*GAPS, *map(str.lower, layout.missing)]).to_numpy()
        wrong = np.flatnonzero(~is_gap & ~is_code[missing])
        kept[missing], gaps, unreadable = False, gaps + len(missing) - len(wrong), unreadable + len(wrong)
        lines = table.reading_lines.get(i, table.lines)[missing]
        examples += [Unreadable(int(lines[k]), name, text[k][:40]) for k in wrong[:_EXAMPLES].tolist()]
    first = tuple(sorted(examples, key=lambda cell: cell.line)[:_EXAMPLES])
    if not kept.any():
        empty = abridge(
            each.name for i, each in enumerate(quantities) if each.required and np.isnan(values[:, i]).all()
        )
        cause = first_of(first) or f"; there is none for {empty}" * bool(empty)
        raise BadInputError(f"no row has a number for every input{cause}")
    return Rows(
        path, np.ascontiguousarray(values[kept]), table.lines[kept], table, kept, gaps, unreadable, first
    )
