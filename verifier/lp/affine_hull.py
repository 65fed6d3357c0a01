"""Finds exact coordinates on a convex domain's affine hull, in which it has an interior inside [-1, 1]^d."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache

import numpy as np
from flint import fmpq

from verifier.core.network.rationals import from_fmpq, to_number
from verifier.core.query.domain import Domain, Halfspace
from verifier.lp.exact_simplex import ONE, ZERO, Point, Row, axis_row, find_interior, value_at
from verifier.runtime.arrays import Floats, Fractions
from verifier.runtime.caching import cached_property
from verifier.runtime.clock import clock

# Tuning: no verdict's soundness depends on these.
_LARGE_PROGRAM = 1000
"""Coefficients beyond which the exact simplex method takes longer than loading a floating-point one."""


@dataclass(frozen=True, eq=False)
class Chart:
    """Coordinates u on a domain's affine hull: `x = matrix @ u + offset`.

    `u[j]` is the input `free[j]`, shifted and scaled. The other inputs are fixed or follow from equalities.
    Rows are functions of u, the constant first.
    """

    free: tuple[int, ...]
    inputs: list[Row]
    halfspaces: list[Row]
    """The domain: each coordinate's lower bound, each one's upper bound, then the other constraints."""
    strict: list[bool]
    centre: Point
    """A point of the interior."""

    @property
    def size(self) -> int:
        return len(self.free)

    @cached_property
    def matrix(self) -> Fractions:
        entries = [from_fmpq(entry) for row in self.inputs for entry in row[1:]]
        return np.array(entries, object).reshape(len(self.inputs), self.size)

    @cached_property
    def offset(self) -> Fractions:
        return np.array([from_fmpq(row[0]) for row in self.inputs], object)

    @cached_property
    def float_inputs(self) -> Floats:
        return to_floats(self.inputs, self.size)

    @cached_property
    def float_halfspaces(self) -> Floats:
        """[half-spaces, 1 + d], each scaled so that the magnitudes of its entries sum to 1."""
        return normalised_floats(self.halfspaces, self.size)

    def to_row(self, weights: Sequence[Fraction], offset: Fraction) -> Row:
        """Rewrites an affine function of the inputs in the chart's coordinates."""
        row = [to_number(offset), *[ZERO] * self.size]
        for weight, input_row in zip(weights, self.inputs, strict=True):
            row = _added(row, to_number(weight), input_row) if weight else row
        return row

    def to_inputs(self, point: Point) -> tuple[Fraction, ...]:
        return tuple(from_fmpq(value_at(row, point)) for row in self.inputs)

    def to_float_inputs(self, points: Floats) -> Floats:
        return points @ self.float_inputs[:, 1:].T + self.float_inputs[:, 0]


def to_floats(rows: list[Row], size: int) -> Floats:
    """Rounds each entry correctly: [rows, 1 + size]."""
    entries = [int(entry.p) / int(entry.q) if entry else 0.0 for row in rows for entry in row]
    return np.array(entries).reshape(len(rows), size + 1)


def normalised_floats(rows: list[Row], size: int) -> Floats:
    """Scales each row so that the magnitudes of its entries sum to 1, and then rounds it correctly."""
    norms = (sum(map(abs, row), ZERO) for row in rows)
    return to_floats([[a / norm for a in row] for row, norm in zip(rows, norms, strict=True)], size)


def chart_of(domain: Domain) -> Chart | None:
    """Returns the chart of a convex domain, or None if it is empty. Implicit equalities are eliminated too.

    Discrete inputs count as ranges, so pass one of `domain.slices()`.
    """
    box = _box_chart(domain)
    if box is None or not domain.halfspaces:
        return box
    halfspaces = [*box.halfspaces, *(box.to_row(cut.weights, cut.offset) for cut in domain.halfspaces)]
    strict = [*box.strict, *(halfspace.strict for halfspace in domain.halfspaces)]
    interior = find_interior(box.size, halfspaces, strict)
    if interior is None:
        return None

    inputs, kept = box.inputs, list(range(box.size))
    for index in interior.tight:
        equality = halfspaces[index]
        if any(equality[1:]):
            axis = max(kept, key=lambda j: abs(equality[1 + j]))
            inputs, halfspaces = (_eliminated(rows, equality, 1 + axis) for rows in (inputs, halfspaces))
            kept.remove(axis)
    bounds = [*kept, *(box.size + j for j in kept)]
    order = bounds + [i for i, row in enumerate(halfspaces) if i not in bounds and any(row[1:])]
    columns = [0, *(1 + j for j in kept)]
    return Chart(
        tuple(box.free[j] for j in kept),
        [[row[c] for c in columns] for row in inputs],
        [[halfspaces[i][c] for c in columns] for i in order],
        [strict[i] for i in order],
        [interior.point[j] for j in kept],
    )


