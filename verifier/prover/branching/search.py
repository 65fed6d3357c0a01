"""Runs a search: shares out branch and bound, falsifies meanwhile, and has each candidate confirmed."""

import math
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from fractions import Fraction
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from verifier.core.network.ir import Input
from verifier.prover.answers import Point
from verifier.prover.branching.search_state import SearchState
from verifier.prover.branching.task_runner import TaskRunner
from verifier.prover.branching.worker import AnyWorker, SearchJob, SearchTask, SearchUpdate, SearchWorker
from verifier.prover.falsification.falsifier import Falsifier
from verifier.prover.near.worker import NearWorker, open_rows
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.prover.problem import Problem, proof_problem
from verifier.prover.proof_log.segments import ProofSegment
from verifier.prover.semidefinite.schedule import boxes_before_semidefinite, stage_ends
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.budget import SLICE_SECONDS, Budget
from verifier.runtime.checkpoint import Arrays
from verifier.runtime.clock import clock
from verifier.runtime.parallel import TURNS_ALONE, run_tasks
from verifier.runtime.resuming import Saver, resume

if TYPE_CHECKING:
    from verifier.prover.semidefinite.refutation import Refutation

WHOLE_PROOF = b"", -1
"""The position of a proof segment that takes the place of all the others."""
Confirm = Callable[[Sequence[float | Fraction]], Point | None]
"""Gives a witness near a candidate, if it finds one."""


class SearchOutcome(Enum):
    EMPTY = auto()
    """Proved: no point satisfies the circuit."""
    FOUND = auto()
    STUCK = auto()
    """Rounding keeps a tiny box open, yet no point of it could be confirmed."""
    UNFINISHED = auto()


class SearchResult(NamedTuple):
    outcome: SearchOutcome
    point: Point | None = None
    proved_share: float = 0.0


