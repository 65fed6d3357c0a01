"""Solves many small linear programs over polytopes by the dual simplex method (Lemke, 1954).

Each pivot waits for the last, so eight programs run side by side, in vector lanes. The method is not trusted:
its point and its multipliers are put back into the rows, and only what they show beyond all error counts. The
bound from the multipliers is that of Neumaier and Shcherbina (2004).
"""

import math
from typing import NamedTuple

import numpy as np

from verifier.core.network.layers import ROUND_UP, ROUNDOFF
from verifier.jit.decorators import inline, kernel, routine
from verifier.jit.simd import (
    LANES,
    Lanes,
    aligned_zeros,
    larger,
    load,
    mask_above,
    multiply_add,
    smaller,
    splat,
    store,
    where_above,
)
from verifier.polytopes.halfspaces import ERROR, GRADIENT, OFFSET
from verifier.runtime.arrays import Flags, Floats, Indices

_VALUES = 0
"""The line of the tableau with the variables' values. Line `1 + k` has their rates along nonbasic k."""

_LARGEST_ROW_ERROR = 1 / 16
"""Soundness: a row with a smaller error has a true gradient longer than 1/2, so its hyperplane is no farther
from a point than twice its value there."""

# Tuning: no verdict's soundness depends on these.
_LARGEST_RADIUS = 2.0
"""More than the radius of any ball in the unit box."""
_FEASIBILITY_TOLERANCE, _SMALLEST_PIVOT = 2.0**-47, 2.0**-42
_COST_SHIFT = 2.0**-46
"""Added to costs in the ratio test, so that of tied lines the one with the largest pivot leaves."""
_TIE_BREAK = 2.0**-45
"""Perturbs the objective, so that the method does not cycle among equally good points."""
_NEARLY_PARALLEL = 2.0**-20
"""The least squared sine by which a row keeps a facet's centre away, so that the centre is never on it."""
_UNROLLED = 4
"""Rows that are evaluated at once. Polytopes have room for whole lanes of rows, which are zero if unused."""


class Optima(NamedTuple):
    """The solutions of a batch of programs, with what is proved about each."""

    points: Floats
    """[programs, d]."""
    values: Floats
    """The objective at the point, or the ball's radius."""
    bounds: Floats
    """The objective is surely at most this. For a Chebyshev centre it bounds the objective 0."""
    distances: Floats
    """For a Chebyshev centre: a point that makes the tight row exactly zero, and all others positive, is
    surely within this distance of the one given. Infinite if that was not shown."""

    @property
    def has_interior(self) -> Flags:
        """Tells where the polytope, or its face on the tight row, is proved to have a relative interior."""
        return self.distances < np.inf

    @property
    def is_empty(self) -> Flags:
        """Tells where a program for a Chebyshev centre is proved infeasible."""
        return self.bounds < 0


class SimplexWorkspace(NamedTuple):
    """One program in each lane. The variables are the d coordinates and the ball's radius."""

    rows: Floats
    """[constant then variables, rows, lanes]."""
    tableau: Floats
    """[values then nonbasics, variables then objective, lanes]."""
    entering: Floats
    """[constant then variables, lanes]: the row that is about to become nonbasic."""
    rates: Floats
    """[values then nonbasics, lanes]: the same in terms of the nonbasics."""
    labels: Floats
    """Each nonbasic's row, or -1, in the places of `rates`. The first is for `entering`."""
    combination: Floats


def new_simplex_workspace(d: int, columns: int) -> SimplexWorkspace:
    """Allocates for eight programs in d dimensions, with up to `columns` half-spaces."""
    entering, rates, labels = aligned_zeros(3, d + 2, LANES)
    rows, tableau = aligned_zeros(d + 2, columns, LANES), aligned_zeros(d + 2, d + 2, LANES)
    return SimplexWorkspace(
        rows=rows, tableau=tableau, entering=entering, rates=rates, labels=labels, combination=np.zeros(d + 1)
    )


