"""The statement in rationals, and the facts that are known in one branch of its proof.

Variables are the inputs, then the neurons, then the atoms. Each neuron or atom has a pre-activation
`z = W v + b + e` over the values v of earlier variables, where `|e| <= E (|v|, 1)`. An input's z is itself.
A *counterexample* is a point of the domain, with a choice of every e, that makes the circuit true.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from flint import fmpq

from verifier.core.certificate.format import RejectedError
from verifier.core.certificate.results import UnfinishedError
from verifier.core.certificate.statement import Statement, exact_entries
from verifier.core.network.activations import SMOOTH, Activation
from verifier.core.network.compressed_rows import CompressedRows, rows_of
from verifier.core.network.rationals import float_above, from_fmpq, to_number
from verifier.runtime import memory
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property

ZERO, ONE = fmpq(0), fmpq(1)
IDENTITIES = Activation.IDENTITY, Activation.FACTOR
KNOWN_ACTIVATIONS = frozenset(
    {*IDENTITIES, Activation.RELU, Activation.STEP, Activation.CEIL, Activation.PRODUCT, *SMOOTH}
)
_BYTES_PER_WEIGHT = 400
"""Room is asked for first, since flint ends the process if it cannot allocate."""

Row = Sequence[fmpq]
"""An affine function of the inputs: a coefficient for each, then the constant."""
Box = Sequence[tuple[fmpq, fmpq]]
"""The lower and upper end of each input."""


class TooLargeError(RejectedError):
    """The statement's numbers are beyond what the checker takes."""

    def __init__(self, message: str = "the network's values are too large to check") -> None:
        super().__init__(message)


class Line(NamedTuple):
    """`slope * z + intercept`, in one neuron's pre-activation. A product's is a plane, in its partner too."""

    slope: fmpq
    intercept: fmpq
    partner_slope: fmpq = ZERO


class Preactivation(NamedTuple):
    """One variable's W, b and E. Each entry is a variable that is read, its weight, and its entry of E."""

    entries: list[tuple[int, fmpq, fmpq]]
    bias: fmpq
    bias_error: fmpq


class RationalStatement:
    """The statement with every float read as the rational that it is, and the budget for checking it."""

    def __init__(self, statement: Statement, spare_cuts: int, budget: Budget) -> None:
        statement.require_only(KNOWN_ACTIVATIONS)
        self.domain, self._budget = statement.domain, budget
        layers = [*statement.layers.hidden, statement.layers.output]
        self._rows = [(range(layer.start, layer.start + layer.size), rows_of(layer)) for layer in layers]
        self.layers = [variables for variables, _ in self._rows]
        self.inputs, self.first_layer, self.atoms = self.domain.size, self.layers[0], self.layers[-1]
        self.preactivations: dict[int, Preactivation] = {}
        for variables, rows in self._rows:
            self.preactivations.update(zip(variables, self._read_rows(rows), strict=True))
        self.activations = [Activation.IDENTITY] * self.inputs
        self.roundoffs, self.partners = [0.0] * self.inputs, [-1] * self.inputs
        for layer in layers:
            self.activations += map(Activation, layer.activations.tolist())
            self.roundoffs += layer.roundoff.tolist()
            self.partners += layer.partners.tolist()
        self.halfspaces = [[*map(to_number, (*h.weights, h.offset))] for h in self.domain.halfspaces]
        self.cut_count = len(self.halfspaces) + spare_cuts
        gates = statement.gates
        self.strict: list[bool] = gates.strict.tolist()
        self.gates: list[tuple[bool, list[int]]] = [
            (bool(is_and), gates.wires[gates.starts[g] : gates.starts[g + 1]].tolist())
            for g, is_and in enumerate(gates.is_and)
        ]

    def _read_rows(self, rows: CompressedRows) -> Iterator[Preactivation]:
        memory.require(len(rows.weights) * _BYTES_PER_WEIGHT, "exact arithmetic")
        weights = np.column_stack([rows.weights, rows.weight_error, rows.weight_runtime_error])
        biases = np.column_stack([rows.bias, rows.bias_error, rows.bias_runtime_error])
        if not (np.isfinite(weights).all() and np.isfinite(biases).all()):
            raise RejectedError("the query's numbers are too large to check")

        def with_error(value: float, coefficient_error: float, runtime_error: float) -> tuple[fmpq, fmpq]:
            return to_number(value), to_number(coefficient_error) + to_number(runtime_error)

        for (start, end), bias in zip(pairwise(rows.starts), biases.tolist(), strict=True):
            self.keep_to_budget()
            read = zip(rows.variables[start:end].tolist(), weights[start:end].tolist(), strict=True)
            yield Preactivation([(j, *with_error(*weight)) for j, weight in read], *with_error(*bias))

    @cached_property
    def exact_terms(self) -> dict[int, list[tuple[int, fmpq, fmpq]]]:
        """For each neuron and atom: the variables read, with their true weight and their entry of the
        runtime's share of E. The constant 1 is variable -1.
        """
        terms = {}
        for variables, rows in self._rows:
            for k, i in enumerate(variables):
                self.keep_to_budget()
                terms[i] = exact_entries(rows, k)
        return terms

    def keep_to_budget(self) -> None:
        if self._budget.spent:
            raise UnfinishedError(self._budget.reason)

    def can_be_true(self, false_wires: set[int]) -> bool:
        """Tells whether the circuit can be true while these wires are false. No gate negates, so it is
        enough to try with all other atoms true. Wires are the atoms, then the gates; the root is last.
        """
        wires = [atom not in false_wires for atom in range(len(self.atoms))]
        for is_and, parts in self.gates:
            combine = all if is_and else any
            wires.append(len(wires) not in false_wires and combine(wires[part] for part in parts))
        return wires[-1]

    def atoms_implied_by(self, wire: int) -> list[int]:
        """Lists the variables of the atoms that this wire and the root reach through `and` gates alone."""
        true = {wire, len(self.atoms) + len(self.gates) - 1}
        for gate, (is_and, parts) in reversed([*enumerate(self.gates, len(self.atoms))]):
            if is_and and gate in true:
                true.update(parts)
        return [variable for atom, variable in enumerate(self.atoms) if atom in true]


