"""Bounds the deployed model's rounding error by interval arithmetic, so that the prover has no part in it."""

import math
from fractions import Fraction

import numpy as np

from verifier.core.network.activations import BOUNDED, GROWTH, IS_SMOOTH, QUADRATIC, Activation
from verifier.core.network.ir import Input
from verifier.core.network.layers import ROUND_UP, UNDERFLOW
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.magnitudes import first_overflow
from verifier.core.network.rounding_error import output_rounding_error
from verifier.core.query.circuit import compile_circuit
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, Atom, Entry
from verifier.runtime.arrays import Floats


def interval_rounding_error(input: Input, domain: Domain, entry: Entry) -> float:
    """Bounds the distance between an entry's deployed and real values. A jump or overflow gives infinity."""
    if first_overflow([entry[0]], domain.outer_box) is not None:
        return math.inf
    circuit = compile_circuit(Atom(((entry, Fraction(1)),), Fraction(0), strict=False), TRUE)
    layers = lower_to_layers(circuit.values, input, domain.max_abs, True)
    if any(np.any(layer.activations == Activation.STEP) for layer in layers.hidden):
        return math.inf
    low, high, sizes = np.zeros((3, layers.output.start))
    (low[: input.size], high[: input.size]), sizes[: input.size] = domain.outer_box, domain.max_abs
    with np.errstate(all="ignore"):
        for layer in layers.hidden:
            read, neurons = slice(layer.first_read, layer.start), slice(layer.start, layer.start + layer.size)
            coefficients = layer.entries.coefficients
            up, down = np.maximum(coefficients, 0), np.minimum(coefficients, 0)
            bias, max_abs = layer.biases(coefficients), np.maximum(-low[read], high[read])
            # The pre-activation's error: once for each of the two sums, and again for adding up the parts.
            padding = 4 * layer.affine(layer.entries.preactivation_error, max_abs) * ROUND_UP + UNDERFLOW
            least = layer.times(up, low[read]) + layer.times(down, high[read]) + bias - padding
            most = layer.times(up, high[read]) + layer.times(down, low[read]) + bias + padding
            sizes[neurons] = np.maximum(-least, most)
            low[neurons], high[neurons] = _activated(layer.activations, least, most)
        return output_rounding_error(layers, sizes)


def _activated(activations: np.ndarray, least: Floats, most: Floats) -> tuple[Floats, Floats]:
    """Bounds each neuron's value. Twice a smooth activation's true size covers the runtime's error."""
    size, growth, is_smooth = np.maximum(-least, most), GROWTH[activations], IS_SMOOTH[activations]
    smooth = 2 * np.where(growth == BOUNDED, 1.0, np.where(growth == QUADRATIC, size * size, 1 + size))
    floor = np.where(activations == Activation.RELU, 0.0, -np.inf)
    return (
        np.where(is_smooth, -smooth, np.maximum(least, floor)),
        np.where(is_smooth, smooth, np.maximum(most, floor)),
    )