@kernel
def solve_programs(
    rows: Floats,
    counts: Indices,
    members: Indices,
    tight_rows: Indices,
    objectives: Floats,
    metric: Floats,
    incumbent: Floats,
    workspace: SimplexWorkspace,
    out: Optima,
) -> None:
    """Maximises `objectives[i]`, a constant and a gradient, on the polytope `members[i]`.

    Without objectives it finds Chebyshev centres, with gradients measured in `metric`. The row
    `tight_rows[i]` is kept at zero unless that is -1. If `incumbent` has an entry, it is the best value so
    far, and a program ends once it cannot beat that.
    """
    d, is_chebyshev, tableau = len(metric), len(objectives) == 0, workspace.tableau
    for first in range(0, len(members), LANES):
        used, end = min(len(members) - first, LANES), counts[members[first]]
        for i in range(first, first + used):
            end = max(end, (counts[members[i]] + _UNROLLED - 1) & -_UNROLLED)
        for at in range(0, tableau.size, LANES):
            store(tableau, at, splat(0.0))
        # Spare lanes repeat the last program.
        for lane in range(LANES):
            i = first + min(lane, used - 1)
            _load_rows(workspace, lane, rows[members[i]], end, tight_rows[i])
            _start(tableau, lane, objectives, i, incumbent[0] if len(incumbent) else -np.inf)
        if is_chebyshev:
            _add_radius_column(workspace, end, metric)
        _solve(workspace, end)

        for lane in range(used):
            i = first + lane
            polytope, point = rows[members[i]], out.points[i]
            value = tableau[_VALUES, d, lane] if is_chebyshev else objectives[i, 0]
            for j in range(d):
                point[j] = tableau[_VALUES, j, lane]
                value += 0.0 if is_chebyshev else objectives[i, 1 + j] * point[j]
            out.values[i] = value
            if len(incumbent):
                incumbent[0] = max(incumbent[0], out.values[i])
            out.distances[i] = out.bounds[i] = np.inf
            if is_chebyshev:
                out.distances[i] = _witness_distance(polytope, counts[members[i]], tight_rows[i], point)
            if out.distances[i] == np.inf:
                for line in range(d + 1):
                    workspace.combination[line] = 0.0 if is_chebyshev else objectives[i, line]
                out.bounds[i] = _dual_bound(polytope, tight_rows[i], workspace, lane)


@inline
def _load_rows(workspace: SimplexWorkspace, lane: int, polytope: Floats, end: int, tight_row: int) -> None:
    """Copies a polytope into a lane. The tight row enters first and never leaves, so it is left out."""
    source, target = polytope.flat, workspace.rows.flat
    for line in range(len(polytope) - OFFSET):
        start, place = (OFFSET + line) * polytope.shape[1], line * workspace.rows.shape[1] * LANES + lane
        for row in range(0, end, _UNROLLED):
            for k in range(_UNROLLED):
                target[np.uint64(place + (row + k) * LANES)] = source[np.uint64(start + row + k)]
        workspace.entering[line, lane] = polytope[OFFSET + line, tight_row] if tight_row >= 0 else 0.0
        if tight_row >= 0:
            workspace.rows[line, tight_row, lane] = 0.0
    workspace.entering[len(polytope) - OFFSET, lane], workspace.labels[0, lane] = 0.0, tight_row


@inline
def _start(tableau: Floats, lane: int, objectives: Floats, program: int, incumbent: float) -> None:
    """Sets up a dual feasible basis: the unit box's best vertex, and the largest radius.

    The objective is scaled to size 1, and measured from the incumbent.
    """
    d, is_chebyshev, size = len(tableau) - 2, len(objectives) == 0, 0.0
    values, radius, objective = tableau[_VALUES], d, d + 1
    for j in range(0 if is_chebyshev else d):
        size += abs(objectives[program, 1 + j])
    size = size if size > 0 else 1.0
    best = np.inf if is_chebyshev else (objectives[program, 0] - incumbent) / size
    values[radius, lane] = _LARGEST_RADIUS
    tableau[1 + radius, radius, lane] = tableau[1 + radius, objective, lane] = -1.0
    for j in range(d):
        cost = 0.0 if is_chebyshev else objectives[program, 1 + j] / size
        cost = cost if cost != 0 else _TIE_BREAK / (j + 1.5)
        side = 1.0 if cost >= 0 else -1.0
        values[j, lane], tableau[1 + j, j, lane], tableau[1 + j, objective, lane] = side, -side, -abs(cost)
        best += abs(cost)
    values[objective, lane] = best


