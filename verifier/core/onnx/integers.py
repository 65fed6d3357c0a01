"""Keeps integers within the range in which runtimes agree: constants by a refusal, others by a requirement.

onnxruntime saturates some results where numpy wraps, and computes others in floating point or in 32 bits.
"""

import numpy as np

from verifier.core.network import build, ir
from verifier.core.onnx import tensors
from verifier.core.onnx.call import NodeCall
from verifier.core.onnx.tensors import DType, Opaque, Symbolic, Tensor, Value
from verifier.runtime.errors import UnsupportedModelError

_LARGEST = 2**31 - 1
"""Soundness: up to this, 32-bit and 64-bit integers and float64 all hold a number exactly."""
_BINARY = frozenset(["Add", "Div", "Max", "Min", "Mod", "Mul", "Sub"])
_REDUCTIONS = frozenset(["ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum"])
_ARITHMETIC = _BINARY | _REDUCTIONS | {"Abs", "Clip", "Neg", "Pow", "Range"}


def margin_within(x: ir.Node, least: int, most: int) -> ir.Node:
    """Returns a margin that is positive, by at least a half, just where these integers are in the range."""
    return build.concat([build.add(x, 0.5 - least), build.add(build.scale(x, -1.0), most + 0.5)])


def _agreed_range(dtype: DType) -> tuple[int, int]:
    return max(np.iinfo(dtype).min, -_LARGEST), min(np.iinfo(dtype).max, _LARGEST)


def margin_in_type(x: ir.Node, dtype: DType) -> ir.Node:
    return margin_within(x, *_agreed_range(dtype))


def too_large(dtype: DType) -> str:
    return "is not from {} to {}, as {} must be".format(*_agreed_range(dtype), dtype)


def varying(call: NodeCall, node: ir.Node, shape: tensors.Shape, dtype: DType) -> Symbolic:
    """Returns an integer tensor whose entries are whole and exact, and requires them to fit its type."""
    call.require(margin_in_type(node, dtype), f"its result {too_large(dtype)}")
    return tensors.shaped(node, shape, dtype)


def require_agreed_integers(call: NodeCall, result: Value) -> None:
    """Makes sure that a node's integer arithmetic stays where all runtimes give the same result."""
    if call.operator not in _ARITHMETIC or isinstance(result, Opaque) or result.dtype.kind not in "iu":
        return
    operands = [x for x in call.args if x is not None and not isinstance(x, Opaque)]
    if call.operator in _BINARY and not result.size and any(x.size for x in operands):
        raise UnsupportedModelError("onnxruntime may ignore its empty operand")
    sizes, fitting = [_largest(x) for x in operands], min(np.iinfo(result.dtype).max, _LARGEST)
    exact = 0.0
    if call.operator == "Pow":
        exact = sizes[0] ** min(sizes[1], 2)
    elif call.operator in ("ReduceProd", "ReduceSum"):
        terms = np.abs(call.constant(0).astype(np.float64))
        exact = float(terms.sum() if call.operator == "ReduceSum" else np.maximum(terms, 1).prod())
    if max(sizes) > _LARGEST or exact > fitting:
        raise UnsupportedModelError("its integers are so large that runtimes give different results")


def _largest(x: Tensor) -> float:
    """Returns the largest absolute value that an entry of an integer tensor can take."""
    if isinstance(x, np.ndarray) or x.folded is not None:
        return float(np.abs(np.asarray(tensors.known(x), np.float64)).max(initial=0))
    nodes = ir.ancestry([x.node], lambda node: node.args if isinstance(node, ir.Gather) else ())
    tables = (node.values for node in nodes if isinstance(node, ir.ArgMax))
    return max((float(np.abs(table.nearest).max()) for table in tables), default=0.0)
