"""Leaves that are closed in fractions, because a limit is met exactly or the domain is empty.

Once it is known which ReLUs and steps are on, a pre-activation is a row, give or take a radius for the
runtime's error. A weighted sum of inequalities that is negative on the whole box ends a case (Farkas' lemma).
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np
from flint import fmpq, fmpq_mat

from verifier.core.certificate.compiled.facts import Facts
from verifier.core.certificate.format import ExactProof, ExactStep, RejectedError, read_ratio
from verifier.core.certificate.statement import Statement, exact_entries
from verifier.core.network.activations import Activation
from verifier.core.network.compressed_rows import CompressedRows, rows_of
from verifier.core.network.layers import Layer
from verifier.core.network.rationals import to_number

Box = Sequence[tuple[fmpq, fmpq]]
RowAndRadius = tuple[fmpq_mat, fmpq]
"""A row, and how far from it the true number may be."""
Inequality = tuple[fmpq_mat, bool]
"""A row that is zero or more, and whether it is even positive."""


def row_maximum(row: fmpq_mat, box: Box) -> fmpq:
    *weights, constant = row.entries()
    return sum((w * (high if w > 0 else low) for w, (low, high) in zip(weights, box, strict=True)), constant)


class ExactStatement:
    """The statement in fractions. Each pre-activation's coefficients are read when they are first needed."""

    def __init__(self, statement: Statement) -> None:
        self.statement, self.inputs = statement, statement.domain.size
        self.first_atom = statement.layers.output.start
        layers = [*statement.layers.hidden, statement.layers.output]
        self._layers, self._starts = layers, [layer.start for layer in layers]
        self.activations: list[int] = [Activation.IDENTITY] * self.inputs
        self.activations += [code for layer in layers for code in layer.activations.tolist()]
        gates = statement.gates
        parts = (wires.tolist() for wires in np.split(gates.wires, gates.starts[1:-1]))
        self.gates: list[tuple[bool, list[int]]] = [*zip(gates.is_and.tolist(), parts, strict=True)]
        self._rows: dict[Layer, CompressedRows] = {}
        self._terms: dict[int, list[tuple[int, fmpq, fmpq]]] = {}

    def terms(self, variable: int) -> list[tuple[int, fmpq, fmpq]]:
        """Lists each variable read, with its weight and runtime error. The constant 1 is variable -1."""
        if variable not in self._terms:
            layer = self._layers[bisect_right(self._starts, variable) - 1]
            if layer not in self._rows:
                self._rows[layer] = rows_of(layer)
            self._terms[variable] = exact_entries(self._rows[layer], variable - layer.start)
        return self._terms[variable]

    def axis_row(self, position: int, entry: fmpq | int = 1) -> fmpq_mat:
        row = fmpq_mat(1, self.inputs + 1)
        row[0, position % (self.inputs + 1)] = entry
        return row


