"""One worker of a search: turns of branching, and attempts by the exact engine where branching is slow.

What happens to a subproblem depends on its path alone, never on the clock or on the worker. So every number
of cores closes the same subproblems, gets stuck at the same ones, and records the same proof.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from verifier.core.certificate.format import SPARE_CUTS
from verifier.core.network.sizes import fit_in_full
from verifier.prover.bounds.workspace import Stack
from verifier.prover.branching.exact_fallback import search_exactly
from verifier.prover.branching.kernel import CANDIDATE, FINISHED, LOG_FULL, PAUSED, STUCK
from verifier.prover.branching.task_runner import OpenSubtree, TaskRunner, whole_tree
from verifier.prover.problem import Problem
from verifier.prover.proof_log.segments import ProofSegment
from verifier.regions.search import SearchStatus
from verifier.regions.search_tasks import CellEffort
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.tasks import Worker

_NEVER = 1 << 61

# Tuning: no verdict's soundness depends on these.
_FIRST_BOXES, _GROWTH = 64, 4
"""Most easy queries end within this many boxes. Then turns grow by this factor."""
_TRIAL_BOXES = 16
"""A trial is looked at each time that it has bounded so many."""
_TURN_MICROSECONDS = 6000
_SOME_REGIONS = 50_000
"""A subproblem that cannot have more regions is small. It may be closed exactly, so one worker keeps it."""
_PATIENCE_BOXES, _BOXES_PER_REGION = 1000, 0.25
"""What that costs, in boxes. It is attempted once branching has cost as much, and then ever more rarely."""
_EXACT_OVERRUN = 4
"""An attempt is given up once it has cost this many times as much as branching has."""

Position = tuple[bytes, int]
"""The path at which a worker began a subtree, and the turns since. They sort as one thread meets them."""


class Subtree(Protocol):
    """What is left of a subtree of either search. `OpenSubtree` describes the members."""

    @property
    def path(self) -> bytes: ...

    @property
    def stack(self) -> tuple[np.ndarray, ...]: ...

    @property
    def share(self) -> float: ...

    def open_boxes(self, inputs: int) -> list[tuple[Floats, Floats]]: ...


@dataclass(frozen=True, order=True)
class SearchTask:
    position: Position
    subtree: Subtree = field(compare=False)
    is_stuck: bool = field(default=False, compare=False)
    """The current subproblem has been bounded, and waits for the exact engine."""
    overdue_boxes: int = field(default=0, compare=False)
    """The exact attempts that fell due in this many last boxes are still to be made."""
    unsent: ProofSegment = field(default_factory=ProofSegment, compare=False)
    """The end of the proof so far, which an exact proof may still replace."""


@dataclass
class SearchUpdate:
    """What one turn has done."""

    position: Position
    boxes: int = 0
    share: float = 0.0
    incumbent: Floats | None = None
    """[inputs + 1]: the worker's best point so far, and its score."""
    candidates: list[Sequence[float | Fraction]] = field(default_factory=list)
    """Points that seem to satisfy the circuit."""
    abandoned: tuple[Floats, Floats, Floats] | None = None
    """The ends of a box that is left open for good, and the point at which the search is stuck."""
    proof: ProofSegment | None = None
    ends_task: bool = False


class AnyWorker(Worker[SearchTask, SearchUpdate], Protocol):
    """The worker of either search."""

    def __init__(self, job: "SearchJob", budget: Budget) -> None: ...

    @staticmethod
    def whole_tree(problem: Problem) -> Subtree:
        """Makes the subtree that a search begins with."""

    @staticmethod
    def subtree_of(path: bytes, stack: Sequence[np.ndarray]) -> Subtree:
        """Puts together one that a checkpoint has stored."""

    @staticmethod
    def spare_cuts(problem: Problem) -> int:
        """Returns how many cuts its proof steps use besides the domain's."""


class Trial(NamedTuple):
    is_closed: bool
    candidate: Floats | None
    """A point that seems to satisfy the circuit."""


class _SmallSubproblem(NamedTuple):
    depth: int
    regions: int
    first_box: int
    dense_slowdown: int

    def next_attempt(self, boxes: int) -> int:
        """Returns the first box after this one at which an exact attempt is due."""
        patience = _PATIENCE_BOXES + int(_BOXES_PER_REGION * self.regions * self.dense_slowdown)
        while self.first_box + patience <= boxes:
            patience *= _GROWTH
        return self.first_box + patience


