"""Relaxes one neuron's old value, and its change, by planes with an error.

With `z` the old pre-activation and `shift` the new one minus the old, the old value is within `error` of
`slope * z + offset`, and `f(z + shift) - f(z)` is within `error` of `on_z * z + on_shift * shift + offset`.
A product's planes also have terms in its partner's old value and in its partner's change.
"""

import math

from verifier.core.network.activations import (
    GROWTH,
    IS_SMOOTH,
    LEAST_ARGUMENT,
    MAX_SECOND_DERIVATIVE,
    MAX_THIRD_DERIVATIVE,
    RELATIVE,
)
from verifier.core.network.layers import UNDERFLOW
from verifier.jit.decorators import inline, routine
from verifier.prover.bounds.back_substitution import FACTOR, IDENTITY, RELU
from verifier.prover.bounds.product import product_range
from verifier.prover.bounds.smooth import (
    CUBE,
    EXP,
    HARD_TANH,
    LOG,
    RECIPROCAL,
    SIGMOID,
    SQRT,
    TANH,
    runtime_error,
    smooth_range,
    smooth_relaxation,
    value_and_slope,
)
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.numerics import NOT_ZERO

OLD, CHANGE = range(2)
ERROR, RADIUS, SIZE = range(3)
"""Per variable: how far it is from its linear form; from the middle of its interval; and its size."""
SLOPE, ON_Z, ON_SHIFT, OLD_ERROR, CHANGE_ERROR, SPREAD = range(6)
"""What is kept of each neuron's planes, and the radius of its pre-activation."""
PARTNER_SLOPE, ON_PARTNER, ON_PARTNER_SHIFT = range(6, 9)
"""For a product: the first three again, along its partner."""

PAD = 2.0**-40
"""Soundness: a share of the terms' sizes, far above what a neuron's few dozen operations and exp can lose."""


@inline
def _relu_band(low: float, high: float) -> tuple[float, float, float, float, float]:
    """Returns slope, offset and error; then the lowest and highest value."""
    if high <= 0:
        return 0.0, 0.0, 0.0, 0.0, 0.0
    if low >= 0:
        return 1.0, 0.0, 0.0, low, high
    slope = high / (high - low)
    return slope, -slope * low / 2, -slope * low / 2, 0.0, high


@routine
def _smooth_band(kind: int, low: float, high: float) -> tuple[float, float, float, float, float]:
    if kind not in (TANH, SIGMOID):
        upper, above, lower, below = smooth_relaxation(kind, 0.0, low, high)
        slope = (upper + lower) / 2
        most = above + max((upper - slope) * low, (upper - slope) * high)
        least = below + min((lower - slope) * low, (lower - slope) * high)
        bottom, top = smooth_range(kind, 0.0, low, high)
        return slope, (most + least) / 2, (most - least) / 2, bottom, top
    # A sigmoid is a tanh at half the scale. Tanh minus a line has its extremes at the ends or at +-turn.
    scale, lift = (1.0, 0.0) if kind == TANH else (0.5, 0.5)
    low, high = low * scale, high * scale
    bottom, top = value_and_slope(TANH, low)[0], value_and_slope(TANH, high)[0]
    slope = min(max((top - bottom) / max(high - low, NOT_ZERO), NOT_ZERO), 1.0)
    height = math.sqrt(1 - slope)
    turn = math.log((1 + height) / math.sqrt(slope))
    most, least = max(bottom - slope * low, top - slope * high), min(bottom - slope * low, top - slope * high)
    if low <= turn <= high:
        most = max(most, height - slope * turn)
    if low <= -turn <= high:
        least = min(least, slope * turn - height)
    offset, error = (most + least) / 2 * scale + lift, (most - least) / 2 * scale
    return slope * scale * scale, offset, error, bottom * scale + lift, top * scale + lift


