"""Converts comparisons, logic and Where. A Boolean that depends on the input is a Select of 1 and 0."""

from collections.abc import Callable
from functools import partial

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.number_types import NumberType
from verifier.core.onnx import arithmetic, tensors
from verifier.core.onnx.call import Converter, NodeCall, OpaqueArgumentError
from verifier.core.onnx.tensors import Array, Opaque, Symbolic, Tensor, Value, flat
from verifier.runtime.errors import BadInputError

_TRUE, _FALSE = np.array(True), np.array(False)


def where(call: NodeCall, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """Chooses entry by entry. That is a Gather if the condition is constant, and otherwise a Select."""
    if condition.dtype != np.bool_:
        raise BadInputError(f"a condition must be Boolean, not {condition.dtype}")
    condition, yes, no = tensors.broadcast(condition, yes, no)
    if not isinstance(condition, Symbolic):
        if not isinstance(yes, Symbolic) and not isinstance(no, Symbolic):
            return np.where(condition, yes, no)
        index = np.arange(yes.size) + np.where(condition.ravel(), 0, yes.size)
        return tensors.shaped(build.gather([flat(yes), flat(no)], index), yes.shape, yes.dtype)
    test = condition.flat
    # Read the comparison itself where there is one, and not the 0 or 1 that it gives.
    source, index = test, np.arange(test.size)
    if isinstance(test, ir.Gather) and len(test.args) == 1:
        source, index = test.args[0], test.index
    if isinstance(source, ir.Select):
        difference, above, below = source.args
        for positive in (1, 0):
            if tensors.is_constant(above, positive) and tensors.is_constant(below, 1 - positive):
                test = build.gather([difference], index)
                yes, no = (yes, no) if positive else (no, yes)
    return tensors.shaped(build.select(test, flat(yes), flat(no), call.label), yes.shape, yes.dtype)


def _behind(x: ir.Node) -> list[ir.Node]:
    """Lists the exact steps that lead to x, and the rounded ones at which they begin."""
    return ir.ancestry([x], lambda node: node.args if node.number_type is NumberType.EXACT else ())


def _is_flag(condition: Tensor) -> bool:
    """Tells whether it comes from Boolean and integer inputs alone, so that a spec can simply fix it."""
    return all(node.number_type is NumberType.EXACT for node in _behind(flat(condition)))


def _where_readable(call: NodeCall) -> Value:
    """Converts Where. If one side is unreadable, such as a random action, a flag must choose the other."""
    condition, sides = call.tensor(), call.args[1:]
    unreadable = [side for side in sides if isinstance(side, Opaque)]
    if not unreadable:
        return where(call, condition, *call.alike(first=1))
    is_true = sides[1] is unreadable[0]
    chosen, known = call.tensor(1 if is_true else 2), tensors.known(condition)
    is_possible = _is_flag(condition) if known is None else np.all(known == is_true)
    if unreadable[0].shape is None or condition.dtype != np.bool_ or not is_possible:
        raise OpaqueArgumentError
    if known is None:
        margin = build.scale(build.add(flat(condition), -0.5), 1.0 if is_true else -1.0)
        call.require(
            margin, f"its condition is not {str(is_true).lower()}, so it takes {unreadable[0].error.problem}"
        )
    return tensors.expand(chosen, np.broadcast_shapes(condition.shape, chosen.shape, unreadable[0].shape))


def _exceeds(call: NodeCall, x: Tensor, y: Tensor, answer: bool) -> Tensor:
    """Gives `answer` where x > y, and its opposite elsewhere. A comparison does not round."""
    difference = build.subtract(flat(x), flat(y), label=call.label)
    if x.dtype.kind != "f" and any(isinstance(node, ir.ToInteger) for node in _behind(difference)):
        difference = build.add(difference, -0.5)  # The same for integers, and no bound has to decide a tie.
    node = build.select(difference, float(answer), float(not answer), call.label)
    return tensors.shaped(node, x.shape, _TRUE.dtype)


_COMPARISONS: dict[str, tuple[Callable[..., Array], Callable[[NodeCall, Tensor, Tensor], Tensor]]] = {
    "Greater": (np.greater, lambda call, x, y: _exceeds(call, x, y, True)),
    "Less": (np.less, lambda call, x, y: _exceeds(call, y, x, True)),
    "GreaterOrEqual": (np.greater_equal, lambda call, x, y: _exceeds(call, y, x, False)),
    "LessOrEqual": (np.less_equal, lambda call, x, y: _exceeds(call, x, y, False)),
    "Equal": (
        np.equal,
        lambda call, x, y: where(call, _exceeds(call, x, y, True), _FALSE, _exceeds(call, y, x, False)),
    ),
}


def _compare(call: NodeCall) -> Value:
    (operation, convert), (x, y) = _COMPARISONS[call.operator], arithmetic.operands(call)
    if not isinstance(x, Symbolic) and not isinstance(y, Symbolic):
        return np.asarray(operation(x, y))
    result = None if x.dtype.kind == "f" else arithmetic.on_integers(call, operation, x, y)
    return convert(call, x, y) if result is None else result


def _not(call: NodeCall, x: Tensor) -> Tensor:
    return where(call, x, _FALSE, _TRUE)


def _connective(branches: Callable[[NodeCall, Tensor], tuple[Tensor, Tensor]], call: NodeCall) -> Value:
    x, y = arithmetic.operands(call)
    return where(call, x, *branches(call, y))


def _thresholded_relu(call: NodeCall) -> Value:
    x = call.floats()
    above = _exceeds(call, x, np.full(x.shape, call.attributes["alpha"]), True)
    return where(call, above, x, np.zeros((), x.dtype))


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_COMPARISONS, _compare),
    "Where": _where_readable,
    "Not": lambda call: _not(call, call.tensor()),
    "And": partial(_connective, lambda call, y: (y, _FALSE)),
    "Or": partial(_connective, lambda call, y: (_TRUE, y)),
    "Xor": partial(_connective, lambda call, y: (_not(call, y), y)),
    "ThresholdedRelu": _thresholded_relu,
}
