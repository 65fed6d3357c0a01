"""Chooses how to split a polytope. The choice of a direction is our own."""

from typing import NamedTuple

import numpy as np

from verifier.core.certificate import codes
from verifier.core.certificate.compiled.facts import CEIL, RELU, STEP
from verifier.core.query.domain import Domain
from verifier.prover.bounds.logic import POSSIBLE
from verifier.prover.tightening.atoms import OpenAtoms
from verifier.prover.tightening.branch import SPLIT, Branch
from verifier.prover.tightening.neurons import Extents
from verifier.prover.tightening.simplex import Polytope
from verifier.prover.tightening.slack import relaxation_gaps
from verifier.prover.tightening.tuning import TunedRows
from verifier.runtime.arrays import Floats
from verifier.runtime.numerics import NOT_ZERO

# Tuning: no verdict's soundness depends on these.
_ITERATIONS = 10
_KINK_SHARE, _JUMP_SHARE = 0.3, 0.1
"""A ReLU is split if it has this share of the slack, and a jump if all jumps together have theirs."""
_CLUSTER = 0.6
"""An atom joins a cluster if it holds only in this upper share of the part where the first one is false."""
_LEAST_SPLIT_OFF = 0.15
"""The part that is split off must span this share of the row's range."""
_ROOM = 0.01
"""The split stays this share of that range clear of the cluster's atoms."""
_FLAT = 1e-8
"""A polytope is flat along a row that varies on it by less than this share of what it does on the box."""
_ON_VALUE = 1e-6
"""A point is on a discrete value if it is nearer than this share of the gap to the next."""
_LEAST_WIDTH = 1e-100
"""The square of a smaller width may underflow."""
_LEAST_IN_SLACKS = 1.0
"""A part that is thinner than so many times the row's slack is not split off. The next row would differ."""


class SplitStep(NamedTuple):
    """The words and the numbers of a proof step that splits a branch."""

    words: list[int]
    numbers: Floats


def at_row(branch: Branch, row: Floats, point: Floats) -> SplitStep:
    """Splits where the row is zero. The side of the point comes first."""
    sign = 1 if row[:-1] @ point + row[-1] >= 0 else -1
    return SplitStep([codes.SPLIT_ROW, *branch.new_cuts([SPLIT])], sign * row)


def halving(branch: Branch, polytope: Polytope, direction: Floats, point: Floats) -> SplitStep | None:
    """Splits in the middle of the polytope's extent. None if it is flat that way."""
    row = np.append(direction, 0.0)
    least, most = polytope.extent(row)
    row[-1] = -(least + most) / 2
    return at_row(branch, row, point) if most - least > _FLAT * polytope.variations(row) > 0 else None


def widest_direction(extents: Extents, slack: Floats) -> Floats:
    """Finds the direction that explains most of the neurons' widths, each weighted by its slack.

    The chords between each neuron's lowest and highest points sample the polytope's shape. With C their
    second moments, and M those of the neurons' slopes, this is the top eigenvector of M C.
    """
    slopes, chords, weights = extents.slopes, extents.highest - extents.lowest, slack[extents.neurons]
    widths = np.einsum("ij,ij->i", slopes, chords)
    relative = np.divide(weights, widths**2, out=np.zeros_like(weights), where=widths > _LEAST_WIDTH)
    direction = slopes[weights.argmax()]
    for _ in range(_ITERATIONS):
        direction = (slopes @ ((chords @ direction * weights) @ chords) * relative) @ slopes
        direction /= np.abs(direction).sum() + NOT_ZERO
    return np.asarray(direction)


def at_neuron(branch: Branch, slack: Floats) -> SplitStep | None:
    """Splits a jump or a kink that holds much of the slack."""
    facts, kinds = branch.checker.facts, branch.checker.arrays.activation
    low, high = np.maximum(facts.low, facts.exceeds), facts.high
    points = np.where(kinds == CEIL, np.clip(np.rint((low + high) / 2), np.ceil(low), np.ceil(high) - 1), 0)
    are_open = (facts.exceeds < points) & (facts.low <= points) & (points < high)
    jumps = slack * (are_open & ((kinds == STEP) | (kinds == CEIL)))
    kinks = slack * (are_open & (kinds == RELU) & (low < 0))
    if jumps.sum() > _JUMP_SHARE * slack.sum():
        neuron = int(jumps.argmax())
    elif kinks[neuron := int(kinks.argmax())] <= _KINK_SHARE * slack.sum():
        return None
    branch.are_due[neuron] = True
    return SplitStep([codes.SPLIT_AT, neuron, 1, *branch.new_cuts([SPLIT])], points[[neuron]])


def at_input(branch: Branch, slack: Floats) -> SplitStep | None:
    """Halves the range of an input that has the most slack, which it can as a plane's pivot."""
    j, facts = int(slack.argmax()), branch.checker.facts
    middle = (facts.low[[j]] + facts.high[j]) / 2
    is_due = j < branch.checker.arrays.inputs and slack[j] > 0 and facts.low[j] < middle[0] < facts.high[j]
    return SplitStep([codes.SPLIT, j, 1], middle) if is_due else None


def at_value(domain: Domain, point: Floats) -> SplitStep | None:
    """Splits a discrete input between two of its values, if the point lies between them."""
    for j, options in domain.discrete.items():
        values = np.array(options, float)
        k = int(np.searchsorted(values, point[j]))
        if 0 < k < len(values) and np.abs(values - point[j]).min() > _ON_VALUE * (values[k] - values[k - 1]):
            return SplitStep([codes.SPLIT, j, 1], (values[[k - 1]] + values[k]) / 2)
    return None


def where_atoms_can_hold(branch: Branch, polytope: Polytope, known: OpenAtoms) -> SplitStep | None:
    """Splits off a part in which several atoms of a disjunction are false, as the limits on neighbouring
    buses are. It takes one atom's row, and finds how low that can be where each of the others holds.
    """
    checker, rows, in_goal = branch.checker, branch.checker.facts.atom_rows, branch.checker.gates.in_goal
    for part in (~in_goal, in_goal):
        atoms = np.flatnonzero((known.roles == POSSIBLE) & part)
        if not len(atoms):
            continue
        optima = polytope.maximise(rows[atoms])
        first = int(optima.values.argmax())
        row = rows[atoms[first]]
        least, most = polytope.extent(row)
        batch = TunedRows(checker, checker.arrays.first_atom + atoms[[first]])
        batch.rows()
        slack = _LEAST_IN_SLACKS * float(relaxation_gaps(checker) @ np.abs(batch.lines.coefficients[:, 0]))
        if -least > (least_depth := max(_LEAST_SPLIT_OFF * (most - least), slack)):
            are_near = optima.points @ row[:-1] + row[-1] >= (1 - _CLUSTER) * least
            ends = [
                -polytope.with_cuts(rows[[atom]]).maximise(-row[None]).values[0] for atom in atoms[are_near]
            ]
            end = min(x for x in (0, *ends) if x >= (1 - _CLUSTER) * least) - _ROOM * (most - least)
            if end - least > least_depth:
                return at_row(branch, np.append(row[:-1], row[-1] - end), optima.points[first])
    return None