@dataclass
class Branch:
    """Facts that are true of every counterexample in one branch. The dictionaries are keyed by variable.

    The first `len(low)` variables have bounds and an error. Nothing is known yet about the others.
    """

    statement: RationalStatement
    cuts: list[Row]
    """Each is zero or more."""
    radii: Sequence[float]
    """One for each input. They claim nothing, and only steer the multivariate relaxation."""
    low: dict[int, fmpq] = field(default_factory=dict)
    """`low[i] <= z <= high[i]`."""
    high: dict[int, fmpq] = field(default_factory=dict)
    error: dict[int, fmpq] = field(default_factory=dict)
    """`|e| <= error[i]`."""
    lines: dict[int, tuple[Line, Line]] = field(default_factory=dict)
    """The relaxation: a neuron's value lies below the first line and above the second."""
    atom_rows: dict[int, Row] = field(default_factory=dict)
    """At least the atom's z."""
    exceeds: dict[int, fmpq] = field(default_factory=dict)
    """`z > exceeds[i]`, which `low` cannot say. It tells on which side of a jump z is."""
    false_wires: set[int] = field(default_factory=set)
    is_empty: bool = False
    """There is no counterexample. The other facts then do not matter."""

    @property
    def box(self) -> Box:
        return [(self.low[j], self.high[j]) for j in range(self.statement.inputs)]

    def duplicate(self) -> "Branch":
        """Copies each container. What they hold is never changed in place."""
        facts = {name: copy(fact) for name, fact in vars(self).items() if name != "statement"}
        return replace(self, **facts)

    def is_above(self, i: int, number: fmpq) -> bool:
        """Tells whether `z > number` is known."""
        return self.low[i] > number or (i in self.exceeds and self.exceeds[i] >= number)

    def line(self, i: int, is_upper: bool = True) -> Line:
        if i not in self.lines:
            raise TooLargeError
        return self.lines[i][0 if is_upper else 1]

    def atom_row(self, variable: int) -> Row:
        """Returns a row that is zero or more wherever the atom is true."""
        return self.atom_rows.get(variable, [ZERO] * (self.statement.inputs + 1))

    def tighten(self, i: int, low: fmpq | None = None, high: fmpq | None = None) -> None:
        """Takes in bounds on a variable, where they are better than those that are known."""
        if low is not None and (i not in self.low or low > self.low[i]):
            self.low[i] = -round_up(-low)
        if high is not None and (i not in self.high or high < self.high[i]):
            self.high[i] = round_up(high)
        if self.is_above(i, self.high[i]):
            self.is_empty = True

    def shrink_to(self, box: Box | None) -> None:
        """Takes in a box that holds every counterexample. None stands for an empty one."""
        self.is_empty |= box is None
        for j, (low, high) in enumerate(box or ()):
            self.tighten(j, low, high)


def round_up(value: fmpq) -> fmpq:
    """Returns the least float64 that is at least the value. Bounds that feed on bounds thus stay short."""
    rounded = float_above(from_fmpq(value))
    if rounded == math.inf:
        raise TooLargeError
    return to_number(rounded)


def plus_multiple(row: Row, multiple: fmpq, other: Row) -> Row:
    return [a + multiple * b for a, b in zip(row, other, strict=True)]


def maximum(row: Row, box: Box) -> fmpq:
    """Returns the row's largest value on the box."""
    return sum((a * (high if a > 0 else low) for a, (low, high) in zip(row, box, strict=False)), row[-1])


def clipped(box: Box | None, row: Row) -> Box | None:
    """Returns the smallest box around the part of the box where the row is zero or more; None if none is.

    Farther than `maximum / |a|` from its best end, an input with coefficient a alone takes the row below 0.
    """
    if box is None or (most := maximum(row, box)) < 0:
        return None
    return [
        (max(low, high - most / a) if a > 0 else low, min(high, low - most / a) if a < 0 else high)
        for a, (low, high) in zip(row, box, strict=False)
    ]


def intersection(boxes: Sequence[Box | None]) -> Box | None:
    """Returns the box that all have in common. None stands for the empty box."""
    if None in boxes:
        return None
    box = [(max(lows), min(highs)) for lows, highs in _ends_by_input(boxes)]
    return box if all(low <= high for low, high in box) else None


def hull(boxes: Sequence[Box | None]) -> Box | None:
    """Returns the smallest box around them. None stands for the empty box."""
    if all(box is None for box in boxes):
        return None
    return [(min(lows), max(highs)) for lows, highs in _ends_by_input(boxes)]


def _ends_by_input(boxes: Sequence[Box | None]) -> Iterable[tuple[list[fmpq], list[fmpq]]]:
    for sides in zip(*(box for box in boxes if box is not None), strict=True):
        yield [low for low, _ in sides], [high for _, high in sides]
