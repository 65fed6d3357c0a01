"""Maximises many rows over a box and a few cuts, by the simplex method for bounded variables.

The rows are put in an order in which each is like the one before, and the primal method goes on from that
one's optimum. Otherwise the dual method starts afresh, with steepest edges and long steps (Kostina 2002).
"""

import math
from typing import NamedTuple

import numpy as np

from verifier.jit.decorators import inline, kernel, routine
from verifier.jit.simd import (
    LANES,
    aligned_zeros,
    load,
    multiply_add,
    padded,
    smaller,
    smallest,
    splat,
    store,
    total,
    where_above,
)
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.numerics import NOT_ZERO

# Tuning: no verdict's soundness depends on these. They apply to cuts that vary by 1 over the box.
_SMALLEST_PIVOT, _FEASIBLE_WITHIN = 1e-10, 1e-9
_PIVOTS_PER_CUT = 6
_OPTIMAL_WITHIN, _PERTURBATION = 1e-8, 1e-8
"""Shares of how much the objective varies over the box. Without a perturbation, costs of zero stall it."""
_GOLDEN = (5**0.5 - 1) / 2
"""Its multiples spread the inputs' perturbations evenly."""
_LEAST_VARIATION = 1e-12
"""A cut is scaled as if it varied by at least this share of its constant."""
_LEAST_OBJECTIVE = 1e-100
"""An objective of zero is perturbed as if it varied by this much."""
_ALIKE = 0.8
"""A row starts from the optimum of the row before it if their cosine is above this."""
_MOST_IN_A_ROW = 100
"""After so many rows the tableau is made afresh, so that rounding errors do not add up."""
_FEWEST_TO_ORDER = 8

COST, WAY, SPAN, RATIO, STEP = range(5)
"""Of each variable outside the basis: its reduced cost; 1 at its lower bound and -1 at its upper one; the
distance between those; and room for the ratio test."""


class Optima(NamedTuple):
    """The maxima of some rows, where they lie, and the multiples of the cuts that show them."""

    values: Floats
    """[row]: minus infinity if the cuts have no common point. The multiples then show that."""
    points: Floats
    multiples: Floats
    """[row, cut]"""


class Tableau(NamedTuple):
    """A dense simplex tableau over the unit box."""

    cells: Floats
    """A row for each basic variable, and then the rows `COST` to `STEP`."""
    basic: Floats
    """Their values."""
    names: Indices
    """The basic variables, then the others. The cuts' slacks count from 0, and the inputs down from -1."""


class Polytope:
    """The points of a box at which all cuts are zero or more."""

    @np.errstate(all="ignore")
    def __init__(self, low: Floats, high: Floats, cuts: Floats) -> None:
        self.low, self.widths, self.cuts = low, high - low, cuts
        self._scales = 1 / np.maximum(
            self.variations(cuts), _LEAST_VARIATION * np.abs(cuts[:, -1]) + NOT_ZERO
        )
        self._rows = np.zeros((len(cuts), padded(len(low))))
        self._rows[:, : len(low)] = cuts[:, :-1] * self.widths * self._scales[:, None]
        self._offsets = (cuts[:, :-1] @ low + cuts[:, -1]) * self._scales

    def variations(self, rows: Floats) -> Floats:
        """Returns how much each row varies over the box."""
        return np.abs(rows[..., :-1]) @ self.widths

    def with_cuts(self, cuts: Floats) -> "Polytope":
        return Polytope(self.low, self.low + self.widths, np.concatenate([self.cuts, cuts]))

    def maximise(self, rows: Floats) -> Optima:
        """Finds where each row is highest. A row has a coefficient for each input, then its constant."""
        (count, width), size = self._rows.shape, len(self.low)
        values, shares = np.zeros(len(rows)), np.empty((len(rows), size))
        multiples, work = np.zeros((len(rows), count)), aligned_zeros(count + 5, width)
        objectives = np.multiply(rows[:, :-1], self.widths, order="C")
        names = np.empty(count + width, np.int64)
        sizes = np.abs(objectives).sum(axis=1)[:, None] + _LEAST_OBJECTIVE
        shifts = 1 + np.arange(size) * _GOLDEN % 1
        objectives += np.copysign(_PERTURBATION / size * sizes * shifts, objectives)
        order, are_alike = np.arange(len(rows)), np.zeros(len(rows), bool)
        if min(len(rows), count) >= _FEWEST_TO_ORDER:
            units = (objectives / (np.linalg.norm(objectives, axis=1)[:, None] + NOT_ZERO)).astype(np.float32)
            _order_by_likeness(units @ units.T, order, are_alike)
        tableau = Tableau(work, np.empty(count), names)
        _maximise(
            self._rows,
            self._offsets,
            objectives,
            order,
            are_alike,
            tableau,
            Optima(values, shares, multiples),
        )
        points = self.low + shares * self.widths
        values += np.einsum("ij,ij->i", rows[:, :-1], points) + rows[:, -1]
        return Optima(values, points, multiples * self._scales)

    def extent(self, row: Floats) -> tuple[float, float]:
        """Returns the least and the most that a row can be."""
        most, least = self.maximise(np.array([row, -row])).values.tolist()
        return -least, most


