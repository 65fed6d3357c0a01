"""Branch and bound that keeps its proof.

Each work unit is written to a piece of its own, and the pieces are kept in the order of a walk through the
tree. What happens at a node depends on its path alone, so threads do not change the certificate.
"""

import math
import threading
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from verifier.arrays import Floats
from verifier.budget import Budget
from verifier.certificate import codes as step
from verifier.certificate.exact import ExactRules
from verifier.certificate.format import MAX_BYTES, Certificate, ExactProof
from verifier.certificate.statement import Statement
from verifier.errors import VerifierError
from verifier.prover.compiled import branching, state
from verifier.prover.compiled.recording import BYTES, NUMBERS, ROOM
from verifier.prover.compiled.state import BYTES_LOGGED, CHILDREN_BEGUN, ENTERED, NUMBERS_LOGGED, OPEN_UNITS
from verifier.prover.handover import most_regions
from verifier.prover.problem import Problem
from verifier.prover.recording_exact import claims_at, prove_exactly
from verifier.prover.search import Confirm, Outcome, Search
from verifier.prover.worker import Worker, WorkUnit

_FEW_REGIONS = 200
"""A node with no more regions than this may be closed in fractions, and so stays with one worker."""
_SET_UP_BOXES, _BOXES_PER_REGION = 1000, 100
"""What that costs, measured in boxes."""
_NEVER = 1 << 61
_FIRST_ROOM = 1 << 16
_LONGEST_WORD = 5


class TooLongError(VerifierError):
    """The certificate has outgrown the format."""


@dataclass
class _Piece:
    steps: bytes = b""
    numbers: Floats = field(default_factory=lambda: np.zeros(0))
    exact: list[tuple[int, ExactProof]] = field(default_factory=list)
    """Each with the place of its step."""
    following: "_Piece | None" = None


class _RecordingWorker(Worker):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.piece = _Piece()
        cuts, variables = len(problem.cuts) + state.LEARNED_CUTS, len(problem.net.bias)
        # Two bounds per variable, each with a term per cut at most, and a few words around them.
        room = _LONGEST_WORD * (variables + 4) * (2 * cuts + 12)
        self._use_log(np.array([0, 0, room, problem.layers.output.start]))
        low, high = problem.domain.outer_box
        inputs, self._deadlines = int(np.count_nonzero(high > low)), list[int]()
        while problem.layers.piecewise_linear and len(self._deadlines) <= problem.layers.units:
            if (regions := most_regions(len(self._deadlines), inputs)) > _FEW_REGIONS:
                break
            self._deadlines.append(_SET_UP_BOXES + _BOXES_PER_REGION * regions)

    def _use_log(self, counts: np.ndarray) -> None:
        old, sizes = self.work.log, 2 * counts[:ROOM] + counts[ROOM] + _FIRST_ROOM
        log = state.Log(np.empty(sizes[BYTES], np.uint8), np.empty(sizes[NUMBERS]), counts)
        log.steps[: counts[BYTES]] = old.steps[: counts[BYTES]]
        log.numbers[: counts[NUMBERS]] = old.numbers[: counts[NUMBERS]]
        self.work = self.work._replace(log=log)

    def _make_room(self) -> None:
        log = self.work.log
        if min(len(log.steps) - log.counts[BYTES], len(log.numbers) - log.counts[NUMBERS]) < log.counts[ROOM]:
            self._use_log(log.counts)

    @property
    def logged(self) -> int:
        return int(self.work.log.counts[BYTES] + 8 * self.work.log.counts[NUMBERS])

    def small_nodes(self) -> list[tuple[int, int]]:
        """From the top, the unfinished nodes with few regions: the depth, and at which box patience ends."""
        rows = self.stack.facts[: self.depth].tolist()
        return [
            (depth, facts[ENTERED] + self._deadlines[facts[OPEN_UNITS]])
            for depth, facts in enumerate(rows)
            if facts[OPEN_UNITS] < len(self._deadlines) and facts[ENTERED] < _NEVER
        ]

    def advance(self, boxes: int, until: float = math.inf, pause: threading.Event | None = None) -> None:
        """Stops at the very box where patience ends, so that the clock has no say in that."""
        self._make_room()
        waits = [deadline - self.boxes for _, deadline in self.small_nodes()]
        super().advance(min(boxes, _SET_UP_BOXES, *waits), until, pause)
        if self.status == branching.FINISHED:
            steps, numbers, counts = self.work.log
            self.piece.steps = steps[: counts[BYTES]].tobytes()
            self.piece.numbers = numbers[: counts[NUMBERS]].copy()
            counts[:ROOM] = 0

    def give_away(self) -> WorkUnit | None:
        facts = self.stack.facts[: self.depth]
        waiting = facts[facts[:, CHILDREN_BEGUN] == 1, OPEN_UNITS]
        if not len(waiting) or waiting[0] < len(self._deadlines) or not (unit := super().give_away()):
            return None
        # It is the last of what this worker had left, so it comes straight after the rest.
        self.piece.following = _Piece(following=self.piece.following)
        return _RecordedUnit(unit.path, unit.root, self.piece.following)

    def take_up(self, unit: WorkUnit) -> None:
        super().take_up(unit)
        if isinstance(unit, _RecordedUnit):
            self.piece = unit.piece

    def close_exactly(self, depth: int, proof: ExactProof) -> None:
        """Takes back the node's split, and all that was recorded below it."""
        counts = self.work.log.counts
        if depth < self.depth:
            counts[:ROOM] = self.stack.facts[depth, [BYTES_LOGGED, NUMBERS_LOGGED]]
        self._make_room()
        at = int(counts[BYTES])
        self.piece.exact = [*(entry for entry in self.piece.exact if entry[0] < at), (at, proof)]
        self.work.log.steps[at : at + 2], counts[BYTES] = (step.EXACT, step.CLOSE), at + 2
        self.close(depth)


