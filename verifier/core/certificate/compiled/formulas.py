"""The compiled checker's own formulas for each smooth activation, and where each is convex or concave."""

import math

from verifier.core.certificate.format import RejectedError
from verifier.core.network.activations import LEAST_DIVISOR, LEAST_LOGARITHM, Activation
from verifier.jit.decorators import inline, routine

_S_SHAPED = Activation.TANH, Activation.SIGMOID, Activation.ERF, Activation.SOFTSIGN
_CONVEX = Activation.ELU, Activation.SOFTPLUS, Activation.SQUARE, Activation.EXP
_GATED = Activation.SWISH, Activation.GELU, Activation.GELU_TANH
_EXTENDED = Activation.LOG, Activation.SQRT, Activation.RSQRT, Activation.RECIPROCAL
WAVES = Activation.SIN, Activation.COS
WITH_FORMULAS = *_S_SHAPED, *_CONVEX, *_GATED, *_EXTENDED, *WAVES, Activation.CUBE, Activation.HARD_TANH

CONCAVE, STRAIGHT, CONVEX = -1.0, 0.0, 1.0
_OVERFLOWS_BEYOND = 709.0
"""Where compiled code would return infinity for the exponential, plain Python raises an error."""
_FLAT_BEYOND = 300.0
"""Soundness: past this, `cosh(x) ** -2` is below 1e-260, which the allowance for a formula's error covers."""


@inline
def _tanh(x: float) -> tuple[float, float]:
    return math.tanh(x), 1 / math.cosh(min(abs(x), _FLAT_BEYOND)) ** 2


@inline
def _gated(activation: int, x: float) -> tuple[float, float]:
    """Evaluates an activation that is x times a gate from 0 to 1."""
    if activation == Activation.GELU:
        gate, gate_slope = math.erfc(-x / math.sqrt(2.0)) / 2, math.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    elif activation == Activation.GELU_TANH:
        near, scale = min(max(x, -_FLAT_BEYOND), _FLAT_BEYOND), math.sqrt(2 / math.pi)
        value, slope = _tanh(scale * (near + 0.044715 * near**3))
        gate, gate_slope = (1 + value) / 2, slope / 2 * scale * (1 + 0.134145 * near**2)
    else:
        value, slope = _tanh(x / 2)
        gate, gate_slope = (1 + value) / 2, slope / 4
    return x * gate, gate + x * gate_slope


@inline
def _extended(activation: int, x: float) -> tuple[float, float]:
    """Evaluates the extension of a partial function. It is straight where it is not the true function."""
    if activation == Activation.LOG:
        return (math.log(x), 1 / x) if x >= LEAST_LOGARITHM else (math.log(LEAST_LOGARITHM), 0.0)
    if activation == Activation.SQRT:
        return (math.sqrt(x), 0.5 / math.sqrt(x)) if x > 0 else (0.0, math.inf if x == 0 else 0.0)
    if activation == Activation.RSQRT:
        value = 1 / math.sqrt(max(x, LEAST_DIVISOR))
        return value, -0.5 * value / x if x >= LEAST_DIVISOR else 0.0
    if abs(x) >= LEAST_DIVISOR:
        return 1 / x, -1 / (x * x)
    return x / LEAST_DIVISOR**2, 1 / LEAST_DIVISOR**2


@routine
def value_and_derivative(activation: int, x: float) -> tuple[float, float]:
    """Evaluates a smooth activation. At a kink, the derivative is that of the side that is not straight."""
    if activation == Activation.TANH:
        return _tanh(x)
    if activation == Activation.ELU:
        return (x, 1.0) if x > 0 else (math.expm1(x), math.exp(x))
    if activation == Activation.SIGMOID:
        value, slope = _tanh(x / 2)
        return (1 + value) / 2, slope / 4
    if activation == Activation.SOFTPLUS:
        return max(x, 0.0) + math.log1p(math.exp(-abs(x))), (1 + math.tanh(x / 2)) / 2
    if activation == Activation.ERF:
        return math.erf(x), math.exp(-x * x) * 2 / math.sqrt(math.pi)
    if activation == Activation.SQUARE:
        return x * x, 2 * x
    if activation == Activation.CUBE:
        return x * x * x, 3 * x * x
    if activation == Activation.EXP:
        return (math.exp(x), math.exp(x)) if x < _OVERFLOWS_BEYOND else (math.inf, math.inf)
    if activation == Activation.SIN:
        return math.sin(x), math.cos(x)
    if activation == Activation.COS:
        return math.cos(x), -math.sin(x)
    if activation == Activation.SOFTSIGN:
        return x / (1 + abs(x)), 1 / (1 + abs(x)) ** 2
    if activation == Activation.HARD_TANH:
        return (x, 1.0) if abs(x) < 1 else (math.copysign(1.0, x), 0.0)
    if activation in _GATED:
        return _gated(activation, x)
    if activation in _EXTENDED:
        return _extended(activation, x)
    raise RejectedError("the checker has no formula for an activation")


@inline
def _three_pieces(activation: int) -> tuple[float, float, float, float, float]:
    """Returns the curvature up to a point, that point, the curvature up to a second, it, and the rest's."""
    if activation in _S_SHAPED:
        return CONVEX, 0.0, CONCAVE, math.inf, CONCAVE
    if activation in _CONVEX:
        return CONVEX, math.inf, CONVEX, math.inf, CONVEX
    if activation == Activation.SWISH:
        return CONCAVE, -2.3993572805154675, CONVEX, 2.3993572805154675, CONCAVE
    if activation == Activation.GELU:
        return CONCAVE, -math.sqrt(2.0), CONVEX, math.sqrt(2.0), CONCAVE
    if activation == Activation.GELU_TANH:
        return CONCAVE, -1.4185040087908283, CONVEX, 1.4185040087908283, CONCAVE
    if activation == Activation.CUBE:
        return CONCAVE, 0.0, CONVEX, math.inf, CONVEX
    if activation == Activation.LOG:
        return STRAIGHT, LEAST_LOGARITHM, CONCAVE, math.inf, CONCAVE
    if activation == Activation.SQRT:
        return STRAIGHT, 0.0, CONCAVE, math.inf, CONCAVE
    if activation == Activation.RSQRT:
        return STRAIGHT, LEAST_DIVISOR, CONVEX, math.inf, CONVEX
    if activation == Activation.RECIPROCAL:
        return CONCAVE, -LEAST_DIVISOR, STRAIGHT, LEAST_DIVISOR, CONVEX
    if activation == Activation.HARD_TANH:
        return STRAIGHT, -1.0, STRAIGHT, 1.0, STRAIGHT
    raise RejectedError("the checker has no formula for an activation")


@routine
def piece_from(activation: int, x: float) -> tuple[float, float]:
    """Returns the activation's curvature just above x, and the point above x up to which that holds.

    An inflection point is off by a few roundings at most. In between, the second derivative is as small, so
    the error is of second order.
    """
    if activation in WAVES:
        # The sine is positive, and so concave, from k pi to (k + 1) pi for an even k.
        phase = 0.0 if activation == Activation.SIN else 0.5
        k = math.floor(x / math.pi + phase)
        if (k + 1 - phase) * math.pi <= x:
            k += 1
        return CONVEX if k % 2 else CONCAVE, (k + 1 - phase) * math.pi
    first, left, second, right, third = _three_pieces(activation)
    return (first, left) if x < left else (second, right) if x < right else (third, math.inf)
