"""Converts entrywise arithmetic."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.network.number_types import NumberType
from verifier.core.onnx import integers, limits, tensors
from verifier.core.onnx.call import Converter, NodeCall
from verifier.core.onnx.tensors import Array, LogSumExp, Symbolic, Tensor, Value, flat, known
from verifier.runtime.errors import BadInputError, UnsupportedModelError

_LONGEST_BIAS = 4096
"""A larger result of constants is taken for a weight matrix, of which only the rounded value is of use."""


def operands(call: NodeCall) -> list[Tensor]:
    """Returns the two arguments of a binary operator, broadcast to one shape."""
    x, y = call.alike()
    if call.attributes.get("broadcast") and "axis" in call.attributes:
        # Before opset 7 the second operand's axes line up from `axis`, not from the end.
        ones = (1,) * (x.ndim - call.axis(x.ndim) - y.ndim)
        y = tensors.move(y, lambda entries: entries.reshape(entries.shape + ones))
    return tensors.broadcast(x, y)


def divide(x: Array, y: Array) -> Array:
    """Divides constants as ONNX does."""
    if x.dtype.kind == "f":
        return np.asarray(x / y)
    if not np.all(y):
        raise BadInputError("it divides by zero")
    # ONNX truncates an integer quotient, where numpy rounds down.
    return np.asarray((x - np.fmod(x, y)) // y)


def fold_constants(operation: Callable[..., Array], *args: Tensor) -> Array | None:
    """Applies one IEEE operation to constants. Returns None if the runtime's result is not certain."""
    values = [value for x in args if (value := known(x)) is not None]
    if len(values) < len(args):
        return None
    result = np.asarray(operation(*values))
    # A runtime may keep float16 results in float32, so only those that need no rounding are certain.
    if result.dtype == np.float16:
        wide = operation(*(value.astype(np.float64) for value in values))
        return result if np.array_equal(result, wide) else None
    return result


def _factors(x: Tensor) -> Array | None:
    """Returns the tensor's entries as the constant factors of a product, if they are constants."""
    match x:
        # onnxruntime turns (1 / c) * y into y / c, so 1 / c may never be rounded.
        case Symbolic(node=ir.Scale(args=(one,), factors=factors), folded=np.ndarray()) if (
            tensors.is_constant(one, 1)
        ):
            return np.asarray(factors.fractions[x.index])
    return known(x)


def _multiply(call: NodeCall, x: Tensor, y: Tensor) -> ir.Node:
    """Converts a product to a scaling, a square, a Swish or, failing those, a product of two nodes."""
    origin = call.origin(x.dtype)
    for scaled, by in ((x, y), (y, x)):
        if (factors := _factors(by)) is not None:
            call.counter.add_objects(factors.size if factors.dtype == object else 0)
            return build.scale(flat(scaled), factors.ravel(), **origin)
    left, right = flat(x), flat(y)
    if tensors.same(left, right):
        return build.smooth(left, Activation.SQUARE, **origin)
    for plain, gate in ((left, right), (right, left)):
        if (
            isinstance(gate, ir.Smooth)
            and gate.activation is Activation.SIGMOID
            and tensors.same(plain, *gate.args)
        ):
            return build.smooth(plain, Activation.SWISH, **origin)
    return build.product(left, right, **origin)


def _quotient(call: NodeCall, x: Tensor, y: Tensor) -> ir.Node:
    """Converts a quotient to a product with the reciprocal, which has more error than one division."""
    origin = call.origin(x.dtype)
    if (divisors := known(y)) is not None:
        return build.scale(flat(x), call.reciprocals(divisors), **origin)
    if (dividends := known(x)) is None:
        return build.quotient(flat(x), flat(y), **origin)
    reciprocal = build.reciprocal(flat(y), **origin)
    return reciprocal if np.all(dividends == 1) else build.scale(reciprocal, dividends.ravel(), **origin)


_OPERATIONS: dict[str, tuple[Callable[..., Array], Callable[[NodeCall, Tensor, Tensor], ir.Node]]] = {
    "Add": (np.add, lambda call, x, y: build.add(flat(x), flat(y), **call.origin(x.dtype))),
    "Sub": (np.subtract, lambda call, x, y: build.subtract(flat(x), flat(y), **call.origin(x.dtype))),
    "Mul": (np.multiply, _multiply),
    "Div": (divide, _quotient),
}


def on_integers(call: NodeCall, operation: Callable[..., Array], x: Tensor, y: Tensor) -> Tensor | None:
    """Applies an operation to integers of one shape, if both are constants or one is an ArgMax's result."""
    left, right = known(x), known(y)
    if left is not None and right is not None:
        return np.asarray(operation(left, right))
    from verifier.core.onnx import argmax

    if isinstance(x, Symbolic) and right is not None:
        return argmax.relabel(call, x, lambda values, i: operation(values, right.flat[i]))
    if isinstance(y, Symbolic) and left is not None:
        return argmax.relabel(call, y, lambda values, i: operation(left.flat[i], values))
    return None