@inline
def _dot(matrix: Floats, i: int, other: Floats, k: int) -> float:
    width, sums = matrix.shape[1], splat(0.0)
    for j in range(0, width, LANES):
        sums = multiply_add(load(matrix, i * width + j), load(other, k * width + j), sums)
    return total(sums)


@inline
def _lowest_ratio(columns: Floats) -> int:
    """Returns the column with the lowest ratio, or -1 if none has one."""
    width, lowest = columns.shape[1], splat(math.inf)
    for j in range(0, width, LANES):
        lowest = smaller(lowest, load(columns, RATIO * width + j))
    least = smallest(lowest)
    for j in range(width if least < math.inf else 0):
        if columns[RATIO, j] == least:
            return j
    return -1


@inline
def _ratio_test(tableau: Floats, columns: Floats, row: int, sign: float, shortfall: float) -> int:
    """Moves variables to their other bound, cheapest first, until one makes up the rest of the shortfall."""
    width, tiny = tableau.shape[1], splat(_SMALLEST_PIVOT)
    for j in range(0, width, LANES):
        gain = load(tableau, row * width + j) * load(columns, WAY * width + j) * splat(sign)
        ratio = abs(load(columns, COST * width + j)) / gain
        store(columns, RATIO * width + j, where_above(gain, tiny, ratio, splat(math.inf)))
        store(columns, STEP * width + j, splat(0.0))
    while True:
        j = _lowest_ratio(columns)
        if j < 0:
            return -1
        size = abs(tableau[row, j])
        if size * columns[SPAN, j] >= shortfall - _FEASIBLE_WITHIN:
            columns[STEP, j] = columns[WAY, j] * shortfall / size
            return j
        shortfall -= size * columns[SPAN, j]
        columns[STEP, j], columns[RATIO, j] = columns[WAY, j], math.inf
        columns[WAY, j] = -columns[WAY, j]


@inline
def _pivot(work: Floats, count: int, row: int, column: int) -> None:
    """Exchanges two variables in the first `count` rows, and in the costs that follow them."""
    width, inverse = work.shape[1], 1 / work[row, column]
    work[row, column] = -1.0
    for j in range(0, width, LANES):
        store(work, row * width + j, load(work, row * width + j) * splat(-inverse))
    for i in range(count + 1):
        factor = work[i, column]
        if i != row and factor != 0:
            for j in range(0, width, LANES):
                at = i * width + j
                store(work, at, multiply_add(splat(factor), load(work, row * width + j), load(work, at)))
            work[i, column] = factor * inverse


@inline
def _start(cuts: Floats, offsets: Floats, objective: Floats, tableau: Tableau) -> None:
    """Begins at the box's best corner."""
    (count, width), columns = cuts.shape, tableau.cells[len(cuts) :]
    for j in range(width):
        columns[COST, j] = cost = objective[j] if j < len(objective) else 0.0
        columns[WAY, j], columns[STEP, j] = (-1.0, 1.0) if cost > 0 else (1.0, 0.0)
        columns[SPAN, j], tableau.names[count + j] = 1.0, ~j
    for i in range(count):
        tableau.basic[i], tableau.names[i] = offsets[i] + _dot(cuts, i, columns, STEP), i
    for j in range(0, count * width, LANES):
        store(tableau.cells, j, load(cuts, j))


@inline
def _exchange(tableau: Tableau, row: int, j: int, step: float, way: float) -> None:
    """Brings a variable into the basis, a step from its bound. `way` is that of the one that leaves."""
    count, names = len(tableau.basic), tableau.names
    columns = tableau.cells[count:]
    tableau.basic[row] = (1 - columns[WAY, j]) / 2 + step
    _pivot(tableau.cells, count, row, j)
    names[row], names[count + j] = names[count + j], names[row]
    columns[WAY, j], columns[SPAN, j] = way, 1.0 if names[count + j] < 0 else math.inf


