"""Makes a copy of a graph in which no activation can hide a difference between the reader and the runtime.

A misread operator does nothing where the activation before it gives zero, and does not show where the one
after it is saturated. No search is sure to find a point at which neither is so. So in the copy a further
input is added to each such activation's result, and each such activation's argument is a further output.
The affine operators between them stay as they are, so the runtime's optimiser treats them as in the original.
The method is our own.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import onnx
from onnx import helper

from verifier.core.network import ir
from verifier.core.onnx.graph import ParsedGraph
from verifier.core.onnx.runtime import GraphInput
from verifier.core.onnx.tensors import Symbolic
from verifier.runtime.arrays import Floats

_PLAIN = frozenset(["Add", "Constant", "Flatten", "Gemm", "Identity", "MatMul", "Sub"])
"""The operators of a dense layer. Chains that use no others are left to the probes of the graph itself."""
_AFFINE = _PLAIN | frozenset(
    """AveragePool BatchNormalization Cast CastLike Concat Conv Div Dropout Expand FusedMatMul Gather
    GatherElements GatherND GlobalAveragePool LinearRegressor Mean Mul Neg Pad ReduceMean ReduceSum Reshape
    Scaler Scatter ScatterElements ScatterND Slice Split Squeeze Sum Tile Transpose Unsqueeze""".split()  # noqa: SIM905
)
# Tuning: no verdict's soundness depends on these.
_MOST_WEIGHTS = 2**21
"""A larger network would take seconds to lower a second time."""
_MOST_ENTRIES = 1024
"""Of the added inputs, and of the added outputs. The work grows with their product."""
_POINTS, _EXPONENTS = 24, (-2, 14)
"""At each point, each input tensor has a size of its own between these powers of 2."""


@dataclass(frozen=True)
class Bypass:
    """The tensors to which the copy adds an input, and those that it gives as outputs."""

    shifted: Mapping[str, tuple[tuple[int, ...], np.dtype[np.generic]]]
    exposed: Mapping[str, np.dtype[np.generic]]


def plan_bypass(graph: ParsedGraph, outputs: Sequence[str]) -> Bypass | None:
    """Chooses the activations around each chain of affine operators that is not a plain layer, if any."""
    layers = (node for node in ir.ancestry([graph.network.output]) if isinstance(node, ir.Linear))
    if sum(layer.weights.pattern.count for layer in layers) > _MOST_WEIGHTS:
        return None
    nodes, values, varying = graph.nodes, graph.values, graph.varying
    floats = {
        name: value
        for name in varying & {name for node in nodes for name in (*node.input, *node.output)}
        if isinstance(value := values[name], Symbolic) and value.dtype.kind == "f" and value.size
    }

    def is_affine(node: onnx.NodeProto) -> bool:
        operands = [name for name in node.input if name in varying]
        is_product = node.op_type in ("FusedMatMul", "MatMul", "Mul") and len(operands) > 1
        is_product |= node.op_type == "Div" and node.input[1] in varying
        return not operands or (node.op_type in _AFFINE and not is_product and floats.keys() >= {*operands})

    affine = [node for node in nodes if is_affine(node)]
    activations = [node for node in nodes if not is_affine(node)]
    unusual: set[str] = set()
    for node in affine:
        if node.op_type not in _PLAIN or not unusual.isdisjoint(node.input):
            unusual.update(filter(None, node.output))
    feeds_unusual = set(unusual)
    for node in reversed(affine):
        if not feeds_unusual.isdisjoint(node.output):
            feeds_unusual.update(node.input)
    feeds_unusual, unusual = feeds_unusual & floats.keys(), unusual & floats.keys()
    shifted = [node.output[0] for node in activations if node.output[0] in feeds_unusual]
    exposed = [name for node in activations for name in node.input if name in unusual]
    if not shifted and not exposed:
        return None
    exposed += [name for name in outputs if name in unusual]

    def smallest(names: Sequence[str]) -> Iterator[str]:
        ordered = sorted(dict.fromkeys(names), key=lambda name: floats[name].size)
        totals = accumulate(floats[name].size for name in ordered)
        return (name for name, total in zip(ordered, totals, strict=True) if total <= _MOST_ENTRIES)

    bypass = Bypass(
        {name: (floats[name].shape, floats[name].dtype) for name in smallest(shifted)},
        {name: floats[name].dtype for name in smallest(exposed)},
    )
    return bypass if bypass.exposed else None


def bypassed_copy(model: onnx.ModelProto, bypass: Bypass, mark: str) -> onnx.ModelProto:
    """Builds the copy, whose output `mark` holds all exposed tensors. `mark` must occur in no other name."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph, code = copy.graph, helper.np_dtype_to_tensor_dtype
    graph.ClearField("node")
    for node in model.graph.node:
        graph.node.append(node)
        if (name := next(iter(node.output), "")) in bypass.shifted:
            shape, dtype = bypass.shifted[name]
            unshifted, shift = f"{name} unshifted {mark}", f"{name} shift {mark}"
            graph.node[-1].output[0] = unshifted
            graph.node.append(helper.make_node("Add", [unshifted, shift], [name]))
            graph.input.append(helper.make_tensor_value_info(shift, code(dtype), shape))
    widest, parts = max(bypass.exposed.values(), key=lambda dtype: dtype.itemsize), []
    for name in bypass.exposed:
        parts.append(f"{name} exposed {mark}")
        graph.node.append(helper.make_node("Flatten", [name], [f"{name} flat {mark}"], axis=0))
        graph.node.append(helper.make_node("Cast", [f"{name} flat {mark}"], parts[-1:], to=code(widest)))
    graph.node.append(helper.make_node("Concat", parts, [mark], axis=1))
    graph.output.append(helper.make_tensor_value_info(mark, code(widest), None))
    return copy


def random_inputs(inputs: Sequence[GraphInput]) -> Floats:
    """Draws [points, inputs]. Integers and Booleans are 0 or 1, which any table has a row for."""
    sizes = [item.size for item in inputs]
    random = np.random.default_rng(0)
    scales = np.exp2(random.uniform(*_EXPONENTS, (_POINTS, len(sizes))))
    points = random.uniform(-1, 1, (_POINTS, sum(sizes))) * np.repeat(scales, sizes, axis=1)
    is_float = np.repeat([item.dtype.kind == "f" for item in inputs], sizes)
    return np.asarray(np.where(is_float, points, points > 0))
