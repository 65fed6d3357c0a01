"""A binary hierarchy of a trace's rows, in which each cluster lies close together: a k-d tree."""

import math
from typing import NamedTuple

import numpy as np

from verifier.prover.problem import Problem
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.numerics import NOT_ZERO

# Tuning: no verdict's soundness depends on these.
_LEAST_WEIGHT = 1e-3
"""Of the mean, for an input that the first layer does not read."""
_GROWTH_PER_DOUBLING = 0.025
"""A box that is so much wider may take twice the subproblems, and so must hold twice the rows to pay."""
_MOST_BOXES = 512
_WIDE_SHARE = 0.1
"""A box is wide for a cluster if the rows' differences make up this share of its width."""
_NARROW_SHARE = 1 / 8
"""It is too if, in some column, it is narrower than this share of the rows' spread."""
_FEWEST_TRIED = 3
"""To bound the box around fewer rows that lie apart costs more than it saves."""


class Cluster(NamedTuple):
    """Some rows of a trace, which are one node of the hierarchy."""

    path: bytes
    """From all rows: 0 for a lower half, 1 for an upper."""
    rows: Indices


class Hierarchy:
    """The clusters of a problem's rows. Each depends on its path alone, so every worker finds the same."""

    def __init__(self, problem: Problem) -> None:
        domain, first = problem.domain, (*problem.layers.hidden, problem.layers.output)[0]
        assert domain.near is not None
        self._centres, named = domain.near.centres, [*domain.near.positions]
        self.root = Cluster(b"", np.arange(domain.near.count))
        gains = np.zeros(first.start)
        gains[first.first_read :] = first.pattern.column_sums(first.entries.abs_coefficients)[:-1]
        with np.errstate(all="ignore"):
            spans = np.subtract(*domain.hull_box[::-1]) + NOT_ZERO
            gains += _LEAST_WEIGHT * (float((gains * spans).mean()) or 1.0) / spans
            widths = np.subtract(*domain.outer_box[::-1])
            widths[named] = np.minimum(widths[named], domain.near.reach.sum(axis=0))
            self._row_width = float((gains * widths).sum())
        self._gains, self._named = gains, named
        """How far each input moves the first layer, which is how the width of a box is measured."""

    def at(self, path: bytes) -> Cluster:
        cluster = self.root
        for side in path:
            cluster = self.halves(cluster)[side]
        return cluster

    def halves(self, cluster: Cluster) -> tuple[Cluster, ...]:
        """Divides a cluster near the median of its widest column. Rows that are all equal stay together."""
        path, rows = cluster
        if len(rows) == 1 or (spreads := self._spreads(rows)).max() < 0:
            return ()
        column = self._centres[rows, spreads.argmax()]
        median = np.partition(column, len(rows) // 2)[len(rows) // 2]
        sides = column < median, column <= median
        is_lower = min(sides, key=lambda side: abs(2 * np.count_nonzero(side) - len(rows)))
        return Cluster(path + b"\0", rows[is_lower]), Cluster(path + b"\1", rows[~is_lower])

    def boxes_for(self, cluster: Cluster) -> int:
        """Returns the subproblems that a proof of all its rows at once is worth.

        Their box is searched if it is hardly wider than that of one row. Any other is only bounded.
        """
        count, extra = len(cluster.rows), float(self._spreads(cluster.rows).clip(0).sum())
        if extra <= _GROWTH_PER_DOUBLING * math.log2(count) * self._row_width:
            return _MOST_BOXES
        return int(count >= _FEWEST_TRIED)

    def is_wide_for(self, cluster: Cluster, low: Floats, high: Floats) -> bool:
        """Tells whether a box around some of the cluster owes much of its width to the rows' differences.

        That includes a box that has become far narrower than they in any column, and may be near no row.
        """
        if len(cluster.rows) == 1:
            return False
        widths, spread = high - low, self._spreads(cluster.rows).clip(0).sum()
        is_narrower = widths[self._named] < _NARROW_SHARE * np.ptp(self._centres[cluster.rows], axis=0)
        return bool(is_narrower.any() or spread > _WIDE_SHARE * (self._gains * widths).sum())

    def _spreads(self, rows: Indices) -> Floats:
        """Returns each column's weighted width, or -1 if it has only one value."""
        centres = self._centres[rows]
        least, most = centres.min(axis=0), centres.max(axis=0)
        with np.errstate(all="ignore"):
            return np.where(least < most, np.nan_to_num((most - least) * self._gains[self._named]), -1.0)
