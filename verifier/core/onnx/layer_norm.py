"""Converts normalisation by statistics of the input itself: by layer, group or instance, RMS and length."""

import math

import numpy as np

from verifier.core.network import build
from verifier.core.network.number_types import NumberType
from verifier.core.onnx import casts, spelled_out, tensors
from verifier.core.onnx.call import Converter, NodeCall
from verifier.core.onnx.composition import Steps
from verifier.core.onnx.standardising import Standardisation
from verifier.core.onnx.tensors import DType, Tensor, Value, flat, move
from verifier.runtime.errors import BadInputError, UnsupportedModelError

_FLOAT32 = np.dtype(np.float32)
_LARGEST_FACTOR = 2.0**24
"""Soundness: exceeds `r = 1 / sqrt(variance + epsilon)` and `abs(x) * r` wherever the result is defined."""
_LARGEST_PLAIN_GAIN = 2.0**60
"""Soundness: within this and its reciprocal, `r * gain` neither overflows nor underflows."""
_UNDERFLOW = 2.0**-60
"""Soundness: more than `(x - mean) * (r * gain)` loses if that factor underflows, since `x**2` is finite."""


def _inner_type(call: NodeCall, x: Tensor) -> DType:
    """Returns the coarsest type in which a runtime may compute the statistics."""
    stash = tensors.dtype_of(call.attributes.get("stash_type", 1))
    if stash not in (np.float32, np.float64):
        raise UnsupportedModelError(f"its statistics must be computed in float32 or float64, not in {stash}")
    return stash if x.dtype == np.float64 else _FLOAT32


def _epsilon(call: NodeCall) -> float:
    if not 0 <= call.attributes["epsilon"] < math.inf:
        raise BadInputError("its epsilon is negative or not finite")
    return float(call.attributes["epsilon"])


def _standardised(call: NodeCall, x: Tensor, count: int, centres: bool = True) -> Tensor:
    dtype = _inner_type(call, x)
    node = call.standardised(Standardisation(flat(x), count, _epsilon(call), centres, call.origin(dtype)))
    return casts.cast(call, tensors.shaped(node, x.shape, dtype), x.dtype)


def _with_fused_gain(call: NodeCall, scaled: Tensor, gain: Tensor) -> Tensor:
    """Allows for a kernel that first multiplies the gain by r, as that of InstanceNormalization does."""
    if (values := tensors.known(gain)) is not None:
        sizes = np.abs(values[values != 0].astype(np.float64))
        if np.all((sizes >= 1 / _LARGEST_PLAIN_GAIN) & (sizes <= _LARGEST_PLAIN_GAIN)):
            return scaled
    gains, origin = flat(tensors.expand(gain, scaled.shape)), call.origin(_inner_type(call, scaled))
    largest = build.scale(gains, _LARGEST_FACTOR, **origin)  # It has no effect, but must not overflow.
    return tensors.shaped(build.inexact(flat(scaled), largest, 0.0, _UNDERFLOW), scaled.shape, scaled.dtype)


def _scaled(call: NodeCall, x: Tensor, gain: Tensor, bias: Tensor | None) -> Tensor:
    """Applies the gain and the bias. A kernel may round the bias twice, and all in float32."""
    step, dtype = Steps(call), x.dtype
    if dtype == np.float64 and _inner_type(call, x) == _FLOAT32:
        x = tensors.shaped(build.cast(flat(x), number_type=NumberType.FLOAT32), x.shape, dtype)
    scaled = _with_fused_gain(call, step("Mul", x, tensors.expand(gain, x.shape)), gain)
    if bias is None:
        return scaled
    rounded = build.cast(flat(tensors.expand(bias, x.shape)), **call.origin(dtype))
    return step("Add", scaled, tensors.shaped(rounded, x.shape, dtype))


def normalised(
    call: NodeCall, x: Tensor, axis: int, gain: Tensor, bias: Tensor | None, centres: bool
) -> Tensor:
    """Normalises over the axes from `axis` on, and applies the gain and the bias."""
    return _scaled(call, _standardised(call, x, math.prod(x.shape[axis:]), centres), gain, bias)


def _by_layer(call: NodeCall) -> Value:
    x, centres = call.floats(), call.operator == "LayerNormalization"
    return normalised(call, x, call.axis(x.ndim), call.tensor(1), call.optional(2), centres)


def _by_group(call: NodeCall) -> Value:
    x, gain, bias = call.floats(), call.tensor(1), call.tensor(2)
    channels = x.shape[1]
    groups = call.attributes.get("num_groups", channels)
    if groups < 1 or channels % groups:
        raise BadInputError(f"it cannot split {channels} channels into {groups} groups")
    if call.operator == "GroupNormalization" and call.opset < 21:  # It then has a gain for each group.
        gain, bias = (move(values, lambda a: a.repeat(channels // groups)) for values in (gain, bias))
    result = _standardised(call, x, math.prod(x.shape[1:]) // groups)
    return _scaled(call, result, tensors.per_channel(gain, x.shape), tensors.per_channel(bias, x.shape))


def by_norm(call: NodeCall, x: Tensor, axis: int, order: int) -> Tensor:
    """Divides by the L1 or L2 norm. At a zero vector runtimes return zeros, but it counts as undefined."""
    step = Steps(call)
    return spelled_out.recognised(call, step("Div", x, step(f"ReduceL{order}", x, axes=[axis], keepdims=1)))


def _lp_normalization(call: NodeCall) -> Value:
    if call.attributes["p"] not in (1, 2):
        raise BadInputError("'p' must be 1 or 2")
    return by_norm(call, call.floats(), call.attributes["axis"], call.attributes["p"])


CONVERTERS: dict[str, Converter] = {
    "LayerNormalization": _by_layer,
    "RMSNormalization": _by_layer,
    "SimplifiedLayerNormalization": _by_layer,
    "GroupNormalization": _by_group,
    "InstanceNormalization": _by_group,
    "LpNormalization": _lp_normalization,
}
