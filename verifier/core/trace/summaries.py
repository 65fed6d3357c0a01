"""Finds the rows of limits and statistics among a sheet's observations, by their labels."""

from typing import NamedTuple

import numpy as np
import polars as pl

from verifier.core.trace.numbers import GAPS
from verifier.core.trace.table import matches
from verifier.core.trace.times import STAMP
from verifier.runtime.arrays import Flags

TOTAL = "(grand |sub)?(totals?|sum|summe|gesamt)"
_SUMMARY = f"{TOTAL}|average|avg|mean|median|mittelwert|std|stdev|rms|count"
_BOUND = "min(imum)?|max(imum)?|lo(w|wer)?|hi(gh)?|upper|limits?|range|span|zero"
_QUALIFIER = "eu|eng|st|standard|dev(iation)?|var(iance)?|alarm|values?"
_STATISTIC = rf"(?i)^[\W_]*(({_SUMMARY}|{_BOUND}|{_QUALIFIER})[\W_]*)+$"


class Labelled(NamedTuple):
    summary: Flags
    """The row is no observation, and is left out."""
    doubtful: Flags
    """It may be none, so it is skipped with a warning."""


def in_leading_column(cells: pl.Series, is_clock: bool, is_titled: bool, is_wordy: Flags) -> Labelled:
    """Finds labels in a clock's column or the first one, where they stand in place of a time or a number."""
    is_value = matches(cells, rf"^[-+(\[]?[.,]?[0-9][^%]*$|{STAMP}")
    if not is_titled:
        is_value = is_value | (cells == "").to_numpy()
    if is_value.all():
        return Labelled(~is_value, ~is_value)
    is_statistic = matches(cells, rf"{_STATISTIC}|^[0-9]+ ?%$")
    is_total = matches(cells, f"(?i)^{TOTAL}:?$")
    if is_value.sum() <= np.count_nonzero(~is_statistic) / 2:
        at_ends = in_other_column(cells, is_wordy)
        is_summary = matches(cells, f"(?i)^({_SUMMARY}):?$")
        is_odd = is_summary if is_summary.mean() < 0.5 else is_total
        return Labelled(at_ends.summary | is_total, at_ends.doubtful | is_odd)
    if _counts_rows(cells):
        return Labelled(is_statistic, ~is_value)
    is_unique = cells.is_unique().to_numpy()
    if not is_clock:  # Among a fan's levels, a `max` that comes again is one of them.
        is_statistic = is_statistic & (is_unique | matches(cells, f"(?i){_SUMMARY}"))
    is_word = ~is_value & ~cells.str.to_lowercase().is_in(GAPS).to_numpy()
    return Labelled(is_statistic, _at_ends(is_word & is_unique, is_wordy))


def in_other_column(cells: pl.Series, is_wordy: Flags) -> Labelled:
    """Finds labels that come once, in the first or last rows. `Max` or `High` may be an ordinary word."""
    nothing = np.zeros(len(cells), bool)
    ends = np.flatnonzero(~is_wordy)
    if not len(ends) or not matches(cells.gather(ends[[0, -1]]), _STATISTIC).any():
        return Labelled(nothing, nothing)
    is_label = _at_ends(matches(cells, _STATISTIC) & cells.is_unique().to_numpy(), is_wordy)
    return Labelled(is_label & matches(cells, f"(?i){_SUMMARY}"), is_label)


def _counts_rows(cells: pl.Series) -> bool:
    rises = cells.cast(pl.Int64, strict=False).drop_nulls().diff()
    return bool(2 * (rises == 1).sum() > len(rises))


def _at_ends(flags: Flags, is_wordy: Flags) -> Flags:
    """Keeps the flags of the first and the last run. Rows without any number do not end a run."""
    run = flags | is_wordy
    return flags & (np.logical_and.accumulate(run) | np.logical_and.accumulate(run[::-1])[::-1])
