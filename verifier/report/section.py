"""The regions on a plane through the domain, along which one or two inputs vary."""

from dataclasses import dataclass

import numpy as np

from verifier.lp.affine_hull import Chart
from verifier.query.membership import domain_halfspaces, in_domain
from verifier.regions.traffic.following import find_pairs
from verifier.regions.traffic.traversal import Hyperplanes, hyperplanes_of, locate_rows
from verifier.regions.tree import Tree
from verifier.report.cutting import CuttingWorkspace, Polygons, cut_polygon
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.caching import cached_property

_ROUNDING = 2.0**-44
"""A plane that lies in a facet of the domain may seem this far outside, relative to the inputs' sizes."""

_SIDE_STEP = 2.0**-32
"""A step over a polygon's side, as a share of the ranges: far above rounding, far below a pixel."""


def completion(chart: Chart) -> Floats:
    """Gives the affine map, constants last, that keeps the free inputs and puts the others on the slice."""
    free, rows = list(chart.free), chart.float_inputs
    matrix = np.zeros((len(rows), len(rows) + 1))
    matrix[:, free] = rows[:, 1:] / rows[free, 1:].diagonal()
    matrix[:, -1] = rows[:, 0] - matrix[:, free] @ rows[free, 0]
    return matrix


@dataclass(frozen=True, eq=False)
class CrossSection:
    """A plane through the domain. Places on it go from 0 to 1 along each axis, of which there may be one."""

    tree: Tree
    slice: int
    axes: tuple[int, ...]
    point: Floats
    """The plane goes through it."""
    covariance: Floats | None = None
    """Of the inputs over the domain. Where assumptions tie an input to an axis, the plane follows the tie."""

    @cached_property
    def slopes(self) -> Floats:
        """[inputs, axes]: how much each input changes with each axis, by least squares."""
        if self.covariance is None:
            return np.eye(len(self.point))[:, self.axes]
        columns = self.covariance[:, self.axes]
        slopes = np.linalg.solve(columns[self.axes, :], columns.T).T
        slopes[self.axes, :] = np.eye(len(self.axes))
        return np.asarray(slopes)

    @cached_property
    def limits(self) -> Floats:
        """[axes, low and high]"""
        domain = self.tree.domain
        return np.array([(domain.lower[i], domain.upper[i]) for i in self.axes], float)

    @cached_property
    def frame(self) -> Floats:
        """The inputs at (0, 0), (1, 0) and (0, 1)."""
        corners = np.where(np.eye(3, len(self.axes), -1, bool), self.limits[:, 1], self.limits[:, 0])
        points = self.point + (corners - self.point[[*self.axes]]) @ self.slopes.T
        points[:, self.axes] = corners
        points = np.column_stack([points, np.ones(3)])
        return np.asarray(points @ completion(self.tree.slices[self.slice][1]).T)

    def inputs_at(self, places: Floats) -> Floats:
        inputs: Floats = self.frame[0] + places @ (self.frame[1:] - self.frame[0])
        return inputs

    def physical(self, places: Floats) -> Floats:
        return self.inputs_at(places)[..., self.axes]

    @cached_property
    def _planes(self) -> Hyperplanes:
        return hyperplanes_of(self.tree)

    def regions_at(self, places: Floats) -> Indices:
        points, regions = self.inputs_at(places), np.empty(len(places), np.int64)
        roots = np.full(len(places), self.tree.roots[self.slice])
        if self.tree.domain.halfspaces:
            roots[~in_domain(self.tree.domain, points)] = -1
        locate_rows(self._planes, points, roots, regions)
        return regions

    @cached_property
    def outline(self) -> Floats:
        """The corners of the domain on the plane, anticlockwise."""
        corners = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
        for halfspace in domain_halfspaces(self.tree.domain):
            weights, offset = halfspace[:-1], halfspace[-1]
            slack = _ROUNDING * (np.abs(weights) @ self.tree.domain.max_abs)
            distances, kept = self.inputs_at(corners) @ weights + offset + slack, []
            for i in range(len(corners)):
                if (distances[i - 1] < 0) != (distances[i] < 0):
                    kept.append(
                        corners[i]
                        + (corners[i - 1] - corners[i]) * distances[i] / (distances[i] - distances[i - 1])
                    )
                if distances[i] >= 0:
                    kept.append(corners[i])
            corners = np.reshape(kept, (-1, 2))
        return corners

    @cached_property
    def polygons(self) -> Polygons:
        """The polygon of each region on the plane. Its number is -1 where an incomplete tree ends."""
        root, count = int(self.tree.roots[self.slice]), len(self.outline)
        nodes, depth = int(self.tree.ends[root]) - root, self.tree.policy.layers.neuron_count + 2
        depth = min(depth, nodes + 1)
        most = depth + count
        work = CuttingWorkspace(
            corners=np.empty((depth, most, 2)),
            counts=np.full(depth, count),
            nodes=np.full(depth, root),
            whole=np.empty((most, 3)),
        )
        work.corners[0, :count] = self.outline
        ends, regions = np.zeros((2, nodes), np.int64)
        pieces = Polygons(np.empty((2 * nodes + count, 2)), ends, regions, np.empty((nodes, 2, 2)))
        polygons, cuts = cut_polygon(self._planes, self.frame, work, pieces) if count else (0, 0)
        return Polygons(pieces.corners[: ends.max()], ends[:polygons], regions[:polygons], pieces.cuts[:cuts])

    @cached_property
    def owners(self) -> Indices:
        """Each corner's polygon."""
        return np.repeat(np.arange(len(self.polygons.ends)), np.diff(self.polygons.ends, prepend=0))

    @cached_property
    def sides(self) -> Floats:
        """[corners, 2 ends, 2]: from each corner to the next one of its polygon."""
        corners, ends = self.polygons.corners, self.polygons.ends
        following = np.arange(1, len(corners) + 1)
        following[ends - 1] = np.append(0, ends)[:-1]
        return np.stack([corners, corners[following]], axis=1)

    @cached_property
    def areas(self) -> Floats:
        (x, y), (next_x, next_y) = self.sides.transpose(1, 2, 0)
        return np.bincount(self.owners, x * next_y - next_x * y, len(self.polygons.ends)) / 2

    @cached_property
    def _side_pairs(self) -> Indices:
        along = self.sides[:, 1] - self.sides[:, 0]
        outward = along[:, ::-1] * [1, -1] / np.maximum(np.hypot(*along.T), _SIDE_STEP**2)[:, None]
        beyond = self.regions_at(self.sides.mean(axis=1) + _SIDE_STEP * outward)
        return np.column_stack([self.polygons.regions[self.owners], beyond])

    @cached_property
    def centres(self) -> Floats:
        """[polygons, 2]: the mean of each one's corners."""
        sums = [np.bincount(self.owners, each, len(self.polygons.ends)) for each in self.polygons.corners.T]
        return np.asarray(np.transpose(sums) / np.diff(self.polygons.ends, prepend=0)[:, None])

    def meeting(self, pairs: Indices) -> Indices:
        """Returns the positions of those among these pairs of regions that meet on the plane."""
        found = find_pairs(pairs, self._side_pairs)
        return np.unique(found[found >= 0])

    def is_excluded(self, places: Floats) -> Flags:
        """Flags the places at which an assumption fails for any values of the other inputs in their ranges.

        At any other place outside the outline, it may be only this plane that leaves the domain.
        """
        domain, axes = self.tree.domain, [*self.axes]
        rows, (low, high) = domain_halfspaces(domain), domain.outer_box
        rows = rows[rows[:, axes].any(axis=1)]
        best = np.maximum(rows[:, :-1] * low, rows[:, :-1] * high)
        offsets = rows[:, -1] + np.delete(best, axes, axis=1).sum(axis=1)
        values = self.limits[:, 0] + places[:, : len(axes)] * np.diff(self.limits).ravel()
        is_excluded = np.zeros(len(places), bool)
        for weights, offset in zip(rows[:, axes], offsets, strict=True):
            is_excluded |= values @ weights + offset < 0
        return is_excluded

    def borders(self, pairs: Indices) -> Floats:
        """Finds where these pairs of regions meet on the plane, as [segments, 2 ends, 2]."""
        return self.sides[
            (self._side_pairs[:, 0] < self._side_pairs[:, 1]) & (find_pairs(pairs, self._side_pairs) >= 0)
        ]
