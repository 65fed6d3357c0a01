"""Bounds pre-activations that are piecewise-linear functions of one neuron, their *pivot*.

A look-up table is exported as a sum of ReLUs that all read the same value. Relaxing them one by one loses
most of what their kinks cancel. The sum itself has its extremes at a kink or at an end of the pivot's range.
"""

import math

import numpy as np

from verifier.core.network.activations import Activation
from verifier.core.network.compressed_rows import rows_of
from verifier.core.network.layers import ROUND_UP, Layer
from verifier.jit.decorators import inline, routine
from verifier.prover.bounds.back_substitution import RELU
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.workspace import ABOVE, BELOW, FLOOR, Subproblem
from verifier.runtime.arrays import Floats, Indices

_MOST_TERMS = 1024
_PADDING = 2.0**-40
"""Soundness: a share of the terms' sizes. It covers the rounding of a kink, and of `_MOST_TERMS` terms."""

# Tuning: no verdict's soundness depends on these.
_FEWEST_KINKS = 8


def find_pivots(layer: Layer, follows: Indices) -> tuple[Indices, Indices]:
    """Returns the pivot of each neuron, and the pivot that it follows; -1 for none.

    An identity neuron follows itself, and a ReLU that reads only a pivot follows that. `follows` says this of
    the variables before the layer. A neuron has a pivot if all that it reads follows the same one.
    """
    found, own = np.full(layer.size, -1), np.arange(layer.start, layer.start + layer.size)
    is_identity = (layer.activations == Activation.IDENTITY) | (layer.activations == Activation.FACTOR)
    if follows[layer.first_read :].max(initial=-1) < 0:
        return found, np.where(is_identity, own, -1)
    rows = rows_of(layer)
    counts, sources = np.diff(rows.starts), np.where(rows.weights != 0, follows[rows.variables], -1)
    starts = rows.starts[:-1][counts > 0]
    least, most = np.minimum.reduceat(sources, starts), np.maximum.reduceat(sources, starts)
    found[counts > 0] = np.where(least == most, least, -1)
    is_kink = (found >= 0) & (counts == 1) & (layer.activations == Activation.RELU)
    is_kink[is_kink] = rows.variables[rows.starts[:-1][is_kink]] == found[is_kink]
    followers = np.bincount(np.append(found[is_kink], follows[follows >= 0]), minlength=layer.start)
    found[(followers[found] <= _FEWEST_KINKS) | (counts > _MOST_TERMS)] = -1
    return found, np.where(is_identity, own, np.where(is_kink, found, -1))


@inline
def reads_only_pivot(net: Net, i: int) -> bool:
    first = net.entry_starts[i]
    return bool(net.entry_starts[i + 1] == first + 1 and net.columns[first] == net.pivot[i])


@inline
def _only_weight(net: Net, i: int) -> float:
    return float(net.weights[net.row_at[i] + net.entry_starts[i]])


@inline
def _value_at(net: Net, i: int, x: float) -> float:
    value = net.bias[i]
    for k in range(net.entry_starts[i], net.entry_starts[i + 1]):
        j = net.columns[k]
        term = max(_only_weight(net, j) * x + net.bias[j], 0.0) if net.kind[j] == RELU else x
        value += net.weights[net.row_at[i] + k] * term
    return float(value)


@routine
def bound_univariate(net: Net, sub: Subproblem, i: int) -> None:
    """Tightens the bounds of a variable that has a pivot. A ReLU passes on at most its own error."""
    low, high = sub.low[net.pivot[i]], sub.high[net.pivot[i]]
    size, mass, error = max(-low, high), abs(net.bias[i]), sub.error[i]
    least, most = math.inf, -math.inf
    first, end = net.entry_starts[i], net.entry_starts[i + 1]
    for k in range(first, end + 2):  # The two last turns are for the ends.
        x = low if k == end else high
        if k < end:
            j, weight = net.columns[k], abs(net.weights[net.row_at[i] + k])
            if net.kind[j] != RELU:
                mass += weight * size
                continue
            mass += weight * (abs(_only_weight(net, j)) * (size + FLOOR) + abs(net.bias[j]) + FLOOR)
            error, x = error + weight * sub.error[j], -net.bias[j] / _only_weight(net, j)
        if low <= x <= high:
            value = _value_at(net, i, x)
            least, most = min(least, value), max(most, value)
    slack = (error + _PADDING * mass + FLOOR) * ROUND_UP
    if slack < math.inf:
        sub.low[i], sub.high[i] = max(sub.low[i], least - slack), min(sub.high[i], most + slack)


@routine
def scale_rows(net: Net, error: Floats, rows: Floats, i: int) -> None:
    """Makes the rows of a neuron that reads only its pivot from the pivot's, as back-substitution would."""
    weight, constant = _only_weight(net, i), net.inputs
    for side in (ABOVE, BELOW):
        source, target = rows[net.pivot[i], side if weight > 0 else 1 - side], rows[i, side]
        for j in range(constant + 1):
            target[j] = abs(weight) * source[j]
        target[constant] += (net.bias[i] if side == ABOVE else -net.bias[i]) + error[i]
