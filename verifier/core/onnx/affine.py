"""Converts matrix products."""

import math

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.sparse_rationals import matrix_of
from verifier.core.network.weights import sparse_linear
from verifier.core.onnx import limits, tensors
from verifier.core.onnx.call import Converter, NodeCall, require_one_type
from verifier.core.onnx.tensors import Array, Symbolic, Tensor, Value, flat, known, move
from verifier.runtime.arrays import Indices
from verifier.runtime.errors import BadInputError, UnsupportedModelError


def weighted_sums(call: NodeCall, x: Tensor, indices: Indices, weights: Array) -> Symbolic:
    """Sums `weights * x.flat[indices]` over the last axis. A negative index stands for padding."""
    shape = np.broadcast_shapes(indices.shape, weights.shape)
    count = math.prod(shape[:-1])
    limits.require_at_most(count, limits.MAX_WIDTH, "entries in one layer")
    call.counter.add(limits.entries(shape))
    # A certificate's fingerprint tells -0.0 from 0.0.
    is_kept = (indices >= 0) & ((weights != 0) | np.signbit(weights))
    rows = np.arange(count).reshape(*shape[:-1], 1)
    entries = (np.broadcast_to(array, shape)[is_kept] for array in (rows, indices, weights))
    node = sparse_linear(flat(x), count, *entries, **call.origin(x.dtype))
    return tensors.shaped(node, shape[:-1], x.dtype)


def flat_indices(x: Tensor) -> Indices:
    return np.arange(x.size, dtype=np.int64).reshape(x.shape)


def _times_matrix(call: NodeCall, x: Tensor, matrix: Array) -> ir.Node:
    weights = matrix_of(matrix)
    call.counter.add(weights.pattern.count)
    return ir.Linear(size=len(matrix), args=(flat(x),), weights=weights, **call.origin(x.dtype))


def _matrix_product(call: NodeCall, a: Tensor, b: Tensor) -> Symbolic:
    """Multiplies two tensors of floats as MatMul does."""
    require_one_type(a, b)
    if a.dtype.kind != "f":
        raise UnsupportedModelError(f"it is supported for floating-point tensors, not for {a.dtype}")
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise BadInputError(f"it cannot multiply the shapes {list(a.shape)} and {list(b.shape)}")
    weights = known(b)
    if weights is not None and b.ndim == 2 and a.size == a.shape[-1]:
        node = _times_matrix(call, a, weights.T)
        return tensors.shaped(node, (*a.shape[:-1], node.size), a.dtype)
    left, right = (known(a), flat_indices(b)) if weights is None else (flat_indices(a), weights)
    if left is None:
        from verifier.core.onnx import bilinear

        return bilinear.matrix_product(call, a, b)
    if weights is None and a.ndim == 2 and b.size == a.shape[-1]:
        shape = (*b.shape[:-2], len(left), 1) if b.ndim > 1 else (len(left),)
        return tensors.shaped(_times_matrix(call, b, left), shape, a.dtype)
    if b.ndim > 1:
        right = right.swapaxes(-1, -2)
    if a.ndim > 1 and b.ndim > 1:
        left, right = left[..., :, None, :], right[..., None, :, :]
    return weighted_sums(call, b, right, left) if weights is None else weighted_sums(call, a, left, right)


def _gemm(call: NodeCall) -> Value:
    a, b = call.tensor(0), call.tensor(1)
    if b.ndim != 2 or (a.ndim != 2 and call.opset < 29):
        raise BadInputError(f"it needs two matrices, not the shapes {list(a.shape)} and {list(b.shape)}")
    a = move(a, np.matrix_transpose) if call.attributes["transA"] and a.ndim > 1 else a
    b = move(b, np.transpose) if call.attributes["transB"] else b
    product, origin = _matrix_product(call, a, b), call.origin(a.dtype)

    def times(node: ir.Node, name: str) -> ir.Node:
        return node if call.attributes[name] == 1 else build.scale(node, call.attributes[name], **origin)

    node = times(product.flat, "alpha")
    if call.has(2) and call.attributes["beta"]:
        require_one_type(a, call.tensor(2))
        node = build.add(node, times(flat(tensors.expand(call.tensor(2), product.shape)), "beta"), **origin)
    return tensors.shaped(node, product.shape, a.dtype)


CONVERTERS: dict[str, Converter] = {
    "Gemm": _gemm,
    "MatMul": lambda call: _matrix_product(call, call.tensor(0), call.tensor(1)),
}
