"""The primal simplex method on a dense float64 tableau, with a rigorous bound on its rounding error.

A cell is one array [FIRST + d, capacity]. Its first axis has lines and its second rows. A row stands for the
function `cell[VALUES, row] + cell[FIRST:, row] . s` of the d nonbasic slacks s. The first d rows are the
coordinates, those up to `CONSTRAINTS` are the basic slacks, and those up to `ROWS` are pre-activations, which
are pivoted along but constrain nothing.

Invariant: every row and nonbasic slack is exactly an affine function that lies within `ERROR` of the true one
on the box [-1, 1]^d, where the true ones are at most 1 in magnitude. Only `upper_bound`, `falls_along_noted`,
`enclose`, `clears_constraints` and `straddles` prove anything, and they need nothing else: not even a
feasible vertex. Their comparisons fail on NaN. This error analysis is our own:
docs/internals/region-engine.md gives it.
"""

from typing import cast

import numpy as np

from verifier.core.network.layers import ROUNDOFF
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import (
    LANES,
    larger,
    largest,
    load,
    mask_above,
    multiply_add,
    smaller,
    smallest,
    splat,
    store,
    where_above,
)
from verifier.runtime.arrays import Floats

HEADER, HIGHEST, LOWEST, LABELS, VALUES, FIRST = range(6)
"""The lines. `HIGHEST` and `LOWEST` are a row's extremes at the vertices visited. `LABELS` has each row's
position in the network, except that the first d labels name the nonbasic slacks."""

CONSTRAINTS, ROWS, ERROR, LARGEST, LAYER, DEPTH, NEURON, SIDE, FREE, NOTES = range(10)
"""The header. `LARGEST` bounds the entries. The last split was on `NEURON`, and this cell is its `SIDE`. The
first `FREE` nonbasic slacks can move, and a further one is held at zero (see cones.py). From `NOTES` on there
is a scratch number for each nonbasic slack: its note."""

_MAX_ERROR = 2.0**-10
"""Soundness: the error bounds assume that `ERROR` is below this. Beyond it, it becomes infinite."""
_PADDING = 1.01
"""Soundness: covers the rounding in a bound's own sum, and magnitudes that exceed 1 by `_MAX_ERROR`."""

# Tuning: no verdict's soundness depends on these.
SIGN_HINT = 2.0**-32
"""A value beyond this is taken as a hint that the row has that sign somewhere."""
_MIN_PIVOT = 2.0**-38
"""Coefficients below this are not pivoted on."""
_TIE_BREAK = 2.0**-46
"""Added to slacks in the ratio test, so that of tied rows the one with the largest pivot leaves."""
_EDGE_MOVE = 2.0**-22
"""The move of `straddles` along an edge: far less than most edges' length, and far more than most errors."""

NO_COLUMN = cast(int, np.int64(-1))
"""Numba compiles a routine once more for each plain constant that it is called with, but not for these."""

LANE_NUMBERS = np.arange(float(LANES))


@inline
def dimension(cell: Floats) -> int:
    return int(cell.shape[0] - FIRST)


@inline
def _pivot_limit(cell: Floats) -> int:
    """Returns the number of pivots after which the simplex method counts as cycling."""
    return 16 + 4 * int(cell[HEADER, CONSTRAINTS])


@inline
def add_error(cell: Floats, error: float) -> None:
    total = cell[HEADER, ERROR] + error
    cell[HEADER, ERROR] = total if total < _MAX_ERROR else np.inf


@routine
def pivot(source: Floats, target: Floats, row: int, column: int) -> None:
    """Exchanges a row with a nonbasic slack. The target is the source, or has its header and labels."""
    stride, end = source.shape[1], int(source[HEADER, ROWS])
    inverse = 1.0 / source[FIRST + column, row]
    base, home = (FIRST + column) * stride, row & -LANES
    distance, half = abs(load(LANE_NUMBERS, 0) - splat(row - home)), splat(0.5)
    top, in_place = splat(abs(inverse)), source is target
    for line in range(VALUES, source.shape[0]):
        if line == FIRST + column:
            continue
        if in_place and source[line, row] == 0:
            # With many inputs most constraints are the box's, which touch few lines.
            top = larger(splat(source[HEADER, LARGEST]), top)
        else:
            factor, start = splat(-source[line, row] * inverse), line * stride
            for at in range(0, end, LANES):
                entry = multiply_add(load(source, base + at), factor, load(source, start + at))
                store(target, start + at, entry)
                top = larger(abs(entry), top)
            store(target, start + home, where_above(distance, half, load(target, start + home), factor))
            top = larger(abs(factor), top)
    factor = splat(inverse)
    for at in range(0, end, LANES):
        entry = load(source, base + at) * factor
        store(target, base + at, entry)
        top = larger(abs(entry), top)
    store(target, base + home, where_above(distance, half, load(target, base + home), factor))
    target[LABELS, row], target[LABELS, column] = target[LABELS, column], target[LABELS, row]
    size = largest(top)
    # Rounding moves an entry by at most 3 roundoffs of the largest entry before, and 4 of that after.
    add_error(target, 5 * ROUNDOFF * (dimension(source) + 1) * (size + target[HEADER, LARGEST]))
    target[HEADER, LARGEST] = size


