"""Bounds the scores of two formulas on a set: minima for `and`, and maxima for `or`."""

import math
from typing import NamedTuple

from verifier.core.query.circuit import Gates
from verifier.core.reach.evaluation import DONE, run
from verifier.core.reach.functions import ends
from verifier.core.reach.models import Table, spread, up
from verifier.core.reach.program import Program
from verifier.jit.decorators import inline, routine
from verifier.runtime.arrays import Flags, Floats

PREMISE, GOAL = range(2)


class Conditions(NamedTuple):
    """A formula is true on all the set if its least score is positive, and false if its most is negative."""

    program: Program
    """Its outputs are the atoms."""
    gates: Gates
    linear: Flags
    """[atom]: it is a conjunct of the goal, and is linear in the states of an ODE alone."""


@routine
def score(conditions: Conditions, table: Table, width: int, is_known: Flags, scores: Floats) -> int:
    """Fills `scores`, [wire, least and most], from the table's inputs. Known atoms count as amply true."""
    program, gates = conditions.program, conditions.gates
    outcome = run(program, table, width, len(program.is_dense), False)
    if outcome != DONE:
        return outcome
    for atom, i in enumerate(program.outputs):
        low, high = ends(table.coefficients[i, 0], up(spread(table.coefficients, i, width) + table.errors[i]))
        scores[atom, 0], scores[atom, 1] = (math.inf, math.inf) if is_known[atom] else (low, high)
    for gate in range(len(gates.is_and)):
        for end in range(2):
            value = math.inf if gates.is_and[gate] else -math.inf
            for wire in gates.wires[gates.starts[gate] : gates.starts[gate + 1]]:
                value = min(value, scores[wire, end]) if gates.is_and[gate] else max(value, scores[wire, end])
            scores[len(gates.strict) + gate, end] = value
    return DONE


@inline
def is_true(conditions: Conditions, scores: Floats, part: int) -> bool:
    return bool(scores[conditions.gates.wires[len(conditions.gates.wires) - 2 + part], 0] > 0)


@inline
def is_false(conditions: Conditions, scores: Floats, part: int) -> bool:
    return bool(scores[conditions.gates.wires[len(conditions.gates.wires) - 2 + part], 1] < 0)
