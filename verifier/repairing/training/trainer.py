"""Minimises the change from the original policy, plus a penalty for each objective of the spec."""

import math

import numpy as np

from verifier.core.encodings.obligations import encoding_for
from verifier.core.spec.spec import Property, Spec
from verifier.query.feasible_set import FeasibleSet
from verifier.repairing.contractions import new_search
from verifier.repairing.timing import PropertyTimes
from verifier.repairing.training.adversary import TIGHT_FROM, Adversary
from verifier.repairing.training.escalation import Escalation
from verifier.repairing.training.imitation import Imitation
from verifier.repairing.training.objectives import Objective, Stage, objectives_of, slope_objectives
from verifier.repairing.training.optimiser import Optimiser
from verifier.repairing.training.parameters import Parameters, Weights, length_of
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.strategies.closed_loop.contraction import SlopeRanges

# Tuning: no verdict's soundness depends on these.
_DOMAIN_POINTS, _TYPICAL_STATES = 8192, 512
_STEPS_PER_SEARCH = 8, 4
"""Training steps between two searches for the worst points: before `TIGHT_FROM`, and after it."""
_THOROUGH_SEARCHES = 6
"""At the start and at the end of a round."""
_OPERATIONS_PER_ROUND, _STEPS = 450_000, (200, 1500)
"""A round has as many steps as cost about so many operations, within these limits."""
_PARAMETERS_PER_OPERATION = 2000
"""So many of the policy's parameters cost as much as one interpreted operation."""
_RATE_PER_CHANGE, _RATES = 0.15, (0.004, 0.05)
"""The learning rate follows the change so far, since its noise must stay below the change that is needed."""
_FEW_STEPS = 500
"""Rounds of fewer steps need a higher rate to get as far."""
_WARM_UP, _LAST_RATE = 10, 0.01
"""The learning rate rises for so many steps, and falls along a cosine to this share."""
_FORGETTING, _NOTICEABLE_CHANGE = 0.1, 0.05


class Trainer:
    """Trains a policy's weights in rounds, on the imitation loss and the penalties of all properties."""

    def __init__(
        self, original: Spec, spec: Spec, states: Floats, budget: Budget, times: PropertyTimes
    ) -> None:
        """`spec` has the policy to train. It is the `original`, or has a new network in its place."""
        self._spec, self.parameters, self._budget = spec, Parameters(spec), budget
        self.times = times
        random = self._random = np.random.default_rng([budget.seed, 4])
        domain = FeasibleSet(original.input, original.domain, original.assumption, random)
        elsewhere = domain.sample(_DOMAIN_POINTS)
        self._imitation = Imitation(original, spec, self.parameters, states, elsewhere)
        typical = np.vstack([random.permutation(each)[:_TYPICAL_STATES] for each in (states, elsewhere)])
        self._optimiser = Optimiser(spec, self.parameters, typical)
        self._gradient_norm = 0.0
        """The recent length of the imitation's gradient."""
        self.escalations: dict[str, Escalation] = {}
        """By the name of the property."""

    def add_property(self, prop: Property, is_failing: bool) -> Escalation:
        with self.times.measuring(prop.name):
            objectives = objectives_of(encoding_for(self._spec, prop), self.parameters)
            escalation = self.set_objectives(prop.name, objectives)
            if is_failing:
                escalation.advance_to(Stage.IF_FAILING)
        return escalation

    def limit_slopes(self, name: str, ranges: SlopeRanges) -> bool:
        """Trains a loop by ranges of the slopes in which it contracts. Returns whether they give a loss."""
        with self.times.measuring(name):
            search = new_search(self._spec, name) if ranges else None
            objectives = slope_objectives(search.slope_limits(ranges) if search else (), self.parameters)
            return bool(self.set_objectives(name, objectives).adversaries)

    def set_objectives(self, name: str, objectives: list[Objective]) -> Escalation:
        self.escalations[name] = Escalation(objectives, self._new_adversary)
        return self.escalations[name]

    def _new_adversary(self, objective: Objective) -> Adversary:
        return Adversary(objective, self.parameters, self._optimiser.weights, self._random)

    @property
    def in_use(self) -> list[Adversary]:
        return [each for escalation in self.escalations.values() for each in escalation.adversaries]

    @property
    def has_overshot(self) -> bool:
        """The policy has changed, yet it meets every objective with room to spare."""
        is_free = not any(adversary.is_binding for adversary in self.in_use)
        return is_free and self._imitation.change > _NOTICEABLE_CHANGE

    def to_file(self) -> bytes:
        return self.parameters.to_file(self._optimiser.weights)

    def _search(self, count: int, may_skip: bool = True) -> None:
        for name, escalation in [*self.escalations.items()] * count:
            with self.times.measuring(name):
                for adversary in escalation.adversaries:
                    if not self._budget.spent:
                        adversary.search(self._optimiser.weights, may_skip)

    def _penalty_gradients(self, weights: Weights) -> list[Weights]:
        gradients = []
        for name, escalation in self.escalations.items():
            with self.times.measuring(name):
                gradients += [each.gradient(weights) for each in escalation.adversaries if each.is_active]
        return gradients

    def train(self, label: str, length: float = 1.0, rate_factor: float = 1.0) -> None:
        """Trains for a round, in which the learning rate falls to nearly nothing and the objectives tighten.

        `length` and `rate_factor` are factors on the usual number of steps and on the learning rate.
        """
        weights, adversaries = self._optimiser.weights, self.in_use
        self._search(_THOROUGH_SEARCHES)
        for adversary in adversaries:
            adversary.start_round(self._gradient_norm)
        steps = int(length * self._usual_steps)
        rate_factor *= max(_FEW_STEPS / self._usual_steps, 1) ** 0.5
        for step in range(steps):
            if self._budget.spent:
                return
            self._budget.progress(label, done := step / steps)
            parts = [self._imitation.gradient(weights, self._random)]
            self._gradient_norm += _FORGETTING * (length_of(parts[0]) - self._gradient_norm)
            if (step + 1) % _STEPS_PER_SEARCH[done >= TIGHT_FROM] == 0:
                self._search(1)
                for adversary in adversaries:
                    adversary.adapt_penalty(done, self._gradient_norm)
            parts += self._penalty_gradients(weights)
            rate = min(rate_factor * max(_RATE_PER_CHANGE * self._imitation.change, _RATES[0]), _RATES[1])
            share = min((step + 1) / _WARM_UP, _LAST_RATE + (1 + math.cos(math.pi * done)) / 2)
            gradient = [np.sum(arrays, axis=0) for arrays in zip(*parts, strict=True)]
            self._optimiser.step(gradient, rate * share)
        self._search(1, may_skip=False)
        self._search(_THOROUGH_SEARCHES - 1)

    @property
    def _usual_steps(self) -> int:
        per_run = self._spec.parameter_count / _PARAMETERS_PER_OPERATION
        cost = per_run + sum((each.cost + per_run) * each.search_share for each in self.in_use)
        return int(np.clip(_OPERATIONS_PER_ROUND / cost, *_STEPS))