@dataclass(frozen=True)
class _RecordedUnit(WorkUnit):
    piece: _Piece


class RecordingSearch(Search):
    def __init__(self, statement: Statement, confirm: Confirm, seed: int) -> None:
        super().__init__(Problem(statement.domain, statement.circuit, statement.layers), confirm, seed)
        self._statement, self._first = statement, cast(_RecordingWorker, self._workers[0]).piece
        self._exact_rules: ExactRules | None = None

    def _new_worker(self) -> Worker:
        return _RecordingWorker(self.problem)

    def _pieces(self) -> list[_Piece]:
        pieces = [self._first]
        while (following := pieces[-1].following) is not None:
            pieces.append(following)
        return pieces

    def certificate(self) -> Certificate:
        """After EMPTY. It does not name its query yet."""
        pieces = self._pieces()
        steps, numbers = b"".join(p.steps for p in pieces), np.concatenate([p.numbers for p in pieces])
        return Certificate("", steps, numbers, tuple(proof for p in pieces for _, proof in p.exact))

    def _attend(self, worker: Worker, budget: Budget) -> Outcome | None:
        done = sum(len(piece.steps) + piece.numbers.nbytes for piece in self._pieces())
        if done + sum(cast(_RecordingWorker, own).logged for own in self._workers) > 0.9 * MAX_BYTES:
            raise TooLongError
        outcome = super()._attend(worker, budget)
        return outcome or (self._settle(worker, budget) if worker.status == branching.CANDIDATE else None)

    def _settle(self, worker: Worker, budget: Budget) -> Outcome | None:
        own, is_stuck = cast(_RecordingWorker, worker), worker.status == branching.STUCK
        depths = [depth for depth, deadline in own.small_nodes() if is_stuck or deadline <= own.boxes][:1]
        for depth in [*depths, *[own.depth] * (is_stuck and self.problem.layers.piecewise_linear)]:
            self._exact_rules = self._exact_rules or ExactRules(self._statement)
            claims = claims_at(self._exact_rules, own.stack, depth)
            proof, point = prove_exactly(self._exact_rules, claims, budget)
            if proof is not None:
                own.close_exactly(depth, proof)
                return None
            if point is None:
                return Outcome.UNFINISHED
            if self._accepts(point):
                return Outcome.FOUND
            # The bound on rounding let a point through, and would in the smaller nodes around it too.
            own.stack.facts[: own.depth, ENTERED] = _NEVER
        return self._abandon(own) if is_stuck else None
