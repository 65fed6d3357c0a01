"""The table of activations: all that the engines and the lowering to layers know about each one.

To add a smooth activation, give it a code and a row here, a reader in `core/onnx/activations.py`, and
compiled formulas in `prover/bounds/smooth.py` and `core/certificate/compiled/formulas.py`.
The tests hold every row to ball arithmetic, and both sets of compiled formulas to the row.

The table and its columns stay in this one module: the cache of kernels hashes only the modules that compiled
code imports directly, so it would miss a change to a row that stood elsewhere.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np
from flint import arb, fmpq

from verifier.core.network.rationals import Number, to_number
from verifier.runtime.arrays import Flags, Floats

Size = TypeVar("Size", float, Floats)
Expression = Any
"""An IR node under `+`, `*`, negation and `abs`: a `derivative.Expression`, whose module imports this one."""

_REALS = -math.inf, math.inf
BOUNDED, LINEAR, QUADRATIC, RELATIVE = range(4)
"""How an activation f grows: where `abs(x) <= size`, `abs(f(x))` is at most 1, `1 + size` or `size**2`, and
errors are in proportion to that. Under RELATIVE they are in proportion to `abs(f(x))` itself. Such a neuron
is exact, and lowering puts the runtime's error into the weights that read it."""
ONE_CONVEX_PART, WAVE, POLE = range(3)
"""Where a smooth f is convex: on its `convex_part`; where it is negative, as `f'' = -f`; or, for the
reciprocal, from `-LEAST_DIVISOR` to `LEAST_DIVISOR`, where it is a line, and again from there on."""

LEAST_DIVISOR, LEAST_LOGARITHM = 2.0**-40, 2.0**-126
"""Soundness: a proof must show that each divisor, and each argument of a logarithm, is at least this large.
Closer to zero the neurons leave the true functions, so that they are bounded and defined everywhere."""


class Activation(IntEnum):
    """The code of each activation in layers and kernels. The order of the codes means nothing."""

    IDENTITY = 0
    RELU = 1
    STEP = 2
    """Heaviside's: 1 where the pre-activation is positive, and 0 where it is zero or negative."""
    TANH = 3
    SIGMOID = 4
    ERF = 5
    ELU = 6
    """With alpha 1."""
    SOFTPLUS = 7
    SWISH = 8
    GELU = 9
    GELU_TANH = 10
    """ONNX's Gelu with `approximate="tanh"`."""
    SQUARE = 11
    CUBE = 12
    EXP = 13
    LOG = 14
    SQRT = 15
    RSQRT = 16
    """One over the square root."""
    RECIPROCAL = 17
    SIN = 18
    COS = 19
    SOFTSIGN = 20
    HARD_TANH = 21
    """Clips to the range from -1 to 1."""
    CEIL = 22
    FACTOR = 23
    """The identity, on a value that a PRODUCT neuron is multiplied by, so its bounds matter."""
    PRODUCT = 24
    """The pre-activation times the value of the neuron's partner. Its row is that of a partner of 1."""

    @property
    def traits(self) -> "Traits":
        return _TABLE[self]

    @property
    def label(self) -> str:
        """The name in specs, exports and messages."""
        return self.name.lower()


