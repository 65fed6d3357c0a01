"""Lifts a branch of an If node into the graph around it, as onnxruntime does if the condition is constant."""

import onnx

from verifier.core.onnx import files


def names_read(node: onnx.NodeProto) -> list[str]:
    """Lists the node's inputs, and then the tensors of the graph around it that its branches read."""
    if node.op_type != "If":
        return list(node.input)
    graphs = [graph for attribute in node.attribute for graph in files.all_graphs(attribute.g)]
    own = {name for graph in graphs for name in _defined(graph)}
    read = (name for graph in graphs for name in _used(graph))
    return [*node.input, *dict.fromkeys(name for name in read if name and name not in own)]


def _defined(graph: onnx.GraphProto) -> list[str]:
    stored = (item.name for item in (*graph.input, *graph.initializer))
    return [*stored, *(name for node in graph.node for name in node.output if name)]


def _used(graph: onnx.GraphProto) -> list[str]:
    return [*(name for node in graph.node for name in node.input), *(item.name for item in graph.output)]


def lifted(branch: onnx.GraphProto, scope: str) -> onnx.GraphProto:
    """Returns a copy in which the branch's own tensors begin with `scope`, since others may reuse a name."""
    copy = onnx.GraphProto()
    copy.CopyFrom(branch)
    graphs = list(files.all_graphs(copy))
    names = {name: f"{scope}{name}" for graph in graphs for name in _defined(graph)}
    for graph in graphs:
        for item in (*graph.input, *graph.initializer, *graph.output):
            item.name = names.get(item.name, item.name)
        for node in graph.node:
            for tensors in (node.input, node.output):
                tensors[:] = [names.get(name, name) for name in tensors]
    return copy
