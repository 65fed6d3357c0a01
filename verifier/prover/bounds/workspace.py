"""The arrays of the kernels: the subproblems, and the workspace of each method.

Variables are numbered as in `Layers`. Layer 0 is the inputs, and the last layer is the circuit's atoms.
A row is `inputs + 1` numbers: an affine function of the inputs, with its constant last.
A cut is a row that is zero or more at every point of a subproblem that satisfies the circuit.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from verifier.core.query.circuit import Gates
from verifier.jit.references import by_reference
from verifier.jit.simd import LANES, aligned_zeros, padded
from verifier.prover.bounds.net import BackSubstitution, Net, Records, new_back_substitution
from verifier.runtime import memory
from verifier.runtime.arrays import Flags, Floats, Indices

LARGEST_VALUE = 1e100
"""Soundness: a subproblem that may have larger values is only split, so our arithmetic cannot overflow."""
FLOOR = 1e-150
"""Soundness: added to every bound. It covers any underflow in a product with a value."""

# Tuning: no verdict's soundness depends on these.
LEARNED_CUTS = 12
_LEARNING_RATES = np.geomspace(0.03, 0.7, LANES)

STALE = 1 << 30
"""An `error_age` that asks for an interval pass."""
CLOSED, OPEN, OVERFLOW = range(3)
"""What bounding finds: no point satisfies the circuit; some may; a value may exceed `LARGEST_VALUE`."""
ABOVE, BELOW = range(2)
"""The two rows of a variable: one above its pre-activation, and one above the negative of that."""


@by_reference
class SplitOptions(NamedTuple):
    """What the search may split: the values of each discrete input, and whether ReLUs."""

    starts: Indices
    """Discrete input j has a value in each `low[k]..high[k]`, for k in `starts[j]:starts[j + 1]`."""
    low: Floats
    high: Floats
    by_relus: bool
    """If false, there are no multi-neuron bounds, and a ReLU is only split when no input can be."""


class State:
    """The scalars of a subproblem. A child begins with a copy of its parent's."""

    cut_count: int
    domain_cuts: int
    """So many of the cuts, the first ones, are half-spaces of the domain."""
    neuron_splits: int
    """Of ReLUs and step functions, on the path from the root, like `relu_splits`."""
    relu_splits: int
    # Written by bounding.
    is_tuned: bool
    """Whether its atoms get slope optimisation."""
    unstable_count: int
    bounded_until: int
    """The variable at which bounding stopped, after `OVERFLOW`."""
    tiltable_count: int
    excess: float
    """The sum of the upper bounds of the atoms that still matter. `error_part` of it is due to `error`."""
    error_part: float
    error_age: int
    """The levels since `error` was computed."""
    frozen_layer: int
    """If not 0, its neurons keep the bounds of `frozen_levels` ago. The children may freeze `freezable`."""
    frozen_levels: int
    freezable: int
    # Written by branching.
    first_box: int
    """How many boxes had been bounded before this one."""
    split_variable: int
    split_at: float
    upper_first: int
    children_begun: int
    """0, 1 or 2. A closed subproblem has 2."""
    logged_bytes: int
    """With `logged_numbers`, the length of the proof log before the split."""
    logged_numbers: int


class Subproblem(NamedTuple):
    """What is true of each point of a branch that satisfies the circuit, however the model rounds."""

    low: Floats
    """[variable]: with `high`, bounds on each input and on each pre-activation."""
    high: Floats
    error: Floats
    """[variable]: how far each pre-activation may be from `weights @ values + bias`."""
    phase: Floats
    """[variable]: 1 or -1 for a ReLU or step that was split and is active or inactive; otherwise 0."""
    alpha_beta: Floats
    """[variable]: the last alpha of an unstable ReLU or a product, a split neuron's multiplier, or -1."""
    refuted: Flags
    """[wire]: the wires of the circuit that are false everywhere."""
    cuts: Floats
    """[cut, row]"""
    cut_ids: Indices
    """Each cut's number in a certificate. Those after the last cut's are free, and there is always one."""
    state: State


