"""Restates a model under version numbers that onnxruntime runs. No arithmetic changes."""

import onnx

from verifier.core.onnx.operators import domain_of

_OLDEST_RUNNABLE_OPSET = 7
_OLDEST_IR_VERSION = 4
"""From this version on, weights need not be listed as inputs."""


def restate(content: bytes) -> bytes:
    """Returns the file with an opset and an IR version that onnxruntime accepts."""
    model = onnx.ModelProto.FromString(content)
    for opset in model.opset_import:
        if not domain_of(opset.domain) and opset.version < _OLDEST_RUNNABLE_OPSET:
            _leave_opset_6(model)
            opset.version = _OLDEST_RUNNABLE_OPSET
    needed = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.ir_version = max(needed, _OLDEST_IR_VERSION)
    return bytes(model.SerializeToString())


def _leave_opset_6(model: onnx.ModelProto) -> None:
    """Rewrites the nodes for opset 7, which drops `is_test` and lines operands up from their last axis.

    onnx's own converter rejects a dynamic batch and misplaces the operand of an Add with `axis`.
    """
    inferred = onnx.shape_inference.infer_shapes(model).graph
    ranks = {tensor.name: len(tensor.dims) for tensor in inferred.initializer} | {
        item.name: len(item.type.tensor_type.shape.dim)
        for item in (*inferred.input, *inferred.value_info, *inferred.output)
        if item.type.tensor_type.HasField("shape")
    }
    model.graph.ClearField("node")
    for node in inferred.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        attributes.pop("is_test", None)
        broadcast = attributes.pop("broadcast", None)
        start = None
        if broadcast is not None and (axis := attributes.pop("axis", None)) is not None and broadcast.i:
            start = axis.i % ranks[node.input[0]]
        elif node.op_type == "PRelu" and ranks[node.input[1]] == 1:
            start = 1
        if start is not None and (axes := list(range(ranks[node.input[1]], ranks[node.input[0]] - start))):
            aligned = f"{node.output[0]}/aligned operand"
            model.graph.node.append(onnx.helper.make_node("Unsqueeze", [node.input[1]], [aligned], axes=axes))
            node.input[1] = aligned
        restated = model.graph.node.add()
        restated.CopyFrom(node)
        restated.ClearField("attribute")
        restated.attribute.extend(attributes.values())
