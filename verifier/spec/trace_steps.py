"""Finds which rows of a log are one step apart: by environment, episode, step counter and time."""

import re
from typing import NamedTuple

import numpy as np

from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.cells import last_known, numbered
from verifier.core.trace.flags import jumping
from verifier.core.trace.numbers import GAPS, read_either, truth, unwrapped
from verifier.core.trace.rows import Rows
from verifier.core.trace.table import Table, doubt, role_doubt, setting
from verifier.core.trace.titles import VALUE, simplified
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.errors import BadInputError

_MASK_SHARE = 0.6
"""A column that the spec names as `done` and that is true more often is a mask: it is false at the end."""
_COUNTER = (
    r"(^|_)(steps?|time|timestamp|elapsed|index|idx|sample|epoch|unix|seconds)(_|$)"
    r"|^([iknt]|column_1|unnamed_0)$"
)
"""The title of a column that is one more clock, if it also rises steadily."""
_CALENDAR = r"(^|_)(minute|quarter|hour|day|weekday|week|month|min|h|hod|dow)s?(_|$)"
"""The title of a column that starts again and again, without any new run."""
_MOST_TURNS = 16
"""Beside a clock, a longer cycle of labels is taken for a time of day."""
_NEW_RUN = "changes here as if a new run began"


class Timeline(NamedTuple):
    """The rows in the order in which they happened, one environment after the other."""

    order: Indices
    follows: Flags
    """In that order: the row is one step after the one before."""
    episodes: int
    remarks: list[str]
    unread: list[str]
    """The titles of the columns that played no part."""


def timeline_of(rows: Rows, layout: TraceSection) -> Timeline:
    """Orders the rows. It refuses a column that would change the steps and has no certain meaning."""
    table = rows.table
    episode, lane = _labels(table, "episode"), _labels(table, "environment")
    remarks = [f"{lane.max() + 1:,} environments"] if lane.any() else []
    if not lane.any() and np.count_nonzero(np.diff(episode)) > max(len(table) / 2, 2 * episode.max()):
        lane = episode  # Parallel episodes, whose labels take turns.
    order = np.argsort(lane, kind="stable")
    if table.clocks and _is_falling(next(iter(table.clocks.values()))[order]):
        order = len(table) - 1 - np.argsort(lane[::-1], kind="stable")
        remarks.append("newest row first")
    starts, is_gap = _marked_starts(table, order, rows.kept, layout), np.zeros(len(table), bool)
    for labels in (lane, episode, table.headers):
        starts[1:] |= np.diff(labels[order]) != 0
    titled = [title for title in table.unplaced if _is_titled_as_counter(title)]
    counters = {f"counter {title!r}": read_either(table.others[title]) for title in titled}
    counters = {name: clock for name, clock in counters.items() if _rises_steadily(clock[order])}
    for name, clock in [*reversed(table.clocks.items()), *counters.items()]:
        # A row without a time gets that of the row before, so that it hides no reset.
        filled = clock[order][last_known(~np.isnan(clock[order]))]
        intervals = np.where(starts, np.nan, np.diff(filled, prepend=np.nan))
        if not np.any(np.abs(intervals) > 0):
            continue
        if name in table.clocks:
            _check_clock(table, name, intervals, table.lines[order])
        longest = float(layout.max_gap) if name == "time" and layout.max_gap else _longest_step(intervals)
        starts |= intervals < 0
        if name in table.clocks or not table.clocks:
            is_gap |= intervals > longest
            if count := int(np.count_nonzero(intervals > longest)):
                remarks.append(
                    f"{count:,} {'gaps' if count > 1 else 'gap'} of more than {longest:.6g} in the {name}"
                )
    kept, unread = rows.kept[order], [title for title in table.unread if f"counter {title!r}" not in counters]
    timeline = Timeline(
        (np.cumsum(rows.kept) - 1)[order][kept],
        (~starts & ~is_gap & np.append(False, kept[:-1]))[kept],
        len(np.unique(np.cumsum(starts)[kept])),
        [*counters, *remarks],
        unread,
    )
    for title in unread:
        if title not in table.declared:
            _check_unplaced(rows, title, timeline)
    return timeline


def _marked_starts(table: Table, order: Indices, kept: Flags, layout: TraceSection) -> Flags:
    """Flags the first row, and those that a column of flags puts at an episode's start."""
    starts: Flags = np.arange(len(table)) == 0
    for title in table.roles["first"]:
        flags = _flags(table, title, kept)[order]
        if layout.first is None and "reset" in simplified(title) and flags.any() and not flags[0]:
            problem = f"the column {title!r} could mark an episode's first row or its last"
            raise BadInputError(f"{problem}; write {setting('first', title)} or {setting('done', title)}")
        starts |= flags
    for title in table.roles["done"]:
        flags = _flags(table, title, kept)[order]
        starts[1:] |= ~flags[:-1] if layout.done and _MASK_SHARE < flags.mean() < 1 else flags[:-1]
    return starts


