"""States a closed loop as the programs that the kernels for reachable sets run.

The bounds on rounding in those programs hold for states within the domain. That is enough, since a trajectory
is only followed for as long as it is shown to stay there.
"""

from fractions import Fraction

import numpy as np

from verifier.core.encodings.closed_loop.rows import LoopRows, UnsuitedError
from verifier.core.network import build, ir
from verifier.core.network.derivative import dependencies
from verifier.core.network.intervals import intervals
from verifier.core.network.layers import Layers
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.magnitudes import first_overflow, overflow_reason
from verifier.core.query.circuit import compile_circuit
from verifier.core.query.composing import product_domain, ranges_of, substituted
from verifier.core.query.definedness import doubtful_steps, reads_partial
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Formula, all_of, atoms, conjuncts, entries_of
from verifier.core.query.restrict import specialise
from verifier.core.query.tautology import is_always_true
from verifier.core.reach.conditions import Conditions
from verifier.core.reach.program import Program, program_of, reads_only
from verifier.core.reach.taylor import Expansion, expand
from verifier.core.reach.workspace import System
from verifier.core.spec.spec import OVERSHOOT

MOST_ROWS = 256
"""States, disturbances, free inputs and outputs together."""

# Tuning: but changing it invalidates stored certificates.
_ORDER = 5
"""Of the integrator's remainder."""


