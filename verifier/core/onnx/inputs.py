"""Reads a graph's inputs, and converts the entries of a point to the tensor that each of them receives."""

import onnx

from verifier.core.network import build, ir
from verifier.core.onnx import limits, tensors
from verifier.core.onnx.runtime import GraphInput
from verifier.runtime.errors import BadInputError, UnsupportedModelError

_RECURRENT = frozenset(["GRU", "LSTM", "RNN"])


def graph_inputs(graph: onnx.GraphProto) -> tuple[GraphInput, ...]:
    """Lists the inputs that are not weights, in their declared order."""
    weights = {tensor.name for tensor in graph.initializer}
    is_recurrent = any(node.op_type in _RECURRENT for node in graph.node)
    inputs = tuple(_graph_input(item, is_recurrent) for item in graph.input if item.name not in weights)
    if not inputs:
        raise BadInputError(
            "the output depends on no input, and the graph has none. Tracing freezes an action that passes "
            "through numpy, `.item()` or `predict()`. Export a module that computes it in torch alone"
        )
    if len({item.name for item in inputs}) < len(inputs):
        raise BadInputError("each of the graph's inputs needs its own name")
    limits.require_at_most(sum(item.size for item in inputs), limits.MAX_WIDTH, "inputs")
    return inputs


def _graph_input(item: onnx.ValueInfoProto, is_recurrent: bool) -> GraphInput:
    tensor = item.type.tensor_type
    try:
        dtype = tensors.dtype_of(tensor.elem_type)
    except UnsupportedModelError:
        raise UnsupportedModelError(
            f"the input {item.name!r} has the type {tensors.type_name(tensor.elem_type)}. "
            "Inputs must be tensors of float16, float32, float64, integers or Booleans"
        ) from None
    shape = tuple(
        dim.dim_value if dim.dim_value > 0 else str(dim.dim_param or "?") for dim in tensor.shape.dim
    )
    is_sequence = is_recurrent and len(shape) == 3 and isinstance(shape[-1], int)
    if not tensor.HasField("shape") or sum(isinstance(length, str) for length in shape) > 1 + is_sequence:
        raise UnsupportedModelError(
            f"the size of the input {item.name!r} is not known. Export it with only the batch axis dynamic"
        )
    limits.require_at_most(len(shape), limits.MAX_RANK, "axes in one input")
    return GraphInput(item.name, shape, dtype)


def received(item: GraphInput, entries: ir.Node) -> tensors.Symbolic:
    """Returns `GraphInput.received` of the entries, in the IR. So every real feed has a meaning."""
    label = f"input {item.name!r}"
    if item.dtype.kind == "f":
        node = build.cast(entries, number_type=item.number_type, label=label)
    elif item.dtype.kind == "b":
        node = build.select(build.add(entries, -0.5), 1.0, 0.0, label)
    else:
        node = build.ceil(build.add(entries, -0.5), label=label)
    return tensors.shaped(node, item.point_shape, item.dtype)
