"""Decides exactly, cell by cell, whether some point of a domain satisfies a circuit. No tree is stored."""

import sys
from dataclasses import dataclass, field
from enum import Enum
from fractions import Fraction

import numpy as np

from verifier.arrays import Floats
from verifier.budget import Budget
from verifier.network.layers import Layers
from verifier.network.rationals import from_fmpq
from verifier.query.circuit import Gates
from verifier.query.domain import Domain
from verifier.regions.backends import find_backend
from verifier.regions.chart import chart_of, to_floats
from verifier.regions.exact_search import ExactSearch, Part
from verifier.regions.simplex import ONE, ZERO, Row, axis_row, maximize
from verifier.regions.walker import GO_ON, NEXT_CELL, START_AGAIN, Cell, Interrupted, share_of

_MORE_TURNS = 2
"""After finding only a face or a tie, the search takes this many more turns to look for a point with room."""

_ANY_SCORE = Fraction(2**300)
_GAP = Fraction(1, 2**23)
"""A score counts as better if it gains this share of its size."""
_SMALL_SCORE = Fraction(1, 2**8)
"""Scores count as at least this share of their terms in size, so that floats can still resolve the gap."""
_STEP_INSIDE = ONE / 2**32
"""The share of the way to an inner point that takes an optimum off a strict wall."""


class Outcome(Enum):
    EMPTY = "empty"
    FOUND = "found"
    UNFINISHED = "unfinished"


@dataclass(frozen=True)
class CellSearch:
    outcome: Outcome
    point: tuple[Fraction, ...] | None = None
    """In the domain, and satisfies the circuit exactly."""
    share: float = 0.0
    """A rough estimate of how much of the domain was searched. It is 1 only if all of it was."""
    witnesses: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """With `collect`, [cells, inputs]: a point in each cell whose satisfying part has volume."""


def search_cells(
    layers: Layers,
    domain: Domain,
    gates: Gates,
    slack: Floats,
    budget: Budget,
    backend: str = "lp",
    collect: bool = False,
) -> CellSearch:
    """The layers' outputs plus `slack` are the atoms. Faces, ties and strict comparisons all count.

    With `collect` the search goes on after a find, and `share` says whether it got to the end.
    """
    if not np.isfinite(slack).all():
        return CellSearch(Outcome.UNFINISHED)
    finder = _Finder(gates, [Fraction(value) for value in slack.tolist()], budget, collect)
    share = _walk(layers, domain, finder, backend)
    outcome = (
        Outcome.FOUND if finder.point is not None else Outcome.EMPTY if share == 1 else Outcome.UNFINISHED
    )
    return CellSearch(outcome, finder.point, share, np.array(finder.witnesses).reshape(-1, domain.size))


def best_point(
    layers: Layers, domain: Domain, gates: Gates, budget: Budget, backend: str = "lp"
) -> tuple[Fraction, ...] | None:
    """A point that meets the condition and has the highest score, to about six digits.

    None if no point meets it, or if the budget is spent first.
    """
    climber = _Climber(gates, [_ANY_SCORE * scored for scored in gates.scored.tolist()], budget)
    return climber.point if _walk(layers, domain, climber, backend) == 1 or climber.satisfied else None


def _walk(layers: Layers, domain: Domain, search: ExactSearch, backend: str) -> float:
    """The share searched."""
    if not layers.piecewise_linear:
        raise ValueError("only piecewise-linear layers have cells")
    make_walker, budget, turns = find_backend(backend).walker, search.budget, 0
    for done, part in enumerate(domain.slices()):
        chart = chart_of(part)
        if chart is None and not budget.spent:
            continue
        waiting = [b""]
        if chart is not None:
            search.enter(chart)
            walker = make_walker(layers, chart, budget, search)
            walker.start(b"")
            while waiting and not (search.satisfied or budget.spent or turns > _MORE_TURNS):
                walker.advance(sys.maxsize)
                waiting = walker.waiting()
                turns += search.may_stop
        if waiting:
            return min((done + 1 - share_of(waiting)) / domain.slice_count, 1 - 2.0**-30)
    return 1.0


class _Finder(ExactSearch):
    def __init__(self, gates: Gates, shifts: list[Fraction], budget: Budget, collect: bool) -> None:
        super().__init__(gates, shifts, budget)
        self._collect, self._has_room = collect, False
        self.witnesses: list[Floats] = []

    def candidate(self, cell: Cell, atoms: list[int], inside: Floats | None) -> int:
        if inside is None or not self._has_room:
            return super().candidate(cell, atoms, inside)
        self.witnesses.append(self.chart.to_float_inputs(inside))
        return NEXT_CELL

    def consider(self, part: Part, rows: list[Row], atoms: list[int]) -> int:
        narrowed = self.assuming(part, rows, atoms)
        interior = narrowed.interior()
        if interior is None:
            return GO_ON
        has_room = not any(any(narrowed.rows[i][1:]) for i in interior.tight)
        if self.point is None or (has_room and not self._has_room):
            self.point, self._has_room = self.chart.to_inputs(interior.point), has_room
        if not self._collect:
            self.may_stop, self.satisfied = True, has_room
            if has_room:
                raise Interrupted
        if not has_room:
            return GO_ON
        self.witnesses.append(
            self.chart.to_float_inputs(to_floats([[ONE, *interior.point]], self.chart.size)[0, 1:])
        )
        return NEXT_CELL


class _Climber(ExactSearch):
    """Asks for a score a little above the best so far, and takes the optimum of each part that has one."""

    def consider(self, part: Part, rows: list[Row], atoms: list[int]) -> int:
        scored = [atom for atom in atoms if self.gates.scored[atom]]
        allowed = self.assuming(part, rows, [atom for atom in atoms if not self.gates.scored[atom]])
        interior = allowed.interior() if any(allowed.strict) or not scored else None
        if interior is None and (any(allowed.strict) or not scored):
            return GO_ON
        if interior is not None and not scored:
            self.point, self.satisfied = self.chart.to_inputs(interior.point), True
            raise Interrupted
        size, scale = self.chart.size, max(sum(map(abs, rows[atom]), ZERO) for atom in scored) or ONE
        walls = [*([*row, ZERO] for row in allowed.rows), *([*rows[atom], -scale] for atom in scored)]
        best = maximize(axis_row(size + 1, size, scale), walls)
        if best is None or from_fmpq(best.value) + self.shifts[scored[0]] < 0:
            return GO_ON
        point, score = best.point[:size], from_fmpq(best.value)
        if interior is not None:
            point = [p + _STEP_INSIDE * (q - p) for p, q in zip(point, interior.point, strict=True)]
        self.point = self.chart.to_inputs(point)
        level = score + _GAP * max(abs(score), _SMALL_SCORE * from_fmpq(scale))
        self.shifts = [-level * scored for scored in self.gates.scored.tolist()]
        return START_AGAIN
