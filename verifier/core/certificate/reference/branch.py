"""The statement in rationals, and the facts that are known in one branch of its proof.

Variables are the inputs, then the neurons, then the atoms. Each neuron or atom has a pre-activation
`z = W v + b + e` over the values v of earlier variables, where `|e| <= E (|v|, 1)`. An input's z is itself.
A *counterexample* is a point of the domain, with a choice of every e, that makes the circuit true.
"""

import math
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from flint import fmpq, fmpq_mat

from verifier.core.certificate.format import SPARE_CUTS, RejectedError
from verifier.core.certificate.results import UnfinishedError
from verifier.core.certificate.statement import Statement
from verifier.core.network.activations import Activation
from verifier.core.network.layers import Layer
from verifier.core.network.rationals import float_above, from_fmpq, to_matrix, to_number
from verifier.runtime import memory
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property

ZERO, ONE = fmpq(0), fmpq(1)
KNOWN_ACTIVATIONS = frozenset(map(Activation, range(Activation.SQUARE + 1)))
_BYTES_PER_WEIGHT = 400
"""Room is asked for first, since flint ends the process if it cannot allocate."""

Row = Sequence[fmpq]
"""An affine function of the inputs: a coefficient for each, then the constant."""
Box = Sequence[tuple[fmpq, fmpq]]
"""The lower and upper end of each input."""


class Line(NamedTuple):
    """`slope * z + intercept`, as a function of one neuron's pre-activation."""

    slope: fmpq
    intercept: fmpq


class RationalLayer(NamedTuple):
    """Each matrix is [variables, variables read + 1]; the last column goes with the constant 1."""

    variables: range
    reads: range
    weights: fmpq_mat
    """W and b."""
    abs_weights: fmpq_mat
    error: fmpq_mat
    """E."""


class RationalStatement:
    """The statement with every float read as the rational that it is, and the budget for checking it."""

    def __init__(self, statement: Statement, budget: Budget) -> None:
        statement.require_only(KNOWN_ACTIVATIONS)
        self.domain, self._budget = statement.domain, budget
        self.source_layers = [*statement.layers.hidden, statement.layers.output]
        self.layers = [*map(self._rational_layer, self.source_layers)]
        self.inputs, self.atoms = self.domain.size, self.layers[-1].variables
        self.activations = [Activation.IDENTITY] * self.inputs
        self.roundoffs = [0.0] * self.inputs
        for layer in self.source_layers:
            self.activations += map(Activation, layer.activations.tolist())
            self.roundoffs += layer.roundoff.tolist()
        self.halfspaces = [[*map(to_number, (*h.weights, h.offset))] for h in self.domain.halfspaces]
        self.cut_count = len(self.halfspaces) + SPARE_CUTS
        gates = statement.gates
        self.strict: list[bool] = gates.strict.tolist()
        self.gates: list[tuple[bool, list[int]]] = [
            (bool(is_and), gates.wires[gates.starts[g] : gates.starts[g + 1]].tolist())
            for g, is_and in enumerate(gates.is_and)
        ]

    def _rational_layer(self, layer: Layer) -> RationalLayer:
        self.keep_to_budget()
        memory.require(layer.coefficients.size * _BYTES_PER_WEIGHT, "exact arithmetic")
        if not math.isfinite(layer.coefficient_error.sum() + layer.runtime_error.sum()):
            raise RejectedError("the query's numbers are too large to check")
        return RationalLayer(
            variables=range(layer.start, layer.start + layer.size),
            reads=range(layer.first_read, layer.start),
            weights=to_matrix(layer.coefficients),
            abs_weights=to_matrix(abs(layer.coefficients)),
            error=to_matrix(layer.coefficient_error) + to_matrix(layer.runtime_error),
        )

    @cached_property
    def exact_terms(self) -> dict[int, list[tuple[int, fmpq, fmpq]]]:
        """For each neuron and atom: the variables read, with their true weight and their entry of the
        runtime's share of E. The constant 1 is variable -1.
        """
        terms = {}
        for layer in self.source_layers:
            reads = [*range(layer.first_read, layer.start), -1]
            for k in range(layer.size):
                self.keep_to_budget()
                columns = zip(reads, layer.exact_coefficients[k], layer.runtime_error[k], strict=True)
                terms[layer.start + k] = [(j, to_number(w), to_number(e)) for j, w, e in columns if w or e]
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


@dataclass
class Branch:
    """Facts that are true of every counterexample in one branch. The dictionaries are keyed by variable."""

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
    upper_lines: dict[int, Line] = field(default_factory=dict)
    """The relaxation: a neuron's value lies between its two lines."""
    lower_lines: dict[int, Line] = field(default_factory=dict)
    atom_rows: dict[int, Row] = field(default_factory=dict)
    """At least the atom's z."""
    positive: set[int] = field(default_factory=set)
    """Variables with `z > 0`, which `low` cannot say."""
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

    def tighten(self, i: int, low: fmpq | None = None, high: fmpq | None = None) -> None:
        """Takes in bounds on a variable, where they are better than those that are known."""
        if low is not None and (i not in self.low or low > self.low[i]):
            self.low[i] = -round_up(-low)
        if high is not None and (i not in self.high or high < self.high[i]):
            self.high[i] = round_up(high)
        if self.low[i] > self.high[i] or (i in self.positive and self.high[i] <= 0):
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
        raise RejectedError("the network's values are too large to check")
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
    if None in boxes:
        return None
    box = [(max(lows), min(highs)) for lows, highs in _ends_by_input(boxes)]
    return box if all(low <= high for low, high in box) else None


def hull(boxes: Sequence[Box | None]) -> Box | None:
    if all(box is None for box in boxes):
        return None
    return [(min(lows), max(highs)) for lows, highs in _ends_by_input(boxes)]


def _ends_by_input(boxes: Sequence[Box | None]) -> Iterable[tuple[list[fmpq], list[fmpq]]]:
    for sides in zip(*(box for box in boxes if box is not None), strict=True):
        yield [low for low, _ in sides], [high for _, high in sides]
