"""Branch and bound that keeps its proof. The exact engine only closes what it can write a proof for."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from verifier.core.certificate import codes
from verifier.core.certificate.compiled.exact import ExactStatement
from verifier.core.certificate.format import MAX_BYTES, SPARE_CUTS, Certificate, ExactProof
from verifier.core.certificate.statement import Statement
from verifier.prover.bounds.multi_neuron import LARGE_GROUP, MOST_CUTS
from verifier.prover.bounds.subproblem import MOST_LEADS
from verifier.prover.bounds.workspace import LEARNED_CUTS, Log
from verifier.prover.branching.kernel import LOG_FULL
from verifier.prover.branching.search import WHOLE_PROOF, Confirm, Search
from verifier.prover.branching.task_runner import TaskRunner
from verifier.prover.branching.worker import SearchJob, SearchTask, SearchUpdate, SearchWorker
from verifier.prover.falsification.points import BOXES
from verifier.prover.near.worker import row_groups
from verifier.prover.problem import Problem
from verifier.prover.proof_log.exact_leaves import known_at, prove_exactly
from verifier.prover.proof_log.quadratic import whole_proof
from verifier.prover.proof_log.segments import ProofSegment
from verifier.prover.proof_log.steps import BYTES, NUMBERS, ROOM, TILTED
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import VerifierError

if TYPE_CHECKING:
    from verifier.prover.semidefinite.refutation import Refutation

_LONGEST_WORD = 5

# Tuning: no verdict's soundness depends on these.
_BOXES_PER_EXACT_STEP = 20
_FIRST_ROOM = 1 << 20


class TooLongError(VerifierError):
    """The certificate has outgrown the format."""


def _most_logged(variables: int, cuts: int) -> int:
    """Bounds the bytes, or numbers, that one subproblem adds to a log. The kernel checks no other limit.

    A variable has two bounds and its part of a group's cases, each with a few words and a term per cut.
    """
    cases = -(-(1 << LARGE_GROUP) // LARGE_GROUP) * (min(cuts, MOST_CUTS) + 1)
    return _LONGEST_WORD * (variables + 8) * (2 * cuts + 12 + MOST_LEADS * (cases + 8))


def _read_log(runner: TaskRunner) -> ProofSegment:
    steps, numbers, counts = runner.work.log
    return ProofSegment(steps[: counts[BYTES]].tobytes(), numbers[: counts[NUMBERS]].copy())


def _write_log(runner: TaskRunner, segment: ProofSegment) -> None:
    """Turns the log on, replaces what it holds, and leaves room for more."""
    problem, work = runner.problem, runner.work
    steps, numbers, counts = work.log
    counts[ROOM] = _most_logged(len(problem.net.bias), len(problem.cuts) + LEARNED_CUTS)
    counts[TILTED] = (len(problem.domain.halfspaces) + SPARE_CUTS) * (problem.layers.inputs + 1) + 1
    counts[BYTES], counts[NUMBERS] = len(segment.steps), len(segment.numbers)
    sizes = counts[:ROOM] + counts[ROOM] + _FIRST_ROOM // np.array([1, 8])
    if sizes[BYTES] > len(steps) or sizes[NUMBERS] > len(numbers):
        steps, numbers = np.empty(2 * sizes[BYTES], np.uint8), np.empty(2 * sizes[NUMBERS])
        runner.work = work._replace(log=Log(steps, numbers, counts))
    steps[: counts[BYTES]] = np.frombuffer(segment.steps, np.uint8)
    numbers[: counts[NUMBERS]] = segment.numbers


class _RecordingWorker(SearchWorker):
    few_regions = 200

    def __init__(self, job: SearchJob, budget: Budget) -> None:
        super().__init__(job, budget)
        self._exact: tuple[tuple[int, ExactProof], ...] = ()

    @cached_property
    def _network(self) -> ExactStatement:
        problem = self._job.problem
        return ExactStatement(Statement(problem.domain, problem.gates, problem.layers))

    def _read_log(self) -> ProofSegment:
        return replace(_read_log(self._runner), exact=self._exact)

    def _write_log(self, segment: ProofSegment) -> None:
        _write_log(self._runner, segment)
        self._exact = segment.exact

    def _make_room(self) -> None:
        if self._runner.status == LOG_FULL:
            self._write_log(self._read_log())

    def _logged_before(self, depth: int) -> tuple[int, int]:
        """Returns the log's length before the split at this depth; for the current subproblem, all of it."""
        if depth < self._runner.depth:
            state = self._runner.stack.state[depth]
            return int(state["logged_bytes"]), int(state["logged_numbers"])
        counts = self._runner.work.log.counts
        return int(counts[BYTES]), int(counts[NUMBERS])

    def start_task(self, task: SearchTask) -> None:
        super().start_task(task)
        self._write_log(task.unsent)

    def remaining(self) -> list[SearchTask]:
        return [replace(task, unsent=self._read_log()) for task in super().remaining()]

    def advance(self) -> SearchUpdate:
        """Works for a turn, and sends the proof up to the first split that an exact one may replace."""
        update, runner, depth = super().advance(), self._runner, self._first_small_depth()
        size, count = self._logged_before(depth)
        if size or count or runner.status == LOG_FULL:
            update.proof, unsent = self._read_log().split(size, count)
            runner.stack.state["logged_bytes"][depth : runner.depth] -= size
            runner.stack.state["logged_numbers"][depth : runner.depth] -= count
            self._write_log(unsent)
        return update

    def _attempt_exactly(self, depth: int, effort: float) -> tuple[bool, Sequence[Fraction] | None]:
        known = known_at(self._network, self._runner.stack, depth)
        attempt = prove_exactly(self._network, known, self._budget, effort / _BOXES_PER_EXACT_STEP)
        if attempt.proof is None:
            return False, attempt.point
        kept, _ = self._read_log().split(*self._logged_before(depth))
        exact = (*kept.exact, (len(kept.steps), attempt.proof))
        self._write_log(ProofSegment(kept.steps + bytes([codes.EXACT, codes.CLOSE]), kept.numbers, exact))
        # Many small exact proofs bring the attempts on their ancestors closer, just as boxes do.
        self._runner.tally.counters[BOXES] += _BOXES_PER_EXACT_STEP * attempt.steps
        return True, None


