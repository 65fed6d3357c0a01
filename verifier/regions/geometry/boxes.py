"""The axis-parallel box of largest volume inside each cell, by a primal-dual interior-point method.

A box with centre c and half-widths h is inside where `offset + gradient . c - |gradient| . h >= 0` for each
row. The sum of `log h` is concave, so this is a convex program and not a linear one.
"""

import numpy as np

from verifier.arrays import Floats
from verifier.regions.geometry.cells import Batch
from verifier.regions.geometry.describe import GRADIENT

_GAP = 1e-9
"""The box's volume is within about this share of the largest."""

_MOST_STEPS = 80

_DAMPING = 1e-15
"""Keeps the equations solvable where the box can slide without changing its volume."""

_THINNEST = 2.0**-60
"""A cell too thin for floats counts as this thick."""


def inner_boxes(batch: Batch) -> Floats:
    """[cells, 2, d] in the chart's coordinates. Drop redundant rows first: they only cost time."""
    d, every = batch.frame.chart.size, np.arange(len(batch))
    centres, most = batch.deepest().points, int(batch.described.counts.max())
    if d == 0:
        return np.zeros((len(batch), 2, 0))
    used, gradients = batch.used[:, :most], batch.rows[:, GRADIENT:, :most].swapaxes(1, 2)
    room = np.where(used, np.maximum(batch.values_at(every, centres)[:, :most], _THINNEST), 1.0)
    # Each row is scaled to be 1 at the centre, and each axis by how far the centre can move along it.
    gradients = gradients / room[..., None]
    reach = 1 / np.abs(gradients).max(axis=1)
    gradients = gradients * reach[:, None]
    boxes = np.empty((len(batch), 2 * d))
    for count in np.unique(batch.described.counts):
        group = batch.described.counts == count
        boxes[group] = _solve(gradients[group, :count])
    shift, half = boxes[:, :d] * reach, boxes[:, d:] * reach
    return np.stack([centres + shift - half, centres + shift + half], axis=1)


def _solve(gradients: Floats) -> Floats:
    """[cells, 2d]: centres and half-widths, for rows whose offsets are all 1."""
    cells, count, d = gradients.shape
    # The half-widths are rows too. At the optimum each, times its multiplier, is 1 where a wall's is 0.
    halves = np.broadcast_to(np.eye(2 * d)[d:], (cells, d, 2 * d))
    rows = np.concatenate([np.concatenate([gradients, -np.abs(gradients)], axis=2), halves], axis=1)
    point = np.tile(np.repeat([0.0, 0.5 / d], d), (cells, 1))
    slacks = np.einsum("cmv,cv->cm", rows, point) + (np.arange(count + d) < count)
    multipliers, result, waiting, steps = 1 / slacks, point.copy(), np.arange(cells), np.zeros((cells, 1))
    for _ in range(_MOST_STEPS):
        products = slacks * multipliers
        gap = products[:, :count].sum(axis=1, keepdims=True)
        going = (gap[:, 0] > _GAP) | (np.abs(products[:, count:] - 1).max(axis=1) > _GAP**0.5)
        if not going.all():
            state = waiting, rows, point, slacks, multipliers, gap, steps
            waiting, rows, point, slacks, multipliers, gap, steps = (array[going] for array in state)
        if not len(waiting):
            break
        targets = np.ones_like(slacks)
        targets[:, :count] = np.maximum(gap * np.clip((1 - steps) ** 2, 0.02, 0.5), _GAP / 4) / count
        pulls, weights = targets / slacks, multipliers / slacks
        system = (rows * weights[..., None]).swapaxes(1, 2) @ rows
        np.einsum("cvv->cv", system)[:] *= 1 + _DAMPING * count
        move = np.linalg.solve(system, np.einsum("cmv,cm->cv", rows, pulls)[..., None])[..., 0]
        change = np.einsum("cmv,cv->cm", rows, move)
        other = pulls - multipliers - weights * change
        fastest = np.maximum(-change / slacks, -other / multipliers).max(axis=1, keepdims=True)
        steps = 1 / np.maximum(fastest / 0.98, 1.0)
        point, slacks, multipliers = (
            point + steps * move,
            slacks + steps * change,
            multipliers + steps * other,
        )
        result[waiting] = point
    return result