def _integer_result(
    call: NodeCall, name: str, operation: Callable[..., Array], x: Tensor, y: Tensor
) -> Tensor:
    if x.dtype.kind not in "iu":
        raise UnsupportedModelError(f"it is not supported for {x.dtype}")
    if (result := on_integers(call, operation, x, y)) is not None:
        return result
    if name not in ("Add", "Sub", "Mul"):
        raise UnsupportedModelError("it is supported for integer constants, and one with an ArgMax's result")
    return integers.varying(call, _OPERATIONS[name][1](call, x, y), x.shape, x.dtype)


def combine(call: NodeCall, name: str, x: Tensor, y: Tensor) -> Tensor:
    """Converts Add, Sub, Mul or Div of two tensors of one shape."""
    operation, convert = _OPERATIONS[name]
    if x.dtype.kind != "f":
        return _integer_result(call, name, operation, x, y)
    folded = fold_constants(operation, x, y)
    if folded is not None and (folded.size > _LONGEST_BIAS or not np.isfinite(folded).all()):
        return folded
    return tensors.shaped(convert(call, x, y), x.shape, x.dtype, folded)


def _binary(call: NodeCall) -> Value:
    result = combine(call, call.operator, *operands(call))
    if not any(_may_be_dropped(call, position) for position in range(2)):
        return result
    if not isinstance(result, Symbolic):
        raise UnsupportedModelError("its result depends on whether the runtime rounds a constant to float32")
    # If the operation is dropped, the result is still within its rounding error in float32.
    return tensors.shaped(replace(result.flat, number_type=NumberType.FLOAT32), result.shape, result.dtype)


def _subtract(call: NodeCall) -> Value:
    if not isinstance(call.args[1], LogSumExp):
        return _binary(call)
    from verifier.core.onnx import argmax

    return argmax.as_log_softmax(call) or _binary(call)


def _may_be_dropped(call: NodeCall, position: int) -> bool:
    """Tells whether the operand is a float64 that may be 0 or 1 as a float32, which onnxruntime drops."""
    x, neutral = call.tensor(position), call.operator in ("Mul", "Div")
    if call.varies[position] or x.size != 1 or x.dtype != np.float64:
        return False
    value = known(x)
    return value is None or bool(value != neutral and value.astype(np.float32) == neutral)


def _mod(call: NodeCall) -> Value:
    x, y = operands(call)
    if x.dtype.kind != "f" and not call.constant(1).all():
        raise BadInputError("it divides by zero")
    return _integer_result(call, "Mod", np.fmod if call.attributes["fmod"] else np.mod, x, y)


def _sum(call: NodeCall) -> Tensor:
    terms = tensors.broadcast(*call.alike())
    if len(terms) <= 2:
        return reduce(partial(combine, call, "Add"), terms)
    # The order of a longer sum is the runtime's choice, and a Linear node allows for any.
    size, dtype = terms[0].size, call.floats().dtype
    call.counter.add(limits.entries((size, size, len(terms))))
    weights = np.tile(np.eye(size), len(terms))
    node = build.linear(build.concat([flat(term) for term in terms]), weights, **call.origin(dtype))
    return tensors.shaped(node, terms[0].shape, dtype)


def _mean(call: NodeCall) -> Value:
    total, dtype = _sum(call), call.floats().dtype
    call.counter.add_objects(total.size)
    node = build.scale(flat(total), Fraction(1, len(call.args)), **call.origin(dtype))
    return tensors.shaped(node, total.shape, dtype)


def _negate(call: NodeCall) -> Value:
    x = call.tensor()
    if not isinstance(x, Symbolic):
        return np.asarray(-x)
    if x.dtype.kind != "f":
        return combine(call, "Sub", np.zeros(x.shape, x.dtype), x)
    return tensors.shaped(
        build.scale(x.flat, -1.0, label=call.label), x.shape, x.dtype, fold_constants(np.negative, x)
    )


def _reciprocal(call: NodeCall) -> Value:
    x = call.floats()
    return combine(call, "Div", np.ones(x.shape, x.dtype), x)


CONVERTERS: dict[str, Converter] = {
    "Add": _binary,
    "Sub": _subtract,
    "Mul": _binary,
    "Div": _binary,
    "Mod": _mod,
    "Sum": _sum,
    "Mean": _mean,
    "Neg": _negate,
    "Reciprocal": _reciprocal,
}
