"""One round on a branch: bounds the neurons that matter, then the atoms, and decides how to go on."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from verifier.core.certificate import codes
from verifier.core.certificate.compiled.facts import RELU
from verifier.core.query.circuit import Gates
from verifier.jit.simd import LANES
from verifier.prover.bounds.logic import IRRELEVANT
from verifier.prover.falsification.points import new_point_batch, score_points
from verifier.prover.problem import Problem
from verifier.prover.tightening import splitting
from verifier.prover.tightening.atoms import OpenAtoms, bound_atoms
from verifier.prover.tightening.branch import Branch
from verifier.prover.tightening.joint import tighten_by_groups
from verifier.prover.tightening.missed_splits import MissedSplits
from verifier.prover.tightening.neurons import Extents, are_unstable, tighten_neurons
from verifier.prover.tightening.simplex import Polytope
from verifier.prover.tightening.slack import Slack, attribute_slack, relaxation_gaps
from verifier.prover.tightening.tuning import Batch
from verifier.runtime.arrays import Flags, Floats

# Tuning: no verdict's soundness depends on these.
_SLACK_LEFT_OUT = 0.03
"""The next round passes over the neurons that together have this share of the slack."""
_WORTH_ANOTHER_ROUND, _PROBES = 0.12, 16
"""No split is made if the new cuts take this share off the widths of so many neurons with much slack."""
_MOST_ROUNDS, _MOST_LEVELS = 12, 400
_FALSE_ATOMS_SHARE, _MOST_WEIGHTED = 0.1, 32
"""Atoms that are really false at the lead's highest point get this share of the slack."""
_GROUPED_SHARE = 0.01
"""A neuron gets a multi-neuron bound if earlier relaxations give it this share of the slack."""
_ERROR_ROOM = 1.1


class Outcome(Enum):
    CLOSED = auto()
    AGAIN = auto()
    SPLIT = auto()
    STUCK = auto()


class Result(NamedTuple):
    outcome: Outcome
    split: splitting.Split | None = None
    incumbent: Floats | None = None
    """The lead's highest point, followed by its score."""


