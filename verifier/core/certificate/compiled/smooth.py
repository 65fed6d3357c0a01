"""Lines above and below a smooth activation, checked on each piece where it is convex or concave.

The *gap* is `sign * (f(x) - slope * x)`. A line's intercept is the gap's maximum, with all errors added.
"""

import math

import numpy as np

from verifier.core.certificate.compiled.formulas import WAVES, piece_from, value_and_derivative
from verifier.core.certificate.compiled.rows import NEAR_OVERFLOW, rounding_bound, up
from verifier.core.network.activations import GROWTH, QUADRATIC, RELATIVE, Activation, runtime_error
from verifier.jit.decorators import inline, routine

_ROUNDINGS = 100
"""Soundness: our formulas lose fewer, relative to 1 + |x|, if the C library is good to a few last places."""
_RELATIVE_ROUNDINGS = 14
"""Soundness: likewise under RELATIVE growth, but relative to the value or the derivative itself."""
_LARGEST_VALUE = 1e150
"""Soundness: with values below this, no sum or product here overflows."""
_LARGEST_ANGLE = 2.0**40
"""Soundness: up to here, floats place a wave's inflection points to within 0.001."""
_OVER_A_PERIOD = 7.0
_RANGE = np.array([Activation(code).traits.range for code in range(len(Activation))], np.float64)
# Tuning: no verdict's soundness depends on these.
_HALVINGS, _RELATIVE_HALVINGS = 40, 600
"""A steep function may peak hundreds of binary orders of magnitude below the end of its range."""

_runtime_error = inline(runtime_error)


@inline
def _gap(activation: int, sign: float, slope: float, x: float) -> tuple[float, float, float, float]:
    """Returns the gap, its derivative, and the errors of both that `intercept` does not allow for."""
    value, derivative = value_and_derivative(activation, x)
    gap_error = rise_error = 0.0
    if GROWTH[activation] == RELATIVE:
        gap_error = rounding_bound(abs(value) + abs(slope * x), _RELATIVE_ROUNDINGS)
        rise_error = rounding_bound(abs(derivative) + abs(slope), _RELATIVE_ROUNDINGS)
    return sign * (value - slope * x), sign * (derivative - slope), gap_error, rise_error


@routine
def _concave_peak(
    activation: int, sign: float, slope: float, start: float, end: float, enough: float
) -> float:
    """Bounds a concave gap. It lies below each tangent, and peaks on the side to which the tangent rises."""
    peak = math.inf
    for attempt in range(2 + (_RELATIVE_HALVINGS if GROWTH[activation] == RELATIVE else _HALVINGS)):
        x = start if attempt == 0 else end if attempt == 1 else (start + end) / 2
        gap, rise, gap_error, rise_error = _gap(activation, sign, slope, x)
        if abs(rise) < rise_error:  # It may rise to either side.
            return min(peak, gap + gap_error + 2 * rise_error * max(end - x, x - start))
        further = (abs(rise) + rise_error) * (end - x if rise > 0 else x - start)
        peak = min(peak, gap + gap_error + further)
        if further <= enough + gap_error:
            break
        start, end = (x, end) if rise > 0 else (start, x)
    return peak


@inline
def _largest_gap(activation: int, sign: float, slope: float, low: float, high: float, enough: float) -> float:
    if activation in WAVES:
        if max(-low, high) > _LARGEST_ANGLE:
            return 1 + max(-sign * slope * low, -sign * slope * high)
        # One period on, the gap is the same but for the line. So it peaks within a period of one end.
        if sign * slope > 0:
            high = min(high, low + _OVER_A_PERIOD)
        else:
            low = max(low, high - _OVER_A_PERIOD)
    peak, start = -math.inf, low
    while True:
        curvature, end = piece_from(activation, start)
        end = min(end, high)
        if sign * curvature < 0 and start < end:
            peak = max(peak, _concave_peak(activation, sign, slope, start, end, enough))
        else:
            for x in (start, end):
                gap, _, gap_error, _ = _gap(activation, sign, slope, x)
                peak = max(peak, gap + gap_error)
        if not end < high:
            return peak
        start = end


@routine
def intercept(activation: int, roundoff: float, sign: float, slope: float, low: float, high: float) -> float:
    """Returns the intercept that puts a line above the deployed activation on `low..high`; below for -1."""
    size, formula_error = max(-low, high), 0.0
    if not abs(slope) * size < NEAR_OVERFLOW:
        return sign * math.inf
    if GROWTH[activation] == RELATIVE:
        for x in (low, high):
            if not abs(value_and_derivative(activation, x)[0]) < _LARGEST_VALUE:
                return sign * math.inf
    else:
        formula_error = rounding_bound(
            size * size if GROWTH[activation] == QUADRATIC else 1 + size, _ROUNDINGS
        )
    peak = _largest_gap(activation, sign, slope, low, high, formula_error / 16)
    model_error = _runtime_error(activation, roundoff, size)
    most = peak + model_error + formula_error + rounding_bound(abs(slope) * size + model_error, 8)
    limit = sign * _RANGE[activation, 1 if sign > 0 else 0]
    if slope == 0 and limit < math.inf:
        most = min(most, up(limit + model_error) if model_error else limit)
    return float(sign * most)
