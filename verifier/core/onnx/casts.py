"""Converts casts, with each rounding that a runtime may make on the way."""

from dataclasses import replace

import numpy as np

from verifier.core.network import build, ir
from verifier.core.onnx import integers, tensors
from verifier.core.onnx.call import Converter, NodeCall, OpaqueArgumentError
from verifier.core.onnx.tensors import Array, DType, Opaque, Symbolic, Tensor, Value
from verifier.runtime.errors import BadInputError, UnsupportedModelError


def _convert(values: Array, dtype: DType) -> Array:
    if values.dtype.kind == "f" and dtype.kind in "iu":
        whole, span = np.trunc(values.astype(np.float64)), np.iinfo(dtype)
        if not ((whole >= span.min) & (whole < span.max + 1)).all():
            raise BadInputError(f"a value does not fit {dtype}")
    result = values.astype(dtype)
    if dtype == np.float16 and not np.array_equal(result, values.astype(np.float32).astype(dtype), True):
        raise UnsupportedModelError("its result depends on whether the runtime goes through float32")
    return result


def cast(call: NodeCall, x: Tensor, dtype: DType) -> Tensor:
    """Converts a tensor to another type, with the rounding that this takes."""
    if x.dtype == dtype:
        return x
    if not isinstance(x, Symbolic) or (dtype.kind != "f" and x.folded is not None):
        return _convert(call.constant(0), dtype)
    from verifier.core.onnx import argmax

    if relabelled := argmax.relabel(call, x, lambda values, _: _convert(values, dtype)):
        return relabelled
    folded = None if x.folded is None else _convert(x.folded, dtype)
    # numpy calls int64 to float64 safe, although it rounds.
    if np.can_cast(x.dtype, dtype) and x.dtype.itemsize < dtype.itemsize + (x.dtype.kind == "b"):
        widened = _optionally_rounded(x.node, call) if x.dtype == np.float16 else x.node
        return replace(x, node=widened, dtype=dtype, folded=folded)
    if dtype.kind == "b":
        return tensors.shaped(_is_nonzero(x, call.label), x.shape, dtype)
    if dtype.kind != "f":
        whole = _truncated(x.flat, call.label) if x.dtype.kind == "f" else x.flat
        return integers.varying(call, whole, x.shape, dtype)
    rounded = x.flat
    if dtype == np.float16 and x.dtype != np.float32:
        # A runtime may round twice, by way of float32.
        rounded = build.cast(rounded, **call.origin(np.dtype(np.float32)))
    rounded = build.cast(rounded, **call.origin(dtype))
    return tensors.shaped(rounded, x.shape, dtype, None if folded is None else folded[x.index])


def _is_nonzero(x: Symbolic, label: str) -> ir.Node:
    """Compares an integer with a half, so that no bound has to decide a tie."""
    gap = 0.0 if x.dtype.kind == "f" else 0.5
    return build.select(build.add(build.absolute(x.flat), -gap), 1.0, 0.0, label)


def _truncated(x: ir.Node, label: str) -> ir.Node:
    """Rounds towards zero."""
    above, below = build.maximum(x, 0.0, label=label), build.minimum(x, 0.0, label=label)
    return build.add(build.floor(above, label=label), build.ceil(below, label=label))


def _optionally_rounded(node: ir.Node, call: NodeCall) -> ir.Node:
    """Adds a float16 rounding: a runtime that computes in float32 may round for one consumer only.

    The rounding goes inside a clip, which gives the same numbers and keeps its limits exact.
    """
    clips = []
    while isinstance(node, ir.Max | ir.Min) and isinstance(node.args[1], ir.Constant):
        clips.append(node)
        node = node.args[0]
    node = build.cast(node, **call.origin(np.dtype(np.float16)))
    for clip in reversed(clips):
        node = replace(clip, args=(node, clip.args[1]))
    return node


def _cast_like(call: NodeCall) -> Value:
    like = call.args[1]
    dtype = like.dtype if isinstance(like, Opaque) else call.tensor(1).dtype
    if dtype is None:
        raise OpaqueArgumentError
    return cast(call, call.tensor(), dtype)


CONVERTERS: dict[str, Converter] = {
    "Cast": lambda call: cast(call, call.tensor(), tensors.dtype_of(call.attributes["to"])),
    "CastLike": _cast_like,
}