@inline
def _steep_derivative_bounds(kind: int, low: float, high: float) -> tuple[float, float, float, float]:
    """Bounds the derivatives under RELATIVE growth. On each side of zero, all are monotone."""
    at_low, at_high = value_and_slope(kind, low)[1], value_and_slope(kind, high)[1]
    least, most, nearest = min(at_low, at_high), max(at_low, at_high), max(low, -high)
    if kind == CUBE:
        return least if nearest > 0 else 0.0, most, 6 * max(-low, high), 6.0
    if kind == EXP:
        return least, most, most, most
    if not (nearest if kind == RECIPROCAL else low) > LEAST_ARGUMENT[kind]:
        return -math.inf, math.inf, math.inf, math.inf
    # The slope is a multiple of `abs(x) ** -power`.
    power = 0.5 if kind == SQRT else 1.0 if kind == LOG else 2.0 if kind == RECIPROCAL else 1.5
    second = power * max(-least, most) / nearest
    return least, most, second, (power + 1) * second / nearest


@routine
def _derivative_bounds(kind: int, low: float, high: float) -> tuple[float, float, float, float]:
    """Returns the least and greatest slope on this range, and bounds on the next two derivatives' sizes."""
    second, third = MAX_SECOND_DERIVATIVE[kind], MAX_THIRD_DERIVATIVE[kind]
    if GROWTH[kind] == RELATIVE:
        return _steep_derivative_bounds(kind, low, high)
    if kind == HARD_TANH:
        least, most = 1.0 if low > -1 and high < 1 else 0.0, 0.0 if low > 1 or high < -1 else 1.0
        return (least, most, 0.0, 0.0) if least == most else (least, most, second, third)
    if kind not in (TANH, SIGMOID):
        slope, reach = value_and_slope(kind, (low + high) / 2)[1], second * (high - low) / 2
        return slope - reach, slope + reach, second, third
    steepest = value_and_slope(kind, min(max(0.0, low), high))[1]
    flattest = value_and_slope(kind, max(-low, high))[1]
    # With t = tanh and s = 1 - t*t, the second derivative is -2ts and the third is 2s(3tt - 1).
    rate = 2.0 if kind == TANH else 1.0
    return flattest, steepest, min(second, rate * steepest), min(third, rate * rate * steepest)


@inline
def _range(forms: Floats, radii: Floats, side: int, i: int, box: int) -> tuple[float, float, float]:
    """Returns the lowest and highest value of a pre-activation, and the size of its terms."""
    inputs = len(forms) - 2
    radius, centre = radii[ERROR, side, i, box], forms[inputs, side, i, box]
    for j in range(inputs):
        radius += abs(forms[j, side, i, box])
    middle, half = forms[inputs + 1, side, i, box], radii[RADIUS, side, i, box]
    size = abs(centre) + radius + abs(middle) + half
    low, high = max(centre - radius, middle - half), min(centre + radius, middle + half)
    return low - PAD * size, high + PAD * size, size


@inline
def _finish(forms: Floats, radii: Floats, side: int, i: int, box: int, low: float, high: float) -> None:
    inputs = len(forms) - 2
    size = radii[ERROR, side, i, box]
    for j in range(inputs + 1):
        size += abs(forms[j, side, i, box])
    forms[inputs + 1, side, i, box], radii[RADIUS, side, i, box] = (low + high) / 2, (high - low) / 2
    radii[SIZE, side, i, box] = max(size, -low, high)


