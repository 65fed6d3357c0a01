"""The proof rules: one function for each, in one table, as in Carcara (Andreotti et al. 2023).

A rule takes a branch that is not known to be empty, which it may change, and returns the branches that
replace it. Whatever its operands are, each counterexample of the branch is in one of those, and their facts
are true. So once no branch is left, there is no counterexample.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from flint import fmpq

from verifier.core.certificate import codes
from verifier.core.certificate.format import ExactProof, RejectedError
from verifier.core.certificate.reference.bounds import BackSubstituted, back_substitute, upper_bound
from verifier.core.certificate.reference.branch import ONE, ZERO, Branch, Line, clipped, hull, intersection
from verifier.core.certificate.reference.cells import constant_of_plane
from verifier.core.certificate.reference.exact import check_exact_proof
from verifier.core.certificate.reference.intervals import bound_by_intervals, bound_univariate, require_bounds
from verifier.core.certificate.reference.operands import (
    BoundHints,
    Cells,
    NeuronGroup,
    NeuronHints,
    OperandReader,
    Quadratic,
    Slopes,
    Tuning,
)
from verifier.core.certificate.reference.quadratic import highest_sum
from verifier.core.certificate.reference.relaxation import relax, relax_plainly
from verifier.core.network.activations import Activation
from verifier.core.network.rationals import to_number


def close(branch: Branch) -> list[Branch]:
    """Ends a branch. Only an empty one may end, and no rule is applied to that."""
    raise RejectedError("the leaf's bounds do not rule out a counterexample")


def split(branch: Branch, variable: int, is_upper_first: bool, cut: int | None, point: fmpq) -> list[Branch]:
    """Splits an input or a neuron's z at a point. The two sides cover the branch.

    Where `z >= point`, any row above `z - point` is zero or more, and so is a cut; likewise below.
    A step or a ceiling jumps just above a point, so it leaves the point itself to the lower side.
    """
    require_bounds(branch, variable)
    statement, upper, lower = branch.statement, branch, branch.duplicate()
    if cut is not None:
        for side, sign in ((upper, ONE), (lower, -ONE)):
            bound = back_substitute(side, {variable: sign}, constant=-sign * point)
            side.cuts[cut] = bound.row(statement.inputs)
    if statement.activations[variable] in (Activation.STEP, Activation.CEIL):
        upper.exceeds[variable] = max(point, upper.exceeds.get(variable, point))
    upper.tighten(variable, low=point)
    lower.tighten(variable, high=point)
    for side in (upper, lower):
        if variable >= statement.inputs and not side.is_empty:
            relax_plainly(side, variable)
    return [upper, lower] if is_upper_first else [lower, upper]


def split_row(branch: Branch, cut: int, row: list[fmpq]) -> list[Branch]:
    """Splits at a hyperplane. At every point, the row or its negative is zero or more."""
    upper, lower = branch, branch.duplicate()
    upper.cuts[cut], lower.cuts[cut] = row, [-a for a in row]
    return [upper, lower]


def intervals(branch: Branch) -> list[Branch]:
    """Bounds every e and z by interval arithmetic, and makes the relaxations plain."""
    return layer_intervals(branch, range(branch.statement.inputs, branch.statement.atoms.stop))


def layer_intervals(branch: Branch, variables: range) -> list[Branch]:
    """Does so for some variables. Those before them keep their relaxations."""
    require_bounds(branch, variables.start - 1)
    bound_by_intervals(branch, variables)
    return [branch]


def clip(branch: Branch, cut: int) -> list[Branch]:
    """Shrinks the box to where a cut is zero or more, as it is at every counterexample."""
    branch.shrink_to(clipped(branch.box, branch.cuts[cut]))
    return [branch]


def values(branch: Branch) -> list[Branch]:
    """Shrinks each discrete input's range to the values that it can take in it."""
    for j, options in branch.statement.domain.discrete.items():
        if inside := [value for value in map(to_number, options) if branch.low[j] <= value <= branch.high[j]]:
            branch.tighten(j, min(inside), max(inside))
        else:
            branch.is_empty = True
    return [branch]


def neurons(branch: Branch, hints: dict[int, NeuronHints], slopes: dict[int, Slopes]) -> list[Branch]:
    """Bounds each neuron's z and -z by back-substitution, and then draws its lines on the new range."""
    require_bounds(branch, *hints)
    for i, (above, below) in hints.items():
        high = upper_bound(branch, back_substitute(branch, {i: ONE}), above)
        low = -upper_bound(branch, back_substitute(branch, {i: -ONE}), below)
        branch.tighten(i, low, high)
        if branch.is_empty:
            return [branch]
    return _with_lines(branch, slopes)


def univariate(branch: Branch, slopes: dict[int, Slopes]) -> list[Branch]:
    """Bounds each z as a function of one variable, and then draws its lines on the new range."""
    require_bounds(branch, *slopes)
    for i in slopes:
        bound_univariate(branch, i)
        if branch.is_empty:
            return [branch]
        if i in branch.statement.atoms:
            _with_atom_at_most(branch, i, branch.high[i])
    return _with_lines(branch, slopes)


