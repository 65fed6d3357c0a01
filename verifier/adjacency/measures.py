"""Measures a change of control law from the gains and values on its two sides, in arrays."""

import numpy as np

from verifier.adjacency.cosines import cosine_distances
from verifier.adjacency.output_ranges import forward
from verifier.polytopes.geometry import activation_slopes, steepest_slopes
from verifier.regions.laws import Policy
from verifier.runtime.arrays import Floats, Indices

# Tuning: no verdict's soundness depends on these.
NEGLIGIBLE = 1e-12
"""A weaker edge is no change at all."""
STRIDE = 0.005
"""A change counts for less if it is undone within this share of the ranges to either side."""


def kink_strengths(policy: Policy, distances: Floats, values: Floats) -> Floats:
    """Multiplies cosine distances, [edges, outputs], by the output activation's slope at the laws' values.

    The slope is taken as a share of the steepest, so a kink deep in saturation has almost no strength.
    """
    slopes = np.abs(activation_slopes(policy, values))
    return np.asarray(distances * slopes / np.maximum(steepest_slopes(policy), np.finfo(float).tiny))


def jump_shares(policy: Policy, jumps: Floats, output_ranges: Floats) -> Floats:
    """Divides the sizes of jumps, [edges, outputs], by each output's range after its activation."""
    widths = np.abs(np.diff(policy.apply_activations(output_ranges.T), axis=0))
    return np.minimum(np.abs(jumps) / np.where(widths > 0, widths, np.inf), 1.0)


def coefficient_cosines(laws: Floats) -> Floats:
    """Returns 1 - |cos| between pairs of laws, [edges, 2, outputs, inputs + 1], for the worst output.

    This is equation 11 of Logemann and Veith. It depends on units and offsets, and is undefined there for
    a zero law. Here that is at 0 from another, and at 1 from the rest.
    """
    lengths = np.linalg.norm(laws, axis=-1, keepdims=True)
    one, other = (laws / np.where(lengths > 0, lengths, 1.0)).swapaxes(0, 1)
    distances = np.minimum(((one - other) ** 2).sum(axis=-1), ((one + other) ** 2).sum(axis=-1)) / 2
    distances[(lengths[:, 0, :, 0] > 0) != (lengths[:, 1, :, 0] > 0)] = 1.0
    return np.asarray(distances.max(axis=1))


def lasting_shares(
    policy: Policy,
    output_scales: Floats,
    *,
    points: Floats,
    normals: Floats,
    moves: Floats,
    outputs: Indices,
    values: Floats,
    gradients: Floats,
    jumps: Floats,
) -> Floats:
    """Measures how much of each edge's change is still there over a stride to either side.

    `normals` and `moves` are as `Graph.normals` gives them. The rest is about each edge's entry in `outputs`:
    its `values` [edges, 2] and range-scaled `gradients` [edges, 2, inputs] on both sides, and its jump.
    """
    count, every = len(points), np.arange(len(points))
    probes = np.vstack([points - STRIDE * moves, points + STRIDE * moves])
    probed = forward(policy, probes)[0].reshape(2, count, -1)
    slopes = (probed[:, every, outputs].T - values) * [-1.0, 1.0] / STRIDE
    secants = gradients + (slopes - np.einsum("esi,ei->es", gradients, normals))[..., None] * normals[:, None]
    scales, pairs = output_scales[outputs, None, None], np.arange(2 * count).reshape(-1, 2)
    wide, narrow = (
        cosine_distances((each * scales).reshape(2 * count, 1, -1), np.ones(1), pairs)[:, 0]
        for each in (secants, gradients)
    )
    changes = (policy.apply_activations(probed[1]) - policy.apply_activations(probed[0]))[every, outputs]
    kinks = wide / np.maximum(narrow, NEGLIGIBLE)
    shares: Floats = np.where(jumps != 0, changes / np.where(jumps != 0, jumps, 1.0), kinks)
    return np.clip(shares, 0.0, 1.0)
