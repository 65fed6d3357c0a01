"""Runs the compiled checker, and shares one certificate out among workers, on threads or a cluster.

A worker splits off its oldest waiting branch as a copy of its own state, in which every other branch is
marked empty. The copy reads through their steps without work, and so finds where its own branch begins.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from verifier.core.certificate.compiled import quadratic, steps
from verifier.core.certificate.compiled.exact import ExactStatement, check_exactly
from verifier.core.certificate.compiled.facts import (
    StatementArrays,
    arrays_of,
    blank_facts,
    root_facts,
    workspace_for,
)
from verifier.core.certificate.compiled.operands import (
    BYTE,
    FLOOR,
    LEAVES,
    NUMBER,
    PENDING,
    PROOFS,
    STEP_START,
    ProofCursor,
)
from verifier.core.certificate.format import MAX_PENDING, Certificate, RejectedError
from verifier.core.certificate.groups import Root, roots_of
from verifier.core.certificate.results import PROGRESS_TASK, Rechecked, UnfinishedError, describe_fault
from verifier.core.certificate.statement import Statement
from verifier.runtime import memory
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import SolverError
from verifier.runtime.parallel import run_tasks

_EMPTY = 0
"""The position of `Facts.empty` in `Facts.buffer`."""
# Tuning: no verdict's soundness depends on these.
_WEIGHTS_PER_TURN = 4 * 10**6
"""Sets how many proof steps the compiled code takes before Python can look at the clock and at Ctrl-C."""
_EXACT_STEPS_PER_TURN = 20
_ROOTS_AT_ONCE = 256
"""Each holds all the facts while it waits."""


@dataclass(frozen=True, order=True)
class CheckerTask:
    """The current branch, and those that wait above the floor."""

    floor: int
    position: Indices = field(compare=False)
    facts: Floats = field(compare=False)
    waiting_facts: Floats = field(compare=False)
    waiting_splits: Floats = field(compare=False)


class ProofFault(NamedTuple):
    """A reason for rejection. The least is the one that a single worker would meet."""

    byte: int
    in_empty_branch: bool
    """Such as one that was marked so. The worker that checks it knows better where the fault lies."""
    text: str


class CheckerUpdate(NamedTuple):
    """A worker's progress through a certificate, and the fault that it has found, if any."""

    bytes_checked: int
    fault: ProofFault | None = None
    end: tuple[int, ...] | None = None
    """After the last leaf below a root: its leaves, and the bytes, numbers and exact proofs used by then."""


def refute(statement: Statement, proof: Certificate, budget: Budget) -> Rechecked:
    """Returns only if the proof steps refute the statement: no task is left, and none has failed."""
    faults, ends, checked = list[ProofFault](), list[tuple[int, ...]](), 0

    def absorb(update: CheckerUpdate) -> bool:
        nonlocal checked
        faults.extend([update.fault] if update.fault else [])
        ends.extend([update.end] if update.end else [])
        checked += update.bytes_checked
        budget.progress(PROGRESS_TASK, min(checked / max(len(proof.steps), 1), 1.0))
        return False  # After a fault, another worker may still come to an earlier one.

    job = CheckerJob(statement, proof)
    roots, leaves = roots_of(statement.domain, proof), 0
    while batch := [*islice(roots, _ROOTS_AT_ONCE)]:
        try:
            left = run_tasks(job, map(job.root_task, batch), absorb, budget, on_demand=True)
        except SolverError as error:
            raise UnfinishedError(str(error)) from error
        if faults:
            raise RejectedError(min(faults).text)
        if left:
            raise UnfinishedError(budget.reason)
        if sorted(end[1:] for end in ends) != [root.end for root in batch]:
            raise RejectedError("it goes on after its last leaf")
        leaves += sum(end[0] for end in ends)
        ends.clear()
    return Rechecked(leaves=leaves, exact_leaves=len(proof.exact))


@dataclass(frozen=True, eq=False)
class CheckerJob:
    """The job of checking one certificate against its statement."""

    statement: Statement
    proof: Certificate

    @cached_property
    def arrays(self) -> tuple[StatementArrays, Floats]:
        return arrays_of(self.statement), self.proof.numbers.astype(np.float64)

    @cached_property
    def _domain_facts(self) -> Floats:
        return root_facts(self.statement, self.proof.spare_cuts).buffer

    def root_task(self, root: Root) -> CheckerTask:
        position, facts = np.zeros(FLOOR + 1, np.int64), blank_facts(self.statement, self.proof.spare_cuts)
        position[[BYTE, NUMBER, PROOFS]], facts.buffer[:] = root.start, self._domain_facts
        inputs = self.statement.domain.size
        facts.low[:inputs], facts.high[:inputs] = root.box
        return CheckerTask(0, position, facts.buffer, np.zeros((0, len(facts.buffer))), np.zeros((0, 4)))

    def new_worker(self, budget: Budget) -> "_CheckerWorker":
        return _CheckerWorker(self)

    def is_urgent(self, update: CheckerUpdate) -> bool:
        return False


