"""Refutes an atom together with the required ones, and with the phases of one layer's ReLUs in small groups.

Required atoms are zero or more, so any multiples of them may be added (Lagrangian relaxation). In the sum,
what the atoms share cancels before it is relaxed. `prover.bounds.multi_neuron` describes the groups.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from verifier.core.certificate import codes
from verifier.core.certificate.compiled.facts import RELU, CheckerWorkspace, Facts, StatementArrays
from verifier.core.certificate.compiled.multi_neuron import (
    add_to_group,
    back_substitute_partly,
    rows_of_patterns,
)
from verifier.jit.decorators import kernel
from verifier.jit.simd import LANES
from verifier.prover.tightening.branch import Branch
from verifier.prover.tightening.checker import Checker
from verifier.prover.tightening.neurons import shortened
from verifier.prover.tightening.simplex import Polytope
from verifier.prover.tightening.slack import relaxation_gaps
from verifier.prover.tightening.tuning import TunedRows, Tuning
from verifier.runtime.arrays import Floats, Indices

# Tuning: no verdict's soundness depends on these.
_MIXTURES = np.array([[0, 0], [1, 0], [0.6, 0], [0, 0.3], [0, 0.6], [0, 1], [0.5, 0.3], [0.5, 0.6]])
"""Of the two guesses at the multiples."""
_GROUP_SIZE, _NEURON_GROUP_SIZE = 5, 4
_FEWEST_RELUS, _MOST_RELUS = 10, 1000
_USUAL_GAIN, _MOST_GAIN = 0.6, 0.8
"""What groups take off a bound, as a share of their layer's slack."""
_TRIAL_STRIDE = 4
"""One group in so many is tried first."""
_TRIAL_EXCESS = 0.06
"""The others follow only if those miss their part of the limit by less than this share of the slack."""
_UNGROUPED_SLACK = 0.02
"""The ReLUs that together have this share of the slack join no group."""


def refute_jointly(branch: Branch, atom: int, guesses: Sequence[Floats]) -> bool:
    """Tells whether the atom is now false. Each guess has a multiple of each atom."""
    checker, polytope, facts = branch.checker, branch.polytope(), branch.checker.facts
    is_usable = (facts.low[checker.arrays.first_atom :] >= 0) & (np.arange(len(facts.atom_rows)) != atom)
    variable, multiples = checker.arrays.first_atom + atom, _MIXTURES @ np.array(guesses) * is_usable
    batch = TunedRows(checker, np.full(LANES, variable), 1.0, multiples)
    bounds, rows, gaps = batch.optimise(polytope), batch.rows(), relaxation_gaps(checker)
    if bounds.min() < 0:
        words, numbers = batch.tuning(lane := int(bounds.argmin()), gaps).operands()
        terms, multiples = checker.terms(branch.cuts, polytope.maximise(rows[[lane]]).multiples)
        checker.take(np.concatenate([[codes.ATOM, atom], words, terms]), np.append(numbers, multiples))
    elif checker.layers.hidden:
        layers = [_loosest_layer(checker, batch, lane, gaps) for lane in range(LANES)]
        slack = np.array([layer.slack.sum() for layer in layers])
        lane = int((bounds - _USUAL_GAIN * slack).argmin())
        if bounds[lane] < _MOST_GAIN * slack[lane]:
            groups = _Groups(branch, variable, 1.0, batch.tuning(lane, gaps), layers[lane], _GROUP_SIZE)
            groups.take_if_below(polytope, 0.0, [codes.MULTI_NEURON, atom])
    return bool(facts.is_false[atom])


def tighten_by_groups(branch: Branch, neurons: Indices, signs: Floats) -> None:
    """Lowers the bound on each neuron's pre-activation times its sign. There are at most `LANES`."""
    checker, polytope = branch.checker, branch.polytope()
    batch, gaps = TunedRows(checker, neurons, signs), relaxation_gaps(checker)
    batch.optimise(polytope)
    batch.rows()
    for lane, (neuron, sign) in enumerate(zip(neurons.tolist(), signs.tolist(), strict=True)):
        layer = _loosest_layer(checker, batch, lane, gaps)
        known = checker.facts.high[neuron] if sign > 0 else -checker.facts.low[neuron]
        groups = _Groups(branch, neuron, sign, batch.tuning(lane, gaps), layer, _NEURON_GROUP_SIZE)
        groups.take_if_below(
            polytope, known, [codes.NEURON_BY_GROUPS, neuron - checker.arrays.inputs, sign > 0]
        )


class _Layer(NamedTuple):
    start: int
    slack: Floats
    """[neuron]: what its upper line adds to a bound, if it is a ReLU."""


