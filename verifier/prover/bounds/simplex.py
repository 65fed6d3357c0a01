"""A small dual simplex method that finds good multiples of the cuts.

Nothing rests on its accuracy: the bound is computed afresh from the multiples.
"""

import math

from verifier.jit.decorators import inline, kernel, routine
from verifier.jit.simd import LANES, load, multiply_add, splat, store
from verifier.prover.bounds.cuts import LARGEST_MULTIPLE, row_maximum
from verifier.prover.bounds.workspace import Tableau
from verifier.runtime.arrays import Floats
from verifier.runtime.numerics import NOT_ZERO

# Tuning: no verdict's soundness depends on these.
SMALLEST_PIVOT, FEASIBLE_WITHIN = 1e-9, 1e-11
"""Both apply to rows that are scaled to vary by 1 over the box."""


@inline
def _variation(row: Floats, low: Floats, high: Floats) -> float:
    variation = NOT_ZERO
    for j in range(len(row) - 1):
        variation += abs(row[j]) * (high[j] - low[j])
    return variation


@inline
def _set_row(tableau: Tableau, place: int, row: Floats, scale: float, low: Floats, high: Floats) -> None:
    """Writes a row of the tableau. Column j is the share of input j's range from the best corner."""
    inputs = len(row) - 1
    value = row[inputs]
    for j in range(inputs):
        corner, far = (high[j], low[j]) if tableau.objective[j] > 0 else (low[j], high[j])
        value += row[j] * corner
        tableau.cells[j, place] = row[j] * (far - corner) * scale
    tableau.cells[inputs, place] = value * scale


@inline
def _pivot(cells: Floats, rows: int, leaving: int, entering: int) -> None:
    stride, inverse = cells.shape[1], 1 / cells[entering, leaving]
    for i in range(0, rows, LANES):
        store(cells, entering * stride + i, load(cells, entering * stride + i) * splat(inverse))
    for column in range(len(cells)):
        factor = -cells[column, leaving]
        if column != entering and factor != 0:
            for i in range(0, rows, LANES):
                at, pivot_column = column * stride + i, load(cells, entering * stride + i)
                store(cells, at, multiply_add(splat(factor), pivot_column, load(cells, at)))
            cells[column, leaving] = factor * inverse
    cells[entering, leaving] = inverse


@routine
def maximise(tableau: Tableau, cuts: Floats, low: Floats, high: Floats) -> float:
    """Bounds `tableau.objective` from above on the box and the cuts; -inf if they have no common point.

    `tableau.point` gets the best point, and `tableau.combined` the objective plus the multiples of the cuts.
    Slacks are numbered: from the best corner, to the opposite corner, the cuts.
    """
    cells, basic, nonbasic, inputs = tableau.cells, tableau.basic, tableau.nonbasic, len(tableau.nonbasic)
    goal = inputs + len(cuts)
    for j in range(inputs):
        for i in range(inputs):
            cells[j, i] = -1.0 if i == j else 0.0
        cells[inputs, j], nonbasic[j], basic[j] = 1.0, j, inputs + j
    for k in range(len(cuts)):
        _set_row(tableau, inputs + k, cuts[k], 1 / _variation(cuts[k], low, high), low, high)
        basic[inputs + k] = 2 * inputs + k
    _set_row(tableau, goal, tableau.objective, 1.0, low, high)
    source = goal
    for _ in range(2 * goal):
        leaving, worst = -1, -FEASIBLE_WITHIN
        for i in range(goal):
            if cells[inputs, i] < worst:
                leaving, worst = i, cells[inputs, i]
        if leaving < 0:
            break
        entering, cheapest = -1, math.inf
        for j in range(inputs):
            if cells[j, leaving] > SMALLEST_PIVOT and -cells[j, goal] < cheapest * cells[j, leaving]:
                entering, cheapest = j, -cells[j, goal] / cells[j, leaving]
        if entering < 0:
            source = leaving
            break
        _pivot(cells, goal + 1, leaving, entering)
        basic[leaving], nonbasic[entering] = nonbasic[entering], basic[leaving]
    _read_point(tableau, goal, low, high)
    if source != goal and _combine(tableau, cuts, source, False, low, high) < 0:
        return -math.inf
    return _combine(tableau, cuts, goal, True, low, high)


@kernel
def find_corners(tableau: Tableau, cuts: Floats, low: Floats, high: Floats, directions: Floats) -> None:
    """Replaces each direction by the point of the box and cuts that lies farthest that way."""
    for direction in directions:
        for j in range(len(direction)):
            tableau.objective[j] = direction[j]
        maximise(tableau, cuts, low, high)
        for j in range(len(direction)):
            direction[j] = tableau.point[j]


@routine
def _combine(tableau: Tableau, cuts: Floats, source: int, is_bound: bool, low: Floats, high: Floats) -> float:
    """Maximises the sum of cuts that row `source` stands for, plus the objective if `is_bound`."""
    inputs, count = len(tableau.nonbasic), 0
    for j in range(inputs + 1):
        tableau.combined[j] = tableau.objective[j] if is_bound else 0.0
    for column in range(inputs if is_bound else inputs + 1):
        slack = tableau.nonbasic[column] if column < inputs else tableau.basic[source]
        if slack >= 2 * inputs:
            cut = cuts[slack - 2 * inputs]
            scaled = -tableau.cells[column, source] if column < inputs else 1.0
            multiple = scaled / _variation(cut, low, high)
            if 0 < multiple < LARGEST_MULTIPLE:
                for j in range(inputs + 1):
                    tableau.combined[j] += multiple * cut[j]
                tableau.used[count], tableau.multiples[count] = slack - 2 * inputs, multiple
                count += 1
    tableau.used[count] = -1
    return row_maximum(tableau.combined, low, high)


@inline
def _read_point(tableau: Tableau, rows: int, low: Floats, high: Floats) -> None:
    inputs = len(tableau.nonbasic)
    for j in range(inputs):
        tableau.point[j] = 0.0
    for i in range(rows):
        if tableau.basic[i] < inputs and tableau.cells[inputs, i] > 0:
            tableau.point[tableau.basic[i]] = min(tableau.cells[inputs, i], 1.0)
    for j in range(inputs):
        corner, far = (high[j], low[j]) if tableau.objective[j] > 0 else (low[j], high[j])
        tableau.point[j] = corner + tableau.point[j] * (far - corner)
