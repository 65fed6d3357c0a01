"""Finds the constant factors before a matrix product, which a runtime may apply after it.

A factor need not be stored: the runtime first works out whatever does not depend on the input.
"""

from typing import NamedTuple

import numpy as np

from verifier.core.network import ir
from verifier.core.network.fusion import continues_run
from verifier.core.network.intervals import intervals
from verifier.core.network.number_types import NumberType
from verifier.runtime.arrays import Floats


class Scaling(NamedTuple):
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
    if isinstance(node, ir.Product) and node.number_type is not NumberType.EXACT:
        for operand, factor in (node.args, node.args[::-1]):
            if not _varies(factor):
                low, high = intervals([factor], (np.zeros(0), np.zeros(0)), deployed=True)[factor]
                most = np.minimum(np.maximum(-low, high), node.number_type.largest)
                return Scaling(operand, np.maximum(np.maximum(low, -high), 0), most)
    return None


def scaling_before(product: ir.Linear) -> float:
    """Bounds the factor that may be moved behind the product, where it multiplies any loss to underflow."""
    factors: dict[ir.Node, float] = {}

    def earlier(node: ir.Node) -> tuple[ir.Node, ...]:
        if node.number_type is not NumberType.EXACT and (scaling := as_scaling(node)):
            factors[node] = max(float(scaling.most.max()), 1.0)
            return (scaling.operand,)
        return node.args if continues_run(node) else ()

    gains: dict[ir.Node, float] = {}
    for node in ir.ancestry(product.args, earlier):
        gains[node] = max((gains[arg] for arg in earlier(node)), default=1.0) * factors.get(node, 1.0)
    return gains[product.args[0]]
