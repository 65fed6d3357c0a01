"""Optimises the lines behind the rows of a few atoms, by subgradient steps (as alpha-CROWN; Xu et al. 2021).

Each atom has a *choice* from 0 to 1 for each neuron: a ReLU's lower slope, the place of a smooth neuron's
tangent within its bounds, or a product's mixture of McCormick's planes.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from verifier.core.certificate import codes
from verifier.core.certificate.compiled.facts import (
    CEIL,
    FACTOR,
    IDENTITY,
    PRODUCT,
    RELU,
    STEP,
    Facts,
    StatementArrays,
)
from verifier.jit.decorators import inline, kernel
from verifier.jit.simd import (
    LANES,
    Lanes,
    aligned_zeros,
    larger,
    load,
    mask_above,
    multiply_add,
    smaller,
    splat,
    store,
    where_above,
)
from verifier.prover.bounds.smooth import value_and_slope
from verifier.prover.tightening.checker import Checker
from verifier.prover.tightening.neurons import shortened
from verifier.prover.tightening.planes import Plane
from verifier.prover.tightening.simplex import Polytope
from verifier.runtime.arrays import Flags, Floats, Indices

_ROUNDER = 2.0**52 / codes.LOWER_SLOPE_SCALE
"""Adding this and taking it away rounds a choice to one that a certificate can hold."""

# Tuning: no verdict's soundness depends on these.
RATES, _MOMENTUM = 0.25 * 0.75 ** np.arange(6), 0.6
_LEAST_SLACK = 3e-4
"""A smooth neuron or a product with less than this share of an atom's slack keeps its lines."""


class LaneLines(NamedTuple):
    """Arrays of [variable, lane], with one sum in each lane."""

    choices: Floats
    gradients: Floats
    coefficients: Floats
    """Of each value, when it was replaced by the line or plane that follows."""
    slopes: Floats
    intercepts: Floats
    partner_slopes: Floats
    values: Floats


class Tuning(NamedTuple):
    """New lines on one side of some neurons, and a multiple of each atom."""

    checker: Checker
    neurons: Indices
    are_upper: Flags
    slopes: Floats
    intercepts: Floats
    partner_slopes: Floats
    multiples: Floats

    def apply(self, facts: Facts) -> None:
        """Draws the lines in a copy of the checker's facts, nearly as the checker will."""
        are_products = self.checker.arrays.activation[self.neurons] == PRODUCT
        for side, (slopes, intercepts) in enumerate(
            [(facts.upper_slope, facts.upper_intercept), (facts.lower_slope, facts.lower_intercept)]
        ):
            chosen = self.are_upper != side
            slopes[self.neurons[chosen]] = self.slopes[chosen]
            intercepts[self.neurons[chosen]] = self.intercepts[chosen]
            products = chosen & are_products
            facts.partner_slopes[self.neurons[products], side] = self.partner_slopes[products]

    def operands(self) -> tuple[Indices, Floats]:
        """Returns its words and its numbers."""
        arrays, facts, atoms = self.checker.arrays, self.checker.facts, np.flatnonzero(self.multiples)
        kinds = arrays.activation[self.neurons]
        choices = np.where(kinds == RELU, self.slopes * codes.LOWER_SLOPE_SCALE, codes.NEW_SLOPES).astype(
            np.int64
        )
        distances = np.diff(np.append(self.neurons, arrays.first_atom + atoms), prepend=arrays.inputs - 1)
        words = np.column_stack([distances, np.append(choices, np.full(len(atoms), codes.SPLIT_MULTIPLIER))])
        numbers, rows = np.zeros((len(kinds), 4)), np.arange(len(kinds))
        numbers[:, 0], numbers[:, 1] = facts.upper_slope[self.neurons], facts.lower_slope[self.neurons]
        numbers[kinds == PRODUCT, 2:] = facts.partner_slopes[self.neurons[kinds == PRODUCT]]
        numbers[rows, 1 - self.are_upper] = self.slopes
        numbers[rows, 3 - self.are_upper] = self.partner_slopes
        are_written = np.arange(4) < np.where(kinds == PRODUCT, 4, 2 * (kinds != RELU))[:, None]
        return np.append(words, 0), np.append(shortened(numbers[are_written]), self.multiples[atoms])