@inline
def entering(cell: Floats, row: int, sign: float) -> tuple[int, float]:
    """Returns the nonbasic slack that raises `sign * row` fastest, or -1, and that rate."""
    column, gain = -1, _MIN_PIVOT
    for j in range(int(cell[HEADER, FREE])):
        rate = sign * cell[FIRST + j, row]
        column = j if rate > gain else column
        gain = rate if rate > gain else gain
    return column, gain


@inline
def leaving(cell: Floats, column: int) -> tuple[int, float]:
    """Does the ratio test: returns the constraint that an edge meets first, or -1, and the distance to it."""
    stride, constraints = cell.shape[1], cell[HEADER, CONSTRAINTS]
    zero, first, end = splat(0.0), splat(dimension(cell) - 0.5), splat(constraints)
    rows, best, best_rows = load(LANE_NUMBERS, 0), zero, splat(-1.0)
    for at in range(0, int(constraints), LANES):
        slack = larger(load(cell, VALUES * stride + at), zero) + splat(_TIE_BREAK)
        rate = (splat(-_MIN_PIVOT) - load(cell, (FIRST + column) * stride + at)) / slack
        rate = where_above(rows, first, where_above(end, rows, rate, zero), zero)
        best_rows = where_above(rate, best, rows, best_rows)
        best = larger(rate, best)
        rows = rows + splat(LANES)
    fastest = largest(best)
    return int(smallest(where_above(splat(fastest), best, end, best_rows))), 1.0 / fastest


@inline
def reset_extremes(cell: Floats) -> None:
    """Resets the extremes of the pre-activations to their values at this vertex."""
    stride = cell.shape[1]
    for at in range(int(cell[HEADER, CONSTRAINTS]) & -LANES, int(cell[HEADER, ROWS]), LANES):
        values = load(cell, VALUES * stride + at)
        store(cell, HIGHEST * stride + at, values)
        store(cell, LOWEST * stride + at, values)


@routine
def rises(cell: Floats, row: int, sign: float) -> bool:
    """Tells whether `sign * row` seems to be positive somewhere. If not, the tableau ends at its maximum.

    Each vertex on the way is a hint for the later rows too.
    """
    stride = cell.shape[1]
    for _ in range(_pivot_limit(cell)):
        value = sign * cell[VALUES, row]
        if value > SIGN_HINT:
            return True
        column, gain = entering(cell, row, sign)
        if column < 0:
            break
        constraint, step = leaving(cell, column)
        if constraint < 0 or value + gain * step > SIGN_HINT:
            return True
        pivot(cell, cell, constraint, column)
        for at in range(row & -LANES, int(cell[HEADER, ROWS]), LANES):
            values = load(cell, VALUES * stride + at)
            store(cell, HIGHEST * stride + at, larger(values, load(cell, HIGHEST * stride + at)))
            store(cell, LOWEST * stride + at, smaller(values, load(cell, LOWEST * stride + at)))
    return False


@routine
def maximise_row(cell: Floats, row: int, sign: float, enough: float) -> None:
    """Pivots to the maximum of `sign * row`, or to a vertex where it exceeds `enough`."""
    for _ in range(_pivot_limit(cell)):
        column, _gain = entering(cell, row, sign)
        if column < 0 or sign * cell[VALUES, row] > enough:
            return
        constraint, _step = leaving(cell, column)
        if constraint < 0:
            return
        pivot(cell, cell, constraint, column)


@inline
def upper_bound(cell: Floats, row: int, sign: float) -> float:
    """Bounds `sign * row` from above on the closed cell, where slacks lie in [0, 1]. Tight at the maximum."""
    size, upward = 1.0, 0.0
    for j in range(dimension(cell)):
        rate = sign * cell[FIRST + j, row]
        size += abs(rate)
        upward += rate if (rate > 0) & (j < cell[HEADER, FREE]) else 0.0
    return float(sign * cell[VALUES, row] + _PADDING * (upward + cell[HEADER, ERROR] * size))