class Search:
    """Looks for a point that `confirm` accepts, or proves that the circuit is false everywhere."""

    kernel_worker, keeps_proof = SearchWorker, False

    def __init__(self, problem: Problem, confirm: Confirm, seed: int = 0, backend: str = "lp") -> None:
        self.problem, self._confirm, self._backend = problem, confirm, backend
        self.falsifier = Falsifier(problem, seed)
        self.stuck_at: Floats | None = None
        self._worker_type: type[AnyWorker] = self.kernel_worker
        if problem.by_tightening:
            with clock.paused():
                self._worker_type = resolve_name("verifier.prover.tightening.worker:TighteningWorker")
        elif problem.domain.near:
            self._worker_type = NearWorker
        self._state = SearchState([SearchTask((b"", 0), self._worker_type.whole_tree(problem))])
        self._saver: Saver[SearchTask] | None = None
        self._later: list[SearchTask] = []
        self.semidefinite_after = boxes_before_semidefinite(problem)
        """After so many boxes, branching waits while semidefinite bounds are tried on the whole domain."""
        self._refutation: Refutation | None = None
        self._stage = self._refutation_boxes = 0
        self._turns = self._stuck_reported = 0
        self._incumbent = np.full(problem.layers.inputs + 1, -np.inf)

    @property
    def point(self) -> Point | None:
        """The witness, after FOUND."""
        return self._state.point

    @property
    def best_point(self) -> Floats | None:
        """Of the points scored so far, the one nearest to satisfying the circuit."""
        if (population := self.falsifier.population).best_score > self._incumbent[-1]:
            return np.array(population.points[0])
        return self._incumbent[:-1] if self._incumbent[-1] > -np.inf else None

    @property
    def boxes(self) -> int:
        return self._state.boxes

    @property
    def is_exhausted(self) -> bool:
        return not self._state.tasks and self._stuck_reported == len(self._state.abandoned)

    @property
    def proved_share(self) -> float:
        """The closed share of the volume of the domain's box, or near a trace of its rows.

        Boxes that overlap only make it smaller.
        """
        domain, options = self.problem.domain, self.problem.split_options
        if domain.near:
            return float(1 - self._open_rows().mean())
        low, high = domain.outer_box
        free = np.array([a < b for a, b in zip(domain.lower, domain.upper, strict=True)]) & (high > low)
        waiting = [box for task in self._state.tasks for box in task.subtree.open_boxes(domain.size)]
        boxes = np.array([*(box[:2] for _, box in self._state.abandoned), *waiting]).reshape(
            -1, 2, domain.size
        )
        starts, ends = boxes[:, 0], boxes[:, 1]
        shares = np.where(free, (ends - starts) / np.where(free, high - low, 1), 1.0)
        for j in domain.discrete:
            values = slice(options.starts[j], options.starts[j + 1])
            inside = (options.high[values] >= starts[:, j, None]) & (options.low[values] <= ends[:, j, None])
            shares[:, j] = inside.mean(axis=1)
        return max(1 - float(shares.prod(axis=1).sum()), 0.0)

    def open_subproblems(self) -> OpenSubproblems:
        layers = self.problem.layers
        boxes = [box for task in self._state.tasks for box in task.subtree.open_boxes(layers.output.start)]
        anything = np.outer([-np.inf, np.inf], np.ones(layers.output.start - layers.inputs))
        abandoned = [np.hstack([box[:2], anything]) for _, box in self._state.abandoned]
        lines = near.lines[self._open_rows()] if (near := self.problem.domain.near) else None
        return OpenSubproblems(
            layers, np.array([*boxes, *abandoned]).reshape(-1, 2, layers.output.start), lines
        )

    def _open_rows(self) -> Flags:
        positions = [*(task.position for task in self._state.tasks), *(at for at, _ in self._state.abandoned)]
        return open_rows(self.problem, positions)

    def run(self, budget: Budget, label: str = "", max_boxes: float = math.inf) -> SearchOutcome:
        """Searches, and can go on after STUCK or UNFINISHED. A stuck box is then left open for good.

        Stuck boxes are reported in the order of one thread, whatever the number of cores.
        """
        if self.boxes == 0 and not budget.spent:
            self._falsify(budget)
        while True:
            if self._wants_saver(budget):
                self._resume(budget)
            tasks, unreported = self._state.tasks, self._state.abandoned[self._stuck_reported :]
            due = [task for task in tasks if not unreported or task.position < unreported[0][0]]
            if self.point is not None:
                return SearchOutcome.FOUND
            may_work = not budget.spent and self.boxes < max_boxes
            if may_work and self._is_semidefinite_due():
                self._work_on_refutation(budget, label, max_boxes)
                continue
            if not due:
                break
            if not may_work:
                return SearchOutcome.UNFINISHED
            self._later, pause = tasks[len(due) :], self._next_pause
            self._work_on(due, budget, label, min(max_boxes, pause if self.boxes < pause else math.inf))
        if unreported:
            self.stuck_at, self._stuck_reported = unreported[0][1][2], self._stuck_reported + 1
        return SearchOutcome.STUCK if self._state.abandoned else SearchOutcome.EMPTY

    def _work_on(self, due: list[SearchTask], budget: Budget, label: str, max_boxes: float) -> None:
        done, shown_at = 1 - sum(t.subtree.share for t in self._state.tasks) if label else 0.0, clock.now()

        def absorb(update: SearchUpdate) -> bool:
            nonlocal done, shown_at
            self._apply(update, budget)
            done += update.share
            if label and clock.now() - shown_at > 2 * SLICE_SECONDS:
                budget.progress(label, min(done, 1.0))
                shown_at = clock.now()
            is_news = self.point is not None or update.abandoned is not None
            return is_news or self.boxes >= max_boxes or self._wants_saver(budget)

        turn_limit = int(min(max_boxes - self.boxes, 2**40))
        job = SearchJob(
            self.problem, self._backend, turn_limit, self._worker_type, self.keeps_proof, self.kernel_worker
        )
        saver = self._saver if budget.checkpoint else None
        left = run_tasks(job, due, absorb, budget, saver, turns_taken=self._turns)
        self._state.tasks = sorted([*left, *self._later])

    @property
    def _next_pause(self) -> float:
        """When branching next waits for the semidefinite bound."""
        return stage_ends(self.semidefinite_after, self._stage)[0] + self._state.semidefinite_boxes

    def _is_semidefinite_due(self) -> bool:
        """Several cores may finish branching just after it was to wait. A proof must not depend on that."""
        state = self._state
        is_wanted = (
            not state.has_tried_semidefinite and not state.abandoned and (state.tasks or self.keeps_proof)
        )
        return bool(is_wanted and self.boxes >= self._next_pause)

    def _work_on_refutation(self, budget: Budget, label: str, max_boxes: float) -> None:
        if self._refutation is None:
            with clock.paused():
                from verifier.prover.semidefinite.refutation import Refutation
            self._refutation = Refutation(self._root_runner())
        refutation, done = self._refutation, 1 - sum(task.subtree.share for task in self._state.tasks)
        for boxes in refutation.turns:
            self._refutation_boxes += boxes
            self._state.semidefinite_boxes += boxes
            self._apply(SearchUpdate(WHOLE_PROOF, boxes), budget)
            if label:
                budget.progress(label, done)
            ends_stage = self._refutation_boxes >= stage_ends(self.semidefinite_after, self._stage)[1]
            self._stage += ends_stage
            must_stop = ends_stage or self.point or budget.spent or self.boxes >= max_boxes
            if must_stop and not refutation.is_complete:
                return
        self._refutation, self._later, self._state.has_tried_semidefinite = None, [], True
        if refutation.is_complete:
            self._apply(SearchUpdate(WHOLE_PROOF, proof=self._proof_of(refutation), ends_task=True), budget)
            self._state.tasks = []
        elif refutation.mean_point is not None:
            self._try_any(self.falsifier.improve(refutation.mean_point))
        if self._saver is not None and budget.checkpoint:
            self._saver.save(self._state.tasks)

    def _root_runner(self) -> TaskRunner:
        return TaskRunner(self.problem, depth=1)

    def _proof_of(self, refutation: "Refutation") -> ProofSegment | None:
        return None

    def _wants_saver(self, budget: Budget) -> bool:
        is_long = self._turns >= TURNS_ALONE  # A short search is quicker to do again than to look up.
        return budget.checkpoint is not None and self._saver is None and is_long and self.point is None

    def _resume(self, budget: Budget) -> None:
        before, self._later = self.boxes, []
        self._saver = resume(self, (self.kernel_worker.__name__, self.problem), budget)
        for effort in budget.efforts:  # A limit must strike as it would have without the checkpoint.
            effort.used += self.boxes - before
        if self._saver is not None:
            self._saver.save(self._state.tasks)

    def snapshot(self, left: list[SearchTask]) -> Arrays:
        assert self._saver is not None
        self._state.tasks = sorted([*left, *self._later])
        return self._state.snapshot(self._saver.add)

    def restore(self, state: Arrays, records: Iterator[Arrays]) -> None:
        self._state = SearchState.load(state, records, self._worker_type.subtree_of)
        self._state.point = self._state.point and self._confirm(self._state.point)

    def _apply(self, update: SearchUpdate, budget: Budget) -> None:
        self._state.apply(update)
        self._turns += 1
        for effort in budget.efforts:
            effort.used += update.boxes
        if update.incumbent is not None and update.incumbent[-1] > self._incumbent[-1]:
            self._incumbent = update.incumbent
        for candidate in update.candidates:
            if not self._try_candidate(candidate):
                self._try_any(self.falsifier.improve(np.array(candidate, np.float64)))
        if update.abandoned is not None:
            self._try_candidate(update.abandoned[2].tolist())
        elif not update.ends_task:
            self._falsify(budget)

    def _try_candidate(self, candidate: Sequence[float | Fraction]) -> bool:
        self._state.point = self.point or self._confirm(candidate)
        return self.point is not None

    def _try_any(self, candidates: Iterator[Floats]) -> None:
        if self.point is None:
            any(self._try_candidate(candidate.tolist()) for candidate in candidates)

    def _falsify(self, budget: Budget) -> None:
        self._try_any(self.falsifier.catch_up(self.boxes, self._incumbent, budget))


def new_search(input: Input, checker: WitnessChecker, seed: int, backend: str = "lp") -> Search | None:
    """Makes the search for the checker's witnesses. Returns None if exact rewriting proves there are none."""
    problem = proof_problem(input, checker.domain, checker.goal, checker.condition, checker.deployed)
    return None if problem is None else Search(problem, checker.confirm, seed, backend)
