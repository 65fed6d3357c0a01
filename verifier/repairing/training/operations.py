"""The IR's nonlinear operations, on intervals and differentiable by autograd.

A value is an array [end, point, entry]. It has one end at points, and on boxes the lower and the upper end of
an interval (interval bound propagation, Gowal et al. 2018). Rounding is left out, and no verdict rests on it.

autograd's cost is mostly per recorded operation, so the commonest are primitives with their own derivatives.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import extend
from autograd.extend import defvjp, defvjp_argnum
from autograd.tracer import getval

from verifier.core.network import ir
from verifier.core.network.activations import WAVE, Traits
from verifier.runtime.arrays import Flags, Floats

Value = Any
"""An array, or autograd's record of one."""
primitive: Callable[[Callable[..., Floats]], Callable[..., Value]] = extend.primitive

# Tuning: no verdict's soundness depends on these.
_LEAK = 0.1
"""The least slope of an output's clip or activation, for gradients that lead out of its saturation."""
_STEEPEST = 1e6
"""Stands for the infinite slope of a root at zero."""


def _times(x: Floats, matrix: Floats) -> Floats:
    """Multiplies each end by a matrix, [entry, result], or by its diagonal alone."""
    return x * matrix if matrix.ndim == 1 else (_rows(x) @ matrix).reshape(*x.shape[:2], -1)


def _rows(x: Floats) -> Floats:
    return x.reshape(-1, x.shape[-1])


@primitive
def times_matrix(x: Floats, matrix: Floats) -> Floats:
    """Multiplies points or intervals by a matrix. A negative weight takes the opposite end."""
    if len(x) == 1:
        return _times(x, matrix)
    return _times(x, np.maximum(matrix, 0)) + _times(x[::-1], np.minimum(matrix, 0))


def _along_matrix(x: Floats, matrix: Floats, gradient: Floats) -> Floats:
    same = _rows(x).T @ _rows(gradient)
    return same if len(x) == 1 else np.where(matrix >= 0, same, _rows(x[::-1]).T @ _rows(gradient))


defvjp(
    times_matrix,
    lambda _, x, matrix: lambda gradient: times_matrix(gradient, matrix.T),
    lambda _, x, matrix: partial(_along_matrix, x, matrix),
)


@primitive
def affine_sum(matrices: Sequence[Floats | None], offset: Floats, *values: Floats) -> Floats:
    """Adds up the offset and each value times its matrix, where None is the identity."""
    return sum(
        (x if m is None else times_matrix(x, m) for x, m in zip(values, matrices, strict=True)), offset
    )


def _along_term(
    position: int, _: Floats, arguments: Sequence[Any], keywords: Any
) -> Callable[[Floats], Floats]:
    matrix, x = arguments[0][position - 2], arguments[position]
    return lambda g: _summed_like(x, g) if matrix is None else times_matrix(_summed_like(x, g), matrix.T)


def _summed_like(x: Floats, gradient: Floats) -> Floats:
    """Sums over the ends and points along which x was broadcast."""
    axes = tuple(axis for axis in (0, 1) if x.shape[axis] < gradient.shape[axis])
    return gradient.sum(axis=axes, keepdims=True) if axes else gradient


defvjp_argnum(affine_sum, _along_term)


@primitive
def _where(mask: Flags, a: Floats, b: Floats) -> Floats:
    """Chooses entry by entry. autograd's own `where` cannot broadcast."""
    return np.where(mask, a, b)


defvjp(
    _where,
    None,
    lambda _, mask, a, b: lambda gradient: _summed_like(a, gradient * mask),
    lambda _, mask, a, b: lambda gradient: _summed_like(b, gradient * ~mask),
)


@primitive
def _activation(x: Floats, traits: Traits) -> Floats:
    return traits.value(x)


defvjp(_activation, lambda _, x, traits: lambda g: g * traits.slope(x).clip(-_STEEPEST, _STEEPEST))


@primitive
def limited_with_leak(node: ir.Node, x: Floats, limit: Floats | None = None) -> Floats:
    """Applies a clip or an output activation, with a slope that lets a saturated output come back."""
    if isinstance(node, ir.Smooth):
        return node.activation.traits.value(x)
    assert limit is not None
    return np.maximum(x, limit) if isinstance(node, ir.Max) else np.minimum(x, limit)


