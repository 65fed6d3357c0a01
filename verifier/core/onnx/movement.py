"""Converts the operators that make constants, read shapes or move entries. None of them rounds."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from verifier.core.network import build
from verifier.core.onnx import limits, tensors
from verifier.core.onnx.call import Converter, NodeCall, OpaqueArgumentError
from verifier.core.onnx.tensors import Opaque, Shape, Symbolic, Tensor, Value, move
from verifier.runtime.errors import BadInputError, UnsupportedModelError


def _required(call: NodeCall, name: str, position: int) -> list[int]:
    values = call.integers(name, position)
    if values is None:
        raise BadInputError(f"'{name}' is missing")
    return values


def _constant(call: NodeCall) -> Value:
    ((name, value),) = call.attributes.items()
    if name == "value":
        return tensors.to_array(value)
    if name.startswith(("value_float", "value_int")):
        return np.array(value, np.float32 if "float" in name else np.int64)
    raise UnsupportedModelError("text and sparse constants are not supported")


def _constant_of_shape(call: NodeCall) -> Value:
    stored = call.attributes.get("value")
    value = np.zeros((), np.float32) if stored is None else tensors.to_array(stored).reshape(())
    return tensors.expand(value, tuple(_required(call, "shape", 0)))


def _range(call: NodeCall) -> Value:
    start, limit, delta = (call.constant(position) for position in range(3))
    if start.dtype.kind != "i":
        raise UnsupportedModelError("it is supported for integers only")
    numbers = range(start.item(), limit.item(), delta.item())
    limits.entries([len(numbers)])
    return np.arange(numbers.start, numbers.stop, numbers.step, dtype=start.dtype)


def _dimensions(call: NodeCall) -> Shape:
    x = call.args[0]
    if not isinstance(x, Opaque):
        return call.tensor().shape
    if x.shape is None:
        raise OpaqueArgumentError
    return x.shape


def _shape(call: NodeCall) -> Value:
    return np.array(_dimensions(call)[call.attributes.get("start") : call.attributes.get("end")], np.int64)


def _reshape(call: NodeCall) -> Value:
    x, target = call.tensor(), _required(call, "shape", 1)
    if min(target, default=0) < -1:
        raise BadInputError(f"{target} is not a shape")
    if not call.attributes.get("allowzero"):
        target = [length or x.shape[axis] for axis, length in enumerate(target)]
    return move(x, lambda entries: entries.reshape(target))


def _flatten(call: NodeCall) -> Value:
    x = call.tensor()
    axis = x.ndim if call.attributes["axis"] == x.ndim else call.axis(x.ndim)
    return move(x, lambda entries: entries.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _squeeze(call: NodeCall) -> Value:
    axes = call.integers("axes", 1)
    if axes == []:
        raise BadInputError("runtimes disagree on whether empty axes mean all or none")
    return move(call.tensor(), lambda entries: entries.squeeze(tuple(axes) if axes else None))


def _unsqueeze(call: NodeCall) -> Value:
    return move(call.tensor(), lambda entries: np.expand_dims(entries, _required(call, "axes", 1)))


def _expand(call: NodeCall) -> Value:
    x = call.tensor()
    return tensors.expand(x, np.broadcast_shapes(x.shape, tuple(_required(call, "shape", 1))))


def _tile(call: NodeCall) -> Value:
    x, repeats = call.tensor(), _required(call, "repeats", 1)
    limits.entries(max(length, 1) * count for length, count in zip(x.shape, repeats, strict=True))
    return move(x, lambda entries: np.tile(entries, repeats))


def _concat(call: NodeCall) -> Value:
    parts = call.alike()
    axis = call.axis(parts[0].ndim)
    limits.entries([sum(part.size for part in parts)])
    values = [value for part in parts if (value := tensors.known(part)) is not None]
    if not any(isinstance(part, Symbolic) for part in parts):
        return np.concatenate(values, axis)
    starts = np.cumsum([0] + [part.size for part in parts])
    limits.require_at_most(int(starts[-1]), limits.MAX_WIDTH, "entries in one layer")
    indices = [np.arange(part.size).reshape(part.shape) + starts[i] for i, part in enumerate(parts)]
    index = np.concatenate(indices, axis)
    node = build.gather([tensors.flat(part) for part in parts if part.size], index)
    folded = np.concatenate(values, axis) if len(values) == len(parts) else None
    return tensors.shaped(node, index.shape, parts[0].dtype, folded)


def _cut(x: Tensor, axis: int, piece: slice) -> Tensor:
    return move(x, lambda entries: entries[(slice(None),) * axis + (piece,)])


def _split(call: NodeCall) -> list[Value]:
    x, count = call.tensor(), call.output_count
    axis = call.axis(x.ndim)
    total, sizes = x.shape[axis], call.integers("split", 1)
    if call.attributes.get("num_outputs", count) != count:
        raise BadInputError(f"it has {count} outputs, but 'num_outputs' says otherwise")
    if not sizes:
        each = -(-total // count) if "num_outputs" in call.attributes else total // count
        sizes = [each] * (count - 1) + [min(each, total - each * (count - 1))]
    if sum(sizes) != total or min(sizes) < 0 or len(sizes) != count:
        raise BadInputError(f"it cannot split {total} entries into {count} parts of sizes {sizes}")
    ends = np.cumsum(sizes)
    return [_cut(x, axis, slice(end - size, end)) for size, end in zip(sizes, ends, strict=True)]


def _slice(call: NodeCall) -> Value:
    x, starts, ends = call.tensor(), _required(call, "starts", 1), _required(call, "ends", 2)
    axes = normalize_axis_tuple(call.integers("axes", 3) or list(range(len(starts))), x.ndim)
    strides = call.integers("steps", 4) or [1] * len(starts)
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        if stride < 0 and end in (2**31 - 1, 2**63 - 1):
            raise UnsupportedModelError("runtimes disagree on a backward slice to the largest integer")
        # Going backwards from before the first entry, ONNX starts at that entry and Python takes nothing.
        x = _cut(x, axis, slice(max(start, -x.shape[axis]), end, stride))
    return x


def _take(call: NodeCall, axis: int) -> Tensor:
    x, chosen = call.tensor(), call.tensor(1)
    axis = normalize_axis_index(axis, x.ndim)
    limits.entries(x.shape[:axis] + chosen.shape + x.shape[axis + 1 :])
    if isinstance(chosen, Symbolic) and tensors.known(chosen) is None:
        from verifier.core.onnx import argmax, indexing

        by_winner = None if (table := tensors.known(x)) is None else argmax.look_up(call, table, chosen, axis)
        return by_winner or indexing.look_up(call, x, chosen, axis)
    return move(x, lambda entries: entries.take(call.indices(1), axis))


def _array_feature_extractor(call: NodeCall) -> Value:
    leading = call.tensor().shape[:-1] or (1,)
    return move(_take(call, -1), lambda entries: entries.reshape(*leading, -1))


def _dropout(call: NodeCall) -> list[Value]:
    training = not call.attributes.get("is_test", 1) or (call.has(2) and call.constant(2).item())
    ratio = call.constant(1).item() if call.has(1) else call.attributes.get("ratio", 0.5)
    if training and ratio:
        raise UnsupportedModelError("in training mode it is random. Export the model after calling eval()")
    return [call.tensor()]


CONVERTERS: dict[str, Converter] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Shape": _shape,
    "Size": lambda call: np.array(math.prod(_dimensions(call)), np.int64),
    "Identity": lambda call: call.tensor(),
    "Dropout": _dropout,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda call: move(call.tensor(), lambda x: x.transpose(call.attributes.get("perm"))),
    "Expand": _expand,
    "Tile": _tile,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Gather": lambda call: _take(call, call.attributes["axis"]),
    "ai.onnx.ml.ArrayFeatureExtractor": _array_feature_extractor,
}
