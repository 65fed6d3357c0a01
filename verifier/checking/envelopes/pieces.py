"""Proves the pieces of envelopes, each as tightly as a given effort allows.

These are tasks for a process pool. Effort is counted in subproblems, so each gives the same on any machine.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from verifier.checking.envelopes.edges import EdgeSearch
from verifier.checking.envelopes.fitting import Scale, Stretch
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
    scale: Scale
    stretch: Stretch
    level: int = 0
    """That of `proved`, or before there is one the level to begin with."""
    proved: Piece | None = None
    certificate: bytes | None = None
    found: tuple[tuple[float, float], ...] = ()
    """The x and y of its counterexamples."""
    needs_effort: bool = True
    reason: str = ""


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

    def tighten(self, budget: Budget, task: tuple[PieceState, float, int]) -> PieceState:
        """Tries ever tighter levels while they succeed. If none has yet, it tries looser ones until one does.

        The task also has the subproblems for each try, and the loosest level to try.
        """
        state, boxes, loosest = task
        failed: set[Piece] = set()
        level, state = state.level - (state.proved is not None), replace(state, needs_effort=False)
        while 0 <= level <= loosest and not budget.spent:
            state = self._try_level(state, level, boxes, failed, budget)
            if state.proved is not None and state.level != level:
                break
            level += 1 if state.proved is None else -1
            if state.proved is not None and failed:
                break
        return replace(state, needs_effort=state.needs_effort or budget.spent)

    def _try_level(
        self, state: PieceState, level: int, boxes: float, failed: set[Piece], budget: Budget
    ) -> PieceState:
        queries = self.queries(state.subject)
        for _ in range(_MOST_FITS):
            piece = state.stretch.piece(state.scale, level)
            if piece == state.proved:
                return replace(state, level=level)
            if piece in failed:
                break
            attempt = self.attempt(query := queries.of_piece(piece), boxes, budget)
            if attempt.is_proved:
                return replace(state, level=level, proved=piece, certificate=attempt.certificate)
            if attempt.counterexample is None:
                state = replace(state, reason=attempt.reason or state.reason)
                state = replace(state, needs_effort=state.needs_effort or attempt.needs_effort)
                break
            for x, y in self._worst(state.subject, query, attempt.counterexample, budget):
                state = replace(state, stretch=state.stretch.with_point(x, y), found=(*state.found, (x, y)))
        failed.add(piece)
        return state

    def _worst(self, subject: Subject, query: Query, point: Point, budget: Budget) -> list[list[float]]:
        """Returns the x and y of a counterexample, and of the worst one that an ascent finds."""
        edges, points = self.edges(subject), [[*map(float, point)]]
        with suppress(SolverError):
            objective = MarginObjective(query.input, WitnessChecker.for_query(query), budget.seed)
            if best := objective.best_of(objective.maximise([point], budget)):
                points.append([*map(float, best[0])])
        values = edges.values(np.array(points))
        return list(values[np.isfinite(values).all(axis=1)].tolist())
