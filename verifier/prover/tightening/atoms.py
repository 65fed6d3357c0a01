"""Bounds the atoms on a polytope. Those below zero are refuted, and the required ones become cuts."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from verifier.core.certificate import codes
from verifier.core.query.circuit import Gates
from verifier.jit.decorators import kernel
from verifier.jit.simd import LANES
from verifier.prover.bounds.logic import IRRELEVANT, POSSIBLE, REQUIRED, assign_roles
from verifier.prover.tightening.branch import FREE, Branch
from verifier.prover.tightening.joint import refute_jointly
from verifier.prover.tightening.planes import Subnetwork, lowest_plane
from verifier.prover.tightening.simplex import Optima, Polytope
from verifier.prover.tightening.slack import relaxation_gaps
from verifier.prover.tightening.tuning import RATES, TunedRows
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.numerics import NOT_ZERO

_NO_TUNING = np.zeros(1, np.int64), np.zeros(0)

# Tuning: no verdict's soundness depends on these.
_MOST_TUNED_REQUIRED, _MOST_TUNED_POSSIBLE = 23, 8
_OPPOSED_WEIGHT = 0.5
"""A cut that is too loose to be active still gets this share of the multiple that it would have alone."""
_MOST_DISJUNCTS = 40
_LEAST_CUT_OFF = 0.02
"""A disjunctive cut must take this share off its row's range."""
_ROOM = 0.001
"""It stays this share of that range clear of the atoms, so that the checker can refute them beyond it."""
_LEAST_DEPTH = 1e-7
"""A row becomes a cut if it falls below zero by this share of its variation over the box."""


class OpenAtoms(NamedTuple):
    """What is known of the atoms of a branch that could not be closed."""

    roles: Indices
    """[atom]: `REQUIRED`, `POSSIBLE` or `IRRELEVANT`."""
    lead: int
    """The one that branching tries to refute."""
    point: Floats
    """Where its row is highest."""
    excess: float
    """The row's value there, which must fall below zero."""
    active: Floats
    """[atom]: the multiples of its cuts in the lead's bound."""
    opposed: Floats
    """[atom]: the multiple of a required atom's row that takes most off the slope of the lead's."""

    @property
    def weights(self) -> Floats:
        """[atom]: how much the lead's bound depends on each one's."""
        weights = np.maximum(self.active, _OPPOSED_WEIGHT * self.opposed)
        weights[self.lead] = 1
        return weights


def roles_of(branch: Branch) -> Indices:
    """Tells for each atom whether it is required, possible or irrelevant in this branch."""
    checker = branch.checker
    roles = np.empty(len(checker.facts.is_false), np.int64)
    _assign_roles(checker.gates, checker.facts.is_false != 0, roles)
    return roles[: len(checker.gates.strict)]


@kernel
def _assign_roles(gates: Gates, refuted: Flags, roles: Indices) -> None:
    assign_roles(gates, refuted, roles)


def bound_atoms(
    branch: Branch, subnetworks: Mapping[int, Subnetwork], values_at: Callable[[Floats], Floats]
) -> OpenAtoms | None:
    """Bounds, tunes and refutes the atoms of a branch, and returns None if that leaves it empty.

    `values_at` computes each variable's value at a point.
    """
    checker, first = branch.checker, branch.checker.arrays.first_atom
    relevant = np.flatnonzero(roles_of(branch) != IRRELEVANT).tolist()
    atoms = [atom for atom in relevant if atom not in subnetworks or not branch.rounds]
    checker.take([word for atom in atoms for word in (codes.ATOM, atom, 0, 0)], (), len(atoms))
    if (before := _cut_and_refute(branch, atoms, {})) is None:
        return None
    if local := [atom for atom in subnetworks if before.roles[atom] != IRRELEVANT]:
        values = values_at(before.point)
        branch.planes = {
            first + atom: lowest_plane(checker, atom, subnetworks[atom], values) for atom in local
        }
    tunings, gaps = dict.fromkeys(local, _NO_TUNING), relaxation_gaps(checker)
    for batch in _tuned(branch, before):
        for lane, atom in enumerate((batch.variables - first).tolist()):
            tunings[atom] = batch.tuning(lane, gaps).operands()
    for atom, tuning in tunings.items():
        _take_atom(branch, atom, tuning, np.zeros((1, len(branch.cuts))))
    known = _cut_and_refute(branch, [*tunings], tunings)
    if known is not None and _cut_by_disjunctions(branch, known, tunings):
        known = _cut_and_refute(branch, [], tunings)
    while (
        known is not None
        and not branch.planes
        and refute_jointly(branch, known.lead, [known.active, known.opposed])
    ):
        known = _cut_and_refute(branch, [], tunings)
    return known