class RecordingSearch(Search):
    """A search whose workers log their proof steps, from which it makes a certificate."""

    kernel_worker, keeps_proof = _RecordingWorker, True

    def __init__(
        self, statement: Statement, confirm: Confirm, seed: int, by_tightening: bool = False
    ) -> None:
        problem = Problem(statement.domain, statement.gates, statement.layers, by_tightening=by_tightening)
        super().__init__(problem, confirm, seed)

    def certificate(self) -> Certificate:
        """Joins the proof segments, after EMPTY. The certificate does not name its query yet."""
        ordered = sorted(self._state.proof, key=lambda entry: entry[0])
        if ordered and ordered[0][0] == WHOLE_PROOF:
            del ordered[1:]
        parts = [segment for _, segment in ordered]
        steps, numbers = b"".join(p.steps for p in parts), np.concatenate([p.numbers for p in parts])
        exact = tuple(proof for p in parts for _, proof in p.exact)
        spare_cuts = self._worker_type.spare_cuts(self.problem)
        groups = row_groups(self.problem, ordered)
        return Certificate("", steps, numbers, exact, spare_cuts=spare_cuts, groups=groups)

    def _root_runner(self) -> TaskRunner:
        _write_log(root := TaskRunner(self.problem, depth=1), ProofSegment())
        return root

    def _proof_of(self, refutation: "Refutation") -> ProofSegment:
        return whole_proof(_read_log(refutation.root), refutation.steps)

    def _apply(self, update: SearchUpdate, budget: Budget) -> None:
        super()._apply(update, budget)
        if self._state.proof_bytes > 0.9 * MAX_BYTES:
            raise TooLongError
