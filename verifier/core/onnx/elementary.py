"""Converts the elementary functions: powers, roots, Exp, Log, the trigonometric ones, and rounding."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Unpack

import numpy as np

from verifier.core.network import build, ir
from verifier.core.network.activations import Activation
from verifier.core.onnx import arithmetic, tensors
from verifier.core.onnx.call import Converter, NodeCall
from verifier.core.onnx.tensors import Array, Tensor, Value, flat, known
from verifier.runtime.errors import BadInputError, UnsupportedModelError

LARGEST_EXPONENT = 64
"""In size. The exact value of a power is that many times as long as its base."""


def square_root(x: ir.Node, **origin: Unpack[build.Origin]) -> ir.Node:
    """Takes the root. A sum of squares is first clipped at zero, below which only its envelope can go."""
    if _is_never_negative(x) and not isinstance(x, ir.Max):
        x = build.relu(x, label=origin.get("label", ""))
    return build.smooth(x, Activation.SQRT, **origin)


def _is_never_negative(x: ir.Node) -> bool:
    """Tells whether x only adds up terms that cannot be negative, in any order and however they round."""

    def terms(node: ir.Node) -> tuple[ir.Node, ...]:
        return node.args if isinstance(node, ir.Add | ir.Gather | ir.Linear | ir.Round | ir.Scale) else ()

    return all(map(_keeps_sign, ir.ancestry([x], terms)))


def _keeps_sign(node: ir.Node) -> bool:
    match node:
        case ir.Constant(values=numbers) | ir.Scale(factors=numbers) | ir.Linear(weights=numbers):
            return bool(numbers.nearest.min() >= 0)
        case ir.Leaky():
            return bool(node.slopes.nearest.max() <= 0)
        case ir.Smooth():
            return node.activation is Activation.SQUARE
        case ir.Max(args=(_, ir.Constant() as floor)):
            return _keeps_sign(floor)
    return isinstance(node, ir.Add | ir.Gather | ir.Round)


def _power(call: NodeCall) -> Value:
    """Converts Pow. Of integers it takes only the powers 1 and 2."""
    x, exponent = tensors.broadcast(call.tensor(), call.tensor(1))
    exponents = known(exponent)
    if exponents is not None and np.all(exponents == 1):
        return x
    if exponents is not None and np.all(exponents == 2):
        return arithmetic.combine(call, "Mul", x, x)
    if x.dtype.kind != "f":
        raise UnsupportedModelError("of integers, only the powers 1 and 2 are supported")
    # Any other power takes more than one IEEE operation, so it is never folded.
    x, origin = replace(tensors.symbolic(x), folded=None), call.origin(x.dtype)
    if exponents is None:
        logarithm = build.product(build.smooth(x.flat, Activation.LOG, **origin), flat(exponent), **origin)
        return tensors.shaped(build.smooth(logarithm, Activation.EXP, **origin), x.shape, x.dtype)
    if not np.isfinite(exponents).all():
        raise BadInputError("a constant is NaN or infinite")
    distinct, groups = np.unique(exponents.ravel(), return_inverse=True)
    call.counter.add_objects(len(distinct) * (1 + x.size // 100))
    parts = [
        _constant_power(call, tensors.move(x, lambda entries: entries.ravel()[groups == i]), Fraction(value))  # noqa: B023
        for i, value in enumerate(distinct.tolist())
    ]
    return tensors.shaped(build.gather(parts, groups.argsort(kind="stable").argsort()), x.shape, x.dtype)


def _constant_power(call: NodeCall, x: Tensor, exponent: Fraction) -> ir.Node:
    """Converts to several operations, whose errors together exceed that of one call of `pow`."""
    if abs(exponent) > LARGEST_EXPONENT:
        raise UnsupportedModelError(f"an exponent may be at most {LARGEST_EXPONENT} in size")
    if exponent == 0:
        return build.constant(1.0, x.size)
    if exponent == 3:  # Certificates of format 1 are about a square times its base.
        return flat(arithmetic.combine(call, "Mul", arithmetic.combine(call, "Mul", x, x), x))
    if exponent == Fraction(1, 2):
        return square_root(flat(x), **call.origin(x.dtype))
    return build.power(flat(x), exponent, **call.origin(x.dtype))


def _function(make_node: Callable[..., ir.Node], fold: Callable[[Array], Array] | None = None) -> Converter:
    """Makes the converter of a function of each entry. `fold` computes it, if IEEE 754 fixes its result."""

    def read(call: NodeCall) -> Value:
        if fold is not None and (folded := arithmetic.fold_constants(fold, call.tensor())) is not None:
            return folded
        x = call.floats()
        return tensors.shaped(make_node(x.flat, **call.origin(x.dtype)), x.shape, x.dtype)

    return read


CONVERTERS: dict[str, Converter] = {
    "Pow": _power,
    "Sqrt": _function(square_root, np.sqrt),
    "Exp": _function(partial(build.smooth, activation=Activation.EXP)),
    "Log": _function(partial(build.smooth, activation=Activation.LOG)),
    "Sin": _function(partial(build.smooth, activation=Activation.SIN)),
    "Cos": _function(partial(build.smooth, activation=Activation.COS)),
    "Tan": _function(build.tangent),
    "Floor": _function(build.floor, np.floor),
    "Ceil": _function(build.ceil, np.ceil),
    "Round": _function(build.nearest_integer, np.rint),
    "Sign": _function(lambda x, number_type, label: build.sign(x, label), np.sign),
}
