"""Finds the rows of limits and statistics among the observations, by where their labels stand.

The words only decide whether such a row is left out, or skipped with a warning.
"""

import math
import re
from collections import Counter
from dataclasses import replace
from itertools import islice, takewhile

import numpy as np

from verifier.core.trace.cells import SAMPLE_ROWS, Cells
from verifier.core.trace.numbers import GAPS, read_either, read_number, read_with, truth
from verifier.core.trace.quality import QUALITY, UNIT, companions_of
from verifier.core.trace.table import Table, listed_lines, setting
from verifier.core.trace.titles import VALUE
from verifier.runtime.arrays import Flags

TOTAL = "(grand |sub)?(totals?|sum|summe|gesamt)"
_TOTAL = re.compile(f"{TOTAL}:?", re.IGNORECASE)
_SUMMARY = re.compile(f"{TOTAL}|average|avg|mean|median|mittelwert|std|stdev|rms|count", re.IGNORECASE)
_BOUND = r"min(imum)?|max(imum)?|lo(w|wer)?|hi(gh)?|upper|limits?|range|span|zero|[0-9]+ ?%"
_QUALIFIER = "eu|eng|st|standard|dev(iation)?|var(iance)?|alarm|values?"
_STATISTIC = re.compile(rf"(?i)[\W_]*+(({_SUMMARY.pattern}|{_BOUND}|{_QUALIFIER})[\W_]*+){{1,4}}")
_SUMMARY_SHARE = 0.1
"""A word such as `average` in more of the rows is an ordinary one."""
_END_ROWS = 50
"""The most rows of limits or statistics at either end."""


def without_statistics(table: Table) -> Table:
    """Leaves out the rows that are labelled as limits or statistics, and distrusts those that may be."""
    is_left_out, is_on_time, doubts = np.zeros(len(table), bool), _on_time(table), dict[str, Flags]()
    clocks = {title: clock for role, clock in table.clocks.items() for title in table.roles[role]}
    companions = companions_of(table, f"{QUALITY}|{UNIT}")
    unread = [title for title in table.unread if title not in companions]
    for title in [*clocks, *unread, *table.roles["episode"], *table.roles["environment"]]:
        cells, clock, is_first = table.others[title], clocks.get(title), title == next(iter(table.others))
        if clock is None and is_first and _counts_rows(cells):
            clock = read_either(cells)
        has_values = clock is not None or 2 * sum(map(_is_value, cells.sample)) >= len(cells.sample)
        rows = _at_ends(cells) if clock is None else np.flatnonzero(np.isnan(clock)).tolist()
        for row, label in zip(rows, cells.at(rows), strict=True):
            # Among other words, `Max` or `High` may be an ordinary one.
            is_left_out[row] |= bool(_STATISTIC.fullmatch(label) and (has_values or _SUMMARY.search(label)))
        doubts[title] = np.isin(np.arange(len(table)), rows) if rows else np.zeros(len(table), bool)
        if not has_values and 2 * len({*cells.sample}) < len(cells.sample):  # Each part may have its own.
            is_summary = cells.where(_SUMMARY.fullmatch)
            doubts[title] |= is_summary & (is_summary.mean() < _SUMMARY_SHARE)
            is_left_out |= cells.where(_TOTAL.fullmatch) & (is_first and is_summary.mean() <= 0.5)
    for title in [each for each in doubts if each not in clocks]:  # A clock names its own unreadable cells.
        doubtful = doubts[title] & ~is_on_time & ~is_left_out
        if lines := table.lines[doubtful].tolist():
            warning = (
                f"the label in the column {title!r} on {listed_lines(lines)} may mark limits or statistics, "
                f"so the row is skipped; to keep it, write {setting('ignore', title)} in the spec"
            )
            table = table.distrusting(doubtful, title, table.others[title])
            table = replace(table, warnings=(*table.warnings, warning))
    left_out = [*table.left_out, *table.lines[is_left_out].tolist()]
    table = table.filtered(~is_left_out)
    return table.noting(f"units, limits or statistics on {listed_lines(left_out)}") if left_out else table


def _is_value(cell: str) -> bool:
    return "%" not in cell and (bool(VALUE.search(cell)) or not math.isnan(read_number(cell, ".")))


def _is_label(cell: str) -> bool:
    return not (_is_value(cell) or cell.lower() in GAPS or truth(cell) is not None)


def _counts_rows(cells: Cells) -> bool:
    numbers = read_with(Cells.of(islice(cells, SAMPLE_ROWS)), ".")
    return bool(2 * np.count_nonzero(np.diff(numbers) == 1) >= len(numbers) - 1 > 0)


def _at_ends(cells: Cells) -> list[int]:
    """Finds the runs of labels that come only once, in the first and the last rows.

    Where most cells are such labels, the column is free text. A single one at the top is a note, such as
    `start`, unless it stands in place of a number: limits come in pairs.
    """
    rows = range(len(cells))
    ends = sorted({*rows[:_END_ROWS], *rows[-_END_ROWS:]})
    seen = dict(zip(ends, cells.at(ends), strict=True))
    if not _is_label(seen[0]) and not _is_label(seen[rows[-1]]):
        return []
    once = {cell for cell, count in Counter(seen.values()).items() if count == 1 and _is_label(cell)}
    if len(once) == len(seen) or (2 * len(once) > len(seen) and not all(map(_STATISTIC.fullmatch, once))):
        return []
    counts = Counter(filter(once.__contains__, map(str.strip, cells)) if once else ())
    head, tail = ([*takewhile(lambda row: counts[seen[row]] == 1, each)] for each in (ends, ends[::-1]))
    is_note = len(head) == 1 and not _STATISTIC.fullmatch(seen[0]) and not _is_value(seen[1])
    return sorted(tail if is_note else head + tail)


def _on_time(table: Table) -> Flags:
    """Flags the rows that a clock shows one usual interval from their neighbour, as it shows no statistic."""
    intervals = np.diff(next(iter(table.clocks.values()), np.zeros(0)))
    if np.isnan(intervals).all():
        return np.zeros(len(table), bool)
    usual = np.nanmedian(intervals)
    return np.abs(np.append(intervals[0], intervals) - usual) <= abs(usual) / 2
