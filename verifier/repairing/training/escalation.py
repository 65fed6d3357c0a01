"""Keeps one property's objectives, and asks more of the policy whenever the prover fails on it."""

from collections.abc import Callable, Sequence

import numpy as np

from verifier.prover.answers import Point
from verifier.repairing.training.adversary import Adversary
from verifier.repairing.training.objectives import Objective, Stage

# Tuning: no verdict's soundness depends on this.
_MISSES_TIMES_INPUTS = 30
"""The more inputs there are, the sooner violations that the points have missed call for boxes."""


class Escalation:
    """One property's objectives. The stronger ones join the training as the prover keeps failing."""

    def __init__(
        self, objectives: Sequence[Objective], new_adversary: Callable[[Objective], Adversary]
    ) -> None:
        self._waiting, self._new_adversary, self._misses = objectives, new_adversary, 0
        self._objectives = objectives
        self.adversaries: list[Adversary] = []
        self.advance_to(Stage.AT_ONCE)

    @property
    def is_broken(self) -> bool:
        """The search has found a violation, so there is no need to ask the prover."""
        return any(each.worst < 0 for each in self.adversaries if each.objective.stage is Stage.AT_ONCE)

    @property
    def has_bounds(self) -> bool:
        """It can be trained on boxes, which makes it easier to prove."""
        return any(each.on_boxes for each in self._objectives)

    def advance_to(self, stage: Stage) -> None:
        self.adversaries += [self._new_adversary(each) for each in self._waiting if each.stage <= stage]
        self._waiting = [each for each in self._waiting if each.stage > stage]

    def on_violation(self, point: Point | None) -> None:
        """Takes in a violation that the prover has found, or a limit that is met only to within rounding."""
        self._misses += 1
        inputs = max((each.free_inputs for each in self.adversaries), default=0)
        is_hard_to_find = self._misses * inputs >= _MISSES_TIMES_INPUTS
        self._tighten(Stage.IF_MISSED if is_hard_to_find else Stage.IF_FAILING, is_hard_to_find)
        for adversary in self.adversaries if point else ():
            adversary.population.add_counterexample(np.array(point, float))

    def on_unknown(self) -> None:
        self._tighten(Stage.IF_UNPROVED, widens_boxes=True)

    def _tighten(self, stage: Stage, widens_boxes: bool) -> None:
        for adversary in self.adversaries:
            adversary.widen_margin()
            if widens_boxes:
                adversary.widen_boxes()
        self.advance_to(stage)
