"""Refuses the patterns that onnxruntime's graph optimiser rewrites into another function.

Each is refused under every version of onnxruntime, since a file may be deployed with another one than ours.
tests/network/onnx_io/test_disagreements.py has an example of each.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from verifier.core.onnx import arithmetic, files, tensors
from verifier.core.onnx.call import NodeCall
from verifier.core.onnx.tensors import Opaque, Standardised, Symbolic, Value
from verifier.runtime.errors import UnsupportedModelError

_REMOVABLE = frozenset(["Cast", "CastLike", "Dropout", "Expand", "Identity", "Reshape", "Slice", "Transpose"])
_ARITHMETIC = frozenset(["Add", "Div", "Mul", "Sub"])
_STOPS_TRANSPOSES = frozenset(["Conv", "Flatten", "Gemm", "MatMul"])
_FOLDED_IN_ANY_TYPE = frozenset(["Cast", "Constant", "Identity", "Reshape", "Transpose"])
"""Other operators on constants may lack a kernel for their type, and are then left to run with the rest."""
_IR_VERSION_WITH_DEFAULTS = 4
"""From this version on, a weight that is also a graph input is a default value, and is never folded."""


@dataclass(frozen=True)
class _Source:
    call: NodeCall
    result: Value
    before: Sequence["_Provenance"]


@dataclass(frozen=True)
class _Provenance:
    """What the optimiser may put directly in front of a tensor's consumer."""

    sources: Mapping[str, _Source] = field(default_factory=dict)
    """By role: the node that made the tensor, and those before it with only removable nodes between."""
    is_transposed: bool = False
    """A Transpose lies before it, which the optimiser may move past most operators."""
    product: str = ""
    """MatMul or Conv, if it comes from one by operators that may be fused into that."""
    is_folded: bool = True
    """It surely becomes a constant before most fusions are looked for."""


class RewriteDetector:
    """Follows each tensor's provenance through a graph, and tests each node against `_PATTERNS`."""

    def __init__(self, model: onnx.ModelProto) -> None:
        stored = {tensor.name for tensor in model.graph.initializer}
        has_defaults = model.ir_version >= _IR_VERSION_WITH_DEFAULTS
        self._provenances = {
            item.name: _Provenance(is_folded=False)
            for item in model.graph.input
            if has_defaults or item.name not in stored
        }
        nodes = (node for graph in files.all_graphs(model.graph) for node in graph.node)
        self._split_counts: dict[int, set[int]] = defaultdict(set)
        for node in filter(_is_even_split, nodes):
            self._split_counts[_stated_count(node)].add(len(node.output))

    def check(self, node: onnx.NodeProto, call: NodeCall, result: Value) -> None:
        """Refuses the node if it completes a pattern. Nodes come in order, each with its first result."""
        before = [self._provenances.get(name) or _Provenance() for name in node.input]
        if _is_even_split(node) and len(self._split_counts[_stated_count(node)]) > 1:
            raise UnsupportedModelError(
                "onnxruntime may take it for a Split into another number of parts. Give each Split its sizes"
            )
        for find in _PATTERNS.get(call.operator, ()):
            if (problem := find(call, result, before)) is not None:
                raise UnsupportedModelError(problem)
        self._provenances.update(
            dict.fromkeys(filter(None, node.output), _provenance_after(call, result, before))
        )


def _is_even_split(node: onnx.NodeProto) -> bool:
    has_sizes = any(node.input[1:]) or any(attribute.name == "split" for attribute in node.attribute)
    return node.op_type == "Split" and not has_sizes


def _stated_count(node: onnx.NodeProto) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == "num_outputs"), 0)


