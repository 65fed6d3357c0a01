"""Measures how much each neuron's value matters to the atoms that keep a branch open.

Two sorts of atom matter. The lead's bound rests on some, each with a weight. Others are false at the lead's
highest point, though their rows are not below zero there, and tighter rows would exclude that point.
"""

from typing import NamedTuple

import numpy as np

from verifier.jit.simd import LANES
from verifier.prover.bounds.logic import IRRELEVANT
from verifier.prover.tightening.atoms import OpenAtoms
from verifier.prover.tightening.branch import Branch
from verifier.prover.tightening.missed_splits import MissedSplits
from verifier.prover.tightening.slack import relaxation_gaps
from verifier.prover.tightening.tuning import TunedRows
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.numerics import NOT_ZERO

# Tuning: no verdict's soundness depends on these.
_MOST_WEIGHTED, _MOST_FALSE = 32, 32
_FALSE_ATOMS_SHARE = 0.1
"""The false atoms together count as this share of the lead's slack."""


class Sensitivities(NamedTuple):
    """How much each variable matters to a branch's open atoms, and how much of their rows is error."""

    of_values: Floats
    """[variable]: the weighted sum of the sizes of its coefficients, with the sign of their sum."""
    plane_slack: Floats
    """[variable]: the slack that it has as a pivot of planes."""
    errors: Floats
    """[atom]: the part of its row that is due to rounding and the power flow's error."""
    is_tight: bool
    """Whether those errors outweigh the slack, so that no tightening would help."""


def find_sensitivities(
    branch: Branch, known: OpenAtoms, values: Floats, missed: MissedSplits
) -> Sensitivities:
    """Back-substitutes the atoms that matter, and adds up their weighted coefficients.

    `values` are those of the atoms at the lead's highest point. A missed split counts as a false atom.
    """
    is_false = (values < 0) & (known.roles != IRRELEVANT)
    atoms = _atoms_that_matter(known, values, is_false)
    coefficients, plane_slack, errors = _back_substitute(branch, atoms)

    of_splits = 0, len(missed.neurons)
    coefficients = np.hstack([coefficients, missed.coefficients])
    plane_slack = np.pad(plane_slack, [(0, 0), of_splits])
    weights, row_errors = np.pad(known.weights[atoms], of_splits), np.pad(errors[atoms], of_splits)
    slack = relaxation_gaps(branch.checker) @ np.abs(coefficients) + plane_slack.sum(axis=0)
    is_tight = bool(weights @ slack <= weights @ row_errors) and not len(missed.neurons)

    are_loose = np.pad(is_false[atoms], of_splits, constant_values=True) & (slack > row_errors)
    share = _FALSE_ATOMS_SHARE * max(float(weights @ slack), known.excess) / max(are_loose.sum(), 1)
    weights += are_loose * share / (slack + NOT_ZERO)
    of_values = np.copysign(np.abs(coefficients) @ weights, coefficients @ weights)
    return Sensitivities(of_values, plane_slack @ weights, errors, is_tight)


def _atoms_that_matter(known: OpenAtoms, values: Floats, is_false: Flags) -> Indices:
    """Picks the lead and some of each sort, the ones nearest to zero first."""
    order = np.lexsort([np.abs(values), ~is_false, np.arange(len(values)) != known.lead])
    are_weighted = known.weights[order] > 0
    weighted, false = order[are_weighted], order[is_false[order] & ~are_weighted]
    return np.concatenate([weighted[:_MOST_WEIGHTED], false[:_MOST_FALSE]])


def _back_substitute(branch: Branch, atoms: Indices) -> tuple[Floats, Floats, Floats]:
    """Returns the coefficients and the planes' slack, both [variable, one of `atoms`], and all errors."""
    checker, variables = branch.checker, branch.checker.arrays.first_atom + atoms
    coefficients, plane_slack = np.zeros((2, len(checker.facts.low), len(atoms)))
    errors = np.zeros(len(checker.facts.atom_rows))
    for first in range(0, len(atoms), LANES):
        part = slice(first, first + LANES)
        # A plane hides the errors of the neurons that it stands for, so those are measured without it.
        for planes in ({}, branch.planes) if branch.planes else ({},):
            batch = TunedRows(checker, variables[part], planes=planes)
            batch.rows()
            errors[atoms[part]] = np.maximum(errors[atoms[part]], batch.errors)
        coefficients[:, part] = batch.lines.coefficients[:, : len(batch.variables)]
    for k, variable in enumerate(variables.tolist()):
        if plane := branch.planes.get(variable):
            plane_slack[plane.subnetwork.read, k] = plane.gaps
    return coefficients, plane_slack, errors
