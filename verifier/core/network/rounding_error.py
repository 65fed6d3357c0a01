"""Bounds the rounding error of a network's output over a whole domain, by forward error analysis."""

import math

import numpy as np

from verifier.core.network.activations import RELATIVE, Activation, runtime_error
from verifier.core.network.compressed_rows import CompressedRows, rows_of
from verifier.core.network.intervals import Interval
from verifier.core.network.layers import ROUND_UP, ROUNDOFF, UNDERFLOW, Layers
from verifier.runtime.arrays import Floats


def output_rounding_error(layers: Layers, known: Interval) -> float:
    """Bounds the distance from the first output as deployed to its real value. Infinite if it may jump.

    `known` bounds the inputs, and as many of the pre-activations after them as it likes, in either
    arithmetic. Interval arithmetic bounds the rest. Each layer passes on the errors that it reads, times its
    weights and its activation's greatest slope, and adds the runtime's.
    """
    count = layers.output.start
    low, high, errors = np.full(count, -np.inf), np.full(count, np.inf), np.zeros(count)
    low[: len(known[0])], high[: len(known[1])] = (end[:count] for end in known)
    with np.errstate(all="ignore"):
        for layer in layers.hidden:
            least, most, incoming = _preactivations(rows_of(layer), low, high, errors)
            for activation in map(Activation, np.unique(layer.activations).tolist()):
                if activation in (Activation.STEP, Activation.CEIL):
                    return math.inf
                neurons = np.flatnonzero(layer.activations == activation)
                i = layer.start + neurons
                ends = np.fmax(low[i], least[neurons]), np.fmin(high[i], most[neurons])
                if activation is Activation.PRODUCT:
                    j = layer.partners[neurons]
                    values = _product(ends, incoming[neurons], (low[j], high[j]), errors[j])
                else:
                    values = _activated(activation, layer.roundoff[neurons].max(), ends, incoming[neurons])
                low[i], high[i], errors[i] = values
        largest = float(_preactivations(rows_of(layers.output), low, high, errors)[2][0])
    return largest if math.isfinite(largest) else math.inf


def _preactivations(
    rows: CompressedRows, low: Floats, high: Floats, errors: Floats
) -> tuple[Floats, Floats, Floats]:
    """Bounds each pre-activation from below and above, and its error, from those of the values before it."""
    count, lengths = len(rows.bias), np.diff(rows.starts)
    owners = np.repeat(np.arange(count), lengths)

    def sums(terms: Floats) -> Floats:
        return np.bincount(owners, terms, count).astype(np.float64)

    ends = np.array([low[rows.variables], high[rows.variables]])
    own_roundoff = (lengths + 8) * 2 * ROUNDOFF
    spread = rows.weight_error + rows.weight_runtime_error + own_roundoff[owners] * np.abs(rows.weights)
    bias_spread = rows.bias_error + rows.bias_runtime_error + own_roundoff * np.abs(rows.bias)
    # A term less its error is concave in the value, so it is least at an end.
    terms, margins = rows.weights * ends, spread * np.abs(ends) * ROUND_UP
    padding = bias_spread * ROUND_UP + UNDERFLOW
    least = sums((terms - margins).min(axis=0)) + (rows.bias - padding)
    most = sums((terms + margins).max(axis=0)) + (rows.bias + padding)
    passed_on = (np.abs(rows.weights) + rows.weight_error) * errors[rows.variables]
    added = rows.weight_runtime_error * np.abs(ends).max(axis=0)
    return least, most, (sums(passed_on + added) + rows.bias_runtime_error) * ROUND_UP + UNDERFLOW


def _activated(
    kind: Activation, roundoff: float, z: Interval, error: Floats
) -> tuple[Floats, Floats, Floats]:
    traits, size = kind.traits, np.maximum(-z[0], z[1])
    if traits.growth == RELATIVE:
        # Each of these functions is steepest at an end of any interval inside its domain.
        is_inside = traits.is_defined(np.nextafter(z[0], -np.inf), np.nextafter(z[1], np.inf))
        slope = np.where(is_inside, np.abs(traits.slope(np.array(z))).max(axis=0) + UNDERFLOW, np.inf)
        passed_on = np.fmin(slope * error, np.sqrt(error) if kind is Activation.SQRT else np.inf)
        return *traits.image(*z), passed_on * ROUND_UP + UNDERFLOW
    added = runtime_error(kind, roundoff, size) if traits.is_smooth else 0.0
    least, most = traits.image(*z)
    return least - 2 * added, most + 2 * added, (traits.slope_bound(size) * error + added) * ROUND_UP


def _product(x: Interval, x_error: Floats, y: Interval, y_error: Floats) -> tuple[Floats, Floats, Floats]:
    corners = np.array([a * b for a in x for b in y])
    padding = 4 * ROUNDOFF * np.abs(corners) + UNDERFLOW
    error = x_error * np.maximum(-y[0], y[1]) + y_error * np.maximum(-x[0], x[1])
    return (corners - padding).min(axis=0), (corners + padding).max(axis=0), error * ROUND_UP + UNDERFLOW
