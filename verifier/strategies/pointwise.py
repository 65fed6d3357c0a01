"""The strategy for pointwise properties: the prover decides the one query, on any guards alone if it can."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from verifier.core.encodings.plan import Plan
from verifier.core.encodings.pointwise import PointwiseEncoding
from verifier.core.network import ir
from verifier.core.query.formula import nodes_of
from verifier.core.query.guards import is_masked
from verifier.core.query.query import Query, Verdict
from verifier.core.query.rewriting import rewrite_exactly
from verifier.prover.answers import Decision, Method, Point
from verifier.prover.branching.search import SearchOutcome, SearchResult
from verifier.prover.decide import Decider
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.runtime.budget import Budget
from verifier.strategies.counterexample import describe
from verifier.strategies.results import Counterexample
from verifier.strategies.strategy import NoProofError, PlanSearch, Strategy, repeatable

E = TypeVar("E", bound=PointwiseEncoding)

# Tuning: no verdict's soundness depends on this.
_LARGE_LAYER = 256
"""A layer with this many weights that are not zero is taken for part of a network, and not of a guard."""


class PointwiseStrategy(Strategy[E]):
    """Decides the one query, and keeps its search between attempts."""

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

    def _guards_query(self) -> Query | None:
        """Returns the query on the guards, unless it needs bounds on the network just as the plain one does.

        That is so for `min(ceiling, y)`, where it keeps y and drops the ceiling. A search on it could use up
        the time, although the plain query is easy.
        """
        query = self.encoding.guards_query() if "guards" in self.encoding.arguments else None
        if query is None:
            return None
        policy = ir.ancestry([self.spec.output])
        if any(isinstance(node, ir.ArgMax) and is_masked(node) for node in policy):
            return query
        still_read = ir.ancestry(nodes_of(rewrite_exactly(query.then, query.deployed)))
        return query if _largest_layer(still_read) < max(_largest_layer(policy), _LARGE_LAYER) else None

    def _by_guards(self, budget: Budget) -> SearchResult | None:
        """Tries the guards before the policy, whose network would draw the splits to itself."""
        if self._guards_suffice is None and self._on_guards is None:
            query = self._guards_query()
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

    def margin_query(self) -> Query:
        return self.encoding.query()

    def counterexample(self, point: Point) -> Counterexample:
        return describe(self.spec, self.encoding.query(), point)


def _largest_layer(nodes: Sequence[ir.Node]) -> int:
    """Counts the weights of the largest dense layer that are not zero."""
    layers = (node.weights.stored.nearest for node in nodes if isinstance(node, ir.Linear))
    return max(map(int, map(np.count_nonzero, layers)), default=0)
