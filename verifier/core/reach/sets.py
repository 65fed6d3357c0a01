"""Sets of states as rows of Taylor models, and the operations that keep them small.

Each operation gives a superset. None relies on the axes that it chooses being orthogonal: what they do not
account for goes into the rows' errors.
"""

from typing import NamedTuple

import numpy as np

from verifier.core.network.layers import ROUNDOFF
from verifier.core.reach.models import Table, clear_row, copy_row, spread, up
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, aligned_zeros
from verifier.runtime.arrays import Floats, Indices

# Tuning: no verdict's soundness depends on these.
_NOTABLE_ERROR = 2.0**-12
"""Of a row's spread. A larger error becomes a generator."""
LEAST_SIZE, LEAST_SQUARE = 1e-100, 1e-200
"""Smaller sizes, and squares of sizes, count as zero in choices. So no heuristic divides by zero."""
_SHORTEST_AXIS = 1e-28


class Sets(NamedTuple):
    """Set s has the rows from `s * rows` on. Its columns from `used[s]` on are zero."""

    rows: int
    time_column: int
    """It is zero in every set, and the generators follow it."""
    coefficients: Floats
    errors: Floats
    used: Indices
    vectors: Floats
    """[columns of two sets, rows]: those that are being replaced."""
    weights: Floats
    """[rows]: of the inner product in which axes are chosen."""
    axes: Floats
    """[rows, rows]"""
    coordinates: Floats
    """[rows, columns of two sets]: of each vector, along each axis."""
    residuals: Floats
    """[rows]: bounds what the axes leave of all vectors together."""
    lengths: Floats
    order: Indices
    summaries: Floats
    """[rows]: the size of each summary that `load_briefly` has made."""
    basis: Floats
    """[rows, column]: the generators that each of those stands for."""
    layout: Indices
    """How many summaries the last `load_briefly` made, and where their products end."""
    expanded: Floats
    """[rows, column]: room for models in a set's columns."""


def new_sets(count: int, rows: int, time_column: int, width: int) -> Sets:
    """Allocates so many sets, each of `rows` models."""
    return Sets(
        rows=rows,
        time_column=time_column,
        coefficients=aligned_zeros(count * rows, width),
        errors=np.zeros(count * rows),
        used=np.zeros(count, np.int64),
        vectors=np.zeros((2 * width, rows)),
        weights=np.zeros(rows),
        axes=np.zeros((rows, rows)),
        coordinates=np.zeros((rows, 2 * width)),
        residuals=np.zeros(rows),
        lengths=np.zeros(2 * width),
        order=np.zeros(width, np.int64),
        summaries=np.zeros(rows),
        basis=aligned_zeros(rows, width),
        layout=np.zeros(2, np.int64),
        expanded=aligned_zeros(rows, width),
    )


