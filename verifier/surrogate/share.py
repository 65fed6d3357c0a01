"""A proved bracket on the share of the domain where a tree and its teacher choose differently.

Each leaf's box is halved again and again, most where most is open. On a box, the prover's linear bounds on
the teacher's scores say which parts surely agree and which surely disagree, under any rounding.
"""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from verifier.arrays import Floats
from verifier.budget import Budget
from verifier.checking.trees.territory import Territory
from verifier.errors import SolverError
from verifier.network.fold import fold
from verifier.network.magnitudes import first_overflow
from verifier.network.tree import Leaf, Route, Tree
from verifier.prover.compiled.state import Stack
from verifier.prover.problem import Problem
from verifier.prover.worker import Worker, WorkUnit, root_unit
from verifier.query.circuit import compile_circuit
from verifier.query.domain import Domain
from verifier.query.formula import (
    TRUE,
    And,
    Atom,
    Formula,
    Or,
    all_of,
    any_of,
    atoms,
    negate,
    nodes_of,
    positive,
    rewrite,
)
from verifier.query.pushback import push_back
from verifier.query.question import Arithmetic
from verifier.query.restrict import settle
from verifier.spec.spec import Spec
from verifier.surrogate.deviation import takes
from verifier.surrogate.share_kernels import AGREES, DISAGREES, OPEN, Tiling, measure
from verifier.work.processes import Processes, Task

_MOST_SLICES = 1024
_MOST_CELLS = 2_000_000
_TILE_LEVELS = 10
_FINER_BY = 16
"""A box is worked on until each of its parts has this many times less open volume than it had."""
_MOST_LEVELS = 7
_CELLS_PER_DEALT, _MOST_DEALT, _TASKS_AHEAD = 64, 8, 12
"""A task takes one in so many of the waiting cells, up to a limit, so that it gets only large ones."""
_GAUGES_KEPT = 256
_SUMMING_ERROR = 1e-9
"""More than the float64 sum of every cell's volume can be off by."""


@dataclass(frozen=True)
class Share:
    """Volume is taken over the inputs that vary, with equal weight for each value of a discrete one."""

    low: float
    high: float


@dataclass(frozen=True, slots=True)
class _Cell:
    root: int
    box: Floats
    """[2, inputs]"""
    volume: float
    """As a share of the domain's box."""
    parts: Floats
    """The volumes that agree, that disagree, and that are open."""


class _Gauge:
    """For one leaf, on one convex slice."""

    def __init__(self, spec: Spec, territory: Territory, same: Formula, box: Domain) -> None:
        deployed = spec.arithmetic is Arithmetic.DEPLOYED
        cuts = [
            positive(
                {(spec.input, j): weight for j, weight in enumerate(own.weights)}, own.offset, own.strict
            )
            for own in spec.domain.halfspaces
        ]

        def closed(atom: Atom) -> Formula:
            """A plane in the inputs has no volume."""
            return (
                replace(atom, strict=False)
                if all(node is spec.input for (node, _), _ in atom.terms)
                else atom
            )

        def inside(band: int) -> Formula:
            formula = push_back(all_of([*cuts, spec.assumption, territory.side(band)]), deployed)
            return settle(box, rewrite(settle(box, formula), closed))

        same, outside = push_back(same, deployed), negate(inside(-1))
        parts = And((inside(1), any_of([outside, negate(same)]), any_of([outside, same])))
        self._gates = compile_circuit(parts).gates
        # With truth itself among the alternatives, the prover bounds every atom and narrows nothing.
        circuit = compile_circuit(Or((*atoms(parts), TRUE)))
        problem = Problem(box, circuit.gates, fold(circuit.values, spec.input, spec.domain.reach, deployed))
        self._worker, self._root = Worker(problem, depth=1), root_unit(problem)
        count, self._inputs = len(self._gates.strict), box.size
        self._atoms = slice(problem.layers.output.start, problem.layers.output.start + count)
        ceilings, drops, spans = np.zeros((3, _TILE_LEVELS + 1, count))
        levels, possible = (
            np.zeros(_TILE_LEVELS + 1, np.int64),
            np.zeros(count + len(self._gates.is_and), bool),
        )
        self._tiling = Tiling(ceilings, levels, drops, spans, np.zeros(box.size), possible, np.zeros(3))
        self._rows = np.zeros((count, box.size + 1))
        self._scales = np.diff(spec.domain.outer_box, axis=0)[0] + 1e-300

    def refine(
        self, cell: _Cell, parent: WorkUnit | None = None, enough: float = 0.0, level: int = 0
    ) -> Iterator[_Cell]:
        """Cells that make up this one. Its halves start from the bounds on its units."""
        worker, (low, high) = self._worker, cell.box
        enough = enough or cell.parts[OPEN] / _FINER_BY
        worker.take_up(parent or self._root)
        worker.stack.low[0, : self._inputs], worker.stack.high[0, : self._inputs] = low, high
        # A row that the prover had no need to work out must rule nothing out.
        rows = worker.work.rows[self._atoms, 0]
        rows[:] = 0.0
        worker.advance(1)
        self._rows[:] = rows
        measure(self._gates, self._rows, worker.stack.dead[0], low, high, self._tiling)
        parts = self._tiling.shares * cell.volume
        if parts[OPEN] <= enough or level == _MOST_LEVELS:
            yield _Cell(cell.root, cell.box, cell.volume, parts)
            return
        j = int((worker.work.input_scores + 1e-12 * (high - low) / self._scales).argmax())
        middle = (low[j] + high[j]) / 2
        if not low[j] < middle < high[j]:
            yield _Cell(cell.root, cell.box, cell.volume, parts)
            return
        copies: list[Any] = [array.copy() for array in worker.stack]
        known = WorkUnit(b"", Stack(*copies))
        for side in range(2):
            half = cell.box.copy()
            half[side, j] = middle
            volume = cell.volume * (half[1, j] - half[0, j]) / (high[j] - low[j])
            yield from self.refine(_Cell(cell.root, half, volume, parts), known, enough, level + 1)


