"""Rules on a cell in exact rationals, and the exact facts that spare the compiled walk most questions."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from flint import fmpq_mat

from verifier.arrays import Flags, Indices
from verifier.network.exact import to_number
from verifier.network.layers import Activation, Layer, Layers
from verifier.regions.chart import Chart
from verifier.regions.patterns import Sign
from verifier.regions.simplex import ONE, ZERO, Row, maximize, negated

_TWIN_DIGITS = 9
"""Rules that agree to this many decimals are compared exactly. A twin that is missed only costs time."""


class Weights:
    """Exact weights, converted row by row: a wide layer's take longer than its whole tree."""

    def __init__(self, layers: Layers) -> None:
        self.stages = (*layers.hidden, layers.output)
        self.stage_of: list[int] = [-1] * layers.inputs
        for index, layer in enumerate(self.stages):
            self.stage_of += [index] * layer.size
        kinds = [np.zeros(layers.inputs, np.int64), *(layer.activations for layer in self.stages)]
        self.kinds: Indices = np.concatenate(kinds)
        self.row, self.families = cache(self._row), cache(self._families)

    def _row(self, variable: int) -> fmpq_mat:
        layer = self.stages[self.stage_of[variable]]
        unit = variable - layer.start
        source = layer.exact_rules if layer.fold_error[unit].any() else layer.rules
        return fmpq_mat([[to_number(weight) for weight in source[unit].tolist()]])

    def _families(self) -> Indices:
        """Per variable, as in `Space.families`."""
        families = np.zeros(len(self.kinds), np.int64)
        for layer in self.stages[:-1]:
            for lookalikes in _lookalikes(layer):
                leaders: dict[tuple[object, ...], int] = {}
                for variable in lookalikes:
                    weights = self.row(variable).entries()
                    if lead := next((weight for weight in weights if weight), None):
                        leader = leaders.setdefault(tuple(weight / lead for weight in weights), variable)
                        families[variable] = leader + 1 if lead > 0 else -leader - 1
        return families


def _lookalikes(layer: Layer) -> list[list[int]]:
    peaks = layer.magnitude.max(axis=1, keepdims=True)
    shapes = (layer.magnitude / np.where(peaks > 0, peaks, 1.0)).round(_TWIN_DIGITS)
    groups = defaultdict(list)
    for unit, shape in enumerate(shapes):
        groups[shape.tobytes()].append(layer.start + unit)
    return [group for group in groups.values() if len(group) > 1]


@lru_cache(maxsize=8)
def weights_of(layers: Layers) -> Weights:
    return Weights(layers)


def central_variables(layers: Layers, chart: Chart) -> Flags:
    """Per input and hidden unit: its rule is exactly zero at the chart's origin, whatever the pattern."""
    central: Flags = np.array([not row[0] for row in chart.inputs], np.bool_)
    vanishes = central
    for layer in layers.hidden:
        used = (layer.rules != 0) | (layer.fold_error != 0)
        rules = ~used[:, np.append(~vanishes[layer.reads :], True)].any(axis=1)
        central = np.append(central, rules)
        vanishes = np.append(vanishes, rules & (layer.activations != Activation.STEP))
    return central


def chained_layers(layers: Layers) -> list[bool]:
    """Per hidden layer, as in `Space.chained`."""
    return [
        before is not None
        and layer.reads >= before.start
        and not (before.activations == Activation.STEP).any()
        and not (layer.rules[:, -1].any() or layer.fold_error[:, -1].any())
        for before, layer in zip((None, *layers.hidden), layers.hidden, strict=False)
    ]


class ExactRules:
    """Rules in a chart's coordinates. Work is kept while the earlier layers' patterns stay the same."""

    def __init__(self, layers: Layers, chart: Chart) -> None:
        self.layers, self.chart, self.weights = layers, chart, weights_of(layers)
        self._zero, self._one = [ZERO] * (chart.size + 1), [ONE, *[ZERO] * chart.size]
        self._known: dict[int, tuple[bytes, fmpq_mat, dict[int, Row]]] = {}

    def rules(self, active: Flags, variables: Sequence[int]) -> list[Row]:
        """`active` has a flag for each hidden unit. A rule depends only on those of earlier layers."""
        stages = {self.weights.stage_of[variable] for variable in variables}
        known = {stage: self._operands(active, stage) for stage in sorted(stages)}
        rows = []
        for variable in variables:
            operands, found = known[self.weights.stage_of[variable]]
            if variable not in found:
                found[variable] = (self.weights.row(variable) * operands).entries()
            rows.append(found[variable])
        return rows

    def walls(self, active: Flags, variables: Sequence[int]) -> list[Row]:
        """The rules, negated for units that are off."""
        rows = zip(variables, self.rules(active, variables), strict=True)
        return [row if active[variable - self.layers.inputs] else negated(row) for variable, row in rows]

    def _operands(self, active: Flags, stage: int) -> tuple[fmpq_mat, dict[int, Row]]:
        layer, inputs = self.weights.stages[stage], self.layers.inputs
        key = active[: layer.start - inputs].tobytes()
        if stage not in self._known or self._known[stage][0] != key:
            units = np.arange(max(layer.reads, inputs), layer.start)
            on, steps = active[units - inputs], self.weights.kinds[units] == Activation.STEP
            computed = iter(self.rules(active, units[on & ~steps].tolist()))
            values = [
                self._zero if not is_on else self._one if is_step else next(computed)
                for is_on, is_step in zip(on.tolist(), steps.tolist(), strict=True)
            ]
            self._known[stage] = key, fmpq_mat([*self.chart.inputs[layer.reads :], *values, self._one]), {}
        return self._known[stage][1:]


def exact_sign(rule: Row, walls: Sequence[Row], likely_on: bool = False, start: Sequence[int] = ()) -> Sign:
    """The walls enclose an interior. `start` guesses those that are tight at the deciding extreme."""
    if not any(rule[1:]):
        return Sign.ON if rule[0] > 0 else Sign.OFF
    for on in (likely_on, not likely_on):
        best = maximize(negated(rule) if on else rule, walls, start)
        if best is None:
            raise ValueError("the cell is empty")
        if best.value <= 0:
            return Sign.OFF if not on else Sign.ON if best.value < 0 else Sign.ON_INSIDE
    return Sign.BOTH
