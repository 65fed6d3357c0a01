"""Converts pools: an average to one sparse matrix, and a maximum to a tree of pairwise maxima."""

import math

import numpy as np

from verifier.core.network import build
from verifier.core.onnx import convolution, tensors
from verifier.core.onnx.affine import weighted_sums
from verifier.core.onnx.call import Converter, NodeCall
from verifier.core.onnx.composition import Steps
from verifier.core.onnx.reductions import extreme_of_rows
from verifier.core.onnx.tensors import Value, move
from verifier.runtime.arrays import Indices
from verifier.runtime.errors import BadInputError, UnsupportedModelError


def _windows(call: NodeCall) -> Indices:
    """Returns [*shape of the result, entries of a window]."""
    kernel = call.attributes["kernel_shape"]
    if call.attributes["auto_pad"].startswith(b"SAME") and max(call.attributes.get("dilations", [1])) > 1:
        raise UnsupportedModelError(
            "with auto_pad, onnxruntime pads as if it had no dilations. Give explicit pads"
        )
    windows = convolution.windows(call, call.floats(), kernel)
    windows = windows.reshape(*windows.shape[: -len(kernel)], math.prod(kernel))
    if not (windows >= 0).any(axis=-1).all():
        raise UnsupportedModelError("runtimes disagree on a window that holds only padding")
    return windows


def _average(call: NodeCall) -> Value:
    x, windows = call.floats(), _windows(call)
    counted = windows >= 0
    if call.attributes.get("count_include_pad"):
        if (windows == convolution.OVERHANG).any():
            raise UnsupportedModelError(
                "runtimes disagree on whether the entries that 'ceil_mode' adds are counted"
            )
        counted[...] = True
    sums = weighted_sums(call, x, windows, np.ones(1))
    node = build.scale(sums.node, call.reciprocals(counted.sum(axis=-1)), **call.origin(x.dtype))
    return tensors.shaped(node, sums.shape, x.dtype)


def _maximum(call: NodeCall) -> Value:
    windows = _windows(call)
    # In place of padding, an entry of the window comes twice.
    rows = np.where(windows >= 0, windows, windows.max(axis=-1, keepdims=True)).reshape(-1, windows.shape[-1])
    largest = extreme_of_rows(call, True, move(call.floats(), lambda entries: entries.ravel()[rows]))
    return move(largest, lambda entries: entries.reshape(windows.shape[:-1]))


def _global(call: NodeCall) -> Value:
    x = call.floats()
    if x.ndim < 3:
        raise BadInputError("it needs a batch, channels and at least one more axis")
    operator = "ReduceMax" if call.operator == "GlobalMaxPool" else "ReduceMean"
    return Steps(call)(operator, x, axes=list(range(2, x.ndim)), keepdims=1)


CONVERTERS: dict[str, Converter] = {
    "AveragePool": _average,
    "MaxPool": _maximum,
    "GlobalAveragePool": _global,
    "GlobalMaxPool": _global,
}
