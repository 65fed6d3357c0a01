"""Which operators depend on the shapes around them: on the other rows of a batch, or on declared lengths."""

from collections.abc import Mapping, Sequence

import onnx

from verifier.core.onnx import activations
from verifier.core.onnx.call import NodeCall
from verifier.core.onnx.tensors import Value

_ENTRYWISE = activations.CONVERTERS.keys() | frozenset(
    """Add And Cast Ceil Cos Div Dropout Equal Exp Floor Greater GreaterOrEqual Identity Less LessOrEqual Log
    Mean Mod Mul Neg Not Or Pow Reciprocal Round Scaler Sign Sin Sqrt Sub Sum Tan ThresholdedRelu Where
    Xor Imputer""".split()  # noqa: SIM905
)
_IGNORES_SHAPES = {
    "ArgMax",
    "ArgMin",
    "Concat",
    "Constant",
    "Flatten",
    "FusedGemm",
    "Gemm",
    "LogSoftmax",
    "Softmax",
}
_IGNORES_SHAPES_OF_MATRICES = frozenset(["BatchNormalization", "MatMul"])
_ALONG_AXIS = frozenset(
    ["ArgMax", "ArgMin", "Flatten", "Gather", "LayerNormalization", "LogSoftmax", "Softmax", "Split"]
)


def is_optimised_by_shape(node: onnx.NodeProto, values: Mapping[str, Value]) -> bool:
    """Tells whether onnxruntime may rewrite the node by the shapes that it takes its tensors to have."""
    if node.op_type in _IGNORES_SHAPES_OF_MATRICES:
        return any(len(values[name].shape or ()) > 2 for name in node.input if name)
    return node.op_type not in _ENTRYWISE and node.op_type not in _IGNORES_SHAPES


def keeps_rows(call: NodeCall, batched: Sequence[bool], results: Sequence[Value]) -> bool:
    """Tells whether the node keeps the batch on the first axis and treats its rows independently.

    A graph is read for a batch of one, so the runtime gets several rows at once only if all nodes do. In
    doubt the answer is no. `batched` says which arguments depend on the input.
    """
    shapes = [result.shape for result in results]
    if not all(shape and shape[0] == 1 for shape in shapes):
        return False
    rank, name = len(shapes[0] or ()), call.operator
    ranks = [
        len(x.shape or ()) for x, varies in zip(call.args, batched, strict=True) if varies and x is not None
    ]
    if name in _ENTRYWISE:
        return all(each == rank for each in ranks) and "axis" not in call.attributes
    if name == "Concat":
        return all(batched) and call.axis(rank) != 0
    if name == "Gather" and not batched[0]:
        return call.axis(call.tensor().ndim) == 0
    if not batched[0] or any(batched[1:]):
        return False
    if name in _ALONG_AXIS:
        return bool(call.attributes["axis"] % ranks[0])
    if name.startswith("Reduce"):
        return 0 not in call.reduced_axes()
    if name == "Reshape":
        return (call.integers("shape", 1) or [1])[0] in (0, -1)
    if name in ("Squeeze", "Unsqueeze", "Slice"):
        axes = call.integers("axes", 3 if name == "Slice" else 1) or [0]
        return all(axis % max(rank, ranks[0]) for axis in axes)
    if name in ("FusedGemm", "Gemm", "MatMul"):
        return ranks[0] >= 2 and call.tensor(1).ndim <= 2 and not call.attributes.get("transA")
    return name in ("BatchNormalization", "Conv", "DequantizeLinear", "QuantizeLinear") or name.endswith(
        "Pool"
    )
