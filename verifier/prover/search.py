"""Drives branch and bound: threads, the hunt for points, hand-overs and the clock."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from fractions import Fraction

import numpy as np

from verifier.arrays import Floats
from verifier.budget import SLICE_SECONDS, Budget
from verifier.clock import clock
from verifier.prover.answers import Point
from verifier.prover.compiled import branching
from verifier.prover.compiled.state import ENTERED
from verifier.prover.handover import hand_over, node_to_hand_over
from verifier.prover.hunting import TRIALS, WALKERS, Hunt, both_met
from verifier.prover.problem import Problem
from verifier.prover.worker import Worker, root_unit
from verifier.regions import search as cells

_FIRST_BOXES = 64
"""Most easy questions end within this many boxes. Then hunting and branching take turns, ever longer."""
_GROWTH = 4
_THREADS_AFTER_BOXES = 1000
_NEVER = 1 << 62

Confirm = Callable[[Sequence[float | Fraction]], Point | None]


class Outcome(Enum):
    EMPTY = auto()
    """Proved: no point satisfies the circuit."""
    FOUND = auto()
    STUCK = auto()
    """Rounding keeps a tiny box open, yet no point of it could be confirmed."""
    UNFINISHED = auto()


class Search:
    """Looks for a point that `confirm` accepts, or proves that the circuit is false everywhere."""

    def __init__(self, problem: Problem, confirm: Confirm, seed: int = 0, backend: str = "lp") -> None:
        self.problem, self._confirm, self._backend = problem, confirm, backend
        self.hunt = Hunt(problem, lambda points: both_met(problem.scores(points)), seed)
        self.point: Point | None = None
        """After FOUND."""
        self.stuck_at: Floats | None = None
        self._workers = [self._new_worker()]
        self._workers[0].take_up(root_unit(problem))
        self._next_hunt, self._best_rejected = _FIRST_BOXES, -math.inf
        self._abandoned: list[tuple[Floats, Floats]] = []

    def _new_worker(self) -> Worker:
        return Worker(self.problem)

    @property
    def boxes(self) -> int:
        return sum(worker.boxes for worker in self._workers)

    @property
    def is_exhausted(self) -> bool:
        return all(worker.status == branching.FINISHED for worker in self._workers)

    @property
    def proved_share(self) -> float:
        """Of the volume of the domain's box. Boxes that overlap only make it smaller."""
        low, high = self.problem.domain.outer_box
        domain, options = self.problem.domain, self.problem.options
        free = np.array([a < b for a, b in zip(domain.lower, domain.upper, strict=True)]) & (high > low)
        still_open = 0.0
        for start, end in [
            *self._abandoned,
            *(box for worker in self._workers for box in worker.open_boxes()),
        ]:
            shares = np.where(free, (end - start) / np.where(free, high - low, 1), 1.0)
            for j in domain.discrete:
                values = slice(options.starts[j], options.starts[j + 1])
                shares[j] = np.mean((options.high[values] >= start[j]) & (options.low[values] <= end[j]))
            still_open += float(shares.prod())
        return max(1 - still_open, 0.0)

    def run(self, budget: Budget, task: str = "", max_boxes: float = math.inf) -> Outcome:
        """Can be called again after STUCK or UNFINISHED. A stuck box is then left open for good."""
        with ThreadPoolExecutor(budget.jobs) as pool:
            reported = clock.now()
            while busy := self._share_work(budget.jobs):
                if budget.spent or self.boxes >= max_boxes:
                    return Outcome.UNFINISHED
                if self.boxes >= self._next_hunt and self._go_hunting(budget):
                    return Outcome.FOUND
                boxes = max(int(min(self._next_hunt, max_boxes) - self.boxes) // len(busy), 1)
                until, pause = clock.now() + min(SLICE_SECONDS, budget.seconds_left), threading.Event()
                others = [pool.submit(worker.advance, boxes, until, pause) for worker in busy[1:]]
                busy[0].advance(boxes, until, pause)
                for other in others:
                    other.result()
                for worker in busy:
                    if outcome := self._attend(worker, budget):
                        return outcome
                if task and clock.now() - reported > 2 * SLICE_SECONDS:
                    budget.progress(task, self.proved_share)
                    reported = clock.now()
        return Outcome.STUCK if self._abandoned else Outcome.EMPTY

    def _share_work(self, jobs: int) -> list[Worker]:
        if len(self._workers) < jobs and self.boxes >= _THREADS_AFTER_BOXES:
            self._workers += [self._new_worker() for _ in range(jobs - len(self._workers))]
        busy = [worker for worker in self._workers if worker.status != branching.FINISHED]
        for idle in [worker for worker in self._workers if worker.status == branching.FINISHED]:
            if unit := next(filter(None, (worker.give_away() for worker in busy)), None):
                idle.take_up(unit)
                busy.append(idle)
        return busy

    def _accepts(self, target: Sequence[float | Fraction]) -> bool:
        self.point = self._confirm(target)
        return self.point is not None

    def _accepts_a_walker(self) -> bool:
        if (
            not len(self.hunt.scores)
            or not self.hunt.scores[0] >= 0
            or self.hunt.scores[0] <= self._best_rejected
        ):
            return False
        self._best_rejected = self.hunt.scores[0]
        return self._accepts(self.hunt.points[0].tolist())

    def _go_hunting(self, budget: Budget) -> bool:
        """Hunting gets a shrinking share of the time, since what it has not found early it seldom finds."""
        points = int(min(40 * self._next_hunt**0.7, 1e6))
        self._next_hunt *= _GROWTH
        champions = [worker.tally.champion for worker in self._workers]
        self.hunt.add(
            np.array([champion[:-1] for champion in champions if champion[-1] > -np.inf]).reshape(
                -1, self.problem.layers.inputs
            )
        )
        for step in range(max(points // (WALKERS * TRIALS), 1)):
            if step % 3 == 0:
                self.hunt.explore(WALKERS * TRIALS)
            else:
                self.hunt.climb(1)
            if self._accepts_a_walker():
                return True
            if budget.spent:
                break
        return False

    def _attend(self, worker: Worker, budget: Budget) -> Outcome | None:
        if worker.status == branching.CANDIDATE:
            champion = worker.tally.champion[:-1]
            if self._accepts(champion.tolist()):
                return Outcome.FOUND
            self.hunt.add(champion[None])
            self.hunt.climb(2)
            return Outcome.FOUND if self._accepts_a_walker() else None
        if worker.status == branching.FINISHED:
            return None
        return self._settle(worker, budget)

    def _settle(self, worker: Worker, budget: Budget) -> Outcome | None:
        """Takes over the nodes that branching cannot close, or only slowly."""
        is_stuck = worker.status == branching.STUCK
        while (
            self.problem.layers.piecewise_linear
            and (depth := node_to_hand_over(worker, is_stuck)) is not None
        ):
            result = hand_over(worker, depth, budget, self._backend)
            if result.outcome is cells.Outcome.EMPTY:
                worker.close(depth)
                return None
            if result.outcome is cells.Outcome.UNFINISHED:
                return Outcome.UNFINISHED
            if result.point is not None and self._accepts(result.point):
                return Outcome.FOUND
            if depth == worker.depth:
                break
            # Its looser rounding bound let a point through. Smaller nodes near here would fare no better.
            worker.stack.facts[: worker.depth, ENTERED] = _NEVER
        return self._abandon(worker) if is_stuck else None

    def _abandon(self, worker: Worker) -> Outcome:
        low, high = worker.box(worker.depth)
        self._abandoned.append((low.copy(), high.copy()))
        self.stuck_at = (low + high) / 2
        worker.close(worker.depth)
        return Outcome.FOUND if self._accepts(self.stuck_at.tolist()) else Outcome.STUCK