@routine
def falls_along_noted(cell: Floats, row: int, sign: float) -> bool:
    """Tells whether `sign * row` surely falls as each of the nonbasic slacks with a positive note grows.

    The true row must be exactly a combination of those true slacks, without a constant. Then it is at most
    zero on the cell and negative inside, although its maximum is zero and has no margin.
    """
    d, error = dimension(cell), cell[HEADER, ERROR]
    size, stretch = 1.0, 0.0
    for j in range(d):
        size += abs(cell[FIRST + j, row])
        for k in range(d):
            stretch += abs(cell[FIRST + k, j])
    # The coordinate rows invert the true slacks to within a half, so `2 * stretch` bounds the true inverse.
    falls = error * (1 + stretch) < 0.5
    for j in range(d):
        is_steep = -sign * cell[FIRST + j, row] > 2 * _PADDING * stretch * error * size
        falls &= cell[HEADER, NOTES + j] <= 0 or is_steep
    return bool(falls)


@routine
def reach_hyperplane(cell: Floats, row: int) -> int:
    """Pivots until one more pivot on the row gives a vertex on its hyperplane. Returns that column, or -1."""
    sign = -1.0 if cell[VALUES, row] > 0 else 1.0
    for _ in range(_pivot_limit(cell)):
        value = sign * cell[VALUES, row]
        column, gain = entering(cell, row, sign)
        if value > -_TIE_BREAK:
            other, other_gain = entering(cell, row, -sign)
            return column if gain > other_gain else other
        if column < 0:
            break
        constraint, step = leaving(cell, column)
        if constraint < 0 or value + gain * step >= 0:
            return column
        pivot(cell, cell, constraint, column)
    return -1


@inline
def copy_header(source: Floats, target: Floats) -> None:
    store(target, 0, load(source, 0))
    target[HEADER, FREE] = source[HEADER, FREE]


@inline
def copy_lines(source: Floats, target: Floats, first: int, last: int, rows: int) -> None:
    """Copies a cell's header, and so many rows of its lines from `first` up to `last`."""
    stride = source.shape[1]
    copy_header(source, target)
    for line in range(first, last):
        for at in range(line * stride, line * stride + rows, LANES):
            store(target, at, load(source, at))


@routine
def copy_cell(source: Floats, target: Floats) -> None:
    copy_lines(source, target, LABELS, source.shape[0], int(source[HEADER, ROWS]))


@inline
def move_row(cell: Floats, source: int, target: int) -> None:
    for line in range(LABELS, cell.shape[0]):
        cell[line, target] = cell[line, source]


@routine
def swap_rows(cell: Floats, a: int, b: int) -> None:
    for line in range(LABELS, cell.shape[0]):
        cell[line, a], cell[line, b] = cell[line, b], cell[line, a]


@routine
def impose(cell: Floats) -> None:
    """Makes the first row after the constraints one too, and moves to a feasible vertex if there is one."""
    row = int(cell[HEADER, CONSTRAINTS])
    if cell[VALUES, row] < -_MIN_PIVOT:
        column = reach_hyperplane(cell, row)
        if column >= 0:
            pivot(cell, cell, row, column)
    cell[HEADER, CONSTRAINTS] = row + 1


@routine
def clears_constraints(cell: Floats, at_notes: bool, more: float) -> bool:
    """Tells whether all basic slacks surely stay positive as each nonbasic moves by `2 * ERROR + more`.

    They move from the vertex, or from the values in the notes, which lie in [0, 1]. If so the cell has an
    interior, and it still has one if a nonbasic slack that starts at zero changes its sign.
    """
    d, stride, constraints = dimension(cell), cell.shape[1], int(cell[HEADER, CONSTRAINTS])
    margin = splat(3 * cell[HEADER, ERROR] + more)
    for at in range(d & -LANES, constraints, LANES):
        value, size = load(cell, VALUES * stride + at), splat(1.0)
        for j in range(d):
            rate = load(cell, (FIRST + j) * stride + at)
            size = size + abs(rate)
            if at_notes:
                value = multiply_add(rate, splat(cell[HEADER, NOTES + j]), value)
        wanted = (1 << min(constraints - at, LANES)) - (1 << max(d - at, 0))
        if wanted & ~mask_above(value, margin * size):
            return False
    return True