def _leaking(
    result: Floats, node: ir.Node, x: Floats, limit: Floats | None = None
) -> Callable[[Floats], Any]:
    is_smooth = isinstance(node, ir.Smooth)
    slope = node.activation.traits.slope(x) if isinstance(node, ir.Smooth) else 1.0 * (result == x)
    outwards = x if is_smooth else x - result
    return lambda gradient: gradient * np.maximum(slope, _LEAK * (gradient * outwards > 0))


defvjp(limited_with_leak, None, _leaking)


def _hull(function: Callable[[Floats], Floats], x: Value, turning_points: list[Any]) -> Value:
    """Returns, for each end, the argument at which the function is least or greatest on the interval."""
    if len(x) == 1:
        return x
    low, high = getval(x)
    options = np.array([low, high, *(np.clip(at, low, high) for at in turning_points)])
    results = function(options)
    best = np.array([results.argmin(axis=0), results.argmax(axis=0)])
    own, inner = best == np.arange(2)[:, None, None], best > 1
    return x * own + anp.flipud(x) * ~(own | inner) + np.take_along_axis(options, best, 0) * inner


def _smooth(node: ir.Smooth, x: Value) -> Value:
    traits = node.activation.traits
    if traits.shape == WAVE and len(x) == 2:
        first = np.ceil(getval(x)[0] / (np.pi / 2))
        x = _hull(traits.value, x, [(first + k) * np.pi / 2 for k in range(4)])
    elif not traits.is_increasing:
        x = _hull(traits.value, x, [*traits.turning_points])
    return _activation(x, traits)


def _leaky(node: ir.Leaky, x: Value) -> Value:
    slopes = node.slopes.nearest
    if (slopes < 0).any():
        x = _hull(lambda z: np.where(z > 0, z, z * slopes), x, [0.0])
    return x * np.where(getval(x) > 0, 1, slopes)


def _product(node: ir.Product, x: Value, y: Value) -> Value:
    if len(x) == len(y) == 1:
        return x * y
    corners = np.array([getval(x)[i] * getval(y)[j] for i in (0, -1) for j in (0, -1)])
    best, end = np.array([corners.argmin(axis=0), corners.argmax(axis=0)]), np.arange(2)[:, None, None]
    return _where(best // 2 == end, x, anp.flipud(x)) * _where(best % 2 == end, y, anp.flipud(y))


def _select(node: ir.Select, test: Value, a: Value, b: Value) -> Value:
    """Chooses by the test's sign. Where that is open, each end takes the branch that reaches further."""
    is_positive = getval(test) > 0
    if len(is_positive) == 2:
        reaches_further = (getval(a) - getval(b)) * np.array([-1, 1])[:, None, None] > 0
        is_positive = is_positive[0] | (is_positive[1] & reaches_further)
    return _where(is_positive, a, b)


def log_softmax(x: Value) -> Value:
    x = x - getval(x).max(axis=2, keepdims=True)
    return x - anp.log(anp.sum(anp.exp(x), axis=2, keepdims=True))


def _with_slopes_of(soft: Value, value: Floats) -> Value:
    """Gives a jump the slopes of a smooth stand-in (the straight-through estimator, Bengio et al. 2013)."""
    return soft + (value - getval(soft))


def _argmax(node: ir.ArgMax, scores: Value) -> Value:
    known, values = getval(scores), node.values.nearest
    temperature = float(np.nan_to_num(known.std(axis=2).mean())) or 1.0
    soft = times_matrix(anp.exp(log_softmax(scores / temperature)), values[:, None])
    return _with_slopes_of(soft, values[known.argmax(axis=2), None])


OPERATIONS: dict[type[ir.Node], Callable[..., Value]] = {
    ir.Max: lambda node, x, y: _where(getval(x) > getval(y), x, y),
    ir.Min: lambda node, x, y: _where(getval(x) < getval(y), x, y),
    ir.Leaky: _leaky,
    ir.Smooth: _smooth,
    ir.Product: _product,
    ir.Select: _select,
    ir.ToInteger: lambda node, x: _with_slopes_of(x, (np.rint if node.is_nearest else np.ceil)(getval(x))),
    ir.Softmax: lambda node, x: log_softmax(x) if node.log else anp.exp(log_softmax(x)),
    ir.ArgMax: _argmax,
}
"""On a box, the last two give their values at its two ends, which enclose nothing."""
