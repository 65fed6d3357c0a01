"""Converts the Reduce operators. Each makes one entry of every group of entries along its axes."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.node_lowering import SOFTMAX_ROUNDOFFS
from verifier.core.onnx import activations, arithmetic, tensors
from verifier.core.onnx.affine import flat_indices, weighted_sums
from verifier.core.onnx.call import Converter, NodeCall
from verifier.core.onnx.elementary import square_root
from verifier.core.onnx.tensors import LogSumExp, Tensor, Value, flat, move
from verifier.runtime.arrays import Indices
from verifier.runtime.errors import UnsupportedModelError

Axes = tuple[int, ...]


def _groups(x: Tensor, axes: Axes) -> Tensor:
    return move(x, lambda entries: tensors.grouped(entries, axes))


def _columns(x: Tensor, start: int, end: int) -> Tensor:
    return move(x, lambda entries: entries[:, start:end])


def extreme_of_rows(call: NodeCall, largest: bool, rows: Tensor) -> Tensor:
    """Reduces [groups, entries] to [groups, 1] by a balanced tree of pairwise maxima or minima."""
    while (width := rows.shape[1]) > 1:
        # The halves overlap in the middle entry when the width is odd.
        first, second = _columns(rows, 0, (width + 1) // 2), _columns(rows, width // 2, width)
        rows = activations.extreme(call, largest, first, second)
    return rows


def _pairwise(combine: Callable[[ir.Node, ir.Node], ir.Node], x: ir.Node, groups: Indices) -> ir.Node:
    """Reduces each row of `groups`, which holds positions in x, by a balanced tree of `combine`."""
    while half := groups.shape[1] // 2:
        pairs = combine(build.gather([x], groups[:, :half]), build.gather([x], groups[:, half : 2 * half]))
        odd = groups[:, 2 * half :]
        x = build.concat([pairs, build.gather([x], odd)]) if odd.size else pairs
        positions = np.arange(x.size)
        groups = np.hstack([part.reshape(len(groups), -1) for part in np.split(positions, [pairs.size])])
    return build.gather([x], groups)


def _sum(call: NodeCall, x: Tensor, axes: Axes) -> ir.Node:
    return weighted_sums(call, x, tensors.grouped(flat_indices(x), axes), np.ones(1)).node


def _mean(call: NodeCall, x: Tensor, axes: Axes) -> ir.Node:
    total = _sum(call, x, axes)
    call.counter.add_objects(total.size)
    return build.scale(total, Fraction(total.size, x.size), **call.origin(x.dtype))


def _sum_of_sizes(call: NodeCall, x: Tensor, axes: Axes) -> ir.Node:
    sizes = build.absolute(flat(x), **call.origin(x.dtype))
    return _sum(call, tensors.shaped(sizes, x.shape, x.dtype), axes)


def _sum_of_squares(call: NodeCall, x: Tensor, axes: Axes) -> ir.Node:
    return _sum(call, arithmetic.combine(call, "Mul", x, x), axes)


def _length(call: NodeCall, x: Tensor, axes: Axes) -> ir.Node:
    return square_root(_sum_of_squares(call, x, axes), **call.origin(x.dtype))


def _log_sum(call: NodeCall, x: Tensor, axes: Axes) -> ir.Node:
    return build.smooth(_sum(call, x, axes), Activation.LOG, **call.origin(x.dtype))


def _product(call: NodeCall, x: Tensor, axes: Axes) -> ir.Node:
    """Multiplies in pairs, and allows for any other order.

    The order changes no relative error. In any order, a partial product is at most the product of all
    `max(abs(x), 1)`, and so is the factor by which a loss to underflow grows.
    """
    origin, groups = call.origin(x.dtype), tensors.grouped(flat_indices(x), axes)
    multiply = partial(build.product, **origin)
    result = _pairwise(multiply, flat(x), groups)
    if groups.shape[1] <= 2:
        return result
    largest = _pairwise(multiply, build.maximum(build.absolute(flat(x)), 1.0), groups)
    return build.inexact(result, largest, 2 * groups.shape[1] * origin["number_type"].smallest_normal)


def _log_sum_exp(call: NodeCall) -> Value:
    """Converts to exact steps of `a + softplus(b - a)`, with the error of `max + log(sum(exp(x - max)))`."""
    x, axes = call.floats(), _some_axes(call)
    origin, groups = call.origin(x.dtype), tensors.grouped(flat_indices(x), axes)

    def add(a: ir.Node, b: ir.Node) -> ir.Node:
        return build.add(a, build.smooth(build.subtract(b, a), Activation.SOFTPLUS, label=call.label))

    exact, roundoff = _pairwise(add, x.flat, groups), origin["number_type"].roundoff
    error = (SOFTMAX_ROUNDOFFS + 2 * groups.shape[1]) * roundoff
    node = build.cast(build.inexact(exact, exact, 2 * roundoff, error), **origin)
    index = np.arange(node.size).reshape(_shape(call, axes))
    return LogSumExp(node, index, x.dtype, scores=x, axes=axes)


def _some_axes(call: NodeCall) -> Axes:
    axes = call.reduced_axes()
    if not axes and call.attributes.get("noop_with_empty_axes"):
        raise UnsupportedModelError("without axes, runtimes disagree on whether it changes its input")
    return axes


def _shape(call: NodeCall, axes: Axes) -> tensors.Shape:
    return tensors.reduced_shape(call.tensor().shape, axes, call.attributes["keepdims"])


def _of_floats(reduce: Callable[[NodeCall, Tensor, Axes], ir.Node], call: NodeCall) -> Value:
    x, axes = replace(call.floats(), folded=None), _some_axes(call)
    return tensors.shaped(reduce(call, x, axes), _shape(call, axes), x.dtype)


def _plain(
    reduce: Callable[[NodeCall, Tensor, Axes], ir.Node],
    of_integers: Callable[..., Any] | None,
    call: NodeCall,
) -> Value:
    """Converts a reduction that leaves a single entry as it is."""
    x, axes = call.tensor(), call.reduced_axes()
    if not axes:
        return x
    if x.dtype.kind == "i" and of_integers is not None:
        return np.asarray(of_integers(call.constant(0), axes, x.dtype, keepdims=call.attributes["keepdims"]))
    return _of_floats(reduce, call)


def _extreme(largest: bool, call: NodeCall) -> Value:
    axes = call.reduced_axes()
    rows = extreme_of_rows(call, largest, _groups(call.tensor(), axes))
    return move(rows, lambda entries: entries.reshape(_shape(call, axes)))


CONVERTERS: dict[str, Converter] = {
    "ReduceSum": partial(_plain, _sum, np.sum),
    "ReduceMean": partial(_plain, _mean, None),
    "ReduceProd": partial(_plain, _product, np.prod),
    "ReduceMax": partial(_extreme, True),
    "ReduceMin": partial(_extreme, False),
    "ReduceL1": partial(_of_floats, _sum_of_sizes),
    "ReduceL2": partial(_of_floats, _length),
    "ReduceSumSquare": partial(_of_floats, _sum_of_squares),
    "ReduceLogSum": partial(_of_floats, _log_sum),
    "ReduceLogSumExp": _log_sum_exp,
}
