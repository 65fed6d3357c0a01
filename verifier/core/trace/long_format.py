"""Turns a log with one reading in each row (time, tag, value) into one with a row for each moment."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from verifier.core.spec.names import abridge
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.quality import check_units, is_bad, refuse_unplaced_qualities
from verifier.core.trace.quantity import Quantity
from verifier.core.trace.table import Table, numbered, overwritten, setting
from verifier.core.trace.titles import Titles, cleaned, simplified
from verifier.core.trace.units import UNIT_LABEL
from verifier.runtime.arrays import Indices
from verifier.runtime.errors import BadInputError

MARKS = "episode", "first", "done"
_MOST_SOURCES = 16


def tags_of(table: Table) -> pl.Series:
    """Returns each row's tag. Several columns, such as a device and a signal, are joined by a point."""
    parts = [table.text(title).fill_null("") for title in table.roles["tag"]]
    return pl.select(pl.concat_str(parts, separator=".")).to_series()


def widened(table: Table, quantities: Sequence[Quantity], layout: TraceSection) -> Table:
    """Joins the readings that share their time, step, episode and environment, and sorts them by time."""
    if not table.clocks:
        problem = "this log has a tag and a value in each row, but no time to join them by"
        raise BadInputError(f"{problem}; name its column in the spec, as in {setting('time', 'TITLE')}")
    tags = tags_of(table)
    distinct = tags.unique(maintain_order=True)
    titles = Titles(distinct, layout)
    placed = titles.place(quantities, "tag", None)
    _refuse_other_spellings(titles, placed.values())
    marks = {role: titles.with_role(role, placed.values()) for role in MARKS}
    wanted = [*placed.values(), *(c for columns in marks.values() for c in columns)]
    tag = tags.replace_strict(distinct, np.arange(len(distinct))).to_numpy()
    rows = np.flatnonzero(np.isin(tag, wanted))
    table, tag = table.take(rows), tag[rows]
    refuse_unplaced_qualities(table, layout)
    for i, column in placed.items():
        _check_tag(table.take(np.flatnonzero(tag == column)), quantities[i])

    values = table.others[table.roles["value"][0]]
    for title in table.roles["quality"]:
        values = overwritten(values, is_bad(table, title, layout), f"{title}: " + table.text(title))
    moment, run = _moments(table)
    first = np.unique(moment, return_index=True)[1]
    wide, sources = table.take(first), {}
    for column in wanted:
        source = _sources(table, values, np.flatnonzero(tag == column), moment, titles.cells[column])
        sources[column] = _held(source, wide, run[first], layout) if column in placed.values() else source
    if layout.hold is None:
        _require_common_times(wide, [sources[c] for i, c in placed.items() if quantities[i].required])
    cells = {c: values.gather(pl.Series(source).replace(-1, None)) for c, source in sources.items()}
    cells = {c: each.fill_null("") if each.dtype == pl.String else each for c, each in cells.items()}
    kept = {title for role in ("environment", *MARKS) for title in table.roles[role]}
    named = {role: [cleaned(distinct[c]) for c in columns] for role, columns in marks.items()}
    return replace(
        wide,
        readings={i: cells[column] for i, column in placed.items()},
        others={title: column for title, column in wide.others.items() if title in kept}
        | {titles.cells[c]: cells[c] for columns in marks.values() for c in columns},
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


def _check_tag(readings: Table, quantity: Quantity) -> None:
    """Checks the unit of one tag's readings, and refuses a column that may tell their sources apart."""
    for title in readings.unplaced:
        if UNIT_LABEL.match(title):
            check_units(readings, title, quantity)
            continue
        labels = readings.text(title).replace("", None).drop_nulls().unique(maintain_order=True)
        if 1 < len(labels) <= min(_MOST_SOURCES, len(readings) / 3):
            raise BadInputError(
                f"the readings of {quantity.name} differ in {title!r} ({abridge(map(repr, labels), 4)}); say "
                f"in the spec what it is, as in {setting('environment', title)}, or write "
                f"{setting('ignore', title)}"
            )


def _require_common_times(wide: Table, sources: Sequence[Indices]) -> None:
    is_complete = np.all(np.array(sources) >= 0, axis=0)
    if is_complete.mean() < 0.5:
        raise BadInputError(
            "most time stamps lack a reading of some tag, as this one does; say in the spec how many seconds "
            f"a reading stays valid, as in {setting('hold', '60')}",
            line=int(wide.lines[~is_complete][0]),
        )


def _moments(table: Table) -> tuple[Indices, Indices]:
    """Numbers each row's moment, and its run: the rows of one environment and episode. Both rise together."""
    labels = [table.text(title) for role in ("environment", "episode") for title in table.roles[role]]
    run = numbered(labels, len(table))
    order = pl.DataFrame({"run": run, **table.clocks})
    return order.select(pl.struct(pl.all()).rank("dense") - 1).to_series().to_numpy().astype(np.int64), run


def _sources(table: Table, values: pl.Series, rows: Indices, moment: Indices, tag: str) -> Indices:
    """Returns the row of a tag's reading at each moment, or -1. Two different ones are refused."""
    source = np.full(moment.max() + 1, -1)
    source[moment[rows][::-1]] = rows[::-1]
    is_timed = ~np.isnan([clock[rows] for clock in table.clocks.values()]).any(axis=0)
    differs = values.gather(rows).ne_missing(values.gather(source[moment[rows]])).to_numpy()
    if (differs & is_timed).any():
        row = rows[differs & is_timed][0]
        raise BadInputError(
            f"{tag} has another reading for the same time on line {table.lines[source[moment[row]]]}; "
            f"name the column that tells them apart in the spec, as in {setting('environment', 'TITLE')}, or "
            "give the time stamps their offset from UTC",
            line=int(table.lines[row]),
        )
    return source


def _held(source: Indices, wide: Table, run: Indices, layout: TraceSection) -> Indices:
    """Lets each reading stand in for the missing ones that follow it within `hold`."""
    if layout.hold is None:
        return source
    time = next(iter(wide.clocks.values()))
    last = np.maximum.accumulate(np.where(source >= 0, np.arange(len(source)), 0))
    return np.where((time - time[last] <= float(layout.hold)) & (run == run[last]), source[last], -1)
