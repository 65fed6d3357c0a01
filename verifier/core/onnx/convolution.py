"""Converts a convolution to one sparse matrix."""

import math

import numpy as np

from verifier.core.onnx import arithmetic, limits, tensors
from verifier.core.onnx.affine import flat_indices, weighted_sums
from verifier.core.onnx.call import Converter, NodeCall, require_one_type
from verifier.core.onnx.tensors import Shape, Tensor, Value
from verifier.runtime.arrays import Indices
from verifier.runtime.errors import BadInputError, UnsupportedModelError

PADDING, OVERHANG = -1, -2
"""In a window: an entry of the padding, and one beyond that, which a pool's `ceil_mode` adds."""


def _padding(call: NodeCall, lengths: Shape, spans: list[int], strides: list[int]) -> list[tuple[int, int]]:
    """Returns the padding before and after each spatial axis. `spans` are the dilated kernel's lengths."""
    mode, rank = call.attributes["auto_pad"], len(lengths)
    if mode in (b"NOTSET", b"VALID"):
        pads = call.attributes.get("pads", [0] * 2 * rank)
        if min(pads) < 0 or (mode == b"VALID" and any(pads)):
            raise BadInputError(f"the pads {pads} are not allowed")
        return list(zip(pads[:rank], pads[rank:], strict=True))
    needed = [
        (-(-length // stride) - 1) * stride + span - length
        for length, span, stride in zip(lengths, spans, strides, strict=True)
    ]
    extra_first = {b"SAME_UPPER": 0, b"SAME_LOWER": 1}[mode]
    _require_agreed_padding(min(needed) + extra_first)
    totals = [max(total, 0) for total in needed]
    return [((total + extra_first) // 2, (total + 1 - extra_first) // 2) for total in totals]


def _require_agreed_padding(twice_in_front: int) -> None:
    """Refuses a stride beyond the kernel where ONNX pads nothing and onnxruntime may cut entries off."""
    if twice_in_front < -1:
        raise UnsupportedModelError(
            "with auto_pad its stride needs a negative padding, which runtimes treat differently. "
            "Give explicit pads"
        )


def windows(call: NodeCall, x: Tensor, kernel: list[int]) -> Indices:
    """Returns the flat positions in x that each window reads: [batch, channels, *positions, *kernel]."""
    rank = x.ndim - 2
    strides, dilations = (call.attributes.get(name, [1] * rank) for name in ("strides", "dilations"))
    if len(kernel) != rank or min(*kernel, *strides, *dilations) < 1:
        raise BadInputError(f"the kernel {kernel}, or its strides, do not fit the input {list(x.shape)}")
    spans = [(length - 1) * dilation + 1 for length, dilation in zip(kernel, dilations, strict=True)]
    pads = [(0, 0), (0, 0), *_padding(call, x.shape[2:], spans, strides)]
    limits.entries(length + sum(pad) for length, pad in zip(x.shape, pads, strict=True))
    padded = np.pad(flat_indices(x), pads, constant_values=PADDING)
    if call.attributes.get("ceil_mode"):
        ends = [
            (0, (span - n) % step) for n, span, step in zip(padded.shape[2:], spans, strides, strict=True)
        ]
        if call.attributes["auto_pad"] != b"NOTSET" and any(extra for _, extra in ends):
            raise UnsupportedModelError("runtimes disagree on 'ceil_mode' with auto_pad. Give explicit pads")
        limits.entries(n + extra for n, (_, extra) in zip(padded.shape, [(0, 0), (0, 0), *ends], strict=True))
        padded = np.pad(padded, [(0, 0), (0, 0), *ends], constant_values=OVERHANG)
    found = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, 2 + rank)))
    found = found[tuple(slice(None, None, stride) for stride in (1, 1, *strides, *dilations))]
    limits.entries(found.shape)
    return found


def _conv(call: NodeCall) -> Value:
    x, weights, groups = call.floats(), call.constant(1), call.attributes["group"]
    require_one_type(x, weights)
    (batch, channels, *_), (filters, depth, *kernel) = x.shape, weights.shape
    if channels != depth * groups or groups < 1 or call.attributes.get("kernel_shape", kernel) != kernel:
        raise BadInputError(f"the weights {list(weights.shape)} do not fit the input {list(x.shape)}")
    indices = windows(call, x, kernel)
    shape = (batch, filters, *indices.shape[2 : x.ndim])
    indices = indices.reshape(batch, groups, 1, depth, -1, math.prod(kernel)).swapaxes(3, 4)
    indices = indices.reshape(*indices.shape[:4], -1)
    sums = weighted_sums(call, x, indices, weights.reshape(groups, filters // groups, 1, -1))
    result = tensors.shaped(sums.node, shape, x.dtype)
    if not call.has(2):
        return result
    return arithmetic.combine(call, "Add", result, tensors.per_channel(call.tensor(2), shape))


CONVERTERS: dict[str, Converter] = {"Conv": _conv}
