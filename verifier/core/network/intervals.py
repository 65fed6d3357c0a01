"""Interval arithmetic on the IR that keeps signs: no rounding makes a sum of squares negative.

A partial function counts as its extension. In whatever order a run of rounded operations is computed, each
term is off by a small share of itself. So a sum t whose negative terms add up to -n comes out above
`t - share * (t + 2n)`, which is not negative if n is zero.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from verifier.core.network import ir
from verifier.core.network.activations import BOUNDED, LINEAR, runtime_error
from verifier.core.network.fused_gelu import FUSED_GELU_ERROR, may_be_fused_gelu
from verifier.core.network.layers import ROUNDOFF
from verifier.core.network.number_types import NumberType
from verifier.core.network.rationals import Rationals
from verifier.runtime.arrays import Floats

Interval = tuple[Floats, Floats]
"""The lower and the upper end of each entry."""

_ROUNDINGS = 80
"""Soundness: more than any operation rounds, apart from the length of a dot product or a softmax."""
_TINY = 2.0**-500
"""Soundness: no end or factor but zero is smaller than this, so no product of two underflows to zero."""


class _Run(NamedTuple):
    """What is known of a value that a runtime may still regroup with the operations after it."""

    low: Floats
    high: Floats
    negative: Floats
    """The negative terms add up to no less than this, and the positive ones to no more than `positive`."""
    positive: Floats
    roundoff: float = 0.0
    """The sum of the roundoffs that any term has met."""
    reach: float = 1.0
    """Bounds any partial result, and any factor by which a loss to underflow may be multiplied."""


def intervals(nodes: Iterable[ir.Node], box: Interval, deployed: bool) -> dict[ir.Node, Interval]:
    """Encloses the nodes and their ancestors on the box. With `deployed`, it does so in either arithmetic."""
    runs: dict[ir.Node, _Run] = {}
    with np.errstate(all="ignore"):
        for node in ir.ancestry(nodes, ir.value_args):
            kind = node.number_type if deployed else NumberType.EXACT
            args = [runs[arg] for arg in ir.value_args(node)]
            if type(node) in _IN_RUN:
                run = _IN_RUN[type(node)](node, *args)
            elif isinstance(node, ir.Input):
                run = _new_run(*box)
            else:
                ends = _ALONE[type(node)](node, *(arg[:2] for arg in args))
                run = _new_run(*_with_runtime_error(node, ends, args) if deployed else ends)
                if isinstance(node, ir.Product):
                    run = run._replace(reach=args[0].reach * args[1].reach)
            runs[node] = run if isinstance(node, ir.Gather | ir.ModelCall) else _rounded(node, run, kind)
    return {node: (run.low, run.high) for node, run in runs.items()}


def _size(low: Floats, high: Floats) -> Floats:
    return np.maximum(-low, high)


def _new_run(low: Floats, high: Floats) -> _Run:
    reach = float(_size(low, high).max(initial=1.0))
    return _Run(low, high, np.minimum(low, 0), np.maximum(high, 0), 0.0, reach)


def _rounded(node: ir.Node, run: _Run, kind: NumberType) -> _Run:
    """Widens the ends for the runtime's rounding and ours, but not across zero unless a term lies there."""
    count = _ROUNDINGS + (node.args[0].size if isinstance(node, ir.Linear) else 0)
    roundoff = run.roundoff + count * (kind.roundoff + ROUNDOFF)
    share, lost = math.expm1(min(roundoff, 100)), count * (kind.smallest_normal + _TINY) * run.reach
    negative = np.where(run.negative >= 0, 0, run.negative * (1 + share) - lost)
    positive = np.where(run.positive <= 0, 0, run.positive * (1 + share) + lost)
    low = np.fmax(run.low - share * (run.low - 2 * run.negative) - lost, negative)
    high = np.fmin(run.high + share * (2 * run.positive - run.high) + lost, positive)
    if not share < 1:
        low, high = negative, positive
    # An overflow of our own gives NaN, or an end that is infinite on the wrong side.
    low, negative = (np.where(end < np.inf, _outwards(end), -np.inf) for end in (low, negative))
    high, positive = (np.where(end > -np.inf, -_outwards(-end), np.inf) for end in (high, positive))
    if kind is NumberType.EXACT and isinstance(node, ir.Add | ir.Linear):
        return _new_run(low, high)
    return _Run(low, high, negative, positive, roundoff, run.reach)


def _outwards(low: Floats) -> Floats:
    return np.where(np.abs(low) < _TINY, -_TINY * (low < 0), low)


def _parts(values: Rationals) -> tuple[Floats, Floats]:
    """Splits constants into their positive and negative parts. One that is 0 only in float64 is in both."""
    nearest, is_unclear = values.nearest, (values.nearest == 0) & (values.error > 0)
    return (
        np.where((nearest > 0) | is_unclear, np.maximum(nearest, _TINY), 0),
        np.where((nearest < 0) | is_unclear, np.minimum(nearest, -_TINY), 0),
    )


def _constant(node: ir.Constant) -> Interval:
    up, down = _parts(node.values)
    return np.where(down < 0, down, node.values.nearest), np.where(up > 0, up, node.values.nearest)


