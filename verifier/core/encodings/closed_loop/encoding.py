"""The encoding of `invariant`, `always` and `reach`.

Each argument shows that the start is right, and then the later steps:

- `induction`: from anywhere in the condition, one step keeps the condition and stays in the domain.
- `unrolling`: each step up to the horizon is right, with the loop unrolled that far. This is bounded model
  checking (Biere, Cimatti, Clarke and Zhu, 1999).
- `tube`: one step from each of a list of boxes is right, and ends in the next box.
- `reachability`: sets that enclose all trajectories are right. Only this one applies to a plant with rates.
- `contraction`: the changes from step to step shrink, and the condition is true once they are small.

For an invariant, unrolling, a tube and reachable sets may prove just the first steps, and k-induction the
rest (Sheeran, Singh and Stålmarck, 2000).
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import count
from typing import TYPE_CHECKING

from verifier.core.certificate.format import RejectedError, read_ratio
from verifier.core.certificate.witness import is_counterexample, is_witness
from verifier.core.encodings.closed_loop.box_step import BoxStep
from verifier.core.encodings.closed_loop.exact_run import ExactReplay
from verifier.core.encodings.closed_loop.rows import LoopRows, UnsuitedError
from verifier.core.encodings.closed_loop.trajectories import Ending, ReplayedRun
from verifier.core.encodings.closed_loop.unrolling import Loop, Unrolling
from verifier.core.encodings.encoding import Encoding, Obligation, paired
from verifier.core.encodings.plan import Contraction, Plan, Target, Witness
from verifier.core.encodings.replay import (
    Replay,
    describe_point,
)
from verifier.core.encodings.table import Row
from verifier.core.query.composing import product_domain
from verifier.core.query.domain import Domain
from verifier.core.query.formula import FALSE, TRUE, Formula, all_of, negate
from verifier.core.query.query import Query
from verifier.core.spec.kinds import Aim, ClosedLoop
from verifier.core.spec.spec import Property, Spec
from verifier.runtime.caching import cached_property
from verifier.runtime.clock import clock

if TYPE_CHECKING:
    from verifier.core.encodings.closed_loop.reachability import ReachQueries

_MOST_STEPS = 100_000
"""Of a counterexample to an invariant, which has no horizon of its own."""


@dataclass(frozen=True)
class StepGoal:
    """Names one query: at this step the state meets the condition, or else it is in the domain."""

    step: int
    is_about_domain: bool = False
    is_induction: bool = False
    """It starts anywhere that the condition holds (or is not yet reached), not at the property's start."""
    is_anywhere: bool = False
    """For an induction: it does not even need the condition."""

    @classmethod
    def broken_by(cls, run: ReplayedRun) -> "StepGoal":
        return cls(len(run.steps) - 1, run.ending is Ending.LEAVES_DOMAIN)

    @property
    def label(self) -> str:
        if self.is_induction and self.step > 1:
            says = "stays in the domain" if self.is_about_domain else "keeps the condition"
            return f"a step after {self.step} that meet the condition {says}"
        if self.is_induction:
            return "a step stays in the domain" if self.is_about_domain else "a step keeps the condition"
        says = "is in the domain" if self.is_about_domain else "meets the condition"
        return f"step {self.step} {says}" if self.step else "the start"


def inductive_step(steps: int) -> tuple[StepGoal, StepGoal]:
    """Lists the goals which say that so many right steps in a row are followed by another."""
    return StepGoal(steps, is_induction=True), StepGoal(steps, is_about_domain=True, is_induction=True)


START = StepGoal(0)
KEEPS_CONDITION, STAYS_IN_DOMAIN = inductive_step(1)


