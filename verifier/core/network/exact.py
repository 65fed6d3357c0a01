"""Evaluates a network at one point in fractions, or behind a smooth activation in 70-digit balls."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np
from flint import arb, fmpq

from verifier.core.network import ir
from verifier.core.network.activations import Activation
from verifier.core.network.rationals import Number, from_fmpq, high_precision, to_fraction, to_number
from verifier.runtime.errors import VerifierError
from verifier.runtime.overrun import stop_if_overrun

_SMALLEST_VALUE = arb(2) ** -2000
_LARGEST_VALUE = 2**4096
"""A larger exponential counts as an overflow, since its fraction could fill the memory."""
_PARTIAL_FUNCTIONS: dict[Activation, Callable[[arb], arb]] = {
    Activation.LOG: arb.log,
    Activation.SQRT: arb.sqrt,
    Activation.RSQRT: arb.rsqrt,
    Activation.RECIPROCAL: lambda x: 1 / x,
}
"""The true functions, where the table has their extensions."""


class IndefiniteError(VerifierError):
    """The point has no value that we can vouch for: a tie of irrational numbers, or an overflow."""


def midpoint(value: Number) -> Fraction:
    """Returns a fraction as it is, and the middle of a ball."""
    if isinstance(value, fmpq):
        return from_fmpq(value)
    if not value.is_finite():
        raise IndefiniteError("a divisor is zero, or a root or a logarithm is undefined")
    # A sigmoid far out is so small that its fraction would fill the memory.
    return Fraction(0) if abs(value.mid()) < _SMALLEST_VALUE else to_fraction(value)


def _is_above(a: Number, b: Number) -> bool:
    if not a > b and not a <= b:
        raise IndefiniteError("two irrational numbers are too close to compare")
    return bool(a > b)


def _larger(a: Number, b: Number) -> Number:
    return a if a >= b else b if b >= a else arb(a).max(arb(b))


def activation_value(activation: Activation, x: Number) -> Number:
    """Applies an activation. The result is a fraction if it is known exactly, and NaN if it may not exist."""
    if (value := activation.traits.rational(x)) is not None:
        return value
    if not _is_finite(x):
        return x
    ball = _PARTIAL_FUNCTIONS.get(activation, activation.traits.ball)(arb(x))
    if not ball.is_finite() or (activation is Activation.EXP and not ball < _LARGEST_VALUE):
        return arb.nan()
    return to_number(to_fraction(ball)) if ball.is_exact() else ball


def _is_finite(x: Number) -> bool:
    return isinstance(x, fmpq) or bool(x.is_finite())


def _to_integer(node: ir.ToInteger, x: Number) -> Number:
    if not _is_finite(x):
        return x
    ends = (x,) if isinstance(x, fmpq) else (x.lower(), x.upper())
    least, *others = {(round if node.is_nearest else math.ceil)(midpoint(end)) for end in ends}
    if others or (not isinstance(x, fmpq) and not node.is_nearest and x.contains(least)):
        raise IndefiniteError("an irrational number is too close to where it would round the other way")
    return fmpq(least)


def _smooth(node: ir.Smooth, x: list[Number]) -> list[Number]:
    if node.activation is Activation.SQRT and _is_sum_of_squares(node.args[0]):
        # Its ball may reach below zero, as for the current at the open end of a line.
        x = [value if isinstance(value, fmpq) else value.nonnegative_part() for value in x]
    return [activation_value(node.activation, value) for value in x]


def _is_sum_of_squares(node: ir.Node) -> bool:
    squares = (isinstance(arg, ir.Smooth) and arg.activation is Activation.SQUARE for arg in node.args)
    return isinstance(node, ir.Add) and all(squares)


def _scale(node: ir.Scale, x: list[Number]) -> list[Number]:
    factor_ball = arb(1, float(ir.IRRATIONAL_RADIUS)) if node.irrational else 1
    return [value * factor * factor_ball for value, factor in zip(x, node.factors.numbers, strict=True)]


def _softmax(node: ir.Softmax, x: list[Number]) -> list[Number]:
    total = sum((arb(value).exp() for value in x), arb(0)).log()
    return [value - total if node.log else (value - total).exp() for value in x]


def _argmax(node: ir.ArgMax, scores: list[Number]) -> list[Number]:
    winner, *challengers = node.tie_order
    for challenger in challengers:
        winner = challenger if _is_above(scores[challenger], scores[winner]) else winner
    return [node.values.numbers[winner]]


def _replay(node: ir.ModelCall, feed: list[Number]) -> list[Number]:
    """Runs the model in its runtime, on the feed rounded to the model's input types."""
    rounded = []
    for kind, value in zip(node.runtime.input_types, feed, strict=True):
        ends = (value,) if isinstance(value, fmpq) else (value.lower(), value.upper())
        results = {kind.round(midpoint(end)) for end in ends}
        if len(results) > 1:
            raise IndefiniteError("an irrational input is too close to a rounding boundary")
        rounded.append(results.pop())
    outputs = node.runtime.run(np.array([rounded]))[0].tolist()
    if not all(map(math.isfinite, outputs)):
        raise IndefiniteError("the model returns NaN or infinity")
    return [to_number(value) for value in outputs]


