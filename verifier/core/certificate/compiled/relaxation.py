"""The bounds on a neuron's pre-activation, and the lines or planes that they put around its value."""

import math

import numpy as np

from verifier.core.certificate.compiled.facts import (
    CEIL,
    FACTOR,
    IDENTITY,
    PRODUCT,
    RELU,
    STEP,
    Facts,
    StatementArrays,
)
from verifier.core.certificate.compiled.rows import MAX_MAGNITUDE, NEAR_OVERFLOW, rounding_bound, up
from verifier.core.certificate.compiled.smooth import intercept
from verifier.jit.decorators import inline, routine
from verifier.runtime.arrays import Floats

Slopes = tuple[float, float, float, float]
"""The upper and the lower slope along the pre-activation, and then along a product's partner."""
_EVERY_INTEGER_BELOW = 2.0**52
"""Soundness: below this size, adding 1 to a whole float is exact."""


@inline
def tighten(facts: Facts, i: int, least: float, most: float) -> None:
    """Narrows a variable's bounds, and marks the branch as empty if they cross."""
    if least > facts.low[i]:
        facts.low[i] = least
    if most < facts.high[i]:
        facts.high[i] = most
    if facts.low[i] > facts.high[i] or facts.exceeds[i] >= facts.high[i]:
        facts.empty[0] = 1


@inline
def _least_ceiling(facts: Facts, i: int) -> float:
    least, exceeded = float(np.ceil(facts.low[i])), facts.exceeds[i]
    return max(least, float(np.floor(exceeded)) + 1) if abs(exceeded) < _EVERY_INTEGER_BELOW else least


@routine
def _plane_intercept(facts: Facts, i: int, partner: int, sign: float, slope: float, along: float) -> float:
    """Returns the intercept that puts a plane above a product; below for -1.

    The product less the plane is linear in each factor, so it is highest at a corner (McCormick 1976).
    """
    most = -math.inf
    for z in (facts.low[i], facts.high[i]):
        for y in (facts.low[partner], facts.high[partner]):
            mass = abs(z * y) + abs(slope * z) + abs(along * y)
            if not mass < NEAR_OVERFLOW:
                return sign * math.inf
            most = max(most, sign * (z * y - slope * z - along * y) + rounding_bound(mass, 3))
    return sign * most


@routine
def _relax_nonlinear(arrays: StatementArrays, facts: Facts, i: int, slopes: Slopes) -> tuple[float, float]:
    """Returns the intercepts for a product or a smooth activation, and stores a product's further slopes."""
    activation, low, high = arrays.activation[i], facts.low[i], facts.high[i]
    if activation == PRODUCT:
        facts.partner_slopes[i, 0], facts.partner_slopes[i, 1] = slopes[2:]
        above = _plane_intercept(facts, i, arrays.partner[i], 1.0, slopes[0], slopes[2])
        return above, _plane_intercept(facts, i, arrays.partner[i], -1.0, slopes[1], slopes[3])
    above = intercept(activation, arrays.roundoff[i], 1.0, slopes[0], low, high)
    return above, intercept(activation, arrays.roundoff[i], -1.0, slopes[1], low, high)


@routine
def relax(arrays: StatementArrays, facts: Facts, i: int, slopes: Slopes) -> None:
    """Draws a neuron's two lines, with these slopes if it can. A ReLU's must be from 0 to 1."""
    activation, low, high, (upper, lower) = arrays.activation[i], facts.low[i], facts.high[i], slopes[:2]
    if activation in (IDENTITY, FACTOR) or (activation == RELU and low >= 0 and upper == lower == 1):
        lines = 1.0, 0.0, 1.0, 0.0
    elif activation == STEP:
        lines = 0.0, 1.0 if high > 0 else 0.0, 0.0, 1.0 if low > 0 or facts.exceeds[i] >= 0 else 0.0
    elif activation == RELU and high <= 0 and upper == lower == 0:
        lines = 0.0, 0.0, 0.0, 0.0
    elif not max(-low, high) < MAX_MAGNITUDE or low > high:
        lines = 0.0, math.inf, 0.0, -math.inf
    elif activation == RELU:
        # The ReLU less the line is convex, so it is highest at an end. `1 - upper` is exact.
        lines = upper, up(max(-upper * low, (1 - upper) * high)), lower, 0.0
    elif activation == CEIL:
        line_above = (1.0, 1.0) if upper == 1 else (0.0, float(np.ceil(high)))
        line_below = (1.0, 0.0) if lower == 1 else (0.0, _least_ceiling(facts, i))
        lines = line_above[0], line_above[1], line_below[0], line_below[1]
    else:
        above, below = _relax_nonlinear(arrays, facts, i, slopes)
        lines = upper, above, lower, below
    facts.upper_slope[i], facts.upper_intercept[i] = lines[:2]
    facts.lower_slope[i], facts.lower_intercept[i] = lines[2:]


@inline
def relax_plainly(arrays: StatementArrays, facts: Facts, i: int) -> None:
    """Draws flat lines, except for a ReLU that is active."""
    slope = 1.0 if arrays.activation[i] == RELU and facts.low[i] >= 0 and facts.high[i] > 0 else 0.0
    relax(arrays, facts, i, (slope, slope, 0.0, 0.0))


@inline
def save_lines(arrays: StatementArrays, facts: Facts, i: int, saved: Floats) -> None:
    """Copies a neuron's lines to `saved`, before a tuning changes them."""
    saved[0], saved[1] = facts.upper_slope[i], facts.upper_intercept[i]
    saved[2], saved[3] = facts.lower_slope[i], facts.lower_intercept[i]
    if arrays.activation[i] == PRODUCT:
        saved[4], saved[5] = facts.partner_slopes[i, 0], facts.partner_slopes[i, 1]


@inline
def restore_lines(arrays: StatementArrays, facts: Facts, i: int, saved: Floats) -> None:
    """Puts back the lines that `save_lines` has copied."""
    facts.upper_slope[i], facts.upper_intercept[i] = saved[0], saved[1]
    facts.lower_slope[i], facts.lower_intercept[i] = saved[2], saved[3]
    if arrays.activation[i] == PRODUCT:
        facts.partner_slopes[i, 0], facts.partner_slopes[i, 1] = saved[4], saved[5]
