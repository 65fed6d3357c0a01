"""Converts the nodes of an ONNX graph that one output needs to the IR, in topological order."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import onnx

from verifier.core.network import build, ir
from verifier.core.onnx import branches, files, inputs, integers, limits, operators, shape_dependence, tensors
from verifier.core.onnx.call import GraphNotes, NodeCall, OpaqueArgumentError
from verifier.core.onnx.rewrites import RewriteDetector
from verifier.core.onnx.runtime import GraphInput
from verifier.core.onnx.tensors import Opaque, Symbolic, Tensor, Value
from verifier.runtime.errors import BadInputError, UnsupportedModelError

_SHAPE_ERRORS = (ValueError, TypeError, LookupError, ArithmeticError)
"""What numpy and the IR raise when shapes, axes or indices do not fit together."""
_INFERENCE_ERRORS = (
    RuntimeError,
    onnx.defs.SchemaError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
)
_VALUES_READ = {"Shape": 0, "Size": 0, "CastLike": 1}
"""How many arguments' values these operators read. Of the others they read the shape or the type."""


@dataclass(frozen=True, eq=False)
class ParsedGraph:
    """Chosen tensors of a graph in the IR, and the ONNX nodes and tensors that they came from."""

    network: ir.Network
    requirements: tuple[ir.Requirement, ...]
    results: Sequence[Tensor]
    """The chosen tensors. The network's output holds them end to end."""
    read_inputs: frozenset[str]
    nodes: Sequence[onnx.NodeProto]
    """Those that the output needs, in topological order."""
    values: Mapping[str, Value]
    varying: frozenset[str]
    """The tensors whose values depend on an input's."""
    has_independent_rows: bool
    """No row of a batch affects another, so no operator depends on the length of the first axis."""
    may_saturate: bool
    """A quantised product may give other results on x86 processors without VNNI. The network covers both."""


