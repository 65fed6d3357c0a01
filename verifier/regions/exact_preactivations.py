"""Pre-activations on a cell in exact rationals, and the exact facts that spare the kernel most requests."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from flint import fmpq_mat

from verifier.core.network.activations import Activation
from verifier.core.network.layers import Layer, Layers
from verifier.core.network.rationals import to_number
from verifier.lp.affine_hull import Chart
from verifier.lp.exact_simplex import ONE, ZERO, Row, maximize, negated
from verifier.regions.patterns import Sign
from verifier.runtime.arrays import Flags, Indices
from verifier.runtime.overrun import stop_if_overrun

# Tuning: no verdict's soundness depends on these.
_PARALLEL_ANGLE = 2.0**-36
"""Weights whose directions seem this close are compared exactly. A missed multiple only costs time."""


class ExactWeights:
    """Exact weights, converted one neuron at a time: a wide layer's take longer than its whole tree."""

    def __init__(self, layers: Layers) -> None:
        self.all_layers = (*layers.hidden, layers.output)
        self.layer_of: list[int] = [-1] * layers.inputs
        for index, layer in enumerate(self.all_layers):
            self.layer_of += [index] * layer.size
        kinds = (layer.activations for layer in self.all_layers)
        self.kinds: Indices = np.concatenate([np.full(layers.inputs, Activation.IDENTITY), *kinds])
        self.row, self.proportional = cache(self._row), cache(self._proportional)

    def _row(self, variable: int) -> fmpq_mat:
        layer = self.all_layers[self.layer_of[variable]]
        neuron = variable - layer.start
        source = layer.exact_coefficients if layer.coefficient_error[neuron].any() else layer.coefficients
        return fmpq_mat([[to_number(weight) for weight in source[neuron].tolist()]])

    def _proportional(self) -> Indices:
        """Numbers the variables so that proportional pre-activations share a number, up to its sign."""
        numbers = np.zeros(len(self.kinds), np.int64)
        for layer in self.all_layers[:-1]:
            for group in _nearly_parallel(layer):
                leaders: list[int] = []
                for variable in group:
                    for leader in leaders:
                        if sign := self._sign_of_multiple(variable, leader):
                            numbers[[leader, variable]] = leader + 1, sign * (leader + 1)
                            break
                    else:
                        leaders.append(variable)
        return numbers

    def _sign_of_multiple(self, variable: int, other: int) -> int:
        """Returns the sign of the factor that makes `other`, not zero in floats, this variable; or 0."""
        layer = self.all_layers[self.layer_of[variable]]
        neurons = [variable - layer.start, other - layer.start]
        one, two = layer.coefficients[neurons]
        lead = int(np.abs(two).argmax())
        if not layer.coefficient_error[neurons].any():
            # Copies, negations and doubles need no fractions: mantissas and exponents are exact.
            sign = 1 if (one[lead] > 0) == (two[lead] > 0) else -1
            (a, b), powers = np.frexp([sign * one, two])
            if np.array_equal(a, b) and np.ptp((powers[0] - powers[1])[b != 0]) == 0:
                return sign
        row, other_row = self.row(variable), self.row(other)
        factor = row[0, lead] / other_row[0, lead] if other_row[0, lead] else ZERO
        return (1 if factor > 0 else -1) if factor and row == other_row * factor else 0


def _nearly_parallel(layer: Layer) -> list[list[int]]:
    """Groups the layer's variables whose weights seem parallel when projected onto an arbitrary plane."""
    angles = np.arange(1.0, layer.coefficients.shape[1] + 1) ** 2
    with np.errstate(all="ignore"):
        turns = np.arctan(np.divide(layer.coefficients @ np.sin(angles), layer.coefficients @ np.cos(angles)))
    order = np.argsort(turns)
    ends = np.flatnonzero(~(np.diff(turns[order], prepend=np.nan, append=np.nan) < _PARALLEL_ANGLE))
    groups = np.flatnonzero(np.diff(ends) > 1).tolist()
    return [sorted((layer.start + order[ends[i] : ends[i + 1]]).tolist()) for i in groups]


@lru_cache(maxsize=8)
def weights_of(layers: Layers) -> ExactWeights:
    return ExactWeights(layers)


def zero_at_origin(layers: Layers, chart: Chart) -> Flags:
    """Flags the inputs and neurons whose pre-activation is exactly zero at the origin under every pattern."""
    at_zero: Flags = np.array([not row[0] for row in chart.inputs], np.bool_)
    vanishes = at_zero
    for layer in layers.hidden:
        is_zero = ~_reads_any(layer, np.append(~vanishes[layer.first_read :], True))
        at_zero = np.append(at_zero, is_zero)
        vanishes = np.append(vanishes, is_zero & (layer.activations != Activation.STEP))
    return at_zero


