"""Projects many points, each onto a cone of its own, by non-negative least squares (Lawson and Hanson 1974).

Each projection starts from the generators that the last one used, so it seldom takes more than two solves.
"""

import math
from typing import NamedTuple

import numpy as np

from verifier.jit.decorators import inline, kernel
from verifier.runtime.arrays import Floats, Indices

DIMENSION = 6

# Tuning: no verdict's soundness depends on these.
_MOST_ADDED = 12
"""Generators, in one projection."""
_TOLERANCE = 1e-7
"""A generator is added only if it fits more than this share of the point's first entry."""
_LEAST_SQUARED_LENGTH = 1e-24
"""Keeps Gram-Schmidt from dividing by zero where the generators are dependent."""


class Cones(NamedTuple):
    """The cones' generators, and the active set of each one's last projection."""

    generators: Floats
    """[cone, DIMENSION, generator], each of length 1. A cone has the first `counts` of them."""
    counts: Indices
    used: Indices
    """[cone, DIMENSION]: the generators in its last projection, up to `used_counts`, with their `weights`."""
    used_counts: Indices
    weights: Floats
    orthonormal: Floats
    """With `triangle`, room for a QR decomposition. The triangle has the reciprocals of its diagonal."""
    triangle: Floats
    solution: Floats


def new_cones(generators: Floats, counts: Indices) -> Cones:
    """Starts with no generator in use."""
    shape, (orthonormal, triangle) = (len(counts), DIMENSION), np.zeros((2, DIMENSION, DIMENSION))
    used, used_counts = np.zeros(shape, np.int64), np.zeros(len(counts), np.int64)
    return Cones(
        generators, counts, used, used_counts, np.zeros(shape), orthonormal, triangle, np.zeros(DIMENSION)
    )


@inline
def _remove_part(unit: Floats, vector: Floats) -> float:
    """Takes a vector's part along a unit vector out of it, and returns how long that was."""
    length = 0.0
    for k in range(DIMENSION):
        length += unit[k] * vector[k]
    for k in range(DIMENSION):
        vector[k] -= length * unit[k]
    return length


@inline
def _least_squares(cones: Cones, i: int, point: Floats, rest: Floats) -> None:
    """Fits the point by the used generators, with Gram-Schmidt. Leaves `solution`, and what is not fitted."""
    basis, triangle, solution, size = cones.orthonormal, cones.triangle, cones.solution, cones.used_counts[i]
    for k in range(DIMENSION):
        rest[k] = point[k]
    for a in range(size):
        for k in range(DIMENSION):
            basis[a, k] = cones.generators[i, k, cones.used[i, a]]
        for b in range(a):
            triangle[b, a] = _remove_part(basis[b], basis[a])
        squares = _LEAST_SQUARED_LENGTH
        for k in range(DIMENSION):
            squares += basis[a, k] * basis[a, k]
        triangle[a, a] = 1 / math.sqrt(squares)
        for k in range(DIMENSION):
            basis[a, k] *= triangle[a, a]
        solution[a] = _remove_part(basis[a], rest)
    for a in range(size - 1, -1, -1):
        for b in range(a + 1, size):
            solution[a] -= triangle[a, b] * solution[b]
        solution[a] *= triangle[a, a]


@inline
def _drops_generator(cones: Cones, i: int) -> bool:
    """Moves the weights towards `solution` while none is negative, and drops one that reaches zero."""
    weights, solution, size, share, dropped = cones.weights[i], cones.solution, cones.used_counts[i], 1.0, -1
    for a in range(size):
        if solution[a] < 0 and weights[a] < share * (weights[a] - solution[a]):
            share, dropped = weights[a] / (weights[a] - solution[a]), a
    for a in range(size):
        weights[a] += share * (solution[a] - weights[a])
    if dropped >= 0:
        weights[dropped], cones.used[i, dropped] = weights[size - 1], cones.used[i, size - 1]
        cones.used_counts[i] -= 1
    return dropped >= 0


@inline
def _adds_generator(cones: Cones, i: int, r: Floats, least: float) -> bool:
    """Adds the generator that points the most along what is not fitted, if that is more than `least`."""
    g, best, size = cones.generators[i], -1, cones.used_counts[i]
    for j in range(cones.counts[i] if size < DIMENSION else 0):
        along = (r[0] * g[0, j] + r[1] * g[1, j] + r[2] * g[2, j]) + (
            r[3] * g[3, j] + r[4] * g[4, j] + r[5] * g[5, j]
        )
        if along > least:
            best, least = j, along
    if best >= 0:
        cones.used[i, size], cones.weights[i, size], cones.used_counts[i] = best, 0.0, size + 1
    return best >= 0


@kernel
def subtract_projections(cones: Cones, points: Floats, rests: Floats) -> None:
    """Writes each point less its projection onto its cone."""
    for i in range(len(points)):
        added = 0
        while True:
            _least_squares(cones, i, points[i], rests[i])
            if not _drops_generator(cones, i):
                added += 1
                if added > _MOST_ADDED or not _adds_generator(
                    cones, i, rests[i], _TOLERANCE * abs(points[i, 0])
                ):
                    break
