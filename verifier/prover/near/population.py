"""Falsification near a trace: each ascent stays in the neighbourhood of one row."""

import math

import numpy as np

from verifier.jit.simd import LANES
from verifier.prover.falsification.population import Population
from verifier.prover.falsification.projection import Constraints, new_constraints
from verifier.prover.problem import Problem
from verifier.query.near import nearest_rows, row_boxes
from verifier.runtime.arrays import Floats, Indices

# Tuning: no verdict's soundness depends on these.
_OTHER_ROWS, _CLOSE_ROWS = 512, 32
"""Before the best point is refined, its offset from its row is tried at this many random and nearby rows."""
_RADII, _STEPS = np.geomspace(0.1, 0.6, LANES), 16


class NearPopulation(Population):
    """Keeps only points that are near some row."""

    def __init__(self, problem: Problem, seed: int, maximises_goal: bool = True) -> None:
        super().__init__(problem, seed, maximises_goal)
        assert problem.domain.near is not None
        self._domain, self._near = problem.domain, problem.domain.near
        self._row: int | None = None
        """If given, it counts as the nearest to any point."""

    def draw(self, count: int) -> Floats:
        """Draws points around random rows. Inputs that are free are drawn as in any box."""
        low, high = row_boxes(self._domain, self._random.integers(self._near.count, size=count))
        points, named = super().draw(count), [*self._near.positions]
        # Half of the values lie on a face of the box, where a nearly linear score is highest.
        shares = self._random.uniform(-0.5, 1.5, low.shape).clip(0, 1)
        points[:, named] = (low + shares * (high - low))[:, named]
        return points

    def refine(self, steps: int, enough: float = math.inf) -> None:
        """Refines the best points, after trying the best one's offset around other rows.

        The score often rises in the same direction around many.
        """
        if len(self.points):
            best = self.points[:1]
            close = nearest_rows(self._near, best, _CLOSE_ROWS)[0]
            others = self._random.choice(self._near.count, min(_OTHER_ROWS, self._near.count), replace=False)
            moved = self._moved(best, close[:1], np.union1d(close, others))
            self._keep_best(*super()._ascend(moved, 0))
        super().refine(steps, enough)

    def satisfying_near(self, row: int) -> Floats | None:
        """Ascends once around a row, and returns a point if it seems to satisfy the circuit."""
        low, high = self._domain.box_around(np.array([row]))
        self.points, self.scores, self._row = self.points[:0], self.scores[:0], row
        self._climb(self._random.uniform(low, high, (LANES, len(low))), _RADII, _STEPS, 0.0)
        self._row = None
        return self.points[0] if self.best_score >= 0 else None

    def _moved(self, points: Floats, rows: Indices, others: Indices) -> Floats:
        """Gives points the same offsets from other rows as they have from their own."""
        moved = np.array(np.broadcast_to(points, (len(others), points.shape[1])))
        moved[:, [*self._near.positions]] += self._near.centres[others] - self._near.centres[rows]
        return moved.clip(*row_boxes(self._domain, others))

    def _within(self, low: Floats, high: Floats) -> Constraints:
        rows = len(self._constraints.offsets) - self._constraints.cut_count
        # A distance of 0 around the value 0 leaves a few subnormal floats, whose width cannot scale a cut.
        high = np.where(high - low < np.finfo(float).smallest_normal, low, high)
        return new_constraints(low, high, self._problem.cuts, rows)

    def _ascend(self, starts: Floats, steps: int, enough: float = math.inf) -> tuple[Floats, Floats]:
        """Moves each point to its nearest row, or for an ascent all of them to that of the first."""
        if not len(starts):
            return starts, np.zeros(0)
        rows = (
            nearest_rows(self._near, starts)[:, 0] if self._row is None else np.full(len(starts), self._row)
        )
        whole = self._constraints
        others = np.full_like(rows, rows[0]) if steps else rows
        if steps:
            self._constraints = self._within(*self._domain.box_around(rows[:1]))
        try:
            return super()._ascend(self._moved(starts, rows, others), steps, enough)
        finally:
            self._constraints = whole


def population_for(problem: Problem, seed: int, maximises_goal: bool = True) -> Population:
    return (NearPopulation if problem.domain.near else Population)(problem, seed, maximises_goal)
