"""Bounds the maximum of a problem's goal atom, ever more tightly, wherever its condition holds."""

import numpy as np

from verifier.core.certificate.compiled.quadratic import QuadraticStep, assumed_atoms
from verifier.core.query.circuit import Gates
from verifier.prover.branching.kernel import STUCK
from verifier.prover.branching.task_runner import run_on_box
from verifier.prover.problem import Problem
from verifier.prover.semidefinite.bound import SemidefiniteBound
from verifier.prover.semidefinite.turns import in_turns, root_bounds
from verifier.runtime.budget import Budget


class SemidefiniteMaximum:
    """A *Quadratic* step bounds the sum of the goal atom and of terms that are zero or more.

    That bounds the atom, as long as none of those terms assumes that the goal is true. So the neurons' bounds
    are those on the whole box, and no other pair of inequalities may include the goal atom.
    """

    def __init__(self, problem: Problem) -> None:
        root, self._gates = run_on_box(problem, *problem.domain.outer_box), problem.gates
        atom, bounds = int(np.flatnonzero(problem.gates.in_goal)[0]), root_bounds(root, problem)
        self._bound = SemidefiniteBound(problem.layers, problem.gates, bounds, wire=atom, lead=atom)
        box_microseconds = problem.box_microseconds(problem.layers.neuron_count)
        self._turns = in_turns(self._bound.lower(all_or_nothing=False), box_microseconds)
        self.is_done = root.status != STUCK  # Bounding has then stopped at a value that may overflow.

    def advance(self, proved: float, target: float, boxes: float, budget: Budget) -> float:
        """Works for about as long as so many subproblems take, and returns a bound of at most `proved`."""
        self._bound.value, self._bound.target = min(self._bound.value, proved), target
        while boxes > 0 and not self.is_done and not budget.spent:
            used = next(self._turns, None)
            self.is_done, boxes = used is None, boxes - (used or 0)
            for effort in budget.efforts:
                effort.used += used or 0
        if self._bound.step is not None and not _adds_atom_once(self._bound.step, self._gates):
            raise AssertionError("a semidefinite bound on an atom assumes that the atom is true")
        return self._bound.value


def _adds_atom_once(step: QuadraticStep, gates: Gates) -> bool:
    """Tells whether the step's wire, which is an atom, is in only one pair: 1 times itself."""
    atoms = assumed_atoms(gates, step.wire).tolist()
    number, inequalities = 1 + atoms.index(step.wire), 1 + len(atoms) + step.cut_count + len(step.lines)
    has_atom = np.any(np.equal(np.divmod(step.pairs, inequalities), number), axis=0)
    return bool(step.pairs[has_atom].tolist() == [number] and step.multiples[has_atom].tolist() == [1.0])
