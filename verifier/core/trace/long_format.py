"""Turns a log with one reading in each row (time, tag, value) into one with a row for each moment."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from verifier.core.spec.names import abridge
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.cells import Cells, last_known, numbered
from verifier.core.trace.quality import check_units, refuse_unplaced_qualities, with_companions
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.table import Table, role_doubt, setting
from verifier.core.trace.titles import Titles, name_and_unit, simplified
from verifier.core.trace.units import UNIT_LABEL, check_unit, is_unit
from verifier.runtime.arrays import Indices
from verifier.runtime.errors import BadInputError

MARKS = "episode", "first", "done"
_MOST_SOURCES = 16


def tags_of(table: Table) -> tuple[Indices, list[str]]:
    """Numbers each row's tag. Several columns, such as a device and a signal, are joined by a point."""
    first, *more = (table.others[title] for title in table.roles["tag"])
    stripped = (map(str.strip, cells) for cells in (first, *more))
    return (Cells.of(map(".".join, zip(*stripped, strict=True))) if more else first).coded


def widened(
    table: Table, quantities: Sequence[Quantity], layout: TraceSection, declared: Sequence[str]
) -> Table:
    """Joins the readings that share their time, step, episode and environment, and sorts them by time."""
    if not table.clocks:
        problem = "this log has a tag and a value in each row, but no time to join them by"
        raise BadInputError(f"{problem}; name its column in the spec, as in {setting('time', 'TITLE')}")
    tags, distinct = tags_of(table)
    titles = Titles(distinct, layout)
    placed = titles.place(quantities, "tag", None)
    titles.refuse_borrowed(quantities, declared)
    _refuse_other_spellings(titles, placed.values())
    marks = {role: titles.with_role(role, placed.values()) for role in MARKS}
    wanted = [*placed.values(), *(c for columns in marks.values() for c in columns)]
    is_wanted = np.isin(tags, wanted)
    table, tags = with_companions(table.filtered(is_wanted), quantities, layout), tags[is_wanted]
    refuse_unplaced_qualities(table, layout)
    rows = {column: np.flatnonzero(tags == column) for column in wanted}
    for i, column in placed.items():
        _check_tag(table, rows[column], quantities[i])

    labels = (table.others[t].coded[0] for role in ("environment", "episode") for t in table.roles[role])
    run = numbered(labels, len(table))
    moment = numbered([run, *table.clocks.values()], len(table))
    # A moment at which only an output was logged is none, so asking for outputs changes no row.
    required = np.flatnonzero(~np.isin(tags, [c for i, c in placed.items() if not quantities[i].required]))
    moments, first = np.unique(moment[required], return_index=True)
    first = required[first]
    values = np.array([*table.others[table.roles["value"][0]], ""], object)  # The last stands for none.
    sources = {c: _sources(table, values, rows[c], moment, titles.cells[c])[moments] for c in wanted}
    if layout.hold is None:
        _require_common_times(
            table.lines[first], [sources[c] for i, c in placed.items() if quantities[i].required]
        )
    else:
        for i in (i for i in placed if quantities[i].required):
            _require_order(table, rows[placed[i]], run, quantities[i].name)
        time = next(iter(table.clocks.values()))[first]
        for column in placed.values():  # Each reading stands in for the missing ones that follow it.
            last = np.minimum(last_known(sources[column] >= 0), np.arange(len(first)))
            is_held = (time - time[last] <= float(layout.hold)) & (run[first] == run[first][last])
            sources[column] = np.where(is_held, sources[column][last], -1)

    kept = {
        title: table.others[title].coded for role in ("environment", *MARKS) for title in table.roles[role]
    }
    named = {role: [titles.cells[c] for c in columns] for role, columns in marks.items()}
    return replace(
        table,
        readings={i: Cells.of(values[sources[column]]) for i, column in placed.items()},
        others={
            title: Cells.of(np.array(texts, object)[codes[first]]) for title, (codes, texts) in kept.items()
        }
        | {titles.cells[c]: Cells.of(values[sources[c]]) for columns in marks.values() for c in columns},
        lines=table.lines[first],
        headers=table.headers[first],
        clocks={role: clock[first] for role, clock in table.clocks.items()},
        roles=table.roles | {role: table.roles[role] + named[role] for role in MARKS},
        reading_lines={i: table.lines[sources[column]] for i, column in placed.items()},
    ).noting(f"long format, with {len(placed):,} of {len(distinct):,} tags")