@by_reference
class Stack(NamedTuple):
    """The subproblems on a path: the arrays of `Subproblem`, each with the depth as a first axis."""

    low: Floats
    high: Floats
    error: Floats
    phase: Floats
    alpha_beta: Floats
    refuted: Flags
    cuts: Floats
    cut_ids: Indices
    state: Records
    split_rows: Floats
    """[depth, 2, row]: the rows of a split neuron, which are the cuts of its upper and its lower child."""


class Relaxation:
    """A line above a neuron's activation and one below it, between the bounds of its pre-activation.

    For a product they are parallel planes, which have a slope along the partner too.
    """

    upper_slope: float
    upper_intercept: float
    lower_slope: float
    lower_intercept: float
    partner_slope: float
    radius: float
    """How far a product's pre-activation may be from its centre, and in `partner_radius` its partner."""
    partner_radius: float


@by_reference
class RowBatch(NamedTuple):
    """Eight rows on their way to upper bounds. The last axis of each array is the lane."""

    rows: Floats
    with_cuts: Floats
    """The rows plus multiples of the cuts."""
    cancelled: Floats
    """[cut, LANES]: the input whose coefficient each cut's multiple cancels, or -1 if it was not used."""
    bounds: Floats
    error_parts: Floats


@by_reference
class SlopeOptimiser(NamedTuple):
    """The state of the gradient steps on slopes and split multipliers."""

    gradients: Floats
    """[variable, LANES]: a decaying sum of each pre-activation at the worst point, and of its size."""
    sizes: Floats
    learning_rates: Floats
    cancelled: Floats
    """[cut]: `RowBatch.cancelled` for the best bound so far."""


class TiltableRelu:
    """The record of a first-layer ReLU that a multivariate relaxation may serve."""

    neuron: int
    slope: float
    extra_intercept: float
    """What a tilted plane needs on top of the intercept of the neuron's upper line."""


@by_reference
class Multivariate(NamedTuple):
    """The arrays of the multivariate relaxation."""

    relus: Records
    weights: Floats
    """[relu, input], for the box scaled to [-1, 1]. `radii` are those of the box."""
    radii: Floats
    lanes: Floats
    """[4, input, LANES]: the sums that `tilt` names."""


@by_reference
class Sensitivity(NamedTuple):
    """How the atoms' bounds depend on each variable. It guides heuristics only."""

    total: Floats
    """[variable]: the summed sizes of its coefficients."""
    upper: Floats
    """[variable]: the same for positive coefficients alone, which are those that use an upper line."""
    error_parts: Floats
    """[variable]: the part of an atom's bound that is due to `Subproblem.error`."""
    lane_weights: Floats


@by_reference
class Slack(NamedTuple):
    """Where the slack of the atoms' bounds comes from, by variable. It guides heuristics only."""

    of_width: Floats
    """The slack that is due to the width of an input or a pre-activation."""
    indirect: Floats
    """A value's sensitivity through the widths of later neurons, where no coefficient shows it."""
    preactivation_gaps: Floats
    """The distance between the linear bounds on a pre-activation, and in `value_gaps` on a value."""
    value_gaps: Floats
    gaps_read: Floats
    """The `value_gaps` that a neuron reads, times the sizes of its weights."""


@by_reference
class Log(NamedTuple):
    """The proof steps of a certificate. Without room for any, nothing is recorded."""

    steps: NDArray[np.uint8]
    numbers: Floats
    counts: Indices
    """Its entries are named in `proof_log.steps`."""


@by_reference
class Workspace(NamedTuple):
    """What is computed for the current subproblem, grouped by the method that writes it."""

    rows: Floats
    """[variable, 2, row]: the rows `ABOVE` and `BELOW` of each unstable neuron, and `ABOVE` each atom."""
    intervals: Floats
    """[2, variable]: the least and the most of each value, in an interval pass."""
    back: BackSubstitution
    batch: RowBatch
    optimiser: SlopeOptimiser
    multivariate: Multivariate
    partial_bound: Floats
    """[variable + 1]: for a multi-neuron bound, an atom substituted through one layer, constant last."""
    roles: Indices
    wire_boxes: Floats
    """[wire, 2, input]: where each wire can be true."""
    sensitivity: Sensitivity
    slack: Slack
    input_scores: Floats
    """Each input's branching score."""
    log: Log