@routine
def _relax_product(forms: Floats, radii: Floats, planes: Floats, i: int, partner: int, box: int) -> None:
    """Expands `z * p` and its change `z * d + shift * (p + d)` about the middles of the four ranges.

    Here p is the partner's old value and d its change. What is left is a product of two distances from there.
    """
    inputs = len(forms) - 2
    low, high, z_size = _range(forms, radii, OLD, i, box)
    least, most, shift_size = _range(forms, radii, CHANGE, i, box)
    p_low, p_high, p_size = _range(forms, radii, OLD, partner, box)
    d_low, d_high, d_size = _range(forms, radii, CHANGE, partner, box)
    z, shift, p, d = (low + high) / 2, (least + most) / 2, (p_low + p_high) / 2, (d_low + d_high) / 2
    z_half, shift_half, p_half, d_half = high - z, most - shift, p_high - p, d_high - d
    pad = 8 * PAD * (z_size + shift_size) * (p_size + d_size) + UNDERFLOW
    error, change_error = z_half * p_half + pad, z_half * d_half + shift_half * (p_half + d_half) + pad
    for j in range(inputs + 1):
        on_z, on_p = forms[j, OLD, i, box], forms[j, OLD, partner, box]
        on_shifts = (p + d) * forms[j, CHANGE, i, box] + (z + shift) * forms[j, CHANGE, partner, box]
        forms[j, OLD, i, box] = p * on_z + z * on_p
        forms[j, CHANGE, i, box] = d * on_z + shift * on_p + on_shifts
    forms[inputs, OLD, i, box] -= z * p
    forms[inputs, CHANGE, i, box] -= z * d + shift * (p + d)
    errors = radii[ERROR]
    z_error, p_error = errors[OLD, i, box], errors[OLD, partner, box]
    of_shifts = abs(p + d) * errors[CHANGE, i, box] + abs(z + shift) * errors[CHANGE, partner, box]
    errors[OLD, i, box] = abs(p) * z_error + abs(z) * p_error + error
    errors[CHANGE, i, box] = abs(d) * z_error + abs(shift) * p_error + of_shifts + change_error
    bottom, top = product_range(low, high, p_low, p_high)
    first = product_range(low, high, d_low, d_high)
    second = product_range(least, most, p_low + d_low, p_high + d_high)
    _finish(forms, radii, OLD, i, box, bottom - pad, top + pad)
    _finish(forms, radii, CHANGE, i, box, first[0] + second[0] - pad, first[1] + second[1] + pad)
    planes[SLOPE, i, box], planes[ON_Z, i, box], planes[ON_SHIFT, i, box] = p, d, p + d
    planes[PARTNER_SLOPE, i, box], planes[ON_PARTNER, i, box] = z, shift
    planes[ON_PARTNER_SHIFT, i, box], planes[SPREAD, i, box] = z + shift, z_half
    planes[OLD_ERROR, i, box], planes[CHANGE_ERROR, i, box] = error, change_error


