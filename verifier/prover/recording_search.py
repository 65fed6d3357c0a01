"""Branch and bound that keeps its proof.

Each work unit is written to a piece of its own, and the pieces are kept in the order of a walk through the
tree. What happens at a node depends on its path alone, so threads do not change the certificate.
"""

import math
import threading
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from verifier.arrays import Floats
from verifier.budget import Budget
from verifier.certificate import codes as step
from verifier.certificate.exact import ExactRules
from verifier.certificate.format import MAX_BYTES, Certificate, ExactProof
from verifier.certificate.statement import Statement
from verifier.errors import VerifierError
from verifier.prover.compiled import branching, state
from verifier.prover.compiled.points import BOXES
from verifier.prover.compiled.recording import BYTES, NUMBERS, ROOM
from verifier.prover.compiled.state import BYTES_LOGGED, CHILDREN_BEGUN, ENTERED, NUMBERS_LOGGED, OPEN_UNITS
from verifier.prover.handover import most_regions
from verifier.prover.problem import Problem
from verifier.prover.recording_exact import claims_at, prove_exactly
from verifier.prover.search import Confirm, Outcome, Search
from verifier.prover.worker import Worker, WorkUnit

_SOME_REGIONS = 50_000
"""A node that cannot have more regions may be closed in fractions, and so stays with one worker."""
_FEW_REGIONS = 200
"""When the search is stuck, such a node is closed in fractions whatever that takes."""
_PATIENCE_BOXES, _BOXES_PER_REGION, _PATIENCE_GROWTH = 1000, 0.25, 4
"""Otherwise fractions get a try after this many boxes, and again after ever more."""
_BOXES_PER_EXACT_STEP = 20
_NEVER = 1 << 61
_FIRST_ROOM = 1 << 20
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


class _SmallNode(NamedTuple):
    depth: int
    regions: int
    entered: int
    patience: int


class _RecordingWorker(Worker):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.piece = _Piece()
        cuts, variables = len(problem.cuts) + state.LEARNED_CUTS, len(problem.net.bias)
        # Two bounds per variable, each with a term per cut at most, and a few words around them.
        room = _LONGEST_WORD * (variables + 4) * (2 * cuts + 12)
        self._use_log(np.array([0, 0, room, problem.layers.output.start]))
        low, high = problem.domain.outer_box
        inputs, self._regions = int(np.count_nonzero(high > low)), list[int]()
        """By the number of open units, as far as that leaves a node small."""
        for units in range(problem.layers.units + 1 if problem.layers.piecewise_linear else 0):
            if (regions := most_regions(units, inputs)) > _SOME_REGIONS:
                break
            self._regions.append(regions)
        self.patience: dict[int, int] = {}
        """Of the nodes where a try has failed, by the box at which they were entered."""

    def _use_log(self, counts: np.ndarray) -> None:
        old, sizes = self.work.log, 2 * counts[:ROOM] + counts[ROOM] + _FIRST_ROOM // np.array([1, 8])
        log = state.Log(np.empty(sizes[BYTES], np.uint8), np.empty(sizes[NUMBERS]), counts)
        log.steps[: counts[BYTES]] = old.steps[: counts[BYTES]]
        log.numbers[: counts[NUMBERS]] = old.numbers[: counts[NUMBERS]]
        self.work = self.work._replace(log=log)

    @property
    def logged(self) -> int:
        return int(self.work.log.counts[BYTES] + 8 * self.work.log.counts[NUMBERS])

    def small_nodes(self) -> list[_SmallNode]:
        """On the path, from the top. Each has at most half the regions of the one before."""
        nodes: list[_SmallNode] = []
        for depth, (units, entered) in enumerate(
            self.stack.facts[: self.depth, [OPEN_UNITS, ENTERED]].tolist()
        ):
            if units < len(self._regions) and entered < _NEVER:
                regions = self._regions[units]
                if not nodes or 2 * regions <= nodes[-1].regions:
                    patience = self.patience.get(entered, _PATIENCE_BOXES + int(_BOXES_PER_REGION * regions))
                    nodes.append(_SmallNode(depth, regions, entered, patience))
        return nodes

    def advance(self, boxes: int, until: float = math.inf, pause: threading.Event | None = None) -> None:
        """Stops at the very box where patience ends, so that the clock has no say in that."""
        waits = [max(node.entered + node.patience - self.boxes, 0) for node in self.small_nodes()]
        super().advance(min(boxes, _PATIENCE_BOXES, *waits), until, pause)
        if self.status == branching.LOG_FULL:
            self._use_log(self.work.log.counts)
            self.status = branching.PAUSED
        elif self.status == branching.FINISHED:
            steps, numbers, counts = self.work.log
            self.piece.steps = steps[: counts[BYTES]].tobytes()
            self.piece.numbers = numbers[: counts[NUMBERS]].copy()
            counts[:ROOM] = 0

    def give_away(self) -> WorkUnit | None:
        facts = self.stack.facts[: self.depth]
        waiting = facts[facts[:, CHILDREN_BEGUN] == 1, OPEN_UNITS]
        if not len(waiting) or waiting[0] < len(self._regions) or not (unit := super().give_away()):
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
        if counts[BYTES] + 2 > len(self.work.log.steps):
            self._use_log(counts)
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
        tries: list[tuple[int, float]] = []
        for node in own.small_nodes():
            if is_stuck and node.regions <= _FEW_REGIONS:
                tries.append((node.depth, math.inf))
                break
            if (spent := own.boxes - node.entered) >= node.patience:
                own.patience[node.entered] = _PATIENCE_GROWTH * spent
                tries.append((node.depth, spent // _BOXES_PER_EXACT_STEP))
        if is_stuck and self.problem.layers.piecewise_linear:
            tries.append((own.depth, math.inf))
        for depth, most_steps in tries:
            rules = self._exact_rules = self._exact_rules or ExactRules(self._statement)
            attempt = prove_exactly(rules, claims_at(rules, own.stack, depth), budget, most_steps)
            if attempt.proof is not None:
                # Many small exact proofs wear out the patience of the nodes above, just as boxes do.
                own.tally.counters[BOXES] += _BOXES_PER_EXACT_STEP * attempt.steps
                own.close_exactly(depth, attempt.proof)
                return None
            if attempt.point is not None:
                if self._accepts(attempt.point):
                    return Outcome.FOUND
                # The bound on rounding let a point through, and would in the smaller nodes around it too.
                own.stack.facts[: own.depth, ENTERED] = _NEVER
            elif budget.spent:
                return Outcome.UNFINISHED
        return self._abandon(own) if is_stuck else None
