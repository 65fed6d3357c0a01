"""Bounds the maximum of a problem's goal atom, ever more tightly, wherever its condition holds."""

import numpy as np

from verifier.prover.branching.task_runner import run_on_box
from verifier.prover.problem import Problem
from verifier.prover.semidefinite.bound import SemidefiniteBound
from verifier.prover.semidefinite.turns import in_turns, root_bounds
from verifier.runtime.budget import Budget


class SemidefiniteMaximum:
    """Uses bounds that hold on the whole box, so the result does not assume that the goal is true."""

    def __init__(self, problem: Problem) -> None:
        bounds = root_bounds(run_on_box(problem, *problem.domain.outer_box), problem)
        atom = int(np.flatnonzero(problem.gates.in_goal)[0])
        self._bound = SemidefiniteBound(problem.layers, problem.gates, bounds, wire=atom, lead=atom)
        self._turns = in_turns(self._bound.lower(all_or_nothing=False), problem)
        self.is_done = False

    def advance(self, proved: float, target: float, boxes: float, budget: Budget) -> float:
        """Works for about as long as so many subproblems take, and returns a bound of at most `proved`."""
        self._bound.value, self._bound.target = min(self._bound.value, proved), target
        while boxes > 0 and not self.is_done and not budget.spent:
            used = next(self._turns, None)
            self.is_done, boxes = used is None, boxes - (used or 0)
            for effort in budget.efforts:
                effort.used += used or 0
        return self._bound.value
