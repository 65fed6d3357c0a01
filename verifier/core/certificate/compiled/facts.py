"""The compiled checker's arrays: the statement, the facts about the current branch, and a workspace.

Variables are the inputs, then the neurons, then the atoms. A fact is true of every counterexample in the
branch: every point, with every rounding that the model may make, that satisfies the circuit.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from verifier.core.certificate.codes import MAX_GROUP_SIZE
from verifier.core.certificate.compiled.formulas import WITH_FORMULAS
from verifier.core.certificate.compiled.rows import MAX_MAGNITUDE
from verifier.core.certificate.format import RejectedError
from verifier.core.certificate.statement import Statement
from verifier.core.network.activations import Activation
from verifier.core.network.compressed_rows import is_dense, rows_of
from verifier.core.network.layers import Layer
from verifier.core.network.rationals import float_above, float_below
from verifier.core.query.domain import Domain, Halfspace
from verifier.jit.references import by_reference
from verifier.jit.simd import LANES, aligned_zeros
from verifier.runtime.arrays import Flags, Floats, Indices

IDENTITY, RELU, STEP = int(Activation.IDENTITY), int(Activation.RELU), int(Activation.STEP)
CEIL, FACTOR, PRODUCT = int(Activation.CEIL), int(Activation.FACTOR), int(Activation.PRODUCT)
KNOWN_ACTIVATIONS = frozenset(map(Activation, (IDENTITY, RELU, STEP, CEIL, FACTOR, PRODUCT, *WITH_FORMULAS)))

# Tuning: no verdict's soundness depends on these.
BLOCK = 16
"""Back-substitution passes over this many variables at once, if it has reached none of them."""


@by_reference
class StatementArrays(NamedTuple):
    """The layers in compressed sparse row form. Variable i's entries are `row_start[i]:row_start[i + 1]`.

    With v the values of their `columns`, its pre-activation is `weights[entries] @ v + bias[i]`, to within
    `weight_error[entries] @ abs(v) + bias_error[i]`. A dense layer has entries for its zeros too.
    """

    inputs: int
    first_layer_end: int
    first_atom: int
    activation: Indices
    roundoff: Floats
    partner: Indices
    """What a product's pre-activation is multiplied by: a variable whose value is its pre-activation."""
    row_start: Indices
    columns: NDArray[np.uint32]
    """They rise within a row."""
    weights: Floats
    bias: Floats
    weight_error: Floats
    """The coefficient's error and the runtime's together."""
    bias_error: Floats
    discrete_values: Floats
    """[value, 3]: a discrete input, and the floats below and above one of its values. In rising order."""


@by_reference
class Facts(NamedTuple):
    """What the proof steps so far have shown of every counterexample in the current branch."""

    buffer: Floats
    """All that follows is a view of this, so that a branch is saved by one copy."""
    empty: Floats
    """The first number of the buffer. It is 1 if the branch has no counterexample."""
    low: Floats
    """Bounds on each input and pre-activation."""
    high: Floats
    exceeds: Floats
    """A strict lower bound, which says on which side of a jump the pre-activation is."""
    error: Floats
    """How far each pre-activation may be from `weights @ v + bias`."""
    magnitude: Floats
    """At least `abs(weights) @ abs(v) + abs(bias) + error`."""
    upper_slope: Floats
    """The relaxation: each value lies between two lines in its pre-activation."""
    upper_intercept: Floats
    lower_slope: Floats
    lower_intercept: Floats
    partner_slopes: Floats
    """[variable, 2]: a product lies between planes, which have these upper and lower slopes as well."""
    cuts: Floats
    """[cut, inputs + 1]: rows that are zero or more."""
    atom_rows: Floats
    """[atom, inputs + 1]: a row above each atom."""
    is_false: Floats
    """1 for each wire of the circuit that is false."""
    radii: Floats
    """One for each input. They claim nothing, and only steer the multivariate relaxation."""