@routine
def note_deep_point(cell: Floats, lifted: Floats, held: int, enough: float) -> None:
    """Notes a point from which each nonbasic slack can move as far as possible, or `enough`.

    The slack `held` stays at zero. `lifted` becomes a tableau with that distance as another dimension.
    """
    d, stride, constraints = dimension(cell), cell.shape[1], int(cell[HEADER, CONSTRAINTS])
    store(lifted, 0, load(cell, 0))
    lifted[HEADER, CONSTRAINTS] = lifted[HEADER, ROWS] = constraints + 1
    lifted[HEADER, FREE] = d + 1
    for at in range(d, constraints, LANES):
        store(lifted, VALUES * stride + at + 1, load(cell, VALUES * stride + at))
        together = splat(-1.0)
        for j in range(d):
            rate = load(cell, (FIRST + j) * stride + at)
            together = together - abs(rate)
            rate = splat(0.0) if j == held else rate
            store(lifted, (FIRST + j) * stride + at + 1, rate)
            together = together + rate
        store(lifted, (FIRST + d) * stride + at + 1, together)
    for line in range(VALUES, FIRST + d + 1):
        store(lifted, line * stride + constraints + 1, splat(0.0))
        for j in range(d + 1):
            lifted[line, j] = line == FIRST + j or line == FIRST + d
    maximise_row(lifted, d, 1.0, enough)
    for j in range(d):
        cell[HEADER, NOTES + j] = min(lifted[VALUES, j], 1.0) if j != held and lifted[VALUES, j] > 0 else 0.0


@routine
def cut(cell: Floats, child: Floats, lifted: Floats, row: int) -> int:
    """Makes `child` the part of the cell where the row is positive, if both parts surely have an interior.

    Returns the column of the row's slack in the child, or -1 if that is not sure.
    """
    column = reach_hyperplane(cell, row)
    if column < 0:
        return -1
    constraints = int(cell[HEADER, CONSTRAINTS])
    copy_lines(cell, child, LABELS, VALUES, int(cell[HEADER, ROWS]))
    pivot(cell, child, row, column)
    if row != constraints:
        swap_rows(child, row, constraints)
    child[HEADER, CONSTRAINTS] = constraints + 1
    for at_notes in range(2):
        if at_notes:
            note_deep_point(child, lifted, column, 8 * child[HEADER, ERROR])
        if clears_constraints(child, at_notes == 1, 0.0):
            return column
    return -1


@routine
def straddles(cell: Floats, row: int) -> bool:
    """Tells whether both sides of the row surely have an interior, without making a tableau for either.

    An edge meets the hyperplane clear of all constraints, and a short move along it leads to each side.
    """
    column = reach_hyperplane(cell, row)
    if column < 0:
        return False
    size, rate = 1.0, cell[FIRST + column, row]
    for j in range(dimension(cell)):
        size += abs(cell[FIRST + j, row])
        cell[HEADER, NOTES + j] = 0.0
    step = cell[HEADER, NOTES + column] = -cell[VALUES, row] / rate
    # The fourth error covers the rounding of the step.
    is_steep = abs(rate) * _EDGE_MOVE > 4 * cell[HEADER, ERROR] * size
    is_inside = _EDGE_MOVE < step < 1 - _EDGE_MOVE
    return bool(is_steep and is_inside and clears_constraints(cell, True, _EDGE_MOVE))


@routine
def enclose(cell: Floats, spare: Floats) -> None:
    """Bounds the nonbasic slacks by a box, and by it the pre-activations, into `HIGHEST` and `LOWEST`."""
    d, stride, constraints = dimension(cell), cell.shape[1], int(cell[HEADER, CONSTRAINTS])
    error = cell[HEADER, ERROR]
    copy_lines(cell, spare, VALUES, cell.shape[0], constraints)
    spare[HEADER, ROWS] = constraints
    spare[HEADER, LARGEST] += 1
    for line in range(VALUES, FIRST + d):
        for j in range(d):
            spare[line, j] = line == FIRST + j
    for j in range(d):
        maximise_row(spare, j, 1.0, np.inf)
        cell[HEADER, NOTES + j] = abs(upper_bound(spare, j, 1.0)) if j < cell[HEADER, FREE] else 0.0
    zero = splat(0.0)
    for at in range(constraints & -LANES, int(cell[HEADER, ROWS]), LANES):
        up, down, size = zero, zero, splat(1.0)
        for j in range(d):
            rate = load(cell, (FIRST + j) * stride + at)
            change = rate * splat(cell[HEADER, NOTES + j])
            up, down, size = up + larger(zero, change), down + smaller(zero, change), size + abs(rate)
        value, padding = load(cell, VALUES * stride + at), size * splat(error)
        store(cell, HIGHEST * stride + at, value + splat(_PADDING) * (up + padding))
        store(cell, LOWEST * stride + at, value + splat(_PADDING) * (down - padding))
