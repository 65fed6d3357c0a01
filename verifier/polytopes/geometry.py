"""Measures regions, on demand and in batches. Everything is in the spec's units.

Fixed and discrete inputs, and those that equalities determine, are left out of volumes and radii.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from verifier.lp.exact_simplex import ZERO, maximize
from verifier.polytopes.exact_faces import facet_on
from verifier.polytopes.halfspaces import GRADIENT, OFFSET
from verifier.polytopes.inscribed_boxes import inner_boxes
from verifier.polytopes.region_set import PolytopeBatch, RegionSet
from verifier.polytopes.sampled_volume import MOST_ESTIMATED_DIMENSIONS, estimate_volume
from verifier.polytopes.vertices import MOST_DIMENSIONS, facet_sizes, polygon_vertices
from verifier.query.membership import slacks
from verifier.regions.laws import Policy, Polytope
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.errors import BadInputError

# Tuning: no verdict's soundness depends on this.
_ROWS_PER_INPUT = 12
"""With more, it pays to find the redundant ones before the inner box."""


@dataclass(frozen=True)
class Volumes:
    """The volumes of some regions, each exact or an estimate."""

    values: Floats
    low: Floats
    high: Floats
    """With `low`, a 99% interval. Both equal the value where that is exact."""
    exact: Flags
    """Computed from the vertices, to rounding. Otherwise it is a sampled estimate."""


def chosen_from(given: ArrayLike | None, count: int, kind: str) -> Indices:
    """Checks numbers of regions or edges. None means all."""
    chosen = np.arange(count) if given is None else np.ravel(given)
    if len(chosen) and (chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= count):
        raise BadInputError(f"each {kind} must be a whole number below {count}, and not negative")
    return chosen.astype(np.int64)


def activation_slopes(policy: Policy, values: Floats) -> Floats:
    """Returns the slope of each output activation at these values of the laws, [points, outputs]."""
    slopes = np.ones(values.shape)
    for output, activation in enumerate(policy.activations):
        if activation is not None:
            slopes[:, output] = activation.slope(values[:, output])
    return slopes


def measuring_work(inputs: int, neurons: int) -> int:
    """Estimates the operations that finding one region's facets and boxes takes. A second has about 2**28."""
    return (inputs * (neurons + 2 * inputs)) ** 2 + 1


def steepest_slopes(policy: Policy) -> Floats:
    """Returns the largest slope of each output activation."""
    slopes = [abs(float(f.gain)) * f.squash.traits.max_slope if f else 1.0 for f in policy.activations]
    return np.array(slopes)


