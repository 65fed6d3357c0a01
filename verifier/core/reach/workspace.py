"""What the kernels for reachable sets know of a loop and of a claim, and the memory that they work in."""

from typing import NamedTuple

import numpy as np

from verifier.core.reach.conditions import Conditions
from verifier.core.reach.models import Table, first_generator, new_table
from verifier.core.reach.program import Program
from verifier.core.reach.sets import Sets, new_sets
from verifier.core.reach.taylor import Expansion
from verifier.jit.simd import LANES, padded
from verifier.runtime.arrays import Flags, Floats, Indices

GOES_ON, PROVED, BROKEN, MAY_BREAK, MAY_LEAVE, NOT_REACHED, UNDEFINED, TOO_WIDE = range(8)
"""How a propagation stands. `BROKEN` says that every trajectory in the set is a violation."""
FAILURES = {
    MAY_BREAK: "the condition may be broken",
    MAY_LEAVE: "the state may leave the domain",
    NOT_REACHED: "the goal may not be reached",
    UNDEFINED: "a divisor may be zero, or a root or a logarithm undefined",
    TOO_WIDE: "no bound on the states is found",
}
KEEPS, REACHES, RETURNS = range(3)
"""By its last step, a claim has kept the condition, reached it, or kept it and been in the target."""
STEP, COUNT, LEAVES, SUBSTEPS = range(4)
MOST_FORKS = 8
"""In one step. Further unstable switches count as anything from 0 to 1."""


class System(NamedTuple):
    """Each program reads the carried states, then the values drawn at each step, then the sampled ones."""

    states: int
    drawn: int
    policy: Program
    plant: Expansion
    """In discrete time it has the order 0, and its program gives the next states."""
    jumps: Indices
    """[state and row, count]: at the end of a period of an ODE, each state takes its row's value."""
    limits: Floats
    """[state]: the programs are right for states up to this size. No set of a larger radius is followed."""
    checks: Conditions
    """The premise says that the state is in the domain, and the goal is the property's condition."""
    start: Conditions
    """The premise is what the drawn values are assumed to meet, and the goal what the first state does."""


class Claim(NamedTuple):
    """What the reachable sets from a piece are to show."""

    aim: int
    after: int
    """The first step at which the condition is needed."""
    steps: int
    has_start: bool
    """Only states that meet the system's start count. Another query shows that they are right."""
    refutes: bool
    """It is to show that the property is broken, so nothing is known, and what is in doubt is passed over."""
    halvings: int
    """Of a substep to settle the condition at each instant. With -1, a refutation sees only samples."""
    target: Conditions
    """Its goal says that another claim covers what follows from a state."""
    first_arrival: int
    last_arrival: int
    """The target counts at the steps from the first to the last."""
    draws: Floats
    """[step, drawn, centre and radius]. The last entry serves for all later steps."""


class Workspace(NamedTuple):
    """The arrays in which one piece is carried through the loop."""

    table: Table
    balls: Table
    """Without parameters or generators, for the enclosure of a step of the integrator."""
    sets: Sets
    """Two lists of `most_sets`, for this step and the next, and last the set that is being worked on."""
    most_sets: int
    series: Floats
    """[order + 1, state, column]: the models of the Taylor coefficients, with their errors last."""
    series_added_error: Floats
    """The table's `added_error` for them, which a check of the condition would overwrite."""
    ranges: Floats
    """[order + 2, state, centre and radius]: of the coefficients, and last of the enclosure."""
    scores: Floats
    is_known: Flags
    sides: Indices
    """At each fork of this step, the side that is being followed."""
    counters: Indices
    """The next `STEP`, its `COUNT` of sets, whether the state surely `LEAVES` the domain, and `SUBSTEPS`."""
    times: Floats
    """As shares of a period: the last length of a substep, and the instant of a broken condition."""
    boxes: Floats
    """[step, row, low and high]: around all sets of each step."""
    influence: Floats
    """[parameter]: roughly, how much of the sets' error is due to its width."""


def new_workspace(
    system: System, claim: Claim, parameters: int, generators: int, most_sets: int
) -> Workspace:
    """Makes room for at least so many generators."""
    conditions = system.checks, system.start, claim.target
    programs = system.policy, system.plant.program, *(each.program for each in conditions)
    variables, rows = max(len(each.bias) for each in programs), system.policy.inputs
    order = len(system.plant.layers) - 1
    time_column = first_generator(parameters)
    width = padded(time_column + 1 + max(generators, 2 * rows + MOST_FORKS))
    wires = max(len(each.gates.strict) + len(each.gates.is_and) for each in conditions)
    return Workspace(
        table=new_table(variables, parameters, width),
        balls=new_table(variables, 0, LANES),
        sets=new_sets(2 * most_sets + 1, rows, time_column, width),
        most_sets=most_sets,
        series=np.zeros(((order + 1) * system.states, width + LANES)),
        series_added_error=np.zeros(1 + parameters),
        ranges=np.zeros((order + 2, system.states, 2)),
        scores=np.zeros((wires, 2)),
        is_known=np.zeros(wires, bool),
        sides=np.zeros(MOST_FORKS, np.int64),
        counters=np.zeros(4, np.int64),
        times=np.zeros(2),
        boxes=np.zeros((claim.steps + 1, rows, 2)),
        influence=np.zeros(parameters),
    )
