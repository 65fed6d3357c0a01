"""Applies an activation to a Taylor model: by a parabola where its range is short, and else by a line."""

import math

import numpy as np

from verifier.core.certificate.compiled.formulas import value_and_derivative
from verifier.core.certificate.compiled.smooth import intercept
from verifier.core.network.activations import LEAST_ARGUMENT, Activation, runtime_error
from verifier.core.network.layers import ROUNDOFF
from verifier.core.reach.models import Table, apply_line, apply_parabola, up
from verifier.jit.decorators import inline, routine

_FORMULA_ERROR = 128 * ROUNDOFF
"""Soundness: relative to the sizes of a formula's terms, if the C library is good to a few last places."""
_LONGEST_RADIUS = 0.8
"""Soundness: up to here, `exp(2r) <= 1 + 2r + 4r^2`."""
_LARGEST_EXPONENT = 130.0
_NEGLIGIBLE = 1e-6
"""A radius below this share of its centre has no usable secant, and a remainder below this share of the
linear part needs none."""
_STEEPEST_TANGENT, _FLATTEST_TANH = 1e6, 1e-30
"""Limits on a line's slope. Any slope is sound, since the intercepts are computed for it."""

_runtime_error = inline(runtime_error)
Derivatives = tuple[float, float, float, float, float]
"""A function and its first three derivatives at a centre, and a bound on the fourth around it."""


@inline
def _of_tanh(centre: float, radius: float) -> Derivatives:
    """Uses that `1 - tanh^2` changes by a factor of at most `exp(2r)` within a distance r."""
    t = math.tanh(centre)
    slope = 1 - t * t
    steepest = min((slope + 8 * ROUNDOFF) * (1 + 2 * radius + 4 * radius * radius), 1.0)
    fourth = min(16 * min(abs(t) + radius, 1.0) * steepest, 4.1) if radius <= _LONGEST_RADIUS else 4.1
    return t, slope, -2 * t * slope, -2 * slope * (1 - 3 * t * t), fourth


@inline
def _of_power(activation: int, centre: float, radius: float) -> Derivatives:
    """Differentiates a root, logarithm or reciprocal, whose slope is a multiple of a power from -2 to 0."""
    if not 2 * radius < abs(centre) - 2 * LEAST_ARGUMENT[activation] or (
        centre < 0 and activation != Activation.RECIPROCAL
    ):
        return 0.0, 0.0, 0.0, 0.0, math.inf
    value, slope = value_and_derivative(activation, centre)
    power = -1.0 if activation == Activation.LOG else -0.5 if activation == Activation.SQRT else -1.5
    power = -2.0 if activation == Activation.RECIPROCAL else power
    second = slope * power / centre
    third = second * (power - 1) / centre
    return value, slope, second, third, abs(third * (power - 2) / centre) / (1 - radius / abs(centre)) ** 5


@routine
def derivatives(activation: int, centre: float, radius: float) -> Derivatives:
    """Returns an infinite bound for a function without such formulas, or too near to a pole."""
    if activation == Activation.TANH:
        return _of_tanh(centre, radius)
    if activation == Activation.SIGMOID:
        t, first, second, third, fourth = _of_tanh(centre / 2, radius / 2)
        return (1 + t) / 2, first / 4, second / 8, third / 16, fourth / 32
    if activation in (Activation.SIN, Activation.COS):
        sine, cosine = math.sin(centre), math.cos(centre)
        value, slope = (sine, cosine) if activation == Activation.SIN else (cosine, -sine)
        return value, slope, -value, -slope, min(abs(value) + radius + _FORMULA_ERROR, 1.0)
    if activation == Activation.SQUARE:
        return centre * centre, 2 * centre, 2.0, 0.0, 0.0
    if activation == Activation.CUBE:
        return centre * centre * centre, 3 * centre * centre, 6 * centre, 6.0, 0.0
    if activation == Activation.EXP and abs(centre) + radius < _LARGEST_EXPONENT:
        value = math.exp(centre)
        return value, value, value, value, value * math.exp(radius)
    if activation in (Activation.LOG, Activation.SQRT, Activation.RSQRT, Activation.RECIPROCAL):
        return _of_power(activation, centre, radius)
    return 0.0, 0.0, 0.0, 0.0, math.inf


@inline
def ends(centre: float, radius: float) -> tuple[float, float]:
    """Returns floats on either side of a range."""
    wider = up(radius + 2 * ROUNDOFF * abs(centre))
    return centre - wider, centre + wider


@inline
def is_outside_domain(activation: int, low: float, high: float) -> bool:
    """Tells whether the range may hold an argument at which the activation is not the true function."""
    least = LEAST_ARGUMENT[activation]
    return bool(low < least and not (activation == Activation.RECIPROCAL and high <= -least))


