"""The interface between a back end, which enumerates the cells of one slice, and a tree or a search."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

from verifier.core.query.circuit import Gates
from verifier.regions.exact_preactivations import ExactPreactivations
from verifier.regions.patterns import Nodes, Patterns
from verifier.runtime.arrays import Flags, Floats, Indices

FALSE, OPEN, TRUE = range(3)
"""The truth values of a circuit's wires, ordered so that And is the minimum and Or the maximum."""

GO_ON, NEXT_CELL, START_AGAIN = range(3)
"""The answers to a candidate: try the next one, leave the cell, or search it again with new shifts."""


class Interrupted(Exception):
    """Ends an enumeration in the middle of a cell: the answer is found, or the budget is spent."""


@dataclass(frozen=True)
class Cell:
    """A cell that the enumeration has reached, as a visitor sees it."""

    exact: ExactPreactivations
    path: bytes
    splits: list[int]
    """The variables that were split on along the path, in any order."""
    active: Flags
    """Per hidden neuron: it is on. Final for the splits, and for all layers before the current one."""


class Visitor(Protocol):
    """Receives the cells of a search, which stores no tree."""

    gates: Gates
    shifts: list[Fraction]
    """Added to the atoms. They may change in `face`, or when `candidate` asks to start again."""

    takes_points: bool
    """Where floats show that a candidate has volume, `gather` may get a point of it, and the cell ends."""

    def gather(self, points: Floats) -> None:
        """Takes satisfying points [points, d], in the chart's coordinates."""

    def face(self, cell: Cell, step: int) -> None:
        """Searches the face of the cell on which this step neuron, which is on inside, may be off."""

    def leaf(self, cell: Cell) -> None:
        """Searches a leaf's cell, where nothing is known yet about the atoms."""

    def candidate(self, cell: Cell, atoms: list[int]) -> int:
        """Decides whether these atoms, which satisfy the circuit, hold together somewhere in the cell."""


class Enumerator(ABC):
    """Enumerates the cells of a subtree in preorder, a little at a time."""

    @abstractmethod
    def start(self, path: bytes) -> None: ...

    @abstractmethod
    def advance(self, leaf_limit: int) -> tuple[Nodes, Patterns]:
        """Returns the next nodes, and the patterns of the leaves among them. A search only counts them."""

    @abstractmethod
    def waiting(self) -> list[bytes]:
        """Lists the paths of the subtrees still to do, in preorder."""

    @abstractmethod
    def give_up_last(self) -> None:
        """Leaves the last of several waiting subtrees to another enumerator."""


def tree_share(paths: list[bytes]) -> float:
    """Estimates these subtrees' share of their tree, as if every split were even."""
    return sum(0.5 ** len(path) for path in paths)


def open_atom(gates: Gates, truth: Indices) -> int:
    """Evaluates the gates into `truth`. Returns an open atom that matters, or the root if that is decided."""
    atoms = len(gates.strict)
    for gate in range(len(gates.is_and)):
        value = TRUE if gates.is_and[gate] else FALSE
        for at in range(gates.starts[gate], gates.starts[gate + 1]):
            given = truth[gates.wires[at]]
            value = min(value, given) if gates.is_and[gate] else max(value, given)
        truth[atoms + gate] = value
    wire = atoms + len(gates.is_and) - 1
    while wire >= atoms and truth[wire] == OPEN:
        at = gates.starts[wire - atoms]
        while truth[gates.wires[at]] != OPEN:
            at += 1
        wire = int(gates.wires[at])
    return wire