class LoopPrograms:
    """Lowers a loop's policy, plant and conditions to programs, or raises `UnsuitedError`."""

    def __init__(self, rows: LoopRows) -> None:
        self.rows, self._loop = rows, rows.loop
        if not rows.states:
            raise UnsuitedError("the plant has no `next` and no `rates`")
        if rows.input.size > MOST_ROWS:
            raise UnsuitedError(f"the loop has more than {MOST_ROWS} states, disturbances and outputs")
        given = product_domain([ranges_of(self._loop.domain, self._loop.plant.updated), rows.draws])
        self._at_samples = self._at_instants = product_domain([given, self._sampled_ranges(given)])
        if rows.is_continuous:
            flowing = enumerate(OVERSHOOT * given.max_abs[: self._loop.plant.rates])
            self._at_instants = self._at_samples.with_ranges(
                {i: (-Fraction(x), Fraction(x)) for i, x in flowing}
            )

    def _sampled_ranges(self, given: Domain) -> Domain:
        """Encloses the sampled values on the domain. The actions that the spec lists are exact."""
        rows, spec = self.rows, self._loop.spec
        low, high = (np.pad(end, (0, rows.sampled.size)) for end in given.outer_box)
        if spec.deployed and (node := first_overflow([rows.sampled], (low, high))):
            raise UnsuitedError(overflow_reason(node))
        low, high = intervals([rows.sampled], (low, high), spec.deployed)[rows.sampled]
        if not np.all(np.isfinite([low, high])):
            raise UnsuitedError("the policy's outputs or the next values have no bound")
        behind_choices = ir.ancestry([rows.action], _after_choices)
        is_exact = not spec.deployed or not any(node.number_type.roundoff for node in behind_choices)
        discrete = {i: output.values for i, output in enumerate(spec.outputs) if output.values and is_exact}
        return Domain(tuple(map(Fraction, low)), tuple(map(Fraction, high)), discrete=discrete)

    def _lowered(self, node: ir.Node, domain: Domain, deployed: bool = False) -> tuple[Layers, bool]:
        """Lowers a node, and tells whether it is defined on all the domain.

        What may be undefined stays even where it cancels or has a zero weight, for the kernels to check.
        """
        doubtful = doubtful_steps(node, domain, deployed)
        for call in doubtful:
            if isinstance(call, ir.Call):
                raise UnsuitedError(call.requirements[0].reason)
        layers = lower_to_layers(node, self.rows.input, self._at_instants.max_abs, deployed, keep=doubtful)
        return layers, not doubtful

    def _program(self, node: ir.Node, domain: Domain, deployed: bool = False) -> Program:
        return program_of(*self._lowered(node, domain, deployed))

    def conditions(self, premise: Formula, goal: Formula) -> Conditions:
        """Compiles two formulas over the rows. A simplified assumption may read the policy's own nodes."""
        circuit = compile_circuit(goal, premise)
        program = self._program(circuit.values, self._at_instants, self._loop.spec.deployed)
        numbered, parts = [*dict.fromkeys(atoms(premise)), *dict.fromkeys(atoms(goal))], {*conjuncts(goal)}
        flags = circuit.gates.in_goal & ([atom in parts for atom in numbered] or False)
        return Conditions(program, circuit.gates, flags & reads_only(program, self._loop.plant.rates))

    def _premise(self) -> Formula:
        """Says that a state is in the domain. It leaves out each limit that a `next` always keeps."""
        rows, loop, limits = self.rows, self._loop, list[Formula]()
        for k, i in enumerate(loop.plant.updated):
            following = build.gather([rows.next], np.full(loop.state.size, k))
            for limit in conjuncts(loop.ranges[i]) if i in loop.ranges else ():
                [kept] = substituted([limit], {loop.state: following})
                if k < loop.plant.rates or not is_always_true(kept, self._at_samples, deployed=False):
                    limits.append(limit)
        return all_of(rows.restated([*limits, *conjuncts(loop.other_limits)]))

    def _goal(self) -> Formula:
        """States the condition for states in the domain, without its ties, such as the limits of a clip."""
        rows, loop = self.rows, self._loop
        flowing = loop.plant.updated[: loop.plant.rates]
        ends = zip(flowing, self._at_instants.lower, self._at_instants.upper, strict=False)
        box = loop.domain.with_ranges({i: (low, high) for i, low, high in ends})
        parts = []
        for part in conjuncts(loop.condition):
            [restated] = rows.restated([part])
            if reads_partial(part):
                parts.append(restated)
            elif self._reads_two_instants(restated) or not is_always_true(part, box, loop.spec.deployed):
                parts.append(specialise(self._at_instants, restated))
        return all_of(parts)

    def _reads_two_instants(self, formula: Formula) -> bool:
        """Tells whether it reads a state with a rate, and a value that was sampled at an earlier state."""
        rows, read = self.rows, np.zeros(self.rows.input.size, bool)
        for node, i in entries_of(formula):
            read |= dependencies(node, [i]).get(rows.input, False)
        return bool(read[: self._loop.plant.rates].any() and read[-rows.sampled.size :].any())

    def system(self, start: Formula) -> System:
        rows, loop = self.rows, self._loop
        if rows.is_continuous:
            plant = expand(self._lowered(rows.rates, self._at_instants)[0], _ORDER)
        else:
            following = self._program(rows.next, self._at_samples)
            plant = Expansion(following, np.zeros(1, np.int64), *np.zeros((2, 0), np.int64))
        first = rows.input.size - len(rows.jumping)
        has_rate = (np.arange(rows.states) < loop.plant.rates) & ~np.isin(loop.plant.updated, loop.held)
        return System(
            states=rows.states,
            drawn=rows.draws.size,
            policy=self._program(rows.sampled, self._at_samples, loop.spec.deployed),
            plant=plant,
            jumps=np.array([rows.jumping, range(first, rows.input.size)], np.int64),
            limits=np.where(has_rate, 1, OVERSHOOT) * self._at_instants.max_abs[: rows.states]
            + ~has_rate * 1e-9,
            checks=self.conditions(self._premise(), self._goal()),
            start=self.conditions(*rows.restated([loop.free_constraints, all_of([loop.assumed, start])])),
        )


def _after_choices(node: ir.Node) -> tuple[ir.Node, ...]:
    return () if isinstance(node, ir.ArgMax) else ir.value_args(node)
