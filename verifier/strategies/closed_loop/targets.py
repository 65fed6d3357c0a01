"""Fits a parallelotope around simulated states, as the target of a proof by reachable sets."""

import numpy as np

from verifier.core.encodings.plan import Target
from verifier.runtime.arrays import Flags, Floats

# Tuning: no verdict's soundness depends on these.
_THINNEST = 1 / 16
"""Of the longest axis, in units of each state's spread. Reachable sets are thicker than the runs in them."""
_LEAST_SPREAD = 1e-4
"""Of a state's range."""
_SPREAD_IF_FIXED = 1e-12
"""For a state whose range is a single value."""


def along_principal_axes(states: Floats, held: Flags, ranges: Floats, step: int, scale: float) -> Target:
    """Encloses the states, [point, state], with this much room. It is sheared along the held ones."""
    moving = states[:, ~held]
    slopes = np.linalg.lstsq(states[:, held] - states[:, held].mean(axis=0), moving - moving.mean(axis=0))[0]
    rest = moving - states[:, held] @ slopes
    units = np.maximum(np.ptp(rest, axis=0), _least_spread(ranges)[~held])
    centred = (rest - rest.mean(axis=0)) / units
    directions = np.linalg.eigh(centred.T @ centred)[1]
    along = rest / units @ directions
    middle, radii = (along.max(axis=0) + along.min(axis=0)) / 2, np.ptp(along, axis=0) / 2
    radii = scale * np.maximum(radii, _THINNEST * max(radii.max(), 0.5))
    axes = np.zeros((len(units), len(held)))
    axes[:, held], axes[:, ~held] = slopes.T, units[:, None] * directions * radii
    return _target(step, units * (directions @ middle), axes)


def as_box(states: Floats, held: Flags, limits: Floats, step: int, scale: float) -> Target:
    """Encloses the states in a box with this much room, but at most half of what the limits leave."""
    low, high = states.min(axis=0), states.max(axis=0)
    room = np.maximum((scale - 1) * (high - low) / 2, _least_spread(limits))
    low, high = np.maximum(low - room, (low + limits[0]) / 2), np.minimum(high + room, (high + limits[1]) / 2)
    # A state that rests on its limit, as behind a clip, must be strictly inside.
    is_flat = np.array([states.min(axis=0) <= low, states.max(axis=0) >= high])
    low, high = low - is_flat[0] * _least_spread(limits), high + is_flat[1] * _least_spread(limits)
    return _target(step, (low + high)[~held] / 2, np.diag((high - low) / 2)[~held])


def _least_spread(ranges: Floats) -> Floats:
    return np.asarray(np.maximum(_LEAST_SPREAD * np.ptp(ranges, axis=0), _SPREAD_IF_FIXED))


def _target(step: int, centre: Floats, axes: Floats) -> Target:
    """Rounds to float32, so that the last bits of a library's routines seldom reach a report."""
    return Target(step=step, centre=centre.astype("f4").tolist(), axes=axes.astype("f4").tolist())
