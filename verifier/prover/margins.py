"""Finds how close a property comes to failing, and how large the rounding is there. No proof rests on it."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from verifier.core.network.activations import Activation
from verifier.core.network.envelope import enclose_preactivations
from verifier.core.network.ir import Input
from verifier.core.query.domain import Domain
from verifier.core.query.formula import Formula
from verifier.core.query.restrict import restrict
from verifier.prover.answers import Point
from verifier.prover.branching.task_runner import bound_box, envelope_at
from verifier.prover.falsification.population import SIZE, Population
from verifier.prover.near.population import population_for
from verifier.prover.problem import Problem, literal_problem
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property

Points = Sequence[Sequence[float | Fraction]]

# Tuning: no verdict's soundness depends on these.
_SAMPLES, _STEPS, _RESTARTS = 256, 48, 4
_RESTART_WEIGHTS = 1_000_000
"""A network gets one restart, and more while their weights together fit this. Ascents can dwarf the proof."""
_LEAST_STEPS = 16
"""Even when time is up, one short ascent is made, so that there is a good point to show."""
_RUNTIME_ROUNDS, _RUNTIME_POINTS = 8, 512
_MOVE_EXPONENTS = (-20.0, -3.0)
"""Random moves are between these powers of 2, as shares of the range."""
_CHECKED_RANKS = (0, 1, 2, 4, 8, 16, 32, SIZE - 1)


class MarginObjective:
    """The score of a checker's goal, in the goal's units, to be maximised where its condition holds."""

    def __init__(self, input: Input, checker: WitnessChecker, seed: int) -> None:
        self._input, self.checker, self._seed = input, checker, seed

    @cached_property
    def _restricted(self) -> tuple[Domain, Formula]:
        return restrict(self.checker.domain, self.checker.condition)

    @cached_property
    def problem(self) -> Problem:
        domain, condition = self._restricted
        return literal_problem(self._input, domain, self.checker.goal, condition, self.checker.deployed)

    @cached_property
    def has_jumps(self) -> bool:
        return any(Activation.STEP in layer.activations for layer in self.problem.layers.hidden)

    def may_jump_at(self, point: Sequence[float | Fraction]) -> bool:
        """Tells whether rounding may switch a step neuron at the point."""
        if not self.has_jumps:
            return False
        layers = self.problem.layers
        enclosures = enclose_preactivations(layers, np.array([point], np.float64))
        return not all(
            np.all(np.abs(centre) > radius, where=layer.activations == Activation.STEP)
            for layer, (centre, radius) in zip(layers.hidden, enclosures, strict=False)
        )

    def maximise(self, starts: Points, budget: Budget) -> Floats:
        """Maximises the score from samples and from these starts. Returns a few points, the best first."""
        population = self._population(starts, budget)
        return population.points[[rank for rank in _CHECKED_RANKS if rank < len(population.points)]]

    def maximise_in_runtime(self, starts: Points, budget: Budget) -> Points:
        """Returns at most one best point by the runtime's own numbers, to find what only rounding causes.

        Rounding has no gradient, so this tries random points, half of them near the best so far.
        """
        population, random = self._population(starts, budget), np.random.default_rng(self._seed)
        low, high = self.problem.domain.outer_box
        points = np.concatenate([population.points, population.scored(self._as_array(starts))[0]])
        for _ in range(_RUNTIME_ROUNDS if len(points) else 0):
            best = points[np.argsort(-self.checker.replayed_scores(points).min(axis=0), kind="stable")[:SIZE]]
            if budget.spent:
                break
            near = best[random.integers(len(best), size=_RUNTIME_POINTS // 2)]
            towards, far = population.draw(len(near)).clip(low, high), population.draw(len(near))
            near += np.exp2(random.uniform(*_MOVE_EXPONENTS, (len(near), 1))) * (towards - near)
            points = np.concatenate([best, population.scored(np.concatenate([near, far]))[0]])
        return list(best[:1].tolist()) if len(points) else []

    def _as_array(self, points: Points) -> Floats:
        return np.array(points, np.float64).reshape(-1, self._input.size)

    def _population(self, starts: Points, budget: Budget) -> Population:
        population = population_for(self.problem, self._seed)
        population.add(self._as_array(starts))
        population.restart(SIZE, _LEAST_STEPS)
        weights = sum(layer.pattern.count for layer in self.problem.layers.hidden)
        for _ in range(min(_RESTARTS, 1 + _RESTART_WEIGHTS // max(weights, 1))):
            if not budget.spent:
                population.restart(_SAMPLES, _STEPS)
        if not budget.spent:
            population.refine(_STEPS)
        return population

    def best_of(self, targets: Floats) -> tuple[Point, Fraction | float] | None:
        """Returns the first exact point near a target where the condition holds, and its score."""
        for target in targets.tolist():
            for point in self.checker.points_near(self._restricted[0], target):
                if (score := self.checker.score(point)) is not None:
                    return point, score
        return None

    def highest_score(self, starts: Sequence[Point], budget: Budget) -> Fraction | None:
        """Returns the highest finite score that a search from these starts finds, the starts included."""
        best = self.best_of(self.maximise(starts, budget))
        scores = [best and best[1], *map(self.checker.score, starts)]
        return max((score for score in scores if isinstance(score, Fraction)), default=None)

    def rough_ceiling(self) -> float:
        """Bounds the goal's atoms on the domain's whole box in one pass, as a guess at what can be proved."""
        problem = self.problem
        bounds = bound_box(problem, *problem.domain.outer_box)[1][problem.layers.output.start :]
        return float(bounds[problem.gates.in_goal].max(initial=0))

    def rounding_at(self, point: Sequence[float | Fraction]) -> float:
        """Returns the rounding envelope of the goal's atoms at one point."""
        return float(envelope_at(self.problem, point).max(where=self.problem.gates.in_goal, initial=0))
