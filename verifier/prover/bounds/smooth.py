"""Relaxes each smooth activation by a line above it and one below.

Any slope will do. The intercept is what makes a line valid: it comes from where the activation is convex and
where concave, and is padded for the C library's error and for the runtime's. A new smooth activation needs
only its formula in `value_and_slope`; all else comes from the table of activations.
"""

import math

import numpy as np

from verifier.core.network import activations
from verifier.core.network.activations import (
    CONVEX_PART,
    GROWTH,
    LEAST_DIVISOR,
    LEAST_LOGARITHM,
    POLE,
    QUADRATIC,
    RANGE,
    RELATIVE,
    SHAPE,
    TURNING_POINTS,
    WAVE,
    Activation,
)
from verifier.core.network.layers import ROUNDOFF
from verifier.jit.decorators import inline, routine
from verifier.prover.bounds.workspace import FLOOR

TANH, SIGMOID, ERF = int(Activation.TANH), int(Activation.SIGMOID), int(Activation.ERF)
ELU, SOFTPLUS, SWISH = int(Activation.ELU), int(Activation.SOFTPLUS), int(Activation.SWISH)
GELU, GELU_TANH, SQUARE = int(Activation.GELU), int(Activation.GELU_TANH), int(Activation.SQUARE)
CUBE, EXP, LOG = int(Activation.CUBE), int(Activation.EXP), int(Activation.LOG)
SQRT, RSQRT, RECIPROCAL = int(Activation.SQRT), int(Activation.RSQRT), int(Activation.RECIPROCAL)
SIN, COS = int(Activation.SIN), int(Activation.COS)
SOFTSIGN, HARD_TANH = int(Activation.SOFTSIGN), int(Activation.HARD_TANH)

Lines = tuple[float, float, float, float]
"""Slope and intercept of a line above an activation, and then of one below."""

_LIBRARY_ERROR = 2.0**8 * ROUNDOFF
"""Soundness: far more than exp, tanh, erf and the few operations around them lose, relative to 1 + |x|."""
_RELATIVE_ERROR = 2.0**-40
"""Soundness: the same under RELATIVE growth, as a share of the largest value and of a line's largest term."""
_LARGEST_ANGLE = 2.0**30
"""Soundness: up to here, rounding moves a wave's inflection point too little to bend a line across it."""
_LARGEST_EXPONENT = 709.0

# Tuning: no verdict's soundness depends on these.
_BISECTIONS = 10
_SHORT = 2.0**-30
"""On a range that is shorter, for its size, the slope of the chord is mostly rounding."""

runtime_error = inline(activations.runtime_error)


@inline
def _steep_value_and_slope(kind: int, x: float) -> tuple[float, float]:
    """Computes a function of RELATIVE growth, extended to all reals as in the table."""
    if kind == CUBE:
        return x * x * x, 3 * x * x
    if kind == EXP:
        value = math.exp(x) if x < _LARGEST_EXPONENT else math.inf
        return value, value
    if kind == LOG:
        return math.log(max(x, LEAST_LOGARITHM)), 1 / x if x > LEAST_LOGARITHM else 0.0
    if kind == SQRT:
        value = math.sqrt(max(x, 0.0))
        return value, 0.5 / value if x > 0 else 0.0
    if kind == RSQRT:
        value = 1 / math.sqrt(max(x, LEAST_DIVISOR))
        return value, -0.5 * value / x if x > LEAST_DIVISOR else 0.0
    if kind == RECIPROCAL:
        is_line = abs(x) < LEAST_DIVISOR
        return (x / LEAST_DIVISOR**2, 1 / LEAST_DIVISOR**2) if is_line else (1 / x, -1 / x / x)
    return math.nan, math.nan