@routine
def relax(
    kinds: Indices,
    partners: Indices,
    roundoffs: Floats,
    start: int,
    end: int,
    forms: Floats,
    radii: Floats,
    planes: Floats,
) -> None:
    """Turns the pre-activations of the neurons `start:end` into their values, in place.

    `forms` is [inputs + 2, 2, neurons, boxes]: the gains on inputs scaled to [-1, 1], the constant, and the
    middle of an interval. `radii` is [3, 2, neurons, boxes] and `planes` is [9, neurons, boxes].
    """
    inputs = len(forms) - 2
    for i in range(start, end):
        kind = kinds[i]
        for box in range(forms.shape[3]):
            if partners[i] >= 0:
                _relax_product(forms, radii, planes, i, partners[i], box)
                continue
            low, high, size = _range(forms, radii, OLD, i, box)
            least, most, shift_size = _range(forms, radii, CHANGE, i, box)
            z_error, shift_error = radii[ERROR, OLD, i, box], radii[ERROR, CHANGE, i, box]
            radius, size = z_error + shift_error, size + shift_size
            for j in range(inputs):
                radius += abs(forms[j, OLD, i, box] + forms[j, CHANGE, i, box])
            centre = forms[inputs, OLD, i, box] + forms[inputs, CHANGE, i, box]
            new_low = max(centre - radius, low + least) - PAD * size
            new_high = min(centre + radius, high + most) + PAD * size
            pad, farthest = PAD * size + UNDERFLOW, max(-least, most)

            if kind in (IDENTITY, FACTOR):
                slope, offset, error, bottom, top = 1.0, 0.0, 0.0, low, high
                on_shift, new_offset, new_error, new_bottom, new_top = 1.0, 0.0, 0.0, new_low, new_high
                flattest = steepest = 1.0
                second = third = 0.0
            elif kind == RELU:
                slope, offset, error, bottom, top = _relu_band(low, high)
                on_shift, new_offset, new_error, new_bottom, new_top = _relu_band(new_low, new_high)
                flattest, steepest, second, third = 1.0 if min(low, new_low) >= 0 else 0.0, 1.0, 0.0, 0.0
                pad = pad if max(high, new_high) > 0 else 0.0
            else:
                slope, offset, error, bottom, top = _smooth_band(kind, low, high)
                on_shift, new_offset, new_error, new_bottom, new_top = _smooth_band(kind, new_low, new_high)
                hull = min(low, new_low, low + least), max(high, new_high, high + most)
                flattest, steepest, second, third = _derivative_bounds(kind, hull[0], hull[1])
                pad = 8 * PAD * (1 + size) * (1 + size * (kind not in (TANH, SIGMOID)))
                pad += runtime_error(kind, roundoffs[i], max(-hull[0], hull[1]))

            # Three planes are valid, and the one with the least error is kept. First, each neuron on its own.
            on_z, change, change_error = on_shift - slope, new_offset - offset, error + new_error
            # Then the mean value theorem: the difference is the shift times a slope from between the two.
            if (steepest - flattest) / 2 * farthest < change_error:
                on_z, on_shift, change = 0.0, (steepest + flattest) / 2, 0.0
                change_error = (steepest - flattest) / 2 * farthest
            if IS_SMOOTH[kind]:
                # Then Taylor's theorem in both z and the shift. Every term of its remainder holds the shift.
                z, shift = (low + high) / 2, (least + most) / 2
                z_half, shift_half = (high - low) / 2, (most - least) / 2
                remainder = min(third * farthest, 2 * second) * z_half * z_half / 2
                remainder += second * shift_half * (z_half + shift_half / 2)
                if remainder < change_error:
                    before, slope_before = value_and_slope(kind, z)
                    after, on_shift = value_and_slope(kind, z + shift)
                    on_z, change_error = on_shift - slope_before, remainder
                    change = after - before - on_z * z - on_shift * shift
            if GROWTH[kind] == RELATIVE:
                terms = (abs(slope) + abs(on_z) + abs(on_shift)) * size + abs(change) + change_error
                pad = 8 * PAD * (max(-bottom, top) + max(-new_bottom, new_top) + terms) + UNDERFLOW
            error, change_error = error + pad, change_error + 2 * pad

            for j in range(inputs + 1):
                gain = forms[j, OLD, i, box]
                forms[j, OLD, i, box] = slope * gain
                forms[j, CHANGE, i, box] = on_z * gain + on_shift * forms[j, CHANGE, i, box]
            forms[inputs, OLD, i, box] += offset
            forms[inputs, CHANGE, i, box] += change
            radii[ERROR, OLD, i, box] = abs(slope) * z_error + error
            radii[ERROR, CHANGE, i, box] = abs(on_z) * z_error + abs(on_shift) * shift_error + change_error
            falls, rises = new_bottom - top, new_top - bottom
            if steepest - flattest < math.inf:
                corners = flattest * least, steepest * least, flattest * most, steepest * most
                falls, rises = max(falls, min(corners)), min(rises, max(corners))
            _finish(forms, radii, OLD, i, box, bottom - pad, top + pad)
            _finish(forms, radii, CHANGE, i, box, falls - 2 * pad, rises + 2 * pad)
            planes[SLOPE, i, box], planes[ON_Z, i, box] = slope, on_z
            planes[ON_SHIFT, i, box], planes[SPREAD, i, box] = on_shift, (high - low) / 2
            planes[OLD_ERROR, i, box], planes[CHANGE_ERROR, i, box] = error, change_error
