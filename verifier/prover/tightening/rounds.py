"""One round on a branch: bounds the neurons that matter, then the atoms, and decides how to go on."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from verifier.core.certificate import codes
from verifier.core.certificate.compiled.facts import RELU
from verifier.jit.simd import LANES
from verifier.prover.bounds.logic import IRRELEVANT
from verifier.prover.falsification.points import new_point_batch, score_points
from verifier.prover.gates import truth_of_wires
from verifier.prover.problem import Problem
from verifier.prover.tightening import semidefinite, splitting
from verifier.prover.tightening.atoms import OpenAtoms, bound_atoms, roles_of
from verifier.prover.tightening.branch import Branch
from verifier.prover.tightening.joint import tighten_by_groups
from verifier.prover.tightening.missed_splits import ERROR_ROOM, MissedSplits
from verifier.prover.tightening.neurons import Extents, are_unstable, tighten_neurons
from verifier.prover.tightening.planes import find_subnetworks
from verifier.prover.tightening.sensitivities import find_sensitivities
from verifier.prover.tightening.simplex import Polytope
from verifier.prover.tightening.slack import NeuronSlack, attribute_slack
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.numerics import NOT_ZERO

# Tuning: no verdict's soundness depends on these.
_SLACK_LEFT_OUT = 0.004
"""The next round passes over the neurons that together have this share of the slack."""
_WORTH_ANOTHER_ROUND = 0.12
"""No split is made if the new cuts take this share off the widths of the neurons with much slack."""
_PROBES = 16
"""That share is estimated from so many of them."""
_MOST_ROUNDS, _MOST_LEVELS = 12, 400
_ATOM_LEVELS, _ATOM_STRIDE = 6, 3
"""Below the first levels, only some splits may follow an atom's row. Those could go on for ever."""
_PLANE_LEVELS = 24
"""Below so many splits, atoms get no planes. A limit that is met nearly exactly needs splits at kinks."""
_GROUPED_SHARE = 0.01
"""A neuron gets a multi-neuron bound if earlier relaxations give it this share of the slack."""


class RoundOutcome(Enum):
    """How a round ends: the branch is empty, needs another round, is to be split, or cannot be helped."""

    CLOSED = auto()
    AGAIN = auto()
    SPLIT = auto()
    STUCK = auto()


class RoundResult(NamedTuple):
    """A round's outcome, with the split that it has chosen."""

    outcome: RoundOutcome
    split: splitting.SplitStep | None = None
    incumbent: Floats | None = None
    """The lead's highest point, followed by its score."""