class Rounds:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._batch = problem, new_point_batch(problem.net, problem.gates)

    @np.errstate(all="ignore")
    def run(self, branch: Branch, level: int, turn: int) -> Result:
        problem, checker = self._problem, branch.checker
        extents = self._bound_neurons(branch)
        if checker.is_empty or (known := bound_atoms(branch)) is None:
            return Result(Outcome.CLOSED)
        scores, point = np.empty((2, 1)), known.point
        score_points(problem.net, problem.gates, self._batch, point[None].copy(), scores)
        values, incumbent = self._batch.values[problem.net.first_atom :, 0], np.append(point, scores.min())
        missed = MissedSplits(branch, self._batch.saved[:, 0])
        sensitivities, errors, is_tight = self._sensitivities(branch, known, values, missed)
        slack = attribute_slack(checker, problem.layers, extents, np.abs(sensitivities))
        branch.are_due, branch.rounds = _largest(slack.total), branch.rounds + 1
        is_loose = slack.total - slack.of_inputs > _GROUPED_SHARE * slack.total.sum()
        branch.sides = np.sign(sensitivities) * (is_loose & (checker.arrays.activation != RELU))

        if split := splitting.at_value(branch, problem.domain, point):
            return Result(Outcome.SPLIT, split, incumbent)
        if (
            not (is_tight and _is_true(problem.gates, values + _ERROR_ROOM * errors >= 0))
            and level < _MOST_LEVELS
        ):
            if turn < _MOST_ROUNDS and missed.cut_off(point):
                return Result(Outcome.AGAIN, None, incumbent)
            polytope = branch.polytope()
            if split := splitting.where_atoms_can_hold(branch, polytope, known):
                return Result(Outcome.SPLIT, split, incumbent)
            if turn < _MOST_ROUNDS and _shrinking(branch, polytope, extents, slack) > _WORTH_ANOTHER_ROUND:
                return Result(Outcome.AGAIN, None, incumbent)
            if split := self._split(branch, polytope, known, extents, slack, values):
                return Result(Outcome.SPLIT, split, incumbent)
        # The errors date from the last interval pass, and may be smaller now.
        is_fresh, branch.rounds = branch.rounds == 1, 0
        return Result(Outcome.STUCK if is_fresh else Outcome.AGAIN, None, incumbent)

    def _bound_neurons(self, branch: Branch) -> Extents:
        checker, layers, cuts = branch.checker, self._problem.layers, branch.cuts
        if self._problem.domain.discrete:
            checker.take(
                [*(word for cut in cuts for word in (codes.CLIP, cut)), codes.VALUES], (), len(cuts) + 1
            )
        polytope, nothing = branch.polytope(), np.zeros((0, layers.inputs))
        parts = [
            Extents(cuts[:0], nothing, nothing, nothing, np.zeros(0), np.zeros((0, len(cuts)), np.int64))
        ]
        is_due = branch.are_due & are_unstable(checker)
        for layer in (*layers.hidden, layers.output):
            if not branch.rounds:
                checker.take([codes.LAYER_INTERVALS, layer.start - layers.inputs, layer.size])
                is_due = are_unstable(checker)
            neurons = layer.start + np.flatnonzero(is_due[layer.start : layer.start + layer.size])
            if len(loose := neurons[branch.sides[neurons] != 0][:LANES]):
                tighten_by_groups(branch, loose, branch.sides[loose])
            if len(neurons) and not checker.is_empty:
                parts.append(tighten_neurons(checker, polytope, cuts, neurons))
        extents = Extents._make(map(np.concatenate, zip(*parts, strict=True)))
        branch.drop_unused(extents.uses.sum(axis=0))
        return extents

    def _sensitivities(
        self, branch: Branch, known: OpenAtoms, values: Floats, missed: MissedSplits
    ) -> tuple[Floats, Floats, bool]:
        """Returns how much each value matters, each atom's error, and whether errors outweigh the slack."""
        checker, gaps = branch.checker, relaxation_gaps(branch.checker)
        is_false = (values < 0) & (known.roles != IRRELEVANT)
        order = np.lexsort(
            [-np.abs(values), is_false, known.weights > 0, np.arange(len(values)) == known.lead]
        )
        atoms = order[::-1][: min(np.count_nonzero(is_false | (known.weights > 0)), _MOST_WEIGHTED)]
        errors, sizes = np.zeros(len(values)), np.empty((len(gaps), len(atoms)))
        for first in range(0, len(atoms), LANES):
            batch = Batch(checker, checker.arrays.first_atom + (part := atoms[first : first + LANES]))
            batch.rows()
            errors[part], sizes[:, first : first + LANES] = (
                batch.errors,
                batch.lines.coefficients[:, : len(part)],
            )
        sizes, extra = np.hstack([sizes, missed.coefficients]), (0, len(missed.neurons))
        slack, weights = gaps @ np.abs(sizes), np.pad(known.weights[atoms], extra)
        own_errors = np.pad(errors[atoms], extra)
        blamed = np.pad(is_false[atoms], extra, constant_values=True) * (slack > own_errors)
        scale = _FALSE_ATOMS_SHARE * max(float(weights @ slack), known.excess) / max(blamed.sum(), 1)
        is_tight = bool(weights @ slack <= weights @ own_errors) and not len(missed.neurons)
        weights += blamed * scale / (slack + 1e-300)
        return np.copysign(np.abs(sizes) @ weights, sizes @ weights), errors, is_tight

    def _split(
        self,
        branch: Branch,
        polytope: Polytope,
        known: OpenAtoms,
        extents: Extents,
        slack: Slack,
        values: Floats,
    ) -> splitting.Split | None:
        if split := splitting.at_neuron(branch, slack.total):
            return split
        directions = [splitting.widest_direction(extents, slack.of_inputs)] if len(extents.neurons) else []
        rows = branch.checker.facts.atom_rows
        directions += [*rows[(values < 0) & (known.roles != IRRELEVANT), :-1]]
        halves = (splitting.halving(branch, polytope, direction, known.point) for direction in directions)
        return next(filter(None, halves), None)


def _largest(slack: Floats) -> Flags:
    rising = np.sort(slack)
    least = rising[min(np.searchsorted(np.cumsum(rising), _SLACK_LEFT_OUT * slack.sum()), len(rising) - 1)]
    return np.asarray((slack >= least) & (slack > 0))


def _shrinking(branch: Branch, polytope: Polytope, extents: Extents, slack: Slack) -> float:
    """Estimates the share of the slack that another round would take off."""
    is_skipped = branch.are_due.copy()
    is_skipped[extents.neurons] = False
    skipped, weights = slack.total @ is_skipped / (slack.total.sum() + 1e-300), slack.total[extents.neurons]
    if not weights.sum() > 0:
        return float(skipped)
    probes = np.searchsorted(np.cumsum(weights), (np.arange(_PROBES) + 0.5) / _PROBES * weights.sum())
    slopes = extents.slopes[probes]
    rows = np.column_stack([np.concatenate([slopes, -slopes]), np.zeros(2 * _PROBES)])
    before = np.einsum("ij,ij->i", slopes, extents.highest[probes] - extents.lowest[probes])
    after = polytope.maximise(rows).values.reshape(2, -1).sum(axis=0)
    return float(np.mean(np.nan_to_num((before - after) / (before + 1e-300), posinf=0))) + float(skipped) / 2


def _is_true(gates: Gates, atoms: Flags) -> bool:
    wires = np.append(atoms, np.zeros(len(gates.is_and), bool))
    for gate, is_and in enumerate(gates.is_and):
        parts = wires[gates.wires[gates.starts[gate] : gates.starts[gate + 1]]]
        wires[len(atoms) + gate] = parts.all() if is_and else parts.any()
    return bool(wires[-1])
