"""Compiled: many small linear programs over cells, by the dual simplex method.

The method itself is not trusted. Its point and its multipliers are put back into the rows, and only what they
show beyond all error counts.
"""

import math
from typing import NamedTuple

import numpy as np

from verifier.arrays import Floats, Indices
from verifier.kernels.jit import inline, kernel, routine
from verifier.kernels.simd import (
    LANES,
    broadcast,
    larger,
    load,
    lowest_bit,
    mask_above,
    multiply_add,
    smaller,
    smallest,
    splat,
    store,
    where_above,
)
from verifier.network.layers import ROUND_UP, ROUNDOFF
from verifier.regions.geometry.describe import ERROR, GRADIENT, OFFSET
from verifier.regions.tableau import STEPS

_DEEPEST = 2.0
"""More than the radius of any ball in the unit box."""

_SATISFIED = 2.0**-47
"""A row that is broken by less is not worth a pivot."""

_SMALLEST_PIVOT = 2.0**-42

_TIE_BREAK = 2.0**-45
"""Tilts the goal, so that the method does not cycle among equally good points."""

_NEARLY_PARALLEL = 2.0**-20
"""The least squared sine by which a row keeps a facet's centre away, so that the centre is never on it."""

_VAGUE_PLANE = 1 / 16
"""With a larger error, a plane's direction is too uncertain to move a point onto it."""


class Optima(NamedTuple):
    points: Floats
    """[programs, d]."""
    values: Floats
    """The goal at the point."""
    bounds: Floats
    """A linear goal is surely at most this. For depth, a negative bound proves that there is no point."""
    drifts: Floats
    """For depth: a point that is exactly on the plane, and strictly inside all other rows, is surely within
    this distance of the one given. Infinite if that was not shown."""


@kernel
def optimize(
    rows: Floats,
    counts: Indices,
    cells: Indices,
    planes: Indices,
    goals: Floats,
    metric: Floats,
    record: Floats,
    table: Floats,
    out: Optima,
) -> None:
    """Maximises `goals[i]`, a constant and a gradient, on `cells[i]`. Without goals it finds the largest
    ball, with gradients measured in `metric`. The row `planes[i]` is kept at zero unless that is -1.

    If `record` has an entry, it is the best value so far, and a program ends once it cannot beat that.

    `table` is scratch: d + 4 lines, with whole lanes for d + 2 columns, then the rows' columns, then one lane
    more.
    """
    d, stride, is_depth = len(metric), table.shape[1], len(goals) == 0
    first, goal, labels, scratch = (d + 1 + LANES) & -LANES, d + 1, d + 2, table[d + 3]
    for i in range(len(cells)):
        cell, count, plane = rows[cells[i]], counts[cells[i]], planes[i]
        for line in range(d + 3):
            for at in range(0, first, LANES):
                store(table, line * stride + at, splat(-1.0 if line == labels else 0.0))
        # The nonbasics start as distances from the unit box's best corner, and from the largest depth.
        table[0, goal] = _DEEPEST if is_depth else goals[i, 0]
        table[0, d], table[1 + d, d], table[1 + d, goal] = _DEEPEST, -1.0, -1.0
        for j in range(d):
            gain = _TIE_BREAK / (j + 1.5) if is_depth else goals[i, 1 + j]
            side = 1.0 if gain >= 0 else -1.0
            table[0, j], table[1 + j, j], table[1 + j, goal] = side, -side, -abs(gain)
            table[0, goal] += abs(gain)
        _fill(cell, count, plane, metric, is_depth, table)
        _solve(table, d + 1, first, first + count, plane, record[0] if len(record) else -np.inf)

        for j in range(d):
            out.points[i, j] = table[0, j]
        out.values[i] = table[0, d if is_depth else goal]
        if len(record):
            record[0] = max(record[0], out.values[i])
        out.drifts[i] = _drift(cell, count, plane, table) if is_depth else np.inf
        out.bounds[i] = np.inf
        if out.drifts[i] == np.inf:
            for line in range(d + 1):
                scratch[line] = 0.0 if is_depth else goals[i, line]
            out.bounds[i] = _bound(cell, plane, table, scratch)


@routine
def _fill(cell: Floats, count: int, plane: int, metric: Floats, is_depth: bool, table: Floats) -> None:
    d, stride, columns, zero = len(metric), table.shape[1], cell.shape[1], splat(0.0)
    first = (d + 1 + LANES) & -LANES
    for at in range(0, count, LANES):
        value, square, along = load(cell, OFFSET * columns + at), zero, zero
        for j in range(d):
            rate = load(cell, (GRADIENT + j) * columns + at)
            value = multiply_add(rate, splat(table[0, j]), value)
            store(table, (1 + j) * stride + first + at, rate * splat(-table[0, j]))
            rate = rate * splat(metric[j])
            square = multiply_add(rate, rate, square)
            along = multiply_add(rate, splat(metric[j] * cell[GRADIENT + j, plane] * (plane >= 0)), along)
        square = larger(square - along * along, square * splat(_NEARLY_PARALLEL))
        store(table, (1 + d) * stride + first + at, square if is_depth else zero)
        store(table, first + at, value)
        store(table, (2 + d) * stride + first + at, load(STEPS, 0) + splat(at))
    if is_depth:
        weights, values = table[1 + d, first:], table[0, first:]
        if plane >= 0:
            weights[plane] = 0.0
        for column in range((count + LANES - 1) & -LANES):
            weights[column] = math.sqrt(weights[column])
            values[column] -= _DEEPEST * weights[column]


