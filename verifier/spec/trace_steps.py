"""Finds which rows of a log are one step apart: by environment, episode, step counter and time."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.long_format import MARKS
from verifier.core.trace.numbers import GAPS, unwrapped
from verifier.core.trace.table import Table, matches, numbered, setting
from verifier.core.trace.titles import simplified
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.errors import BadInputError

_TRUE, _FALSE = r"^(1([.,]0*)?|t|true|wahr|vrai|y|yes)$", r"^(0([.,]0*)?|f|false|falsch|faux|n|no)$"
_MASK = r"(^|_)(not_?done|non_?terminal|masks?|discount|continue)$"
"""The title of a flag that is false, not true, in an episode's last row."""
_MARKER = (
    r"(^|_)(episodes?|ep|eoe|env|done|start|end|over|last|terminal|truncated|reset|step_type|id"
    rf"|game|lap|batch|experiment|case|file)(_|$)|{_MASK}"
)
"""A word in the title of a column that may mark episodes."""
_COUNTER = (
    r"(^|_)(steps?|time|timestamp|elapsed|index|idx|sample|epoch|unix|seconds)(_|$)|^([iknt]|column_1)$"
)
"""The title of a column that is one more clock, if it also rises steadily."""
_CALENDAR = r"(^|_)(minute|quarter|hour|day|weekday|week|month|min|h|hod|dow)s?(_|$)"
_MOST_TURNS = 16
"""Beside a clock, a longer cycle of labels is taken for a time of day."""


class Timeline(NamedTuple):
    """The observations in the order in which they happened, one environment after the other."""

    order: Indices
    starts: Flags
    """In that order: an episode starts here."""
    follows: Flags
    """In that order: it is one step after the one before."""
    remarks: list[str]
    unread: list[str]
    """The titles of the columns that played no part."""


def timeline_of(table: Table, kept: Flags, layout: TraceSection) -> Timeline:
    """Orders the observations. It refuses a column that would change the steps and has no certain meaning."""
    episode, lane = _labels(table, "episode"), _labels(table, "environment")
    remarks = [f"{lane.max() + 1:,} environments"] if lane.any() else []
    if not lane.any() and np.count_nonzero(np.diff(episode)) > max(len(table) / 2, 2 * episode.max()):
        lane = episode  # Parallel episodes, whose labels take turns.
    order = np.argsort(lane, kind="stable")
    if table.clocks and _is_falling(next(iter(table.clocks.values()))[order]):
        order = len(table) - 1 - np.argsort(lane[::-1], kind="stable")
        remarks.append("newest row first")
    starts, is_gap = _marked_starts(table, order, kept, layout), np.zeros(len(table), bool)
    for labels in (lane, episode, table.headers):
        starts[1:] |= np.diff(labels[order]) != 0
    counters = _further_clocks(table, order)
    for name, clock in [*reversed(table.clocks.items()), *counters.items()]:
        intervals = np.where(starts, np.nan, np.diff(_filled(clock[order]), prepend=np.nan))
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
    follows = ~starts & ~is_gap
    unread = [title for title in table.unplaced if f"counter {title!r}" not in counters]
    for title in unread:
        _check_unplaced(table, title, order, follows)
    return Timeline(order, starts, follows, [*counters, *remarks], unread)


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
        flags = _flags(table, title, kept)[order][:-1]
        starts[1:] |= ~flags if re.search(_MASK, simplified(title)) else flags
    return starts


def _further_clocks(table: Table, order: Indices) -> dict[str, Floats]:
    """Finds the columns without a role that are titled like counters and rise like them."""
    found = {}
    for title in table.unplaced:
        name = simplified(title)
        if title != "T" and re.search(_COUNTER, name) and not re.search(_CALENDAR, name):
            clock = _numbers(table, title)
            if _rises_steadily(clock[order]):
                found[f"counter {title!r}"] = clock
    return found


def _numbers(table: Table, title: str) -> Floats:
    return table.text(title).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).to_numpy()


def _rises_steadily(numbers: Floats) -> bool:
    rises = np.diff(numbers)
    if not np.any(rises > 0):
        return False
    return bool(np.isclose(rises, np.median(rises[rises > 0]), rtol=0.01, atol=0).mean() > 0.8)


