"""Finds how low and how high each of many values gets on the solutions of a query's conditions.

Every point that one climb meets counts for all values. Neighbouring buses of a grid share their worst cases,
so most climbs begin at their end. Nothing is proved.
"""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.network import ir
from verifier.core.query.formula import Atom, all_of
from verifier.core.query.query import Query
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.strategies.steady_state.ascent import climb
from verifier.strategies.steady_state.newton import NewtonSolver

# Tuning: no verdict's soundness depends on these.
_STARTS, _CLIMBS_AT_ONCE, _FRESH_STARTS = 12, 16, 2
_NOTABLE_GAIN, _PATIENCE = 1e-4, 2


class Extremes:
    """Keeps the best solution for each objective: first each value's negative, and then each value."""

    def __init__(self, query: Query, node: ir.Node, count: int, is_updated: Flags) -> None:
        """The values are the first `count` entries of the node."""
        limits = (
            Atom((((node, i), Fraction(sign)),), Fraction(0), strict=False)
            for sign in (1, -1)
            for i in range(count)
        )
        self._solver = NewtonSolver(replace(query, then=all_of(limits)), is_updated)
        self.best = np.full(2 * count, -np.inf)
        self.points = np.zeros((2 * count, query.domain.size))

    def search(self, budget: Budget) -> None:
        """Climbs some objectives from random points, and then each one from the best point that it has."""
        starts = self._solver.solve(self._solver.samples(_STARTS, budget.seed), budget).points
        if not len(starts):
            return
        self._keep(starts, self._solver.values(starts))
        batches = math.ceil(len(self.best) / _CLIMBS_AT_ONCE)
        for first, start in enumerate(starts[:_FRESH_STARTS]):
            objectives = np.arange(first % batches, len(self.best), batches)
            self._climb(np.tile(start, (len(objectives), 1)), objectives, budget)
        for first in reversed(range(batches)):
            objectives = np.arange(first, len(self.best), batches)
            self._climb(self.points[objectives], objectives, budget)

    def try_from(self, start: Floats, budget: Budget) -> None:
        """Solves the conditions from this point, and climbs on the objectives that it raises most."""
        start, before = self._solver.nearest_in_ranges(start), self.best.copy()
        if len(points := self._solver.solve(start[None], budget).points):
            self._keep(points, self._solver.values(points))
            gains = self.best - before
            raised = np.argsort(-gains, kind="stable")[: min(_CLIMBS_AT_ONCE, (gains > _NOTABLE_GAIN).sum())]
            self._climb(self.points[raised], raised, budget)

    def _climb(self, starts: Floats, objectives: Indices, budget: Budget) -> None:
        """Climbs until some steps in a row have raised no climb notably."""
        if not len(starts) or budget.spent:
            return
        rows, each = self._solver.limits[objectives], np.arange(len(starts))
        heights = [self._solver.values(starts)[each, rows]]
        for points, values in climb(self._solver, starts, rows, budget):
            self._keep(points, values)
            heights.append(values[each, rows])
            if len(heights) > _PATIENCE and (heights[-1] - heights[-1 - _PATIENCE]).max() < _NOTABLE_GAIN:
                return

    def _keep(self, points: Floats, values: Floats) -> None:
        objectives = values[:, self._solver.limits]
        is_better = objectives.max(axis=0) > self.best
        self.best[is_better] = objectives.max(axis=0)[is_better]
        self.points[is_better] = points[objectives.argmax(axis=0)[is_better]]
