"""Bounds the rounding error of a network's output over a whole domain, by forward error analysis."""

import math

import numpy as np

from verifier.core.network.activations import Activation, runtime_error
from verifier.core.network.layers import ROUND_UP, UNDERFLOW, Layer, Layers
from verifier.runtime.arrays import Floats


def output_rounding_error(layers: Layers, preactivation_sizes: Floats) -> float:
    """Bounds the distance from the first output as deployed to its real value. Infinite if it may jump.

    `preactivation_sizes`, [variables], bounds the size of each input and pre-activation. Each layer passes on
    the errors that it reads, times its weights and its activation's greatest slope, and adds the runtime's.
    """
    sizes, errors = preactivation_sizes.copy(), np.zeros(len(preactivation_sizes))

    def preactivation_errors(layer: Layer) -> Floats:
        read, entries = slice(layer.first_read, layer.start), layer.entries
        passed_on = layer.times(entries.abs_coefficients + entries.coefficient_error, errors[read])
        total = passed_on + layer.affine(entries.runtime_error, sizes[read])
        return total * ROUND_UP + UNDERFLOW

    for layer in layers.hidden:
        incoming = preactivation_errors(layer)
        for activation in map(Activation, np.unique(layer.activations).tolist()):
            if activation in (Activation.STEP, Activation.CEIL, Activation.PRODUCT):
                return math.inf
            neurons = np.flatnonzero(layer.activations == activation)
            variables, error = layer.start + neurons, incoming[neurons]
            size, added = sizes[variables], np.zeros(len(neurons))
            if activation.traits.is_smooth:
                added = runtime_error(activation, layer.roundoff[neurons].max(), size)
                sizes[variables] = (activation.traits.value_bound(size) + added) * ROUND_UP
            errors[variables] = (activation.traits.slope_bound(size + error) * error + added) * ROUND_UP
    largest = float(preactivation_errors(layers.output)[0])
    return largest if math.isfinite(largest) else math.inf