@routine
def value_and_slope(kind: int, x: float) -> tuple[float, float]:
    """Computes a smooth activation and its derivative. At a kink the slope is that of either side."""
    if GROWTH[kind] == RELATIVE:
        return _steep_value_and_slope(kind, x)
    if kind == SQUARE:
        return x * x, 2 * x
    if kind == SIN:
        return math.sin(x), math.cos(x)
    if kind == COS:
        return math.cos(x), -math.sin(x)
    if kind == HARD_TANH:
        return min(max(x, -1.0), 1.0), 1.0 if -1 < x <= 1 else 0.0
    if kind == SOFTSIGN:
        share = 1 / (1 + abs(x))
        return x * share, share * share
    if kind == ELU:
        rise = math.exp(min(x, 0.0))
        return max(x, 0.0) + rise - 1, rise
    if kind == ERF:
        return math.erf(x), 2 / math.sqrt(math.pi) * math.exp(-x * x)
    if kind == GELU:
        share = (1 + math.erf(x / math.sqrt(2.0))) / 2
        return x * share, share + x * math.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    inner, inner_slope = x, 1.0
    if kind == TANH:
        inner, inner_slope = 2 * x, 2.0
    elif kind == GELU_TANH:
        stretch = 2 * math.sqrt(2 / math.pi)
        inner, inner_slope = stretch * (x + 0.044715 * x * x * x), stretch * (1 + 3 * 0.044715 * x * x)
    decay = math.exp(-abs(inner))
    near_one = 1 / (1 + decay)
    sigmoid = near_one if inner > 0 else decay * near_one
    sigmoid_slope = decay * near_one * near_one * inner_slope
    if kind == TANH:
        return 2 * sigmoid - 1, 2 * sigmoid_slope
    if kind == SIGMOID:
        return sigmoid, sigmoid_slope
    if kind == SOFTPLUS:
        return max(x, 0.0) + math.log1p(decay), sigmoid
    if kind in (SWISH, GELU_TANH):
        return x * sigmoid, sigmoid + x * sigmoid_slope
    return math.nan, math.nan


@inline
def _padding(kind: int, roundoff: float, size: float, terms: float) -> float:
    """Covers our rounding and the runtime's, where `abs(x) <= size` and no term exceeds `terms`."""
    if GROWTH[kind] == RELATIVE:
        return _RELATIVE_ERROR * terms + FLOOR
    library_error = _LIBRARY_ERROR * (size * size if GROWTH[kind] == QUADRATIC else 1 + size)
    return library_error + runtime_error(kind, roundoff, size)


@inline
def _gap(kind: int, sign: float, slope: float, x: float) -> float:
    return sign * (value_and_slope(kind, x)[0] - slope * x)


@inline
def _highest_crest(kind: int, sign: float, slope: float, low: float, high: float) -> float:
    """Returns the highest local maximum of a wave's gap inside the range, or minus infinity.

    They lie a period apart, on a line. One that rounding puts on the wrong side of an end is as high as that
    end, but for the square of the rounding.
    """
    if abs(slope) > 1:
        return -math.inf
    phase = sign * math.acos(slope) - (math.pi / 2 if kind == COS else 0.0)
    first, last = np.ceil((low - phase) / math.tau), np.floor((high - phase) / math.tau)
    if first > last:
        return -math.inf
    x = phase + math.tau * (first if sign * slope > 0 else last)
    return float(math.sqrt((1 - slope) * (1 + slope)) - sign * slope * x)


@routine
def _concave_peak(kind: int, sign: float, slope: float, a: float, b: float) -> float:
    """Bounds a gap that is concave from a to b. Its maximum stays between them, below any tangent."""
    for turn in range(_BISECTIONS + 1):
        x = (a + b) / 2
        value, tangent = value_and_slope(kind, x)
        rise = sign * (tangent - slope)
        if turn == _BISECTIONS:
            return sign * (value - slope * x) + abs(rise) * max(b - x, x - a)
        a, b = (x, b) if rise > 0 else (a, x)
    return math.inf


@routine
def _highest(kind: int, sign: float, slope: float, low: float, high: float) -> float:
    """Bounds the maximum of `sign * (f(x) - slope * x)` from above, before padding. f has no pole."""
    best = max(_gap(kind, sign, slope, low), _gap(kind, sign, slope, high))
    if SHAPE[kind] == WAVE:
        return max(best, _highest_crest(kind, sign, slope, low, high))
    if kind == HARD_TANH:
        return max(best, _gap(kind, sign, slope, min(max(sign, low), high)))
    left, right = CONVEX_PART[kind, 0], CONVEX_PART[kind, 1]
    for piece in range(3):
        a = max(low, -math.inf if piece == 0 else left if piece == 1 else right)
        b = min(high, left if piece == 0 else right if piece == 1 else math.inf)
        # Where the gap is convex it is highest at an end, of the range or of a concave piece.
        if a <= b and (piece == 1) != (sign > 0):
            best = max(best, _concave_peak(kind, sign, slope, a, b))
    return best