@dataclass(frozen=True, kw_only=True)
class Traits:
    """One row of the table, about a function f. Soundness rests on each bound in it.

    A partial function is extended to all reals, and the row is about the extension.
    """

    value: Callable[[Floats], Floats]
    """f in float64, to within `runtime_error` for that type."""
    slope: Callable[[Floats], Floats]
    """f' in float64. At a kink or a jump it is the slope from the left."""
    ball: Callable[[arb], arb]
    """f in ball arithmetic."""
    range: tuple[float, float]
    """Bounds on f. Those of an output activation are its limits."""
    growth: int
    max_slope: float
    """A bound on `abs(f')`; under quadratic growth, on `abs(f'(x) / x)`. Infinite if f jumps."""
    is_increasing: bool
    """Whether f never falls."""
    convex_part: tuple[float, float]
    """A smooth f is convex between these points, and concave on either side of them; but see `shape`."""
    shape: int = ONE_CONVEX_PART
    turning_points: tuple[float, ...] = ()
    """Where an f that is no wave turns from falling to rising, or back."""
    is_smooth: bool = True
    """True for the continuous functions that engines relax from their rows. They know the others by name."""
    least_argument: float = -math.inf
    """From here on f is the true function, or beside a pole from this size on."""
    max_second_derivative: float = math.inf
    max_third_derivative: float = math.inf
    runtime_roundoffs: float = 16.0
    """The error that we assume of a runtime's f, in roundoffs of its type times the bound of `growth`."""
    absolute_roundoffs: float = 0.0
    """Under RELATIVE growth, a further error that does not shrink with the value."""
    intermediate_bound: Callable[[Floats], Floats] | None = None
    """Given a bound on `abs(x)`: one on the runtime's intermediate results, if those may overflow first."""
    rational: Callable[[Number], Number | None] = lambda x: None
    """f by rational operations alone, which keep a fraction exact; None where that cannot be done."""
    slope_expression: Callable[[Expression, Expression], Expression] | None = None
    """f' in the IR, from x and f(x). Without it, properties of slopes through f are refused."""
    inverse: Callable[[Fraction], arb] | None = None
    """The inverse inside `range`. Only the output activations need one."""

    def value_bound(self, size: Floats) -> Floats:
        """Bounds `abs(f(x))` where `abs(x) <= size`."""
        if self.growth == RELATIVE:
            least, most = self.image(-size, size)
            return np.maximum(-least, most)
        if self.growth == BOUNDED:
            return np.ones_like(size)
        return size * size if self.growth == QUADRATIC else 1 + size

    def slope_bound(self, size: Floats) -> Floats | float:
        """Bounds `abs(f'(x))` where `abs(x) <= size`."""
        return self.max_slope * size if self.growth == QUADRATIC else self.max_slope

    def image(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Bounds f from below and above between these ends, without a runtime's error."""
        with np.errstate(all="ignore"):
            points = [low, high, *(np.clip(point, low, high) for point in self.turning_points)]
            values = np.array([self.value(x) for x in points])
            if self.growth == RELATIVE:
                error = _FORMULA_ERROR * np.abs(values) + _SMALLEST_NORMAL
            else:
                error = _FORMULA_ERROR * self.is_smooth * self.value_bound(np.abs(points))
            least, most = (values - error).min(axis=0), (values + error).max(axis=0)
            if self.shape == WAVE:
                # A function lies within `max|f''| * width**2 / 8` of its chord.
                bulge = (high - low) ** 2 / 7.99
                least, most = least - bulge, most + bulge
            return np.fmax(least, self.range[0]), np.fmin(most, self.range[1])

    def is_defined(self, low: Floats, high: Floats) -> Flags:
        """Tells whether f is the true function everywhere between these ends."""
        return (low >= self.least_argument) | ((self.shape == POLE) & (high <= -self.least_argument))


_FORMULA_ERROR, _SMALLEST_NORMAL = 2.0**-47, 2.0**-1022
"""Soundness: four times the relative error that the tests allow each `value`, and what it may underflow."""

_erf = np.vectorize(math.erf, otypes=[np.float64])
_HALF, _GELU_CUBIC = Fraction(1, 2), Fraction(44715, 10**6)


def _sigmoid(x: Floats) -> Floats:
    return np.exp(-np.logaddexp(0.0, -x))


def _sigmoid_ball(x: arb) -> arb:
    return 1 / (1 + (-x).exp()) if x > 0 else x.exp() / (1 + x.exp())


def _gelu_tanh(x: Floats) -> Floats:
    return np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


def _reciprocal(x: Floats) -> Floats:
    size: Floats = np.maximum(np.abs(x), LEAST_DIVISOR)
    return np.clip(x, -LEAST_DIVISOR, LEAST_DIVISOR) / LEAST_DIVISOR / size


def _reciprocal_ball(x: arb) -> arb:
    return _hard_tanh_ball(x / LEAST_DIVISOR) / _at_least(abs(x), LEAST_DIVISOR)


def _hard_tanh_ball(x: arb) -> arb:
    return x.max(arb(-1)).min(arb(1))


def _at_least(x: arb, least: float) -> arb:
    return x.max(arb(least))


def _rational_root(x: Number) -> Number | None:
    is_square = isinstance(x, fmpq) and x >= 0 and x.p.is_square() and x.q.is_square()
    return fmpq(x.p.isqrt(), x.q.isqrt()) if is_square else None


def _log_odds(y: Fraction, low: int, high: int) -> arb:
    """Inverts the sigmoid, or tanh, which is the sigmoid of 2z stretched to (-1, 1)."""
    return arb(to_number((y - low) / (high - y))).log() / (high - low)


# Certificates number the neurons in the order of the nodes, so these expressions must keep their shape.
def _square(x: Expression) -> Expression:
    return x.apply(Activation.SQUARE)


def _tanh_slope(value: Expression) -> Expression:
    return -_square(value) + 1.0


def _sigmoid_slope(value: Expression) -> Expression:
    return -_square(value + -0.5) + 0.25


def _exp(never_positive: Expression) -> Expression:
    return never_positive.apply(Activation.ELU) + 1.0


def _gelu_slope(x: Expression, _: Expression) -> Expression:
    density = _exp(_square(x) * -0.5).times_root(_HALF, over_pi=True)
    return x.times_root(_HALF).apply(Activation.ERF) * 0.5 + 0.5 + x * density


def _gelu_tanh_slope(x: Expression, _: Expression) -> Expression:
    square = _square(x)
    tanh = (x + x * square * _GELU_CUBIC).times_root(Fraction(2), over_pi=True).apply(Activation.TANH)
    inner = (square * (3 * _GELU_CUBIC) + 1.0).times_root(_HALF, over_pi=True)
    return tanh * 0.5 + 0.5 + x * (_tanh_slope(tanh) * inner)


_IDENTITY = Traits(
    value=lambda x: x,
    slope=np.ones_like,
    ball=lambda x: x,
    range=_REALS,
    growth=LINEAR,
    max_slope=1.0,
    is_increasing=True,
    convex_part=_REALS,
    is_smooth=False,
)
_SINE = Traits(
    value=np.sin,
    slope=np.cos,
    ball=arb.sin,
    range=(-1, 1),
    growth=BOUNDED,
    max_slope=1.0,
    is_increasing=False,
    convex_part=(math.nan, math.nan),
    shape=WAVE,
    max_second_derivative=1.0,
    max_third_derivative=1.0,
    slope_expression=lambda x, _: x.apply(Activation.COS),
)
_TABLE = {
    **dict.fromkeys((Activation.IDENTITY, Activation.FACTOR, Activation.PRODUCT), _IDENTITY),
    Activation.RELU: Traits(
        value=lambda x: np.maximum(x, 0),
        slope=lambda x: (x > 0).astype(np.float64),
        ball=lambda x: x.max(arb(0)),
        range=(0, math.inf),
        growth=LINEAR,
        max_slope=1.0,
        is_increasing=True,
        convex_part=_REALS,
        is_smooth=False,
    ),
    Activation.STEP: Traits(
        value=lambda x: (x > 0).astype(np.float64),
        slope=np.zeros_like,
        ball=lambda x: x.sgn().max(arb(0)),
        range=(0, 1),
        growth=BOUNDED,
        max_slope=math.inf,
        is_increasing=True,
        convex_part=(-math.inf, 0.0),
        is_smooth=False,
    ),
    Activation.TANH: Traits(
        value=np.tanh,
        slope=lambda x: 1 - np.tanh(x) ** 2,
        ball=arb.tanh,
        range=(-1, 1),
        growth=BOUNDED,
        max_slope=1.0,
        is_increasing=True,
        convex_part=(-math.inf, 0.0),
        max_second_derivative=0.77,
        max_third_derivative=2.0,
        slope_expression=lambda x, value: _tanh_slope(value),
        inverse=lambda y: _log_odds(y, -1, 1),
    ),
    Activation.SIGMOID: Traits(
        value=_sigmoid,
        slope=lambda x: (value := _sigmoid(x)) * (1 - value),
        ball=_sigmoid_ball,
        range=(0, 1),
        growth=BOUNDED,
        max_slope=0.25,
        is_increasing=True,
        convex_part=(-math.inf, 0.0),
        max_second_derivative=0.097,
        max_third_derivative=0.125,
        slope_expression=lambda x, value: _sigmoid_slope(value),
        inverse=lambda y: _log_odds(y, 0, 1),
    ),
    Activation.ERF: Traits(
        value=_erf,
        slope=lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x),
        ball=arb.erf,
        range=(-1, 1),
        growth=BOUNDED,
        max_slope=1.13,
        is_increasing=True,
        convex_part=(-math.inf, 0.0),
        max_second_derivative=0.97,
        max_third_derivative=2.26,
        slope_expression=lambda x, _: _exp(-_square(x)).times_root(Fraction(4), over_pi=True),
    ),
    Activation.ELU: Traits(
        value=lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
        slope=lambda x: np.exp(np.minimum(x, 0)),
        ball=lambda x: x.max(arb(0)) + x.min(arb(0)).expm1(),
        range=(-1, math.inf),
        growth=LINEAR,
        max_slope=1.0,
        is_increasing=True,
        convex_part=_REALS,
        max_second_derivative=1.0,
        rational=lambda x: x if x >= 0 else None,
        slope_expression=lambda x, _: _exp(x.minimum(0.0)),
    ),
    Activation.SOFTPLUS: Traits(
        value=lambda x: np.logaddexp(0.0, x),
        slope=_sigmoid,
        ball=lambda x: x.max(arb(0)) + (-abs(x)).exp().log1p(),
        range=(0, math.inf),
        growth=LINEAR,
        max_slope=1.0,
        is_increasing=True,
        convex_part=_REALS,
        max_second_derivative=0.25,
        max_third_derivative=0.097,
        slope_expression=lambda x, _: x.apply(Activation.SIGMOID),
    ),
    Activation.SWISH: Traits(
        value=lambda x: x * _sigmoid(x),
        slope=lambda x: _sigmoid(x) * (1 + x * _sigmoid(-x)),
        ball=lambda x: x * _sigmoid_ball(x),
        range=(-0.279, math.inf),
        growth=LINEAR,
        max_slope=1.1,
        is_increasing=False,
        convex_part=(-2.3993572805154675, 2.3993572805154675),
        turning_points=(-1.2784645427610738,),
        max_second_derivative=0.5,
        max_third_derivative=0.31,
        slope_expression=lambda x, _: (gate := x.apply(Activation.SIGMOID)) + x * _sigmoid_slope(gate),
    ),
    Activation.GELU: Traits(
        value=lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
        slope=lambda x: (1 + _erf(x / math.sqrt(2))) / 2 + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
        ball=lambda x: x / 2 * (1 + (x / arb(2).sqrt()).erf()),
        range=(-0.171, math.inf),
        growth=LINEAR,
        max_slope=1.13,
        is_increasing=False,
        convex_part=(-math.sqrt(2), math.sqrt(2)),
        turning_points=(-0.7517915246935645,),
        max_second_derivative=0.8,
        max_third_derivative=0.8,
        slope_expression=_gelu_slope,
    ),
    Activation.GELU_TANH: Traits(
        value=lambda x: x / 2 * (1 + _gelu_tanh(x)),
        slope=lambda x: (
            (1 + (t := _gelu_tanh(x))) * (0.5 + (1 - t) * (x + 0.134145 * x**3) / math.sqrt(2 * math.pi))
        ),
        ball=lambda x: x / 2 * (1 + ((2 / arb.pi()).sqrt() * (x + x * x * x * fmpq(44715, 10**6))).tanh()),
        range=(-0.171, math.inf),
        growth=LINEAR,
        max_slope=1.13,
        is_increasing=False,
        convex_part=(-1.4185040087908283, 1.4185040087908283),
        turning_points=(-0.7524614220710163,),
        max_second_derivative=0.8,
        max_third_derivative=0.8,
        intermediate_bound=lambda size: (size + 1) ** 3,
        slope_expression=_gelu_tanh_slope,
    ),
    Activation.SQUARE: Traits(
        value=np.square,
        slope=lambda x: 2 * x,
        ball=lambda x: x * x,
        range=(0, math.inf),
        growth=QUADRATIC,
        max_slope=2.0,
        is_increasing=False,
        convex_part=_REALS,
        turning_points=(0.0,),
        max_second_derivative=2.0,
        max_third_derivative=0.0,
        runtime_roundoffs=4.0,
        rational=lambda x: x * x,
        slope_expression=lambda x, _: x * 2.0,
    ),
    Activation.CUBE: Traits(
        value=lambda x: x * x * x,
        slope=lambda x: 3 * x * x,
        ball=lambda x: x * x * x,
        range=_REALS,
        growth=RELATIVE,
        max_slope=math.inf,
        is_increasing=True,
        convex_part=(0.0, math.inf),
        max_third_derivative=6.0,
        runtime_roundoffs=8.0,
        rational=lambda x: x * x * x,
        slope_expression=lambda x, _: _square(x) * 3.0,
    ),
    Activation.EXP: Traits(
        value=np.exp,
        slope=np.exp,
        ball=arb.exp,
        range=(0, math.inf),
        growth=RELATIVE,
        max_slope=math.inf,
        is_increasing=True,
        convex_part=_REALS,
        slope_expression=lambda _, value: value,
    ),
    Activation.LOG: Traits(
        value=lambda x: np.log(np.maximum(x, LEAST_LOGARITHM)),
        slope=lambda x: (x > LEAST_LOGARITHM) / np.maximum(x, LEAST_LOGARITHM),
        ball=lambda x: _at_least(x, LEAST_LOGARITHM).log(),
        range=(-87.34, math.inf),
        growth=RELATIVE,
        max_slope=1 / LEAST_LOGARITHM,
        is_increasing=True,
        convex_part=(-math.inf, LEAST_LOGARITHM),
        least_argument=LEAST_LOGARITHM,
        absolute_roundoffs=16.0,
        slope_expression=lambda x, _: x.apply(Activation.RECIPROCAL),
    ),
    Activation.SQRT: Traits(
        value=lambda x: np.sqrt(np.maximum(x, 0)),
        slope=lambda x: 0.5 * (x > 0) / np.sqrt(np.where(x > 0, x, 1)),
        ball=lambda x: x.sqrt() if x > 0 else arb(0).union(_at_least(x.upper(), 0).sqrt()),
        range=(0, math.inf),
        growth=RELATIVE,
        max_slope=math.inf,
        is_increasing=True,
        convex_part=(-math.inf, 0.0),
        least_argument=0.0,
        runtime_roundoffs=8.0,
        rational=_rational_root,
        slope_expression=lambda x, _: x.apply(Activation.RSQRT) * 0.5,
    ),
    Activation.RSQRT: Traits(
        value=lambda x: 1 / np.sqrt(np.maximum(x, LEAST_DIVISOR)),
        slope=lambda x: -0.5 * (x > LEAST_DIVISOR) * np.maximum(x, LEAST_DIVISOR) ** -1.5,
        ball=lambda x: _at_least(x, LEAST_DIVISOR).rsqrt(),
        range=(0, LEAST_DIVISOR**-0.5),
        growth=RELATIVE,
        max_slope=LEAST_DIVISOR**-1.5 / 2,
        is_increasing=False,
        convex_part=(LEAST_DIVISOR, math.inf),
        least_argument=LEAST_DIVISOR,
        runtime_roundoffs=8.0,
        slope_expression=lambda _, value: value.apply(Activation.CUBE) * -0.5,
    ),
    Activation.RECIPROCAL: Traits(
        value=_reciprocal,
        slope=lambda x: np.where(np.abs(x) < LEAST_DIVISOR, 1, -1) / np.maximum(x * x, LEAST_DIVISOR**2),
        ball=_reciprocal_ball,
        range=(-1 / LEAST_DIVISOR, 1 / LEAST_DIVISOR),
        growth=RELATIVE,
        max_slope=LEAST_DIVISOR**-2,
        is_increasing=False,
        convex_part=(LEAST_DIVISOR, math.inf),
        shape=POLE,
        turning_points=(-LEAST_DIVISOR, LEAST_DIVISOR),
        least_argument=LEAST_DIVISOR,
        runtime_roundoffs=8.0,
        rational=lambda x: 1 / x if abs(x) >= to_number(LEAST_DIVISOR) else None,
        slope_expression=lambda _, value: -_square(value),
    ),
    Activation.SIN: _SINE,
    Activation.COS: replace(
        _SINE,
        value=np.cos,
        slope=lambda x: -np.sin(x),
        ball=arb.cos,
        slope_expression=lambda x, _: -x.apply(Activation.SIN),
    ),
    Activation.SOFTSIGN: Traits(
        value=lambda x: x / (1 + np.abs(x)),
        slope=lambda x: (1 + np.abs(x)) ** -2.0,
        ball=lambda x: x / (1 + abs(x)),
        range=(-1, 1),
        growth=BOUNDED,
        max_slope=1.0,
        is_increasing=True,
        convex_part=(-math.inf, 0.0),
        max_second_derivative=2.0,
        intermediate_bound=lambda size: 4 * (1 + size),
        rational=lambda x: x / (1 + abs(x)),
        slope_expression=lambda _, value: _square(-abs(value) + 1.0),
    ),
    Activation.HARD_TANH: Traits(
        value=lambda x: np.clip(x, -1, 1),
        slope=lambda x: ((x > -1) & (x <= 1)).astype(np.float64),
        ball=_hard_tanh_ball,
        range=(-1, 1),
        growth=BOUNDED,
        max_slope=1.0,
        is_increasing=True,
        convex_part=(-math.inf, 0.0),
    ),
    Activation.CEIL: Traits(
        value=np.ceil,
        slope=np.zeros_like,
        ball=arb.ceil,
        range=_REALS,
        growth=LINEAR,
        max_slope=math.inf,
        is_increasing=True,
        convex_part=(math.nan, math.nan),
        is_smooth=False,
    ),
}