class _CheckerWorker:
    def __init__(self, job: CheckerJob) -> None:
        self._job, (self._arrays, numbers) = job, job.arrays
        # Not kept in the job: pickling would make it writable, and numba would compile the checker again.
        words = np.frombuffer(job.proof.steps, np.uint8)
        self._facts = blank_facts(job.statement, job.proof.spare_cuts)
        self._position = np.zeros(FLOOR + 1, np.int64)
        self._cursor = ProofCursor(steps=words, numbers=numbers, position=self._position)
        self._work = workspace_for(self._facts, 1)
        self._steps_per_turn = _WEIGHTS_PER_TURN // (len(self._arrays.weights) + len(self._facts.buffer)) + 1
        self._exact_steps: Iterator[None] | None = None
        self.is_idle = True

    @cached_property
    def _exact_statement(self) -> ExactStatement:
        return ExactStatement(self._job.statement)

    def start_task(self, task: CheckerTask) -> None:
        self._make_room(int(task.position[PENDING]))
        work, waiting = self._work, slice(task.position[FLOOR], task.position[PENDING])
        self._position[:], self._facts.buffer[:] = task.position, task.facts
        work.waiting_facts[waiting], work.waiting_splits[waiting] = task.waiting_facts, task.waiting_splits
        self._exact_steps, self.is_idle = None, False

    def _make_room(self, branches: int) -> None:
        """Lets this many branches wait. Room is made as it is needed, since each holds all the facts."""
        work, size = self._work, min(2 * branches, MAX_PENDING)
        if branches > (before := len(work.waiting_facts)):
            memory.require(size * self._facts.buffer.nbytes, "the branches of a proof")
            facts, splits = np.empty((size, len(self._facts.buffer))), np.empty((size, 4))
            facts[:before], splits[:before] = work.waiting_facts, work.waiting_splits
            self._work = work._replace(waiting_facts=facts, waiting_splits=splits)

    def remaining(self) -> list[CheckerTask]:
        position, work = self._position.copy(), self._work
        if self._exact_steps is not None:  # That proof step is to be done again.
            position[BYTE], position[PROOFS] = position[STEP_START], position[PROOFS] - 1
        waiting = slice(position[FLOOR], position[PENDING])
        arrays = self._facts.buffer, work.waiting_facts[waiting], work.waiting_splits[waiting]
        return [CheckerTask(int(position[FLOOR]), position, *(array.copy() for array in arrays))]

    def split_off(self) -> CheckerTask | None:
        if self._facts.empty[0] or self._position[FLOOR] == self._position[PENDING]:
            return None
        [task] = self.remaining()
        task.facts[_EMPTY] = task.waiting_facts[1:, _EMPTY] = 1
        self._position[FLOOR] += 1
        return task

    def advance(self) -> CheckerUpdate:
        position, facts = self._position, self._facts
        first_byte, was_empty = int(position[BYTE]), bool(facts.empty[0])
        try:
            self.is_idle = self._take_steps()
        except RejectedError as error:
            # The proof step was broken off, and has not cleared the workspace for the next task.
            self._work, self.is_idle = workspace_for(facts, len(self._work.waiting_facts)), True
            byte, is_empty = int(position[STEP_START]), bool(facts.empty[0])
            box = [] if is_empty else [(facts.low[j], facts.high[j]) for j in range(self._arrays.inputs)]
            text = describe_fault(position[LEAVES] + 1, byte, error, box)
            return CheckerUpdate(0, ProofFault(byte=byte, in_empty_branch=is_empty, text=text))
        end = tuple(position[[LEAVES, BYTE, NUMBER, PROOFS]].tolist())
        checked = 0 if was_empty and facts.empty[0] else int(position[BYTE]) - first_byte
        return CheckerUpdate(checked, end=end if self.is_idle and not position[FLOOR] else None)

    def _take_steps(self) -> bool:
        """Works for one turn, and tells whether the task is done."""
        facts, proofs, gates = self._facts, self._job.proof.exact, self._job.statement.gates
        if self._exact_steps is not None:
            if len([*islice(self._exact_steps, _EXACT_STEPS_PER_TURN)]) < _EXACT_STEPS_PER_TURN:
                facts.empty[0], self._exact_steps = 1, None
            return False
        status = steps.run_steps(self._cursor, self._arrays, gates, facts, self._work, self._steps_per_turn)
        if status == steps.NEEDS_ROOM:
            self._make_room(len(self._work.waiting_facts) + 1)
        elif status == steps.NEEDS_EXACT:
            if (count := self._position[PROOFS]) > len(proofs):
                raise RejectedError("an exact proof is missing")
            self._exact_steps = check_exactly(self._exact_statement, proofs[count - 1], facts)
        elif status == steps.NEEDS_QUADRATIC:
            quadratic.take_step(self._cursor, self._job.statement, facts)
        return status == steps.DONE
