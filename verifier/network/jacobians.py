"""Reverse-mode differentiation of a network's real-valued function, in float64. No verdict rests on it.

A kink has the slope of one of its sides, a jump has none, and a power flow has that of its unrolled network.
An adjoint holds the slopes of the chosen outputs along a node's entries, as [points, outputs, entries].
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate_in_order
from verifier.runtime.arrays import Floats, Indices

_STEEPEST = 1e100
"""Stands for an infinite slope, which would give NaN with an adjoint of zero."""

_SLOPES: dict[type[ir.Node], Callable[..., tuple[Any, ...]]] = {
    ir.Scale: lambda node, x: (node.factors.nearest,),
    ir.Max: lambda node, x, y: (x > y, x <= y),
    ir.Min: lambda node, x, y: (x <= y, x > y),
    ir.Leaky: lambda node, x: (np.where(x > 0, 1, node.slopes.nearest),),
    ir.Smooth: lambda node, x: (_finite(node.activation.traits.slope(x)),),
    ir.Product: lambda node, x, y: (_finite(y), _finite(x)),
    ir.Select: lambda node, test, a, b: (np.zeros(1), test > 0, ~(test > 0)),
}
"""For nodes that work entry by entry: the slope along each argument."""


class Jacobians:
    """Evaluates one node, and differentiates chosen entries of it."""

    def __init__(self, output: ir.Node, input: ir.Input) -> None:
        self._output, self._input, self._order = output, input, ir.ancestry([output])
        self._with_unrolled = ir.ancestry([output], lambda node: (*node.args, *_sources(node)))

    def values(self, points: Floats) -> Floats:
        return evaluate_in_order(self._order, points)[self._output]

    def linearised(self, points: Floats) -> tuple[Floats, Callable[[Indices], Floats]]:
        """Returns the values, and a function from [points, outputs] of positions to those entries' slopes."""
        values = evaluate_in_order(self._with_unrolled, points)
        return values[self._output], partial(self._slopes, values)

    def with_pullback(self, points: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """Returns the values, and a function from weights on them to the slopes of their weighted sum."""
        values = evaluate_in_order(self._with_unrolled, points)
        return values[self._output], lambda weights: self._pulled_back(values, weights[:, None])[:, 0]

    def _slopes(self, values: dict[ir.Node, Floats], entries: Indices) -> Floats:
        return self._pulled_back(values, (entries[..., None] == np.arange(self._output.size)).astype(float))

    @np.errstate(all="ignore")
    def _pulled_back(self, values: dict[ir.Node, Floats], adjoint: Floats) -> Floats:
        adjoints = {self._output: adjoint}
        for node in reversed(self._with_unrolled):
            if node in adjoints and _sources(node):
                for source, part in _passed_back(node, adjoints.pop(node), values):
                    adjoints[source] = adjoints[source] + part if source in adjoints else part
        return _finite(adjoints.get(self._input, np.zeros((*adjoint.shape[:2], self._input.size))))


def _sources(node: ir.Node) -> tuple[ir.Node, ...]:
    """Returns the nodes along which this one has slopes."""
    if isinstance(node, ir.PowerFlow):
        return (node.approximation,)
    if isinstance(node, ir.ModelCall | ir.Inexact):
        return node.args[:1]
    return () if isinstance(node, ir.ArgMax | ir.ToInteger) else node.args


def _passed_back(
    node: ir.Node, adjoint: Floats, values: dict[ir.Node, Floats]
) -> Iterator[tuple[ir.Node, Floats]]:
    """Yields what the node adds to the adjoints of its sources."""
    if isinstance(node, ir.Gather):
        start = 0
        for arg in node.args:
            own = np.flatnonzero((node.index >= start) & (node.index < start + arg.size))
            if not isinstance(arg, ir.Constant) and (part := adjoint[..., own]).any():
                yield arg, _scattered(part, node.index[own] - start, arg.size)
            start += arg.size
    elif isinstance(node, ir.Linear):
        flat = node.weights.pattern.transposed_times(
            node.weights.stored.nearest, adjoint.reshape(math.prod(adjoint.shape[:2]), node.size)
        )
        yield node.args[0], flat.reshape(*adjoint.shape[:2], node.args[0].size)
    elif isinstance(node, ir.Softmax) and node.log:
        yield node.args[0], adjoint - np.exp(values[node])[:, None] * adjoint.sum(axis=2, keepdims=True)
    elif isinstance(node, ir.Softmax):
        weighted = adjoint * values[node][:, None]
        yield node.args[0], weighted - values[node][:, None] * weighted.sum(axis=2, keepdims=True)
    elif type(node) in _SLOPES:
        for arg, slope in zip(node.args, _SLOPES[type(node)](node, *map(values.get, node.args)), strict=True):
            if not isinstance(arg, ir.Constant):
                yield arg, adjoint * slope[..., None, :]
    else:
        yield from ((source, adjoint) for source in _sources(node))


def _scattered(part: Floats, positions: Indices, size: int) -> Floats:
    total = np.zeros((*part.shape[:2], size))
    if np.bincount(positions).max() == 1:
        total[..., positions] = part
    else:
        np.add.at(total.T, positions, part.T)
    return total


def _finite(slopes: Floats) -> Floats:
    return slopes if np.isfinite(slopes).all() else np.nan_to_num(slopes).clip(-_STEEPEST, _STEEPEST)
