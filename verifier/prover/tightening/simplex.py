"""Maximises many rows over a box and a few cuts, by the dual simplex method with long steps (Kostina 2002).

The tableau has a row for each cut alone, since the ratio test moves inputs between their bounds.
"""

import math
from typing import NamedTuple

import numpy as np

from verifier.jit.decorators import inline, kernel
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
from verifier.runtime.arrays import Floats, Indices

# Tuning: no verdict's soundness depends on these. They apply to cuts that vary by 1 over the box.
_SMALLEST_PIVOT, _FEASIBLE_WITHIN = 1e-10, 1e-9
_PIVOTS_PER_CUT = 6

COST, WAY, SPAN, RATIO, STEP = range(5)
"""Of each variable outside the basis: its reduced cost; 1 at its lower bound and -1 at its upper one; the
distance between those; and room for the ratio test."""


class Optima(NamedTuple):
    values: Floats
    """[row]: minus infinity if the cuts have no common point. The multiples then show that."""
    points: Floats
    multiples: Floats
    """[row, cut]"""


class Polytope:
    """The points of a box at which all cuts are zero or more."""

    @np.errstate(all="ignore")
    def __init__(self, low: Floats, high: Floats, cuts: Floats) -> None:
        self.low, self.widths, self.cuts = low, high - low, cuts
        self._scales = 1 / np.maximum(self.variations(cuts), 1e-12 * np.abs(cuts[:, -1]) + 1e-300)
        self._rows = np.zeros((len(cuts), padded(len(low))))
        self._rows[:, : len(low)] = cuts[:, :-1] * self.widths * self._scales[:, None]
        self._offsets = (cuts[:, :-1] @ low + cuts[:, -1]) * self._scales

    def variations(self, rows: Floats) -> Floats:
        """Returns how much each row varies over the box."""
        return np.abs(rows[..., :-1]) @ self.widths

    def with_cuts(self, cuts: Floats) -> "Polytope":
        return Polytope(self.low, self.low + self.widths, np.concatenate([self.cuts, cuts]))

    def maximise(self, rows: Floats) -> Optima:
        (count, width), size = self._rows.shape, len(self.low)
        values, shares = rows[:, :-1] @ self.low + rows[:, -1], np.empty((len(rows), size))
        multiples, work = np.zeros((len(rows), count)), aligned_zeros(count + 5, width)
        objectives, names = rows[:, :-1] * self.widths, np.empty(count + width, np.int64)
        _maximise(
            self._rows, self._offsets, objectives, work, np.empty(count), names, values, shares, multiples
        )
        return Optima(values, self.low + shares * self.widths, multiples * self._scales)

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


@kernel
def _maximise(
    cuts: Floats,
    offsets: Floats,
    objectives: Floats,
    work: Floats,
    basic: Floats,
    names: Indices,
    values: Floats,
    points: Floats,
    multiples: Floats,
) -> None:
    """Solves on the unit box. `names` has the basic variables, then the others: cuts from 0, inputs below."""
    (count, width), size = cuts.shape, objectives.shape[1]
    tableau, columns, outside = work[:count], work[count:], names[count:]
    for k in range(len(objectives)):
        for j in range(width):
            columns[COST, j] = cost = objectives[k, j] if j < size else 0.0
            columns[WAY, j], columns[STEP, j] = (-1.0, 1.0) if cost > 0 else (1.0, 0.0)
            columns[SPAN, j], outside[j] = 1.0, ~j
        for i in range(count):
            basic[i], names[i] = offsets[i] + _dot(cuts, i, columns, STEP), i
        for j in range(0, count * width, LANES):
            store(tableau, j, load(cuts, j))
        values[k] += _dot(columns, COST, columns, STEP)
        proof, sign = count + COST, 1.0
        for _ in range(_PIVOTS_PER_CUT * count):
            row, shortfall = -1, _FEASIBLE_WITHIN
            for i in range(count):
                excess = max(-basic[i], basic[i] - 1 if names[i] < 0 else 0.0)
                if excess > shortfall:
                    row, shortfall = i, excess
            if row < 0:
                break
            way = 1.0 if basic[row] < 0 else -1.0
            j = _ratio_test(tableau, columns, row, way, shortfall)
            if j < 0:
                values[k], proof, sign = -math.inf, row, way
                if names[row] >= 0:
                    multiples[k, names[row]] = 1.0
                break
            values[k] += _dot(columns, COST, columns, STEP)
            for i in range(count):
                basic[i] += _dot(tableau, i, columns, STEP)
            basic[row] = (1 - columns[WAY, j]) / 2 + columns[STEP, j]
            _pivot(work, count, row, j)
            names[row], outside[j] = outside[j], names[row]
            columns[WAY, j], columns[SPAN, j] = way, 1.0 if outside[j] < 0 else math.inf
        for j in range(width):
            if outside[j] >= 0:
                multiples[k, outside[j]] = max(-sign * work[proof, j], 0.0)
            elif ~outside[j] < size:
                points[k, ~outside[j]] = (1 - columns[WAY, j]) / 2
        for i in range(count):
            if names[i] < 0:
                points[k, ~names[i]] = min(max(basic[i], 0.0), 1.0)
