"""A binary hierarchy of a trace's rows, in which each cluster lies close together: a k-d tree."""

from typing import NamedTuple

import numpy as np

from verifier.core.query.neighbourhoods import Neighbourhoods
from verifier.runtime.arrays import Indices

# Tuning: no verdict's soundness depends on these.
_LEAST_SCALE = 2.0**-30
"""Stands in for a distance of 0, as a share of the size of the values. Such columns are divided first."""


class Cluster(NamedTuple):
    """It depends on the rows and its path alone, so every worker finds the same."""

    path: bytes
    """From all rows: 0 for a lower half, 1 for an upper."""
    rows: Indices

    @classmethod
    def at(cls, near: Neighbourhoods, path: bytes = b"") -> "Cluster":
        cluster = cls(b"", np.arange(near.count))
        for side in path:
            cluster = cluster.halves(near)[side]
        return cluster

    def halves(self, near: Neighbourhoods) -> tuple["Cluster", ...]:
        """Divides it near the median of the column that is widest for its distance. Equal rows stay whole."""
        if len(self.rows) == 1:
            return ()
        centres = near.centres[self.rows]
        least, most = centres.min(axis=0), centres.max(axis=0)
        if (least == most).all():
            return ()
        scales = np.maximum(near.reach.max(axis=0), _LEAST_SCALE * np.maximum(-least, most))
        with np.errstate(all="ignore"):
            column = centres[:, np.where(least < most, (most - least) / scales, -1.0).argmax()]
        median = np.partition(column, len(column) // 2)[len(column) // 2]
        sides = column < median, column <= median
        is_lower = min(sides, key=lambda side: abs(2 * np.count_nonzero(side) - len(column)))
        return Cluster(self.path + b"\0", self.rows[is_lower]), Cluster(
            self.path + b"\1", self.rows[~is_lower]
        )