class _Gauges:
    def __init__(self, spec: Spec, roots: Sequence[tuple[Territory, Formula, Domain]]) -> None:
        self._arguments, self._gauge = (
            (spec, roots),
            lru_cache(_GAUGES_KEPT)(lambda n: _Gauge(spec, *roots[n])),
        )

    def __reduce__(self) -> tuple[object, ...]:
        return _Gauges, self._arguments

    def refine(self, budget: Budget, cells: Sequence[_Cell]) -> tuple[Floats, list[_Cell]]:
        """How the volumes change, and the pieces that are worth more work."""
        change, kept = np.zeros(3), list[_Cell]()
        for cell in cells:
            pieces = [] if budget.spent else list(self._gauge(cell.root).refine(cell))
            change += sum(piece.parts for piece in pieces) - cell.parts if pieces else 0.0
            gains = len(pieces) > 1 or any(piece.parts[OPEN] < cell.parts[OPEN] for piece in pieces)
            kept += [piece for piece in pieces if gains and piece.parts[OPEN]]
        return change, kept


def agrees_with(spec: Spec, leaf: Leaf) -> Formula:
    laws = zip(spec.outputs, leaf.laws, itertools.count())
    return all_of(takes(spec, i, law) for own, law, i in laws if own.values and isinstance(law, Fraction))


def bracket_disagreement(spec: Spec, tree: Tree, gap: float, budget: Budget) -> Share:
    """They disagree where any discrete output differs. It stops once the bracket is `gap` wide."""
    return bracket_share(spec, [(route, agrees_with(spec, leaf)) for route, leaf in tree.leaves], gap, budget)


def bracket_share(spec: Spec, parts: Sequence[tuple[Route, Formula]], gap: float, budget: Budget) -> Share:
    """The routes divide the domain. This is the share of it on which a route's formula is false."""
    domain = spec.domain
    nodes = [spec.output, *nodes_of(*(same for _, same in parts))]
    overflows = spec.arithmetic is Arithmetic.DEPLOYED and first_overflow(nodes, domain.reach) is not None
    if overflows or domain.slice_count > _MOST_SLICES:
        return Share(0.0, 1.0)
    free = [j for j in range(domain.size) if domain.lower[j] < domain.upper[j] and j not in domain.discrete]
    roots: list[tuple[Territory, Formula, Domain]] = []
    waiting, numbers = [], itertools.count()
    for route, same in parts:
        territory = Territory(spec, route)
        for convex in territory.outer.slices() if territory.outer else ():
            sides = ((convex.upper[j] - convex.lower[j]) / (domain.upper[j] - domain.lower[j]) for j in free)
            if volume := float(math.prod(sides, start=Fraction(1, domain.slice_count))):
                cell = _Cell(len(roots), np.array(convex.outer_box), volume, np.array([0, 0, volume]))
                roots.append((territory, same, Domain(convex.lower, convex.upper)))
                waiting.append((-volume, next(numbers), cell))
    # Each root's box was rounded outwards.
    widths = np.diff(domain.outer_box, axis=0)[0]
    error = _SUMMING_ERROR + 8 * len(parts) * float(np.sum(np.spacing(domain.reach[free]) / widths[free]))
    totals = sum((cell.parts for *_, cell in waiting), np.zeros(3))

    def share() -> Share:
        whole = min(float(totals.sum()) + error, 1.0)
        return Share(
            max(float(totals[DISAGREES]) - error, 0) / whole,
            1 - max(float(totals[AGREES]) - error, 0) / whole,
        )

    def deal() -> None:
        count = min(max(len(waiting) // _CELLS_PER_DEALT, 1), _MOST_DEALT)
        cells = [heapq.heappop(waiting)[2] for _ in range(count)]
        under_way.append(processes.submit(_Gauges.refine, budget, cells))

    heapq.heapify(waiting)
    under_way: deque[Task[tuple[Floats, list[_Cell]]]] = deque()
    with suppress(SolverError, MemoryError), Processes(_Gauges(spec, roots), budget) as processes:
        while len(waiting) < _MOST_CELLS and not budget.spent and share().high - share().low > gap:
            # Results are taken in order and as many are always under way, so the cores change no result.
            while waiting and len(under_way) < min(1 + len(waiting) // _CELLS_PER_DEALT, _TASKS_AHEAD):
                deal()
            if not under_way:
                break
            change, pieces = processes.result(under_way.popleft())
            totals += change
            for piece in pieces:
                heapq.heappush(waiting, (-piece.parts[OPEN], next(numbers), piece))
            budget.progress("measuring the disagreement", 1 - (share().high - share().low))
    return share()
