"""One thread's share of a branch-and-bound search."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from verifier.arrays import Floats
from verifier.clock import clock
from verifier.errors import SolverError
from verifier.kernels.simd import LANES, aligned_zeros
from verifier.prover.compiled import state
from verifier.prover.compiled.branching import FINISHED, PAUSED, STALE, TOO_LARGE, begin_child, branch
from verifier.prover.compiled.points import BOXES, DEPTH, Tally
from verifier.prover.compiled.state import CHILDREN_BEGUN, SPLIT_ON, UPPER_FIRST
from verifier.prover.problem import Problem
from verifier.query.circuit import Gates
from verifier.query.domain import Domain

_MAX_DEPTH = 640
_DEPTH_PER_INPUT = 48
"""About as many halvings as float64 can tell apart."""
_CALL_SECONDS = 0.002
"""A kernel call lasts about this long, so that an idle thread soon gets work."""
_GIVEN_AWAY = 1 << 62


@dataclass(frozen=True)
class WorkUnit:
    """A subtree of the search. It pickles, and any worker on the same problem can take it up."""

    path: tuple[bool, ...]
    """From the root: whether each split's upper branch was taken."""
    root: state.Stack


def root_unit(problem: Problem) -> WorkUnit:
    low, high = problem.domain.outer_box
    root = state.new_stack(problem.net, problem.circuit.gates, len(problem.cuts), 1)
    root.low[:], root.high[:], root.slop[:], root.dead[:] = -np.inf, np.inf, 0.0, False
    root.side[:], root.choice[:] = 0.0, -1.0
    root.low[0, : len(low)], root.high[0, : len(high)] = low, high
    root.cuts[0, : len(problem.cuts)], root.names[0] = problem.cuts, np.arange(root.names.shape[1])
    root.facts[0, [state.CUT_COUNT, state.DOMAIN_CUTS, state.SLOP_AGE]] = (
        len(problem.cuts),
        len(problem.cuts),
        STALE,
    )
    return WorkUnit((), root)


