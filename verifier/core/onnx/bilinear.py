"""Converts a matrix product of which neither factor is stored, as in a quadratic form or in attention."""

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.fusion import as_scaling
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
    if scalars := [*_scalars(flat(a)), *_scalars(flat(b))]:
        # onnxruntime may apply these factors last. The sums then lose more to underflow.
        loss = 4 * length * origin["number_type"].smallest_normal * np.maximum(scalars, 1).prod()
        sums = build.inexact(sums, sums, 0.0, float(loss))
    return tensors.shaped(sums, terms.shape[:-1], a.dtype)


def _scalars(x: ir.Node) -> list[float]:
    """Bounds the size of each scalar by which x has last been multiplied."""

    def earlier(node: ir.Node) -> tuple[ir.Node, ...]:
        if scaling := as_scaling(node):
            return (scaling.operand,)
        return node.args if isinstance(node, ir.Gather | ir.Round) else ()

    scalings = filter(None, map(as_scaling, ir.ancestry([x], earlier)))
    return [float(most[0]) for _, _, most in scalings if np.all(most == most[0])]