def _labels(table: Table, role: str) -> Indices:
    """Numbers the labels in a role's columns as they first appear. An empty cell repeats the one above."""
    cells = [
        table.text(title).replace("", None).forward_fill().backward_fill() for title in table.roles[role]
    ]
    return numbered(cells, len(table))


def _flags(table: Table, title: str, kept: Flags) -> Flags:
    """Reads a column of flags. Only in a skipped row may a cell be neither true nor false."""
    cells = table.text(title).fill_null("")
    distinct = cells.unique(maintain_order=True)
    words = unwrapped(distinct)
    is_true = matches(words, _TRUE)
    unknown = distinct.filter(~is_true & ~matches(words, _FALSE) & ~words.is_in(GAPS).to_numpy())
    if (is_unknown := kept & cells.is_in(unknown.to_list()).to_numpy()).any():
        row = int(is_unknown.argmax())
        raise BadInputError(
            f"the column {title!r} marks episodes, but has {cells[row][:40]!r}, which is neither true nor "
            f"false; log one flag in each row, or write {setting('ignore', title)} in the spec",
            line=int(table.lines[row]),
        )
    return cells.is_in(distinct.filter(is_true).to_list()).to_numpy()


def _filled(clock: Floats) -> Floats:
    """Gives a row without a time that of the row before, so that it hides no reset."""
    return pl.Series(clock).fill_nan(None).forward_fill().to_numpy()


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
        raise BadInputError(
            f"{title!r} does not advance here, nor in {np.count_nonzero(wrong) - 1:,} other rows. If runs "
            "are interleaved, name the column that tells them apart in the spec, as in "
            f"{setting('environment', 'TITLE')}. If the rows are in order as they stand, write "
            f"{setting('ignore', title)}",
            line=int(lines[wrong][0]),
        )


def _check_unplaced(table: Table, title: str, order: Indices, follows: Flags) -> None:
    """Refuses a column without a role that would cut a step if it had the role that it seems to have."""
    role = _seeming_role(table, title, order)
    if role is None:
        return
    if role == "step":
        cuts = follows[1:] & (np.diff(_numbers(table, title)[order]) < 0)
    else:
        cuts = follows[1:] & (np.diff(_codes(table, title, order)) != 0)
    if cuts.any():
        raise BadInputError(
            f"the column {title!r} changes here as if a new run began; say in the spec what it is, as in "
            f"{setting(role, title)}, or write {setting('ignore', title)}",
            line=int(table.lines[order][1:][cuts][0]),
        )


def _seeming_role(table: Table, title: str, order: Indices) -> str | None:
    """Returns the role of a column of labels or whole numbers that counts, takes turns or marks episodes."""
    name, head = simplified(title), table.others[title].head(100).cast(pl.String)
    if re.search(_CALENDAR, name) and not re.search(_MARKER, name):
        return None
    if matches(head, r"[.,][0-9]*[1-9]").any() and not re.search(_MASK, name):
        return None
    if not table.clocks and np.count_nonzero(np.diff(_numbers(table, title)[order]) == 1) > 0.8 * len(order):
        return "step"
    if (not table.clocks or 1 < head.n_unique() <= _MOST_TURNS) and _takes_turns(_codes(table, title, order)):
        return "environment"
    if not re.search(_MARKER, name) or any(table.roles[role] for role in MARKS):
        return None
    codes = _codes(table, title, order)
    changes = np.diff(codes) != 0
    if changes.sum() >= len(codes) / 4:
        return None
    if codes.max() > 1 or changes.sum() < 2:
        return "episode"
    return "first" if codes.mean() > 0.5 else "done"


def _codes(table: Table, title: str, order: Indices) -> Indices:
    return numbered([table.text(title).fill_null("").gather(order)], len(order))


def _takes_turns(codes: Indices) -> bool:
    """Tells whether the labels come round in a fixed order, at least three times."""
    period = codes.max() + 1
    if period == 1 or 3 * period >= len(codes):
        return False
    return bool(np.mean(np.diff(codes) != 0) > 0.8 and np.mean(codes[period:] == codes[:-period]) > 0.9)
