"""Bounds the size of every number that a network computes, partial sums included, to rule out overflow."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from verifier.core.network import ir
from verifier.core.network.activations import RELATIVE
from verifier.core.network.fusion import first_fused_overflow
from verifier.core.network.intervals import Interval, intervals
from verifier.core.network.layers import ROUND_UP
from verifier.runtime.arrays import Floats

_ROUNDINGS = 64
"""Soundness: more than any operation rounds, apart from the length of a dot product."""


def _linear(node: ir.Linear, x: Floats) -> Floats:
    sums = node.weights.pattern.times(np.abs(node.weights.stored.nearest), x)
    return np.asarray(sums * np.exp(len(x) * node.number_type.roundoff))


_OPERATIONS: dict[type[ir.Node], Callable[..., Any]] = {
    ir.Constant: lambda node: np.abs(node.values.nearest),
    ir.Gather: lambda node, *parts: np.concatenate(parts)[node.index],
    ir.Linear: _linear,
    ir.Scale: lambda node, x: np.abs(node.factors.nearest) * x,
    ir.Add: lambda node, x, y: x + y,
    ir.Round: lambda node, x: x,
    ir.SoftmaxScores: lambda node, x: x,
    ir.Max: lambda node, x, y: np.maximum(x, y),
    ir.Min: lambda node, x, y: np.maximum(x, y),
    ir.Leaky: lambda node, x: np.maximum(np.abs(node.slopes.nearest), 1) * x,
    ir.Smooth: lambda node, x: node.activation.traits.value_bound(x),
    ir.Product: lambda node, x, y: x * y,
    ir.ToInteger: lambda node, x: x + 1,
    ir.Bounded: lambda node, x: np.minimum(x, node.limits),
    ir.Inexact: lambda node, x, reference: x + node.relative * reference + node.absolute,
    ir.Softmax: lambda node, x: np.full(node.size, 2 * x.max() + node.size if node.log else 1.0),
    ir.ArgMax: lambda node, x: np.abs(node.values.nearest).max(keepdims=True),
    ir.Select: lambda node, test, a, b: np.maximum(a, b),
    ir.ModelCall: lambda node, result: result,
}


def grows_freely(node: ir.Node) -> bool:
    """Tells whether the size of its argument says too little about the node's own, as for a reciprocal."""
    is_steep = isinstance(node, ir.Smooth) and node.activation.traits.growth == RELATIVE
    return is_steep or isinstance(node, ir.PowerFlow)


def magnitudes(nodes: Iterable[ir.Node], box: Interval) -> dict[ir.Node, Floats]:
    """Bounds the nodes and their ancestors in size on the box, in either arithmetic."""
    order = ir.ancestry(nodes, ir.value_args)
    ranges = intervals(filter(grows_freely, order), box, deployed=True)
    sizes: dict[ir.Node, Floats] = {}
    with np.errstate(all="ignore"):
        for node in order:
            if isinstance(node, ir.Input) or grows_freely(node):
                low, high = ranges.get(node, box)
                sizes[node] = np.maximum(-low, high)
            else:
                size = _OPERATIONS[type(node)](node, *(sizes[arg] for arg in ir.value_args(node)))
                growth = ROUND_UP + _ROUNDINGS * node.number_type.roundoff
                sizes[node] = size * growth + 2 * _ROUNDINGS * node.number_type.smallest_normal
    return sizes


def first_overflow(nodes: Iterable[ir.Node], box: Interval) -> ir.Node | None:
    """Returns the first node that may overflow its type, fused or not.

    Without one, only a function outside its domain gives NaN or infinity.
    """
    return _first_overflow(tuple(nodes), tuple(box[0].tolist()), tuple(box[1].tolist()))


def overflow_reason(node: ir.Node) -> str:
    return f"{node.label or 'a step'} may overflow {node.number_type.value}"


@lru_cache(maxsize=2)  # The properties of one spec mostly ask the same.
def _first_overflow(
    nodes: tuple[ir.Node, ...], lower: tuple[float, ...], upper: tuple[float, ...]
) -> ir.Node | None:
    sizes = magnitudes(nodes, (np.array(lower), np.array(upper)))
    for node, size in sizes.items():
        inner = [size]
        if isinstance(node, ir.Softmax):
            inner.append(2 * sizes[node.args[0]])
        if isinstance(node, ir.Smooth) and (bound := node.activation.traits.intermediate_bound):
            inner.append(bound(sizes[node.args[0]]))
        if not all(np.all(values < node.number_type.largest) for values in inner):
            return node
    return first_fused_overflow(sizes)
