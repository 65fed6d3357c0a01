"""The strategy for `perturb`: two copies of the policy and the mean value bound take turns."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace

from verifier.core.encodings.obligations import Obligations
from verifier.core.encodings.perturbation.encoding import PerturbationEncoding
from verifier.core.encodings.plan import InputShare, Plan
from verifier.core.query.formula import Formula, all_of
from verifier.core.query.query import Query, Verdict
from verifier.prover.answers import Decision, Method, Point
from verifier.prover.decide import Decider
from verifier.prover.margins import MarginObjective
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.prover.rounding_error import largest_rounding_error
from verifier.prover.witnesses import WitnessChecker, margin_of
from verifier.runtime.budget import Budget
from verifier.runtime.errors import SolverError
from verifier.runtime.time_scheduler import turns
from verifier.strategies.counterexample import at_point, describe
from verifier.strategies.decisions import is_cut_short
from verifier.strategies.perturbation.falsification import evolve
from verifier.strategies.perturbation.mean_value import ShareSearch
from verifier.strategies.results import Counterexample
from verifier.strategies.strategy import PlanSearch, Strategy, least_sampled_margin, repeatable

# Tuning: no verdict's soundness depends on this.
_FIRST_LOOK_SHARE = 0.25
"""Of a turn, for the two copies while the slopes may still prove a part. They find violations quickly."""


class PerturbationStrategy(Strategy[PerturbationEncoding]):
    """Proves each part of the property by its slopes if it can, and the rest on two copies of the policy."""

    def __init__(self, encoding: PerturbationEncoding, method: Method, backend: str) -> None:
        super().__init__(encoding, method, backend)
        self._queries = encoding.queries
        self._whole = self._queries.query(encoding.prop.then)
        self._searches: dict[Formula, ShareSearch] | None = None
        """For the parts that the slopes may yet prove."""
        self._shares: dict[Formula, list[InputShare]] = {}
        """For the parts that they have proved."""
        self._paused: dict[int, Decider] = {}
        """The search with two copies, by the number of parts that it is about."""
        self._has_evolved = False
        self._evolved: tuple[Point, float | None] | None = None

    @property
    def _open_parts(self) -> list[Formula]:
        return [part for part in self._queries.parts if part not in self._shares]

    def decide(self, budget: Budget) -> Decision:
        for seconds in turns(budget):
            may_use_slopes = self._searches is None or bool(self._searches)
            turn = budget.at_most(seconds * _FIRST_LOOK_SHARE) if may_use_slopes else budget
            decision = self._with_copies(turn)
            if not is_cut_short(decision, turn) or budget.spent:
                break
            if violation := self._evolve(budget):
                return violation
            self._use_slopes(budget, seconds)
            if not self._open_parts:
                return self._with_copies(budget)
        return decision

    def _with_copies(self, budget: Budget) -> Decision:
        """Decides what the slopes have not proved. If that is nothing, it still finds out about vacuity."""
        parts = self._open_parts
        decider = self._paused.get(len(parts)) or Decider(
            self._queries.query(all_of(parts)), budget, self.method, self.backend, self.explains
        )
        decision = decider.decide(budget)
        self._paused = {len(parts): decider} if decision.verdict is Verdict.UNKNOWN else {}
        margin = (
            WitnessChecker.for_query(self._whole).margin(decision.point) if decision.point and parts else None
        )
        point, least = self._evolved or (None, None)
        if decision.verdict is not Verdict.VIOLATED and margin and least and 0 < least < margin:
            return replace(decision, point=point, margin=least, margin_is_least=False, cell_points=None)
        return replace(decision, margin=margin, cell_points=None)

    def _evolve(self, budget: Budget) -> Decision | None:
        """Runs the evolution strategy once, and returns a violation. Otherwise it keeps the worst point."""
        if self._has_evolved:
            return None
        checker = WitnessChecker.for_query(self._whole)
        objective = MarginObjective(self._whole.input, checker, budget.seed)
        with suppress(SolverError):
            starts = evolve(self._whole, objective.problem, self.spec.input.size, budget)
            if best := objective.best_of(objective.maximise(starts.tolist(), budget.at_most(0))):
                if best[1] >= 0 and (point := checker.confirm(best[0])):
                    return Decision(Verdict.VIOLATED, Method.BRANCH, point, checker.margin(point))
                self._evolved = best[0], margin_of(best[1])
        self._has_evolved = not budget.spent
        return None

    def _use_slopes(self, budget: Budget, seconds: float) -> None:
        """Gives each search for shares a turn. The prover bounds rounding more tightly than intervals."""
        if self._searches is None:
            try:
                bounds = {
                    part: self._queries.mean_value(part, largest_rounding_error) for part in self._open_parts
                }
            except (SolverError, MemoryError):
                bounds = {}
            self._searches = {part: ShareSearch(bound) for part, bound in bounds.items() if bound}
        for part, search in list(self._searches.items()):
            try:
                is_proved = search.advance(budget.at_most(seconds), self.method, self.backend)
            except (SolverError, MemoryError):
                is_proved = False
            if is_proved is not None:
                del self._searches[part]
            if is_proved:
                self._shares[part] = search.shares

    def rough_gap(self) -> float:
        return next((decider.rough_gap() for decider in self._paused.values()), 0.0)

    def open_subproblems(self) -> list[OpenSubproblems] | None:
        """Returns those of the two copies. The slopes prove a part everywhere or nowhere."""
        return next((decider.open_subproblems() for decider in self._paused.values()), None)

    def worst_inputs(self, decision: Decision) -> dict[str, float] | None:
        names = self.spec.input_names
        errors = (f"delta({names[i]})" for i in self.encoding.kind.errors)
        return (
            dict(zip([*names, *errors], map(float, decision.point), strict=True)) if decision.point else None
        )

    def counterexample(self, point: Point) -> Counterexample:
        found = describe(self.spec, self._whole, point)
        assert found.witness is not None
        perturbed = self.encoding.perturbed_point(found.witness.exact_point)
        return replace(found, perturbed=at_point(self.spec, perturbed, found.replays))

    def proved_plan(self, verdict: Verdict) -> Plan | None:
        if verdict is Verdict.VACUOUS:
            return super().proved_plan(verdict)
        return Plan(argument="perturbation", shares=[*map(self._shares.get, self._queries.parts)])

    def is_repeatable(self, verdict: Verdict) -> bool:
        return verdict is Verdict.VACUOUS  # The clock decides which argument gets there first.

    def plan_searches(self, verdict: Verdict) -> Sequence[PlanSearch]:
        return super().plan_searches(verdict) if verdict is Verdict.VACUOUS else [self._slopes_first]

    def _slopes_first(self, budget: Budget) -> Plan:
        """Leaves to the two copies only the parts that the slopes do not prove."""
        is_proved: dict[Hashable, bool] = {}
        shares: list[list[InputShare] | None] = []
        for bound in map(self.encoding.mean_value, self._queries.parts):
            if bound is None or bound.key in is_proved:
                shares.append([] if bound and is_proved[bound.key] else None)
                continue
            search = ShareSearch(bound)
            is_proved[bound.key] = bool(
                search.advance(repeatable(budget.share(1 / 2)), self.method, self.backend)
            )
            shares.append(search.shares if is_proved[bound.key] else None)
        return Plan(argument="perturbation", shares=shares)

    def margin_query(self) -> Query:
        return self._whole

    def least_margin(self, found: float | None, obligations: Obligations, budget: Budget) -> float | None:
        return least_sampled_margin([self._whole], budget)  # A proof by slopes has found none.

    def first_margin_try(self, aim: float, budget: Budget) -> tuple[float, int]:
        """Takes no more of the spare allowance than one input does.

        Slopes overstate a change, and sampling understates each input's slope.
        """
        bounds = {bound.key: bound for bound in map(self.encoding.mean_value, self._queries.parts) if bound}
        spares = [float(ShareSearch(bound).sampled_spare(budget)) for bound in bounds.values()]
        inputs = len(self.encoding.kind.errors)
        aim = min([aim, *(spare / (1 + inputs) for spare in spares if spare > 0)])
        return aim, max(len(bounds), 1) * inputs