def atom(branch: Branch, variable: int, tuning: Tuning, hints: BoundHints) -> list[Branch]:
    """Stores a row above an atom's z. The atom is false if z is negative throughout."""
    require_bounds(branch, variable, *tuning.variables)
    bound = back_substitute(_tuned(branch, tuning), _with_multipliers(variable, ONE, tuning))
    branch.atom_rows[variable] = bound.row(branch.statement.inputs)
    return _with_atom_at_most(branch, variable, upper_bound(branch, bound, hints))


def atom_by_cells(
    branch: Branch, variable: int, cells: Cells, tuning: Tuning, hints: BoundHints
) -> list[Branch]:
    """Does the same, but back-substitutes a plane that lies above z."""
    require_bounds(branch, variable, *tuning.new_slopes, *tuning.split_multipliers)
    constant = constant_of_plane(branch, variable, cells)
    bound = back_substitute(_tuned(branch, tuning), tuning.split_multipliers, cells.slopes, constant)
    branch.atom_rows[variable] = bound.row(branch.statement.inputs)
    return _with_atom_at_most(branch, variable, upper_bound(branch, bound, hints))


def multi_neuron(
    branch: Branch, variable: int, tuning: Tuning, first: int, groups: list[NeuronGroup]
) -> list[Branch]:
    """Bounds an atom's z by groups of ReLUs."""
    return _with_atom_at_most(
        branch, variable, _bound_by_groups(branch, variable, ONE, tuning, first, groups)
    )


def neuron_by_groups(
    branch: Branch, variable: int, sign: fmpq, tuning: Tuning, first: int, groups: list[NeuronGroup]
) -> list[Branch]:
    """Bounds a neuron's z or -z likewise. Its lines stay valid on the smaller range."""
    most = _bound_by_groups(branch, variable, sign, tuning, first, groups)
    branch.tighten(variable, *((None, most) if sign > 0 else (-most, None)))
    return [branch]


def _bound_by_groups(
    branch: Branch, variable: int, sign: fmpq, tuning: Tuning, first: int, groups: list[NeuronGroup]
) -> fmpq:
    """Bounds `sign * z` by trying each activation pattern of small groups of ReLUs.

    Back-substitution as far as `first` bounds it by a rest R. Wherever it put an upper line `s z + t` for a
    ReLU with coefficient c > 0, it gave away `c * (s z + t - relu(z))`, which may be taken back once. So it
    is at most the sum over the groups of their share of R, less what their members gave away. Each ReLU is
    0 or its z, so a group's term is at most the highest bound on any of its patterns.
    """
    require_bounds(branch, variable, *tuning.variables, *(i for group in groups for i in group.members))
    tuned, activations = _tuned(branch, tuning), branch.statement.activations
    rest = back_substitute(tuned, _with_multipliers(variable, sign, tuning), first=first)
    replaced = [(i, c) for i, c in rest.coefficients.items() if i >= first]
    unclaimed = {i: c for i, c in replaced if activations[i] is Activation.RELU and c > 0}
    total = ZERO
    for share, members, patterns in groups:
        claimed = [(i, unclaimed.pop(i, ZERO), tuned.line(i)) for i in members]
        of_values = {i: share * c for i, c in rest.coefficients.items() if i < first}
        constant = share * rest.constant - sum(c * line.intercept for _, c, line in claimed)
        bounds = []
        for pattern, hints in enumerate(patterns):
            of_z = {i: share * multiplier for i, multiplier in tuning.split_multipliers.items() if i < first}
            for bit, (i, c, line) in enumerate(claimed):
                of_z[i] = of_z.get(i, ZERO) + c * ((pattern >> bit & 1) - line.slope)
            bounds.append(upper_bound(branch, back_substitute(tuned, of_z, of_values, constant), hints))
        total += max(bounds)
    return total


def quadratic(branch: Branch, wire: int, step: Quadratic) -> list[Branch]:
    """Adds up terms that are zero or more wherever a wire is true. It is false if their sum is negative."""
    require_bounds(branch, branch.statement.atoms.stop - 1)
    if not branch.is_empty and highest_sum(branch, step) < 0:
        branch.false_wires.add(wire)
    return [branch]


def narrow(branch: Branch) -> list[Branch]:
    """Gives each wire a box that holds the counterexamples at which it is true. The root is true at all.

    Where an atom is true, its row is zero or more. An `and` is true only in all of its parts' boxes, and an
    `or` only in one of them. A wire that is left without a box is false.
    """
    statement, box, false = branch.statement, branch.box, branch.false_wires
    rows = [*map(branch.atom_row, statement.atoms)]
    boxes = [None if wire in false else clipped(box, row) for wire, row in enumerate(rows)]
    for is_and, parts in statement.gates:
        statement.keep_to_budget()
        if is_and:
            joint = intersection([box, *(boxes[part] for part in parts)])
            for part in 2 * [part for part in parts if part < len(rows)]:
                joint = clipped(joint, rows[part])
        else:
            joint = hull([boxes[part] for part in parts])
        boxes.append(None if len(boxes) in false else joint)
    false.update(wire for wire, wire_box in enumerate(boxes) if wire_box is None)
    branch.shrink_to(boxes[-1])
    return [branch]