class GraphReader:
    """Converts one graph. An unsupported node gives Opaque tensors, and matters only if they are needed."""

    def __init__(self, model: onnx.ModelProto, declared: Sequence[GraphInput]) -> None:
        self._point = ir.Input(size=sum(item.size for item in declared))
        self._feeds: dict[str, Symbolic] = {}
        for item, end in zip(declared, accumulate(item.size for item in declared), strict=True):
            entries = build.gather([self._point], np.arange(end - item.size, end))
            self._feeds[item.name] = inputs.received(item, entries)
        self._notes = GraphNotes()
        self._opsets = {operators.domain_of(opset.domain): opset.version for opset in model.opset_import}
        self._nodes: list[onnx.NodeProto] = []
        self._stored: dict[str, onnx.TensorProto] = {}
        self._sparse: set[str] = set()
        self._values: dict[str, Value] = dict(self._feeds)
        self._batched = set(self._feeds)
        """Tensors that are computed from an input, if only from its shape."""
        self._varying = set(self._feeds)
        """Tensors whose values depend on an input's."""
        self._counter = limits.EntryCounter()
        self._producers: dict[str, int] = {}
        operators_used = {node.op_type for graph in files.all_graphs(model.graph) for node in graph.node}
        self._reads_shapes = not operators_used.isdisjoint([*_VALUES_READ, "If", "Where"])
        self._takes_roots = not operators_used.isdisjoint(["Pow", "ReduceL2", "Sqrt"])
        self._quantised = None
        if not operators_used.isdisjoint(["QuantizeLinear", "DequantizeLinear"]):
            from verifier.core.onnx.quantised_groups import QuantisedGroups

            self._quantised = QuantisedGroups()
        self._model, self._rewrites = model, RewriteDetector(model)
        self._has_independent_rows = True
        self._has_batch_axis = any(item.batch_axis == 0 for item in declared)
        self._add(model.graph)

    def _add(self, graph: onnx.GraphProto) -> None:
        """Takes in the graph's stored tensors and nodes, without converting any."""

        def new(name: str) -> str:
            if any(name in names for names in (self._producers, self._stored, self._feeds, self._sparse)):
                raise BadInputError(f"the tensor {name!r} is defined twice")
            return name

        for tensor in graph.initializer:
            self._stored[new(tensor.name)] = tensor
        for sparse in graph.sparse_initializer:
            self._sparse.add(new(sparse.values.name))
        for node in graph.node:
            for name in filter(None, node.output):
                self._producers[new(name)] = len(self._nodes)
            self._nodes.append(node)
        limits.require_at_most(len(self._nodes), limits.MAX_NODES, "nodes")

    def read(self, outputs: Sequence[str]) -> ParsedGraph:
        """Converts the nodes that the outputs need."""
        nodes = [node for name in outputs for node in self._convert_up_to(name)]
        results = [*map(self._tensor, outputs)]
        # These are taken now, because the test of shapes may convert nodes that the outputs do not need.
        values = dict(self._values)
        varying = frozenset(self._varying)
        margins = list(self._notes.requirements)
        may_saturate = self._quantised is not None and self._quantised.may_saturate
        has_independent_rows = self._has_independent_rows and self._batched.issuperset(outputs)
        if any(shape_dependence.is_optimised_by_shape(node, values) for node in nodes):
            from verifier.core.onnx.declarations import require_true_shapes

            require_true_shapes(self._model, nodes, values, self._shape_elsewhere, has_independent_rows)
        output = build.concat([*map(tensors.flat, results)])
        if self._notes.standardisations:
            from verifier.core.onnx.deferred_division import with_deferred_divisions

            output = with_deferred_divisions(output, self._notes.standardisations)
        network = ir.Network(self._point, output)
        used = set(ir.ancestry([network.output, *(margin for margin, _ in margins)]))
        read = {name: feed for name, feed in self._feeds.items() if feed.node in used}
        margins[:0] = [
            (
                integers.margin_in_type(feed.node, feed.dtype),
                f"the input {name!r} {integers.too_large(feed.dtype)}",
            )
            for name, feed in read.items()
            if feed.dtype.kind in "iu"
        ]
        needs = tuple(ir.Requirement(ir.Network(self._point, margin), reason) for margin, reason in margins)
        return ParsedGraph(
            network,
            needs,
            results,
            frozenset(read),
            nodes,
            values,
            varying,
            has_independent_rows,
            may_saturate,
        )

    def _tensor(self, name: str) -> Tensor:
        if isinstance(value := self._value(name), Opaque):
            raise value.error
        return value

    def _convert_up_to(self, name: str) -> list[onnx.NodeProto]:
        """Converts the nodes that the tensor needs and that have yet to be converted, and returns them."""
        converted: list[onnx.NodeProto] = []
        with np.errstate(all="ignore"):
            for node in [self._nodes[position] for position in self._needed(name)]:
                if node.op_type == "If" and not operators.domain_of(node.domain):
                    converted += self._visit_if(node)
                else:
                    self._visit(node)
                converted.append(node)
        return converted

    def _visit_if(self, node: onnx.NodeProto) -> list[onnx.NodeProto]:
        """Converts the branch that a constant chooses, or else both and a Where. Returns their nodes."""
        label, self._has_independent_rows = _label(node), False
        try:
            both = operators.attributes_of(node, self._opsets.get("", 0))
            condition = self._tensor(node.input[0])
            if condition.size != 1 or condition.dtype != np.bool_:
                raise BadInputError("its condition must be one Boolean")
            known, sides = tensors.known(condition), ["then_branch", "else_branch"]
            sides = sides if known is None else [sides[not known.item()]]
            graphs = [branches.lifted(both[side], f"{side} of {node.output[0]}/") for side in sides]
            converted = []
            for graph in graphs:
                self._add(graph)
                converted += [inner for item in graph.output for inner in self._convert_up_to(item.name)]
            for name, *results in zip(node.output, *(graph.output for graph in graphs), strict=True):
                reads = [item.name for item in results]
                joint = ("Where", [node.input[0], *reads]) if known is None else ("Identity", reads)
                self._visit(onnx.helper.make_node(*joint, [name]), label)
                shape = self._value(name).shape
                if shape and any(self._value(read).shape != shape for read in reads):
                    raise UnsupportedModelError(
                        "its condition depends on the input, and its branches differ in shape"
                    )
        except (BadInputError, *_SHAPE_ERRORS) as error:
            self._values.update(dict.fromkeys(node.output, Opaque(_with_place(error, label))))
            return []
        return converted

    def _shape_elsewhere(self, name: str) -> tensors.Shape | None:
        """Returns the shape of a tensor that the output does not need, if it can be told."""
        self._reads_shapes = True
        with suppress(BadInputError):
            self._convert_up_to(name)
            return self._value(name).shape
        return None

    def _needed(self, output: str) -> list[int]:
        """Returns the positions of the nodes that the output depends on, in topological order."""
        ordered: list[int] = []
        finished: dict[int, bool] = {}
        stack = [(output, False)]
        while stack:
            name, ready = stack.pop()
            if (position := self._producers.get(name)) is None or name in self._values:
                continue
            if ready:
                finished[position] = True
                ordered.append(position)
            elif position not in finished:
                finished[position] = False
                stack.append((name, True))
                stack.extend((read, False) for read in reversed(branches.names_read(self._nodes[position])))
            elif not finished[position]:
                raise BadInputError(f"the graph has a cycle through the tensor {name!r}")
        return ordered

    def _value(self, name: str) -> Value:
        if name not in self._values:
            if name in self._sparse:
                raise UnsupportedModelError(f"the tensor {name!r} is sparse. Store it as a dense tensor")
            if name not in self._stored:
                raise BadInputError(f"the graph reads the tensor {name!r}, which nothing defines")
            try:
                self._values[name] = tensors.to_array(self._stored[name])
            except BadInputError as error:
                self._values[name] = Opaque(_with_place(error, f"tensor {name!r}"))
        return self._values[name]

    def _visit(self, node: onnx.NodeProto, label: str = "") -> None:
        reads, names, label = list(node.input), list(node.output), label or _label(node)
        args = [self._value(name) if name else None for name in reads]
        batched = [name in self._batched for name in reads]
        try:
            results = self._apply(node, label, args, batched)
        except (OpaqueArgumentError, *_SHAPE_ERRORS) as error:
            is_misfit = not isinstance(error, OpaqueArgumentError | UnsupportedModelError)
            fixed = self._fixed_batch(node, args, batched) if is_misfit and self._has_batch_axis else None
            results = self._opaque(node, label, args, fixed or error)
            self._has_independent_rows = False
        # A view costs little, but its consumer does work for each of its entries.
        self._counter.add(sum(math.prod(x.shape) for x in results if not isinstance(x, Opaque)))
        for name in names[len(results) :]:
            self._values[name] = Opaque(UnsupportedModelError(f"{label}: only its first output is supported"))
        self._values.update(zip(names, results, strict=False))
        if any(batched):
            self._batched.update(filter(None, names))
        if not self._varying.isdisjoint(reads[: _VALUES_READ.get(node.op_type)]):
            self._varying.update(filter(None, names))

    def _apply(
        self, node: onnx.NodeProto, label: str, args: Sequence[Value | None], batched: list[bool]
    ) -> list[Value]:
        """Converts one node with these arguments, and returns its results."""
        convert, opset = operators.converter_of(node), self._opsets.get(operators.domain_of(node.domain), 0)
        attributes = operators.attributes_of(node, opset)
        varies = [name in self._varying for name in node.input]
        call = NodeCall(
            node.op_type,
            label,
            opset,
            args,
            attributes,
            len(node.output),
            self._counter,
            varies,
            self._notes,
        )
        found = self._quantised.convert(node, call, convert) if self._quantised else convert(call)
        if self._takes_roots and node.op_type in ("Add", "Div", "Mul") and any(varies):
            from verifier.core.onnx.spelled_out import recognised

            found = found if isinstance(found, list) else recognised(call, found)
        results = found if isinstance(found, list) else [found]
        integers.require_agreed_integers(call, results[0])
        self._rewrites.check(node, call, results[0])
        if self._has_independent_rows and any(batched):
            self._has_independent_rows = shape_dependence.keeps_rows(call, batched, results)
        return results

    def _fixed_batch(
        self, node: onnx.NodeProto, args: Sequence[Value | None], batched: list[bool]
    ) -> BadInputError | None:
        """Explains why a node's arguments do not fit, if they would for a batch of some other size."""
        given = [x for x in args if isinstance(x, Symbolic | np.ndarray) and x.ndim and x.size]
        shapes = [x for x in given if isinstance(x, np.ndarray) and x.dtype.kind == "i"]
        for rows in sorted({x.shape[0] for x in given} | {int(x.flat[0]) for x in shapes}):
            with suppress(OpaqueArgumentError, *_SHAPE_ERRORS):
                wider = [
                    tensors.expand(x, (rows, *x.shape[1:])) if is_batched and isinstance(x, Symbolic) else x
                    for x, is_batched in zip(args, batched, strict=True)
                ]
                if rows > 1 and self._apply(node, "", wider, batched):
                    return UnsupportedModelError(
                        f"the graph only runs with a batch of {rows} rows, although its input's batch is "
                        "dynamic. Tracing has fixed that size here. Export with an example of one row"
                    )
        return None

    def _opaque(
        self, node: onnx.NodeProto, label: str, args: Sequence[Value | None], error: Exception
    ) -> list[Value]:
        """Returns the outputs of a node that cannot be converted, with the most helpful of its causes."""
        causes = [arg for arg in args if isinstance(arg, Opaque)]
        if not isinstance(error, OpaqueArgumentError):
            causes.append(
                Opaque(_with_place(error, label), is_explanatory=node.op_type in operators.EXPLANATIONS)
            )
        cause = max(causes, key=lambda cause: cause.is_explanatory)
        valid = isinstance(error, OpaqueArgumentError | UnsupportedModelError)
        types = self._infer(node, args) if valid and self._reads_shapes else {}
        found = (types.get(name, (None, None)) for name in node.output)
        return [Opaque(cause.error, shape, dtype, cause.is_explanatory) for shape, dtype in found]

    def _infer(
        self, node: onnx.NodeProto, args: Sequence[Value | None]
    ) -> dict[str, tuple[tensors.Shape, tensors.DType]]:
        """Infers the shapes and types of a node's outputs, where ONNX can tell them without the values."""
        types, data = {}, {}
        for name, arg in zip(node.input, args, strict=True):
            if arg is None:
                continue
            if arg.shape is None or arg.dtype is None:
                return {}
            code = onnx.helper.np_dtype_to_tensor_dtype(arg.dtype)
            types[name] = onnx.helper.make_tensor_type_proto(code, arg.shape)
            if isinstance(arg, np.ndarray) and arg.dtype.kind == "i" and arg.size <= limits.MAX_RANK:
                data[name] = onnx.numpy_helper.from_array(arg)
        try:
            schema = onnx.defs.get_schema(node.op_type, self._opsets[""], operators.domain_of(node.domain))
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
            return {
                name: (tuple(dim.dim_value for dim in tensor.shape.dim), tensors.dtype_of(tensor.elem_type))
                for name, tensor in ((name, kind.tensor_type) for name, kind in found.items())
                if tensor.HasField("shape") and all(dim.dim_value > 0 for dim in tensor.shape.dim)
            }
        except (*_SHAPE_ERRORS, *_INFERENCE_ERRORS):
            return {}


def _label(node: onnx.NodeProto) -> str:
    return f"{node.op_type} node {node.name or node.output[0]!r}"


def _with_place(error: Exception, place: str) -> BadInputError:
    if isinstance(error, BadInputError):
        return type(error)(f"{place}: {error.problem}")
    return BadInputError(f"{place}: its inputs and attributes do not fit together ({error})")