@inline
def _add_radius_column(workspace: SimplexWorkspace, end: int, metric: Floats) -> None:
    """Takes from each row the radius times the length of its gradient along the tight row's hyperplane."""
    d, rows, stride = len(metric), workspace.rows, workspace.rows.shape[1] * LANES
    for at in range(0, end * LANES, LANES):
        square = along = splat(0.0)
        for j in range(d):
            rate = load(rows, (1 + j) * stride + at) * splat(metric[j])
            square = multiply_add(rate, rate, square)
            along = multiply_add(rate, splat(metric[j]) * load(workspace.entering, (1 + j) * LANES), along)
        store(rows, (1 + d) * stride + at, larger(square - along * along, square * splat(_NEARLY_PARALLEL)))
    weights = rows[1 + d].flat
    for at in range(end * LANES):
        weights[np.uint64(at)] = -math.sqrt(weights[np.uint64(at)])


@inline
def _pick_violated_rows(workspace: SimplexWorkspace, end: int) -> Lanes:
    """Makes each program's most violated row the entering one. Returns its value, or 0 if it is done."""
    rows, tableau = workspace.rows, workspace.tableau
    size, stride = len(tableau) - 1, rows.shape[1] * LANES
    worst, places = splat(-_FEASIBILITY_TOLERANCE), splat(0.0)
    for row in range(0, end, _UNROLLED):
        at = row * LANES
        a, b = load(rows, at), load(rows, at + LANES)
        c, d = load(rows, at + 2 * LANES), load(rows, at + 3 * LANES)
        for j in range(size):
            value, at = load(tableau, j * LANES), at + stride
            a, b = multiply_add(load(rows, at), value, a), multiply_add(load(rows, at + LANES), value, b)
            c = multiply_add(load(rows, at + 2 * LANES), value, c)
            d = multiply_add(load(rows, at + 3 * LANES), value, d)
        first, second, offset = smaller(b, a), smaller(d, c), splat(row)
        in_first = where_above(a, b, splat(1.0), splat(0.0))
        offset += where_above(first, second, where_above(c, d, splat(3.0), splat(2.0)), in_first)
        least = smaller(second, first)
        places, worst = where_above(worst, least, offset, places), smaller(least, worst)
    store(workspace.labels, 0, places)
    source, target = rows.flat, workspace.entering.flat
    for lane in range(LANES):
        at = int(workspace.labels[0, lane]) * LANES + lane
        for line in range(1, size + 1):
            target[np.uint64(line * LANES + lane)] = source[np.uint64(line * stride + at)]
    worst = where_above(splat(-_FEASIBILITY_TOLERANCE), worst, worst, splat(0.0))
    return where_above(splat(0.0), load(tableau, size * LANES), splat(0.0), worst)


@inline
def _solve(workspace: SimplexWorkspace, end: int) -> None:
    """Pivots in all lanes until each is optimal, infeasible, or no better than the incumbent."""
    tableau, entering, labels = workspace.tableau, workspace.entering, workspace.labels
    size, stride, zero, half = len(tableau) - 1, len(tableau) * LANES, splat(0.0), splat(0.5)
    tight_line = zero
    for line in range(1, size + 1):
        store(labels, line * LANES, splat(-1.0))
    for iteration in range(20 * size + end):
        if iteration == 0:
            value = load(entering, 0)
            for j in range(size):
                value = multiply_add(load(entering, (1 + j) * LANES), load(tableau, j * LANES), value)
            sign = where_above(value, zero, splat(-1.0), splat(1.0))
        else:
            value = _pick_violated_rows(workspace, end)
            sign = where_above(zero, value, splat(1.0), zero)

        # The line that is chosen to leave is 0 in a lane that has nothing to do.
        chosen, best, pivot = zero, splat(np.inf), splat(1.0)
        for line in range(1, size + 1):
            rate = zero
            for j in range(size):
                entry = load(tableau, line * stride + j * LANES)
                rate = multiply_add(load(entering, (1 + j) * LANES), entry, rate)
            store(workspace.rates, line * LANES, rate)
            useful = where_above(abs(tight_line - splat(line)), half, sign * rate, zero)
            cost = larger(-load(tableau, line * stride + size * LANES), zero) + splat(_COST_SHIFT)
            ratio = where_above(useful, splat(_SMALLEST_PIVOT), cost / useful, splat(np.inf))
            chosen = where_above(best, ratio, splat(line), chosen)
            pivot = where_above(best, ratio, rate, pivot)
            best = smaller(ratio, best)
        if iteration == 0:
            tight_line = chosen
        if mask_above(chosen, zero):
            _pivot(workspace, chosen, pivot, value)
        elif iteration:
            return


