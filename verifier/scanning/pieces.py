"""Cuts line segments into the pieces on which a piecewise-linear policy has one law.

On a piece, every variable is an affine function of the position. So each layer's pre-activations change sign
at positions that follow from their two end values, and the pieces are cut there, layer by layer. This is
ExactLine (Sotoudeh and Thakur, 2019), with step neurons and skip connections.
"""

from typing import NamedTuple

import numpy as np

from verifier.core.network.activations import Activation
from verifier.core.network.layers import Layer
from verifier.regions.laws import Policy
from verifier.runtime.arrays import Flags, Floats, Indices

# Tuning: no verdict's soundness depends on this.
_CANCELLED = 2.0**-48
"""A pre-activation below this share of its terms is zero, as one may be wherever an equality holds."""


class Pieces(NamedTuple):
    """In the order of the segments, and along each. Some have no length, where neurons switch together."""

    segments: Indices
    intervals: Floats
    """[pieces, 2], from 0 at the segment's start to 1 at its end."""
    active: Flags
    """[pieces, hidden neurons]."""
    outputs: Floats
    """[2, pieces, outputs]: the piece's law at the two ends of the whole segment."""

    def subset(self, chosen: Flags) -> "Pieces":
        segments, intervals, active, outputs = self
        return Pieces(segments[chosen], intervals[chosen], active[chosen], outputs[:, chosen])


def evaluate_points(policy: Policy, points: Floats) -> tuple[Floats, Flags]:
    """Returns the outputs before their activations and the patterns, as a segment has them at its ends."""
    pieces = cut_segments(policy, points[None])
    return pieces.outputs[0], pieces.active


def cut_segments(policy: Policy, ends: Floats) -> Pieces:
    """Cuts the segments with these ends, [2, segments, inputs]. With one end, they are points."""
    layers, count = policy.network.all_layers, ends.shape[1]
    segments, intervals = np.arange(count), np.tile([0.0, 1.0], (count, 1))
    active, values = np.zeros((count, 0), bool), ends
    for position, layer in enumerate(policy.layers.hidden, 1):
        preactivations = _preactivations(layer, values)
        parents, intervals, on = _cut_at_zeros(layer, preactivations, intervals)
        written = preactivations[:, parents]
        written *= on
        steps = layer.activations == Activation.STEP
        written[..., steps] = on[:, steps]
        # Only the variables that a later layer reads are kept.
        earlier = layer.start - min(later.first_read for later in layers[position:])
        values = np.concatenate([values[:, parents, -earlier:], written], axis=2) if earlier > 0 else written
        segments, active = segments[parents], np.hstack([active[parents], on])
    outputs = _preactivations(policy.layers.output, values)[..., : len(policy.activations)]
    return Pieces(segments, intervals, active, outputs)


def _preactivations(layer: Layer, values: Floats) -> Floats:
    """Applies a layer's weights to [2, pieces, the last variables before it]."""
    read = values[..., values.shape[2] - (layer.start - layer.first_read) :]
    sums: Floats = read @ layer.coefficients[:, :-1].T
    sums += layer.coefficients[:, -1]
    sizes = layer.abs_coefficients @ np.append(np.abs(read).max(axis=(0, 1), initial=0.0), 1.0)
    sums[np.abs(sums) <= _CANCELLED * sizes] = 0.0
    return sums


def _cut_at_zeros(layer: Layer, preactivations: Floats, intervals: Floats) -> tuple[Indices, Floats, Flags]:
    """Returns each new piece's parent, its interval, and which of the layer's neurons are on in it."""
    at_ends = (preactivations > 0) | (layer.activations == Activation.IDENTITY)
    on, (pieces, neurons) = at_ends[0], np.nonzero(at_ends[0] != at_ends[-1])
    if not len(pieces):
        return np.arange(len(on)), intervals, on
    before, after = preactivations[:, pieces, neurons]
    zeros = before / (before - after)
    passed = zeros < intervals[pieces, 0]
    on[pieces[passed], neurons[passed]] ^= True

    cuts = np.flatnonzero(~passed & (zeros <= intervals[pieces, 1]))
    cuts = cuts[np.lexsort([zeros[cuts], pieces[cuts]])]
    counts = np.bincount(pieces[cuts], minlength=len(on)) + 1
    parents, children = np.repeat(np.arange(len(on)), counts), pieces[cuts] + 1 + np.arange(len(cuts))
    intervals = intervals[parents]
    intervals[children, 0] = intervals[children - 1, 1] = zeros[cuts]
    flips = np.zeros((len(parents), layer.size), bool)
    flips[children, neurons[cuts]] = True
    flipped = np.logical_xor.accumulate(flips, axis=0)
    return parents, intervals, (on ^ flipped[np.cumsum(counts) - counts])[parents] ^ flipped


def output_gains(policy: Policy, active: Flags) -> Floats:
    """Returns the gains under each pattern, [patterns, outputs, inputs], before the output activations."""
    weights = policy.layers.output.coefficients[: len(policy.activations), :-1]
    rows = np.broadcast_to(weights, (len(active), *weights.shape))
    return _back_substitute(policy, active, rows, len(policy.layers.hidden))


def neuron_gains(policy: Policy, active: Flags, neurons: Indices) -> Floats:
    """Returns the gradient of one neuron's pre-activation under each pattern, [patterns, inputs]."""
    gains = np.zeros((len(neurons), policy.layers.inputs))
    for position, layer in enumerate(policy.layers.hidden):
        places = neurons + policy.layers.inputs - layer.start
        chosen = np.flatnonzero((places >= 0) & (places < layer.size))
        rows = layer.coefficients[places[chosen], None, :-1]
        gains[chosen] = _back_substitute(policy, active[chosen], rows, position)[:, 0]
    return gains


def _back_substitute(policy: Policy, active: Flags, rows: Floats, position: int) -> Floats:
    """Rewrites rows [patterns, rows, variables that this layer reads] in the inputs."""
    inputs, shape = policy.layers.inputs, rows.shape[:2]
    for layer in reversed(policy.layers.hidden[:position]):
        rows = _widened(rows, layer.size)
        slopes = active[:, layer.start - inputs :][:, : layer.size] & (layer.activations != Activation.STEP)
        earlier, weights = rows[..., : -layer.size], layer.coefficients[:, :-1]
        passed = (rows[..., -layer.size :] * slopes[:, None]).reshape(-1, layer.size) @ weights
        rows = _widened(passed.reshape(*shape, weights.shape[1]), earlier.shape[2])
        rows[..., rows.shape[2] - earlier.shape[2] :] += earlier
    return _widened(rows, inputs)


def _widened(rows: Floats, width: int) -> Floats:
    """Adds zeros for earlier variables, so that there are at least so many."""
    return rows if rows.shape[2] >= width else np.pad(rows, [(0, 0), (0, 0), (width - rows.shape[2], 0)])
