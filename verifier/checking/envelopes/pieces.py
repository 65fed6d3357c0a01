"""Proves the pieces of envelopes, each as tightly as a given effort allows.

These are tasks for a process pool. Effort is counted in subproblems, so each gives the same on any machine.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from verifier.checking.envelopes.edges import EdgeSearch
from verifier.checking.envelopes.fitting import LAST_WITHIN_LIMITS, LEVELS, OutputScale, Stretch
from verifier.core.certificate.format import RejectedError
from verifier.core.certificate.results import UnfinishedError
from verifier.core.encodings.envelopes import EnvelopeQueries, Piece
from verifier.core.encodings.obligations import check_obligation
from verifier.core.query.query import Query, Verdict
from verifier.core.spec.spec import Spec
from verifier.prover.answers import Point
from verifier.prover.decide import decide
from verifier.prover.margins import MarginObjective
from verifier.prover.recording import Certified, certify
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget, Effort
from verifier.runtime.errors import SolverError

# Tuning: no verdict's soundness depends on these.
_LAST_CHANCE_EFFORT = 4
"""A try is worth so many others if the next level is beyond the spec's limits, or a whole action away."""
_MOST_FITS = 6
"""Of one level's lines, each time above the worst counterexample to those before."""


class Subject(NamedTuple):
    """The arguments of `EnvelopeQueries`."""

    output: str
    against: str
    given: int | None = None


class Attempt(NamedTuple):
    is_proved: bool
    certificate: bytes | None = None
    counterexample: Point | None = None
    needs_effort: bool = False
    """The search was cut short, so more effort may prove it."""
    reason: str = ""


class Station(NamedTuple):
    """The arguments of `EdgeSearch.extreme_at`, after the envelope that they are for."""

    subject: Subject
    side: int
    span: tuple[float, float]
    starts: list[Floats]
    restarts: int


@dataclass(frozen=True)
class PieceState:
    subject: Subject
    scale: OutputScale
    stretch: Stretch
    level: int = 0
    """That of `proved`, or before there is one the level to begin with."""
    proved: Piece | None = None
    certificate: bytes | None = None
    found: tuple[tuple[float, float], ...] = ()
    """The x and y of its counterexamples."""
    needs_effort: bool = True
    reason: str = ""


class Tightening(NamedTuple):
    state: PieceState
    boxes: float
    """The subproblems for each try."""
    levels: range = range(len(LEVELS))
    """Those that may be tried."""


class PieceProver:
    """One worker's copy of the spec. With `certifies`, nothing is proved without a checked certificate."""

    def __init__(self, spec: Spec, seed: int, certifies: bool) -> None:
        self._certifies = certifies
        self.queries = lru_cache(None)(lambda subject: EnvelopeQueries(spec, *subject))
        self.edges = lru_cache(None)(lambda subject: EdgeSearch(self.queries(subject), seed))

    def search(self, budget: Budget, station: Station) -> Floats | None:
        return None if budget.spent else self.edges(station.subject).extreme_at(*station[1:])

    def attempt(self, query: Query, boxes: float, budget: Budget) -> Attempt:
        share = budget.within(Effort(boxes))
        if self._certifies:
            made = certify(query, share, explain=False)
        else:
            made = Certified(decide(query, share, explain=False))
        decision = made.decision
        if decision.verdict is Verdict.VIOLATED:
            return Attempt(False, counterexample=decision.point)
        if decision.verdict is not Verdict.HOLDS or (self._certifies and made.certificate is None):
            return Attempt(False, needs_effort=share.spent, reason="" if share.spent else decision.reason)
        try:
            if made.certificate is not None:
                check_obligation(query, made.certificate, budget)
        except (RejectedError, UnfinishedError):
            return Attempt(False)
        return Attempt(True, made.certificate)

    def tighten(self, budget: Budget, task: Tightening) -> PieceState:
        """Tries tighter levels while they succeed. If none has yet, it tries looser ones until one does."""
        state, failed = replace(task.state, needs_effort=False), dict[Piece, float]()
        level, has_failed = state.level - (state.proved is not None), False
        is_limited = bool(np.isfinite(state.stretch.limits).any())
        while level in task.levels and not budget.spent:
            is_last_chance = state.scale.actions or (is_limited and level == LAST_WITHIN_LIMITS)
            boxes = task.boxes * (_LAST_CHANCE_EFFORT if is_last_chance else 1)
            state = self._try_level(state, level, boxes, failed, budget)
            has_failed |= state.proved is None or state.level != level
            if state.proved is not None and has_failed:
                break
            level += 1 if state.proved is None else -1
        return replace(state, needs_effort=state.needs_effort or budget.spent)

    def _try_level(
        self, state: PieceState, level: int, boxes: float, failed: dict[Piece, float], budget: Budget
    ) -> PieceState:
        """Fits and proves one level's lines. `failed` has the subproblems with which a piece has failed."""
        queries = self.queries(state.subject)
        for _ in range(_MOST_FITS):
            piece = state.stretch.piece(state.scale, level)
            if piece == state.proved:
                return replace(state, level=level)
            if failed.get(piece, 0) >= boxes:
                return state
            attempt = self.attempt(query := queries.of_piece(piece), boxes, budget)
            if attempt.is_proved:
                return replace(state, level=level, proved=piece, certificate=attempt.certificate)
            failed[piece] = math.inf if attempt.counterexample else boxes
            if attempt.counterexample is None:
                needs_effort = state.needs_effort or attempt.needs_effort
                return replace(state, needs_effort=needs_effort, reason=attempt.reason or state.reason)
            for x, y in self._worst(state.subject, query, attempt.counterexample, budget):
                state = replace(state, stretch=state.stretch.with_point(x, y), found=(*state.found, (x, y)))
        return replace(state, needs_effort=True)

    def _worst(self, subject: Subject, query: Query, point: Point, budget: Budget) -> list[list[float]]:
        """Returns the x and y of a counterexample, and of the worst one that an ascent finds."""
        edges, points = self.edges(subject), [[*map(float, point)]]
        with suppress(SolverError):
            objective = MarginObjective(query.input, WitnessChecker.for_query(query), budget.seed)
            if best := objective.best_of(objective.maximise([point], budget)):
                points.append([*map(float, best[0])])
        values = edges.values(np.array(points))
        return list(values[np.isfinite(values).all(axis=1)].tolist())
