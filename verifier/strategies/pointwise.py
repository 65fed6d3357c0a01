"""The strategy for pointwise properties: the prover decides the one query, on any guards alone if it can."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from verifier.core.encodings.plan import Plan
from verifier.core.encodings.pointwise import PointwiseEncoding
from verifier.core.query.query import Verdict
from verifier.prover.answers import Decision, Method, Point
from verifier.prover.branching.search import SearchOutcome, SearchResult
from verifier.prover.decide import Decider
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.runtime.budget import Budget
from verifier.strategies.counterexample import describe
from verifier.strategies.results import Counterexample
from verifier.strategies.strategy import NoProofError, PlanSearch, Strategy, repeatable

E = TypeVar("E", bound=PointwiseEncoding)


class PointwiseStrategy(Strategy[E]):
    margin_share = 0.9
    _paused: Decider | None = None
    _on_guards: Decider | None = None
    _guards_suffice: bool | None = None
    """None until that is known."""

    def decide(self, budget: Budget) -> Decision:
        if self._paused is None:
            self._paused = Decider(self.encoding.query(), budget, self.method, self.backend, self.explains)
        decision = self._paused.decide(budget, lambda _: self._by_guards(budget))
        if decision.verdict is not Verdict.UNKNOWN:
            self._paused = None  # Only a search that may go on is worth its memory.
        if (point := decision.undefined_near) is not None:
            values = (
                f"{name} = {float(x):.6g}" for name, x in zip(self.spec.input_names, point, strict=True)
            )
            return replace(decision, reason=f"{decision.reason} near {', '.join(values)}")
        return decision

    def rough_gap(self) -> float:
        return self._paused.rough_gap() if self._paused else 0.0

    def open_subproblems(self) -> list[OpenSubproblems] | None:
        paused = self._on_guards or self._paused
        return paused.open_subproblems() if paused else None

    def _by_guards(self, budget: Budget) -> SearchResult | None:
        """Tries the guards before the policy, whose network would draw the splits to itself."""
        if self._guards_suffice is None and self._on_guards is None:
            query = self.encoding.guards_query() if "guards" in self.encoding.arguments else None
            self._on_guards = Decider(query, budget, Method.BRANCH, self.backend, False) if query else None
        if self._on_guards:
            decision = self._on_guards.decide(budget)
            if decision.verdict is Verdict.UNKNOWN and budget.spent:
                return SearchResult(SearchOutcome.UNFINISHED, proved_share=decision.proved_share)
            self._guards_suffice, self._on_guards = decision.verdict is Verdict.HOLDS, None
        self._guards_suffice = bool(self._guards_suffice)
        return SearchResult(SearchOutcome.EMPTY) if self._guards_suffice else None

    def proved_plan(self, verdict: Verdict) -> Plan | None:
        is_by_guards = self._guards_suffice and verdict is Verdict.HOLDS
        return Plan(argument="guards") if is_by_guards else super().proved_plan(verdict)

    def plan_searches(self, verdict: Verdict) -> Sequence[PlanSearch]:
        def search(budget: Budget) -> Plan:
            if verdict is Verdict.HOLDS and self._by_guards(repeatable(budget)) and budget.spent:
                raise NoProofError(budget.reason_as_clause)
            plan = PointwiseStrategy.proved_plan(self, verdict)
            assert plan is not None
            return plan

        return [search]

    def counterexample(self, point: Point) -> Counterexample:
        return describe(self.spec, self.encoding.query(), point)
