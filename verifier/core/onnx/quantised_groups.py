"""Follows quantised tensors through a graph in the QDQ format, to allow for what onnxruntime makes of it.

Its optimiser replaces a node between DequantizeLinear and QuantizeLinear by an integer kernel, after it has
dropped nodes that do nothing and moved quantisers across others. Where that only changes the rounding, the
envelope is widened. Where it changes the function, the node is refused, whichever version is installed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import onnx

from verifier.core.network import build
from verifier.core.network.number_types import NumberType
from verifier.core.onnx import quantisers, rewrites, tensors
from verifier.core.onnx.call import Converter, NodeCall
from verifier.core.onnx.quantised_products import (
    Accumulators,
    Stored,
    integer_product,
    with_bias,
    with_saturation,
)
from verifier.core.onnx.quantisers import Grid
from verifier.core.onnx.tensors import Symbolic, Value
from verifier.runtime.errors import UnsupportedModelError

_MOVES = frozenset(
    """Expand Flatten Gather GatherElements Identity Reshape Slice Squeeze Tile Transpose
    Unsqueeze""".split()  # noqa: SIM905
)
_KEEPS_GRID = _MOVES | {"GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin", "Relu", "Split"}
"""Each entry of the result is an entry of the first argument, or 0."""
_ABSORBED = frozenset(["Clip", "Pad"])
"""The node after it may take over its work."""
_FUSED_INTO_PRODUCTS = frozenset(["Add", "BatchNormalization", "Div", "Mul", "Sub", "Sum"])
_SPAN = 255
"""The most steps between a code and its zero point."""
_ADD_ERROR = 16 * NumberType.FLOAT32.roundoff
"""Soundness: relative to the spans of both operands. QLinearAdd scales the codes and the zero points apart,
in float32 or with multipliers of 22 bits, which costs at most 8 roundoffs."""
_LARGEST_STEPS = 2.0**30
"""Soundness: the kernels of Add, Mul and pools convert to int32 before they clip. That must not overflow."""
_LEAST_SCALE_AFTER_CLIP = 2.0**-20
"""Soundness: a Clip is dropped if its limits are within 2**-23 of the grid's. That must change no code."""


@dataclass(frozen=True, eq=False)
class _Origin:
    """What a tensor comes from. All but `stored` hold for the graph as the optimiser may leave it."""

    stored: Stored | None = None
    """Its codes, if it is a dequantised constant."""
    is_derived: bool = False
    """It is a constant that has been computed from a dequantised one."""
    grid: Grid | None = None
    """That of a DequantizeLinear that may come directly before its reader."""
    between: frozenset[str] = frozenset()
    """The operators since the last one that the optimiser neither drops nor moves a quantiser across."""
    sums: Accumulators | None = None
    """Those of a product that may take in a bias that is added next."""
    reach: float = 0.0
    """The greatest size of a sum, product or average of dequantised tensors."""
    hazard: str = ""
    """Why it must not be quantised next."""
    may_saturate: bool = False

    @property
    def is_dequantised(self) -> bool:
        return self.stored is not None or self.grid is not None

    @property
    def grid_of_values(self) -> Grid | None:
        """The grid, if every entry is sure to lie on it."""
        return self.grid if self.between <= _KEEPS_GRID else None


Results = Value | list[Value]
Arrays = TypeVar("Arrays", Stored, Accumulators)


class QuantisedGroups:
    """Converts the nodes of a graph with quantisers, in topological order."""

    def __init__(self) -> None:
        self._origins: dict[str, _Origin] = {}

    @property
    def may_saturate(self) -> bool:
        """Whether a product so far has a pair of terms that can exceed 16 bits."""
        return any(origin.may_saturate for origin in self._origins.values())

    def convert(self, node: onnx.NodeProto, call: NodeCall, convert: Converter) -> Results:
        before = [self._origins.get(name) or _Origin() for name in node.input]
        results, origin = _RULES.get(call.operator, _other)(call, convert, before)
        self._origins.update(dict.fromkeys(filter(None, node.output), origin))
        return results


