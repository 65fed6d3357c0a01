"""The strategy for `at_rest`: no steady state breaks the condition, and there is one."""

from dataclasses import replace

import numpy as np

from verifier.core.encodings.obligations import Obligations
from verifier.core.encodings.plan import Witness
from verifier.core.encodings.steady_state.encoding import SteadyStateEncoding
from verifier.core.query.formula import FALSE, Atom, Formula, conjuncts
from verifier.core.query.query import Arithmetic, Query, Verdict
from verifier.core.query.restrict import restrict
from verifier.core.spec.names import abridge
from verifier.grid.accuracy import power_flow_error
from verifier.prover.answers import Decision, Method, Point
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError
from verifier.strategies.counterexample import at_point
from verifier.strategies.decisions import unknown
from verifier.strategies.results import Counterexample, PropertyResult
from verifier.strategies.states import States
from verifier.strategies.steady_state.newton import LARGEST_VALUE
from verifier.strategies.steady_state.search import SolutionSearch
from verifier.strategies.steady_state.settling import NoRunError, Settling
from verifier.strategies.steady_state.states import SteadyStates
from verifier.strategies.strategy import Strategy, repeatable

# Tuning: no verdict's soundness depends on these.
_STARTS_NEAR, _MOST_ASCENTS = 4, 8

_UNCONFIRMED = "lie on a jump, on an edge of the conditions, or where steady states branch"


def _least_margin_of(search: SolutionSearch, budget: Budget) -> float | None:
    found = search.candidates(budget)
    margin = -float(found[0].scores.max()) if found else -1.0
    return margin + 0.0 if 0 <= margin < LARGEST_VALUE else None