def keep(branch: Branch, variable: int, cut: int) -> list[Branch]:
    """Makes an atom's row a cut, and its z zero or more. Each counterexample meets a required atom."""
    if branch.statement.can_be_true(branch.false_wires | {branch.statement.atoms.index(variable)}):
        raise RejectedError("an atom is made a cut, but a counterexample need not meet it")
    require_bounds(branch, variable)
    branch.cuts[cut] = branch.atom_row(variable)
    branch.tighten(variable, low=ZERO)
    return [branch]


def sum_of_cuts(branch: Branch, hints: BoundHints) -> list[Branch]:
    """Bounds the number 0 with the help of cuts. If it is negative at every counterexample, there is none."""
    zero = BackSubstituted({}, ZERO)
    branch.is_empty = upper_bound(branch, zero, hints) < 0
    return [branch]


def exact(branch: Branch, proof: ExactProof) -> list[Branch]:
    """Empties the branch by an exact proof."""
    check_exact_proof(branch, proof)
    branch.is_empty = True
    return [branch]


def radii(branch: Branch, given: list[float]) -> list[Branch]:
    """Sets the radii, which claim nothing."""
    branch.radii = given
    return [branch]


def _tuned(branch: Branch, tuning: Tuning) -> Branch:
    """Checks a tuning (as in alpha,beta-CROWN: Xu et al. 2021, Wang et al. 2021), and returns a copy with it.

    Any slope from 0 to 1 gives a line below a ReLU. A split multiplier times its z must be zero or more, so
    that adding the product cannot lower a sum.
    """
    for i, multiplier in tuning.split_multipliers.items():
        if not (branch.low[i] >= 0 if multiplier > 0 else branch.high[i] <= 0):
            raise RejectedError("a multiple of a pre-activation is added whose sign is not known")
    tuned = branch.duplicate()
    tuned.lines |= {i: (branch.line(i), Line(slope, ZERO)) for i, slope in tuning.lower_slopes.items()}
    for i, slopes in tuning.new_slopes.items():
        relax(tuned, i, slopes)
    return tuned


def _with_multipliers(variable: int, sign: fmpq, tuning: Tuning) -> dict[int, fmpq]:
    return tuning.split_multipliers | {variable: sign + tuning.split_multipliers.get(variable, ZERO)}


def _with_lines(branch: Branch, slopes: dict[int, Slopes]) -> list[Branch]:
    for i, chosen in slopes.items():
        relax(branch, i, chosen)
    return [branch]


def _with_atom_at_most(branch: Branch, variable: int, bound: fmpq) -> list[Branch]:
    if min(bound, branch.high[variable]) < 0:
        branch.false_wires.add(branch.statement.atoms.index(variable))
    return [branch]


class ProofRule(NamedTuple):
    """How one kind of proof step is read, and what it makes of a branch."""

    read_operands: Callable[[OperandReader], tuple[Any, ...]]
    apply: Callable[..., list[Branch]]
    branches: int = 1
    """How many it leaves. Those of an empty branch are empty, so the rule is then not applied."""


RULES = {
    codes.CLOSE: ProofRule(OperandReader.nothing, close, branches=0),
    codes.SPLIT: ProofRule(OperandReader.split, split, branches=2),
    codes.INTERVALS: ProofRule(OperandReader.nothing, intervals),
    codes.CLIP: ProofRule(OperandReader.clip, clip),
    codes.VALUES: ProofRule(OperandReader.nothing, values),
    codes.NEURONS: ProofRule(OperandReader.neurons, neurons),
    codes.ATOM: ProofRule(OperandReader.atom, atom),
    codes.NARROW: ProofRule(OperandReader.nothing, narrow),
    codes.KEEP: ProofRule(OperandReader.keep, keep),
    codes.SUM: ProofRule(OperandReader.sum, sum_of_cuts),
    codes.EXACT: ProofRule(OperandReader.exact, exact),
    codes.MULTI_NEURON: ProofRule(OperandReader.multi_neuron, multi_neuron),
    codes.RADII: ProofRule(OperandReader.radii, radii),
    codes.SPLIT_AT: ProofRule(OperandReader.split_at, split, branches=2),
    codes.LAYER_INTERVALS: ProofRule(OperandReader.layer_intervals, layer_intervals),
    codes.UNIVARIATE: ProofRule(OperandReader.univariate, univariate),
    codes.SPLIT_ROW: ProofRule(OperandReader.split_row, split_row, branches=2),
    codes.NEURON_BY_GROUPS: ProofRule(OperandReader.neuron_by_groups, neuron_by_groups),
    codes.CELLS: ProofRule(OperandReader.cells, atom_by_cells),
    codes.QUADRATIC: ProofRule(OperandReader.quadratic, quadratic),
}