def _provenance_after(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> _Provenance:
    name = call.operator
    sources = {role: source for i in passed_on(call) for role, source in before[i].sources.items()}
    has_kernel = all(x.dtype in (np.float32, np.int64) for x in call.args if x is not None)
    is_folded = all(arg.is_folded for arg in before) and (has_kernel or name in _FOLDED_IN_ANY_TYPE)
    is_moved = name not in _STOPS_TRANSPOSES and any(arg.is_transposed for arg in before)
    is_fusable = name in _REMOVABLE | _ARITHMETIC | {"BatchNormalization"}
    products = sorted(arg.product for arg in before if is_fusable)
    return _Provenance(
        sources | {_role(call): _Source(call, result, before)} | _as_quotient(call, result, before),
        is_transposed=(name == "Transpose" or is_moved) and not is_folded,
        product=name if name in ("Conv", "MatMul") else next(filter(None, products), ""),
        is_folded=is_folded,
    )


def _as_quotient(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> dict[str, _Source]:
    """Returns the Div that the optimiser makes of `(1 / s) * y`, if the node is that product."""
    for position in range(2 if call.operator == "Mul" else 0):
        if (source := before[position].sources.get("reciprocal")) is not None:
            other, one_over = 1 - position, source.call
            args, varies = [call.args[other], one_over.args[1]], [call.varies[other], one_over.varies[1]]
            quotient = replace(one_over, args=args, varies=varies)
            return {"Div": _Source(quotient, result, [before[other], source.before[1]])}
    return {}


def _role(call: NodeCall) -> str:
    """Returns the operator's name, or a finer one where a pattern needs it."""
    if call.operator == "Transpose" and call.attributes.get("perm") == [0, 1]:
        return "identity Transpose"
    if call.operator == "Div" and _may_be(call, 0, 1):
        return "reciprocal"
    if call.operator in ("Div", "Mul"):
        if _adds_axes(call):
            return "scaling that adds axes"
        if any(not call.varies[i] and call.tensor(i).size == 1 for i in range(2)):
            return "scaling"
    return call.operator


def _may_be(call: NodeCall, position: int, number: int) -> bool:
    """Tells whether the argument may be folded into one entry that is this number as a float32."""
    x = call.args[position]
    if x is None or isinstance(x, Opaque) or x.size != 1 or call.varies[position]:
        return False
    values = tensors.known(x)
    return values is None or values.astype(np.float32).item() == number


def passed_on(call: NodeCall) -> Sequence[int]:
    """Returns the arguments whose sources come next to the consumer if the optimiser removes the node."""
    if call.operator in _REMOVABLE:
        return [0]
    if call.operator in _ARITHMETIC:
        neutral = int(call.operator in ("Mul", "Div"))
        return [i for i in range(2) if _may_be(call, 1 - i, neutral)]
    return []


def _adds_axes(call: NodeCall) -> bool:
    """Tells whether a Mul or Div has a constant of one entry with more axes than its other operand."""
    return any(
        not call.varies[i] and call.tensor(i).size == 1 and call.tensor(i).ndim > call.tensor(1 - i).ndim
        for i in range(2)
        if call.varies[1 - i]
    )


_LOST_AXES = (
    "onnxruntime may fuse a factor that adds axes into the MatMul, and lose them. Store it as a scalar"
)


def _scaling_of_product(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    products = {arg.product for arg in before}
    if "MatMul" in products and _adds_axes(call):
        return _LOST_AXES
    is_unknown = any(not call.varies[i] and tensors.known(call.tensor(i)) is None for i in range(2))
    if "Conv" in products and is_unknown:
        return "onnxruntime may fold its computed factor into the Conv before it. Store the factor"
    return None


def _product_of_scaling(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    return _LOST_AXES if any("scaling that adds axes" in arg.sources for arg in before) else None


def _unfolded_cast_to_float16(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    if isinstance(result, Opaque) or result.dtype != np.float16 or before[0].is_folded:
        return None
    rounded, given = tensors.known(result), tensors.known(call.tensor())
    if rounded is not None and given is not None and not np.array_equal(rounded, given):
        return "onnxruntime may or may not round this constant to float16. Export with constant folding"
    return None


def _transposed_times_vector(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    if before[0].is_transposed and call.tensor(0).ndim > 1 and call.tensor(1).ndim == 1:
        return (
            "onnxruntime may fuse it with an earlier Transpose, and then ignores the transposition "
            "because the second factor has one axis. Give that factor a second axis of length 1"
        )
    return None


def _product_of_scaled_defaults(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    for position, arg in enumerate(before):
        is_scaled = "scaling" in arg.sources and not arg.is_folded
        if is_scaled and tensors.known(call.tensor(position)) is not None:
            return (
                "its weights are scaled, and are also graph inputs or float16, so onnxruntime may apply the "
                "scale after the product. Export with constant folding"
            )
    return None


_NEEDLESS_TRANSPOSE = (
    "onnxruntime 1.20 takes a Transpose with perm=[0, 1] next to a matrix product for a real transposition. "
    "Remove that Transpose"
)


def _product_of_identity_transpose(
    call: NodeCall, result: Value, before: Sequence[_Provenance]
) -> str | None:
    return _NEEDLESS_TRANSPOSE if any("identity Transpose" in arg.sources for arg in before[:2]) else None


def _identity_transpose_of_product(
    call: NodeCall, result: Value, before: Sequence[_Provenance]
) -> str | None:
    # A MatMul becomes a Gemm together with an Add or a BatchNormalization, and a Gemm takes in a Sum.
    may_be_gemm = before[0].sources.keys() & {"Add", "BatchNormalization", "Gemm", "Sum"}
    return _NEEDLESS_TRANSPOSE if may_be_gemm and _role(call) == "identity Transpose" else None


def _normalisation_across_columns(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    source, x = before[0].sources.get("MatMul"), call.tensor()
    if source is None or not isinstance(source.result, Symbolic) or not isinstance(x, Symbolic):
        return None
    product = source.result
    if product.ndim != 2 or x.ndim < 2 or product.shape[1] != x.shape[1]:
        return None
    channels = np.arange(x.shape[1]).reshape(-1, *(1,) * (x.ndim - 2))
    is_moved = before[0].sources.keys() & {"Reshape", "Transpose"}
    if not is_moved or (x.node is product.node and np.all(x.index % x.shape[1] == channels)):
        return None
    return (
        "onnxruntime folds it into the columns of the MatMul before it, although a Reshape or Transpose "
        "has made another axis the channels. Export it as a Mul and an Add"
    )


def _relu_as_limit(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    if any("Relu" in arg.sources for arg in before[1:]):
        return (
            "onnxruntime takes a Relu that gives a limit for one on the clipped value. Use Max for that Relu"
        )
    return None


def _range_of_negative_indices(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    source = before[1].sources.get("Range")
    if source and not before[1].is_folded and min(source.call.constant(i).item() for i in range(2)) < 0:
        return (
            "onnxruntime turns a Gather by a Range into a Slice, which reads a negative start or limit "
            "differently. Store the indices as a constant"
        )
    return None


def _times_reciprocal(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    for position in range(2):
        if (source := before[position].sources.get("reciprocal")) is None or isinstance(result, Opaque):
            continue
        other, divisor = tensors.known(call.tensor(1 - position)), tensors.known(source.call.tensor(1))
        product = tensors.known(result)
        if source.call.tensor(0).ndim > max(source.call.tensor(1).ndim, call.tensor(1 - position).ndim):
            return "onnxruntime computes (1 / c) * y as y / c, which lacks the axes of the 1. Write y / c"
        if other is None or divisor is None or product is None:
            # For floats the envelope allows for both ways of rounding.
            is_same = result.dtype.kind == "f"
        else:
            is_same = bool(np.all(arithmetic.divide(other, divisor) == product))
        if not is_same:
            return "onnxruntime computes (1 / c) * y as y / c, which gives another result here. Write y / c"
    return None


def _expanded_softplus(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    if call.opset == 18 and result.dtype != np.float32:
        return (
            f"in opset 18 onnxruntime computes it for {result.dtype} as log(exp(x) + 1), which overflows. "
            "Export in float32"
        )
    return None


def _chains(before: Sequence[_Provenance], *roles: str) -> Iterator[list[_Source]]:
    """Yields the chains of nodes in these roles, each in front of the last."""
    if not roles:
        yield []
        return
    pending = [*before]
    while pending:
        if (source := pending.pop().sources.get(roles[0])) is not None:
            yield from ([source, *rest] for rest in _chains(source.before, *roles[1:]))
            # A node that is removed, such as an Add of 0, may hide another in its role.
            pending += [source.before[i] for i in passed_on(source.call)[:1]]


def _irregular_normalisation(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    """Finds what onnxruntime may take for a spelled-out normalisation, although it is not quite that."""
    chains = _chains(before, "Div", "Sqrt", "Add", "ReduceMean", "Pow")
    if all(_survives_fusion(call, *chain) for chain in chains):
        return None
    return (
        "onnxruntime may swap the nodes before it for its own normalisation, with other axes or another "
        "epsilon. Export in float32 with constant folding, or as one LayerNormalization node (opset 17)"
    )


def _survives_fusion(
    gain: NodeCall, quotient: _Source, root: _Source, shift: _Source, mean: _Source, power: _Source
) -> bool:
    """Tells whether onnxruntime's LayerNormalization or RMS normalisation computes what these nodes do."""
    base, exponent, epsilon = power.call.tensor(), tensors.known(power.call.tensor(1)), shift.call.tensor(1)
    if any(_chains(power.before, "Sub", "ReduceMean")) and any(_chains(quotient.before, "Sub")):
        is_same_formula = isinstance(quotient.result, Standardised)
    elif all(x.shape != base.shape for x in quotient.call.alike()):
        return True
    else:  # The dividend may be the base, or a copy that the optimiser merges with it.
        is_square = exponent is not None and bool(np.all(exponent == 2))
        is_same_formula = is_square and quotient.before[1].sources.get("Sqrt") is root
    axes = sorted(mean.call.reduced_axes())
    return (
        is_same_formula
        and quotient.result.shape == base.shape
        and axes == list(range(base.ndim - len(axes), base.ndim))
        and mean.call.attributes["keepdims"]
        and (len(axes) == 1 or all(x.ndim != 1 for x in gain.alike()))
        and epsilon.dtype == np.float32
        and epsilon.size == 1
        and all(arg.is_folded for arg in shift.before[1:])
    )


def _normalisation_of_sum(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    if (
        "Add" in before[0].sources
        and (call.tensor().ndim, call.tensor(1).ndim) == (3, 1)
        and call.axis(3) != 2
    ):
        return (
            "onnxruntime fuses it with the Add before it, and then normalises the last axis alone. "
            "Give its scale the shape of all the axes that it normalises"
        )
    return None


def _uneven_counted_padding(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    pads, mode = call.attributes.get("pads", ()), call.attributes["auto_pad"]
    is_uneven = len(set(pads)) > 1 or mode.startswith(b"SAME")
    if call.opset >= 19 and call.attributes["count_include_pad"] and call.tensor().ndim > 3 and is_uneven:
        return "some versions of onnxruntime miscount padding that differs between sides. Export in opset 18"
    return None


def _pool_of_padding(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    source = before[0].sources.get("Pad")
    while source is not None and source.call.tensor().shape == call.tensor().shape:
        source = source.before[0].sources.get("Pad")  # One that adds nothing is merged first.
    if source is None:
        return None
    counts_padding = call.operator == "AveragePool" and call.attributes.get("count_include_pad")
    if counts_padding and not call.attributes.get("ceil_mode") and call.opset < 19:
        return None
    return (
        "onnxruntime may merge the Pad before it into its own padding, which counts otherwise. Give it pads"
    )


def _padding_of_shuffled_axes(call: NodeCall, result: Value, before: Sequence[_Provenance]) -> str | None:
    """Finds a Pad whose axes are out of order, which onnxruntime misreads beside a Transpose.

    The Transpose may be the file's, or one that onnxruntime puts next to a quantised Conv or pool.
    """
    rank = call.tensor().ndim
    axes = [axis % rank for axis in call.integers("axes", 3) or ()]
    if len(axes) == rank and axes != sorted(axes):
        return "onnxruntime ignores the order of its axes when it moves a Transpose past it. Omit the axes"
    return None


_PATTERNS: dict[str, list[Callable[[NodeCall, Value, Sequence[_Provenance]], str | None]]] = {
    "AveragePool": [_pool_of_padding, _uneven_counted_padding],
    "BatchNormalization": [_normalisation_across_columns],
    "Cast": [_unfolded_cast_to_float16],
    "CastLike": [_unfolded_cast_to_float16],
    "Clip": [_relu_as_limit],
    "Div": [_scaling_of_product],
    "Gather": [_range_of_negative_indices],
    "Gemm": [_product_of_identity_transpose],
    "LayerNormalization": [_normalisation_of_sum],
    "MatMul": [
        _product_of_identity_transpose,
        _product_of_scaling,
        _product_of_scaled_defaults,
        _transposed_times_vector,
    ],
    "MaxPool": [_pool_of_padding],
    "Mul": [_irregular_normalisation, _scaling_of_product, _times_reciprocal],
    "Pad": [_padding_of_shuffled_axes],
    "Softplus": [_expanded_softplus],
    "Transpose": [_identity_transpose_of_product],
}
"""By operator. Each takes a node, its result and its arguments' provenance, and returns a refusal or None."""