def _refuse_other_spellings(titles: Titles, placed: Collection[int]) -> None:
    """Refuses a tag that was respelled in the course of the log, since half of its readings would be lost."""
    used = {simplified(titles.cells[c]): titles.cells[c] for c in placed}
    for c, tag in enumerate(titles.cells):
        if c not in placed and c not in titles.ignored and simplified(tag) in used:
            problem = f"the tags {used[simplified(tag)]!r} and {tag!r} may be one"
            raise BadInputError(f"{problem}; spell them alike, or write {setting('ignore', tag)} in the spec")


def _check_tag(table: Table, rows: Indices, quantity: Quantity) -> None:
    """Checks the unit of one tag's readings, and refuses a column that may tell their sources apart."""
    if is_unit(unit := name_and_unit(table.roles["value"][0])[1]):
        check_unit(unit, quantity, None)
    for title in table.unplaced:
        if UNIT_LABEL.match(title):
            check_units(table, title, quantity, rows)
            continue
        codes, texts = table.others[title].coded
        labels = [texts[code] for code in np.unique(codes[rows])[: _MOST_SOURCES + 2] if texts[code]]
        if 1 < len(labels) <= min(_MOST_SOURCES, len(rows) / 3):
            problem = f"differs among the readings of {quantity.name} ({abridge(map(repr, labels), 4)})"
            raise role_doubt(title, problem, "environment", table.lines[rows[0]])


def _require_common_times(lines: Indices, sources: Sequence[Indices]) -> None:
    is_complete = np.all(np.array(sources) >= 0, axis=0)
    if is_complete.mean() < 0.5:
        raise BadInputError(
            "most time stamps lack a reading of some tag, as this one does; say in the spec how many seconds "
            f"a reading stays valid, as in {setting('hold', '60')}",
            line=int(lines[~is_complete][0]),
        )


def _require_order(table: Table, rows: Indices, run: Indices, name: str) -> None:
    """Refuses a tag whose time turns round within a run: holding would join readings of different hours."""
    rows = rows[np.argsort(run[rows], kind="stable")]
    intervals = np.where(np.diff(run[rows]) == 0, np.diff(next(iter(table.clocks.values()))[rows]), 0)
    if (turns := min(intervals < 0, intervals > 0, key=np.count_nonzero)).any():
        raise BadInputError(
            f"this reading of {name} is out of order in time, so `hold` cannot tell which others go with it; "
            "give the time stamps their offset from UTC if the clocks change here, name the column of "
            "episodes if a new run starts, or else sort the rows by time",
            line=int(table.lines[rows[1:][turns][0]]),
        )


def _sources(table: Table, values: np.ndarray, rows: Indices, moment: Indices, tag: str) -> Indices:
    """Returns the row of a tag's reading at each moment, or -1. Two different ones are refused."""
    source = np.full(moment.max() + 1, -1)
    source[moment[rows][::-1]] = rows[::-1]
    is_timed = ~np.isnan([clock[rows] for clock in table.clocks.values()]).any(axis=0)
    if (differs := is_timed & (values[rows] != values[source[moment[rows]]])).any():
        row = rows[differs][0]
        raise BadInputError(
            f"{tag} has another reading for the same time on line {table.lines[source[moment[row]]]}; "
            f"name the column that tells them apart in the spec, as in {setting('environment', 'TITLE')}, or "
            "give the time stamps their offset from UTC",
            line=int(table.lines[row]),
        )
    return source
