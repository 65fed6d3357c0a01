"""The steady states that a property is about."""

from dataclasses import dataclass

from verifier.lp.sampling import sample_box
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.strategies.states import States
from verifier.strategies.steady_state.newton import NewtonSolver

# Tuning: no verdict's soundness depends on this.
_SAMPLES = 64


@dataclass(frozen=True, eq=False)
class SteadyStates(States):
    """They have no volume, so they are sampled evenly in the free values, and solved for the others."""

    solver: NewtonSolver

    def sample(self, budget: Budget) -> Floats:
        return self._states_at(sample_box(self.domain, _SAMPLES, budget.seed), budget)

    def _states_at(self, points: Floats, budget: Budget) -> Floats:
        return self.solver.solve(points, budget, varies=self.solver.is_updated).points
