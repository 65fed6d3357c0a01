"""Inserts networks into a model's file: behind its output, and in front of its ArgMax nodes."""

import hashlib
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, version_converter

from verifier.core.network import build, ir
from verifier.core.network.number_types import NumberType
from verifier.core.onnx import files, operators, tensors
from verifier.core.onnx.model import Model, inlined
from verifier.core.query.rewriting import Rewriter
from verifier.network.onnx_io.model import graph_for_editing
from verifier.network.onnx_io.writing import OLDEST_OPSET, OPSET, REPAIR_PRODUCER, GraphWriter, Source
from verifier.runtime.errors import UnsupportedModelError

ORIGINAL_KEY = "verifier.repaired_from"
"""The metadata's key for the SHA-256 of the original file."""
_IR_WITH_CONSTANT_WEIGHTS = 4


class _Choice(NamedTuple):
    """One group of scores of an ArgMax node."""

    node: str
    """The node's output."""
    scores: str
    """The tensor that ranks them, in front of any Softmax."""
    group: int


class EditedModel:
    """A model's file, which is read once and may then be written with several insertions."""

    def __init__(self, model: Model) -> None:
        stored, _ = files.parse_file(model.path)
        self._model, self._proto = model, _with_usable_opset(inlined(stored), model.opset)
        self._graph = graph_for_editing(model, self._proto)
        self._output = self._graph.results[0]
        self.number_type = tensors.FLOAT_TYPES.get(self._output.dtype, NumberType.FLOAT32)
        """Of the inserted operations."""

    def scores_behind(self, position: int) -> ir.Node:
        """Returns the scores of the ArgMax node that gives this entry of the output."""
        choice = self._choice(position)
        scores = self._scores(choice.scores)
        return build.gather([scores.flat], choice.group * scores.shape[-1] + np.arange(scores.shape[-1]))

    def _scores(self, tensor: str) -> tensors.Symbolic:
        scores = self._graph.values[tensor]
        assert isinstance(scores, tensors.Symbolic)
        return scores

    def _choice(self, position: int) -> _Choice:
        def ranked(tensor: tensors.Value, i: int) -> list[ir.Node]:
            if not isinstance(tensor, tensors.Symbolic):
                return []
            weights, _ = Rewriter(deployed=False).expand([((tensor.flat, i), Fraction(1))])
            return [node.args[0] for node, _ in weights if isinstance(node, ir.ArgMax)]

        values, wanted = self._graph.values, ranked(self._output, position)
        in_main_graph = {name for node in self._proto.graph.node for name in node.output}
        for node in self._graph.nodes:
            if node.op_type == "ArgMax" and node.output[0] in in_main_graph:
                rank, winners = len(values[node.input[0]].shape or ()), values[node.output[0]]
                is_last = _axis_of(node, 0) % rank == rank - 1
                for group in range(int(np.prod(winners.shape or ())) if is_last else 0):
                    if wanted and ranked(winners, group) == wanted:
                        return _Choice(node.output[0], self._before_softmax(node.input[0]), group)
        raise UnsupportedModelError("the action does not come from an ArgMax node over the last axis")

    def _before_softmax(self, tensor: str) -> str:
        """Skips the steps that keep the order of scores. Small probabilities would tie at zero."""
        producers = {name: node for node in self._graph.nodes for name in node.output}
        while node := producers.get(tensor):
            rank = len(self._graph.values[tensor].shape or ())
            is_softmax = node.op_type in ("Softmax", "LogSoftmax") and _axis_of(node, -1) % rank == rank - 1
            total = self._graph.values.get(node.input[1]) if node.op_type == "Sub" else None
            is_total = isinstance(total, tensors.LogSumExp) and total.axes == (rank - 1,)
            if not (is_softmax or is_total):
                break
            tensor = node.input[0]
        return tensor

    def with_inserted(self, x: ir.Input, output: ir.Node | None, penalties: Mapping[int, ir.Node]) -> bytes:
        """Returns the file with a new output, and with penalties added to the scores behind its entries.

        `x` holds the model's inputs followed by its output. A penalty reads only the former.
        """
        proto = onnx.ModelProto()
        proto.CopyFrom(self._proto)
        proto.ir_version = max(proto.ir_version, _IR_WITH_CONSTANT_WEIGHTS)
        choices = {self._choice(position): added for position, added in penalties.items()}
        for name in dict.fromkeys(choice.node for choice in choices):
            self._mask(
                proto.graph, x, {choice: added for choice, added in choices.items() if choice.node == name}
            )
        if output:
            self._replace_output(proto.graph, ir.Network(x, output))
        return bytes(proto.SerializeToString())

    def _sources(self, output: str) -> list[Source]:
        return [*map(Source.of, self._model.inputs), Source(output, self._output.dtype, self._output.shape)]

    def _replace_output(self, graph: onnx.GraphProto, network: ir.Network) -> None:
        """Renames the tensor at its node, so that all its readers get the new one."""
        if self._output.dtype.kind != "f":
            problem = f"its output is {self._output.dtype} and comes from no argmax"
            raise UnsupportedModelError(f"{problem}; export it as a float")
        name, writer = self._model.output_name, _writer_for(graph, self._output.dtype)
        position, producer = _producer(graph, name)
        producer.output[[*producer.output].index(name)] = own = writer.new_name()
        result = _shaped_like(writer, writer.write(network, self._sources(own)), own, self._output.shape)
        writer.operation("Identity", result, output=name)
        _insert(graph, position + 1, writer)

    def _mask(self, graph: onnx.GraphProto, x: ir.Input, penalties: Mapping[_Choice, ir.Node]) -> None:
        name, tensor, _ = next(iter(penalties))
        scores = self._scores(tensor)
        groups = [build.constant(0.0, scores.shape[-1])] * (scores.size // scores.shape[-1])
        for choice, added in penalties.items():
            groups[choice.group] = added
        writer = _writer_for(graph, np.promote_types(scores.dtype, np.float32))
        rows = writer.write(ir.Network(x, build.concat(groups)), self._sources(self._model.output_name))
        position, node = _producer(graph, name)
        widened = writer.cast(tensor, scores.dtype, writer.dtype)
        node.input[0] = writer.operation("Add", widened, _shaped_like(writer, rows, tensor, scores.shape))
        _insert(graph, position, writer)


def _shaped_like(writer: GraphWriter, rows: str, tensor: str, shape: tensors.Shape) -> str:
    is_rows = len(shape) == 2 and shape[0] == 1
    return rows if is_rows else writer.operation("Reshape", rows, writer.operation("Shape", tensor))


def as_repaired(content: bytes, original: Model, is_complete: bool = True) -> bytes:
    """Marks a file as the result of a repair, so that a later one may replace it."""
    proto = onnx.ModelProto.FromString(content)
    proto.producer_name, proto.producer_version = REPAIR_PRODUCER, "" if is_complete else "incomplete"
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    helper.set_model_props(
        proto, metadata | {ORIGINAL_KEY: hashlib.sha256(original.path.read_bytes()).hexdigest()}
    )
    return bytes(proto.SerializeToString())


def _with_usable_opset(proto: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    if all(operators.domain_of(each.domain) for each in proto.opset_import):
        proto.opset_import.append(helper.make_opsetid("", OPSET))
    elif opset < OLDEST_OPSET:
        try:
            return version_converter.convert_version(proto, OLDEST_OPSET)
        except (RuntimeError, version_converter.ConvertError) as error:
            raise UnsupportedModelError(f"guards need opset {OLDEST_OPSET} or later, not {opset}") from error
    return proto


def _axis_of(node: onnx.NodeProto, default: int) -> int:
    return next((int(attribute.i) for attribute in node.attribute if attribute.name == "axis"), default)


def _writer_for(graph: onnx.GraphProto, dtype: tensors.DType) -> GraphWriter:
    taken = {
        item.name for each in files.all_graphs(graph) for item in (*each.node, *each.initializer, *each.input)
    }
    taken |= {name for each in files.all_graphs(graph) for node in each.node for name in node.output}
    return GraphWriter(dtype, "guard_", taken)


def _producer(graph: onnx.GraphProto, tensor: str) -> tuple[int, onnx.NodeProto]:
    for position, node in enumerate(graph.node):
        if tensor in node.output:
            return position, node
    raise UnsupportedModelError(f"no node computes {tensor!r}")


def _insert(graph: onnx.GraphProto, position: int, writer: GraphWriter) -> None:
    for offset, node in enumerate(writer.nodes):
        graph.node.insert(position + offset, node)
    graph.initializer.extend(writer.constants)
