"""Converts a matrix product of which neither factor is stored, as in a quadratic form or in attention."""

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.weights import sparse_linear
from verifier.core.onnx import arithmetic, tensors
from verifier.core.onnx.call import NodeCall
from verifier.core.onnx.tensors import Symbolic, Tensor, flat, move


def matrix_product(call: NodeCall, a: Tensor, b: Tensor) -> Symbolic:
    """Converts `a @ b` to sums of products of entries."""
    is_matrices = a.ndim > 1 and b.ndim > 1
    left = move(a, lambda entries: entries[..., :, None, :]) if is_matrices else a
    right = move(b, np.matrix_transpose) if b.ndim > 1 else b
    right = move(right, lambda entries: entries[..., None, :, :]) if is_matrices else right
    terms = arithmetic.combine(call, "Mul", *tensors.broadcast(left, right))
    origin, length, columns = call.origin(a.dtype), a.shape[-1], np.arange(terms.size)
    call.counter.add(terms.size)
    sums = sparse_linear(flat(terms), terms.size // length, columns // length, columns, 1.0, **origin)
    if (factors := np.abs([*_scalings(flat(a)), *_scalings(flat(b))])).any():
        # onnxruntime may apply these factors last. The sums are then larger, or lose more to underflow.
        unscaled = build.scale(sums, 1 / np.minimum(factors[factors > 0], 1).prod(), **origin)
        loss = 4 * length * origin["number_type"].smallest_normal * np.maximum(factors, 1).prod()
        sums = build.inexact(sums, unscaled, 0.0, float(loss))
    return tensors.shaped(sums, terms.shape[:-1], a.dtype)


def _scalings(x: ir.Node) -> list[float]:
    """Lists the scalars by which x has last been multiplied."""
    chain = ir.ancestry(
        [x], lambda node: node.args if isinstance(node, ir.Gather | ir.Round | ir.Scale) else ()
    )
    factors = (node.factors.nearest for node in chain if isinstance(node, ir.Scale))
    return [float(values[0]) for values in factors if np.all(values == values[0])]