@dataclass(frozen=True)
class ExactCase:
    """The counterexamples in a box for which some neurons are on or off, and some atoms true or false."""

    exact: ExactStatement
    whole_box: Box
    """The sizes of values are taken over this, so that a radius does not depend on when it is worked out."""
    box: Box
    signs: dict[int, bool]
    split_relus: frozenset[int] = frozenset()
    """ReLUs whose sign is that of their row, not of the rounded pre-activation. Their cases do not overlap,
    and as a ReLU brings no two numbers farther apart, its value keeps the radius in both."""
    _preactivations: dict[int, RowAndRadius] = field(default_factory=dict)

    @classmethod
    def first(cls, exact: ExactStatement, proof: ExactProof) -> "ExactCase":
        domain = exact.statement.domain
        box = [
            (to_number(max(Fraction(low), least)), to_number(min(Fraction(high), most)))
            for (low, high), least, most in zip(proof.box, domain.lower, domain.upper, strict=True)
        ]
        return cls(exact, box, box, dict.fromkeys(proof.on, True) | dict.fromkeys(proof.off, False))

    def by_sign(self, variable: int) -> list["ExactCase"]:
        is_relu = self.exact.activations[variable] == Activation.RELU
        split = replace(self, split_relus=self.split_relus | {variable}) if is_relu else self
        return [
            replace(split, signs=self.signs | {variable: sign}, _preactivations=dict(self._preactivations))
            for sign in (False, True)
        ]

    def by_value(self, input: int) -> list["ExactCase"]:
        low, high = self.box[input]
        values = map(to_number, self.exact.statement.domain.discrete[input])
        return [
            replace(self, box=[*self.box[:input], (value, value), *self.box[input + 1 :]])
            for value in values
            if low <= value <= high
        ]

    def blocking_neuron(self, variable: int) -> int | None:
        """Finds a neuron that keeps the pre-activation from being a row. If there is none, stores the row."""
        exact, waiting = self.exact, [variable]
        while waiting:
            if waiting[-1] in self._preactivations:
                waiting.pop()
                continue
            unknown = []
            for j, _, _ in exact.terms(waiting[-1]):
                if j >= exact.inputs and j not in self._preactivations and self._follows_preactivation(j):
                    unknown.append(j)
                elif (
                    j >= exact.inputs and exact.activations[j] != Activation.IDENTITY and j not in self.signs
                ):
                    return j
            if unknown:
                waiting += reversed(unknown)
            else:
                self._preactivations[waiting[-1]] = self._preactivation(waiting[-1])
        return None

    def _follows_preactivation(self, neuron: int) -> bool:
        is_relu = self.exact.activations[neuron] == Activation.RELU
        return neuron not in self.signs or neuron in self.split_relus or (is_relu and self.signs[neuron])

    def _preactivation(self, variable: int) -> RowAndRadius:
        exact = self.exact
        row, radius = exact.axis_row(-1, 0), fmpq(0)
        for j, weight, runtime_error in exact.terms(variable):
            if j < exact.inputs:
                value, value_radius = exact.axis_row(j), fmpq(0)
            elif self._follows_preactivation(j):
                value, value_radius = self._preactivations[j]
                value = value if self.signs.get(j, True) else exact.axis_row(-1, 0)
            elif self.signs[j]:
                value, value_radius = exact.axis_row(-1), fmpq(0)
            else:
                continue
            row, radius = row + value * weight, radius + abs(weight) * value_radius
            if runtime_error:
                size = max(row_maximum(value, self.whole_box), row_maximum(-value, self.whole_box))
                radius += runtime_error * (size + value_radius)
        return row, radius

    def inequality(self, number: int) -> Inequality:
        """Returns what a variable's sign says. The numbers after the variables' are the half-spaces."""
        exact = self.exact
        halfspaces, atom = exact.statement.domain.halfspaces, number - exact.first_atom
        if 0 <= number - len(exact.activations) < len(halfspaces):
            halfspace = halfspaces[number - len(exact.activations)]
            return fmpq_mat([[*map(to_number, (*halfspace.weights, halfspace.offset))]]), halfspace.strict
        if number not in self.signs or self.blocking_neuron(number) is not None:
            raise RejectedError(f"inequality {number} is used, but is not known")
        row, radius = self._preactivations[number]
        is_on, slack = self.signs[number], exact.axis_row(-1, 0 if number in self.split_relus else radius)
        if atom >= 0:
            strict = bool(exact.statement.gates.strict[atom]) == is_on
        else:
            strict = is_on and (number in self.split_relus or exact.activations[number] == Activation.STEP)
        return (row if is_on else -row) + slack, strict

    def is_refuted_by(self, multiples: Sequence[tuple[int, fmpq]]) -> bool:
        total, is_strict = self.exact.axis_row(-1, 0), False
        for number, multiple in multiples:
            row, strict = self.inequality(number)
            if not multiple > 0:
                return False
            total, is_strict = total + row * multiple, is_strict or strict
        most = row_maximum(total, self.box)
        return bool(most < 0 or (most == 0 and is_strict)) or any(low > high for low, high in self.box)

    def wires(self, otherwise: bool) -> list[bool]:
        """Evaluates the circuit, where each atom without a sign has this value."""
        atoms = range(self.exact.first_atom, len(self.exact.activations))
        values = [self.signs.get(atom, otherwise) for atom in atoms]
        for is_and, parts in self.exact.gates:
            values.append((all if is_and else any)(values[part] for part in parts))
        return values


def _check_claims(exact: ExactStatement, proof: ExactProof, facts: Facts) -> None:
    if len(proof.box) != exact.inputs or not all(_has_sign(exact, i) for i in (*proof.on, *proof.off)):
        raise RejectedError("an exact proof does not fit the query")
    if not all(low <= facts.low[j] and facts.high[j] <= high for j, (low, high) in enumerate(proof.box)):
        raise RejectedError("an exact proof's box does not hold its leaf")
    for i in proof.on:
        is_positive = facts.low[i] > 0 or facts.exceeds[i] >= 0
        if not (is_positive or (facts.low[i] == 0 and exact.activations[i] == Activation.RELU)):
            raise RejectedError(f"an exact proof takes variable {i} to be on, which is not known")
    for i in proof.off:
        if not (facts.high[i] <= 0 if i < exact.first_atom else facts.is_false[i - exact.first_atom]):
            raise RejectedError(f"an exact proof takes variable {i} to be off, which is not known")


def _has_sign(exact: ExactStatement, i: int) -> bool:
    is_atom = exact.first_atom <= i < len(exact.activations)
    return is_atom or (i < exact.first_atom and exact.activations[i] in (Activation.RELU, Activation.STEP))


def _cases_after(case: ExactCase, step: ExactStep) -> list[ExactCase]:
    match step:
        case ("sign", int(i)) if _has_sign(case.exact, i) and i not in case.signs:
            return case.by_sign(i)
        case ("value", int(j)) if j in case.exact.statement.domain.discrete:
            return case.by_value(j)
        case ("sum", list(terms)) if case.is_refuted_by([(k, to_number(read_ratio(m))) for k, m in terms]):
            return []
        case ("false",) if not case.wires(otherwise=True)[-1]:
            return []
    raise RejectedError(f"a {step[0]!r} step of an exact proof does not follow")


def check_exactly(exact: ExactStatement, proof: ExactProof, facts: Facts) -> Iterator[None]:
    """Checks an exact proof, and yields after each of its steps so that the caller can stop in between."""
    _check_claims(exact, proof, facts)
    waiting = [ExactCase.first(exact, proof)]
    for step in proof.steps:
        if not waiting:
            raise RejectedError("an exact proof goes on after its last case")
        waiting += reversed(_cases_after(waiting.pop(), step))
        yield
    if waiting:
        raise RejectedError("an exact proof leaves a case open")
