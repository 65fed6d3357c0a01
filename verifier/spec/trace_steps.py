"""Finds which rows of a log are one step apart: by environment, episode, step counter and time."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from verifier.core.spec.trace_layout import TraceSection
from verifier.core.trace.numbers import GAPS, unwrapped
from verifier.core.trace.table import Table, matches, numbered, setting
from verifier.core.trace.titles import simplified
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.errors import BadInputError

_TRUE, _FALSE = r"^(1([.,]0*)?|t|true|wahr|vrai|y|yes)$", r"^(0([.,]0*)?|f|false|falsch|faux|n|no)$"
_MARKER = r"(^|_)(episodes?|ep|env|done|start|end|last|terminal|truncated|reset|mask|id)(_|$)"
"""A word in the title of a column that may mark episodes."""
_CALENDAR = r"(^|_)(second|minute|quarter|hour|day|weekday|week|month|sec|min|h|hod|dow)s?(_|$)"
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
    starts = np.zeros(len(table), bool)
    for labels in (lane, episode, table.headers):
        starts[1:] |= np.diff(labels[order]) != 0
    for title in table.roles["first"]:
        starts |= (flags := _flags(table, title, kept)[order])
        if layout.first is None and "reset" in simplified(title) and flags.any() and not flags[0]:
            problem = f"the column {title!r} could mark an episode's first row or its last"
            raise BadInputError(f"{problem}; write {setting('first', title)} or {setting('done', title)}")
    for title in table.roles["done"]:
        starts[1:] |= _flags(table, title, kept)[order][:-1]
    starts[0], is_gap = True, np.zeros(len(table), bool)
    for role, clock in reversed(table.clocks.items()):
        intervals = np.where(starts, np.nan, np.diff(_filled(clock[order]), prepend=np.nan))
        if not np.any(np.abs(intervals) > 0):
            continue
        _check_clock(table, role, intervals, table.lines[order])
        longest = float(layout.max_gap) if role == "time" and layout.max_gap else _longest_step(intervals)
        starts |= intervals < 0
        is_gap |= intervals > longest
        if count := int(np.count_nonzero(intervals > longest)):
            remarks.append(f"{count:,} gap{'s' * (count > 1)} of more than {longest:.6g} in the {role}")
    follows = ~starts & ~is_gap
    used = {title for titles in table.roles.values() for title in titles}
    for title in (title for title in table.others if title not in used):
        _check_unplaced(table, title, order, follows)
    return Timeline(order, starts, follows, remarks)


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
    for row in np.flatnonzero(kept & cells.is_in(unknown.to_list()).to_numpy())[:1].tolist():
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
    """Refuses a column without a role that looks like a counter, or like labels of runs, and cuts a step."""
    name, steps = simplified(title), np.count_nonzero(follows)
    head, is_calendar = table.text(title).head(100), re.search(_CALENDAR, name)
    may_count = not table.clocks and not is_calendar
    may_alternate = may_count or (not is_calendar and 1 < head.n_unique() <= _MOST_TURNS)
    may_mark = re.search(_MARKER, name) and not any(
        table.roles[role] for role in ("episode", "first", "done")
    )
    if not (may_alternate or may_mark) or matches(head, r"[.,][0-9]*[1-9]").any():
        return
    cells = table.text(title).fill_null("").gather(order)
    labels = numbered([cells], len(cells))
    changes, period = np.diff(labels, prepend=0) != 0, labels.max() + 1
    rises = np.diff(cells.cast(pl.Float64, strict=False).to_numpy(), prepend=np.nan)
    takes_turns = (
        changes.mean() > 0.8
        and 3 * period < len(cells)
        and np.mean(labels[period:] == labels[:-period]) > 0.9
    )
    if may_count and np.count_nonzero(follows & (rises == 1)) > 0.8 * steps:
        role, cuts = "step", follows & (rises < 0)
    elif may_alternate and takes_turns:
        role, cuts = "environment", follows & changes
    elif may_mark and changes.mean() < 0.25:
        is_flag = period == 2 and changes.sum() > 1
        role, cuts = ("first" if labels.mean() > 0.5 else "done") if is_flag else "episode", follows & changes
    else:
        return
    if cuts.any():
        raise BadInputError(
            f"the column {title!r} changes here as if a new run began; say in the spec what it is, as in "
            f"{setting(role, title)}, or write {setting('ignore', title)}",
            line=int(table.lines[order][cuts][0]),
        )