class Worker:
    def __init__(self, problem: Problem, depth: int | None = None) -> None:
        self.problem, self._inputs = problem, problem.layers.inputs
        net, gates = problem.net, problem.circuit.gates
        depth = depth or min(_DEPTH_PER_INPUT * (self._inputs + 2), _MAX_DEPTH)
        self.stack = state.new_stack(net, gates, len(problem.cuts), depth)
        self.work = state.new_scratch(net, gates, len(problem.cuts))
        self._table = state.new_tableau(self._inputs, len(problem.cuts))
        champion = np.full(self._inputs + 1, -np.inf)
        self.tally = Tally(np.zeros(3, np.int64), aligned_zeros(self._inputs, LANES), champion)
        self.status, self._path, self._boxes_per_call = FINISHED, tuple[bool, ...](), 32

    @property
    def depth(self) -> int:
        return int(self.tally.counters[DEPTH])

    @property
    def boxes(self) -> int:
        return int(self.tally.counters[BOXES])

    def take_up(self, unit: WorkUnit) -> None:
        for own, given in zip(self.stack, unit.root, strict=True):
            own[0] = given[0]
        self.tally.counters[DEPTH], self.status, self._path = 0, PAUSED, unit.path

    def advance(self, boxes: int, until: float = math.inf, pause: threading.Event | None = None) -> None:
        """Branches until something needs the caller's attention, or a limit is reached."""
        problem, last_box = self.problem, self.boxes + boxes
        arrays = (
            problem.net,
            problem.circuit.gates,
            problem.options,
            self.stack,
            self.work,
            self._table,
            self.tally,
        )
        while True:
            start, count = clock.now(), min(self._boxes_per_call, last_box - self.boxes)
            self.status = branch(*arrays, count)
            if self.status == TOO_LARGE:
                raise SolverError(f"the network's values may exceed {state.LARGEST_VALUE:g}")
            now = clock.now()
            if self.status == PAUSED and count == self._boxes_per_call:
                self._boxes_per_call = count * 2 if now - start < _CALL_SECONDS else max(count // 2, 1)
            if self.status != PAUSED or self.boxes >= last_box or now >= until or (pause and pause.is_set()):
                break
        if pause:
            pause.set()

    def close(self, depth: int) -> None:
        """Drops a node on the current path, with all that is below it."""
        self.stack.facts[depth, CHILDREN_BEGUN], self.tally.counters[DEPTH], self.status = 2, depth, PAUSED

    def give_away(self) -> WorkUnit | None:
        """The largest branch that has not been begun."""
        facts = self.stack.facts[: self.depth]
        waiting = np.flatnonzero(facts[:, CHILDREN_BEGUN] == 1)
        if self.status == FINISHED or not len(waiting):
            return None
        depth, net = int(waiting[0]), self.problem.net
        root = state.new_stack(net, self.problem.circuit.gates, len(self.problem.cuts), 1)
        path = (*self._path, *(facts[: depth + 1, UPPER_FIRST] == 0).tolist())
        begin_child(net.kind, self._inputs, self.stack, depth, root, 0)
        # This worker now follows the first branch as if it were the second, and the only one left.
        facts[depth, UPPER_FIRST] ^= 1
        facts[: depth + 1, state.ENTERED] = _GIVEN_AWAY
        return WorkUnit(path, root)

    def box(self, depth: int) -> tuple[Floats, Floats]:
        return self.stack.low[depth, : self._inputs], self.stack.high[depth, : self._inputs]

    def open_boxes(self) -> list[tuple[Floats, Floats]]:
        """Boxes that together hold all that is still to be done."""
        boxes: list[tuple[Floats, Floats]] = []
        for depth in range(self.depth + 1 if self.status != FINISHED else 0):
            facts, (low, high) = self.stack.facts[depth], self.box(depth)
            if facts[CHILDREN_BEGUN] == 2:
                continue
            if facts[CHILDREN_BEGUN] == 0 or facts[SPLIT_ON] >= self._inputs:
                return [*boxes, (low, high)]
            low, high = low.copy(), high.copy()
            (high if facts[UPPER_FIRST] else low)[facts[SPLIT_ON]] = self.stack.split_at[depth]
            boxes.append((low, high))
        return boxes


@dataclass(frozen=True)
class BoxBounds:
    """Per variable, for every point of a box and whether or not it satisfies the circuit."""

    low: Floats
    high: Floats
    values: Floats
    """The atoms' values at one point of the box, in plain floating point."""


def bound_box(problem: Problem, low: Floats, high: Floats) -> BoxBounds:
    """One round of linear bounds, without splitting."""
    atoms = len(problem.circuit.gates.strict)
    # An Or of all atoms and of truth itself: each atom is bounded, and none narrows the box.
    gates = Gates(
        *problem.circuit.gates[:2], np.array([True, False]), np.array([0, 0, atoms + 1]), np.arange(atoms + 1)
    )
    box = Domain(tuple(map(Fraction, low.tolist())), tuple(map(Fraction, high.tolist())))
    plain = Problem(box, replace(problem.circuit, gates=gates), problem.layers)
    worker = Worker(plain, depth=1)
    worker.take_up(root_unit(plain))
    worker.advance(1)
    variables = len(plain.net.bias)
    return BoxBounds(
        worker.stack.low[0, :variables],
        worker.stack.high[0, :variables],
        worker.work.lanes[problem.layers.output.start :, 0],
    )


def envelope_at(problem: Problem, point: Sequence[float | Fraction]) -> Floats:
    """How far rounding, the model's and ours, may raise each atom at one point."""
    place = np.array(point, np.float64)
    bounds = bound_box(problem, place, place)
    return np.maximum(bounds.high[problem.layers.output.start :] - bounds.values, 0.0)
