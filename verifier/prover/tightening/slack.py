"""Attributes the slack of the atoms' rows to the neurons whose widths cause it.

Part of a neuron's width is due to earlier relaxations, and that part of its slack is passed back to those.
"""

from typing import NamedTuple

import numpy as np

from verifier.core.certificate.compiled.facts import PRODUCT, RELU
from verifier.core.network.layers import Layers
from verifier.prover.tightening.checker import Checker
from verifier.prover.tightening.neurons import Extents
from verifier.runtime.arrays import Floats
from verifier.runtime.numerics import NOT_ZERO


class NeuronSlack(NamedTuple):
    """The slack of the atoms' rows, by the variable that causes it."""

    total: Floats
    """What tighter bounds on it could take off."""
    of_inputs: Floats
    """The part of that which is due to how far the inputs move it."""


def relaxation_gaps(checker: Checker) -> Floats:
    """Returns the distance between each neuron's lines: at a ReLU's kink, or else at the middle."""
    facts, arrays = checker.facts, checker.arrays
    middles = (facts.low + facts.high) / 2 * (arrays.activation != RELU)
    gaps = (facts.upper_slope - facts.lower_slope) * middles + facts.upper_intercept - facts.lower_intercept
    gaps[: arrays.inputs] = 0
    return np.asarray(np.maximum(gaps, 0))


def attribute_slack(
    checker: Checker, layers: Layers, extents: Extents, sensitivities: Floats, of_planes: Floats
) -> NeuronSlack:
    """Shares the slack out among the variables, by a pass forwards and one backwards.

    `sensitivities` are the sizes of the values' coefficients in the atoms that matter. `of_planes` is the
    slack that each variable has as a pivot.
    """
    facts, arrays, gaps = checker.facts, checker.arrays, relaxation_gaps(checker)
    slopes = np.maximum(np.abs(facts.upper_slope), np.abs(facts.lower_slope))
    products = np.flatnonzero(arrays.activation == PRODUCT)
    widths, along = facts.high - facts.low + NOT_ZERO, np.abs(facts.low + facts.high) / 2
    inherited = widths * (np.arange(len(widths)) >= arrays.inputs)
    inherited[extents.neurons] = extents.gaps.clip(0, widths[extents.neurons])
    value_gaps, read = np.zeros((2, len(gaps)))
    parts = [
        (
            layer,
            slice(layer.start, end := layer.start + layer.size),
            products[(products >= layer.start) & (products < end)],
        )
        for layer in layers.hidden
    ]
    for layer, part, multiplied in parts:
        read[part] = layer.times(layer.entries.abs_coefficients, value_gaps[layer.first_read : layer.start])
        inherited[part] = np.minimum(inherited[part], read[part])
        value_gaps[part] = gaps[part] + slopes[part] * inherited[part]
        value_gaps[multiplied] += along[multiplied] * value_gaps[arrays.partner[multiplied]]
    indirect, total = np.zeros(len(gaps)), of_planes.copy()
    for layer, part, multiplied in reversed(parts):
        total[part] += (sensitivities[part] + indirect[part]) * gaps[part]
        if len(multiplied):
            total[multiplied] /= 2
            np.add.at(total, arrays.partner[multiplied], total[multiplied])
            np.add.at(indirect, arrays.partner[multiplied], indirect[multiplied] * along[multiplied])
        passed = (indirect[part] * slopes[part] + total[part] / widths[part]) * inherited[part]
        indirect[layer.first_read : layer.start] += layer.transposed_times(
            layer.entries.abs_coefficients, passed / (read[part] + NOT_ZERO)
        )
    return NeuronSlack(total, total * (1 - inherited / widths))
