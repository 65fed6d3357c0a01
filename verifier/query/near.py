"""Finds the rows of a trace that points are near, and draws such points. No verdict rests on this."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from verifier.core.query.domain import Domain
from verifier.core.query.neighbourhoods import Neighbourhoods
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.caching import WeakCache
from verifier.runtime.clock import clock

if TYPE_CHECKING:
    from scipy.spatial import KDTree

# Tuning: no verdict's soundness depends on these.
_LEAST_WIDTH = 2.0**-30
"""Of a column's typical value. It stands in for a distance of 0, so that rows can still be ranked."""
_ROWS_TRIED = 3
"""The nearest row may have no point that meets the assumptions."""
_FAR = 1e100


class _Index(NamedTuple):
    """The rows in coordinates in which each neighbourhood is a cube of radius 1."""

    tree: "KDTree"
    positions: list[int]
    shift: Floats
    widths: Floats

    def coordinates(self, points: Floats) -> Floats:
        with np.errstate(over="ignore"):
            scaled = (points[..., self.positions] - self.shift) / self.widths
        return np.nan_to_num(scaled, nan=_FAR).clip(-_FAR, _FAR)


_indexes = WeakCache[Neighbourhoods, _Index](16)


def _index_of(near: Neighbourhoods) -> _Index:
    def make() -> _Index:
        with clock.paused():
            from scipy.spatial import KDTree
        below, above = near.reach
        sizes = np.median(np.abs(near.centres), axis=0)
        widths = np.maximum((below + above) / 2, _LEAST_WIDTH * np.where(sizes > 0, sizes, 1.0))
        tree = KDTree(np.clip(near.centres, -_FAR * widths, _FAR * widths) / widths, balanced_tree=False)
        return _Index(tree, [*near.positions], (above - below) / 2, widths)

    return _indexes.get(near, make)


def nearest_rows(near: Neighbourhoods, points: Floats, count: int = 1) -> Indices:
    """Returns [point, count]: the rows in whose neighbourhoods each point lies deepest, the best first."""
    index, ranks = _index_of(near), range(1, min(count, near.count) + 1)
    return np.asarray(index.tree.query(index.coordinates(points), [*ranks], p=np.inf)[1])


def is_near(near: Neighbourhoods, points: Floats, tolerance: float) -> Flags:
    """Tells whether each point is near some row, give or take this share of each of its values."""
    index, (below, above) = _index_of(near), near.reach
    values = points[:, index.positions]
    slack = tolerance * (np.abs(np.nan_to_num(values)) + np.maximum(below, above))
    farthest = 1 + tolerance + min(float((slack / index.widths).max(initial=0)), _FAR)
    distances, rows = index.tree.query(index.coordinates(points), p=np.inf, distance_upper_bound=farthest)
    found = np.isfinite(distances)
    offsets = values - near.centres[np.where(found, rows, 0)]
    return np.asarray(found & ((-below - slack <= offsets) & (offsets <= above + slack)).all(axis=1))


def parts_around(domain: Domain, point: Floats) -> Iterator[Domain]:
    """Yields the parts of the domain that are near the few rows closest to the point."""
    assert domain.near is not None
    return filter(None, map(domain.near_row, nearest_rows(domain.near, point[None], _ROWS_TRIED)[0].tolist()))


def row_boxes(domain: Domain, rows: Indices) -> tuple[Floats, Floats]:
    """Returns the corners, [row, input], of the box around each of these rows."""
    assert domain.near is not None
    return domain.boxes_between(domain.near.centres[rows], domain.near.centres[rows])


def sample_near(domain: Domain, count: int, random: np.random.Generator) -> Floats:
    """Draws up to `count` points within the ranges, each evenly around a random row."""
    assert domain.near is not None
    near = domain.near.meeting(domain.lower, domain.upper)
    if near.count == 0:
        return np.empty((0, domain.size))
    centres = near.centres[random.integers(near.count, size=count)]
    low, high = domain.boxes_between(centres, centres)
    points, has_values = random.uniform(low, high), np.ones(count, bool)
    for j, options in domain.discrete.items():
        values = np.array(options, float)
        first, end = np.searchsorted(values, low[:, j]), np.searchsorted(values, high[:, j], "right")
        has_values &= first < end
        points[:, j] = values[random.integers(first, np.maximum(end, first + 1)).clip(max=len(values) - 1)]
    return points[has_values]
