"""Lines above and below a smooth activation, in ball arithmetic (Arb: Johansson 2017).

It takes an activation's definition, shape and runtime error from the table of activations, so a new one
needs no change here. The compiled checker has formulas of its own.
"""

import math
import struct
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from flint import arb, fmpq

from verifier.core.certificate.reference.branch import ONE, ZERO, Line, TooLargeError
from verifier.core.network.activations import (
    BOUNDED,
    LEAST_DIVISOR,
    LINEAR,
    POLE,
    QUADRATIC,
    RELATIVE,
    WAVE,
    Activation,
    Traits,
)
from verifier.core.network.rationals import high_precision, to_fraction, to_number

Piece = tuple[int, fmpq, fmpq]
"""A range on which an activation is convex (1), concave (-1) or either (0), and then its ends."""
_OVER_A_PERIOD = 7

# Tuning: no verdict's soundness depends on these.
_SHORT_CHORD = fmpq(1, 2**100)
"""The share of a piece that a chord spans, so that it is as good as a tangent."""
_LARGEST_ANGLE = 2**100
"""Beyond it, a wave is taken to be anywhere in its range."""
_FLOOR = fmpq(1, 2**700)
"""Added to each intercept, since one as small as exp(-1e30) would fill the memory as a fraction."""
_CEILING = 2**4096
"""So would one as large as exp(1e30)."""


def smooth_lines(
    activation: Activation, roundoff: float, low: fmpq, high: fmpq, upper_slope: fmpq, lower_slope: fmpq
) -> tuple[Line, Line]:
    """Returns lines with these slopes above and below all that the runtime may compute on `low..high`."""
    traits, size = activation.traits, max(-low, high)
    growth = {BOUNDED: ONE, LINEAR: 1 + size, QUADRATIC: size * size, RELATIVE: ZERO}[traits.growth]
    runtime_error = to_number(traits.runtime_roundoffs) * to_number(roundoff) * growth
    with high_precision:
        above = _largest_gap(traits, 1, upper_slope, low, high) + runtime_error
        below = _largest_gap(traits, -1, lower_slope, low, high) + runtime_error
    return Line(upper_slope, above), Line(lower_slope, -below)


def _largest_gap(traits: Traits, sign: int, slope: fmpq, low: fmpq, high: fmpq) -> fmpq:
    """Returns at least the maximum of `sign * (activation(z) - slope * z)` on `low..high`."""

    def gap(z: fmpq | arb) -> arb:
        return sign * (traits.ball(arb(z)) - slope * arb(z))

    if traits.shape == WAVE:
        # One period on, the gap is the same but for the line. So it peaks within a period of one end.
        near_low, near_high = (low, min(high, low + _OVER_A_PERIOD)), (max(low, high - _OVER_A_PERIOD), high)
        low, high = near_low if sign * slope > 0 else near_high
    bounds = []
    for curvature, start, end in _pieces(traits, low, high):
        if curvature == 0:
            bounds += [gap(arb(start).union(arb(end)))]
        elif sign * curvature > 0:  # A convex function is highest at an end.
            bounds += [gap(start), gap(end)]
        else:
            bounds += _concave_bounds(gap, start, end, _guess_peak(traits, sign, slope, start, end))
    if not all(abs(bound) < _CEILING for bound in bounds):
        raise TooLargeError
    most = max(to_number(to_fraction((bound + _FLOOR).upper())) for bound in bounds)
    limit = sign * traits.range[sign > 0]
    return min(most, to_number(limit)) if slope == 0 and limit < math.inf else most


def _pieces(traits: Traits, low: fmpq, high: fmpq) -> list[Piece]:
    """Covers `low..high` with pieces.

    An inflection point is only known as the nearest float, so the piece between its neighbours is either.
    """
    if traits.shape == WAVE:
        curvatures, borders = _quarter_waves(traits, low, high)
    elif traits.shape == POLE:
        curvatures, borders = [-1, 1, 1], [to_number(-LEAST_DIVISOR), to_number(LEAST_DIVISOR)]
    else:
        curvatures, borders = [-1, 0, 1, 0, -1], []
        for point in traits.convex_part:
            if math.isinf(point):
                borders += [low if point < 0 else high] * 2
            else:
                borders += (to_number(math.nextafter(point, side)) for side in (-math.inf, math.inf))
    ends = pairwise([low, *(min(max(border, low), high) for border in borders), high])
    pieces = zip(curvatures, ends, strict=True)
    return [(curvature, start, end) for curvature, (start, end) in pieces if start < end] or [(0, low, high)]


def _quarter_waves(traits: Traits, low: fmpq, high: fmpq) -> tuple[list[int], list[fmpq]]:
    """Returns a wave's curvatures, and the borders between them, from below `low` to above `high`.

    It is convex where it is negative, and changes sign only at multiples of pi / 2.
    """
    curvatures, borders, quarter = [0], list[fmpq](), arb.pi() / 2
    if max(-low, high) < _LARGEST_ANGLE:
        first, last = (math.floor(to_fraction(arb(end) / quarter)) for end in (low, high))
        for k in range(first - 1, last + 2):
            start, end = (k * quarter).upper(), ((k + 1) * quarter).lower()
            middle = traits.ball((start + end) / 2)
            curvatures += [int(middle < 0) - int(middle > 0), 0]
            borders += [to_number(to_fraction(start)), to_number(to_fraction(end))]
    return curvatures, borders


def _concave_bounds(function: Callable[[fmpq], arb], start: fmpq, end: fmpq, guess: fmpq) -> list[arb]:
    """Returns numbers of which the highest bounds a concave function on `start..end`, whatever the guess.

    Outside a chord, the function lies below the chord's continuation. Two short chords meet at the guess.
    Each bounds the function over the other one, and from its own far end outwards. So a kink costs nothing.
    """
    width = (end - start) * _SHORT_CHORD
    x = min(max(guess, start + width), end - width)
    at_x = function(x)
    bounds = [at_x]
    for step, outer_end in ((-width, start), (width, end)):
        rise = function(x + step) - at_x
        bounds += [at_x - rise, at_x + rise, at_x + rise * ((outer_end - x) / step)]
    return bounds


def _guess_peak(traits: Traits, sign: int, slope: fmpq, start: fmpq, end: fmpq) -> fmpq:
    """Finds roughly where a concave gap stops rising, by bisection in floats."""
    a, b, line_slope = (float(arb(number)) for number in (start, end, slope))

    def rises(z: float) -> bool:
        return bool(sign * (traits.slope(np.array(z)) - line_slope) > 0)

    with np.errstate(all="ignore"):
        if rises(b) or not rises(a):
            return end if rises(b) else start
        below, above = _rank(a), _rank(b)
        while below + 1 < above:
            middle = (below + above) // 2
            below, above = (middle, above) if rises(_with_rank(middle)) else (below, middle)
    return to_number(_with_rank(below))


def _rank(x: float) -> int:
    """Numbers the floats in order. Bisecting by rank finds a steep function's peak in 64 steps, too."""
    rank: int = struct.unpack("q", struct.pack("d", abs(x)))[0]
    return rank if x > 0 else -rank


def _with_rank(rank: int) -> float:
    return math.copysign(struct.unpack("d", struct.pack("q", abs(rank)))[0], rank)