def _loosest_layer(checker: Checker, batch: TunedRows, lane: int, gaps: Floats) -> _Layer:
    slack = np.maximum(batch.lines.coefficients[:, lane], 0) * gaps * (checker.arrays.activation == RELU)
    layers = checker.layers.hidden
    layer = layers[int(np.add.reduceat(slack, [layer.start for layer in layers]).argmax())]
    return _Layer(layer.start, slack[layer.start : layer.start + layer.size])


class _Groups:
    """A multi-neuron bound. ReLUs are grouped in order of their slack, which sets each group's share."""

    def __init__(
        self, branch: Branch, variable: int, sign: float, tuning: Tuning, layer: _Layer, size: int
    ) -> None:
        self._branch = branch
        self._variable = variable
        self._sign = sign
        self._tuning = tuning
        self._layer = layer
        order = np.argsort(-layer.slack, kind="stable")
        count = (
            np.searchsorted(np.cumsum(layer.slack[order]), (1 - _UNGROUPED_SLACK) * layer.slack.sum()) + size
        )
        self._members = order[: min(count, len(order), _MOST_RELUS) // size * size].reshape(-1, size)

    def take_if_below(self, polytope: Polytope, limit: float, heading: list[int]) -> None:
        """Takes the proof step, which begins with these words, if its bound will be below the limit."""
        checker, members, (first, slack) = self._branch.checker, self._members, self._layer
        if members.size < _FEWEST_RELUS:
            return
        ends = np.cumsum(slack[members].sum(axis=1))
        parts = 1 + np.diff(np.rint(ends / ends[-1] * (codes.GROUP_PARTS - len(ends))), prepend=0).astype(
            np.int64
        )
        shares, worst = parts / codes.GROUP_PARTS, np.zeros(len(parts))
        multiples = np.zeros((len(parts), 2 ** members.shape[1], len(polytope.cuts)))
        is_trial = np.arange(len(parts)) % _TRIAL_STRIDE == 1
        for chosen in map(np.flatnonzero, (is_trial, ~is_trial)):
            optima = polytope.maximise(self._rows(first + members[chosen], shares[chosen]))
            worst[chosen] = optima.values.reshape(len(chosen), -1).max(axis=1)
            multiples[chosen] = optima.multiples.reshape(len(chosen), *multiples.shape[1:])
            if not worst[is_trial].sum() < (limit + _TRIAL_EXCESS * slack.sum()) * shares[is_trial].sum():
                return
        if worst.sum() < limit:
            tuned, numbers = self._tuning.operands()
            words: list[Indices | list[int]] = [heading, tuned, [first - checker.arrays.inputs]]
            all_numbers = [numbers]
            for group, part, of_patterns in zip(members, parts, shortened(multiples), strict=True):
                terms, numbers = checker.terms(self._branch.cuts, of_patterns)
                words += [[part - 1, len(group)], group, terms]
                all_numbers.append(numbers)
            checker.take(np.concatenate(words), np.concatenate(all_numbers))

    def _rows(self, groups: Indices, shares: Floats) -> Floats:
        """Returns the row of each pattern of each group, nearly as the checker will make it."""
        checker, multiples = self._branch.checker, self._tuning.multiples
        arrays, facts, work = checker.arrays, checker.trial_facts, checker.trial_work
        facts.buffer[:] = checker.facts.buffer
        self._tuning.apply(facts)
        added = arrays.first_atom + np.flatnonzero(multiples)
        work.tuned[: 1 + len(added)] = [len(added), *added]
        work.split_multipliers[arrays.first_atom :] = multiples
        rows = np.empty((len(groups) << groups.shape[1], arrays.inputs + 1))
        _pattern_rows(
            arrays, facts, work, self._variable, self._sign, self._layer.start, groups, shares, rows
        )
        return rows


@kernel
def _pattern_rows(
    arrays: StatementArrays,
    facts: Facts,
    work: CheckerWorkspace,
    variable: int,
    sign: float,
    first: int,
    groups: Indices,
    shares: Floats,
    rows: Floats,
) -> None:
    """Writes a row for each activation pattern of each group, with the checker's own routines."""
    back_substitute_partly(arrays, facts, work, variable, sign, first)
    row, size = 0, groups.shape[1]
    for k in range(len(groups)):
        for position in range(size):
            add_to_group(arrays, work, position, groups[k, position])
        for pattern in range(0, 1 << size, LANES):
            rows_of_patterns(arrays, facts, work, work.neurons[:size], first, shares[k], pattern)
            for lane in range(LANES):
                for j in range(rows.shape[1]):
                    rows[row, j] = work.rows[lane, j]
                row += 1
