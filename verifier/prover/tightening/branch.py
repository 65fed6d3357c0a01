"""A branch of the search: the checker's facts, and what the search notes beside them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from verifier.core.certificate import codes
from verifier.prover.tightening.checker import Checker
from verifier.prover.tightening.planes import Plane
from verifier.prover.tightening.simplex import Polytope
from verifier.runtime.arrays import Flags, Floats, Indices

FREE, SPLIT, DOMAIN = -3, -2, -1
"""What a cut comes from, if not from the atom with that number."""

NO_LEAD = np.full(3, np.nan)


class BranchArrays(NamedTuple):
    """All that a waiting branch holds.

    Each array has a first axis of length 1, so that a checkpoint can join those of many branches.
    """

    facts: Floats
    sources: Indices
    """[cut]"""
    are_due: Flags
    """[variable]: the neurons that the next round bounds."""
    sides: Floats
    """[variable]: 1 or -1 if that round is to bound it from above or below by groups of ReLUs, else 0."""
    rounds: Indices
    """Since the last interval pass. At 0, the next round begins with one."""
    due_lead: Floats
    """The atom that gets a semidefinite bound in the next turn, its excess and its value; or NaN."""
    gap_ratio: Floats
    """How many times nearer to an atom's values such a bound is expected to be than its row."""
    failed_excess: Floats
    """The lead's excess when such a bound last failed, in this branch or above it."""


@dataclass(frozen=True)
class WaitingBranch:
    """A subtree of the search that is still to be done, named by its path from the root."""

    path: bytes
    stack: BranchArrays

    @property
    def share(self) -> float:
        return 0.5 ** len(self.path)

    def open_boxes(self, inputs: int) -> list[tuple[Floats, Floats]]:
        facts, variables = self.stack.facts[0], self.stack.are_due.shape[1]
        return [(facts[1 : 1 + inputs], facts[1 + variables : 1 + variables + inputs])]


class Branch:
    """The branch whose facts the checker holds."""

    def __init__(self, checker: Checker, stored: BranchArrays) -> None:
        self.planes: dict[int, Plane] = {}
        """By variable: those that stand in for atoms in this round."""
        self.checker = checker
        checker.facts.buffer[:] = stored.facts[0]
        self.sources = stored.sources[0].copy()
        self.are_due = stored.are_due[0].copy()
        self.rounds = int(stored.rounds[0])
        self.due_lead, self.gap_ratio = stored.due_lead[0], float(stored.gap_ratio[0])
        self.failed_excess = float(stored.failed_excess[0])
        self.sides, self._uses = stored.sides[0], np.zeros(len(self.sources))

    def stored(self, facts: Floats) -> BranchArrays:
        return BranchArrays(
            facts[None],
            self.sources[None].copy(),
            self.are_due[None].copy(),
            self.sides[None],
            np.array([self.rounds]),
            self.due_lead[None],
            np.array([self.gap_ratio]),
            np.array([self.failed_excess]),
        )

    @property
    def cuts(self) -> Indices:
        return np.flatnonzero(self.sources != FREE)

    def polytope(self) -> Polytope:
        facts, inputs = self.checker.facts, self.checker.arrays.inputs
        return Polytope(facts.low[:inputs].copy(), facts.high[:inputs], facts.cuts[self.cuts])

    def drop_unused(self, uses: Indices) -> None:
        """Notes how many bounds rest on each cut, and forgets an atom's on which none does."""
        self._uses[self.cuts] = uses
        self.sources[(self._uses == 0) & (self.sources >= 0)] = FREE

    def new_cuts(self, sources: Sequence[int] | Indices) -> Indices:
        """Finds places for as many of these cuts as fit: the free ones, then those that are used least."""
        costs = np.where(self.sources == FREE, -1, self._uses * np.where(self.sources == SPLIT, 8, 1))
        order = np.argsort(costs, kind="stable")
        places: Indices = order[self.sources[order] != DOMAIN][: len(sources)]
        self.sources[places], self._uses[places] = sources[: len(places)], self._uses.max() + 1
        return places

    def keep(self, atoms: Indices) -> None:
        """Makes cuts of the rows of required atoms, the first ones first."""
        places = self.new_cuts(atoms[: np.count_nonzero(self.sources != DOMAIN) // 2])
        if count := len(places):
            self.checker.take(
                np.column_stack([[codes.KEEP] * count, atoms[:count], places]).ravel(), (), count
            )