def _quantise(call: NodeCall, convert: Converter, before: Sequence[_Origin]) -> tuple[Results, _Origin]:
    source = before[0]
    if source.hazard:
        raise UnsupportedModelError(source.hazard)
    if tensors.known(call.tensor()) is not None:
        if source.is_derived:
            raise UnsupportedModelError("it quantises a constant for the second time. Store the final codes")
        return convert(call), _Origin()
    grid = quantisers.grid_of(call)
    keeps_relu = "Relu" in source.between and grid.steps[0] < 0
    if source.grid not in (None, grid) and not keeps_relu:
        raise UnsupportedModelError(
            "it follows a DequantizeLinear with another scale or zero point, and onnxruntime may replace "
            "both by a third. Quantise the tensor once"
        )
    is_too_fine = "Clip" in source.between and grid.scale < _LEAST_SCALE_AFTER_CLIP
    if is_too_fine or source.reach > _LARGEST_STEPS * grid.scale:
        raise UnsupportedModelError("its scale is too small for onnxruntime. Calibrate on inputs that vary")
    return quantisers.quantise(call, source.grid_of_values == grid), _Origin()


def _dequantise(call: NodeCall, convert: Converter, before: Sequence[_Origin]) -> tuple[Results, _Origin]:
    if (codes := tensors.known(call.tensor())) is None:
        return convert(call), _Origin(grid=quantisers.grid_of(call))
    return convert(call), _Origin(Stored(codes, *quantisers.parameters(call)), is_derived=True)


def _product(call: NodeCall, convert: Converter, before: Sequence[_Origin]) -> tuple[Results, _Origin]:
    result, (x, weights, *_) = convert(call), before
    assert isinstance(result, Symbolic)
    if not (x.is_derived or weights.is_derived or (x.grid and weights.grid)):
        hazard = (
            f"onnxruntime may quantise the float weights of {call.label} before it, with a scale of its own. "
            "Quantise those weights in the file"
        )
        return result, _Origin(hazard=hazard if x.grid else "")
    if weights.stored is None or x.is_derived:
        raise UnsupportedModelError(
            "a quantised product must be of an activation and then of weights, both from DequantizeLinear. "
            "Leave it unquantised, with `nodes_to_exclude` of quantize_static"
        )
    if x.grid is None or x.between:
        raise UnsupportedModelError(
            "only its weights are quantised, so onnxruntime may quantise its input as it runs (MatMulNBits). "
            "Quantise the activations too, with quantize_static"
        )
    result, sums = integer_product(call, result, x.grid, weights.stored)
    saturated = with_saturation(call, result, sums, x.grid, weights.stored)
    origin, result = _Origin(may_saturate=saturated is not result), saturated
    if not call.has(2):
        return result, replace(origin, sums=sums)
    return _biased(call, result, sums, 2, before[2].stored), origin


def _biased(
    call: NodeCall, result: Symbolic, sums: Accumulators, position: int, stored: Stored | None
) -> Symbolic:
    bias = call.constant(position)
    if call.operator == "Conv":
        shape = sums.scales.shape
        bias = bias.reshape(shape)
        stored = stored and Stored(*(x.reshape(shape) for x in vars(stored).values()))
    return with_bias(result, sums, bias, stored)


def _binary(call: NodeCall, convert: Converter, before: Sequence[_Origin]) -> tuple[Results, _Origin]:
    """Converts Add, Sum or Mul, which may become a product's bias, QLinearAdd or QLinearMul."""
    result, origin = _other(call, convert, before)
    if len(before) != 2 or not isinstance(result, Symbolic) or not any(call.varies):
        return result, origin
    for i, side in enumerate(before):
        if side.sums and call.operator != "Mul" and not call.varies[1 - i]:
            return _biased(call, result, side.sums, 1 - i, before[1 - i].stored), origin
    if not all(side.is_dequantised for side in before):
        return result, origin
    spans = [_SPAN * _largest_scale(side) for side in before]
    if call.operator == "Mul":
        return result, _Origin(reach=math.prod(spans))
    node = build.inexact(result.flat, result.flat, 0.0, _ADD_ERROR * sum(spans))
    return tensors.shaped(node, result.shape, result.dtype), _Origin(reach=sum(spans))