class SteadyStateStrategy(Strategy[SteadyStateEncoding]):
    """Searches for a steady state that breaks the condition and, once none can, for any at all."""

    margin_share = 0.9

    def __init__(self, encoding: SteadyStateEncoding, method: Method, backend: str) -> None:
        super().__init__(encoding, method, backend)
        query = encoding.query
        is_updated = self._is_updated = np.isin(np.arange(query.domain.size), encoding.plant.updated)

        def searches(then: Formula) -> list[SolutionSearch]:
            """Lists a search in the spec's arithmetic, and last one over the reals."""
            kinds = dict.fromkeys([query.arithmetic, Arithmetic.REAL])
            queries = (replace(query, then=then, arithmetic=kind) for kind in kinds)
            return [SolutionSearch(each, is_updated, method, backend) for each in queries]

        self._violations, self._examples = searches(query.then), searches(FALSE)
        self._nearest = self._violations[0]
        """The search that has found the least margin."""

    def decide(self, budget: Budget) -> Decision:
        search, near = self._violations[0], self.encoding.kind.near
        if not self.explains:
            search.skip_candidates()
        decision = search.decide(budget) if near is None else self._decide_near(near, budget)
        if decision.verdict is Verdict.VIOLATED and decision.point:
            return self._violated(decision.point, decision.method)
        if decision.verdict is Verdict.HOLDS:
            return self._holds_or_vacuous(decision, budget) if self.explains else decision
        if decision.undefined_near is not None:
            place = self._named(np.array(decision.undefined_near, float))
            return replace(decision, reason=f"{decision.reason} near {place}")
        if search.stuck_at is not None:
            return self._without_proof(decision, search.stuck_at, budget)
        return replace(decision, margin=self._least_margin(budget) if search.worst_found else None)

    def _violated(self, witness: Point, method: Method) -> Decision:
        margin = self.encoding.margin_at(self.encoding.box_of(witness)[0])
        return Decision(Verdict.VIOLATED, method, witness, float(margin.exact) if margin else None)

    def _decide_near(self, near: Formula, budget: Budget) -> Decision:
        """Looks for a violation from the inputs of a stored counterexample."""
        search, (low, high) = self._violations[0], restrict(self.spec.domain, near)[0].outer_box
        for start in search.solver.samples(_STARTS_NEAR, budget.seed):
            if witness := search.witness_from(
                [*start[: len(low)].clip(low, high), *start[len(low) :]], budget
            ):
                return Decision(Verdict.VIOLATED, Method.BRANCH, witness)
        return unknown(Method.BRANCH, "no steady state near the stored one breaks it")

    def _holds_or_vacuous(self, proof: Decision, budget: Budget) -> Decision:
        """Tells the two apart once no steady state breaks the condition."""
        if example := self._example_by_newton(budget):
            return replace(proof, example=example, margin=self._least_margin(budget, by_limit=True))
        for search in self._examples:
            decision = search.decide(budget)
            if decision.verdict is Verdict.VIOLATED:
                return replace(
                    proof, example=decision.point, margin=self._least_margin(budget, by_limit=True)
                )
            if decision.verdict is Verdict.HOLDS and search is self._examples[0]:
                return replace(proof, verdict=Verdict.VACUOUS)
            if decision.verdict is Verdict.HOLDS:
                return replace(
                    proof, verdict=Verdict.MARGINAL, reason="only rounding could give it a steady state"
                )
            if search.stuck_at is None:
                break
        reason = decision.reason
        if search.stuck_at is not None:
            reason = f"none could be confirmed near {self._named(search.stuck_at)}: it may {_UNCONFIRMED}"
        return replace(proof, verdict=Verdict.UNKNOWN, reason=f"no steady state breaks it, but {reason}")

    def _without_proof(self, stuck: Decision, point: Floats, budget: Budget) -> Decision:
        """Decides where a steady state comes too near to the limit, or cannot be confirmed."""
        real = self._violations[-1].decide(budget)
        error = power_flow_error(self.encoding.query)
        if real.verdict is Verdict.HOLDS:
            reason = error and f"as deployed it is within rounding and {error} of the limit"
            return Decision(Verdict.MARGINAL, stuck.method, holds_over_reals=True, reason=reason)
        if real.verdict is Verdict.VIOLATED and real.point:
            centre = self.encoding.box_of(real.point)[0]
            if witness := self._violations[0].witness_from(centre, budget):
                return self._violated(witness, stuck.method)
            reason = (
                f"rounding could move or remove the steady state near {self._named(np.array(centre, float))}"
            )
            return Decision(Verdict.MARGINAL, stuck.method, holds_over_reals=False, reason=reason)
        if budget.spent:
            return replace(stuck, reason=budget.reason)
        near = f"a steady state near {self._named(point)} could be neither ruled out nor confirmed"
        closeness = f"to within {error}" if error else "exactly"
        return replace(stuck, reason=f"{near}: it may meet the limit {closeness}, or {_UNCONFIRMED}")

    def _named(self, point: Floats) -> str:
        variables = self.encoding.variables
        return abridge(f"{v.name} = {x:.6g}" for v, x in zip(variables, point.tolist(), strict=True))

    def _example_by_newton(self, budget: Budget) -> Point | None:
        """Confirms one of the steady states that the search for a violation began with."""
        found = self._violations[0].candidates(budget)[-1:]
        unscored = [each._replace(scores=np.zeros_like(each.scores)) for each in found]
        return self._examples[-1].witness_among(unscored, budget)

    @cached_property
    def _by_limit(self) -> list[SolutionSearch]:
        """An ascent for each of a few limits. That on the whole `then` starts where one of them is worst."""
        query, parts = self.encoding.query, conjuncts(self.encoding.query.then)
        if not 1 < len(parts) <= _MOST_ASCENTS or not all(isinstance(part, Atom) for part in parts):
            return []
        return [
            SolutionSearch(replace(query, then=part), self._is_updated, self.method, self.backend)
            for part in parts
        ]

    def _least_margin(self, budget: Budget, by_limit: bool = False) -> float | None:
        if self.encoding.is_about_choice:
            return None
        self._nearest = self._violations[0]
        least = _least_margin_of(self._nearest, budget)
        for search in self._by_limit if by_limit else ():
            margin = None if budget.spent else _least_margin_of(search, budget)
            if least is not None and margin is not None and margin < least:
                least, self._nearest = margin, search
        return least

    @cached_property
    def states(self) -> States:
        plant, solver = self.encoding.plant, self._violations[0].solver
        variables = enumerate((*self.spec.inputs, *plant.states))
        names = [None if i in plant.updated else variable.name for i, variable in variables]
        return SteadyStates(solver.domain, self.encoding.query.when, names, solver)

    def open_subproblems(self) -> list[OpenSubproblems] | None:
        return self._violations[0].open_subproblems()

    def worst_inputs(self, decision: Decision) -> dict[str, float] | None:
        worst = self._violations[0].worst_found
        names = (variable.name for variable in self.encoding.variables)
        return dict(zip(names, worst.points[0].tolist(), strict=True)) if worst else None

    def counterexample(self, point: Point) -> Counterexample:
        encoding, (centre, _) = self.encoding, self.encoding.box_of(point)
        inputs, replays = centre[: self.spec.input.size], encoding.breaks_in_runtime(point)
        shown = at_point(self.spec, inputs, replays, Witness.at(point))
        return replace(shown, trajectory=encoding.run_at(centre).trajectory)

    def explain(self, result: PropertyResult, decision: Decision) -> PropertyResult:
        """Puts a run that settles in the steady state in the place of its one step, or says why none does."""
        result = super().explain(result, decision)
        if not ((found := result.counterexample) and found.trajectory and decision.point):
            return result
        try:
            steps = Settling(self.encoding, *self.encoding.box_of(decision.point)).steps()
        except NoRunError as error:
            return replace(result, reason=str(error))
        except BadInputError as error:
            return replace(result, reason=f"no run to this steady state was simulated: {error.problem}")
        run = replace(found.trajectory, steps=tuple(steps or found.trajectory.steps))
        return replace(result, counterexample=replace(found, trajectory=run))

    def find_example(self, budget: Budget) -> Point | None:
        return self._holds_or_vacuous(Decision(Verdict.HOLDS, self.method), repeatable(budget)).example

    def margin_query(self) -> Query:
        return replace(self.encoding.query, arithmetic=Arithmetic.REAL)  # As Newton's method solves it.

    def margin_point(self, decision: Decision) -> Floats | None:
        found = self._nearest.found
        return found[0].best(1).points[0] if found else None

    def sampled_comparisons(self, query: Query, budget: Budget) -> list[float | None]:
        return [_least_margin_of(search, budget) for search in self._by_limit]

    def least_margin(self, found: float | None, obligations: Obligations, budget: Budget) -> float | None:
        return self._least_margin(budget, by_limit=True)