@inline
def _tanh_intercepts(slope: float, low: float, high: float) -> tuple[float, float]:
    """Bounds `tanh(x) - slope * x`, for a slope from 0 to 1. It turns where `1 - tanh^2` is that slope."""
    at_low, at_high = math.tanh(low) - slope * low, math.tanh(high) - slope * high
    below, above, value = min(at_low, at_high), max(at_low, at_high), math.sqrt(1 - slope)
    turn = math.log((1 + value) / math.sqrt(slope))
    below = min(below, slope * turn - value) if low <= -turn <= high else below
    above = max(above, value - slope * turn) if low <= turn <= high else above
    error = _FORMULA_ERROR * (1 + slope * max(-low, high))
    return below - error, above + error


@routine
def _apply_secant(table: Table, i: int, width: int, radius: float, activation: int, roundoff: float) -> float:
    """Takes the slope between Chebyshev's nodes, which is the best one for a cubic."""
    centre, node = table.coefficients[i, 0], 0.866 * radius
    low, high = ends(centre, radius)
    if radius < _NEGLIGIBLE * (1 + abs(centre)):
        slope = min(value_and_derivative(activation, centre)[1], _STEEPEST_TANGENT)
    else:
        rise = (
            value_and_derivative(activation, centre + node)[0]
            - value_and_derivative(activation, centre - node)[0]
        )
        slope = rise / (2 * node)
    if activation == Activation.TANH:
        slope = min(max(slope, _FLATTEST_TANH), 1.0)
        below, above = _tanh_intercepts(slope, low, high)
        model_error = _runtime_error(activation, roundoff, max(-low, high))
    else:
        above = intercept(activation, roundoff, 1.0, slope, low, high)
        below, model_error = intercept(activation, roundoff, -1.0, slope, low, high), 0.0
    rounding = 4 * ROUNDOFF * (abs(above) + abs(below) + abs(slope * centre))
    error = apply_line(table, i, width, radius, slope * centre + (above + below) / 2, slope)
    return up(error + (above - below) / 2 + model_error + rounding)


@routine
def apply_smooth(table: Table, i: int, width: int, radius: float, activation: int, roundoff: float) -> float:
    """Applies a smooth activation to model i, which is within `radius` of its centre. Returns its error.

    The Taylor polynomial's cubic term is economised: t^3 is within r^3/4 of 3r^2 t/4 (Chebyshev).
    """
    centre, square = table.coefficients[i, 0], radius * radius
    value, slope, second, third, fourth = derivatives(activation, centre, radius)
    cubic, quartic = abs(third) * square * radius / 24, fourth * square * square / 24
    if not quartic <= max(abs(second) * square / 8 + cubic, _NEGLIGIBLE * abs(slope) * radius, ROUNDOFF):
        return _apply_secant(table, i, width, radius, activation, roundoff)
    terms = abs(value) + radius * (abs(slope) + radius * (abs(second) + radius * abs(third)))
    if activation in (Activation.TANH, Activation.SIGMOID):  # Their formulas cancel.
        terms += (1 + radius) ** 3
    error = apply_parabola(table, i, width, radius, value, slope + third * square / 8, second / 2)
    model_error = _runtime_error(activation, roundoff, abs(centre) + radius)
    return up(error + cubic + quartic + _FORMULA_ERROR * terms + model_error)


@inline
def apply_unstable_relu(table: Table, i: int, width: int, radius: float) -> float:
    """Takes the line midway between the chord and its parallel through the kink."""
    centre = table.coefficients[i, 0]
    low, high = ends(centre, radius)
    slope = high / (high - low)
    gap = up(max(-slope * low, (1 - slope) * high + ROUNDOFF * high)) / 2
    error = apply_line(table, i, width, radius, slope * centre + gap, slope)
    return up(error + gap + 4 * ROUNDOFF * (abs(centre) + gap))


@inline
def apply_ceiling(table: Table, i: int, width: int, radius: float) -> float:
    """Applies a ceiling: as a constant if it has at most two values, and else as the line `z + 1/2`."""
    centre = table.coefficients[i, 0]
    low, high = ends(centre, radius)
    least, most = float(np.ceil(low)), float(np.ceil(high))
    if most - least <= 1:
        apply_line(table, i, width, radius, (least + most) / 2, 0.0)
        return up((most - least) * (0.5 + ROUNDOFF * abs(most)))
    return up(apply_line(table, i, width, radius, centre + 0.5, 1.0) + 0.5 + ROUNDOFF * abs(centre))
