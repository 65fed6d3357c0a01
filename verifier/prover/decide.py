"""Decides a query. docs/internals/proving.md says what each verdict rests on.

A query holds if no point of its domain meets `when` and violates `then`. The way to `holds` is:
1. `Decider._verdict` makes sure that no operation of a deployed model can overflow.
2. `problem.proof_problem` adds the points where a needed value is undefined to the violation, rewrites that
   exactly, and lowers it to layers with error bounds.
3. `branching.search.Search` splits the domain until bounding or the exact engine has closed every part, and
   so ends with `EMPTY`. `by_regions` or a search that records a certificate can take its place.
4. With `explain`, `Decider._holds_or_vacuous` finds a point that meets `when`.
5. `Decider._test_proof` runs the model where it came closest to failing, and raises an error if it fails.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.network import ir
from verifier.core.network.magnitudes import first_overflow, overflow_reason
from verifier.core.query.formula import TRUE, nodes_of
from verifier.core.query.query import Query, Verdict
from verifier.core.query.restrict import restrict
from verifier.grid.accuracy import power_flow_error
from verifier.lp.affine_hull import interior_point
from verifier.prover.answers import Decision, Method, Point
from verifier.prover.branching.search import Confirm, Search, SearchOutcome, SearchResult, new_search
from verifier.prover.branching.task_runner import envelope_at
from verifier.prover.by_regions import search_by_regions
from verifier.prover.explaining import ENVELOPE_MULTIPLES, Explainer, require_no_counterexample
from verifier.prover.margins import MarginObjective
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.prover.problem import proof_problem
from verifier.prover.undefined_points import Definedness, check_definedness
from verifier.prover.witnesses import WitnessChecker
from verifier.regions.search import SearchStatus
from verifier.runtime import memory
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.clock import clock
from verifier.runtime.errors import SolverError
from verifier.runtime.overrun import OverrunError, stopping_overruns

# Tuning: no verdict's soundness depends on these.
_MOST_STUCK_BOXES = 50
"""Over the reals, a stuck box rules out a proof, but another box may still hold a counterexample."""
_EXPLAINING_SECONDS, _FEW_SLICES = 2.0, 64
_DEFINEDNESS_BOXES = 3000
"""For finding an undefined point before the main search, which could only circle around it."""

FirstSearch = Callable[[Confirm], SearchResult | None]
"""Stands in for the main search, or returns None to have that run after all."""


def decide(
    query: Query,
    budget: Budget,
    method: Method = Method.AUTO,
    backend: str = "lp",
    explain: bool = True,
    first_search: FirstSearch | None = None,
) -> Decision:
    """Decides the query. Without `explain` there is no margin or looser limit, and a vacuous query holds."""
    return Decider(query, budget, method, backend, explain).decide(budget, first_search)


class Decider:
    """Decides one query. Asked again with more time, its main search goes on where it stopped."""

    def __init__(self, query: Query, budget: Budget, method: Method, backend: str, explain: bool) -> None:
        self._query, self._budget, self._backend, self._explain = query, budget, backend, explain
        self._method = Method.REGIONS if method is Method.REGIONS else Method.BRANCH
        self._checker = WitnessChecker.for_query(query)
        self._objective = MarginObjective(query.input, self._checker, budget.seed)
        self._deployed, self._proved_share = self._checker.deployed, 0.0
        self._paused: Search | None = None
        self._undefined = Definedness(is_proved=False)
        self._near_misses: list[Sequence[float | Fraction]] = []
        """Points where the property comes close to failing."""
        self._cell_points: Floats | None = None
        self._closest: Floats | None = None
        """Of the points that the main search scored, the one that came closest to violating the property."""

    def decide(self, budget: Budget, first_search: FirstSearch | None = None) -> Decision:
        self._budget, started = budget, clock.now()
        try:
            with stopping_overruns(budget):
                decision = self._verdict(first_search)
        except OverrunError:  # A search that was stopped part of the way is dropped: see `_main_search`.
            return self._unknown()
        except (SolverError, MemoryError) as error:
            return self._unknown(memory.reason_for(error) if isinstance(error, MemoryError) else str(error))
        with suppress(SolverError, MemoryError, OverrunError):  # The verdict stands without its explanation.
            if self._explain and decision.undefined_near is None:
                limited = budget.at_most(_EXPLAINING_SECONDS + 4 * (clock.now() - started))
                is_open = decision.verdict is Verdict.UNKNOWN and self._closest is not None
                starts = [*self._near_misses, *([np.asarray(self._closest).tolist()] if is_open else [])]
                explainer = Explainer(self._query, self._objective, starts, self._search, limited)
                with stopping_overruns(budget):
                    decision = explainer.explain(decision, may_overflow=self._overflow is not None)
            if decision.verdict is Verdict.HOLDS:
                self._test_proof(decision)
        if decision.verdict is Verdict.UNKNOWN:
            # It may wait long for more time, so it keeps only its search.
            self._objective = MarginObjective(self._query.input, self._checker, budget.seed)
        return decision

    def rough_gap(self) -> float:
        return self._objective.rough_ceiling()

    def open_subproblems(self) -> list[OpenSubproblems] | None:
        """Returns what the main search left open, if it was cut short."""
        return None if self._paused is None else [self._paused.open_subproblems()]

    def _verdict(self, first_search: FirstSearch | None) -> Decision:
        if self._paused is None and self._is_undefined(_DEFINEDNESS_BOXES):
            return self._with_undefined_point()
        if (node := self._overflow) is not None:
            return self._without_proof(overflow_reason(node))
        result = self._by_regions() if self._method is Method.REGIONS else None
        if result is None:
            self._method = Method.BRANCH
            result = (first_search and first_search(self._checker.confirm)) or self._main_search()
        if result.outcome is SearchOutcome.EMPTY:
            return self._holds_or_vacuous() if self._explain else self._decision(Verdict.HOLDS)
        if result.outcome is SearchOutcome.FOUND:
            return self._decision(Verdict.VIOLATED, result.point)
        self._proved_share = result.proved_share
        if result.outcome is SearchOutcome.UNFINISHED:
            return self._unknown()
        if self._is_undefined(math.inf):
            return self._with_undefined_point()
        if self._deployed:
            return self._without_proof()
        return self._unknown(self._too_close(", behind a step that is not rational"))

    def _is_undefined(self, max_boxes: float) -> bool:
        """Tells whether a point is found at which a needed value is undefined, or is within rounding."""
        if not self._undefined.is_proved and not self._undefined.reason:
            self._undefined = check_definedness(self._query.input, self._checker, self._budget, max_boxes)
        return bool(self._undefined.reason)

    def _with_undefined_point(self) -> Decision:
        """Names the undefined point, unless falsification finds a violation among the other points."""
        _, reason, point = self._undefined
        starts = [*self._near_misses, *filter(None, [point])]
        if found := self._checker.confirm_any(self._objective.maximise(starts, self._budget).tolist()):
            return self._decision(Verdict.VIOLATED, found)
        return Decision(Verdict.UNKNOWN, self._method, proved_share=0.0, reason=reason, undefined_near=point)

    @cached_property
    def _overflow(self) -> ir.Node | None:
        """An operation that may overflow. No proof holds as deployed if there is one."""
        nodes = nodes_of(self._query.then, self._query.when)
        return first_overflow(nodes, self._query.domain.outer_box) if self._deployed else None

    def _main_search(self) -> SearchResult:
        """Starts or resumes branch and bound. The search is kept only if its run ends without an error."""
        budget, paused, self._paused = self._budget, self._paused, None
        search = paused or new_search(self._query.input, self._checker, budget.seed, self._backend)
        result = self._run(search, self._deployed, budget, "proving")
        if search is not None:
            self._closest = search.best_point
            self._paused = search if result.outcome is SearchOutcome.UNFINISHED else None
            if result.outcome in (SearchOutcome.STUCK, SearchOutcome.UNFINISHED):
                return result._replace(proved_share=search.proved_share)
        return result

    def _search(self, checker: WitnessChecker, budget: Budget) -> SearchResult:
        """Runs a further search, for the witnesses of another checker."""
        search = new_search(self._query.input, checker, budget.seed, self._backend)
        return self._run(search, checker.deployed, budget)

    def _run(self, search: Search | None, deployed: bool, budget: Budget, label: str = "") -> SearchResult:
        if search is None:
            return SearchResult(SearchOutcome.EMPTY)
        for _ in range(1 if deployed else _MOST_STUCK_BOXES):
            outcome = search.run(budget, label)
            if outcome is not SearchOutcome.STUCK or search.is_exhausted:
                break
        if search.stuck_at is not None:
            self._near_misses.append(search.stuck_at.tolist())
        return SearchResult(outcome, search.point)

    def _by_regions(self) -> SearchResult | None:
        """Searches region by region. None for `near`, a smooth activation, or a point in the envelope."""
        query, violation = self._query, self._checker.goal
        if query.domain.near:
            return None
        for deployed in dict.fromkeys((False, self._deployed)):
            found = search_by_regions(
                query.input, query.domain, violation, query.when, deployed, self._budget, self._backend
            )
            if found is None:
                return None
            if not deployed:
                self._cell_points = found.witnesses
            if found.point is not None:
                self._near_misses.append(found.point)
                if point := self._checker.confirm(found.point):
                    return SearchResult(SearchOutcome.FOUND, point)
            if found.status is SearchStatus.UNFINISHED:
                share = found.share if deployed == self._deployed else 0.0
                return SearchResult(SearchOutcome.UNFINISHED, proved_share=share)
            if found.status is SearchStatus.FOUND:
                return None
        return SearchResult(SearchOutcome.EMPTY)

    def _holds_or_vacuous(self) -> Decision:
        """Tells the two apart once nothing violates the property: does any point meet its `when`?"""
        query, budget, self._proved_share = self._query, self._budget, 1.0
        domain, rest = restrict(query.domain, query.when)
        if rest == TRUE and not domain.near and (domain.slice_count <= _FEW_SLICES or not domain.halfspaces):
            for convex in domain.slices():
                if (point := interior_point(convex) if convex.halfspaces else convex.lower) is not None:
                    return replace(self._decision(Verdict.HOLDS), example=point)
                if budget.spent:
                    return self._unknown()
            return self._decision(Verdict.VACUOUS)
        checker = WitnessChecker(query.domain, TRUE, query.when, self._deployed)
        outcome, point, _ = self._search(checker, budget)
        if outcome is SearchOutcome.STUCK and self._deployed:
            objective = MarginObjective(query.input, checker, budget.seed)
            if not (point := checker.confirm_any(objective.maximise_in_runtime(self._near_misses, budget))):
                outcome, point, _ = self._search(replace(checker, deployed=False), budget)
                if outcome is SearchOutcome.EMPTY:
                    reason = "only rounding could meet its `when`"
                    return replace(self._decision(Verdict.MARGINAL), reason=reason)
        if point is not None:
            self._near_misses.append(point)
            return replace(self._decision(Verdict.HOLDS), example=point)
        if outcome is SearchOutcome.EMPTY:
            return self._decision(Verdict.VACUOUS)
        return self._unknown("nothing violates it, but no point was found that meets its conditions")

    def _test_proof(self, decision: Decision) -> None:
        """Runs the model where the property came closest to failing, unless the margin came from that."""
        worst = self._closest if decision.point is None else np.array(decision.point, np.float64)
        is_tested = decision.point is not None and self._deployed
        if not is_tested and worst is not None and self._checker.replayed_scores(worst[None]).min() >= 0:
            require_no_counterexample(self._checker.confirm(worst.tolist()))

    def _without_proof(self, overflow: str = "") -> Decision:
        """Decides if rounding or overflow rules out `holds`. A replayed violation outranks `marginal`."""
        real, point, _ = self._search(replace(self._checker, deployed=False), self._budget)
        self._near_misses += [point] if point else []
        near = [*self._near_misses, *self._objective.maximise_in_runtime(self._near_misses, self._budget)]
        if point := self._checker.confirm_any(near):
            return self._decision(Verdict.VIOLATED, point, True if real is SearchOutcome.EMPTY else None)
        if real is SearchOutcome.FOUND and (point := self._deeper_violation()):
            return self._decision(Verdict.VIOLATED, point)
        if real is SearchOutcome.UNFINISHED or (real is SearchOutcome.FOUND and self._budget.spent):
            return self._unknown()
        if real is SearchOutcome.STUCK:
            return self._unknown(overflow or self._too_close())
        return replace(self._decision(Verdict.MARGINAL, None, real is SearchOutcome.EMPTY), reason=overflow)

    def _too_close(self, where: str = "") -> str:
        cause = power_flow_error(self._query) or f"the prover's own rounding{where}"
        return f"a limit is met to within {cause}"

    def _deeper_violation(self) -> Point | None:
        """Looks for a violation that clears the rounding envelope, and so must replay."""
        query, checker = self._query, self._checker
        problem = proof_problem(query.input, query.domain, checker.goal, query.when, deployed=True)
        if problem is None:
            return None
        envelopes = 2 * envelope_at(problem, self._near_misses[-1])
        for multiple in ENVELOPE_MULTIPLES[1:]:
            stricter = problem.with_atoms_reduced(multiple * envelopes)
            search = Search(stricter, checker.confirm, self._budget.seed, self._backend)
            if search.run(self._budget) is not SearchOutcome.STUCK:
                return search.point
        return None

    def _decision(self, verdict: Verdict, point: Point | None = None, real: bool | None = None) -> Decision:
        return Decision(verdict, self._method, point, holds_over_reals=real, cell_points=self._cell_points)

    def _unknown(self, reason: str = "") -> Decision:
        reason = reason or self._budget.reason
        return Decision(Verdict.UNKNOWN, self._method, proved_share=self._proved_share, reason=reason)
