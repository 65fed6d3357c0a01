"""Converts QuantizeLinear and DequantizeLinear for 8-bit integers, and for the int32 of a bias.

A quantised tensor holds whole numbers, its codes. A code stands for `scale * (code - zero point)`.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import onnx

from verifier.core.network import build
from verifier.core.onnx import tensors
from verifier.core.onnx.call import Converter, NodeCall
from verifier.core.onnx.tensors import Array, DType, Symbolic, Tensor
from verifier.runtime.errors import BadInputError, UnsupportedModelError

FLOAT32 = np.dtype(np.float32)

_TIE_LEEWAY = 2.0**-12
"""Soundness: how far, in steps, a runtime may move a number before it rounds it to a code.

That is 16 float32 roundoffs of 256 steps. A larger number is clipped anyway. Kernels spend them on dividing
by the scale or by a ratio of scales, and on adding the zero point first, which also changes who wins a tie.
"""
_LARGEST_SCALE = 2.0**40
"""Soundness: with an activation's scale within this factor of 1, no ratio of scales overflows float32."""


@dataclass(frozen=True)
class Grid:
    """The values that a tensor with one scale and one zero point can take."""

    scale: float
    zero_point: int
    dtype: DType

    @property
    def steps(self) -> tuple[int, int]:
        """The least and the greatest value, as multiples of the scale."""
        codes = np.iinfo(self.dtype)
        return codes.min - self.zero_point, codes.max - self.zero_point


def parameters(call: NodeCall) -> tuple[Array, Array]:
    """Returns the node's scales and zero points, broadcast to the shape of its argument."""
    if any(call.varies[1:]):
        raise UnsupportedModelError(
            "its scale depends on the input. Quantise statically, with quantize_static"
        )
    x, scales, attributes = call.tensor(), call.constant(1), call.attributes
    is_quantising, stated = call.operator == "QuantizeLinear", attributes.get("output_dtype")
    dtype = tensors.dtype_of(stated or onnx.TensorProto.UINT8) if is_quantising else x.dtype
    zero_points = call.constant(2) if call.has(2) else np.zeros(scales.shape, dtype)
    if zero_points.dtype != dtype and (stated or not is_quantising):
        raise BadInputError(f"its zero point is {zero_points.dtype}, but its codes are {dtype}")
    if zero_points.dtype not in (np.int8, np.uint8) and (is_quantising or dtype != np.int32):
        raise UnsupportedModelError(f"its codes are {zero_points.dtype}. Quantise to int8 or uint8")
    real = x.dtype if is_quantising else tensors.dtype_of(stated or onnx.TensorProto.FLOAT)
    precision = tensors.dtype_of(attributes.get("precision") or onnx.TensorProto.FLOAT)
    if {real, scales.dtype, precision} != {FLOAT32}:
        raise UnsupportedModelError("it does not compute in float32. Quantise the float32 model")
    if attributes.get("block_size"):
        raise UnsupportedModelError("its scales are by block. Quantise per tensor or per channel")
    if not np.all((scales > 0) & (scales <= _LARGEST_SCALE)):
        raise BadInputError(f"its scale must be positive, and at most {_LARGEST_SCALE:.2g}")
    shape = [1] * x.ndim
    if scales.size != 1:
        shape[call.axis(x.ndim)] = x.shape[call.axis(x.ndim)]
    return np.broadcast_to(scales.reshape(shape), x.shape), np.broadcast_to(
        zero_points.reshape(shape), x.shape
    )


def grid_of(call: NodeCall) -> Grid:
    """Returns the grid of a node that quantises or dequantises an activation."""
    scales, zero_points = parameters(call)
    if call.tensor(1).size != 1 or zero_points.dtype == np.int32:
        raise UnsupportedModelError("an activation must have 8 bits, and one scale for the whole tensor")
    if scales.flat[0] < 1 / _LARGEST_SCALE:
        raise UnsupportedModelError(
            f"its scale is below {1 / _LARGEST_SCALE:.2g}. Calibrate on inputs that vary"
        )
    return Grid(float(scales.flat[0]), int(zero_points.flat[0]), zero_points.dtype)


def quantise(call: NodeCall, is_on_grid: bool = False) -> Tensor:
    """Converts QuantizeLinear. An argument that is on its grid already needs no neurons."""
    x = call.tensor()
    if (values := tensors.known(x)) is not None:
        scales, zero_points = parameters(call)
        if np.isnan(values).any():
            raise BadInputError("a constant is NaN")
        codes = np.iinfo(zero_points.dtype)
        return np.asarray(np.clip(np.rint(values / scales) + zero_points, codes.min, codes.max), codes.dtype)
    grid = grid_of(call)
    steps = build.scale(tensors.flat(x), 1 / Fraction(grid.scale), label=call.label)
    if not is_on_grid:
        rounded = build.nearest_integer(build.inexact(steps, steps, 0.0, _TIE_LEEWAY), label=call.label)
        steps = build.clip(rounded, *map(float, grid.steps), label=call.label)
    return tensors.shaped(build.add(steps, float(grid.zero_point)), x.shape, grid.dtype)


def _dequantise(call: NodeCall) -> Tensor:
    x = call.tensor()
    if (codes := tensors.known(x)) is not None:
        scales, zero_points = parameters(call)
        if codes.dtype == np.int32 and zero_points.any():
            raise BadInputError("the zero point of an int32 tensor must be 0")
        return np.asarray((codes.astype(np.int32) - zero_points).astype(FLOAT32) * scales)
    assert isinstance(x, Symbolic)
    grid = grid_of(call)
    steps = build.add(x.flat, -float(grid.zero_point))
    return tensors.shaped(build.scale(steps, grid.scale, **call.origin(FLOAT32)), x.shape, FLOAT32)


CONVERTERS: dict[str, Converter] = {"QuantizeLinear": quantise, "DequantizeLinear": _dequantise}