def _largest_scale(origin: _Origin) -> float:
    if origin.stored is not None:
        return float(origin.stored.scales.max())
    return origin.grid.scale if origin.grid else 0.0


def _choice(call: NodeCall, convert: Converter, before: Sequence[_Origin]) -> tuple[Results, _Origin]:
    """Converts ArgMax or ArgMin. Scores on a grid often tie, and no bound can decide a tie.

    So the scores are moved apart in the order in which they win ties, by less than half a step in all.
    """
    x, grid = call.tensor(), before[0].grid_of_values
    if grid is None:
        return convert(call), _Origin()
    axis = call.axis(x.ndim)
    favours_later = bool(call.attributes.get("select_last_index")) == (call.operator == "ArgMax")
    offsets = np.indices(x.shape)[axis] * ((1 if favours_later else -1) * grid.scale / (2 * x.shape[axis]))
    scores = tensors.shaped(build.add(tensors.flat(x), offsets.ravel()), x.shape, x.dtype)
    return convert(replace(call, args=[scores])), _Origin()


def _average(call: NodeCall, convert: Converter, before: Sequence[_Origin]) -> tuple[Results, _Origin]:
    """Converts a pool. Its kernel knows no dilations, and counts the overhang of `ceil_mode` as padding."""
    if call.attributes.get("ceil_mode") or set(call.attributes.get("dilations", ())) - {1}:
        return _unmodelled(call, convert, before)
    return convert(call), _Origin(reach=_SPAN * _largest_scale(before[0]))


def _unmodelled(call: NodeCall, convert: Converter, before: Sequence[_Origin]) -> tuple[Results, _Origin]:
    """Converts a node whose integer kernel may compute another function, as QLinearSoftmax's overflows."""
    hazard = (
        f"onnxruntime may replace {call.label} before it by QLinear{call.operator}, which is not modelled. "
        "Leave its result unquantised, with `nodes_to_exclude` of quantize_static"
    )
    return convert(call), _Origin(hazard=hazard if any(side.is_dequantised for side in before) else "")


def _other(call: NodeCall, convert: Converter, before: Sequence[_Origin]) -> tuple[Results, _Origin]:
    results, name = convert(call), call.operator
    if name in ("Shape", "Size"):
        return results, _Origin()
    is_move = name in _MOVES and not any(call.varies[1:])

    def moved(arrays: Arrays) -> Arrays:
        whole = (np.broadcast_to(array, call.tensor().shape) for array in vars(arrays).values())
        return type(arrays)(*(np.asarray(convert(replace(call, args=[x, *call.args[1:]]))) for x in whole))

    dropped_for = rewrites.passed_on(call)
    if not any(call.varies):
        stored = next(filter(None, (before[i].stored for i in ([0] if is_move else dropped_for))), None)
        stored = moved(stored) if stored and is_move else stored
        if stored and stored.codes.shape != (results[0] if isinstance(results, list) else results).shape:
            stored = None  # A node that broadcasts is not dropped.
        return results, _Origin(stored, is_derived=any(side.is_derived for side in before))
    kept = [i for i in ([0] if name in _KEEPS_GRID | _ABSORBED else dropped_for) if call.varies[i]]
    if not kept:
        hazards = (side.hazard for side in before if name in _FUSED_INTO_PRODUCTS)
        return results, _Origin(hazard=max(hazards, default=""))
    source = before[kept[0]]
    sums = source.sums and (moved(source.sums) if is_move else source.sums if dropped_for else None)
    return results, replace(source, between=source.between | {name}, sums=sums)


_RULES = {
    "QuantizeLinear": _quantise,
    "DequantizeLinear": _dequantise,
    **dict.fromkeys(["Conv", "Gemm", "MatMul"], _product),
    **dict.fromkeys(["Add", "Mul", "Sum"], _binary),
    **dict.fromkeys(["AveragePool", "GlobalAveragePool"], _average),
    **dict.fromkeys(["ArgMax", "ArgMin"], _choice),
    **dict.fromkeys(["Softmax", "Where"], _unmodelled),
}