@routine
def _solve(table: Floats, size: int, first: int, end: int, plane: int, floor: float) -> None:
    """Line 0 has the values, then comes a line for each nonbasic, then the labels. Column `size` is the
    goal."""
    stride, labels, spare, frozen = table.shape[1], size + 1, (size + 2) * table.shape[1], -1
    for step in range(20 * size + end):
        sign = 1.0
        if step == 0 and plane >= 0:
            column = first + plane
            sign = -1.0 if table[0, column] > 0 else 1.0
        else:
            lowest = splat(0.0)
            for at in range(first, end, LANES):
                lowest = smaller(load(table, at), lowest)
            worst = smallest(lowest)
            if not worst < -_SATISFIED or table[0, size] < floor:
                return
            column, mask = first - LANES, 0
            while mask == 0:
                column += LANES
                mask = mask_above(splat(worst * (1 - 2 * ROUNDOFF)), load(table, column))
            column += lowest_bit(mask)

        chosen, best = -1, np.inf
        for line in range(1, size + 1):
            rate = sign * _entry(table, line * stride + column)
            ratio = -_entry(table, line * stride + size) / rate
            better = (rate > _SMALLEST_PIVOT) & (line != frozen) & (ratio < best)
            chosen, best = line if better else chosen, ratio if better else best
        if chosen < 0:
            return
        frozen = chosen if step == 0 and plane >= 0 else frozen

        # The column comes to stand for the nonbasic that leaves. With 1 added to the pivot, the update that
        # all other columns get does that too.
        inverse, marker = splat(1 / table[chosen, column]), splat(column)
        for at in range(0, end, LANES):
            here = abs(load(STEPS, 0) + splat(at) - marker)
            old = load(table, chosen * stride + at)
            store(table, spare + at, where_above(here, splat(0.5), old, old + splat(1.0)) * inverse)
        for line in range(size + 1):
            start, factor = line * stride, splat(0.0) - broadcast(table, line * stride + column)
            for at in range(0, end, 2 * LANES):
                one, two = at, at + LANES
                store(
                    table,
                    start + one,
                    multiply_add(load(table, spare + one), factor, load(table, start + one)),
                )
                store(
                    table,
                    start + two,
                    multiply_add(load(table, spare + two), factor, load(table, start + two)),
                )
        for at in range(0, end, LANES):
            here = abs(load(STEPS, 0) + splat(at) - marker)
            store(
                table, chosen * stride + at, where_above(here, splat(0.5), load(table, spare + at), inverse)
            )
        table[labels, chosen], table[labels, column] = table[labels, column], table[labels, chosen]


@inline
def _entry(table: Floats, position: int) -> float:
    """Spares the test for a negative index."""
    return float(table.flat[np.uint64(position)])


@routine
def _drift(cell: Floats, count: int, plane: int, table: Floats) -> float:
    d, columns = len(cell) - GRADIENT, cell.shape[1]
    drift = 0.0
    if plane >= 0:
        miss = cell[OFFSET, plane]
        for j in range(d):
            miss += cell[GRADIENT + j, plane] * table[0, j]
        drift = 2 * (abs(miss) + cell[ERROR, plane]) if cell[ERROR, plane] < _VAGUE_PLANE else np.inf
    # No gradient is longer than 1, so no row changes by more than the drift on the way to the plane.
    for at in range(0, count, LANES):
        value = load(cell, OFFSET * columns + at)
        for j in range(d):
            value = multiply_add(load(cell, (GRADIENT + j) * columns + at), splat(table[0, j]), value)
        clear = mask_above(value, load(cell, ERROR * columns + at) + splat(drift))
        if at <= plane < at + LANES:
            clear |= 1 << (plane - at)
        if ~clear & ((1 << min(count - at, LANES)) - 1):
            return np.inf
    return drift


@routine
def _bound(cell: Floats, plane: int, table: Floats, total: Floats) -> float:
    """Adds multiples of rows to the goal in `total`, which can only raise it, and bounds that on the unit
    box."""
    d = len(cell) - GRADIENT
    size = error = 0.0
    for line in range(d + 1):
        size += abs(total[line])
    for line in range(1, d + 2):
        row, weight = int(table[d + 2, line]), -table[line, d + 1]
        if row >= 0 and (weight > 0 or row == plane):
            error += abs(weight) * cell[ERROR, row]
            for j in range(d + 1):
                term = weight * cell[OFFSET + j, row]
                total[j] += term
                size += abs(term)
    bound = total[0] + ROUND_UP * (error + (2 * d + 8) * ROUNDOFF * size)
    for j in range(d):
        bound += abs(total[1 + j])
    return float(bound) if abs(bound) < np.inf else np.inf
