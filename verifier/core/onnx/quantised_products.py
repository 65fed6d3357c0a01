"""Widens the envelope of a Gemm, MatMul or Conv on dequantised tensors, to cover the integer kernels.

onnxruntime may run such a node in float32, as written, or multiply the codes and sum them in 32 bits. On x86
without VNNI, its kernel for int8 weights takes the activations' codes as uint8 and adds the products in pairs
with `vpmaddubsw`, which saturates each pair at 16 bits. As deployed, each pair here loses anything from none
to all of its excess over that range. So one proof covers every kernel, whichever nodes are fused.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.number_types import NumberType
from verifier.core.network.weights import sparse_linear
from verifier.core.onnx import convolution, limits, tensors
from verifier.core.onnx.affine import flat_indices
from verifier.core.onnx.call import NodeCall
from verifier.core.onnx.quantisers import Grid
from verifier.core.onnx.tensors import Array, Symbolic
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.errors import UnsupportedModelError

_TOP_CODE = 255
_PAIR_LIMITS = np.iinfo(np.int16)
_SUM_LIMIT = 2.0**31 * (1 - 2.0**-20)
_KERNEL_ERROR = 8 * NumberType.FLOAT32.roundoff
"""Soundness: relative to the sizes of a sum's terms. An integer kernel does not round the dequantised
weights, and it rounds the sum to float32, the product of the two scales, and their product: 4 roundoffs."""
_UNDERFLOW = 2.0**-90
"""Soundness: more than a 32-bit sum loses if the product of the two scales is flushed to zero."""
_BIAS_SCALE_TOLERANCE = 2.0**-20
"""A bias's scale may be this far, relatively, from the sum's. The envelope includes the difference."""


@dataclass(frozen=True, eq=False)
class Stored:
    """A dequantised constant, as three arrays of its shape."""

    codes: Array
    scales: Array
    zero_points: Array


@dataclass(frozen=True, eq=False)
class Accumulators:
    """The 32-bit sums of an integer kernel, as arrays that broadcast to its result."""

    scales: Floats
    reach: Floats
    """No sum of the sizes of its terms exceeds this."""


def integer_product(
    call: NodeCall, result: Symbolic, grid: Grid, weights: Stored
) -> tuple[Symbolic, Accumulators]:
    """Returns the float32 `result` with the rounding of the integer kernels, and their sums."""
    if call.attributes.get("alpha", 1) != 1 or call.attributes.get("beta", 1) != 1:
        raise UnsupportedModelError(
            "onnxruntime scales its bias by alpha. Fold alpha and beta into the weights"
        )
    if weights.codes.dtype == np.int32 or (call.operator != "Conv" and weights.codes.ndim != 2):
        raise UnsupportedModelError("its quantised weights must be one matrix of 8-bit codes")
    codes, scales, zero_points = (_by_channel(call, array) for array in vars(weights).values())
    if np.ptp(scales, axis=1).any() or np.ptp(zero_points, axis=1).any():
        raise UnsupportedModelError(
            "its weights have several scales in one sum. Quantise them per tensor or per output channel"
        )
    if ((codes == -128).sum(axis=1) > 1).any():
        raise UnsupportedModelError(
            "one sum has two weights of -128, whose products overflow 16 bits on some ARM processors. "
            "Quantise the weights to the range from -127 to 127"
        )
    channel_shape = (-1, *[1] * (result.ndim - 2)) if call.operator == "Conv" else (-1,)
    reach = _TOP_CODE * np.abs(codes - zero_points).sum(axis=1)
    sums = Accumulators(grid.scale * scales[:, 0].reshape(channel_shape), reach.reshape(channel_shape))
    return _with_kernel_error(result, sums, 0.0), sums


def with_saturation(
    call: NodeCall, result: Symbolic, sums: Accumulators, grid: Grid, weights: Stored
) -> Symbolic:
    """Subtracts what saturation may take from each sum. Returns `result` itself if no pair can saturate."""
    is_signed = weights.codes.dtype == np.int8
    excess = _excess(call, grid, _by_channel(call, weights.codes), result.shape) if is_signed else None
    if excess is None:
        return result
    lost = build.scale(excess, np.broadcast_to(sums.scales, result.shape).ravel())
    return tensors.shaped(build.subtract(result.flat, lost), result.shape, result.dtype)


def with_bias(result: Symbolic, sums: Accumulators, bias: Array, stored: Stored | None) -> Symbolic:
    """Allows for the bias in `result` being added to the sums as an integer.

    The kernels add int32 codes as they are, whatever their own scale. Any other bias is rounded first.
    """
    sizes, rounding = np.abs(bias) / sums.scales, sums.scales / 2
    if stored is not None and stored.codes.dtype == np.int32:
        sizes, mismatch = np.abs(stored.codes.astype(np.float64)), np.abs(stored.scales - sums.scales)
        if np.any((mismatch > _BIAS_SCALE_TOLERANCE * sums.scales) & (sizes > 0)):
            raise UnsupportedModelError(
                "onnxruntime ignores the scale of its int32 bias, and takes the input's scale times the "
                "weights'. Quantise the bias with that scale"
            )
        rounding = sizes * mismatch
    _require_32_bits(sums.reach + sizes)
    return _with_kernel_error(result, Accumulators(sums.scales, sizes + 1), rounding)


def _require_32_bits(reach: Floats) -> None:
    if not np.all(reach < _SUM_LIMIT):
        raise UnsupportedModelError(
            "its integer sums may overflow 32 bits. A channel whose weights are almost 0 causes that: "
            "quantise with per_channel=False"
        )


def _with_kernel_error(result: Symbolic, sums: Accumulators, more: Floats | float) -> Symbolic:
    _require_32_bits(sums.reach)
    errors = np.broadcast_to(_KERNEL_ERROR * sums.reach * sums.scales + more, result.shape)
    node = build.inexact(result.flat, build.constant(errors.ravel()), 1.0, _UNDERFLOW)
    return tensors.shaped(node, result.shape, result.dtype)


def _by_channel(call: NodeCall, array: Array) -> Floats:
    """Arranges an array of the weights' shape as [output channels, terms], in the kernels' order of terms."""
    if call.operator == "Conv":
        return np.moveaxis(array, 1, -1).reshape(len(array), -1).astype(np.float64)
    return (array if call.attributes.get("transB") else array.T).astype(np.float64)


def _terms(call: NodeCall) -> Indices:
    """Returns the entry of the activation that each term reads, or -1: [rows, groups, positions, terms]."""
    x = call.tensor()
    if call.operator != "Conv":
        entries = flat_indices(x).T if call.attributes.get("transA") else flat_indices(x)
        return entries.reshape(-1, 1, 1, entries.shape[-1])
    _, depth, *kernel = call.tensor(1).shape
    windows = convolution.windows(call, x, kernel)
    windows = windows.reshape(x.shape[0], call.attributes["group"], depth, -1, math.prod(kernel))
    return np.moveaxis(windows, 2, -1).reshape(*windows.shape[:2], windows.shape[3], -1)


def _excess(call: NodeCall, grid: Grid, codes: Floats, shape: tensors.Shape) -> ir.Node | None:
    """Returns by how much saturation may lower each sum, which is 0 over the reals. None if it never does."""
    pairs = codes[:, : codes.shape[1] // 2 * 2].reshape(len(codes), -1, 2)
    # One product fits 16 bits, so a pair saturates only if its weights have the same sign.
    extremes = _TOP_CODE * pairs.sum(axis=2)
    channels, firsts = np.nonzero((extremes > _PAIR_LIMITS.max) | (extremes < _PAIR_LIMITS.min))
    if not len(channels):
        return None
    terms = _terms(call)
    rows, groups, positions, _ = terms.shape
    count = rows * positions * len(channels)
    if count > limits.MAX_WIDTH:
        raise UnsupportedModelError(
            f"{count:,} pairs of its products may saturate on x86 processors without VNNI, and the limit is "
            f"{limits.MAX_WIDTH:,}. Quantise with reduce_range=True"
        )
    call.counter.add_objects(count)
    row, pair, position = (index.ravel() for index in np.indices((rows, len(channels), positions)))
    channel, first = channels[pair], firsts[pair]
    group = channel // (len(codes) // groups)
    read = np.stack([terms[row, group, position, 2 * first + second] for second in range(2)], axis=1)
    signs = np.sign(extremes[channel, first])
    losses = _losses(call, grid, read, np.abs(pairs[channel, first]), signs)
    outputs = (row * len(codes) + channel) * positions + position
    return sparse_linear(losses, math.prod(shape), outputs, np.arange(count), signs, label=call.label)


def _losses(call: NodeCall, grid: Grid, read: Indices, sizes: Floats, signs: Floats) -> ir.Node:
    """Returns for each pair a ReLU that is 0 over the reals, and as deployed anything up to its excess.

    `read` and `sizes` are [pairs, 2]: the entries that a pair reads, and the sizes of its weights.
    """
    steps = build.scale(tensors.flat(call.tensor()), 1 / Fraction(grid.scale))
    pair, side = np.nonzero(read >= 0)  # Padding is the zero point, and so 0 steps.
    products = sparse_linear(steps, len(read), pair, read[pair, side], sizes[pair, side], label=call.label)
    limit, totals = np.where(signs > 0, _PAIR_LIMITS.max, -_PAIR_LIMITS.min), sizes.sum(axis=1)
    largest = _TOP_CODE * totals - limit
    lowered = build.add(products, -grid.steps[0] * totals - limit - largest)
    return build.relu(build.inexact(lowered, build.constant(largest), 1.0), label=call.label)