class Rounds:
    """Runs rounds on the branches of one problem. It keeps nothing from one round to the next."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._batch = problem, new_point_batch(problem.net, problem.gates)
        self._subnetworks, self._scores = find_subnetworks(problem.layers), np.empty((2, 1))

    def _values_at(self, point: Floats) -> Floats:
        score_points(self._problem.net, self._problem.gates, self._batch, point[None].copy(), self._scores)
        return self._batch.values[:, 0]

    @np.errstate(all="ignore")
    def run(self, branch: Branch, level: int, turn: int) -> RoundResult:
        """Tightens a branch that lies below `level` splits, and has had `turn` rounds since the last."""
        problem, checker = self._problem, branch.checker
        extents, subnetworks = self._bound_neurons(branch), self._subnetworks if level < _PLANE_LEVELS else {}
        if checker.is_empty or (known := bound_atoms(branch, subnetworks, self._values_at)) is None:
            return RoundResult(RoundOutcome.CLOSED)
        point, values = known.point, self._values_at(known.point)[problem.net.first_atom :]
        incumbent = np.append(point, self._scores.min())
        missed = MissedSplits(branch, self._batch.saved[:, 0])
        sensitivities, of_planes, errors, is_tight = find_sensitivities(branch, known, values, missed)
        slack = attribute_slack(checker, problem.layers, extents, np.abs(sensitivities), of_planes)
        branch.are_due, branch.rounds = _largest(slack.total), branch.rounds + 1
        for plane in branch.planes.values():
            branch.are_due[plane.subnetwork.read] = True
        is_loose = slack.total - slack.of_inputs > _GROUPED_SHARE * slack.total.sum()
        branch.sides = np.sign(sensitivities) * (is_loose & (checker.arrays.activation != RELU))

        if split := splitting.at_value(problem.domain, point):
            return RoundResult(RoundOutcome.SPLIT, split, incumbent)
        is_within_errors = is_tight and truth_of_wires(problem.gates, values + ERROR_ROOM * errors >= 0)[-1]
        if not is_within_errors and level < _MOST_LEVELS:
            if turn < _MOST_ROUNDS and missed.cut_off(point):
                return RoundResult(RoundOutcome.AGAIN, None, incumbent)
            polytope = branch.polytope()
            may_follow_atom = level < _ATOM_LEVELS or level % _ATOM_STRIDE == 0
            if may_follow_atom and (split := splitting.where_atoms_can_hold(branch, polytope, known)):
                return RoundResult(RoundOutcome.SPLIT, split, incumbent)
            if turn < _MOST_ROUNDS and _shrinking(branch, polytope, extents, slack) > _WORTH_ANOTHER_ROUND:
                return RoundResult(RoundOutcome.AGAIN, None, incumbent)
            if semidefinite.is_promising(branch, known.excess, values[known.lead]):
                branch.due_lead = np.array([known.lead, known.excess, values[known.lead]])
                return RoundResult(RoundOutcome.AGAIN, None, incumbent)
            if split := self._split(branch, polytope, known, extents, slack, values):
                return RoundResult(RoundOutcome.SPLIT, split, incumbent)
        # The errors date from the last interval pass, and may be smaller now.
        is_fresh, branch.rounds = branch.rounds == 1, 0
        return RoundResult(RoundOutcome.STUCK if is_fresh else RoundOutcome.AGAIN, None, incumbent)

    def _bound_neurons(self, branch: Branch) -> Extents:
        """Bounds the neurons that are due, layer by layer, and then drops the cuts that no bound used."""
        checker, layers, cuts = branch.checker, self._problem.layers, branch.cuts
        if self._problem.domain.discrete:
            checker.take(
                [*(word for cut in cuts for word in (codes.CLIP, cut)), codes.VALUES], (), len(cuts) + 1
            )
        polytope, nothing = branch.polytope(), np.zeros((0, layers.inputs))
        parts = [
            Extents(cuts[:0], nothing, nothing, nothing, np.zeros(0), np.zeros((0, len(cuts)), np.int64))
        ]
        is_pivot = np.zeros(len(branch.are_due), bool)
        is_pivot[[i for read, _, _ in self._subnetworks.values() for i in read]] = True
        is_due = branch.are_due & (is_pivot | are_unstable(checker))
        for layer in (*layers.hidden, layers.output):
            if not branch.rounds:
                checker.take([codes.LAYER_INTERVALS, layer.start - layers.inputs, layer.size])
                is_due = is_pivot | are_unstable(checker)
            neurons = layer.start + np.flatnonzero(is_due[layer.start : layer.start + layer.size])
            if len(loose := neurons[branch.sides[neurons] != 0][:LANES]):
                tighten_by_groups(branch, loose, branch.sides[loose])
            if len(neurons) and not checker.is_empty:
                parts.append(tighten_neurons(checker, polytope, cuts, neurons))
        extents = Extents._make(map(np.concatenate, zip(*parts, strict=True)))
        uses = extents.uses.sum(axis=0)
        if branch.rounds:
            goals = checker.gates.in_goal & (roles_of(branch) != IRRELEVANT)
            uses += np.count_nonzero(polytope.maximise(checker.facts.atom_rows[goals]).multiples, axis=0)
        branch.drop_unused(uses)
        return extents

    def _split(
        self,
        branch: Branch,
        polytope: Polytope,
        known: OpenAtoms,
        extents: Extents,
        slack: NeuronSlack,
        values: Floats,
    ) -> splitting.SplitStep | None:
        """Splits an input or a neuron with much slack, else the widest direction, else a false atom's row."""
        if split := splitting.at_input(branch, slack.total) or splitting.at_neuron(branch, slack.total):
            return split
        directions = [splitting.widest_direction(extents, slack.of_inputs)] if len(extents.neurons) else []
        rows = branch.checker.facts.atom_rows
        directions += [*rows[(values < 0) & (known.roles != IRRELEVANT), :-1]]
        halves = (splitting.halving(branch, polytope, direction, known.point) for direction in directions)
        return next(filter(None, halves), None)


def _largest(slack: Floats) -> Flags:
    """Marks the variables that together have all but a small share of the slack."""
    rising = np.sort(slack)
    least = rising[min(np.searchsorted(np.cumsum(rising), _SLACK_LEFT_OUT * slack.sum()), len(rising) - 1)]
    return np.asarray((slack >= least) & (slack > 0))


def _shrinking(branch: Branch, polytope: Polytope, extents: Extents, slack: NeuronSlack) -> float:
    """Estimates the share of the slack that another round would take off."""
    is_skipped = branch.are_due.copy()
    is_skipped[: branch.checker.arrays.inputs] = is_skipped[extents.neurons] = False
    skipped, weights = slack.total @ is_skipped / (slack.total.sum() + NOT_ZERO), slack.total[extents.neurons]
    if not weights.sum() > 0:
        return float(skipped)
    probes = np.searchsorted(np.cumsum(weights), (np.arange(_PROBES) + 0.5) / _PROBES * weights.sum())
    slopes = extents.slopes[probes]
    rows = np.column_stack([np.concatenate([slopes, -slopes]), np.zeros(2 * _PROBES)])
    before = np.einsum("ij,ij->i", slopes, extents.highest[probes] - extents.lowest[probes])
    after = polytope.maximise(rows).values.reshape(2, -1).sum(axis=0)
    return (
        float(np.mean(np.nan_to_num((before - after) / (before + NOT_ZERO), posinf=0))) + float(skipped) / 2
    )
