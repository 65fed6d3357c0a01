"""Reads an ONNX file as a network, with the runtime that replays it.

Nothing here compares the two. `network.onnx_io.model.load_model` adds the guard, which does.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from verifier.core.network import build, ir
from verifier.core.onnx import files, limits, operators, tensors
from verifier.core.onnx.graph import GraphReader, ParsedGraph
from verifier.core.onnx.inputs import graph_inputs
from verifier.core.onnx.runtime import GraphInput, OnnxRuntime, is_usual
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError, UnsupportedModelError

if TYPE_CHECKING:
    from verifier.core.network.tree import Tree


class AmbiguousOutputError(BadInputError):
    """The model has several outputs that could be the policy's, and none was chosen."""

    def __init__(self, problem: str, file: Path | None = None, outputs: Sequence[str] = ()) -> None:
        super().__init__(problem, file)
        self.outputs = tuple(outputs)
        self.args = (problem, file, self.outputs)


@dataclass(frozen=True, eq=False)
class Model:
    """Chosen tensors of a model's file, as a network and as onnxruntime runs it."""

    path: Path
    network: ir.Network
    """From all graph inputs, flattened in their declared order, to the flattened outputs, end to end."""
    runtime: OnnxRuntime
    """The file as it runs, unguarded. Once `load_model` has added the guard, a replay of `network` has it."""
    inputs: tuple[GraphInput, ...]
    opset: int
    producer: str
    parameter_count: int
    may_saturate: bool = field(default=False, kw_only=True)
    """It is quantised so that its results may differ on x86 processors without VNNI. Verdicts cover both."""

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.runtime.output_names

    @property
    def output_sizes(self) -> tuple[int, ...]:
        return self.runtime.output_sizes

    @property
    def output_name(self) -> str:
        """The first output's."""
        return self.output_names[0]


@dataclass(frozen=True, eq=False)
class TreeModel(Model):
    """A model that is a decision tree. Its network is built from the tree, not from the graph."""

    tree: "Tree"

    @cached_property
    def exported(self) -> "TreeModel":
        """As deployed, with float32 in place of the labels of its actions. The file is the same."""
        from verifier.core.network.tree_nodes import tree_network

        tree = self.tree.exported()
        return replace(self, network=tree_network(tree, self.runtime, deployed=True), tree=tree)


def read_model(
    path: Path, output: str | Sequence[str] | None, fed: Collection[str] = ()
) -> tuple[Model, ParsedGraph]:
    """Reads the part of the graph that the named tensors depend on, for a batch of one, without the guard.

    A graph input with an initializer counts as a weight, unless it is among those that are `fed`.
    """
    with files.errors_in(path):
        stored, content = files.parse_file(path)
        if fed:
            for tensor in [tensor for tensor in stored.graph.initializer if tensor.name in fed]:
                stored.graph.initializer.remove(tensor)
            content = stored.SerializeToString()
        model, wanted = inlined(stored), [output] if output is None or isinstance(output, str) else output
        opset, outputs = _opset(model), [_choose_output(stored.graph, name) for name in wanted]
        graph, runtime = read_graph(path, model, content, outputs, not is_usual(stored))
        point, result = graph.network.input, graph.network.output
        limits.require_at_most(_depth(result), limits.MAX_DEPTH, "dense layers in a row")
    return Model(
        path=path,
        network=ir.Network(point, build.model_call(result, point, runtime, graph.requirements)),
        runtime=runtime,
        inputs=runtime.inputs,
        opset=opset,
        producer=f"{model.producer_name} {model.producer_version}".strip(),
        parameter_count=files.count_parameters(stored),
        may_saturate=graph.may_saturate,
    ), graph


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns the model without local functions, which few files have."""
    if not model.functions:
        return model
    from verifier.core.onnx.functions import inline_functions

    return inline_functions(model)


def read_graph(
    path: Path, model: onnx.ModelProto, content: bytes, outputs: Sequence[str], is_isolated: bool
) -> tuple[ParsedGraph, OnnxRuntime]:
    """Converts tensors of a model without local functions to the IR. The runtime runs `content`."""
    inputs = graph_inputs(model.graph)
    graph = GraphReader(model, inputs).read(outputs)
    inputs = tuple(replace(item, is_read=item.name in graph.read_inputs) for item in inputs)
    batches = graph.has_independent_rows and all(item.batch_axis == 0 for item in inputs)
    sizes = tuple(result.size for result in graph.results)
    types = {name: result.dtype for name, result in zip(outputs, graph.results, strict=True)}
    declared = {item.name for item in model.graph.output}
    inner = tuple((name, dtype) for name, dtype in types.items() if name not in declared)
    return graph, OnnxRuntime(path, content, inputs, tuple(outputs), sizes, batches, is_isolated, inner)


def _depth(result: ir.Node) -> int:
    """Counts the dense layers on the longest path to the result."""
    depths: dict[ir.Node, int] = {}
    for node in ir.ancestry([result]):
        depths[node] = max((depths[arg] for arg in node.args), default=0) + isinstance(node, ir.Linear)
    return depths[result]


def _opset(model: onnx.ModelProto) -> int:
    versions = {opset.version for opset in model.opset_import if not operators.domain_of(opset.domain)}
    if len(versions) > 1:
        raise BadInputError(f"the model declares several opsets: {sorted(versions)}")
    newest = min(onnx.defs.onnx_opset_version(), operators.NEWEST_OPSET)
    opset = max(versions, default=newest)
    if not operators.OLDEST_OPSET <= opset <= newest:
        raise UnsupportedModelError(
            f"opset {opset} is not supported. Export with one from {operators.OLDEST_OPSET} to {newest}"
        )
    return opset


def _choose_output(graph: onnx.GraphProto, wanted: str | None) -> str:
    """Picks the output by type alone. If a random action were skipped, the value head would be checked."""
    plausible: dict[str, onnx.TypeProto.Tensor] = {
        item.name: item.type.tensor_type
        for item in graph.output
        if item.type.WhichOneof("value") in ("tensor_type", None)
    }
    inner = {name for node in graph.node for name in node.output} - {item.name for item in graph.output}
    if wanted and wanted in inner:
        return wanted
    if not plausible:
        raise UnsupportedModelError("none of the model's outputs is a tensor")
    if wanted is not None and wanted in plausible:
        return wanted
    if wanted is None and len(plausible) == 1:
        return next(iter(plausible))
    listing = ", ".join(_describe(name, tensor) for name, tensor in plausible.items())
    if wanted is not None:
        raise BadInputError(
            f"the model has no tensor output {wanted!r}, and no inner tensor of that name. It has {listing}"
        )
    raise AmbiguousOutputError(
        f"the model has several outputs: {listing}. "
        f"Choose one, in a spec as model: {{file: ..., output: NAME}}",
        outputs=list(plausible),
    )


def _describe(name: str, tensor: onnx.TypeProto.Tensor) -> str:
    shape = ", ".join(str(dim.dim_value or dim.dim_param or "?") for dim in tensor.shape.dim)
    return f"{name!r} ({tensors.type_name(tensor.elem_type)} [{shape}])"
