"""The lines along which a policy is scanned: a trace's steps, or random chords of the domain."""

from dataclasses import dataclass

import numpy as np

from verifier.query.membership import in_domain
from verifier.regions.traffic.steps import Steps, intervals_inside, steps_of
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.caching import cached_property
from verifier.runtime.storage import batches
from verifier.scanning.extent import Extent

# Tuning: no verdict's soundness depends on these.
_NUDGE = 2.0**-36
"""Each point moves by this share of the way to a random inner point. So none lies on a boundary between
regions, where it might have a pattern that no region has."""
_ROWS_AT_ONCE, _TYPICAL_ROWS = 2**14, 1024


@dataclass(frozen=True, eq=False)
class Lines:
    """Points in order, some of which are joined to the one before by a segment."""

    extent: Extent
    points: Floats
    inside: Flags
    """[points]: it is in the domain."""
    steps: Steps
    rows: Indices
    """[segments], rising: the point at which each ends. Only segments that meet the domain are listed."""
    intervals: Floats
    """[segments, 2]: the part that is in the domain, from 0 at the start to 1 at the end."""
    file_lines: Indices | None = None
    """[points]: each one's line in the trace's file. None for random chords."""

    @classmethod
    def of(cls, extent: Extent, points: Floats, follows: Flags, file_lines: Indices | None = None) -> "Lines":
        domain = extent.domain
        parts = batches(len(points), _ROWS_AT_ONCE)
        inside = np.concatenate([in_domain(domain, points[part]) for part in parts])
        steps = steps_of(domain, points, follows)
        intervals = intervals_inside(domain, points, steps.rows, ~inside)
        kept = intervals[:, 0] < intervals[:, 1]
        if domain.discrete:
            kept &= inside[steps.rows] | inside[steps.rows - 1]
        return cls(extent, points, inside, steps, steps.rows[kept], intervals[kept], file_lines)

    @classmethod
    def random(cls, extent: Extent, count: int, seed: int) -> "Lines":
        """Joins about so many pairs of random points."""
        points = extent.sample(2 * count, seed)
        rows = np.arange(1, len(points), 2)
        whole = np.tile([0.0, 1.0], (len(rows), 1))
        return cls(extent, points, np.ones(len(points), bool), Steps(rows, 0, {}), rows, whole)

    @cached_property
    def _inner_point(self) -> Floats:
        return np.asarray(self.extent.sample(2, 0)[0])

    def nudged(self, points: Floats) -> Floats:
        """Moves points of the domain off its boundary, and off any between regions."""
        domain = self.extent.domain
        points = points.clip(*domain.outer_box)
        shares = np.where(np.isin(np.arange(domain.size), list(domain.discrete)), 0.0, _NUDGE)
        return np.asarray(points + shares * (self._inner_point - points))

    def points_at(self, rows: Indices) -> Floats:
        return self.nudged(self.points[rows])

    def ends(self, segments: Indices) -> Floats:
        """Returns [2, segments, inputs]: the ends of each one's part in the domain."""
        rows = self.rows[segments]
        return self.nudged(between(self.points[rows - 1], self.points[rows], self.intervals[segments].T))

    def along(self, segments: Indices, shares: Floats) -> Floats:
        """Returns the points at these shares of the way between the `ends`."""
        starts, ends = self.ends(segments)
        return between(starts, ends, shares)

    def lengths(self, segments: Indices) -> Floats:
        """Measures the distance between the `ends`, with each input's range as the unit of length."""
        starts, ends = self.ends(segments)
        return np.asarray(np.linalg.norm(self.extent.in_ranges(ends - starts), axis=1))

    def segments_ending(self, first: int, last: int) -> Indices:
        """Lists the segments that end at a point from `first` up to, and without, `last`."""
        return np.arange(*np.searchsorted(self.rows, [first, last]))

    def line_of(self, row: int) -> int | None:
        return None if self.file_lines is None else int(self.file_lines[row])

    @cached_property
    def typical_points(self) -> Floats:
        """Some points in the domain, spread evenly over the list."""
        rows = np.flatnonzero(self.inside)
        return self.points[rows[:: len(rows) // _TYPICAL_ROWS + 1]]

    @cached_property
    def spreads(self) -> Floats:
        """[inputs]: the share of each free input's range that the lines cover."""
        box = np.array([self.points.min(axis=0), self.points.max(axis=0)]).clip(*self.extent.domain.outer_box)
        return self.extent.in_ranges(box[1] - box[0])

    def main_input(self, gradient: Floats) -> int:
        """Finds the input that changes a linear function most, over the values that the lines cover."""
        return int(np.abs(gradient * self.spreads).argmax())


def between(starts: Floats, ends: Floats, shares: Floats) -> Floats:
    """Interpolates rows. It gives the ends themselves at 0 and 1, and keeps an entry that they share."""
    shares, moves = shares[..., None], ends - starts
    return np.where(shares < 1, starts + shares * moves, ends)


def runs_of(costs: Indices, limit: int) -> list[tuple[int, int]]:
    """Divides positions into consecutive ranges. Without its last member, each costs less than the limit."""
    firsts = np.flatnonzero(np.diff((np.cumsum(costs) - costs) // limit, prepend=-1)).tolist()
    return [*zip(firsts, [*firsts[1:], len(costs)], strict=True)]
