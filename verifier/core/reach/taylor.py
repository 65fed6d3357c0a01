"""Turns the program for an ODE's rates into one for the Taylor coefficients of its solution (Moore 1966).

The coefficient k + 1 of a state is that of its rate, number k, over k + 1. Those of a function follow from
`v' = f'(z) z'`, with the slope that the table of activations gives.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from verifier.core.network.activations import Activation
from verifier.core.network.compressed_rows import rows_of
from verifier.core.network.layers import ROUND_UP, ROUNDOFF, Layers
from verifier.core.reach.program import LEAST_DENSE, Program, Rows, joined, summing_error
from verifier.runtime.arrays import Indices

# Tuning: but changing it invalidates stored certificates.
_TIGHTENED_ORDERS = 2
"""Behind wide layers, as in a neural ODE, the errors of so many coefficients get a back-substitution."""


class Expansion(NamedTuple):
    """`program.outputs[k * states + i]` is the coefficient k + 1 of state i."""

    program: Program
    layers: Indices
    """[order + 1]: how many layers give the coefficients up to each number."""
    switches: Indices
    """The steps and ceilings whose arguments change with time."""
    switch_orders: Indices
    """The first coefficient that each is used for. At a switch that one jumps, and later ones are void."""


class _Term(NamedTuple):
    """A variable times a weight that is known to within `error`. Variable -1 is the number 1."""

    variable: int
    weight: float = 1.0
    error: float = 0.0

    def times(self, weight: float, error: float = 0.0) -> "_Term":
        product = self.weight * weight
        spread = self.error * (abs(weight) + error) + error * abs(self.weight) + ROUNDOFF * abs(product)
        return _Term(self.variable, product, spread * ROUND_UP + math.ulp(0.0))


class _Builder:
    def __init__(self, inputs: int) -> None:
        self.inputs, self.order = inputs, 0
        self.rows: list[tuple[Sequence[_Term], Activation, int]] = []
        self.switches: list[tuple[int, int]] = []

    def neuron(self, terms: Sequence[_Term], activation: Activation, partner: int = -1) -> _Term:
        self.rows.append((terms, activation, partner))
        return _Term(self.inputs + len(self.rows) - 1)

    def total(self, terms: Iterable[_Term | None]) -> _Term | None:
        """Adds terms up. None stands for zero."""
        present = [*filter(None, terms)]
        return self.neuron(present, Activation.IDENTITY) if len(present) > 1 else next(iter(present), None)

    def product(self, a: _Term | None, b: _Term | None) -> _Term | None:
        if a is None or b is None:
            return None
        a, b = (b, a) if a.variable < 0 else (a, b)
        scaled = a.times(b.weight, b.error)
        return scaled if b.variable < 0 else self.neuron([scaled], Activation.PRODUCT, b.variable)

    def program(self, outputs: Sequence[int]) -> Program:
        variables, weights, errors = (
            np.array([t for terms, _, _ in self.rows for t in terms]).reshape(-1, 3).T
        )
        count, lengths = len(self.rows), np.array([len(terms) for terms, _, _ in self.rows])
        owners, is_bias = np.repeat(np.arange(count), lengths), variables < 0
        errors = (errors + 2 * summing_error(lengths)[owners] * np.abs(weights)) * ROUND_UP
        rows = Rows(
            np.bincount(owners[~is_bias], minlength=count),
            variables[~is_bias].astype(np.int64),
            weights[~is_bias],
            errors[~is_bias],
            np.bincount(owners[is_bias], weights[is_bias], count).astype(float),
            np.bincount(owners[is_bias], errors[is_bias], count).astype(float),
            np.array([int(activation) for _, activation, _ in self.rows]),
            np.zeros(count),
            np.array([partner for _, _, partner in self.rows]),
        )
        return joined(self.inputs, [rows], [1] * count, np.array(outputs), is_defined=False)


class _Series:
    """A power series in time, whose coefficients are made when they are first asked for.

    It has the operators in which the table of activations writes each slope.
    """

    def __init__(self, builder: _Builder, varies: bool, make: Callable[[int], _Term | None]) -> None:
        self._builder, self.varies, self._make = builder, varies, make
        self._known: list[_Term | None] = []
        self._applied: dict[Activation, _Series] = {}

    def __getitem__(self, k: int) -> _Term | None:
        if k and not self.varies:
            return None
        while len(self._known) <= k:
            self._known.append(self._make(len(self._known)))
        return self._known[k]

    def scaled(self, weight: float, error: float = 0.0) -> "_Series":
        return _Series(self._builder, self.varies, lambda k: (term := self[k]) and term.times(weight, error))

    def __add__(self, other: "_Series | float") -> "_Series":
        return _sum(
            self._builder, [self, other if isinstance(other, _Series) else _number(self._builder, other)]
        )

    def __mul__(self, other: "_Series | float | Fraction") -> "_Series":
        if not isinstance(other, _Series):
            return self.scaled(float(other), ROUNDOFF * abs(float(other)))
        builder = self._builder

        def convolved(k: int) -> _Term | None:
            return builder.total([builder.product(self[j], other[k - j]) for j in range(k + 1)])

        return _Series(builder, self.varies or other.varies, convolved)

    def __neg__(self) -> "_Series":
        return self.scaled(-1.0)

    def __abs__(self) -> "_Series":
        return self.apply(Activation.RELU).scaled(2.0) + -self

    def minimum(self, limit: float) -> "_Series":
        return self + -(self + -limit).apply(Activation.RELU)

    def times_root(self, square: Fraction, over_pi: bool = False) -> "_Series":
        root = math.sqrt(square / (math.pi if over_pi else 1))
        return self.scaled(root, 4 * ROUNDOFF * root)

    def apply(self, activation: Activation) -> "_Series":
        if activation in (Activation.IDENTITY, Activation.FACTOR, Activation.HARD_TANH):
            return self  # A hard tanh only ever states a bound that its argument keeps anyway.
        if activation not in self._applied:
            self._applied[activation] = self._function(activation)
        return self._applied[activation]

    def _function(self, activation: Activation) -> "_Series":
        builder = self._builder
        jumps = activation in (Activation.STEP, Activation.CEIL)
        slopes = list[_Series]()

        def coefficient(k: int) -> _Term | None:
            if k == 0:
                term = builder.neuron([*filter(None, [self[0]])], activation)
                builder.switches += [(term.variable, builder.order)] * (jumps and self.varies)
                return term
            if not slopes:
                expression = activation.traits.slope_expression
                slopes.append(expression(self, value) if expression else self.apply(Activation.STEP))
            rates = (self[j] for j in range(1, k + 1))
            scaled = (rate and rate.times(j / k, ROUNDOFF * j / k) for j, rate in enumerate(rates, 1))
            return builder.total(
                [builder.product(rate, slopes[0][k - j]) for j, rate in enumerate(scaled, 1)]
            )

        value = _Series(builder, self.varies and not jumps, coefficient)
        return value


def _number(builder: _Builder, value: float, error: float = 0.0) -> _Series:
    return _Series(builder, False, lambda _: _Term(-1, value, error) if value or error else None)


def _sum(builder: _Builder, parts: Sequence[_Series]) -> _Series:
    varies = any(part.varies for part in parts)
    return _Series(builder, varies, lambda k: builder.total([part[k] for part in parts]))


def expand(rates: Layers, order: int) -> Expansion:
    """Expands the ODE whose states are the first inputs, one for each rate. The other inputs are constant."""
    builder, states, outputs, layers = _Builder(rates.inputs), rates.output.size, list[int](), [0]

    def input_series(i: int) -> _Series:
        return _Series(builder, i < states, lambda k: coefficients[k - 1][i] if k else _Term(i))

    series, coefficients = [*map(input_series, range(rates.inputs))], list[list[_Term | None]]()
    for layer in (*rates.hidden, rates.output):
        rows = rows_of(layer)
        errors = (rows.weight_error + rows.weight_runtime_error) * ROUND_UP
        entries = [*zip(rows.variables.tolist(), rows.weights.tolist(), errors.tolist(), strict=True)]
        for i, activation in enumerate(map(Activation, layer.activations.tolist())):
            parts = [series[j].scaled(*weight) for j, *weight in entries[rows.starts[i] : rows.starts[i + 1]]]
            bias_error = float(rows.bias_error[i] + rows.bias_runtime_error[i]) * ROUND_UP
            z = _sum(builder, [*parts, _number(builder, float(rows.bias[i]), bias_error)])
            series.append(
                z * series[layer.partners[i]] if activation is Activation.PRODUCT else z.apply(activation)
            )
    for k in range(order):
        builder.order = k + 1
        terms = [each[k] for each in series][-states:]  # In this order, no recursion is deep.
        scaled = [term and term.times(1 / (k + 1), ROUNDOFF) for term in terms]
        made = [builder.neuron([*filter(None, [term])], Activation.IDENTITY) for term in scaled]
        coefficients.append([term and node for term, node in zip(scaled, made, strict=True)])
        outputs += [term.variable for term in made]
        layers.append(len(builder.rows))
    switches, orders = np.array(builder.switches, np.int64).reshape(-1, 2).T.copy()
    program = builder.program(outputs)
    if np.diff(program.row_starts).max() >= LEAST_DENSE:
        program.follows_dense[program.outputs[: _TIGHTENED_ORDERS * states] - program.inputs] = True
    return Expansion(program, np.array(layers), switches, orders)
