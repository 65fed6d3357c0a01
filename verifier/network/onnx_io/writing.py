"""Writes IR networks as ONNX. No verdict rests on this, since a policy that is written is then checked."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from verifier.core.network import ir
from verifier.core.network.activations import Activation
from verifier.core.onnx import files
from verifier.core.onnx.model import Model, inlined
from verifier.core.onnx.runtime import GraphInput
from verifier.core.onnx.tensors import DType
from verifier.network.onnx_io.model import graph_for_editing
from verifier.runtime.arrays import Indices
from verifier.runtime.errors import UnsupportedModelError

OLDEST_OPSET = 9
"""The first that has all the operators that are written here."""
OPSET, IR_VERSION = 17, 8
REPAIR_PRODUCER = "verifier repair"

_UNARY = {
    Activation.TANH: "Tanh",
    Activation.SIGMOID: "Sigmoid",
    Activation.ERF: "Erf",
    Activation.ELU: "Elu",
    Activation.SOFTPLUS: "Softplus",
    Activation.SOFTSIGN: "Softsign",
    Activation.EXP: "Exp",
    Activation.LOG: "Log",
    Activation.SQRT: "Sqrt",
    Activation.RECIPROCAL: "Reciprocal",
    Activation.SIN: "Sin",
    Activation.COS: "Cos",
}


class Source(NamedTuple):
    """A tensor that holds some consecutive entries of a network's input, for each row of a batch."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    """For a batch of one."""
    batch_axis: int | None = 0

    @classmethod
    def of(cls, item: GraphInput) -> "Source":
        return cls(item.name, item.dtype, item.point_shape, item.batch_axis)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class GraphWriter:
    """Collects ONNX nodes that compute in one floating-point type. An IR node becomes [batch, size]."""

    def __init__(self, dtype: DTypeLike, prefix: str, taken: Collection[str] = ()) -> None:
        """Each new name begins with the prefix, and is none of those that are `taken`."""
        self.dtype = np.dtype(dtype)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names = (name for k in itertools.count() if (name := f"{prefix}{k}") not in taken)
        self._sources: Sequence[Source] = ()
        self._rows: dict[Source, str] = {}
        self._tensors: dict[ir.Node, str] = {}
        self._varying: set[ir.Node] = set()

    def new_name(self) -> str:
        return next(self._names)

    def operation(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        name = self.new_name()
        self.nodes.append(helper.make_node(operator, inputs, [output or name], name, **attributes))
        return output or name

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        array = np.asarray(values, self.dtype if dtype is None else dtype)
        self.constants.append(numpy_helper.from_array(array, self.new_name()))
        return str(self.constants[-1].name)

    def cast(self, tensor: str, old: DType, new: DType) -> str:
        return tensor if old == new else self.operation("Cast", tensor, to=element_type(new))

    def write(self, network: ir.Network, sources: Sequence[Source]) -> str:
        """Adds a network whose input is the sources laid end to end, and returns its output's tensor."""
        self._sources, self._tensors = sources, {}
        for node in ir.ancestry([network.output], _operands):
            if isinstance(node, ir.Input) or not self._varying.isdisjoint(_operands(node)):
                self._varying.add(node)
            if not isinstance(node, ir.Input | ir.Constant):
                if type(node) not in _OPERATIONS:
                    raise UnsupportedModelError(f"{node.label or type(node).__name__} cannot be written")
                self._tensors[node] = _OPERATIONS[type(node)](self, node)
        return self._batched(network.output)

    def _tensor(self, node: ir.Node) -> str:
        """Returns a node's tensor. A constant's has no batch axis, so it is broadcast where it is used."""
        if node not in self._tensors and isinstance(node, ir.Constant):
            self._tensors[node] = self.constant(node.values.nearest)
        elif node not in self._tensors:
            self._tensors[node] = self._pick([node], np.arange(node.size))
        return self._tensors[node]

    def _batched(self, node: ir.Node) -> str:
        """Returns a node's tensor with a row for each row of the batch, even if it is a constant."""
        if node in self._varying:
            return self._tensor(node)
        column = self.operation("Gather", self._rows_of(self._sources[0]), self._index([0]), axis=1)
        return self.operation("Add", self._tensor(node), self._zeros_like(column))

    def _zeros_like(self, tensor: str) -> str:
        zero = numpy_helper.from_array(np.zeros(1, self.dtype))
        return self.operation("ConstantOfShape", self.operation("Shape", tensor), value=zero)

    def _index(self, positions: ArrayLike) -> str:
        return self.constant(positions, np.int64)

    def _rows_of(self, source: Source) -> str:
        if source not in self._rows:
            tensor, axis = source.name, source.batch_axis or 0
            if math.prod(source.shape[:axis]) > 1:
                order = [axis, *(other for other in range(len(source.shape)) if other != axis)]
                tensor = self.operation("Transpose", tensor, perm=order)
            if source.shape != (1, source.size) or axis:
                tensor = self.operation("Reshape", tensor, self._index([-1, source.size]))
            self._rows[source] = self.cast(tensor, source.dtype, self.dtype)
        return self._rows[source]

    def _pick(self, nodes: Sequence[ir.Node], index: Indices) -> str:
        """Gathers from the nodes laid end to end. A source that gives no entry is not read."""
        parts = [part for node in nodes for part in (self._sources if isinstance(node, ir.Input) else [node])]
        sizes = np.array([part.size for part in parts])
        owners = np.searchsorted(np.cumsum(sizes), index, side="right")
        is_used = np.isin(np.arange(len(parts)), owners)
        used = [
            self._rows_of(part) if isinstance(part, Source) else self._batched(part)
            for part in itertools.compress(parts, is_used)
        ]
        joined = used[0] if len(used) == 1 else self.operation("Concat", *used, axis=1)
        index = index - np.cumsum(sizes * ~is_used)[owners]
        if np.array_equal(index, np.arange(sizes[is_used].sum())):
            return joined
        return self.operation("Gather", joined, self._index(index), axis=1)

    def _entrywise(self, operator: str, node: ir.Node) -> str:
        return self.operation(operator, *map(self._tensor, node.args))

    def _add(self, node: ir.Add) -> str:
        if _is_affine(node):
            product, bias = node.args
            assert isinstance(product, ir.Linear)
            factors = self._batched(product.args[0]), self.constant(product.weights.nearest)
            return self.operation("Gemm", *factors, self._tensor(bias), transB=1)
        return self._entrywise("Add", node)

    def _linear(self, node: ir.Linear) -> str:
        return self.operation("MatMul", self._batched(node.args[0]), self.constant(node.weights.nearest.T))

    def _scale(self, node: ir.Scale) -> str:
        if node.factors.are_all(-1):
            return self._entrywise("Neg", node)
        return self.operation("Mul", self._tensor(node.args[0]), self.constant(node.factors.nearest))

    def _max(self, node: ir.Max) -> str:
        floor = node.args[1]
        if isinstance(floor, ir.Constant) and floor.values.are_all(0) and self.dtype == np.float32:
            return self.operation("Relu", self._tensor(node.args[0]))
        return self._entrywise("Max", node)

    def _leaky(self, node: ir.Leaky) -> str:
        slopes = node.slopes.nearest
        if node.slopes.are_all(-1):
            return self._entrywise("Abs", node)
        if node.slopes.are_all(slopes[0]):
            return self.operation("LeakyRelu", self._tensor(node.args[0]), alpha=float(slopes[0]))
        return self.operation("PRelu", self._tensor(node.args[0]), self.constant(slopes))

    def _smooth(self, node: ir.Smooth) -> str:
        x = self._tensor(node.args[0])
        match node.activation:
            case Activation.SQUARE:
                return self.operation("Mul", x, x)
            case Activation.CUBE:
                return self.operation("Mul", self.operation("Mul", x, x), x)
            case Activation.RSQRT:
                return self.operation("Reciprocal", self.operation("Sqrt", x))
            case Activation.SWISH:
                return self.operation("Mul", x, self.operation("Sigmoid", x))
            case activation if activation in _UNARY:
                return self.operation(_UNARY[activation], x)
        raise UnsupportedModelError(f"{node.activation.label} cannot be written")

    def _select(self, node: ir.Select) -> str:
        test, yes, no = map(self._tensor, node.args)
        return self.operation("Where", self.operation("Greater", test, self.constant(0)), yes, no)

    def _argmax(self, node: ir.ArgMax) -> str:
        ties: dict[str, Any] = {"select_last_index": 1} if node.last_wins_ties else {}
        winner = self.operation("ArgMax", self._batched(node.args[0]), axis=1, keepdims=1, **ties)
        if np.array_equal(node.values.nearest, np.arange(node.args[0].size)):
            return self.cast(winner, np.dtype(np.int64), self.dtype)
        return self.operation("Gather", self.constant(node.values.nearest), winner)


def _is_affine(node: ir.Node) -> bool:
    return isinstance(node, ir.Add) and [*map(type, node.args)] == [ir.Linear, ir.Constant]


def _operands(node: ir.Node) -> tuple[ir.Node, ...]:
    """Lists the nodes whose tensors it reads. A product and its bias are written as one Gemm."""
    return node.args[0].args if _is_affine(node) else ir.value_args(node)


_OPERATIONS: Mapping[type[ir.Node], Callable[[GraphWriter, Any], str]] = {
    ir.Gather: lambda writer, node: writer._pick(node.args, node.index),
    ir.Linear: GraphWriter._linear,
    ir.Scale: GraphWriter._scale,
    ir.Add: GraphWriter._add,
    ir.Max: GraphWriter._max,
    ir.Min: lambda writer, node: writer._entrywise("Min", node),
    ir.Product: lambda writer, node: writer._entrywise("Mul", node),
    ir.Leaky: GraphWriter._leaky,
    ir.Smooth: GraphWriter._smooth,
    ir.Select: GraphWriter._select,
    ir.ArgMax: GraphWriter._argmax,
    ir.Softmax: lambda writer, node: writer.operation(
        "LogSoftmax" if node.log else "Softmax", writer._batched(node.args[0]), axis=1
    ),
    ir.ToInteger: lambda writer, node: writer._entrywise("Round" if node.is_nearest else "Ceil", node),
    **dict.fromkeys(
        (ir.Round, ir.Bounded, ir.Inexact, ir.ModelCall), lambda writer, node: writer._tensor(node.args[0])
    ),
}


def element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def declared(name: str, dtype: DTypeLike, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    """Declares an input or an output of a graph."""
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


def serialised(
    writer: GraphWriter,
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
    producer: str,
) -> bytes:
    """Makes a file of all that the writer has collected."""
    graph = helper.make_graph(writer.nodes, producer, inputs, outputs, writer.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name=producer)
    return bytes(model.SerializeToString())


def model_like(model: Model, network: ir.Network) -> bytes:
    """Writes a network that takes the place of `model.network`, as a file with the same interface.

    It has all the model's graph inputs, and the outputs that the spec reads, by name, type and shape.
    """
    stored, _ = files.parse_file(model.path)
    graph = graph_for_editing(model, inlined(stored))
    stated = {item.name: item for item in (*stored.graph.input, *stored.graph.output)}
    is_wide = any(item.dtype == np.float64 for item in model.inputs)
    writer = GraphWriter(np.float64 if is_wide else np.float32, "network_", {*stated, *model.output_names})
    is_batched = any(item.batch_axis is not None for item in model.inputs)
    outputs, start = [], 0
    sources = [*map(Source.of, model.inputs)]
    rows = writer.write(network, sources)
    for name, result in zip(model.output_names, graph.results, strict=True):
        tensor, shape = rows, list(result.shape)
        if result.size < network.output.size:
            index = writer.constant(start + np.arange(result.size), np.int64)
            tensor, start = writer.operation("Gather", rows, index, axis=1), start + result.size
        if is_batched and 1 in shape:
            shape[_batch_axis(stated.get(name), shape)] = -1
        tensor = writer.cast(tensor, writer.dtype, result.dtype)
        writer.operation("Reshape", tensor, writer.constant(shape, np.int64), output=name)
        dims = [None if length < 0 else length for length in shape]
        outputs.append(stated.get(name) or declared(name, result.dtype, dims))
    return serialised(writer, [stated[item.name] for item in model.inputs], outputs, REPAIR_PRODUCER)


def _batch_axis(output: onnx.ValueInfoProto | None, shape: Sequence[int]) -> int:
    """Finds an output's batch axis from its shape for one row: the first that is dynamic, or of length 1."""
    dims = output.type.tensor_type.shape.dim if output else ()
    dynamic = (axis for axis, dim in enumerate(dims) if dim.dim_value <= 0 and shape[axis] == 1)
    return next(dynamic, shape.index(1))