class TunedRows:
    """The rows above up to `LANES` pre-activations, with lines that can be tuned for each.

    Each pre-activation is multiplied by its sign, and `multiples`, [lane, atom], of required atoms are added
    to it. An atom that has a plane is replaced by that.
    """

    def __init__(
        self,
        checker: Checker,
        variables: Indices,
        signs: Floats | float = 1.0,
        multiples: Floats | None = None,
        planes: Mapping[int, Plane] = {},
    ) -> None:
        self._checker, self.variables, facts = checker, variables, checker.facts
        self.multiples = np.zeros((len(variables), len(facts.atom_rows))) if multiples is None else multiples
        self._weights, self._of_values = np.zeros((2, len(facts.low), LANES))
        self._weights[checker.arrays.first_atom :, : len(variables)] = self.multiples.T
        self._weights[variables, np.arange(len(variables))] += signs
        self._constants = np.zeros(LANES)
        for lane, i in enumerate(variables.tolist()):
            if (plane := planes.get(i)) is not None:
                self._weights[i, lane], self._constants[lane] = 0, plane.constant
                self._of_values[plane.subnetwork.read, lane] = plane.slopes
        self.lines = LaneLines(*aligned_zeros(len(LaneLines._fields), len(facts.low), LANES))
        steps = np.rint(facts.upper_slope * codes.LOWER_SLOPE_SCALE) / codes.LOWER_SLOPE_SCALE
        self.lines.choices[:] = np.where(checker.arrays.activation == RELU, steps, 0.5)[:, None]
        self.errors = np.zeros(len(variables))
        """The part of each row that is due to rounding and to the power flow's error."""

    def rows(self) -> Floats:
        """Back-substitutes each lane with its choices."""
        checker, sums = self._checker, aligned_zeros(2, LANES)
        self.lines.coefficients[:] = self._of_values
        _substitute(checker.arrays, checker.facts, self.lines, self._weights, sums)
        self.errors = sums[1, : len(self.variables)]
        rows = np.vstack(
            [self.lines.coefficients[: checker.arrays.inputs], sums.sum(axis=0) + self._constants]
        )
        return np.asarray(rows.T[: len(self.variables)])

    def descend(self, points: Floats, rate: float) -> None:
        """Changes the choices so as to lower each row at its point."""
        self.lines.values[: points.shape[1], : len(points)] = points.T
        _descend(self._checker.arrays, self._checker.facts, self.lines, rate)

    def optimise(self, polytope: Polytope) -> Floats:
        """Tunes each lane at its own highest point, and returns its bound."""
        count, choices = len(self.variables), self.lines.choices.copy()
        bounds = np.full(count, np.inf)
        for rate in (*RATES, 0):
            values, points, _ = polytope.maximise(self.rows())
            better = np.flatnonzero(values < bounds)
            choices[:, better], bounds[better] = self.lines.choices[:, better], values[better]
            if rate:
                self.descend(points, rate)
        self.lines.choices[:] = choices
        return bounds

    def tuning(self, lane: int, gaps: Floats) -> Tuning:
        """Returns the tuning behind the last row of a lane. `gaps` are those of the relaxations."""
        lines, arrays, facts = self.lines, self._checker.arrays, self._checker.facts
        factors, kinds = lines.coefficients[:, lane], arrays.activation
        slack, are_relus = np.abs(factors) * gaps, kinds == RELU
        is_free = np.where(are_relus, (facts.low < 0) & (facts.high > 0), slack > _LEAST_SLACK * slack.sum())
        slopes = np.where(are_relus, lines.choices[:, lane], lines.slopes[:, lane])
        are_upper = (factors > 0) & ~are_relus
        differ = slopes != np.where(are_upper, facts.upper_slope, facts.lower_slope)
        tuned = np.flatnonzero(is_free & differ & (factors != 0))
        chosen = (
            slopes[tuned],
            lines.intercepts[tuned, lane] * ~are_relus[tuned],
            lines.partner_slopes[tuned, lane],
        )
        return Tuning(self._checker, tuned, are_upper[tuned], *chosen, self.multiples[lane])


@inline
def _use_tangents(arrays: StatementArrays, facts: Facts, lines: LaneLines, i: int) -> None:
    """Puts in the chosen tangent wherever it clears both ends on the side that is needed."""
    kind, low, high = arrays.activation[i], facts.low[i], facts.high[i]
    at_low, at_high = value_and_slope(kind, low)[0], value_and_slope(kind, high)[0]
    for lane in range(LANES):
        factor = lines.coefficients[i, lane]
        if factor != 0:
            x = low + lines.choices[i, lane] * (high - low)
            value, slope = value_and_slope(kind, x)
            clears_low = factor * (value + slope * (low - x) - at_low) >= 0 or x == low
            if clears_low and (factor * (value + slope * (high - x) - at_high) >= 0 or x >= high):
                lines.slopes[i, lane], lines.intercepts[i, lane] = slope, value - slope * x


@inline
def _centre_and_radius(facts: Facts, i: int) -> tuple[Lanes, Lanes]:
    return splat((facts.low[i] + facts.high[i]) / 2), splat((facts.high[i] - facts.low[i]) / 2)


