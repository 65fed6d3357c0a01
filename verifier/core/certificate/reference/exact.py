"""Exact proofs, which close a leaf where a limit is met with no slack.

They use the layers' true coefficients, so only the runtime's error is left in e. For a counterexample, define
each variable's *ideal* z and value by running the network again with every e at 0, while each step, and each
ReLU that the proof lists as on or off, keeps its state. Once enough signs are fixed, an ideal z is a row, and
the true z is within a radius of it.
"""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple

from flint import fmpq

from verifier.core.certificate.format import ExactProof, ExactStep, RejectedError, read_ratio
from verifier.core.certificate.reference.branch import (
    ONE,
    ZERO,
    Box,
    Branch,
    RationalStatement,
    Row,
    maximum,
    plus_multiple,
)
from verifier.core.certificate.reference.intervals import require_bounds
from verifier.core.network.activations import Activation
from verifier.core.network.rationals import to_number


class Enclosure(NamedTuple):
    """The row of an ideal z or value, and how far the true one may be from it."""

    row: Row
    radius: fmpq = ZERO


class SignCase(NamedTuple):
    """The counterexamples in a box at which some ReLUs and steps are on or off, and atoms true or false."""

    box: Box
    signs: Mapping[int, bool]
    split_relus: frozenset[int] = frozenset()
    """Their sign is that of the ideal z: above 0, or not. Every other sign is that of the true z."""


def check_exact_proof(branch: Branch, proof: ExactProof) -> None:
    """Returns only if the proof's cases cover the branch, and none of them holds a counterexample."""
    cases = [_first_case(branch, proof)]
    for step in proof.steps:
        branch.statement.keep_to_budget()
        if not cases:
            raise RejectedError("an exact proof goes on after its last case")
        cases += reversed(_cases_after(branch.statement, cases.pop(), step))
    if cases:
        raise RejectedError("an exact proof leaves a case open")


def _has_sign(statement: RationalStatement, i: int) -> bool:
    if i >= statement.atoms.start:
        return i in statement.atoms
    return statement.activations[i] in (Activation.RELU, Activation.STEP)


def _first_case(branch: Branch, proof: ExactProof) -> SignCase:
    """Checks that the branch's facts bear out the box and the signs that the proof starts from."""
    statement, domain = branch.statement, branch.statement.domain
    if len(proof.box) != statement.inputs or not all(_has_sign(statement, i) for i in proof.on + proof.off):
        raise RejectedError("an exact proof does not fit the query")
    require_bounds(branch, *proof.on, *proof.off)
    box = []
    for j, (low, high) in enumerate(proof.box):
        if not (to_number(low) <= branch.low[j] and branch.high[j] <= to_number(high)):
            raise RejectedError("an exact proof's box does not hold its leaf")
        ends = max(Fraction(low), domain.lower[j]), min(Fraction(high), domain.upper[j])
        box.append((to_number(ends[0]), to_number(ends[1])))
    for i in proof.on:
        is_relu = i not in statement.atoms and statement.activations[i] is Activation.RELU
        if not (branch.is_above(i, ZERO) or (is_relu and branch.low[i] == 0)):
            raise RejectedError(f"an exact proof takes variable {i} to be on, which is not known")
    for i in proof.off:
        is_false_atom = i - statement.atoms.start in branch.false_wires
        if not (is_false_atom if i in statement.atoms else branch.high[i] <= 0):
            raise RejectedError(f"an exact proof takes variable {i} to be off, which is not known")
    return SignCase(box, dict.fromkeys(proof.on, True) | dict.fromkeys(proof.off, False))