@inline
def _inflections(kind: int, low: float, high: float) -> tuple[float, float, bool]:
    """Returns the first two inflection points above `low`, and whether f is convex up to the first."""
    if SHAPE[kind] == WAVE:
        phase = math.pi / 2 if kind == COS else 0.0
        count = np.floor((low + phase) / math.pi)
        first = (count + 1) * math.pi - phase
        return first, first + math.pi, count % 2 == 1
    left, right = CONVEX_PART[kind, 0], CONVEX_PART[kind, 1]
    if SHAPE[kind] == POLE or low >= right:
        return math.inf, math.inf, SHAPE[kind] == POLE and high > 0
    return (right, math.inf, True) if low >= left else (left, right, False)


@routine
def _slope_across_inflection(kind: int, sign: float, anchor: float, inflection: float, end: float) -> float:
    """Returns the slope of the tightest line that clears the anchor and touches f beyond the inflection."""
    if kind == HARD_TANH:
        near = far = sign if abs(end) > 1 else end
    else:
        near, far = inflection, end
    start = value_and_slope(kind, anchor)[0]
    for _ in range(_BISECTIONS // 2 + 1 if near != far else 0):
        x = (near + far) / 2
        value, slope = value_and_slope(kind, x)
        near, far = (x, far) if sign * (slope * (x - anchor) - value + start) > 0 else (near, x)
    middle = (anchor + end) / 2
    if abs(middle - anchor) > abs(far - anchor):
        return value_and_slope(kind, middle)[1]
    return (value_and_slope(kind, far)[0] - start) / (far - anchor)


@routine
def smooth_range(kind: int, roundoff: float, low: float, high: float) -> tuple[float, float]:
    """Bounds what the runtime computes on `[low, high]`. An overflow gives infinity or NaN."""
    at_low, at_high = value_and_slope(kind, low)[0], value_and_slope(kind, high)[0]
    least, most, size = min(at_low, at_high), max(at_low, at_high), max(-low, high)
    if SHAPE[kind] == WAVE:
        least = min(least, -_highest_crest(kind, -1.0, 0.0, low, high))
        most = max(most, _highest_crest(kind, 1.0, 0.0, low, high))
    for k in range(TURNING_POINTS.shape[1]):
        if low < TURNING_POINTS[kind, k] < high:
            value = value_and_slope(kind, TURNING_POINTS[kind, k])[0]
            least, most = min(least, value), max(most, value)
    least -= _padding(kind, roundoff, size, abs(least))
    most += _padding(kind, roundoff, size, abs(most))
    if roundoff == 0:  # So that a square is never negative.
        return max(least, RANGE[kind, 0]), min(most, RANGE[kind, 1])
    return least, most


@routine
def smooth_relaxation(kind: int, roundoff: float, low: float, high: float) -> Lines:
    """Returns lines around what the runtime computes on `[low, high]`, where its values do not overflow."""
    middle, size = (low + high) / 2, max(-low, high)
    first, second, is_convex = _inflections(kind, low, high)
    is_at_pole = SHAPE[kind] == POLE and low < LEAST_DIVISOR and high > -LEAST_DIVISOR
    if is_at_pole or (SHAPE[kind] == WAVE and not (high - low < math.tau and size < _LARGEST_ANGLE)):
        least, most = smooth_range(kind, roundoff, low, high)
        pad = _padding(kind, 0.0, size, max(-least, most))
        return 0.0, most + pad, 0.0, least - pad
    at_low, at_high = value_and_slope(kind, low)[0], value_and_slope(kind, high)[0]
    at_middle, tangent = value_and_slope(kind, middle)
    is_short = not high - low > _SHORT * (abs(middle) + (GROWTH[kind] != RELATIVE))
    upper = lower = chord = tangent if is_short else (at_high - at_low) / (high - low)
    if high <= first:
        touch, ends = at_middle - tangent * middle, (at_low - chord * low, at_high - chord * high)
        upper, above = (chord, max(ends)) if is_convex else (tangent, touch)
        lower, below = (tangent, touch) if is_convex else (chord, min(ends))
    else:
        if high <= second and not is_short:
            convex_end, concave_end = (low, high) if is_convex else (high, low)
            upper = _slope_across_inflection(kind, 1.0, convex_end, first, concave_end)
            lower = _slope_across_inflection(kind, -1.0, concave_end, first, convex_end)
        above, below = _highest(kind, 1.0, upper, low, high), -_highest(kind, -1.0, lower, low, high)
    pad = _padding(kind, roundoff, size, max(abs(at_low), abs(at_high)) + max(abs(upper), abs(lower)) * size)
    return upper, above + pad, lower, below - pad