def _power_flow(node: ir.PowerFlow, feed: list[Number]) -> list[Number]:
    """Encloses the solution, to about twelve digits."""
    margin = node.solver.requirement.margin
    if not all(value > 0 for value in enclose_from([margin.output], {margin.input: feed})[0]):
        return [arb.nan()] * node.size
    centres = np.array([float(midpoint(value)) for value in feed])
    radii = np.array(
        [float((arb(value) - x).abs_upper()) for value, x in zip(feed, centres.tolist(), strict=True)]
    )
    feeds = np.nextafter(centres - 2 * radii, -math.inf), np.nextafter(centres + 2 * radii, math.inf)
    low, high = node.solver.enclose(feeds)
    return [arb(a).union(arb(b)) for a, b in zip(low.tolist(), high.tolist(), strict=True)]


_OPERATIONS: dict[type[ir.Node], Callable[..., list[Number]]] = {
    ir.Constant: lambda node: node.values.numbers,
    ir.Gather: ir.Gather.pick,
    ir.Linear: lambda node, x: node.weights.times_exactly(x),
    ir.Scale: _scale,
    ir.Add: lambda node, x, y: [a + b for a, b in zip(x, y, strict=True)],
    ir.Round: lambda node, x: x,
    ir.SoftmaxScores: lambda node, x: x,
    ir.Max: lambda node, x, y: [*map(_larger, x, y)],
    ir.Min: lambda node, x, y: [-_larger(-a, -b) for a, b in zip(x, y, strict=True)],
    ir.Leaky: lambda node, x: [
        _larger(a, 0 * a) - s * _larger(-a, 0 * a) for a, s in zip(x, node.slopes.numbers, strict=True)
    ],
    ir.Smooth: _smooth,
    ir.Product: lambda node, x, y: [a * b for a, b in zip(x, y, strict=True)],
    ir.ToInteger: lambda node, x: [_to_integer(node, value) for value in x],
    ir.Bounded: lambda node, x: x,
    ir.Inexact: lambda node, x, reference: x,
    ir.Softmax: _softmax,
    ir.ArgMax: _argmax,
    ir.Select: lambda node, test, x, y: [
        a if _is_above(t, 0) else b for t, a, b in zip(test, x, y, strict=True)
    ],
    ir.ModelCall: lambda node, result: result,
    ir.PowerFlow: _power_flow,
}


def enclose(nodes: Sequence[ir.Node], point: Sequence[Fraction], replay: bool = False) -> list[list[Number]]:
    """Encloses each node's entries at the point. With `replay`, each model runs in its runtime."""
    return enclose_from(nodes, {}, replay, point)


def enclose_from(
    nodes: Sequence[ir.Node],
    values: dict[ir.Node, list[Number]],
    replay: bool = False,
    point: Sequence[Fraction] = (),
) -> list[list[Number]]:
    """Does so from the nodes whose values are known, and adds those that it computes."""

    def needs(node: ir.Node) -> tuple[ir.Node, ...]:
        return ir.replay_args(node) if replay else ir.ranked_args(node)

    with high_precision:
        for node in ir.ancestry(nodes, lambda node: () if node in values else needs(node)):
            if node in values:
                continue
            stop_if_overrun()
            if isinstance(node, ir.Input):
                values[node] = [to_number(x) for x in point]
            elif replay and isinstance(node, ir.ModelCall):
                values[node] = _replay(node, values[node.args[1]])
            else:
                values[node] = _OPERATIONS[type(node)](node, *(values[arg] for arg in needs(node)))
    return [values[node] for node in nodes]


def evaluate_exactly(
    nodes: Sequence[ir.Node], point: Sequence[Fraction], replay: bool = False
) -> list[list[Fraction]]:
    """Returns each node's entries at the point as fractions. An irrational one is its ball's midpoint."""
    return [[midpoint(value) for value in entries] for entries in enclose(nodes, point, replay)]