@inline
def _use_planes(arrays: StatementArrays, facts: Facts, lines: LaneLines, i: int, sign: Lanes) -> None:
    """Puts in the mixture of planes that `prover.bounds.product` describes."""
    (x, a), (y, b) = _centre_and_radius(facts, i), _centre_and_radius(facts, arrays.partner[i])
    at = LANES * i
    t = load(lines.choices, at) * splat(2.0) - splat(1.0)
    slope, along = y + t * b, x - sign * t * a
    store(lines.slopes, at, slope)
    store(lines.partner_slopes, at, along)
    store(lines.intercepts, at, sign * a * b + x * y - slope * x - along * y)


@kernel
def _substitute(
    arrays: StatementArrays, facts: Facts, lines: LaneLines, weights: Floats, sums: Floats
) -> None:
    """Leaves the rows in the inputs' coefficients. `sums` gets their constants, and what errors add."""
    coefficients, zero = lines.coefficients, splat(0.0)
    constant = error = zero
    for i in range(len(coefficients) - 1, arrays.inputs - 1, -1):
        at, kind = LANES * i, arrays.activation[i]
        factor, given = load(coefficients, at), load(weights, at)
        if not mask_above(abs(factor) + abs(given), zero):
            continue
        is_free = kind == RELU and facts.low[i] < 0 < facts.high[i]
        lower = load(lines.choices, at) if is_free else splat(facts.lower_slope[i])
        above, below = splat(facts.upper_intercept[i]), splat(facts.lower_intercept[i])
        store(lines.slopes, at, where_above(factor, zero, splat(facts.upper_slope[i]), lower))
        store(lines.intercepts, at, where_above(factor, zero, above, below))
        if kind == PRODUCT:
            _use_planes(arrays, facts, lines, i, where_above(factor, zero, splat(1.0), splat(-1.0)))
            j = LANES * arrays.partner[i]
            store(
                coefficients, j, multiply_add(factor, load(lines.partner_slopes, at), load(coefficients, j))
            )
        elif kind not in (IDENTITY, FACTOR, RELU, STEP, CEIL):
            _use_tangents(arrays, facts, lines, i)
        through = multiply_add(factor, load(lines.slopes, at), given)
        constant = constant + factor * load(lines.intercepts, at) + through * splat(arrays.bias[i])
        error = multiply_add(abs(through), splat(facts.error[i]), error)
        for k in range(arrays.row_start[i], arrays.row_start[i + 1] if mask_above(abs(through), zero) else 0):
            j = LANES * int(arrays.columns[k])
            store(coefficients, j, multiply_add(through, splat(arrays.weights[k]), load(coefficients, j)))
    store(sums, 0, constant)
    store(sums, LANES, error)


@inline
def _preactivation(arrays: StatementArrays, values: Floats, i: int) -> Lanes:
    first = arrays.row_start[i]
    end = arrays.row_start[i + 1]
    columns = arrays.columns
    weights = arrays.weights
    even, odd = splat(arrays.bias[i]), splat(0.0)
    for k in range(first, end):
        even, odd = odd, multiply_add(splat(weights[k]), load(values, LANES * int(columns[k])), even)
    return even + odd


@kernel
def _descend(arrays: StatementArrays, facts: Facts, lines: LaneLines, rate: float) -> None:
    """Follows each lane's point through its lines, which gives the sign of each choice's gradient."""
    zero, one = splat(0.0), splat(1.0)
    for i in range(arrays.inputs, arrays.first_atom):
        at, kind = LANES * i, arrays.activation[i]
        factor, z = load(lines.coefficients, at), _preactivation(arrays, lines.values, i)
        choice, (x, a) = load(lines.choices, at), _centre_and_radius(facts, i)
        if not mask_above(abs(factor), zero):
            store(
                lines.values,
                at,
                multiply_add(z, splat(facts.upper_slope[i]), splat(facts.upper_intercept[i])),
            )
            continue
        value = multiply_add(z, load(lines.slopes, at), load(lines.intercepts, at))
        gain = z if kind == RELU else z - x - (choice + choice - one) * a
        if kind == PRODUCT:
            partner = load(lines.values, LANES * arrays.partner[i])
            y, b = _centre_and_radius(facts, arrays.partner[i])
            value = multiply_add(partner, load(lines.partner_slopes, at), value)
            u, v = (z - x) * b, (partner - y) * a
            gain = where_above(factor, zero, v - u, v + u)
        store(lines.values, at, value)
        gain = multiply_add(load(lines.gradients, at), splat(_MOMENTUM), gain)
        store(lines.gradients, at, gain)
        choice = choice + where_above(gain, zero, splat(rate), splat(-rate))
        store(lines.choices, at, smaller(larger(choice, zero), one) + splat(_ROUNDER) - splat(_ROUNDER))
