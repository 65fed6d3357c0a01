"""Finds how far each input can move from a point before the policy leaves its linear law at that point."""

from dataclasses import dataclass

import numpy as np

from verifier.query.membership import domain_halfspaces
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.serialising import Serialisable
from verifier.runtime.storage import batches
from verifier.scanning.sampled_policy import SampledPolicy

TOLERANCE = 0.01
"""The law is left where an output is this share of its range away from it, or takes another action."""

# Tuning: no verdict's soundness depends on these.
_TRIAL_MOVES = np.union1d(2.0 ** np.arange(-20, -5), np.linspace(0, 1, 33))
"""The moves that are tried, as shares of the way to the domain's boundary."""
_HALVINGS = 16


@dataclass(frozen=True)
class Departure(Serialisable):
    """Where the policy leaves its linear law, as one input moves and the other free ones stay."""

    input: str
    at: float
    """The input's value there."""
    distance: float
    """From the point, as a share of the input's range. It is negative if the input falls."""
    output: str
    value: float
    """Of that output, there."""
    gain: float
    """Of that output on the input, there."""


def departures_from(policy: SampledPolicy, point: Floats, budget: Budget) -> tuple[list[Departure], bool]:
    """Moves each free input both ways. Returns what was found, the nearest first, and whether that is all."""
    extent, found = policy.extent, list[Departure]()
    free = np.flatnonzero(extent.moves.diagonal())
    inputs, signs = np.repeat(free, 2), np.tile([-1.0, 1.0], len(free))
    parts = [*batches(len(inputs), max(4 * policy.batch_size // len(_TRIAL_MOVES), 2))]
    while parts and not budget.spent:
        part = parts.pop(0)
        found += _along(policy, point, inputs[part], signs[part])
    return sorted(found, key=lambda departure: abs(departure.distance)), not parts


def _along(policy: SampledPolicy, point: Floats, inputs: Indices, signs: Floats) -> list[Departure]:
    """Finds the departure along each of these moves, by trying a list of distances and then bisecting."""
    spec, extent = policy.spec, policy.extent
    moves = extent.moves[inputs] * signs[:, None]
    [centre], [gains] = policy.linearised(point[None])
    tolerances = np.array([0.0 if output.values else TOLERANCE for output in spec.outputs])

    def excesses(distances: Floats) -> Floats:
        """Maps [moves, distances] to [moves, distances, outputs], which is positive off the law."""
        offsets = distances[..., None] * moves[:, None]
        values = policy.values((point + offsets).reshape(-1, len(point))).reshape(
            *distances.shape, len(centre)
        )
        return np.asarray(np.abs(values - centre - offsets @ gains.T) * policy.output_scales - tolerances)

    distances = _room(domain_halfspaces(extent.domain), point, moves)[:, None] * _TRIAL_MOVES
    is_off = excesses(distances).max(axis=2) > 0
    leaving = np.flatnonzero(is_off.any(axis=1))
    first_off, moves = is_off[leaving].argmax(axis=1), moves[leaving]
    near, far = distances[leaving, first_off - 1], distances[leaving, first_off]
    for _ in range(_HALVINGS):
        middles = (near + far) / 2
        is_beyond = (excesses(middles[:, None])[:, 0] > 0).any(axis=1)
        near, far = np.where(is_beyond, near, middles), np.where(is_beyond, middles, far)
    outputs, points = excesses(far[:, None])[:, 0].argmax(axis=1), point + far[:, None] * moves
    values, gains_there = policy.linearised(points)
    return [
        Departure(
            input=spec.input_names[i],
            at=float(points[k, i]),
            distance=float(far[k] * signs[leaving[k]]),
            output=spec.output_names[output],
            value=float(values[k, output]),
            gain=float(gains_there[k, output, i]),
        )
        for k, (i, output) in enumerate(zip(inputs[leaving].tolist(), outputs.tolist(), strict=True))
    ]


def _room(halfspaces: Floats, point: Floats, moves: Floats) -> Floats:
    """Returns the multiple of each move that stays in the domain."""
    slacks = np.maximum(halfspaces[:, :-1] @ point + halfspaces[:, -1], 0.0)
    rates = moves @ halfspaces[:, :-1].T
    # A move along an equality has a rate of zero but for rounding.
    leaves = rates < -(2.0**-40) * (np.abs(moves) @ np.abs(halfspaces[:, :-1]).T)
    return np.asarray(np.min(slacks / np.where(leaves, -rates, 1.0), axis=1, initial=1.0, where=leaves))