@routine
def _dual_method(tableau: Tableau) -> int:
    """Returns -1, or a row that shows that the cuts have no common point."""
    cells, basic, names = tableau
    count = len(basic)
    columns = cells[count:]
    for _ in range(_PIVOTS_PER_CUT * count):
        row, shortfall, steepest = -1, 0.0, 0.0
        for i in range(count):
            excess = max(-basic[i], basic[i] - 1 if names[i] < 0 else 0.0)
            if excess > _FEASIBLE_WITHIN:
                steepness = excess * excess / (_dot(cells, i, cells, i) + NOT_ZERO)
                if steepness > steepest:
                    row, shortfall, steepest = i, excess, steepness
        if row < 0:
            break
        way = 1.0 if basic[row] < 0 else -1.0
        j = _ratio_test(cells, columns, row, way, shortfall)
        if j < 0:
            return row
        for i in range(count):
            basic[i] += _dot(cells, i, columns, STEP)
        _exchange(tableau, row, j, columns[STEP, j], way)
    return -1


@inline
def _price(objective: Floats, tableau: Tableau) -> float:
    """Writes the reduced costs of a new objective, and returns how much that varies over the box."""
    cells, names, count = tableau.cells, tableau.names, len(tableau.basic)
    width, variation = cells.shape[1], 0.0
    for j in range(width):
        is_input = 0 <= ~names[count + j] < len(objective)
        cells[count + COST, j] = objective[~names[count + j]] if is_input else 0.0
    for i in range(count):
        for j in range(0, width if names[i] < 0 else 0, LANES):
            at = (count + COST) * width + j
            store(
                cells,
                at,
                multiply_add(splat(objective[~names[i]]), load(cells, i * width + j), load(cells, at)),
            )
    for cost in objective:
        variation += abs(cost)
    return variation


@routine
def _primal_method(objective: Floats, tableau: Tableau) -> bool:
    """Goes on from a feasible basis. Returns whether it has reached the optimum."""
    cells, basic, names = tableau
    count, width, least_gain = len(basic), cells.shape[1], _OPTIMAL_WITHIN * _price(objective, tableau)
    columns = cells[count:]
    for _ in range(count + width):
        for j in range(0, width, LANES):
            loss = -load(columns, COST * width + j) * load(columns, WAY * width + j)
            store(columns, RATIO * width + j, where_above(splat(-least_gain), loss, loss, splat(math.inf)))
        j = _lowest_ratio(columns)
        if j < 0:
            return True
        row, way, step = -1, columns[WAY, j], columns[SPAN, j]
        for i in range(count):
            change = cells[i, j] * way
            room = basic[i] if change < 0 else 1 - basic[i] if names[i] < 0 else math.inf
            if abs(change) > _SMALLEST_PIVOT and room + _FEASIBLE_WITHIN < step * abs(change):
                row, step = i, (max(room, 0.0) + _FEASIBLE_WITHIN) / abs(change)
        if step == math.inf:
            return False
        for i in range(count):
            basic[i] += cells[i, j] * way * step
        if row < 0:
            columns[WAY, j] = -way
        else:
            _exchange(tableau, row, j, way * step, 1.0 if cells[row, j] * way < 0 else -1.0)
    return False


@kernel
def _order_by_likeness(cosines: Floats, order: Indices, are_alike: Flags) -> None:
    """Follows each row by the most similar one that is left."""
    for k in range(1, len(order)):
        to_last, best = cosines[order[k - 1]], k
        for other in range(k + 1, len(order)):
            if to_last[order[other]] > to_last[order[best]]:
                best = other
        order[k], order[best] = order[best], order[k]
        are_alike[k] = to_last[order[k]] > _ALIKE and k % _MOST_IN_A_ROW > 0


@kernel
def _maximise(
    cuts: Floats,
    offsets: Floats,
    objectives: Floats,
    order: Indices,
    are_alike: Flags,
    tableau: Tableau,
    optima: Optima,
) -> None:
    """Solves on the unit box. Of `optima.values`, it only writes minus infinity."""
    (count, width), size, (cells, basic, names) = cuts.shape, objectives.shape[1], tableau
    infeasible = -1
    for turn, k in enumerate(order):
        if not (are_alike[turn] and infeasible < 0 and _primal_method(objectives[k], tableau)):
            _start(cuts, offsets, objectives[k], tableau)
            infeasible = _dual_method(tableau)
        proof, sign = count + COST, 1.0
        if infeasible >= 0:
            optima.values[k], proof, sign = -math.inf, infeasible, 1.0 if basic[infeasible] < 0 else -1.0
            if names[infeasible] >= 0:
                optima.multiples[k, names[infeasible]] = 1.0
        for j in range(width):
            name = names[count + j]
            if name >= 0:
                optima.multiples[k, name] = max(-sign * cells[proof, j], 0.0)
            elif ~name < size:
                optima.points[k, ~name] = (1 - cells[count + WAY, j]) / 2
        for i in range(count):
            if names[i] < 0:
                optima.points[k, ~names[i]] = min(max(basic[i], 0.0), 1.0)