class ClosedLoopEncoding(Encoding[ClosedLoop]):
    """Turns a plan for a closed loop into obligations about its start and its later steps."""

    def __init__(self, row: Row, spec: Spec, prop: Property, margin: str | None = None) -> None:
        super().__init__(row, spec, prop, margin)
        self.reaches, self.is_invariant = self.kind.aim is Aim.REACH, self.kind.aim is Aim.INVARIANT
        self.is_continuous = spec.plant is not None and spec.plant.period is not None
        self._unrolled = lru_cache(maxsize=2)(lambda steps: Unrolling(self.loop, steps))

    def _with_margin(self, prop: Property) -> Property:
        return prop  # The condition is also where a step starts from, so only `query` may tighten it.

    @cached_property
    def loop(self) -> Loop:
        assert self.spec.plant is not None
        return Loop(self.spec, self.spec.plant, self.prop, self.kind.holds_values)

    @cached_property
    def rows(self) -> LoopRows:
        return LoopRows(self.loop)

    @cached_property
    def reach(self) -> "ReachQueries":
        """May raise `UnsuitedError`."""
        with clock.paused():  # A proof without reachable sets does not load their kernels.
            from verifier.core.encodings.closed_loop.reachability import ReachQueries
        return ReachQueries(self.rows, self.start, self.reaches, self.kind.after)

    @property
    def start(self) -> Formula:
        """What the loop's first state meets, besides the assumptions."""
        return all_of([self.loop.start, self.loop.condition if self.kind.starts_in_condition else TRUE])

    @property
    def one_step_decides(self) -> bool:
        """Every state in the condition is a start, so a step out of it is a violation."""
        return self.kind.starts_in_condition and not self.is_continuous and not self.loop.history

    @property
    def arguments(self) -> Sequence[str]:
        if self.is_continuous:
            return ["reachability"]
        bounded = [] if self.margin else ["unrolling", "tube", "reachability"]
        bounded += ["contraction"] * bool(self.kind.after and not self.reaches and not self.margin)
        return bounded if self.reaches or self.kind.after else ["induction", *bounded]

    @property
    def has_margin(self) -> bool:
        return self.is_invariant and "induction" in self.arguments

    def query(self, goal: StepGoal) -> Query:
        """States a goal. Only an induction assumes that earlier steps were right, so a counterexample to any
        other is a violation at that step, if not before."""
        if goal.step and self.is_continuous:
            raise RejectedError("a plant with rates cannot be unrolled")
        kind, unrolled = self.kind, self._unrolled(goal.step)
        *earlier, last = unrolled.steps
        anywhere = TRUE if self.reaches or (goal.is_anywhere) else unrolled.steps[0].condition
        when = [unrolled.assumed, TRUE if goal.is_induction else unrolled.start]
        when += [anywhere] * (goal.is_induction or kind.starts_in_condition)
        when += [step.free_constraints for step in earlier[1:]]
        when += [all_of([step.in_domain, step.condition]) for step in earlier[1:] if goal.is_induction]
        when += [negate(step.condition) for step in earlier if self.reaches]
        if goal.is_about_domain:
            then = last.in_domain
        elif goal.step:
            when.append(last.free_constraints)
            then = self._tightened(last.condition) if goal.is_induction else last.condition
        else:
            is_due = not (kind.starts_in_condition or kind.after or (self.reaches and kind.steps))
            then = last.condition if is_due else TRUE
            then = then if unrolled.observed_in_range == TRUE else all_of([then, unrolled.observed_in_range])
        return Query(unrolled.input, unrolled.domain, then, all_of(when), self.spec.arithmetic)

    def unrolling_goals(self, horizon: int, always_stays: bool, first: int = 1) -> Iterator[StepGoal]:
        """Lists the goals for the steps from `first` on. `always_stays` relies on `self.always_stays`."""
        for step in range(first, horizon + 1):
            if not always_stays:
                yield StepGoal(step, is_about_domain=True)
            if step == horizon if self.reaches else step >= self.kind.after:
                yield StepGoal(step)

    @property
    def always_stays(self) -> StepGoal:
        """If this holds, no step of an unrolling needs its own query about the domain."""
        return replace(STAYS_IN_DOMAIN, is_anywhere=bool(self.kind.after))

    def horizon_of(self, plan: Plan) -> int | None:
        """Returns the last step that the plan's argument must cover, or None for all time."""
        if not plan.induction_steps:
            return None if self.is_invariant else self.kind.steps
        if not self.is_invariant:
            raise RejectedError("only an invariant is proved by induction over several steps")
        return self.kind.after + plan.induction_steps - 1

    def obligations(self, plan: Plan) -> Iterable[Obligation]:
        if plan.argument == "contraction":
            yield from self._contraction(plan.contraction)
            return
        horizon, goals = self.horizon_of(plan), [START]
        if plan.argument == "induction":
            goals += inductive_step(1)
        elif plan.induction_steps:
            goals += inductive_step(plan.induction_steps)
        if plan.argument == "unrolling":
            if horizon is None:
                raise RejectedError("a property without a number of steps needs induction")
            goals += [self.always_stays] * plan.always_stays
            goals += self.unrolling_goals(horizon, plan.always_stays)
        yield from (Obligation(goal.label, partial(self.query, goal)) for goal in goals)
        if plan.argument == "tube":
            yield from self._tube(horizon, plan.boxes)
        if plan.argument == "reachability":
            yield from self._reachability(horizon, plan.target)

    def _contraction(self, contraction: Contraction | None) -> Iterator[Obligation]:
        from verifier.core.encodings.closed_loop.contraction.encoding import contraction_obligations

        if contraction is None:
            raise RejectedError("the proof has no norm")
        yield from (Obligation(goal.label, partial(self.query, goal)) for goal in (START, self.always_stays))
        yield from contraction_obligations(self.loop, self.start, self.kind.after, contraction)

    def _reachability(self, horizon: int | None, target: Target | None) -> Iterator[Obligation]:
        try:
            if target:
                queries = [*self.reach.by_way_of(target, horizon)]
            elif horizon is None:
                raise RejectedError("a property without a number of steps needs a target")
            else:
                queries = [self.reach.directly(horizon)]
        except UnsuitedError as error:
            raise RejectedError(str(error)) from None
        for origin, query in zip(("the start", "the target"), queries, strict=False):
            yield Obligation(f"the reachable sets from {origin}", partial(replace, query))

    def box_step(self, horizon: int | None, step: int, box: Domain) -> BoxStep:
        return BoxStep(self.loop, self.kind, step + 1 == horizon, step, box)

    def _tube(
        self, horizon: int | None, boxes: Sequence[Sequence[tuple[str, str]] | None]
    ) -> Iterator[Obligation]:
        box = self.loop.domain
        for step in count() if horizon is None else range(horizon):
            move = self.box_step(horizon, step, box)
            queries, following = [*move.queries], None
            if not move.is_last:
                if step >= len(boxes):
                    raise RejectedError(f"the box for step {step + 1} is missing")
                following = None if (ranges := boxes[step]) is None else self._read_box(ranges)
                queries.append(move.leads_into(following))
            for number, query in enumerate(queries, 1):
                yield Obligation(f"step {step + 1}, part {number}", partial(replace, query))
            if following is None or move.repeats_in(following):
                return
            box = following

    def _read_box(self, ranges: Sequence[tuple[str, str]]) -> Domain:
        pairs = paired(self.loop.plant.updated, ranges)
        box = self.loop.box({i: (read_ratio(low), read_ratio(high)) for i, (low, high) in pairs})
        if box is None:
            raise RejectedError("a box is empty, or not within the ranges")
        return box

    def non_vacuity_query(self) -> Query:
        return replace(self.query(START), then=FALSE)

    def _may_break(self, witness: Witness) -> bool:
        """Tells whether a fault at the witness's step would break the property."""
        step, loop = witness.step, self.loop
        horizon = _MOST_STEPS if self.is_invariant else self.kind.steps or 0
        is_due = step == horizon if self.reaches else step >= self.kind.after
        # Each step takes inputs of its own, so a short point cannot ask for a long unrolling.
        inputs = loop.state.size + step * (loop.disturbances.size + loop.choices.size)
        return (
            step <= horizon and (is_due or witness.leaves_domain or not step) and len(witness.point) == inputs
        )

    def violation_queries(self, witness: Witness) -> Sequence[Query]:
        if not self._may_break(witness) or (witness.step and self.is_continuous):
            return []
        return [self.query(StepGoal(witness.step, witness.leaves_domain))]

    def confirmed_run(self, witness: Witness, in_runtime: bool = False) -> ReplayedRun | None:
        """Returns the witness's trajectory up to its first fault, or None unless it surely has one.

        With `in_runtime` the model runs in its runtime even if the spec's arithmetic is real.
        """
        if not self._may_break(witness):
            return None
        loop, point, steps = self.loop, witness.exact_point, witness.step
        replay, start = in_runtime or self.spec.deployed, all_of([loop.assumed, self.start])
        first, drawn = point[: loop.state.size], point[loop.state.size :]
        draws = product_domain([loop.disturbances, loop.choices] * steps)
        if not (is_witness(loop.domain, start, first, replay) and draws.contains(drawn)):
            return None
        if not (steps and self.is_continuous):
            return ExactReplay(loop, self.kind, point, steps, replay).run()
        from verifier.core.encodings.closed_loop.validated_run import validated_run

        try:
            return (
                validated_run(self.reach, point, steps, self.kind.steps or 0)
                if replay == self.spec.deployed
                else None
            )
        except UnsuitedError:
            return None

    def breaks_in_runtime(self, witness: Witness) -> bool:
        """Tells whether a confirmed witness is known to be a violation with the model's runtime too."""
        return self.spec.deployed or self.confirmed_run(witness, in_runtime=True) is not None

    def _names_a_fault(self, witness: Witness, run: ReplayedRun) -> bool:
        """Tells whether the witness's step goes wrong as it says. The run may end at an earlier fault."""
        if StepGoal.broken_by(run) == StepGoal(witness.step, witness.leaves_domain):
            return True
        return any(is_counterexample(query, witness.exact_point) for query in self.violation_queries(witness))

    def replays(self, witness: Witness) -> Iterable[Replay]:
        if (run := self.confirmed_run(witness)) and self._names_a_fault(witness, run):
            start = witness.exact_point[: self.spec.input.size]
            first = describe_point(self.spec, start, self.breaks_in_runtime(witness))
            yield Replay(first | {"trajectory": run.to_values()}, None)
