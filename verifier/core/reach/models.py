"""Taylor models of second order (Berz and Makino 1998), with a zonotope and an interval as their remainder.

A model is one row of coefficients. Column 0 is its centre, and every other column multiplies a number from
-1 to 1 that all rows share: first the `parameters`, which span the starting box; then their products, with
`2e^2 - 1` in place of a square; then generators. The true value is within `error` of that sum.
"""

from typing import NamedTuple

import numpy as np

from verifier.core.network.layers import ROUND_UP, ROUNDOFF, UNDERFLOW
from verifier.jit.decorators import inline, routine
from verifier.jit.simd import LANES, aligned_zeros, load, multiply_add, splat, store, total
from verifier.runtime.arrays import Floats, Indices

LARGEST = 1e60
"""Soundness: no stored size or error exceeds this, so that no product of a few of them overflows."""


class Table(NamedTuple):
    """The models of a program's variables. The arrays after `errors` are for back-substitution."""

    parameters: int
    summaries: Indices
    """The first column of the summaries whose products with the parameters are kept, and their number.

    The products follow them, for each parameter in turn.
    """
    coefficients: Floats
    """[variable, column]"""
    sizes: Floats
    """Each bounds the sum of a model's absolute coefficients and its error."""
    errors: Floats
    own_errors: Floats
    """A variable's error is this much at most, plus its slopes times the errors of what it reads."""
    slopes: Floats
    partner_slopes: Floats
    adjoints: Floats
    """[variable, LANES]"""
    listed: Indices
    """Room for a list of variables."""
    sides: Indices
    """For a step: 1 or -1 if only the points on that side of it count, and otherwise 0."""
    added_error: Floats
    """[1 + parameter]: the error that activations have added, in all and by each parameter's share."""


def new_table(variables: int, parameters: int, width: int) -> Table:
    """Allocates the models of so many variables."""
    count = variables + LANES  # A dense row reads whole lanes.
    sizes, errors, own_errors, slopes, partner_slopes = np.zeros((5, count))
    listed, sides = np.zeros((2, count), np.int64)
    coefficients, adjoints = aligned_zeros(count, width), aligned_zeros(count, LANES)
    return Table(
        parameters,
        np.zeros(2, np.int64),
        coefficients,
        sizes,
        errors,
        own_errors,
        slopes,
        partner_slopes,
        adjoints,
        listed,
        sides,
        np.zeros(1 + parameters),
    )


def first_generator(parameters: int) -> int:
    return 1 + parameters + parameters * (parameters + 1) // 2


@inline
def up(bound: float) -> float:
    """Covers the rounding in a sum of products of non-negative numbers."""
    return bound * ROUND_UP + UNDERFLOW


@inline
def spread(coefficients: Floats, i: int, width: int) -> float:
    """Bounds the sum of a row's absolute coefficients but the centre. `width` is a multiple of LANES."""
    centre, at = coefficients[i, 0], i * coefficients.shape[1]
    coefficients[i, 0] = 0.0
    lanes = abs(load(coefficients, at))
    coefficients[i, 0] = centre
    for k in range(LANES, width, LANES):
        lanes += abs(load(coefficients, at + k))
    return total(lanes) * ROUND_UP


@inline
def scale_row(coefficients: Floats, i: int, width: int, factor: float) -> None:
    for at in range(i * coefficients.shape[1], i * coefficients.shape[1] + width, LANES):
        store(coefficients, at, load(coefficients, at) * splat(factor))


@inline
def add_row(target: Floats, i: int, source: Floats, j: int, width: int, factor: float) -> None:
    """Adds a multiple of row j of `source` to row i of `target`."""
    to, origin = i * target.shape[1], j * source.shape[1]
    for k in range(0, width, LANES):
        store(target, to + k, multiply_add(splat(factor), load(source, origin + k), load(target, to + k)))


@inline
def copy_row(target: Floats, i: int, source: Floats, j: int, width: int) -> None:
    """Copies the first `width` coefficients of the source's model j to the target's model i."""
    to, origin = i * target.shape[1], j * source.shape[1]
    for k in range(0, width, LANES):
        store(target, to + k, load(source, origin + k))


