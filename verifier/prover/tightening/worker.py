"""One worker of the search. A turn is a round or a semidefinite bound, and depends on its branch alone."""

from collections.abc import Generator, Iterator, Sequence

import numpy as np

from verifier.core.certificate import codes
from verifier.core.certificate.compiled.facts import root_facts
from verifier.core.certificate.format import MAX_SPARE_CUTS
from verifier.core.certificate.statement import Statement
from verifier.prover.branching.worker import SearchJob, SearchTask, SearchUpdate, Subtree
from verifier.prover.problem import Problem
from verifier.prover.semidefinite.turns import in_turns
from verifier.prover.tightening import semidefinite
from verifier.prover.tightening.branch import DOMAIN, FREE, NO_LEAD, Branch, BranchArrays, WaitingBranch
from verifier.prover.tightening.checker import Checker
from verifier.prover.tightening.rounds import RoundOutcome, RoundResult, Rounds
from verifier.runtime.budget import Budget

# Tuning: no verdict's soundness depends on these.
_BOXES_PER_ROUND, _MICROSECONDS_PER_BOX = 10, 4000
"""Limits on effort count the kernel's boxes."""
_CUTS_FOR_SPLITS, _CUTS_PER_CONDITION = 40, 4


class TighteningWorker:
    """Searches a subtree depth first, with a checker of its own."""

    def __init__(self, job: SearchJob, budget: Budget) -> None:
        self._job, self._budget, self._tasks = job, budget, list[SearchTask]()
        self._given: SearchTask | None = None
        self._checker = Checker(_statement_of(job.problem), self.spare_cuts(job.problem))
        self._rounds = Rounds(job.problem)
        self._updates: Iterator[SearchUpdate] = iter(())
        """Those that the turn in hand has still to give."""

    @staticmethod
    def spare_cuts(problem: Problem) -> int:
        conditions = int(np.count_nonzero(~problem.gates.in_goal))
        return min(_CUTS_FOR_SPLITS + _CUTS_PER_CONDITION * conditions, MAX_SPARE_CUTS)

    @staticmethod
    def whole_tree(problem: Problem) -> Subtree:
        facts = root_facts(_statement_of(problem), TighteningWorker.spare_cuts(problem))
        sources = np.where(np.arange(len(facts.cuts)) < len(problem.domain.halfspaces), DOMAIN, FREE)
        stored = BranchArrays(
            facts.buffer[None],
            sources[None],
            np.ones((1, len(facts.low)), bool),
            np.zeros((1, len(facts.low))),
            np.zeros(1, np.int64),
            NO_LEAD[None],
            gap_ratio=np.array([np.inf]),
            failed_excess=np.array([np.inf]),
        )
        return WaitingBranch(b"", stored)

    @staticmethod
    def subtree_of(path: bytes, stack: Sequence[np.ndarray]) -> Subtree:
        return WaitingBranch(path, BranchArrays._make(stack))

    @property
    def is_idle(self) -> bool:
        return not self._tasks

    def start_task(self, task: SearchTask) -> None:
        self._given, self._tasks, self._updates = task, [task], iter(())

    def split_off(self) -> SearchTask | None:
        return self._tasks.pop(0) if len(self._tasks) > 1 else None

    def remaining(self) -> list[SearchTask]:
        return self._tasks[::-1]

    def advance(self) -> SearchUpdate:
        if (update := next(self._updates, None)) is None:
            self._updates = self._take_turn()
            update = next(self._updates)
        return update

    def _take_turn(self) -> Iterator[SearchUpdate]:
        """Works on the deepest waiting branch. Only the last update replaces that by what is left of it."""
        task, checker = self._tasks[-1], self._checker
        assert isinstance(task.subtree, WaitingBranch)
        (path, turn), update = task.position, SearchUpdate(task.position, _BOXES_PER_ROUND)
        branch = Branch(checker, task.subtree.stack)
        if np.isnan(branch.due_lead[0]):
            outcome, split, incumbent = self._rounds.run(branch, len(path), turn)
        else:
            update.boxes += yield from self._bound_lead(task, branch)
            branch.due_lead = NO_LEAD
            outcome, split, incumbent = RoundResult(
                RoundOutcome.CLOSED if checker.is_empty else RoundOutcome.AGAIN
            )
        following = []
        if outcome is RoundOutcome.AGAIN:
            following = [((path, turn + 1), checker.facts.buffer.copy())]
        elif split is not None:
            following = [
                ((path + bytes([side]), 0), facts) for side, facts in enumerate(checker.split(*split))
            ]
        elif outcome is RoundOutcome.STUCK and incumbent is not None:
            [(low, high)] = task.subtree.open_boxes(checker.arrays.inputs)
            update.abandoned = low, high, incumbent[:-1]
        else:
            checker.take([codes.CLOSE])  # Soundness: the checker rejects this unless the branch is empty.
        self._tasks[-1:] = [
            SearchTask(at, WaitingBranch(at[0], branch.stored(x))) for at, x in following[::-1]
        ]
        if incumbent is not None:
            update.incumbent = incumbent
            update.candidates = [incumbent[:-1].tolist()] * bool(incumbent[-1] >= 0)
        proof = checker.segment()
        update.proof, update.ends_task = proof if self._job.keeps_proof else None, self.is_idle
        update.share = 0.0 if following else task.subtree.share
        yield update

    def _bound_lead(self, task: SearchTask, branch: Branch) -> Generator[SearchUpdate, None, int]:
        """Works on a semidefinite bound in short parts, or in one if the task was given with the bound due.

        `remaining` keeps nothing of a bound that is under way. Such a task has been handed back once, and
        would never end if that happened after each of a cluster's batches. Returns the boxes left to count.
        """
        boxes = 0
        for used in in_turns(semidefinite.refute_lead(branch), _MICROSECONDS_PER_BOX):
            boxes += used
            if task is not self._given or self._budget.spent:
                yield SearchUpdate(task.position, boxes)
                boxes = 0
        return boxes


def _statement_of(problem: Problem) -> Statement:
    return Statement(problem.domain, problem.gates, problem.layers)
