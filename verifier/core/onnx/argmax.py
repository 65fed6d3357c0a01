"""Converts Softmax and ArgMax, and the integer operations and look-ups that follow an ArgMax."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.rationals import Rationals
from verifier.core.onnx import limits, tensors
from verifier.core.onnx.call import Converter, NodeCall
from verifier.core.onnx.tensors import Array, LogSumExp, Symbolic, Value


def groups(call: NodeCall, x: Symbolic, axes: Sequence[int]) -> list[ir.Node]:
    """Returns one node for each group of scores along the axes."""
    rows = tensors.grouped(x.index, axes)
    limits.require_at_most(len(rows), limits.MAX_GROUPS, "separate groups of scores")
    call.counter.add_objects(len(rows))
    return [replace(x, index=row).flat for row in rows]


def softmax(call: NodeCall, x: Symbolic, axes: Sequence[int], log: bool) -> Symbolic:
    """Applies Softmax, or with `log` LogSoftmax, to each group of entries along these axes."""
    parts = [build.softmax(group, log, **call.origin(x.dtype)) for group in groups(call, x, axes)]
    indices = tensors.grouped(np.arange(x.size).reshape(x.shape), axes)
    return Symbolic(build.concat(parts), np.argsort(indices.ravel()).reshape(x.shape), x.dtype)


def _softmax(call: NodeCall) -> Value:
    x = call.floats()
    axis = call.axis(x.ndim)
    # Before opset 13, the tensor is first flattened to a matrix at the axis.
    axes = [axis] if call.opset >= 13 else range(axis, x.ndim)
    return softmax(call, x, axes, log=call.operator == "LogSoftmax")


def as_log_softmax(call: NodeCall) -> Symbolic | None:
    """Reads a Sub as `z - ReduceLogSumExp(z)`, if it is that."""
    total = call.args[1]
    if not isinstance(total, LogSumExp):
        return None
    x, scores, axes = call.floats(), total.scores, total.axes
    aligned = (1,) * (x.ndim - total.ndim) + total.shape == tensors.reduced_shape(x.shape, axes, True)
    is_unmoved = np.array_equal(total.index.ravel(), np.arange(total.node.size))
    is_same = (x.shape, x.dtype) == (scores.shape, scores.dtype) and tensors.same(x.flat, scores.flat)
    if aligned and is_unmoved and is_same:
        return softmax(call, x, axes, log=True)
    return None


def _as_two_class_softmax(scores: ir.Node) -> ir.Node:
    """Rewrites `(1 - sigmoid(z), sigmoid(z))` as the Softmax of `(0, z)`, whose argmax is linear in z."""
    match scores:
        case ir.Gather(
            args=(
                ir.Add(args=(one, ir.Scale(args=(negated,)) as negation)),
                ir.Smooth(activation=Activation.SIGMOID, size=1) as sigmoid,
            )
        ) if (
            negated is sigmoid
            and scores.index.tolist() == [0, 1]
            and tensors.is_constant(one, 1)
            and negation.factors.fractions[0] == -1
        ):
            logits = build.concat([build.constant(0.0, 1), sigmoid.args[0]])
            return build.softmax(logits, number_type=sigmoid.number_type, label=sigmoid.label)
    return scores


def _argmax(call: NodeCall) -> Value:
    x = tensors.symbolic(call.tensor())
    axes, last = [call.axis(x.ndim)], bool(call.attributes.get("select_last_index"))
    parts = []
    for scores in groups(call, x, axes):
        ranked = _as_two_class_softmax(scores) if call.operator == "ArgMax" else build.scale(scores, -1.0)
        parts.append(build.argmax(ranked, np.arange(scores.size, dtype=float), last, call.label))
    shape = tensors.reduced_shape(x.shape, axes, call.attributes["keepdims"])
    return tensors.shaped(build.concat(parts), shape, np.dtype(np.int64))


def _argmax_nodes(call: NodeCall, x: Symbolic) -> list[tuple[ir.ArgMax, Array]] | None:
    """Returns the ArgMax behind each entry of an integer tensor, with its possible values, or None."""
    if x.dtype.kind == "f" or not isinstance(x.node, ir.ArgMax | ir.Gather):
        return None
    limits.require_at_most(x.size, limits.MAX_GROUPS, "integers that depend on the input")
    found = []
    for index in x.index.ravel():
        node = replace(x, index=np.array([index])).flat
        if not isinstance(node, ir.ArgMax):
            return None
        call.counter.add_objects(node.values.shape[0])
        found.append((node, np.array([int(value) for value in node.values.fractions], x.dtype)))
    return found or None


def _with_values(node: ir.ArgMax, values: Array) -> ir.Node:
    return replace(node, values=Rationals(tensors.exact(values)))


def relabel(call: NodeCall, x: Symbolic, change: Callable[[Array, int], Array]) -> Symbolic | None:
    """Applies `change(values, position)` to each ArgMax's possible values. None unless `x` is ArgMaxes."""
    if (found := _argmax_nodes(call, x)) is None:
        return None
    tables = [change(values, position) for position, (_, values) in enumerate(found)]
    parts = [_with_values(node, table) for (node, _), table in zip(found, tables, strict=True)]
    return tensors.shaped(build.concat(parts), x.shape, tables[0].dtype)


def look_up(call: NodeCall, table: Array, chosen: Symbolic, axis: int) -> Symbolic | None:
    """Converts `table.take(chosen, axis)`, if each entry of `chosen` is an ArgMax."""
    if (found := _argmax_nodes(call, chosen)) is None:
        return None
    before, after = table.shape[:axis], table.shape[axis + 1 :]
    call.counter.add_objects(table.size * len(found))
    parts = [
        _with_values(node, table[outer][(values, *inner)])
        for outer in np.ndindex(before)
        for node, values in found
        for inner in np.ndindex(after)
    ]
    return tensors.shaped(build.concat(parts), before + chosen.shape + after, table.dtype)


CONVERTERS: dict[str, Converter] = {
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "ArgMax": _argmax,
    "ArgMin": _argmax,
}