def quick_chart(domain: Domain) -> Chart | None:
    """Returns a chart with any centre. That spares a full-dimensional domain the exact simplex method."""
    box, point = _box_chart(domain), interior_point(domain)
    if box is None or point is None:
        return None
    centre = [(to_number(point[i]) - box.inputs[i][0]) / box.inputs[i][1 + j] for j, i in enumerate(box.free)]
    halfspaces = [*box.halfspaces, *(box.to_row(cut.weights, cut.offset) for cut in domain.halfspaces)]
    if not all(value_at(row, centre) > 0 and any(row[1:]) for row in halfspaces):
        return chart_of(domain)
    strict = [*box.strict, *(halfspace.strict for halfspace in domain.halfspaces)]
    return replace(box, halfspaces=halfspaces, strict=strict, centre=centre)


def interior_point(domain: Domain) -> tuple[Fraction, ...] | None:
    """Finds a point in the relative interior of one convex slice, or None if and only if that is empty."""
    return _interior_point(domain.lower, domain.upper, domain.halfspaces)


@lru_cache(maxsize=16)
def _interior_point(
    lower: tuple[Fraction, ...], upper: tuple[Fraction, ...], halfspaces: tuple[Halfspace, ...]
) -> tuple[Fraction, ...] | None:
    domain = Domain(lower, upper, halfspaces)
    if domain.size * len(halfspaces) > _LARGE_PROGRAM and (point := _guess_interior(domain)):
        return point
    chart = chart_of(domain)
    return None if chart is None else chart.to_inputs(chart.centre)


def _guess_interior(domain: Domain) -> tuple[Fraction, ...] | None:
    """Finds the deepest point in floats, and returns it if fractions confirm that it is strictly inside."""
    with clock.paused():
        from scipy.optimize import linprog

    (low, high), size = domain.outer_box, domain.size
    rows = domain.float_halfspaces
    gains = np.vstack([rows[:, :-1] * (high - low), np.eye(size), -np.eye(size)])
    offsets = np.concatenate([rows[:, :-1] @ low + rows[:, -1], np.zeros(size), np.ones(size)])
    if not (np.isfinite(gains).all() and np.isfinite(offsets).all()):
        return None
    answer = linprog(-np.eye(size + 1)[-1], np.column_stack([-gains, np.abs(gains).sum(axis=1)]), offsets)
    if answer.status != 0 or not all(0 < share < 1 for share in answer.x[:-1]):
        return None
    shares = map(Fraction, answer.x[:-1].tolist())
    point = tuple(a + share * (b - a) for a, b, share in zip(domain.lower, domain.upper, shares, strict=True))
    is_inside = all(replace(cut, strict=True).contains(point) for cut in domain.halfspaces)
    return point if is_inside and domain.contains(point) else None


def _box_chart(domain: Domain) -> Chart | None:
    ranges = [(to_number(low), to_number(high)) for low, high in zip(domain.lower, domain.upper, strict=True)]
    if any(low > high for low, high in ranges):
        return None
    free = tuple(i for i, (low, high) in enumerate(ranges) if low < high)
    size = len(free)
    inputs = [[low, *[ZERO] * size] for low, _ in ranges]
    floors, ceilings, centre = [], [], []
    for axis, i in enumerate(free):
        low, high = ranges[i]
        # Hyperplanes through the origin are known by a constant of exactly zero, so the origin stays put.
        shift = ZERO if low <= 0 <= high else (low + high) / 2
        scale = max(high - shift, shift - low)
        inputs[i] = axis_row(size, axis, scale, shift)
        floors.append(axis_row(size, axis, ONE, (shift - low) / scale))
        ceilings.append(axis_row(size, axis, -ONE, (high - shift) / scale))
        centre.append(((low + high) / 2 - shift) / scale)
    return Chart(free, inputs, floors + ceilings, [False] * (2 * size), centre)


def _added(row: Row, factor: fmpq, other: Row) -> Row:
    return [a + factor * b for a, b in zip(row, other, strict=True)]


def _eliminated(rows: list[Row], equality: Row, column: int) -> list[Row]:
    return [_added(row, -row[column] / equality[column], equality) if row[column] else row for row in rows]
