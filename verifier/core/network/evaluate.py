"""Evaluates a network's real-valued function on batches of points, in float64. No verdict rests on it.

Outside its domain, a partial function has the value of its extension.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from verifier.core.network import ir
from verifier.runtime.arrays import Floats

_BATCH = 4096
"""Points per pass: few enough that a wide layer's values stay in the cache."""


def _softmax(node: ir.Softmax, x: Floats) -> Floats:
    logs: Floats = x - np.logaddexp.reduce(x, axis=1, keepdims=True)
    return logs if node.log else np.exp(logs)


def _argmax(node: ir.ArgMax, scores: Floats) -> Floats:
    order = slice(None, None, -1 if node.last_wins_ties else 1)
    winners: Floats = node.values.nearest[order][scores[:, order].argmax(axis=1), None]
    return winners


def _gather(node: ir.Gather, *parts: Floats) -> Floats:
    return (parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1))[:, node.index]


_OPERATIONS: dict[type[ir.Node], Callable[..., Any]] = {
    ir.Gather: _gather,
    ir.Linear: lambda node, x: node.weights.pattern.times(node.weights.stored.nearest, x),
    ir.Scale: lambda node, x: x * node.factors.nearest,
    ir.Add: lambda node, x, y: x + y,
    ir.Round: lambda node, x: x,
    ir.SoftmaxScores: lambda node, x: x,
    ir.Max: lambda node, x, y: np.maximum(x, y),
    ir.Min: lambda node, x, y: np.minimum(x, y),
    ir.Leaky: lambda node, x: np.where(x > 0, x, x * node.slopes.nearest),
    ir.Smooth: lambda node, x: node.activation.traits.value(x),
    ir.Product: lambda node, x, y: x * y,
    ir.ToInteger: lambda node, x: np.rint(x) if node.is_nearest else np.ceil(x),
    ir.Bounded: lambda node, x: x,
    ir.Inexact: lambda node, x, reference: x,
    ir.Softmax: _softmax,
    ir.ArgMax: _argmax,
    ir.Select: lambda node, test, a, b: np.where(test > 0, a, b),
    ir.ModelCall: lambda node, result, feed: result,
    ir.PowerFlow: lambda node, feed: node.solver.solve(feed),
}


def evaluate(nodes: Sequence[ir.Node], points: Floats, replay: bool = False) -> list[Floats]:
    """Returns each node's values, [points, size], at `points`, [points, inputs].

    With `replay`, each model in the graph runs in its runtime.
    """
    order = ir.ancestry(nodes, ir.replay_args if replay else lambda node: node.args)
    results = [np.empty((len(points), node.size)) for node in nodes]
    for start in range(0, len(points), _BATCH):
        values = evaluate_in_order(order, points[start : start + _BATCH], replay)
        for result, node in zip(results, nodes, strict=True):
            result[start : start + _BATCH] = values[node]
    return results


@np.errstate(all="ignore")
def evaluate_in_order(
    order: Sequence[ir.Node], points: Floats, replay: bool = False
) -> dict[ir.Node, Floats]:
    """Returns the values of all these nodes, each of which comes after its arguments."""
    values: dict[ir.Node, Floats] = {}
    for node in order:
        if isinstance(node, ir.Input):
            values[node] = points
        elif isinstance(node, ir.Constant):
            values[node] = np.broadcast_to(node.values.nearest, (len(points), node.size))
        elif replay and isinstance(node, ir.ModelCall):
            values[node] = node.runtime.run(values[node.args[1]])
        else:
            values[node] = _OPERATIONS[type(node)](node, *(values[arg] for arg in node.args))
    return values
