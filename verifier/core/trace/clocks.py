"""Reads the time and the step of each row."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from verifier.core.spec.names import abridge
from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace import times
from verifier.core.trace.numbers import TextColumn, read_with
from verifier.core.trace.table import Table, matches, overwritten, setting
from verifier.core.trace.titles import name_and_unit
from verifier.runtime.arrays import Floats
from verifier.runtime.errors import BadInputError

_SAMPLE = 200


def with_clocks(table: Table, layout: TraceSection) -> Table:
    """Reads the time and the step. A row in which one is unreadable is no observation that can be trusted."""
    if not table.roles["time"] and layout.time is None:
        table = replace(table, roles=table.roles | {"time": _stamped_columns(table)})
    clocks, roles, readings, others = {}, dict(table.roles), table.readings, table.others
    for role in ("time", "step"):
        if not roles[role]:
            continue
        roles[role], cells = _clock_cells(table, role)
        title = " and ".join(roles[role])
        clocks[role] = read_clock(cells, title, layout.date_format if role == "time" else None)
        wrong = np.isnan(clocks[role]) & cells.is_not_null().to_numpy()
        if wrong.mean() > 0.5:
            row, remedy = int(wrong.argmax()), f"write {setting('ignore', roles[role][0])}"
            if role == "time":
                remedy = f'give its form, as in `trace: {{date_format: "%d/%m/%Y %H:%M"}}`, or {remedy}'
            problem = f"the column {title!r} has {str(cells[row])[:40]!r}, which is no {role}"
            raise BadInputError(f"{problem}; in the spec, {remedy}", line=int(table.lines[row]))
        if wrong.any():
            reason = f"{title}: " + cells.cast(pl.String)
            readings = {i: overwritten(each, wrong, reason) for i, each in readings.items()}
            others = others | {value: overwritten(others[value], wrong, reason) for value in roles["value"]}
    return replace(table, readings=readings, others=others, roles=roles, clocks=clocks)


def _stamped_columns(table: Table) -> list[str]:
    """Finds the time by its stamps: historians give it any title, and pandas none. It must be unambiguous."""
    sample = table.take(np.arange(0, len(table), len(table) // _SAMPLE + 1))
    texts = {title: sample.text(title).fill_null("") for title in table.unplaced}
    stamped = {
        title: text
        for title, text in texts.items()
        if matches(text, times.STAMP).mean() > 0.5 and text.n_unique() > 1
    }
    if len({tuple(text) for text in stamped.values()}) > 1:
        raise BadInputError(
            f"the columns {abridge(map(repr, stamped), 4)} have different time stamps. If each row is one "
            f"moment, name its time in the spec, as in {setting('time', next(iter(stamped)))}; if not, "
            "export the readings on one time axis, or in long format"
        )
    return [*stamped][:1]


def _clock_cells(table: Table, role: str) -> tuple[list[str], pl.Series]:
    """Joins a date and a time of day. Of other columns with one role, the first that is no date counts."""
    cells = {title: table.others[title] for title in table.roles[role]}
    for title, column in cells.items():
        twin = re.sub(r" \(column [0-9]+\)$", "", title)
        if twin in cells and not cells[twin].equals(column):
            problem = f"there are several columns {twin!r}, and they differ, so a row is not one moment"
            raise BadInputError(f"{problem}; export the readings on one time axis, or in long format")
    titles = [*cells]
    if role == "time" and len(titles) > 1:
        samples = {title: table.text(title).head(_SAMPLE) for title in titles}
        hours = [title for title in titles if matches(samples[title], "^[0-9]{1,2}:").mean() > 0.5]
        dates = [title for title in titles if title not in hours and _are_dates(samples[title])]
        if dates and hours:
            days = table.text(dates[0]).replace("", None).forward_fill().str.strip_suffix(" 00:00:00")
            return [dates[0], hours[0]], days + " " + table.text(hours[0])
        titles.sort(key=lambda title: title in dates)
    clock = cells[titles[0]]
    if clock.dtype == pl.String:  # A later header may have another title for it.
        clock = pl.select(pl.coalesce(cells[title].cast(pl.String) for title in titles)).to_series()
    return titles[:1], clock


def _are_dates(text: pl.Series) -> bool:
    """Tells whether these are time stamps that have no time of day but midnight."""
    return times.are_stamps(text) and not matches(text, ":.*[1-9]|[1-9].?:").any()


def read_clock(cells: pl.Series, title: str, date_format: str | None = None) -> Floats:
    """Reads time stamps as seconds, or plain numbers with the decimal mark that fits more of them."""
    if cells.dtype != pl.String:
        return cells.cast(pl.Float64).to_numpy()
    if date_format:
        return times.read_stamps(cells, title, date_format)
    text = times.with_colons(cells)
    if times.are_stamps(text):
        return times.read_stamps(text, title, None)
    column = TextColumn(title, name_and_unit(title)[1] or "s", text)
    if not np.isnan(point := read_with(column, ".")).any():
        return point
    return min(point, read_with(column, ","), key=lambda values: np.isnan(values).sum())
