"""Decides which time steps of a trace are straight segments, and which part of each is in the domain."""

from typing import NamedTuple

import numpy as np

from verifier.core.query.domain import Domain
from verifier.query.membership import slacks
from verifier.runtime.arrays import Flags, Floats, Indices

# Tuning: no verdict's soundness depends on these.
_SHORT, _WHOLE = 0.25, 0.75
"""Shares of an input's logged span: a short move is at most the first, and a wrap is beyond the second."""
_SHORT_MOVES = 5
"""The fewest for each longer one. The day of the week has six."""


class Steps(NamedTuple):
    """The time steps of a trace that are straight segments, and counts of those that are not."""

    rows: Indices
    """The row at which each segment ends. It starts at the row before."""
    switches: int
    """Time steps that change a discrete input."""
    wraps: dict[int, int]
    """By input: the other time steps in which it wraps around."""


def steps_of(domain: Domain, points: Floats, follows: Flags) -> Steps:
    """Finds the segments. `follows` tells which rows come one time step after the row before."""
    rows = 1 + np.flatnonzero(follows[1:])
    discrete = points[:, list(domain.discrete)]
    switching = (discrete[rows] != discrete[rows - 1]).any(axis=1)
    left_out, wraps = switching.copy(), {}
    for i, (low, high) in enumerate(zip(*domain.outer_box, strict=True)):
        if i not in domain.discrete and low < high and len(rows):
            values = points[:, i].clip(low, high)
            wrapping = _wrapping(values[rows - 1], values[rows], high - low) & ~switching
            if wrapping.any():
                wraps[i] = int(wrapping.sum())
                left_out |= wrapping
    return Steps(rows[~left_out], int(switching.sum()), wraps)


def _wrapping(before: Floats, after: Floats, width: float) -> Flags:
    """Flags the moves from one end of an input's range to the other, if it is a clock or an angle.

    Such an input passes through the middle of its range in short moves. Its few other moves are mostly from
    end to end. A switch between two levels fails the first test, and noise the second.
    """
    low, high = min(before.min(), after.min()), max(before.max(), after.max())
    moves = np.abs(after - before) / max(high - low, _WHOLE * width)
    whole = moves > _WHOLE
    if not whole.any():
        return whole
    short = (moves > 0) & (moves <= _SHORT)
    is_in_middle = np.abs(after[short] - (low + high) / 2) <= _SHORT * (high - low)
    longer = np.count_nonzero(moves > _SHORT)
    return whole & bool(
        is_in_middle.any() and short.sum() >= _SHORT_MOVES * longer and 2 * whole.sum() > longer
    )


def intervals_inside(domain: Domain, points: Floats, rows: Indices, outside: Flags) -> Floats:
    """Finds where each segment enters and leaves the domain, [segments, 2]. If it misses, it leaves first."""
    intervals = np.tile([0.0, 1.0], (len(rows), 1))
    cut = np.flatnonzero(outside[rows] | outside[rows - 1])
    before, after = slacks(domain, points[rows[cut] - 1]), slacks(domain, points[rows[cut]])
    with np.errstate(all="ignore"):
        meeting = before / (before - after)
    intervals[cut, 0] = np.where(before < 0, np.where(after < 0, np.inf, meeting), 0).max(axis=1)
    intervals[cut, 1] = np.where(after < 0, meeting, 1).min(axis=1)
    return intervals
