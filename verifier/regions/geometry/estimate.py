"""Estimates a cell's volume in many dimensions, where hitting it from its bounding box is hopeless.

Points start uniform in the bounding box. The walls close in by steps that each keep about half of the points,
and the survivors are copied and spread again. The volume is the product of the shares kept.
"""

import numpy as np

from verifier.arrays import Floats
from verifier.budget import Budget
from verifier.regions.sampling import move

MOST_ESTIMATED_DIMENSIONS = 24
"""Beyond this, one estimate takes minutes and these few points no longer spread evenly."""

_RUNS, _POINTS, _MOST_LEVELS = 8, 256, 2000

_SPREAD = 3.5
"""Student's t for a 99% interval from `_RUNS` independent runs."""


def estimate_volume(
    walls: Floats, centre: Floats, box: Floats, seed: int, budget: Budget | None = None
) -> tuple[float, float, float]:
    """The estimate and the ends of its 99% interval. Walls are rows with the constant first.

    All three are NaN if the budget is spent first.
    """
    random, d = np.random.default_rng(seed), len(centre)
    room = np.maximum(walls[:, 0] + walls[:, 1:] @ centre, np.finfo(float).eps)
    pulls, box = -walls[:, 1:] / room[:, None], box - centre
    sides = np.column_stack([np.concatenate([-box[0], box[1]]), np.vstack([np.eye(d), -np.eye(d)])])
    logs = np.full(_RUNS, np.log(box[1] - box[0]).sum())
    for run in range(_RUNS):
        points = random.uniform(box[0], box[1], (_POINTS, d))
        for _ in range(_MOST_LEVELS):
            if budget and budget.spent:
                return np.nan, np.nan, np.nan
            # A point is in the cell, enlarged about its centre by this factor.
            factors = (points @ pulls.T).max(axis=1)
            level = max(float(np.partition(factors, _POINTS // 2)[_POINTS // 2]), 1.0)
            inside = factors < level
            logs[run] += np.log(max(inside.mean(), 1 / _POINTS))
            if level == 1.0 or not inside.any():
                break
            guides = points[inside]
            points = np.resize(guides, points.shape)
            enlarged = np.vstack([sides, np.column_stack([np.full(len(pulls), level), -pulls])])
            for axis in range(d):
                one, other = random.integers(len(guides), size=(2, _POINTS))
                move(
                    points,
                    guides[one] - guides[other] if axis % 2 else np.eye(d)[random.integers(d)],
                    enlarged,
                    random,
                )
    middle, half = logs.mean() + logs.var(ddof=1) / 2, _SPREAD * logs.std(ddof=1) / np.sqrt(_RUNS)
    low, value, high = np.exp([middle - half, middle, middle + half]).tolist()
    return value, low, high