@by_reference
class Tableau(NamedTuple):
    """The workspace of the simplex method."""

    cells: Floats
    basic: Indices
    nonbasic: Indices
    objective: Floats
    combined: Floats
    point: Floats
    used: Indices
    """The cuts in `combined`, up to the first -1. `multiples` says how much of each."""
    multiples: Floats


@cache
def _record_type(layout: type) -> np.dtype[Any]:
    return np.dtype((np.record, np.dtype(list(layout.__annotations__.items()), align=True)))


def new_stack(net: Net, gates: Gates, domain_cuts: int, depth: int) -> Stack:
    """Allocates a stack of `depth` subproblems."""
    per_variable, cuts = (depth, padded(len(net.bias))), domain_cuts + LEARNED_CUTS
    return Stack(
        **{name: np.zeros(per_variable) for name in ("low", "high", "error", "phase", "alpha_beta")},
        refuted=np.zeros((depth, len(gates.strict) + len(gates.is_and)), bool),
        cuts=np.zeros((depth, cuts, net.inputs + 1)),
        cut_ids=np.zeros((depth, cuts + 1), np.int64),
        state=np.zeros(depth, _record_type(State)),
        split_rows=np.zeros((depth, 2, net.inputs + 1)),
    )


def new_workspace(net: Net, gates: Gates, domain_cuts: int) -> Workspace:
    """Allocates the arrays of all bounding methods, if the memory allows."""
    inputs, variables, cuts = net.inputs, len(net.bias), domain_cuts + LEARNED_CUTS
    wires, tiltable = len(gates.strict) + len(gates.is_and), 0 if net.is_sparse[1] else net.starts[2] - inputs
    memory.require(16 * variables * (inputs + 1), "bounding each neuron in terms of the inputs")
    gradients, sizes = aligned_zeros(2, variables, LANES)
    (rows, with_cuts), (bounds, error_parts) = aligned_zeros(2, inputs + 1, LANES), np.zeros((2, LANES))
    total, upper, atom_errors = np.zeros((3, variables))
    return Workspace(
        rows=np.zeros((variables, 2, inputs + 1)),
        intervals=np.zeros((2, variables + LANES)),
        back=new_back_substitution(net, np.zeros(variables, _record_type(Relaxation))),
        batch=RowBatch(rows, with_cuts, aligned_zeros(cuts, LANES), bounds=bounds, error_parts=error_parts),
        optimiser=SlopeOptimiser(gradients, sizes, learning_rates=_LEARNING_RATES, cancelled=np.zeros(cuts)),
        multivariate=Multivariate(
            relus=np.zeros(tiltable, _record_type(TiltableRelu)),
            weights=np.zeros((tiltable, inputs)),
            radii=np.zeros(inputs),
            lanes=aligned_zeros(4, inputs, LANES),
        ),
        partial_bound=np.zeros(variables + 1),
        roles=np.zeros(wires, np.int64),
        wire_boxes=np.zeros((wires, 2, inputs)),
        sensitivity=Sensitivity(total, upper, error_parts=atom_errors, lane_weights=np.zeros(LANES)),
        slack=Slack(*np.zeros((len(Slack._fields), variables + LANES))),
        input_scores=np.zeros(inputs),
        log=Log(steps=np.zeros(0, np.uint8), numbers=np.zeros(0), counts=np.zeros(4, np.int64)),
    )


def new_tableau(inputs: int, domain_cuts: int) -> Tableau:
    """Allocates a simplex tableau with room for the domain's cuts and the learnt ones."""
    rows = padded(inputs + domain_cuts + LEARNED_CUTS + 1)
    return Tableau(
        cells=aligned_zeros(inputs + 1, rows),
        basic=np.zeros(rows, np.int64),
        nonbasic=np.zeros(inputs, np.int64),
        used=np.zeros(inputs + 2, np.int64),
        **{name: np.zeros(inputs + 1) for name in ("objective", "combined", "point", "multiples")},
    )
