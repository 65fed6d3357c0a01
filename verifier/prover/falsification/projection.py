"""Projects eight points at a time onto a box and linear constraints, by Hildreth's method (1957).

That is coordinate ascent on the constraints' multipliers. A sweep costs only their non-zeros, so it suits
many inputs, where a simplex method would not.
"""

from typing import NamedTuple

import numpy as np

from verifier.jit.decorators import inline, routine
from verifier.jit.references import by_reference
from verifier.jit.simd import (
    LANES,
    Lanes,
    aligned_zeros,
    broadcast,
    larger,
    load,
    mask_above,
    multiply_add,
    smaller,
    splat,
    store,
    where_above,
)
from verifier.runtime.arrays import Floats, Indices

# Tuning: no verdict's soundness depends on these.
_MOST_SWEEPS = 200
_TOLERANCE = 2.0**-36
"""Of a constraint's variation over the box."""
_CLIPPED_WEIGHT = 0.125
"""How much an input on a face of the box counts as able to move. With none, multipliers would overshoot."""
_LEAST_CURVATURE = 1e-100
"""Keeps a step finite where a constraint has no slope."""


@by_reference
class Constraints(NamedTuple):
    """A box, and sparse rows that should be zero or more. Each lane has its own weights."""

    low: Floats
    high: Floats
    cut_count: int
    """The first rows are the domain's cuts. The others read every input, and are written at each step."""
    starts: Indices
    """Row k has the entries `starts[k]:starts[k + 1]`."""
    inputs: Indices
    weights: Floats
    """[entry, LANES]"""
    offsets: Floats
    """[row, LANES], as are `multipliers`. Each row is scaled to vary by 1 over the box."""
    multipliers: Floats


def new_constraints(low: Floats, high: Floats, cuts: Floats, spare_rows: int) -> Constraints:
    """Packs the cuts, each scaled to vary by 1 over the box, with room for so many further rows."""
    variation = np.abs(cuts[:, :-1]) @ (high - low)
    cuts = cuts[variation > 0] / variation[variation > 0, None]
    rows = np.concatenate([cuts, np.ones((spare_rows, len(low) + 1))])
    numbers, inputs = np.nonzero(rows[:, :-1])
    weights, (offsets, multipliers) = aligned_zeros(len(inputs), LANES), aligned_zeros(2, len(rows), LANES)
    weights[:], offsets[:] = rows[numbers, inputs, None], rows[:, -1:]
    starts = np.searchsorted(numbers, np.arange(len(rows) + 1))
    return Constraints(low, high, len(cuts), starts, inputs.copy(), weights, offsets, multipliers)


@inline
def clipped(constraints: Constraints, points: Floats, j: int) -> Lanes:
    """Returns input j of the points, moved into its range."""
    at_least = larger(load(points, LANES * j), broadcast(constraints.low, j))
    return smaller(at_least, broadcast(constraints.high, j))


@inline
def lowest_cut(constraints: Constraints, points: Floats) -> Lanes:
    """Returns the least value of any cut at the points, or 0 if that is less."""
    lowest = splat(0.0)
    for row in range(constraints.cut_count):
        value = load(constraints.offsets, LANES * row)
        for k in range(constraints.starts[row], constraints.starts[row + 1]):
            x = load(points, LANES * constraints.inputs[k])
            value = multiply_add(load(constraints.weights, LANES * k), x, value)
        lowest = smaller(value, lowest)
    return lowest


@inline
def _update_multiplier(constraints: Constraints, row: int, mobility: Floats, points: Floats) -> bool:
    """Moves the unclipped points as the row's multiplier changes. Tells whether that was worth doing."""
    zero, entries = splat(0.0), range(constraints.starts[row], constraints.starts[row + 1])
    value, curvature = load(constraints.offsets, LANES * row), splat(_LEAST_CURVATURE)
    for k in entries:
        j, weight = constraints.inputs[k], load(constraints.weights, LANES * k)
        x = clipped(constraints, points, j)
        share = where_above(abs(x - load(points, LANES * j)), zero, splat(_CLIPPED_WEIGHT), splat(1.0))
        value = multiply_add(weight, x, value)
        curvature = multiply_add(weight * weight, share * load(mobility, LANES * j), curvature)
    multiplier = load(constraints.multipliers, LANES * row)
    change = larger(-value / curvature, -multiplier)
    if not mask_above(abs(change * curvature), splat(_TOLERANCE)):
        return False
    store(constraints.multipliers, LANES * row, multiplier + change)
    for k in entries:
        at = LANES * constraints.inputs[k]
        move = change * load(constraints.weights, LANES * k)
        store(points, at, multiply_add(move, load(mobility, at), load(points, at)))
    return True


@routine
def project(constraints: Constraints, mobility: Floats, points: Floats) -> None:
    """Moves the points, [input, LANES], by the least `sum(move**2 / mobility)` that meets the constraints.

    They end in the box. The rows are met only as far as the sweeps get.
    """
    for row in range(len(constraints.offsets)):
        store(constraints.multipliers, LANES * row, splat(0.0))
    for _ in range(_MOST_SWEEPS):
        has_moved = False
        for row in range(len(constraints.offsets)):
            has_moved |= _update_multiplier(constraints, row, mobility, points)
        if not has_moved:
            break
    for j in range(len(points)):
        store(points, LANES * j, clipped(constraints, points, j))
