"""Checks linear and quadratic inequalities between a neuron's residual and its nominal pre-activation.

The *nominal* pre-activation x is any number within `nominal_error` of the true one, z. The *residual* is the
value less `slope * x + offset`. An inequality holds if it does for every z in the neuron's bounds, every such
x, and every value that the runtime may compute.
"""

import math
from typing import NamedTuple

from verifier.core.certificate.compiled.facts import FACTOR, IDENTITY, RELU
from verifier.core.certificate.compiled.formulas import value_and_derivative
from verifier.core.certificate.compiled.rows import rounding_bound
from verifier.core.certificate.compiled.smooth import intercept
from verifier.jit.decorators import inline, kernel, routine
from verifier.runtime.arrays import Flags, Floats, Indices

_LARGEST_RESIDUAL = 1e60
"""Soundness: below this, an underflow in a quadratic is too small for the bound on rounding."""

# Tuning: no verdict's soundness depends on this.
_SHORTEST_PIECE = 2.0**-22
"""A quadratic is not shown if it takes a piece that is a smaller share of the range."""


class Curves(NamedTuple):
    """By variable, all that confines the pair of x and the residual. An input counts as an identity."""

    activation: Indices
    roundoff: Floats
    low: Floats
    high: Floats
    nominal_error: Floats
    slope: Floats
    offset: Floats


@routine
def _band(curves: Curves, i: int, tilt: float, start: float, end: float) -> tuple[float, float]:
    """Bounds `value - s * z - offset` for z from `start` to `end`, where s is the slope plus the tilt.

    The residual is that plus `tilt * x - s * (x - z)`. The bounds also cover the rounding of that last term.
    """
    activation, slope, nominal_error = curves.activation[i], curves.slope[i] + tilt, curves.nominal_error[i]
    if activation in (IDENTITY, FACTOR, RELU):
        below, above = math.inf, -math.inf
        for z in (start, min(max(start, 0.0), end), end):
            gap = (max(z, 0.0) if activation == RELU else z) - slope * z
            below, above = min(below, gap), max(above, gap)
    else:
        below = intercept(activation, curves.roundoff[i], -1.0, slope, start, end)
        above = intercept(activation, curves.roundoff[i], 1.0, slope, start, end)
    terms = abs(slope) * (max(-start, end) + nominal_error) + abs(below) + abs(above) + abs(curves.offset[i])
    error = rounding_bound(terms, 8)
    return below - curves.offset[i] - error, above - curves.offset[i] + error


@kernel
def bound_residuals(curves: Curves, variables: Indices, tilts: Floats, bands: Floats) -> None:
    """Writes [variable, 2]: the least and the most of each residual less its tilt times x."""
    for k, i in enumerate(variables):
        below, above = _band(curves, i, tilts[k], curves.low[i], curves.high[i])
        shift = abs(curves.slope[i] + tilts[k]) * curves.nominal_error[i]
        bands[k, 0], bands[k, 1] = below - shift, above + shift


@inline
def _polar(q: Floats, x: float, e: float, other_x: float, other_e: float) -> float:
    """Evaluates the symmetric function of two points that is affine in each, and is q where they are one."""
    halves = q[1] * (x + other_x) + q[2] * (e + other_e) + q[4] * (x * other_e + e * other_x)
    return float(q[0] + halves / 2 + q[3] * (x * other_x) + q[5] * (e * other_e))


@routine
def _holds_on_piece(curves: Curves, i: int, q: Floats, start: float, end: float) -> bool:
    """Tests each pair of eight corners: the ends of z, of `x - z` and of the band along a tangent.

    At a convex combination of the corners, q is a convex combination of its polar form at those pairs.
    """
    activation, middle = curves.activation[i], (start + end) / 2
    if activation in (IDENTITY, FACTOR, RELU):
        tangent = 0.0 if activation == RELU and middle <= 0 else 1.0
    else:
        tangent = value_and_derivative(activation, middle)[1]
    tilt, nominal_error = tangent - curves.slope[i], curves.nominal_error[i]
    (below, above), shift = _band(curves, i, tilt, start, end), (curves.slope[i] + tilt) * nominal_error
    x_size = max(-start, end) + nominal_error
    e_size = abs(tilt) * x_size + abs(below) + abs(above) + abs(shift)
    mass = abs(q[0]) + (abs(q[1]) + abs(q[3]) * x_size) * x_size
    mass += (abs(q[2]) + abs(q[4]) * x_size + abs(q[5]) * e_size) * e_size
    xs = start - nominal_error, start + nominal_error, end - nominal_error, end + nominal_error
    rests, error = (below + shift, below - shift, above + shift, above - shift), rounding_bound(mass, 24)
    for corner in range(8):
        x, rest = xs[corner % 4], rests[corner % 2 + corner // 4 * 2]
        for other in range(corner + 1):
            other_x, other_rest = xs[other % 4], rests[other % 2 + other // 4 * 2]
            if not _polar(q, x, tilt * x + rest, other_x, tilt * other_x + other_rest) >= error:
                return False
    return bool(e_size < _LARGEST_RESIDUAL)


@kernel
def show_quadratics(
    curves: Curves, variables: Indices, quadratics: Floats, tries: int, is_shown: Flags
) -> None:
    """Tells which quadratics are shown to be zero or more. Each has terms in 1, x, e, xx, xe and ee.

    It goes through each range in so many tries. The pieces grow after a success, and shrink after a failure.
    """
    for k, i in enumerate(variables):
        start, high = curves.low[i], curves.high[i]
        length, is_shown[k] = high - start, False
        for _ in range(tries):
            end = min(start + length, 0.0 if curves.activation[i] == RELU and start < 0 < high else high)
            if _holds_on_piece(curves, i, quadratics[k], start, end):
                start, length, is_shown[k] = end, 1.5 * length, end == high
            else:
                length = (end - start) / 2
            if is_shown[k] or not length > _SHORTEST_PIECE * (high - curves.low[i]):
                break
