"""Searches for a tube: a box around the reachable states of each step of a closed loop.

Its cost grows only in proportion to the horizon. The boxes hold more than can be reached, so it may fail on a
property that holds, and it never shows a violation.
"""

import math
from fractions import Fraction

from verifier.core.certificate.format import write_ratio
from verifier.core.encodings.closed_loop.box_step import BoxStep, is_within
from verifier.core.encodings.closed_loop.encoding import ClosedLoopEncoding
from verifier.core.encodings.plan import Plan
from verifier.core.query.domain import Domain
from verifier.core.query.query import Verdict
from verifier.prover.decide import decide
from verifier.prover.ranges import bracket
from verifier.runtime.budget import Budget, Effort
from verifier.strategies.decisions import is_cut_short
from verifier.strategies.strategy import NoProofError, repeatable

# Tuning: no verdict's soundness depends on these.
_GAPS = (0.1, 0.02, 0.003, 0.0005)
"""How much wider than the states a box may be. Each is tried if the one before was too coarse."""
_GAP_SECONDS = 0.02
"""Over the gap, the time for one side of a box. What is proved by then has to do."""
_GAP_BOXES = 3000
"""The same in the prover's subproblems, where the clock must have no say."""
_MOST_BOXES = 100
"""After an invariant is due, before one repeats."""
_CERTIFICATE_SLACK = Fraction(1, 2**20)
"""Of each range. A box that touches its states would leave the checker's own rounding no room."""


class TubeSearch:
    """Proves the steps from 1 on. The start is for the caller to prove."""

    def __init__(
        self, encoding: ClosedLoopEncoding, horizon: int | None, backend: str, to_certify: bool = False
    ) -> None:
        """With `to_certify`, the boxes do not depend on the clock, and have some slack.

        Without a horizon, a box must repeat.
        """
        self._encoding, self._loop, self._last, self._backend = encoding, encoding.loop, horizon, backend
        self._horizon = math.inf if horizon is None else horizon
        self._to_certify = to_certify
        self._boxes: list[Domain | None] = []
        """Around the states of step 1, 2 and so on. None where there are no states."""
        self._gaps, self._step, self._box = list(_GAPS), 0, self._loop.domain
        self.proved_steps: float = 0
        """Nothing goes wrong at the steps from 1 to this one."""

    @property
    def has_ended(self) -> bool:
        is_too_long = self._last is None and self._step > self._encoding.kind.after + _MOST_BOXES
        return not self._gaps or is_too_long or self.proved_steps >= self._horizon

    @property
    def plan(self) -> Plan | None:
        """None unless the boxes reach the horizon."""
        if self.proved_steps < self._horizon:
            return None
        updated = self._loop.plant.updated
        boxes = [
            [(write_ratio(box.lower[i]), write_ratio(box.upper[i])) for i in updated] if box else None
            for box in self._boxes
        ]
        return Plan(argument="tube", boxes=boxes)

    def advance(self, budget: Budget) -> None:
        """Adds boxes until the budget is spent, and starts again with finer ones where they fail."""
        while not self.has_ended and not budget.spent:
            move = self._encoding.box_step(self._last, self._step, self._box)
            for query in move.queries:
                decision = decide(query, budget, backend=self._backend, explain=False)
                if is_cut_short(decision, budget):
                    return
                if decision.verdict is not Verdict.HOLDS:
                    self._start_again()
                    break
            else:
                self.proved_steps = max(self.proved_steps, self._step + 1)
                if self.proved_steps < self._horizon:
                    self._add_box(move, budget)

    def _start_again(self) -> None:
        """Takes the next finer gap. That would not help the first step, which starts from the true states."""
        self._gaps = self._gaps[1:] if self._step else []
        self._step, self._box = 0, self._loop.domain

    def _add_box(self, move: BoxStep, budget: Budget) -> None:
        box = self._enclose_next_states(move, budget)
        self._boxes[self._step :] = [box]
        if box is None or move.repeats_in(box):
            self.proved_steps = self._horizon
        elif budget.spent:
            return
        elif self._encoding.reaches and self._step and is_within(self._box, box):
            self._start_again()  # Each later box would hold this one too, and never come into the goal.
        else:
            self._step, self._box = self._step + 1, box

    def _enclose_next_states(self, move: BoxStep, budget: Budget) -> Domain | None:
        """Brackets each updated value, which proves `move.leads_into` for the box that it returns.

        The next states are proved to be in the domain, so the box is cut down to it.
        """
        whole, step, gap, ranges = self._loop.domain, move.stays, self._gaps[0], {}
        for i in self._loop.plant.updated:
            share = (
                budget.within(Effort(_GAP_BOXES / gap))
                if self._to_certify
                else budget.at_most(_GAP_SECONDS / gap)
            )
            ends = bracket(
                step.input, step.domain, step.when, (move.next_state, i), step.arithmetic, gap, share
            )
            if ends is None:
                return None
            low, high = whole.lower[i], whole.upper[i]
            slack = _CERTIFICATE_SLACK * (high - low) * self._to_certify
            ranges[i] = (
                max(low, Fraction(ends.low.proved) - slack) if math.isfinite(ends.low.proved) else low,
                min(high, Fraction(ends.high.proved) + slack) if math.isfinite(ends.high.proved) else high,
            )
        return self._loop.box(ranges)


def find_tube(encoding: ClosedLoopEncoding, horizon: int | None, backend: str, budget: Budget) -> Plan:
    """Finds a repeatable plan by a tube alone, or raises `NoProofError`."""
    tube = TubeSearch(encoding, horizon, backend, to_certify=True)
    tube.advance(repeatable(budget))
    if (plan := tube.plan) is None:
        raise NoProofError.unless_spent(budget, "boxes around each step's states are too coarse")
    return plan
