"""Proves bounds on the share of the domain's volume where two policies take different actions.

The method is our own. Each leaf's box is bisected, first where most volume is undecided. On a box, the
prover's linear bounds on the scores show which parts surely agree or surely disagree, under any rounding.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from verifier.core.network.lowering import lower_to_layers
from verifier.core.network.tree import DecisionPath, Tree
from verifier.core.query import formula
from verifier.core.query.cancelled import may_be_no_numbers
from verifier.core.query.circuit import compile_circuit
from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE, And, Atom, Formula, Or, all_of, any_of, negate
from verifier.core.query.restrict import specialise
from verifier.core.query.rewriting import rewrite_exactly
from verifier.core.spec.spec import Spec
from verifier.prover.branching.task_runner import TaskRunner, whole_tree
from verifier.prover.problem import Problem
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.errors import SolverError
from verifier.runtime.numerics import NOT_ZERO
from verifier.runtime.parallel import kept_threads
from verifier.strategies.tree.leaf_domain import LeafDomain
from verifier.surrogate.actions import agrees_with
from verifier.surrogate.disagreement_kernels import AGREES, DISAGREES, UNDECIDED, VOLUME, refine_cells
from verifier.surrogate.measures import MeanOverRows, Volume

_SUMMATION_ERROR = 1e-9
"""Soundness: bounds the float64 error of the summed volumes. A task changes totals of at most 1 by its own
small sum, at an error near 2**-53, so this covers millions of tasks."""

# Tuning: no verdict's soundness depends on these.
_MOST_SLICES, _MOST_CELLS, _SLICES_CACHED = 1024, 2_000_000, 256
_TRIAL_CELLS, _HOPELESS_WIDTH = 50_000, 0.999  # Bounds still this wide after so many cells are given up.
_ROUND_SHARE = 0.5  # A round refines the cells with at least this share of the largest undecided volume.
_TASKS_PER_ROUND, _MOST_CELLS_PER_TASK = 16, 64


@dataclass(frozen=True)
class VolumeBounds:
    """On a share of the domain, as `measures.py` defines it."""

    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low


class _SliceRefiner:
    """Refines cells of one convex slice of a leaf's domain, on which `same` says that the actions agree."""

    def __init__(self, spec: Spec, leaf_domain: LeafDomain, same: Formula, box: Domain) -> None:
        halfspaces = [
            formula.positive({(spec.input, j): w for j, w in enumerate(row.weights)}, row.offset, row.strict)
            for row in spec.domain.halfspaces
        ]

        def closed(atom: Atom) -> Formula:
            """Drops the strictness of a hyperplane in the inputs, which has no volume."""
            is_hyperplane = all(node is spec.input for (node, _), _ in atom.terms)
            return replace(atom, strict=False) if is_hyperplane else atom

        def inside(band: int) -> Formula:
            parts = all_of([*halfspaces, spec.assumption, leaf_domain.side(band)])
            exact = rewrite_exactly(parts, spec.deployed)
            return specialise(box, formula.map_atoms(specialise(box, exact), closed))

        same, outside = rewrite_exactly(same, spec.deployed), negate(inside(-1))
        goal = And((inside(1), any_of([outside, negate(same)]), any_of([outside, same])))  # See `_classify`.
        self._gates = compile_circuit(goal).gates
        # With truth itself among the alternatives, the prover bounds every atom and narrows nothing.
        circuit = compile_circuit(Or((*formula.atoms(goal), TRUE)))
        layers = lower_to_layers(circuit.values, spec.input, spec.domain.max_abs, spec.deployed)
        self._problem = Problem(box, circuit.gates, layers)
        self._root = whole_tree(self._problem)
        self._widths = np.diff(spec.domain.outer_box, axis=0)[0] + NOT_ZERO

    def refine(self, cells: Floats, budget: Budget) -> tuple[Floats, Floats]:
        """Runs `refine_cells` with a runner of its own, so threads may call it at once."""
        runner = TaskRunner(self._problem, depth=1)
        runner.start_task(self._root)
        return refine_cells(runner, self._gates, self._widths, cells, budget)


