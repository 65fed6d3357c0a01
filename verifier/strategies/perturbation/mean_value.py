"""Searches for the shares that prove a `MeanValueBound`. It never shows a violation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from verifier.core.certificate.format import write_ratio
from verifier.core.encodings.perturbation.queries import MeanValueBound
from verifier.core.encodings.plan import InputShare, Refinement
from verifier.core.encodings.slope.output_activation import ActivationLines
from verifier.core.query.formula import TRUE, all_of
from verifier.core.query.query import Arithmetic, Query, Verdict
from verifier.prover.answers import Decision, Method, Point
from verifier.prover.decide import decide
from verifier.prover.margins import MarginObjective
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.budget import Budget, Effort
from verifier.strategies.slope.refinement import RefinementSearch
from verifier.strategies.slope.size import detached

# Tuning: no verdict's soundness depends on these.
_REFUTATIONS_PER_INPUT = 8
_HARD_BOXES = 5000
"""The first slope that takes more has two copies of the policy tried with as many."""


class ShareSearch:
    """Shares the allowance out among the inputs, by what each is seen to need, and proves each share."""

    def __init__(self, bound: MeanValueBound) -> None:
        self._bound, self._inputs = bound, bound.terms.keys()
        self._needs: dict[int, Fraction] = {}
        self._proved: dict[int, Fraction] = {}
        """Each input's last proved share."""
        self._refinements: dict[int, list[Refinement]] = {}
        """What proved it, for each end of the input's error."""
        self._has_tried_copies = False
        self._refutations, self._lines = 0, ActivationLines(bound.derivatives.output_activations)

    @property
    def shares(self) -> list[InputShare]:
        return [
            InputShare(input=i, share=write_ratio(share), lines=self._refinements[i])
            for i, share in sorted(self._proved.items())
        ]

    @property
    def _are_errors_two_sided(self) -> bool:
        """No input's need is negative then, so some of them can show that the allowance is too small."""
        return all(min(ends) <= 0 <= max(ends) for _, ends in self._bound.terms.values())

    def _sample(self, i: int, starts: Sequence[Point], budget: Budget) -> None:
        """Raises the share that an input is known to need, which is by how much it breaks a share of 0."""
        limits = all_of(end.query.then for end in self._bound.within_share(i, Fraction(0)))
        query = detached(Query(self._bound.input, self._bound.domain, limits, TRUE, Arithmetic.REAL))
        objective = MarginObjective(query.input, WitnessChecker.for_query(query), budget.seed)
        needs = objective.highest_score(starts, budget), self._needs.get(i)
        self._needs[i] = max((need for need in needs if need is not None), default=Fraction(0))

    def sampled_spare(self, budget: Budget) -> Fraction:
        """Returns the allowance that the inputs were not seen to need. No proof leaves more."""
        for i in self._inputs - self._needs.keys():
            self._sample(i, [], budget)
        return self._bound.allowance - sum(self._needs.values())

    def advance(self, budget: Budget, method: Method, backend: str) -> bool | None:
        """Returns whether the bound is proved, or None if time runs out.

        It gives up if two copies of the policy are the shorter proof.
        """
        progress, budget = budget.progress, replace(budget, progress=Budget.progress)
        for i in self._inputs - self._needs.keys():
            if budget.spent:
                return None
            self._sample(i, [], budget)
            if sum(self._needs.values()) > self._bound.allowance and self._are_errors_two_sided:
                return False
        while sum(self._proved.values()) > self._bound.allowance or len(self._proved) < len(self._inputs):
            progress("bounding slopes", len(self._proved) / len(self._inputs))
            spare = self.sampled_spare(budget)
            if spare < 0 or self._refutations > _REFUTATIONS_PER_INPUT * len(self._inputs):
                return False
            # Each gets what it was seen to need and an equal part of the rest. Some have taken more.
            i = max(self._inputs, key=lambda i: self._proved.get(i, math.inf) - self._needs[i])
            share = self._needs[i] + spare / len(self._inputs)
            effort = Effort(math.inf if self._has_tried_copies else _HARD_BOXES)
            decision = self._prove(i, share, budget.within(effort), method, backend)
            if decision.verdict is Verdict.HOLDS:
                continue
            if decision.point is not None:
                self._sample(i, [decision.point], budget)
                self._refutations += 1
            elif effort.is_spent and not budget.spent:
                self._has_tried_copies, brief = True, budget.within(Effort(_HARD_BOXES))
                copies = decide(self._bound.copies(), brief, method, backend, explain=False)
                if copies.verdict is Verdict.HOLDS:
                    return False
            else:
                return None if budget.spent else False
        return True

    def _prove(self, i: int, share: Fraction, budget: Budget, method: Method, backend: str) -> Decision:
        """Decides whether an input keeps to a share, and records the share if it does."""
        refinements = []
        for limit in self._bound.within_share(i, share):
            search = RefinementSearch(limit, self._lines)
            decision = search.decide(budget, method, backend)
            if decision.verdict is not Verdict.HOLDS:
                return decision
            refinements.append(search.refinement)
        self._proved[i], self._refinements[i] = share, refinements
        return decision
