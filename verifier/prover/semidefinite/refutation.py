"""Refutes a whole circuit at the root of a search, with one semidefinite bound for each of its cases."""

from collections.abc import Iterator

import numpy as np

from verifier.core.certificate.compiled.quadratic import QuadraticStep, assumed_atoms
from verifier.core.query.circuit import Gates
from verifier.prover.branching.kernel import STUCK
from verifier.prover.branching.task_runner import TaskRunner
from verifier.prover.gates import parts_of, truth_of_wires
from verifier.prover.semidefinite.bound import SemidefiniteBound
from verifier.prover.semidefinite.turns import in_turns, root_bounds
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.errors import SolverError

# Tuning: no verdict's soundness depends on these.
_MOST_CASES = 64


class Refutation:
    """The attempt to refute a problem at its root. `root` is a runner with a stack of one level."""

    def __init__(self, root: TaskRunner) -> None:
        self.root, self.steps, self.is_complete = root, list[QuadraticStep](), False
        self.mean_point: Floats | None = None
        """Where the case that could not be refuted seems the nearest to being true."""
        box_microseconds = root.problem.box_microseconds(root.problem.layers.neuron_count)
        self.turns = in_turns(self._refute_cases(), box_microseconds)

    def _refute_cases(self) -> Iterator[float]:
        """Takes the case with the highest linear bound first, since one failure ends it all."""
        try:
            self.root.bound_root()
        except SolverError:  # Values that may overflow on the whole box.
            return
        if self.root.status != STUCK:  # Only then is the root open, with all its bounds.
            return
        problem, is_false = self.root.problem, self.root.stack.refuted[0].copy()
        gates, bounds = problem.gates, root_bounds(self.root, problem)
        cases, high = _cases(gates, is_false), bounds.high[problem.net.first_atom :]
        if len(cases) > _MOST_CASES:
            return
        for wire in sorted(cases, key=lambda wire: -high[assumed_atoms(gates, wire)].min()):
            bound = SemidefiniteBound(problem.layers, gates, bounds, wire)
            yield from bound.lower(all_or_nothing=True)
            if bound.step is None or not bound.value < 0:
                self.mean_point = bound.mean_point
                return
            self.steps.append(bound.step)
            is_false[wire] = True
        self.is_complete = not _can_be_true(gates, is_false)[-1]


def _can_be_true(gates: Gates, is_false: Flags) -> Flags:
    """Evaluates each wire with all atoms true that are not known to be false."""
    return truth_of_wires(gates, np.ones(len(gates.strict), bool), is_false)


def _cases(gates: Gates, is_false: Flags) -> list[int]:
    """Lists wires that imply atoms, and of which one is true wherever the root is.

    An `or` has the cases of all its parts. An `and` is a case itself, unless it is only through an `or` that
    it reads the goal.
    """
    atoms, can_be_true = len(gates.strict), _can_be_true(gates, is_false)
    reads_goal = np.append(gates.in_goal, np.zeros(len(gates.is_and), bool))
    for wire in range(atoms, len(reads_goal)):
        reads_goal[wire] = reads_goal[parts_of(gates, wire)].any()
    cases, waiting, seen = list[int](), [len(reads_goal) - 1], set[int]()
    while waiting and len(cases) <= _MOST_CASES:
        if (wire := waiting.pop()) in seen or not can_be_true[wire]:
            continue
        seen.add(wire)
        parts = parts_of(gates, wire)
        deciding = [part for part in parts if reads_goal[part]] or parts
        if wire >= atoms and not gates.is_and[wire - atoms]:
            waiting += parts
        elif wire < atoms or any(part < atoms for part in deciding):
            cases.append(wire)
        else:
            waiting += deciding[:1]
    return cases