def _cut_by_disjunctions(
    branch: Branch, known: OpenAtoms, tunings: dict[int, tuple[Indices, Floats]]
) -> bool:
    """Adds cuts that hold wherever any atom of a disjunction does (Balas 1979). Tells whether there were any.

    Each is one atom's row, lowered until the polytope beyond it meets none of them.
    """
    checker, rows, cuts = branch.checker, branch.checker.facts.atom_rows, 0

    def refute(atoms: Indices) -> None:
        optima = branch.polytope().maximise(rows[atoms])
        for k, atom in enumerate(atoms.tolist()):
            _take_atom(branch, atom, tunings.get(atom, _NO_TUNING), optima.multiples[[k]])
        checker.take([codes.NARROW])

    for part in (checker.gates.in_goal, ~checker.gates.in_goal):
        atoms, polytope = np.flatnonzero((known.roles == POSSIBLE) & part), branch.polytope()
        if not 0 < len(atoms) <= _MOST_DISJUNCTS or any(
            checker.arrays.first_atom + atom in branch.planes for atom in atoms
        ):
            continue
        values, points, _ = polytope.maximise(rows[atoms])
        first = int(values.argmax())
        farthest = int((points @ rows[atoms[first], :-1]).argmin())
        chosen = rows[atoms[[first, farthest]]]
        directions = np.array([chosen[0], chosen.mean(axis=0), chosen[1]])
        lowest = -polytope.maximise(-directions).values
        ends = -np.max(
            [polytope.with_cuts(rows[[atom]]).maximise(-directions).values for atom in atoms], axis=0
        )
        ranges = polytope.maximise(directions).values - lowest
        useful = np.flatnonzero((ends - lowest > _LEAST_CUT_OFF * ranges) & (ends < np.inf))
        for k in useful[:1] if first == farthest else useful:
            beyond = -directions[k]
            beyond[-1] += ends[k] - _ROOM * ranges[k]
            [place] = branch.new_cuts(atoms[[first]])
            is_cut = checker.cut_off([codes.SPLIT_ROW, place], beyond, partial(refute, atoms))
            if is_cut:
                cuts += 1
            else:
                branch.sources[place] = FREE
    return cuts > 0


def _take_atom(branch: Branch, atom: int, tuning: tuple[Indices, Floats], multiples: Floats) -> None:
    """Has the checker bound an atom, by its plane if it has one, with these multiples of the cuts."""
    checker = branch.checker
    parts = [tuning, checker.terms(branch.cuts, multiples)]
    if plane := branch.planes.get(checker.arrays.first_atom + atom):
        parts.insert(0, plane.operands(checker))
    words, numbers = zip(*parts, strict=True)
    checker.take(
        np.concatenate([[codes.CELLS if plane else codes.ATOM, atom], *words]), np.concatenate(numbers)
    )


def _cut_and_refute(
    branch: Branch, renewed: list[int], tunings: dict[int, tuple[Indices, Floats]]
) -> OpenAtoms | None:
    """Makes cuts of the new rows of required atoms, and refutes what it can, until no more are required."""
    checker = branch.checker
    rows = branch.checker.facts.atom_rows
    is_new = np.zeros(len(branch.checker.gates.strict), bool)
    is_new[renewed] = True
    while True:
        checker.take([codes.NARROW])
        if checker.is_empty:
            return None
        roles, polytope = roles_of(branch), branch.polytope()
        if len(fresh := np.flatnonzero(is_new & (roles == REQUIRED))):
            depths = polytope.maximise(-rows[fresh]).values / (polytope.variations(rows[fresh]) + NOT_ZERO)
            branch.keep(fresh[np.argsort(-depths, kind="stable")[: np.count_nonzero(depths > _LEAST_DEPTH)]])
            is_new[fresh], polytope = False, branch.polytope()
        live = np.flatnonzero(roles != IRRELEVANT)
        if not len(live):
            live = np.zeros(1, np.int64)  # The circuit is true everywhere.
        optima = polytope.maximise(rows[live])
        if optima.values.min() == -np.inf:
            words, numbers = checker.terms(branch.cuts, optima.multiples[[optima.values.argmin()]])
            checker.take(np.append(codes.SUM, words), numbers)
        for k in np.flatnonzero((optima.values < 0) & (optima.values > -np.inf)).tolist():
            _take_atom(branch, live[k], tunings.get(live[k], _NO_TUNING), optima.multiples[[k]])
        if checker.is_empty:
            return None
        if not (checker.facts.is_false[live] * (roles[live] != IRRELEVANT)).any():
            return _open_atoms(branch, polytope, roles, live, optima)


