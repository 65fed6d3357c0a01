"""Keeps what is known of a closed loop's goals, so that none is decided twice."""

from dataclasses import replace

from verifier.core.encodings.closed_loop.encoding import KEEPS_CONDITION, START, ClosedLoopEncoding, StepGoal
from verifier.core.encodings.closed_loop.exact_run import ExactReplay
from verifier.core.encodings.closed_loop.trajectories import ReplayedRun
from verifier.core.encodings.plan import Witness
from verifier.core.query.query import Verdict
from verifier.prover.answers import Decision, Method
from verifier.prover.decide import decide
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.budget import Budget
from verifier.strategies.counterexample import SHORT_DIGITS
from verifier.strategies.decisions import is_cut_short

# Tuning: no verdict's soundness depends on these.
_MOST_SHORTENED = 200
"""A trajectory with more numbers than this is shown as it was found, without a search for short decimals."""
_MOST_NEURONS = 3000
"""In an unrolled network. The prover's memory grows with the square of this."""


class Goals:
    """The decisions about a loop's goals, which all methods share."""

    def __init__(self, encoding: ClosedLoopEncoding, method: Method, backend: str) -> None:
        self.encoding, self.method, self.backend = encoding, method, backend
        self.settled: dict[StepGoal, Decision] = {}
        self.deepest = 0
        """The last step to which the loop is unrolled."""
        if not encoding.is_continuous:
            self.deepest = max(_MOST_NEURONS // encoding.loop.neurons_per_step, 1)
        self._runs: dict[StepGoal, ReplayedRun] = {}

    def settle(self, goal: StepGoal, budget: Budget) -> Decision | None:
        """Decides a goal once, or returns None if time runs out. Only the start can be vacuous."""
        if goal not in self.settled:
            explain = goal in (START, KEEPS_CONDITION)
            decision = decide(self.encoding.query(goal), budget, self.method, self.backend, explain)
            if is_cut_short(decision, budget):
                return None
            verdict = Verdict.HOLDS if goal.step and decision.verdict is Verdict.VACUOUS else decision.verdict
            margin = decision.margin if goal == KEEPS_CONDITION else None
            # A looser limit would change the start as well, so what was proved for it says nothing.
            self.settled[goal] = replace(decision, verdict=verdict, margin=margin, loosen_by=None)
        return self.settled[goal]

    def are(self, verdict: Verdict, *goals: StepGoal) -> bool:
        """Tells whether all these goals are settled with that verdict."""
        return all(goal in self.settled and self.settled[goal].verdict is verdict for goal in goals)

    def confirm(self, witness: Witness) -> Decision | None:
        """Returns a violation if the core confirms the witness's trajectory."""
        if (run := self.encoding.confirmed_run(witness)) is None:
            return None
        goal, encoding = StepGoal.broken_by(run), self.encoding
        point = witness.exact_point[: encoding.loop.state.size + goal.step * encoding.rows.draws.size]
        self.settled[goal], self._runs[goal] = Decision(Verdict.VIOLATED, Method.BRANCH, point), run
        return self.settled[goal]

    def replayed(self, goal: StepGoal) -> tuple[Witness, ReplayedRun | None]:
        """Returns the witness against a violated goal, in short decimals if it can, and its trajectory.

        It has none if a value on the way is indefinite, which the goal does not read.
        """
        point, encoding = self.settled[goal].point, self.encoding
        assert point is not None
        is_short = encoding.is_continuous or encoding.rows.draws.lower == encoding.rows.draws.upper
        if goal in self._runs and (is_short or len(point) > _MOST_SHORTENED):
            return Witness.at(point, goal.step, goal.is_about_domain), self._runs[goal]
        if len(point) <= _MOST_SHORTENED:
            point = WitnessChecker.for_query(encoding.query(goal)).confirm(point, SHORT_DIGITS) or point
        run = ExactReplay(encoding.loop, encoding.kind, point, goal.step, encoding.spec.deployed).run()
        return Witness.at(point, goal.step, goal.is_about_domain), run