@inline
def _pivot(workspace: SimplexWorkspace, chosen: Lanes, pivot: Lanes, value: Lanes) -> None:
    """Exchanges the chosen nonbasic for the entering row, which has this value, in each lane."""
    tableau, labels, half, inverse = workspace.tableau, workspace.labels, splat(0.5), splat(1.0) / pivot
    size, stride, rates = len(tableau) - 1, len(tableau) * LANES, workspace.rates
    for at in range(0, stride, LANES):
        share = splat(0.0)
        for line in range(1, size + 1):
            share = where_above(abs(chosen - splat(line)), half, share, load(tableau, line * stride + at))
        share = share * inverse
        store(tableau, at, multiply_add(-share, value, load(tableau, at)))
        for line in range(1, size + 1):
            entry = multiply_add(-share, load(rates, line * LANES), load(tableau, line * stride + at))
            store(tableau, line * stride + at, where_above(abs(chosen - splat(line)), half, entry, share))
    for line in range(1, size + 1):
        label = where_above(abs(chosen - splat(line)), half, load(labels, line * LANES), load(labels, 0))
        store(labels, line * LANES, label)


@routine
def _witness_distance(polytope: Floats, count: int, tight_row: int, point: Floats) -> float:
    """Returns the entry of `Optima.distances` for this point."""
    d, columns = len(polytope) - GRADIENT, polytope.shape[1]
    distance = 0.0
    if tight_row >= 0:
        residual = polytope[OFFSET, tight_row]
        for j in range(d):
            residual += polytope[GRADIENT + j, tight_row] * point[j]
        error = polytope[ERROR, tight_row]
        distance = 2 * (abs(residual) + error) if error < _LARGEST_ROW_ERROR else np.inf
    # No gradient is longer than 1, so no row changes by more than the distance on the way to the hyperplane.
    for at in range(0, count, LANES):
        value = load(polytope, OFFSET * columns + at)
        for j in range(d):
            value = multiply_add(load(polytope, (GRADIENT + j) * columns + at), splat(point[j]), value)
        clear = mask_above(value, load(polytope, ERROR * columns + at) + splat(distance))
        if at <= tight_row < at + LANES:
            clear |= 1 << (tight_row - at)
        if ~clear & ((1 << min(count - at, LANES)) - 1):
            return np.inf
    return distance


@routine
def _dual_bound(polytope: Floats, tight_row: int, workspace: SimplexWorkspace, lane: int) -> float:
    """Bounds the objective in `combination` by weak duality, whatever the multipliers are.

    Adding nonnegative multiples of rows, and any multiple of the tight one, can only raise it on the
    polytope. The sum is then bounded on the unit box, with the rows' errors and our own rounding.
    """
    d, combination = len(polytope) - GRADIENT, workspace.combination
    scale, error, objective = 0.0, 0.0, d + 1
    for line in range(1, d + 1):
        scale += abs(combination[line])
    size, scale = abs(combination[0]) + scale, scale if scale > 0 else 1.0
    # The multipliers are those of the scaled objective.
    for line in range(1, d + 2):
        row, weight = int(workspace.labels[line, lane]), -scale * workspace.tableau[line, objective, lane]
        if row >= 0 and (weight > 0 or row == tight_row):
            error += abs(weight) * polytope[ERROR, row]
            for j in range(d + 1):
                term = weight * polytope[OFFSET + j, row]
                combination[j] += term
                size += abs(term)
    bound = combination[0] + ROUND_UP * (error + (2 * d + 8) * ROUNDOFF * size)
    for j in range(d):
        bound += abs(combination[1 + j])
    return float(bound) if abs(bound) < np.inf else np.inf