@by_reference
class CheckerWorkspace(NamedTuple):
    """Only the branches that wait outlast a proof step. Each lane holds one sum that is being bounded."""

    waiting_facts: Floats
    waiting_splits: Floats
    """[branch, 4]: the variable or -1 for a row, whether it is the upper branch, the point, and the cut."""
    start_coefficients: Floats
    """[variable, lane]: of the pre-activations. These and `split_multipliers` are zero between steps."""
    split_multipliers: Floats
    coefficients: Floats
    """[variable, lane]: of the values."""
    is_reached: Flags
    """[block of variables]: where this is false, `coefficients` are zero."""
    constants: Floats
    masses: Floats
    """[lane]: the sum of the sizes of all products, from which the rounding error is bounded."""
    rows: Floats
    row_bounds: Floats
    is_multivariate: Flags
    tuned: Indices
    """How many neurons the proof step in hand has tuned, and then which."""
    untuned_lines: Floats
    """[tuned neuron, 6]: their relaxations before that."""
    neurons: Indices
    value_lows: Floats
    value_highs: Floats
    wire_boxes: Floats
    """[wire + 1, 2, input]: lower and upper ends. The last box is spare."""
    can_be_true: Floats
    input_slopes: Floats
    """[input, lane]. This and the next two are for the multivariate relaxation."""
    tilt_shares: Floats
    tilted_slopes: Floats
    rest: Floats
    """For a multi-neuron bound: each variable's coefficient, then the terms added, constant and mass."""
    member_coefficients: Floats
    hinges: Floats
    """[ReLU, 3]: for a function of one variable, each ReLU's coefficient, weight and bias."""
    plane: Floats
    """[value, 5]: for a bound by cells. `saved` has the lines and bounds that it changes for a while."""
    saved: Floats


class _Rows(NamedTuple):
    lengths: Indices
    columns: Indices
    weights: Floats
    weight_error: Floats
    bias: Floats
    bias_error: Floats


def _rows(layer: Layer) -> _Rows:
    if is_dense(layer):
        read, error = np.arange(layer.first_read, layer.start), layer.coefficient_error + layer.runtime_error
        return _Rows(
            lengths=np.full(layer.size, len(read)),
            columns=np.tile(read, layer.size),
            weights=layer.coefficients[:, :-1].ravel(),
            weight_error=error[:, :-1].ravel(),
            bias=layer.coefficients[:, -1],
            bias_error=error[:, -1],
        )
    rows = rows_of(layer)
    return _Rows(
        lengths=np.diff(rows.starts),
        columns=rows.variables,
        weights=rows.weights,
        weight_error=rows.weight_error + rows.weight_runtime_error,
        bias=rows.bias,
        bias_error=rows.bias_error + rows.bias_runtime_error,
    )


def arrays_of(statement: Statement) -> StatementArrays:
    """Packs a statement, or rejects it if it has an unknown activation or numbers that are too large."""
    statement.require_only(KNOWN_ACTIVATIONS)
    inputs, layers = statement.layers.inputs, [*statement.layers.hidden, statement.layers.output]
    rows, zeros = _Rows(*map(np.concatenate, zip(*map(_rows, layers), strict=True))), np.zeros(inputs)
    if not all(
        np.all(x < MAX_MAGNITUDE) for x in (rows.weight_error, rows.bias_error, statement.domain.max_abs)
    ):
        raise RejectedError("the query's numbers are too large to check")
    discrete = statement.domain.discrete
    values = [(j, float_below(value), float_above(value)) for j in sorted(discrete) for value in discrete[j]]
    return StatementArrays(
        inputs=inputs,
        first_layer_end=inputs + layers[0].size,
        first_atom=statement.layers.output.start,
        activation=np.concatenate([np.full(inputs, IDENTITY), *(layer.activations for layer in layers)]),
        roundoff=np.concatenate([zeros, *(layer.roundoff for layer in layers)]),
        partner=np.concatenate([np.full(inputs, -1), *(layer.partners for layer in layers)]),
        row_start=np.concatenate([np.zeros(inputs + 1, np.int64), np.cumsum(rows.lengths)]),
        columns=rows.columns.astype(np.uint32),
        weights=rows.weights,
        bias=np.concatenate([zeros, rows.bias]),
        weight_error=rows.weight_error,
        bias_error=np.concatenate([zeros, rows.bias_error]),
        discrete_values=np.array(values, np.float64).reshape(-1, 3),
    )