@inline
def width_of(sets: Sets, s: int) -> int:
    return int((sets.used[s] + LANES - 1) // LANES * LANES)


@inline
def radius_of(sets: Sets, s: int, i: int) -> float:
    """Bounds how far row i of set s is from its centre."""
    return up(
        spread(sets.coefficients, s * sets.rows + i, width_of(sets, s)) + sets.errors[s * sets.rows + i]
    )


@routine
def clear_set(sets: Sets, s: int) -> None:
    """Makes set s the single point zero, with no generators in use."""
    for i in range(s * sets.rows, (s + 1) * sets.rows):
        clear_row(sets.coefficients, i, width_of(sets, s))
        sets.errors[i] = 0.0
    sets.used[s] = sets.time_column + 1


@routine
def copy_set(sets: Sets, target: int, source: int) -> None:
    """Overwrites one set with another."""
    width = max(width_of(sets, target), width_of(sets, source))
    for i in range(sets.rows):
        copy_row(sets.coefficients, target * sets.rows + i, sets.coefficients, source * sets.rows + i, width)
        sets.errors[target * sets.rows + i] = sets.errors[source * sets.rows + i]
    sets.used[target] = sets.used[source]


@routine
def load_inputs(table: Table, sets: Sets, s: int) -> int:
    """Makes the set the inputs of a program, and returns its width."""
    table.summaries[0] = table.summaries[1] = 0
    for i in range(sets.rows):
        copy_row(table.coefficients, i, sets.coefficients, s * sets.rows + i, width_of(sets, s))
        table.errors[i] = sets.errors[s * sets.rows + i]
    return width_of(sets, s)


@routine
def name_errors(sets: Sets, s: int, first: int, end: int) -> None:
    """Gives these rows' errors generators of their own, which later steps can cancel. There must be room."""
    for i in range(s * sets.rows + first, s * sets.rows + end):
        if sets.errors[i] > _NOTABLE_ERROR * spread(sets.coefficients, i, width_of(sets, s)) + LEAST_SQUARE:
            sets.coefficients[i, sets.used[s]], sets.errors[i] = sets.errors[i], 0.0
            sets.used[s] += 1


@inline
def _squared_length(sets: Sets, j: int, rows: int) -> float:
    length = 0.0
    for i in range(rows):
        length += sets.weights[i] * sets.vectors[j, i] * sets.vectors[j, i]
    return length


@routine
def _choose_axes(sets: Sets, rows: int, count: int) -> int:
    """Writes the vectors in up to `rows` axes, by Gram-Schmidt with pivoting, and returns their number."""
    vectors, axes = sets.vectors, 0
    for i in range(rows):
        sets.residuals[i] = 0.0
    for j in range(count):
        sets.lengths[j] = _squared_length(sets, j, rows)
    while axes < rows:
        longest = 0
        for j in range(count):
            if sets.lengths[j] > sets.lengths[longest]:
                longest = j
        length = sets.lengths[longest]
        if not length > _SHORTEST_AXIS:
            break
        for i in range(rows):
            sets.axes[axes, i] = vectors[longest, i]
        for j in range(count):
            product = 0.0
            for i in range(rows):
                product += sets.weights[i] * sets.axes[axes, i] * vectors[j, i]
            along = sets.coordinates[axes, j] = product / length
            for i in range(rows):
                part = along * sets.axes[axes, i]
                vectors[j, i] -= part
                sets.residuals[i] += 8 * ROUNDOFF * (abs(part) + abs(vectors[j, i]))
            sets.lengths[j] = _squared_length(sets, j, rows)
        axes += 1
    for j in range(count):
        for i in range(rows):
            sets.residuals[i] += abs(vectors[j, i])
    return axes


@inline
def _extent(sets: Sets, axis: int, first: int, end: int) -> float:
    extent = 0.0
    for j in range(first, end):
        extent += abs(sets.coordinates[axis, j])
    return up(extent)


@routine
def make_room(sets: Sets, s: int, rows: int, needed: int) -> None:
    """Frees columns by enclosing the shortest generators in a parallelotope (Kühn 1998; Lohner 1987).

    The set's later rows must be free of generators.
    """
    matrix, base, first = sets.coefficients, s * sets.rows, sets.time_column + 1
    capacity, count = matrix.shape[1] - first, sets.used[s] - first
    if count + needed <= capacity:
        return
    kept = min(capacity // 2, capacity - needed - rows)
    for i in range(rows):
        sets.weights[i] = 1 / (radius_of(sets, s, i) + LEAST_SIZE) ** 2
    for j in range(count):
        for i in range(rows):
            sets.vectors[j, i] = matrix[base + i, first + j]
        sets.lengths[j], place = _squared_length(sets, j, rows), j
        while place and sets.lengths[sets.order[place - 1]] < sets.lengths[j]:
            sets.order[place] = sets.order[place - 1]
            place -= 1
        sets.order[place] = j
    for place in range(count):
        for i in range(rows):
            matrix[base + i, first + place] = sets.vectors[sets.order[place], i]
    for j in range(count - kept):
        for i in range(rows):
            sets.vectors[j, i], matrix[base + i, first + kept + j] = matrix[base + i, first + kept + j], 0.0
    axes = _choose_axes(sets, rows, count - kept)
    for axis in range(axes):
        extent = _extent(sets, axis, 0, count - kept)
        for i in range(rows):
            matrix[base + i, first + kept + axis] = extent * sets.axes[axis, i]
    for i in range(rows):
        sets.errors[base + i] = up(sets.errors[base + i] + sets.residuals[i])
    sets.used[s] = first + kept + axes


@routine
def join(sets: Sets, s: int, other: int, rows: int) -> None:
    """Replaces the first rows of set s by a parallelotope around both sets, and clears its other rows."""
    matrix, a, b = sets.coefficients, s * sets.rows, other * sets.rows
    middle = sets.used[s]
    end = middle + sets.used[other] - 1
    for i in range(rows):
        sets.vectors[0, i] = matrix[b + i, 0] - matrix[a + i, 0]
        for j in range(1, end):
            sets.vectors[j, i] = matrix[a + i, j] if j < middle else matrix[b + i, j - middle + 1]
        size = radius_of(sets, s, i) + radius_of(sets, other, i) + abs(sets.vectors[0, i])
        sets.weights[i] = 1 / (size + LEAST_SIZE) ** 2
    axes, first = _choose_axes(sets, rows, end), sets.time_column + 1
    for i in range(rows):
        centre, error = matrix[a + i, 0], max(sets.errors[a + i], sets.errors[b + i])
        size = abs(centre) + abs(matrix[b + i, 0])
        clear_row(matrix, a + i, width_of(sets, s))
        for axis in range(axes):
            own, others = _extent(sets, axis, 1, middle), _extent(sets, axis, middle, end)
            offset = sets.coordinates[axis, 0]
            low, high = min(-own, offset - others), max(own, offset + others)
            centre += (low + high) / 2 * sets.axes[axis, i]
            matrix[a + i, first + axis] = (high - low) / 2 * sets.axes[axis, i]
            size += (high - low) * abs(sets.axes[axis, i])
        matrix[a + i, 0] = centre
        sets.errors[a + i] = up(error + sets.residuals[i] + (rows + 8) * ROUNDOFF * size)
    for i in range(a + rows, a + sets.rows):
        clear_row(matrix, i, width_of(sets, s))
    sets.used[s] = first + axes
