"""Seeded points spread evenly over a chart's domain, for estimates."""

import numpy as np

from verifier.arrays import Floats
from verifier.regions.chart import Chart

_SWEEPS = 24


def sample(chart: Chart, count: int, seed: int = 0) -> Floats:
    """[count, d]. Exactly uniform in a box, and nearly so otherwise: each point ends a random walk."""
    random, walls, d = np.random.default_rng(seed), chart.float_walls, chart.size
    if len(walls) == 2 * d:
        low, high = (-half[:, 0] / half[:, 1:].diagonal() for half in (walls[:d], walls[d:]))
        return np.ascontiguousarray(low + random.random((d, count)).T * (high - low))
    points = np.tile([float(u) for u in chart.centre], (count, 1))
    for _ in range(_SWEEPS):
        for axis in range(d):
            move(points, np.eye(d)[axis], walls, random)
        # Differences of points follow the shape of a thin, slanted domain, and the axes do not.
        directions = np.roll(points, 1, axis=0) - np.roll(points, random.integers(2, 64), axis=0)
        move(points, directions, walls, random)
    return points


def move(points: Floats, directions: Floats, walls: Floats, random: np.random.Generator) -> None:
    room = np.maximum(points @ walls[:, 1:].T + walls[:, 0], 0.0)
    rates = np.broadcast_to(directions @ walls[:, 1:].T, room.shape)
    steps = room / np.where(rates == 0, 1.0, np.abs(rates))
    back, ahead = (np.min(steps, axis=1, initial=np.inf, where=side) for side in (rates > 0, rates < 0))
    back, ahead = np.nan_to_num(back, posinf=0.0), np.nan_to_num(ahead, posinf=0.0)
    points += (random.random(len(points)) * (back + ahead) - back)[:, None] * directions
