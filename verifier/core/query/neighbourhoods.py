"""A union of equal boxes, one around each row of a trace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from verifier.core.network.rationals import float_above
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.caching import cached_property

_ZERO = Fraction(0)

Ranges = Mapping[int, tuple[Fraction, Fraction]]
"""By the position of an input."""


def as_written(value: float) -> Fraction:
    """Returns the shortest decimal that rounds to the float. Up to 15 digits, that is what a log says."""
    return Fraction(repr(float(value)))


@dataclass(frozen=True, eq=False)
class Neighbourhoods:
    """The points whose inputs at `positions` all lie from `below` under one row to `above` over it.

    A row's exact values are `as_written`. The other inputs are free.
    """

    positions: tuple[int, ...]
    below: tuple[Fraction, ...]
    above: tuple[Fraction, ...]
    centres: Floats
    """[row, position], all finite."""
    lines: Indices
    """Where each row is in its file."""

    @property
    def count(self) -> int:
        return len(self.centres)

    @cached_property
    def reach(self) -> Floats:
        """[2, position]: `below` and `above`, rounded up."""
        return np.array([[*map(float_above, side)] for side in (self.below, self.above)])

    def outer_boxes(self, least: Floats, most: Floats) -> tuple[Floats, Floats]:
        """Encloses the neighbourhoods of all rows from `least` to `most`.

        One step to the next float covers a row's exact value, and another the rounding of the sum.
        """
        with np.errstate(over="ignore"):
            low = np.nextafter(np.nextafter(least, -np.inf) - self.reach[0], -np.inf)
            high = np.nextafter(np.nextafter(most, np.inf) + self.reach[1], np.inf)
        return low, high

    def ranges(self, row: int) -> Ranges:
        """Returns one row's neighbourhood, exactly."""
        columns = zip(self.positions, map(as_written, self.centres[row]), self.below, self.above, strict=True)
        return {i: (centre - below, centre + above) for i, centre, below, above in columns}

    def is_fixed(self, position: int) -> bool:
        """Tells whether this input has only each row's own value."""
        columns = zip(self.positions, self.below, self.above, strict=True)
        return any(i == position and below == above == 0 for i, below, above in columns)

    def rows_around(self, point: Sequence[Fraction]) -> Indices:
        """Lists the rows whose neighbourhood holds the point."""
        return np.flatnonzero(self._meet(point, point, ()))

    def meeting(
        self, lower: Sequence[Fraction], upper: Sequence[Fraction], open_ends: Sequence[tuple[int, bool]] = ()
    ) -> "Neighbourhoods":
        """Keeps just the rows whose neighbourhood meets a box.

        `open_ends` are left out of the box. Each is a position, and whether it is the upper end.
        """
        meet = self._meet(lower, upper, open_ends)
        return self if meet.all() else self.only(np.flatnonzero(meet))

    def _meet(
        self, lower: Sequence[Fraction], upper: Sequence[Fraction], open_ends: Sequence[tuple[int, bool]]
    ) -> Flags:
        meet, (least, most) = np.ones(self.count, bool), self._extremes
        for k, i in enumerate(self.positions):
            column = self.centres[:, k]
            if (floor := lower[i] - self.above[k]) >= least[k]:
                meet &= _at_least(column, floor, (i, False) in open_ends)
            if (ceiling := upper[i] + self.below[k]) <= most[k]:
                meet &= _at_least(-column, -ceiling, (i, True) in open_ends)
        return meet

    @cached_property
    def _extremes(self) -> tuple[list[Fraction], list[Fraction]]:
        """Each column's least and greatest exact value; zeros if there are no rows."""
        rows = self.centres if self.count else np.zeros((1, len(self.positions)))
        return [*map(as_written, rows.min(axis=0))], [*map(as_written, rows.max(axis=0))]

    @property
    def hull(self) -> Ranges:
        """The smallest box around them all, exactly."""
        least, most = self._extremes
        return {i: (least[k] - self.below[k], most[k] + self.above[k]) for k, i in enumerate(self.positions)}

    def only(self, rows: Indices) -> "Neighbourhoods":
        return replace(self, centres=self.centres[rows], lines=self.lines[rows])

    def scaled(self, factor: Fraction) -> "Neighbourhoods":
        below, above = (tuple(factor * distance for distance in side) for side in (self.below, self.above))
        return replace(self, below=below, above=above)

    def widened(self, moves: Ranges) -> "Neighbourhoods":
        """Adds each point that one of theirs reaches when these inputs move by any amounts up to these."""
        ends = [moves.get(i, (_ZERO, _ZERO)) for i in self.positions]
        below = tuple(self.below[k] + max(-end[0], _ZERO) for k, end in enumerate(ends))
        above = tuple(self.above[k] + max(end[1], _ZERO) for k, end in enumerate(ends))
        return replace(self, below=below, above=above)


def _at_least(values: Floats, limit: Fraction, strictly: bool) -> Flags:
    """Compares the values `as_written` with a limit, exactly.

    Rounding to the nearest float keeps the order, so only the float nearest to the limit needs fractions.
    """
    try:
        nearest = float(limit)
    except OverflowError:
        return np.full(len(values), limit < 0)
    written = as_written(nearest)
    return values >= nearest if written > limit or (written == limit and not strictly) else values > nearest
