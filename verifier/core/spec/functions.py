"""The functions of one number that an expression may call, and their values at constants."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial
from typing import NamedTuple

from flint import arb

from verifier.core.network import build, ir
from verifier.core.network.activations import Activation


class Function(NamedTuple):
    node: Callable[..., ir.Node]
    """Builds it on a node. It takes a `label`."""
    ball: Callable[[arb], arb]
    """Encloses its value at a constant. The result is NaN where there may be none."""
    rational: Callable[[Fraction], Fraction | int | None] = lambda x: None
    """Its value at a fraction, where that is a fraction which a ball would not give exactly."""
    is_partial: bool = False
    is_undefined: Callable[[arb], bool] = lambda x: False
    """Tells whether a constant surely lies outside its domain."""


def _rational_root(x: Fraction) -> Fraction | None:
    root = Fraction(math.isqrt(x.numerator), math.isqrt(x.denominator))
    return root if root * root == x else None


def _nearest_integer(x: arb) -> arb:
    """Rounds half up, and gives NaN if the ball may hold a tie."""
    shifted = x + 0.5
    return arb.nan() if shifted.contains_integer() else shifted.floor()


def _smooth(activation: Activation) -> Callable[..., ir.Node]:
    return partial(build.smooth, activation=activation)


RECIPROCAL = Function(_smooth(Activation.RECIPROCAL), lambda x: 1 / x, lambda x: 1 / x, True, arb.is_zero)

FUNCTIONS = {
    "sqrt": Function(_smooth(Activation.SQRT), arb.sqrt, _rational_root, True, lambda x: x < 0),
    "exp": Function(_smooth(Activation.EXP), arb.exp),
    "log": Function(_smooth(Activation.LOG), arb.log, is_partial=True, is_undefined=lambda x: x <= 0),
    "sin": Function(_smooth(Activation.SIN), arb.sin),
    "cos": Function(_smooth(Activation.COS), arb.cos),
    "tan": Function(build.tangent, arb.tan, is_partial=True),
    "tanh": Function(_smooth(Activation.TANH), arb.tanh),
    "softsign": Function(
        _smooth(Activation.SOFTSIGN), lambda x: x / (1 + abs(x)), lambda x: x / (1 + abs(x))
    ),
    "floor": Function(build.floor, arb.floor, math.floor),
    "ceil": Function(build.ceil, arb.ceil, math.ceil),
    "round": Function(build.nearest_integer, _nearest_integer, round),
    "sign": Function(build.sign, arb.sgn, lambda x: (x > 0) - (x < 0)),
}


@cache
def whole_power(exponent: int) -> Function:
    """Returns the function that raises to a power of 2 or more."""
    return Function(partial(build.power, exponent=exponent), lambda x: x**exponent)