def has_cones(layers: Layers, chart: Chart, at_zero: Flags) -> bool:
    """Tells whether the origin is in the closed domain, and each pre-activation is zero there or is constant
    on every cell. All cells are then cones."""
    if chart.size < 2 or any(row[0] < 0 for row in chart.halfspaces) or not at_zero[: layers.inputs].any():
        return False
    varies = np.ones(layers.inputs, bool)
    for layer in layers.hidden:
        is_zero = at_zero[layer.start :][: layer.size]
        read = np.append(varies[layer.first_read :], False)
        may_vary = is_zero if is_zero.all() else _reads_any(layer, read)
        if (may_vary & ~is_zero).any():
            return False
        varies = np.append(varies, may_vary & (layer.activations != Activation.STEP))
    return True


def _reads_any(layer: Layer, columns: Flags) -> Flags:
    """Flags the neurons that may have a weight in one of these columns."""
    weights, errors = layer.coefficients[:, columns], layer.coefficient_error[:, columns]
    return np.asarray(weights.any(axis=1) | errors.any(axis=1))


def homogeneous_layers(layers: Layers) -> list[bool]:
    """Flags the hidden layers that have no bias and read only the layer before, which has no step."""
    return [
        before is not None
        and layer.first_read >= before.start
        and not (before.activations == Activation.STEP).any()
        and not (layer.coefficients[:, -1].any() or layer.coefficient_error[:, -1].any())
        for before, layer in zip((None, *layers.hidden), layers.hidden, strict=False)
    ]


class ExactPreactivations:
    """Pre-activations in a chart's coordinates, cached while the earlier layers' patterns stay the same."""

    def __init__(self, layers: Layers, chart: Chart) -> None:
        self.layers, self.chart, self.weights = layers, chart, weights_of(layers)
        self._zero, self._one = [ZERO] * (chart.size + 1), [ONE, *[ZERO] * chart.size]
        self._known: dict[int, tuple[bytes, fmpq_mat, dict[int, Row]]] = {}

    def preactivations(self, active: Flags, variables: Sequence[int]) -> list[Row]:
        """Returns the variables' pre-activations. Of `active` [hidden neurons], earlier layers count."""
        indices = {self.weights.layer_of[variable] for variable in variables}
        known = {index: self._operands(active, index) for index in sorted(indices)}
        rows = []
        for variable in variables:
            operands, found = known[self.weights.layer_of[variable]]
            if variable not in found:
                found[variable] = (self.weights.row(variable) * operands).entries()
            rows.append(found[variable])
        return rows

    def halfspaces(self, active: Flags, variables: Sequence[int]) -> list[Row]:
        """Returns the half-spaces in which these neurons have their signs in `active`."""
        rows = zip(variables, self.preactivations(active, variables), strict=True)
        return [row if active[variable - self.layers.inputs] else negated(row) for variable, row in rows]

    def _operands(self, active: Flags, index: int) -> tuple[fmpq_mat, dict[int, Row]]:
        """Returns the values that a layer reads, and the cache of its pre-activations under them."""
        layer, inputs = self.weights.all_layers[index], self.layers.inputs
        key = active[: layer.start - inputs].tobytes()
        known = self._known.get(index)  # Read once: threads that share a graph replace it.
        if known is None or known[0] != key:
            neurons = np.arange(max(layer.first_read, inputs), layer.start)
            on, steps = active[neurons - inputs], self.weights.kinds[neurons] == Activation.STEP
            computed = iter(self.preactivations(active, neurons[on & ~steps].tolist()))
            stop_if_overrun()
            values = [
                self._zero if not is_on else self._one if is_step else next(computed)
                for is_on, is_step in zip(on.tolist(), steps.tolist(), strict=True)
            ]
            known = key, fmpq_mat([*self.chart.inputs[layer.first_read :], *values, self._one]), {}
            self._known[index] = known
        return known[1:]


def exact_sign(
    row: Row, halfspaces: Sequence[Row], likely_on: bool = False, start: Sequence[int] = ()
) -> Sign:
    """Decides a pre-activation's sign on a polytope that has an interior.

    `start` guesses the half-spaces that are tight at the deciding extreme.
    """
    if not any(row[1:]):
        return Sign.ON if row[0] > 0 else Sign.OFF
    for on in (likely_on, not likely_on):
        best = maximize(negated(row) if on else row, halfspaces, start)
        if best is None:
            raise ValueError("the cell is empty")
        if best.value <= 0:
            return Sign.OFF if not on else Sign.ON if best.value < 0 else Sign.ON_INSIDE
    return Sign.BOTH
