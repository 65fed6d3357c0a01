"""Decides a limit on derivatives by counterexample-guided abstraction refinement (Clarke et al., 2000)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.encodings.plan import Refinement
from verifier.core.encodings.slope.derivative_queries import DerivativeQuery
from verifier.core.encodings.slope.output_activation import ActivationLines
from verifier.core.query.formula import TRUE, Formula, all_of
from verifier.core.query.query import Verdict
from verifier.core.query.restrict import restrict
from verifier.prover.answers import Decision, Method, Point
from verifier.prover.decide import Decider
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.strategies.decisions import is_cut_short, unknown
from verifier.strategies.slope.size import detached, weight_count, why_too_large

# Tuning: no verdict's soundness depends on these.
_MOST_KNOT_ROUNDS = 24
"""After this many refinements an output activation's slope is left to the prover as it is."""
_LARGE_QUERY = 50_000
"""Weights. The lowerings of many such queries about one input would fill the memory."""
_NUDGES = (2.0**-10, 2.0**-10, 2.0**-20, 2.0**-20)
"""Shares of each range, by which a point is moved off a kink."""


class RefinementSearch:
    """Decides a `DerivativeQuery`. Refinements are kept from one attempt to the next.

    The prover is asked something stronger and easier: without the off-kink clauses, and with lines in place
    of an output activation's slope. A point that breaks only the stronger query shows what to put back. If
    nothing is left to put back, or the limit is one that widening cannot prove, the one-sided derivatives
    decide.
    """

    def __init__(
        self, limit: DerivativeQuery, lines: ActivationLines | None = None, resumes: bool = False
    ) -> None:
        """Limits on the same outputs may share their `lines`, unless a search that is cut short `resumes`."""
        self._limit, self._resumes = limit, resumes
        self._checker = replace(WitnessChecker.for_query(limit.query), side_condition=all_of(limit.clauses))
        self._start(limit, lines)
        self._random = np.random.default_rng(0)
        self.is_repeatable = True
        """No refinement was prompted by a point that threads raced for, or that followed a pause."""

    def _start(self, form: DerivativeQuery, lines: ActivationLines | None = None) -> None:
        """Begins with no refinement of the limit itself, or of its one-sided form."""
        self._form, self._clauses = form, list[int]()
        self._lines, self._knot_rounds = lines or form.new_lines(), 0
        self._paused: Decider | None = None

    @property
    def refinement(self) -> Refinement:
        """After a `holds`: what gives the query that was proved."""
        clauses = self._clauses if self._form is self._limit else [self._limit.one_sided_marker]
        uses_lines = self._knot_rounds < _MOST_KNOT_ROUNDS
        return Refinement.model_construct(clauses=clauses, knots=self._lines.knots, uses_lines=uses_lines)

    def decide(self, budget: Budget, method: Method, backend: str) -> Decision:
        """Decides the limit. A vacuous one holds."""
        decision, on_kinks = self._refine(budget, method, backend), self._form.on_kinks
        if (
            on_kinks is None
            or decision.verdict is Verdict.VIOLATED
            or decision.reason.startswith("too large")
        ):
            return decision
        if on_kinks.widening_proves if decision.verdict is Verdict.HOLDS else budget.spent:
            return decision
        self._start(on_kinks.one_sided())
        return self._refine(budget, method, backend)

    def open_subproblems(self) -> list[OpenSubproblems] | None:
        """Returns what was left open of a query that implies the limit."""
        on_kinks = self._form.on_kinks
        is_sufficient = on_kinks is None or on_kinks.widening_proves
        return self._paused.open_subproblems() if self._paused and is_sufficient else None

    def _refine(self, budget: Budget, method: Method, backend: str) -> Decision:
        """Decides ever weaker sufficient queries, until one holds or its counterexample is a true one."""
        while True:
            uses_lines = self._knot_rounds < _MOST_KNOT_ROUNDS
            decider, is_resumed = self._paused, self._paused is not None
            if decider is None:
                stronger = self._form.sufficient_query(self._lines, self._clauses, uses_lines)
                if reason := why_too_large(stronger):
                    return unknown(Method.BRANCH, reason)
                stronger = detached(stronger) if weight_count(stronger) > _LARGE_QUERY else stronger
                decider = Decider(stronger, budget, method, backend, explain=False)
            decision = decider.decide(budget)
            self._paused = decider if self._resumes and is_cut_short(decision, budget) else None
            if decision.verdict is not Verdict.VIOLATED or decision.point is None:
                return decision
            is_alone = budget.jobs == 1 and budget.cluster is None and budget.checkpoint is None
            self.is_repeatable &= is_alone and not is_resumed
            if point := self.confirm(decision.point):
                return Decision(Verdict.VIOLATED, decision.method, point)
            if self._add_broken_clauses(decision.point):
                continue
            if not uses_lines:
                return unknown(decision.method, "it fails at a point that cannot be told from a kink")
            self._knot_rounds += 1 if self._lines.refine(decision.point) else _MOST_KNOT_ROUNDS

    def _add_broken_clauses(self, point: Point) -> bool:
        """Puts back the clauses of the kinks that the point is on, and returns whether there are any."""

        def is_met(formula: Formula) -> bool:
            return WitnessChecker(self._limit.query.domain, formula, TRUE, deployed=False).meets(point)

        unused = {i: clause for i, clause in enumerate(self._form.clauses) if i not in self._clauses}
        if is_met(all_of(unused.values())):
            return False
        broken = [i for i, clause in unused.items() if not is_met(clause)]
        self._clauses = [*self._clauses, *broken]
        return bool(broken)

    def confirm(self, target: Sequence[float | Fraction], digits: Sequence[int] = ()) -> Point | None:
        """Returns a true counterexample at or near the target: off the kinks if possible."""
        point = next(
            filter(None, (self._checker.confirm(near, digits) for near in self._around(target))), None
        )
        return point or (self._kink_checker.confirm(target, digits) if self._kink_checker else None)

    @cached_property
    def _kink_checker(self) -> WitnessChecker | None:
        on_kinks = self._limit.on_kinks
        return WitnessChecker.for_query(on_kinks.one_sided().query) if on_kinks else None

    def _around(self, target: Sequence[float | Fraction]) -> Iterator[Sequence[float | Fraction]]:
        yield target
        low, high = restrict(self._limit.query.domain, self._limit.query.when)[0].outer_box
        for share in _NUDGES:
            elsewhere = self._random.uniform(low, high)
            yield (np.array(target, float) * (1 - share) + elsewhere * share).tolist()
