"""Turns formulas into the kernels' search problem: is there a point of a domain that satisfies a circuit?"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import lru_cache

import numpy as np

from verifier.core.certificate.statement import fitted_to
from verifier.core.network.ir import Input, PowerFlow, ancestry, replay_args
from verifier.core.network.layers import ROUNDOFF, Layers
from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.rationals import float_above, float_below
from verifier.core.query.circuit import Circuit, Gates, compile_circuit
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Formula, nodes_of
from verifier.core.query.simplify import simplify_exactly
from verifier.lp.affine_hull import interior_point
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.packing import SPARE_ROUNDINGS, pack
from verifier.prover.bounds.workspace import FLOOR, SplitOptions
from verifier.prover.falsification.points import PointBatch, new_point_batch, score_points
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property

MAX_HALFSPACES = 1000
"""Soundness: further half-spaces would outrun `SPARE_ROUNDINGS`. Without them the domain only grows."""

# Tuning: no verdict's soundness depends on these.
_RECENT = 32
_PER_BOX, _PER_BOUND, _PER_INPUT, _PER_WEIGHT, _PER_CUT_ENTRY = 5, 0.15, 0.015, 2e-6, 1e-3
"""Rough microseconds. With the clock in their place, a second run could find another counterexample."""


@dataclass(frozen=True, eq=False)
class Problem:
    domain: Domain
    gates: Gates
    layers: Layers
    """Their outputs are the circuit's atoms."""
    splits_relus: bool = True
    """False leaves all splitting to the inputs, for comparison."""
    by_tightening: bool = False
    """It is searched by `prover.tightening`, and not by the kernel in `prover.branching`."""

    @cached_property
    def net(self) -> Net:
        return pack(self.layers)

    @cached_property
    def split_options(self) -> SplitOptions:
        values = [self.domain.discrete.get(i, ()) for i in range(self.domain.size)]
        low, high = (np.array([end(x) for xs in values for x in xs]) for end in (float_below, float_above))
        return SplitOptions(np.cumsum([0, *map(len, values)]), low, high, by_relus=self.splits_relus)

    @cached_property
    def cuts(self) -> Floats:
        """[half-space, row]: rows that are zero or more on the whole domain."""
        domain = self.domain
        rows = np.zeros((min(len(domain.halfspaces), MAX_HALFSPACES), domain.size + 1))
        for row, halfspace in zip(rows, domain.halfspaces, strict=False):
            entries = (*halfspace.weights, halfspace.offset)
            largest = max(map(abs, entries)) or 1
            row[:] = [entry / largest for entry in entries]
        if len(rows):
            rows[:, -1] += np.abs(rows) @ np.append(domain.max_abs, 1) * (SPARE_ROUNDINGS * ROUNDOFF) + FLOOR
        return rows

    @cached_property
    def _batch(self) -> PointBatch:
        return new_point_batch(self.net, self.gates)

    def __getstate__(self) -> dict[str, object]:
        """Leaves out the packed arrays, which are quicker to make again than to send."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def box_microseconds(self, unstable: int) -> float:
        """Estimates how long a subproblem with so many unstable neurons takes."""
        inputs = self.layers.inputs
        per_bound = _PER_BOUND + _PER_INPUT * inputs + _PER_WEIGHT * len(self.net.weights)
        per_bound += _PER_CUT_ENTRY * self.cuts.size * inputs
        return _PER_BOX + (unstable + len(self.gates.strict)) * per_bound

    def with_atoms_reduced(self, amounts: Floats) -> "Problem":
        """Makes a stricter problem, for finding points only: that it has none proves nothing."""
        output = self.layers.output.with_biases_reduced(amounts)
        return replace(self, layers=replace(self.layers, output=output))

    def scores(self, points: Floats) -> Floats:
        """Returns [2, points]: the condition's value and the goal's, in plain floating point."""
        scores = np.empty((2, len(points)))
        score_points(self.net, self.gates, self._batch, np.ascontiguousarray(points), scores)
        return scores


@lru_cache(maxsize=4)
def _compiler(input: Input) -> Callable[[Formula, Formula], Circuit]:
    """Caches circuits: queries about a model often differ in their boxes alone."""
    return lru_cache(maxsize=_RECENT)(compile_circuit)


def literal_problem(input: Input, domain: Domain, goal: Formula, when: Formula, deployed: bool) -> Problem:
    """Makes the problem of the formulas as they stand, so that scores are in the formulas' units."""
    circuit = _compiler(input)(goal, when)
    return Problem(domain, circuit.gates, lower_to_layers(circuit.values, input, domain.max_abs, deployed))


def simplify(
    domain: Domain, goal: Formula, when: Formula, deployed: bool, through_argmax: bool = True
) -> tuple[Domain, Formula, Formula] | None:
    """Rewrites the formulas as far as exact arithmetic can. Returns None if no point is left."""
    simplified = simplify_exactly(domain, goal, when, deployed, through_argmax)
    if simplified is None or (simplified[0].halfspaces and interior_point(simplified[0]) is None):
        return None
    return simplified


def proof_problem(
    input: Input, domain: Domain, goal: Formula, when: Formula, deployed: bool
) -> Problem | None:
    """Makes a problem that is easy to refute and satisfied wherever the formulas are; None if nowhere."""
    if (simplified := simplify(domain, goal, when, deployed)) is None:
        return None
    domain, circuit = simplified[0], _compiler(input)(*simplified[1:])
    layers = lower_to_layers(circuit.values, input, domain.max_abs, deployed, signs_only=True)
    return Problem(
        domain, circuit.gates, fitted_to(domain, layers), by_tightening=suits_tightening(goal, when)
    )


def suits_tightening(*formulas: Formula) -> bool:
    """Tells whether they read a power flow. Its many loads act along few directions, which no box fits."""
    return any(isinstance(node, PowerFlow) for node in ancestry(nodes_of(*formulas), replay_args))
