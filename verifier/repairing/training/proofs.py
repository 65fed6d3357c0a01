"""Asks the prover about a candidate with a fixed effort on one core, so that every run gets the same answers.

The strategies of `check` give their methods turns by the clock. These take them one after the other.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from verifier.core.encodings.closed_loop.encoding import START, ClosedLoopEncoding, inductive_step
from verifier.core.encodings.encoding import Encoding
from verifier.core.encodings.perturbation.encoding import PerturbationEncoding
from verifier.core.encodings.pointwise import PointwiseEncoding
from verifier.core.encodings.slope.encoding import SlopeEncoding
from verifier.core.encodings.steady_state.encoding import SteadyStateEncoding
from verifier.core.query.query import Query, Verdict
from verifier.prover.answers import Decision, Method
from verifier.prover.decide import decide
from verifier.runtime.budget import Budget, Effort
from verifier.strategies.decisions import PASSES
from verifier.strategies.perturbation.mean_value import ShareSearch
from verifier.strategies.slope.refinement import RefinementSearch
from verifier.strategies.strategy import strategy_for

# Tuning: no verdict's soundness depends on these.
_SUBPROBLEMS_ON_A_GRID = 0.01
"""Of the effort. Each subproblem tightens a polytope there."""
_FIRST_LOOK = 0.1
"""Of the effort, for two copies of the policy before the mean value bound."""


class _Prover:
    def __init__(self, budget: Budget, subproblems: float) -> None:
        self._budget, self._subproblems = budget.single_core(), subproblems

    def budget(self, share: float = 1.0) -> Budget:
        return self._budget.within(Effort(share * self._subproblems))

    def decide(self, query: Query, share: float = 1.0) -> Decision:
        return decide(query, self.budget(share), explain=False)


def first_failure(encoding: Encoding[Any], budget: Budget, subproblems: float) -> Decision | None:
    """Returns the first part of a property that is not proved with this effort.

    It is None too for the kinds that only `check` decides: loops over many steps, and sets of faults.
    """
    prover = _Prover(budget, subproblems * (_SUBPROBLEMS_ON_A_GRID if encoding.spec.grid else 1))
    decisions = _BY_ENCODING[type(encoding)](encoding, prover) if type(encoding) in _BY_ENCODING else ()
    return next((decision for decision in decisions if decision.verdict not in PASSES), None)


def _pointwise(encoding: PointwiseEncoding, prover: _Prover) -> Iterator[Decision]:
    yield prover.decide(encoding.query())


def _slopes(encoding: SlopeEncoding, prover: _Prover) -> Iterator[Decision]:
    yield prover.decide(encoding.queries.without_slopes)
    for part in encoding.queries.parts:
        yield RefinementSearch(part).decide(prover.budget(), Method.AUTO, "lp")


def _perturbation(encoding: PerturbationEncoding, prover: _Prover) -> Iterator[Decision]:
    proved = set()
    for part in encoding.queries.parts:
        bound, copies = encoding.mean_value(part), encoding.queries.query(part)
        if bound and bound.key in proved:
            continue
        decision = prover.decide(copies, _FIRST_LOOK if bound else 1.0)
        if bound and decision.verdict is Verdict.UNKNOWN:
            if ShareSearch(bound).advance(prover.budget(len(bound.terms)), Method.AUTO, "lp"):
                proved.add(bound.key)
                continue
            decision = prover.decide(copies)
        yield decision


def _closed_loop(encoding: ClosedLoopEncoding, prover: _Prover) -> Iterator[Decision]:
    for goal in (START, *inductive_step(1)) if encoding.one_step_decides else ():
        yield prover.decide(encoding.query(goal))


def _steady_state(encoding: SteadyStateEncoding, prover: _Prover) -> Iterator[Decision]:
    yield strategy_for(encoding).decide(prover.budget())


_BY_ENCODING: dict[type[Encoding[Any]], Callable[[Any, _Prover], Iterable[Decision]]] = {
    PointwiseEncoding: _pointwise,
    SlopeEncoding: _slopes,
    PerturbationEncoding: _perturbation,
    ClosedLoopEncoding: _closed_loop,
    SteadyStateEncoding: _steady_state,
}
