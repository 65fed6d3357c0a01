"""Schedules gradient ascent beside branch and bound. It counts work and never reads a clock."""

import math
from collections.abc import Iterator

import numpy as np

from verifier.prover.near.population import population_for
from verifier.prover.problem import Problem
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget

# Tuning: no verdict's soundness depends on these.
_NEURONS_PER_WORK = 300
"""Bounding a box is one unit of work, or more in a network with more neurons than this."""
_FIRST_WORK, _SPACING = 64, 4
"""A round is due after this much work, and then each time that the work has grown by this factor."""
_LARGE_NETWORK = 2000
"""Neurons. Bounding one box may cost more than a restart, so the first round comes before it."""
_SHRINKING_RESTARTS, _STEADY_RESTARTS, _MANY_INPUTS = 0.05, 0.005, 50
"""Restarts for the work to the power 0.7, as late finds are rare; and for the work itself among many inputs,
where branching finds little."""
_MOST_RESTARTS = 2000
_SAMPLES, _STEPS, _LONG_STEPS = 128, 24, 96
_LONG_EVERY = 4
"""One restart in this many is long, and one is followed by refining the best points."""


class Falsifier:
    """Proposes points that seem to satisfy a problem's circuit. Each scores higher than the one before."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.population = population_for(problem, seed, maximises_goal=False)
        neurons, (low, high) = problem.layers.neuron_count, problem.domain.outer_box
        self._box_work = max(neurons / _NEURONS_PER_WORK, 1.0)
        self._steady_restarts = _STEADY_RESTARTS * min(np.count_nonzero(high > low) / _MANY_INPUTS, 1.0)
        self._due_at = 0 if neurons >= _LARGE_NETWORK else _FIRST_WORK
        self._restarts = 0
        self._enough = -math.ulp(0.0)
        """The score that the next candidate must exceed."""

    def catch_up(self, boxes: int, incumbent: Floats, budget: Budget) -> Iterator[Floats]:
        """Runs the rounds that are due after this many boxes. `incumbent` is a point and then its score."""
        while self._due_at <= boxes * self._box_work:
            work, self._due_at = self._due_at, max(self._due_at * _SPACING, _FIRST_WORK)
            restarts = _SHRINKING_RESTARTS * work**0.7 + self._steady_restarts * work
            for _ in range(min(max(int(restarts), 1), _MOST_RESTARTS)):
                yield from self._restart()
                if budget.spent:
                    return
            if work > _FIRST_WORK and incumbent[-1] > self.population.best_score:
                yield from self.improve(incumbent[:-1])

    def improve(self, point: Floats) -> Iterator[Floats]:
        """Ascends from a point that branching has found, if it is among the best."""
        self.population.add(point[None])
        self.population.refine(_STEPS)
        return self._new_candidate()

    def _restart(self) -> Iterator[Floats]:
        self._restarts += 1
        turn = self._restarts % _LONG_EVERY
        self.population.restart(_SAMPLES, _STEPS if turn else _LONG_STEPS, self._enough)
        yield from self._new_candidate()
        if turn == _LONG_EVERY // 2:
            self.population.refine(_STEPS, self._enough)
            yield from self._new_candidate()

    def _new_candidate(self) -> Iterator[Floats]:
        if self.population.best_score > self._enough:
            self._enough = self.population.best_score
            yield self.population.points[0]