def _cases_after(statement: RationalStatement, case: SignCase, step: ExactStep) -> list[SignCase]:
    """Returns cases that hold all the counterexamples of this one."""
    match step:
        case ("sign", int(i)) if _has_sign(statement, i) and i not in case.signs:
            is_relu = i not in statement.atoms and statement.activations[i] is Activation.RELU
            split_relus = case.split_relus | {i} if is_relu else case.split_relus
            return [SignCase(case.box, {**case.signs, i: sign}, split_relus) for sign in (False, True)]
        case ("value", int(j)) if j in statement.domain.discrete:
            return [
                case._replace(box=[*case.box[:j], (value, value), *case.box[j + 1 :]])
                for value in map(to_number, statement.domain.discrete[j])
                if case.box[j][0] <= value <= case.box[j][1]
            ]
        case ("false",):
            false_atoms = {wire for wire, i in enumerate(statement.atoms) if case.signs.get(i) is False}
            if not statement.can_be_true(false_atoms):
                return []
        case ("sum", list(terms)):
            if _is_contradiction(statement, case, ((k, to_number(read_ratio(m))) for k, m in terms)):
                return []
    raise RejectedError(f"a {step[0]!r} step of an exact proof does not follow")


def _is_contradiction(
    statement: RationalStatement, case: SignCase, terms: Iterable[tuple[int, fmpq]]
) -> bool:
    """Tells whether a sum of positive multiples of the case's inequalities fails on all of its box."""
    if any(low > high for low, high in case.box):
        return True
    preactivations = _enclose_preactivations(statement, case)
    total: Row = [ZERO] * (statement.inputs + 1)
    is_strict = False
    for number, multiple in terms:
        statement.keep_to_budget()
        row, strict = _inequality(statement, case, preactivations, number)
        if not multiple > 0:
            return False
        total, is_strict = plus_multiple(total, multiple, row), is_strict or strict
    most = maximum(total, case.box)
    return most <= 0 if is_strict else most < 0


def _inequality(
    statement: RationalStatement, case: SignCase, preactivations: Mapping[int, Enclosure], number: int
) -> tuple[Row, bool]:
    """Returns a row that is zero or more in the case, and whether it is even positive.

    It is what a variable's sign says. The numbers after the variables' are the domain's half-spaces.
    """
    if 0 <= (k := number - statement.atoms.stop) < len(statement.halfspaces):
        return statement.halfspaces[k], statement.domain.halfspaces[k].strict
    if number not in case.signs or number not in preactivations:
        raise RejectedError(f"inequality {number} is used, but is not known")
    (row, radius), is_on = preactivations[number], case.signs[number]
    if number in statement.atoms:  # The negation of `z >= 0` is strict, and that of `z > 0` is not.
        strict = is_on == statement.strict[statement.atoms.index(number)]
    elif number in case.split_relus:
        strict, radius = is_on, ZERO
    else:
        strict = is_on and statement.activations[number] is Activation.STEP
    return plus_multiple([ZERO] * statement.inputs + [radius], ONE if is_on else -ONE, row), strict


def _enclose_preactivations(statement: RationalStatement, case: SignCase) -> dict[int, Enclosure]:
    """Encloses each z that reads only values whose ideal is a row in this case."""
    width = statement.inputs + 1
    *inputs, one = [Enclosure([ONE if k == j else ZERO for k in range(width)]) for j in range(width)]
    zero = Enclosure([ZERO] * width)
    values, preactivations = {-1: one, **dict(enumerate(inputs))}, {}
    sizes = {j: _size(value, case.box) for j, value in values.items()}
    for i, terms in statement.exact_terms.items():
        statement.keep_to_budget()
        if all(j in values for j, _, _ in terms):
            row, radius = zero
            for j, weight, runtime_error in terms:
                row = plus_multiple(row, weight, values[j].row)
                radius += abs(weight) * values[j].radius + runtime_error * sizes[j]
            preactivations[i] = Enclosure(row, radius)
        activation, z, is_on = statement.activations[i], preactivations.get(i), case.signs.get(i)
        if activation is Activation.STEP and is_on is not None:
            values[i] = one if is_on else zero
        elif z and i in case.split_relus:  # A ReLU brings no two numbers farther apart.
            values[i] = Enclosure(z.row if is_on else zero.row, z.radius)
        elif activation is Activation.RELU and is_on is False and i not in case.split_relus:
            values[i] = zero
        elif z and (activation is Activation.IDENTITY or (activation is Activation.RELU and is_on)):
            values[i] = z
        if i in values:
            sizes[i] = _size(values[i], case.box)
    return preactivations


def _size(value: Enclosure, box: Box) -> fmpq:
    """Bounds the true value's size."""
    return max(maximum(value.row, box), maximum([-a for a in value.row], box)) + value.radius