def bracket_disagreement(spec: Spec, tree: Tree, gap: float, budget: Budget) -> VolumeBounds:
    """Bounds the share on which any discrete output of the tree is not the policy's, to a width of `gap`."""
    return bracket_volume(spec, [(path, agrees_with(spec, leaf)) for path, leaf in tree.leaves], gap, budget)


def bracket_volume(
    spec: Spec, parts: Sequence[tuple[DecisionPath, Formula]], gap: float, budget: Budget
) -> VolumeBounds:
    """Bounds the share on which a path's formula is false. The decision paths must partition the domain."""
    domain, nodes = spec.domain, [spec.output, *formula.nodes_of(*(same for _, same in parts))]
    if (
        may_be_no_numbers([*nodes, *formula.nodes_of(spec.assumption)], domain, spec.deployed)
        or domain.slice_count > _MOST_SLICES
    ):
        return VolumeBounds(0.0, 1.0)
    measure = MeanOverRows(domain) if domain.near else Volume(domain)
    slices: list[tuple[LeafDomain, Formula, Domain]] = []
    waiting: dict[int, Floats] = {}  # The cells of each slice.
    for path, same in parts:
        leaf_domain = LeafDomain(spec, path)
        for convex in leaf_domain.outer.slices() if leaf_domain.outer else ():
            if len(cells := measure.cells(convex)):
                waiting[len(slices)] = cells
                slices.append((leaf_domain, same, Domain(convex.lower, convex.upper)))
    error = _SUMMATION_ERROR + len(parts) * measure.error
    totals = sum((cells[:, :VOLUME].sum(axis=0) for cells in waiting.values()), np.zeros(VOLUME))

    def bounds() -> VolumeBounds:
        """Divides by an upper bound on the volume that meets the assumptions, so both shares err low."""
        whole = min(float(totals.sum()) + error, 1.0)
        agrees, disagrees = (max(float(totals[part]) - error, 0) / whole for part in (AGREES, DISAGREES))
        return VolumeBounds(low=disagrees, high=1 - agrees)

    refiner_of = lru_cache(_SLICES_CACHED)(lambda number: _SliceRefiner(spec, *slices[number]))
    building, count = threading.Lock(), len(waiting)

    def refine(task: tuple[int, Floats]) -> tuple[Floats, Floats]:
        number, cells = task
        with building:  # Exact arithmetic has one precision for all threads.
            refiner = None if budget.spent else refiner_of(number)
        return refiner.refine(cells, budget) if refiner else (np.zeros(VOLUME), cells)

    def is_done() -> bool:
        most = _TRIAL_CELLS if bounds().width > _HOPELESS_WIDTH else _MOST_CELLS
        return bounds().width <= gap or count >= most or budget.spent

    with suppress(SolverError, MemoryError), kept_threads(budget) as each:
        while waiting and not is_done():
            tasks, kept = _next_round(waiting)
            # Results are taken in order, so the cores do not change where it stops.
            for (number, cells), (change, pieces) in zip(tasks, each(refine, tasks), strict=True):
                totals += change
                count += len(pieces) - len(cells)
                kept[number].append(pieces)
                budget.progress("measuring the disagreement", 1 - bounds().width)
                if is_done():
                    return bounds()
            waiting = {number: np.concatenate(rows) for number, rows in kept.items() if any(map(len, rows))}
    return bounds()


def _next_round(waiting: dict[int, Floats]) -> tuple[list[tuple[int, Floats]], dict[int, list[Floats]]]:
    """Returns the cells to refine, in tasks, and the others. Both go by the number of their slice."""
    least = _ROUND_SHARE * max(cells[:, UNDECIDED].max() for cells in waiting.values())
    due = {number: cells[cells[:, UNDECIDED] >= least] for number, cells in waiting.items()}
    size = min(sum(map(len, due.values())) // _TASKS_PER_ROUND + 1, _MOST_CELLS_PER_TASK)
    tasks = [(k, cells[at : at + size]) for k, cells in due.items() for at in range(0, len(cells), size)]
    return tasks, {number: [cells[cells[:, UNDECIDED] < least]] for number, cells in waiting.items()}