def _open_atoms(
    branch: Branch, polytope: Polytope, roles: Indices, live: Indices, optima: Optima
) -> OpenAtoms:
    """Chooses the lead, and weighs the other atoms for it.

    The lead is the goal's required atom that is nearest to false. Without one, it is the possible atom that
    is farthest from false.
    """
    rows, are_required = branch.checker.facts.atom_rows, roles[live] == REQUIRED
    values = np.maximum(optima.values, 0)
    in_goal = branch.checker.gates.in_goal[live]
    k = np.lexsort([np.where(are_required, -values, values), are_required, in_goal])[-1]
    scaled = rows[:, :-1] * polytope.widths
    opposed = np.maximum(-(scaled @ scaled[live[k]]), 0) / ((scaled**2).sum(axis=1) + NOT_ZERO)
    sources, active = branch.sources[branch.cuts], np.zeros(len(rows))
    np.add.at(active, sources[sources >= 0], optima.multiples[k, sources >= 0])
    return OpenAtoms(
        roles, int(live[k]), optima.points[k], float(values[k]), active, opposed * (roles == REQUIRED)
    )


def _tuned(branch: Branch, known: OpenAtoms) -> list[TunedRows]:
    """Tunes the slopes of the atoms that matter, and returns their rows.

    The lead and some other possible atoms are each tuned at their own highest point. The required atoms that
    serve as cuts are tuned at the lead's.
    """
    checker, polytope, rows = branch.checker, branch.polytope(), branch.checker.facts.atom_rows
    importance = known.weights * polytope.variations(np.where(known.weights[:, None] > 0, rows, 0))
    importance[known.lead] = 0
    count = min(np.count_nonzero(importance), _MOST_TUNED_REQUIRED)
    required = np.argsort(-importance, kind="stable")[:count]
    possible = np.flatnonzero((known.roles == POSSIBLE) & (np.arange(len(rows)) != known.lead))
    if len(possible) > _MOST_TUNED_POSSIBLE:
        highest = polytope.maximise(rows[possible]).values
        possible = possible[np.argsort(-highest, kind="stable")[:_MOST_TUNED_POSSIBLE]]
    atoms, aims = np.concatenate([[known.lead], possible, required]), 1 + len(possible)
    parts = [slice(first, first + LANES) for first in range(0, len(atoms), LANES)]
    batches = [
        TunedRows(checker, checker.arrays.first_atom + atoms[part], planes=branch.planes) for part in parts
    ]
    best, choices = np.inf, [batch.lines.choices for batch in batches]
    for rate in (*RATES, 0):
        tuned = np.concatenate([batch.rows() for batch in batches])
        narrowed = polytope.with_cuts(tuned[aims:]) if len(required) else polytope
        values, points, _ = narrowed.maximise(tuned[:aims])
        if values[0] < 0 and (values.max() < 0 or known.roles[known.lead] == REQUIRED):
            return batches
        if max(values[0], 0) <= best:
            best, choices = max(values[0], 0), [batch.lines.choices.copy() for batch in batches]
        points = np.concatenate([points, points[[0] * len(required)]])
        for batch, part in zip(batches, parts, strict=True) if rate else ():
            batch.descend(points[part], rate)
    for batch, chosen in zip(batches, choices, strict=True):
        batch.lines.choices[:] = chosen
        batch.rows()
    return batches