def _cut(halfspace: Halfspace, domain: Domain) -> list[float]:
    """Returns a row that is at least the half-space's on the box, once its largest entry is scaled to 1."""
    scale = max(map(abs, filter(None, (*halfspace.weights, halfspace.offset))), default=Fraction(1))
    row, constant = [0.0] * domain.size, halfspace.offset / scale
    for j, weight in enumerate(halfspace.weights):
        if weight:
            row[j] = float(exact := weight / scale)
            if exact != row[j]:
                constant += abs(exact - Fraction(row[j])) * max(-domain.lower[j], domain.upper[j])
    return [*row, float_above(constant)]


def blank_facts(statement: Statement, spare_cuts: int) -> Facts:
    """Allocates the facts, for the caller to fill."""
    domain, output = statement.domain, statement.layers.output
    variables, width = output.start + output.size, domain.size + 1
    has_products = any(PRODUCT in layer.activations for layer in statement.layers.hidden)
    shapes = dict.fromkeys(Facts._fields[1:], (variables,)) | {
        "empty": (1,),
        "partner_slopes": (variables if has_products else 0, 2),
        "cuts": (len(domain.halfspaces) + spare_cuts, width),
        "atom_rows": (output.size, width),
        "is_false": (output.size + len(statement.gates.is_and),),
        "radii": (domain.size,),
    }
    ends = np.cumsum([*map(math.prod, shapes.values())])
    buffer = np.zeros(ends[-1])
    return Facts(buffer, *map(np.reshape, np.split(buffer, ends[:-1]), shapes.values()))


def root_facts(statement: Statement, spare_cuts: int) -> Facts:
    """Returns facts that hold the domain, and nothing about the network."""
    domain, facts = statement.domain, blank_facts(statement, spare_cuts)
    facts.low[:] = facts.exceeds[:] = facts.lower_intercept[:] = -np.inf
    facts.high[:] = facts.upper_intercept[:] = np.inf
    facts.error[:] = facts.magnitude[:] = facts.atom_rows[:, -1] = np.inf
    facts.low[: domain.size], facts.high[: domain.size] = domain.outer_box
    for row, halfspace in zip(facts.cuts, domain.halfspaces, strict=False):
        row[:] = _cut(halfspace, domain)
    return facts


def workspace_for(facts: Facts, most_waiting: int) -> CheckerWorkspace:
    """Allocates a workspace in which up to so many branches can wait."""
    variables, wires, inputs = len(facts.low), len(facts.is_false), len(facts.radii)
    blocks = variables // BLOCK + 1
    return CheckerWorkspace(
        waiting_facts=np.empty((most_waiting, len(facts.buffer))),
        waiting_splits=np.empty((most_waiting, 4)),
        start_coefficients=aligned_zeros(variables, LANES),
        split_multipliers=np.zeros(variables),
        coefficients=aligned_zeros(blocks * BLOCK, LANES),
        is_reached=np.zeros(blocks, bool),
        constants=np.zeros(LANES),
        masses=np.zeros(LANES),
        rows=np.zeros((LANES, inputs + 1)),
        row_bounds=np.zeros(LANES),
        is_multivariate=np.zeros(LANES, bool),
        tuned=np.zeros(variables + 1, np.int64),
        untuned_lines=np.zeros((variables, 6)),
        neurons=np.zeros(variables + MAX_GROUP_SIZE, np.int64),
        value_lows=np.zeros(variables),
        value_highs=np.zeros(variables),
        wire_boxes=np.zeros((wires + 1, 2, inputs)),
        can_be_true=np.zeros(wires),
        input_slopes=aligned_zeros(inputs, LANES),
        tilt_shares=aligned_zeros(inputs, LANES),
        tilted_slopes=aligned_zeros(inputs, LANES),
        rest=np.zeros(variables + 3),
        member_coefficients=np.zeros(MAX_GROUP_SIZE),
        hinges=np.zeros((variables, 3)),
        plane=np.zeros((variables, 5)),
        saved=np.zeros((variables, 8)),
    )