@dataclass(frozen=True, eq=False)
class Geometry:
    """Measures regions. The methods take their numbers, and by default work on all."""

    region_set: RegionSet

    def _chosen(self, regions: ArrayLike | None) -> Indices:
        return chosen_from(regions, len(self.region_set), "region")

    @property
    def has_vertices(self) -> bool:
        """Tells whether every slice has few enough free inputs for vertex enumeration."""
        return all(frame.chart.size <= MOST_DIMENSIONS for frame in self.region_set.frames)

    def laws(self, regions: ArrayLike | None = None) -> Floats:
        """Returns [regions, outputs, inputs + 1] before the output activations, with the constants last."""
        return self.region_set.laws(self._chosen(regions))

    def gains(self, regions: ArrayLike | None = None, at: Floats | None = None) -> tuple[Floats, Floats]:
        """Returns [regions, outputs, inputs] before the output activations, and after them at a point of each
        region, by default its Chebyshev centre."""
        laws, points = self.laws(regions), self.chebyshev(regions, scaled=True)[0] if at is None else at
        values = np.einsum("roi,ri->ro", laws[..., :-1], points) + laws[..., -1]
        return laws[..., :-1], laws[..., :-1] * activation_slopes(self.region_set.policy, values)[..., None]

    def chebyshev(self, regions: ArrayLike | None = None, scaled: bool = False) -> tuple[Floats, Floats]:
        """Returns the centres and radii of the largest balls. If `scaled`, each range has length 1."""
        chosen = self._chosen(regions)
        centres, radii = np.empty((len(chosen), self.region_set.domain.size)), np.zeros(len(chosen))
        for part, batch in self.region_set.batches(chosen):
            frame = batch.frame
            unit = 1.0 if scaled or not frame.chart.size else frame.scales.min()
            found = batch.chebyshev_centres(metric=None if scaled else unit / frame.scales)
            centres[part] = frame.chart.to_float_inputs(found.points)
            radii[part] = unit * np.maximum(found.values, 0.0) * bool(frame.chart.size)
        return centres, radii

    def bounding_boxes(self, regions: ArrayLike | None = None) -> Floats:
        """Returns the lower and the upper corner of the smallest box around each: [regions, 2, inputs]."""
        chosen, size = self._chosen(regions), self.region_set.domain.size
        boxes = np.empty((len(chosen), 2, size))
        for part, batch in self.region_set.batches(chosen):
            inputs = batch.frame.chart.float_inputs
            objectives = np.vstack([-inputs, inputs])
            lengths = np.abs(objectives[:, 1:]).sum(axis=1, keepdims=True)
            objectives = np.tile(objectives / np.where(lengths > 0, lengths, 1.0), (len(part), 1))
            points = batch.maximise(np.repeat(np.arange(len(part)), 2 * size), objectives).points
            extremes = batch.frame.chart.to_float_inputs(points).reshape(len(part), 2, size, size)
            boxes[part] = np.einsum("reii->rei", extremes)
        return self._in_domain(boxes)

    def inner_boxes(self, regions: ArrayLike | None = None) -> Floats:
        """Returns the largest box in each region, [regions, 2, inputs]. An input that equalities determine
        gets the range that it then takes."""
        chosen = self._chosen(regions)
        boxes = np.empty((len(chosen), 2, self.region_set.domain.size))
        for part, batch in self.region_set.batches(chosen):
            chart = batch.frame.chart
            has_many_rows = batch.halfspaces.counts.max() > _ROWS_PER_INPUT * chart.size
            box = inner_boxes(batch.keeping(_classify_rows(batch)[1]) if has_many_rows else batch)
            centres = chart.to_float_inputs(box.mean(axis=1))
            halves = (box[:, 1] - box[:, 0]) / 2 @ np.abs(chart.float_inputs[:, 1:]).T
            boxes[part] = np.stack([centres - halves, centres + halves], axis=1)
        return self._in_domain(boxes)

    def _in_domain(self, points: Floats) -> Floats:
        domain = self.region_set.domain
        return np.clip(points, np.array(domain.lower, float), np.array(domain.upper, float))

    def box_volumes(self, boxes: Floats, regions: ArrayLike | None = None) -> Floats:
        """Measures one box for each region, over its free inputs."""
        free = np.zeros((len(self.region_set.frames), self.region_set.domain.size), bool)
        for index, frame in enumerate(self.region_set.frames):
            free[index, frame.free] = True
        counted = free[self.region_set.slices[self._chosen(regions)]]
        return np.asarray(np.prod(boxes[:, 1] - boxes[:, 0], axis=1, where=counted))

    def inner_box_shares(self, regions: ArrayLike | None = None) -> Floats:
        """Returns each inner box's share of its region's volume."""
        return share_of(self.box_volumes(self.inner_boxes(regions), regions), self.volumes(regions).values)

    def volumes(self, regions: ArrayLike | None = None, seed: int = 0) -> Volumes:
        """Measures exactly up to 8 free inputs, and estimates, far more slowly, up to 24. NaN beyond."""
        chosen = self._chosen(regions)
        volumes, exact = np.empty((3, len(chosen))), np.empty(len(chosen), bool)
        for part, batch in self.region_set.batches(chosen):
            frame, shares = batch.frame, facet_sizes(batch, np.full(len(part), -1))
            volumes[:, part], exact[part] = shares * frame.ranges.prod(), ~np.isnan(shares)
            if not exact[part].all() and frame.chart.size <= MOST_ESTIMATED_DIMENSIONS:
                centres, boxes = batch.chebyshev_centres().points, batch.extremes()[1]
                kept = _classify_rows(batch)[1]
                for i in np.flatnonzero(~exact[part]):
                    rows = batch.rows[i, OFFSET:][:, kept[i]].T
                    estimate = estimate_volume(rows, centres[i], boxes[i], seed)
                    volumes[:, part[i]] = np.multiply(estimate, frame.scales.prod())
        return Volumes(values=volumes[0], low=volumes[1], high=volumes[2], exact=exact)

    def polygons(self, regions: ArrayLike | None = None) -> tuple[Floats, Indices]:
        """Lists the polygons' vertices in order, [vertices, inputs], and the offsets between polygons."""
        chosen = self._chosen(regions)
        owners, vertices = [np.zeros(0, np.int64)], [np.zeros((0, self.region_set.domain.size))]
        for part, batch in self.region_set.batches(chosen):
            if batch.frame.chart.size != 2:
                raise BadInputError("regions are polygons only where there are two free inputs")
            found = polygon_vertices(batch)
            present = ~np.isnan(found[..., 0])
            owners.append(np.repeat(part, present.sum(axis=1)))
            vertices.append(batch.frame.chart.to_float_inputs(found[present]))
        owner = np.concatenate(owners)
        order = np.argsort(owner, kind="stable")
        return np.concatenate(vertices)[order], np.searchsorted(owner[order], np.arange(len(chosen) + 1))

    def facets(self, region: int) -> Polytope:
        return self.polytopes([region])[0]

    def polytopes(self, regions: ArrayLike | None = None) -> list[Polytope]:
        """Returns each region without redundant rows. Rows are in the free inputs, and have length 1."""
        chosen, polytopes = self._chosen(regions), {}
        for part, batch in self.region_set.batches(chosen):
            frame, neurons = batch.frame, batch.neurons
            facets, possible = _classify_rows(batch)
            for i, column in zip(*np.nonzero(possible & ~facets), strict=True):
                facets[i, column] = facet_on(batch.exact_rows(i), int(column)) is not None
            rows = batch.rows.swapaxes(1, 2)[facets]
            matrix = np.zeros((len(rows), self.region_set.domain.size))
            matrix[:, frame.free] = 0.0 - rows[:, GRADIENT:] / frame.scales
            bounds = rows[:, OFFSET] + matrix @ frame.chart.float_inputs[:, 0]
            lengths = np.maximum(np.linalg.norm(matrix, axis=1), np.finfo(float).tiny)
            matrix, bounds, labels = matrix / lengths[:, None], bounds / lengths, neurons[facets]
            ends = np.cumsum(facets.sum(axis=1)).tolist()
            for position, start, end in zip(part.tolist(), [0, *ends], ends, strict=False):
                polytopes[position] = Polytope(matrix[start:end], bounds[start:end], labels[start:end])
        return [polytopes[position] for position in range(len(chosen))]

    def containing(self, point: ArrayLike, regions: ArrayLike | None = None) -> Indices:
        """Finds, exactly, the regions whose closure holds this point. On a boundary there are several."""
        (x,) = self.checked_points(np.reshape(point, (1, -1)))
        return self.meeting(np.vstack([np.eye(len(x)), -np.eye(len(x))]), np.concatenate([x, -x]), regions)

    def meeting(self, matrix: ArrayLike, bounds: ArrayLike, regions: ArrayLike | None = None) -> Indices:
        """Finds, exactly, the regions whose closure has a point with `matrix @ x <= bounds`."""
        given, limits = self.checked_points(matrix), np.ravel(bounds).astype(float)
        chosen = self._chosen(regions)
        if len(limits) != len(given) or not (np.isfinite(given).all() and np.isfinite(limits).all()):
            raise BadInputError("a polytope needs finite numbers, and one bound for each row")
        asked = [[*map(Fraction, row)] for row in np.column_stack([-given, limits]).tolist()]
        meets = np.zeros(len(chosen), bool)
        for part, batch in self.region_set.batches(chosen):
            chart = batch.frame.chart
            rows, zero = [chart.to_row(row[:-1], row[-1]) for row in asked], [ZERO] * (chart.size + 1)
            if all(any(row[1:]) or row[0] >= 0 for row in rows):
                found = batch.cut_by_exact([row for row in rows if any(row[1:])]).chebyshev_centres()
                meets[part] = found.has_interior
                for i in np.flatnonzero(~found.has_interior & ~found.is_empty).tolist():
                    meets[part[i]] = maximize(zero, batch.exact_rows(i) + rows) is not None
        return chosen[meets]

    def checked_points(self, points: ArrayLike) -> Floats:
        given, size = np.asarray(points, np.float64), self.region_set.domain.size
        if given.ndim != 2 or given.shape[1] != size:
            raise BadInputError(f"each point or row needs {size} numbers, but the shape is {given.shape}")
        return given

    def slices_of(self, points: Floats) -> Indices:
        """Returns each point's slice, or -1. A point within float32 rounding of a slice is on it."""
        slices = np.full(len(points), -1)
        with np.errstate(invalid="ignore"):
            for index, frame in enumerate(self.region_set.frames):
                slices[(slacks(frame.part, points) >= 0).all(axis=1)] = index
        return np.where(np.isfinite(points).all(axis=1), slices, -1)


def share_of(parts: Floats, wholes: Floats) -> Floats:
    return np.minimum(parts / np.where(wholes == 0, np.inf, wholes), 1.0)


def _classify_rows(batch: PolytopeBatch) -> tuple[Flags, Flags]:
    """Tells, as [members, columns], which rows are proved to be facets, and which not proved redundant."""
    rows, (proved, possible) = np.nonzero(batch.used), np.zeros((2, *batch.used.shape), bool)
    found = batch.chebyshev_centres(rows[0], rows[1])
    proved[rows], possible[rows] = found.has_interior, ~found.is_empty
    return proved, possible