@inline
def clear_row(coefficients: Floats, i: int, width: int) -> None:
    for at in range(i * coefficients.shape[1], i * coefficients.shape[1] + width, LANES):
        store(coefficients, at, splat(0.0))


@inline
def _linear_spread(table: Table, i: int) -> float:
    linear = 0.0
    for k in range(1, 1 + table.parameters):
        linear += abs(table.coefficients[i, k])
    return linear


@inline
def _summary_spread(table: Table, i: int) -> float:
    size = 0.0
    for k in range(table.summaries[0], table.summaries[0] + table.summaries[1]):
        size += abs(table.coefficients[i, k])
    return size


@routine
def _combine(table: Table, i: int, j: int, width: int, slope: float, along: float, factor: float) -> None:
    """Sets row i to `slope` times itself, `along` times row j, and `factor` times both's linear parts.

    The centre is only what the squares add to it.
    """
    rows, count = table.coefficients, table.parameters
    spare, first, summaries = len(rows) - 1, table.summaries[0], table.summaries[1]
    copy_row(rows, spare, rows, i, (max(count + 1, first + summaries) + LANES - 1) // LANES * LANES)
    other = spare if j == i else j
    scale_row(rows, i, width, slope)
    if along != 0:
        add_row(rows, i, rows, j, width, along)
    centre, column = 0.0, 1 + count
    for a in range(1, 1 + count):
        x, y = factor * rows[spare, a], factor * rows[other, a]
        half_square = 0.5 * x * rows[other, a]
        centre += half_square
        rows[i, column] += half_square
        for b in range(a + 1, 1 + count):
            rows[i, column + b - a] += x * rows[other, b] + y * rows[spare, b]
        column += 1 + count - a
        for k in range(first, first + summaries):
            rows[i, k + a * summaries] += x * rows[other, k] + y * rows[spare, k]
    rows[i, 0] = centre


@routine
def multiply(table: Table, i: int, j: int, width: int, radius: float) -> float:
    """Multiplies model i, which is within `radius` of its centre, by model j. Returns the error that adds.

    With L for the linear parts and R for the rest, (a + L + R)(b + L' + R') is kept but for LR' + RL' + RR'.
    Of the first two, the products with summaries are kept as well.
    """
    a, b = table.coefficients[i, 0], table.coefficients[j, 0]
    other_radius = up(spread(table.coefficients, j, width) + table.errors[j])
    linear, other_linear = _linear_spread(table, i), _linear_spread(table, j)
    kept = linear * (other_linear + _summary_spread(table, j)) + _summary_spread(table, i) * other_linear
    _combine(table, i, j, width, b, a, 1.0)
    table.coefficients[i, 0] += a * b
    table.slopes[i], table.partner_slopes[i] = b, a
    rounding = (table.parameters + 8) * ROUNDOFF * (abs(a) + radius) * (abs(b) + other_radius)
    return up(up(radius * other_radius) - kept / ROUND_UP + rounding)


@routine
def apply_parabola(
    table: Table, i: int, width: int, radius: float, value: float, slope: float, curvature: float
) -> float:
    """Sets model i to `value + slope * t + curvature * t^2`, where t is the model less its centre.

    `radius` bounds t. Returns the added error: t^2 is kept but for 2LR and R^2, which is not negative.
    """
    linear = _linear_spread(table, i)
    rest = up(radius - linear / ROUND_UP)
    crossed = up(rest - _summary_spread(table, i) / ROUND_UP)
    _combine(table, i, i, width, slope, 0.0, curvature)
    table.coefficients[i, 0] += value + 0.5 * curvature * rest * rest
    table.slopes[i] = slope
    size = abs(value) + radius * (abs(slope) + abs(curvature) * radius)
    dropped = 2 * linear * crossed + 0.5 * rest * rest
    return up(abs(curvature) * dropped + (table.parameters + 8) * ROUNDOFF * size)


@inline
def apply_line(table: Table, i: int, width: int, radius: float, value: float, slope: float) -> float:
    """Does what `apply_parabola` does, without a curvature."""
    scale_row(table.coefficients, i, width, slope)
    table.coefficients[i, 0], table.slopes[i] = value, slope
    return 2 * ROUNDOFF * abs(slope) * radius
