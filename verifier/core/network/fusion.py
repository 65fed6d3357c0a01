"""Bounds what a runtime computes when it fuses a dot product with the scalings around it.

The scalings before the product may be applied after it, those after it may be merged into its weights, and
all of them may be multiplied together first. That changes no relative error, but it makes partial results
that the file's own order does not have, and those may overflow or underflow.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from verifier.core.network import ir
from verifier.core.network.activations import Activation
from verifier.core.network.number_types import NumberType
from verifier.runtime.arrays import Floats

FUSED_GELU_ERROR = 2.0**-13
"""Soundness: onnxruntime swaps a written-out Gelu for the true one even if its constants are off by 1e-5."""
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


def _factor(node: ir.Scale) -> float:
    return float(np.abs(node.factors.nearest).max())


def _is_rounded(node: ir.Node) -> bool:
    return node.number_type is not NumberType.EXACT


def continues_run(node: ir.Node) -> bool:
    return isinstance(node, ir.Gather) or (
        _is_rounded(node) and isinstance(node, ir.Scale | ir.Add | ir.Round)
    )


def accumulator_of(number_type: NumberType) -> NumberType:
    """Returns the type in which a fused product is computed. Only its weights are scaled in float16."""
    return NumberType.FLOAT32 if number_type is NumberType.FLOAT16 else number_type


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
            factor = _factor(node)
            least = factor or 1.0
            if factor >= wide.largest / 2:
                return node  # The runtime may work out the factor first, as it does a BatchNormalization's.
        elif isinstance(node, ir.Product) and _is_rounded(node) and len(varying.intersection(args)) == 1:
            # The runtime works out the constant factor. Of its size only an upper bound is known here.
            constant, operand = sorted(args, key=varying.__contains__)
            factor, least, args = float(sizes[constant].max()), wide.smallest_normal, (operand,)
        is_in_run = least is not None or continues_run(node)
        since_product[node] = (
            _joined(node, (since_product[arg] for arg in args)).scaled(factor, least)
            if is_in_run
            else _Run(max(float(size.max()), 1.0))
        )
        if isinstance(node, ir.Linear) and _is_rounded(node):
            before, count, weights = since_product[args[0]], args[0].size, node.weights.stored.nearest
            weight = max(float(weights.max(initial=0)), -float(weights.min(initial=0)))
            growth = max(count * weight, 1.0) * math.exp(count * wide.roundoff)
            with_product[node] = _Run(before.largest * growth, before.least, weight, before.is_scaled)
        elif is_in_run and any(arg in with_product for arg in args):
            runs = (with_product.get(arg, since_product[arg]) for arg in args)
            with_product[node] = _joined(node, runs).scaled(factor, least)
        if (run := with_product.get(node)) and run.is_scaled and (least or isinstance(node, ir.Linear)):
            fits = run.largest * _ROUNDING_MARGIN < wide.largest and run.least >= wide.smallest_normal
            if not fits or (least and run.weight * _ROUNDING_MARGIN >= kind.largest):
                return node
    return None


def may_be_fused_gelu(product: ir.Product, format1: bool = False) -> bool:
    """Tells whether a factor is a shifted and scaled erf or tanh. In format 1, a bare one counts too."""
    factors = [factor for factor in product.args if format1 or not isinstance(factor, ir.Smooth)]
    nodes = ir.ancestry(factors, lambda x: x.args if isinstance(x, ir.Add | ir.Scale | ir.Round) else ())
    return any(isinstance(x, ir.Smooth) and x.activation in (Activation.ERF, Activation.TANH) for x in nodes)
