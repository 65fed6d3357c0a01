"""Bounds what a runtime computes when it fuses a dot product with the scalings around it.

The scalings before the product may be applied after it, those after it may be merged into its weights, and
all of them may be multiplied together first. That changes no relative error, but it makes partial results
that the file's own order does not have, and those may overflow or underflow. A factor need not be stored:
the runtime first works out whatever does not depend on the input.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from verifier.core.network import ir
from verifier.core.network.activations import Activation
from verifier.core.network.intervals import intervals
from verifier.core.network.number_types import NumberType
from verifier.runtime.arrays import Floats

_ROUNDING_MARGIN = 1.01
"""Soundness: covers the few roundings of a partial result that the bounds below leave out."""


class _Run(NamedTuple):
    """Bounds over all orders of a run of operations."""

    largest: float
    """An upper bound on the size of a partial result, with or without the run's input."""
    least: float = 1.0
    """A lower bound on the size of a product of scalings."""
    weight: float = 0.0
    """An upper bound on the size of a weight with the scalings multiplied in."""
    is_scaled: bool = False

    def scaled(self, most: float, least: float | None) -> "_Run":
        """Returns the bounds after a factor of this size. `least` is None where there is no factor."""
        if least is None:
            return self
        gain = max(most, 1.0)
        return _Run(self.largest * gain, self.least * min(least, 1.0), self.weight * gain, True)


def _joined(node: ir.Node, runs: Iterable[_Run]) -> _Run:
    largest, least, weight, is_scaled = zip(*runs, strict=True)
    total = sum(largest) if isinstance(node, ir.Add) else max(largest)
    return _Run(total, min(least), max(weight), any(is_scaled))


class Scaling(NamedTuple):
    """A node that multiplies each entry of its operand by a factor."""

    operand: ir.Node
    least: Floats
    """With `most`, bounds on the size of each entry's factor."""
    most: Floats


def _varies(node: ir.Node) -> bool:
    """Tells whether it depends on the input. The first path that leads there ends the search."""
    waiting, seen = [node], {node}
    while waiting and not isinstance(waiting[-1], ir.Input):
        new = [arg for arg in waiting.pop().args if arg not in seen]
        seen.update(new)
        waiting += new
    return bool(waiting)


def as_scaling(node: ir.Node) -> Scaling | None:
    """Reads the node as a product with a stored or a computed constant, if it is one."""
    if isinstance(node, ir.Scale):
        sizes = np.abs(node.factors.nearest)
        return Scaling(node.args[0], sizes, sizes)
    if isinstance(node, ir.Product) and _is_rounded(node):
        for operand, factor in (node.args, node.args[::-1]):
            if not _varies(factor):
                low, high = intervals([factor], (np.zeros(0), np.zeros(0)), deployed=True)[factor]
                most = np.minimum(np.maximum(-low, high), node.number_type.largest)
                return Scaling(operand, np.maximum(np.maximum(low, -high), 0), most)
    return None


def _is_rounded(node: ir.Node) -> bool:
    return node.number_type is not NumberType.EXACT


def _continues_run(node: ir.Node) -> bool:
    return isinstance(node, ir.Gather) or (
        _is_rounded(node) and isinstance(node, ir.Scale | ir.Add | ir.Round)
    )


def accumulator_of(number_type: NumberType) -> NumberType:
    """Returns the type in which a fused product is computed. Only its weights are scaled in float16."""
    return NumberType.FLOAT32 if number_type is NumberType.FLOAT16 else number_type


def _before_sum(terms: ir.Node, runs: Mapping[ir.Node, _Run]) -> _Run:
    """Bounds the run before a dot product. If it sums products, the scalings of both factors belong to it."""
    is_square = isinstance(terms, ir.Smooth) and terms.activation is Activation.SQUARE
    if runs[terms].is_scaled or not (_is_rounded(terms) and (is_square or isinstance(terms, ir.Product))):
        return runs[terms]
    x, y = runs[terms.args[0]], runs[terms.args[-1]]
    return _Run(x.largest * y.largest, x.least * y.least, 0.0, x.is_scaled or y.is_scaled)


def first_fused_overflow(sizes: Mapping[ir.Node, Floats]) -> ir.Node | None:
    """Returns the first node at which fusing might leave the range of the number type.

    `sizes` bounds each node in the file's own order, and lists it after its arguments.
    """
    if not any(isinstance(node, ir.Scale | ir.Product) and _is_rounded(node) for node in sizes):
        return None
    since_product: dict[ir.Node, _Run] = {}  # The run up to each node, without any dot product.
    with_product: dict[ir.Node, _Run] = {}  # The same with the last dot product, and the run before that.
    varying: set[ir.Node] = set()
    for node, size in sizes.items():
        kind, wide, args = node.number_type, accumulator_of(node.number_type), ir.value_args(node)
        if isinstance(node, ir.Input) or not varying.isdisjoint(args):
            varying.add(node)
        factor, least = 1.0, None
        if isinstance(node, ir.Scale) and _is_rounded(node):
            factor = float(np.abs(node.factors.nearest).max())
            least = factor or 1.0
            if factor >= wide.largest / 2:
                return node  # The runtime may work out the factor first, as it does a BatchNormalization's.
        elif len(varying.intersection(args)) == 1 and _is_rounded(node) and (scaling := as_scaling(node)):
            factor, least = float(scaling.most.max()), max(float(scaling.least.max()), wide.smallest_normal)
            args = (scaling.operand,)
        is_in_run = least is not None or _continues_run(node)
        since_product[node] = (
            _joined(node, (since_product[arg] for arg in args)).scaled(factor, least)
            if is_in_run
            else _Run(max(float(size.max()), 1.0))
        )
        if isinstance(node, ir.Linear) and _is_rounded(node):
            before, count = _before_sum(args[0], since_product), args[0].size
            weights = node.weights.stored.nearest
            weight = max(float(weights.max(initial=0)), -float(weights.min(initial=0)))
            growth = max(count * weight, 1.0) * math.exp(count * wide.roundoff)
            with_product[node] = _Run(before.largest * growth, before.least, weight, before.is_scaled)
        elif isinstance(node, ir.Inexact) and args[0] in with_product:
            with_product[node] = with_product[args[0]]
        elif is_in_run and any(arg in with_product for arg in args):
            runs = (with_product.get(arg, since_product[arg]) for arg in args)
            with_product[node] = _joined(node, runs).scaled(factor, least)
        if (run := with_product.get(node)) and run.is_scaled and (least or isinstance(node, ir.Linear)):
            fits = run.largest * _ROUNDING_MARGIN < wide.largest and run.least >= wide.smallest_normal
            if not fits or (least and run.weight * _ROUNDING_MARGIN >= kind.largest):
                return node
    return None


def scaling_before(product: ir.Linear) -> float:
    """Bounds the factor that may be moved behind the product, where it multiplies any loss to underflow."""
    factors: dict[ir.Node, float] = {}

    def earlier(node: ir.Node) -> tuple[ir.Node, ...]:
        if _is_rounded(node) and (scaling := as_scaling(node)):
            factors[node] = max(float(scaling.most.max()), 1.0)
            return (scaling.operand,)
        return node.args if _continues_run(node) else ()

    gains: dict[ir.Node, float] = {}
    for node in ir.ancestry(product.args, earlier):
        gains[node] = max((gains[arg] for arg in earlier(node)), default=1.0) * factors.get(node, 1.0)
    return gains[product.args[0]]