class SearchWorker:
    """Runs the compiled branch and bound."""

    few_regions = 2000
    """When the search is stuck below a subproblem with no more, that is searched exactly at any cost."""

    def __init__(self, job: "SearchJob", budget: Budget) -> None:
        self._job, self._budget, self._runner, self._position = job, budget, TaskRunner(job.problem), (b"", 0)
        self._attempted_up_to = 0
        """Every exact attempt that was due by this box has been made."""
        (low, high), layers = job.problem.domain.outer_box, job.problem.layers
        free_inputs, self._unstable = int(np.count_nonzero(high > low)), layers.neuron_count
        has_cells = layers.piecewise_linear and fit_in_full(*layers.dense_counts)
        self._regions = _region_counts(free_inputs, layers.neuron_count) if has_cells else ()
        cost = sum(layer.pattern.cost for layer in (*layers.hidden, layers.output))
        self._dense_slowdown = max(sum(layers.dense_counts) // cost, 1)
        """The exact engine reads the zeros of sparse layers, and so takes this many times as long."""

    @staticmethod
    def whole_tree(problem: Problem) -> Subtree:
        return whole_tree(problem)

    @staticmethod
    def subtree_of(path: bytes, stack: Sequence[np.ndarray]) -> Subtree:
        return OpenSubtree(path, Stack._make(stack))

    @staticmethod
    def spare_cuts(problem: Problem) -> int:
        return SPARE_CUTS

    @property
    def is_idle(self) -> bool:
        return self._runner.status == FINISHED

    def start_task(self, task: SearchTask) -> None:
        assert isinstance(task.subtree, OpenSubtree)
        runner = self._runner
        runner.start_task(task.subtree)
        runner.status = STUCK if task.is_stuck else runner.status
        self._position, self._attempted_up_to = task.position, runner.boxes - task.overdue_boxes

    def try_task(self, task: SearchTask, most_boxes: int) -> Trial:
        """Tries a task by branching alone, and gives up early if that is going to take too many boxes.

        After a success, `advance` ends the task. Otherwise it is dropped. The worker keeps no point of it.
        """
        runner, used = self._runner, 0
        self.start_task(task)
        runner.forget_points()
        first = runner.boxes
        while not runner.is_closed and runner.status in (PAUSED, LOG_FULL) and not self._budget.spent:
            is_hopeless = used >= 2 * _TRIAL_BOXES and used > _GROWTH * most_boxes * (1 - runner.share)
            if runner.status == PAUSED and (used >= most_boxes or is_hopeless):
                break
            self._make_room()
            runner.advance(min(_TRIAL_BOXES - used % _TRIAL_BOXES, most_boxes - used))
            used = runner.boxes - first
        candidate = runner.tally.incumbent[:-1].copy() if runner.status == CANDIDATE else None
        runner.forget_points()
        runner.status = PAUSED if runner.is_closed else FINISHED
        return Trial(runner.status == PAUSED, candidate)

    def _make_room(self) -> None:
        """Lets the proof log take more steps, if there is one."""

    @property
    def boxes(self) -> int:
        return self._runner.boxes

    def split_off(self) -> SearchTask | None:
        subtree = self._runner.split_off(self._first_small_depth())
        return None if subtree is None else SearchTask((subtree.path, 0), subtree)

    def remaining(self) -> list[SearchTask]:
        runner, overdue = self._runner, self._runner.boxes - self._attempted_up_to
        return [SearchTask(self._position, runner.remaining(), runner.status == STUCK, overdue)]

    def advance(self) -> SearchUpdate:
        runner, update = self._runner, SearchUpdate(self._position)
        boxes, share, self._position = runner.boxes, runner.share, (self._position[0], self._position[1] + 1)
        if runner.status != STUCK:
            # A turn ends at the very box where an exact attempt is due.
            waits = (small.next_attempt(self._attempted_up_to) - boxes for small in self._small_subproblems())
            runner.advance(max(min(self._turn_boxes(), *waits, _PATIENCE_BOXES), 0))
            unstable = runner.stack.state["unstable_count"][max(runner.depth - 1, 0)]
            self._unstable = int(unstable) or self._unstable
        update.incumbent = runner.tally.incumbent.copy()
        if runner.status == CANDIDATE:
            update.candidates.append(update.incumbent[:-1].tolist())
        if not self.is_idle:
            self._make_due_attempts(update)
        update.boxes, update.share = runner.boxes - boxes, share - runner.share
        update.ends_task = self.is_idle
        return update

    def _turn_boxes(self) -> int:
        by_cost = int(_TURN_MICROSECONDS / self._job.problem.box_microseconds(self._unstable)) + 1
        return min(by_cost, max((_GROWTH - 1) * self._runner.boxes, _FIRST_BOXES), self._job.turn_limit)

    def _small_subproblems(self) -> Iterator[_SmallSubproblem]:
        """Yields those on the path, from the top. Each has at most half the regions of the one before."""
        runner, regions, most = self._runner, self._regions, math.inf
        path = runner.stack.state[runner.top : runner.depth]
        pairs = zip(path["unstable_count"].tolist(), path["first_box"].tolist(), strict=True)
        for depth, (unstable, first_box) in enumerate(pairs, runner.top):
            if unstable < len(regions) and regions[unstable] <= most and first_box <= runner.boxes:
                yield _SmallSubproblem(depth, regions[unstable], first_box, self._dense_slowdown)
                most = regions[unstable] / 2

    def _first_small_depth(self) -> int:
        return next((small.depth for small in self._small_subproblems()), self._runner.depth)

    def _due_attempts(self) -> Iterator[tuple[int, float]]:
        """Yields the depths that are due for an exact attempt, and the effort in boxes that each is worth."""
        runner, is_stuck = self._runner, self._runner.status == STUCK
        for small in self._small_subproblems():
            if is_stuck and small.regions <= self.few_regions:
                yield small.depth, math.inf
                break
            if small.next_attempt(self._attempted_up_to) <= runner.boxes:
                yield small.depth, runner.boxes - small.first_box
        if is_stuck and self._regions:
            yield runner.depth, math.inf

    def _make_due_attempts(self, update: SearchUpdate) -> None:
        """Gives subproblems to the exact engine, and abandons a stuck one that this does not close."""
        runner, boxes = self._runner, self._runner.boxes
        for depth, effort in self._due_attempts():
            is_empty, point = self._attempt_exactly(depth, effort)
            if is_empty:
                runner.close(depth)
                break
            if point is not None:
                # The search ends here if the point is confirmed. If the looser bound on rounding let it
                # through, smaller subproblems near here would fare no better.
                update.candidates.append(point)
                runner.stack.state["first_box"][: runner.depth] = _NEVER
                if depth < runner.depth:
                    return
            elif self._budget.spent:
                return
        self._attempted_up_to = boxes
        if runner.status == STUCK:
            low, high = runner.box(runner.depth)
            update.abandoned = low.copy(), high.copy(), (low + high) / 2
            runner.close(runner.depth)

    def _attempt_exactly(self, depth: int, effort: float) -> tuple[bool, Sequence[Fraction] | None]:
        """Returns whether the subproblem is proved empty, and else perhaps a point of it."""
        cells = CellEffort(_EXACT_OVERRUN * effort / (_BOXES_PER_REGION * self._dense_slowdown))
        result = search_exactly(self._runner, depth, self._budget.within(cells), self._job.backend)
        if cells.is_spent:  # It may have got to the end all the same, but that depends on the clock.
            return False, None
        return result.status is SearchStatus.EMPTY, result.point


@dataclass(frozen=True)
class SearchJob:
    problem: Problem
    backend: str
    turn_limit: int
    """The most boxes in one turn."""
    worker_type: type[AnyWorker]
    keeps_proof: bool = False
    kernel_worker: type[SearchWorker] = SearchWorker
    """What searches each box of a domain that is near a trace."""

    def new_worker(self, budget: Budget) -> AnyWorker:
        return self.worker_type(self, budget)

    def is_urgent(self, update: SearchUpdate) -> bool:
        return bool(update.candidates or update.abandoned)


@lru_cache(maxsize=64)
def _region_counts(inputs: int, neurons: int) -> tuple[int, ...]:
    """Counts the most regions that 0, 1, 2, ... hyperplanes make (Zaslavsky 1975), while that is small."""
    counts = (sum(math.comb(n, k) for k in range(min(n, inputs) + 1)) for n in range(neurons + 1))
    return tuple(itertools.takewhile(lambda regions: regions <= _SOME_REGIONS, counts))
