"""A decision tree in physical units, with the arithmetic that every export of it follows.

Inputs are rounded to float32, and so is every stored number. A weighted sum runs from left to right in
float64, where each product of two float32 numbers is exact, so fusing a multiply and an add changes nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError

MAX_NODES = 255
MAX_DEPTH = 48
"""Keeps generated code within the nesting that every C compiler must accept."""

Terms = tuple[tuple[int, float], ...]
"""Pairs of an input's position and its weight."""


def to_float32(value: float | Fraction) -> float:
    """Rounds the value as float32 stores it."""
    return float(np.float32(float(value))) + 0.0


def shortest_decimal(value: float) -> str:
    """Returns the shortest decimal that is read back as the same float32, also by way of float64."""
    short = float(str(np.float32(value)))
    return repr(short if to_float32(short) == to_float32(value) else to_float32(value))


def as_received(points: ArrayLike) -> Floats:
    """Rounds points to float32, as the tree receives them."""
    with np.errstate(over="ignore"):
        return np.asarray(points, np.float64).astype(np.float32).astype(np.float64)


def weighted_sum(terms: Terms, received: Floats) -> Floats:
    """Adds the terms in float64 from left to right, as every export does."""
    total = np.zeros(len(received))
    for position, weight in terms:
        total += weight * received[:, position]
    return total


@dataclass(frozen=True)
class Port:
    """An input or output."""

    name: str
    unit: str = ""
    values: tuple[Fraction, ...] | None = None
    """A discrete output's actions. They are exact labels, which exports give as the nearest float32."""


@dataclass(frozen=True)
class Affine:
    """`terms . x + offset`, rounded to float32 and then kept between `low` and `high`."""

    terms: Terms
    offset: float
    low: float
    high: float

    def at(self, received: Floats) -> Floats:
        return np.clip(as_received(weighted_sum(self.terms, received) + self.offset), self.low, self.high)


LeafLaw = Fraction | Affine


@dataclass(frozen=True)
class Leaf:
    """The end of a decision path, which gives the outputs."""

    laws: tuple[LeafLaw, ...]
    """For each output, a constant or an affine function."""

    def exported(self) -> "Leaf":
        return Leaf(tuple(law if isinstance(law, Affine) else Fraction(to_float32(law)) for law in self.laws))

    def at(self, received: Floats) -> Floats:
        outputs = np.empty((len(received), len(self.laws)))
        for column, law in enumerate(self.laws):
            outputs[:, column] = law.at(received) if isinstance(law, Affine) else float(law)
        return outputs


@dataclass(frozen=True)
class SplitTest:
    """`terms . x <= threshold`. The threshold itself belongs to `yes`."""

    terms: Terms
    threshold: float

    @property
    def axis(self) -> int | None:
        """The input that is compared as it is, if the test is that simple."""
        return self.terms[0][0] if len(self.terms) == 1 and self.terms[0][1] == 1 else None

    def holds(self, received: Floats) -> np.ndarray:
        return weighted_sum(self.terms, received) <= self.threshold


@dataclass(frozen=True)
class Split:
    """A decision node."""

    test: SplitTest
    yes: "Branch"
    no: "Branch"


Branch = Leaf | Split
DecisionPath = tuple[tuple[SplitTest, bool], ...]
"""The tests on the way from the root, each with its answer."""


def walk(branch: Branch, path: DecisionPath = ()) -> Iterator[tuple[DecisionPath, Branch]]:
    """Yields every node with its path: a node before its children, and `yes` before `no`."""
    yield path, branch
    if isinstance(branch, Split):
        yield from walk(branch.yes, (*path, (branch.test, True)))
        yield from walk(branch.no, (*path, (branch.test, False)))


def count_splits(branch: Branch) -> int:
    return 1 + count_splits(branch.yes) + count_splits(branch.no) if isinstance(branch, Split) else 0


def _partition_rows(branch: Branch, received: Floats, rows: Indices) -> Iterator[tuple[Leaf, Indices]]:
    """Yields every leaf in the order of `walk`, with those of the rows that reach it."""
    if isinstance(branch, Leaf):
        yield branch, rows
    else:
        answers = branch.test.holds(received[rows])
        yield from _partition_rows(branch.yes, received, rows[answers])
        yield from _partition_rows(branch.no, received, rows[~answers])


@dataclass(frozen=True)
class Tree:
    """A binary decision tree. Calling it evaluates it as its exports do."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    root: Branch
    steps: tuple[str, ...] | None = None
    """For each input and then each output: the operations of the teacher's spec that the tree includes."""

    @property
    def decision_nodes(self) -> int:
        return count_splits(self.root)

    @cached_property
    def leaves(self) -> tuple[tuple[DecisionPath, Leaf], ...]:
        """The leaves with their paths. A leaf's number is its position here."""
        return tuple((path, node) for path, node in walk(self.root) if isinstance(node, Leaf))

    def exported(self) -> "Tree":
        """Returns the tree with each discrete action as the float32 that the exports give for it."""

        def stored(branch: Branch) -> Branch:
            if isinstance(branch, Split):
                return Split(branch.test, stored(branch.yes), stored(branch.no))
            return branch.exported()

        outputs = (
            replace(port, values=port.values and tuple(Fraction(to_float32(x)) for x in port.values))
            for port in self.outputs
        )
        return replace(self, outputs=tuple(outputs), root=stored(self.root))

    def leaf_of(self, points: ArrayLike) -> Indices:
        """Returns the number of the leaf that each of the points, [points, inputs], reaches."""
        received = self._received(points)
        numbers = np.empty(len(received), np.int64)
        for number, (_, rows) in enumerate(_partition_rows(self.root, received, np.arange(len(received)))):
            numbers[rows] = number
        return numbers

    def __call__(self, points: ArrayLike) -> Floats:
        """Maps [points, inputs] to [points, outputs], or one point to its outputs."""
        received = self._received(points)
        outputs = np.empty((len(received), len(self.outputs)))
        for leaf, rows in _partition_rows(self.root, received, np.arange(len(received))):
            if len(rows):
                outputs[rows] = leaf.at(received[rows])
        return outputs[0] if np.ndim(points) == 1 else outputs

    def _received(self, points: ArrayLike) -> Floats:
        received = np.atleast_2d(as_received(points))
        if received.shape[1:] != (len(self.inputs),):
            raise BadInputError(
                f"the tree takes {len(self.inputs)} input(s), not the shape {np.shape(points)}"
            )
        return received