def _gather(node: ir.Gather, *parts: _Run) -> _Run:
    *ends, roundoffs, reaches = zip(*parts, strict=True)
    low, high, negative, positive = (np.concatenate(end)[node.index] for end in ends)
    return _Run(low, high, negative, positive, max(roundoffs), max(reaches))


def _linear(node: ir.Linear, x: _Run) -> _Run:
    (up, down), times = _parts(node.weights.stored), node.weights.pattern.times
    ends = np.array([x.low, x.high, np.minimum(x.low, 0), np.maximum(x.high, 0)])
    low, high, negative, positive = times(up, ends) + times(down, ends[[1, 0, 3, 2]])
    gain = len(x.low) * max(float(up.max(initial=1.0)), -float(down.min(initial=0.0)))
    return _Run(low, high, negative, positive, 0.0, gain * x.reach)


def _scale(node: ir.Scale, x: _Run) -> _Run:
    up, down = _parts(node.factors)
    pairs = (x.low, x.high), (x.high, x.low), (x.negative, x.positive), (x.positive, x.negative)
    low, high, negative, positive = (_times(up, a) + _times(down, b) for a, b in pairs)
    return _Run(low, high, negative, positive, x.roundoff, x.reach * float((up - down).max(initial=1.0)))


def _add(_: ir.Add, x: _Run, y: _Run) -> _Run:
    return _Run._make(map(operator.add, x, y))


def _times(x: Floats, y: Floats) -> Floats:
    """Multiplies ends. An infinite one stands for large numbers, whose product with zero is zero."""
    return np.where((x == 0) | (y == 0), 0, x * y)


def _product(node: ir.Product, x: Interval, y: Interval) -> Interval:
    corners = [_times(a, b) for a in x for b in y]
    low = np.min(corners, axis=0)
    return np.maximum(low, 0) if node.args[0] is node.args[1] else low, np.max(corners, axis=0)


def _leaky(node: ir.Leaky, x: Interval) -> Interval:
    (up, down), below = _parts(node.slopes), [np.minimum(end, 0) for end in x]
    low, high = (_times(up, below[k]) + _times(down, below[1 - k]) for k in (0, 1))
    return np.where(x[0] > 0, x[0], low), np.where(x[1] > 0, np.maximum(x[1], high), high)


def _smooth(node: ir.Smooth, x: Interval) -> Interval:
    traits = node.activation.traits
    low, high = traits.image(*x)
    if traits.is_increasing and traits.value(np.zeros(1))[0] == 0:
        return np.where(x[0] >= 0, np.maximum(low, 0), low), np.where(x[1] <= 0, np.minimum(high, 0), high)
    return low, high


def _softmax(node: ir.Softmax, x: Interval) -> Interval:
    if node.log:
        return 2 * np.minimum(x[0] - x[1].max(), 0) - node.size, np.zeros(node.size)
    return np.zeros(node.size), np.ones(node.size)


def _argmax(node: ir.ArgMax, _: Interval) -> Interval:
    low, high = _constant(ir.Constant(size=node.args[0].size, values=node.values))
    return low.min(keepdims=True), high.max(keepdims=True)


def _with_runtime_error(node: ir.Node, ends: Interval, args: list[_Run]) -> Interval:
    """Adds those errors of a runtime that are not in proportion to the value, and so may change its sign."""
    roundoff, sizes = node.number_type.roundoff, [_size(arg.low, arg.high) for arg in args]
    error: Floats | float = 0.0
    if isinstance(node, ir.Inexact):
        error = node.relative * sizes[1] + node.absolute
    elif roundoff and isinstance(node, ir.Smooth):
        traits = node.activation.traits
        error = traits.absolute_roundoffs * roundoff
        if traits.growth in (BOUNDED, LINEAR):
            error = runtime_error(node.activation, roundoff, np.minimum(sizes[0], 1e300))
    elif roundoff and isinstance(node, ir.Softmax | ir.SoftmaxScores):
        error = (_ROUNDINGS + 2 * node.size) * roundoff * (1 + sizes[0].max())
    elif roundoff and isinstance(node, ir.Product) and may_be_fused_gelu(node):
        error = FUSED_GELU_ERROR * (1 + _size(*ends))
    return ends[0] - 2 * error, ends[1] + 2 * error


_IN_RUN: dict[type[ir.Node], Callable[..., _Run]] = {
    ir.Gather: _gather,
    ir.Linear: _linear,
    ir.Scale: _scale,
    ir.Add: _add,
    **dict.fromkeys((ir.Round, ir.ModelCall), lambda node, x: x),
}
_ALONE: dict[type[ir.Node], Callable[..., Any]] = {
    ir.Constant: _constant,
    ir.SoftmaxScores: lambda node, x: x,
    ir.Max: lambda node, x, y: np.maximum(x, y),
    ir.Min: lambda node, x, y: np.minimum(x, y),
    ir.Leaky: _leaky,
    ir.Smooth: _smooth,
    ir.Product: _product,
    ir.ToInteger: lambda node, x: (np.rint if node.is_nearest else np.ceil)(x),
    ir.Bounded: lambda node, x: np.clip(x, -node.limits, node.limits),
    ir.Inexact: lambda node, x, reference: x,
    ir.PowerFlow: lambda node, feed: node.solver.enclose(feed),
    ir.Softmax: _softmax,
    ir.ArgMax: _argmax,
    ir.Select: lambda node, test, a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1])),
}