def _is_titled_as_counter(title: str) -> bool:
    name = simplified(title)
    return title != "T" and bool(re.search(_COUNTER, name)) and not re.search(_CALENDAR, name)


def _rises_steadily(numbers: Floats) -> bool:
    rises = np.diff(numbers)
    if not np.any(rises > 0):
        return False
    return bool(np.isclose(rises, np.median(rises[rises > 0]), rtol=0.01, atol=0).mean() > 0.8)


def _labels(table: Table, role: str) -> Indices:
    """Numbers the labels in a role's columns. An empty cell repeats the one above."""
    columns = (table.others[title] for title in table.roles[role])
    filled = (
        cells.coded[0][last_known(cells.where(lambda text: text not in ("", "nan")))] for cells in columns
    )
    return numbered(filled, len(table))


def _flags(table: Table, title: str, kept: Flags) -> Flags:
    """Reads a column of flags. Only in a skipped row may a cell be neither true nor false."""
    cells = table.others[title]
    is_unknown = cells.where(lambda text: truth(text) is None and unwrapped(text) not in GAPS)
    for row in np.flatnonzero(kept & is_unknown)[:1].tolist():
        problem = f"marks episodes, but has {cells[row][:40]!r}, which is neither true nor false"
        raise doubt(title, problem, "log one flag in each row", table.lines[row])
    return cells.where(truth)


def _is_falling(clock: Floats) -> bool:
    intervals = np.diff(clock)
    return bool(np.count_nonzero(intervals < 0) > 3 * np.count_nonzero(intervals > 0) + 1)


def _longest_step(intervals: Floats) -> float:
    """Returns 1.5 times the usual interval, so that one missing row is a gap, with room for any jitter."""
    if not np.any(intervals > 0):
        return np.inf
    low, usual, high = np.quantile(intervals[intervals > 0], [0.25, 0.5, 0.75], method="lower")
    return float(1.5 * usual + 6 * (high - low))


def _check_clock(table: Table, role: str, intervals: Floats, lines: Indices) -> None:
    """Refuses a clock that often stands still or goes back, as it does when runs are interleaved."""
    title, known = table.roles[role][0], intervals[~np.isnan(intervals)]
    is_date = role == "time" and not np.any(known % 86_400)
    may_repeat = is_date or (role == "time" and "step" in table.clocks)
    wrong = intervals < 0 if may_repeat else intervals <= 0
    if np.count_nonzero(wrong) > max(1, len(known) / 3):
        problem = f"does not advance here, nor in {np.count_nonzero(wrong) - 1:,} other rows"
        remedy = f"if runs are interleaved, name their column, as in {setting('environment', 'TITLE')}"
        raise doubt(title, problem, remedy, lines[wrong][0])


def _check_unplaced(rows: Rows, title: str, timeline: Timeline) -> None:
    """Refuses a column of labels or whole numbers that behaves as if it had a role that cuts a step."""
    cells, clocks, order, is_step = (
        rows.table.others[title],
        rows.table.clocks,
        timeline.order,
        timeline.follows[1:],
    )
    if any(re.search("[.,][0-9]*[1-9]|[0-9]e-[0-9]+$", cell) for cell in cells.sample):
        return
    if clocks and 2 * len({*cells.sample}) > len(cells.sample):
        return
    lines, is_calendar = rows.lines[order][1:], re.search(_CALENDAR, simplified(title))
    if not clocks and not is_calendar and all(map(VALUE.search, cells.sample)):
        numbers = read_either(cells)[rows.kept][order]
        falls = is_step & (np.diff(numbers) < 0)
        if falls.any() and np.count_nonzero(np.diff(numbers) == 1) > 0.8 * len(numbers):
            raise role_doubt(title, _NEW_RUN, "step", lines[falls][0])
        is_index = _is_titled_as_counter(title) or (np.diff(np.sort(numbers)) == 1).all()
        if is_index and np.count_nonzero(falls) > max(2, len(numbers) / 4):
            raise doubt(title, "numbers the rows, but not in their order", "sort them by it", lines[falls][0])
    codes, labels = cells.coded[0][rows.kept][order], len(cells.coded[1])
    changes = np.diff(codes) != 0
    if not (cuts := changes & is_step).any():
        return
    if (not clocks or labels <= _MOST_TURNS) and not is_calendar and _takes_turns(codes):
        raise role_doubt(title, _NEW_RUN, "environment", lines[cuts][0])
    # An episode's label never comes back, and most inputs jump where it changes.
    is_label = np.count_nonzero(changes) < min(labels, len(codes) / 4)
    if is_label and jumping(rows, order, cuts, ~changes & is_step).mean() >= 0.5:
        raise role_doubt(title, _NEW_RUN, "episode", lines[cuts][0])


def _takes_turns(codes: Indices) -> bool:
    """Tells whether the labels come round in a fixed order, at least three times."""
    period = len(np.unique(codes))
    if 3 * period >= len(codes):
        return False
    return bool(np.mean(np.diff(codes) != 0) > 0.8 and np.mean(codes[period:] == codes[:-period]) > 0.9)