SMOOTH = tuple(activation for activation in Activation if activation.traits.is_smooth)
PIECEWISE_LINEAR = Activation.IDENTITY, Activation.RELU, Activation.STEP
"""Those that the region engine and exact proofs can take."""
OUTPUT_ACTIVATIONS = Activation.TANH, Activation.SIGMOID
"""Those that may end a piecewise-linear policy. Each rises strictly, and is symmetric about `(0, f(0))`."""


def _column(name: str) -> np.ndarray:
    return np.array([getattr(Activation(code).traits, name) for code in range(len(Activation))])


# Columns of the table, indexed by code, for compiled code and for whole layers.
IS_SMOOTH, GROWTH = _column("is_smooth"), _column("growth")
SHAPE, CONVEX_PART, LEAST_ARGUMENT = _column("shape"), _column("convex_part"), _column("least_argument")
RANGE = _column("range")
TURNING_POINTS = np.array([(*row.traits.turning_points, math.nan, math.nan)[:2] for row in Activation])
IS_PIECEWISE_LINEAR = np.isin(np.arange(len(Activation)), PIECEWISE_LINEAR)
_RUNTIME_ROUNDOFFS = _column("runtime_roundoffs") * (GROWTH != RELATIVE)
MAX_SECOND_DERIVATIVE, MAX_THIRD_DERIVATIVE = map(_column, ("max_second_derivative", "max_third_derivative"))


def runtime_error(activation: int, roundoff: float, size: Size) -> Size:
    """Bounds how far a runtime's value of a smooth activation is from the true one, where `abs(x) <= size`.

    This is an assumption, to which the tests hold onnxruntime. Kernels compile this function as it is.
    It is zero under RELATIVE growth.
    """
    error: float = _RUNTIME_ROUNDOFFS[activation] * roundoff
    if GROWTH[activation] == QUADRATIC:
        return error * size * size
    return error * (1.0 + (1.0 if GROWTH[activation] == LINEAR else 0.0) * size)
